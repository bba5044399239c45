"""The truth of a value, which a branch or a loop tests."""

from __future__ import annotations

import collections
from typing import Any, TypeGuard

import jax
import numpy as np

from autojit._host import class_hooks, library
from autojit._objects import snapshots
from autojit._objects.adapters import TRACED_KEYS
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.operator_names import TEMPLATES
from autojit._trace.sentinels import UNBOUND
from autojit._values import covers, host, protocol
from autojit._values.host import Host
from autojit._values.numbers import Number
from autojit._values.unions import Union


@protocol.truth.plain
def _truth(value: Any) -> Any:
    cls = type(value)
    if cls is bool or value is None:
        return bool(value)
    if is_tracer(value):
        if value.size != 1 or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
            return bool(np.zeros(value.shape))  # NumPy's error, which is JAX's too.
        value = value.reshape(()) if value.ndim else value
        return Number(value if value.dtype == bool else value != 0, bool)
    if cls in (list, collections.deque, *TRACED_KEYS):
        return protocol.truth(protocol.operate("Gt", protocol.length(value), 0))
    if current().is_users(cls):
        for name in ("__bool__", "__len__"):
            if class_hooks.class_attribute(cls, name) is not UNBOUND:
                return protocol.truth(class_hooks.special(value, name))
        return True
    return library.call(bool, (value,), {})


@protocol.truth.of(Number)
def _truth_of_number(value: Number) -> Any:
    return value if value.kind is bool else protocol.operate("Bool", value)


@protocol.truth.of(Host)
def _truth_of_host(value: Host) -> Any:
    test = unpinned(value)
    return host.pin(test) if is_flag(test) else test


def is_flag(test: object) -> TypeGuard[Host]:
    """Whether the host knows a test's outcome before each call."""
    return type(test) is Host and not test.expr.axes


def unpinned(value: object) -> Any:
    """As `protocol.truth`, except that a test which the host can make stays a `Host`."""
    if type(value) is not Host:
        return protocol.truth(value)
    test = value if type(value.expr.value) is bool else host.compute(TEMPLATES["Bool"], value)
    if not is_flag(test) or test.expr.pinned:
        return snapshots.settled(test)
    return Number(protocol.to_device(test), bool) if test.expr.data else test


def unpinned_negation(value: object) -> Any:
    """`not value`, as the user writes it."""
    return _opposite(unpinned(value))


def _opposite(test: bool | Host | Number) -> Any:
    return not test if type(test) is bool else protocol.operate("Not", test)


@protocol.truth.of(Union)
def _truth_of_union(union: Union) -> Any:
    if not covers.keeps_truth(union):
        return protocol.each_option(protocol.truth, union)
    test = protocol.truth(covers.cover(union))
    if type(test) is Number and type(union.tag) is Number:
        for tag, option in union.options.items():
            if type(option) in host.NUMBERS:  # It cannot be this constant on the other side.
                test.facts[not option] |= {(union.tag.name, tag)}
    return test


def negation(value: object) -> Any:
    """`not value`: a real bool, a `Host` of a loop's index, or a `Number`."""
    return _opposite(protocol.truth(value))


def decide(value: object) -> bool:
    """The truth of a test in code that had to stay Python's own, such as around a `yield`."""
    test = protocol.truth(value)
    if type(test) is Number:
        what = "This test is traced, and is where it cannot be compiled, such as around a `yield`."
        current().refuse("needs-a-value", what)
    return bool(test)
