"""What the call did to the caller's objects: the difference between each shadow and its start."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from autojit._host.calls import settings
from autojit._objects import (
    adapter_lookup,
    adapters,
    aliases,
    constants,
    graph,
    lists,
    memory,
    shadows,
    snapshots,
)
from autojit._objects.lists import ListView
from autojit._objects.shadows import Record
from autojit._private import flax
from autojit._trace import templates
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import ancestry
from autojit._trace.sentinels import UNBOUND
from autojit._values import key_orders, numbers
from autojit._values.deferred import Unread
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.unions import is_maybe_unset


class Write(NamedTuple):
    """One statement of generated code, whose first field is the object and last the value."""

    template: str
    args: tuple[Any, ...]
    value: object
    label: str
    replaces: object = None  # what the code saw in that slot before


def _store(record: Record, key: Hashable, value: object) -> Write:
    adapter, path, old = record.kind, record.path, snapshots.settled(record.initial.get(key))
    label = record.label(key)
    if record.owner:
        statement = "{2}({0}, {1})" if value is UNBOUND else "{2}({0}, {1}, {3})"
        return Write(
            statement,
            (record.owner, key, type.__delattr__ if value is UNBOUND else type.__setattr__),
            value,
            label,
        )
    if isinstance(adapter, adapters.Object) and is_maybe_unset(value):
        return Write("{2}({0}, {1}, {3})", (path, key, adapter.store), value, label, old)
    if isinstance(adapter, adapters.Object) and key in adapter.members:
        member = adapter.members[key]
        return Write(
            "{1}({0})" if value is UNBOUND else "{1}({0}, {2})",
            (path, member.__delete__ if value is UNBOUND else member.__set__),
            value,
            label,
            old,
        )
    if is_maybe_unset(value):
        return Write("{2}({0}, {1}, {3})", (path, key, _set_or_delete), value, label, old)
    holder = record.holder() if isinstance(adapter, adapters.Object) else path
    template = "{0}.pop({1}, None)" if value is UNBOUND else "{0}[{1}] = {2}"
    return Write(template, (holder, record.keys.get(id(key), key)), value, label, old)


def _set_or_delete(mapping: dict[object, object], key: object, value: object) -> None:
    if value is UNBOUND:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _refill(queue: collections.deque[object], items: Iterable[object]) -> None:
    queue.clear()
    queue.extend(items)


def _append(record: Record, items: list[Any]) -> Write:
    if record.sized:
        current().notes.will_grow(record.path.key)
    return Write(templates.APPEND, (record.path,), items, f"{record.path.label} (appended to)")


def _unseen(record: Record) -> list[Write]:
    path = record.path
    if record.added:
        return [_append(record, lists.tracked([*record.added]))]
    return [Write("{0}[{1}] = {2}", (path, k), v, f"{path.label}[...]") for k, v in record.unseen]


def _of(record: Record) -> list[Write]:
    adapter, path, before = record.kind, record.path, record.initial
    assert isinstance(adapter, adapters.Mutable)
    after = snapshots.contents(record.shadow, adapter)
    moved = {
        key: after[key]
        for key in after.keys() & before.keys()
        if _is_moved(record, key, after[key]) or _is_twin(before[key], after[key])
    }
    if not (moved or snapshots.has_changed(record.shadow, before, after)):
        return []
    if adapter is memory.BUFFER:
        store, value = memory.write_back(record)
        return [Write("{1}({0}, {2})", (path, store), value, path.label)]
    keys = [*graph.changed(before, after, snapshots.same)]
    changed = {key: after[key] for key in keys if key in after}
    changed |= moved
    if _is_restamped(before.get(flax.NNX_STATE), changed.get(flax.NNX_STATE)):
        del changed[flax.NNX_STATE]
    _note_changing_numbers(record, changed)
    if adapter is adapters.CELL:
        template = "{0}.cell_contents = {1}" if after else "del {0}.cell_contents"
        return [
            Write(
                template,
                (path,),
                after.get(0, UNBOUND),
                path.label,
                snapshots.settled(before.get(0)),
            )
        ]
    exact = type(record.shadow) in (list, dict, collections.defaultdict) or isinstance(
        adapter, adapters.Object
    )
    if type(record.shadow) is collections.deque and ListView(record.shadow).has_runs:
        record.count()
        return [
            Write("{1}({0}, {2})", (path, _refill), _entries(record, after.values()), path.label)
        ]
    if adapter is adapters.LIST and exact:
        if len(after) > len(before) and min(changed) == len(before):
            return [_append(record, _entries(record, changed.values()))]
        record.count()
        if len(after) != len(before) or ListView(record.shadow).has_runs:
            return [Write("{0}[:] = {1}", (path,), _entries(record, after.values()), path.label)]
    kept = [key for key in before if key in after]
    in_order = all(a is b or a == b for a, b in zip(kept, after, strict=False))
    in_order |= isinstance(adapter, adapters.Object) and adapter.is_reordered
    plain_keys = all(key in before or constants.is_constant(key) for key in after)
    plain_keys &= adapters.DefaultDict.FACTORY not in changed
    if exact and plain_keys and in_order and key_orders.SLOT not in after:
        if len(changed) > 1 and adapter is not adapters.LIST and not record.counted:
            _guard_presence(record, changed)
        gone = {key: UNBOUND for key in keys if key not in after}
        return [_store(record, key, value) for key, value in (gone | changed).items()]
    record.count()
    pairs = list(after.items())  # Some keys are our markers, which no plain dict is built with.
    return [
        Write(
            "{1}({0}, {{k: v for k, v in {3} if v is not {2}}})",
            (path, adapter.fill, UNBOUND),
            pairs,
            path.label,
        )
    ]


def _guard_presence(record: Record, changed: dict[Any, Any]) -> None:
    """Guard that keys which are overwritten unread are there already.

    If one were new, its turn among the stores would matter.
    """
    adapter, before = record.kind, record.initial
    is_object = isinstance(adapter, adapters.Object)
    for key in changed.keys() & before.keys() - getattr(adapter, "members", {}).keys():
        if snapshots.settled(before[key]) is before[key]:
            current().guard("{1} in {0}", record.holder() if is_object else record.path, key)


def _is_moved(record: Record, key: Hashable, value: object) -> bool:
    """Whether the user's code, and not a library call, has made a NumPy array a JAX one."""
    was_numpy = is_array(value) and type(snapshots.settled(record.initial[key])) in (Host, NDArray)
    return was_numpy and (id(record.shadow), key) not in current().objects.converted


