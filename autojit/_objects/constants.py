"""Values that have no shadow: the traced code sees the thing itself, and a guard holds it fixed."""

from __future__ import annotations

import enum
import functools
import operator
import random
import types
import weakref
from typing import Any

import jax
import numpy as np

from autojit import _private
from autojit._context import ownership
from autojit._objects import adapters
from autojit._objects.adapter_lookup import adapter_of, is_exported
from autojit._trace import templates
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import Marker
from autojit._values import host
from autojit._values.protocol import StandIn

JITTED, CACHED = CACHING = type(jax.jit(lambda: None)), type(functools.cache(len))
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
GETTERS = operator.itemgetter, operator.attrgetter, operator.methodcaller
NO_SLOTS = (type(None), bool, types.EllipsisType, types.ModuleType, type, enum.Enum, Marker)


def is_constant(value: Any) -> bool:
    """Whether `value` cannot change, and is the same inside the trace and outside."""
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    return type(value) in host.NUMBERS or (adapter_of(value) is None and is_value(value))


def is_value(value: Any) -> bool:
    """Whether a constant has no state that using it could change."""
    cls = type(value)
    if issubclass(cls, (str, bytes, int, float, complex, range, frozenset, np.generic, *NO_SLOTS)):
        return True
    if _private.is_spent_state(cls) or issubclass(cls, StandIn):
        return not issubclass(cls, StandIn)
    if is_array(value) or (ownership.package(cls.__module__) == "autojit" and not callable(value)):
        return False
    if cls in weakref.ProxyTypes:
        return False
    if callable(value) or cls is object:
        return cls not in adapters.BUILTIN_METHODS or is_value(value.__self__)
    return compares_by_value(cls) or ownership.package(cls.__module__) in (
        "jax",
        "jaxlib",
        "typing",
    )


def is_polynomial(cls: type) -> bool:
    """Whether `cls` is one of NumPy's that pass for values, though their arrays may be changed."""
    is_numpys = ownership.package(cls.__module__) == "numpy"
    return is_numpys and issubclass(cls, (np.poly1d, *np.polynomial.Polynomial.__bases__))


def compares_by_value(cls: Any) -> bool:
    """Whether `cls` has its own `__eq__` and `__hash__`, and so cannot change."""
    if cls is memoryview:
        return False
    return cls.__hash__ not in (None, object.__hash__) and cls.__eq__ is not object.__eq__


def _lasts(value: object) -> bool:
    """Whether holding `value` keeps nothing alive that would otherwise be freed."""
    if isinstance(value, type | types.ModuleType | enum.Enum):
        return True
    of_jax = ownership.package(type(value).__module__) in ("jax", "jaxlib")
    return (of_jax or type(value) is types.FunctionType) and is_exported(value)


def guard_identity(path: Expr) -> None:
    """Guard that `path` leads to this very object, which is held weakly where it can be."""
    value = path.value
    try:
        reference = None if _lasts(value) else weakref.ref(value)
    except TypeError:
        reference = None
    if reference is None:
        current().guard(templates.SAME, path, value)
    else:
        current().guard("{0} is {1}() is not None", path, reference)


def guard_meaning(path: Expr) -> bool:
    """Guard that `path` leads to a callable that does just the same, if that can be told."""
    value = path.value
    if type(value) in (JITTED, *GETTERS) and (first := current().objects.constants.get(id(value))):
        current().guard(templates.SAME, path, first)
        return not is_exported(value)
    if type(value) is JITTED and not is_exported(value):
        if type(inner := vars(value).get("__wrapped__")) is not types.FunctionType:
            return False
        held = weakref.ref(value), _is_jit_of, weakref.ref(inner)
        template = "{0} is {1}() is not None or {2}({0}, {3}(), {4})"
        current().guard(template, path, *held, _private.jit_options(value))
        return True
    if type(value) in GETTERS and is_constant(made := value.__reduce__()):
        template = "{0} is {1} or type({0}) is type({1}) and {2}({0}.__reduce__(), {3})"
        current().guard(template, path, value, host.same_value, made)
        return True
    return False


def pin_identities(*values: object) -> None:
    """Guard which object each of these is, if only its meaning may have been guarded."""
    for value in values:
        if type(value) is tuple:
            pin_identities(*value)
        elif type(value) in (JITTED, *GETTERS) and (
            path := current().objects.opaque.get(id(value))
        ):
            guard_identity(path)


def by_equality(path: Expr) -> Expr:
    """Note that the guard on `path` will let an equal object pass, and return it."""
    if not (path.fresh or isinstance(path.value, NO_SLOTS)):
        current().reads.equal.setdefault(id(path.value), []).append(path)
    return path


def are_twins(one: object, other: object) -> bool:
    """Whether two of the caller's constants are equal, and yet two objects."""
    are_callers = {id(one), id(other)} <= current().reads.equal.keys()
    return are_callers and one is not other and host.same_value(one, other)


def conflate(kept: object, other: object) -> None:
    """Note that `kept` stands for its twin on some paths, if `other` is that."""
    if are_twins(kept, other):
        paths = current().reads.equal
        paths[id(kept)].append(paths[id(other)][0])


def pin_equal(value: object) -> None:
    """Guard that each path to `value` leads to this very object, and not to an equal one."""
    trace = current()
    for path in trace.reads.equal.get(id(value), ()):
        if path.value is not value:
            what = "This line asks which of two equal values an array has chosen. Use `==`."
            trace.refuse("ambiguous-object", what)
        if trace.reads.is_first(pin_equal, id(path)):
            guard_identity(path)


def _is_jit_of(value: Any, fn: object, options: object) -> bool:
    is_alike = type(value) is JITTED and vars(value).get("__wrapped__") is fn
    return is_alike and _private.jit_options(value) == options
