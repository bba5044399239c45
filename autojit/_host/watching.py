"""Guards for code that runs on the user's real objects, where no shadow sees what it reads."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from autojit import _rewrite
from autojit._host.calls.reachability import Reach
from autojit._objects import adapters, constants, namespaces, shadows
from autojit._objects.adapter_lookup import adapter_of, innermost_function
from autojit._objects.adapters import DICT, FUNCTION
from autojit._rewrite.mentions import Chain
from autojit._trace import templates
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values import host, protocol

# What Python and `dataclasses` keep on a class or a module, which no rule computes with.
_NOT_STATE = {*namespaces.FIXED, *"__annotations__ __dataclass_fields__ __slotnames__".split()}


def watch(path: Expr, chains: Iterable[Chain] = ((),)) -> None:
    """Guard all that code which runs on the real objects could read, by these uses of a value."""
    watch_reached(path, Reach((), uses=[(path.value, chain) for chain in chains], guarded=False))


def watch_reached(path: Expr, reach: Reach) -> None:
    """Guard the value at `path`, and what `reach` has found in it."""
    trace, value = current(), path.value
    adapter = adapter_of(value)
    has_slots = adapter or isinstance(value, type | types.ModuleType)
    if (id(value), None) in trace.reads.watched and (has_slots or callable(value)):
        trace.guard(templates.SAME, path, trace.reads.watched[id(value), None])
        # A custom derivative's rules are watched once, since they may call its function.
        if not has_slots or (id(value), id(reach)) in trace.reads.watched:
            return None
    trace.reads.watched.setdefault((id(value), None), path)
    trace.reads.watched[id(value), id(reach)] = Expr("{0}", (reach,), None)
    if type(value) in host.NUMBERS or host.is_numpy(value):
        trace.numpy.by_value += [Expr("{0}", (path,), value, path.label)] * bool(np.ndim(value))
        host.fix(path)
    elif is_array(value):
        constants.guard_identity(path)
    elif type(value) is dict and "__builtins__" in value:  # the globals of a module
        _watch_slots(shadows.Record(path, DICT), reach)
    elif adapter is None:
        protocol.constant(path)
        if namespaces.is_users_namespace(value):
            for owner in filter(namespaces.is_users_namespace, getattr(value, "__mro__", [value])):
                _watch_slots(namespaces.namespace_record(owner), reach)
    else:
        trace.guard("type({0}) is {1}", path, type(value))
        record = shadows.Record(path, adapter, initial=adapter.items(value))
        for template, args in adapter.layout(value):
            trace.guard(template, path, *args)
        if adapter is FUNCTION and trace.is_users(value):
            scope = record.path_to("__globals__", value.__globals__)
            _watch_slots(shadows.Record(scope, DICT), reach)
        if isinstance(adapter, adapters.Object) and trace.is_users(type(value)):
            for cls in filter(trace.is_users, type(value).__mro__):
                _watch_slots(namespaces.namespace_record(cls), reach)
            if (keys := reach.slots.get(id(value), set())) is not None:
                for name in sorted(keys):  # It may come to hide the class's.
                    record.lacks(name)
                return _watch_slots(record, reach)
        record.count()
        _watch_slots(record, reach, whole=True)
    return None


def through_methods(cls: type, names: set[str]) -> set[str]:
    """`names`, and all that the methods which they name mention in turn."""
    spaces = [*map(shadows.original_namespace, filter(current().is_users, cls.__mro__))]
    pending = list(names)
    for name in pending:
        for found in (space[name] for space in spaces if name in space):
            fn: Any = found.fget if type(found) is property else found
            fn = innermost_function(fn.__func__ if type(fn) in (staticmethod, classmethod) else fn)
            if type(fn) is types.FunctionType:
                pending += (new := _rewrite.names(fn.__code__) - names)
                names = names | new
    return names


def _watch_slots(record: shadows.Record, reach: Reach, whole: bool = False) -> None:
    trace, real = current(), id(record.owner or record.real)
    items = (
        shadows.original_namespace(record.owner) if record.owner else record.kind.items(record.real)
    )
    keys = None if whole else reach.slots.get(real, ())
    for key in [key for key in items if keys is None or key in keys]:
        if not (record.private and type(key) is str and key in _NOT_STATE):
            path = trace.reads.watched.setdefault((real, key), record.path_to(key, items[key]))
            watch_reached(path, reach)
