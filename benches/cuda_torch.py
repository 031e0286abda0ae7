"""Sets the lines of benches/cuda.rs, from standard input, beside PyTorch and the targets.

It takes a device, `cuda:0` by default, and exits with 1 if a target is missed.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable

import torch

IMAGES = (128, 64, 112, 112)
ROWS = (16384, 4096)
# The least share of the bandwidth of a plain copy, and the most of PyTorch's time.
BANDWIDTH_TARGETS = dict.fromkeys(
    ["relu", "relu_f16", "add_row", "swiglu", "cast_f16", "to_nhwc", "to_nhwc_f16", "transpose"],
    0.85,
)
TIME_TARGETS = {"swiglu": 0.7, "add_scalar": 0.7}


def workloads(device: str) -> dict[str, Callable[[], object]]:
    x, y, row, images, square, one = (
        torch.randn(shape, device=device)
        for shape in [ROWS, ROWS, ROWS[1:], IMAGES, (4096, 4096), (1,)]
    )
    halves, last, functional = x.half(), torch.channels_last, torch.nn.functional
    return {
        "copy": x.clone,
        "relu": x.relu,
        "relu_f16": halves.relu,
        "add_row": lambda: x + row,
        "swiglu": lambda: functional.silu(x) * y,
        "cast_f16": images.half,
        "to_nhwc": lambda: images.contiguous(memory_format=last),
        "to_nhwc_f16": lambda: images.to(torch.float16, memory_format=last),
        "transpose": lambda: x.t().contiguous(),
        "sum": x.sum,
        "softmax": lambda: x.softmax(-1),
        "layer_norm": lambda: functional.layer_norm(x, ROWS[1:], row, row),
        "matmul": lambda: square @ square,
        "add_scalar": lambda: one + one,
    }


def seconds(call: Callable[[], object], device: str) -> float:
    def one_round(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.get_device_module(device).synchronize(device)
        return (time.perf_counter() - start) / calls

    one_round(2)
    calls = math.ceil(0.1 / one_round(2))
    return statistics.median(one_round(calls) for _ in range(5))


def main(device: str) -> bool:
    ours = {name: (float(took), int(size)) for name, took, size in map(str.split, sys.stdin)}
    copy_bandwidth = ours["copy"][1] / ours["copy"][0]
    are_met = True
    print(f"{'':12} {'us':>10} {'PyTorch':>10} {'share':>6} {'GB/s':>6} {'of copy':>8}")
    for name, call in workloads(device).items():
        (took, size), theirs = ours[name], seconds(call, device)
        share, of_copy = took / theirs, size / took / copy_bandwidth
        is_met = share <= TIME_TARGETS.get(name, math.inf)
        is_met &= of_copy >= BANDWIDTH_TARGETS.get(name, 0.0)
        are_met &= is_met
        print(
            f"{name:12} {took * 1e6:10.1f} {theirs * 1e6:10.1f} {share:6.2f}",
            f"{size / took / 1e9:6.0f} {of_copy:8.2f}{'' if is_met else '  missed'}",
        )
    return are_met


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(0 if main(sys.argv[1] if len(sys.argv) > 1 else "cuda:0") else 1)
