"""Arguments that a library would misread if they were converted by the general rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._host import callables, custom_derivatives
from autojit._ir import casts
from autojit._ir.autodiff import injections
from autojit._objects import lists
from autojit._objects.lists import ListView
from autojit._private import flax
from autojit._trace.arrays import is_tracer
from autojit._values import device, host, numbers, protocol
from autojit._values.host import Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number

Arguments = tuple[Sequence[Any], dict[str, Any]]
# Where each takes its starts.
_SLICERS = {"dynamic_slice": 1, "dynamic_slice_in_dim": 1, "dynamic_index_in_dim": 1,
            "dynamic_update_slice": 2, "dynamic_update_slice_in_dim": 2,
            "dynamic_update_index_in_dim": 2}  # fmt: skip


def adapted(fn: object, package: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    """The arguments of a call, with seeds, derivative rules, slice starts and ints prepared."""
    name = callables.name_of(fn)
    if flax.takes_seeds(package, name):
        return [*map(_as_key, args)], {stream: _as_key(seed) for stream, seed in kwargs.items()}
    if custom_derivatives.takes_rules(type(callables.owner_of(fn)) if name[:3] == "def" else fn):
        is_reverse = [False, name == "defvjp", *[False] * len(args)]
        rules: list[Any] = [*map(custom_derivatives.lasting, args, is_reverse)]
        kwargs = {k: custom_derivatives.lasting(v, k == "bwd") for k, v in kwargs.items()}
        if isinstance(owner := callables.owner_of(fn), jax.custom_jvp | jax.custom_vjp):
            custom_derivatives.tie(owner, [*rules, *kwargs.values()])
        if name == "defvjp":
            rules[1:2] = map(injections.guarded, rules[1:2])
            kwargs = {k: injections.guarded(v) if k == "bwd" else v for k, v in kwargs.items()}
        return rules, kwargs
    if custom_derivatives.takes_rules(type(fn)):
        return [custom_derivatives.argument(fn, arg) for arg in args], kwargs
    if package == "jax" and name in _SLICERS:
        return _clamped(_SLICERS[name], args, kwargs)
    return _cast_on_host(fn, args, kwargs) if package == "jax" else (args, kwargs)


def _as_key(seed: object) -> object:
    moving = type(seed) in (Host, Number) and numbers.kind_of_number(seed) is int
    return jax.random.key(protocol.to_device(seed)) if moving else seed


def _cast_on_host(fn: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    """The arguments of a call that casts numbers to a dtype, if it is one."""
    at, name, dtype = 0, "", fn if type(fn) is type(jnp.int32) else None
    if fn is jax.random.fold_in:
        at, name, dtype = 1, "data", jnp.uint32
    elif fn is jnp.full_like and args:
        at, name = 1, "fill_value"
        like = getattr(host.sample(args[0]), "dtype", None)
        dtype = kwargs.get("dtype", [*args, None, None][2]) or like
    elif fn is jnp.full or fn is jax.lax.full or fn is jnp.array or fn is jnp.asarray:
        at, name = (1, "fill_value") if fn is jnp.full or fn is jax.lax.full else (0, "object")
        dtype = kwargs.get("dtype", [*args, None, None, None][at + 1])
    if dtype is None or not jnp.issubdtype(dtype, jnp.number):
        return args, kwargs
    named = {key: _fitted(v, dtype) if key == name else v for key, v in kwargs.items()}
    return [_fitted(v, dtype) if i == at else v for i, v in enumerate(args)], named


def _fitted(value: Any, dtype: jax.typing.DTypeLike) -> Any:
    """`value` cast on the host. JAX would round to float32 first, and wrap where Python raises."""
    if type(value) in (list, tuple) and not ListView(value).has_runs:
        return type(value)(_fitted(item, dtype) for item in lists.opened(value))
    if not jnp.issubdtype(dtype, jnp.integer):
        is_long = type(value) is Staged and value.tracer.dtype == np.int64
        return numbers.as_dtype(value.tracer, dtype) if is_long else value
    if type(value) is Number and value.kind in (int, float):
        if value.kind is float or not device.fits(
            value.bounds, jax.dtypes.canonicalize_dtype(dtype)
        ):
            return numbers.as_dtype(value.tracer, dtype)
    if type(value) is Staged and value.tracer.dtype.kind in "iuf":
        return casts.cast(value.tracer, jax.dtypes.canonicalize_dtype(dtype), False)
    if type(value) is Host and type(value.expr.value) is float:
        value = host.compute("int({0})", value)
    if type(value) is not Host or type(value.expr.value) is not int:
        return value
    dtype, bounds = jax.dtypes.canonicalize_dtype(dtype), numbers.bounds_of(value)
    info = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]
    low, high = bounds or (-math.inf, math.inf)
    fits = info.min <= low and high <= info.max and device.fits(bounds)
    return value if fits else host.compute("{0}({1})", dtype.type, value)


def _clamped(at: int, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    """Hide how starts were made, or the vectorizer would take `k` and `k + 1` for two places.

    XLA may clamp both to one. JAX hides them itself where it allows for a negative start.
    """

    def hidden(start: Any) -> object:
        if type(start) in (list, tuple):
            return [*map(hidden, lists.opened(start))]
        array = (
            protocol.to_device(start) if host.is_indexed(start) or type(start) is Number else start
        )
        if not is_tracer(array) or array.dtype.kind not in "iu":
            return start
        plain = array.dtype.kind == "u" or "allow_negative_indices" in kwargs
        return (
            jax.lax.min(array, np.array(np.iinfo(array.dtype).max, array.dtype)) if plain else start
        )

    named = {k: hidden(v) if k.startswith(("start_", "index")) else v for k, v in kwargs.items()}
    return [hidden(arg) if i == at else arg for i, arg in enumerate(args)], named
