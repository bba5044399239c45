"""Read lists, some of whose items a rolled loop has left stacked."""

from __future__ import annotations

import collections
import dataclasses
import functools
import gc
import itertools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from autojit._ir import casts, costs, scopes, slicing
from autojit._objects import merge, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import TRACED_KEYS, Adapter, Items
from autojit._objects.graphdefs import Flattener, Graphdef, build
from autojit._trace import index_tables
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Expr, fields, value_of
from autojit._trace.notes import IN_PYTHON
from autojit._trace.sentinels import VOID
from autojit._values import device, host, key_orders, leaf_types, protocol, sizes, stacked
from autojit._values.host import Host
from autojit._values.leaf_types import is_traced
from autojit._values.ndarrays import Buffer
from autojit._values.numbers import Number
from autojit._values.stacked import Column, Maybe, Run
from autojit._values.unions import Union, is_maybe_unset

_ITERATORS: set[type] = {type(iter([])), type(reversed([]))}


def _take_apart(run: Run) -> None:
    """Give a run its real items, which every region that holds it then sees."""
    trace = current()
    if run.length > costs.ITERATIONS:
        trace.refuse("limit", f"A list of {run.length:,} traced items is taken apart here.")
    with core.set_current_trace(run.born):
        run.items = _apart(run)
    for snapshot in (*trace.scope.snapshots, *trace.faults.baselines):
        if run in snapshot:
            snapshot.add([(item, "") for item in run.items])


def is_shared(part: object) -> bool:
    """Whether a part of a run's item is one object for all the rows, with no axis for them."""
    return id(part) in current().lists.kept


def _columns(item: object) -> Flattener:
    """A walk down to columns, which leaves the older objects in an item as they are."""
    return Flattener(lambda value: type(value) is Column or is_shared(value))


def _rebuilt(
    walk: Flattener, form: Graphdef, values: Sequence[Any], batch: object = None
) -> tuple[Any, list[Any]]:
    """An item around other leaves, and its new mutable objects. A copy of a copy is one too."""
    memo, copies = dict[Any, Any](), current().objects.copies
    item = build(form, values, memo)
    for node in walk.nodes:
        if (adapter := adapter_of(node)) and adapter.mutable:
            current().objects.families.add(memo[walk(node)], [node], batch)
        if (copy := copies.get(id(node))) and copy.has_hidden:
            new = memo[walk(node)]
            copies[id(new)] = copy._replace(node=new)
    made = [node for form, node in memo.items() if form.kind.mutable]
    return item, made


def _leaf(column: Column, data: object) -> Any:
    if column.depth > 1:
        return Column(data, column.python, column.depth - 1)
    if is_array(data):
        return leaf_types.leaf(data, column.python)
    return host.wrap(data)


def _row(column: object, index: object) -> Any:
    if type(column) is not Column:
        return column
    if not is_array(column.data) and type(index) in (int, Host):
        like = next((v for v in value_of(column.data) if v is not index_tables.FAILED), 0)
        return _leaf(
            column, index_tables.rebuilt("{0}[{1}]", [column.data, host.argument(index)], like)
        )
    (rows,) = scopes.droppable([leaf_types.on_device(column)])  # Python drops all the other items.
    data = slicing.element(rows, [protocol.to_device(index)])
    return _leaf(Column(data, leaf_types.type_of(column).python, column.depth), data)


def _apart(run: Run) -> list[Any]:
    form = (walk := _columns(run.item))(run.item)
    rows = [
        [_leaf(leaf, part) for part in slicing.unstack(leaf.data)]
        if type(leaf) is Column and is_array(leaf.data)
        else [_row(leaf, index) for index in range(run.length)]
        for leaf in walk.leaves
    ]
    items = [_rebuilt(walk, form, [row[i] for row in rows], run) for i in range(run.length)]
    _note_twins([node for _, made in items for node in made])
    return [item for item, _ in items]


def _note_twins(made: Sequence[object]) -> None:
    """Mark a run's new objects as copies while a variable holds one that a loop has appended."""
    copies = current().objects.copies
    appended = [copy for copy in copies.values() if copy.has_hidden]
    if made and appended:
        reachable = snapshots.InUse()
        if held := [copy for copy in appended if copy.node in reachable]:
            twins = [copy.node for copy in held]
            for node in made:
                copies.setdefault(id(node), snapshots.Copy(node, held[-1].site, twins))


