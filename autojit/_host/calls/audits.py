"""Refuse a host call's change to what the call reads: the program has its inputs by then.

The slots in question are compared, before and after. Those that only earlier lines read may change,
unless the call is going to read them again, as it does if it is traced or run a second time.
The checks that are quick also run `midway`, after each host call that may do anything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from autojit._context import buffers, tapes
from autojit._context.ownership import here
from autojit._host.calls import copies, reachability
from autojit._objects import adapters, graph, memory, shadows
from autojit._objects.shadows import Record
from autojit._report.errors import Place, refusal
from autojit._trace.context import Trace, current
from autojit._trace.exprs import Expr, evaluator, upstream, value_of
from autojit._trace.sentinels import UNBOUND
from autojit._values.deferred import Unread


def note_call(reached: Iterable[int]) -> None:
    """Note the ids that a host call can reach. In a compiled loop, earlier lines follow it too."""
    trace, place = current(), here()
    turn = -1 if trace.scope.indices else trace.host.calls
    for key in reached:
        earlier, first_place = trace.exposure.exposed.get(key, (turn, place))
        trace.exposure.exposed[key] = min(turn, earlier), first_place
    trace.host.calls += 1


def collect() -> None:
    """Add an audit for each changeable object that a call in the program can reach."""
    trace = current()
    for path in trace.objects.constants.values():
        if isinstance(path.value, jax.Ref):
            forbid_rerun(trace, f"`{path.label}` may have been written")
    if trace.host.tape is not None:
        trace.host.audits.append(
            Expr("{0}({1}, {2})", (_of_results, trace.host.tape, trace.home), None)
        )
    records = trace.objects.records.values() if trace.exposure.exposed else ()
    exposed = {record: found for record in records if (found := _exposure(record))}
    given = {
        x for x in trace.host.arguments if type(x.value) is np.ndarray and trace.exposure.exposed
    }
    given |= {record.path for record in exposed if record.kind is memory.BUFFER}
    operands = (arg for step in trace.reads.steps if type(step) is Expr for arg in step.args)
    for array in given and given & {
        *trace.reads.converted,
        *upstream(trace.reads.inputs, lambda _: True),
        *(x for x in operands if type(x) is Expr),
    }:
        args = _of_array, array, array.label, trace.home
        trace.host.audits.append(Expr("{0}({1}, {2}, {3})", args, None))
    for record, (turn, place) in exposed.items():
        if record.kind is not memory.BUFFER and (audit := _audit(record, turn, place)):
            trace.host.audits.append(audit)


def _exposure(record: Record) -> tuple[int, Place | None] | None:
    """The turn and the line of the first call in the program that can reach an object, if any."""
    exposed = current().exposure.exposed
    keys = id(record.shadow), id(reachability.owner_of_memory(record.real)), reachability.ANYTHING
    return min((exposed[key] for key in keys if key in exposed), key=lambda x: x[0], default=None)


def forbid_rerun(trace: Trace, why: str) -> None:
    """Refuse to run the program a second time, since `why`, which the tape knows nothing of."""
    if trace.host.may_rerun:
        trace.host.audits.append(Expr("{0}({1})", (_only_once, why), None))


def of_what_is_read(records: Iterable[Record]) -> list[Expr]:
    """An audit for each of these objects that the call has read something of."""
    return [audit for record in records if (audit := _audit(record, current().host.calls, here()))]


def started(audit: Expr) -> Callable[..., None]:
    """The check that an audit gives now."""
    return evaluator(audit.template, len(audit.args))(*map(value_of, audit.args))  # type: ignore[no-any-return]


def is_outdated(record: Record) -> bool:
    """Whether the real object has changed since its shadow was made."""
    owner, before = record.owner, record.initial
    if not record.kind.mutable or record.keys:
        return False
    now = shadows.original_namespace(owner) if owner else record.kind.items(record.real)
    held = {key: slot.value for key, slot in before.items() if type(slot) is Unread}
    replaced = (now.get(key, UNBOUND) is not value for key, value in held.items())
    return any(replaced) or not now.keys() <= before.keys()


def _audit(record: Record, turn: int, place: Place | None) -> Expr | None:
    if not record.kind.mutable or record.keys:
        return None
    if record.kind is memory.BUFFER:
        return Expr("{0}({1}, {2}, {3})", (_of_array, record.path, record.path.label, place), None)
    now, items = record.kind.items(record.shadow), dict if record.owner else record.kind.items
    slots = {key: slot for key, slot in record.initial.items() if type(slot) is Unread}
    read = {key: record.label(key) for key, slot in slots.items() if slot.turn >= 0}
    opened = {
        key for key, slot in slots.items() if now.get(key, slot) is slot.loaded is not UNBOUND
    }
    keys = [*opened, *record.absent, *(key for key, slot in slots.items() if slot.turn > turn)]
    if not (keys or read or record.sized):
        return None
    whole = record.sized and not isinstance(record.kind, adapters.Object)
    later = {key: record.label(key) for key in keys}
    args = record.path, items, later, read, whole and record.path.label, place
    return Expr("{0}({1}, {2}, {3}, {4}, {5}, {6})", (_check, *args), None)


def _check(
    node: object,
    items: Callable[[Any], adapters.Items],
    later: dict[Any, str],
    earlier: dict[Any, str],
    whole: str | bool,
    place: Place | None,
) -> Callable[..., None]:
    """A check that `node` stays as it is. `whole` is its name if any change matters, or False."""
    before = items(node)
    arrays = {k: before[k].tobytes() for k in later if type(before.get(k)) is np.ndarray}

    def check(again: bool = False, midway: bool = False) -> None:
        if midway and (len(before) > reachability.LINKS or not later and whole is False):
            return
        labels, now = earlier | later if again else later, items(node)
        if whole is False:
            changed = [k for k in labels if now.get(k, UNBOUND) is not before.get(k, UNBOUND)]
        else:
            changed = [*graph.changed(before, now)]
        compared = {} if midway else arrays
        changed += [key for key, old in compared.items() if before[key].tobytes() != old]
        for key in changed:
            what = f"This function on the host changes `{labels.get(key, whole)}`, which the call"
            raise refusal("hidden-state", f"{what} reads. Change it in the call alone.", place)

    return check


def _only_once(why: str) -> Callable[..., None]:
    def check(again: bool = False, midway: bool = False) -> None:
        if again:
            what = f"The host gave something unforeseen, after {why}."
            raise refusal("host-result-type", what, None)

    return check


def _of_results(tape: tapes.Tape, place: Place | None) -> Callable[..., None]:
    """A check that the arrays that the host gave early, and the copies it keeps, are unchanged."""

    def check(again: bool = False, midway: bool = False) -> None:
        if error := not midway and copies.objection(tape.copies.values()):
            raise error
        if name := not midway and tape.changed_result():
            what = f"The host changes a NumPy array that `{name}` gave earlier. Copy it there."
            raise refusal("hidden-state", what, place)

    return check


def _of_array(array: np.ndarray, label: str, place: Place | None) -> Callable[..., None]:
    """A check that an array stays as it is, which both the program and a callback are given."""
    earlier = array.copy()

    def check(again: bool = False, midway: bool = False) -> None:
        if not (midway or buffers.is_unchanged(array, earlier)):
            what = f"A function on the host changes `{label}`, which the call reads."
            raise refusal("hidden-state", f"{what} Work on a copy.", place)

    return check
