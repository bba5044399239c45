"""Shadows of what the user's modules and classes define."""

from __future__ import annotations

import types
from typing import Any

from autojit._context import ownership
from autojit._objects import shadows
from autojit._objects.adapters import DICT
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values.deferred import Unread

# Python's own entries of a module. Its C code reads them, so they are the real things.
OF_IMPORT = frozenset("__name__ __package__ __spec__ __file__ __loader__ __path__".split())
FIXED = OF_IMPORT | {"__builtins__", "__warningregistry__"}


def module_scope(real: dict[str, Any]) -> dict[str, Any]:
    """The shadow of a module's globals, whose builtins include the operators."""
    trace = current()
    if id(real) not in trace.objects.shadows:
        path = Expr("{0}", (real,), real)
        path.key = str(real.get("__name__"))
        _register(shadows.Record(path, DICT, private=True), real, "")
    scope: dict[str, Any] = trace.objects.shadows[id(real)]
    if scope.get("__builtins__") is not shadows.BUILTINS:
        fixed = {"__name__": None, "__package__": None} | {n: real[n] for n in OF_IMPORT & {*real}}
        fixed |= {"__builtins__": shadows.BUILTINS, "__warningregistry__": {}}
        saved = (snapshot.saved[id(scope)].items for snapshot in trace.scope.snapshots)
        for items in (scope, trace.objects.records[id(scope)].initial, *saved):
            items.update(fixed)
    return scope


def is_users_namespace(value: Any) -> bool:
    """Whether `value` is a module or a class of the user's that was made before this trace."""
    trace = current()
    if issubclass(type(value), types.ModuleType):
        return ownership.is_users(value.__name__, trace.own_package)
    return (
        issubclass(type(value), type)
        and trace.objects.classes.get(value, True)
        and trace.is_users(value)
    )


def namespace_record(owner: type | types.ModuleType) -> shadows.Record:
    """A new record for what a module or a class defines."""
    space = vars(owner)
    if not isinstance(owner, type):
        return shadows.Record(Expr("{0}", (space,), space), DICT, private=True)
    return shadows.Record(
        Expr("{0}", (space,), shadows.original_namespace(owner), owner.__qualname__),
        DICT,
        owner=owner,
        private=True,
    )


def namespace(owner: object) -> dict[str, Any]:
    """The shadow of what a module or a class defines."""
    trace = current()
    if not isinstance(owner, type):
        return module_scope(vars(owner))
    if id(owner) not in trace.objects.shadows:
        _register(namespace_record(owner), shadows.original_namespace(owner), owner.__name__)
    return trace.objects.shadows[id(owner)]  # type: ignore[no-any-return]


def _register(record: shadows.Record, space: dict[str, Any], label: str) -> None:
    """Give a namespace a shadow in which nothing is read yet."""
    record.initial = {name: Unread(record, name, value) for name, value in space.items()}
    shadows.register(record, dict(record.initial))
    for snapshot in current().scope.snapshots:
        snapshot.keep(record.shadow, DICT, label, dict(record.initial))
