"""What code that runs on the real objects could read, and which of that the call has changed.

An object is reached as a whole, unless the code is seen to use only certain attributes of it.
"""

from __future__ import annotations

import functools
import gc
import itertools
import logging
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autojit import _rewrite
from autojit._context import ownership
from autojit._objects import adapters, constants, graph, memory, namespaces, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._rewrite.mentions import Chain, chains
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import deferred, host, ndarrays
from autojit._values.foreign import Held, Kept, Known
from autojit._values.host import Host

LINKS = 1000  # items of a container, past which those that link objects are not guarded
OPAQUE_OBJECTS = 5000  # looked at inside foreign ones. Past it, they may lead to anything.
_PER_FUNCTION = 25  # of those objects, which reading an installed package's function counts as
# Among the ids of what was reached: files, the environment and foreign objects; and every object.
WORLD, ANYTHING = 0, 1
LOGS = 2  # among the ids of what was changed: the files that loggers write, and no other
RESULT = 3  # among the ids of where a call may have kept its arguments: its own result

Use = tuple[Any, Chain]
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_TEXT = "__repr__", "__str__", "__format__"
_OWN_FRAME = {"eval", "exec", "globals", "locals", "vars"}  # These find a variable by its name.
_ANYWHERE = {"sys": ("modules", "_getframe"), "importlib": (), "inspect": (), "gc": ()}


