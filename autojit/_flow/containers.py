"""Lists, tuples and dicts, used without reading more of the caller's than the code does."""

from __future__ import annotations

import collections
import functools
import itertools
from typing import Any

import jax.numpy as jnp

from autojit._flow import arithmetic, branches, calls, faults, iterables, library, values
from autojit._state import (
    failures,
    forms,
    heap,
    host,
    join,
    kinds,
    leaves,
    numbers,
    runs,
    shadows,
    standins,
    templates,
)
from autojit._state.exprs import Expr
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Run, Unread
from autojit._state.trace import UNBOUND, current, is_tracer

_IN_RANGE = "-len({0}) <= {1} < len({0})"
DICTS = (dict, collections.defaultdict)


def is_traced_key(key: Any) -> bool:
    return type(key) is Number or is_tracer(key) or host.is_indexed(key)


def is_chosen_key(key: Any) -> bool:
    """Whether an array decides which entry of a dict it names."""
    return type(key) is Number or (type(key) is tuple and any(map(is_chosen_key, key)))


def opened(items: Any) -> Any:
    """The container, with real items in it. Those may be containers that are still unread."""
    if type(items) is list:
        runs.expand(items)
    shadows.open_slots(items)
    return items


def _all_there(items: list[Any]) -> list[Any]:
    """Read every entry, but leave runs stacked."""
    current().lists.look(items)
    shadows.open_slots(items)
    return runs.flat(items) if runs.has_runs(items) else items


def is_table(container: Any) -> bool:
    """Whether the host can look things up in it at any time."""
    if type(container) is range or host.is_host(container):
        return True
    if type(container) not in (list, tuple, dict, set, frozenset) or runs.has_runs(container):
        return False
    opened(container)
    return all(
        v is None or is_table(v)
        for v in (container.values() if type(container) is dict else container)
    )


def as_table(container: Any) -> Any:
    return frozenset(container) if type(container) is set else container


def length(items: Any) -> Any:
    record = shadows.record_of(items)
    size = runs.length(items) if type(items) is list else len(items)
    if record is None or record.counted:
        return size
    if type(items) is not list:
        record.count()
        return size
    if record.length is None:  # A list's length is a number like any other, which may change.
        path = Expr("len({0})", (record.path,), len(record.initial), f"len({record.path.label})")
        path.key = record.path.key + "/len"
        record.length = shadows.shadow(path)
    added = arithmetic.binary("Sub", size, len(record.initial))
    return arithmetic.binary("Add", record.length, added)


def tracked(items: list[Any]) -> list[Any]:
    current().lists.with_runs[id(items)] = items
    return items


def copied(items: list[Any]) -> list[Any]:
    entries = list(_all_there(items))
    if any(type(entry) is Run and runs.holds_objects(entry) for entry in entries):
        return list(opened(items))
    return tracked(entries) if runs.has_runs(items) else entries


def joined(left: Any, right: Any) -> Any:
    if type(left) is tuple:
        return left + right
    both = copied(left) + copied(right)
    return tracked(both) if runs.has_runs(left) or runs.has_runs(right) else both


def append(items: Any, item: Any) -> None:
    heap.will_change(items)
    items.append(item)


def enqueue(queue: Any, item: Any) -> None:
    """What is appended to a deque of the caller's that is never read waits in a list."""
    trace, record = current(), shadows.record_of(queue)
    if record is None or record.counted or record.path.key in trace.notes.keyed:
        return append(opened(queue), item)
    if record.added is None:
        record.added = []
        for snapshot in trace.snapshots:
            snapshot.keep(record.added, kinds.LIST, record.path.label, {})
    return append(record.added, item)


def extend(items: list[Any], more: Any) -> None:
    heap.will_change(items)
    entries = iterables.as_list(more)
    items.extend(entries)
    if runs.has_runs(entries):
        tracked(items)


def replace(items: list[Any], entries: list[Any]) -> None:
    heap.will_change(items)
    _all_there(items)
    items[:] = entries
    if runs.has_runs(entries):
        tracked(items)


def reverse(items: list[Any]) -> None:
    replace(items, _slice_of(items, slice(None, None, -1)))


