"""Times calls from Python beside PyTorch's. It takes the package that has `swiglu`, by default opwright."""

import ctypes
import importlib
import os
import sys
import timeit
from collections.abc import Callable

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    timers = [timeit.Timer(ours), timeit.Timer(theirs)]
    for timer in timers:
        timer.timeit(1)  # The first call of a registered op imports much of PyTorch.
    counts = [timer.autorange()[0] for timer in timers]
    # In turns, so that a busy moment slows both.
    rounds = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts)] for _ in range(7)
    ]
    own, peer = (min(times) * 1e6 for times in zip(*rounds))
    print(f"{name:<34}{own:>10.2f} us{peer:>10.2f} us{own / peer:>7.2f}")


def main(name: str) -> None:
    # Or glibc gives PyTorch fresh pages in each call, and its time is mostly their faults.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)
    threads = os.environ.setdefault("OPWRIGHT_THREADS", "1")
    torch.set_num_threads(int(threads))
    package = importlib.import_module(name)
    ops, torch_ops = package.ops, package.register_torch()
    print(f"{f'threads: {threads}':<34}{name:>13}{'PyTorch':>13}{'share':>7}")

    if hasattr(ops, "add"):
        one = torch.ones(1)
        own = package.from_dlpack(one)
        compare("add, one element", lambda: ops.add(own, own), lambda: torch.add(one, one))
        compare("+, one element", lambda: own + own, lambda: one + one)
        compare("add, of PyTorch's tensors", lambda: ops.add(one, one), lambda: torch.add(one, one))

    x, y, seed = torch.randn(3, 4, 256)
    trained = [x.clone().requires_grad_(), y.clone().requires_grad_()]

    def eager(x: torch.Tensor, y: torch.Tensor) -> object:
        return torch.nn.functional.silu(x) * y

    compare("torch.ops swiglu, 4 by 256", lambda: torch_ops.swiglu(x, y), lambda: eager(x, y))
    compare(
        "the same, with its gradient",
        lambda: torch.autograd.grad(torch_ops.swiglu(*trained), trained, seed),
        lambda: torch.autograd.grad(eager(*trained), trained, seed),
    )

    a, b = torch.randn(4096, 1024), torch.randn(4096, 1024)
    compare(
        "swiglu, 4096 by 1024", lambda: torch.from_dlpack(ops.swiglu(a, b)), lambda: eager(a, b)
    )
    compare("the same, through torch.ops", lambda: torch_ops.swiglu(a, b), lambda: eager(a, b))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "opwright")
