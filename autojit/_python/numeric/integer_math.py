"""The functions of `math` on ints. Each is exact, and refused only if its result is too large."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from autojit._host import callables
from autojit._ir import casts, wide
from autojit._ir.arithmetic import wide_ints
from autojit._python import preludes
from autojit._python.numeric import conversions, cpython
from autojit._python.numeric.conversions import when_traced
from autojit._python.numeric.cpython import Signature, error_of
from autojit._trace.exprs import Bounds
from autojit._values import failures, numbers, protocol
from autojit._values.numbers import Number


def apply(run: Callable[..., Array], *args: object, bounds: Bounds | None = None) -> Number:
    """Apply a function of int64 scalars to Python ints. The result is within `bounds`."""
    arrays = [casts.cast(numbers.operand(arg, int), np.dtype(np.int64), True) for arg in args]
    with wide.enabled():
        return Number(run(*arrays), int, bounds)


def _natural(value: object, error: Exception) -> Any:
    number = conversions.index(value)
    conversions.reject(number, "Lt", 0, error)
    return number


@when_traced(math.isqrt)
def _isqrt(fn: Callable[..., object], n: object) -> Number:
    return apply(wide_ints.isqrt, _natural(n, error_of(fn, -1)), bounds=(0, math.isqrt(2**63)))


@when_traced(math.factorial)
def _factorial(fn: Callable[..., object], value: object) -> Number:
    n = _natural(value, error_of(fn, -1))
    if (too_large := n > wide_ints.LAST_FACTORIAL) is not False:
        failures.overflow_if(protocol.exactly(too_large))
    return apply(wide_ints.factorial, n, bounds=(1, math.factorial(wide_ints.LAST_FACTORIAL)))


@when_traced(math.comb, math.perm)
def _choices(fn: Callable[..., object], n: object, k: object = None) -> object:
    if k is None:
        return _factorial(math.factorial, n)
    counts = _natural(n, error_of(fn, -1, 0)), _natural(k, error_of(fn, 0, -1))
    return preludes.load(fn.__name__)(*counts)


def _signed_gcd(a: object, b: object) -> Number:
    sizes = [max(map(abs, limits)) for limits in map(numbers.limits_of, (a, b)) if limits]
    bounds = (-max(sizes), max(sizes)) if sizes[1:] and max(sizes) < 2**63 else None
    return apply(wide_ints.gcd, a, b, bounds=bounds)


@when_traced(math.gcd, coerce=conversions.index)
def _gcd(_: object, *args: object) -> object:
    return protocol.operate("Abs", functools.reduce(_signed_gcd, map(conversions.index, args)))


@when_traced(math.lcm, coerce=conversions.index)
def _lcm(_: object, *args: object) -> object:
    factors = [*map(conversions.index, args)]
    # Start from 0 if any is 0, so that the ones before it do not overflow.
    tests = [protocol.operate("NotEq", factor, 0) for factor in factors]
    multiple = functools.reduce(functools.partial(protocol.operate, "BitAnd"), tests)
    for factor in factors:
        common: Any = _signed_gcd(multiple, factor)
        multiple = multiple // (common + (common == 0)) * factor
    return abs(multiple)


def modular_power(base: object, exponent: object, modulus: object) -> object:
    """`pow` of three ints. The host works out an inverse, and a power by a large modulus."""

    def on_host(*args: object) -> object:
        if Number not in map(type, args):
            return conversions.on_host_values(pow, *args)
        errors = error_of(pow, 1, 1, 0), error_of(pow, 2, -1, 4)
        return cpython.call("pow", pow, args, Signature((int,), errors, can_outgrow=True))[0]

    args = base, exponent, modulus
    if any(type(x) is int and abs(x) >= 2**63 for x in args):
        return on_host(*args)
    return preludes.load("modular_power")(*args, callables.Method(on_host))
