"""Padding rules for the primitives that compute: elementwise ones, reductions and products.

A rule takes the sizes, the equation and its padded operands, and gives its padded results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from autojit import _private
from autojit._ir import casts, jaxprs, traits
from autojit._ir.padding import dims
from autojit._ir.padding.layouts import NoRule, Padded, Sizes, along, index

Eqn = core.JaxprEqn
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}

_ELEMENTWISE = traits.ELEMENTWISE | {
    "convert_element_type", "copy", "select_n", "neg", "abs", "max", "min", "clamp", "sign",
    "floor", "ceil", "round", "real", "imag", "complex", "conj", "stop_gradient",
    "reduce_precision", "name", "eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to",
    "is_finite", "and", "or", "xor", "not", "shift_left", "shift_right_arithmetic",
    "shift_right_logical", "clz", "population_count", "random_clone", "random_fold_in",
    "random_seed", "stage",
}  # fmt: skip


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register the rule for these primitives."""

    def register(fn: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, fn))
        return fn

    return register


def rebind(eqn: Eqn, *arrays: Any, **params: object) -> Any:
    """The result of an equation on other operands, and with these parameters changed."""
    results = jaxprs.bind(eqn.replace(params=eqn.params | params), arrays)
    return results if eqn.primitive.multiple_results else results[0]


def shape_of(eqn: Eqn, at: int = 0) -> tuple[Any, ...]:
    """The true shape of one of an equation's results."""
    return eqn.outvars[at].aval.shape  # type: ignore[attr-defined, no-any-return]


def aligned(sizes: Sizes, shape: Sequence[Any], operands: Sequence[Padded]) -> list[Padded]:
    """Operands that broadcast to `shape`, with one layout for each axis."""
    ranked = [x for x in operands if x.shape]
    layouts = [sizes.common(d, (x.layouts[at] for x in ranked)) for at, d in enumerate(shape)]

    def spread(x: Padded) -> Padded:
        is_constant = not (
            isinstance(x.array, jax.core.Tracer) and traits.is_inexact(x.array.dtype)
        )
        if not x.shape and is_constant:
            return x
        array = x.array if x.shape else lax.broadcast(x.array, [1] * len(shape))
        own = tuple(d if dims.varies(d) else n for d, n in zip(shape, array.shape, strict=True))
        x = Padded(array, own, x.layouts or (None,) * len(shape), x.is_zeroed and bool(x.shape))
        return sizes.arranged(x, layouts)

    return [*map(spread, operands)]


@rule(*_ELEMENTWISE)
def _elementwise(sizes: Sizes, eqn: Eqn, *operands: Padded) -> Padded:
    given = aligned(sizes, shape := shape_of(eqn), operands)
    if not traits.has_fixed_slope(eqn):  # One element for a whole axis is one too many for none.
        given = aligned(sizes, shape, [*map(sizes.solid, given)])
    layouts = next(x.layouts for x in given if x.shape)
    lengths = [
        max(n) if all(n) else 0
        for n in zip(*(x.array.shape for x in given if x.shape), strict=True)
    ]
    arrays = [x.array for x in given]
    if eqn.primitive.name in ("select_n", "clamp", "random_fold_in"):  # These broadcast no axis.
        wide = (at for at, x in enumerate(operands) if x.shape or given[at].shape)
        for at in wide:
            arrays[at] = lax.broadcast_in_dim(arrays[at], lengths, range(len(lengths)))
    return Padded(rebind(eqn, *arrays), shape, layouts)


@rule("bitcast_convert_type", "random_wrap", "random_unwrap")
def _on_last_axis(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    """A primitive that may add or drop a last axis, which is static."""
    shape, x = shape_of(eqn), sizes.solid(x)
    return Padded(rebind(eqn, x.array), shape, (*x.layouts, None)[: len(shape)])


def identity(name: str, dtype: Any) -> Any:
    """The value that a reduction with this in its name ignores."""
    if "sum" in name and "log" not in name or name.endswith(("_or", "_xor")):
        return 0
    if "prod" in name:
        return 1
    if name.endswith("_and"):
        return ~np.zeros((), dtype)
    if dtype == np.bool_:
        return np.bool_("min" in name)
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).max if "min" in name else jnp.iinfo(dtype).min, dtype)  # type: ignore[no-untyped-call]
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise NoRule("complex numbers have no order")
    return np.array(math.inf if "min" in name else -math.inf, dtype)


