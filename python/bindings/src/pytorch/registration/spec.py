"""What the spec says of one function of the package, as the generator has written it down."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

# A dim is a name, a number, or two dims with one of `+ - * /` between them.
Dim: TypeAlias = "str | int | tuple[Dim, str, Dim]"
# The dims of a tensor, which may start with `...`.
Pattern: TypeAlias = "tuple[Dim | EllipsisType, ...]"


def has_leading(pattern: Pattern) -> bool:
    return pattern[:1] == (...,)


def trailing(pattern: Pattern) -> list[Dim]:
    """Gives the dims after any `...`."""
    return [dim for dim in pattern if not isinstance(dim, EllipsisType)]


def listed_axes(axes: Any, rank: int) -> list[int]:
    """Reads the attribute that names the axes of a row. It is one, or a list, in which case none stands for all."""
    return [axes] if isinstance(axes, int) else list(axes or range(rank))


@dataclass(frozen=True)
class Shapes:
    """The keys `shapes` and `rows`. An attribute is known by its index."""

    inputs: "list[Pattern | None]"
    outputs: list[Pattern]
    # The attributes that are dims, by name.
    sizes: dict[str, int]
    axes: int | None
    keepdim: int | None


@dataclass(frozen=True)
class Spec:
    name: str
    # The function's place in its module's table.
    index: int
    # How many of the parameters are inputs. The others are attributes.
    inputs: int
    # Each parameter and each output, as a schema writes it.
    parameters: list[str]
    returns: list[str]
    # The outputs that are `intermediate`, and the inputs that an in-place form writes.
    hidden: list[int]
    written: list[int]
    # The default of each attribute, or None.
    defaults: list[Any]
    # The inputs whose broadcast shape each output has, if a built-in shape rule says so.
    broadcasts: list[int]
    shapes: Shapes | None
    autocast: str | None
    # Whether an integer attribute, of which the spec says nothing more, could name an axis.
    may_take_axis: bool
    is_random: bool
    is_differentiable: bool

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Spec":
        shapes: Any = fields["shapes"] and Shapes(**fields["shapes"])
        return cls(**dict(fields, shapes=shapes))
