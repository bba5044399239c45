"""Index arrays by what is not known yet: a plain window, wherever it has one width and fits."""

from __future__ import annotations

import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autojit._host import library
from autojit._ir import casts, slicing
from autojit._python import varying_keys
from autojit._trace.arrays import is_array
from autojit._values import covers, host, numbers, protocol, spans, varying
from autojit._values.unions import Union


class _Window:
    """A key made of integers and fixed-width slices, as starts and sizes."""

    def __init__(self) -> None:
        self.starts: list[Any] = []
        self.sizes: list[int] = []
        self.dropped: list[int] = []

    def add(self, part: object, size: int) -> bool:
        """Add the key's part for the next axis. The result says whether it fits a window."""
        if type(part) is slice:
            start, width = spans.span(part, size) if part.step is None else (0, 0)
            self.starts.append(start)
            self.sizes.append(width)
            return width > 0
        if numbers.kind_of_number(part) is not int:
            return False
        part = part + size if type(part) is int and part < 0 else part
        bounds = numbers.bounds_of(part)
        self.dropped.append(len(self.starts))
        self.starts.append(part)
        self.sizes.append(1)
        return bounds is not None and bounds[0] >= 0 and bounds[1] < size

    @property
    def on_device(self) -> list[Any]:
        """The starts, as JAX takes them."""
        return [*map(protocol.to_device, self.starts)]

    def of(self, array: jax.Array) -> jax.Array:
        """The window's part of `array`."""
        return lax.squeeze(slicing.window(array, self.on_device, self.sizes), self.dropped)


def _parts(key: object) -> list[Any]:
    return list(key) if type(key) is tuple else [key]


def _has_moving_slice(key: object) -> bool:
    slices = [part for part in _parts(key) if type(part) is slice]
    return any(spans.is_unknown(part.start) or spans.is_unknown(part.stop) for part in slices)


def _window(array: jax.Array, key: object) -> _Window | None:
    parts = _parts(key)
    if not (_has_moving_slice(key) or any(map(host.is_indexed, parts))):
        return None
    for at in [at for at, part in enumerate(parts) if part is Ellipsis][:1]:
        parts[at : at + 1] = [slice(None)] * (array.ndim - len(parts) + 1)
    window = _Window()
    fits = len(parts) <= array.ndim and all(map(window.add, parts, array.shape))
    return window if fits else None


def element(array: Any, key: object) -> Any:
    """`array[key]`, as a window where the key allows one."""
    key = covers.as_index(key)
    if type(key) is Union:
        return protocol.each_option(element, array, key)
    if (found := varying_keys.applied(array, key, "get")) is not NotImplemented:
        return found
    if is_array(array) and (window := _window(array, key)):
        return window.of(array)
    return library.call(operator.getitem, (array, key), {}, package="jax")


class Updater:
    """`array.at`, and then `array.at[key]`."""

    def __init__(self, array: jax.Array, key: object = ()) -> None:
        self.array, self.key = array, key

    def __getitem__(self, key: object) -> Updater:
        return Updater(self.array, key)

    def update(self, name: str, /, *args: object, **kwargs: object) -> object:
        """`array.at[key].name(...)`, as the replacement of a window where the key allows one."""
        array, key = self.array, self.key
        if type(key) is Union:
            return protocol.each_option(lambda at: self[at].update(name, *args, **kwargs), key)
        if (found := varying_keys.applied(array, key, name, *args, **kwargs)) is not NotImplemented:
            return found
        simple = len(args) == 1 and not kwargs and (name == "set" or _has_moving_slice(key))
        simple = simple and is_array(array) and not varying.is_varying(args[0])
        if not (simple and (window := _window(array, key))):
            return library.call(
                varying_keys.update, (array, key, name, *args), kwargs, package="jax"
            )
        sizes = [*window.sizes, *array.shape[len(window.sizes) :]]
        shape = [size for at, size in enumerate(sizes) if at not in window.dropped]
        value: Any = args[0] if type(args[0]) is Union else protocol.to_device(args[0])
        plain = name == "set" and (is_array(value) or numbers.is_number(value))
        plain = plain and not (type(value) is int and abs(value) >= 2**31)
        if plain and jnp.result_type(array, value) == array.dtype and jnp.ndim(value) <= len(shape):
            part = jnp.broadcast_to(value, shape)
        else:
            part = library.call(
                varying_keys.update, (window.of(array), ..., name, *args), {}, package="jax"
            )
        part = casts.cast(part, array.dtype, array.weak_type).reshape(sizes)
        return slicing.replace(array, window.on_device, part)
