"""The adapters: for each type, how to see an object as slots, and how to make another.

No adapter runs a constructor or a hook of the user's. A value with no adapter is a constant.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from autojit import _private, _rewrite
from autojit._context import markers, ownership
from autojit._context.decorated import Decorated
from autojit._private import flax
from autojit._trace import templates
from autojit._trace.context import active
from autojit._trace.sentinels import UNBOUND, Marker
from autojit._values import host, key_orders, stacked
from autojit._values.protocol import StandIn

Items = dict[Any, Any]
Step = tuple[str, tuple[Any, ...]]  # a template whose first field is the object, and the rest
ATTRIBUTES = Marker("attributes")  # the slot of a container's `__dict__`
MEMBERS = Marker("members")  # the slot of what its `__slots__` hold


def attributes(node: object) -> dict[str, Any]:
    """The `__dict__` of `node`, got without running any hook of its class."""
    return object.__getattribute__(node, "__dict__")  # type: ignore[no-any-return]


def _declared(cls: type) -> dict[str, Any]:
    """The descriptors of the `__slots__` of a class, and of the fields of an exception in C."""
    return {
        name: member if "__slots__" in vars(parent) else _Optional(member)
        for parent in reversed(cls.__mro__)
        if "__slots__" in vars(parent) or BaseException in parent.__mro__[1:]
        for name, member in vars(parent).items()
        if type(member) is types.MemberDescriptorType and name != "__weakref__"
    }


class Adapter:
    """How to see the objects of a type as slots, and make new ones. The base is for immutables."""

    mutable = False

    def items(self, node: Any) -> Items:
        """The slots of `node`, by key."""
        raise NotImplementedError

    def meta(self, node: Any) -> Any:
        """All that `create` needs, besides the slots, to make an object like `node`."""
        return type(node)

    def create(self, meta: Any, items: Items) -> Any:
        """A new object with these slots."""
        raise NotImplementedError

    def variant(self, node: Any) -> object:
        """What tells apart the objects that paths must keep as the options of a union, or None."""
        return type(node) if issubclass(type(node), BaseException) else None

    def step(self, node: Any, key: Any) -> Step:
        """How generated code reads one slot."""
        return "getattr({0}, {1})", (key,)

    def label(self, base: str, key: Any) -> str:
        """The name of a slot in messages, where `base` names its object."""
        return f"{base}.{key}"

    def layout(self, node: Any) -> list[Step]:
        """Conditions under which another object has the same `meta`, its type aside."""
        return []

    def keys(self, node: Any) -> list[Step]:
        """Conditions under which another object has the same slots."""
        return []


class Mutable(Adapter):
    """An adapter whose objects are made empty and then filled, and so can be in cycles."""

    mutable = True

    def blank(self, meta: Any) -> Any:
        """A new object with nothing in its slots."""
        return meta()

    def fill(self, node: Any, items: Items) -> None:
        """Make `items` the whole contents of `node`."""
        raise NotImplementedError

    def create(self, meta: Any, items: Items) -> Any:
        self.fill(node := self.blank(meta), items)
        return node


class Fields(Adapter):
    """The adapter for an immutable wrapper, which is rebuilt by calling its type on attributes."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def items(self, node: object) -> Items:
        return {name: getattr(node, name) for name in self.names}

    def create(self, meta: Any, items: Items) -> Any:
        return meta(*items.values())


class Method(Fields):
    """The adapter for a bound method, whose function goes by the method's own name."""

    def label(self, base: str, key: object) -> str:
        return f"{base}.{key}" if key == "__self__" else base


class BuiltinMethod(Fields):
    """The adapter for a bound method of a built-in container, such as `items.append`."""

    def meta(self, node: types.BuiltinMethodType) -> str:
        return node.__name__

    def layout(self, node: types.BuiltinMethodType) -> list[Step]:
        return [("{0}.__name__ == {1}", (node.__name__,))]

    def create(self, meta: str, items: Items) -> Any:
        return getattr(items["__self__"], meta)


class Reference(Adapter):
    """The adapter for a view of one other object, which `target` gets at."""

    def __init__(self, target: Callable[[Any], Any]) -> None:
        self.target = target

    def items(self, node: object) -> Items:
        return {0: self.target(node)}

    def create(self, meta: type, items: Items) -> Any:
        return meta(Marker("gone") if items[0] is None else items[0])

    def step(self, node: object, key: object) -> Step:
        return "{1}({0})", (self.target,)

    def label(self, base: str, key: object) -> str:
        return base


