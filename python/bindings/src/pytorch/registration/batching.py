"""The rule for `vmap`: one call on the whole batch where the spec allows, or else one for each item."""

from collections.abc import Sequence
from typing import Any

import torch

from . import native
from .groups import flatten, map_groups, owners, regroup
from .operators import Arguments, Gradient, Operator
from .spec import has_leading, listed_axes, trailing

# How deeply the older batching can nest.
_LEGACY_LEVELS = 64


def rule(operator: Operator, info: Any, in_dims: Sequence[Any], *given: Any) -> tuple[Any, Any]:
    """Is what `torch.library.register_vmap` takes."""
    arguments, dims = operator.split(given), operator.split(in_dims)
    # A list in which nothing is batched may have one None for all its tensors.
    groups = zip([*arguments.seed, *arguments.inputs], [*dims.seed, *dims.inputs])
    axes = [
        axis
        for group, dim in groups
        for axis in (dim if isinstance(dim, list) else [dim] * len(flatten([group])[0]))
    ]
    tensors = _tensors(arguments)
    moved = [it if axis is None else it.movedim(axis, 0) for it, axis in zip(tensors, axes)]
    batch = _Batch(operator, arguments, moved, [axis is not None for axis in axes], info.batch_size)
    outputs = batch.run()
    return operator.result(outputs), operator.result(map_groups(lambda _: 0, outputs))


def legacy_rule(gradient: Gradient, *given: Any) -> Any:
    """Is the kernel for the older batching, which `autograd.grad` uses for `is_grads_batched`."""
    arguments = gradient.split(given)
    tensors = _tensors(arguments)

    def unwrapped(tensor: Any, level: int) -> Any:
        """Gives the tensor with its batch first, or None if it has none at this level."""
        if tensor is None or not torch._C._functorch.is_legacy_batchedtensor(tensor):
            return None
        whole = torch._remove_batch_dim(tensor, level, 0, 0)
        return whole if len(whole) else None

    # Nothing tells the level, least of all on the thread of a GPU's backward pass.
    for level in range(1, _LEGACY_LEVELS):
        wholes = [unwrapped(tensor, level) for tensor in tensors]
        if sizes := [len(whole) for whole in wholes if whole is not None]:
            moved = [tensor if whole is None else whole for tensor, whole in zip(tensors, wholes)]
            [results] = _Batch(
                gradient, arguments, moved, [it is not None for it in wholes], sizes[0]
            ).run()
            return [torch._add_batch_dim(result, 0, level) for result in results]
    raise _empty_batch(gradient)


def _empty_batch(operator: Operator) -> Any:
    return native.Error(
        f"{operator.spec.name}: it is called for each item of a batch, and there is none"
    )


def _tensors(arguments: Arguments) -> list[Any]:
    return flatten([*arguments.seed, *arguments.inputs])[0]


