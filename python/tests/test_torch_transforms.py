"""The registered ops under `vmap`, `torch.compile` and `torch.export`."""

import hashlib
import itertools
import random
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import opwright
import pytest
import torch
import torch.nn.functional as F
from cases import CASES, Draw
from registered import DIFFERENTIABLE, SPECS, arguments_of, as_function, ops
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

SIZED_BY_DATA = {"nonzero", "masked_select", "unique"}


def calls_of(body):
    """Gives the result of `body`, and the names of the package's ops that it has run."""

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            names.extend([op.__name__.split(".")[0]] * (op.namespace == "opwright"))
            return op(*arguments, **(keywords or {}))

    names = []
    with Log():
        return body(), names


@pytest.mark.parametrize(
    "op", [op for op in CASES if op not in SIZED_BY_DATA and not SPECS[op]["written"]]
)
def test_vmap_gives_each_items_result_and_gradient(op):
    for seed in range(6):
        draw, (function, inputs) = (
            random.Random(seed),
            as_function(op, arguments_of(op, seed, False)),
        )
        if not inputs:
            return
        axes = [draw.choice([None, draw.randint(0, it.dim())]) for it in inputs]
        axes[draw.randrange(len(axes))] = 0
        items = [
            [
                it * factor if axis is not None and it.is_floating_point() else it
                for it, axis in zip(inputs, axes)
            ]
            for factor in (1, 0.9, 0.8)
        ]
        batch = [
            same[0] if axis is None else torch.stack(same, axis)
            for same, axis in zip(zip(*items), axes)
        ]

        def with_gradients(*inputs, function=function):
            floats = [index for index, it in enumerate(inputs) if it.is_floating_point()]

            def loss(*inputs):
                return sum(
                    it.sin().sum()
                    for it in tree_leaves(function(*inputs))
                    if it.is_floating_point()
                )

            has_gradient = op in DIFFERENTIABLE and floats
            return function(*inputs), torch.func.grad(loss, tuple(floats))(
                *inputs
            ) if has_gradient else ()

        wanted = tree_map(
            lambda *results: torch.stack(results), *(with_gradients(*it) for it in items)
        )
        torch.testing.assert_close(
            torch.vmap(with_gradients, tuple(axes))(*batch), wanted, equal_nan=True
        )


def test_t13_a_batch_is_one_call():
    x, weight = torch.randn(5, 3, 4), torch.randn(4)
    for name, function in [
        ("tanh", ops.tanh),
        ("swiglu", lambda x: ops.swiglu(weight, x)),
        ("clip", lambda x: ops.clip(x, 0, 1)),
        ("rms_norm", lambda x: ops.rms_norm(x, weight)),
        ("softmax", lambda x: ops.softmax(x, 0)),
        ("sum", ops.sum),
        ("linear", lambda x: ops.linear(x, weight[None])),
    ]:
        found, names = calls_of(lambda function=function: torch.vmap(function)(x))
        assert names == [name]
        torch.testing.assert_close(found, torch.stack([function(item) for item in x]))


@pytest.mark.parametrize(
    ("ours", "theirs", "calls"),
    [
        (ops.tanh, torch.tanh, 1),
        (ops.softmax, lambda x: x.softmax(-1), 1),
        (ops.cumsum, lambda x: x.cumsum(-1), 6),
    ],
)
def test_t13_a_vectorised_jacobian_is_one_call_where_the_spec_allows(ours, theirs, calls):
    x, jacobian = torch.randn(2, 3), torch.autograd.functional.jacobian
    for call in (lambda: jacobian(ours, x, vectorize=True), lambda: torch.func.jacrev(ours)(x)):
        found, names = calls_of(call)
        assert len(names) == 1 + calls
        for it in (found, call()):
            torch.testing.assert_close(it, jacobian(theirs, x))


@pytest.mark.parametrize("is_batched", [True, False])
def test_t8_vmap_of_dropout_keeps_to_its_randomness(is_batched):
    def run(dropout, randomness):
        ones = torch.ones(200)
        return torch.vmap(lambda x: dropout(x if is_batched else ones), randomness=randomness)(
            ones.repeat(3, 1)
        )

    for dropout in (F.dropout, ops.dropout):
        with pytest.raises(RuntimeError, match="randomness error mode"):
            run(dropout, "error")
        for randomness, masks in [("same", 1), ("different", 3)]:
            found = run(dropout, randomness)
            assert (len(found.unique(dim=0)), found.unique().tolist()) == (masks, [0, 2])