class View(Reference):
    """The adapter for the keys, values or items of a dict."""

    def create(self, meta: type, items: Items) -> Any:
        if issubclass(type(items[0]), StandIn):  # Only the host has the dict.
            items[0].needs_value()
        return getattr(dict, meta.__name__.removeprefix("dict_"))(items[0])


class SortKey(Adapter):
    """The adapter for what `functools.cmp_to_key` gives, and for the keys that this makes."""

    def items(self, node: object) -> Items:
        return dict(enumerate(_private.parts_of_key(node)))

    def step(self, node: object, key: object) -> Step:
        return "{1}({0})[{2}]", (_private.parts_of_key, key)

    def keys(self, node: object) -> list[Step]:
        return [("len({1}({0})) == {2}", (_private.parts_of_key, len(self.items(node))))]

    def create(self, meta: object, items: Items) -> Any:
        key = functools.cmp_to_key(items[0])
        return key(items[1]) if 1 in items else key


class Inlined(Fields):
    """The adapter for a decorated function, whose one slot is the original."""

    def meta(self, node: Decorated) -> Any:
        return type(node), node._options

    def layout(self, node: Decorated) -> list[Step]:
        return [("{0}._options == {1}", (node._options,))]

    def label(self, base: str, key: object) -> str:
        return base

    def create(self, meta: tuple[type, object], items: Items) -> Any:
        return meta[0](items["_original"], meta[1])


class Partial(Adapter):
    """The adapter for `functools.partial`."""

    def items(self, node: functools.partial[object]) -> Items:
        return {name: getattr(node, name) for name in ("func", "args", "keywords", "__dict__")}

    def create(self, meta: type[functools.partial[object]], items: Items) -> Any:
        node: Any = functools.partial.__new__(meta, len)
        node.__setstate__(tuple(items.values()))
        return node


class Function(Adapter):
    """The adapter for a function, whose slots are its cells, defaults and attributes.

    The user's functions have their globals as one more.
    """

    def items(self, node: Any) -> Items:
        cells = dict(zip(node.__code__.co_freevars, node.__closure__ or (), strict=True))
        names = "__defaults__", "__kwdefaults__", "__dict__"
        if ownership.is_traced(node.__builtins__):
            cells["__globals__"] = node.__globals__
        return cells | {name: getattr(node, name) for name in names}

    def meta(self, node: Any) -> Any:
        names = _Described({name: getattr(node, name) for name in functools.WRAPPER_ASSIGNMENTS})
        scope = None if ownership.is_traced(node.__builtins__) else _ByIdentity(node.__globals__)
        return node.__code__, scope, names

    def create(self, meta: Any, items: Items) -> Any:
        code, scope, names = meta
        scope = items.get("__globals__", scope and scope.value)
        if "__builtins__" in scope and not ownership.is_traced(_as_dict(scope["__builtins__"])):
            code = _rewrite.original(code)  # It is leaving the trace.
        cells = tuple(items[name] for name in code.co_freevars)
        node = types.FunctionType(code, scope, None, items["__defaults__"], cells)
        for name, value in names.items():
            setattr(node, name, value)
        node.__kwdefaults__, node.__dict__ = items["__kwdefaults__"], items["__dict__"]
        return node

    def step(self, node: types.FunctionType, key: str) -> Step:
        if key in node.__code__.co_freevars:
            return "{0}.__closure__[{1}]", (node.__code__.co_freevars.index(key),)
        return f"{{0}}.{key}", ()  # One of our own four names.

    def label(self, base: str, key: str) -> str:
        return "" if key == "__globals__" else f"{base}.{key}" if key[-2:] == "__" else str(key)

    def layout(self, node: types.FunctionType) -> list[Step]:
        return [("{0}.__code__ is {1}", (node.__code__,))]


def _as_dict(scope: object) -> Any:
    return scope if isinstance(scope, dict) else vars(scope)


class _Described(dict[str, object]):
    """A function's names and annotations. Its code settles the second, so they are not compared."""

    def __eq__(self, other: Any) -> bool:
        return all(other[key] == value for key, value in self.items() if type(value) is str)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self["__qualname__"])


class _ByIdentity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _ByIdentity and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Cell(Mutable):
    """The adapter for a closure's cell, which has the slot 0 unless it is empty."""

    def items(self, node: types.CellType) -> Items:
        try:
            return {0: node.cell_contents}
        except ValueError:
            return {}

    def fill(self, node: types.CellType, items: Items) -> None:
        node.cell_contents = items.get(0)
        if not items:
            del node.cell_contents

    def step(self, node: object, key: object) -> Step:
        return "{0}.cell_contents", ()

    def label(self, base: str, key: object) -> str:
        return base

    def keys(self, node: types.CellType) -> list[Step]:
        return [] if self.items(node) else [("not {1}({0})", (self.items,))]