def at(run: Run, index: object, site: object = None) -> tuple[Any, Any]:
    """A copy of one item of a run, and whether it is there. The index must be in range."""
    form = (walk := _columns(run.item))(run.item)
    item, made = _rebuilt(walk, form, [_row(leaf, index) for leaf in walk.leaves])
    current().objects.copies.update({id(x): snapshots.Copy(x, site, has_hidden=True) for x in made})
    return item, True if run.mask is None else _row(run.mask, index)


def columns_of(run: Run) -> list[Column]:
    """The columns of a run, its mask included."""
    (walk := _columns(run))(dataclasses.replace(run, span=None))
    return [leaf for leaf in walk.leaves if type(leaf) is Column]


def holds_objects(run: Run) -> bool:
    """Whether the items of a run have mutable objects of their own."""
    (walk := _columns(run.item))(run.item)
    return any(adapter and adapter.mutable for adapter in map(adapter_of, walk.nodes))


def map_columns(run: Run, change: Callable[[Column], object], length: int) -> Run:
    """A run of `length` items, with `change` applied to each column of `run`."""
    form = (walk := _columns(run))(dataclasses.replace(run, span=None))
    form.meta = length  # type: ignore[union-attr]
    values = [change(leaf) if type(leaf) is Column else leaf for leaf in walk.leaves]
    return _rebuilt(walk, form, values)[0]  # type: ignore[no-any-return]


def twin(run: Run) -> Run:
    """The run for a second list of the same items. Its objects are copies, which cannot change."""
    if not holds_objects(run):
        return dataclasses.replace(run, key=None)
    walk = _columns(run.item)
    item, _ = _rebuilt(walk, walk(run.item), walk.leaves)
    return dataclasses.replace(run, item=item, key=None, items=None)


def taken(run: Run, indices: Sequence[int]) -> Run:
    """The run of the items at fixed positions."""

    def take(column: Column) -> Column:
        if is_array(column.data):
            return Column(slicing.take(column.data, indices), column.python, column.depth)
        data = index_tables.rebuilt("[*map({0}.__getitem__, {1})]", [column.data, indices])
        return Column(data, column.python, column.depth)

    return map_columns(run, take, len(indices))


def _count(entry: Run | Maybe) -> Any:
    if type(entry) is Run and entry.span:
        return entry.span.count
    if type(entry) is Maybe and type(entry.entry) not in (Run, Maybe):
        return Number(protocol.to_device(entry.flag), int, (0, 1))
    run = gather([entry])
    return Number(leaf_types.on_device(run.mask).sum(), int, (0, run.length))


class Entry:
    """One entry of a list, as a side to join with the others."""

    jaxpr, chooses, facts = True, False, ()

    def __init__(self, entry: Any, old: Container[object] = ()) -> None:
        self.flags: list[Any] = []
        while type(entry) is Maybe:
            self.flags.append(entry.flag)
            entry = entry.entry
        self.stacked = type(entry) is Run
        self.length: int = entry.length if self.stacked else 1
        self.item = entry.item if self.stacked else entry
        self.flags += [entry.mask] if self.stacked and entry.mask is not None else []
        self.snapshot = old

    def items(self, node: object, adapter: Adapter) -> Items:
        return snapshots.contents(node, adapter)

    def predates(self, node: object) -> bool:
        """Whether `node` is one object in every iteration, as only what predates the loop is."""
        if snapshots.is_callers(node):
            return True
        return not self.stacked and (not self.snapshot or node in self.snapshot)

    def outlasts(self, node: object) -> bool:
        return not self.snapshot or node in self.snapshot or bool(shadows.record_of(node))

    def keeps(self, value: object) -> bool:
        if adapter_of(value) is None:
            return not is_traced(value) and not isinstance(value, np.ndarray)
        trace = current()
        is_old = value in self.snapshot if self.snapshot else id(value) in trace.lists.kept
        callers = trace.objects.records, trace.objects.constants, trace.objects.opaque
        if is_old or any(id(value) in each for each in callers):
            trace.lists.kept[id(value)] = value
            return True
        return False


def no_rows(leaf_type: leaf_types.Type) -> Column:
    """The column of no items."""
    aval = casts.with_shape(leaf_type.aval, (0, *leaf_type.aval.shape))
    return Column(casts.zeros(aval), leaf_type.python, leaf_type.depth + 1)


