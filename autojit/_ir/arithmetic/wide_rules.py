"""Keep 64-bit arithmetic intact under JAX's differentiation and XLA's simplifications.

JAX differentiates a program after it is staged, when 64-bit mode may be off again. Most of its
rules then make 32-bit constants, and fail. The rules here turn the mode back on.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from autojit._ir import wide

Function = Callable[..., Array]


def sealed(value: Array) -> Array:
    """A float that is rounded as it stands, because XLA cannot see which operation made it.

    XLA would fuse `a * b + c`, regroup `x + 0.1 + 0.2` and `a / b / c`, and cancel `log(exp(x))`.
    """
    with wide.enabled():
        return lax.select(lax.eq(value, value), value, lax.full_like(value, np.nan))


def differentiable(exact: Function, smooth: Function | None = None) -> Function:
    """A function of float64 scalars with the value of `exact` and the derivatives of `smooth`."""
    smooth = smooth or exact

    @jax.custom_jvp
    def function(*args: Array) -> Array:
        with wide.enabled():
            return sealed(exact(*args))

    @functools.cache
    def partial(index: int) -> Function:
        return differentiable(jax.grad(smooth, index))

    @functools.partial(function.defjvp, symbolic_zeros=True)
    def rule(args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        with wide.enabled():
            value = function(*args)
            moving = [
                i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)
            ]
            terms = [partial(i)(*args) * tangents[i] for i in moving]
            return value, functools.reduce(lax.add, terms) if terms else lax.full_like(value, 0)

    return function


@jax.custom_jvp
def with_derivative(value: Array, smooth: Array) -> Array:
    """`value`, with the derivatives of `smooth`, which is the same number less exactly."""
    return value


@with_derivative.defjvp
def _borrowed(args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    with wide.enabled():
        return with_derivative(*args), tangents[1]
