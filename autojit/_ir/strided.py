"""Read and write a strided view of a buffer, as NumPy defines one, on the device or on the host.

A view that is a box in its buffer becomes a slice, which XLA updates in place and the vectorizer
can follow. Any other becomes a gather or a scatter.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir import casts, slicing, wide

Shape = tuple[int, ...]


class Move(NamedTuple):
    """An index that is not known yet. It is below `count`, and shifts a view by `stride` each."""

    stride: int
    count: int  # type: ignore[assignment]


class View(NamedTuple):
    """Where the elements of an array are in its buffer. Distances are in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0
    moves: tuple[Move, ...] = ()

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def spread(self, moves: Sequence[int]) -> View:
        """The view in which the moves at these positions are leading axes instead."""
        taken = [self.moves[at] for at in moves]
        return View(
            (*(move.count for move in taken), *self.shape),
            (*(move.stride for move in taken), *self.strides),
            self.offset,
            tuple(move for at, move in enumerate(self.moves) if at not in moves),
        )


def whole(shape: Sequence[int]) -> View:
    """The view of all of a buffer, in its own order."""
    pitches = [math.prod(shape[at + 1 :]) * (size > 1) for at, size in enumerate(shape)]
    return View(tuple(shape), tuple(pitches))


def _order(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def memory_of(array: np.ndarray) -> np.ndarray:
    """An array as a buffer: its axes are in the order of its memory, and there is one at least."""
    if array.flags.c_contiguous:
        return array if array.ndim else array.reshape(1)
    return array.transpose(_order(array))


def view_of(array: np.ndarray) -> View:
    """Where an array is in `memory_of(array)`."""
    if array.flags.c_contiguous:
        return whole(array.shape)
    order, pitches = _order(array), whole(memory_of(array).shape).strides
    return View(array.shape, tuple(pitches[order.index(axis)] for axis in range(array.ndim)))


def within(memory: np.ndarray, array: np.ndarray) -> View | None:
    """Where an array is in a contiguous buffer, or None if it is not on that buffer's elements."""
    start, unit = array.ctypes.data - memory.ctypes.data, memory.itemsize
    strides = [step * (size > 1) for step, size in zip(array.strides, array.shape, strict=True)]
    if array.dtype != memory.dtype or any(distance % unit for distance in (start, *strides)):
        return None
    return View(array.shape, tuple(step // unit for step in strides), start // unit)


def corner_in(outer: View, inner: View) -> Shape | None:
    """Where `inner` starts in `outer`, if it is a slice of it with no step."""
    if outer.moves or inner.moves or len(outer.shape) != len(inner.shape):
        return None
    rest, corner = inner.offset - outer.offset, [0] * len(outer.shape)
    for axis in sorted(range(len(corner)), key=lambda axis: -abs(outer.strides[axis])):
        if outer.shape[axis] != inner.shape[axis] and outer.strides[axis]:
            corner[axis], rest = divmod(rest, outer.strides[axis])
    axes = zip(corner, inner.shape, outer.shape, inner.strides, outer.strides, strict=True)
    fits = all(0 <= at <= whole - n and (n < 2 or a == b) for at, n, whole, a, b in axes)
    return tuple(corner) if fits and not rest else None


class _Box(NamedTuple):
    """A view as a block of its buffer, when that is given the shape `frame`."""

    frame: Shape
    corner: Shape  # of the first element
    axes: tuple[tuple[int, int] | None, ...]  # an axis of the frame and a step, for each of its own
    moves: tuple[tuple[int, int] | None, ...]


def _box_in(view: View, frame: Shape) -> _Box | None:
    pitches = whole(frame).strides

    def along(stride: int) -> tuple[int, int] | None:
        found = (at for at, pitch in enumerate(pitches) if pitch and not stride % pitch)
        return next(((at, stride // pitches[at]) for at in found), None) if stride else None

    corner = tuple(map(int, np.unravel_index(view.offset, frame)))
    axes, moves = tuple(map(along, view.strides)), tuple(along(m.stride) for m in view.moves)
    low, high = list(corner), list(corner)
    counts = *view.shape, *(move.count for move in view.moves)
    for place, count in zip((*axes, *moves), counts, strict=True):
        if place:
            (high if place[1] > 0 else low)[place[0]] += place[1] * (count - 1)
    used = [place[0] for place in axes if place]
    inside = min(low) >= 0 and all(end < size for end, size in zip(high, frame, strict=True))
    return _Box(frame, corner, axes, moves) if inside and len({*used}) == len(used) else None


@functools.lru_cache(maxsize=4096)
def _box(view: View, shape: Shape) -> _Box | None:
    """The view as a box: of the buffer as it is, or reshaped if that leaves fewer gaps."""

    def reach(box: _Box) -> int:
        along = zip(box.axes, view.shape, strict=True)
        return math.prod(abs(place[1]) * (n - 1) + 1 for place, n in along if place)

    size, strides = math.prod(shape), (*view.strides, *(move.stride for move in view.moves))
    pitches = sorted({size, 1, *(abs(stride) for stride in strides if stride)}, reverse=True)
    pairs = list(itertools.pairwise(pitches))
    suited = [tuple(a // b for a, b in pairs)] if not any(a % b for a, b in pairs) else []
    frames = (frame for frame in (shape, *suited, (size,)) if math.prod(frame) == size and frame)
    return min(filter(None, (_box_in(view, frame) for frame in frames)), key=reach, default=None)


class _Block(NamedTuple):
    """The slice of a frame that holds a box."""

    starts: list[Any]
    sizes: list[int]
    steps: list[int]
    order: list[int]  # the view's axes that go along one of the frame, in the frame's order

    @property
    def counts(self) -> list[int]:
        return [-(-size // abs(step)) for size, step in zip(self.sizes, self.steps, strict=True)]

    def reversed(self, array: jax.Array) -> jax.Array:
        backward = [axis for axis, step in enumerate(self.steps) if step < 0]
        return lax.rev(array, backward) if backward else array

    def of(self, array: jax.Array, steps: Sequence[int] | None = None) -> jax.Array:
        starts = self.starts
        if any(type(start) is not int for start in starts):
            array, starts = slicing.window(array, starts, self.sizes), [0] * len(starts)
        strides = steps if steps and max(steps) > 1 else None
        if tuple(self.sizes) == array.shape and not strides:
            return array
        ends = [start + size for start, size in zip(starts, self.sizes, strict=True)]
        return lax.slice(array, starts, ends, strides)


def _block(box: _Box, view: View, indices: Sequence[Any]) -> _Block:
    starts: list[Any] = list(box.corner)
    sizes, steps = [1] * len(starts), [1] * len(starts)
    for place, size in zip(box.axes, view.shape, strict=True):
        if place:
            axis, step = place
            starts[axis] += min(0, step * (size - 1))
            sizes[axis], steps[axis] = abs(step) * (size - 1) + 1, step
    for place, index in zip(box.moves, indices, strict=True):
        if place:
            shift, start = index if place[1] == 1 else index * place[1], starts[place[0]]
            starts[place[0]] = shift if type(start) is int and not start else shift + start
    order = sorted((place[0], at) for at, place in enumerate(box.axes) if place)
    return _Block(starts, sizes, steps, [at for _, at in order])


def _positions(view: View, indices: Sequence[Any]) -> jax.Array:
    """Where each element is in the flat buffer."""
    dtype = casts.dtype_of(int)
    terms = [lax.broadcasted_iota(dtype, view.shape, at) * s for at, s in enumerate(view.strides)]
    terms += [index * move.stride for index, move in zip(indices, view.moves, strict=True)]
    return sum(terms, jnp.full(view.shape, view.offset, dtype))


@wide.allowed()
def read(data: jax.Array, view: View, indices: Sequence[Any] = ()) -> jax.Array:
    """The elements of a view, given an index for each of its moves."""
    if not view.size:
        return casts.zeros(jax.core.ShapedArray(view.shape, data.dtype))  # type: ignore[no-any-return]
    if (box := _box(view, data.shape)) is None:
        positions = _positions(view, indices)
        with wide.enabled_for(data.dtype):
            return data.ravel().at[positions].get(mode="promise_in_bounds")
    block = _block(box, view, indices)
    part = block.reversed(block.of(lax.reshape(data, box.frame), [*map(abs, block.steps)]))
    if not block.order:
        return lax.broadcast(lax.squeeze(part, range(part.ndim)), view.shape)
    part = lax.reshape(part, [view.shape[at] for at in block.order])
    part = lax.transpose(part, np.argsort(block.order).tolist())
    return lax.broadcast_in_dim(part, view.shape, sorted(block.order))


@wide.allowed()
def write(data: jax.Array, view: View, indices: Sequence[Any], values: jax.Array) -> jax.Array:
    """The buffer with `values`, which have the view's shape, in the view's place."""
    if not view.size:
        return data
    if (box := _box(view, data.shape)) is None:
        positions = _positions(view, indices)
        with wide.enabled_for(data.dtype):
            flat = data.ravel().at[positions].set(values, mode="promise_in_bounds")
        return flat.reshape(data.shape)
    block, framed = _block(box, view, indices), lax.reshape(data, box.frame)
    part = lax.reshape(values, [view.shape[at] for at in sorted(block.order)])
    part = lax.transpose(part, np.argsort(np.argsort(block.order)).tolist())
    part = block.reversed(lax.reshape(part, block.counts))
    if block.counts != block.sizes:
        gaps = [(0, 0, abs(step) - 1) for step in block.steps]
        hits = lax.pad(jnp.ones(part.shape, bool), False, gaps)
        blank = casts.zeros(jax.core.ShapedArray((), data.dtype))
        part = lax.select(hits, lax.pad(part, blank, gaps), block.of(framed))
    framed = part if part.shape == box.frame else slicing.replace(framed, block.starts, part)
    return lax.reshape(framed, data.shape)


def over(memory: np.ndarray, view: View, *indices: int) -> np.ndarray:
    """The NumPy array that a view is. If memory with gaps has no such view, a read-only copy."""
    if not view.size:
        return np.empty(view.shape, memory.dtype)
    offset = view.offset + sum(i * m.stride for i, m in zip(indices, view.moves, strict=True))
    if memory.flags.c_contiguous:
        unit = memory.itemsize
        strides = [stride * unit for stride in view.strides]
        return np.ndarray(view.shape, memory.dtype, memory, offset * unit, strides)
    memory = _coalesced(memory)
    places = np.transpose(np.unravel_index(offset + np.array([0, *view.strides]), memory.shape))
    corner, steps = places[0], places[1:] - places[0]
    reach = steps * (np.array(view.shape, int)[:, None] - 1)
    low, high = corner + reach.clip(max=0).sum(0), corner + reach.clip(min=0).sum(0)
    if (low < 0).any() or (high >= memory.shape).any():
        copy = over(np.ascontiguousarray(memory), view, *indices)
        copy.flags.writeable = False
        return copy
    rest = memory[tuple(slice(start, None) for start in corner)]
    return np.lib.stride_tricks.as_strided(rest, view.shape, (steps @ memory.strides).tolist())


def _coalesced(memory: np.ndarray) -> np.ndarray:
    """The same memory, in which each axis that only continues the next is one with it."""
    shape, strides = [memory.shape[-1]], [memory.strides[-1]]
    for size, stride in zip(memory.shape[-2::-1], memory.strides[-2::-1], strict=True):
        if stride == shape[0] * strides[0] or size == 1:
            shape[0] *= size
        else:
            shape, strides = [size, *shape], [stride, *strides]
    return np.lib.stride_tricks.as_strided(memory, shape, strides)
