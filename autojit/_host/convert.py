"""Ready values for code that was not rewritten: read their slots, and convert their stand-ins."""

from __future__ import annotations

import collections.abc
import contextlib
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit import _rewrite
from autojit._context import ownership
from autojit._host import class_hooks, tree_nodes, watching
from autojit._ir import casts
from autojit._ir.padding import dims
from autojit._objects import adapter_lookup, adapters, constants, namespaces, shadows
from autojit._objects.lists import ListView
from autojit._report.errors import refusal
from autojit._rewrite import mentions
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND
from autojit._values import covers, failures, host, leaf_types, ndarrays, protocol, sizes, varying
from autojit._values.deferred import Conflict, Later
from autojit._values.host import Host
from autojit._values.ndarrays import UNFOLLOWED, NDArray, Staged
from autojit._values.numbers import Number, is_number
from autojit._values.protocol import StandIn
from autojit._values.unions import Union, is_maybe_unset, is_mixed


class Mode(NamedTuple):
    """What becomes of each sort of stand-in: "keep", "device" or "pin". An int may be a "size"."""

    ints: str
    floats: str
    arrays: str
    pure: bool = False  # The callee changes no argument, so it may be given copies.
    moves: bool = False  # Traced numbers and NumPy arrays pass through it, even inside an object.
    exact: bool = False  # It would tell an array from a number, so none stands for one.
    stores: bool = False  # It looks into no list, so one may stay stacked.


KEEP = Mode("keep", "keep", "keep")
PIN = Mode("pin", "pin", "pin")
DEVICE = Mode("device", "device", "device", pure=True)
STREAMS = (*constants.GENERATORS, np.random.SeedSequence, collections.abc.Iterator)
FILTERS = "equinox"  # It treats a leaf that is an array apart from any other.
INERT = {type(None), bool, int, float, complex, str, type, types.ModuleType}


def _twin(array: np.ndarray) -> np.ndarray:
    """Another array with the same memory, which lives as long as any view that is made of it."""
    return np.lib.stride_tricks.as_strided(array) if ndarrays.is_numeric(array) else array.view()


def is_tree_module(module: str) -> bool:
    """Whether this is a module of JAX's tree functions."""
    return ownership.package(module) in ("jax", "jaxlib") and "tree" in module


def is_librarys(cls: type) -> bool:
    """Whether a class is neither the user's nor the standard library's."""
    is_standard = ownership.package(cls.__module__) in sys.stdlib_module_names
    return not (is_standard or current().is_users(cls))


