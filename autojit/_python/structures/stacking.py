"""`jnp.array`, `jnp.stack` and the like, on a list whose items a loop has left stacked."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context import ownership
from autojit._control import branches
from autojit._host import library
from autojit._host.calls import schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._ir import casts
from autojit._numpy import operands
from autojit._objects import graphdefs, lists, shadows
from autojit._objects.lists import ListView
from autojit._values import covers, host, leaf_types, numbers, protocol, rooms, stacked, varying
from autojit._values.foreign import is_foreign
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number
from autojit._values.overloads import overload
from autojit._values.stacked import Column, Run
from autojit._values.unions import Union, is_mixed


def _stacked(items: Sequence[object], dtype: Any) -> Any:
    """What `jnp.array(items)` holds, for a list with runs in it, or None if they are unlike."""
    run = ListView(items).as_run()
    if run is None or run.mask is not None and leaf_types.is_on_host(run.mask):
        return None
    parts = graphdefs.outline(run.item, lambda x: type(x) is Union or leaf_types.is_leaf(x))[1]
    mask = None if run.mask is None else leaf_types.on_device(run.mask)
    if dtype is None and (unions := [*filter(is_mixed, parts)]):
        firm = [leaf_types.type_of(x) for x in parts if type(x) is not Union]
        others = [each.python if each.is_number else each.aval for each in firm]
        covers.require_widest(unions, others, mask)
    array = _item_array(run.item, (run.length,), dtype, mask)
    return (
        array
        if array is None or run.mask is None
        else varying.wrap(operands.rows_there(run, array))
    )


def _item_array(item: object, lead: tuple[int, ...], dtype: Any, mask: Any = None) -> Any:
    """An item of a run as one array with the leading axes `lead`, or None if that cannot be."""
    if lead and type(item) in (list, tuple, Run) and lists.is_shared(item):
        array = _item_array(item, (), dtype)
        return None if array is None else jax.lax.broadcast(array, lead)
    if type(item) is Run:  # An inner run has an axis of its own.
        return _item_array(item.item, (*lead, item.length), dtype, mask)
    item = covers.cover(item)
    if type(item) is Column:
        array = leaf_types.on_device(item)
        if item.python is None:
            return array if dtype is None else casts.cast(array, casts.dtype_of(dtype), False)
        if dtype is None and item.python in host.NUMBERS:
            return numbers.narrow(array)
        return numbers.as_dtype(array, array.dtype if dtype is None else dtype, mask)
    if type(item) is NDArray:
        array = operands.item_array(item, lead)
        return casts.cast(array, casts.dtype_of(array.dtype if dtype is None else dtype), False)
    if leaf_types.is_leaf(item):
        return jax.lax.broadcast(protocol.to_device(item), lead)
    if type(item) not in (list, tuple) or not item or any(map(stacked.is_ragged, item)):
        return None
    parts = [_item_array(entry, lead, dtype, mask) for entry in item]
    if any(part is None for part in parts):
        return None
    axis = len(lead)
    return jnp.concatenate(
        [
            p if type(x) is Run else jnp.expand_dims(p, axis)
            for x, p in zip(item, parts, strict=True)
        ],
        axis,
    )


def _joined(fn: Any, array: Any, rest: Sequence[object], kwargs: dict[str, Any]) -> Any:
    """`fn` of the rows of an array."""
    if fn in (jnp.array, jnp.asarray):
        strong = {} if rest or kwargs.get("dtype") is not None else {"dtype": array.dtype}
        return library.call(fn, (array, *rest), kwargs | strong)
    if fn is jnp.stack and not kwargs.keys() <= {"axis"} or fn is jnp.vstack and (rest or kwargs):
        return library.call(fn, (array, *rest), kwargs)
    if fn is jnp.stack:
        axis = host.pin(rest[0] if rest else kwargs.get("axis", 0))
        return library.call(jnp.moveaxis, (array, 0, axis), {})
    if fn is jnp.concatenate or array.ndim > 2:
        return library.call(jnp.concatenate, (array, *rest), kwargs)
    return array if array.ndim == 2 else protocol.item(array, (slice(None), None))


def _on_host(fn: Callable[..., jax.Array], /, *args: object, **kwargs: object) -> object:
    """An array of the host's items. As NumPy's, it may have any length in one program."""
    array = fn(*args, **kwargs)
    return np.array(array) if array.dtype.kind in "biufc" else array


def _as_numbers(items: Any) -> tuple[list[Any], jax.Array] | None:
    """For a list in which tests choose between arrays and narrower numbers: the list of numbers.

    With it comes the test that the list has nothing else. None for any other list.
    """
    run = ListView(items).as_run() if ListView(items).has_runs else None
    parts = [run.item] if run else [*map(shadows.read, items)]
    unions = [x for x in parts if is_mixed(x) and len(x.options) == 2]
    others = [x.__class__ for x in parts if numbers.is_number(x)]
    if len(unions) + len(others) < len(parts) or all(covers.is_absorbed(x, others) for x in unions):
        return None
    own = [x.options[min(x.options)] if type(x) is Union else x for x in parts]
    mask = None if not run or run.mask is None else leaf_types.on_device(run.mask)
    as_list = lists.tracked([Run(own[0], run.length, run.mask, span=run.span)]) if run else own
    return as_list, covers.has_no_cover(unions, mask)


@overload(jnp.array, jnp.asarray, jnp.stack, jnp.concatenate, jnp.vstack)
def _array(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    """A list of numbers alone has another dtype, which is left out until a call has one."""
    usual = functools.partial(_of_items, fn, *args, **kwargs)
    is_listed = len(args) == 1 and type(args[0]) in (list, tuple) and not kwargs
    if not (is_listed and (found := _as_numbers(args[0])) and rooms.can_grow()):
        return usual()
    if rooms.has_overflowed(site := (ownership.site(), "numbers")):
        narrower = functools.partial(_of_items, fn, found[0])
        return branches.branch(Number(found[1], bool), narrower, usual, shown=False)
    rooms.rule_out(found[1], site, covers.depends_on_test())
    return usual()


def _of_items(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    items: Any = args[0] if args else None
    if is_foreign(items) and issubclass(protocol.python_type(items), Sequence):
        request = Request(_on_host, (fn, *args), kwargs, Kind.UNTRACEABLE, fn.__name__)
        return library.call(jnp.asarray, (uses.needed(schedule.call(request)),), {})
    if type(items) is collections.deque and ListView(items).has_runs:
        items = protocol.as_list(items)
        args = items, *args[1:]
    if type(items) in (list, tuple) and (
        ListView(items).has_runs or any(ListView(x).has_runs for x in items)
    ):
        takes_lists = fn in (jnp.array, jnp.asarray)
        dtype = args[1] if takes_lists and args[1:] else kwargs.get("dtype")
        entries = (x.item if type(x) is Run else x for x in ListView(items).entries())
        is_invalid = not takes_lists and any(type(x) in (list, tuple) for x in entries)
        array = None if is_invalid else _stacked(items, dtype)
        if array is not None:
            joined = functools.partial(_joined, fn, array, args[1:], kwargs)
            is_like_none = takes_lists and (array.ndim, array.dtype) == (
                1,
                casts.dtype_of(float),
            )
            if varying.is_varying(array) and not is_like_none:
                return operands.unless_empty(
                    array, joined, functools.partial(library.call, fn, ([], *args[1:]), kwargs)
                )
            return joined()
    return library.call(fn, args, kwargs)
