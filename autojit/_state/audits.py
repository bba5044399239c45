"""A program has all its inputs before a function on the host runs, so cannot see its changes.

The slots that the code reads after such a line are compared, before and after each run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from autojit._context.ownership import here
from autojit._report.errors import Place, refusal
from autojit._state import kinds
from autojit._state.exprs import Expr
from autojit._state.shadows import Record
from autojit._state.standins import Unread
from autojit._state.trace import UNBOUND, current


def note_call(reached: Iterable[int]) -> None:
    """The code has just called the host. In a compiled loop, earlier lines come after it too."""
    trace, place = current(), here()
    turn = -1 if trace.indices else trace.host_calls
    for key in reached:
        earlier, first_place = trace.exposed.get(key, (turn, place))
        trace.exposed[key] = min(turn, earlier), first_place
    trace.host_calls += 1


def collect() -> None:
    trace = current()
    for record in trace.records.values() if trace.exposed else ():
        found = trace.exposed.get(id(record.shadow)) or trace.exposed.get(id(record.real))
        if found and record.kind.mutable and not record.keys:
            _audit(record, *found)


def _audit(record: Record, turn: int, place: Place | None) -> None:
    now, items = record.kind.items(record.shadow), dict if record.owner else record.kind.items
    slots = {key: slot for key, slot in record.initial.items() if type(slot) is Unread}
    opened = {
        key for key, slot in slots.items() if now.get(key, slot) is slot.loaded is not UNBOUND
    }
    keys = [*opened, *record.absent, *(key for key, slot in slots.items() if slot.turn > turn)]
    if keys or record.sized:
        whole = record.sized and not isinstance(record.kind, kinds.Object)
        labels = {key: record.label(key) for key in keys}
        args = record.path, items, labels, whole and record.path.label, place
        current().audits.append(Expr("{0}({1}, {2}, {3}, {4}, {5})", (_check, *args), None))


def _check(
    node: Any, items: Any, labels: dict[Any, str], whole: Any, place: Place | None
) -> Callable[[], None]:
    """`whole` is the name of `node` if any change matters, and otherwise False."""
    before = items(node)

    def check() -> None:
        after = items(node)
        keys = labels if whole is False else before | after
        for key in (k for k in keys if before.get(k, UNBOUND) is not after.get(k, UNBOUND)):
            what = f"This function on the host changes `{labels.get(key, whole)}`, which the call"
            raise refusal("hidden-state", f"{what} reads. Change it in the call alone.", place)

    return check
