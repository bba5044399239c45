"""Functions of float64 scalars where Python's differ from JAX's. Stage them in 64-bit mode."""

import functools
import math
import sys
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from autojit._ir import casts
from autojit._ir.arithmetic import scalars
from autojit._ir.arithmetic.wide_rules import Function, differentiable, sealed

EXACT_POWERS_OF_TEN = range(23)  # A float64 holds these powers exactly.
_LEAST = {np.dtype(jnp.float32): 2.0**-149, np.dtype(jnp.bfloat16): 2.0**-133}
_ATANH = [1 / n for n in range(23, 1, -2)]  # of (atanh(r) - r) / r**3, as a polynomial in r**2
_LOG_2 = 2977044471 / 2**32, 1.9082149292705877e-10  # Its first 32 bits, and the rest.


def widened(array: Array) -> Array:
    """A real scalar as a float64. XLA's own conversion turns a subnormal float32 into zero."""
    value: Array = casts.cast(array, np.dtype(float), True)
    if array.dtype not in _LEAST:
        return value
    bits = lax.bitcast_convert_type(array, f"int{8 * array.dtype.itemsize}")
    least = _LEAST[array.dtype]
    steps = lax.select(value == 0, bits & np.iinfo(bits.dtype).max, lax.full_like(bits, 0))
    return value + steps.astype(float) * lax.select(bits < 0, -least, least)


def _remainder(a: Array, b: Array) -> Array:
    rest = lax.rem(a, b)
    return lax.select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _quotient(a: Array, b: Array) -> Array:
    b = scalars.disguised(b, a)
    rest = lax.rem(a, b)
    near = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    whole = lax.floor(near)
    return lax.select(near == 0, jnp.copysign(0.0, a / b), whole + (near - whole > 0.5))


def _hypot(*sides: Array) -> Array:
    """`math.hypot`.

    Scaling by a power of two loses nothing, so the sides 5 and 12 give 13 exactly.
    """
    longest = lax.stop_gradient(functools.reduce(jnp.fmax, map(abs, sides)))
    scale = jnp.where(longest > 2.0**500, 2.0**-600, jnp.where(longest < 2.0**-500, 2.0**600, 1.0))
    squares = functools.reduce(lax.add, [lax.square(sealed(side * scale)) for side in sides])
    root = lax.sqrt(jnp.where(squares == 0, 1.0, squares))  # The slope at the origin is finite.
    return jnp.where(longest == np.inf, np.inf, jnp.where(squares == 0, 0.0, root / scale))


def _erfc(x: Array) -> Array:
    """`math.erfc`, from 1 up by the trapezoid rule. `lax.erfc` needs 64-bit mode to lower."""
    size, nodes = lax.max(abs(x), 1.0), lax.square((lax.iota(float, 13) + 1) / 2)
    terms = 0.5 / size**2 + (lax.exp(-nodes) / (nodes + size**2)).sum()
    pole = jnp.where(size < 2 * np.pi, 2 / lax.expm1(4 * np.pi * size), 0.0)
    tail = jnp.where(size > 30, 0.0, lax.exp(-(size**2)) * (size / np.pi * terms) - pole)
    return jnp.where(abs(x) < 1, 1 - lax.erf(x), jnp.where(x < 0, 2 - tail, tail))


def _leading_bits(x: Array) -> Array:
    """The first 26 bits of a float, whose product with 27 other bits is exact."""
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.int64) & -(2**27), float)


