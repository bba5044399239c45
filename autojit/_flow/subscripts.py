"""Reading, writing and counting the items of any container."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autojit._context.ownership import here
from autojit._flow import (
    arithmetic,
    branches,
    calls,
    containers,
    faults,
    indexing,
    iterables,
    library,
    mutation,
    narrow,
    unions,
    values,
)
from autojit._report.errors import refusal
from autojit._state import device, forms, hooks, host, leaves, numbers, shadows, standins
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Union
from autojit._state.trace import UNBOUND, current, is_array, is_tracer


def item(obj: Any, key: Any) -> Any:
    cls = type(obj)
    if Union in (cls, type(key)):
        return unions.each_option(item, obj, key)
    if type(key) is Number and key.kind is float:
        arithmetic.require_one_type(key)
    if isinstance(obj, jax.Ref):
        return library.call(operator.getitem, (obj, key), {}, package="jax")
    parts = key if type(key) is tuple else (key,)
    if is_array(obj) and id(obj) in current().for_numpy:
        if list in map(type, parts):
            current().leave_to_numpy(obj)
        _check_as_numpy_does(parts, obj.shape)
        return narrow.viewed(indexing.element(obj, key), obj)
    if is_array(obj):
        return indexing.element(obj, key)
    if cls in (list, tuple) or (issubclass(cls, tuple) and cls.__getitem__ is tuple.__getitem__):
        return containers.item_of(obj, key)
    if cls in containers.DICTS:
        return containers.value_of(obj, key)
    if cls is indexing.Updater:
        return obj[key]
    if host.is_host(obj) or cls is range:
        on_device = any(is_array(part) or type(part) is Number for part in parts)
        if on_device and not leaves.is_leaf(obj):  # a range, or text
            return containers.item_of(tuple(host.pin(obj)), key)
        if on_device or (narrow.is_held_exactly(obj) and library.has_index(key)):
            array = device.array_input(obj) if cls is np.ndarray else numbers.to_device(obj)
            _check_as_numpy_does(parts, array.shape)
            return indexing.element(array, key)
        return library.call(operator.getitem, (obj, key), {}, package="numpy")
    if calls.is_rewritten(hooks.class_attribute(cls, "__getitem__")):
        return calls.special(obj, "__getitem__", key)
    if (type(key) is Number or is_tracer(key)) and isinstance(obj, Sequence):
        return containers.item_of(iterables.as_list(obj), key)
    return library.call(operator.getitem, (obj, key), {})


def _check_as_numpy_does(parts: tuple[Any, ...], shape: tuple[int, ...]) -> None:
    """NumPy raises for an index that is out of range, where JAX takes the nearest item."""
    axis = 0
    for at, part in enumerate(parts):
        if part is Ellipsis:
            axis = len(shape) - sum(later is not None for later in parts[at + 1 :])
            continue
        whole = numbers.kind_of_number(part) is int or (is_array(part) and part.dtype.kind in "iu")
        if whole and axis < len(shape):
            size = shape[axis]
            error = IndexError(f"index is out of bounds for axis {axis} with size {size}")
            index = part.astype(int) if is_array(part) else part
            for name, limit in ("GtE", size), ("Lt", -size):
                beyond = arithmetic.compare(name, index, limit)
                faults.raise_if(branches.truth(beyond.any() if is_array(part) else beyond), error)
        axis += part is not None


def set_item(obj: Any, key: Any, value: Any) -> None:
    """`obj[key] = value`, or `del obj[key]` if the value is UNBOUND."""
    cls, deleting = type(obj), value is UNBOUND
    if Union in (cls, type(key)):
        return unions.each_option(set_item, obj, key, value)  # type: ignore[no-any-return]
    if isinstance(obj, jax.Ref) and not deleting:
        library.call(operator.setitem, (obj, key, value), {}, package="jax")
        return None
    if is_array(obj):
        current().refuse("item-assignment", "This line assigns to an item of a JAX array.")
    if cls is Host and type(obj.expr.value) is np.ndarray and not deleting:
        return mutation.set_item(obj, key, value)
    library.will_change(obj)
    if (
        cls is list
        and type(key) is not slice
        and containers.is_traced_key(key)
        and type(key) is not Host
        and not deleting
    ):
        return calls.prelude("set_item")(obj, key, value)  # type: ignore[no-any-return]
    if cls in containers.DICTS and not deleting:
        if containers.is_chosen_key(key):
            what = "This line stores under a traced key that the dict does not have yet."
            stored = calls.prelude("store")(obj, key, value)
            return faults.raise_if(
                branches.negation(stored), refusal("needs-a-value", what, here())
            )
    if (cls is list or cls in containers.DICTS) and not deleting:
        if type(key) is not slice and containers.store_unseen(obj, key, value):
            return None
    if cls is list or cls in containers.DICTS:
        key = values.hashable(key)
        if cls is list:
            containers.opened(obj)
            value = (
                containers.opened(iterables.as_list(value))
                if type(key) is slice and not deleting
                else value
            )
        elif deleting and (record := shadows.record_of(obj)):
            record.count()
        return operator.delitem(obj, key) if deleting else operator.setitem(obj, key, value)
    method, args = ("__delitem__", (key,)) if deleting else ("__setitem__", (key, value))
    if cls is np.ndarray:
        if any(
            is_tracer(x) or type(x) is Number for x in forms.outline(args, standins.is_traced)[1]
        ):
            current().refuse("numpy-in-place", "A traced value is stored in a NumPy array.")
        return getattr(obj, method)(*values.whole(args))  # type: ignore[no-any-return]
    if hooks.class_attribute(cls, method) is UNBOUND:
        return operator.delitem(obj, key) if deleting else operator.setitem(obj, key, value)
    return calls.special(obj, method, *args)  # type: ignore[no-any-return]


def length(obj: Any) -> Any:
    cls = type(obj)
    if cls is Union:
        return unions.each_option(length, obj)
    if cls is list or cls in containers.DICTS:
        return containers.length(obj)
    if cls is Host and type(obj.expr.value) in (str, range):
        return host.compute("len({0})", obj)
    if cls is iterables.Range:
        return obj.length
    if is_array(obj) or cls in (Host, tuple, str, range, np.ndarray):
        return len(host.sample(obj))
    if calls.is_rewritten(hooks.class_attribute(cls, "__len__")):
        return calls.special(obj, "__len__")
    return library.call(len, (obj,), {})