class ArgumentConverter:
    """Converts the values that one library call can reach, and notes what it met on the way."""

    def __init__(self, mode: Mode, kept: bool = False) -> None:
        self.mode = mode
        self.keys_only = False  # The callee only asks which attributes there are.
        self.kept = kept  # The callee may keep what it can hash, so that has to be whole.
        self.sorts = False  # The callee takes attributes in sorted order, as Flax NNX does.
        self.lists_leaves = False  # The callee tells what the leaves of a tree are.
        self.guessed = False  # It was given a stand-in or a tracer for a value that we know.
        self.has_numbers = False  # It was given an array for a Python number.
        self.has_code = False  # It can call back into the user's code.
        self.packages: set[str] = set()  # whose objects it was given
        self.opaque: list[Any] = []
        self.copies: list[tuple[Any, Any]] = []
        self.mixed: list[Union] = []  # the unions whose covers the callee was given
        self.dtypes: set[Any] = set()  # of the JAX arrays that it was given
        self.maybe_weak: set[Any] = set()  # of those that it was given for one that may be weak
        self.lent: dict[int, tuple[object, object]] = {}  # each array, and what it was made of
        self.dims: list[Any] = []  # the symbolic sizes that it was given, alone or in shapes
        self.stamp: object = None  # the state of JAX's tracing as the call began
        self.lends = False  # The callee may hand a value on, as it is, to its result or to code.
        # Entered once the callee may transform 64-bit values, which JAX would otherwise narrow.
        self.widened = contextlib.ExitStack()
        self._narrowed: list[tuple[Any, Any, Any, Any]] = []  # object, key, number and its array
        self._seen: dict[int, tuple[Any, Any]] = {}

    @property
    def filters(self) -> bool:
        """Whether the callee may ask of each leaf if it is an array."""
        return FILTERS in map(ownership.package, self.packages)

    def __call__(self, value: object, sealed: bool = False) -> Any:
        """Convert `value`. A `sealed` one stays in its object, where numbers stay numbers."""
        value = shadows.read(value)
        cls = type(value)
        if cls in INERT:
            return value
        if is_array(value):
            self.dtypes.add(value.dtype)
            return value
        if protocol.is_stand_in(value):
            given = protocol.for_library(value, self, sealed)
            return self._lend(given, value) if self.lends and cls is not Union else given
        if cls is np.ndarray:
            return host.frozen(value) if self.mode.arrays == "device" and not sealed else value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._seen[id(value)] = value, self._node(value, sealed)
        return self._seen[id(value)][1]

    def _node(self, value: Any, sealed: bool) -> Any:
        adapter, cls = adapter_lookup.adapter_of(value), type(value)
        if adapter is None:
            if not constants.is_value(value):
                self.opaque.append(getattr(value, "__self__", value) if callable(value) else value)
            elif callable(value) and not current().is_users(value):
                self.packages.add(ownership.module_of(value))
            return value
        if adapter is adapters.FUNCTION:
            self.has_code = True
            if not _rewrite.is_rewritten(value.__code__):
                self.packages.add(ownership.module_of(value))
                # What the function can reach may have changed since it was shadowed.
                if ownership.is_traced(value.__builtins__):
                    ready(value, _rewrite.names(value.__code__), self._seen)
            return value
        class_hooks.install(cls)
        if id(value) in current().objects.copies:
            self.copies.append((value, adapter.items(value)))
        if isinstance(adapter, adapters.Object):
            self.has_code |= callable(value)
            self.packages.update(c.__module__ for c in cls.__mro__ if not current().is_users(c))
            is_key = self.kept and constants.compares_by_value(cls)
            if is_key and not jax.tree_util.is_tree_node(cls):
                return self._key(value, adapter)
            if shadows.is_hooked(cls):
                tree_nodes.guard(cls)
                return value
            sealed = sealed or is_librarys(cls)
        return self.contents(value, sealed, self.mode.pure and cls in (list, dict) and not sealed)

    def _key(self, node: object, adapter: adapters.Object) -> object:
        """Give an object real values for all that its `==` and its hash read."""
        pinning = ArgumentConverter(self.mode._replace(ints="pin", floats="pin"), kept=True)
        pinning._seen, items = self._seen, adapter.items(node)
        names = watching.through_methods(type(node), {"__eq__", "__hash__"})
        if names.isdisjoint(items) or names & {"__dict__", "vars", "getattr", "astuple"}:
            return pinning.contents(node, sealed=True)
        for name in filter(names.__contains__, items):
            current().objects.converted.add((id(node), name))
            adapter.store(node, name, pinning(items[name], sealed=True))
        return node

    def contents(self, node: object, sealed: bool = False, copy: bool = False) -> Any:
        """Convert what `node` holds: in place, unless it is immutable or `copy` is true."""
        adapter = adapter_lookup.adapter_of(node)
        if adapter is None:
            return node
        if type(node) in (list, collections.deque):
            if self.mode.stores and ListView(node).has_runs:
                return node
            ListView(node).expand()
        shadows.open_slots(node, self.sorts)
        stays = adapter.mutable and not copy and self.mode.ints != "keep"
        before = adapter.items(node)
        after = {key: self(value, sealed or stays) for key, value in before.items()}
        if all(after[key] is value for key, value in before.items()):
            return node
        if copy or not isinstance(adapter, adapters.Mutable):
            return adapter.create(adapter.meta(node), after)
        current().objects.converted.update(
            (id(node), key) for key in after if after[key] is not before[key]
        )
        self._narrowed += [
            (node, key, old, after[key])
            for key, old in before.items()
            if type(old) in (Number, Union, NDArray, Staged, tuple) or varying.is_varying(old)
        ]
        adapter.fill(node, after)
        return node

    def sized(self, given: Any) -> Any:
        """Note a symbolic size, or a tracer that has some."""
        self.dims += filter(dims.varies, given.shape if is_tracer(given) else [given])
        return given

    def _lend(self, given: Any, value: object) -> Any:
        """An array for `value` that is no other object, and so is known if it is handed on."""
        if not (is_tracer(given) or type(given) is np.ndarray):
            return given
        if id(value) not in self._seen:
            own = jax.lax.copy_p.bind(given) if is_tracer(given) else _twin(given)
            self._seen[id(value)], self.lent[id(own)] = (value, own), (own, value)
        return self._seen[id(value)][1]

    def token(self, value: Any) -> object:
        """A key for a cache to keep in place of a changing number, which `taken_back` restores.

        A container is copied to take one only once the callee has failed on a number as it is.
        """
        if type(value) in (dict, list, tuple) and self.mode.floats != "keep":
            return self._with_tokens(value)
        if not (protocol.is_stand_in(value) and is_number(value)):
            return value
        token = object()
        self.lent[id(token)] = token, value
        return token

    def _with_tokens(self, node: object) -> object:
        adapter: Any = adapter_lookup.adapter_of(node)
        shadows.open_slots(node)
        before = adapter.items(node)
        after = {key: self.token(part) for key, part in before.items()}
        is_same = all(after[key] is part for key, part in before.items())
        return node if is_same else adapter.create(adapter.meta(node), after)

    def taken_back(self, value: object) -> Any:
        """What the callee has handed on, with stand-ins for lent arrays and for symbolic sizes."""
        if not self.lent and current().sizes.scope is None:
            return value
        return self._back(value, {})

    def _back(self, node: object, seen: dict[int, Any]) -> Any:
        if id(node) in self.lent or id(node) in seen:
            return (self.lent.get(id(node)) or seen[id(node)])[1]
        if is_tracer(node) or dims.varies(node):
            seen[id(node)] = node, varying.wrap(node)
            return seen[id(node)][1]
        is_type = isinstance(node, jax.ShapeDtypeStruct | jax.core.ShapedArray)
        if is_type and any(map(dims.varies, getattr(node, "shape", ()))):
            current().refuse(
                "varying-size", "This line needs an array's type, and its size varies."
            )
        adapter, seen[id(node)] = adapter_lookup.adapter_of(node), (node, node)
        for array, own in self._lent_by_numpy() if issubclass(type(node), np.ndarray) else ():
            if np.may_share_memory(node, array):
                own.buffer.locked = UNFOLLOWED
        if not isinstance(adapter, adapters.Container | adapters.Object):
            return node
        before = adapter.items(node)
        after = {key: self._back(part, seen) for key, part in before.items()}
        if any(after[key] is not part for key, part in before.items()):
            if isinstance(adapter, adapters.Mutable):
                adapter.fill(node, after)
            else:
                seen[id(node)] = node, adapter.create(adapter.meta(node), after)
        return seen[id(node)][1]

    def _lent_by_numpy(self) -> list[tuple[Any, NDArray]]:
        """Each real NumPy array that the callee has, with the stand-in that it is a copy of."""
        return [
            (x, own) for x, own in self.lent.values() if type(own) is NDArray and not is_tracer(x)
        ]

    def note_keepers(self, result: object) -> None:
        """Note the copies that an object with no adapter may have kept, as `np.poly1d` does."""
        is_seen = (
            adapter_lookup.adapter_of(result) or leaf_types.is_leaf(result) or type(result) in INERT
        )
        for array, own in self._lent_by_numpy() if self.opaque or not is_seen else ():
            own.buffer.copies += (weakref.ref(array),)

    def restore(self) -> None:
        """Put back the values that the callee saw as JAX arrays, and left as they were."""
        for node, key, number, given in self._narrowed:
            adapter = adapter_lookup.adapter_of(node)
            assert isinstance(adapter, adapters.Mutable)
            if (items := adapter.items(node)).get(key) is given:
                adapter.fill(node, items | {key: number})


