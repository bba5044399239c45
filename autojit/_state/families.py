"""Which adapter a value has. One with none is a constant."""

from __future__ import annotations

import enum
import functools
import sys
import types
import weakref
from typing import Any

import jax

from autojit import _private
from autojit._context import ownership
from autojit._context.decorated import Decorated
from autojit._state import kinds
from autojit._state.trace import active, current

_STDLIB_DATA = {"argparse", "collections", "functools", "contextlib"}
_CANNOT_BE_MADE = 1 << 7  # the flag of a class in C that has no constructor
_by_class: weakref.WeakKeyDictionary[type, kinds.Kind | None] = weakref.WeakKeyDictionary()


def kind_of(value: Any) -> kinds.Kind | None:
    cls = type(value)
    if cls is frozenset:
        return (
            None
            if all(kind_of(member) in (None, kinds.TUPLE) for member in value)
            else kinds.FROZEN
        )
    if cls in kinds.BUILTIN_METHODS:
        owner = value.__self__
        return kinds.BUILTIN_METHOD if isinstance(kind_of(owner), kinds.Container) else None
    if cls is types.FunctionType and _is_library_constant(value):
        return None
    if cls in kinds.FAMILIES:
        return kinds.FAMILIES[cls]
    if cls not in _by_class:
        _by_class[cls] = _family(cls)
    return _by_class[cls]


def innermost_function(fn: Any) -> Any:
    """The function at the heart of a callable: under its wrappers, its binding and its instance."""
    for _ in range(100):
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(kinds.FAMILIES.get(type(fn)), kinds.Method):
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
    """A library's function that holds nothing of the user's, or that the library exports."""
    trace = active()
    if ownership.is_traced(fn.__builtins__) or trace is None or trace.is_users(fn):
        return False
    return not fn.__closure__ or is_exported(fn)


def is_exported(fn: Any) -> bool:
    """Whether a library's module has it under its own name."""
    module = getattr(fn, "__module__", None) or ""
    home, name = sys.modules.get(module), getattr(fn, "__name__", "")
    there = home is not None and vars(home).get(name) is fn
    return there and not ownership.is_users(module, current().own_package)


def _family(cls: type) -> kinds.Kind | None:
    top = ownership.package(cls.__module__)
    if issubclass(cls, type | enum.Enum | types.ModuleType) or _private.nnx_opaque(cls):
        return None
    if _private.is_spent_state(cls):
        return None
    if top == "autojit" and not issubclass(cls, Decorated | BaseException | tuple):
        return None
    family = next(
        (kinds.FAMILIES[parent] for parent in cls.__mro__ if parent in kinds.FAMILIES), None
    )
    if isinstance(family, kinds.Reference) or hasattr(
        cls, "n_sequence_fields"
    ):  # We cannot make one.
        return None
    native = [p for p in cls.__mro__ if type(vars(p).get("__new__")) is types.BuiltinMethodType]
    if family is not None:
        return (
            family
            if kinds.FAMILIES.get(native[0], family) is family and _is_plain(native[0])
            else None
        )
    if issubclass(cls, BaseException):
        return kinds.Object(cls, BaseException if native[0] is object else native[0])
    if native[0] not in (object, types.SimpleNamespace) or cls is object or "cython" in top:
        return None
    if cls.__flags__ & _CANNOT_BE_MADE:
        return None
    if not ownership.is_users(cls.__module__, "") and cls is not types.SimpleNamespace:
        closed = top in sys.stdlib_module_names and top not in _STDLIB_DATA
        if closed or hasattr(cls, "__del__") or top in ("numpy", "jaxlib"):
            return None
        if top == "jax" and not (jax.tree_util.is_tree_node(cls) or _private.is_partials_shim(cls)):
            return None
    return kinds.Object(cls, native[0])


def _is_plain(native: type) -> bool:
    """Whether the C type under a subclass is one that an adapter can make."""
    return native in kinds.FAMILIES or native is object
