"""NumPy's interpolation, quadrature, differences and weighted mean on the device."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context import ownership
from autojit._ir.padding import dims
from autojit._numpy.functions import add
from autojit._numpy.rows import Cast, Outcome, Unsupported
from autojit._report.errors import refusal
from autojit._values import rooms

Array = jax.Array


def _require_rising(outcome: Outcome, points: Array) -> None:
    """Compile for points that are in order. A call that has others leaves them to the host."""
    site = ownership.site(), "rising"
    if dims.any_varies([points]) or len(points) < 2:
        raise Unsupported
    if rooms.has_overflowed(site) or not rooms.can_grow():
        raise Unsupported
    error = refusal("needs-a-value", "These points are not in order.", ownership.here())
    outcome.fail_if(~(points[:-1] <= points[1:]), rooms.for_rare_case(site, error))


def _interp(
    outcome: Outcome, x: Array, xp: Array, fp: Array, left: Array | None, right: Array | None
) -> Array:
    """NumPy's own steps, which try from the other end of a segment where they get a NaN."""
    _require_rising(outcome, xp)
    at = jnp.clip(jnp.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    (x0, x1), (y0, y1) = ((each[at], each[at + 1]) for each in (xp, fp))
    is_inside = (x >= xp[0]) & (x < xp[-1])
    slope = jnp.where(is_inside, y1 - y0, 0) / jnp.where(is_inside, x1 - x0, 1)
    found = slope * (x - x0) + y0
    other = jnp.where(y0 == y1, y0, jnp.where(x == x0, y0, slope * (x - x1) + y1))
    found = jnp.where(jnp.isnan(found), other, found)
    found = jnp.where(x >= xp[-1], fp[-1], found)
    found = jnp.where(x > xp[-1], fp[-1] if right is None else right, found)
    found = jnp.where(x < xp[0], fp[0] if left is None else left, found)
    return jnp.where(jnp.isnan(x), x, found)


def _digitize(outcome: Outcome, x: Array, bins: Array, right: bool = False) -> Array:
    _require_rising(outcome, bins)
    return jnp.searchsorted(bins, x, "left" if right else "right")


def _as_result(outcome: Outcome, array: Array) -> Array:
    """An operand in the result's dtype, unless NumPy would first wrap or round it in its own."""
    dtype = np.result_type(outcome.like)
    if array.ndim and array.dtype not in (dtype, np.dtype(int)):
        raise Unsupported
    return array.astype(dtype)


def _ends(array: Array, axis: int) -> tuple[Array, Array]:
    """An array less its last row along an axis, and less its first."""
    lead = [slice(None)] * axis
    return array[(*lead, slice(None, -1))], array[(*lead, slice(1, None))]


def _trapezoid(
    outcome: Outcome, y: Array, x: Array | None, dx: Array | None, axis: int = -1
) -> Array:
    axis %= y.ndim
    first, second = _ends(_as_result(outcome, y), axis)
    if x is None:
        widths = 1 if dx is None else _as_result(outcome, dx)
    elif x.ndim == 1:
        starts, stops = _ends(_as_result(outcome, x), 0)
        widths = lax.expand_dims(stops - starts, [at for at in range(y.ndim) if at != axis])
    else:
        raise Unsupported
    return jnp.sum(widths * (first + second) / 2, axis)


def _gradient(
    outcome: Outcome, f: Array, *spacings: Array, axis: int | None = None
) -> Array | tuple[Array, ...]:
    """Central differences on an even grid, and one-sided ones at its edges."""
    if dims.any_varies([f]) or any(x.ndim for x in spacings) or type(axis) not in (int, type(None)):
        raise Unsupported
    axes = range(f.ndim) if axis is None else [axis % f.ndim]
    steps = [x.astype(f.dtype) for x in spacings] or [jnp.ones((), f.dtype)]

    def along(axis: int, step: Array) -> Array:
        rows = jnp.moveaxis(f, axis, 0)
        edges = (rows[1:2] - rows[:1]) / step, (rows[-1:] - rows[-2:-1]) / step
        inner = (rows[2:] - rows[:-2]) / (2 * step)
        return jnp.moveaxis(jnp.concatenate([edges[0], inner, edges[1]]), 0, axis)

    found = tuple(map(along, axes, steps * len(axes) if len(steps) == 1 else steps))
    return found if found[1:] else found[0]


def _average(
    outcome: Outcome,
    a: Array,
    weights: Array | None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Array:
    if weights is None or type(axis) not in (int, type(None)):
        raise Unsupported
    if weights.ndim != a.ndim and axis is not None:
        weights = lax.expand_dims(weights, [at for at in range(a.ndim) if at != axis % a.ndim])
    elif not dims.same(weights.shape, a.shape):
        raise Unsupported
    total = jnp.sum(weights, axis, keepdims=keepdims)
    outcome.fail_if(total == 0, ZeroDivisionError("Weights sum to zero, can't be normalized"))
    return jnp.sum(a * weights, axis, keepdims=keepdims) / total


add("interp", "x! xp! fp! left! right!", _interp, kinds="f")
add("digitize", "x! bins! right", _digitize, cast=Cast.COMMON, kinds="if")
add("trapezoid", "y! x? dx? axis", _trapezoid, cast=Cast.COMMON, kinds="if")
add("gradient", "f! *varargs? * axis", _gradient, kinds="f")
add("average", "a! axis weights! * keepdims", _average, kinds="f")
