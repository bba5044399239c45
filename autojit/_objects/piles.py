"""Lists and deques of traced length, held as one run whose items are a span of its rows.

Such a *pile* is padded as an array is, and its ends take a push or a pop in constant time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autojit._ir import costs, slicing, wide
from autojit._ir.padding import layouts
from autojit._objects import graphdefs, lists, merge, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.graphdefs import build
from autojit._objects.lists import ListView
from autojit._trace.context import current
from autojit._values import leaf_types, rooms, sizes, stacked
from autojit._values.numbers import Number
from autojit._values.sizes import calculate
from autojit._values.stacked import Column, Run
from autojit._values.varying import Span


def of(items: Any) -> Run | None:
    """The pile that is all there is in a list or a deque, if one is."""
    return among(stacked.flat(items)) if ListView(items).has_runs else None


def among(entries: Sequence[Any]) -> Run | None:
    """The pile that is the only one of these entries, if there is one."""
    return entries[0] if len(entries) == 1 and type(entries[0]) is Run and entries[0].span else None


def is_ragged(items: Any) -> bool:
    """Whether the length of a list or a deque is traced."""
    return ListView(items).has_runs and any(map(stacked.is_ragged, stacked.flat(items)))


def outline(run: Run) -> object:
    """What is equal for two piles that a loop can carry as one."""
    walk = graphdefs.Flattener(lambda x: type(x) is Column or lists.is_shared(x))
    walk(run.item)
    nodes = [(type(node), [*adapter_of(node).items(node)]) for node in walk.nodes]  # type: ignore[union-attr]
    return run.length, nodes, [x.python if type(x) is Column else id(x) for x in walk.leaves]


def spanned(run: Run, span: Span, item: object = None) -> Run:
    """The pile with these of a run's rows. It has another `item` if the columns are new."""
    return graphdefs.pile(run.item if item is None else item, run.length, span, run.key)


def _stacked(
    groups: Sequence[Sequence[Any]], likes: Sequence[Any] = (), old: Container[object] = ()
) -> tuple[Any, list[list[Any]]]:
    """The graphdef of one item, and for each of its leaves the column that each group has."""
    items = [*(x for group in groups for x in group), *likes]
    try:
        form, entries, slots = lists.aligned(items, old if _share_newer(items, old) else ())
    except merge.Mismatch as mismatch:
        what = (
            f"A list of traced length has unlike items: {' and '.join(mismatch.descriptions[:2])}."
        )
        current().refuse("ragged-list", what)
    if any(slot.type.aval is None for slot in slots):
        current().refuse("ragged-list", "A list of traced length has text that changes.")
    columns, start = [], 0
    for group in groups:
        part, start = slice(start, start + len(group)), start + len(group)
        columns.append(
            [
                lists.column_of(entries[part], s.values[part], s.type)
                if group
                else lists.no_rows(s.type)
                for s in slots
            ]
        )
    return form, columns


def _share_newer(entries: Sequence[Any], old: Container[object]) -> bool:
    """Whether the rows of a run share an object that one iteration of a loop around has made."""
    if not old:
        return False
    shared = graphdefs.outline([*entries], lists.is_shared)[1]
    return any(x not in old and not snapshots.is_callers(x) for x in shared)


def _parts(entries: Sequence[Any]) -> tuple[Any, Any]:
    """Which rows of these entries are there, as flags or None for all, and how many."""
    if not any(map(stacked.is_ragged, entries)):
        return None, stacked.least(entries)
    mask = leaf_types.on_device(lists.mask_of(entries))
    return mask, Number(mask.sum(dtype="int32"), int, (0, len(mask)))


def _written(column: Any, rows: Any, at: Any, mask: Any) -> Any:
    """A column with these rows from `at` on. If there is a mask, only those that it picks."""
    if mask is None and len(rows) <= len(column):
        return slicing.replace(column, [at], rows) if len(rows) else column
    mask = jnp.ones(len(rows), bool) if mask is None else mask
    places = jnp.where(mask, at + jnp.cumsum(mask, dtype="int32") - 1, len(column))
    with wide.enabled_for(column.dtype):
        return column.at[places].set(rows, mode="drop")


def _with_data(form: Any, columns: Sequence[Column], arrays: Sequence[Any]) -> Any:
    pairs = zip(columns, arrays, strict=True)
    return build(form, [dataclasses.replace(column, data=array) for column, array in pairs], {})


def capacity(entries: Sequence[Any]) -> int:
    """The most items that these entries can stand for."""
    return sum(each.length for each in map(lists.Entry, entries))


