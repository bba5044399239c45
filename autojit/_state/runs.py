"""Lists that a rolled loop has filled. Their items stay stacked until they are needed apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from autojit._ir import casts, costs, slicing
from autojit._state import device, heap, host, join, leaves, numbers, shadows, tables
from autojit._state.exprs import fields, value_of
from autojit._state.families import kind_of
from autojit._state.forms import Outline, build
from autojit._state.host import Host
from autojit._state.kinds import Items, Kind
from autojit._state.numbers import Number
from autojit._state.standins import Column, Maybe, Run, is_traced
from autojit._state.trace import VOID, current, is_array


def flat(entries: Iterable[Any]) -> list[Any]:
    apart = ((e.items if type(e) is Run and e.items is not None else [e]) for e in entries)
    return [entry for part in apart for entry in part]


def has_runs(items: Any) -> bool:
    return id(items) in current().lists.with_runs and bool({Run, Maybe} & {*map(type, items)})


def is_ragged(entry: Any) -> bool:
    return type(entry) is Maybe or (type(entry) is Run and entry.mask is not None)


def expand(items: list[Any]) -> None:
    """Make it an ordinary list. This is not a change: any region sees the same items."""
    current().lists.look(items)
    if not has_runs(items):
        return
    trace = current()
    if any(map(is_ragged, items)):
        for run in (entry for entry in items if type(entry) is Run):
            trace.unroll(run.site, "a list that it fills on some iterations is read")
        trace.refuse("ragged-list", "This line needs the items of a list of traced length.")
    for run in (entry for entry in items if type(entry) is Run and entry.items is None):
        if run.length > costs.ITERATIONS:
            trace.refuse("limit", f"A list of {run.length:,} traced items is taken apart here.")
        with core.set_current_trace(run.born):
            run.items = _apart(run)
        for snapshot in trace.snapshots:
            if run in snapshot:
                snapshot.add([(item, "") for item in run.items])
    items[:] = flat(items)


def _columns(item: Any) -> Outline:
    """Only what was built around columns is rebuilt. Older objects in an item are themselves."""
    kept = current().lists.kept
    return Outline(lambda value: type(value) is Column or id(value) in kept)


def _rebuilt(walk: Outline, form: Any, values: Sequence[Any]) -> tuple[Any, list[Any]]:
    memo: dict[Any, Any] = {}
    item = build(form, values, memo)
    made = [node for form, node in memo.items() if form.kind.mutable]
    current().lists.with_runs.update({id(node): node for node in made if type(node) is list})
    return item, made


def _leaf(column: Column, data: Any) -> Any:
    if column.depth > 1:
        return Column(data, column.python, column.depth - 1)
    if is_array(data):
        return Number(data, column.python) if column.python else data
    return host.wrap(data)


def _row(column: Any, index: Any) -> Any:
    if type(column) is not Column:
        return column
    if not is_array(column.data) and type(index) in (int, Host):
        like = next((v for v in value_of(column.data) if v is not tables.FAILED), 0)
        return _leaf(column, tables.rebuilt("{0}[{1}]", [column.data, host.argument(index)], like))
    data = slicing.element(on_device(column), [numbers.to_device(index)])
    return _leaf(Column(data, leaves.type_of(column).python, column.depth), data)


def _apart(run: Run) -> list[Any]:
    form = (walk := _columns(run.item))(run.item)
    rows = [
        [_leaf(leaf, part) for part in slicing.unstack(leaf.data)]
        if type(leaf) is Column and is_array(leaf.data)
        else [_row(leaf, index) for index in range(run.length)]
        for leaf in walk.leaves
    ]
    return [_rebuilt(walk, form, [row[i] for row in rows])[0] for i in range(run.length)]


def at(run: Run, index: Any, site: Any = None) -> tuple[Any, Any]:
    """One item, as a copy, and whether it is there. The index must be in range."""
    form = (walk := _columns(run.item))(run.item)
    item, made = _rebuilt(walk, form, [_row(leaf, index) for leaf in walk.leaves])
    current().copies.update({id(node): heap.Copy(node, None, site) for node in made})
    return item, True if run.mask is None else _row(run.mask, index)


def columns_of(run: Run) -> list[Column]:
    (walk := _columns(run))(run)
    return [leaf for leaf in walk.leaves if type(leaf) is Column]


def expand_on_host(items: list[Any]) -> None:
    """Take a list apart if that is cheap, because all its items are the host's."""
    for run in (entry for entry in items if type(entry) in (Run, Maybe)):
        if is_ragged(run) or run.length > costs.ITERATIONS:
            return
        if not all(map(leaves.is_on_host, columns_of(run))):
            return
    expand(items)


def holds_objects(run: Run) -> bool:
    (walk := _columns(run.item))(run.item)
    return any(kind and kind.mutable for kind in map(kind_of, walk.nodes))


def map_columns(run: Run, change: Any, length: int) -> Run:
    form = (walk := _columns(run))(run)
    form.meta = length  # type: ignore[union-attr]
    values = [change(leaf) if type(leaf) is Column else leaf for leaf in walk.leaves]
    return _rebuilt(walk, form, values)[0]  # type: ignore[no-any-return]


def taken(run: Run, indices: Sequence[int]) -> Run:
    """The items at fixed positions."""

    def take(column: Column) -> Column:
        if is_array(column.data):
            return Column(slicing.take(column.data, indices), column.python, column.depth)
        data = tables.rebuilt("[*map({0}.__getitem__, {1})]", [column.data, indices])
        return Column(data, column.python, column.depth)

    return map_columns(run, take, len(indices))


