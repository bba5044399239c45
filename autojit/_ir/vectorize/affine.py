"""The parts of arrays that iterations touch, where those move in a straight line with the index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir import jaxprs, scopes, slicing
from autojit._ir.editing import Atom
from autojit._ir.jaxprs import Env
from autojit._ir.traits import is_whole
from autojit._ir.vectorize.dependences import Flat

_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


class Line(NamedTuple):
    """`slope * index + offset`, or `offset` more than a `base` that no iteration changes."""

    slope: int
    offset: int
    base: Any = None

    def span(self, length: int) -> tuple[int, int]:
        """The least and the greatest value in `length` iterations, without the base."""
        last = self.offset + self.slope * (length - 1)
        return min(self.offset, last), max(self.offset, last)


class Window(NamedTuple):
    """The part of an array that an iteration touches: a start and a size on each axis.

    A start is None if it is no line, or is known to be clamped in some iteration.
    """

    starts: Sequence[Line | None]
    sizes: Sequence[int]
    may_clamp: bool = False  # a start that has a base, so that `k` and `k + 1` may be one place

    @property
    def moving(self) -> list[int]:
        """The axes along which the window moves with the index."""
        return [axis for axis, line in enumerate(self.starts) if line and line.slope]

    @property
    def has_base(self) -> bool:
        """Whether some start has a part that is not known until the program runs."""
        return any(line and line.base is not None for line in self.starts)

    @property
    def is_still(self) -> bool:
        """Whether the window is known to be the same in every iteration."""
        return None not in self.starts and not self.moving

    @property
    def axis(self) -> int | None:
        """The one axis along which the window moves, if it is known to stay put on the others."""
        return self.moving[0] if len(self.moving) == 1 and None not in self.starts else None

    @property
    def slope(self) -> int:
        """How far the window moves along its `axis` in one iteration."""
        return sum(line.slope for line in self.starts if line)

    @property
    def tiles(self) -> bool:
        """Whether the windows of all iterations make one block, with no gap and no overlap."""
        return self.axis is not None and abs(self.slope) == self.sizes[self.axis]

    def misses(self, other: "Window", lags: range, length: int) -> bool:
        """Whether this window never overlaps what `other` was any of `lags` iterations earlier."""
        may_clamp = self.may_clamp or other.may_clamp
        axes = zip(self.starts, self.sizes, other.starts, other.sizes, strict=True)
        return any(
            _apart(mine, size, theirs, width, lags, length)
            for mine, size, theirs, width in axes
            if mine and theirs and (mine.base is None or not may_clamp)
        )


def _apart(mine: Line, size: int, theirs: Line, width: int, lags: range, length: int) -> bool:
    if mine.base is not theirs.base:
        return False
    if mine.slope != theirs.slope:
        (low, high), (least, most) = mine.span(length), theirs.span(length)
        return high + size <= least or most + width <= low
    gap, slope = mine.offset - theirs.offset, mine.slope  # They meet if -size < distance < width.
    if slope < 0:
        gap, slope, size, width = -gap, -slope, width, size
    lag = max(lags.start, (-size - gap) // slope + 1) if slope else lags.start
    return lag not in lags or not -size < gap + slope * lag < width


class Lines:
    """The integers of a body that are lines. None of them wraps in any iteration."""

    def __init__(self, flat: Flat, length: int) -> None:
        self.flat, self.length = flat, length
        self.known: dict[Any, Line] = {flat.index: Line(1, 0)}
        for eqn in flat.eqns:
            if len(eqn.outvars) == 1 and is_whole(var := eqn.outvars[0]):
                line = self._rule(eqn, [*map(self.of, eqn.invars)])
                if line and _fits(line.span(length), var.aval.dtype):
                    self.known[var] = line

    def of(self, atom: Any) -> Line | None:
        """The line that an atom follows, or None if it is not known to follow one."""
        if not is_whole(atom):
            return None
        if jaxprs.is_literal(atom):
            return Line(0, int(atom.val))
        if atom in self.known or self.flat.needs(atom):
            return self.known.get(atom)
        same = self.flat.value(atom)
        return Line(0, 0, atom if type(same) is tuple or self.flat.needs(same) else same)

    def _rule(self, eqn: Any, found: list[Line | None]) -> Line | None:
        name, operands = eqn.primitive.name, [*filter(None, found)]
        if name == "select_n" and len(set(found[1:])) == 1:
            return found[1]
        if None in found:
            return None
        based = [line.base for line in operands if line.base is not None]
        match name, operands:
            case "convert_element_type", [a]:
                before, after = eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
                return a if before == after or not (based or after.kind == "b") else None
            case "select_n", [Line(0, which, None), *cases] if 0 <= which < len(cases):
                return cases[which]
            case "add", [a, b] if not based or (len(based) == 1 and not (a.slope or b.slope)):
                return Line(a.slope + b.slope, a.offset + b.offset, *based)
            case "sub", [a, Line(slope, offset, None)] if not (based and slope):
                return Line(a.slope - slope, a.offset - offset, a.base)
            case _ if based:
                return None
            case "neg", [a]:
                return Line(-a.slope, -a.offset)
            case "mul", [a, b] if not (a.slope and b.slope):
                return Line(a.slope * b.offset + b.slope * a.offset, a.offset * b.offset)
            case _, [a, b] if name in _COMPARISONS:
                ends = Line(a.slope - b.slope, a.offset - b.offset).span(self.length)
                first, last = _COMPARISONS[name](ends, 0)
                return Line(0, int(first)) if first == last else None
        return None

    def window(self, eqn: Any, starts: Sequence[Any], sizes: Sequence[int]) -> Window:
        """The window of an equation's first operand with these starts, which are atoms or ints."""

        def inside(start: Any, room: int) -> Line | None:
            line = Line(0, start) if type(start) is int else self.of(start)
            if line is None or line.base is not None:
                return line
            low, high = line.span(self.length)
            return line if low >= 0 and high <= room else None

        axes = zip(starts, eqn.invars[0].aval.shape, sizes, strict=True)
        window = Window([inside(start, whole - size) for start, whole, size in axes], tuple(sizes))
        clamps = eqn.primitive.name.startswith("dynamic_")  # A scatter drops its window instead.
        is_unsure = clamps and window.has_base and scopes.IN_RANGE not in scopes.names(eqn)
        return window._replace(may_clamp=is_unsure)

    def read(self, eqn: Any) -> Window | None:
        """What the equation takes from its first operand, if it is a slice."""
        if eqn.primitive.name == "dynamic_slice":
            return self.window(eqn, eqn.invars[1:], eqn.params["slice_sizes"])
        if eqn.primitive.name != "slice":
            return None
        starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
        sizes = [limit - start for start, limit in zip(starts, limits, strict=True)]
        return Window([Line(0, int(start)) for start in starts], tuple(sizes))


