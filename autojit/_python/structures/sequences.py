"""Read an item or a slice of a list or a tuple, and no more of the caller's than the code does."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp

from autojit._control import branches, choices, exceptions
from autojit._ir import costs
from autojit._objects import lists, merge, piles, shadows
from autojit._objects.lists import ListView
from autojit._python import variables
from autojit._python.structures import histories, keys, ragged
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import failures, host, leaf_types, numbers, protocol, sizes, stacked
from autojit._values.deferred import Unread
from autojit._values.host import Host
from autojit._values.numbers import Number
from autojit._values.stacked import Maybe, Run


def item_of(items: Sequence[Any], index: object) -> Any:
    """`items[index]`, for a list or a tuple."""
    if type(index) is slice:
        if type(items) is list and _has_traced_length(items, index):
            return ragged.sliced(items, index)
        return _slice_of(items, variables.hashable(index))
    if isinstance(items, list) and (piles.of(items) or _will_grow_to(items, index)):
        return ragged.item(items, index)
    if keys.is_traced(index) or (type(index) is Host and index.expr.data):
        return _chosen(items, index)
    if (found := keys.by_changing_key(items, index)) is not UNBOUND:
        return found
    if type(index) is Host and all(map(numbers.is_number, _peek(items))) and lists.is_table(items):
        return host.compute("{0}[{1}]", items, index)
    index = operator.index(_as_index(items, index))
    return _item_of_list(items, index) if type(items) is list else items[index]


def _item_of_list(items: list[Any], index: int) -> Any:
    """`items[index]`, with a guard on no more of the caller's list than that needs."""
    if index < -len(items) and (history := histories.of(items)):
        history.require(index)
    ListView(items).note_read(-index if index < 0 else math.inf)
    if ListView(items).has_runs:
        return _item_among_runs(items, index)
    record = shadows.record_of(items)
    entry = items[index] if -len(items) <= index < len(items) else UNBOUND
    if entry is UNBOUND:
        ListView(items).note_read()
    if record and not record.counted:
        if type(entry) is Unread and entry.record is record:
            key = entry.key - len(record.initial) if index < 0 else entry.key
            if record.routes.setdefault(entry.key, key) == key:
                return entry.load(key)
        if entry is UNBOUND or index >= 0 or len(items) + index < len(record.initial):
            record.count()
    return shadows.read(items[index])


def _will_grow_to(items: list[Any], index: Any) -> bool:
    """Whether a loop's index goes so far past the end of a list that the loop has to carry it."""
    if not (items and host.is_indexed(index) and index.__class__ is int):
        return False
    is_far = sizes.bounds(index)[1] >= len(items) + costs.PILED_TRIPS
    return is_far and not (ListView(items).has_runs or lists.is_table(items))


def _has_traced_length(items: list[Any], part: slice) -> bool:
    """Whether a slice of a list is to have a length that an array decides."""
    if piles.is_ragged(items):
        run = ListView(items).as_run()
        return bool(run and not leaf_types.is_on_host(run.mask))
    return any(map(sizes.is_traced_integer, (part.start, part.stop)))


def _peek(items: Iterable[object]) -> Iterator[object]:
    return (item.value if type(item) is Unread else item for item in items)


def _as_index(items: Sequence[object], index: Any) -> int:
    if not hasattr(type(index), "__index__"):
        items[host.pin(index)]  # Python's own TypeError.
    return index.__index__()  # type: ignore[no-any-return]


def _item_among_runs(items: list[Any], index: int) -> Any:
    entries, skip = stacked.flat(items), index if index >= 0 else -1 - index
    for entry in entries if index >= 0 else reversed(entries):
        while type(entry) is Maybe and branches.is_implied(entry.flag):  # as before a `break`
            entry = entry.entry
        if stacked.is_ragged(entry):
            return _item_if_there(items, index)
        if type(entry) is Unread:
            break
        size = entry.length if type(entry) is Run else 1
        if skip < size and type(entry) is not Run:
            return entry
        if skip < size:
            if lists.holds_objects(entry):
                break
            return lists.at(entry, skip if index >= 0 else size - 1 - skip)[0]
        skip -= size
    return lists.opened(items)[index]


def _item_if_there(items: list[Any], index: object) -> Any:
    """`items[index]`, where which entries are there is not known yet."""
    entries = stacked.flat(items)
    if type(index) is int and index < 0:  # Only the end matters.
        totals = itertools.accumulate(stacked.least([entry]) for entry in reversed(entries))
        entries = entries[-next((n for n, sure in enumerate(totals, 1) if sure >= -index), 0) :]
    sure = type(index) is int and -stacked.least(entries) <= index < stacked.least(entries)
    if Unread in map(type, entries) or not sure:
        entries = ListView(items).entries()
    run = ListView(lists.tracked(list(entries))).as_run()
    if run is None and sure and index in (-1, -2) and _are_few_maybes(entries):
        return _from_end(entries, -1 - index)
    if run is None or leaf_types.is_on_host(run.mask):
        return lists.opened(items)[index]
    counts, wanted = jnp.cumsum(leaf_types.on_device(run.mask)), protocol.to_device(index)
    wanted = jnp.where(wanted < 0, wanted + counts[-1], wanted)
    if not sure:
        failures.fail_if(
            (wanted < 0) | (wanted >= counts[-1]), IndexError("list index out of range")
        )
    return lists.at(run, Number(jnp.argmax(counts > wanted), int))[0]