@protocol.for_library.of(Host)
def _host(value: Host, converter: ArgumentConverter, sealed: bool) -> Any:
    sample, mode = value.expr.value, converter.mode
    if type(sample) is np.ndarray:
        action = "device" if sealed and mode.arrays == "keep" and not mode.moves else mode.arrays
    elif (sealed or type(sample) in (str, range)) and mode.floats != "keep":
        action = "pin"
    else:
        is_int = isinstance(sample, int | np.integer) and type(sample) is not bool
        action = mode.ints if is_int else mode.floats
    if action == "size" and sizes.may_vary(value):
        converter.guessed = True
        return converter.sized(sizes.as_size(value))
    if action in ("pin", "size"):
        return host.pin(value)
    converter.guessed = True
    return protocol.to_device(value) if action == "device" else value


@protocol.for_library.of(Number)
def _number(value: Number, converter: ArgumentConverter, sealed: bool) -> Any:
    mode = converter.mode
    if value.kind is int and not mode.moves and mode.ints != "keep" and sizes.may_vary(value):
        converter.guessed = True
        if mode.ints == "size":
            return converter.sized(sizes.as_size(value))
    kept = mode.moves or mode.exact or (mode.floats if value.kind is float else mode.ints) == "keep"
    converter.guessed |= kept
    converter.has_numbers |= not kept
    return value if kept else protocol.to_device(value)


