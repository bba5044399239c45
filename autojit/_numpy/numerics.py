"""NumPy's interpolation, quadrature, differences and weighted mean on the device.

They run there only for data that the host lacks. NumPy itself is quicker with any other.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from autojit._context import ownership
from autojit._ir.padding import dims
from autojit._numpy import casting, contents, functions, operands
from autojit._numpy.contents import Place
from autojit._numpy.rows import Cast, Outcome, Unsupported
from autojit._values import host, rooms, varying

Array = jax.Array


def _is_the_devices(arguments: Mapping[str, object]) -> bool:
    return operands.place_of(dict(arguments)) is Place.DEVICE


def _are_in_order(points: ArrayLike) -> bool:
    points = np.asarray(points)
    return bool((points[:-1] <= points[1:]).all())


def _is_in_a_table(name: str, arguments: Mapping[str, object]) -> bool:
    """Whether the device's data is looked up among points that are in order, as the row assumes."""
    points = arguments[name]
    if not _is_the_devices(arguments) or any(map(varying.is_varying, operands.leaves(points))):
        return False
    if len(shape := np.shape(operands.mapped(contents.sample, points))) != 1 or shape[0] < 2:
        return False
    if operands.place_of(points) <= Place.HOST:
        known = operands.mapped(contents.on_host, points)
        return bool(host.pin(contents.derived(_are_in_order, known)))
    if not rooms.may_rule_out(site := (ownership.site(), name)):
        return False
    staged = operands.staged(points)
    with casting.numpys_rules():
        is_out_of_order = ~(staged[:-1] <= staged[1:]).all()
    rooms.retrace_if(is_out_of_order, site, "A table's points are out of order.")
    return True


def _interp(
    _: Outcome, x: Array, xp: Array, fp: Array, left: Array | None, right: Array | None
) -> Array:
    """NumPy's own steps, which try from the other end of a segment where they get a NaN."""
    at = jnp.clip(jnp.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    (x0, x1), (y0, y1) = ((each[at], each[at + 1]) for each in (xp, fp))
    is_inside = (x >= xp[0]) & (x < xp[-1])
    slope = jnp.where(is_inside, y1 - y0, 0) / jnp.where(is_inside, x1 - x0, 1)
    found = slope * (x - x0) + y0
    other = jnp.where(y0 == y1, y0, jnp.where(x == x0, y0, slope * (x - x1) + y1))
    found = jnp.where(jnp.isnan(found), other, found)
    found = jnp.where((x == x0) & (y0 == 0) & jnp.signbit(y0), y0, found)
    found = jnp.where(x >= xp[-1], fp[-1], found)
    found = jnp.where(x > xp[-1], fp[-1] if right is None else right, found)
    found = jnp.where(x < xp[0], fp[0] if left is None else left, found)
    return jnp.where(jnp.isnan(x), x, found)


def _digitize(_: Outcome, x: Array, bins: Array, right: bool = False) -> Array:
    dtype = np.promote_types(x.dtype, bins.dtype)  # A Python number has 64 bits here.
    return jnp.searchsorted(bins.astype(dtype), x.astype(dtype), "left" if right else "right")


def _ends(array: Array, axis: int) -> tuple[Array, Array]:
    """An array less its last row along an axis, and less its first."""
    lead = [slice(None)] * axis
    return array[(*lead, slice(None, -1))], array[(*lead, slice(1, None))]


def _trapezoid(
    outcome: Outcome, y: Array, x: Array | None, dx: Array | None, axis: int = -1
) -> Array:
    """Integers are added, subtracted and multiplied as they are, and only then become floats."""
    axis, dtype = axis % y.ndim, np.result_type(outcome.like)
    first, second = _ends(y, axis)
    widths = jnp.ones((), dtype) if dx is None else dx
    if x is not None and x.ndim == 1:
        starts, stops = _ends(x, 0)
        widths = lax.expand_dims(stops - starts, [at for at in range(y.ndim) if at != axis])
    elif x is not None:
        raise Unsupported
    if any(each.ndim and each.dtype not in (dtype, np.dtype(int)) for each in (y, widths)):
        raise Unsupported  # NumPy would round or wrap in a narrower type.
    common = np.dtype(int) if y.dtype.kind == "i" and widths.dtype.kind in "ib" else dtype
    return jnp.sum(
        (widths.astype(common) * (first + second).astype(common)).astype(dtype) / 2, axis
    )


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


add = functools.partial(functions.add, kinds="f", applies=_is_the_devices)
add("interp", "x! xp! fp! left! right!", _interp, applies=functools.partial(_is_in_a_table, "xp!"))
add(
    "digitize",
    "x? bins! right",
    _digitize,
    cast=Cast.COMMON,
    kinds="if",
    applies=functools.partial(_is_in_a_table, "bins!"),
)
add("trapezoid", "y! x? dx? axis", _trapezoid, cast=Cast.COMMON, kinds="if")
add("gradient", "f! *varargs? * axis", _gradient)
add("average", "a! axis weights! * keepdims", _average)
