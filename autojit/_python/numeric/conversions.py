"""Take the arguments of a function of numbers as Python does: check their types, and convert."""

from __future__ import annotations

import contextlib
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from autojit._context import tapes
from autojit._control import exceptions
from autojit._host import callables, class_hooks, library
from autojit._ir import wide
from autojit._ir.arithmetic import wide_floats
from autojit._numpy import contents
from autojit._python import formatting
from autojit._python.numeric import floats
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import failures, host, numbers, protocol
from autojit._values.deferred import Later
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.overloads import overload
from autojit._values.unions import Union

Replacement = Callable[..., object]
_CONVERSIONS = {"float": float, "int": int, "complex": complex, "index": int}


def is_traced(value: object) -> bool:
    """Whether `value` is a `Number`, a traced NumPy scalar or a tracer."""
    return type(value) in (Number, Staged) or is_tracer(value)


def as_scalar(value: object) -> Any:
    """A NumPy array with no axes as its scalar, which Python's functions of numbers take it for."""
    if type(value) is NDArray and value.view.shape:
        with warnings.catch_warnings(action="ignore"):
            float(contents.sample(value).real)  # NumPy's own TypeError.
    return contents.only_element(value)


def on_host_values(fn: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """Call `fn` on arguments that no array decides."""
    if args and type(args[0]) is Later and not kwargs:
        return formatting.render(fn, *args, is_text=False)
    return library.call(fn, args, kwargs, package="math")


def _by_own_method(fn: Callable[..., object], value: object) -> object:
    """One of the user's objects as the number that `fn(value)` asks for, which may be traced."""
    if issubclass(cls := type(value), (*host.NUMBERS, str, type)) or not current().is_users(cls):
        return value
    takes_floats = fn not in (int, math.trunc) and tapes.outcome(fn, (0.5,), {}).error is None
    for name in fn.__name__, *["float"] * takes_floats, "index":
        if (method := class_hooks.class_attribute(cls, f"__{name}__")) is UNBOUND:
            continue
        if name in _CONVERSIONS and callables.is_rewritten(method):
            number = class_hooks.special(value, f"__{name}__")
            return number if issubclass(number.__class__, _CONVERSIONS[name]) else value
        break
    return value


def when_traced(
    *functions: Callable[..., object], coerce: Replacement | None = None
) -> Callable[[Replacement], Replacement]:
    """As `overload`, for calls with a traced argument whose types the real function accepts."""

    def register(replacement: Replacement) -> Replacement:
        def checked(fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
            args = tuple(
                map(as_scalar, args if args[1:] else [_by_own_method(fn, x) for x in args])
            )
            if not any(is_traced(x) or type(x) is Union for x in (*args, *kwargs.values())):
                return on_host_values(fn, *args, **kwargs)
            check_types(fn, *args, **kwargs)
            return replacement(fn, *args, **kwargs)

        overload(*functions, coerce=coerce)(checked)
        return replacement

    return register


def check_types(fn: Callable[..., object], /, *args: object, **kwargs: object) -> None:
    """Raise the `TypeError`, if any, that Python raises for arguments of these types."""
    with jax.ensure_compile_time_eval(), contextlib.suppress(ArithmeticError, ValueError):
        fn(*map(_sample, args), **{name: _sample(value) for name, value in kwargs.items()})


def _sample(value: Any) -> object:
    """A concrete value of the type that `value` stands for."""
    if kind := numbers.kind_of_number(value):
        return kind(2)
    if type(value) is Staged:
        return value.__class__(2)
    if is_tracer(value):
        return jax.device_put(np.ones((1,) * value.ndim, value.dtype))
    return 1 if type(value) is Union else host.sample(value)


def reject(value: object, comparison: str, limit: int, error: Exception) -> None:
    """Raise `error`, now or when the program runs, if `value <comparison> limit` holds."""
    exceptions.raise_if(protocol.truth(protocol.operate(comparison, value, limit)), error)


def real(value: object) -> Any:
    """`float(value)`, for a value whose type has been checked."""
    if type(value) is Number and value.kind is float:
        return value
    if not is_traced(value):
        return protocol.callee(float)(value)
    numbers.require_wide_floats()
    array = protocol.exactly(value)
    with wide.enabled():
        return Number(wide_floats.widened(array), float)


def checked_real(value: object) -> Any:
    """A value as a function of `math` takes it: as a float, but never from text."""
    check_types(math.isnan, value)
    return real(value)


def staged_real(value: object) -> Array:
    """`float(value)`, as a float64 scalar on the device."""
    return floats.staged(real(value))


def number(value: object) -> Any:
    """A Python number unchanged, and any other value as `complex` takes it."""
    if numbers.is_number(value):
        return value
    if not is_traced(value):
        return protocol.callee(complex)(value)
    if jnp.iscomplexobj(array := protocol.exactly(value)):
        numbers.require_wide_floats()
        return Number(array, complex)
    if not is_array(value):  # Of real values, only JAX's have a `__complex__`.
        return real(value)
    return floats.from_parts(*floats.parts(real(value)))


def index(value: object) -> Any:
    """`operator.index(value)`."""
    if not is_traced(value):
        return protocol.callee(operator.index)(value)
    check_types(operator.index, value)
    return whole(value)


def whole(value: Any) -> Number:
    """A traced integer or bool as a Python int."""
    if type(value) is Number:
        return value if value.kind is int else Number(value.tracer, int)
    if (array := protocol.exactly(value)).dtype == np.uint64:
        with wide.enabled():
            is_large = array >> 63 != 0
        failures.overflow_if(is_large)
    return Number(array, int)
