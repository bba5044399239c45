"""Ready values for code that was not rewritten: read their slots, and convert their stand-ins."""

from __future__ import annotations

import array
import collections.abc
import io
import queue
import random
import types
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit import _rewrite
from autojit._context import ownership
from autojit._state import (
    constants,
    device,
    families,
    hooks,
    host,
    kinds,
    namespaces,
    runs,
    shadows,
    watching,
)
from autojit._state.exprs import Expr
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Later, Union, is_maybe_unset
from autojit._state.trace import UNBOUND, current, is_array


class Mode(NamedTuple):
    """What becomes of each sort of stand-in: "keep", "device" or "pin"."""

    ints: str
    floats: str
    arrays: str
    pure: bool = False  # The callee changes no argument, so it may be given copies.


KEEP = Mode("keep", "keep", "keep")
PIN = Mode("pin", "pin", "pin")
DEVICE = Mode("device", "device", "device", pure=True)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
STREAMS = (*GENERATORS, np.random.SeedSequence, collections.abc.Iterator)
_WEAK = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
STATEFUL = (*STREAMS, *_WEAK, io.IOBase, bytearray, array.array, queue.Queue, queue.SimpleQueue)
INERT = {type(None), bool, int, float, complex, str, type, types.ModuleType}


class Passage:
    """Converts the values that one library call can reach, and notes what it met on the way."""

    def __init__(self, mode: Mode, kept: bool = False) -> None:
        self.mode = mode
        self.keys_only = False  # The callee only asks which attributes there are.
        self.kept = kept  # The callee may keep what it can hash, so that has to be whole.
        self.sorts = False  # The callee takes attributes in sorted order, as Flax NNX does.
        self.guessed = False  # It was given a stand-in or a tracer for a value that we know.
        self.has_code = False  # It can call back into the user's code.
        self.packages: set[str] = set()  # whose objects it was given
        self.opaque: list[Any] = []
        self.copies: list[tuple[Any, Any]] = []
        self._seen: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any, sealed: bool = False) -> Any:
        """`sealed` says that the value stays in its object, where a number must stay a number."""
        value = shadows.read(value)
        cls = type(value)
        if cls in INERT or is_array(value):
            return value
        if cls is Host:
            return self._host(value, sealed)
        if cls is Number:
            action = self.mode.floats if value.kind is float else self.mode.ints
            self.guessed |= action == "keep"
            return value if action == "keep" else value.tracer
        if cls is np.ndarray:
            return host.frozen(value) if self.mode.arrays == "device" and not sealed else value
        if cls in (Union, Later):
            kept = self.mode.ints == "keep" and not sealed and not is_maybe_unset(value)
            return value if kept else value.needs_value()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._seen[id(value)] = value, self._node(value, sealed)
        return self._seen[id(value)][1]

    def _host(self, value: Host, sealed: bool) -> Any:
        sample, mode = value.expr.value, self.mode
        if type(sample) is np.ndarray:
            action = "device" if sealed and mode.arrays == "keep" else mode.arrays
        elif (sealed or type(sample) in (str, range)) and mode.floats != "keep":
            action = "pin"
        else:
            whole = isinstance(sample, int | np.integer) and type(sample) is not bool
            action = mode.ints if whole else mode.floats
        if action == "pin":
            return host.pin(value)
        self.guessed = True
        return device.to_device(value) if action == "device" else value

    def _node(self, value: Any, sealed: bool) -> Any:
        kind, cls = families.kind_of(value), type(value)
        if kind is None:
            if not constants.is_value(value):
                self.opaque.append(getattr(value, "__self__", value) if callable(value) else value)
            elif callable(value) and not current().is_users(value):
                self.packages.add(ownership.module_of(value))
            return value
        if kind is kinds.FUNCTION:
            self.has_code = True
            if not _rewrite.is_rewritten(value.__code__):
                self.packages.add(ownership.module_of(value))
                if ownership.is_traced(
                    value.__builtins__
                ):  # What it can reach may have changed since.
                    ready(value, _rewrite.names(value.__code__), self._seen)
            return value
        hooks.install(cls)
        if id(value) in current().copies:
            self.copies.append((value, kind.items(value)))
        if isinstance(kind, kinds.Object):
            self.has_code |= callable(value)
            self.packages.update(c.__module__ for c in cls.__mro__ if not current().is_users(c))
            is_key = self.kept and constants.compares_by_value(cls)
            if is_key and not jax.tree_util.is_tree_node(cls):
                return self._key(value, kind)
            if hooks.is_hooked(cls):
                return value
            sealed = sealed or not current().is_users(cls)
        return self.contents(value, sealed, self.mode.pure and cls in (list, dict) and not sealed)

    def _key(self, node: Any, kind: kinds.Object) -> Any:
        """Give an object real values for all that its `==` and its hash read."""
        pinning = Passage(self.mode._replace(ints="pin", floats="pin"), kept=True)
        pinning._seen, items = self._seen, kind.items(node)
        names = watching.through_methods(type(node), {"__eq__", "__hash__"})
        if names.isdisjoint(items) or names & {"__dict__", "vars", "getattr", "astuple"}:
            return pinning.contents(node, sealed=True)
        for name in filter(names.__contains__, items):
            current().swapped.add((id(node), name))
            kind.store(node, name, pinning(items[name], sealed=True))
        return node

    def contents(self, node: Any, sealed: bool = False, copy: bool = False) -> Any:
        """Convert what `node` holds: in place, unless it is immutable or `copy` is true."""
        kind = families.kind_of(node)
        if kind is None:
            return node
        if type(node) is list:
            runs.expand(node)
        shadows.open_slots(node, self.sorts)
        stays = kind.mutable and not copy and self.mode.ints != "keep"
        before = kind.items(node)
        after = {key: self(value, sealed or stays) for key, value in before.items()}
        if all(after[key] is value for key, value in before.items()):
            return node
        if copy or not isinstance(kind, kinds.Mutable):
            return kind.create(kind.meta(node), after)
        current().swapped.update((id(node), key) for key in after if after[key] is not before[key])
        kind.fill(node, after)
        return node


def ready(fn: Any, names: set[str], seen: Any = ()) -> None:
    """Ready the cells and the globals of a function that will run as it was written."""
    passage = Passage(Mode("pin", "pin", "pin" if names else "device"))
    passage._seen = {key: seen[key] for key in seen if callable(seen[key][0])}
    for part in (*(fn.__closure__ or ()), fn.__defaults__, fn.__kwdefaults__, vars(fn)):
        passage(part, sealed=True)
    scope = fn.__globals__
    if names & {"eval", "exec"}:
        names = names | {name for name in scope if not name.startswith("_")}
    for name in sorted(names - shadows.BUILTINS.keys() | names & scope.keys()):
        if name in scope and (value := shadows.entry(scope, name)) is not UNBOUND:
            scope[name] = value = passage(value, sealed=True)
            if namespaces.is_users_namespace(value):
                watching.watch(Expr("{0}", (value,), value, name), names)


def whole(value: Any) -> Any:
    """A value with no stand-in left in it, for Python's own syntax to work on."""
    return Passage(PIN)(value) if type(value) is not Number else value