def _fits(span: tuple[int, int], dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "b" or (np.iinfo(dtype).min <= span[0] and span[1] <= np.iinfo(dtype).max)


class Chunk(NamedTuple):
    """`length` iterations from `first`, and the values that are the same in all of them."""

    flat: Flat
    env: Env
    first: Any
    length: int

    def fetch(self, atom: Atom) -> Any:
        """The value of an atom that is the same in all the iterations."""
        return self.flat.evaluate(self.env, [atom])[0]

    def corner(self, window: Window) -> list[Any]:
        """Where the block starts that holds the window of every iteration."""
        found = []
        for line in filter(None, window.starts):
            start: Any = line.span(self.length)[0]
            if line.base is not None:
                base = self.fetch(line.base)
                start = base + start if start else base
            found.append(self.first * line.slope + start if line.slope else start)
        return found

    def rows(self, array: jax.Array, window: Window) -> jax.Array:
        """The window of each iteration, stacked. It must tile, or be one element wide."""
        axis, sizes, stride = window.axis, list(window.sizes), abs(window.slope)
        assert axis is not None
        sizes[axis] += stride * (self.length - 1)
        corner = self.corner(window)
        if all(type(start) is int for start in corner):
            block = lax.slice(array, corner, [a + b for a, b in zip(corner, sizes, strict=True)])
        else:
            block = slicing.window(array, corner, sizes, window.may_clamp)
        if not window.tiles:
            block = lax.slice_in_dim(block, 0, None, stride, axis)
        block = block.reshape(*sizes[:axis], self.length, *window.sizes[axis:])
        block = jnp.moveaxis(block, axis, 0)
        return lax.rev(block, (0,)) if window.slope < 0 else block

    def block(self, rows: jax.Array, window: Window) -> jax.Array:
        """The reverse of `rows`, for a window that tiles."""
        axis, sizes = window.axis, list(window.sizes)
        assert axis is not None
        sizes[axis] *= self.length
        rows = lax.rev(rows, (0,)) if window.slope < 0 else rows
        return jnp.moveaxis(rows.reshape(self.length, *window.sizes), 0, axis).reshape(sizes)
