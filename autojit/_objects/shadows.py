"""Copies of the user's objects for the trace to run on. Reading a slot is what guards it.

A shadow has the class and the keys of its original, and an `Unread` in each slot. So what the
code never reads is never looked at, and whatever else is found in a slot was written.
"""

from __future__ import annotations

import dataclasses
import types
from typing import Any

from autojit._context import ownership
from autojit._objects import adapters, annotated, constants
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import Adapter, Items
from autojit._rewrite import mentions
from autojit._trace import templates
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND
from autojit._values import protocol
from autojit._values.deferred import Unread

# The builtins of traced code. `_python` adds its operators, whose names no source can spell.
BUILTINS: dict[str, Any] = {}


def read(value: object) -> Any:
    """The value in a slot, which is loaded and guarded if it is `Unread`."""
    return value.load() if type(value) is Unread else value


@dataclasses.dataclass(eq=False)
class Record:
    """A shadow, the object that it stands for, and how a call reaches that object."""

    path: Expr
    kind: Adapter
    shadow: Any = None
    initial: Items = dataclasses.field(default_factory=dict)
    counted: bool = False  # its keys, or its length, are guarded
    measured: bool = False  # its attributes are, but not their order
    absent: set[Any] = dataclasses.field(default_factory=set)
    owner: type | None = None  # the class whose namespace this is
    keys: dict[int, Expr] = dataclasses.field(default_factory=dict)  # of keys that are shadows
    private: bool = False  # it is part of another object, so two calls cannot share it
    foreign: bool = False  # it is a variable of a library's function
    length: Any = None  # of a list, once it was asked for
    routes: dict[int, int] = dataclasses.field(default_factory=dict)  # the index each was read by
    unseen: list[Any] = dataclasses.field(default_factory=list)  # stores that the shadow lacks
    added: list[Any] | None = None  # appended to a deque, whose shadow lacks them
    outdated: bool = False  # a host call has changed the object since the shadow was made
    table: Expr | None = None  # all the numbers of a long list, once they are read in bulk
    _holder: Expr | None = None

    @property
    def real(self) -> Any:
        """The caller's object."""
        return self.path.value

    @property
    def sized(self) -> bool:
        """Whether the program depends on how many slots the object has."""
        return self.counted or self.measured or self.length is not None or bool(self.routes)

    def holder(self) -> Expr:
        """The path to the object's `__dict__`."""
        if self._holder is None:
            plain = all(
                "__getattribute__" not in original_namespace(c)
                for c in type(self.real).__mro__[:-1]
            )
            step = ("{0}.__dict__", ()) if plain else ("{1}({0})", (adapters.attributes,))
            self._holder = Expr(step[0], (self.path, *step[1]), None, self.path.label)
        return self._holder

    def label(self, key: object) -> str:
        """The name of a slot in messages."""
        owner = self.owner
        return f"{owner.__name__}.{key}" if owner else self.kind.label(self.path.label, key)

    def path_to(self, key: Any, value: object) -> Expr:
        """The path to a slot, which holds `value` in this call."""
        base, adapter = self.path, self.kind
        if not isinstance(adapter, adapters.Object):
            template, args = adapter.step(self.real, self.keys.get(id(key), key))
        elif key in adapter.members:
            template, args = templates.MEMBER, (adapter.members[key].__get__,)
        else:
            base, template, args = self.holder(), templates.ITEM, (key,)
        label = self.label(key)
        step, above = label.removeprefix(self.path.label), self.path.key
        if len(label) > 200:  # The names along a long chain would take quadratic memory.
            label, above = f"{label[:60]}...{label[-60:]}", f"{above[:60]}{hash(above)}"
        path = Expr(template, (base, *args), value, label)
        path.key = f"{above}/{step}"
        return path

    def will_read(self) -> None:
        """Start again if the shadow lacks earlier stores, which a read would have to see."""
        if self.outdated:
            current().restart()
        if self.unseen or self.added is not None:
            current().learn(current().notes.keyed, self.path.key)

    def load(self, key: object, route: object, value: object) -> Any:
        """What traced code sees for the slot `key`, which is guarded as reached by `route`."""
        self.will_read()
        path = self.path_to(route, value)
        if type(value) in (int, float) and isinstance(self.kind, adapters.Object):
            codes = (frame.f_code for frame in ownership.user_frames())
            if any(key in mentions.stored_attributes(code) for code in codes):
                current().notes.will_change(path.key)  # Finding that out would take a second trace.
        return protocol.shadow(path, annotated.of_field(type(self.real), key))

    def count(self) -> None:
        """Guard the set of slots, and their order."""
        if self.counted:
            return
        self.will_read()
        self.counted, adapter, trace = True, self.kind, current()
        if not isinstance(adapter, adapters.Object):
            for template, args in adapter.keys(self.real):
                trace.guard(template, self.path, *args)
            return
        for name in adapter.members.keys() - self.initial.keys():
            self.lacks(name, even_if_counted=True)
        if adapter.has_dict:
            trace.guard(templates.HAS_KEYS, self.holder(), list(adapters.attributes(self.real)))

    def read_length(self) -> Any:
        """The length that the caller's list had, which is a number like any other."""
        if self.length is None:
            path = Expr("len({0})", (self.path,), len(self.initial), f"len({self.path.label})")
            path.key = f"{self.path.key}/len"
            self.length = protocol.shadow(path)
        return self.length

    def measure(self) -> None:
        """Guard the slots but not their order: each is read, and there is no other."""
        if not (self.counted or self.measured):
            self.measured = True
            slots = self.holder() if isinstance(self.kind, adapters.Object) else self.path
            current().guard("len({0}) == {1}", slots, len(self.initial))
            for unread in self.initial.values():
                unread.load()

    def lacks(self, key: Any, even_if_counted: bool = False) -> None:
        """Guard that the object has no slot `key`, which the code looked for and did not find."""
        if key in self.initial or key in self.absent or (self.counted and not even_if_counted):
            return
        self.will_read()
        self.absent.add(key)
        adapter, trace = self.kind, current()
        if not isinstance(adapter, adapters.Object):
            if not constants.is_constant(key):
                return self.count()
            trace.guard(templates.LACKS, self.path, key)
        elif key in adapter.members:
            trace.guard("{1}({0}, {2}) is {3}", self.path, adapter.get, key, UNBOUND)
        elif adapter.has_dict:
            trace.guard(templates.LACKS, self.holder(), key)


