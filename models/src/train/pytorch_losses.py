"""Trains the example's model in PyTorch, and prints the losses that its tests expect.

The arguments are the text, a checkpoint that the example wrote with `--steps 0`, and the batch.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

CONTEXT, HEADS, LAYERS, STEPS = 64, 4, 2, 50


def mixed(state: int, value: int) -> int:
    z = ((state ^ value) + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def batch(text: bytes, seed: int, step: int, rows: int) -> torch.Tensor:
    state = mixed(mixed(0, seed), step)
    starts = [mixed(state, row) % (len(text) - CONTEXT) for row in range(rows)]
    return torch.tensor([list(text[start : start + CONTEXT + 1]) for start in starts])


def loss(weights: dict[str, torch.Tensor], windows: torch.Tensor) -> torch.Tensor:
    def project(x: torch.Tensor, norm: str, weight: str) -> torch.Tensor:
        return F.linear(F.rms_norm(x, x.shape[-1:], weights[norm], 1e-6), weights[weight])

    x = weights["bytes"][windows[:, :-1]] + weights["positions"]
    for layer in (f"layer{index}." for index in range(LAYERS)):
        heads = project(x, layer + "attention_norm", layer + "qkv").unflatten(-1, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.linear(attended.transpose(1, 2).flatten(2), weights[layer + "mix"])
        hidden = F.relu(project(x, layer + "mlp_norm", layer + "up")).square()
        x = x + F.linear(hidden, weights[layer + "down"])
    return F.cross_entropy(project(x, "norm", "head").flatten(0, 1), windows[:, 1:].flatten())


def main(text: bytes, saved: dict[str, torch.Tensor], rows: int) -> None:
    weights = {
        name: it.requires_grad_() for name, it in saved.items() if f"{name}.moment1" in saved
    }
    adam = torch.optim.Adam(weights.values(), lr=2e-3)
    for step in range(1, STEPS + 1):
        adam.zero_grad()
        value = loss(weights, batch(text, int(saved["seed"]), step, rows))
        value.backward()
        adam.step()
        print(f"{value.item():.6f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_bytes(), load_file(sys.argv[2]), int(sys.argv[3]))
