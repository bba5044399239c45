"""Take a value apart for the targets of an assignment, as in `a, (b, *c) = value`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from autojit._control import exceptions
from autojit._control.looping import iterables
from autojit._host.calls import uses
from autojit._objects.lists import ListView
from autojit._python import formatting
from autojit._python.host import untraceable
from autojit._python.structures import ragged
from autojit._values import protocol, varying
from autojit._values.foreign import is_foreign
from autojit._values.numbers import Number


def _first(items: Iterable[object], count: int | None) -> tuple[object, ...]:
    return tuple(itertools.islice(items, count))


def unpack(value: Any, outline: Sequence[Any] | None) -> object:
    """One item for each target of this outline. That of a starred target is a list."""
    if outline is None or outline == "*":
        return value
    if type(value) in (int, float, type(None), Number):
        return value.__class__()  # for Python's own TypeError
    limit = None if "*" in outline else len(outline) + 1
    says_count = type(value) in (list, tuple, dict) and sys.version_info >= (3, 14)
    if is_foreign(value):
        value = uses.needed(uses.function(_first, uses.needed(value), limit))
    elif iterables.has_next(value) and untraceable.is_noted():  # It has as many as the host gives.
        value = protocol.as_list(protocol.callee(itertools.islice)(value, limit))
    is_stacked = ragged.is_ragged_list(value) or varying.is_varying(value) and value.spans[0]
    if not (is_stacked or is_foreign(value)):
        value = [*itertools.islice(protocol.iterate(value), None if says_count else limit)]
    _check_count(protocol.length(value), outline, says_count)
    return [*map(unpack, _items(value, outline), outline)]


def _check_count(count: object, outline: Sequence[Any], says_count: bool) -> None:
    """Raise Python's error for too few items, or for too many."""
    is_open = "*" in outline
    wanted = len(outline) - is_open
    for name, what in [("Lt", "not enough"), ("Gt", "too many")][: 2 - is_open]:
        if (test := protocol.truth(protocol.operate(name, count, wanted))) is not False:
            text = f"{what} values to unpack (expected {'at least ' * is_open}{wanted}"
            got = ", got ", formatting.format_field(count, "", "")
            whole = formatting.concatenate(text, *(got if says_count or name == "Lt" else ()), ")")
            exceptions.raise_if(test, ValueError(whole))


def _items(value: Any, outline: Sequence[Any]) -> list[object]:
    """The items of a sequence that is long enough, with a list for those that a star takes."""
    is_plain = type(value) in (list, tuple) and not ListView(value).has_runs
    item = type(value).__getitem__ if is_plain else protocol.item
    if "*" not in outline:
        return [item(value, at) for at in range(len(outline))]
    star = outline.index("*")
    end = star + 1 - len(outline)
    rest = item(value, slice(star, end or None))
    return [
        *(item(value, at) for at in range(star)),
        [*rest] if is_plain else protocol.as_list(rest),
        *(item(value, at) for at in range(end, 0)),
    ]
