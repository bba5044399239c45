"""Pick items of a history by an index that changes, as a replay buffer's are, with one program."""

from __future__ import annotations

import collections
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
from autojit._values import host, protocol, sizes
from autojit._values.host import Host
from autojit._values.numbers import Number


def item(items: object, index: Any) -> Any:
    """`items[index]`, or UNBOUND if that is no history, or has to be read whole."""
    if not (type(index) in (Host, Number) and sizes.is_integer(index)):
        return UNBOUND
    if (type(index) is Number or index.expr.fresh) and _keeps_growing(items):
        _leave_region(index)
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


def _keeps_growing(items: object) -> bool:
    """Whether this is a caller's list that has had another length, or a deque that may have.

    A deque that is once read whole is always read so, and its length may have stopped changing.
    """
    record, notes = shadows.record_of(items), current().notes
    if record is None or record.counted or type(items) not in (list, collections.deque):
        return False
    key, size = f"{record.path.key}/len", len(record.initial)
    is_queue = type(items) is not list and bool(record.added or notes.changes(key))
    return is_queue or notes.numbers.get(key, size) != size


def _leave_region(index: Host | Number) -> None:
    """Give up a short loop, or a test on a flag, outside which the host may have the index."""
    trace, why = current(), "it picks from a list that grows"
    if len(trace.scope.axes) == len(trace.scope.indices) == 1 and not trace.scope.masks:
        if trace.scope.axes[0].length <= costs.SAMPLED_ITEMS:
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