def _members(node: object) -> tuple[tuple[str, object], ...]:
    """The name and the value of each of an object's `__slots__` that is set."""
    owner = Object(type(node), object)
    return tuple((name, x) for name in owner.members if (x := owner.get(node, name)) is not UNBOUND)


class Container(Adapter):
    """The adapter for a built-in container or a subclass, which is treated as `base` would be."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def _elements(self, node: Any) -> Items:
        return dict(enumerate(self.base.__iter__(node)))

    def items(self, node: object) -> Items:
        items = self._elements(node)
        if type(node).__dictoffset__:
            items[ATTRIBUTES] = attributes(node)
        if type(node) is not self.base and _declared(type(node)):
            items[MEMBERS] = _members(node)
        return items

    def _apart(self, node: Any, items: Items) -> Items:
        """Give `node` its attributes, and return the elements."""
        if ATTRIBUTES not in items and MEMBERS not in items:
            return items
        if ATTRIBUTES in (items := dict(items)):
            object.__setattr__(node, "__dict__", items.pop(ATTRIBUTES))
        if MEMBERS in items:
            owner, members = Object(type(node), object), dict(items.pop(MEMBERS))
            for name in owner.members:
                owner.store(node, name, members.get(name, UNBOUND))
        return items

    def step(self, node: Any, key: object) -> Step:
        if key is ATTRIBUTES or key is MEMBERS:
            return "{1}({0})", (attributes if key is ATTRIBUTES else _members,)
        if type(node).__getitem__ is self.base.__getitem__ and not hasattr(
            type(node), "__missing__"
        ):
            return templates.ITEM, (key,)
        return "{2}({0}, {1})", (key, self._element)

    def _element(self, node: Any, key: object) -> Any:
        return self.base.__getitem__(node, key)

    def label(self, base: str, key: object) -> str:
        if key is ATTRIBUTES or key is MEMBERS or not base:
            return base or str(key)
        return f"{base}[{key!r:.40}]" if type(key) in (str, int, bool, tuple) else f"{base}[...]"

    def keys(self, node: Any) -> list[Step]:
        return [("{1}({0}) == {2}", (self.base.__len__, self.base.__len__(node)))]


class Tuple(Container):
    """The adapter for tuples, named ones included."""

    def create(self, meta: type[tuple[object, ...]], items: Items) -> Any:
        node = tuple.__new__(meta, [v for key, v in items.items() if key is not ATTRIBUTES])
        self._apart(node, items)
        return node

    def keys(self, node: tuple[object, ...]) -> list[Step]:
        return [("len({0}) == {1}", (len(node),))] if type(node) is tuple else super().keys(node)


class Sequence(Container, Mutable):
    """The adapter for a mutable container whose slots are numbered from 0.

    One that is given stacked items is tracked.
    """

    def blank(self, meta: Any) -> Any:
        return self.base.__new__(meta)

    def fill(self, node: Any, items: Items) -> None:
        self._replace(node, [*self._apart(node, items).values()])
        if (trace := active()) and stacked.any_in(items.values()):
            trace.lists.with_runs[id(node)] = node

    def _replace(self, node: Any, elements: list[object]) -> None:
        list.__setitem__(node, slice(None), elements)  # No other thread can find it empty.


class Deque(Sequence):
    """The adapter for deques, whose `meta` includes `maxlen`."""

    def meta(self, node: collections.deque[object]) -> Any:
        return type(node), node.maxlen

    def blank(self, meta: tuple[type, int | None]) -> Any:
        self.base.__init__(node := super().blank(meta[0]), (), meta[1])
        return node

    def _replace(self, node: collections.deque[object], elements: list[object]) -> None:
        if len(elements) != self.base.__len__(node) or stacked.any_in(elements):
            self.base.clear(node)
            self.base.extend(node, elements)
            return
        for at, (old, new) in enumerate([*zip(self.base.__iter__(node), elements, strict=True)]):
            if old is not new:  # A loop over a deque outlasts only such a change.
                self.base.__setitem__(node, at, new)

    def layout(self, node: collections.deque[object]) -> list[Step]:
        return [("{0}.maxlen == {1}", (node.maxlen,))]


class Set(Sequence):
    """The adapter for sets, whose members are numbered in the order of iteration."""

    def _replace(self, node: set[object], elements: list[object]) -> None:
        set.clear(node)
        set.update(node, elements)

    def step(self, node: object, key: object) -> Step:
        if type(key) is Marker:
            return super().step(node, key)
        return "[*{2}({0})][{1}]", (key, set.__iter__)


class Frozen(Container):
    """The adapter for a frozenset of objects."""

    def create(self, meta: object, items: Items) -> Any:
        return frozenset(items.values())

    def step(self, node: object, key: object) -> Step:
        return "[*{0}][{1}]", (key,)


def _is_same_key(old: object, new: object) -> bool:
    return old is new or not type(old).__dictoffset__ and host.same_value(old, new)


def _refill(base: Any, mapping: dict[Any, Any], items: Items) -> None:
    """Give a dict these items, so that a loop over it keeps its place if the keys are as they were.

    That place is an index into the dict's table, in which a deleted key would leave a hole.
    """
    pairs = zip(base.keys(mapping), items, strict=False)
    if dict.__len__(mapping) != len(items) or not all(itertools.starmap(_is_same_key, pairs)):
        base.clear(mapping)
    if base is dict:
        return dict.update(mapping, items)
    for key, value in items.items():
        base.__setitem__(mapping, key, value)


class Mapping(Container, Mutable):
    """The adapter for dicts, whose slots have the dict's own keys."""

    def _elements(self, node: dict[object, object]) -> Items:
        return dict(self.base.items(node))

    def _element(self, node: dict[object, object], key: object) -> Any:
        if not dict.__contains__(node, key):  # A guard must not set off `__missing__`.
            raise KeyError(key)
        return dict.get(node, key)

    def blank(self, meta: type) -> Any:
        return self.base.__new__(meta)

    def fill(self, node: dict[Any, Any], items: Items) -> None:
        _refill(self.base, node, key_orders.in_order(self._apart(node, items)))

    def close_holes(self, node: Any) -> None:
        """Lay a dict's table out as `fill` does, so that undoing a change moves no loop's place."""
        if not isinstance(node, collections.OrderedDict):
            items = dict(dict.items(node))
            dict.clear(node)
            dict.update(node, items)

    def keys(self, node: object) -> list[Step]:
        keys = list(self.base.keys(node))
        listed = "[*{0}]" if type(node) is self.base else "[*{2}({0})]"
        checks: list[Step] = [(listed + " == {1}", (keys, self.base.keys))]
        if not {*map(type, keys)} <= {str, int, bool}:  # (1,) equals (1.0,), and 0.0 equals -0.0.
            return [("{3}([*{2}({0})], {1})", (keys, self.base.keys, host.same_value))]
        if any(type(key) is not str for key in keys):  # So do 1, 1.0 and True.
            each = "{0}" if type(node) is self.base else "{2}({0})"
            checks.append((f"[*map(type, {each})] == {{1}}", ([*map(type, keys)], self.base.keys)))
        return checks


