"""Calls of the user's functions under `functools.lru_cache`, which are host calls.

A miss runs the function, so the call has effects unless the function is seen to have none.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from autojit._context import ownership
from autojit._host import callables, policy
from autojit._host.calls import schedule
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import adapter_lookup, constants, graph, graphdefs, referents, shadows
from autojit._rewrite import mentions
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, protocol
from autojit._values.foreign import Known, is_foreign

_LOUD = print, eval, exec, setattr, delattr, next, globals, vars, getattr
_CONSTRUCTORS = "__init__", "__post_init__"


def call(fn: Any, args: Sequence[object], kwargs: dict[str, Any]) -> Any:
    """What stands for the result, or UNBOUND if the cache is a library's or the trace's own."""
    trace, values = current(), (*args, *kwargs.values())
    leaves = graphdefs.outline(values, lambda x: is_array(x) or bool(shadows.record_of(x)))[1]
    if trace.detached or referents.holds_shadows(fn.__wrapped__) or any(map(is_array, leaves)):
        return UNBOUND
    if ownership.is_trusted(ownership.module_of(adapter_lookup.innermost_function(fn))):
        return UNBOUND
    args = [host.pin(arg) if host.is_indexed(arg) else arg for arg in args]
    name = callables.name_of(fn) or "a cache"
    quiet = not leaves and _is_quiet([fn, *map(host.sample, values)])
    if not quiet and trace.scope.axes and not trace.scope.conditions:
        trace.decline(trace.scope.axes[-1], f"its body calls `{name}`, which has a cache")
    bound = bool(args and shadows.record_of(args[0]))  # The cache must get the object itself.
    target = types.MethodType(fn, args[0]) if bound else fn
    kind = Kind.SETTING if quiet else Kind.CACHED
    return schedule.call(Request(target, args[bound:], kwargs, kind, name, fn))


def _is_quiet(roots: list[Any]) -> bool:
    """Whether functions and values lead only to constants and to code that changes nothing."""
    return all(map(_is_harmless, graph.walk(roots, _named_by)))


def _is_harmless(value: Any) -> bool:
    if is_foreign(value) or type(value) is Known:
        return False
    if type(value) is types.FunctionType and current().is_users(value):
        return not mentions.stores_outside(value.__code__, value.__name__ in _CONSTRUCTORS)
    if type(value) in (constants.CACHED, functools.partial) or callables.is_users_class(value):
        return True
    if callable(value):
        if type(value) is not types.FunctionType and adapter_lookup.adapter_of(value):
            return False  # A method or an instance has state.
        return not (policy.is_host_call(value) or policy.is_foreign_class(value) or value in _LOUD)
    if is_array(value) or type(value) in (np.ndarray, tuple) or protocol.is_stand_in(value):
        return True
    is_data = constants.is_constant(value) and not isinstance(value, types.ModuleType)
    return is_data and not ownership.is_foreign(type(value).__module__)


def _named_by(value: Any) -> list[Any]:
    if type(value) is constants.CACHED:
        return [value.__wrapped__]
    if type(value) is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if callables.is_users_class(value):
        spaces = map(shadows.original_namespace, filter(current().is_users, value.__mro__))
        parts = (getattr(x, "__func__", x) for space in spaces for x in space.values())
        return [
            part for part in parts if type(part) is types.FunctionType and not _is_generated(part)
        ]
    if type(value) is not types.FunctionType or not current().is_users(value):
        return [*value] if type(value) is tuple else []
    return callables.mentioned(value)


def _is_generated(fn: types.FunctionType) -> bool:
    return fn.__code__.co_filename == "<string>" or "__wrapped__" in vars(fn)
