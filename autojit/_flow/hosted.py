"""The user's functions that the host runs in mid-call, on objects that have not changed yet."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from autojit._context.ownership import here
from autojit._flow import containers, effects
from autojit._report.errors import refusal
from autojit._state import audits, heap, kinds, lending, pending
from autojit._state.exprs import Expr
from autojit._state.families import kind_of
from autojit._state.host import Host
from autojit._state.shadows import Record
from autojit._state.trace import UNBOUND, Marker, current

_END = Marker("end")  # the key of an edit that appends


def reach(
    roots: Iterable[Any], names: set[str] | None = pending.IMPLICIT, guarded: bool = True
) -> pending.Reach:
    found = pending.Reach(roots, names, guarded)
    for value in found.found.values():  # A rolled loop would hide what it has appended.
        current().lists.look(value)
    current().for_host.update(found.found)
    return found


def refuse_stale(changes: list[tuple[Record, list[Any]]]) -> None:
    for record, keys in changes:
        name = record.label(keys[0]) if keys else record.path.label
        what = f"Code that runs on the host here would not see that `{name}` has changed."
        current().refuse("hidden-state", f"{what} Pass it the value as an argument.")


def refuse_deadlock() -> None:
    """The call holds its locks from its start to its end."""
    trace = current()
    for key in trace.locks.keys() & trace.for_host.keys():
        what = f"`{trace.locks[key].label}` is taken both here and by a function on the host."
        trace.refuse("hidden-state", what)


def missed_by_text(values: Iterable[Any]) -> list[tuple[Record, list[Any]]]:
    """The changes that the `__repr__` and the like of these values would not see on the host."""
    return reach(pending.code_in(values), pending.TEXT).changes


def show(fn: Any, args: Sequence[Any], kwargs: dict[str, Any], code: Sequence[Any] = ()) -> None:
    """Call `fn`, which only makes text of its arguments, and may run the user's `code`."""
    changes = missed_by_text([*args, *kwargs.values()]) + reach(code).changes
    effects.emit(_edited(fn, changes), args, kwargs)


def call(fn: Any, /, *args: Any, **kwargs: Any) -> None:
    """Call `fn` at every call, on the caller's own objects where those are up to date."""
    values = [*args, *kwargs.values()]
    lent = lending.choose(values)
    given, named = reach(lent, None, guarded=False), reach([fn, *pending.code_in(values)])
    effects.emit(_edited(fn, named.changes), args, kwargs, lent={*map(id, lent)})
    audits.note_call(given.found | named.found)


def _edited(fn: Any, changes: list[tuple[Record, list[Any]]]) -> Any:
    """`fn`, with the real objects holding what the call has put in their shadows while it runs."""
    edits = [edit for record, keys in changes for edit in _edits(record, keys)]
    return functools.partial(_with_edits, fn, edits, here()) if edits else fn


def _edits(record: Record, keys: list[Any]) -> list[Any]:
    """For each slot: its object, its key, its value and its name."""
    node, size, label = record.owner or record.shadow, len(record.initial), record.path.label
    now = heap.contents(record.shadow, record.kind)
    removes = isinstance(record.kind, kinds.Mapping) and any(key not in now for key in keys)
    if removes or not (keys or record.unseen):  # The order of its keys could not be put back.
        refuse_stale([(record, keys)])
    if record.kind is kinds.LIST and keys and min(keys) >= size:
        return [(node, _END, containers.tracked([*now.values()][size:]), label)]
    if record.kind is kinds.LIST and len(now) == size:
        record.count()
    elif isinstance(record.kind, kinds.Sequence):
        refuse_stale([(record, keys)])
    unseen = [(node, Host(k) if type(k) is Expr else k, v, label) for k, v in record.unseen]
    return [*unseen, *((node, key, now.get(key, UNBOUND), record.label(key)) for key in keys)]


def _with_edits(fn: Any, edits: list[Any], place: Any, /, *args: Any, **kwargs: Any) -> None:
    """What `fn` does to an edited slot would be lost when the call writes that slot back."""
    with contextlib.ExitStack() as undo:
        for node, key, value, _ in edits:
            if key is _END:
                undo.callback(node.__delitem__, slice(len(node), len(node) + len(value)))
                node += value
            else:
                undo.callback(_store, node, key, _store(node, key, value))
        before = [_marks(node, key) for node, key, *_ in edits]
        fn(*args, **kwargs)
        for (node, key, _, label), (size, held) in zip(edits, before, strict=True):
            size_now, held_now = _marks(node, key)
            if size_now != size or held_now is not held:
                what = f"`{label}` is changed both by the call and by this function on the host."
                raise refusal("hidden-state", f"{what} Change it in the call alone.", place)


def _marks(node: Any, key: Any) -> tuple[int, Any]:
    """What a slot holds, or a list's length and its last item."""
    if key is _END:
        return len(node), node[-1] if node else None
    return 1, _contents(node).get(key, UNBOUND)


def _contents(node: Any) -> Any:
    return vars(node) if isinstance(node, type) else kind_of(node).items(node)  # type: ignore[union-attr]


def _store(node: Any, key: Any, value: Any) -> Any:
    """Returns what the slot held."""
    kind, old = kind_of(node), _contents(node).get(key, UNBOUND)
    if isinstance(kind, kinds.Object):
        kind.store(node, key, value)
    elif kind is kinds.CELL:
        heap.hold(node, value)
    elif value is not UNBOUND:
        (kind.base.__setitem__ if kind else type.__setattr__)(node, key, value)  # type: ignore[attr-defined]
    elif old is not UNBOUND:
        (kind.base.__delitem__ if kind else type.__delattr__)(node, key)  # type: ignore[attr-defined]
    return old
