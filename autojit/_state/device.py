"""Bring host values onto the device: as inputs, tables, or arithmetic that provably agrees."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._ir import casts, costs, scalars, slicing
from autojit._state import host, proofs, tables
from autojit._state.exprs import Expr, upstream, value_of
from autojit._state.tables import NAMES
from autojit._state.trace import current


def int_range() -> tuple[int, int]:
    info = np.iinfo(jax.dtypes.canonicalize_dtype(int))
    return int(info.min), int(info.max)


def fits(bounds: Any) -> bool:
    low, high = int_range()
    return bounds is not None and low <= bounds[0] and bounds[1] <= high


def narrowed(value: Any) -> Any:
    """A private copy of a NumPy value in JAX's dtype, or None if its integers do not fit."""
    dtype = jax.dtypes.canonicalize_dtype(int if value.dtype == object else value.dtype)
    if value.dtype != dtype and np.issubdtype(dtype, np.integer) and value.size:
        info = np.iinfo(dtype)
        if value.min() < info.min or value.max() > info.max:
            return None
    return np.array(value, dtype)


def to_device(value: Any) -> Any:
    """What JAX should be given for `value`: a tracer for a `Host`, weak if Python's own."""
    if type(value) is not host.Host:
        return host.frozen(value) if type(value) is np.ndarray else value
    expr = host.argument(value)
    if type(expr) is not Expr or type(expr.value) in (str, range):
        return host.pin(value)
    done: dict[Expr, Any] = {}
    for part in upstream([expr], lambda part: bool(part.axes) and _is_native(part)):
        done[part] = _natively(part, done)
    return done[expr] if expr in done else _from_host(expr)


def _from_host(expr: Expr) -> Any:
    trace, value = current(), expr.value
    if expr in trace.converted:
        return trace.converted[expr]
    if expr.axes:
        return _from_table(expr)
    if type(value) is int and not fits((value, value)):
        return host.fix(expr)
    if type(value) is int:
        trace.guard("{1} <= {0} <= {2}", expr, *int_range())
    if type(value) in host.NUMBERS:
        return trace.converted.setdefault(expr, trace.input(expr, jax.typeof(value)))
    if value.dtype.kind in "OSUMm":
        return host.fix(expr)
    trace.converted[expr] = array_input(expr)
    return trace.converted[expr]


def array_input(expr: Any) -> Any:
    """The tracer for a NumPy value, or for an expression that gives one at each call."""
    trace = current()
    ready, label = tables.derived(narrowed, [expr]), getattr(expr, "label", "")
    if value_of(ready) is None:
        name = f"`{label}`" if label else "This value"
        trace.refuse("integer-overflow", f"{name} holds an integer that JAX would truncate.")
    if type(ready) is not Expr:
        return jnp.asarray(ready)
    ready.label = label
    trace.guard("{0} is not None", ready)
    return trace.input(ready, jax.typeof(ready.value))


def _from_table(expr: Expr) -> Any:
    if any(axis.guessing for axis in expr.axes):  # This trace of the body will be thrown away.
        index = tables.innermost(expr).tracer
        dtype = jax.dtypes.canonicalize_dtype(
            type(expr.value) if type(expr.value) in host.NUMBERS else expr.value.dtype
        )
        values = jnp.broadcast_to(index.astype(dtype), np.shape(expr.value))
    else:
        table, axes = tables.table(expr)
        values = slicing.element(array_input(table), [axis.tracer for axis in axes])
    return casts.cast(values, values.dtype, type(expr.value) in (int, float, complex))


def _is_native(expr: Expr) -> bool:
    """Whether the device's arithmetic gives Python's result, to one rounding for a float."""
    if expr is tables.innermost(expr).index:
        return True
    name, values = NAMES.get(expr.template), [value_of(arg) for arg in expr.args]
    if name is None or any(type(value) not in (bool, int, float) for value in values):
        return False
    bounds = [proofs.bounds_of(arg) for arg in expr.args]
    if name == "Select" and type(values[1]) is not type(values[2]):
        return False
    if any(type(v) is not float and not fits(b) for v, b in zip(values, bounds, strict=True)):
        return False
    if type(expr.value) is not float:
        return fits(expr.bounds) and float not in map(type, values)
    if _has_small_table(expr):  # That is exact, which `jnp.floor(i / 41)` would notice.
        return False
    # Products lose nothing to cancellation, nor do sums of terms of one sign.
    one_sign = all(b and b[0] >= 0 for b in bounds)
    moderate = all(b is None or not any(b) or 1e-18 < max(map(abs, b)) < 1e18 for b in bounds)
    return moderate and (name in ("Mult", "Div", "USub", "Select") or (name == "Add" and one_sign))


def _has_small_table(expr: Expr) -> bool:
    fixed = all(part.axes for part in upstream([expr], lambda _: True))
    return fixed and math.prod(axis.length for axis in expr.axes) <= costs.EXACT_FLOATS


def _natively(expr: Expr, done: dict[Expr, Any]) -> Any:
    if not expr.args:
        return tables.innermost(expr).tracer
    name = NAMES[expr.template]
    args = [
        a if type(a) is not Expr else done[a] if a in done else _from_host(a) for a in expr.args
    ]
    if name in ("Mod", "FloorDiv") and all(
        b and b[0] >= 0 for b in map(proofs.bounds_of, expr.args)
    ):
        name = f"Positive{name}"
    return scalars.scalar_operation(name, args, type(expr.value))