def as_run(items: Any, site: Any = None) -> Run | None:
    """The items stacked, if they are alike."""
    try:
        return (
            runs.gather(_all_there(items) if type(items) is list else items, site=site)
            if items
            else None
        )
    except join.Mismatch:
        return None


def item_of(items: Any, index: Any) -> Any:
    """`items[index]`, for a list or a tuple."""
    if type(index) is slice:
        return _slice_of(items, values.hashable(index))
    if is_traced_key(index) or (type(index) is Host and index.expr.data):
        return _chosen(items, index)
    if (found := _by_changing_key(items, index)) is not UNBOUND:
        return found
    if type(index) is Host and all(map(numbers.is_number, _peek(items))) and is_table(items):
        return host.compute("{0}[{1}]", items, index)
    index = range(-(2**62), 2**62)[2**62 + _as_index(items, index)]
    if type(items) is not list:
        return items[index]
    current().lists.look(items, -index if index < 0 else float("inf"))
    if runs.has_runs(items):
        return _item_among_runs(items, index)
    record = shadows.record_of(items)
    entry = items[index] if -len(items) <= index < len(items) else UNBOUND
    if entry is UNBOUND:
        current().lists.look(items)
    if record and not record.counted:
        if type(entry) is Unread and entry.record is record:
            key = entry.key - len(record.initial) if index < 0 else entry.key
            if record.routes.setdefault(entry.key, key) == key:
                return entry.load(key)
        if entry is UNBOUND or index >= 0 or len(items) + index < len(record.initial):
            record.count()
    return shadows.read(items[index])


def _untouched(items: Any, key: Any) -> shadows.Record | None:
    """The record of the caller's own container, if a call can look its own `key` up in that."""
    record = shadows.record_of(items) if type(key) is Host and not key.expr.axes else None
    if record is None or record.owner or record.keys or type(items) not in (list, tuple, dict):
        return None
    record.will_read()
    current().lists.look(items)
    return record if heap.same_items(record.initial, record.kind.items(items)) else None


def _by_changing_key(items: Any, key: Any) -> Any:
    """An item of such a container, fetched at each call by that call's key."""
    if (record := _untouched(items, key)) is None:
        return UNBOUND
    try:
        value = record.real[key.expr.value]
    except (LookupError, TypeError):
        return UNBOUND
    path = Expr(
        templates.ITEM, (record.path, host.argument(key)), value, f"{record.path.label}[...]"
    )
    path.key = f"{record.path.key}/[...]"
    current().notes.will_change(path.key)
    return shadows.shadow(path)


def _peek(items: Any) -> Any:
    return (item.value if type(item) is Unread else item for item in items)


def _as_index(items: Any, index: Any) -> int:
    if not hasattr(type(index), "__index__"):
        items[host.pin(index)]  # Python's own TypeError.
    return index.__index__()  # type: ignore[no-any-return]


def _item_among_runs(items: list[Any], index: int) -> Any:
    entries, skip = runs.flat(items), index if index >= 0 else -1 - index
    for entry in entries if index >= 0 else reversed(entries):
        if runs.is_ragged(entry):
            return _item_if_there(items, index)
        if type(entry) is Unread:
            break
        size = entry.length if type(entry) is Run else 1
        if skip < size and type(entry) is not Run:
            return entry
        if skip < size:
            if runs.holds_objects(entry):
                break
            return runs.at(entry, skip if index >= 0 else size - 1 - skip)[0]
        skip -= size
    return opened(items)[index]


def _item_if_there(items: list[Any], index: Any) -> Any:
    """`items[index]`, where which entries are there is not known yet."""
    entries = runs.flat(items)
    if type(index) is int and index < 0:  # Only the end matters.
        totals = itertools.accumulate(runs.least([entry]) for entry in reversed(entries))
        entries = entries[-next((n for n, sure in enumerate(totals, 1) if sure >= -index), 0) :]
    sure = type(index) is int and -runs.least(entries) <= index < runs.least(entries)
    if Unread in map(type, entries) or not sure:
        entries = _all_there(items)
    run = as_run(tracked(list(entries)))
    if run is None or leaves.is_on_host(run.mask):
        return opened(items)[index]
    counts, wanted = jnp.cumsum(runs.on_device(run.mask)), numbers.to_device(index)
    wanted = jnp.where(wanted < 0, wanted + counts[-1], wanted)
    if not sure:
        failures.fail_if(
            (wanted < 0) | (wanted >= counts[-1]), IndexError("list index out of range")
        )
    return runs.at(run, Number(jnp.argmax(counts > wanted), int))[0]


