"""Sets the lines of benches/cuda.rs, from standard input, beside PyTorch and the targets.

It exits with 1 if a target is missed. With --small it only shows that everything runs.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch_models import WORKLOADS, Workload

Call = Callable[[], object]

# The least share of the bandwidth of a plain copy, and the most of PyTorch's best time.
BANDWIDTH_TARGETS = dict.fromkeys(
    ["relu", "relu_f16", "add_row", "swiglu", "cast_f16", "to_nhwc", "to_nhwc_f16", "transpose"],
    0.85,
)
TIME_TARGETS = {"swiglu": 0.7, "add_scalar": 0.7} | dict.fromkeys(WORKLOADS, 1.0)
HEADINGS = ["ours", "compiled", "PyTorch", "its graph", "compile", "share", "GB/s", "of copy"]


@dataclass
class Bench:
    device: str
    small: bool

    def ops(self) -> dict[str, Call]:
        rows, pixels = (
            ((32, 16), (2, 4, 4, 4)) if self.small else ((16384, 4096), (128, 64, 112, 112))
        )
        x, y, row, images, square, one = (
            torch.randn(shape, device=self.device)
            for shape in [rows, rows, rows[1:], pixels, rows[1:] * 2, (1,)]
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
            "layer_norm": lambda: functional.layer_norm(x, rows[1:], row, row),
            "matmul": lambda: square @ square,
            "add_scalar": lambda: one + one,
        }

    def seconds(self, call: Call) -> float:
        def one_round(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                call()
            torch.get_device_module(self.device).synchronize(self.device)
            return (time.perf_counter() - start) / calls

        first = one_round(2)
        if self.small:
            return first
        calls = math.ceil(0.1 / one_round(2))
        return statistics.median(one_round(calls) for _ in range(5))

    def as_graph(self, call: Call) -> Call:
        """Replays a CUDA graph of the call. Another device has none, and gets the call itself."""
        if not self.device.startswith("cuda"):
            return call
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                call()
        with torch.cuda.graph(graph, stream=stream):
            call()
        replay: Call = graph.replay
        return replay

    def model(self, workload: Workload) -> list[float]:
        """The seconds of a call: eager, as a CUDA graph, and compiled inside a CUDA graph."""
        torch.compiler.reset()
        backend = "aot_eager" if self.small else "inductor"
        eager = workload.prepare(lambda function: function)
        compiled = workload.prepare(
            lambda function: torch.compile(function, backend=backend, fullgraph=True, dynamic=False)
        )
        return [self.seconds(eager), *(self.seconds(self.as_graph(it)) for it in (eager, compiled))]


def report(name: str, ours: dict[str, float], theirs: list[float], copy_bandwidth: float) -> bool:
    """Prints a row of the table, and returns whether it meets its targets."""
    took = ours.get("compiled", ours["eager"])
    share, bandwidth = took / min(theirs), ours.get("bytes", 0) / took
    is_met = share <= TIME_TARGETS.get(name, math.inf)
    is_met &= bandwidth / copy_bandwidth >= BANDWIDTH_TARGETS.get(name, 0.0)
    times = [ours["eager"], ours.get("compiled"), *theirs, None, None][:5]
    cells = ["" if it is None else f"{it * 1e6:.1f}" for it in times] + [f"{share:.2f}"]
    cells += (
        [f"{bandwidth / 1e9:.0f}", f"{bandwidth / copy_bandwidth:.2f}"] if bandwidth else ["", ""]
    )
    print(f"{name:12}", *(f"{it:>10}" for it in cells), "" if is_met else "missed", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda:0")
    parser.add_argument("--small", action="store_true")
    bench = Bench(**vars(parser.parse_args()))
    ours = {line["name"]: line for line in map(json.loads, sys.stdin)}
    copy_bandwidth = ours["copy"]["bytes"] / ours["copy"]["eager"]
    # It is off for products already, and off for everything on our side.
    torch.backends.cudnn.allow_tf32 = False
    if bench.device.startswith("cuda"):
        torch.cuda.set_device(bench.device)

    print(f"{'microseconds':12}", *(f"{it:>10}" for it in HEADINGS))
    with torch.inference_mode():
        are_met = [
            report(name, ours[name], [bench.seconds(call)], copy_bandwidth)
            for name, call in bench.ops().items()
        ]
    for name, build in WORKLOADS.items():
        with torch.device(bench.device):
            workload = build(bench.small)
        if workload.weights != ours[name]["weights"]:
            sys.exit(
                f"{name} has {workload.weights} weights here, but {ours[name]['weights']} in Rust"
            )
        are_met.append(report(name, ours[name], bench.model(workload), copy_bandwidth))
    return 0 if bench.small or all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
