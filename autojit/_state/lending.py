"""Which arguments of a function on the host may be the caller's own objects, and not copies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from autojit._context import tickets
from autojit._state import heap, kinds, shadows
from autojit._state.escape import INERT
from autojit._state.exprs import Expr, fields
from autojit._state.families import kind_of
from autojit._state.trace import current, is_tracer

_DATA = kinds.Object | kinds.Container


def choose(values: list[Any]) -> list[Any]:
    """The outermost shadows among `values` and their parts whose real objects are up to date."""
    trace = current()
    if trace.detached or not any(isinstance(kind_of(value), _DATA) for value in values):
        return []
    changed = [record.path for record in trace.records.values() if _has_changed(record)]
    outdated, lent, seen, pending = {id(path.value) for path in changed}, [], set(), list(values)
    for value in map(shadows.read, pending):
        kind, record = kind_of(value), shadows.record_of(value)
        if isinstance(kind, _DATA) and id(value) not in seen:
            seen.add(id(value))
            if record and _are_current([record.real], outdated):
                lent.append(record)
            else:
                pending += kind.items(value).values()
    if lent:  # In a later call they may hold other things.
        paths = [record.path for record in lent]
        given = Expr(f"({fields(len(paths))})", paths, None)
        ids = Expr(f"{{{{*map(id, ({fields(len(changed))}))}}}}", changed, None)
        trace.guard("{2}({0}, {1})", given, ids, _are_current)
    return [record.shadow for record in lent]


def _has_changed(record: shadows.Record) -> bool:
    if not (isinstance(record.kind, _DATA) and record.kind.mutable):
        return False
    now = heap.contents(record.shadow, record.kind)
    return bool(record.added or record.unseen or not heap.same_items(record.initial, now))


def _are_current(roots: Iterable[Any], outdated: set[int]) -> bool:
    """Whether real objects hold nothing that the call has changed, and no outer tracer."""
    if not outdated and tickets.is_eager():
        return True
    seen, pending = set(), list(roots)
    for value in pending:
        if id(value) in outdated or is_tracer(value):
            return False
        if id(value) not in seen and isinstance(kind := kind_of(value), _DATA):
            seen.add(id(value))
            pending += [part for part in kind.items(value).values() if type(part) not in INERT]
    return True
