"""JAX arrays whose sizes vary: their operators and attributes, and the functions that make them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit import _private
from autojit._control import truth
from autojit._host import library
from autojit._host.callables import Method
from autojit._host.convert import ArgumentConverter
from autojit._numpy import contents, distinct
from autojit._python import indexing, operators, preludes
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, protocol, questions, sizes, varying
from autojit._values.overloads import overload
from autojit._values.varying import VaryingArray

protocol.python_type.of(VaryingArray)(lambda _: _private.ARRAY)
protocol.length.of(VaryingArray)(lambda array: array.counts[0])
protocol.item.of(VaryingArray)(indexing.element)
protocol.operate.of(VaryingArray)(operators.on_varying)


@protocol.for_library.of(VaryingArray)
def _for_library(array: VaryingArray, converter: ArgumentConverter, _: bool) -> Any:
    if converter.mode.moves or converter.mode.arrays == "keep":
        converter.guessed = True
        return array
    return converter.sized(varying.symbolic(array))


@protocol.iterate.of(VaryingArray, varying.VaryingNDArray)
def _iterate(array: varying.VaryingArray | varying.VaryingNDArray) -> Iterator[Any]:
    """The rows of an array, as for `x, y = points.T`, if it is only their length that varies."""
    if array.spans[0]:
        array.needs_value()
    return (protocol.item(array, at) for at in range(array.room[0]))


@protocol.set_item.of(VaryingArray)
def _set_item(*_: object) -> None:
    current().refuse("item-assignment", "This line assigns to an item of a JAX array.")


@protocol.attribute.of(VaryingArray)
def _attribute(array: VaryingArray, name: str, _: object = UNBOUND) -> Any:
    if name in _OWN:
        return _OWN[name](array)
    if not hasattr(_private.ARRAY, name):
        raise AttributeError(f"{_private.ARRAY.__name__!r} object has no attribute {name!r}")
    if callable(getattr(_private.ARRAY, name)):
        return Method(_method, array, name)
    return library.call(getattr, (array, name), {}, "jax")


def _method(array: object, name: str, /, *args: object, **kwargs: object) -> Any:
    return library.call(library.method, (array, name, *args), kwargs, "jax")


_OWN: dict[str, Callable[[Any], Any]] = {
    "__class__": lambda _: _private.ARRAY,
    "shape": lambda array: array.counts,
    "ndim": lambda array: len(array.spans),
    "size": lambda array: sizes.count_of(math.prod(array.dims)),
    "nbytes": lambda array: sizes.count_of(math.prod(array.dims) * array.aval.dtype.itemsize),
    "dtype": lambda array: array.aval.dtype,
    "itemsize": lambda array: array.aval.dtype.itemsize,
    "weak_type": lambda array: array.aval.weak_type,
    "at": indexing.Updater,
    "tolist": lambda array: Method(preludes.load("listed"), array),
    "block_until_ready": lambda array: Method(lambda: array),
    "nonzero": lambda array: Method(protocol.callee(jnp.nonzero), array),
}


def _is_traced(value: object) -> bool:
    is_numpy = value.__class__ is np.ndarray and contents.place_of(value) > contents.Place.HOST
    return is_tracer(value) or type(value) is VaryingArray or is_numpy


def _flags(array: Any) -> Any:
    is_mask = varying.is_jax(array) and array.dtype == bool
    return array if is_mask else library.call(jnp.not_equal, (array, 0), {})


@overload(jnp.nonzero, jnp.where, jnp.flatnonzero, jnp.argwhere)
def _find(fn: Callable[..., Any], *args: Any, **kwargs: object) -> Any:
    if len(args) != 1 or kwargs or not _is_traced(args[0]) or not args[0].ndim:
        return library.call(fn, args, kwargs)
    mask = _flags(args[0])
    mask = library.call(jnp.ravel, (mask,), {}) if fn is jnp.flatnonzero else mask
    found = tuple(map(varying.wrap, distinct.nonzero(mask)))
    if fn is jnp.argwhere:
        return library.call(jnp.stack, (found, 1), {})
    return found[0] if fn is jnp.flatnonzero else found


@overload(jnp.extract, jnp.compress)
def _extract(fn: Callable[..., Any], *args: Any, **kwargs: object) -> Any:
    axis = host.pin(kwargs.get("axis", args[2] if args[2:] else None))
    if len(args) < 2 or kwargs.keys() - {"axis"} or not _is_traced(args[0]):
        return library.call(fn, args, kwargs)
    mask, array = (library.call(jnp.ravel, (x,), {}) for x in args[:2])
    if axis is not None:
        array = library.call(jnp.asarray, (args[1],), {})
    lead = (slice(None),) * ((axis or 0) % array.ndim)
    array = protocol.item(array, (*lead, slice(protocol.length(mask))))  # The mask may be shorter.
    return protocol.item(array, (*lead, _flags(mask)))


@overload(jnp.unique)
def _unique(fn: Callable[..., Any], *args: Any, **kwargs: object) -> Any:
    names = distinct.UNIQUE_PARAMETERS
    given = dict(zip(names, args, strict=False)) | kwargs
    if args[4:] or not given.keys() <= {*names} or not _is_traced(array := given.get("ar")):
        return library.call(fn, args, kwargs)
    wanted, operation = (
        [truth.decide(given.get(name, False)) for name in names[1:]],
        questions.Operation("unique"),
    )
    array = varying.symbolic(library.call(jnp.asarray, (array,), {}))
    with operation.running():  # Eager JAX takes the values out of any derivative.
        found = tuple(map(varying.wrap, distinct.unique(jax.lax.stop_gradient(array), wanted)))
    operation.settle((), (), questions.checked_already)
    return found if any(wanted) else found[0]


@overload(jnp.array_equal)
def _array_equal(fn: Callable[..., Any], *args: Any, **kwargs: object) -> Any:
    if kwargs or len(args) != 2 or not any(map(varying.is_varying, args)):
        return library.call(fn, args, kwargs)
    return distinct.are_equal(*(varying.symbolic(library.call(jnp.asarray, [x], {})) for x in args))


@overload(jnp.roll)
def _roll(fn: Callable[..., Any], *args: Any, **kwargs: object) -> Any:
    if args[1:] and varying.is_varying(args[0]):  # JAX divides a fixed shift by the size.
        args = args[0], library.call(jnp.asarray, args[1:2], {}), *args[2:]
    return library.call(fn, args, kwargs)