def test_vmap_writes_only_to_a_batched_target():
    x, y = torch.ones(3, 2), torch.arange(2.0)
    torch.vmap(lambda x: (ops.add_(x, y), x)[1])(x)
    assert x.tolist() == [[1, 2]] * 3
    with pytest.raises(opwright.Error, match="add_: .* must be batched too"):
        torch.vmap(lambda x: (ops.add_(y, x), x)[1])(x)


def test_vmap_does_not_let_an_axis_reach_the_batch():
    with pytest.raises(opwright.Error, match="softmax: argument `axis`"):
        torch.vmap(lambda x: ops.softmax(x, -2))(torch.ones(3, 2))
    with pytest.raises(opwright.Error, match="rms_norm: argument `x`"):
        torch.vmap(ops.rms_norm)(torch.ones(3))


def test_a_compiled_function_trains_as_the_eager_one():
    def loss(x, weight):
        return ops.sum(ops.swiglu(ops.relu(ops.linear(x, weight).T), x.sin().T))

    def plain(x, weight):
        return (F.silu((x @ weight.T).relu()) * x.sin()).sum()

    compiled = torch.compile(loss, fullgraph=True)
    draw = Draw(1, torch.float32)
    inputs = [draw.tensor(shape).requires_grad_() for shape in ([3, 4], [4, 4])]
    found, wanted = (torch.autograd.grad(it(*inputs), inputs) for it in (compiled, plain))
    torch.testing.assert_close(found, wanted)


def example(op, length):
    """Gives a function of tensors, tensors with `length` in their first dim, and which have it."""
    x, labels = torch.randn(length, 6), torch.randint(6, [length])
    tensors = {
        "embedding": [labels, torch.randn(6, 4)],
        "layer_norm": [x, torch.randn(6), torch.randn(6)],
        "rms_norm": [x, torch.randn(6)],
        "rotary": [x, torch.randn(length, 3), torch.randn(3)],
        "linear": [x, torch.randn(4, 6), torch.randn(4)],
        "row_cross_entropy": [x, labels],
        "swiglu": [x, torch.randn(6)],
        "where": [x > 0, x, torch.randn(6)],
    }.get(op, [x])
    attrs = {"clip": [0, 1], "var": [[1], True], "max": [[1]], "softmax": [0], "dropout": [0]}.get(
        op, []
    )
    return lambda *tensors: getattr(ops, op)(*tensors, *attrs), tensors


SYMBOLIC = [name for name, spec in SPECS.items() if spec["shapes"] and not spec["written"]]
SYMBOLIC += ["swiglu", "where", "clip"]


@pytest.mark.parametrize("op", SYMBOLIC)
def test_t11_an_op_compiles_once_for_twelve_lengths(op):
    torch.compiler.reset()
    counter, function = CompileCounterWithBackend("aot_eager"), example(op, 7)[0]
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    for length in itertools.islice(itertools.count(7, 3), 12):
        tensors = example(op, length)[1]
        trained = [it.requires_grad_() for it in tensors if it.is_floating_point()]
        found, wanted = compiled(*tensors), function(*tensors)
        torch.testing.assert_close(found, wanted)
        if op in DIFFERENTIABLE:
            torch.testing.assert_close(
                *(torch.autograd.grad(it.sin().sum(), trained) for it in (found, wanted))
            )
    assert counter.frame_count == 1


@pytest.mark.parametrize("op", SYMBOLIC)
def test_t11_export_keeps_a_dim_symbolic(op):
    function, tensors = example(op, 7)

    class Module(torch.nn.Module):
        def forward(self, tensors):
            return function(*tensors)

    length = torch.export.Dim("length")
    dims = [{0: length} if len(it) == 7 else None for it in tensors]
    program = torch.export.export(Module(), (tensors,), dynamic_shapes=[dims])
    others = example(op, 11)[1]
    torch.testing.assert_close(program.module()(others), function(*others))
    [result] = list(program.graph.nodes)[-1].args[0]
    symbolic = [isinstance(size, torch.SymInt) for size in result.meta["val"].shape]
    assert symbolic == [size == 7 for size in function(*tensors).shape]


def test_an_op_takes_a_size_that_depends_on_the_data():
    def function(x):
        return ops.rms_norm(ops.masked_select(x, x > 0)[:, None].expand(-1, 3))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        assert compiled(torch.tensor([1.0, -1.0, 2.0])).shape == (2, 3)


