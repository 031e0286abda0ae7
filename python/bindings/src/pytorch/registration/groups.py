"""An op's inputs and outputs are groups: each is one tensor, a list of them, or None."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

# The count of a group that is None, and of one that is a tensor. A list's count is its length.
ABSENT, ONE = -1, -2


def flatten(groups: Iterable[Any]) -> tuple[list[Any], list[int]]:
    """Gives the items of all groups, and the count of each group."""
    items: list[Any] = []
    counts = []
    for group in groups:
        if group is None:
            counts.append(ABSENT)
        elif isinstance(group, list):
            items += group
            counts.append(len(group))
        else:
            items.append(group)
            counts.append(ONE)
    return items, counts


def regroup(items: Iterable[Any], counts: Sequence[int]) -> list[Any]:
    """Undoes `flatten`."""
    rest = iter(items)
    return [
        None
        if count == ABSENT
        else next(rest)
        if count == ONE
        else [next(rest) for _ in range(count)]
        for count in counts
    ]


def owners(counts: Sequence[int]) -> list[int]:
    """Gives the index of the group that each item is in."""
    return [
        index for index, count in enumerate(counts) for _ in range(1 if count == ONE else count)
    ]


def map_groups(change: Callable[[Any], Any], groups: Iterable[Any]) -> list[Any]:
    """Changes each item that is not None."""
    items, counts = flatten(groups)
    return regroup((None if item is None else change(item) for item in items), counts)