def _slice_of(items: Any, part: slice) -> Any:
    if part == slice(None, None, -1) and any(map(runs.is_ragged, items)):
        if (run := as_run(items)) and not runs.holds_objects(run):
            return tracked([runs.taken(run, range(run.length)[part])])
    if runs.has_runs(items) and not any(map(runs.is_ragged, items)):
        entries = _all_there(items)
        sizes = [entry.length if type(entry) is Run else 1 for entry in entries]
        if not any(type(entry) is Run and runs.holds_objects(entry) for entry in entries):
            wanted, start, parts = range(sum(sizes))[part], 0, []
            for entry, size in zip(entries, sizes, strict=True):
                own = _within(wanted, start, start + size)
                if own:
                    parts.append(runs.taken(entry, own) if type(entry) is Run else entry)
                start += size
            return tracked(parts if wanted.step > 0 else parts[::-1])
    recent = (
        type(items) is list
        and part.start is not None
        and part.start < 0
        and part.stop is part.step is None
    )
    if recent and not runs.has_runs(items) and -part.start <= len(items):
        return [item_of(items, index) for index in range(part.start, 0)]
    return opened(items)[part]


def _within(wanted: range, low: int, high: int) -> range:
    """The members of `wanted` from `low` up to `high`, counted from `low`."""
    rising = wanted if wanted.step > 0 else wanted[::-1]
    first, last = (len(range(rising.start, end, rising.step)) for end in (low, high))
    kept = rising[first:last]
    kept = range(kept.start - low, kept.stop - low, kept.step)
    return kept if wanted.step > 0 else kept[::-1]


def _chosen(items: Any, index: Any) -> Any:
    """An item by an index that is not known yet."""
    trace = current()
    if type(index) is Host and is_table(items):
        return host.compute("{0}[{1}]", items, index)
    if host.is_indexed(index) and not runs.has_runs(items):
        host.pin(index)  # Stacking is a copy, which folding weighs.
    if is_tracer(index):
        if index.ndim or index.dtype.kind not in "iu":
            raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
        index = Number(index, int)
    if index.__class__ not in (int, bool):
        return items[index.__class__()]  # Python's own TypeError.
    apart = any(callable(x) or join.is_individual(x) for x in _all_there(items))
    run = None if apart else as_run(items)
    if run is not None and run.mask is not None:
        return _item_if_there(items, index)
    size = run.length if run else len(opened(items))
    for name, limit in ("GtE", size), ("Lt", -size):
        error = IndexError(f"{type(items).__name__} index out of range")
        faults.raise_if(branches.truth(arithmetic.compare(name, index, limit)), error)
    bounds = numbers.bounds_of(index)
    if not (bounds and bounds[0] >= 0):
        index = arithmetic.binary("Mod", index, size)
    if run:
        return runs.at(
            run, index, trace.loops[-1].site if type(index) is Host and trace.loops else None
        )[0]
    return _by_branches(list(items), index, 0)


def _by_branches(items: list[Any], index: Any, first: int) -> Any:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    low = functools.partial(_by_branches, items[:half], index, first)
    high = functools.partial(_by_branches, items[half:], index, first + half)
    return branches.branch(branches.truth(arithmetic.compare("Lt", index, first + half)), low, high)


def has_key(mapping: Any, key: Any) -> bool:
    key, record = values.hashable(key), shadows.record_of(mapping)
    there = dict.__contains__(mapping, key)
    if record and type(dict.get(mapping, key)) is Unread and not record.counted:
        record.will_read()
        current().guard("{1} in {0}", record.path, key)
    elif record and not there:
        record.lacks(key)
    return there


