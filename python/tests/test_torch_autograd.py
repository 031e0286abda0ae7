"""What the registered ops save for the backward pass, and their derivatives of each order."""

import functools

import opwright
import pytest
import torch
import torch.nn.functional as F
from registered import DIFFERENTIABLE, arguments_of, as_function, ops
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradcheck(op):
    for seed in range(3):
        assert torch.autograd.gradcheck(*as_function(op, arguments_of(op, seed, True)))


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradgradcheck(op):
    assert torch.autograd.gradgradcheck(*as_function(op, arguments_of(op, 1, True)))


def test_each_order_has_a_derivative():
    x = torch.tensor(2.0, requires_grad=True)
    y, found = ops.multiply(ops.square(x), ops.square(x)), []
    for _ in range(4):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [32, 48, 48, 24]


def test_t6_a_gradient_through_complex_numbers_is_refused():
    x = torch.ones(1, requires_grad=True)
    with pytest.raises(opwright.Error, match="multiply: .*complex"):
        ops.multiply(x, torch.tensor([3 + 4j])).abs().sum().backward()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.tanh, torch.tanh),
        (ops.silu, F.silu),
        (lambda x: ops.linear_relu(x, x), lambda x: (x @ x.T).relu()),
    ],
)
def test_t7_an_expanded_input_has_its_gradient(ours, theirs):
    x = torch.tensor([0.5, -1.0, 2.0], requires_grad=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(it(x.expand(2, 3)).sum(), x) for it in (ours, theirs))
    )


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it) or it, lambda it: it):
        result = call()
    return result, [it.data_ptr() for it in saved], saved


def test_t12_exactly_what_the_backward_op_reads_is_saved():
    x, y = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
    angle, index = torch.randn(3, 2), torch.tensor([2, 0])
    for call, expected in [
        (lambda: ops.add(x, y), lambda out: []),
        (lambda: ops.tanh(x), lambda out: [out]),
        (lambda: ops.divide(x, y), lambda out: [y, out]),
        (lambda: ops.swiglu(x, y), lambda out: [x, y]),
        (lambda: ops.index_select(x, index), lambda out: [index]),
        (lambda: ops.rotary(x, angle, angle), lambda out: [angle, angle]),
    ]:
        out, addresses, _ = saved_by(call)
        assert addresses == [it.data_ptr() for it in expected(out)]
    angle.requires_grad_()
    assert x.data_ptr() in saved_by(lambda: ops.rotary(x, angle, angle))[1]
    out, _, [kept] = saved_by(lambda: ops.dropout(x))
    assert torch.equal(kept, out != 0)


def test_t12_the_backward_op_gets_the_saved_output_and_no_new_one():
    x, half = torch.zeros(2, requires_grad=True), torch.full([2], 0.5)
    with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: half):
        y = ops.tanh(x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [0.75, 0.75]


def test_a_write_is_noticed_only_in_what_was_saved():
    x = torch.ones(2, requires_grad=True)
    y = ops.exp(unsaved := x * 0)
    unsaved += 1
    assert torch.autograd.grad(y.sum(), x, retain_graph=True)[0].tolist() == [0, 0]
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("other_shape", [(2, 3), (1, 2, 3)])
def test_gradients_that_are_views_of_their_seed_accumulate_apart(other_shape):
    x, y, z = (torch.ones(it, requires_grad=True) for it in [(2, 3), other_shape, other_shape])
    for _ in range(3):
        (ops.concat([ops.add(x, y), z]) * 1).sum().backward()
    assert [it.grad.unique().tolist() for it in (x, y, z)] == [[3]] * 3


def test_a_lazy_seed_counts_by_its_values():
    x = torch.full([2], 3.0, requires_grad=True)
    ones = torch.ones(2)
    for seed, expected in [(ones, 6), (ones._neg_view(), -6), (torch._efficientzerotensor(2), 0)]:
        assert torch.autograd.grad(ops.square(x), x, seed)[0].tolist() == [expected] * 2


def test_a_mode_sees_the_op_and_its_gradient():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            seen.append(str(op))
            return op(*arguments, **(keywords or {}))

    seen, x = [], torch.ones((), requires_grad=True)
    plain = ops.square(x)
    with Log():
        (plain + ops.exp(x)).backward()
    ours = [name.split(".")[1] for name in seen if name.startswith("opwright")]
    assert ours == ["exp", "exp__grad", "square__grad"]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_draws_the_same_numbers_again(use_reentrant):
    x = torch.ones(100, requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(
        lambda x: ops.dropout(ops.square(x)), x, use_reentrant=use_reentrant
    )
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        lambda f: torch.func.jacrev(torch.func.grad(f)),
        lambda f: torch.vmap(torch.func.grad(f)),
    ],
)
def test_torch_func_differentiates_in_reverse(transform):
    x = torch.randn(3, 4, dtype=torch.float64)
    found = transform(lambda x: ops.sum(ops.swiglu(ops.softmax(x), x)))(x)
    torch.testing.assert_close(found, transform(lambda x: (F.silu(x.softmax(-1)) * x).sum())(x))


def test_forward_mode_is_refused_and_not_zero():
    x, forward_ad = torch.ones(2), torch.autograd.forward_ad
    with pytest.raises(opwright.Error, match="exp: it has no derivative in forward mode"):
        torch.func.jacfwd(ops.exp)(x)
    with forward_ad.dual_level(), pytest.raises(opwright.Error, match="forward mode"):
        ops.exp(forward_ad.make_dual(x, x))
    opwright.ops.exp(x)
    with forward_ad.dual_level(), pytest.raises(opwright.Error, match="exp: .* has a tangent"):
        opwright.ops.exp(forward_ad.make_dual(x, x))


def test_an_op_without_a_backward_says_so():
    values, _, _ = ops.unique(torch.ones(2, requires_grad=True))
    with pytest.raises(opwright.Error, match="unique: .* has no `backward`"):
        values.sum().backward()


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


def test_a_sparse_gradient_arrives_dense():
    weight = torch.ones(3, 2, requires_grad=True)
    embed = functools.partial(ops.embedding, sparse=True)
    embed(torch.tensor([2, 2]), weight).sum().backward()
    assert weight.grad.tolist() == [[0, 0], [0, 0], [2, 2]]


def test_a_sparse_seed_counts_as_the_dense_one():
    weight = torch.full([3, 2], 3.0, requires_grad=True)
    F.embedding(torch.tensor([1]), ops.square(weight), sparse=True).sum().backward()
    assert weight.grad.tolist() == [[0, 0], [6, 6], [0, 0]]


def test_a_hook_may_unpack_a_lazy_view():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda it: -it.detach(), torch._neg_view):
        y = ops.square(x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 4]


def test_compiled_autograd_takes_an_eager_call():
    for size in (2, 3, 3):
        x = torch.full([size], 3.0, requires_grad=True)
        loss = ops.sum(ops.add(ops.square(x), x))
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            loss.backward()
        assert x.grad.tolist() == [7] * size