def _is_twin(old: object, new: object) -> bool:
    """Whether one of the caller's values that cannot change was replaced by another of them."""
    old, new = snapshots.settled(old), snapshots.settled(new)
    first, second = shadows.record_of(old), shadows.record_of(new)
    if first and second and isinstance(new, tuple):
        return first.real is not second.real
    return constants.are_twins(old, new)


def _is_restamped(old: object, new: object) -> bool:
    """Whether an NNX module's bookkeeping was only replaced by an equal copy.

    `nnx.update` gives each module an equal copy of its bookkeeping, which is slow to make.
    """
    old, adapter = snapshots.settled(old), adapter_lookup.adapter_of(new)
    if type(old) is not type(new) or not isinstance(adapter, adapters.Object):
        return False
    return snapshots.same_items(snapshots.contents(old, adapter), adapter.items(new))


def _entries(record: Record, entries: Iterable[object]) -> list[Any]:
    return lists.tracked(list(entries)) if ListView(record.shadow).has_runs else list(entries)


def _note_changing_numbers(record: Record, changed: dict[Any, Any]) -> None:
    """Note each number that the call reads and then changes, as it will differ next time."""
    for key, value in changed.items():
        old = record.initial.get(key)
        if type(old) is Unread and type(old.loaded) in (int, float) and numbers.is_number(value):
            current().notes.will_change(record.path_to(key, old.value).key)


def collect() -> list[Write]:
    """The writes that bring the caller's objects to the state of their shadows."""
    trace = current()
    records = [record for record in trace.objects.records.values() if record.kind.mutable]
    found = {record: [*_unseen(record), *_of(record)] for record in records}
    for record, writes in found.items():
        for write in writes:
            key = write.args[1] if len(write.args) > 1 and isinstance(write.args[1], str) else 0
            if (id(record.owner or record.real), key) in trace.reads.watched:
                trace.refuse(
                    "cannot-leave",
                    f"`{write.label}` is changed, and code that is not rewritten reads it.",
                )
    aliases.guard(records, {record for record, writes in found.items() if writes})
    set_options = [
        Write("{0}(**{1})", (setter,), now, "a setting") for setter, now in settings.lasting()
    ]
    return [*(write for writes in found.values() for write in writes), *set_options]


def lasting(result: object, writes: list[Write]) -> Callable[[Any], bool]:
    """A test for the objects that the caller can hold after the call."""
    trace = current()
    reach = functools.cache(lambda: snapshots.Snapshot([result]))
    donated = {id(write.replaces) for write in writes if trace.scope.options.donate}

    def lasts(node: Any) -> bool:
        if record := snapshots.callers_record(node):
            holders = (trace.objects.shadows.get(id(step.value)) for step in ancestry(record.path))
            return donated.isdisjoint(id(holder) for holder in holders if holder is not None)
        return node in reach()

    return lasts