@protocol.for_library.of(Union)
def _union(value: Union, converter: ArgumentConverter, sealed: bool) -> Any:
    mode = converter.mode
    if all(map(is_array, arrays := value.options.values())) and mode.arrays == "device":
        if len(types := {(x.dtype, x.shape) for x in arrays}) == 1 and not mode.moves:
            converter.maybe_weak.add(dtype := types.pop()[0])
            return protocol.each_option(lambda x: casts.cast(x, dtype, False), value)
    if all(protocol.python_type(x) is np.ndarray or is_array(x) for x in value.options.values()):
        if mode.arrays == "device" and not mode.moves:
            return protocol.each_option(lambda x: jax.numpy.asarray(protocol.to_device(x)), value)
    if converter.lists_leaves and any(map(is_structure, value.options.values())):
        return _without_structures(value, converter, sealed)
    if not is_mixed(value) or mode.arrays == "pin":
        passes = (mode.moves or not converter.filters) and not is_maybe_unset(value)
        return _carried(value, converter, sealed) if passes else value.needs_value()
    if mode.arrays == "keep" or mode.moves:
        converter.guessed = True
        return value
    converter.mixed.append(value)
    return converter(covers.cover(value))


def is_structure(value: object) -> bool:
    """Whether JAX's tree functions take this for something other than one leaf."""
    return value is None or jax.tree_util.is_tree_node(protocol.python_type(value))


def _without_structures(value: Union, converter: ArgumentConverter, sealed: bool) -> Any:
    """A union for a tree function, which would take it for a leaf. A path with None is refused."""
    rest = [tag for tag, option in value.options.items() if option is not None]
    if len(rest) == len(value.options):
        value.needs_value()
    what = "A tree function is given a value that is None on this path, and not on another."
    is_none = protocol.to_device(
        protocol.operate("Eq", value.tag, min(value.options.keys() - rest))
    )
    failures.fail_if(is_none, refusal("sides-differ", what, ownership.here()))
    return converter(value.only(rest), sealed)


@protocol.for_library.of(Later)
def _deferred(value: Later, converter: ArgumentConverter, sealed: bool) -> object:
    if value.is_text or (converter.mode.ints == "keep" and not sealed):
        return _carried(value, converter, sealed)
    return converter(protocol.evaluated(value), sealed)


def _carried(value: StandIn, converter: ArgumentConverter, sealed: bool) -> StandIn:
    """The stand-in itself, for a library that only passes it along."""
    return value if converter.mode.ints == "keep" and not sealed else value.needs_value()


@protocol.for_library.of(Conflict)
def _unreadable(value: Conflict, *_: object) -> Conflict:
    """A closure may hold a variable that it never reads."""
    return value


def ready(fn: Callable[..., object], names: set[str], seen: Any = ()) -> None:
    """Ready the cells and the globals of a function that will run as it was written."""
    converter = ArgumentConverter(PIN if names else PIN._replace(arrays="device"))
    converter._seen = {key: seen[key] for key in seen if callable(seen[key][0])}
    for part in (*(fn.__closure__ or ()), fn.__defaults__, fn.__kwdefaults__, vars(fn)):
        converter(part, sealed=True)
    scope = fn.__globals__
    for name in sorted(names - shadows.BUILTINS.keys() | names & scope.keys()):
        if name in scope and (value := shadows.entry(scope, name)) is not UNBOUND:
            scope[name] = value = converter(value, sealed=True)
            if namespaces.is_users_namespace(value):
                chains = mentions.chains(fn.__code__).get(name, [()])
                watching.watch(Expr("{0}", (value,), value, name), chains)


def whole(value: object) -> Any:
    """A value with no stand-in left in it, for Python's own syntax to work on."""
    return ArgumentConverter(PIN)(value) if type(value) is not Number else value
