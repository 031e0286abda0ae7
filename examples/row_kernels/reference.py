"""Saves seeded calls of each op, with PyTorch's results and gradients, in the file that the argument names.

It is a program apart from `compare.py`, so that the latter need not load PyTorch's CUDA libraries.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# An op's name, its inputs, its attributes, and the same op in PyTorch.
Call = tuple[str, list[Tensor], dict[str, float], Callable[..., Tensor | tuple[Tensor, ...]]]


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, eps=1e-6)


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(logits.mT, label, reduction="none", ignore_index=1, label_smoothing=0.1)


def kl_divergence(logits: Tensor, target: Tensor) -> Tensor:
    return F.kl_div(logits.log_softmax(-1), target, reduction="none").sum(-1)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos.repeat(1, 2) + torch.cat([-second, first], -1) * sin.repeat(1, 2)


def geglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.gelu(gate) * up


def calls(width: int) -> Iterator[Call]:
    x, y = torch.randn(2, 2, 3, width)
    weight, bias = torch.randn(2, width)
    label, angle = torch.randint(width, [2, 3]), torch.randn(3, width // 2)
    label[0, 0] = 1
    yield "rms_norm", [x, weight], {}, rms_norm
    yield "add_rms_norm", [x, y, weight], {}, lambda x, y, w: (x + y, rms_norm(x + y, w))
    yield "layer_norm", [x, weight, bias], {}, lambda x, w, b: F.layer_norm(x, [width], w, b)
    yield "softmax", [x], {}, lambda x: x.softmax(-1)
    yield "softmax", [x], {"axis": 1}, lambda x: x.softmax(1)
    yield "cross_entropy", [x, label], {"ignore_index": 1, "smoothing": 0.1}, cross_entropy
    yield "kl_divergence", [x, y.softmax(-1)], {}, kl_divergence
    yield "rotary", [x, angle.cos(), angle.sin()], {}, rotary
    yield "geglu", [x], {}, geglu
    yield "swiglu", [x, y], {}, lambda gate, up: F.silu(gate) * up


def cases(call: Call) -> Iterator[dict[str, Any]]:
    """Gives a case for each output. Its loss is the `kl_divergence` of that output from `target`."""
    op, inputs, attributes, function = call
    floats = [it.requires_grad_() for it in inputs if it.is_floating_point()]
    outputs = function(*inputs)
    for index, output in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
        target = torch.rand(output.numel())
        loss = kl_divergence(output.flatten(), target)
        gradients = torch.autograd.grad(loss, floats, retain_graph=True, materialize_grads=True)
        yield {
            "op": op,
            "inputs": [it.detach().numpy() for it in inputs],
            "attributes": attributes,
            "output": index,
            "target": target.numpy(),
            "expected": [it.detach().numpy() for it in (output, *gradients)],
        }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    saved = [case for width in (6, 250, 4096) for call in calls(width) for case in cases(call)]
    Path(sys.argv[1]).write_bytes(pickle.dumps(saved))
