"""Arguments that a library would misread if they were converted by the general rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._flow import containers, library
from autojit._state import (
    device,
    host,
    numbers,
    rules,
    runs,
)
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.trace import is_tracer

Arguments = tuple[Sequence[Any], dict[str, Any]]
# Where each takes its starts.
_SLICERS = {"dynamic_slice": 1, "dynamic_slice_in_dim": 1, "dynamic_index_in_dim": 1,
            "dynamic_update_slice": 2, "dynamic_update_slice_in_dim": 2,
            "dynamic_update_index_in_dim": 2}  # fmt: skip


def adapted(fn: Any, package: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    name = library.name_of(fn)
    if package == "flax" and name == "Rngs":  # It would take the value of a changing seed.
        return [*map(_as_key, args)], {stream: _as_key(seed) for stream, seed in kwargs.items()}
    defines = type(library.owner_of(fn)) in rules.CUSTOM and name.startswith("def")
    if defines or any(fn is cls for cls in rules.CUSTOM):
        return [*map(rules.lasting, args)], kwargs
    if type(fn) in rules.CUSTOM:
        return [rules.argument(fn, arg) for arg in args], kwargs
    if package == "jax" and name in _SLICERS:
        return _clamped(_SLICERS[name], args, kwargs)
    return _cast_on_host(fn, args, kwargs) if package == "jax" else (args, kwargs)


def _as_key(seed: Any) -> Any:
    moving = type(seed) in (Host, Number) and numbers.kind_of_number(seed) is int
    return jax.random.key(numbers.to_device(seed)) if moving else seed


def _cast_on_host(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    """The arguments of a call that casts a Python number to an integer type, if it is one."""
    at, name, dtype = 0, "", fn if type(fn) is type(jnp.int32) else None
    if fn is jax.random.fold_in:
        at, name, dtype = 1, "data", jnp.uint32
    elif fn is jnp.full or fn is jnp.array or fn is jnp.asarray:
        at, name = (1, "fill_value") if fn is jnp.full else (0, "")
        dtype = kwargs.get("dtype", [*args, None, None, None][at + 1])
    if dtype is None or not jnp.issubdtype(dtype, jnp.integer):
        return args, kwargs
    named = {key: _fitted(v, dtype) if key == name else v for key, v in kwargs.items()}
    return [_fitted(v, dtype) if i == at else v for i, v in enumerate(args)], named


def _fitted(value: Any, dtype: Any) -> Any:
    """JAX would round an input to float32 first, and wrap one for which a Python int raises."""
    if type(value) in (list, tuple) and not runs.has_runs(value):
        return type(value)(_fitted(item, dtype) for item in containers.opened(value))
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

    def hidden(start: Any) -> Any:
        if type(start) in (list, tuple):
            return [*map(hidden, containers.opened(start))]
        array = (
            numbers.to_device(start) if host.is_indexed(start) or type(start) is Number else start
        )
        if not is_tracer(array) or array.dtype.kind not in "iu":
            return start
        plain = array.dtype.kind == "u" or "allow_negative_indices" in kwargs
        return (
            jax.lax.min(array, np.array(np.iinfo(array.dtype).max, array.dtype)) if plain else start
        )

    named = {k: hidden(v) if k.startswith(("start_", "index")) else v for k, v in kwargs.items()}
    return [hidden(arg) if i == at else arg for i, arg in enumerate(args)], named
