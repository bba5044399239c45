"""Indexing arrays by a loop's index: plain windows wherever the index is proved to be in range."""

from __future__ import annotations

import operator
from typing import Any

import jax.numpy as jnp
from jax import lax

from autojit._flow import library
from autojit._ir import jaxprs
from autojit._state import device, host, numbers, proofs, tables
from autojit._state.trace import current, is_array


class _Window:
    """A key made of integers and fixed-width slices, as starts and sizes."""

    def __init__(self) -> None:
        self.starts: list[Any] = []
        self.sizes: list[int] = []
        self.dropped: list[int] = []

    def add(self, part: Any, size: int) -> bool:
        if type(part) is slice:
            return part.step is None and self._slice(part, size)
        if numbers.kind_of_number(part) is not int or type(part) is numbers.Number:
            return False
        part = part + size if type(part) is int and part < 0 else part
        bounds = numbers.bounds_of(part)
        self.dropped.append(len(self.starts))
        self.starts.append(part)
        self.sizes.append(1)
        return bounds is not None and bounds[0] >= 0 and bounds[1] < size

    def _slice(self, part: slice, size: int) -> bool:
        if not any(map(host.is_indexed, (part.start, part.stop))):
            if not all(end is None or type(end) is int for end in (part.start, part.stop)):
                return False
            span = range(size)[part]
            self.starts.append(span.start)
            self.sizes.append(len(span))
            return bool(span)
        width = proofs.difference(host.argument(part.stop), host.argument(part.start))
        if width is None or not 0 < width <= size:
            return False
        bounds = numbers.bounds_of(part.start)
        if not (bounds and bounds[0] >= 0 and bounds[1] + width <= size):  # Python would clip it.
            inside = tables.rebuilt("1 // (0 <= {0} <= {1})", [part.start.expr, size - width], 1)
            current().checks.append((inside, tuple(current().masks)))
        self.starts.append(part.start)
        self.sizes.append(width)
        return True

    @property
    def on_device(self) -> list[Any]:
        return [device.to_device(start) for start in self.starts]


def _window(array: Any, key: Any) -> _Window | None:
    parts = list(key) if type(key) is tuple else [key]
    ends = [
        end
        for part in parts
        for end in ((part.start, part.stop) if type(part) is slice else [part])
    ]
    if not any(map(host.is_indexed, ends)):
        return None
    for at in [at for at, part in enumerate(parts) if part is Ellipsis][:1]:
        parts[at : at + 1] = [slice(None)] * (array.ndim - len(parts) + 1)
    window = _Window()
    fits = len(parts) <= array.ndim and all(map(window.add, parts, array.shape))
    return window if fits else None


def element(array: Any, key: Any) -> Any:
    window = _window(array, key)
    if window is None:
        return library.call(operator.getitem, (array, key), {}, package="jax")
    return lax.squeeze(jaxprs.window(array, window.on_device, window.sizes), window.dropped)


class Updater:
    """`array.at`, and then `array.at[key]`."""

    def __init__(self, array: Any, key: Any = ()) -> None:
        self.array, self.key = array, key

    def __getitem__(self, key: Any) -> Updater:
        return Updater(self.array, key)

    def update(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        array, simple = self.array, name == "set" and len(args) == 1 and not kwargs
        simple = simple and (is_array(args[0]) or numbers.is_number(args[0]))
        window = _window(array, self.key) if simple else None
        if window and jnp.result_type(array, value := numbers.to_device(args[0])) == array.dtype:
            sizes = [*window.sizes, *array.shape[len(window.sizes) :]]
            shape = [size for at, size in enumerate(sizes) if at not in window.dropped]
            if jnp.ndim(value) <= len(shape):
                value = jaxprs.cast(value, array.dtype, array.weak_type)
                return jaxprs.replace(
                    array, window.on_device, jnp.broadcast_to(value, shape).reshape(sizes)
                )
        return library.call(_update, (array, self.key, name, *args), kwargs, package="jax")


def _update(array: Any, key: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """JAX's own update, with one that is a window as a window, whose start may be traced."""
    return getattr(array.at[key], name)(*args, **kwargs)