def record_of(value: object) -> Record | None:
    """The record of a shadow, or None for any other value."""
    return current().objects.records.get(id(value))


def entry(mapping: dict[Any, Any], key: object) -> Any:
    """One value of a dict, or UNBOUND, guarding only that."""
    value = dict.get(mapping, key, UNBOUND)
    if value is UNBOUND and (record := record_of(mapping)):
        record.lacks(key)
    return read(value)


def open_slots(node: object, sorts: bool = False) -> None:
    """Read every slot of `node`, so that code that was not rewritten can use it.

    Code that `sorts` attributes and keys cannot tell their order, which is slow to guard.
    """
    adapter, record = adapter_of(node), record_of(node)
    plain = isinstance(adapter, adapters.Object) and adapter.has_dict and not adapter.members
    slots: Any = adapters.attributes(node) if plain else node
    if record and sorts and type(slots) is dict and slots.keys() == record.initial.keys():
        record.measure()
    elif record:
        record.count()
    if isinstance(adapter, adapters.Mapping):
        adapter.close_holes(node)  # A loop may be about to start.
    if isinstance(adapter, adapters.Mutable):
        items = adapter.items(node)
        if Unread in map(type, items.values()):
            adapter.fill(node, {key: read(value) for key, value in items.items()})


def register(record: Record, made: object) -> None:
    """Make `made` the shadow of the object that `record` is for."""
    trace = current()
    record.shadow = made
    if type(made) is not tuple or made:  # There is only one empty tuple.
        trace.objects.shadows[id(record.owner or record.real)], trace.objects.records[id(made)] = (
            made,
            record,
        )


class _Husk:
    """What a shadow becomes if its class has a finalizer, which is for the real object alone."""


def disarm() -> None:
    """Keep the shadows from running their classes' finalizers when they are freed."""
    for record in current().objects.records.values():
        cls = type(record.shadow)
        if hasattr(cls, "__del__"):
            try:
                object.__setattr__(record.shadow, "__class__", _Husk)
            except TypeError:  # Its layout is not a plain object's.
                quiet = type(cls.__name__, (cls,), {"__del__": lambda _: None, "__slots__": ()})
                object.__setattr__(record.shadow, "__class__", quiet)


def original_namespace(cls: type) -> dict[str, Any]:
    """What a class defines, as it is outside the trace."""
    space = dict(vars(cls))
    for owner, name, original in current().objects.hooks:
        if owner is cls:
            space[name] = original
    return {name: value for name, value in space.items() if value is not UNBOUND}


def is_hooked(cls: type) -> bool:
    """Whether the trace has put its attribute hooks on `cls`."""
    return current().objects.classes.get(cls, False)


def may_lack_attributes(cls: type) -> bool:
    """Whether every read of an instance's attributes can allow for one that may be unset."""
    return is_hooked(cls) or cls is types.SimpleNamespace


def twin(obj: object) -> Any:
    """What holds the attributes of `obj`: its shadow, if a library has handed out the real one."""
    path = current().objects.unshadowed.get(id(obj))
    return obj if path is None else protocol.shadow(path)