def column_of(
    entries: list[Entry], values: list[Any], leaf_type: leaf_types.Type, on_host: bool = False
) -> Column:
    """One column from each entry's leaf: a column of its own, or a value for all its items."""
    own = [e.stacked and type(v) is Column for e, v in zip(entries, values, strict=True)]
    if on_host:
        parts = [v.data if type(v) is Column else host.argument(v) for v in values]
        there = next(at for at, value in enumerate(values) if value is not VOID)
        zero = value_of(parts[there])[0] if own[there] else parts[there]
        parts = [zero if part is VOID else part for part in parts]
        parts = [
            part if is_own else index_tables.rebuilt("[{0}] * {1}", [part, entry.length])
            for entry, part, is_own in zip(entries, parts, own, strict=True)
        ]
        joined = index_tables.rebuilt(
            f"[*{{0}}({fields(len(parts), 1)})]", [itertools.chain, *parts]
        )
        return Column(joined, leaf_type.python, leaf_type.depth + 1)
    is_plain = (
        type(v) in host.NUMBERS and x.length == 1 for x, v in zip(entries, values, strict=True)
    )
    if len(values) > costs.COMPARED_ITEMS and all(is_plain) and len({*map(type, values)}) == 1:
        array = leaf_types.on_device(Column(values, type(values[0])))  # One constant for them all.
        whole = casts.with_shape(leaf_type.aval, (len(values),))
        return Column(casts.conform(array, whole), leaf_type.python, leaf_type.depth + 1)
    arrays = []
    for entry, value, is_own in zip(entries, values, own, strict=True):
        whole = casts.with_shape(leaf_type.aval, (entry.length, *leaf_type.aval.shape))
        array = leaf_types.on_device(value) if type(value) is Column else protocol.exactly(value)
        arrays.append(
            casts.conform(array, whole)
            if is_own
            else jax.lax.broadcast(leaf_type.convert(array), [entry.length])
        )
    return Column(slicing.concatenate(arrays), leaf_type.python, leaf_type.depth + 1)


def _views_older_memory(node: object) -> bool:
    """Whether `node` is a buffer such as `z.real`, whose stacked copy would miss writes to `z`."""
    sources, regions = (
        node.viewing.sources if type(node) is Buffer else (),
        current().scope.snapshots,
    )
    return any(shadows.record_of(x) or any(x in region for region in regions) for x in sources)


def _opens_shared_run(entries: Sequence[Entry], merged: merge.Merge) -> bool:
    """Whether a merge has opened a run that all rows share, and taken its axis for the rows'."""
    opened = {id(node) for node in merged.taken_apart if type(node) is Run}
    for entry in (entry for entry in entries if opened and entry.stacked):
        (own := _columns(entry.item))(entry.item)
        shared = Flattener(lambda value: type(value) is Column)
        shared(tuple(filter(is_shared, own.leaves)))
        if not opened.isdisjoint(map(id, shared.nodes)):
            return True
    return False


def aligned(
    items: Sequence[Any], old: Container[object] = (), site: object = None
) -> tuple[Graphdef, list[Entry], list[merge.Slot]]:
    """The one graphdef of the items of these entries, with its slots. Raises `Mismatch`."""
    entries = [Entry(shadows.read(entry), old) for entry in items]
    merged = merge.Merge(entries, site)
    merged.alive = ()
    form = merged.form([entry.item for entry in entries], "the list's items")
    objects = current().objects
    if any(map(_views_older_memory, merged.taken_apart)) or _opens_shared_run(entries, merged):
        raise merge.Mismatch("the list's items", [entry.item for entry in entries] * 2)
    shares = any(map(is_shared, merged.taken_apart))
    for node in (node for node in merged.taken_apart if adapter_of(node).mutable):  # type: ignore[union-attr]
        earlier = objects.copies.get(id(node))
        if earlier or shares or node in old or merged.is_repeated(node):
            objects.doubled.add(type(node))
            merged.shared.add(id(node))
        if site is not None or not merge.is_stacked(node):
            cause, known = site or earlier and earlier.site, earlier.twins if earlier else ()
            objects.copies[id(node)] = snapshots.Copy(node, cause, known, has_hidden=True)
            for twin in (objects.copies[id(x)] for x in known if site is not None):
                objects.copies[id(twin.node)] = twin._replace(site=site, has_hidden=True)
    return form, entries, merged.slots