class DefaultDict(Mapping):
    """The adapter for `defaultdict`, whose factory is one more slot."""

    FACTORY = Marker("default_factory")

    def _elements(self, node: Any) -> Items:
        return {self.FACTORY: node.default_factory, **dict(dict.items(node))}

    def _apart(self, node: collections.defaultdict[object, object], items: Items) -> Items:
        node.default_factory = items[self.FACTORY]
        return {k: v for k, v in super()._apart(node, items).items() if k is not self.FACTORY}

    def step(self, node: object, key: object) -> Step:
        return ("{0}.default_factory", ()) if key is self.FACTORY else super().step(node, key)


class _Optional:
    """A field of a class in C that reads as None when it is unset, which its text can tell."""

    def __init__(self, member: types.MemberDescriptorType) -> None:
        self.member, self.__delete__ = member, member.__delete__

    def __get__(self, node: object) -> object:
        return self.member.__get__(node)

    def __set__(self, node: object, value: object) -> None:
        if value is not self.member.__get__(node):
            self.member.__set__(node, value)


class Object(Mutable):
    """The adapter for the instances of one class: their `__slots__`, then their `__dict__`."""

    def __init__(self, cls: type, base: Any) -> None:
        self.base, self.has_dict = base, cls.__dictoffset__ != 0
        self.members = _declared(cls)
        if issubclass(cls, BaseException):
            own = "args", "__cause__", "__context__", "__suppress_context__"
            self.members |= {name: vars(BaseException)[name] for name in own}
        # Libraries take such an object apart, and put its attributes back in an order of their own.
        self.is_reordered = jax.tree_util.is_tree_node(cls) or flax.is_nnx_class(cls)
        self.stamp = None
        if flax.is_nnx_class(cls):
            self.stamp = self.members.pop(flax.NNX_STAMP, None)

    def items(self, node: object) -> Items:
        items = {}
        for name, member in self.members.items():
            try:
                items[name] = member.__get__(node)
            except AttributeError:
                continue
        return items | attributes(node) if self.has_dict else items

    def blank(self, meta: type) -> Any:
        node = self.base.__new__(meta)
        if self.stamp:
            self.stamp.__set__(node, flax.nnx_stamp(_in_our_trace if active() else None))
        return node

    def admit(self, node: object, like: object) -> None:
        """Let an NNX object change in our regions, and wherever else `like` may."""
        if self.stamp:
            self.stamp.__set__(node, flax.nnx_stamp(_in_our_trace, self.stamp.__get__(like)))

    def fill(self, node: object, items: Items) -> None:
        for name in self.members:
            self.store(node, name, items.get(name, UNBOUND))
        if self.has_dict:
            own = {k: v for k, v in items.items() if k not in self.members and v is not UNBOUND}
            _refill(dict, attributes(node), key_orders.in_order(own))

    def store(self, node: object, name: str, value: object) -> None:
        """Set one attribute, or delete it if `value` is UNBOUND."""
        if value is UNBOUND and self.get(node, name) is UNBOUND:
            return
        if member := self.members.get(name):
            try:
                member.__delete__(node) if value is UNBOUND else member.__set__(node, value)
            except TypeError:  # An exception's `__cause__` takes no stand-in.
                if isinstance(value, StandIn):
                    value.needs_value()
                raise
        elif value is UNBOUND:
            del attributes(node)[name]
        else:
            attributes(node)[name] = value

    def will_store(self, node: object, name: str) -> None:
        """Note the turn of an attribute that is about to be set, if it may be new."""
        if self.has_dict and not self.is_reordered:
            key_orders.will_store(attributes(node), name)

    def get(self, node: object, name: str) -> Any:
        """One attribute of the instance itself, or UNBOUND."""
        if member := self.members.get(name):
            try:
                return member.__get__(node)
            except AttributeError:
                return UNBOUND
        return attributes(node).get(name, UNBOUND) if self.has_dict else UNBOUND


