"""Stand-ins among a list's entries, for items that are stacked or may be absent."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from autojit._values.protocol import StandIn


@dataclasses.dataclass(eq=False)
class Column(StandIn):
    """One leaf of every item of a `Run`. `depth` leading axes count items; the rest are its own."""

    data: Any  # an array; or nested lists on the host, or the expression for them
    python: type | None  # the class of the leaves, unless they are JAX arrays
    depth: int = 1


@dataclasses.dataclass(eq=False)
class Run(StandIn):
    """A stand-in for `length` like items of a list that are still stacked, as a loop made them."""

    item: Any  # like one item, with a `Column` for each leaf that varies
    length: int
    mask: Any = None  # a `Column` that says which items are there, if not all
    items: list[Any] | None = None  # once it was taken apart
    born: Any = None  # the JAX trace that holds its arrays
    site: object = None  # the loop that made it, if running that as Python would do without a mask
    span: Any = None  # the rows that are there, if they are a `Span`. The mask then follows it.
    key: int | None = None  # the site of its room, if a loop carries it and it has some to spare


@dataclasses.dataclass(eq=False)
class Maybe(StandIn):
    """A stand-in for an entry of a list that is there only if `flag` is true."""

    entry: Any
    flag: Any


def flat(entries: Iterable[Any]) -> list[Any]:
    """A list's entries, with each run that was taken apart replaced by its items."""
    apart = ((e.items if type(e) is Run and e.items is not None else [e]) for e in entries)
    return [entry for part in apart for entry in part]


def is_ragged(entry: object) -> bool:
    """Whether an array decides how many items `entry` stands for."""
    return type(entry) is Maybe or (type(entry) is Run and entry.mask is not None)


def least(entries: Iterable[Any]) -> int:
    """How many items are sure to be there."""
    return sum(e.length if type(e) is Run else 1 for e in entries if not is_ragged(e))


def any_in(entries: Iterable[object]) -> bool:
    """Whether any of a list's entries is a `Run` or a `Maybe`."""
    return not {Run, Maybe}.isdisjoint(map(type, entries))
