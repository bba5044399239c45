"""`sorted` and its kin, and `bisect`, where an array decides the order or the number of items."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp

from autojit._context.ownership import here
from autojit._control import branches, loading, truth
from autojit._host import library
from autojit._host.calls import uses
from autojit._ir import casts, wide
from autojit._numpy import contents
from autojit._objects import lists, piles
from autojit._objects.lists import ListView
from autojit._python import preludes
from autojit._python.numeric import conversions
from autojit._python.structures import containers
from autojit._report.errors import refusal
from autojit._values import covers, failures, host, leaf_types, overloads, protocol, sizes
from autojit._values.foreign import is_foreign
from autojit._values.overloads import overload
from autojit._values.stacked import Column, Run
from autojit._values.unions import Union, is_mixed


@overload(sorted)
def _sorted(
    fn: Callable[..., Any], items: object, /, *, key: object = None, reverse: object = False
) -> Any:
    items, reverse = protocol.as_list(items), truth.decide(reverse)
    if key is None and any(map(is_foreign, items)):
        return uses.needed(uses.function(fn, items, reverse=reverse))
    keys = items if key is None else preludes.load("collect")(preludes.load("mapped")(key, items))
    view = ListView(keys)
    if piles.is_ragged(keys):
        run: Run | None = piles.made_of([*view.entries()])
    else:
        run = view.as_run() if len(keys) > 1 or view.has_runs else None
    parts = [*map(uses.needed, _compared(run.item))] if run else []
    mixed, parts = [part for part in parts if is_mixed(part)], [*map(covers.cover, parts)]
    columns = [part for part in parts if type(part) is Column]
    flat = all(map(leaf_types.is_leaf, parts)) and all(map(_is_of_scalars, columns))
    if run and run.span and type(run.item) in (int, float):  # All the keys are one number.
        return ListView(items).copy()
    if not flat or all(map(leaf_types.is_on_host, columns)):
        keys = loading.whole(list(lists.opened(keys)))
        order = fn(range(len(keys)), key=keys.__getitem__, reverse=reverse)
        return [*map(lists.opened(items).__getitem__, order)]
    assert run
    for union in mixed:
        _refuse_false_ties(union)
    start, count = run.span or (0, run.length)
    arrays = [*map(leaf_types.on_device, reversed(columns))]
    if run.span:  # The rows that are no items come last.
        places = jnp.arange(run.length) - sizes.position(start)
        is_item = (places >= 0) & (places < sizes.position(count))
        with wide.enabled():
            arrays = [jnp.where(is_item, array, jnp.zeros_like(array)) for array in arrays]
        arrays.append(is_item if reverse else ~is_item)
    for array in (array for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)):
        what = "A NaN is sorted here, and where Python puts it depends on its algorithm."
        failures.fail_if(jax.lax.ne(array, array).any(), refusal("needs-a-value", what, here()))
    with wide.enabled():
        order = jnp.lexsort([jax.lax.stop_gradient(a)[:: -1 if reverse else 1] for a in arrays])
    order = casts.cast(order, casts.dtype_of(int), False)
    order = len(order) - 1 - order[::-1] if reverse else order
    if run.span:
        return preludes.load("first_picked")(items, order - sizes.position(start))
    return preludes.load("picked")(items, order)


def _compared(key: Any) -> list[Any]:
    """The parts of a key in the order that Python compares them, with nested tuples opened."""
    cls = type(key)
    is_tuple = issubclass(cls, tuple) and (cls.__lt__, cls.__eq__) == (tuple.__lt__, tuple.__eq__)
    return [part for item in key for part in _compared(item)] if is_tuple else [key]


def _refuse_false_ties(keys: Union) -> None:
    """Refuse where Python numbers differ, and are equal in the dtype of the arrays among them."""
    dtype = leaf_types.on_device(covers.cover(keys)).dtype
    tags = leaf_types.on_device(keys.tag)
    with wide.enabled():
        exact, lost = jnp.full(tags.shape, jnp.nan), jnp.zeros(tags.shape, int)  # to float64
        for tag, option in keys.options.items():
            if type(option) is Column and option.python in (int, float):
                own = jax.lax.stop_gradient(leaf_types.on_device(option))
                exact = jnp.where(tags == tag, own.astype(float), exact)
                if option.python is int:
                    lost = jnp.where(tags == tag, own - exact.astype(own.dtype), lost)
        exact, lost = jax.lax.sort((exact, lost), num_keys=2)
        differ, rounded = (exact[:-1] < exact[1:]) | (lost[:-1] != lost[1:]), exact.astype(dtype)
        ties = (differ & (rounded[:-1] == rounded[1:])).any()
    what = f"Python numbers are sorted as {dtype}, which cannot tell two of them apart."
    failures.fail_if(ties, refusal("needs-a-value", what, here()))


@overload(heapq.nlargest, heapq.nsmallest)
def _first_in_order(
    fn: Callable[..., object], n: int, iterable: object, key: object = None
) -> object:
    """The start of a sort. The host still uses a heap, which puts a NaN in another place."""
    if (count := operator.index(n)) <= 0:
        return []

    def on_host(items: object, key: object = None, **_: object) -> object:
        return fn(count, items, key=key)

    return protocol.item(
        _sorted(on_host, iterable, key=key, reverse=fn is heapq.nlargest), slice(count)
    )


@overload(collections.Counter.most_common)
def _most_common(_: object, counter: object, n: int | None = None) -> object:
    pairs, count = protocol.callee(protocol.attribute(counter, "items"))(), operator.itemgetter(1)
    if n is None:
        return _sorted(sorted, pairs, key=count, reverse=True)
    return _first_in_order(heapq.nlargest, n, pairs, count)


def _is_of_scalars(column: Column) -> bool:
    aval = leaf_types.type_of(column).aval
    return aval is not None and aval.ndim == 1 and aval.dtype.kind != "c"


def _sort(items: list[Any], /, **options: object) -> None:
    containers.replace(items, _sorted(sorted, items, **options))


overloads.METHODS[list, "sort"] = _sort


def _is_the_devices(value: object) -> bool:
    """Whether only the program knows a number, an array or any item of a list."""
    if type(value) is list:
        return any(map(conversions.is_traced, lists.opened(value)))
    return conversions.is_traced(value) or contents.place_of(value) is contents.Place.DEVICE


@overload(bisect.bisect_left, bisect.bisect_right)
def _bisect(fn: Callable[..., int], *args: object, **kwargs: object) -> object:
    """Python's binary search, as one branch for each halving."""
    if not kwargs and len(args) == 2 and type(args[0]) is list and piles.is_ragged(args[0]):
        return preludes.load("place_among")(*args, fn is bisect.bisect_right)
    if kwargs or len(args) != 2 or not any(map(_is_the_devices, args)):
        return library.call(fn, args, kwargs)
    items, wanted = lists.opened(args[0]) if type(args[0]) is list else args[0], args[1]

    def halved(low: object, high: object) -> object:
        middle = protocol.operate("FloorDiv", protocol.operate("Add", low, high), 2)
        item, upper = protocol.item(items, middle), protocol.operate("Add", middle, 1)
        if fn is bisect.bisect_left:
            return branches.branch(
                protocol.truth(protocol.operate("Lt", item, wanted)),
                lambda: (upper, high),
                lambda: (low, middle),
            )
        return branches.branch(
            protocol.truth(protocol.operate("Lt", wanted, item)),
            lambda: (low, middle),
            lambda: (upper, high),
        )

    span = 0, host.pin(protocol.length(items))
    for _ in range(span[1].bit_length()):
        is_open = protocol.truth(protocol.operate("Lt", *span))
        span = branches.branch(
            is_open, functools.partial(halved, *span), functools.partial(tuple, span)
        )
    return span[0]
