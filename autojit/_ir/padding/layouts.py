"""Padded arrays, and where in each varying axis their elements are.

Padding may hold anything, so a rule fills it before it reads across it. In a derivative the
padding's cotangents may be NaN. So wherever padding is made of real numbers it is set to zero,
whose transpose drops them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autojit._ir import casts, jaxprs, traits
from autojit._ir.padding import dims
from autojit._ir.padding.dims import Dim

INDEX = np.dtype(np.int32)


class NoRule(Exception):
    """Raised for an equation that cannot be padded, with the reason."""

    eqn: Any = None  # the outermost equation that it is in


def index(value: Any) -> Any:
    """A number or an array of integers, in the type that positions have."""
    return casts.cast(value, INDEX, False) if jaxprs.is_jax(value) else np.asarray(value, INDEX)


def along(vector: Any, shape: Sequence[int], axis: int) -> jax.Array:
    """A vector repeated along every axis of `shape` but one."""
    return lax.broadcast_in_dim(vector, tuple(shape), [axis])


def resized(array: Any, shape: Sequence[int]) -> Any:
    """`array`, cut or padded at the end of each axis."""
    kept = tuple(map(min, array.shape, shape))
    array = array if kept == array.shape else lax.slice(array, [0] * len(kept), kept)
    if kept == tuple(shape):
        return array
    zero = casts.zeros(casts.with_shape(jax.typeof(array), ()))
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):  # JAX cannot pad random keys.
        return lax.dynamic_update_slice(lax.broadcast(zero, shape), array, [0] * len(kept))
    return lax.pad(array, zero, [(0, new - old, 0) for old, new in zip(kept, shape, strict=True)])


def with_length(array: Any, axis: int, length: int) -> Any:
    """`array`, cut or padded at the end of one axis."""
    return resized(array, (*array.shape[:axis], length, *array.shape[axis + 1 :]))


def rows(array: Any, positions: jax.Array, axis: int) -> jax.Array:
    """The slices at these positions along an axis. One that is out of range gives any."""
    others = tuple(at for at in range(array.ndim) if at != axis)
    numbers = lax.GatherDimensionNumbers(others, (axis,), (axis,))
    sizes = [1 if at == axis else size for at, size in enumerate(array.shape)]
    return lax.gather(array, lax.expand_dims(positions, [1]), numbers, sizes, mode="clip")


@dataclasses.dataclass(eq=False)
class Layout:
    """Where `count` elements are among `length`: at the front, from `start` on, or under a mask."""

    count: Any
    length: int
    start: Any = None
    chosen: Any = None

    @property
    def is_prefix(self) -> bool:
        """Whether the elements come first."""
        return self.start is None and self.chosen is None

    @functools.cached_property
    def positions(self) -> jax.Array:
        """For each place, which element is there. Some other number if none is."""
        if self.chosen is not None:
            return lax.sub(lax.cumsum(index(self.chosen)), index(1))
        places: jax.Array = lax.iota(INDEX, self.length)
        return places if self.start is None else lax.sub(places, self.start)

    @functools.cached_property
    def mask(self) -> Any:
        """For each place, whether an element is there."""
        if self.chosen is not None:
            return self.chosen
        before_end = lax.lt(self.positions, self.count)
        return before_end if self.start is None else before_end & lax.ge(self.positions, index(0))

    @functools.cached_property
    def _places(self) -> jax.Array:
        """For each element, its place."""
        targets = lax.select(self.mask, self.positions, lax.full_like(self.positions, -1))
        places = lax.iota(INDEX, self.length)
        return places.at[targets].set(places, mode="drop", wrap_negative_indices=False)

    def gathered(self, array: Any, axis: int, length: int) -> Any:
        """`array`, which has this layout, with its elements at the front of `length` places."""
        if self.chosen is not None:
            return rows(array, with_length(self._places, 0, length), axis)
        if self.start is None:
            return with_length(array, axis, length)
        longer = with_length(array, axis, self.length + length)
        return lax.dynamic_slice_in_dim(
            longer, self.start, length, axis, allow_negative_indices=False
        )

    def scattered(self, array: Any, axis: int) -> Any:
        """`array`, whose elements are at the front, with this layout."""
        if self.chosen is not None:
            return rows(array, self.positions, axis)
        array = with_length(array, axis, self.length)
        if self.start is None:
            return array
        doubled = lax.concatenate([array, array], axis)
        first = lax.sub(index(self.length), self.start)
        return lax.dynamic_slice_in_dim(
            doubled, first, self.length, axis, allow_negative_indices=False
        )


@dataclasses.dataclass(frozen=True)
class Padded:
    """An array with the true `shape`. An axis with no layout is static, or else is all alike.

    One that varies and is all alike has length 1, until an operand with a layout meets it.
    """

    array: Any
    shape: tuple[Dim, ...]
    layouts: tuple[Layout | None, ...]
    is_zeroed: bool = False  # whether all its padding is zero
    unzeroed: Any = None  # what `array` was before that

    @property
    def raw(self) -> Any:
        """The array for a rule that neither reads its padding nor gives that a cotangent.

        Zeroing costs all of the array, which a loop that touches a few elements cannot afford.
        """
        return self.array if self.unzeroed is None else self.unzeroed

    def mask(self, axes: Iterable[int] | None = None) -> Any:
        """Which places have elements, as far as these axes tell. None if all do."""
        own = [at for at in (range(len(self.shape)) if axes is None else axes) if self.layouts[at]]
        masks = [along(self.layouts[at].mask, self.array.shape, at) for at in own]  # type: ignore[union-attr]
        return functools.reduce(lax.bitwise_and, masks) if masks else None

    def filled(self, value: Any, axes: Iterable[int] | None = None) -> Any:
        """The array, with `value` in the padding of these axes."""
        is_filled = self.is_zeroed and type(value) is int and not value
        if is_filled or (mask := self.mask(axes)) is None:
            return self.array
        aval = jax.typeof(self.array)
        value = casts.conform(value, casts.with_shape(aval, ()))
        return lax.select(mask, self.array, lax.broadcast(value, aval.shape))

    def zeroed(self) -> Padded:
        """The same, with zero for padding if it could have a derivative."""
        if self.is_zeroed or not traits.is_inexact(self.array.dtype):
            return self
        return Padded(self.filled(0), self.shape, self.layouts, True, self.array)


class Sizes:
    """The value of each size in one jaxpr, and the layouts that have been made there."""

    def __init__(self, symbols: dict[str, Any] | None = None) -> None:
        self.symbols = dict(symbols or {})
        self._values: dict[Dim, Any] = {}
        self._layouts: dict[object, Layout] = {}

    def define(self, dim: Dim, count: Any) -> None:
        """Take `count` for the value of a size."""
        if dims.varies(dim) and dim not in self._values:
            self._values[dim] = count = index(count)
            if (found := dims.shifted(dim)) and found[0] not in self.symbols:
                self.symbols[found[0]] = lax.sub(count, index(found[1]))

    def value(self, dim: Dim) -> Any:
        """The true value of a size."""
        if not dims.varies(dim):
            return index(dim)
        if dim not in self._values:
            if not self.symbols.keys() >= {*dims.symbols(dim)}:
                raise NoRule("its size was found inside a loop or a call of JAX's")
            self._values[dim] = dims.evaluate(dim, self.symbols.__getitem__, _apply)
        return self._values[dim]

    def layout(self, dim: Dim, length: int, key: object = None, **where: Any) -> Layout:
        """The one layout that has this key. With none, the elements come first."""
        if (dim, length, key) not in self._layouts:
            self._layouts[dim, length, key] = Layout(self.value(dim), length, **where)
        return self._layouts[dim, length, key]

    def prefix(self, dim: Dim) -> Layout | None:
        """The usual layout of an axis of this size."""
        return self.layout(dim, dims.room(dim)) if dims.varies(dim) else None

    def fresh(self, array: Any, shape: Sequence[Dim]) -> Padded:
        """The result of a rule, whose elements come first on every axis."""
        array = resized(array, dims.rooms(shape))
        return Padded(array, tuple(shape), tuple(map(self.prefix, shape))).zeroed()

    def arranged(self, x: Padded, layouts: Sequence[Layout | None]) -> Padded:
        """`x` with these layouts. An axis for which none is given stays as it is."""
        array, spread = x.array, list(np.shape(x.array))
        final = tuple(new or old for old, new in zip(x.layouts, layouts, strict=True))
        for axis, (old, new) in enumerate(zip(x.layouts, final, strict=True)):
            if new and not old:
                spread[axis] = new.length
            elif old and new and old is not new:
                array = new.scattered(old.gathered(array, axis, new.length), axis)
                spread[axis] = new.length
        if final == x.layouts:
            return x
        array = lax.broadcast_in_dim(array, spread, range(len(spread)))
        return Padded(array, x.shape, final).zeroed()

    def solid(self, x: Padded, axes: Iterable[int] | None = None) -> Padded:
        """`x`, with a layout for each of these axes that varies, and by default for all."""
        axes = range(len(x.shape)) if axes is None else {*axes}
        pairs = enumerate(zip(x.shape, x.layouts, strict=True))
        return self.arranged(
            x, [None if own or at not in axes else self.prefix(dim) for at, (dim, own) in pairs]
        )

    def compact(self, x: Padded, axes: Iterable[int] | None = None) -> Padded:
        """`x`, with its elements first on these axes, and by default on all."""
        axes = range(len(x.shape)) if axes is None else {*axes}
        return self.arranged(
            x, [self.prefix(d) if at in axes else None for at, d in enumerate(x.shape)]
        )

    def common(self, dim: Dim, layouts: Iterable[Layout | None]) -> Layout | None:
        """The layout in which axes of one size meet: the only one that they have, if there is."""
        own = {layout for layout in layouts if layout}
        return self.prefix(dim) if len(own) > 1 else next(iter(own), None)


def _apply(name: str, left: Any, right: Any) -> Any:
    left, right = index(left), index(right)
    own = {"Max": lax.max, "Min": lax.min}.get(name)
    return (own or dims.OPERATIONS[name])(left, right)
