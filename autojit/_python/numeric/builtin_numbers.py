"""`int`, `float`, `complex`, `round` and the other builtins of numbers, on traced values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from autojit._ir import wide
from autojit._ir.arithmetic import wide_floats
from autojit._numpy import operators as numpy_operators
from autojit._python import preludes
from autojit._python.numeric import conversions, cpython, floats, integer_math, rare_math, real_math
from autojit._python.numeric.conversions import is_traced, on_host_values, when_traced
from autojit._python.numeric.cpython import Signature, error_of
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.operator_names import TEMPLATES
from autojit._values import failures, host, numbers, protocol
from autojit._values.host import Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number
from autojit._values.overloads import overload

__all__ = ["integer_math", "rare_math", "real_math"]  # Importing them registers their functions.

_ROUNDINGS: dict[object, Callable[[Array], Array]] = {
    math.floor: lax.floor,
    math.ceil: lax.ceil,
    round: jnp.rint,
}


@when_traced(float)
def _float(_: object, value: object) -> object:
    return conversions.real(value)


@when_traced(complex)
def _complex(_: object, real: object = 0, imag: object = None) -> object:
    first = conversions.number(real)
    x, y = floats.parts(first)
    if imag is None:
        return floats.from_parts(x, y)
    second = imag if numbers.is_number(imag) else conversions.real(imag)
    u, v = floats.parts(second)
    if numbers.kind_of_number(second) is complex:
        x = floats.staged(protocol.operate("Sub", Number(x, float), Number(v, float)))
    if numbers.kind_of_number(first) is complex:
        u = floats.staged(protocol.operate("Add", Number(u, float), Number(y, float)))
    return floats.from_parts(x, u)


@when_traced(int, operator.index, math.trunc, math.floor, math.ceil)
def _integer(fn: object, value: object) -> Number:
    if not jnp.issubdtype(protocol.exactly(value).dtype, jnp.floating):
        return conversions.whole(value)
    x = conversions.staged_real(value)
    with wide.enabled():
        x = lax.stop_gradient(x)
        x = _ROUNDINGS[fn](x) if fn in _ROUNDINGS else x
        is_nan, is_inf, is_large = x != x, abs(x) == math.inf, (x < -(2.0**63)) | (x >= 2.0**63)
    failures.fail_if(is_nan, error_of(int, math.nan))
    failures.fail_if(is_inf, error_of(int, math.inf))
    failures.overflow_if(is_large)
    return Number(x, int)


@overload(bool)
def _bool(_: object, value: object = False, /) -> object:
    return host.compute(TEMPLATES["Bool"], value) if type(value) is Host else protocol.truth(value)


@overload(abs)
def _abs(_: object, value: object, /) -> object:
    return protocol.operate("Abs", value)


@overload(round)
def _round(fn: Callable[..., object], number: Any, ndigits: object = None) -> object:
    if type(number) is Staged and ndigits is not None:
        return protocol.callee(np.round)(number, ndigits)
    if is_array(number):
        return round(number, host.pin(ndigits))
    if not (is_traced(number) or (is_traced(ndigits) and numbers.is_number(number))):
        return on_host_values(fn, number, ndigits)
    conversions.check_types(fn, number, ndigits)
    if ndigits is None:
        return _integer(fn, number)
    digits, kind = conversions.index(ndigits), numbers.widest(number, 0)
    if type(digits) is int and kind is int and digits >= -18:
        return conversions.whole(number) if digits >= 0 else _to_multiple(number, 10**-digits)
    if type(digits) is int and kind is float and digits in wide_floats.EXACT_POWERS_OF_TEN:
        x = floats.staged(number)
        with wide.enabled():
            return Number(wide_floats.rounded(x, digits), float)
    errors = [error_of(round, 1.7e308, -308)] if kind is float else []
    signature = Signature((kind,), errors, can_outgrow=kind is int)
    return cpython.call("round", round, (number, digits), signature, constant=True)[0]


def _to_multiple(number: Any, unit: int) -> object:
    """The multiple of an even `unit` that is nearest to an int. A tie goes to the even one."""
    below = number // unit
    return (below + (number % unit + (below & 1) > unit // 2)) * unit


@overload(divmod)
def _divmod(fn: Callable[..., object], left: object, right: object, /) -> object:
    if numpy_operators.takes("Mod", (left, right)):
        return protocol.callee(np.divmod)(left, right)
    if not (is_traced(left) or is_traced(right)):
        return on_host_values(fn, left, right)
    kinds = [*map(numbers.kind_of_number, (left, right))]
    if kinds[0] and kinds[1]:
        conversions.check_types(fn, left, right)
        conversions.reject(right, "Eq", 0, error_of(fn, kinds[0](1), kinds[1](0)))
    return preludes.load("division")(left, right)


@overload(pow)
def _power(fn: Callable[..., object], base: object, exp: object, mod: object = None) -> object:
    if mod is None and numpy_operators.takes("Pow", (base, exp)):
        return protocol.operate("Pow", base, exp)
    if not any(map(is_traced, (base, exp, mod))):
        return on_host_values(fn, base, exp, mod)
    if mod is None:
        return protocol.operate("Pow", base, exp)
    if any(map(is_tracer, (base, exp, mod))) or numbers.widest(base, exp, mod, 0) is not int:
        conversions.check_types(fn, base, exp, mod)
        raise error_of(fn, 1j, 1, 1)
    return integer_math.modular_power(base, exp, mod)
