"""Copies of the user's objects for the trace to run on. Reading a slot is what guards it.

A shadow has the class and the keys of its original, and an `Unread` in each slot. So what the
code never reads is never looked at, and whatever else is found in a slot was written.
"""

from __future__ import annotations

import collections
import dataclasses
import types
from typing import Any

import jax
import numpy as np

from autojit import _private, _rewrite
from autojit._context import markers
from autojit._state import constants, escape, hooks, host, kinds, namespaces, templates, wishes
from autojit._state.exprs import Expr
from autojit._state.families import kind_of
from autojit._state.host import Host
from autojit._state.kinds import ATTRIBUTES, CELL, DICT, FUNCTION, Items, Kind
from autojit._state.standins import Unread
from autojit._state.trace import UNBOUND, Marker, current, is_array

# The builtins of traced code. `_flow` adds its operators, whose names no source can spell.
BUILTINS: dict[str, Any] = {}


def read(value: Any) -> Any:
    return value.load() if type(value) is Unread else value


@dataclasses.dataclass(eq=False)
class Record:
    """A shadow, the object that it stands for, and how a call reaches that object."""

    path: Expr
    kind: Kind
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
    _holder: Expr | None = None

    @property
    def real(self) -> Any:
        return self.path.value

    @property
    def sized(self) -> bool:
        """Whether the program depends on how many slots it has."""
        return self.counted or self.length is not None or bool(self.routes)

    def holder(self) -> Expr:
        """The object's `__dict__`."""
        if self._holder is None:
            plain = all(
                "__getattribute__" not in namespaces.original_namespace(c)
                for c in type(self.real).__mro__[:-1]
            )
            step = ("{0}.__dict__", ()) if plain else ("{1}({0})", (kinds.attributes,))
            self._holder = Expr(step[0], (self.path, *step[1]), None, self.path.label)
        return self._holder

    def label(self, key: Any) -> str:
        owner = self.owner
        return f"{owner.__name__}.{key}" if owner else self.kind.label(self.path.label, key)

    def path_to(self, key: Any, value: Any) -> Expr:
        base, kind = self.path, self.kind
        if not isinstance(kind, kinds.Object):
            template, args = kind.step(self.real, self.keys.get(id(key), key))
        elif key in kind.members:
            template, args = templates.MEMBER, (kind.members[key].__get__,)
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
        if self.unseen or self.added is not None:
            current().learn(current().notes.keyed, self.path.key)

    def load(self, key: Any, route: Any, value: Any) -> Any:
        self.will_read()
        return shadow(self.path_to(route, value), wishes.of_field(type(self.real), key))

    def count(self) -> None:
        """Guard the set of slots, and their order."""
        if self.counted:
            return
        self.will_read()
        self.counted, kind, trace = True, self.kind, current()
        if not isinstance(kind, kinds.Object):
            for template, args in kind.keys(self.real):
                trace.guard(template, self.path, *args)
            return
        for name in kind.members.keys() - self.initial.keys():
            self.lacks(name, even_if_counted=True)
        if kind.has_dict:
            trace.guard(templates.HAS_KEYS, self.holder(), list(kinds.attributes(self.real)))

    def measure(self) -> None:
        """Guard an object's attributes but not their order: each is read, and there is no other."""
        if not (self.counted or self.measured):
            self.measured = True
            current().guard("len({0}) == {1}", self.holder(), len(self.initial))
            for unread in self.initial.values():
                unread.load()

    def lacks(self, key: Any, even_if_counted: bool = False) -> None:
        """The code looked for `key` and did not find it."""
        if key in self.initial or key in self.absent or (self.counted and not even_if_counted):
            return
        self.will_read()
        self.absent.add(key)
        kind, trace = self.kind, current()
        if not isinstance(kind, kinds.Object):
            if not constants.is_constant(key):
                return self.count()
            trace.guard(templates.LACKS, self.path, key)
        elif key in kind.members:
            trace.guard("{1}({0}, {2}) is {3}", self.path, kind.get, key, UNBOUND)
        elif kind.has_dict:
            trace.guard(templates.LACKS, self.holder(), key)


def record_of(value: Any) -> Record | None:
    return current().records.get(id(value))


def entry(mapping: dict[Any, Any], key: Any) -> Any:
    """One value of a dict, or UNBOUND, guarding only that."""
    value = dict.get(mapping, key, UNBOUND)
    if value is UNBOUND and (record := record_of(mapping)):
        record.lacks(key)
    return read(value)


def open_slots(node: Any, sorts: bool = False) -> None:
    """Read every slot of `node`, so that code that was not rewritten can use it.

    Code that `sorts` an object's attributes cannot tell their order, which is slow to guard.
    """
    kind, record = kind_of(node), record_of(node)
    plain = isinstance(kind, kinds.Object) and kind.has_dict and not kind.members
    if record and sorts and plain and kinds.attributes(node).keys() == record.initial.keys():
        record.measure()
    elif record:
        record.count()
    if isinstance(kind, kinds.Mutable):
        items = kind.items(node)
        if Unread in map(type, items.values()):
            kind.fill(node, {key: read(value) for key, value in items.items()})


