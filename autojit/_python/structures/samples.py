"""Pick items of a history by an index that changes, as a replay buffer's are, with one program."""

from __future__ import annotations

import collections
import math
import operator
from typing import Any

from autojit._control import exceptions
from autojit._host.calls import schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._ir import costs
from autojit._objects import shadows
from autojit._python import preludes
from autojit._python.structures import histories
from autojit._python.structures.histories import History
from autojit._trace import templates
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.notes import WHOLE_HISTORIES
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import buckets, host, protocol, sizes
from autojit._values.host import Host
from autojit._values.numbers import Number


def item(items: object, index: Any) -> Any:
    """`items[index]`, or UNBOUND if that is no history, or has to be read whole."""
    if not (type(index) in (Host, Number) and sizes.is_integer(index)):
        return UNBOUND
    if (type(index) is Number or index.expr.fresh) and _may_be_long(items):
        _leave_region(items, index)
    if host.is_indexed(index) or not (history := histories.of(items)):
        return UNBOUND
    length, own = history.length(), len(history.recent)
    has_past = host.pin(protocol.operate("Gt", length, own))
    if has_past and type(index) is Number and not _may_ask_the_host(history):
        return UNBOUND
    if type(index) is Host and not host.pin(host.compute("-{1} <= {0} < {1}", index, length)):
        return UNBOUND
    error = IndexError(f"{type(items).__name__} index out of range")
    place = exceptions.checked_index(sizes.integer(index), length, lambda: error)
    at = sizes.calculate("Sub", place, sizes.calculate("Sub", length, own))  # among the recent
    older = _of_past(history, sizes.calculate("Min", at, -1)) if has_past else VOID
    return preludes.load("latest")(older, tuple(history.recent), at)


def _may_be_long(items: Any) -> bool:
    """Whether this is a caller's list or deque whose length changes, with no low limit on it."""
    record, notes = shadows.record_of(items), current().notes
    if record is None or record.counted or type(items) not in (list, collections.deque):
        return False
    is_short = (getattr(items, "maxlen", None) or math.inf) <= costs.PILED_TRIPS
    key, size = f"{record.path.key}/len", len(record.initial)
    has_changed = notes.changes(key) or notes.numbers.get(key, size) != size
    return not is_short and (has_changed or bool(record.added))


def _keeps_growing(items: Any) -> bool:
    """Whether it has had several lengths. A deque does not wait for that, as it may be full.

    Besides, one that is once read whole is always read so.
    """
    if not (_may_be_long(items) and (record := shadows.record_of(items))):
        return False
    lengths = buckets.history(f"{record.path.key}/picked", (len(record.initial),))
    return type(items) is not list or len(lengths.seen) >= costs.EXACT_COUNTS


def _leave_region(items: object, index: Host | Number) -> None:
    """Give up a short loop, or a test on a flag, outside which the host may have the index."""
    trace, why = current(), "it picks from a list that grows"
    if len(trace.scope.axes) == len(trace.scope.indices) == 1 and not trace.scope.masks:
        if trace.scope.axes[0].length <= costs.SAMPLED_ITEMS and _keeps_growing(items):
            trace.decline(trace.scope.axes[0], why)
    elif type(index) is Number and trace.scope.flags and not trace.scope.indices:
        trace.decline(trace.scope.flags[0].site, why)


def _of_past(history: History, at: sizes.Count) -> Any:
    """An item of the past, by an index from its end."""
    past = history.record.path
    if type(at) is Number:
        request = Request(operator.getitem, (Host(past), at), {}, Kind.SETTING, "getitem")
        if request.site in current().notes.written:  # The program has only a copy of its arrays.
            current().learn(current().notes.needs, WHOLE_HISTORIES)
        return uses.needed(schedule.call(request))
    path = host.step(templates.ITEM, (past, host.argument(at)), f"{past.label}[...]")
    path.key, path.fresh, path.data = f"{past.key}/[...]", True, False
    return protocol.shadow(path)


def _may_ask_the_host(history: History) -> bool:
    """Whether a callback is to give the item, where the program would else serve one length."""
    trace, past = current(), history.record.real
    if WHOLE_HISTORIES in trace.notes.needs or not trace.is_innermost():
        return False
    if not (_keeps_growing(history.record.shadow) and _is_data(past[-1]) and trace.is_eager()):
        return False
    trace.flow.forgone.add(WHOLE_HISTORIES)
    return True


def _is_data(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    return value is None or is_array(value) or host.is_numpy(value) or type(value) in host.NUMBERS