def on_device(column: Column) -> Any:
    if is_array(column.data):
        return column.data
    first, _ = leaves.first_of(column)

    def as_array(data: Any) -> Any:
        cells = np.array(data, object)
        failed = np.frompyfunc(lambda value: value is tables.FAILED, 1, 1)(cells).astype(bool)
        cells[failed] = 0
        return cells if type(first) is int else cells.astype(type(first))

    array = tables.rebuilt("{0}({1})", [as_array, column.data])
    array = (
        device.to_device(Host(array)) if getattr(array, "axes", None) else device.array_input(array)
    )
    return casts.conform(array, leaves.type_of(column).aval)


def least(entries: Iterable[Any]) -> int:
    """How many items are sure to be there."""
    return sum(e.length if type(e) is Run else 1 for e in entries if not is_ragged(e))


def length(items: list[Any]) -> Any:
    trace = current()
    trace.lists.measured.add(id(items))
    if id(items) not in trace.lists.sizes and not has_runs(items):
        return len(items)
    start, total = trace.lists.sizes.get(id(items), (0, 0))
    entries = flat(items)[start:]
    if sure := least(entries):
        total = (Number if type(total) is Number else Host).operate("Add", total, sure)
    for entry in filter(is_ragged, entries):
        total = Number.operate("Add", total, _count(entry))
    return total


def _count(entry: Any) -> Number:
    if type(entry) is Maybe and type(entry.entry) not in (Run, Maybe):
        return Number(numbers.to_device(entry.flag), int, (0, 1))
    run = gather([entry])
    return Number(on_device(run.mask).sum(), int, (0, run.length))


class _Entry:
    """One entry of a list, as a side to join with the others."""

    jaxpr, chooses = True, False

    def __init__(self, entry: Any, old: Any) -> None:
        self.flags: list[Any] = []
        while type(entry) is Maybe:
            self.flags.append(entry.flag)
            entry = entry.entry
        self.stacked = type(entry) is Run
        self.length: int = entry.length if self.stacked else 1
        self.item = entry.item if self.stacked else entry
        self.flags += [entry.mask] if self.stacked and entry.mask is not None else []
        self.snapshot = old

    def items(self, node: Any, kind: Kind) -> Items:
        return heap.contents(node, kind)

    def keeps(self, value: Any) -> bool:
        if kind_of(value) is None:
            return not is_traced(value) and not isinstance(value, np.ndarray)
        trace = current()
        if value in self.snapshot or id(value) in trace.records or id(value) in trace.lists.kept:
            trace.lists.kept[id(value)] = value
            return True
        return False


def _column(entries: list[_Entry], values: list[Any], kind: Any, on_host: bool) -> Column:
    """One column from each entry's leaf: a column of its own, or a value for all its items."""
    own = [e.stacked and type(v) is Column for e, v in zip(entries, values, strict=True)]
    if on_host:
        zero = next(v for v in values if v is not VOID)
        parts = [
            v.data if type(v) is Column else host.argument(v)
            for v in (zero if v is VOID else v for v in values)
        ]
        parts = [
            part if is_own else tables.rebuilt("[{0}] * {1}", [part, entry.length])
            for entry, part, is_own in zip(entries, parts, own, strict=True)
        ]
        joined = tables.rebuilt(f"[*{{0}}({fields(len(parts), 1)})]", [itertools.chain, *parts])
        return Column(joined, kind.python, kind.depth + 1)
    arrays = []
    for entry, value, is_own in zip(entries, values, own, strict=True):
        whole = casts.with_shape(kind.aval, (entry.length, *kind.aval.shape))
        array = on_device(value) if type(value) is Column else numbers.to_device(value)
        arrays.append(
            casts.conform(array, whole)
            if is_own
            else jax.lax.broadcast(kind.convert(array), [entry.length])
        )
    return Column(slicing.concatenate(arrays), kind.python, kind.depth + 1)


def gather(items: Sequence[Any], old: Any = (), site: Any = None) -> Run:
    """Stack entries into one run, or raise `Mismatch`. The objects in `old` are not copied."""
    if len(items) == 1 and type(items[0]) is Run:
        return items[0]
    entries = [_Entry(shadows.read(entry), old) for entry in items]
    merged = join.Join(entries, site)
    merged.alive = ()
    form = merged.form([entry.item for entry in entries], "the list's items")
    columns = [_column(entries, slot.values, slot.type, slot.on_host) for slot in merged.slots]
    for node in merged.sources():
        current().copies.setdefault(id(node), heap.Copy(node, None, site))
    mask = None
    if any(entry.flags for entry in entries):
        flags = [_all_of(entry) for entry in entries]
        kind = leaves.type_of(True)
        mask = _column(entries, flags, kind, all(map(leaves.is_on_host, flags)))
    with core.take_current_trace() as born:
        pass
    return Run(build(form, columns, {}), sum(entry.length for entry in entries), mask, born=born)


def _all_of(entry: _Entry) -> Any:
    if len(entry.flags) < 2:
        return entry.flags[0] if entry.flags else True
    if all(type(flag) in (Host, bool) for flag in entry.flags):
        return host.compute(" and ".join(f"{{{i}}}" for i in range(len(entry.flags))), *entry.flags)
    arrays = [on_device(f) if type(f) is Column else numbers.to_device(f) for f in entry.flags]
    every = jnp.stack(jnp.broadcast_arrays(*arrays)).all(0)
    return Column(every, bool) if every.ndim else Number(every, bool)
