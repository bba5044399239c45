"""Changes to a NumPy array that the call works out from its inputs: each makes a new array."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autojit._flow import access, arithmetic, containers
from autojit._state import host
from autojit._state.exprs import Expr, upstream, value_of
from autojit._state.host import Host
from autojit._state.trace import current


def _require_own(target: Host) -> None:
    trace, array = current(), target.expr.value
    given = (path for path in trace.arrays if type(path.value) is np.ndarray)
    for path in (path for path in given if np.may_share_memory(path.value, array)):
        trace.refuse("numpy-in-place", f"`{path.label}` is the caller's, and is changed in place.")
    if trace.snapshots or array.base is not None or id(array) in trace.lent:
        what = "A view, or an array outside this block, is changed in place."
        trace.refuse("numpy-in-place", what)
    _guard_sharing(target.expr)


def _guard_sharing(made: Expr) -> None:
    """Whether `ravel` and its kin copy depends on a layout, which may differ in a later call."""

    def is_alias(expr: Expr) -> bool:
        return type(expr.value) is np.ndarray and np.may_share_memory(expr.value, made.value)

    for step in upstream([made], lambda e: type(e.value) in (tuple, list, dict) or is_alias(e)):
        for operand in (arg for arg in step.args if type(value_of(arg)) is np.ndarray):
            shares = np.may_share_memory(made.value, value_of(operand))
            current().guard("{2}({0}, {1}) == {3}", made, operand, np.may_share_memory, shares)


def _become(target: Host, result: Any) -> Any:
    """Every name for `target` sees the result if the host has it. No view of the old one can."""
    current().stale[id(target.expr.value)] = target.expr.value
    if type(result) is not Host:
        return result
    target.expr = result.expr
    return target


def operate(name: str, target: Host, value: Any) -> Any:
    """`target += value`, and the like."""
    _require_own(target)
    if host.is_host(value):  # NumPy raises if the result would not fit in the array.
        update = getattr(operator, f"__i{host.DUNDERS[name]}__")
        update(target.expr.value.copy(), host.sample(value))
    result, dtype = arithmetic.operate(name, target, value), target.expr.value.dtype
    if type(result) is Host:
        result = access.call_method(result, "astype", dtype)
    return _become(target, result)


def _with_item(array: Any, key: Any, value: Any) -> Any:
    (array := array.copy(order="K"))[key] = value
    return array


def set_item(target: Host, key: Any, value: Any) -> None:
    _require_own(target)
    parts = key if type(key) is tuple else [key]
    ends = [x for p in parts for x in ((p.start, p.stop, p.step) if type(p) is slice else [p])]
    if not containers.is_table([value, *(end for end in ends if end is not Ellipsis)]):
        current().refuse("numpy-in-place", "A traced value is stored in a NumPy array.")
    _become(target, host.compute("{0}({1}, {2}, {3})", _with_item, target, key, value))