@jax.jit
def _log(x: Array) -> Array:
    """The logarithm, rounded as C's nearly always is: to the nearest float.

    XLA's is one place off for a quarter of the integers, so `int(log(100) / log(10))` would be 1.
    This writes `x` as `2**twos * near`, and sums the series of `2 * atanh(ratio)` for `log(near)`.
    """
    bits = lax.bitcast_convert_type(x, np.int64)
    twos = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    near = lax.bitcast_convert_type(bits - (twos << 52), float)
    excess, total = sealed(near - 1), sealed(near + 1)
    ratio = excess / total
    head, square = _leading_bits(ratio), ratio * ratio
    rest = (excess - 2 * head - head * excess) / total
    series = lax.full_like(square, _ATANH[0])
    for coefficient in _ATANH[1:]:
        series = series * square + coefficient
    rest += ratio * square * series
    large, small = twos * _LOG_2[0], 2 * head
    rough = large + small
    value = rough + (large - rough + small + (2 * rest + twos * _LOG_2[1]))
    return jnp.where((x > 0) & (x < np.inf), value, x)


def _logarithm(base: float) -> Function:
    """A logarithm that is exact at the powers of its base, and rounds well beside them."""
    most = float(int(-math.log(sys.float_info.min, base)))

    def smooth(x: Array) -> Array:
        return lax.log(x) * (1 / math.log(base))

    def exact(x: Array) -> Array:
        whole = jnp.clip(jnp.rint(smooth(x)), -most, most)
        return whole + sealed(smooth(x / sealed(lax.pow(base, whole))))

    return differentiable(exact, smooth)


def _fraction(x: Array) -> Array:
    return jnp.copysign(jnp.where(jnp.isinf(x), 0.0, x - jnp.trunc(x)), x)


def _lgamma(x: Array) -> Array:
    return jnp.where((x == 1) | (x == 2), 0.0, jnp.where(jnp.isinf(x), np.inf, lax.lgamma(x)))


modulo = differentiable(lambda a, b: jnp.copysign(_remainder(a, b), b), _remainder)
floor_divide = differentiable(_quotient, lambda a, b: lax.floor(a / b))
divide = differentiable(lax.div)
power = differentiable(lax.pow)
exp2 = differentiable(lambda x: lax.pow(2.0, x))
log = differentiable(_log, lax.log)
log2, log10 = _logarithm(2.0), _logarithm(10.0)
hypot = differentiable(_hypot)
erfc = differentiable(_erfc, lambda x: -lax.erf(x))
lgamma = differentiable(_lgamma, lax.lgamma)
fraction = differentiable(_fraction, lambda x: x)
truncated = differentiable(jnp.trunc)


def is_close(a: Array, b: Array, relative: Array, absolute: Array) -> Array:
    """`math.isclose`, with these tolerances."""
    gap = abs(a - b)
    near = (gap <= abs(relative * a)) | (gap <= abs(relative * b)) | (gap <= absolute)
    return (a == b) | (near & lax.is_finite(a) & lax.is_finite(b))


def rounded(x: Array, digits: int) -> Array:
    """`round(x, digits)`. The rounding error of `x * 10**digits` says which way a near tie goes."""
    x, scale = lax.stop_gradient(x), 10.0**digits
    scaled = sealed(x * scale)
    # Each factor is cut in two, so that the products of the halves are exact.
    x_high = _leading_bits(x)
    step = Fraction(math.ulp(scale)) * 2**27
    scale_high = float(round(Fraction(scale) / step) * step)
    x_low, scale_low = x - x_high, scale - scale_high
    error = x_high * scale_high - scaled + x_low * scale_high + x_high * scale_low
    error += x_low * scale_low
    whole = jnp.rint(scaled)
    is_near_tie = (abs(scaled - whole) == 0.5) & (error != 0)
    whole = jnp.where(is_near_tie, lax.floor(scaled) + (error > 0), whole)
    divisor = scalars.disguised(lax.full_like(x, scale), x)
    return jnp.where(abs(scaled) < 2.0**53, jnp.copysign(whole / divisor, x), x)


def lost_in_sum(a: Array, b: Array) -> Array:
    """The rounding error of `a + b`, exactly."""
    a, b = lax.stop_gradient((a, b))
    total = sealed(a + b)
    return lax.select(abs(a) >= abs(b), sealed(a - total) + b, sealed(b - total) + a)