def shadow(path: Expr, wish: str | None = None) -> Any:
    """What the traced code sees for the value at `path`, with the guards that make it right."""
    trace, value = current(), path.value
    if type(value) in (int, float, complex) or (type(value) is bool and wish == markers.TRACED):
        return _number(path, wish)
    if isinstance(value, jax.Ref):  # JAX itself writes through one that a program closes over.
        constants.guard_identity(path)
        return value
    if type(value) is np.memmap:
        trace.guard("type({0}) is {1}", path, np.memmap)
        key, path = path.key, Expr("{1}({0})", (path, np.asarray), np.asarray(value), path.label)
        path.key, value = key, path.value
    if type(value) is np.ndarray and value.dtype == object and any(map(kind_of, value.flat)):
        return _array_of_objects(path)
    if (
        is_array(value)
        or host.is_numpy(value)
        or type(value) is jax.ShapeDtypeStruct
        and trace.abstract
    ):
        return _array(path, wish)
    kind = None if constants.is_singleton(value) else kind_of(value)
    if kind is None:
        if wish == markers.TRACED and value is not None:
            trace.refuse(
                "bad-annotation", f"`{path.label}` is `Traced`, but is a {type(value).__name__}."
            )
        return constants.constant(path)
    if id(value) in trace.shadows and (kind.mutable or type(value) is not tuple):
        twin = trace.shadows[id(value)]
        trace.guard(templates.SAME, path, trace.records[id(twin)].path)
        return twin
    return copy(Record(path, kind, private=path.key.endswith(f"/.{_private.NNX_STATE}")), wish)


def _number(path: Expr, wish: str | None) -> Any:
    trace, notes = current(), current().notes
    if not host.same_value(notes.numbers.setdefault(path.key, path.value), path.value):
        notes.will_change(path.key)
    if wish == markers.STATIC or (wish is None and not notes.changes(path.key)):
        trace.reads[path.label] = "static", "annotated Static" if wish else "it has not changed"
        return host.fix(path)
    trace.reads[path.label] = "input", "annotated Traced" if wish else "it has changed"
    path.data = path.declared = wish is not None
    host.guard_signature(path)
    return Host(path)


def _array(path: Expr, wish: str | None) -> Any:
    trace, value = current(), path.value
    if wish == markers.STATIC or path.key in trace.by_value or trace.detached:
        trace.reads[path.label] = "static", "annotated Static" if wish else "its value is needed"
        if host.is_numpy(value):
            return host.fix(path)
        if not isinstance(value, jax.core.Tracer):
            constants.guard_identity(path)
            return value
    trace.arrays.append(path)
    if host.is_numpy(value):
        trace.reads[path.label] = "input", "a NumPy value"
        path.data = type(value) is np.ndarray
        host.guard_signature(path)
        return Host(path)
    trace.reads[path.label] = "traced", "an array"
    aval = jax.typeof(value)
    trace.guard(templates.IS_ARRAY, path, getattr(value, "aval", aval), _private.ARRAY, jax.Array)
    return trace.input(path, aval)


def _array_of_objects(path: Expr) -> Any:
    trace, value = current(), path.value
    host.guard_signature(path)
    twin = np.empty(value.shape, object)
    for index, item in np.ndenumerate(value):
        label = f"{path.label}{list(index)}"
        twin[index] = host.pin(shadow(Expr(templates.ITEM, (path, index), item, label)))
    twin.flags.writeable = False
    trace.constants[id(twin)], trace.lists.kept[id(twin)] = path, twin
    return twin


def copy(record: Record, wish: str | None = None) -> Any:
    trace, path, kind, real = current(), record.path, record.kind, record.real
    if not (record.private or kind is CELL or _private.nnx_flags(real)):
        trace.guard("type({0}) is {1}", path, type(real))
    for template, args in kind.layout(real):
        trace.guard(template, path, *args)
    if kind is FUNCTION:
        return _function(record)
    items = kind.items(real)
    if isinstance(kind, kinds.Mapping) and not all(map(_is_plain_key, items)):
        items = _shadow_keys(record, items)
    record.initial = {key: Unread(record, key, value) for key, value in items.items()}
    if isinstance(kind, kinds.Mutable):
        register(record, kind.blank(kind.meta(real)))
    if isinstance(kind, kinds.Object):  # It may first be read inside a transformation.
        kind.admit(record.shadow, real)
    if _private.nnx_flags(real):  # Every variable has them, and one guard is quicker than seven.
        trace.guard("{0} == {1}", path, items)
        record.initial, record.counted = dict(items), True
    elif not _is_lazy(kind, real) or wish or (kind is CELL and not items):
        record.count()
        for key, unread in record.initial.items():
            child = record.path_to(key, unread.value)
            inner = key is ATTRIBUTES or key in ("__dict__", "keywords") and not kind.mutable
            unread.loaded = _part(child) if inner else shadow(child, wish)
        items = {key: unread.loaded for key, unread in record.initial.items()}
    else:
        items = record.initial | _eager_slots(record)
    if isinstance(kind, kinds.Mutable):
        kind.fill(record.shadow, items)
    else:
        register(record, kind.create(kind.meta(real), items))
    for snapshot in trace.snapshots:
        snapshot.keep(record.shadow, kind, path.label, items)
    hooks.install(type(real))
    return record.shadow


