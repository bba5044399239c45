"""Which adapter a value has. One with none is a constant."""

from __future__ import annotations

import enum
import functools
import sys
import types
import weakref
from typing import Any

import jax
import numpy as np

from autojit import _private
from autojit._context import ownership
from autojit._context.decorated import Decorated
from autojit._objects import adapters
from autojit._private import flax
from autojit._trace.context import active, current
from autojit._values.protocol import StandIn

_STDLIB_DATA = {"argparse", "collections", "functools", "contextlib"}
_CANNOT_BE_MADE = 1 << 7  # the flag of a class in C that has no constructor
_by_class: weakref.WeakKeyDictionary[type, adapters.Adapter | None] = weakref.WeakKeyDictionary()


def adapter_of(value: Any) -> adapters.Adapter | None:
    """The adapter for `value`, or None if it is a constant."""
    cls = type(value)
    if cls is frozenset:
        return (
            None
            if all(adapter_of(member) in (None, adapters.TUPLE) for member in value)
            else adapters.FROZEN
        )
    if cls in adapters.BUILTIN_METHODS:
        owner = value.__self__
        return (
            adapters.BUILTIN_METHOD if isinstance(adapter_of(owner), adapters.Container) else None
        )
    if cls is types.FunctionType and _is_library_constant(value):
        return None
    if cls in adapters.ADAPTERS:
        return adapters.ADAPTERS[cls]
    if cls not in _by_class:
        _by_class[cls] = _class_adapter(cls)
    return _by_class[cls]


def can_make(cls: type) -> bool:
    """Whether the instances of a class have an adapter, or are constants such as an enum's."""
    return issubclass(cls, enum.Enum | type) or _class_adapter(cls) is not None


def has_finalizer(cls: type) -> bool:
    """Whether a class has a `__del__` that is written in Python."""
    return isinstance(getattr(cls, "__del__", None), types.FunctionType)


def innermost_function(fn: Any) -> Any:
    """The function at the heart of a callable: under its wrappers, its binding and its instance."""
    for _ in range(100):
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(adapters.ADAPTERS.get(type(fn)), adapters.Method):
            fn = fn.__func__
        elif "__wrapped__" in getattr(fn, "__dict__", ()):
            fn = fn.__wrapped__
        elif not isinstance(fn, type | types.FunctionType | Decorated) and isinstance(
            type(fn).__call__, types.FunctionType | Decorated
        ):
            fn = type(fn).__call__
        else:
            break
    return fn


def _is_library_constant(fn: Any) -> bool:
    """Whether `fn` is a library's, and is exported or can hold nothing of the user's."""
    trace = active()
    if ownership.is_traced(fn.__builtins__) or trace is None or trace.is_users(fn):
        return False
    return not fn.__closure__ or is_exported(fn)


def is_exported(fn: object) -> bool:
    """Whether a library's module has `fn` under its own name."""
    module = getattr(fn, "__module__", None) or ""
    home, name = sys.modules.get(module), getattr(fn, "__name__", "")
    there = home is not None and vars(home).get(name) is fn
    return there and not ownership.is_users(module, current().own_package)


def _class_adapter(cls: type) -> adapters.Adapter | None:
    """The adapter for a class that has none of its own, or None if we cannot make its instances."""
    top = ownership.package(cls.__module__)
    if issubclass(cls, type | enum.Enum | types.ModuleType) or flax.nnx_opaque(cls):
        return None
    if _private.is_spent_state(cls) or issubclass(cls, StandIn):
        return None
    if top == "autojit" and not issubclass(cls, Decorated | BaseException | tuple):
        return None
    inherited = next(
        (adapters.ADAPTERS[parent] for parent in cls.__mro__ if parent in adapters.ADAPTERS), None
    )
    if isinstance(inherited, adapters.Reference) or hasattr(
        cls, "n_sequence_fields"
    ):  # We cannot make one.
        return None
    native = [p for p in cls.__mro__ if type(vars(p).get("__new__")) is types.BuiltinMethodType]
    if inherited is not None:
        return (
            inherited
            if adapters.ADAPTERS.get(native[0], inherited) is inherited and _is_plain(native[0])
            else None
        )
    if issubclass(cls, BaseExceptionGroup):
        return adapters.Group(cls)
    if issubclass(cls, BaseException):
        return adapters.Object(cls, BaseException if native[0] is object else native[0])
    if native[0] not in (object, types.SimpleNamespace) or cls is object or "_cython" in top:
        return None
    if cls.__flags__ & _CANNOT_BE_MADE:
        return None
    if not ownership.is_users(cls.__module__, "") and cls not in (
        types.SimpleNamespace,
        np.vectorize,
    ):
        closed = top in sys.stdlib_module_names or ownership.is_foreign(cls.__module__)
        closed = closed and top not in _STDLIB_DATA and not jax.tree_util.is_tree_node(cls)
        if closed or hasattr(cls, "__del__") or top in ("numpy", "jaxlib"):
            return None
        if top == "jax" and not (jax.tree_util.is_tree_node(cls) or _private.is_partials_shim(cls)):
            return None
    return adapters.Object(cls, native[0])


def _is_plain(native: type) -> bool:
    """Whether the C type under a subclass is one that an adapter can make."""
    return native in adapters.ADAPTERS or native is object
