"""Values that have no shadow: the traced code sees the thing itself, and a guard holds it fixed."""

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
from autojit._state import hidden, hooks, host, kinds, rules, templates, watching
from autojit._state.exprs import Expr
from autojit._state.families import is_exported, kind_of
from autojit._state.trace import Marker, current, is_array

JITTED, CACHED = CACHING = type(jax.jit(lambda: None)), type(functools.cache(len))
_NO_SLOTS = (type(None), bool, types.EllipsisType, types.ModuleType, type, enum.Enum, Marker)


def is_constant(value: Any) -> bool:
    """Whether it is a value that cannot change, and is the same inside the trace and outside."""
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    return type(value) in host.NUMBERS or (kind_of(value) is None and is_value(value))


def is_value(value: Any) -> bool:
    """Whether a constant has no state that using it could change."""
    cls = type(value)
    if issubclass(cls, (str, bytes, int, float, complex, range, frozenset, np.generic, *_NO_SLOTS)):
        return True
    if _private.is_spent_state(cls):
        return True
    if is_array(value) or (ownership.package(cls.__module__) == "autojit" and not callable(value)):
        return False
    if cls in weakref.ProxyTypes:
        return False
    if callable(value) or cls is object:
        return cls not in kinds.BUILTIN_METHODS or is_value(value.__self__)
    return compares_by_value(cls) or ownership.package(cls.__module__) in (
        "jax",
        "jaxlib",
        "typing",
    )


def compares_by_value(cls: Any) -> bool:
    return cls.__hash__ not in (None, object.__hash__) and cls.__eq__ is not object.__eq__


def is_singleton(value: Any) -> bool:
    """A library's own instance, such as a sentinel, which it recognises by identity."""
    cls = type(value)
    if not isinstance(kind_of(value), kinds.Object) or current().is_users(cls):
        return False
    home = sys.modules.get(cls.__module__)
    return home is not None and any(other is value for other in vars(home).values())


def _polynomials() -> Any:
    """NumPy's own objects whose arrays may be changed in place."""
    return np.poly1d, np.polynomial.Polynomial.__base__


def _lasts(value: Any) -> bool:
    """Whether holding it keeps nothing alive that would otherwise be freed."""
    if isinstance(value, type | types.ModuleType | enum.Enum):
        return True
    of_jax = ownership.package(type(value).__module__) in ("jax", "jaxlib")
    return (of_jax or type(value) is types.FunctionType) and is_exported(value)


def guard_identity(path: Expr) -> None:
    value = path.value
    try:
        reference = None if _lasts(value) else weakref.ref(value)
    except TypeError:
        reference = None
    if reference is None:
        current().guard(templates.SAME, path, value)
    else:
        current().guard("{0} is {1}() is not None", path, reference)


def constant(path: Expr) -> Any:
    trace, value = current(), path.value
    cls = type(value)
    if not issubclass(cls, (types.ModuleType, types.FunctionType, type)):
        trace.reads[path.label] = "static", f"a {cls.__name__}" if value is not None else "None"
    if cls in kinds.BUILTIN_METHODS and not is_value(value):
        trace.guard("type({0}) is {1} and {0}.__name__ == {2}", path, cls, value.__name__)
        constant(Expr("{0}.__self__", (path,), value.__self__, path.label))
    elif cls in (str, bool, type(None)):
        host.fix(path)
    elif compares_by_value(cls) and not issubclass(cls, (*_NO_SLOTS, *weakref.ProxyTypes)):
        trace.guard(templates.EQUAL, path, value, host.same_value)
    else:
        guard_identity(path)
    hooks.install(value if issubclass(cls, type) else cls)
    if issubclass(cls, np.ndarray):
        trace.guard("{0}.tobytes() == {1}", path, value.tobytes())
    elif ownership.package(cls.__module__) == "numpy" and isinstance(value, _polynomials()):
        watching.watch(Expr("{0}.__dict__", (path,), vars(value), path.label), set())
    trace.constants[id(value)] = path
    if not is_value(value):
        trace.outside[id(value)] = path
    if rules.has_users_rules(value):
        return rules.with_rewritten_rules(path)
    if _is_wrapper(value):
        hidden.watch_inside(value, path.label)
    return value


def _is_wrapper(value: Any) -> bool:
    """Whether it may run the user's code, or hand out their objects, anew each time it is used."""
    cls = type(value)
    if cls in CACHING or issubclass(cls, type | types.FunctionType) or _private.is_nnx_jit(cls):
        return False
    wraps = ownership.package(cls.__module__) in ownership.STATELESS and callable(value)
    return wraps or cls is jax.tree_util.PyTreeDef
