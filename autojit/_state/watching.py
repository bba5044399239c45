"""Guards for code that runs on the user's real objects, where no shadow sees what it reads."""

from __future__ import annotations

import types
from typing import Any

from autojit import _rewrite
from autojit._state import constants, host, kinds, namespaces, shadows, templates
from autojit._state.exprs import Expr
from autojit._state.families import innermost_function, kind_of
from autojit._state.kinds import DICT, FUNCTION
from autojit._state.trace import current, is_array

# Methods that code calls without naming them.
IMPLICIT = {f"__{name}__" for name in "call getitem getattr len iter contains bool".split()}


def watch(path: Expr, names: set[str]) -> None:
    """Guard all that code which runs on the real objects could read, if it mentions `names`."""
    trace, value = current(), path.value
    kind = kind_of(value)
    if (id(value), None) in trace.watched and (kind or isinstance(value, type | types.ModuleType)):
        return trace.guard(templates.SAME, path, trace.watched[id(value), None])
    trace.watched[id(value), None] = path
    if type(value) in host.NUMBERS or host.is_numpy(value):
        host.fix(path)
    elif is_array(value):
        constants.guard_identity(path)
    elif type(value) is dict and "__builtins__" in value:  # the globals of a module
        _watch_slots(shadows.Record(path, DICT), names, names)
    elif kind is None:
        constants.constant(path)
        if namespaces.is_users_namespace(value):
            _watch_slots(namespaces.namespace_record(value), names, names)
    else:
        trace.guard("type({0}) is {1}", path, type(value))
        record = shadows.Record(path, kind, initial=kind.items(value))
        for template, args in kind.layout(value):
            trace.guard(template, path, *args)
        if kind is FUNCTION and trace.is_users(value):
            names = _rewrite.names(value.__code__)
            _watch_slots(
                shadows.Record(record.path_to("__globals__", value.__globals__), DICT), names, names
            )
        if type(value) is types.MethodType and type(value.__func__) is types.FunctionType:
            names = names | _rewrite.names(value.__func__.__code__)
        if isinstance(kind, kinds.Object) and trace.is_users(type(value)):
            names = through_methods(type(value), names | IMPLICIT)
            for cls in filter(trace.is_users, type(value).__mro__):
                _watch_slots(namespaces.namespace_record(cls), names, names)
            for name in sorted(names & {*dir(type(value))}):  # It may come to hide the class's.
                record.lacks(name)
            return _watch_slots(record, names, names)
        record.count()
        _watch_slots(record, record.initial, names)


def through_methods(cls: type, names: set[str]) -> set[str]:
    """`names`, and all that the methods which they name mention in turn."""
    spaces = [*map(namespaces.original_namespace, filter(current().is_users, cls.__mro__))]
    pending = list(names)
    for name in pending:
        for found in (space[name] for space in spaces if name in space):
            fn: Any = found.fget if type(found) is property else found
            fn = innermost_function(fn.__func__ if type(fn) in (staticmethod, classmethod) else fn)
            if type(fn) is types.FunctionType:
                pending += (new := _rewrite.names(fn.__code__) - names)
                names = names | new
    return names


def _watch_slots(record: shadows.Record, keys: Any, names: set[str]) -> None:
    trace = current()
    items = (
        namespaces.original_namespace(record.owner)
        if record.owner
        else record.kind.items(record.real)
    )
    for key in [key for key in items if key in keys]:
        if (id(record.owner or record.real), key) not in trace.watched:
            path = record.path_to(key, items[key])
            trace.watched[id(record.owner or record.real), key] = path
            watch(path, names)
