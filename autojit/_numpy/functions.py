"""NumPy's functions and array methods on the device, but for ufuncs and linear algebra."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context import ownership
from autojit._ir import wide
from autojit._ir.padding import dims
from autojit._numpy import distinct
from autojit._numpy.index_errors import out_of_bounds
from autojit._numpy.rows import Cast, Outcome, Row, Unsupported, plainly
from autojit._report.errors import refusal
from autojit._trace.context import current
from autojit._values import rooms, sizes

Array = jax.Array
TABLE: dict[Any, Row] = {}


def add(names: str, parameters: str, lower: Any = ..., home: Any = np, **options: Any) -> None:
    """Add rows. By default each is worked out by the function of its name in `jax.numpy`."""
    twin = jnp if home is np else getattr(jnp, home.__name__.rpartition(".")[2], None)
    for name in filter(functools.partial(hasattr, home), names.split()):
        own = plainly(getattr(twin, name)) if lower is ... else lower
        TABLE[getattr(home, name)] = Row(parameters, own, **options)


def _reshaped(outcome: Outcome, a: Array, order: str | None = "C", **_: object) -> Array:
    if order not in ("C", None):
        raise Unsupported
    return lax.reshape(a, np.shape(outcome.like))


def copied(outcome: Outcome, a: Array, **_: object) -> Array:
    """The `lower` of the functions that only copy or cast."""
    return lax.expand_dims(a, range(np.ndim(outcome.like) - a.ndim))


def _filled(outcome: Outcome, *data: Array, **_: object) -> Array:
    return jnp.broadcast_to(data[-1], outcome.like.shape)


def _index_of(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`argmax` or `argmin`. JAX cannot lower either with an index of 64 bits."""

    def lower(outcome: Outcome, a: Array, axis: int | None = None, **_: object) -> Array:
        a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis % a.ndim)
        found = fn(a, axis, np.int32)
        return lax.expand_dims(found, range(axis, axis + np.ndim(outcome.like) - found.ndim))

    return lower


def _numpys_order(dtype: np.dtype[Any], axis: int, words: Array) -> np.ndarray:
    values = (
        wide.host_values(words, dtype) if np.asarray(words).dtype != dtype else np.asarray(words)
    )
    return np.argsort(values, axis).astype(np.int32)


def _rule_out_ties(outcome: Outcome, has_ties: Array) -> None:
    """Leave ties out of the program, since no callback can take a size that varies."""
    what = "`argsort` may meet ties in an array whose size varies. Pass `kind='stable'`."
    if not rooms.may_rule_out(site := ownership.site()):
        current().refuse("varying-size", what)
    outcome.fail_if(has_ties, rooms.for_rare_case(site, refusal("varying-size", what, None)))


def _argsort(
    outcome: Outcome,
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    stable: object = None,
) -> Array:
    """The stable order. Where NumPy's default is asked for and there are ties, the host's."""
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis % a.ndim)
    a = lax.stop_gradient(a)
    ordered, order = lax.sort((a, lax.broadcasted_iota(np.int32, a.shape, axis)), axis, True, 1)
    if stable or kind in ("stable", "mergesort") or a.shape[axis] in (0, 1):
        return order
    if kind not in (None, "quicksort"):
        raise Unsupported
    earlier, later = (lax.slice_in_dim(ordered, a, b, 1, axis) for a, b in ((0, -1), (1, None)))
    if dims.any_varies([a]):
        _rule_out_ties(outcome, ~(earlier < later).all())
        return order

    def on_host() -> Array:
        words = wide.to_words(a) if a.dtype.itemsize == 8 else a
        sort = functools.partial(_numpys_order, a.dtype, axis)
        shape = jax.ShapeDtypeStruct(a.shape, np.int32)
        return jax.pure_callback(sort, shape, words, vmap_method="sequential")  # type: ignore[no-any-return]

    return lax.cond((earlier < later).all(), lambda: order, on_host)  # type: ignore[no-any-return]


