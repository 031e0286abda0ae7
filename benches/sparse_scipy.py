"""Times SciPy on the product of benches/sparse.rs. SciPy uses one thread for it."""

import statistics
import timeit

import numpy as np
import scipy.sparse

SIZE = 10_000
DENSITY = 0.001
COLUMNS = 64
CALLS = 50


def median_milliseconds(dtype: str) -> float:
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((SIZE, SIZE), density=DENSITY, format="csr", dtype=dtype, rng=rng)
    y = rng.random((SIZE, COLUMNS)).astype(dtype)
    rounds = timeit.repeat(lambda: x @ y, number=CALLS, repeat=21)
    return statistics.median(rounds) / CALLS * 1e3


if __name__ == "__main__":
    for name in ["float32", "float64"]:
        print(f"csr_matmul_{name}: {median_milliseconds(name):.3f} ms")
