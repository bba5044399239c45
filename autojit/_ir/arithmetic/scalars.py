"""Python's operators on traced scalars."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from autojit._ir import wide
from autojit._ir.casts import cast
from autojit._ir.jaxprs import is_jax


def where(test: ArrayLike, yes: ArrayLike, no: ArrayLike) -> jax.Array:
    """`jnp.where` for values of one dtype, with no promotion."""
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


def scalar_operation(name: str, args: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    """One of Python's operators on scalars, worked out in `dtype`. A number is weak."""
    test, operands = (args[:1], args[1:]) if name == "Select" else ([], args)
    with wide.enabled_for(dtype):
        same = [cast(arg, dtype, dtype != np.bool_) for arg in operands]
        if name in ("Not", "Bool"):
            truth = same[0] if dtype == np.bool_ else same[0] != 0
            return lax.bitwise_not(truth) if name == "Not" else truth
        if name == "Pow" and type(args[1]) is int and (args[1] >= 0 or dtype.kind != "i"):
            return lax.integer_pow(same[0], args[1])
        if name == "Div" and dtype == np.float64 and not is_jax(args[1]):
            same[1] = disguised(same[1], same[0])
        if name == "Add" and dtype == np.float64 and any(type(x) is float and not x for x in args):
            side = int(is_jax(args[0]))
            same[side] = disguised(same[side], same[1 - side])
        result = lax.select(*test, *same) if test else _SCALAR[name](*same)
        return cast(result, result.dtype, result.dtype != np.bool_)


def disguised(constant: jax.Array, other: jax.Array) -> jax.Array:
    """`constant`, hidden from XLA with the help of a float that XLA cannot work out.

    It would multiply by 0.01 for `57 / 100`, and take `-0.0 + 0.0` for `-0.0`.
    """
    return lax.select(lax.eq(other, other), constant, lax.stop_gradient(other))


@jax.custom_jvp
def integer_power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """`base ** exponent` for a traced int, with a Python int's derivatives at 0 to every order."""
    if base.dtype.kind == "c":
        return base**exponent
    # A float would round the exponent, and with it whether that is odd.
    size = (
        cast(abs(base), base.dtype if base.dtype.itemsize > 2 else np.dtype("f4"), False)
        ** exponent
    )
    power = jnp.where(jnp.signbit(base) & (exponent % 2 == 1), -size, size)
    return cast(power, base.dtype, jax.typeof(base).weak_type)  # type: ignore[no-any-return]


def wrapping_power(base: jax.Array, exponent: jax.Array, bits: int) -> jax.Array:
    """`base ** exponent` for integers and an exponent of this many bits. JAX reads only six."""
    power, square = base**0, base**1
    for bit in range(bits):
        power, square = jnp.where(exponent >> bit & 1, power * square, power), square * square
    return power


@integer_power.defjvp
def _slope(
    primals: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    base, exponent = primals
    lower = integer_power(base, jnp.where(exponent == 0, 0, exponent - 1))
    return integer_power(base, exponent), tangents[0] * (exponent * lower)
