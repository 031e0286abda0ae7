"""Patches a Llama of `transformers` with this package's ops, and compares a training step before and after.

pip install torch transformers . && python llama.py
"""

import argparse
import functools
import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import row_kernels
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.models.llama import modeling_llama

ops = row_kernels.register_torch()


def patch(model: Any) -> ExitStack:
    """Makes a `LlamaForCausalLM` use the package's norm, rotary embedding, SwiGLU and loss.

    The patch lasts until the result is closed, as at the end of a `with`. The rotary embedding is a
    function of `transformers`, so that change reaches every Llama in the process.
    """
    if not isinstance(model, modeling_llama.LlamaForCausalLM) or model.config.hidden_act != "silu":
        raise ValueError(f"expected a LlamaForCausalLM with SiLU, found a {type(model).__name__}")
    undo = ExitStack()

    def replace(owner: object, name: str, function: Callable[..., object]) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, function)

    for module in model.modules():
        if isinstance(module, modeling_llama.LlamaRMSNorm):
            replace(module, "forward", functools.partial(_norm, module))
        elif isinstance(module, modeling_llama.LlamaMLP):
            replace(module, "forward", functools.partial(_mlp, module))
    replace(modeling_llama, "apply_rotary_pos_emb", _rotary)
    replace(model, "loss_function", _loss)
    return undo


def _norm(module: Any, x: Tensor) -> Tensor:
    return ops.rms_norm(x, module.weight, module.variance_epsilon)


def _mlp(module: Any, x: Tensor) -> Tensor:
    return module.down_proj(ops.swiglu(module.gate_proj(x), module.up_proj(x)))


def _rotary(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    # The model repeats each angle for the second half of a head.
    cos, sin = (it.chunk(2, -1)[0].unsqueeze(unsqueeze_dim) for it in (cos, sin))
    return ops.rotary(q, cos, sin), ops.rotary(k, cos, sin)


def _loss(
    logits: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    shift_labels = shift_labels.to(logits.device).reshape(logits.shape[:-1])
    count = (
        (shift_labels != ignore_index).sum() if num_items_in_batch is None else num_items_in_batch
    )
    return ops.cross_entropy(logits.float(), shift_labels, ignore_index).sum() / count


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
