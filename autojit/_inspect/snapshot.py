"""All the state that a call can reach, saved so that the call can be undone."""

import collections
import pickle
import random
import types
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from autojit import _rewrite
from autojit._context import ownership
from autojit._objects import adapter_lookup, adapters, graph
from autojit._objects.adapters import Items

State = dict[int, Items]  # the slots of each object, by its id
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_LIVE = {"_thread", "threading", "queue", "_queue", "socket", "_io", "asyncio"}


def _is_special(name: object) -> bool:
    return type(name) is str and name[:2] == name[-2:] == "__"


class _Globals:
    """A module's dict, which is restored name by name because other code runs in it."""

    def __init__(self, space: dict[str, Any]) -> None:
        self.space = space


def _state_of(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (
        generator.getstate() if isinstance(generator, random.Random) else generator.get_state(False)
    )


def _rewind(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def slots(node: object) -> Items | None:
    """What `node` holds now, or None if autojit cannot see inside it."""
    if type(node) is np.ndarray:
        return {...: node.copy()} if node.flags.writeable else None
    if isinstance(node, _GENERATORS) and not isinstance(node, random.SystemRandom):
        return {...: np.frombuffer(pickle.dumps(_state_of(node)), np.uint8)}
    if type(node) is _Globals or isinstance(node, type):
        space = node.space if type(node) is _Globals else vars(node)
        return {name: value for name, value in space.items() if not _is_special(name)}
    adapter = adapter_lookup.adapter_of(node)
    return adapter.items(node) if adapter else None


def label_of(node: object, label: str, key: Hashable) -> str:
    """The name in messages of one slot of `node`, whose own name is `label`."""
    if isinstance(node, (np.ndarray, *_GENERATORS)):
        return label
    if type(node) is _Globals:
        return str(key)
    if isinstance(node, type):
        return f"{node.__name__}.{key}"
    adapter = adapter_lookup.adapter_of(node)
    return adapter.label(label, key) if adapter else label


def _is_unchanged(node: object, before: Items, now: Items) -> bool:
    if isinstance(node, (np.ndarray, *_GENERATORS)):
        return bool(before[...].tobytes() == now[...].tobytes())
    return graph.is_unchanged(before, now)


def _put_back(node: object, before: Items, now: Items) -> None:
    if type(node) is np.ndarray:
        node[...] = before[...]
    elif isinstance(node, _GENERATORS):
        _rewind(node, pickle.loads(before[...].tobytes()))
    elif type(node) is _Globals:
        node.space.update(before)
        for name in now.keys() - before.keys():
            del node.space[name]
    elif isinstance(node, type):
        for name in now.keys() - before.keys():
            type.__delattr__(node, name)
        for name in (name for name in before if now.get(name, now) is not before[name]):
            type.__setattr__(node, name, before[name])
    elif isinstance(adapter := adapter_lookup.adapter_of(node), adapters.Mutable):
        adapter.fill(node, before)


class RealState:
    """The slots of all objects that some roots reach.

    It follows arguments, closures, the user's classes, and the globals that their code names.
    """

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

    def _is_live(self, node: object, items: Items) -> bool:
        """Whether `node` is a library's writer or client, and so must not be put back.

        Such an object may change on its own.
        """
        if not isinstance(adapter_lookup.adapter_of(node), adapters.Object):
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
        if not isinstance(node, (_Globals, np.ndarray, *_GENERATORS)):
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
