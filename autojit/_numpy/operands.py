"""The arguments of NumPy's functions, which may be arrays, numbers or nested lists of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context import ownership
from autojit._control import branches, exceptions
from autojit._host.calls import settings, uses
from autojit._ir import casts, scopes, slicing, strided, wide
from autojit._numpy import casting, contents, mixed_items
from autojit._objects import lists, piles, shadows, snapshots
from autojit._objects.lists import ListView
from autojit._report.errors import refusal
from autojit._trace.context import current
from autojit._values import (
    covers,
    failures,
    host,
    leaf_types,
    ndarrays,
    protocol,
    rooms,
    stacked,
    varying,
)
from autojit._values.deferred import Later
from autojit._values.foreign import Held, is_foreign
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.stacked import Column, Run
from autojit._values.unions import Union, is_mixed


def is_sequence(value: object) -> bool:
    """Whether NumPy takes `value` item by item."""
    return type(value) is list or issubclass(type(value), tuple)


def mapped(fn: Callable[[Any], object], value: Any) -> Any:
    """`value` with `fn` applied to all that is in its lists, tuples, dicts and slices."""
    if type(value) is dict:
        return {key: mapped(fn, part) for key, part in value.items()}
    if type(value) is slice:
        return slice(*mapped(fn, (value.start, value.stop, value.step)))
    if is_sequence(value):
        return (list if type(value) is list else tuple)(mapped(fn, part) for part in value)
    return fn(value)


def leaves(value: object) -> list[Any]:
    """All that `mapped` would visit."""
    found: list[Any] = []
    mapped(found.append, value)
    return found


def has_dict(values: Sequence[Any]) -> bool:
    """Whether there is a dict in one of these lists, which NumPy would keep as an object."""
    return any(dict in map(type, x) or has_dict(x) for x in values if is_sequence(x))


def readied(value: object) -> Any:
    """An argument with its lists read. One that a compiled loop has filled becomes an array."""
    value = snapshots.settled(shadows.read(value))
    if type(value) is Later and not value.is_text:
        return protocol.evaluated(value)
    if type(value) is dict:
        shadows.open_slots(value)
        return {key: readied(part) for key, part in value.items()}
    if protocol.is_stand_in(value) and value.__class__ is np.flatiter:
        return protocol.item(value, slice(None))
    if not is_sequence(value):
        return mapped(snapshots.settled, value)
    if type(value) is list:
        if (array := of_ragged(value)) is not None:
            return array if is_like_none(array) else unless_empty(array, lambda: array, list)
        (items := ListView(value)).expand_on_host()
        if items.has_runs and (array := _stacked(items.entries(), ())) is not None:
            return ndarrays.owning(Staged(array))
        items.expand()
        shadows.open_slots(value)
    return (list if type(value) is list else tuple)(map(readied, value))


def of_host(value: object) -> Any:
    """The device's copy of an array that a host call has given. Any other value is as it is."""
    if type(value) is not Held or value.array is None:
        return value
    if value.python_type() is not np.ndarray or type(value.array) is Column:
        return value.array
    array = ndarrays.dense(value.array.tracer)
    array.buffer.locked = "that the host gave"
    return array


def place_of(value: object) -> contents.Place:
    """Who can know all of an argument."""
    return max(map(contents.place_of, leaves(value)), default=contents.Place.CONSTANT)


def staged(value: object) -> Any:
    """`np.asarray(value)` on the device."""
    if not is_sequence(value) and type(value) is not range:
        return contents.staged(value)
    if place_of(value) <= contents.Place.HOST:
        given = mapped(contents.on_host, value)
        return contents.staged(host.compute("{0}({1})", np.asarray, given))
    array = _stacked(value, ())
    if array is None:
        current().refuse("needs-a-value", "The items of this list do not make one NumPy array.")
    return array


class Conversion(Protocol):
    """How the items of a list are given a dtype that is not their own."""

    dtype: np.dtype[Any]

    def check(self, item: object, array: jax.Array, there: jax.Array | None) -> None:
        """Raise what NumPy does for an item, of whose `array` the rows flagged `there` count."""


def as_array(items: Any, to: Conversion) -> Any:
    """`np.array(items, to.dtype)`, as if the list were not empty. None if it makes no array."""
    if type(items) is list and piles.is_ragged(items):
        return of_ragged(items, to)
    if (array := item_array(items, (), None, to)) is None:
        return None
    is_plain = all(map(contents.is_array_like, parts := leaves(items)))
    return contents.holding(array, is_plain and contents.computes(*parts))


