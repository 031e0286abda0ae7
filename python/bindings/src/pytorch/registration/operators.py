"""The two ops of PyTorch's that stand for a function of the package: the function, and its gradient.

Both take a seed if the function is random, then tensors, then the function's attributes.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from . import Kernel, native
from .groups import owners
from .spec import Spec


def overload_of(name: str) -> Any:
    """Gives an op of the package that has been defined."""
    return getattr(getattr(torch.ops, native._package), name).default


class Arguments(NamedTuple):
    """The arguments of a call. The dispatcher leaves out the last ones if they have their defaults."""

    # The tensor with the seed, if the function is random.
    seed: Sequence[Any]
    inputs: Sequence[Any]
    # The lists that say which gradient a call of `Gradient` is for.
    plan: Sequence[Any]
    attrs: Sequence[Any]

    def joined(self) -> tuple[Any, ...]:
        return (*self.seed, *self.inputs, *self.plan, *self.attrs)


class Operator:
    # Each parameter but the seed, and each output, as a schema writes it.
    parameters: list[str]
    returns: list[str]

    def __init__(self, spec: Spec, function: Any, name: str, inputs: int, plan: int) -> None:
        self.spec, self.name = spec, name
        self.kernel = Kernel(
            function,
            tuple(spec.defaults),
            is_random=spec.is_random,
            is_gradient=plan > 0,
            has_intermediates=bool(spec.hidden),
        )
        self._first_input = int(spec.is_random)
        self._first_plan = self._first_input + inputs
        self._first_attr = self._first_plan + plan

    @functools.cached_property
    def overload(self) -> Any:
        return overload_of(self.name)

    def split(self, arguments: Sequence[Any]) -> Arguments:
        if len(arguments) < self._first_plan:
            arguments = (*arguments, *[None] * (self._first_plan - len(arguments)))
        return Arguments(
            arguments[: self._first_input],
            arguments[self._first_input : self._first_plan],
            arguments[self._first_plan : self._first_attr],
            arguments[self._first_attr :],
        )

    def attr(self, arguments: Arguments, index: int) -> Any:
        """Gives an attribute of the call, or its default."""
        given = arguments.attrs[index] if index < len(arguments.attrs) else None
        return self.spec.defaults[index] if given is None else given

    def with_attr(self, arguments: Arguments, index: int, value: Any) -> Arguments:
        earlier = [self.attr(arguments, position) for position in range(index)]
        return arguments._replace(attrs=[*earlier, value, *arguments.attrs[index + 1 :]])

    def outputs(self, result: Any) -> Sequence[Any]:
        """Gives the groups in what a call returns."""
        return result if isinstance(result, tuple) else [result]

    def result(self, outputs: Sequence[Any]) -> Any:
        """Undoes `outputs`."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Function(Operator):
    """A function, with its intermediate outputs. An op that users call hides those, and draws any seed."""

    def __init__(self, spec: Spec, function: Any) -> None:
        is_public = not spec.is_random and not spec.hidden
        super().__init__(
            spec, function, spec.name + ("" if is_public else "__full"), spec.inputs, 0
        )
        self.parameters, self.returns = spec.parameters, spec.returns


class Gradient(Operator):
    """A function's gradient, of any order. `gradient.rs` describes its flat list of tensors.

    Its plan has the count of each input and output of the function, and which gradients each order wants.
    """

    def __init__(self, spec: Spec, function: Any) -> None:
        super().__init__(spec, function, f"{spec.name}__grad", 1, 2)
        own = ["Tensor?[] __tensors", "int[] __counts", "bool[] __wanted"]
        self.parameters, self.returns = own + spec.parameters[spec.inputs :], ["Tensor[]"]

    def orders(self, arguments: Arguments) -> Iterator[list[int]]:
        """Gives for each order the indices of the tensors whose gradients it computes."""
        counts, flags = arguments.plan
        taken = len(owners(counts[: self.spec.inputs]))
        added = 2 * len(owners(counts[self.spec.inputs :]))
        while flags:
            wanted = [index for index in range(taken) if flags[index]]
            flags, taken, added = flags[taken:], taken + added, len(wanted)
            yield wanted
