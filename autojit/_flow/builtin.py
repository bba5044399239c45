"""Builtins and library functions that need more than converted arguments, with Python's rules."""

from __future__ import annotations

import functools
import itertools
import logging
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from autojit._context import markers
from autojit._flow import (
    access,
    arithmetic,
    branches,
    calls,
    containers,
    effects,
    iterables,
    library,
    prelude,
    text,
)
from autojit._state import export, heap, host, leaves, numbers, runs, shadows
from autojit._state.forms import Column, Later, Run, Union
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.tables import TEMPLATES
from autojit._state.trace import UNBOUND, current, is_tracer

KNOWN = calls.KNOWN


def known(*functions: Any) -> Callable[[Any], Any]:
    """Register a replacement, which is given the function that it replaces first."""

    def register(replacement: Any) -> Any:
        for fn in functions:
            KNOWN[id(fn)] = functools.partial(_distributed, replacement, fn)
        return replacement

    return register


def _distributed(replacement: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if Union in map(type, args):
        return branches.each_option(
            lambda *args: _distributed(replacement, fn, *args, **kwargs), *args
        )
    return replacement(fn, *args, **kwargs)


def _is_traced(value: Any) -> bool:
    return type(value) is Number or is_tracer(value)


def _on_host(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    return library.call(fn, args, kwargs, package="math")


def _scalar(value: Any) -> Any:
    if is_tracer(value) and value.ndim:
        raise TypeError(
            f"Only scalar arrays can be converted to Python scalars; got arr.ndim={value.ndim}"
        )
    return numbers.to_device(value)


# Numbers


@known(float, complex)
def _float(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if (
        len(args) == 1
        and _is_traced(args[0])
        and (fn is complex or not jnp.iscomplexobj(_scalar(args[0])))
    ):
        return Number(_scalar(args[0]), fn)
    return _on_host(fn, *args, **kwargs)


@known(int, operator.index, math.trunc, math.floor, math.ceil)
def _int(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or not _is_traced(args[0]):
        return _on_host(fn, *args, **kwargs)
    value, (low, high) = _scalar(args[0]), host.int_range()
    if numbers.kind_of_number(args[0]) is int:
        return args[0]
    if value.dtype.kind in "biu":
        info = (
            (0, 1)
            if value.dtype == bool
            else (int(jnp.iinfo(value.dtype).min), int(jnp.iinfo(value.dtype).max))
        )
        if info[1] > high:
            numbers.overflow_if(value > np.asarray(high, value.dtype))
        return Number(value, int, info if info[1] < high else None)
    fn(np.zeros((), value.dtype).item())  # Python's own TypeError.
    value = {math.floor: jnp.floor, math.ceil: jnp.ceil}.get(fn, jnp.trunc)(value)
    numbers.fail_if(jnp.isnan(value), ValueError("cannot convert float NaN to integer"))
    numbers.fail_if(jnp.isinf(value), OverflowError("cannot convert float infinity to integer"))
    numbers.overflow_if((value.astype(float) < float(low)) | (value.astype(float) >= -float(low)))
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
        return _on_host(fn, number, ndigits)
    if number.kind is not float and (ndigits is None or ndigits >= 0):
        return arithmetic.unary("UAdd", number)
    rounded = Number(jnp.round(number.tracer.astype(float), host.pin(ndigits) or 0), float)
    return rounded if ndigits is not None and number.kind is float else _int(int, rounded)


@known(pow, divmod)
def _power(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 2 or not any(map(_is_traced, args)):
        return _on_host(fn, *args, **kwargs)
    return arithmetic.binary("Pow", *args) if fn is pow else calls.prelude("division")(*args)


_MATH: dict[str, Any] = {
    **{name: getattr(jnp, name) for name in "sin cos tan sinh cosh tanh exp exp2 expm1 log1p log2 log10 sqrt cbrt fabs hypot copysign fmod degrees radians isnan isinf isfinite asin acos atan atan2 asinh acosh atanh pow".split()},
    "log": lambda x, base=None: jnp.log(x) if base is None else jnp.log(x) / jnp.log(base),
    "erf": jax.lax.erf, "erfc": jax.lax.erfc, "lgamma": jax.lax.lgamma,
    "gamma": lambda x: jax.scipy.special.gamma(x),
    "isclose": lambda a, b, rel_tol=1e-9, abs_tol=0.0: (a == b) | (jnp.isfinite(a - b) & (abs(a - b) <= jnp.maximum(rel_tol * jnp.maximum(abs(a), abs(b)), abs_tol))),
}  # fmt: skip
# An argument outside each function's domain, by which Python's own error is obtained.
_OUTSIDE = {
    "sqrt": (-1,), "log": (0,), "log2": (0,), "log10": (0,), "log1p": (-1,), "asin": (2,), "acos": (2,),
    "acosh": (0,), "atanh": (1,), "fmod": (1, 0), "pow": (-1, 0.5), "gamma": (0,), "lgamma": (0,),
}  # fmt: skip


@known(*(getattr(math, name) for name in _MATH))
def _math(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_traced, args)):
        return _on_host(fn, *args, **kwargs)
    name, floats = fn.__name__, [jnp.asarray(_scalar(arg)).astype(float) for arg in args]
    result = _MATH[name](
        *floats, **{key: numbers.to_device(value) for key, value in kwargs.items()}
    )
    if name in _OUTSIDE:
        broke = jnp.isnan(result) if name in ("pow", "gamma", "lgamma") else ~jnp.isfinite(result)
        try:
            fn(*_OUTSIDE[name])
        except ValueError as error:
            numbers.fail_if(
                broke & ~jnp.isnan(sum(floats)) & (sum(floats) != jnp.inf),
                error.with_traceback(None),
            )
    return Number(result, bool if result.dtype == bool else float)


@known(math.gcd)
def _gcd(fn: Any, *args: Any) -> Any:
    if not any(map(_is_traced, args)):
        return _on_host(fn, *args)
    return Number(
        functools.reduce(jnp.gcd, [numbers.to_device(_int(operator.index, x)) for x in args], 0),
        int,
    )


# Loops


@known(sum, math.prod, any, all)
def _reduce(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if (
        args
        and type(args[0]) in (list, tuple, range)
        and containers.is_table(args[0])
        and all(map(host.is_host, args[1:]))
    ):
        return _on_host(fn, *args, **kwargs)
    name = {sum: "total", math.prod: "product", any: "some", all: "every"}[fn]
    return calls.prelude(name)(*args, **kwargs)


@known(min, max)
def _extreme(fn: Any, *args: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    items = args[0] if len(args) == 1 else args
    if key is None and len(args) == 2 and all(map(host.is_host, args)):
        return host.compute(TEMPLATES[fn.__name__.title()], *args)
    if not args or (len(args) > 1 and default is not UNBOUND):
        fn(*[0] * len(args), default=0)  # Python's own TypeError.
    best = calls.prelude("extreme")(items, fn is max, key)

    def found(value: Any) -> Any:
        return value if value is not prelude.NOTHING else fn(()) if default is UNBOUND else default

    return branches.each_option(found, best) if type(best) is Union else found(best)


@known(range)
def _range(_: Any, *args: Any) -> Any:
    return iterables.make_range(
        *(_int(operator.index, arg) if is_tracer(arg) else arg for arg in args)
    )


@known(list, tuple)
def _list(fn: Any, items: Any = (), /) -> Any:
    collected = iterables.as_list(items)
    return collected if fn is list else tuple(containers.opened(collected))


KNOWN[id(enumerate)] = iterables.make_enumerate
KNOWN[id(zip)] = iterables.make_zip
KNOWN[id(reversed)] = iterables.make_reversed
KNOWN[id(itertools.count)] = iterables.make_count
KNOWN[id(len)] = access.length
KNOWN[id(super)] = super
KNOWN[id(slice)] = slice
KNOWN[id(print)] = KNOWN[id(effects.printer)] = effects.printer
KNOWN[id(setattr)] = lambda obj, name, value, /: access.set_attribute(obj, host.pin(name), value)
KNOWN[id(delattr)] = lambda obj, name, /: access.set_attribute(obj, host.pin(name), UNBOUND)
KNOWN[id(globals)] = globals
for _marker in (markers.roll, markers.unroll, markers.progress, markers.on_host, markers.skip):
    KNOWN[id(_marker)] = _marker
for _name in (*effects.LOG_LEVELS, "log"):
    KNOWN[id(getattr(logging, _name))] = functools.partial(effects.log, logging, _name)


# Objects


@known(getattr, hasattr)
def _getattr(fn: Any, obj: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    try:
        value = access.attribute(obj, host.pin(name))
    except AttributeError:
        if fn is getattr and default is UNBOUND:
            raise
        return default if fn is getattr else False
    return value if fn is getattr else True


def _type_of(value: Any) -> type:
    if type(value) is Later:
        return str
    if type(value) is iterables.Range or issubclass(type(value), iterables.Lazy):
        return value.stands_for  # type: ignore[no-any-return]
    arithmetic.is_certain(value)
    return value.__class__ if type(value) in (Host, Number) else type(value)


@known(type)
def _type(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return library.call(fn, args, kwargs)
    return _type_of(args[0])


@known(isinstance)
def _isinstance(_: Any, value: Any, kinds: Any, /) -> bool:
    if is_tracer(value) and not any(isinstance(sample, kinds) for sample in (value, 0, 0.0, False)):
        return False
    cls = _type_of(value)
    return isinstance(value, kinds) if cls is type(value) else issubclass(cls, kinds)


@known(callable, id)
def _identity(fn: Any, value: Any, /) -> Any:
    record = shadows.record_of(value)
    if fn is id and id(value) in current().copies:
        heap.will_change(value)
    return (
        fn(value)
        if record is None or fn is callable
        else host.compute("id({0})", Host(record.path))
    )


@known(str, repr, format, ascii)
def _text(fn: Any, *args: Any, **kwargs: Any) -> Any:
    return library.call(fn, args, kwargs) if kwargs else text.render(fn, *args)


# JAX


def _stacked(items: Any) -> Any:
    """What `jnp.array(items)` holds, for a list with runs in it, or None if they are unlike."""
    run = containers.as_run(items)
    return None if run is None or run.mask is not None else _item_array(run.item, (run.length,))


def _item_array(item: Any, lead: tuple[int, ...]) -> Any:
    if type(item) is Column:
        return runs.on_device(item)
    if leaves.is_leaf(item):
        return jax.lax.broadcast(numbers.to_device(item), lead)
    if type(item) not in (list, tuple) or not item or any(map(runs.is_ragged, item)):
        return None
    parts = [
        _item_array(x.item, (*lead, x.length)) if type(x) is Run else _item_array(x, lead)
        for x in item
    ]
    if any(part is None for part in parts):
        return None
    axis = len(lead)
    return jnp.concatenate(
        [
            p if type(x) is Run else jnp.expand_dims(p, axis)
            for x, p in zip(item, parts, strict=True)
        ],
        axis,
    )


@known(jnp.array, jnp.asarray, jnp.stack, jnp.concatenate, jnp.vstack)
def _array(fn: Any, *args: Any, **kwargs: Any) -> Any:
    items = args[0] if args else None
    if type(items) in (list, tuple) and (runs.has_runs(items) or any(map(runs.has_runs, items))):
        array = _stacked(items)
        axis = args[1] if len(args) > 1 else kwargs.get("axis", 0)
        if array is not None and fn in (jnp.array, jnp.asarray):
            strong = (
                array.astype(array.dtype)
                if len(args) == 1 and kwargs.get("dtype") is None
                else array
            )
            return library.call(fn, (strong, *args[1:]), kwargs)
        if array is not None and fn is jnp.stack and kwargs.keys() <= {"axis"}:
            return jnp.moveaxis(array, 0, host.pin(axis))
        if array is not None and fn is not jnp.stack:
            flat = fn is jnp.concatenate or array.ndim > 2
            return (
                library.call(jnp.concatenate, (array, *args[1:]), kwargs)
                if flat
                else array.reshape(len(array), -1)
            )
    return library.call(fn, args, kwargs)


@known(jax.pure_callback, jax.experimental.io_callback, jax.debug.callback)
def _callback(fn: Any, callback: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The host calls back after the trace has ended, so it is given the real function."""
    return library.call(access.Method(fn, export.real(callback)), args, kwargs, package="jax")