def _are_few_maybes(entries: list[Any]) -> bool:
    """Whether a choice among these is cheap. Lists of traced length would multiply their items."""
    if len(entries) > costs.REGION_DEPTH // 4:
        return False
    every = map(lists.Entry, entries)
    return not any(x.stacked or len(x.flags) > 2 or ListView(x.item).has_runs for x in every)


def _from_end(entries: list[Any], skip: int) -> Any:
    """The item before the last `skip` that are there, by branches, since the items are unlike."""
    *rest, last = entries
    if type(last) is Maybe:
        there = functools.partial(_from_end, [*rest, last.entry], skip)
        absent = functools.partial(_from_end, rest, skip)
        return branches.branch(protocol.truth(last.flag), there, absent, shown=False)
    return _from_end(rest, skip - 1) if skip else last


def _slice_of(items: Sequence[Any], part: slice) -> Any:
    ends = [end for end in (part.start, part.stop) if end is not None]
    from_end = part.step is None and all(type(end) is int and end < 0 for end in ends)
    if from_end and (history := histories.of(items)):
        return history.window(part.start, part.stop)
    if part == slice(None, None, -1) and any(map(stacked.is_ragged, items)):
        if (run := ListView(items).as_run()) and not lists.holds_objects(run):
            return lists.tracked([lists.taken(run, range(run.length)[part])])
    if ListView(items).has_runs and not any(map(stacked.is_ragged, items)):
        entries = ListView(items).entries()
        if not any(type(entry) is Run and lists.holds_objects(entry) for entry in entries):
            return lists.tracked(_slice_of_entries(entries, part))
    if from_end and type(items) is list and part.start and -part.start <= len(items):
        if not ListView(items).has_runs:
            return [item_of(items, index) for index in range(part.start, part.stop or 0)]
    return lists.opened(items)[part]


def _slice_of_entries(entries: list[Any], part: slice) -> list[Any]:
    """The entries for a slice of the items that these stand for, with runs left stacked."""
    wanted, start, found = range(stacked.least(entries))[part], 0, []
    for entry in entries:
        end = start + stacked.least([entry])
        if own := _within(wanted, start, end):
            found.append(lists.taken(entry, own) if type(entry) is Run else entry)
        start = end
    return found if wanted.step > 0 else found[::-1]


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
    # The host would give a copy of a list.
    is_looked_up = type(index) is Host and lists.is_table(items)
    if is_looked_up and (host.is_indexed(index) or not any(map(_holds_mutables, items))):
        return host.compute("{0}[{1}]", items, index)
    if host.is_indexed(index) and not ListView(items).has_runs:
        host.pin(index)  # Stacking is a copy, which folding weighs.
    if is_tracer(index):
        if index.ndim or index.dtype.kind not in "iu":
            raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
        index = Number(index, int)
    if index.__class__ not in (int, bool):
        [None][index.__class__()]  # Python's own TypeError, unless it is an integer of NumPy's.
        index = protocol.callee(int)(index)
    apart = any(callable(x) or merge.is_individual(x) for x in ListView(items).entries())
    run = None if apart else ListView(items).as_run()
    if run is not None and run.mask is not None:
        return _item_if_there(items, index)
    size = run.length if run else len(lists.opened(items))
    for name, limit in ("GtE", size), ("Lt", -size):
        error = IndexError(f"{type(items).__name__} index out of range")
        exceptions.raise_if(protocol.truth(protocol.operate(name, index, limit)), error)
    bounds = numbers.bounds_of(index)
    if not (bounds and bounds[0] >= 0):
        index = protocol.operate("Mod", index, size)
    if not run:
        return _by_branches(list(items), index, 0)
    site = trace.scope.axes[-1].site if type(index) is Host and trace.scope.axes else None
    item, _ = lists.at(run, index, site)
    choices.note_unknown([item])
    return item


def _holds_mutables(item: Any) -> bool:
    return (
        any(map(_holds_mutables, item)) if type(item) is tuple else type(item) in (list, dict, set)
    )


def _by_branches(items: list[Any], index: object, first: int) -> Any:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    low = functools.partial(_by_branches, items[:half], index, first)
    high = functools.partial(_by_branches, items[half:], index, first + half)
    return branches.branch(protocol.truth(protocol.operate("Lt", index, first + half)), low, high)
