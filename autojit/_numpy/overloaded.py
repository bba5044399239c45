"""The functions of NumPy's that are written in terms of others, or that ask the array itself."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._control import exceptions
from autojit._host import callables, library
from autojit._numpy import contents, operands
from autojit._numpy.calls import apply, call
from autojit._numpy.contents import Place
from autojit._numpy.index_errors import out_of_bounds
from autojit._trace.arrays import is_array
from autojit._values import host, protocol, sizes, varying
from autojit._values.ndarrays import NDArray
from autojit._values.overloads import overload


@overload(np.empty, np.empty_like)
def _blank(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Zeros, which unlike whatever was in memory take no room in the program."""
    dtype = host.sample(kwargs.get("dtype", [*args, None, None][1]))
    is_numeric = not protocol.is_stand_in(dtype) and np.dtype(dtype).kind in "biufc"
    first = [kwargs.pop("prototype")] if "prototype" in kwargs else []
    zeros = np.zeros if fn is np.empty else np.zeros_like
    return library.call(zeros if is_numeric else fn, (*first, *args), kwargs)


@overload(np.fromiter)
def _from_iterator(fn: Callable[..., object], *args: Any, **kwargs: Any) -> object:
    """An array of numbers, from a list that a compiled loop can fill."""
    given = dict(zip(("iter", "dtype", "count"), args, strict=False)) | kwargs
    dtype = given.get("dtype")
    if (
        given.keys() != {"iter", "dtype"}
        or protocol.is_stand_in(dtype)
        or np.dtype(dtype).kind not in "biufc"
    ):
        return library.call(fn, args, kwargs)
    array = library.call(np.array, (protocol.as_list(given["iter"]), np.dtype(dtype)), {})
    if len(protocol.attribute(array, "shape")) != 1:
        raise ValueError("setting an array element with a sequence.")
    return array


@overload(np.nonzero, np.argwhere)
def _search(fn: Callable[..., object], a: object) -> object:
    """These ask the array itself, so one of JAX's gives JAX's integers."""
    if not (varying.is_jax(a) and protocol.attribute(a, "ndim")):
        return library.call(fn, (a,), {})
    found = protocol.callee(getattr(jnp, fn.__name__))(a)
    return library.call(np.array, (found,), {}) if fn is np.argwhere else found


@overload(np.compress)
def _compress(
    fn: Callable[..., object], condition: object, a: object, *args: object, **kwargs: object
) -> object:
    """NumPy asks the array itself, so one of JAX's stays JAX's."""
    if varying.is_jax(a) and type(condition) not in (list, tuple):  # JAX rejects those.
        mask = library.call(jnp.asarray, (condition,), {})
        return protocol.callee(jnp.compress)(mask, a, *args, **kwargs)
    return library.call(fn, (condition, a, *args), kwargs)


@overload(jnp.reshape)
def _reshape(fn: Callable[..., object], a: object, *args: object, **kwargs: object) -> object:
    """JAX asks the array itself, so one of NumPy's stays NumPy's."""
    is_numpys = type(a) in (NDArray, varying.VaryingNDArray) and "out_sharding" not in kwargs
    return library.call(np.reshape if is_numpys else fn, (a, *args), kwargs)


@overload(np.delete)
def _delete(fn: Callable[..., object], arr: object, obj: Any, axis: object = None) -> object:
    """An array less the row at a traced index, as a gather. A loop may then shrink it."""
    is_plain = type(arr) in (NDArray, varying.VaryingNDArray) and sizes.is_traced_integer(obj)
    like = contents.sample(arr) if is_plain else np.empty(())
    along: Any = 0 if axis is None and like.ndim == 1 else axis
    if type(along) is not int or not -like.ndim <= along < like.ndim or like.flags.fnc:
        return library.call(fn, (arr, obj, axis), {})
    along %= like.ndim
    count, index = protocol.attribute(arr, "shape")[along], sizes.integer(obj)
    at = exceptions.checked_index(index, count, lambda: out_of_bounds(index, along, count))
    rows = call(np.arange, (sizes.calculate("Max", sizes.calculate("Sub", count, 1), 0),), {})
    rows = protocol.operate("Add", rows, protocol.operate("GtE", rows, at))
    return call(np.ascontiguousarray, (protocol.item(arr, (*[slice(None)] * along, rows)),), {})


@overload(np.ndindex)
def _ndindex(_: object, *shape: Any) -> object:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return protocol.callee(itertools.product)(*map(protocol.callee(range), sizes))


@overload(np.ndenumerate)
def _ndenumerate(_: object, arr: object) -> object:
    array = library.call(np.asarray, (arr,), {})
    pair = callables.Method(lambda index: (index, protocol.item(array, index)))
    return protocol.callee(map)(pair, _ndindex(None, protocol.attribute(array, "shape")))


@overload(np.shares_memory, np.may_share_memory)
def _shares_memory(fn: Callable[..., object], *args: Any, **kwargs: object) -> object:
    arrays = [x.padded if type(x) is varying.VaryingNDArray else x for x in args[:2]]
    if [*map(type, arrays)] != [NDArray, NDArray]:
        return library.call(fn, args, kwargs)
    if overlaps := contents.overlap(fn, *arrays):  # The parts that are there may not.
        for array in filter(varying.is_varying, args[:2]):
            array.needs_value()
    return overlaps


def joined(index: Any, parts: tuple[object, ...]) -> Any:
    """`np.r_[parts]` or `np.c_[parts]`. With a directive or a slice, all must be known."""
    parts = operands.readied(parts)
    is_numeric = slice not in map(type, parts) and all(
        map(contents.is_array_like, operands.leaves(parts))
    )
    samples: list[Any] = [operands.mapped(contents.sample, x) for x in parts if is_numeric]
    if not samples or (index is np.c_ and any(np.ndim(x) > 2 for x in samples)):
        return library.call(operator.getitem, (index, parts), {})
    dtype = np.result_type(*(x if type(x) in host.NUMBERS else np.asarray(x) for x in samples))
    arrays = [call(np.array, (part, dtype), {"ndmin": 1}) for part in parts]
    return call(np.concatenate if index is np.r_ else np.column_stack, (arrays,), {})


@overload(np.ix_)
def _mesh(fn: Callable[..., object], *args: object) -> object:
    """`np.ix_`, by operations that also take a mask or indices whose count varies."""
    if operands.place_of(operands.readied(args)) <= Place.HOST:
        return library.call(fn, args, {})

    def along(axis: int, given: object) -> object:
        is_empty = type(given) in (list, tuple) and not protocol.length(given)
        array = library.call(np.asarray, (given, np.intp if is_empty else None), {})
        fn(sample := contents.sample(array))  # NumPy's own error.
        array = apply(np.flatnonzero, (array,), {}) if sample.dtype == bool else array
        return protocol.item(array, (*[None] * axis, slice(None), *[None] * (len(args) - axis - 1)))

    return tuple(itertools.starmap(along, enumerate(operands.readied(args))))


@overload(jax.device_get)
def _device_get(_: object, tree: object) -> object:
    def fetched(leaf: object) -> object:
        is_scalar = issubclass(protocol.python_type(leaf), np.generic)
        is_jax = contents.is_array_like(leaf) and is_array(leaf)
        return apply(np.asarray, (leaf,), {}) if is_jax or is_scalar else leaf

    return library.call(jax.tree.map, (callables.Method(fetched), tree), {})
