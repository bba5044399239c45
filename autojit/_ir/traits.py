"""What the passes may assume of JAX's primitives and types."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from autojit._ir import jaxprs

# JAX's own primitives mean the same under `vmap`, but for these. A `while` would run every
# iteration as long as the slowest, and a custom reverse rule would see cotangents already summed.
_UNBATCHED = {
    "while", "cond", "custom_vjp_call", "custom_lin", "rng_bit_generator", "rng_uniform",
    "after_all", "create_token", "device_put", "sharding_constraint", "axis_index", "psum", "pmax",
    "pmin", "ppermute", "all_gather", "all_to_all", "ragged_all_to_all", "dce_sink", "schur",
    "cholesky_update", "symmetric_product", "select_and_scatter", "ormqr",
}  # fmt: skip
_BATCHED = {"random_wrap", "random_unwrap", "random_clone", "iota_2x32_shape", "geqrf", "empty"} | {
    value.name
    for module in (core.primitives, jax.lax, jax.lax.linalg)
    for value in vars(module).values()
    if isinstance(value, core.Primitive) and value.name not in _UNBATCHED
}


def _is_batchable(eqn: Any) -> bool:
    # Keys of the `rbg` kinds give other numbers under `vmap`.
    return eqn.primitive.name in _BATCHED and not any(
        is_key(atom.aval) and "rbg" in atom.aval.dtype.name for atom in [*eqn.invars, *eqn.outvars]
    )


def is_batchable(eqns: Sequence[Any]) -> bool:
    return not any(map(jaxprs.has_effects, eqns)) and all(
        map(_is_batchable, jaxprs.every_eqn(eqns))
    )


def is_key(aval: Any) -> bool:
    return hasattr(aval, "dtype") and jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def is_whole(atom: Any) -> bool:
    """Whether it is a signed integer or a flag, and a scalar."""
    aval = atom.aval
    return getattr(aval, "shape", None) == () and getattr(aval.dtype, "kind", "") in ("i", "b")


def is_inexact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def is_ordered(dtype: Any) -> bool:
    """Whether it is a real number that has a least and a greatest value."""
    floats = "float16", "bfloat16", "float32", "float64"
    return getattr(dtype, "kind", "") in ("i", "u") or dtype.name in floats


def is_relabelling(eqn: Any) -> bool:
    """Whether it changes only how weak its operand's type is."""
    if eqn.primitive.name != "convert_element_type":
        return False
    return bool(eqn.invars[0].aval.dtype == eqn.params["new_dtype"])