def value_of(mapping: Any, key: Any) -> Any:
    """`mapping[key]`."""
    if host.is_indexed(key) and type(mapping) is dict and is_table(mapping):
        return host.compute("{0}[{1}]", mapping, key)
    if is_chosen_key(key) and type(mapping) is dict:
        return calls.prelude("look_up")(mapping, key)
    if (found := _by_changing_key(mapping, key)) is not UNBOUND:
        return found
    key = values.hashable(key)
    value = shadows.entry(mapping, key)
    if value is UNBOUND and getattr(mapping, "default_factory", None):
        heap.will_change(mapping)
        mapping[key] = value = calls.callee(mapping.default_factory)()
    if value is UNBOUND:
        raise KeyError(key)
    return value


def store_unseen(mapping: Any, key: Any, value: Any) -> bool:
    """Store under a key that changes from call to call, in a container that is never read."""
    trace, record = current(), shadows.record_of(mapping)
    if record is None or record.owner or trace.snapshots or record.path.key in trace.notes.keyed:
        return False
    found = forms.outline(key, standins.is_traced)[1]
    if {*map(type, found)} != {Host} or not is_table(key) or record.counted or record.absent:
        return False
    entries = record.kind.items(mapping).values()
    untouched = all(type(v) is Unread and v.loaded is UNBOUND for v in entries)
    if untouched and type(mapping) is list:
        real = Host(record.path)
        untouched = type(host.sample(key)) is int and host.pin(host.compute(_IN_RANGE, real, key))
    if untouched:
        record.unseen.append((host.argument(key), value))
    return untouched


def get(mapping: Any, key: Any, default: Any = None) -> Any:
    if host.is_indexed(key) and is_table(mapping) and (default is None or is_table(default)):
        return host.compute("{0}.get({1}, {2})", mapping, key, default)
    if is_chosen_key(key):
        return calls.prelude("look_up")(mapping, key, default)
    if record := _untouched(mapping, key):
        there = host.pin(host.compute("{0} in {1}", key, Host(record.path)))
        return _by_changing_key(mapping, key) if there else default
    value = shadows.entry(mapping, values.hashable(key))
    return default if value is UNBOUND else value


def setdefault(mapping: Any, key: Any, default: Any = None) -> Any:
    if not has_key(mapping, key):
        heap.will_change(mapping)
        mapping[values.hashable(key)] = default
    return value_of(mapping, key)


def update(mapping: Any, /, *others: Any, **named: Any) -> None:
    heap.will_change(mapping)
    plain = (opened(o) if type(o) is dict else library.call(dict, [o], {}) for o in others)
    mapping.update(*plain, **named)


def shallow(name: str, container: Any, /, *args: Any) -> Any:
    """A method that moves items about, and never looks inside them."""
    if name not in ("keys", "values", "items", "copy"):
        heap.will_change(container)
    if name == "keys" and (record := shadows.record_of(container)):
        record.count()
        return container.keys()
    if name in ("pop", "insert") and args:
        args = (values.hashable(args[0]), *args[1:])
    return getattr(opened(container), name)(*args)


def search(name: str, items: Any, wanted: Any, /, *span: Any) -> Any:
    """`index` or `count`."""
    if span or (is_table(items) and is_table(wanted)):
        return library.call(getattr(type(items), name), (items, wanted, *span), {}, package="math")
    if name == "count":
        return calls.prelude("count")(items, wanted)
    try:
        type(items)().index("{!r}")
    except ValueError as error:  # Its wording differs between versions of Python.
        missing = str(error).replace("'{!r}'", "{!r}")
    return calls.prelude("position")(items, wanted, missing)


METHODS: dict[tuple[type, str], Any] = {
    (list, "append"): append,
    (collections.deque, "append"): enqueue,
    (list, "extend"): extend,
    (list, "copy"): copied,
    (list, "reverse"): reverse,
    **{(list, name): functools.partial(shallow, name) for name in ("pop", "insert", "clear")},
}
for _sequence, _search in itertools.product((list, tuple), ("index", "count")):
    METHODS[_sequence, _search] = functools.partial(search, _search)
for _cls in DICTS:
    METHODS |= {(_cls, "get"): get, (_cls, "setdefault"): setdefault, (_cls, "update"): update}
    for _name in ("keys", "values", "items", "copy", "pop", "popitem", "clear"):
        METHODS[_cls, _name] = functools.partial(shallow, _name)