def made_of(
    entries: Sequence[Any],
    room: int = 0,
    key: int | None = None,
    likes: Sequence[Any] = (),
    old: Container[object] = (),
) -> Run:
    """The pile of these entries. Its columns could also hold the items of `likes`.

    One with a `key` has just the `room` that it is given, for which that is the site. Another has
    as much as it may need. For a loop, only the objects in `old` may be shared by its rows.
    """
    first = entries[0] if entries and type(entries[0]) is Run and entries[0].span else None
    if first and not room and first.key is not None:
        room, key = first.length, first.key
    if (
        first
        and not (entries[1:] or likes)
        and (room or first.length, key) == (first.length, first.key)
    ):
        return first
    head, tail = entries[: bool(first)], entries[bool(first) :]
    room, span = room or max(capacity(entries), 1), Span(*first.span) if first else Span(0, 0)
    if room > costs.GROWN_ITEMS:
        current().refuse("limit", f"A list of traced length would need room for {room:,} items.")
    form, (first_rows, new) = _stacked([head, tail], likes, old)
    mask, added = _parts(tail)
    at = sizes.position(calculate("Add", *span))
    arrays = [
        _written(layouts.with_length(a.data, 0, room), b.data, at, mask)
        for a, b in zip(first_rows, new, strict=True)
    ]
    span = Span(span.start, calculate("Add", span.count, added))
    if key is not None:
        rooms.require_for(calculate("Add", *span), key, room, "A list")
    return graphdefs.pile(_with_data(form, first_rows, arrays), room, span, key)


def packed(
    entries: Sequence[Any], room: int, key: int, likes: Sequence[Any], old: Container[object]
) -> Run:
    """`made_of`, with the items moved to the first rows."""
    masked = [dataclasses.replace(x, span=None, key=None) if type(x) is Run else x for x in entries]
    return made_of(masked, room, key, likes, old)


def can_hold(entries: Sequence[Any]) -> bool:
    """Whether one pile can hold these entries. None of them is stacked to find out."""
    try:
        return all(slot.type.aval is not None for slot in lists.aligned(entries)[2])
    except merge.Mismatch:
        return False


def rejoin(items: Any, sides: Sequence[Sequence[Any]]) -> None:
    """Make a merged list one pile, if a side has left it one. It would have room for both sides."""
    if any(map(among, sides)) and is_ragged(items) and not of(items):
        run = made_of([*ListView(items).entries()], max(map(capacity, sides)))
        items.clear()
        items.append(run)


def item(run: Run, index: Any) -> Any:
    """A copy of the item at an index that is in range, counted from the first."""
    at = calculate(
        "Max", calculate("Min", calculate("Add", run.span.start, index), run.length - 1), 0
    )
    return lists.at(run, at)[0]


def _edited(run: Run, value: object, edit: Callable[[jax.Array, jax.Array], jax.Array]) -> Any:
    """The item of a run whose every column is `edit` of itself and of the row for `value`."""
    form, (old, new) = _stacked([[run], [value]])
    return _with_data(form, old, [edit(a.data, b.data) for a, b in zip(old, new, strict=True)])


def with_item(run: Run, index: Any, value: object) -> Run:
    """The pile with another item at an index that is in range."""
    at = sizes.position(calculate("Add", run.span.start, index))
    return spanned(
        run, run.span, _edited(run, value, lambda column, row: slicing.replace(column, [at], row))
    )


def _moved(column: jax.Array, first: Any, by: int) -> jax.Array:
    """A column in which each row from `first` on is taken from `by` rows further on."""
    places = lax.iota(layouts.INDEX, len(column))
    return layouts.rows(column, jnp.where(places >= first, places + by, places), 0)


def inserted(run: Run, index: Any, value: object) -> Run:
    """The pile with one more item, before an index that is in range or at the end."""
    run = run if run.key is not None else made_of([run], run.length + 1)
    at, span = (
        sizes.position(calculate("Add", run.span.start, index)),
        Span(run.span.start, calculate("Add", run.span.count, 1)),
    )
    if run.key is not None:
        rooms.require_for(calculate("Add", *span), run.key, run.length, "A list")
    made = _edited(
        run, value, lambda column, row: slicing.replace(_moved(column, at, -1), [at], row)
    )
    return spanned(run, span, made)


def removed(run: Run, index: Any) -> Run:
    """The pile without the item at an index that is in range."""
    start, count = run.span.start, calculate("Sub", run.span.count, 1)
    if sizes.difference(index, count) == (0, 0):
        return spanned(run, Span(start, count))
    if sizes.bounds(index) == (0, 0):
        return spanned(run, Span(calculate("Add", start, 1), count))
    at, (form, (old,)) = sizes.position(calculate("Add", start, index)), _stacked([[run]])
    return spanned(
        run, Span(start, count), _with_data(form, old, [_moved(x.data, at, 1) for x in old])
    )
