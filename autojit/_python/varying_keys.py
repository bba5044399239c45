"""Subscripts of JAX arrays that give a size which varies: traced masks, and slices of any length.

A key is taken as steps, each of which narrows one axis and knows how to put a changed part back.
What is left of the key is JAX's to apply.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._host import library
from autojit._ir import casts
from autojit._ir.padding import dims
from autojit._numpy import contents, distinct
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.notes import EXACT_SIZES
from autojit._values import numbers, protocol, questions, sizes, spans, varying
from autojit._values.ndarrays import NDArray
from autojit._values.varying import Selection, VaryingArray, VaryingNDArray

_ALL = slice(None)
_UPDATES: dict[str, Callable[[Any, Any], Any]] = {
    "set": lambda _, new: new, "add": operator.add, "subtract": operator.sub,
    "multiply": operator.mul, "divide": operator.truediv, "min": jnp.minimum, "max": jnp.maximum,
}  # fmt: skip


def _sample(part: Any) -> tuple[Any, int] | None:
    """The dtype and the rank of a part of a key that is an array."""
    if type(part) is VaryingArray:
        return protocol.attribute(part, "dtype"), len(part.spans)
    if type(part) in (NDArray, VaryingNDArray, list):
        part = np.asarray(
            jax.tree.map(contents.sample, part) if type(part) is list else contents.sample(part)
        )
    return (part.dtype, part.ndim) if is_array(part) or type(part) is np.ndarray else None


def _rank_of_mask(part: object) -> int:
    found = _sample(part)
    return found[1] if found and found[0] == np.bool_ else 0


def is_traced_mask(part: object) -> bool:
    """Whether `part` is an array of flags whose count is to be left to the program."""
    if not _rank_of_mask(part) or type(part) is list:
        return False
    if type(part) is NDArray and contents.place_of(part) <= contents.Place.HOST:
        is_input = contents.place_of(part) is contents.Place.HOST
        current().flow.forgone |= {EXACT_SIZES} if is_input else set()
        return is_input and EXACT_SIZES not in current().notes.needs
    return is_tracer(part) or protocol.is_stand_in(part)


def _axes(parts: list[Any], rank: int) -> list[int] | None:
    """The first axis that each part of a key indexes, or None if the key does not fit."""
    widths = [
        _rank_of_mask(x) or int(x is not None and x is not ... and type(x) is not bool)
        for x in parts
    ]
    spare = rank - sum(widths)
    if spare < 0 or sum(x is ... for x in parts) > 1:
        return None
    widths = [spare if part is ... else width for part, width in zip(parts, widths, strict=True)]
    return [sum(widths[:at]) for at in range(len(parts))]


class Narrowing:
    """A subscript of an array, of which `part[rest]` is left to do."""

    def __init__(self, array: Any, parts: list[Any], axes: list[int], is_plain: bool) -> None:
        """It `is_plain` if an index out of range is to do as JAX's does by default."""
        masks = [at for at, part in enumerate(parts) if is_traced_mask(part)]
        for at in masks:
            self._fit(array, parts[at], axes[at])
        self.part: Any = varying.symbolic(array)
        self._undoing: list[Callable[[jax.Array], jax.Array]] = []
        rest: list[list[Any]] = [[part] for part in parts]
        for at, part in enumerate(parts if is_plain else ()):
            rest[at] = [self._row(axes[at], part)]
        for at, part in enumerate(parts):
            if type(part) is slice and _varies(part, self.part.shape[axes[at]]):
                rest[at] = [self._range(axes[at], part)]
        arrays = [at for at, part in enumerate(parts) if _sample(part) or sizes.is_integer(part)]
        is_adjacent = arrays == [*range(arrays[0], arrays[-1] + 1)] if arrays else False
        if (
            is_adjacent
            and [at for at in arrays if (_sample(parts[at]) or (0, 0))[1]] == masks[:1] == masks
        ):
            for at in masks:
                rest[at] = [self._masked(axes[at], parts[at])]
        else:
            for at in masks:
                rest[at] = [*map(varying.wrap, distinct.nonzero(parts[at]))]
        self.rest = tuple(part for each in rest for part in each)

    @staticmethod
    def _fit(array: Any, mask: Any, axis: int) -> None:
        for at in range(len(varying.shape_of(mask))):
            wanted, given = varying.shape_of(array)[axis + at], varying.shape_of(mask)[at]
            if dims.same(wanted, given):
                continue
            if not (dims.varies(wanted) or dims.varies(given)):
                what = f"boolean index did not match shape of indexed array in index {axis + at}"
                raise IndexError(f"{what}: got {given}, expected {wanted}")
            if not questions.unify(wanted, given):
                (mask if dims.varies(given) else array).needs_value()

    def _window(self, axis: int, corner: Any, width: int, inside: Any = None) -> None:
        whole = self.part
        self.part = old = lax.dynamic_slice_in_dim(
            whole, corner, width, axis, allow_negative_indices=False
        )

        def undo(new: jax.Array) -> jax.Array:
            new = new if inside is None else lax.select(inside, new, old)
            return lax.dynamic_update_slice_in_dim(
                whole, new, corner, axis, allow_negative_indices=False
            )

        self._undoing.append(undo)

    def _select(self, selection: Selection) -> None:
        whole = self.part
        self.part = selection.take(whole)
        self._undoing.append(lambda new: selection.put(whole, new))

    def _row(self, axis: int, part: Any) -> Any:
        """Narrow an axis to the one row that an integer picks, so that no other is worked on."""
        is_integer = type(part) is not bool and (
            numbers.kind_of_number(part) is int or sizes.is_traced_integer(part)
        )
        if not is_integer or dims.varies(size := self.part.shape[axis]) or not size:
            return part
        low, high = numbers.bounds_of(part) or (-math.inf, math.inf)
        at = protocol.to_device(part)
        if type(part) is int and not -size <= part < size:
            return part
        if 0 <= low and high < size or type(part) is int:
            self._window(axis, at % size if type(part) is int else at, 1)
        else:
            at = jnp.where((at := casts.cast(at, casts.dtype_of(int), False)) < 0, at + size, at)
            self._window(axis, at, 1, (at >= 0) & (at < size))
        return 0

    def _range(self, axis: int, part: slice) -> slice:
        is_reversed, plain, stepped = spans.forwards(part)
        if is_reversed:
            self.part = lax.rev(self.part, [axis])
            self._undoing.append(lambda new: lax.rev(new, [axis]))
        size = sizes.count_of(self.part.shape[axis])
        corner, width, span = spans.cut(plain, size, size)
        if width:
            self._window(axis, sizes.position(corner), width)
        most = dims.room(self.part.shape[axis])
        self._select(varying.of_span(axis, span, sizes.dim_of(span.count, most)))
        return stepped

    def _masked(self, axis: int, mask: Any) -> slice:
        shape, end = self.part.shape, axis + _rank_of_mask(mask)
        self.part = self.part.reshape(*shape[:axis], math.prod(shape[axis:end]), *shape[end:])
        self._undoing.append(lambda new: new.reshape(shape))
        self._select(distinct.selection(axis, mask))
        return _ALL

    def _is_whole(self) -> bool:
        return all(part is ... or type(part) is slice and part == _ALL for part in self.rest)

    def read(self, **options: object) -> Any:
        """What the subscript gives."""
        part = varying.wrap(self.part)
        if self._is_whole():
            return part
        return library.call(
            update if options else operator.getitem,
            (part, self.rest, *["get"] * bool(options)),
            options,
            "jax",
        )

    def updated(self, name: str, *args: object, **options: object) -> Any:
        """What `array.at[key].name(...)` gives."""
        is_simple = all(
            x is ... or type(x) is int or type(x) is slice and x == _ALL for x in self.rest
        )
        if is_simple and name in _UPDATES and len(args) == 1 and self._has_only_rows():
            new = library.call(
                _combined, (varying.wrap(self.part), self.rest, name, *args), {}, "jax"
            )
        else:
            new = library.call(
                update, (varying.wrap(self.part), self.rest, name, *args), options, "jax"
            )
        shape = self.part.shape
        new = varying.symbolic(new)
        if not dims.same(new.shape, shape):  # Two sizes have been found to be one.
            raise Again
        for undo in reversed(self._undoing):
            new = undo(new)
        return varying.wrap(new)

    def _has_only_rows(self) -> bool:
        axes = _axes([*self.rest], self.part.ndim) or []
        return all(
            dims.same(self.part.shape[at], 1) and not x
            for x, at in zip(self.rest, axes, strict=True)
            if type(x) is int
        )


