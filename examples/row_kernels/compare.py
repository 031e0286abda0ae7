"""Holds each op and its gradients to PyTorch's, on the place that the second argument names.

pip install numpy torch . && python reference.py cases.pickle && python compare.py cases.pickle cpu
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import row_kernels
from row_kernels import Tensor, ops

# The largest error, as a share of the largest expected value.
TOLERANCES = {"float64": 1e-11, "float32": 1e-4}


def results(case: dict[str, Any], dtype: str, place: str) -> list[Tensor]:
    """Gives the case's output, and the gradient of its loss for each input that has floats."""

    def tensor(array: Any) -> Tensor:
        is_float = array.dtype.kind == "f"
        return row_kernels.from_dlpack(array.astype(dtype) if is_float else array).to(place)

    def output(*inputs: Tensor) -> Tensor:
        outputs = getattr(ops, case["op"])(*inputs, **case["attributes"])
        return outputs[case["output"]] if isinstance(outputs, tuple) else outputs

    def loss(*floats: Tensor) -> Tensor:
        flat = output(*floats, *inputs[len(floats) :]).reshape([-1])
        return ops.kl_divergence(flat, tensor(case["target"]))

    inputs = [tensor(it) for it in case["inputs"]]
    _, gradients = row_kernels.gradients(loss, [it for it in inputs if it.dtype == dtype])
    return [output(*inputs), *gradients]


def main(file: str, place: str) -> None:
    cases = pickle.loads(Path(file).read_bytes())
    for case in cases:
        for dtype, tolerance in TOLERANCES.items():
            for found, expected in zip(results(case, dtype, place), case["expected"], strict=True):
                np.testing.assert_allclose(
                    np.from_dlpack(found.to("cpu")),
                    expected,
                    rtol=0,
                    atol=tolerance * np.abs(expected).max(),
                    err_msg=f"{case['op']} in {dtype}",
                )
    print(f"{len({case['op'] for case in cases})} ops agree with PyTorch on {place}")


if __name__ == "__main__":
    main(*sys.argv[1:])
