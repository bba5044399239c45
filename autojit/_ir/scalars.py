"""Python's operators on traced scalars."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir.casts import cast, dtype_of


def where(test: Any, yes: Any, no: Any) -> Any:
    return lax.select(jnp.asarray(test), *jnp.broadcast_arrays(yes, no))


_SCALAR: dict[str, Callable[..., Any]] = {
    "Add": lax.add, "Sub": lax.sub, "Mult": lax.mul, "Div": lax.div, "USub": lax.neg,
    "PositiveFloorDiv": lax.div, "PositiveMod": lax.rem, "FloorDiv": jnp.floor_divide,
    "Mod": jnp.remainder, "Pow": jnp.power, "Min": lax.min, "Max": lax.max, "Abs": lax.abs,
    "LShift": lax.shift_left, "RShift": jnp.right_shift, "BitAnd": lax.bitwise_and,
    "BitOr": lax.bitwise_or, "BitXor": lax.bitwise_xor, "Invert": lax.bitwise_not,
    "UAdd": operator.pos, "Eq": lax.eq, "NotEq": lax.ne, "Lt": lax.lt, "LtE": lax.le,
    "Gt": lax.gt, "GtE": lax.ge,
}  # fmt: skip


def scalar_operation(name: str, args: Sequence[Any], kind: type) -> Any:
    """One of Python's operators on scalars, with a weak result of type `kind`."""
    if name in ("Not", "Bool"):
        truth = args[0] if jax.typeof(args[0]).dtype == bool else args[0] != 0
        return lax.bitwise_not(truth) if name == "Not" else truth
    test, operands = (args[:1], args[1:]) if name == "Select" else ([], args)
    dtypes = [dtype_of(kind), *(jax.typeof(arg).dtype for arg in operands)]
    dtype = functools.reduce(np.promote_types, dtypes) if kind is bool else dtypes[0]
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    same = [cast(arg, dtype, dtype != np.bool_) for arg in operands]
    if name == "Pow" and type(args[1]) is int and (args[1] >= 0 or kind is not int):
        return lax.integer_pow(same[0], args[1])
    result = lax.select(*test, *same) if test else _SCALAR[name](*same)
    return (
        result
        if kind is complex and name == "Abs"
        else cast(result, dtype_of(kind), kind is not bool)
    )


@jax.custom_jvp
def integer_power(base: Any, exponent: Any) -> Any:
    """`base ** exponent` for a traced int, with a Python int's derivatives at 0 to every order."""
    return base**exponent


@integer_power.defjvp
def _slope(primals: Any, tangents: Any) -> Any:
    base, exponent = primals
    lower = integer_power(base, jnp.where(exponent == 0, 0, exponent - 1))
    return integer_power(base, exponent), tangents[0] * (exponent * lower)
