"""Calls of the standard ops through `torch.ops`."""

import threading

import opwright
import pytest
import torch
import torch.nn.functional as F
from cases import CASES, Draw
from registered import ALL_CASES, DIFFERENTIABLE, SPECS, arguments_of, as_function, ops
from torch.utils._pytree import tree_leaves, tree_map_only


@pytest.mark.parametrize("op", ALL_CASES)
def test_opcheck(op):
    torch.library.opcheck(getattr(ops, op).default, arguments_of(op, 3, op in DIFFERENTIABLE))


def test_names_and_defaults_are_the_specs():
    x = torch.arange(6.0).reshape(2, 3)
    assert ops.sum(x).item() == 15
    assert ops.sum(x, axes=[0], keepdim=True).tolist() == [[3, 5, 7]]
    assert ops.pad(x[0], [1, 0]).tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("op", [op for op in CASES if not SPECS[op]["written"]])
def test_a_repeated_call_gives_what_the_package_gives_for_its_new_values(op):
    def with_other_values(tensor):
        other = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        return other.copy_(tensor * 0.9 if tensor.is_floating_point() else tensor)

    direct = getattr(opwright.ops, op)
    for seed in range(4):
        arguments = CASES[op].arguments(Draw(seed, torch.float32))
        for _ in range(3):
            arguments = tree_map_only(torch.Tensor, with_other_values, arguments)
            own = direct(*tree_map_only(torch.Tensor, opwright.from_dlpack, arguments))
            for call in (direct, getattr(ops, op)):
                found, wanted = (
                    [torch.from_dlpack(it) for it in tree_leaves(it)]
                    for it in (call(*arguments), own)
                )
                torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


def test_a_repeated_call_notices_what_has_changed():
    x, direct = torch.tensor([[1.0, 5.0], [3.0, 2.0]]), opwright.ops
    for axis, expected in [(0, [1, 0]), (1, [1, 0]), (0, [1, 0])]:
        assert ops.argmax(x, axis).tolist() == expected
    for axis, expected in [(0, [[1, 5], [4, 7]]), (1, [[1, 6], [3, 5]])]:
        assert torch.from_dlpack(direct.cumsum(x, torch.tensor(axis))).tolist() == expected
    for bound in (0.0, -0.0):
        assert ops.clip(-x, bound, 1).signbit().all() == (str(bound) == "-0.0")
    for power in (2, 3):
        assert float(direct.pow(x[0, 1], power)) == 5**power
    assert ops.relu(x).sum() == 11 and ops.relu(x._neg_view()).sum() == 0
    direct.relu(x)
    for refused, cause in [
        (x._neg_view(), "resolve_neg"),
        (x.clone().requires_grad_(), "gradient"),
    ]:
        with pytest.raises(opwright.Error, match=cause):
            direct.relu(refused)
    labels = torch.tensor([0, 1])
    ops.row_cross_entropy(x, labels)
    with pytest.raises(opwright.Error, match="row_cross_entropy: argument `labels`"):
        ops.row_cross_entropy(x, labels + 1)


@pytest.mark.parametrize("is_warm", [False, True])
def test_t9_a_result_has_the_inputs_order_of_axes_and_can_be_resized(is_warm):
    image = torch.randn(2, 3, 4, 5 + is_warm)
    for x in (image.contiguous(memory_format=torch.channels_last), image.transpose(0, 3)):
        for _ in range(1 + is_warm):
            y = ops.relu(x)
        assert y.stride() == x.relu().stride() and y._base is None
        assert y.resize_(1000).fill_(1).sum() == 1000


@pytest.mark.parametrize("op", ALL_CASES)
def test_results_are_pytorchs_own_and_share_nothing(op):
    function, inputs = as_function(op, arguments_of(op, 2, False))
    storages = [
        it.untyped_storage()
        for it in tree_leaves(function(*inputs))
        if it is not None and it.numel()
    ]
    assert all(it.resizable() for it in storages)
    addresses = {it.data_ptr() for it in storages} - {
        it.untyped_storage().data_ptr() for it in inputs
    }
    assert len(addresses) == len(storages)


def test_t10_the_spec_gives_each_ops_dtype_under_autocast():
    x, weight = torch.randn(3, 4), torch.randn(2, 4, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = ops.linear(x, weight)
        torch.testing.assert_close(y, F.linear(x, weight))
        assert ops.linear(x.double(), weight.double()).dtype == torch.float64
        assert ops.cross_entropy(y, torch.tensor([0, 1, 0])).dtype == torch.float32
        assert ops.concat([y, x], 1).dtype == torch.float32
        assert ops.concat([y, y]).dtype == ops.relu(y).dtype == torch.bfloat16
        assert ops.concat([x.half(), x.half()]).dtype == torch.float16
        assert ops.concat([x.half(), x.bfloat16()]).dtype == torch.float32
        assert ops.relu(x).dtype == torch.float32
    y.sum().backward()
    torch.testing.assert_close(weight.grad, x.bfloat16().sum(0).float().expand(2, 4))


def test_threads_share_an_op():
    def work(size):
        x = torch.full([size], 2.0, requires_grad=True)
        for _ in range(50):
            ops.square(x).sum().backward()
        found.append(x.grad.unique().item())

    found = []
    threads = [threading.Thread(target=work, args=[size]) for size in (3, 100_000) * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [200] * 4


def test_what_has_no_dense_tensor_is_refused():
    with pytest.raises(opwright.Error, match="to_sparse_coo: .* only dense"):
        ops.to_sparse_coo(torch.ones(2))
    with pytest.raises(opwright.Error, match="relu: argument `x`"):
        ops.relu(torch.ones(2).to_sparse())
    with pytest.raises(RuntimeError, match="allocate"):
        ops.full([1 << 60], 0, torch.uint8)


def test_a_draw_that_the_spec_does_not_declare_is_refused():
    spec = SPECS["dropout"]
    undeclared = opwright.opwright._Kernel(
        opwright.ops._functions[spec["index"]],
        tuple(spec["defaults"]),
        is_random=False,
        is_gradient=False,
        has_intermediates=True,
    )
    with pytest.raises(opwright.Error, match="dropout: .* needs `traits: random`"):
        undeclared(torch.ones(2))
