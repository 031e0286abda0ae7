"""Sizes that may be symbolic: the dims that they solve for, and numbers that can stand for them."""

import operator as arithmetic
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from .spec import Dim

# A dim of the spec, and the size that a call gives it.
Equation: TypeAlias = "tuple[Dim, Any]"

# The example of a size that depends on the data. Most numbers that a dim is divided by divide it.
_UNKNOWN_SIZE = 5040

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": arithmetic.add,
    "-": arithmetic.sub,
    "*": arithmetic.mul,
    "/": arithmetic.floordiv,
}
_INVERSES = {"+": "-", "-": "+", "*": "/", "/": "*"}


def fixed(value: Any) -> Any:
    """Gives the number that a symbol stands for now. The compiled code then holds only for that."""
    if isinstance(value, list):
        return [fixed(item) for item in value]
    if isinstance(value, (torch.SymInt, torch.SymFloat)):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value


class Sizes:
    """The size of each dim that the inputs have shown, be it a name or a whole expression."""

    def __init__(self, equations: list[Equation]) -> None:
        self.known: dict[Dim, Any] = {}
        # A dim such as `a + b` must wait until another input has given one of its names.
        for dim, size in equations * len(equations):
            self.equate(dim, size)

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


class Examples:
    """Numbers that a call's sizes may be. Taking one fixes no size.

    A size that depends on the data takes the number that the `equations` ask of it, if they ask one.
    """

    def __init__(self, equations: list[Equation]) -> None:
        self._chosen: dict[Any, int] = {}
        unknown = [(dim, size) for dim, size in equations if _is_unknown(size)]
        if not unknown:
            return
        sizes = Sizes([(dim, self.of(size)) for dim, size in equations if not _is_unknown(size)])
        # The others are guessed, and a guess must not come before what the equations ask.
        for dim, size in sorted(unknown, key=lambda it: sizes.of(it[0]) is None):
            asked = sizes.of(dim)
            number = self.of(size) if asked is None else asked
            sizes.equate(dim, self._chosen.setdefault(size.node.expr, number))

    def of(self, size: Any) -> Any:
        if not isinstance(size, torch.SymInt):
            return size
        if (hint := size.node.hint) is not None:
            return int(hint)
        expression = size.node.expr.subs(self._chosen)
        return int(expression.subs(dict.fromkeys(expression.free_symbols, _UNKNOWN_SIZE)))


def _is_unknown(size: Any) -> bool:
    if not isinstance(size, torch.SymInt):
        return False
    return size.node.hint is None and bool(size.node.expr.free_symbols)
