"""What a function that runs on the real objects could read, and the call has changed so far."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable
from typing import Any

import jax

from autojit import _rewrite
from autojit._context import ownership
from autojit._state import heap, kinds, namespaces, shadows, standins, watching
from autojit._state.families import kind_of
from autojit._state.trace import UNBOUND, current

LONGEST = 1000  # items of a container that the call has not read. A longer one is taken for data.

# Methods that code calls without naming them.
TEXT = {"__repr__", "__str__", "__format__"}
IMPLICIT = {*watching.IMPLICIT, *TEXT}
IMPLICIT |= {f"__{name}__" for name in "setitem next enter exit getstate array float int".split()}
# Code that names one of these may read any attribute.
_READ_ALL = {*"vars __dict__ getattr dump dumps asdict astuple replace copy deepcopy".split()}


class Reach:
    """Follows the attributes and globals that the user's code names, and all of anything else.

    `names` are followed from the start. With None, it follows all data, and stops at code.

    It reads nothing, unless it is to be `guarded`. Then it reads the links between objects, so
    that a call in which they lead to another of the call's objects gets a program of its own.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        names: Iterable[str] | None = ("__call__",),
        guarded: bool = False,
    ) -> None:
        self._guarded, self._data_only = guarded, names is None
        self.names = {*(names or ())}
        self.found: dict[int, Any] = {}
        self.changes: list[tuple[shadows.Record, list[Any]]] = []  # and the keys, if any differ
        roots, count = list(roots), -1
        while count < (count := len(self.names)):
            self.found, self.changes, pending = {}, [], list(roots)
            for value in map(_as_traced, pending):
                if id(value) not in self.found:
                    self.found[id(value)] = value
                    pending += self._parts(value)

    def _parts(self, value: Any) -> list[Any]:
        trace, kind = current(), kind_of(value)
        if self._data_only and _is_code(value):
            return []
        if namespaces.is_users_namespace(value):
            is_class = isinstance(value, type)
            space = trace.shadows.get(id(value if is_class else vars(value)))
            space = space or (namespaces.original_namespace(value) if is_class else vars(value))
            return [*self._slots(space, kinds.DICT, True), *getattr(value, "__bases__", ())]
        if type(value) is types.FunctionType and trace.is_users(value):
            self.names |= _rewrite.names(_rewrite.original(value.__code__))
            scope = _as_traced(value.__globals__)
            own = *(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__
            return [*own, *self._slots(scope, kinds.DICT, True)]
        if kind is None:
            return [vars(value)["__wrapped__"]] if _wraps(value) else []
        if kind is kinds.FUNCTION and ownership.package(value.__module__) != "autojit":
            return list(value.__closure__ or ())
        is_users = isinstance(kind, kinds.Object) and trace.is_users(value)
        taken_apart = jax.tree_util.is_tree_node(type(value)) or self.names & _READ_ALL
        whole = self._data_only or bool(self._guarded and taken_apart)
        return [*self._slots(value, kind, is_users, whole), type(value)]

    def _slots(self, node: Any, kind: kinds.Kind, by_name: bool, whole: bool = False) -> list[Any]:
        record, now = shadows.record_of(node), kind.items(node)
        named = self.names.__contains__ if by_name and not whole else lambda key: True
        if record and kind.mutable:
            before = record.initial
            keys = filter(named, now | before)
            changed = [
                k for k in keys if not heap.same(now.get(k, UNBOUND), before.get(k, UNBOUND))
            ]
            if not by_name and [k for k in now if k in before] != [k for k in before if k in now]:
                self.changes.append((record, []))
            elif changed or record.added or record.unseen:
                self.changes.append((record, changed))
        elif isinstance(kind, kinds.Container) and len(now) > LONGEST and not by_name:
            return []
        parts = [value for key, value in now.items() if named(key)]
        if self._guarded and (by_name or len(parts) <= LONGEST):
            are_variables = by_name or type(node) in (types.CellType, types.SimpleNamespace)
            _read_links(parts, self._used, are_variables)
        return parts

    @functools.cached_property
    def _used(self) -> set[type]:
        records = current().records.values()
        return {type(record.real) for record in records if isinstance(record.kind, kinds.Object)}


def code_in(values: Iterable[Any]) -> list[Any]:
    """The functions among these values and their parts, and the user's classes of them."""
    return [value for value in Reach(values, None).found.values() if _is_code(value)]


def _is_code(value: Any) -> bool:
    is_function = callable(value) and not isinstance(kind_of(value), kinds.Object | None)
    return is_function or namespaces.is_users_namespace(value)


def _read_links(slots: list[Any], used: set[type], are_variables: bool) -> None:
    """Among the items of a container, only an instance of a class that the call uses is a link."""
    for slot in (slot for slot in slots if type(slot) is standins.Unread):
        value = slot.value
        short = type(value) in (list, dict) and len(value) <= LONGEST
        could_link = short or value is None or isinstance(kind_of(value), kinds.Object)
        if type(value) in used or (are_variables and could_link):
            turn, _ = slot.turn, slot.load()
            slot.turn = turn  # It is not the code that reads it.


def _wraps(value: Any) -> bool:
    return callable(value) and "__wrapped__" in getattr(value, "__dict__", ())


def _as_traced(value: Any) -> Any:
    """Its shadow if it has one, by whichever path that was made."""
    value = (
        value.value
        if type(value) is standins.Unread and value.loaded is UNBOUND
        else heap.settled(value)
    )
    return current().shadows.get(id(value), value) if not isinstance(value, type) else value
