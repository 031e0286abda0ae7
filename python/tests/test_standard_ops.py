"""Every standard op against PyTorch or NumPy."""

import math

import numpy as np
import opwright
import pytest
import torch
from cases import CASES, HALVES, Draw, name
from opwright import ops
from torch.utils._pytree import tree_map, tree_map_only

RANDOM = ["uniform", "normal", "dropout"]
SPARSE = ["to_sparse_coo", "to_sparse_csr", "to_selected_rows"]
# These have test_serving.py.
SERVING = ["dequantize", "quantized_embedding", "quantized_linear", "rotary_append_"]
SERVING += ["cached_attention", "multinomial", "multinomial_from"]
TOLERANCES = {
    torch.float16: 3e-3,
    torch.bfloat16: 2e-2,
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
}


def call(op, arguments):
    results = getattr(ops, op)(*tree_map_only(torch.dtype, name, arguments))
    return tree_map(torch.from_dlpack, results)


def expected(case, arguments, dtype):
    if dtype not in HALVES:
        return case.reference(*arguments)
    # They round once, where PyTorch may round after each step.
    result = case.reference(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments))
    return result.to(dtype) if result.dtype == torch.float32 else result


def assert_close(found, wanted):
    first = wanted if isinstance(wanted, torch.Tensor) else wanted[0]
    is_exact = not (first.is_floating_point() or first.is_complex())
    tolerance = 0 if is_exact else TOLERANCES.get(first.dtype, 3e-5)
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)


def test_no_op_is_left_out():
    covered = {*CASES, *RANDOM, *SPARSE, *SERVING, "coalesce", "sequence_pool"}
    assert {op for op in ops.__all__ if not {op, op.removesuffix("_")} & covered} == set()


@pytest.mark.parametrize("op", CASES)
def test_op_agrees_with_pytorch(op):
    case = CASES[op]
    for dtype in case.dtypes:
        for seed in range(8):
            arguments = case.arguments(Draw(seed, dtype, longest=70))
            wanted = expected(case, arguments, dtype)
            assert_close(call(op, arguments), wanted)
            if hasattr(ops, f"{op}_") and wanted.dtype == dtype:
                call(f"{op}_", arguments)
                assert_close(arguments[0], wanted)


@pytest.mark.parametrize("op", [op for op in CASES if torch.float16 in CASES[op].dtypes])
def test_special_values_agree_with_pytorch(op):
    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 1e-30, 50.0])
    shapes = iter([[-1, 1], [-1]])
    drawn = CASES[op].arguments(Draw(0, torch.float32))
    arguments = [special.reshape(next(shapes)) if torch.is_tensor(it) else it for it in drawn]
    arguments = [0 if isinstance(it, int) else it for it in arguments]
    assert_close(call(op, arguments), CASES[op].reference(*arguments))


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda count: ops.uniform(count, -2, 6), torch.distributions.Uniform(-2, 6)),
        (lambda count: ops.normal(count, 1, 3), torch.distributions.Normal(1, 3)),
    ],
)
def test_random_numbers_have_pytorchs_distribution(draw, distribution):
    opwright.set_seed(1)
    count = 20_000
    shares = distribution.cdf(torch.from_dlpack(draw(count)).sort().values)
    # The Kolmogorov-Smirnov test, at the level 0.001.
    assert (shares - torch.arange(count) / count).abs().max() < 1.95 / math.sqrt(count)


def test_dropout_zeroes_a_share_and_scales_the_rest():
    opwright.set_seed(1)
    x = np.linspace(1, 2, 20_000)
    dropped = np.asarray(ops.dropout(x, p=0.25))
    np.testing.assert_allclose(dropped[dropped != 0], x[dropped != 0] / 0.75)
    assert abs((dropped == 0).mean() - 0.25) < 0.01
    np.testing.assert_array_equal(ops.dropout(x, training=False), x)


@pytest.mark.parametrize("op", SPARSE)
def test_a_sparse_tensor_stands_for_its_dense_one(op):
    for seed in range(8):
        x = np.random.default_rng(seed).integers(-2, 3, [5, 6]).astype("float32")
        sparse = getattr(ops, op)(x)
        np.testing.assert_array_equal(ops.to_dense(ops.coalesce(ops.add(sparse, sparse))), 2 * x)


@pytest.mark.parametrize("mode", ["sum", "mean", "max", "min"])
def test_sequence_pool_agrees_with_pytorch(mode):
    x, offsets = Draw(1, torch.float64).tensor([7, 3]), [0, 2, 3, 7]
    pooled = ops.sequence_pool(opwright.from_dlpack(x).with_lod([offsets]), mode)
    wanted = torch.segment_reduce(x.contiguous(), mode, offsets=torch.tensor(offsets))
    assert_close(torch.from_dlpack(pooled), wanted)