@wide.allowed()
def _stacked(
    items: Any, lead: tuple[int, ...], there: jax.Array | None = None, to: Conversion | None = None
) -> Any:
    """A list as one array, or None. `lead` are the lengths of the runs that it is an item of.

    `there` flags the rows of the outermost run that are items.
    """
    entries = stacked.flat(map(shadows.read, items))
    if not entries or any(map(stacked.is_ragged, entries)):
        return None
    parts = [_entry(entry, lead, there, to) for entry in entries]
    if (
        any(part is None for part in parts)
        or len({part.shape[len(lead) + 1 :] for part in parts}) > 1
    ):
        return None
    dtypes = [np.dtype(int) if p.weak_type and p.dtype.kind == "i" else p.dtype for p in parts]
    own = [(x.item, (*lead, x.length)) if type(x) is Run else (x, lead) for x in entries]
    firm = [dtype for (item, _), dtype in zip(own, dtypes, strict=True) if type(item) is not Union]
    mixed = {at: mixed_items.Mixed(*x, there) for at, x in enumerate(own) if is_mixed(x[0])}
    dtype = mixed_items.dtype_of([*mixed.values()], firm, np.result_type(*dtypes))
    parts = [casting.converted(part, to.dtype if to and not mixed else dtype) for part in parts]
    for at, each in mixed.items():
        parts[at] = each.with_numbers(parts[at], item_array)
    array = lax.concatenate(parts, len(lead))
    return casting.converted(array, to.dtype) if to else array


def _entry(
    entry: Any, lead: tuple[int, ...], there: jax.Array | None, to: Conversion | None = None
) -> Any:
    """One entry of a list as an array, with an axis for the items that it stands for."""
    if lead and lists.is_shared(entry):
        array = _entry(entry, (), None, to)
        return None if array is None else lax.broadcast(array, lead)
    item, own = (entry.item, (*lead, entry.length)) if type(entry) is Run else (entry, lead)
    array = item_array(item := of_host(covers.cover(item)), own, there, to)
    if to and array is not None and not is_sequence(item):
        to.check(item, array, there if own else None)
    return array if array is None or type(entry) is Run else lax.expand_dims(array, [len(lead)])


def item_array(
    item: Any, lead: tuple[int, ...], there: jax.Array | None = None, to: Conversion | None = None
) -> Any:
    """An item of runs with the lengths `lead` as one array, or None if it is no array."""
    if type(item) is Column:
        return _firm(leaf_types.on_device(item), item)
    if lead and lists.is_shared(item) and is_sequence(item):
        array = item_array(item, (), None, to)
        return None if array is None else lax.broadcast(array, lead)
    if is_sequence(item):
        return _stacked(ListView(item).entries() if type(item) is list else item, lead, there, to)
    if type(item) is Union:
        return _chosen_array(item, lead)
    if type(item) is NDArray and Column in map(type, (item.buffer.value, *item.indices)):
        return _rows(item, len(lead))
    is_fixed = contents.is_array_like(item) and not (lead and varying.is_varying(item))
    return lax.broadcast(_firm(contents.staged(item), item), lead) if is_fixed else None


def _chosen_array(union: Union, lead: tuple[int, ...]) -> Any:
    """`item_array` of the option that each row has, if all are NumPy arrays of one type."""
    options = {tag: of_host(option) for tag, option in union.options.items()}
    if not all(
        type(x) in (NDArray, Union) or type(x) is Column and x.python for x in options.values()
    ):
        return None
    first, *others = arrays = [item_array(option, lead) for option in options.values()]
    if any(x is None for x in arrays) or len({(x.shape, x.dtype) for x in arrays}) > 1:
        return None
    tags = jnp.broadcast_to(covers.tags(union), lead)
    tags = lax.broadcast_in_dim(tags, first.shape, range(len(lead)))
    for tag, other in zip([*options][1:], others, strict=True):
        first = scopes.select(tags == tag, other, first)
    return first


def _firm(array: jax.Array, item: object) -> Any:
    """The array of an item, which is weak only for a Python number. NumPy knows no weak array."""
    return array if leaf_types.python_type(item) else casts.cast(array, array.dtype, False)


def _rows(item: NDArray, depth: int) -> jax.Array:
    parts = item.buffer.shared(), *item.indices
    axes = tuple(0 if type(part) is Column else None for part in parts)

    def read(data: jax.Array, *indices: jax.Array) -> jax.Array:
        return strided.read(data, item.view, [slicing.position(index) for index in indices])

    for _ in range(depth):
        read = jax.vmap(read, axes)
    arrays = [leaf_types.on_device(x) if type(x) is Column else contents.staged(x) for x in parts]
    with wide.allowed():
        return read(*arrays)


