"""The caller's lists and deques that grow from call to call, read without fixing their length.

Such a history is its past, which the host works on before each call, and then what this call has
appended so far.
"""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit._control import truth
from autojit._host import shadowing
from autojit._host.calls import settings
from autojit._objects import adapters, memory, shadows, snapshots
from autojit._objects.lists import ListView
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr, fields, value_of
from autojit._values import host, numbers, protocol, stacked
from autojit._values.deferred import Later
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray

_SCALARS = frozenset(host.NUMBERS)


class History(NamedTuple):
    """A caller's list or deque, and the items that this call has appended to it."""

    record: shadows.Record
    recent: list[Any]
    room: int | None  # how many of the past's last items a deque still has, if it has a limit

    def past(self, count: int | None = None, dropped: int = 0) -> Expr:
        """A new list of the past's last `count` items, less the very last `dropped`."""
        count = min((n for n in (count, self.room) if n is not None), default=None)
        path = self.record.path
        return _step(_last, path, count, dropped, label=f"{path.label}[...]")

    def length(self) -> Any:
        """`len` of the whole."""
        past = self.record.length
        past = past if self.room is None else host.compute("min({0}, {1})", past, self.room)
        return protocol.operate("Add", past, len(self.recent))

    def require(self, index: int) -> None:
        """Raise Python's error if an index from the end is out of range."""
        if host.pin(protocol.operate("Lt", self.length(), -index)):
            type(self.record.real)()[index]

    def window(self, start: int | None, stop: int | None) -> list[Any]:
        """`list(whole)[start:stop]`, for negative ends. It is a history in turn."""
        own = len(self.recent)
        if start is not None and -start <= own:
            return self.recent[start:stop]
        path = self.past(start and -start - own, max(0, -(stop or 0) - own))
        path.key = f"{self.record.path.key}/[{start}:{stop}]"
        current().notes.will_grow(path.key)
        items: list[Any] = shadowing.copy(shadows.Record(path, adapters.LIST, private=True))
        items += self.recent[start:stop]
        return items


def _last(items: Any, count: int | None, dropped: int) -> list[Any]:
    if count is not None and count < len(items):
        items = [*itertools.islice(reversed(items), count)][::-1]
    return [*itertools.islice(items, max(0, len(items) - dropped))]


def _step(fn: Callable[..., object], *args: object, label: str = "") -> Expr:
    return host.step(f"{{0}}({fields(len(args), 1)})", (fn, *args), label)


def _decided(entry: object) -> list[object]:
    """An entry of a list, or none if it is there only on a flag, which this pins, that is false."""
    if type(entry) is stacked.Maybe and truth.is_flag(entry.flag):
        return _decided(entry.entry) if host.pin(entry.flag) else []
    return [entry]


def of(items: object) -> History | None:
    """`items` as a history, if it is one that the call has only appended to."""
    trace = current()
    record = shadows.record_of(items) if type(items) in (list, collections.deque) else None
    if record is None or record.counted or record.unseen or record.outdated or trace.scope.indices:
        return None
    now, size = [*items], len(record.initial)  # type: ignore[misc]
    recent, limit = [*now[size:], *(record.added or ())], getattr(items, "maxlen", None)
    is_whole = len(now) >= size and all(
        a is b for a, b in zip(record.initial.values(), now, strict=False)
    )
    key = f"{record.path.key}/len"
    if trace.notes.numbers.setdefault(key, size) != size or recent:
        trace.notes.will_grow(record.path.key)
    if not (is_whole and trace.notes.changes(key)) or limit == 0:
        return None
    if stacked.any_in(recent := [item for entry in recent for item in _decided(entry)]):
        return None
    ListView(items).note_read()
    record.read_length()
    if limit is None:
        return History(record, recent, None)
    return History(record, recent[-limit:], max(0, limit - len(recent)))


def _applied(fn: Callable[..., object], parts: Iterable[Sequence[object]], *args: object) -> object:
    """`fn` of the joined lists, if all items are numbers or arrays, whose use has no effect."""
    items = [item for part in parts for item in part]
    if _SCALARS.issuperset(map(type, items)):
        return fn(items, *args)
    if not all(map(_is_numeric, items)):
        raise TypeError
    with jax.core.eval_context():
        return fn(items, *args)


def _without_arrays(
    fn: Callable[..., object], parts: Iterable[Sequence[object]], *args: object
) -> object:
    """As `_applied`, for a past that has no NumPy array in it."""
    if any(type(item) is np.ndarray for item in next(iter(parts))):
        raise TypeError
    return _applied(fn, parts, *args)


def _applier() -> Callable[..., object]:
    """The past is read before the call, so it must hold no array that the call may have changed."""
    records = current().objects.records.values()
    is_stale = any(x.kind is memory.BUFFER and snapshots.is_written(x) for x in records)
    return _without_arrays if is_stale else _applied


def _is_numeric(item: Any) -> bool:
    if host.is_numpy(item):
        return bool(item.dtype.kind in "biufc")
    return type(item) in _SCALARS or is_array(item) and not is_tracer(item)


def _result(fn: Callable[..., object], history: History, *args: object) -> Any:
    """What traced code sees for `fn` of a history that the host knows, or None if that fails."""
    parts = Expr("[{0}, {1}]", (history.past(), host.argument(history.recent)), None)
    parts.value = [*map(value_of, parts.args)]
    label = f"{fn.__name__}({history.record.path.label})"
    applied, rest = _applier(), [*map(host.argument, args)]
    if settings.warns_too_soon(lambda: applied(fn, parts.value, *map(value_of, rest))):
        return None
    try:
        path = _step(applied, fn, parts, *rest, label=label)
    except Exception:  # The ordinary way raises it too.
        return None
    path.key = f"{history.record.path.key}/{fn.__name__}"
    current().notes.will_change(path.key)
    return protocol.shadow(path)


def summary(fn: Callable[..., object], items: object, *args: object) -> Any:
    """`fn(items, *args)` for a history, worked out on the host, or None if it cannot be."""
    history = of(items)
    if history and all(map(host.is_host, (*history.recent, *args))):
        return _result(fn, history, *args)
    return None


def deferred(fn: Callable[..., object], items: object, *args: object) -> Later | None:
    """As `summary`, once the program has given the recent items."""
    if (history := of(items)) is None:
        return None
    try:
        past = _step(_applier(), list, Expr("[{0}]", [last := history.past()], [last.value]))
    except TypeError:
        return None
    recent = [copy.copy(x) if type(x) is NDArray else x for x in history.recent]
    return Later(
        settings.for_line(is_unhandled=True)(_of_both),
        (fn, Host(past), recent, *args),
        is_text=False,
    )


def _of_both(
    fn: Callable[..., object], past: list[object], recent: list[object], *args: object
) -> object:
    return fn([*past, *recent], *args)


def _float_sum(items: Iterable[Any]) -> object:
    return sum(items) + 0.0


def shortened(fn: Callable[..., object], items: object) -> object:
    """Items with the same `sum`, `min` or `max`, in which a history's past is one item."""
    if (history := of(items)) is None:
        return items
    if all(map(host.is_host, history.recent)) and (found := _result(fn, history)) is not None:
        return [found]
    past = history._replace(recent=[])
    if fn is sum and history.recent and numbers.kind_of_number(history.recent[0]) is float:
        fn = _float_sum  # Its type is then the same for an empty past.
    elif not host.pin(protocol.operate("Gt", past.length(), 0)):
        return history.recent
    return items if (found := _result(fn, past)) is None else [found, *history.recent]
