"""The kernel for fake tensors, whose sizes may be symbolic.

The package works out each output's dtype and order of axes from sizes that are numbers. It is given
examples of the sizes, which fixes none of them, if the spec says how the outputs' dims follow.
"""

import operator as arithmetic
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .groups import flatten, map_groups, regroup
from .operators import Arguments, Gradient, Operator
from .spec import Dim, Shapes, has_leading, listed_axes, trailing

# The example of a size that depends on the data. Most numbers that a dim is divided by divide it.
_UNKNOWN_SIZE = 5040

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": arithmetic.add,
    "-": arithmetic.sub,
    "*": arithmetic.mul,
    "/": arithmetic.floordiv,
}
_INVERSES = {"+": "-", "-": "+", "*": "/", "/": "*"}


@dataclass
class _Described:
    """An input, as `layout.rs` reads it."""

    dims: list[int]
    strides: list[int]
    dtype: Any
    place: str


def kernel(operator: Operator, *given: Any) -> Any:
    if operator.spec.written:
        return None
    arguments = operator.split(given)
    tensors = [it for it in flatten(arguments.inputs)[0] if it is not None]
    layouts, counts = flatten(_infer(operator, arguments))
    shapes = _symbolic_shapes(operator, arguments, layouts)
    if shapes is None:
        for tensor in tensors:
            for size in tensor.shape:
                _fixed(size)
        new_size = torch.library.get_ctx().new_dynamic_size
        shapes = [[new_size() if size is None else size for size in dims] for dims, *_ in layouts]

    devices = sorted((tensor.device for tensor in tensors), key=lambda it: it.type == "cpu")

    def empty(shape: Sequence[Any], layout: Any) -> Any:
        _, order, dtype, place = layout
        # The package knows no `meta` device, and says `cpu` for it and for a GPU that is not there.
        device = devices[0] if devices and place == "cpu" else place
        return torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device=device)

    return operator.result(regroup(map(empty, shapes, layouts), counts))


def _infer(operator: Operator, arguments: Arguments) -> Any:
    def describe(tensor: Any) -> _Described:
        is_there = tensor.is_cuda and (tensor.device.index or 0) < torch.cuda.device_count()
        dims, strides = (
            [_example(it) for it in sizes] for sizes in (tensor.shape, tensor.stride())
        )
        return _Described(
            dims, strides, tensor.dtype, f"cuda:{tensor.device.index or 0}" if is_there else "cpu"
        )

    sizes = operator.spec.shapes.sizes.values() if operator.spec.shapes else ()
    attrs = [
        _example(it) if index in sizes else _fixed(it) for index, it in enumerate(arguments.attrs)
    ]
    seed = [0] * len(arguments.seed)
    inputs = map_groups(describe, arguments.inputs)
    return operator.kernel.infer(*Arguments(seed, inputs, arguments.plan, attrs).joined())


def _example(size: Any) -> Any:
    """Gives a number that `size` may be, without fixing it."""
    if not isinstance(size, torch.SymInt):
        return size
    if (hint := size.node.hint) is not None:
        return int(hint)
    expression = size.node.expr
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, _UNKNOWN_SIZE)))


def _fixed(value: Any) -> Any:
    """Gives the number that a symbol stands for now. The compiled code then holds only for that."""
    if isinstance(value, list):
        return [_fixed(item) for item in value]
    if isinstance(value, (torch.SymInt, torch.SymFloat)):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value


def _symbolic_shapes(
    operator: Operator, arguments: Arguments, layouts: list[Any]
) -> list[Any] | None:
    """Gives the shape of each output tensor, unless only a shape rule in Rust knows it."""
    spec = operator.spec
    if isinstance(operator, Gradient):
        *_, wanted = operator.orders(arguments)
        return [arguments.inputs[0][index].shape for index in wanted]
    if spec.shapes:
        return _from_patterns(operator, spec.shapes, arguments)
    if not (spec.broadcasts or operator.kernel.is_elementwise and not spec.may_take_axis):
        return None
    models = [arguments.inputs[index] for index in spec.broadcasts or range(spec.inputs)]
    shape = torch.broadcast_shapes(*(tensor.shape for tensor in flatten(models)[0]))
    is_right = all(dims == [_example(size) for size in shape] for dims, *_ in layouts)
    return [shape] * len(layouts) if spec.broadcasts or is_right else None


def _from_patterns(operator: Operator, shapes: Shapes, arguments: Arguments) -> list[Any]:
    """The package has checked the examples against the patterns, and checks each real call."""
    patterned = zip(shapes.inputs, arguments.inputs)
    given = [
        (it, tensor.shape) for it, tensor in patterned if it is not None and tensor is not None
    ]
    if shapes.axes is not None:
        elements = next(shape for it, shape in given if has_leading(it) and trailing(it))
        axes = listed_axes(operator.attr(arguments, shapes.axes), len(elements))
        along = {axis % max(len(elements), 1) for axis in axes}
        keepdim = shapes.keepdim is not None and operator.attr(arguments, shapes.keepdim)
        rows = [
            1 if axis in along else size
            for axis, size in enumerate(elements)
            if keepdim or axis not in along
        ]
        return [elements if trailing(it) else rows for it in shapes.outputs]

    sizes = _Sizes({name: operator.attr(arguments, index) for name, index in shapes.sizes.items()})
    leading = []
    equations: list[tuple[Dim, Any]] = []
    for pattern, shape in given:
        count = len(shape) - len(trailing(pattern))
        leading.append(shape[:count])
        equations += zip(trailing(pattern), shape[count:])
    # A dim such as `a + b` must wait until another input has given one of its names.
    for dim, size in equations * len(equations):
        sizes.equate(dim, size)
    batch = torch.broadcast_shapes(*leading)
    return [
        [*(batch if has_leading(it) else ()), *map(sizes.of, trailing(it))] for it in shapes.outputs
    ]


class _Sizes:
    """The size of each dim that the inputs have shown, be it a name or a whole expression."""

    def __init__(self, known: dict[Dim, Any]) -> None:
        self.known = known

    def of(self, dim: Dim) -> Any:
        """Gives None if a name in `dim` is unknown."""
        if isinstance(dim, int):
            return dim
        if dim in self.known or isinstance(dim, str):
            return self.known.get(dim)
        left, right = self.of(dim[0]), self.of(dim[2])
        return None if left is None or right is None else _OPERATORS[dim[1]](left, right)

    def equate(self, dim: Dim, size: Any) -> None:
        self.known.setdefault(dim, size)
        if isinstance(dim, tuple):
            symbol, left, right = dim[1], self.of(dim[0]), self.of(dim[2])
            if left is None and right is not None:
                self.equate(dim[0], _OPERATORS[_INVERSES[symbol]](size, right))
            elif right is None and left is not None:
                undone = (
                    _OPERATORS[_INVERSES[symbol]](size, left)
                    if symbol in "+*"
                    else _OPERATORS[symbol](left, size)
                )
                self.equate(dim[2], undone)
