"""Functions of int64 scalars, none of which overflows on the way. Stage them in 64-bit mode."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LAST_FACTORIAL = 20  # The next has more than 64 bits.


def gcd(a: Array, b: Array) -> Array:
    """The greatest common divisor, with either sign."""
    pair: tuple[Array, Array] = lax.while_loop(
        lambda pair: pair[1] != 0, lambda pair: (pair[1], lax.rem(*pair)), (a, b)
    )
    return pair[0]


def isqrt(n: Array) -> Array:
    """`math.isqrt`.

    The root of the nearest float is never too small, and is too large by one at most.
    """
    root = lax.sqrt(n.astype(float)).astype(np.int64)
    return root - (root * root > n)


def factorial(n: Array) -> Array:
    """`math.factorial`, for `n` up to `LAST_FACTORIAL`."""
    factors = lax.iota(np.int64, LAST_FACTORIAL) + 1
    return lax.reduce_prod(jnp.where(factors <= n, factors, 1), (0,))


def bit_length(n: Array) -> Array:
    """`int.bit_length`."""
    return 64 - lax.clz(lax.abs(n))


def bit_count(n: Array) -> Array:
    """`int.bit_count`."""
    return lax.population_count(lax.abs(n))


def as_two_floats(n: Array) -> tuple[Array, Array]:
    """A float near `n`, and exactly what that leaves over."""
    rest = lax.rem(n, np.int64(2**11))
    return (n - rest).astype(float), rest.astype(float)
