"""Show host code the call's changes, which the real objects do not have until the call ends."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from autojit._context.ownership import here
from autojit._host.calls import reachability
from autojit._objects import adapters, graph, lists, memory, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.shadows import Record
from autojit._report.errors import Place, refusal
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND, Marker
from autojit._values import key_orders
from autojit._values.host import Host

Changes = list[tuple[Record, list[Any] | None]]
# The keys of an edit that appends, and of one that replaces all of a container's contents.
_END, _ALL = Marker("end"), Marker("all")


def refuse_stale(changes: Changes) -> None:
    """Refuse if there are any `changes`, which code on the host would not see."""
    for record, keys in changes:
        name = record.label(keys[0]) if keys else record.path.label
        what = f"Code that runs on the host here would not see that `{name}` has changed."
        current().refuse("hidden-state", f"{what} Pass it the value as an argument.")


def refuse_stale_files() -> None:
    """Refuse if the call has written to a memory map, whose file the host may be about to read."""
    records = current().objects.records.values()
    maps = (record for record in records if memory.memory_map(record.shadow))
    for record in filter(snapshots.is_written, maps):
        what = f"The file of `{record.path.label}` is written only as the call ends, and this line"
        current().refuse("hidden-state", f"{what} may read it. Move it after the call.")


def refuse_deadlock() -> None:
    """Refuse if a function on the host can reach a lock that the call holds from start to end."""
    trace = current()
    for key in trace.host.locks.keys() & trace.exposure.reachable.keys():
        what = f"`{trace.host.locks[key].label}` is taken both here and by a function on the host."
        trace.refuse("hidden-state", what)


def missed(roots: Iterable[object] = (), shown: Iterable[object] = ()) -> Changes:
    """The changes that `roots`, or the `__repr__` and the like of `shown`, would not see."""
    reach = reachability.Reach(roots, shown=shown)
    for value in reach.found.values():  # A rolled loop would hide what it has appended.
        current().lists.look(value)
    current().exposure.reachable.update(reach.found)
    return reach.changes


def edited(fn: Callable[..., object], changes: Changes) -> Callable[..., object]:
    """`fn`, with the real objects holding what the call has put in their shadows while it runs."""
    refuse_stale([(record, None) for record, _ in changes if record.kind is memory.BUFFER])
    edits = [edit for record, keys in changes for edit in _edits(record, keys)]
    return functools.partial(_with_edits, fn, edits, here()) if edits else fn


def _edits(record: Record, keys: list[Any] | None) -> list[Any]:
    """For each slot: its object, its key, its value and its name."""
    node, size, label = record.owner or record.shadow, len(record.initial), record.path.label
    now, adapter = snapshots.contents(record.shadow, record.kind), record.kind
    is_list = type(node) is list  # A subclass has its attributes for one more slot.
    if record.added:
        return [(node, _END, lists.tracked([*record.added]), label)]
    if is_list and keys and min(keys) >= size:
        return [(node, _END, lists.tracked([*now.values()][size:]), label)]
    removes = isinstance(adapter, adapters.Mapping) and not record.private
    removes = removes and any(key not in now for key in keys or ())
    reshaped = isinstance(adapter, adapters.Sequence) and (not is_list or len(now) != size)
    if keys is None or removes or reshaped or key_orders.SLOT in now:
        shadows.open_slots(node)
        items = snapshots.contents(node, adapter)
        whole = lists.tracked([*items.values()]) if is_list else [*items.items()]
        return [(node, _ALL, whole, label)]
    if is_list:
        record.count()
    unseen = [(node, Host(k) if type(k) is Expr else k, v, label) for k, v in record.unseen]
    return [*unseen, *((node, key, now.get(key, UNBOUND), record.label(key)) for key in keys)]


def _with_edits(
    fn: Callable[..., object],
    edits: list[Any],
    place: Place | None,
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """Call `fn` with the edits made. Refuse its change to an edited slot, which would be lost."""
    added = [(node, label) for node, key, _, label in edits if _is_new_key(node, key)]
    with contextlib.ExitStack() as undo:
        for node, key, value, _ in edits:
            adapter: Any = adapter_of(node)
            if key is _END and type(node) is list:
                undo.callback(node.__delitem__, slice(len(node), None))
                node += value
            elif key is _END:
                undo.callback(adapter.fill, node, adapter.items(node))
                node += value
            elif key is _ALL:
                undo.callback(adapter.fill, node, adapter.items(node))
                pairs = enumerate(value) if type(node) is list else value
                adapter.fill(node, {k: v for k, v in pairs if v is not UNBOUND})
            else:
                undo.callback(_store, node, key, _store(node, key, value))
        before = [_marks(node, key) for node, key, *_ in edits]
        lasts = [next(reversed(node), None) for node, _ in added]
        result = fn(*args, **kwargs)
        for (node, label), last in zip(added, lasts, strict=True):
            if next(reversed(node), None) is not last:  # The call's key is written back after it.
                what = f"This function on the host adds a key after the call has added `{label}`."
                raise refusal("hidden-state", what, place)
        for (node, key, _, label), marks in zip(edits, before, strict=True):
            if not graph.is_unchanged(marks, _marks(node, key)):
                what = f"`{label}` is changed both by the call and by this function on the host."
                raise refusal("hidden-state", f"{what} Change it in the call alone.", place)
    return result


def _is_new_key(node: object, key: object) -> bool:
    """Whether an edit adds a key to a dict, other than to a module's."""
    is_data = isinstance(node, dict) and "__builtins__" not in node
    return is_data and type(key) is not Marker and key not in node  # type: ignore[operator]


def _marks(node: Any, key: object) -> dict[Any, object]:
    """What a slot holds, a container's slots, or the last item of a list by its length."""
    if key is _END:
        return {len(node): node[-1] if node else None}
    return _contents(node) if key is _ALL else {0: _contents(node).get(key, UNBOUND)}


def _contents(node: object) -> Any:
    return vars(node) if isinstance(node, type) else adapter_of(node).items(node)  # type: ignore[union-attr]


def _store(node: object, key: Any, value: object) -> object:
    """Set a slot, or delete it if `value` is UNBOUND, and return what it held."""
    adapter, old = adapter_of(node), _contents(node).get(key, UNBOUND)
    if isinstance(adapter, adapters.Object):
        adapter.store(node, key, value)
    elif adapter is adapters.CELL:
        snapshots.hold(node, value)
    elif value is not UNBOUND:
        (adapter.base.__setitem__ if adapter else type.__setattr__)(node, key, value)  # type: ignore[attr-defined]
    elif old is not UNBOUND:
        (adapter.base.__delitem__ if adapter else type.__delattr__)(node, key)  # type: ignore[attr-defined]
    return old
