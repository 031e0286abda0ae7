"""Compares a training step of a Llama before and after `llama_patch.py` gives it this package's ops.

pip install torch transformers . && python llama.py
"""

import argparse
import itertools
import statistics
import time
from dataclasses import dataclass
from typing import Any

import torch
from llama_patch import patch
from torch import Tensor
from transformers import AutoModelForCausalLM


@dataclass
class Step:
    loss: float
    gradients: list[Tensor]
    # The most that the step holds besides the weights and their gradients.
    peak_bytes: int


def run_step(model: Any, tokens: Tensor) -> tuple[float, float]:
    """Runs a training step without its update, and gives its loss and its seconds."""
    model.zero_grad(set_to_none=False)
    start = time.perf_counter()
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    # Reading the loss waits for a GPU.
    return loss.item(), time.perf_counter() - start


def measure(model: Any, tokens: Tensor) -> Step:
    # The first step allocates the gradients, and compiles any kernels.
    loss, _ = run_step(model, tokens)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run_step(model, tokens)
    changes = sorted(
        (event.start_ns(), event.nbytes())
        for event in profile.kineto_results.events()
        if event.name() == "[memory]" and event.device_type().name.lower() == tokens.device.type
    )
    peak_bytes = max(itertools.accumulate(change for _, change in changes))
    return Step(loss, [it.grad.clone() for it in model.parameters()], peak_bytes)


def median_seconds(model: Any, tokens: Tensor, repeats: int) -> tuple[float, float]:
    """Times the eager and the patched step in turns, so that a change in the machine's pace reaches both."""
    eager, patched = [], []
    for _ in range(repeats):
        eager.append(run_step(model, tokens)[1])
        with patch(model):
            patched.append(run_step(model, tokens)[1])
    return statistics.median(eager), statistics.median(patched)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on the hub, or a folder",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=9, help="how often each step is timed")
    arguments = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(arguments.device).train()
    torch.manual_seed(0)
    tokens = torch.randint(model.config.vocab_size, (1, arguments.tokens)).to(arguments.device)

    eager = measure(model, tokens)
    with patch(model):
        patched = measure(model, tokens)
    before, after = median_seconds(model, tokens, arguments.repeats)

    print(f"{'':8}{'loss':>10}{'ms':>10}{'peak MiB':>10}")
    for name, it, seconds in (("eager", eager, before), ("patched", patched, after)):
        print(f"{name:8}{it.loss:10.5f}{seconds * 1e3:10.1f}{it.peak_bytes / 2**20:10.1f}")
    print(f"{'share':18}{after / before:10.2f}{patched.peak_bytes / eager.peak_bytes:10.2f}")
    errors = [
        float((new - old).norm() / old.norm())
        for new, old in zip(patched.gradients, eager.gradients)
    ]
    print(f"largest relative error of a gradient: {max(errors):.1e}")


if __name__ == "__main__":
    main()
