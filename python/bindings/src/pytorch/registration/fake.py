"""The kernel for fake tensors, whose sizes may be symbolic.

The package works out each output's dtype and order of axes from sizes that are numbers. It is given
examples of the sizes, which fixes none of them, if the spec says how the outputs' dims follow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import caches
from .groups import flatten, map_groups, regroup
from .operators import Arguments, Gradient, Operator
from .sizes import Equation, Examples, Sizes, fixed
from .spec import Shapes, has_leading, listed_axes, trailing


@dataclass
class _Described:
    """An input, as `layout.rs` reads it."""

    dims: list[int]
    strides: list[int]
    dtype: Any
    place: str


@dataclass
class _Constraints:
    """What the spec asks of the sizes of a function's inputs."""

    # The shapes, or their leading parts, that broadcast together.
    broadcast: list[Sequence[Any]]
    equations: list[Equation]

    def examples(self) -> Examples:
        """A broadcast axis counts as a dim whose name is its place from the end."""
        axes: list[Equation] = [
            (str(axis), shape[axis])
            for shape in self.broadcast
            for axis in range(-len(shape), 0)
            if not (isinstance(shape[axis], int) and shape[axis] == 1)
        ]
        return Examples(self.equations + axes)


def kernel(operator: Operator, *given: Any) -> Any:
    caches.tag_with_build()
    if operator.spec.written:
        return None
    arguments = operator.split(given)
    tensors = [it for it in flatten(arguments.inputs)[0] if it is not None]
    constraints = _constraints(operator, arguments)
    if constraints is None and not isinstance(operator, Gradient):
        # A shape rule in Rust must not be given a guess, which its error would name.
        _fix_sizes(tensors)
    examples = constraints.examples() if constraints else Examples([])
    layouts, counts = flatten(_infer(operator, arguments, examples))
    shapes = _symbolic_shapes(operator, arguments, constraints, examples, layouts)
    if shapes is None:
        _fix_sizes(tensors)
        new_size = torch.library.get_ctx().new_dynamic_size
        shapes = [[new_size() if size is None else size for size in dims] for dims, *_ in layouts]

    devices = sorted((tensor.device for tensor in tensors), key=lambda it: it.type == "cpu")

    def empty(shape: Sequence[Any], layout: Any) -> Any:
        _, order, dtype, place = layout
        # The package knows no `meta` device, and says `cpu` for it and for a GPU that is not there.
        device = devices[0] if devices and place == "cpu" else place
        return torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device=device)

    return operator.result(regroup(map(empty, shapes, layouts), counts))


def _fix_sizes(tensors: list[Any]) -> None:
    """Makes the compiled code hold only for the sizes that `tensors` have now."""
    for tensor in tensors:
        fixed(list(tensor.shape))


def _constraints(operator: Operator, arguments: Arguments) -> _Constraints | None:
    """Gives None if only a shape rule in Rust knows them."""
    spec, inputs = operator.spec, arguments.inputs
    if isinstance(operator, Gradient):
        inputs = regroup(inputs[0], arguments.plan[0][: spec.inputs])
    if not (shapes := spec.shapes):
        if not (spec.broadcasts or operator.kernel.is_elementwise and not spec.may_take_axis):
            return None
        models = flatten(inputs[index] for index in spec.broadcasts or range(spec.inputs))[0]
        return _Constraints([it.shape for it in models if it is not None], [])

    found = _Constraints(
        [], [(it, operator.attr(arguments, at)) for it, at in shapes.sizes.items()]
    )
    for pattern, tensor in zip(shapes.inputs, inputs):
        if pattern is None or tensor is None:
            continue
        shape, count = tensor.shape, tensor.dim() - len(trailing(pattern))
        if shapes.axes is not None and has_leading(pattern):
            found.broadcast.append(shape)
            axis = operator.attr(arguments, shapes.axes)
            if isinstance(axis, int) and -len(shape) <= axis < len(shape):
                found.equations.append((trailing(pattern)[0], shape[axis]))
        else:
            if has_leading(pattern):
                found.broadcast.append(shape[:count])
            found.equations += zip(trailing(pattern), shape[count:])
    return found


def _infer(operator: Operator, arguments: Arguments, examples: Examples) -> Any:
    def describe(tensor: Any) -> _Described:
        is_there = tensor.is_cuda and (tensor.device.index or 0) < torch.cuda.device_count()
        dims, strides = (list(map(examples.of, it)) for it in (tensor.shape, tensor.stride()))
        return _Described(
            dims, strides, tensor.dtype, f"cuda:{tensor.device.index or 0}" if is_there else "cpu"
        )

    sizes = operator.spec.shapes.sizes.values() if operator.spec.shapes else ()
    attrs = [
        examples.of(it) if index in sizes else fixed(it) for index, it in enumerate(arguments.attrs)
    ]
    seed = [0] * len(arguments.seed)
    inputs = map_groups(describe, arguments.inputs)
    return operator.kernel.infer(*Arguments(seed, inputs, arguments.plan, attrs).joined())


def _symbolic_shapes(
    operator: Operator,
    arguments: Arguments,
    constraints: _Constraints | None,
    examples: Examples,
    layouts: list[Any],
) -> list[Any] | None:
    """Gives the shape of each output tensor, unless only a shape rule in Rust knows it."""
    spec = operator.spec
    if isinstance(operator, Gradient):
        *_, wanted = operator.orders(arguments)
        return [arguments.inputs[0][index].shape for index in wanted]
    if constraints is None:
        return None
    if spec.shapes:
        return _from_patterns(operator, spec.shapes, arguments, constraints)
    shape = torch.broadcast_shapes(*constraints.broadcast)
    is_right = all(dims == list(map(examples.of, shape)) for dims, *_ in layouts)
    return [shape] * len(layouts) if spec.broadcasts or is_right else None


def _from_patterns(
    operator: Operator, shapes: Shapes, arguments: Arguments, constraints: _Constraints
) -> list[Any]:
    """The package has checked the examples against the patterns, and checks each real call."""
    if shapes.axes is not None:
        elements = constraints.broadcast[0]
        axes = listed_axes(operator.attr(arguments, shapes.axes), len(elements))
        along = {axis % max(len(elements), 1) for axis in axes}
        keepdim = shapes.keepdim is not None and operator.attr(arguments, shapes.keepdim)
        rows = [
            1 if axis in along else size
            for axis, size in enumerate(elements)
            if keepdim or axis not in along
        ]
        return [elements if trailing(it) else rows for it in shapes.outputs]

    sizes, batch = Sizes(constraints.equations), torch.broadcast_shapes(*constraints.broadcast)
    return [
        [*(batch if has_leading(it) else ()), *map(sizes.of, trailing(it))] for it in shapes.outputs
    ]
