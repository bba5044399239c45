"""`getattr`, `type`, `isinstance` and the other builtins that ask about an object."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from autojit import _private
from autojit._control import truth
from autojit._control.looping import iterables
from autojit._host import library
from autojit._objects import graphdefs, namespaces, shadows
from autojit._python import identity
from autojit._python.structures import ranges
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND, Marker
from autojit._values import failures, host, overloads, protocol, varying
from autojit._values.deferred import Later
from autojit._values.host import Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number
from autojit._values.overloads import overload
from autojit._values.unions import Union

_UNSET = Marker("unset")


@overload(getattr, hasattr)
def _getattr(
    fn: Callable[..., object], obj: object, name: object, default: object = UNBOUND, /
) -> object:
    if fn is hasattr or default is not UNBOUND:  # A stand-in has other attributes than its value.
        is_numpy = type(obj) in varying.NUMPY_KINDS or host.is_numpy(host.sample(obj))
        if is_numpy and not hasattr(protocol.python_type(obj), host.pin(name)):
            return False if fn is hasattr else default
        if is_tracer(obj) and hasattr(_private.ARRAY, host.pin(name)):
            return fn is hasattr or protocol.attribute(obj, host.pin(name))
    try:
        with failures.Opaque(() if fn is getattr and default is UNBOUND else AttributeError):
            value = protocol.attribute(obj, host.pin(name), default if fn is getattr else _UNSET)
    except AttributeError:
        if fn is getattr and default is UNBOUND:
            raise
        return default if fn is getattr else False
    return value if fn is getattr else truth.negation(identity.is_same(value, _UNSET))


@protocol.python_type.plain
def _type_of(value: Any) -> type:
    is_iterable = type(value) is ranges.Range or issubclass(type(value), iterables.Lazy)
    return value.stands_for if is_iterable else type(value)


@protocol.python_type.of(Host, Number)
def _feigned_type(value: Host | Number) -> type:
    return value.__class__


@protocol.python_type.of(Later)
def _deferred_type(value: Later) -> type:
    return str if value.is_text else protocol.python_type(protocol.evaluated(value))


@overload(type)
def _type(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    if len(args) != 1:
        return library.call(fn, args, kwargs)
    return _private.ARRAY if is_tracer(args[0]) else protocol.python_type(args[0])


def _is_open(cls: object) -> bool:
    """Whether `cls` is a user's class that an object can join, by an attribute or `register`."""
    return type(cls) in (abc.ABCMeta, type(Protocol)) and current().is_users(cls)


@overload(isinstance)
def _isinstance(_: object, value: object, kinds: Any, /) -> bool:
    if is_tracer(value) and not any(isinstance(sample, kinds) for sample in (value, 0, 0.0, False)):
        return False
    cls, record = protocol.python_type(value), shadows.record_of(value)
    if record and any(map(_is_open, kinds if type(kinds) is tuple else [kinds])):
        host.pin(host.compute("isinstance({0}, {1})", Host(record.path), kinds))
    return isinstance(value, kinds) if cls is type(value) else issubclass(cls, kinds)


@overload(dataclasses.asdict, dataclasses.astuple)
def _as_plain_data(fn: Callable[..., object], obj: object, /, **options: object) -> object:
    """These copy a choice among values whole, so it must have no dataclass to take apart."""
    for union in graphdefs.outline(obj, lambda value: type(value) is Union)[1]:
        if graphdefs.outline(union, dataclasses.is_dataclass)[1]:
            union.needs_value()
    return library.call(fn, (obj,), options)


@overload(vars)
def _vars(fn: Callable[..., object], obj: object, /) -> object:
    if namespaces.is_users_namespace(obj):
        return namespaces.namespace(obj)
    return library.call(fn, (obj,), {})


@overload(dir)
def _dir(fn: Callable[..., object], obj: Any, /) -> object:
    owners = obj.__mro__ if issubclass(type(obj), type) else (obj, *type(obj).__mro__)
    for owner in filter(namespaces.is_users_namespace, owners):
        current().objects.records[id(namespaces.namespace(owner))].count()
    return library.call(fn, (obj,), {})


@overload(np.isscalar)
def _isscalar(fn: Callable[..., object], value: object, /) -> object:
    is_text = type(value) is Later and value.is_text
    return is_text or type(value) in (Number, Staged) or fn(host.sample(value))


@overload(callable)
def _callable(fn: Callable[..., object], value: object, /) -> object:
    return fn(value)


@overload(object)
def _sentinel(_: object, /, *args: object, **kwargs: object) -> object:
    """`object()`, of which each call that lets one leave makes its own."""
    made, trace = object(*args, **kwargs), current()
    for loop in trace.scope.axes:
        trace.decline(loop, "its body makes an `object()`, which is another in each iteration")
    trace.objects.opaque[id(made)] = Expr("{0}()", (object,), made, "object()")
    return made


def _set_attribute(obj: object, name: Any, value: object, /) -> None:
    if type(name) is Union:
        protocol.each_option(lambda each: _set_attribute(obj, each, value), name)
    else:
        protocol.set_attribute(obj, host.pin(name), value)


overloads.replace(setattr, _set_attribute)
overloads.replace(delattr, lambda obj, name, /: _set_attribute(obj, name, UNBOUND))
