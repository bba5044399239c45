"""`cmath`, and the rare functions of `math`. Python itself works out most of them, on the host."""

from __future__ import annotations

import cmath
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from autojit._ir import wide
from autojit._ir.arithmetic.wide_rules import differentiable, with_derivative
from autojit._python.numeric import cpython, floats
from autojit._python.numeric.conversions import index, number, real, when_traced
from autojit._python.numeric.cpython import Signature, error_of
from autojit._values.numbers import Number


class _Row(NamedTuple):
    """The arguments, results and errors of a function that the host works out."""

    parameters: Sequence[Callable[[Any], object]]  # how each argument is converted
    results: tuple[type, ...]
    errors: Sequence[Exception] = ()


def _count_or_none(value: object) -> object:
    return None if value is None else index(value)


_DOMAIN, _RANGE = error_of(cmath.log, 0), error_of(cmath.exp, 1e3)
_FUNCTIONS: dict[Callable[..., object], _Row] = {
    math.frexp: _Row([real], (float, int)),
    math.ldexp: _Row([real, lambda n: n], (float,), [error_of(math.ldexp, 1, 2000)]),
    math.remainder: _Row([real, real], (float,), [error_of(math.remainder, 1, 0)]),
    math.nextafter: _Row([real, real], (float,)),
    math.ulp: _Row([real], (float,)),
    cmath.phase: _Row([number], (float,), [_RANGE]),
    cmath.polar: _Row([number], (float, float), [_RANGE]),
    cmath.rect: _Row([real, real], (complex,), [_DOMAIN]),
    cmath.isclose: _Row([number, number], (bool,), [error_of(cmath.isclose, 0, 0, rel_tol=-1)]),
    cmath.log: _Row([number, number], (complex,), [_DOMAIN]),
}
for _name in "sqrt exp log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split():
    _FUNCTIONS[getattr(cmath, _name)] = _Row([number], (complex,), [_DOMAIN, _RANGE])
if sys.version_info >= (3, 12):
    _errors = [error_of(math.nextafter, 0, 1, steps=-1)]
    _FUNCTIONS[math.nextafter] = _Row([real, real], (float,), _errors)
if sys.version_info >= (3, 13):
    _errors = [error_of(math.fma, 0, math.inf, 0), error_of(math.fma, 1e308, 2, 0)]
    _FUNCTIONS[math.fma] = _Row([real, real, real], (float,), _errors)
_KEYWORDS: dict[str, Callable[[Any], object]] = {
    "a": number, "b": number, "rel_tol": real, "abs_tol": real, "steps": _count_or_none,
}  # fmt: skip


@when_traced(*_FUNCTIONS)
def _on_host(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    row, count, names = _FUNCTIONS[fn], len(args), tuple(kwargs)
    values = [convert(arg) for convert, arg in zip(row.parameters, args, strict=False)]
    values += [_KEYWORDS[name](value) for name, value in kwargs.items()]

    def run(*values: object) -> object:
        return fn(*values[:count], **dict(zip(names, values[count:], strict=True)))

    name = f"{fn.__module__}.{fn.__name__}"
    results = cpython.call(name, run, values, Signature(row.results, row.errors))
    return tuple(results) if results[1:] else results[0]


@differentiable
def _smooth_gamma(x: Array) -> Array:
    size = lax.exp(lax.lgamma(x))
    return jnp.where((x < 0) & (lax.floor(x) % 2 == 1), -size, size)


@when_traced(math.gamma)
def _gamma(fn: Callable[..., object], value: object) -> Number:
    x = real(value)
    signature = Signature((float,), [error_of(fn, 0), error_of(fn, 200)])
    [found] = cpython.call("math.gamma", fn, [x], signature, constant=True)
    with wide.enabled():
        return Number(with_derivative(found.tracer, _smooth_gamma(x.tracer)), float)


@when_traced(cmath.isnan, cmath.isinf, cmath.isfinite)
def _classify(fn: Callable[..., object], value: object) -> Number:
    test = getattr(jnp, fn.__name__)
    parts = floats.parts(number(value))
    with wide.enabled():
        first, second = map(test, parts)
    return Number(first & second if fn is cmath.isfinite else first | second, bool)