def replaced(value: object, old: object, new: object) -> Any:
    """An argument with `new` wherever it has `old`."""
    return mapped(lambda part: new if part is old else part, value)


@protocol.leave_to_host.plain
def leave_to_host(value: Any) -> None:
    """Start again with NumPy's work left to the host, if that would then have `value`."""
    value = value.padded if varying.is_varying(value) else value
    value = value.buffer.value if type(value) is NDArray else value
    if type(value) is Staged:
        value.leave_to_host()


def _as_data(value: object) -> object:
    """One of the host's objects as a NumPy value that the device has. Any other is as it is."""
    if is_foreign(value) and type(of_host(uses.needed(value))) is type(value):
        return uses.needed(uses.function(np.asarray, value))
    return value


def stored(value: object, dtype: np.dtype[Any]) -> Any:
    """The value of an assignment to an array of `dtype`, ready to be sampled and staged."""
    value = mapped(_as_data, readied(value))
    if is_mixed(value) and (own := leaf_types.type_of(covers.cover(value)).aval.dtype) == dtype:
        value = covers.cover(value) if own.kind in "fc" else value
    if type(value) is Later:
        value = protocol.to_device(value)
    return mapped(of_host, value)


def is_one_array(items: Any) -> bool:
    """Whether a list has scalars alone, of which only covers are needed to make an array."""
    parts = leaves(items)
    is_flat = all(contents.is_array_like(covers.cover(x)) for x in parts)
    return is_flat and not any(np.ndim(contents.sample(covers.cover(x))) for x in parts)


def rows_there(run: Run, rows: jax.Array) -> jax.Array:
    """Of an array with a row for each of a run's, those that are there."""
    if run.span:
        return varying.taken(rows, (run.span, *[None] * (rows.ndim - 1)))
    mask = leaf_types.on_device(run.mask)
    return varying.of_mask(0, mask, (id(mask),), mask).take(rows)


def is_like_none(rows: Any) -> bool:
    """Whether an array has the type that NumPy gives an empty list."""
    return bool((rows.ndim, rows.dtype) == (1, float))


def unless_empty(
    array: Any, usual: Callable[[], Any], empty: Callable[[], Any], may_try: bool = True
) -> Any:
    """What a function gives for a list of traced length, whose items are the rows of `array`.

    Of no items it raises, or gives another type. That is left out until a call meets it. If
    it `may_try`, `empty` adds nothing to the program, and is called to see which.
    """
    test, site = protocol.truth(protocol.operate("Eq", protocol.length(array), 0)), ownership.site()
    if type(test) is not Number or rooms.has_overflowed(site):
        return branches.branch(test, empty, usual, shown=False)
    try:
        if may_try:
            settings.warnings_of(empty)
    except Exception as error:
        exceptions.screen(error)
        failures.fail_if(test.tracer, error.with_traceback(None))
    else:
        what = "An array is made of a list that is empty, and so has no dtype or shape to give it."
        rooms.rule_out(test.tracer, site, refusal("ragged-list", what, ownership.here()))
    return usual()


def of_ragged(items: object, to: Conversion | None = None) -> Any:
    """`np.array(items)` for a list of traced length, as if it were not empty, or else None."""
    if not (type(items) is list and piles.is_ragged(items)):
        return None
    run = ListView(items).as_run()
    if run is None or type(run.item) is Union and not is_mixed(run.item):
        return _of_unlike(ListView(items).entries())
    if leaf_types.is_on_host(run.mask):
        return None
    rows = _stacked([Run(run.item, run.length)], (), leaf_types.on_device(run.mask), to)
    return None if rows is None else contents.holding(rows_there(run, rows), is_known=False)


@wide.allowed()
def _of_unlike(items: Sequence[Any]) -> Any:
    """`of_ragged`, for arrays of one type that are held in unlike ways, such as views."""
    entries, mask = [*map(lists.Entry, map(shadows.read, items))], lists.mask_of(items)
    parts = [_entry(Run(x.item, x.length) if x.stacked else x.item, (), None) for x in entries]
    if any(part is None or part.ndim < 2 for part in parts) or leaf_types.is_on_host(mask):
        return None
    if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
        return None
    rows = lax.concatenate(parts, 0)
    return contents.holding(rows_there(Run(None, len(rows), mask), rows), is_known=False)