def gather(items: Sequence[Any], old: Container[object] = (), site: object = None) -> Run:
    """Stack entries into one run, or raise `Mismatch`. The objects in `old` are not copied."""
    if len(items) == 1 and type(items[0]) is Run:
        (walk := _columns(items[0].item))(items[0].item)
        parts = (leaf for leaf in walk.leaves if type(leaf) is not Column)
        if all(map(Entry(items[0], old).keeps, parts)):
            return items[0]
    form, entries, slots = aligned(items, old, site)
    columns = [column_of(entries, slot.values, slot.type, slot.on_host) for slot in slots]
    mask = mask_of(items) if any(entry.flags for entry in entries) else None
    with core.take_current_trace() as born:
        pass
    return Run(build(form, columns, {}), sum(entry.length for entry in entries), mask, born=born)


def mask_of(items: Sequence[Any]) -> Column:
    """Which of the rows that these entries stand for are there."""
    entries = [*map(Entry, items)]
    flags = [*map(_all_of, entries)]
    return column_of(
        entries, flags, leaf_types.type_of(True), all(map(leaf_types.is_on_host, flags))
    )


def _all_of(entry: Entry) -> Any:
    if len(entry.flags) < 2:
        return entry.flags[0] if entry.flags else True
    if all(type(flag) in (Host, bool) for flag in entry.flags):
        return host.compute(" and ".join(f"{{{i}}}" for i in range(len(entry.flags))), *entry.flags)
    arrays = [
        leaf_types.on_device(f) if type(f) is Column else protocol.to_device(f) for f in entry.flags
    ]
    every = jnp.stack(jnp.broadcast_arrays(*arrays)).all(0)
    return Column(every, bool) if every.ndim else Number(every, bool)


class ListView:
    """The one way to read a list, which records how much of it was read.

    Its entries may be unread slots of the caller's list, real items, or a `Run` or a `Maybe` that
    stands for several or for none. A rolled loop that appends to it has to know of every read.
    """

    def __init__(self, items: Any) -> None:
        self.items, self._known = items, current().lists

    @property
    def has_runs(self) -> bool:
        """Whether any entry is a `Run` or a `Maybe`. Only a tracked list is searched for one."""
        return id(self.items) in self._known.with_runs and stacked.any_in(self.items)

    @property
    def has_iterator(self) -> bool:
        """Whether one of Python's own iterators is partway through the list, and would see a run.

        Such iterators are made in too many ways to record, so the collector is asked.
        """
        referrers = () if self.has_runs else gc.get_referrers(self.items)
        return not _ITERATORS.isdisjoint(map(type, referrers))

    def will_be_stacked(self) -> None:
        """Refuse to put one run in place of the items while something iterates over them."""
        if self.has_iterator:
            gc.collect()  # It may be garbage. Only a refusal is worth the time to find out.
        if self.has_iterator:
            what = "The length of a list becomes traced here, while a loop is running over it."
            snapshots.refuse_on_device(self.items, "ragged-list", what)

    def note_read(self, back: float = math.inf) -> None:
        """Record a read of the last `back` items."""
        self._known.look(self.items, back)

    def entries(self) -> Any:
        """Every entry, read, with runs left stacked."""
        self.note_read()
        shadows.open_slots(self.items)
        return stacked.flat(self.items) if self.has_runs else self.items

    def unroll_if_known(self) -> None:
        """Start again with the loops that fill the list run as Python, if that fixes its size."""
        for run in (entry for entry in self.items if type(entry) is Run):
            current().unroll(run.site, "a list that it fills on some iterations is read")

    def expand(self) -> None:
        """Take the list's runs apart. That is not a change: any region sees the same items."""
        self.note_read()
        if not self.has_runs:
            return
        runs = [entry for entry in self.items if type(entry) is Run]
        if any(map(stacked.is_ragged, stacked.flat(self.items))):
            self.unroll_if_known()
            what = "This line needs the items of a list of traced length."
            snapshots.refuse_on_device(self.items, "ragged-list", what)
        for run in runs:
            if run.items is None:
                _take_apart(run)
        entries = stacked.flat(self.items)
        self.items.clear()
        self.items.extend(entries)

    def expand_on_host(self) -> None:
        """Take the list's runs apart if that is cheap, because all their items are the host's."""
        for run in (entry for entry in self.items if type(entry) in (Run, Maybe)):
            if stacked.is_ragged(run) or run.length > costs.ITERATIONS:
                return
            if not all(map(leaf_types.is_on_host, columns_of(run))):
                return
        self.expand()

    def length(self) -> Any:
        """The number of items, which is traced if an array decides that some are there."""
        self._known.measured.add(id(self.items))
        if id(self.items) not in self._known.sizes and not self.has_runs:
            return len(self.items)
        start, total = self._known.sizes.get(id(self.items), (0, 0))
        entries = stacked.flat(self.items)[start:]
        if sure := stacked.least(entries):
            total = (Number if type(total) is Number else Host).operate("Add", total, sure)
        for entry in filter(stacked.is_ragged, entries):
            total = sizes.calculate("Add", total, _count(entry))
        return total

    def copy(self) -> list[Any]:
        """A new list of the same items. Runs of objects are taken apart, if they can be."""
        entries = list(self.entries())
        objects = [entry for entry in entries if type(entry) is Run and holds_objects(entry)]
        if objects and not any(map(stacked.is_ragged, entries)):
            return list(opened(self.items))
        if objects:
            self.unroll_if_known()
        entries = [twin(x) if type(x) is Run and (x.key or x in objects) else x for x in entries]
        return tracked(entries) if self.has_runs else entries

    def as_run(self, site: object = None) -> Run | None:
        """The items stacked, if they are alike."""
        entries = self.entries() if self.items and type(self.items) is not tuple else self.items
        try:
            return gather(entries, site=site) if entries else None
        except merge.Mismatch:
            return None