def _indices(outcome: Outcome, indices: Array, size: int, axis: int) -> Array:
    if indices.dtype.kind not in "iu":
        raise Unsupported
    indices = indices.astype(int)
    error = out_of_bounds(indices, axis, sizes.count_of(size))
    outcome.fail_if((indices >= size) | (indices < -size), error)
    return jnp.where(indices < 0, indices + size, indices).astype(np.int32)


def _taking(take: Callable[..., Array], usual: int | None) -> Callable[..., Array]:
    def lower(outcome: Outcome, a: Array, indices: Array, axis: int | None = usual) -> Array:
        a, axis = (a.ravel(), 0) if axis is None else (a, axis)
        return take(a, _indices(outcome, indices, a.shape[axis], axis), axis, mode="clip")

    return lower


def _variance(_: Outcome, a: Array, ddof: float = 0, **options: Any) -> Array:
    """With no degree of freedom left, NumPy divides by zero where JAX gives NaN."""
    found = jnp.var(a, **options)
    if not ddof:
        return found
    axes = np.arange(a.ndim)[... if options.get("axis") is None else np.array(options["axis"])]
    count = jnp.asarray(math.prod(a.shape[at] for at in axes.flat), found.dtype)
    return found * count / jnp.maximum(count - ddof, 0)


def _clip(_: Outcome, a: Array, low: Array | None, high: Array | None) -> Array:
    a = a if low is None else jnp.maximum(a, low)
    return a if high is None else jnp.minimum(a, high)


def _round(_: Outcome, a: Array, decimals: int = 0) -> Array:
    if not decimals:
        return jnp.rint(a)
    scale = lax.select(a == a, jnp.full_like(a, 10.0 ** abs(decimals)), a)  # XLA would invert it.
    return jnp.rint(a * scale) / scale if decimals > 0 else jnp.rint(a / scale) * scale


def _mean(outcome: Outcome, a: Array, **options: Any) -> Array:
    total = jnp.sum(a.astype(np.promote_types(a.dtype, np.float32)), **options)
    axes = range(a.ndim) if options.get("axis") is None else np.atleast_1d(options["axis"])
    count = jnp.full_like(total, math.prod(a.shape[axis] for axis in axes if a.ndim))
    return total / lax.select(total == total, count, total)  # XLA would multiply by its inverse.


def _skipping_nan(fn: Callable[..., Array]) -> Callable[..., Array]:
    """A reduction such as `nanmax`, for which NumPy warns if there is nothing else."""

    def lower(outcome: Outcome, a: Array, **options: object) -> Array:
        found = fn(a, **options)
        outcome.warnings.append(lambda: jnp.isnan(found))
        return found

    return lower


def _polyval(_: Outcome, p: jax.Array, x: jax.Array) -> jax.Array:
    """NumPy starts from zero times `x`, which is NaN for an infinite one."""
    return jnp.where(~jnp.isfinite(x) & bool(len(p)), np.nan, jnp.polyval(p, x))


def _unravel(outcome: Outcome, indices: Array, shape: Any) -> tuple[Array, ...]:
    size = int(np.prod(shape))
    error = ValueError(f"index is out of bounds for array with size {size}")
    outcome.fail_if((indices < 0) | (indices >= size), error)
    return jnp.unravel_index(indices, shape)


