"""The one walk of the object graph, and the one comparison of an object's slots over time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from autojit._trace.sentinels import UNBOUND

T = TypeVar("T")
Same = Callable[[Any, Any], bool]


def walk(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each object that the roots lead to, once, and the nearest first.

    `children` is asked about an object after that has been given out, and says where to go on.
    """
    pending, seen = list(roots), set[int]()
    for node in pending:
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += children(node)


def changed(
    before: Mapping[T, Any], after: Mapping[T, Any], same: Same = operator.is_
) -> Iterator[T]:
    """The keys whose values differ: those that `after` has, in its order, and then the removed."""
    for key, value in after.items():
        old = before.get(key, UNBOUND)
        if old is not value and (old is UNBOUND or not same(old, value)):
            yield key
    yield from (key for key in before if key not in after)


def is_reordered(before: Mapping[T, Any], after: Mapping[T, Any]) -> bool:
    """Whether the keys that both have are in another order."""
    kept = zip(filter(after.__contains__, before), filter(before.__contains__, after), strict=True)
    return any(old is not new and old != new for old, new in kept)


def is_unchanged(
    before: Mapping[T, Any], after: Mapping[T, Any], same: Same = operator.is_
) -> bool:
    """Whether two mappings have the same keys, in order, and the same values."""
    if len(before) != len(after):
        return False
    pairs = zip(before.items(), after.items(), strict=True)
    return all((i is j or i == j) and (a is b or same(a, b)) for (i, a), (j, b) in pairs)