class _Batch:
    """A call in which some of the `tensors`, which start with any seed, have a batch as their first axis."""

    def __init__(
        self,
        operator: Operator,
        arguments: Arguments,
        tensors: list[Any],
        is_batched: list[bool],
        size: int,
    ) -> None:
        self.operator, self.arguments = operator, arguments
        self.tensors, self.is_batched, self.size = tensors, is_batched, size
        self.seeds = len(arguments.seed)
        self.counts = flatten(arguments.inputs)[1]

    def run(self) -> Sequence[Any]:
        """Gives the outputs, each with the batch as its first axis."""
        spec = self.operator.spec
        for group, is_batched in zip(owners(self.counts), self.is_batched[self.seeds :]):
            if group in spec.written and not is_batched:
                raise native.Error(
                    f"{spec.name}: under `vmap`, the tensor that it writes must be batched too"
                )
        outputs = self._at_once()
        return self._in_turn() if outputs is None else outputs

    def _call(self, arguments: Arguments, tensors: list[Any]) -> Sequence[Any]:
        seed, inputs = tensors[: self.seeds], regroup(tensors[self.seeds :], self.counts)
        result = self.operator.overload(*arguments._replace(seed=seed, inputs=inputs).joined())
        return self.operator.outputs(result)

    def _in_turn(self) -> Sequence[Any]:
        if self.size == 0:
            raise _empty_batch(self.operator)
        calls = []
        for item in range(self.size):
            tensors = [
                it[item] if is_batched else it
                for it, is_batched in zip(self.tensors, self.is_batched)
            ]
            calls.append(flatten(self._call(self.arguments, tensors)))
        return regroup(map(torch.stack, zip(*(outputs for outputs, _ in calls))), calls[0][1])

    def _at_once(self) -> Sequence[Any] | None:
        """Makes the batch one more leading dim of every tensor that has such dims, if that is right for the op."""
        operator, arguments, spec = self.operator, self.arguments, self.operator.spec
        # Items that share a seed must get the same numbers, and a gradient must get its call's.
        if self.seeds and not (self.is_batched[0] and self.size > 0):
            return None
        if (found := self._trailing_ranks()) is None:
            return None
        ranks, result_ranks = found
        tensors = list(zip(self.tensors[self.seeds :], self.is_batched[self.seeds :], ranks))
        if None in result_ranks or any(
            is_batched and rank is None for _, is_batched, rank in tensors
        ):
            return None
        # The number of leading dims that each tensor has besides the batch.
        leading = {
            index: tensor.dim() - is_batched - rank
            for index, (tensor, is_batched, rank) in enumerate(tensors)
            if tensor is not None and rank is not None
        }
        if not leading:
            return None
        if spec.shapes and spec.shapes.axes is not None:
            rank = max(leading[index] + tensors[index][2] for index in leading)
            if (axes := _shifted(operator.attr(arguments, spec.shapes.axes), rank)) is None:
                return None
            arguments = operator.with_attr(arguments, spec.shapes.axes, axes)
            # Along axes of a call's choice, nothing broadcasts.
            leading = dict.fromkeys(leading, 0)
        if min(leading.values()) < 0:
            return None

        inputs, shapes = [tensor for tensor, _, _ in tensors], {}
        for index, count in leading.items():
            tensor, is_batched, _ = tensors[index]
            tensor = tensor if is_batched else tensor.expand(self.size, *tensor.shape)
            shapes[index] = tensor.shape
            for _ in range(max(leading.values()) - count):
                tensor = tensor.unsqueeze(1)
            inputs[index] = tensor
        outputs = self._call(arguments, [seeds[0] for seeds in self.tensors[: self.seeds]] + inputs)
        if isinstance(operator, Gradient):
            *_, wanted = operator.orders(arguments)
            return [[result.reshape(shapes[index]) for result, index in zip(outputs[0], wanted)]]
        return outputs

    def _trailing_ranks(self) -> tuple[list[Any], list[Any]] | None:
        """Gives for each input tensor and each result how many dims follow its leading ones, or None if it has none.

        It gives None if the op may mix the positions along its leading dims.
        """
        operator, spec = self.operator, self.operator.spec
        inputs: list[int | None]
        outputs: list[int | None]
        if spec.shapes and (
            operator.kernel.has_rows or operator.kernel.is_elementwise or not spec.may_take_axis
        ):
            inputs, outputs = (
                [
                    len(trailing(it)) if it is not None and has_leading(it) else None
                    for it in patterns
                ]
                for patterns in (spec.shapes.inputs, spec.shapes.outputs)
            )
        elif operator.kernel.is_elementwise and (spec.broadcasts or not spec.may_take_axis):
            inputs, outputs = [0] * spec.inputs, [0] * len(spec.returns)
        else:
            return None
        if not isinstance(operator, Gradient):
            return [inputs[group] for group in owners(self.counts)], outputs

        counts = self.arguments.plan[0]
        ranks = [(inputs + outputs)[group] for group in owners(counts)]
        results = [outputs[group] for group in owners(counts[spec.inputs :])]
        for wanted in operator.orders(self.arguments):
            ranks += results
            results = [ranks[index] for index in wanted]
        return ranks, results


def _shifted(axes: Any, rank: int) -> Any:
    """Gives the same axes of a tensor that has a batch in front, or None if they are not all there."""
    listed = listed_axes(axes, rank)
    if not listed or not all(-rank <= axis < rank for axis in listed):
        return None
    shifted = [axis % rank + 1 for axis in listed]
    return shifted[0] if isinstance(axes, int) else shifted
