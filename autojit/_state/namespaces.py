"""Shadows of what the user's modules and classes define."""

from __future__ import annotations

import types
from typing import Any

from autojit._context import ownership
from autojit._state import shadows
from autojit._state.exprs import Expr
from autojit._state.forms import Unread
from autojit._state.kinds import DICT
from autojit._state.trace import UNBOUND, current


def module_scope(real: dict[str, Any]) -> dict[str, Any]:
    """The shadow of a module's globals, whose builtins include the operators."""
    trace = current()
    if id(real) not in trace.shadows:
        path = Expr("{0}", (real,), real)
        path.key = str(real.get("__name__"))
        scope = shadows.copy(shadows.Record(path, DICT, private=True))
        record = trace.records[id(scope)]
        fixed = {name: real.get(name) for name in ("__name__", "__package__", "__spec__")}
        fixed |= {
            name: real[name] for name in ("__file__", "__loader__", "__path__") if name in real
        }
        fixed |= {"__builtins__": shadows.BUILTINS, "__warningregistry__": {}}
        record.initial.update(fixed)
        scope.update(fixed)
        for snapshot in trace.snapshots:
            snapshot.keep(scope, DICT, "", dict(scope))
    return trace.shadows[id(real)]  # type: ignore[no-any-return]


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
