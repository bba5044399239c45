"""The user's functions that the host runs in mid-call, on objects that have not changed yet."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from autojit._context.ownership import here
from autojit._flow import containers, effects
from autojit._report.errors import refusal
from autojit._state import heap, kinds, pending
from autojit._state.families import kind_of
from autojit._state.shadows import Record
from autojit._state.trace import UNBOUND, current


def reach(fn: Any) -> pending.Reach:
    found = pending.Reach([fn], guarded=True)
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
            added = containers.tracked([*now.values()][size:])
            edits.append((record.shadow, None, added, record.path.label))
        elif record.owner or isinstance(record.kind, kinds.Sequence):
            refuse_stale([(record, keys)])
        else:
            label = functools.partial(record.kind.label, record.path.label)
            edits += [(record.shadow, key, now.get(key, UNBOUND), label(key)) for key in keys]
    return effects.emit(functools.partial(_with_edits, fn, edits, here()), args, kwargs)


def _with_edits(fn: Any, edits: list[Any], place: Any, /, *args: Any, **kwargs: Any) -> None:
    """What `fn` does to an edited slot would be lost when the call writes that slot back."""
    with contextlib.ExitStack() as undo:
        for node, key, value, _ in edits:
            if type(node) is list:
                undo.callback(node.__delitem__, slice(len(node), len(node) + len(value)))
                node += value
            else:
                undo.callback(_store, node, key, _store(node, key, value))
        lent = [_marks(node, key) for node, key, *_ in edits]
        fn(*args, **kwargs)
        for (node, key, _, label), (size, held) in zip(edits, lent, strict=True):
            size_now, held_now = _marks(node, key)
            if size_now != size or held_now is not held:
                what = f"`{label}` is changed both by the call and by this function on the host."
                raise refusal("hidden-state", f"{what} Change it in the call alone.", place)


def _marks(node: Any, key: Any) -> tuple[int, Any]:
    """What a slot holds, or a list's length and its last item."""
    if type(node) is list:
        return len(node), node[-1] if node else None
    return 1, kind_of(node).items(node).get(key, UNBOUND)  # type: ignore[union-attr]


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
