"""Shadows of what the user's modules and classes define."""

from __future__ import annotations

import types
from typing import Any

from autojit._context import ownership
from autojit._state import shadows
from autojit._state.exprs import Expr
from autojit._state.kinds import DICT
from autojit._state.standins import Unread
from autojit._state.trace import UNBOUND, current

# Python's own entries of a module. Its C code reads them, so they are the real things.
OF_IMPORT = frozenset("__name__ __package__ __spec__ __file__ __loader__ __path__".split())
FIXED = OF_IMPORT | {"__builtins__", "__warningregistry__"}


def module_scope(real: dict[str, Any]) -> dict[str, Any]:
    """The shadow of a module's globals, whose builtins include the operators."""
    trace = current()
    if id(real) not in trace.shadows:
        path = Expr("{0}", (real,), real)
        path.key = str(real.get("__name__"))
        shadows.copy(shadows.Record(path, DICT, private=True))
    scope: dict[str, Any] = trace.shadows[id(real)]
    if scope.get("__builtins__") is not shadows.BUILTINS:
        fixed = {"__name__": None, "__package__": None} | {n: real[n] for n in OF_IMPORT & {*real}}
        fixed |= {"__builtins__": shadows.BUILTINS, "__warningregistry__": {}}
        saved = (snapshot.saved[id(scope)].items for snapshot in trace.snapshots)
        for items in (scope, trace.records[id(scope)].initial, *saved):
            items.update(fixed)
    return scope


def original_namespace(cls: type) -> dict[str, Any]:
    """What a class defines, as it is outside the trace."""
    space = dict(vars(cls))
    for owner, name, original in current().hooks:
        if owner is cls:
            space[name] = original
    return {name: value for name, value in space.items() if value is not UNBOUND}


def is_users_namespace(value: Any) -> bool:
    """Whether it is a module or a class of the user's that was made before this trace."""
    trace = current()
    if issubclass(type(value), types.ModuleType):
        return ownership.is_users(value.__name__, trace.own_package)
    return (
        issubclass(type(value), type) and trace.classes.get(value, True) and trace.is_users(value)
    )


def namespace_record(owner: Any) -> shadows.Record:
    space = vars(owner)
    if not isinstance(owner, type):
        return shadows.Record(Expr("{0}", (space,), space), DICT, private=True)
    return shadows.Record(
        Expr("{0}", (space,), original_namespace(owner), owner.__qualname__),
        DICT,
        owner=owner,
        private=True,
    )


def namespace(owner: Any) -> dict[str, Any]:
    """The shadow of what a module or a class defines."""
    trace = current()
    if not isinstance(owner, type):
        return module_scope(vars(owner))
    if id(owner) not in trace.shadows:
        record = namespace_record(owner)
        record.initial = {k: Unread(record, k, v) for k, v in original_namespace(owner).items()}
        shadows.register(record, dict(record.initial))
        for snapshot in trace.snapshots:
            snapshot.keep(record.shadow, DICT, owner.__name__, dict(record.initial))
    return trace.shadows[id(owner)]  # type: ignore[no-any-return]