def tracked(items: Any) -> Any:
    """A list, noted as one whose entries may come to include a `Run` or a `Maybe`."""
    current().lists.with_runs[id(items)] = items
    return items


def opened(items: object) -> Any:
    """`items`, with its slots read and its runs taken apart. Inner containers may be unread."""
    if type(items) in (list, collections.deque):
        ListView(items).expand()
    shadows.open_slots(items)
    return with_known_keys(items)


def with_known_keys(items: Any) -> Any:
    """`items`, unless it is a dict whose keys, or their order, a traced test decides."""
    if type(items) not in TRACED_KEYS:
        return items
    key_orders.require_known(items)
    if Union in map(type, items.values()):
        for key in (key for key, value in items.items() if is_maybe_unset(value)):
            what = f"This line needs all the keys of a dict, and only some paths set {key!r}."
            current().refuse("unset-key", what)
    return items


def is_table(container: Any) -> bool:
    """Whether the host can look things up in `container` at any time."""
    if type(container) is range or host.is_host(container):
        return True
    if type(container) not in (list, tuple, dict, set, frozenset) or ListView(container).has_runs:
        return False
    values = opened(container).values() if type(container) is dict else opened(container)
    return all(value is None or is_table(value) for value in values)


def in_bulk(items: object) -> Callable[[Host], Any] | None:
    """How to read a caller's long list of like numbers by a loop's index, if it is unchanged.

    To read and guard each by itself would take 0.1 ms of the first call.
    """
    record = shadows.record_of(items) if type(items) is list else None
    if record is None or len(record.initial) < costs.BULK_ITEMS or snapshots.is_written(record):
        return None
    if not (len(types := {*map(type, record.real)}) == 1 and types <= {*host.NUMBERS}):
        return None
    ListView(items).note_read()
    record.count()
    if record.table is None:
        current().guard("{1}(map(type, {0})) == {2}", record.path, set, types)
        record.table = Expr("tuple({0})", (record.path,), tuple(record.real), record.path.label)
    return functools.partial(_from_table, record.table)


def _from_table(table: Expr, index: Host) -> Any:
    """An item of a table. A float is the device's, which spares Python all that is done with it."""
    trace, (low, high) = current(), sizes.bounds(index)
    is_inside = 0 <= low and high < len(table.value)
    if type(table.value[0]) is not float or IN_PYTHON in trace.notes.needs or not is_inside:
        return host.compute("{0}[{1}]", Host(table), index)
    trace.flow.forgone.add(IN_PYTHON)
    if table.exact is None:
        table.exact = device.unguarded(index_tables.derived(np.array, [table]))
    value = slicing.element(protocol.to_device(table.exact), [protocol.to_device(index)])
    return Number(casts.cast(value, value.dtype, True), float)


def as_table(container: object) -> object:
    """A table as an operand of a host expression, which a set cannot be."""
    return frozenset(container) if type(container) is set else container