class Reach:
    """All that host code can get at from some `roots`, which it is given as they are outside.

    It gets up-to-date copies of the objects in `given`, and only makes text of those in `shown`.
    Unless `guarded` is false, the links between objects are read, so that a call in which they lead
    to another of the call's objects gets a program of its own.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        given: Iterable[Any] = (),
        shown: Iterable[Any] = (),
        uses: Iterable[Use] = (),
        guarded: bool = True,
    ) -> None:
        self.found: dict[int, Any] = {}
        self.inputs: list[Host] = []
        # The keys that are reached in each real object, by its id, or None if all are.
        self.slots: dict[int, set[Any] | None] = {}
        self.has_code = False  # whether any of the user's may run
        self._keys: dict[shadows.Record, dict[Any, None] | None] = {}  # None: their order differs
        self._guarded, self._budget = guarded, OPAQUE_OBJECTS
        pending = [*((root, ()) for root in roots), *uses]
        pending += [*self._in_copies(given, [()]), *self._in_copies(shown, [(n,) for n in _TEXT])]
        seen = set[tuple[int, Chain]]()
        for value, chain in pending:
            if ANYTHING in self.found and guarded:
                break
            if type(value) is Known and (id(value), ()) not in seen and _may_have_kept(value):
                seen.add((id(value), ()))
                pending += [(source, ()) for source in current().exposure.sources.values()]
            self.inputs += [held] if type(held := snapshots.settled(value)) is Host else []
            if type(value := _as_traced(value)) in _PLAIN or (id(value), chain) in seen:
                continue
            seen.add((id(value), chain))
            self.found[id(value)] = value
            pending += self._parts(value, chain)

    @property
    def changes(self) -> list[tuple[shadows.Record, list[Any] | None]]:
        """The objects that the call has changed, each with the keys, or None for their order."""
        return [(record, None if keys is None else [*keys]) for record, keys in self._keys.items()]

    def _in_copies(self, values: Iterable[Any], methods: list[Chain]) -> Iterator[Use]:
        """The code in values that are copied, and the `methods` of the user's objects there."""
        for value in graph.walk(map(_as_traced, values), _data_in):
            adapter = adapter_of(value)
            if type(value) in _PLAIN or ndarrays.is_stand_in(value):
                continue
            if not isinstance(adapter, adapters.Object | adapters.Container):
                yield from [(value, ())] if methods == [()] or adapter else []
                continue
            self.found[id(value)] = value
            yield from ((type(value), chain) for chain in methods if current().is_users(value))

    def _parts(self, value: Any, chain: Chain) -> Iterable[Use]:
        trace, adapter, cls = current(), adapter_of(value), type(value)
        if namespaces.is_users_namespace(value):
            return self._of_namespace(value, chain)
        if cls is types.ModuleType:
            some = _ANYWHERE.get(value.__name__)
            finds = some is not None and not (chain and some and chain[0] not in some)
            return self._everything() if finds else ()
        if cls is types.FunctionType and trace.is_users(value):
            cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
            own = [(part, ()) for part in (value.__defaults__, value.__kwdefaults__, vars(value))]
            return [*own, *self._of_code(value.__code__, cells, value.__globals__)]
        if cls is Held:  # It may hold whatever the calls in the program have been given.
            is_data = isinstance(value.kind, Kept) and (
                value.array is not None or value.kind.cls in _PLAIN
            )
            return () if is_data else [(source, ()) for source in trace.exposure.sources.values()]
        if cls is types.MethodType:
            return self._of_method(value.__func__, value.__self__)
        if cls is types.CellType:
            return [(part, chain) for part in self._slots(value, adapters.CELL, None)]
        if adapter is None:
            return [*self._of_opaque(value), *self._overlapping(value)]
        if adapter is adapters.FUNCTION and ownership.package(value.__module__) != "autojit":
            return [(cell, ()) for cell in value.__closure__ or ()]
        if chain and isinstance(adapter, adapters.Object):
            if (found := self._of_attribute(value, adapter, chain)) is not None:
                return found
        parts = *self._slots(value, adapter, None), cls
        return [*((part, ()) for part in parts), *self._overlapping(value)]

    def _overlapping(self, value: object) -> list[Use]:
        """The caller's other arrays, of whose memory an array may have a part."""
        record = shadows.record_of(value)
        array: Any = record.real if record else value
        owner = owner_of_memory(array)
        self.found[id(owner)] = owner  # The call may go on to read another view of it.
        if not issubclass(type(array), np.ndarray):
            return [(x.shadow, ()) for x in self._views if owner_of_memory(x.real) is owner]
        records = self._views if array.base is None else self._buffers
        return [(x.shadow, ()) for x in records if np.may_share_memory(x.real, array)]

    @functools.cached_property
    def _buffers(self) -> list[shadows.Record]:
        return [x for x in current().objects.records.values() if x.kind is memory.BUFFER]

    @functools.cached_property
    def _views(self) -> list[shadows.Record]:
        return [record for record in self._buffers if record.real.base is not None]

    def _of_code(self, code: types.CodeType, cells: dict[str, Any], scope: Any) -> Iterator[Use]:
        """What code reaches through its variables, whose values or cells are given, and globals."""
        self.has_code, uses = True, chains(_rewrite.original(code))
        if ownership.is_installed(code.co_filename):
            yield from self._spend(_PER_FUNCTION)
        is_blind = not _OWN_FRAME.isdisjoint(uses)
        for name, cell in cells.items():
            yield from ((cell, chain) for chain in ([()] if is_blind else uses.get(name, ())))
        space = _as_traced(scope)
        self.found[id(space)] = space
        if is_blind and not {"eval", "exec", "globals"}.isdisjoint(uses):
            yield from ((part, ()) for part in self._slots(space, adapters.DICT, None))
        for name, own in uses.items():
            if name.startswith("import "):
                yield sys.modules.get(name.removeprefix("import ")), ()
            elif name in code.co_names or name not in (*cells, *code.co_varnames):
                parts = self._slots(space, adapters.DICT, [name]) or [shadows.BUILTINS.get(name)]
                yield from itertools.product(parts, own)

    def _of_method(self, fn: Any, owner: object) -> list[Use]:
        fn = _as_traced(fn)
        fn = _as_traced(fn.__wrapped__) if type(fn) is constants.CACHED else fn
        code = _rewrite.original(fn.__code__) if type(fn) is types.FunctionType else None
        uses = chains(code) if code and code.co_argcount and current().is_users(fn) else {}
        if not (code and uses) or "super" in uses or not _OWN_FRAME.isdisjoint(uses):
            return [(fn, ()), (owner, ())]
        return [(fn, ()), *((owner, chain) for chain in uses.get(code.co_varnames[0], ()))]

    def _of_attribute(self, obj: Any, adapter: adapters.Object, chain: Chain) -> list[Use] | None:
        """What `obj.a.b` reaches, or None if the lookup may use the object in any way."""
        name, classes = chain[0], type(obj).__mro__[:-1]
        spaces = [shadows.original_namespace(parent) for parent in classes]
        found = next((space[name] for space in spaces if name in space), UNBOUND)
        if any("__getattribute__" in space for space in spaces) or name.startswith("__"):
            return None
        own = [(part, chain[1:]) for part in self._slots(obj, adapter, [name])]
        if type(found) is types.FunctionType or type(found) is property:
            accessors = [found.fget, found.fset] if type(found) is property else [found]
            return [*own, *(use for fn in accessors if fn for use in self._of_method(fn, obj))]
        if hasattr(type(found), "__get__") and name not in adapter.members:
            return None
        if not own and found is UNBOUND and any("__getattr__" in space for space in spaces):
            return None
        return [*own, (type(obj), chain)]

    def _of_namespace(self, owner: Any, chain: Chain) -> list[Use]:
        is_class, shadowed = isinstance(owner, type), current().objects.shadows
        space = shadowed.get(id(owner if is_class else vars(owner)))
        space = space or (shadows.original_namespace(owner) if is_class else vars(owner))
        self.found[id(space)] = space
        bases = [(base, chain) for base in getattr(owner, "__bases__", ())]
        if chain and chain[0] != "__dict__":
            parts = self._slots(space, adapters.DICT, chain[:1], owner)
            if classmethod not in map(type, parts) and (parts or "__getattr__" not in space):
                return [*((part, chain[1:]) for part in parts), *bases]
        keys = [key for key in space if key not in namespaces.FIXED]
        return [*((part, ()) for part in self._slots(space, adapters.DICT, keys, owner)), *bases]

    def _of_opaque(self, value: Any) -> Iterable[Use]:
        """What an object with no adapter holds, as the garbage collector sees it."""
        cls = type(value)
        if cls in weakref.ProxyTypes:
            return self._everything()
        if cls is types.GeneratorType and (frame := value.gi_frame):
            if ownership.is_users(frame.f_globals.get("__name__", ""), current().own_package):
                variables = dict(frame.f_locals)
                # A loop's iterator is in no variable, but is among the referents.
                named = {*map(id, variables.values())}
                rest = [(x, ()) for x in gc.get_referents(value) if id(x) not in named]
                rest = [use for use in rest if type(use[0]) is not types.FunctionType]
                return [*rest, *self._of_code(value.gi_code, variables, frame.f_globals)]
        if issubclass(cls, logging.Logger):  # All else in it leads to every other logger.
            return [(value.handlers, ()), (value.filters, ())]
        if issubclass(cls, np.ndarray) and value.dtype == object:  # The collector sees no items.
            return self._spend(value.size) or [(item, ()) for item in np.asarray(value).flat]
        leaves = type, types.FunctionType, types.CodeType, types.FrameType, types.ModuleType
        if issubclass(cls, leaves) or is_array(value) or host.is_numpy(host.sample(value)):
            return ()
        if ownership.package(cls.__module__) in (
            "autojit",
            "jax",
            "jaxlib",
            "logging",
            "functools",
        ):
            return [(vars(value)["__wrapped__"], ())] if _wraps(value) else ()
        return self._spend(1) or [(part, ()) for part in gc.get_referents(value)]

    def _spend(self, count: int) -> list[Use]:
        self._budget -= count
        return self._everything() if self._budget < 0 else []

    def _everything(self) -> list[Use]:
        """Give up the search, and take it that the code reaches all that the call does."""
        records = [*current().objects.records.values()]
        if ANYTHING not in self.found and self._guarded:
            self.found.update({id(record.shadow): record.shadow for record in records})
            self.found.update(
                {key: path.value for key, path in current().objects.constants.items()}
            )
            self._guarded, self.has_code = False, True
            for record in records:
                self._slots(record.shadow, record.kind, None, record.owner)
        self.found[ANYTHING] = None
        return [(record.shadow, ()) for record in records]

    def _slots(
        self, node: Any, adapter: adapters.Adapter, keys: Iterable[Any] | None, owner: object = None
    ) -> list[Any]:
        """The values at some keys, or at all. Those that the call has changed are noted."""
        record = shadows.record_of(node)
        real = id(owner if isinstance(owner, type) else record.real if record else node)
        if keys is None or (reached := self.slots.setdefault(real, set())) is None:
            self.slots[real] = None
        else:
            reached.update(keys)
        now = node if type(node) is dict else adapter.items(node)
        named = now if keys is None else {key: now[key] for key in keys if key in now}
        if record and adapter.mutable:
            before = record.initial
            if keys is not None:
                before = {key: before[key] for key in keys if key in before}
            changed = dict.fromkeys(graph.changed(before, named, snapshots.same))
            is_ordered = keys is None and not isinstance(adapter, adapters.Object)
            if is_ordered and graph.is_reordered(before, now):
                self._keys[record] = None
            elif changed or record.added or record.unseen:
                if (known := self._keys.setdefault(record, {})) is not None:
                    known.update(changed)
        parts = [*named.values()]
        if self._guarded and (keys is not None or len(parts) <= LINKS):
            are_variables = keys is not None or not isinstance(adapter, adapters.Container)
            _read_links(parts, self._used, are_variables)
        return [] if _PLAIN.issuperset(map(type, parts)) and keys is None else parts

    @functools.cached_property
    def _used(self) -> set[type]:
        records = current().objects.records.values()
        return {type(record.real) for record in records if isinstance(record.kind, adapters.Object)}