class Again(Exception):
    """Raised where a subscript has to be taken apart again."""


def update(array: jax.Array, key: object, name: str, /, *args: object, **options: object) -> Any:
    """`array.at[key].name(...)`."""
    return getattr(array.at[key], name)(*args, **options)


def _combined(array: jax.Array, key: object, name: str, value: Any) -> jax.Array:
    """`array.at[key].name(value)`, for a key that only drops axes of one element."""
    old = array[key]
    if jnp.result_type(old, value) != array.dtype or (
        name == "divide" and array.dtype.kind in "biu"
    ):
        return update(array, key, name, value)  # type: ignore[no-any-return]
    new = _UPDATES[name](old, jnp.broadcast_to(jnp.asarray(value, array.dtype), old.shape))
    return casts.cast(new, array.dtype, array.weak_type).reshape(array.shape)  # type: ignore[no-any-return]


def _varies(part: slice, size: Any) -> bool:
    if not dims.varies(size):
        return spans.varies(part, size)
    ends = [end for end in (part.start, part.stop) if end is not None]
    return any(map(spans.is_unknown, ends)) and all(sizes.is_integer(x) for x in ends)


def applied(array: Any, key: object, name: str, /, *args: object, **options: object) -> Any:
    """`array.at[key].name(...)`, or NotImplemented if the key has no size that varies."""
    parts = list(key) if type(key) is tuple else [key]
    if not any(
        type(x) is slice
        and (spans.is_unknown(x.start) or spans.is_unknown(x.stop))
        or is_traced_mask(x)
        for x in parts
    ):
        return NotImplemented
    shape = varying.shape_of(array)
    if (axes := _axes(parts, len(shape))) is None:
        return NotImplemented
    pairs = zip(parts, axes, strict=True)
    if not any(_varies(x, shape[at]) if type(x) is slice else is_traced_mask(x) for x, at in pairs):
        return NotImplemented
    operation = questions.Operation("a subscript")
    while True:
        with contextlib.suppress(Again), operation.running():
            steps = Narrowing(
                array, parts, axes, not options.keys() & {"mode", "wrap_negative_indices"}
            )
            result = (
                steps.read(**options) if name == "get" else steps.updated(name, *args, **options)
            )
            operation.settle((), (), questions.checked_already)
            return result
