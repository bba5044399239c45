"""Reading, writing and counting the items of any container."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autojit._context.ownership import here
from autojit._control import exceptions, loading, truth
from autojit._host import callables, changes, class_hooks, library
from autojit._host.calls import uses
from autojit._ir import costs
from autojit._numpy import calls as numpy_calls
from autojit._numpy import contents, operands, overloaded
from autojit._objects import graphdefs, lists, piles, snapshots
from autojit._objects.adapters import TRACED_KEYS
from autojit._objects.lists import ListView
from autojit._private import flax
from autojit._python import indexing, preludes, variables
from autojit._python.structures import (
    containers,
    dicts,
    histories,
    keys,
    ragged,
    ranges,
    samples,
    sequences,
)
from autojit._report.errors import refusal
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import covers, host, key_orders, leaf_types, protocol, rooms, varying
from autojit._values.foreign import Known, is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import UNFOLLOWED, Buffer, NDArray
from autojit._values.numbers import Number
from autojit._values.unions import Union

_KEYED_BY_NUMBERS = list, tuple, dict, str, range, collections.deque


@protocol.item.plain
@protocol.item.of(Host, Number)
def _item(obj: Any, key: object) -> object:
    cls = type(obj)
    if is_array(obj) or cls is indexing.Updater:
        key = covers.as_index(key)
    if type(key) is Union and cls is not indexing.Updater:
        return protocol.each_option(protocol.item, obj, key)
    if is_foreign(key) and not (is_array(obj) or cls is indexing.Updater):
        if cls in (list, tuple):
            key = protocol.callee(operator.index)(key)
        elif type(key) is not Known and not current().is_users(cls):
            return uses.function(operator.getitem, obj, key)
    if cls is Number:
        return obj.kind()[0]  # Python's own TypeError.
    if isinstance(obj, jax.Ref):
        return library.call(operator.getitem, (obj, key), {}, package="jax")
    parts = key if type(key) is tuple else (key,)
    if is_array(obj):
        return indexing.element(obj, key)
    if type(array := contents.as_array(obj)) is NDArray:
        return protocol.item(array, key)
    if cls in TRACED_KEYS:
        return dicts.value_of(obj, key)
    if issubclass(cls, _KEYED_BY_NUMBERS) and not current().is_users(cls):
        key = keys.as_key(key)
    if type(key) is int and key < 0 and (cls is not list or ListView(obj).has_runs):
        if history := histories.of(obj):  # A plain list's own slots do as well.
            history.require(key)
            return protocol.item(history.window(key, None), key)
    if (found := samples.item(obj, key)) is not UNBOUND:
        return found
    if cls is collections.deque and ragged.is_needed(obj):
        return ragged.item(obj, key)
    if cls in (list, tuple) or (issubclass(cls, tuple) and cls.__getitem__ is tuple.__getitem__):
        return sequences.item_of(obj, key)
    if cls is indexing.Updater:
        return obj[key]
    if obj is np.r_ or obj is np.c_:
        return overloaded.joined(obj, parts)
    if host.is_host(obj) or cls is range:
        on_device = any(contents.place_of(part) is contents.Place.DEVICE for part in parts)
        is_one = len(parts) == 1 and not (
            host.is_numpy(host.sample(obj))
            and contents.is_array_like(key)
            and np.ndim(contents.sample(key)) > 0
        )
        is_long = host.is_numpy(like := host.sample(obj)) and like.size > costs.COMPARED_ITEMS
        if on_device and is_one and not (is_long or leaf_types.is_leaf(obj)):  # a range, or text
            return sequences.item_of(tuple(host.pin(obj)), keys.as_key(key))
        return numpy_calls.apply(operator.getitem, (obj, operands.readied(key)), {})
    if callables.is_rewritten(class_hooks.class_attribute(cls, "__getitem__")):
        return class_hooks.special(obj, "__getitem__", key)
    if (type(key) is Number or is_tracer(key)) and isinstance(obj, Sequence):
        return protocol.item(protocol.as_list(obj), key)
    return library.call(operator.getitem, (obj, key), {})


@protocol.set_item.plain
@protocol.set_item.of(Host, Number)
def _set_item(obj: Any, key: object, value: object) -> None:
    """`obj[key] = value`, or `del obj[key]` if the value is UNBOUND."""
    cls, deleting = type(obj), value is UNBOUND
    if type(key) is Union:
        protocol.each_option(protocol.set_item, obj, key, value)
        return
    if isinstance(obj, jax.Ref) and not deleting:
        library.call(operator.setitem, (obj, key, value), {}, package="jax")
        return
    if is_array(obj):
        current().refuse("item-assignment", "This line assigns to an item of a JAX array.")
    changes.will_change(obj)
    if cls is list or cls in TRACED_KEYS:
        key = keys.as_key(key)
    if cls in (list, collections.deque) and type(key) is not slice and ragged.is_needed(obj):
        if deleting:
            ragged.pop(obj, key, name="list assignment")
        else:
            ragged.set_item(obj, key, value)
    elif cls is list:
        _set_in_list(obj, key, value)
    elif cls in TRACED_KEYS:
        _set_in_dict(obj, key, value)
    else:
        _set_in_object(obj, key, value)


def _set_in_list(items: list[Any], key: object, value: Any) -> None:
    if value is not UNBOUND and type(key) is not slice:
        if keys.is_traced(key) and ragged.store_in_column(items, key, value):
            return
        if keys.is_traced(key) and type(key) is not Host:
            preludes.load("set_item")(items, key, value)
            return
        if keys.store_unseen(items, key, value):
            return
    if value is UNBOUND and type(key) is slice and key.step is None and piles.is_ragged(items):
        return containers.replace(items, ragged.without(items, key))
    index = variables.hashable(key)
    if value is not UNBOUND and type(index) is slice and index == slice(None):
        return containers.replace(items, protocol.as_list(value))
    lists.opened(items)
    if value is UNBOUND:
        del items[index]
    else:
        items[index] = lists.opened(protocol.as_list(value)) if type(index) is slice else value


def _set_in_dict(mapping: dict[object, object], key: object, value: object) -> None:
    if value is UNBOUND:
        containers.shallow("pop", mapping, key, *[None] * (type(mapping) is collections.Counter))
    elif keys.is_chosen(key):
        _set_chosen(mapping, key, value)
    elif type(key) is slice or not keys.store_unseen(mapping, key, value):
        key = keys.to_change(mapping, key)
        key_orders.will_store(mapping, key)
        mapping[key] = value


def _set_chosen(mapping: dict[object, object], key: object, value: object) -> None:
    """Store under a key that an array decides. For a new one, the host has to have the dict."""
    what = "This line stores under a traced key that the dict does not have yet."
    source = snapshots.source_of(mapping)
    may_move = source is not None and current().is_eager()
    if not mapping or (may_move and rooms.has_overflowed(source)):
        keys.or_on_host(mapping, current().refuse, "needs-a-value", what)
    is_new = truth.negation(preludes.load("store")(mapping, key, value))
    error = refusal("needs-a-value", what, here())
    exceptions.raise_if(is_new, rooms.for_rare_case(source, error) if may_move else error)


def _set_in_object(obj: Any, key: object, value: object) -> None:
    if key is ... and flax.is_nnx_variable(type(obj)) and not varying.is_jax(value):
        key = (...,)  # For `...` it would keep the array that it is given for the value.
    method, args = ("__delitem__", (key,)) if value is UNBOUND else ("__setitem__", (key, value))
    if type(obj) is np.ndarray:
        leaves = graphdefs.outline(args, leaf_types.is_traced)[1]
        if any(is_tracer(snapshots.array_of(leaf)) for leaf in leaves):
            what = "A traced value is stored in a library's NumPy array, or in one of objects."
            current().refuse("numpy-in-place", what)
        stored = graphdefs.outline(
            value if obj.dtype == object else (), lambda x: type(x) is Buffer
        )
        for buffer in stored[1]:  # The item is a copy, where NumPy has the array itself.
            buffer.locked = UNFOLLOWED
        getattr(obj, method)(*loading.whole(args))
    elif class_hooks.class_attribute(type(obj), method) is UNBOUND:
        getattr(operator, method)(obj, *args)  # Python's own TypeError.
    else:
        keys.or_on_host(obj, class_hooks.special, obj, method, *args)


@protocol.length.plain
@protocol.length.of(Host, Number)
def _length(obj: Any) -> object:
    cls = type(obj)
    if (cls is not list or ListView(obj).has_runs) and (history := histories.of(obj)):
        return history.length()
    if cls is list or cls in TRACED_KEYS or (cls is collections.deque and ListView(obj).has_runs):
        return containers.length(obj)
    if cls is Host and isinstance(obj.expr.value, str | range | np.flexible):
        return host.compute("len({0})", obj)
    if cls is Number:
        return len(obj.kind())  # Python's own TypeError.
    if cls is ranges.Range:
        return obj.length
    if varying.is_symbolic(obj):  # A derivative rule is given it.
        return obj.shape[0]
    if is_array(obj) or cls in (Host, tuple, str, range, np.ndarray):
        return len(host.sample(obj))
    if callables.is_rewritten(class_hooks.class_attribute(cls, "__len__")):
        return protocol.callee(operator.index)(class_hooks.special(obj, "__len__"))
    return library.call(len, (obj,), {})
