"""All the state that a call can reach, saved so that the call can be undone."""

import collections
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autojit import _rewrite
from autojit._context import ownership
from autojit._state import families, kinds
from autojit._state.kinds import Items

State = dict[int, Items]  # the slots of each object, by its id
_LIVE = {"_thread", "threading", "queue", "_queue", "socket", "_io", "asyncio"}


def _is_special(name: Any) -> bool:
    return type(name) is str and name[:2] == name[-2:] == "__"


class _Globals:
    """A module's dict, which is restored name by name because other code runs in it."""

    def __init__(self, space: dict[str, Any]) -> None:
        self.space = space


def slots(node: Any) -> Items | None:
    """What `node` holds now, or None if autojit cannot see inside it."""
    if type(node) is np.ndarray:
        return {...: node.copy()} if node.flags.writeable else None
    if type(node) is _Globals or isinstance(node, type):
        space = node.space if type(node) is _Globals else vars(node)
        return {name: value for name, value in space.items() if not _is_special(name)}
    kind = families.kind_of(node)
    return kind.items(node) if kind else None


def label_of(node: Any, label: str, key: Any) -> str:
    if type(node) is np.ndarray:
        return label
    if type(node) is _Globals:
        return str(key)
    if isinstance(node, type):
        return f"{node.__name__}.{key}"
    kind = families.kind_of(node)
    return kind.label(label, key) if kind else label


def _is_unchanged(node: Any, before: Items, now: Items) -> bool:
    if type(node) is np.ndarray:
        return bool(before[...].tobytes() == now[...].tobytes())
    pairs = zip(before.items(), now.items(), strict=False)
    alike = all(a is b and (i is j or i == j) for (i, a), (j, b) in pairs)
    return alike and len(before) == len(now)


def _put_back(node: Any, before: Items, now: Items) -> None:
    if type(node) is np.ndarray:
        node[...] = before[...]
    elif type(node) is _Globals:
        node.space.update(before)
        for name in now.keys() - before.keys():
            del node.space[name]
    elif isinstance(node, type):
        for name in now.keys() - before.keys():
            type.__delattr__(node, name)
        for name in (name for name in before if now.get(name, now) is not before[name]):
            type.__setattr__(node, name, before[name])
    elif isinstance(kind := families.kind_of(node), kinds.Mutable):
        kind.fill(node, before)


class Snapshot:
    """It follows arguments, closures, the user's classes, and the globals that their code names."""

    def __init__(self, roots: Iterable[tuple[str, Any]], own_package: str) -> None:
        self._own_package = own_package
        self.nodes: dict[int, tuple[str, Any]] = {}  # a label and the object
        self.start: State = {}
        self._modules: dict[int, _Globals] = {}
        self._names: set[str] = set()
        pending = collections.deque(roots)
        while pending:
            while pending:
                pending += self._visit(*pending.popleft())
            named = [
                (name, value)
                for module in self._modules.values()
                for name, value in module.space.items()
                if name in self._names
            ]
            pending += [pair for pair in named if id(pair[1]) not in self.nodes]

    def _is_users(self, module: str) -> bool:
        return ownership.is_users(module, self._own_package)

    def _is_live(self, node: Any, items: Items) -> bool:
        """A library's writer or client, which may change on its own and must not be put back."""
        if not isinstance(families.kind_of(node), kinds.Object):
            return False
        held = {ownership.package(type(value).__module__) for value in items.values()}
        return not held.isdisjoint(_LIVE) and not self._is_users(type(node).__module__)

    def _visit(self, label: str, node: Any) -> Iterator[tuple[str, Any]]:
        if id(node) in self.nodes:
            return
        self.nodes[id(node)] = label, node
        if type(node) is types.FunctionType and self._is_users(ownership.module_of(node)):
            self._names |= _rewrite.names(node.__code__)
            yield "", self._modules.setdefault(id(node.__globals__), _Globals(node.__globals__))
        if isinstance(node, types.ModuleType) and self._is_users(node.__name__):
            yield "", self._modules.setdefault(id(vars(node)), _Globals(vars(node)))
        if isinstance(node, type):
            if not self._is_users(node.__module__):
                return
            yield from (("", parent) for parent in node.__bases__)
            yield from ((k, v) for k, v in vars(node).items() if _is_special(k) and callable(v))
        else:
            yield "", type(node)
        if (items := slots(node)) is None:
            if callable(node) and "__wrapped__" in getattr(node, "__dict__", ()):
                yield label, node.__wrapped__
            return
        if self._is_live(node, items):
            return
        self.start[id(node)] = items
        if type(node) not in (_Globals, np.ndarray):
            yield from ((label_of(node, label, key), value) for key, value in items.items())

    def undo(self) -> State:
        """Put everything back, and return the slots of each object that had changed."""
        changed = {}
        for key, before in self.start.items():
            node = self.nodes[key][1]
            now = slots(node)
            if now is not None and not _is_unchanged(node, before, now):
                changed[key] = now
                _put_back(node, before, now)
        return changed
