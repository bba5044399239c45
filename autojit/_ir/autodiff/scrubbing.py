"""A primitive that zeroes NaNs and infinities where a cotangent is zero.

It changes no finite number, and its derivative is itself. So a derivative of any order is exact
where the cotangent only happens to be zero, and finite where the value was dropped. A `select`
with `stop_gradient` would get third derivatives wrong, and one without it second derivatives NaN.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from autojit._ir import casts, scopes, wide

Axes = tuple[tuple[int, int], ...]  # an axis of the value, and the like axis of each cotangent

# `scrub_p.bind(value, *cotangents, axes, shared)`. A cotangent counts as zero if it is zero all
# along its axes that are not in `axes`. Under `vmap`, a `shared` value is not copied for each row.
scrub_p = core.Primitive("autojit_scrub")


def _scrub(value: jax.Array, *cotangents: jax.Array, axes: Axes, shared: bool) -> jax.Array:
    aval, paired = jax.typeof(value), dict(sorted(axes))

    def is_zero(cotangent: jax.Array) -> jax.Array:
        kept = list(paired.values())
        others = [axis for axis in range(cotangent.ndim) if axis not in kept]
        zero = (cotangent == 0).transpose(*others, *kept).all(tuple(range(len(others))))
        if any((sharding := jax.typeof(zero).sharding).spec):
            spec = jax.sharding.PartitionSpec(*(aval.sharding.spec[mine] for mine in paired))
            zero = jax.sharding.reshard(zero, sharding.update(spec=spec))
        return lax.expand_dims(zero, [axis for axis in range(value.ndim) if axis not in paired])

    with wide.enabled_for(*(x.dtype for x in (value, *cotangents))):
        bad = functools.reduce(lax.bitwise_and, map(is_zero, cotangents), ~jnp.isfinite(value))
        return lax.select(bad, casts.zeros(aval), value)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: object) -> tuple[Any, Any]:
    tangent = tangents[0]
    if type(tangent) is not ad.Zero:
        tangent = scrub_p.bind(tangent, *primals[1:], **params)
    return scrub_p.bind(*primals, **params), tangent


def _transpose(
    cotangent: jax.Array | ad.Zero, _: object, *others: jax.Array, **params: object
) -> list[Any]:
    if type(cotangent) is not ad.Zero:
        (cotangent,) = scopes.droppable([scrub_p.bind(cotangent, *others, **params)])
    return [cotangent, *[None] * len(others)]


def _batch(
    args: Sequence[Any], dims: Sequence[int | None], *, axes: Axes, shared: bool
) -> tuple[Any, int | None]:
    size = next(arg.shape[dim] for arg, dim in zip(args, dims, strict=True) if dim is not None)
    value, *cotangents = (
        batching.bdim_at_front(arg, dim, size) for arg, dim in zip(args, dims, strict=True)
    )
    if shared and dims[0] is None:
        axes = tuple((mine, theirs + 1) for mine, theirs in axes)
        return scrub_p.bind(args[0], *cotangents, axes=axes, shared=shared), None
    axes = (0, 0), *((mine + 1, theirs + 1) for mine, theirs in axes)
    return scrub_p.bind(value, *cotangents, axes=axes, shared=shared), 0


scrub_p.def_impl(_scrub)
scrub_p.def_abstract_eval(lambda value, *cotangents, **params: value)
mlir.register_lowering(scrub_p, mlir.lower_fun(_scrub, multiple_results=False))
ad.primitive_jvps[scrub_p] = _jvp
ad.primitive_transposes[scrub_p] = _transpose
batching.primitive_batchers[scrub_p] = _batch