def _is_lazy(kind: Kind, real: Any) -> bool:
    """Whether every way to reach the slots goes through an operator or a hook."""
    if isinstance(kind, kinds.Object):
        return not issubclass(type(real), BaseException)
    return type(real) in (list, dict, types.CellType, collections.defaultdict, collections.deque)


def _eager_slots(record: Record) -> Items:
    key = kinds.DefaultDict.FACTORY
    return {key: record.initial[key].load()} if key in record.initial else {}


def _is_plain_key(key: Any) -> bool:
    return type(key) is str or constants.is_constant(key)


def _shadow_keys(record: Record, items: Items) -> Items:
    """Keys that are objects must be the shadows that the code will look them up by."""
    trace, shadowed = current(), {}
    listed = Expr("[*{1}({0})]", (record.path, dict.keys), None)
    trace.guard("len({0}) == {1}", listed, dict.__len__(record.real))
    record.counted, real_keys = True, [id(key) for key in dict.keys(record.real)]
    for key, value in items.items():
        if type(key) is not Marker:
            index = real_keys.index(id(key))
            path = Expr(
                templates.ITEM, (listed, index), key, f"{record.path.label}.keys()[{index}]"
            )
            key = shadow(path, markers.STATIC if type(key) in (*host.NUMBERS, tuple) else None)
            record.keys[id(key)] = path
        shadowed[key] = value
    return shadowed


def register(record: Record, made: Any) -> None:
    trace = current()
    record.shadow = made
    if type(made) is not tuple or made:  # There is only one empty tuple.
        trace.shadows[id(record.owner or record.real)], trace.records[id(made)] = made, record


def _part(path: Expr) -> Any:
    """The shadow of a dict that belongs to one object, such as a function's attributes."""
    if id(path.value) in current().shadows:
        return shadow(path)
    part = copy(Record(path, DICT, private=True))
    if part:
        open_slots(part)
    return part


def _function(record: Record) -> Any:
    trace, real = current(), record.real
    items, (code, scope, names) = FUNCTION.items(real), FUNCTION.meta(real)
    users = trace.is_users(real)
    new = (
        _rewrite.rewritten(code, real.__globals__)
        if users and not markers.is_skipped(real)
        else None
    )
    record.initial = {}
    for key, value in items.items():
        path = record.path_to(key, value)
        if key == "__dict__":
            continue
        if key == "__kwdefaults__" and not code.co_kwonlyargcount:  # No call could use them.
            record.initial[key] = None
        elif type(value) is types.CellType and id(value) not in trace.shadows:
            record.initial[key] = copy(Record(path, CELL, foreign=not users))
        else:
            record.initial[key] = shadow(path)
    record.initial["__dict__"] = {}
    if users:
        path = record.path_to("__globals__", real.__globals__)
        trace.guard(templates.SAME, path, real.__globals__)
        record.initial["__globals__"] = namespaces.module_scope(real.__globals__)
    register(record, FUNCTION.create((new or code, scope, names), record.initial))
    for snapshot in trace.snapshots:
        snapshot.keep(record.shadow, FUNCTION, record.path.label, {})
    record.shadow.__dict__ = _part(record.path_to("__dict__", real.__dict__))
    if record.shadow.__kwdefaults__:
        open_slots(record.shadow.__kwdefaults__)
    if users:
        scope_record = trace.records[id(record.shadow.__globals__)]
        for name in sorted(_rewrite.names(code) & BUILTINS.keys()):
            scope_record.lacks(name)
    if not new:
        escape.ready(record.shadow, _rewrite.names(code) if users else set())
    return record.shadow


class _Husk:
    """What a shadow becomes if its class has a finalizer, which is for the real object alone."""


def disarm() -> None:
    for record in current().records.values():
        cls = type(record.shadow)
        if hasattr(cls, "__del__"):
            try:
                object.__setattr__(record.shadow, "__class__", _Husk)
            except TypeError:  # Its layout is not a plain object's.
                quiet = type(cls.__name__, (cls,), {"__del__": lambda _: None, "__slots__": ()})
                object.__setattr__(record.shadow, "__class__", quiet)