def kept(x):
    """Gives the three rows of `x` that start with a positive number, a count that a trace does not know."""
    return x[x[:, 0] > 0]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ops.swiglu(kept(x), y),
        lambda x, y: ops.swiglu(y[:1], kept(x)),
        lambda x, y: ops.swiglu(kept(x).repeat(2, 1), kept(y.abs().repeat(2, 1))),
        lambda x, y: ops.row_cross_entropy(kept(x), y.argmax(1)),
        lambda x, y: ops.rms_norm(kept(x).T, y[:, 0]),
        lambda x, y: ops.linear(y.T, kept(x).T),
        lambda x, y: ops.rotary(y.T.repeat(1, 2), kept(x).T, y.T),
    ],
)
def test_a_size_that_depends_on_the_data_may_have_to_equal_another(function, is_dynamic):
    torch.compiler.reset()
    x, y = torch.rand(5, 4) + 1, torch.randn(3, 4, requires_grad=True)
    x[1::2] *= -1
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=is_dynamic)
        results = [it(x.requires_grad_(), y) for it in (compiled, function)]
    torch.testing.assert_close(*((it, torch.autograd.grad(it.sin().sum(), x)) for it in results))


def test_an_attribute_that_is_a_dim_may_be_symbolic():
    """`topk` is registered again, as if its spec had `shapes`."""
    registration, topk = sys.modules["opwright._torch.library"], SPECS["topk"]
    shapes = {"inputs": [(..., "width")], "outputs": [(..., "k")] * 2, "sizes": {"k": 0}}
    fields = {
        "name": "top_half",
        "parameters": [it.replace("int k", "SymInt k") for it in topk["parameters"]],
        "shapes": shapes | {"axes": None, "keepdim": None},
    }
    registration.register_function(
        registration.Spec.of(topk | fields), opwright.ops._functions[topk["index"]]
    )
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda x: ops.top_half(x, len(x) // 2)[0], backend=counter, dynamic=True
    )
    for length in (6, 8, 11):
        x = torch.randn(length, requires_grad=True)
        found, wanted = compiled(x), x.topk(length // 2).values
        torch.testing.assert_close(
            *((it, torch.autograd.grad(it.sum(), x)) for it in (found, wanted))
        )
    assert counter.frame_count == 1


def test_each_name_in_a_dim_is_found_from_its_size():
    draw = random.Random(0)
    for _ in range(200):
        dim, size = "name", 720
        for _ in range(draw.randint(1, 3)):
            symbol, other, is_left = draw.choice("+-*/"), draw.choice([1, 2]), draw.random() < 0.5
            # So every size is positive, and every division leaves no remainder.
            other = 6 * size if symbol in "-/" and not is_left else other
            if symbol == "/" and is_left and size % other:
                continue
            left, right = (size, other) if is_left else (other, size)
            dim = (dim, symbol, other) if is_left else (other, symbol, dim)
            size = {"+": left + right, "-": left - right, "*": left * right, "/": left // right}[
                symbol
            ]
        sizes = sys.modules["opwright._torch.sizes"].Sizes([(dim, size)])
        assert sizes.of("name") == 720, dim


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_direct_call_refuses_a_transforms_tensor(transform):
    x = torch.ones(4, 4)
    opwright.ops.neg(x[2:])
    with pytest.raises(opwright.Error, match="neg: argument `x`: .*`register_torch`"):
        transform(lambda x: opwright.ops.neg(x[2:]))(x)


@pytest.mark.parametrize("own_tag", [None, "the program's own"])
def test_a_graph_that_was_cached_for_another_build_is_not_reused(own_tag, monkeypatch):
    def hits():
        torch.compiler.reset()
        counters.clear()
        with torch.compiler.config.patch({"cache_key_tag": own_tag} if own_tag else {}):
            x = torch.ones(2, requires_grad=True)
            torch.compile(lambda x: ops.square(x))(x).sum().backward()
        return counters["aot_autograd"]["autograd_cache_hit"]

    def on_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(hits).result()

    build = hashlib.sha256(Path(opwright.opwright.__file__).read_bytes()).hexdigest()
    assert build in torch.compiler.config.cache_key_tag
    on_a_new_thread()
    assert on_a_new_thread() == 1
    monkeypatch.setattr(sys.modules["opwright._torch.caches"], "_TAG", uuid.uuid4().hex)
    assert on_a_new_thread() == 0