def _without(x: Padded, axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple(layout for at, layout in enumerate(x.layouts) if at not in axes)


@rule(*(f"reduce_{name}" for name in "sum prod max min and or xor".split()), "argmax", "argmin")
def _reduction(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    name, axes = eqn.primitive.name, eqn.params["axes"]
    x = sizes.compact(x, axes) if name.startswith("arg") else sizes.solid(x, axes)
    array = x.filled(filling := identity(name, dtype := x.array.dtype), axes)
    padded = [at for at in axes if x.layouts[at]]
    if padded and name in ("reduce_max", "reduce_min") and traits.is_inexact(dtype):
        result = rebind(eqn, array.astype(jnp.promote_types(dtype, "float32")))  # to count ties
        # Ties share a derivative, and padding ties with an infinite result: take its share back.
        counts = {at: lax.max(sizes.value(x.shape[at]), index(1)).astype(float) for at in padded}
        ratio = math.prod(max(x.array.shape[at], 1) / count for at, count in counts.items())
        result *= jnp.where(result == filling, jnp.asarray(ratio, result.dtype), 1)
        return Padded(result.astype(dtype), shape_of(eqn), _without(x, axes))
    return Padded(rebind(eqn, array), shape_of(eqn), _without(x, axes))


@rule("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _scan(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    axes = [eqn.params["axis"]]
    x = sizes.solid(x, axes)
    if "log" not in eqn.primitive.name:
        result = rebind(eqn, x.filled(identity(eqn.primitive.name, x.array.dtype), axes))
        return Padded(result, x.shape, x.layouts).zeroed()
    x = sizes.compact(x, axes)  # Its derivative is NaN wherever all so far are the identity.
    if eqn.params["reverse"]:
        result = rebind(eqn, x.filled(jnp.finfo(x.array.dtype).min, axes))  # type: ignore[no-untyped-call]
        greatest = lax.cummax(lax.stop_gradient(x.filled(-math.inf, axes)), axes[0], reverse=True)
        result = lax.select(greatest == -math.inf, greatest, result)
    else:
        result = rebind(eqn, x.filled(0, axes))
    return Padded(result, x.shape, x.layouts).zeroed()


@rule("sort")
def _sort(sizes: Sizes, eqn: Eqn, *operands: Padded) -> list[Padded]:
    axis, shape = eqn.params["dimension"], shape_of(eqn)
    given = aligned(sizes, shape, [sizes.solid(x) for x in operands])
    arrays, layouts = [x.array for x in given], given[0].layouts
    if (own := layouts[axis]) is None:
        return [Padded(array, shape, layouts) for array in rebind(eqn, *arrays)]
    is_padding = along(~own.mask, arrays[0].shape, axis)  # As a first key, it sorts last.
    found = rebind(eqn, is_padding, *arrays, num_keys=eqn.params["num_keys"] + 1)[1:]
    layouts = (*layouts[:axis], sizes.layout(shape[axis], own.length), *layouts[axis + 1 :])
    return [Padded(array, shape, layouts) for array in found]


@rule("call_hi_primitive")
def _search(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    side: Any = _private.search_side(eqn)
    if side is None:
        raise NoRule("it has no rule for padding")
    keys, values, dtype = sizes.compact(args[0]), sizes.solid(args[1]), args[0].array.dtype
    last = math.nan if traits.is_inexact(dtype) else identity("min", dtype)
    found = jnp.searchsorted(keys.filled(last), values.array, side)
    found = jnp.minimum(found, sizes.value(keys.shape[0])).astype(eqn.outvars[0].aval.dtype)  # type: ignore[attr-defined]
    return [Padded(found, shape_of(eqn), values.layouts)]


@rule("top_k")
def _top_k(sizes: Sizes, eqn: Eqn, x: Padded) -> list[Padded]:
    axis, x = eqn.params.get("axis", -1) % len(x.shape), sizes.compact(x)
    k = min(dims.room(eqn.params["k"]), x.array.shape[axis])
    least = identity("max", dtype := x.array.dtype)
    if traits.is_inexact(dtype):  # In the order of `top_k`, NaN with every bit set is the least.
        least = np.array(-1, f"i{dtype.itemsize}").view(dtype)
    found = rebind(eqn, x.filled(least, [axis]), k=k)
    return [sizes.fresh(array, shape_of(eqn)) for array in found]


@rule("dot_general")
def _dot(sizes: Sizes, eqn: Eqn, left: Padded, right: Padded) -> Padded:
    summed, batch = eqn.params["dimension_numbers"]
    paired = [*summed[0], *batch[0]], [*summed[1], *batch[1]]
    wanted = [list(left.layouts), list(right.layouts)]
    for one, other in zip(*paired, strict=True):
        dim, own = left.shape[one], (left.layouts[one], right.layouts[other])
        wanted[0][one] = wanted[1][other] = sizes.common(dim, own) or sizes.prefix(dim)
    left, right = (
        sizes.solid(sizes.arranged(x, own)) for x, own in zip((left, right), wanted, strict=True)
    )
    layouts = *(left.layouts[at] for at in batch[0]), *_without(left, paired[0])
    result = rebind(eqn, left.filled(0), right.filled(0))
    return Padded(result, shape_of(eqn), (*layouts, *_without(right, paired[1]))).zeroed()


def _require_static(eqn: Eqn, *names: str) -> None:
    if any(map(dims.varies, jax.tree.leaves([eqn.params[name] for name in names]))):
        raise NoRule("its window or its padding depends on the size")


@rule("conv_general_dilated")
def _convolution(sizes: Sizes, eqn: Eqn, left: Padded, right: Padded) -> Padded:
    _require_static(eqn, "feature_group_count", "batch_group_count")
    numbers, params = eqn.params["dimension_numbers"], eqn.params
    grouped = params["feature_group_count"] > 1 and dims.varies(left.shape[numbers.lhs_spec[1]])
    if grouped or params["batch_group_count"] > 1 and dims.varies(left.shape[numbers.lhs_spec[0]]):
        raise NoRule("an axis whose size varies is split into groups")
    if any(dims.varies(low) for low, _ in params["padding"]):
        raise NoRule("its padding depends on the size")
    left, right = sizes.compact(left), sizes.compact(right)
    padding = []
    for at, (low, high) in enumerate(params["padding"]):  # Zeros are added to reach the last place.
        shapes = left.shape, right.shape, shape_of(eqn)
        own, kernel, out = (x[spec[at + 2]] for x, spec in zip(shapes, numbers, strict=True))
        if dims.varies(kernel) and dims.varies(out):
            raise NoRule("the zeros that pad its kernel would spread a NaN")
        reach = (dims.room(out) - 1) * params["window_strides"][at]
        reach += (dims.room(kernel) - 1) * params["rhs_dilation"][at] + 1
        length = (dims.room(own) - 1) * params["lhs_dilation"][at] + 1
        is_static = not any(map(dims.varies, (out, own, kernel, high)))
        padding.append((low, high if is_static else reach - length - low))
    result = rebind(eqn, left.filled(0), right.filled(0), padding=tuple(padding))
    return sizes.fresh(result, shape_of(eqn))


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _windows(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    _require_static(eqn, "window_dimensions", "padding")
    x = sizes.compact(x)
    return sizes.fresh(
        rebind(eqn, x.filled(identity(eqn.primitive.name, x.array.dtype))), shape_of(eqn)
    )


@rule("select_and_scatter_add", "select_and_gather_add")
def _chosen_in_windows(sizes: Sizes, eqn: Eqn, change: Padded, x: Padded) -> Padded:
    """The derivatives of the greatest or the least in each window."""
    _require_static(eqn, "window_dimensions", "padding")
    name = "max" if eqn.params["select_prim"].name == "ge" else "min"
    change, x = sizes.compact(change), sizes.compact(x)
    result = rebind(eqn, change.filled(0), x.filled(identity(name, x.array.dtype)))
    return sizes.fresh(result, shape_of(eqn))


@rule("fft")
def _fft(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    if any(map(dims.varies, eqn.params["fft_lengths"])):
        raise NoRule("padding would change every frequency")
    return Padded(rebind(eqn, x.array), shape_of(eqn), x.layouts)


@rule("iota")
def _iota(sizes: Sizes, eqn: Eqn) -> Padded:
    shape, axis = shape_of(eqn), eqn.params["dimension"]
    layouts = tuple(sizes.prefix(dim) if at == axis else None for at, dim in enumerate(shape))
    own = (1 if dims.varies(dim) and at != axis else dims.room(dim) for at, dim in enumerate(shape))
    return Padded(rebind(eqn, shape=tuple(own)), shape, layouts)


@rule("dim_as_value")
def _size(sizes: Sizes, eqn: Eqn) -> Padded:
    return Padded(casts.conform(sizes.value(eqn.params["dim"]), eqn.outvars[0].aval), (), ())
