"""Times three ops with their gradients through `torch.ops` beside PyTorch's, and counts the bytes that each saves.

pip install torch . && python timing.py
"""

import argparse
import timeit
from collections.abc import Callable, Sequence

import row_kernels
import torch
import torch.nn.functional as F
from reference import geglu, rms_norm
from torch import Tensor

Function = Callable[..., Tensor]


def saved_bytes(function: Function, inputs: Sequence[Tensor]) -> int:
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(*inputs)
    return sum(sizes.values())


def compare(name: str, ours: Function, theirs: Function, *inputs: Tensor) -> None:
    trained, seed = [it for it in inputs if it.requires_grad], torch.randn_like(theirs(*inputs))

    def seconds(function: Function) -> float:
        def steps() -> None:
            for _ in range(10):
                gradients = torch.autograd.grad(function(*inputs), trained, seed)
            # Reading a value waits for a GPU.
            gradients[0].flatten()[0].item()

        return timeit.timeit(steps, number=1) / 10

    # In turns, so that a busy moment slows both.
    own, peer = map(min, zip(*[(seconds(ours), seconds(theirs)) for _ in range(9)]))
    saved = "".join(f"{saved_bytes(it, inputs):12}" for it in (ours, theirs))
    print(f"{name:14}{own * 1e3:8.2f}{peer * 1e3:8.2f}{own / peer:7.2f}{saved}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shape", type=int, nargs=2, default=[4096, 1024])
    arguments = parser.parse_args()
    ops, (rows, width), device = row_kernels.register_torch(), arguments.shape, arguments.device
    x = torch.randn(rows, width, device=device, requires_grad=True)
    weight = torch.randn(width, device=device, requires_grad=True)
    label = torch.randint(width, [rows], device=device)

    def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(logits, label, reduction="none")

    print(f"{'':14}{'ms':>8}{'eager':>8}{'share':>7}{'bytes saved':>12}{'eager':>12}")
    compare("rms_norm", ops.rms_norm, rms_norm, x, weight)
    compare("geglu", ops.geglu, geglu, x)
    compare("cross_entropy", ops.cross_entropy, cross_entropy, x, label)


if __name__ == "__main__":
    main()