def _pad(_: Outcome, a: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or type(pad_width) is dict:
        raise Unsupported
    return jnp.pad(a, pad_width, mode, **options)


def _einsum(_: Outcome, *operands: Array, subscripts: object, **__: object) -> Array:
    if type(subscripts) is not str:
        raise Unsupported
    return jnp.einsum(subscripts, *operands)


def _cross(_: Outcome, a: Array, b: Array, **options: Any) -> Array:
    with jax.disable_jit():  # Its products are then in the open, to be rounded as NumPy's are.
        return jnp.cross(a, b, **options)


def _linspace(_: Outcome, start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    steps = jnp.arange(num, dtype=start.dtype).reshape(-1, *[1] * max(start.ndim, stop.ndim))
    points = steps * ((stop - start) / max(num - endpoint, 1)) + start
    return points.at[-1].set(stop) if endpoint and num > 1 else points


_MOVES = {"only_moves": True}
_COMMON, _INEXACT = {"cast": Cast.COMMON}, {"cast": Cast.INEXACT}
_REAL, _NUMBERS = {"kinds": "biuf"}, {"kinds": "iufc"}

# Views
add(
    """transpose permute_dims matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip
    fliplr flipud rot90 broadcast_to diagonal split array_split hsplit vsplit dsplit unstack""",
    "",
    None,
)
add("sliding_window_view", "", None, np.lib.stride_tricks)
add("transpose swapaxes squeeze diagonal view", "", None, np.ndarray)
add("atleast_1d atleast_2d atleast_3d broadcast_arrays", "*arrays?", **_MOVES)
add("real imag", "val!", **_MOVES, **_COMMON)
# Views or copies
add("reshape", "a! -shape order * -newshape -copy", _reshaped, **_MOVES)
add("ravel", "a! order", _reshaped, **_MOVES)
add("ravel flatten", "a! order", _reshaped, np.ndarray, **_MOVES)
add("array", "object! -dtype * -copy -order -ndmin", copied, **_MOVES)
add("asarray asanyarray", "a! -dtype -order * -copy", copied, **_MOVES)
add("require", "a! -dtype -requirements", copied, **_MOVES)
add("ascontiguousarray asfortranarray", "a! -dtype", copied, **_MOVES)
add("astype", "x! -dtype * -copy", copied, **_MOVES)
add(
    "astype",
    "a! -dtype -order -casting * -copy",
    copied,
    np.ndarray,
    applies=lambda arguments: arguments.get("-casting") != "same_value",  # That checks the data.
    **_MOVES,
)
add("copy", "a! -order", copied, **_MOVES)
add("copy", "a! -order", copied, np.ndarray, **_MOVES)
TABLE |= {np.dtype(code).type: Row("x!", copied, only_moves=True) for code in "?bhilqBHILQefdFD"}
# Creation and joining
add("full", "-shape fill_value! -dtype", _filled, **_MOVES)
add("full_like", "a? fill_value! -dtype * -shape", _filled, **_MOVES)
add("linspace", "start! stop! num endpoint", _linspace, kinds="f")
add("concatenate stack", "arrays+ axis * -dtype", **_MOVES)
add("hstack vstack dstack column_stack", "tup+", **_MOVES)
add("append", "arr! values! axis", **_MOVES)
add("meshgrid", "*xi? * indexing sparse -copy", **_MOVES)
add("take", "a! indices? axis", _taking(jnp.take, None), **_MOVES)
add("take_along_axis", "arr! indices? axis", _taking(jnp.take_along_axis, -1), **_MOVES)
add("roll", "a! shift? axis")
add("tile", "A! reps")
add("repeat", "a! repeats axis")
add("pad", "array! pad_width mode * constant_values", _pad)
add("diag tril triu", "m! k")
# Elements
add("where", "condition? x! y!", plainly(lambda test, x, y: jnp.where(test, x, y)))
add("clip", "a! a_min! a_max!", _clip, **_REAL)
add("clip", "a! min! max!", _clip, np.ndarray, **_REAL)
add("round around", "a! decimals", _round, kinds="f")
add("nan_to_num", "x! * nan posinf neginf", kinds="f")
add("isclose allclose", "a! b! rtol atol equal_nan", **_INEXACT)
add("array_equal", "a1! a2!", plainly(distinct.are_equal), **_COMMON)
add("isin", "element! test_elements! * invert", **_COMMON)
add("isposinf isneginf", "x!", **_INEXACT, **_REAL)
add("angle", "z!", **_INEXACT)
add("sinc", "x!", lambda _, x: jnp.where(jnp.isinf(x), np.nan, jnp.sinc(x)), kinds="f")
add("polyval", "p! x!", _polyval, kinds="fc")
add("unravel_index", "indices! shape", _unravel)
# Reductions and scans
add("sum prod", "a! axis -dtype * keepdims", **_NUMBERS)
add("nansum nanprod", "a! axis * keepdims", **_NUMBERS)
add("mean", "a! axis -dtype * keepdims", _mean, kinds="fc")
add("nanmean", "a! axis -dtype * keepdims", _skipping_nan(jnp.nanmean), kinds="f")
add("nanstd", "a! axis * ddof keepdims", _skipping_nan(jnp.nanstd), **_INEXACT)
add("nanvar", "a! axis * ddof keepdims", _skipping_nan(jnp.nanvar), **_INEXACT)
add("nanmax", "a! axis * keepdims", _skipping_nan(jnp.nanmax), kinds="iuf")
add("nanmin", "a! axis * keepdims", _skipping_nan(jnp.nanmin), kinds="iuf")
add("var", "a! axis * ddof keepdims", _variance, **_INEXACT)
add("std", "a! axis * ddof keepdims", lambda *x, **k: jnp.sqrt(_variance(*x, **k)), **_INEXACT)
add("max min amax amin", "a! axis * keepdims", **_REAL)
add("ptp", "a! axis * keepdims", kinds="iuf")
add("any all count_nonzero", "a! axis * keepdims", **_COMMON, **_REAL)
add("argmax", "a! axis * keepdims", _index_of(lax.argmax), **_COMMON, **_REAL)
add("argmin", "a! axis * keepdims", _index_of(lax.argmin), **_COMMON, **_REAL)
add("median", "a! axis * keepdims", kinds="f")
add("cumsum cumprod", "a! axis -dtype", **_NUMBERS)
add("diff", "a! n axis")
add("trace", "a! offset axis1 axis2", **_NUMBERS)
# Sorting and searching
add("sort", "a! axis -kind * -stable", **_REAL)
add("argsort", "a! axis kind * stable", _argsort, **_COMMON, **_REAL)
add("searchsorted", "a! v! side", **_COMMON, **_REAL)
# Products
add("dot inner outer vdot kron", "a! b!", **_NUMBERS)
add("tensordot", "a! b! axes", **_NUMBERS)
add("cross", "a! b! * axis", _cross, kinds="ifc")
add("einsum", "subscripts *operands * -optimize", _einsum, **_NUMBERS)
add("convolve correlate", "a! v! mode", kinds="f")

# A method takes the arguments of the function of its name, unless it has a row of its own.
for _name in dir(np.ndarray):
    if getattr(np, _name, None) in TABLE and callable(_method := getattr(np.ndarray, _name)):
        TABLE.setdefault(_method, TABLE[getattr(np, _name)])
TABLE[np.ndarray.reshape] = Row("a! -0 -1 -2 -3 -4 -5 * order -copy", _reshaped, only_moves=True)
TABLE[np.ndarray.conj] = TABLE[np.ndarray.conjugate] = Row("a!", plainly(jnp.conj))

_REDUCTIONS: dict[Any, tuple[Any, Any]] = {
    np.add: (jnp.sum, jnp.cumsum),
    np.multiply: (jnp.prod, jnp.cumprod),
    np.maximum: (jnp.max, lax.cummax),
    np.minimum: (jnp.min, lax.cummin),
    np.logical_and: (jnp.all, None),
    np.logical_or: (jnp.any, None),
}


def _along(fn: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, a, axis=0, **options: fn(
        a, axis=axis % a.ndim if type(axis) is int else axis, **options
    )


for _ufunc, (_reduce, _scan) in _REDUCTIONS.items():
    _kinds = "iuf" if _scan else "b"
    TABLE[_ufunc.reduce] = Row("array! axis -dtype * keepdims", _along(_reduce), kinds=_kinds)
    if _scan:
        TABLE[_ufunc.accumulate] = Row("array! axis -dtype", _along(_scan), kinds=_kinds)
