"""Arithmetic on complex128 scalars by the textbook formulas, as Python does it.

XLA's own treats infinities and NaN otherwise. Stage these functions in 64-bit mode.
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax

from autojit._ir import casts, wide
from autojit._ir.arithmetic.wide_floats import divide
from autojit._ir.arithmetic.wide_rules import sealed

Parts = tuple[Array, Array]  # real and imaginary
_UNUSED_NAN = 0x7FF0_1234_5678_9ABD  # It signals, so no arithmetic gives it.


def _as(kind: type, value: Array) -> Array:
    converted: Array = casts.cast(value, np.dtype(kind), False)
    return converted


# JAX cannot transpose `real`, `imag` or `complex` once 64-bit mode is off. It can transpose casts.
@jax.custom_jvp
def parts(z: Array) -> Parts:
    """The real and the imaginary part of `z`."""
    with wide.enabled():
        return lax.real(z), lax.imag(z)


@parts.defjvp
def _parts_rule(args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Parts, Parts]:
    with wide.enabled():
        return parts(*args), (_as(float, tangents[0]), _as(float, tangents[0] * -1j))


@jax.custom_jvp
def joined(real: Array, imag: Array) -> Array:
    """The complex number with these parts."""
    with wide.enabled():
        return lax.complex(real, imag)


@joined.defjvp
def _joined_rule(args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    with wide.enabled():
        return joined(*args), _as(complex, tangents[0]) + _as(complex, tangents[1]) * 1j


def disguised(value: Parts, traced: Parts) -> Parts:
    """`value`, which XLA cannot see to be constant, and so cannot regroup or drop as a zero."""
    other = lax.stop_gradient(traced[0])
    always = lax.bitcast_convert_type(other, np.int64) != _UNUSED_NAN
    return lax.select(always, value[0], other), lax.select(always, value[1], other)


def product(left: Parts, right: Parts) -> Parts:
    """`left * right`, with each real product rounded by itself."""
    (a, b), (c, d) = left, right
    return sealed(a * c) - sealed(b * d), sealed(a * d) + sealed(b * c)


def quotient(left: Parts, right: Parts) -> Parts:
    """`left / right` by Smith's method, which scales by the divisor so as not to overflow."""
    is_flat = abs(lax.stop_gradient(right[0])) >= abs(lax.stop_gradient(right[1]))

    def ordered(x: Array, y: Array) -> Parts:
        return lax.select(is_flat, x, y), lax.select(is_flat, y, x)

    (a, b), (large, small) = ordered(*left), ordered(*right)
    ratio = divide(small, large)
    size, cross = large + sealed(small * ratio), sealed(a * ratio)
    real, imag = a + sealed(b * ratio), lax.select(is_flat, b - cross, cross - b)
    return divide(real, size), divide(imag, size)


def power(base: Parts, exponent: int, one: Parts) -> Parts:
    """`one * base ** exponent` by repeated squaring, for an exponent that is not negative."""
    for bit in range(exponent.bit_length()):
        base = product(base, base) if bit else base
        one = product(one, base) if exponent >> bit & 1 else one
    return one
