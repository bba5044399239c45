"""Record the values that an array or an index has chosen, each a second stand-in for an object.

Python's `a if test else b` is `a` or `b` itself. A program has only a third array with the value
of one of them, so `is` and `id` have to know where such copies may be.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autojit._trace.context import current
from autojit._values import numbers
from autojit._values.host import Host
from autojit._values.numbers import Number


class Choice(NamedTuple):
    """A value that is `options[0] if test else options[1]`, as far as those are known."""

    value: object
    test: Host | Number | None = None
    options: Sequence[object] = ()


def note(value: object, test: Host | Number, options: Sequence[object]) -> None:
    """Record the result of a branch."""
    current().flow.merged[id(value)] = Choice(value, test, options)


def note_unknown(values: Iterable[object]) -> None:
    """Record values that may be, or may hold, copies of any others. An input is only itself."""
    trace = current()
    for value in values:
        if value is not None and id(value) not in trace.reads.sources:
            trace.flow.merged.setdefault(id(value), Choice(value))


def of(value: object) -> Choice | None:
    """The choice that gave `value`, if one was recorded."""
    return current().flow.merged.get(id(value))


def forget_tests(count: int) -> None:
    """Drop the traced tests of all choices but the first `count`, since their region has ended."""
    merged = current().flow.merged
    for key in [*itertools.islice(reversed(merged), len(merged) - count)]:
        if type(merged[key].test) is Number:
            merged[key] = merged[key]._replace(test=None)


def may_be_untracked() -> bool:
    """Whether there may be a copy of an array that no recorded option leads back to."""
    trace = current()
    unknown = (each.value for each in trace.flow.merged.values() if not each.options)
    return bool(trace.scope.indices or trace.lists.with_runs) or not all(
        map(numbers.is_number, unknown)
    )


def any_made() -> bool:
    """Whether there may be a copy of anything, such as a tuple that a branch has rebuilt."""
    return bool(current().flow.merged) or may_be_untracked()