def is_disturbed(subject: int | None) -> bool:
    """Whether a call in the program may have changed the world, or the object with this id."""
    return not current().exposure.disturbed.isdisjoint({WORLD, subject})


def _may_have_kept(known: Known) -> bool:
    """Whether a foreign object may hold what a call in the program was given along with it."""
    is_generator = issubclass(known.python_type(), constants.GENERATORS)
    return id(known) in current().exposure.sources and not is_generator


def _data_in(value: object) -> list[object]:
    adapter = adapter_of(value)
    is_data = isinstance(adapter, adapters.Object | adapters.Container)
    return [*map(_as_traced, adapter.items(value).values())] if adapter and is_data else []


def _read_links(slots: list[Any], used: set[type], are_variables: bool) -> None:
    """Read the slots that link objects. In a container, only an instance of a `used` class does."""
    for slot in (slot for slot in slots if type(slot) is deferred.Unread):
        value = slot.value
        short = type(value) in (list, dict) and len(value) <= LINKS
        could_link = short or value is None or isinstance(adapter_of(value), adapters.Object)
        if type(value) in used or (are_variables and could_link):
            turn, _ = slot.turn, slot.load()
            slot.turn = turn  # It is not the code that reads it.


def owner_of_memory(view: Any) -> object:
    """The object, such as a `bytearray`, that an array or a `memoryview` is a view of."""
    if type(view) is memoryview:
        return owner_of_memory(view.obj)
    is_view = issubclass(type(view), np.ndarray) and view.base is not None
    return owner_of_memory(view.base) if is_view else view


def _wraps(value: object) -> bool:
    return callable(value) and "__wrapped__" in getattr(value, "__dict__", ())


def _as_traced(value: object) -> Any:
    """The shadow of `value` if it has one, by whichever path that was made."""
    unread = type(value) is deferred.Unread and value.loaded is UNBOUND
    value = value.value if unread else snapshots.settled(value)  # type: ignore[attr-defined]
    value = value.expr.value if type(value) is Known else host.sample(value)
    return (
        value if issubclass(type(value), type) else current().objects.shadows.get(id(value), value)
    )