class Group(Adapter):
    """The adapter for a class of exception groups, which cannot be made empty."""

    def __init__(self, cls: type) -> None:
        self.whole = Object(cls, BaseExceptionGroup)

    def items(self, node: object) -> Items:
        return self.whole.items(node)

    def create(self, meta: Any, items: Items) -> Any:
        node = BaseExceptionGroup.__new__(meta, items["message"], items["exceptions"])
        self.whole.fill(node, items | {"exceptions": node.exceptions})
        return node


def _in_our_trace() -> bool:
    trace = active()
    return trace is not None and core.get_opaque_trace_state() in trace.scope.stamps


CELL, FUNCTION, LIST, DICT, TUPLE = Cell(), Function(), Sequence(list), Mapping(dict), Tuple(tuple)
BUILTIN_METHOD, FROZEN = BuiltinMethod("__self__"), Frozen(frozenset)
# The dicts of which a traced test may decide which keys are there.
TRACED_KEYS: tuple[type, ...] = dict, collections.defaultdict, collections.Counter
KEYED: tuple[type, ...] = *TRACED_KEYS, collections.OrderedDict, set
HOSTED: tuple[type, ...] = *KEYED, list  # what the host may keep, if the device cannot
BUILTIN_METHODS = types.BuiltinMethodType, types.MethodWrapperType

# The first match in a class's MRO wins. Other files add the adapters of their own types.
ADAPTERS: dict[type, Adapter] = {
    types.CellType: CELL,
    types.FunctionType: FUNCTION,
    types.MethodType: Method("__func__", "__self__"),
    list: LIST,
    dict: DICT,
    tuple: TUPLE,
    set: Set(set),
    collections.deque: Deque(collections.deque),
    collections.OrderedDict: Mapping(collections.OrderedDict),
    collections.defaultdict: DefaultDict(dict),
    weakref.ref: Reference(operator.call),
    types.MappingProxyType: Reference(_private.mapping_of),
    **dict.fromkeys(map(type, ({}.keys(), {}.values(), {}.items())), View(_private.mapping_of)),
    slice: Fields("start", "stop", "step"),
    property: Fields("fget", "fset", "fdel"),
    staticmethod: Fields("__func__"),
    classmethod: Fields("__func__"),
    functools.partial: Partial(),
    type(functools.cmp_to_key(operator.sub)): SortKey(),
    markers.OnHost: Fields("fn", "example"),
    Decorated: Inlined("_original"),
}
