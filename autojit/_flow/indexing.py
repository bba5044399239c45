"""Index arrays by what is not known yet: a plain window, wherever it has one width and fits."""

from __future__ import annotations

import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context.ownership import here
from autojit._flow import library
from autojit._ir import casts, slicing
from autojit._report.errors import refusal
from autojit._state import failures, host, numbers, proofs, tables
from autojit._state.exprs import Linear
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.trace import current, is_array, is_tracer


def _is_traced_integer(value: Any) -> bool:
    if type(value) is Number:
        return value.kind is int
    return is_tracer(value) and not value.ndim and getattr(value.dtype, "kind", "") in ("i", "u")


def _linear(value: Any) -> Linear | None:
    if not _is_traced_integer(value):
        return proofs.linear_of(host.argument(value)) if numbers.is_number(value) else None
    form: Linear = current().linear.setdefault(id(value), (value, {id(value): 1}))[1]
    return form


def note_sum(name: str, left: Any, right: Any, result: Any) -> None:
    """Remember how a traced integer was made, so that `x[i:i + 3]` is seen to have a width."""
    if _is_traced_integer(result) and (form := proofs.combined(name, *map(_linear, (left, right)))):
        current().linear[id(result)] = result, form


def _is_unknown(end: Any) -> bool:
    return type(end) in (Host, Number) or is_tracer(end)


class _Window:
    """A key made of integers and fixed-width slices, as starts and sizes."""

    def __init__(self) -> None:
        self.starts: list[Any] = []
        self.sizes: list[int] = []
        self.dropped: list[int] = []

    def add(self, part: Any, size: int) -> bool:
        if type(part) is slice:
            start, width = _span(part, size) if part.step is None else (0, 0)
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
        return [*map(numbers.to_device, self.starts)]

    def of(self, array: Any) -> Any:
        return lax.squeeze(slicing.window(array, self.on_device, self.sizes), self.dropped)


def _span(part: slice, size: int) -> tuple[Any, int]:
    """The start of a slice, and its width, which is 0 if it is not fixed."""
    start, stop = ends = part.start, part.stop
    if not any(_is_traced_integer(end) or host.is_indexed(end) for end in ends):
        if not all(end is None or isinstance(host.sample(end), int | np.integer) for end in ends):
            return 0, 0
        width = host.pin(host.compute("len(range({0})[{1}:{2}])", size, start, stop))
        return host.compute("range({0})[{1}:].start", size, start), width
    form = proofs.combined("Sub", _linear(stop), _linear(start))
    if not form or form.keys() != {None} or not 0 < form[None] <= size:
        return 0, 0
    last, bounds = size - form[None], numbers.bounds_of(start)
    if bounds and bounds[0] >= 0 and bounds[1] <= last:
        return start, form[None]
    if type(start) is Host:  # Where Python would clip it, the loop does not roll.
        inside = tables.rebuilt("1 // (0 <= {0} <= {1})", [start.expr, last], 1)
        current().checks.append((inside, tuple(current().masks)))
    else:
        what = "This slice has a traced start, and runs past an end of the array."
        at = numbers.to_device(start)
        failures.fail_if((at < 0) | (at > last), refusal("needs-a-value", what, here()))
    return start, form[None]


def _parts(key: Any) -> list[Any]:
    return list(key) if type(key) is tuple else [key]


def _has_moving_slice(key: Any) -> bool:
    slices = [part for part in _parts(key) if type(part) is slice]
    return any(_is_unknown(part.start) or _is_unknown(part.stop) for part in slices)


def _window(array: Any, key: Any) -> _Window | None:
    parts = _parts(key)
    if not (_has_moving_slice(key) or any(map(host.is_indexed, parts))):
        return None
    for at in [at for at, part in enumerate(parts) if part is Ellipsis][:1]:
        parts[at : at + 1] = [slice(None)] * (array.ndim - len(parts) + 1)
    window = _Window()
    fits = len(parts) <= array.ndim and all(map(window.add, parts, array.shape))
    return window if fits else None


def element(array: Any, key: Any) -> Any:
    if window := _window(array, key):
        return window.of(array)
    return library.call(operator.getitem, (array, key), {}, package="jax")


class Updater:
    """`array.at`, and then `array.at[key]`."""

    def __init__(self, array: Any, key: Any = ()) -> None:
        self.array, self.key = array, key

    def __getitem__(self, key: Any) -> Updater:
        return Updater(self.array, key)

    def update(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        array, key = self.array, self.key
        simple = len(args) == 1 and not kwargs and (name == "set" or _has_moving_slice(key))
        if not (simple and (window := _window(array, key))):
            return library.call(_update, (array, key, name, *args), kwargs, package="jax")
        sizes = [*window.sizes, *array.shape[len(window.sizes) :]]
        shape = [size for at, size in enumerate(sizes) if at not in window.dropped]
        value = numbers.to_device(args[0])
        plain = name == "set" and (is_array(value) or numbers.is_number(value))
        if plain and jnp.result_type(array, value) == array.dtype and jnp.ndim(value) <= len(shape):
            part = jnp.broadcast_to(value, shape)
        else:
            part = library.call(_update, (window.of(array), ..., name, *args), {}, package="jax")
        part = casts.cast(part, array.dtype, array.weak_type).reshape(sizes)
        return slicing.replace(array, window.on_device, part)


def _update(array: Any, key: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array.at[key], name)(*args, **kwargs)
