"""What the call did to the caller's objects: the difference between each shadow and its start."""

import collections
from typing import Any, NamedTuple

from autojit import _private
from autojit._capture import aliases
from autojit._flow import containers
from autojit._state import constants, families, heap, kinds, numbers, runs, templates
from autojit._state.host import Host
from autojit._state.shadows import Record
from autojit._state.standins import Unread, is_maybe_unset
from autojit._state.trace import UNBOUND, current, is_array


class Write(NamedTuple):
    """One statement of generated code. Its last field is the value, and its first the object."""

    template: str
    args: tuple[Any, ...]
    value: Any
    label: str
    replaces: Any = None  # what the code saw in that slot before


def _store(record: Record, key: Any, value: Any) -> Write:
    kind, path, old = record.kind, record.path, heap.settled(record.initial.get(key))
    label = record.label(key)
    if record.owner:
        statement = "{2}({0}, {1})" if value is UNBOUND else "{2}({0}, {1}, {3})"
        return Write(
            statement,
            (record.owner, key, type.__delattr__ if value is UNBOUND else type.__setattr__),
            value,
            label,
        )
    if isinstance(kind, kinds.Object) and is_maybe_unset(value):
        return Write("{2}({0}, {1}, {3})", (path, key, kind.store), value, label, old)
    if isinstance(kind, kinds.Object) and key in kind.members:
        member = kind.members[key]
        return Write(
            "{1}({0})" if value is UNBOUND else "{1}({0}, {2})",
            (path, member.__delete__ if value is UNBOUND else member.__set__),
            value,
            label,
            old,
        )
    holder = record.holder() if isinstance(kind, kinds.Object) else path
    template = "{0}.pop({1}, None)" if value is UNBOUND else "{0}[{1}] = {2}"
    return Write(template, (holder, record.keys.get(id(key), key)), value, label, old)


def _append(record: Record, items: list[Any]) -> Write:
    return Write(templates.APPEND, (record.path,), items, f"{record.path.label} (appended to)")


def _unseen(record: Record) -> list[Write]:
    path = record.path
    if record.added:
        return [_append(record, record.added)]
    return [Write("{0}[{1}] = {2}", (path, k), v, f"{path.label}[...]") for k, v in record.unseen]


def _of(record: Record) -> list[Write]:
    kind, path, before = record.kind, record.path, record.initial
    assert isinstance(kind, kinds.Mutable)
    after = heap.contents(record.shadow, kind)
    moved = {
        key: after[key]
        for key in after.keys() & before.keys()
        if _is_moved(record, key, after[key])
    }
    if not (moved or heap.has_changed(record.shadow, before, after)):
        return []
    changed = {
        key: v for key, v in after.items() if key not in before or not heap.same(before[key], v)
    }
    changed |= moved
    if _is_restamped(before.get(_private.NNX_STATE), changed.get(_private.NNX_STATE)):
        del changed[_private.NNX_STATE]
    _note_changing_numbers(record, changed)
    for value in changed.values():
        current().leave_to_numpy(value)
    if kind is kinds.CELL:
        template = "{0}.cell_contents = {1}" if after else "del {0}.cell_contents"
        return [
            Write(template, (path,), after.get(0, UNBOUND), path.label, heap.settled(before.get(0)))
        ]
    exact = type(record.shadow) in (list, dict, collections.defaultdict) or isinstance(
        kind, kinds.Object
    )
    if kind is kinds.LIST and exact:
        if len(after) > len(before) and min(changed) == len(before):
            return [_append(record, _entries(record, changed.values()))]
        record.count()
        if len(after) != len(before) or runs.has_runs(record.shadow):
            return [Write("{0}[:] = {1}", (path,), _entries(record, after.values()), path.label)]
    kept = [key for key in before if key in after]
    in_order = all(a is b or a == b for a, b in zip(kept, after, strict=False))
    plain_keys = all(key in before or constants.is_constant(key) for key in after)
    if exact and plain_keys and (in_order or isinstance(kind, kinds.Object)):
        if len(changed) > 1 and kind is not kinds.LIST and not record.counted:
            _guard_presence(record, changed)
        gone = dict.fromkeys((key for key in before if key not in after), UNBOUND)
        return [_store(record, key, value) for key, value in (gone | changed).items()]
    record.count()
    pairs = list(after.items())  # Some keys are our markers, which no plain dict is built with.
    return [Write("{1}({0}, dict({2}))", (path, kind.fill), pairs, path.label)]


def _guard_presence(record: Record, changed: dict[Any, Any]) -> None:
    """If a key that is overwritten unread were new, its turn among the stores would matter."""
    kind, before = record.kind, record.initial
    is_object = isinstance(kind, kinds.Object)
    for key in changed.keys() & before.keys() - getattr(kind, "members", {}).keys():
        if heap.settled(before[key]) is before[key]:
            current().guard("{1} in {0}", record.holder() if is_object else record.path, key)


def _is_moved(record: Record, key: Any, value: Any) -> bool:
    """Whether the code itself, and not we for a library, has made a NumPy array a JAX one."""
    was_numpy = is_array(value) and type(heap.settled(record.initial[key])) is Host
    return was_numpy and (id(record.shadow), key) not in current().swapped


def _is_restamped(old: Any, new: Any) -> bool:
    """`nnx.update` gives each module an equal copy of its bookkeeping, which is slow to make."""
    old, kind = heap.settled(old), families.kind_of(new)
    if type(old) is not type(new) or not isinstance(kind, kinds.Object):
        return False
    return heap.same_items(heap.contents(old, kind), kind.items(new))


def _entries(record: Record, entries: Any) -> list[Any]:
    return containers.tracked(list(entries)) if runs.has_runs(record.shadow) else list(entries)


def _note_changing_numbers(record: Record, changed: dict[Any, Any]) -> None:
    """A number that the call reads and then changes will differ in the next call."""
    for key, value in changed.items():
        old = record.initial.get(key)
        if type(old) is Unread and type(old.loaded) in (int, float) and numbers.is_number(value):
            current().notes.will_change(record.path_to(key, old.value).key)


def collect() -> list[Write]:
    trace = current()
    records = [record for record in trace.records.values() if record.kind.mutable]
    found = {record: [*_unseen(record), *_of(record)] for record in records}
    for record, writes in found.items():
        for write in writes:
            key = write.args[1] if len(write.args) > 1 and isinstance(write.args[1], str) else 0
            if (id(record.owner or record.real), key) in trace.watched:
                trace.refuse(
                    "cannot-leave",
                    f"`{write.label}` is changed, and code that is not rewritten reads it.",
                )
    aliases.guard(records, {record for record, writes in found.items() if writes})
    return [write for writes in found.values() for write in writes]
