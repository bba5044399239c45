"""`int`, `float`, `round` and the `math` functions on traced values, with Python's rules."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context.ownership import here
from autojit._flow import (
    arithmetic,
    branches,
    calls,
    containers,
    faults,
    iterables,
    library,
    text,
)
from autojit._flow.known import known
from autojit._report.errors import refusal
from autojit._state import device, failures, host, numbers
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Later
from autojit._state.tables import TEMPLATES
from autojit._state.trace import is_tracer


def _is_traced(value: Any) -> bool:
    return type(value) is Number or is_tracer(value)


def on_host_values(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is Later and not kwargs:
        return text.render(fn, *args, is_text=False)
    return library.call(fn, args, kwargs, package="math")


def _scalar(value: Any) -> Any:
    if is_tracer(value) and value.ndim:
        raise TypeError(
            f"Only scalar arrays can be converted to Python scalars; got arr.ndim={value.ndim}"
        )
    return numbers.to_device(value)


@known(float, complex)
def _float(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if (
        len(args) == 1
        and _is_traced(args[0])
        and (fn is complex or not jnp.iscomplexobj(_scalar(args[0])))
    ):
        return Number(_scalar(args[0]), fn)
    return on_host_values(fn, *args, **kwargs)


@known(int, operator.index, math.trunc, math.floor, math.ceil)
def integer(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or not _is_traced(args[0]):
        return on_host_values(fn, *args, **kwargs)
    value, (low, high) = _scalar(args[0]), device.int_range()
    if numbers.kind_of_number(args[0]) is int:
        return args[0]
    if value.dtype.kind in "biu":
        info = (
            (0, 1)
            if value.dtype == bool
            else (int(np.iinfo(value.dtype).min), int(np.iinfo(value.dtype).max))
        )
        if info[1] > high:
            failures.overflow_if(value > np.asarray(high, value.dtype))
        return Number(value, int, info if info[1] < high else None)
    fn(np.zeros((), value.dtype).item())  # Python's own TypeError.
    value = {math.floor: jnp.floor, math.ceil: jnp.ceil}.get(fn, jnp.trunc)(value)
    failures.fail_if(jnp.isnan(value), ValueError("cannot convert float NaN to integer"))
    failures.fail_if(jnp.isinf(value), OverflowError("cannot convert float infinity to integer"))
    failures.overflow_if((value.astype(float) < float(low)) | (value.astype(float) >= -float(low)))
    return Number(value, int)


@known(bool)
def _bool(_: Any, value: Any = False, /) -> Any:
    return host.compute(TEMPLATES["Bool"], value) if type(value) is Host else branches.truth(value)


@known(abs)
def _abs(_: Any, value: Any, /) -> Any:
    if numbers.kind_of_number(value) is complex and type(value) is Number:
        return Number(abs(value.tracer), float)
    return arithmetic.unary("Abs", value)


@known(round)
def _round(fn: Any, number: Any, ndigits: Any = None) -> Any:
    if is_tracer(number):
        return round(number, host.pin(ndigits))
    if type(number) is not Number:
        return on_host_values(fn, number, ndigits)
    if number.kind is not float and (ndigits is None or ndigits >= 0):
        return arithmetic.unary("UAdd", number)
    rounded = Number(jnp.round(number.tracer.astype(float), host.pin(ndigits) or 0), float)
    rounded.digits = host.pin(ndigits)
    return rounded if ndigits is not None and number.kind is float else integer(int, rounded)


@known(pow, divmod)
def _power(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) < 2 or not any(map(_is_traced, args)):
        return on_host_values(fn, *args, **kwargs)
    if fn is pow and len(args) == 3 and args[2] is not None:
        what = "`pow` with a modulus is given a negative exponent that is traced."
        faults.raise_if(
            branches.truth(arithmetic.compare("Lt", args[1], 0)),
            refusal("needs-a-value", what, here()),
        )
        return calls.prelude("modular_power")(*args)
    return arithmetic.binary("Pow", *args) if fn is pow else calls.prelude("division")(*args)


def _log(x: Any, base: Any = None) -> Any:
    return jnp.log(x) if base is None else jnp.log(x) / jnp.log(base)


def _isclose(a: Any, b: Any, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    allowed = jnp.maximum(rel_tol * jnp.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (jnp.isfinite(a - b) & (abs(a - b) <= allowed))


_AS_IN_JNP = """sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh exp exp2 expm1 pow
    log1p log2 log10 sqrt cbrt fabs copysign fmod degrees radians isnan isinf isfinite"""
_MATH: dict[str, Any] = {
    **{name: getattr(jnp, name) for name in _AS_IN_JNP.split()},
    **{name: getattr(jax.lax, name) for name in ("erf", "erfc", "lgamma")},
    "gamma": lambda x: jax.scipy.special.gamma(x),  # Importing that module takes a while.
    "hypot": lambda *sides: functools.reduce(jnp.hypot, sides, jnp.zeros(())),
    "log": _log,
    "isclose": _isclose,
}
# An argument outside each function's domain, by which Python's own error is obtained.
_OUTSIDE: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("log", "log2", "log10", "acosh", "gamma", "lgamma"), (0,)),
    **dict.fromkeys(("sqrt", "log1p", "atanh"), (-1,)),
    **dict.fromkeys(("asin", "acos"), (2,)),
    "fmod": (1, 0),
    "pow": (-1, 0.5),
}


@known(*(getattr(math, name) for name in _MATH))
def _math(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_traced, args)):
        return on_host_values(fn, *args, **kwargs)
    name, floats = fn.__name__, [jnp.asarray(_scalar(arg)).astype(float) for arg in args]
    result = _MATH[name](
        *floats, **{key: numbers.to_device(value) for key, value in kwargs.items()}
    )
    if name in _OUTSIDE:
        broke = jnp.isnan(result) if name in ("pow", "gamma", "lgamma") else ~jnp.isfinite(result)
        try:
            fn(*_OUTSIDE[name])
        except ValueError as error:
            failures.fail_if(
                broke & ~jnp.isnan(sum(floats)) & (sum(floats) != jnp.inf),
                error.with_traceback(None),
            )
    return Number(result, bool if result.dtype == bool else float)


@known(math.isqrt, math.factorial, math.comb, math.lcm, math.modf, math.dist, math.fsum)
def _written(fn: Any, *args: Any) -> Any:
    if fn in (math.dist, math.fsum):
        args = tuple(map(iterables.as_list, args))
    if all(containers.is_table(arg) for arg in args):
        return on_host_values(fn, *args)
    if fn not in (math.modf, math.dist, math.fsum):
        args = tuple(integer(operator.index, arg) for arg in args)
    return calls.prelude(fn.__name__)(*args)


@known(math.gcd)
def _gcd(fn: Any, *args: Any) -> Any:
    if not any(map(_is_traced, args)):
        return on_host_values(fn, *args)
    arrays = [numbers.to_device(integer(operator.index, x)) for x in args]
    return Number(functools.reduce(jnp.gcd, arrays, jnp.asarray(0)), int)
