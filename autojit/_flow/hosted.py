"""The user's functions that the host runs in mid-call, on objects that have not changed yet."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from autojit._flow import containers, effects
from autojit._state import heap, kinds, pending
from autojit._state.families import kind_of
from autojit._state.shadows import Record
from autojit._state.trace import UNBOUND, current


def reach(fn: Any) -> pending.Reach:
    found = pending.Reach([fn])
    current().for_host.update(found.found)
    for value in found.found.values():  # A rolled loop would hide what it has appended.
        current().lists.look(value)
    return found


def refuse_stale(changes: list[tuple[Record, list[Any]]]) -> None:
    for record, keys in changes:
        name = record.kind.label(record.path.label, keys[0]) if keys else record.path.label
        what = f"This function runs on the host, and would not see that `{name}` has changed."
        current().refuse("hidden-state", f"{what} Pass it the value as an argument.")


def refuse_deadlock() -> None:
    """The call holds its locks from its start to its end."""
    trace = current()
    for key in trace.locks.keys() & trace.for_host.keys():
        what = f"`{trace.locks[key].label}` is taken both here and by a function on the host."
        trace.refuse("hidden-state", what)


def call(fn: Any, /, *args: Any, **kwargs: Any) -> None:
    """Call `fn` at every call. While it runs, the real objects hold what it would have seen."""
    changes = reach(fn).changes
    if not changes:
        return effects.emit(fn, args, kwargs)
    edits = []
    for record, keys in changes:
        now, size = heap.contents(record.shadow, record.kind), len(record.initial)
        if record.kind is kinds.LIST and min(keys) >= size:
            edits.append((record.shadow, None, containers.tracked([*now.values()][size:])))
        elif record.owner or isinstance(record.kind, kinds.Sequence):
            refuse_stale([(record, keys)])
        else:
            edits += [(record.shadow, key, now.get(key, UNBOUND)) for key in keys]
    return effects.emit(functools.partial(_with_edits, fn, edits), args, kwargs)


def _with_edits(fn: Any, edits: list[Any], /, *args: Any, **kwargs: Any) -> None:
    with contextlib.ExitStack() as undo:
        for node, key, value in edits:
            if type(node) is list:
                undo.callback(node.__delitem__, slice(len(node), len(node) + len(value)))
                node += value
            else:
                undo.callback(_store, node, key, _store(node, key, value))
        fn(*args, **kwargs)


def _store(node: Any, key: Any, value: Any) -> Any:
    """Returns what the slot held."""
    kind = kind_of(node)
    assert isinstance(kind, kinds.Mutable)
    old = (items := kind.items(node)).get(key, UNBOUND)
    if isinstance(kind, kinds.Object):
        kind.store(node, key, value)
    elif kind is kinds.CELL:
        heap.hold(node, value)
    elif value is not UNBOUND:
        kind.base.__setitem__(node, key, value)  # type: ignore[attr-defined]
    elif key in items:
        kind.base.__delitem__(node, key)  # type: ignore[attr-defined]
    return old
