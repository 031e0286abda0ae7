"""The standard ops as ops of PyTorch."""

import sys

import opwright
import pytest
import torch
from cases import CASES, Case, Draw
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

ops = opwright.register_torch()

WITH_DROPOUT = CASES | {"dropout": Case(lambda draw: (draw.tensor([3, 4]), 0.25, True), None)}
SPECS = {it["name"]: it for it in opwright.ops._torch_specs}
DIFFERENTIABLE = [name for name, spec in SPECS.items() if spec["is_differentiable"]]
# A tensor of PyTorch has no LoD.
DIFFERENTIABLE.remove("sequence_pool")


def arguments_of(op, seed, requires_grad):
    arguments = WITH_DROPOUT[op].arguments(Draw(seed, torch.float64))
    return tree_map_only(
        torch.Tensor,
        lambda it: it.requires_grad_(requires_grad and it.is_floating_point()),
        arguments,
    )


@pytest.mark.parametrize("op", WITH_DROPOUT)
def test_opcheck(op):
    torch.library.opcheck(getattr(ops, op).default, arguments_of(op, 3, op in DIFFERENTIABLE))


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradcheck(op):
    for seed in range(3):
        leaves, nesting = tree_flatten(arguments_of(op, seed, True))

        def call(*leaves, nesting=nesting):
            torch.manual_seed(0)
            results = getattr(ops, op)(*tree_unflatten(leaves, nesting))
            return tuple(results) if isinstance(results, list) else results

        assert torch.autograd.gradcheck(call, leaves)


def test_a_compiled_function_trains_as_the_eager_one():
    def loss(x, weight):
        return ops.sum(ops.swiglu(ops.linear(x, weight), x.sin()))

    def plain(x, weight):
        return (torch.nn.functional.silu(x @ weight.T) * x.sin()).sum()

    compiled = torch.compile(loss, fullgraph=True)
    draw = Draw(1, torch.float32)
    inputs = [draw.tensor(shape).requires_grad_() for shape in ([3, 4], [4, 4])]
    found, wanted = (torch.autograd.grad(it(*inputs), inputs) for it in (compiled, plain))
    torch.testing.assert_close(found, wanted)


def test_a_broadcasting_op_compiles_once_for_every_size():
    compiled = torch.compile(ops.swiglu, backend="aot_eager", dynamic=True, fullgraph=True)
    compiled(torch.ones(3, 5), torch.ones(5))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(torch.ones(7, 9), torch.ones(9)).shape == (7, 9)


def test_names_and_defaults_are_the_specs():
    x = torch.arange(6.0).reshape(2, 3)
    assert ops.sum(x).item() == 15
    assert ops.sum(x, axes=[0], keepdim=True).tolist() == [[3, 5, 7]]
    assert ops.pad(x[0], [1, 0]).tolist() == [0, 0, 1, 2]


def test_an_in_place_op_tells_autograd():
    x = torch.ones(2, requires_grad=True)
    factor = torch.ones(2)
    product = (x * factor).sum()
    ops.add_(factor, factor)
    assert factor.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_an_in_place_op_refuses_to_lose_a_gradient():
    x = torch.ones(2, requires_grad=True)
    for target, other in [(x * 1, torch.ones(2)), (torch.ones(2), x)]:
        with pytest.raises(opwright.Error, match="multiply_: an input requires a gradient"):
            ops.multiply_(target, other)
    with torch.no_grad():
        ops.add_(x, x)
    assert x.tolist() == [2, 2]


def test_forward_mode_is_refused_and_not_zero():
    x, forward_ad = torch.ones(2), torch.autograd.forward_ad
    with pytest.raises(opwright.Error, match="exp: it has no derivative in forward mode"):
        torch.func.jacfwd(ops.exp)(x)
    with forward_ad.dual_level(), pytest.raises(opwright.Error, match="forward mode"):
        ops.exp(forward_ad.make_dual(x, x))


def test_a_draw_that_the_spec_does_not_declare_is_refused():
    spec = SPECS["dropout"]
    undeclared = sys.modules["opwright._torch"].Kernel(
        opwright.ops._functions[spec["index"]],
        tuple(spec["defaults"]),
        is_random=False,
        is_gradient=False,
        has_intermediates=True,
    )
    with pytest.raises(opwright.Error, match="dropout: .* needs `traits: random`"):
        undeclared(torch.ones(2))
