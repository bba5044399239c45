"""Tests for JAX arrays that a stand-in cannot pass."""

from __future__ import annotations

import jax

from autojit import _private


def is_array(value: object) -> bool:
    """Whether `value` is a JAX array or tracer, by its real type, which no stand-in can feign."""
    return issubclass(type(value), _ARRAYS)


def is_tracer(value: object) -> bool:
    """Whether `value` is a JAX tracer, by its real type."""
    return issubclass(type(value), jax.core.Tracer)


def is_ref(value: object) -> bool:
    """Whether `value` is a `jax.Ref`. One that is made in a trace is a tracer too."""
    return isinstance(value, jax.Ref) if is_tracer(value) else issubclass(type(value), jax.Ref)


_ARRAYS = (jax.Array, jax.core.Tracer, _private.ARRAY)
