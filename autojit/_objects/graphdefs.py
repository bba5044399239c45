"""Graphdefs: values taken apart into structure and leaves, to be rebuilt around new leaves."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from autojit._context import tapes
from autojit._ir import wide
from autojit._objects import adapters, graph
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import ADAPTERS, Adapter, Items
from autojit._report.errors import refusal
from autojit._trace.context import active
from autojit._values import leaf_types, sizes
from autojit._values.deferred import Later
from autojit._values.foreign import BoundMethod, Held
from autojit._values.host import Host
from autojit._values.key_orders import KeyOrder
from autojit._values.numbers import Number
from autojit._values.stacked import Column, Maybe, Run
from autojit._values.unions import Union
from autojit._values.varying import Span


@dataclasses.dataclass(eq=False, slots=True)
class Const:
    """A part of a graphdef that is one fixed value."""

    value: Any


@dataclasses.dataclass(eq=False, slots=True)
class Leaf:
    """A hole in a graphdef, for the leaf with this index."""

    index: int


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    """An object in a graphdef, which the adapter `kind` rebuilds from `meta` and its children."""

    kind: Adapter
    meta: Any
    children: list[tuple[Graphdef, Graphdef]]  # keys and values
    made: Callable[[Any], None] | None = None  # told of each mutable object that is built


Graphdef = Const | Leaf | Node  # a graphdef


class Origin(NamedTuple):
    """Which object a merged copy stands for. Copies with equal serials are one object.

    A serial starts with a tag. A positive one names an option. A negative one is of an object that
    the call made, and is followed by the index of each loop around it. Any other says nothing.
    """

    copy: Any
    serial: tuple[Any, ...]
    options: dict[int, Any]


class _Picked(Adapter):
    """A merged copy together with its origin, whose options are the `meta`."""

    def create(self, meta: dict[int, object], items: Items) -> Any:
        copy, serial, trace = items["copy"], items["serial"], active()
        if trace and (type(serial[0]) is not int or serial[0] < 0 or serial[0] in meta):
            trace.objects.origins[id(copy)] = Origin(copy, serial, meta)
        return copy


PICKED = _Picked()


def picked(copy: Graphdef, serial: Iterable[Graphdef], options: dict[int, Any]) -> Node:
    """The graphdef of a merged copy whose serial says which object it stands for."""
    whole = Node(ADAPTERS[tuple], tuple, [(Const(at), part) for at, part in enumerate(serial)])
    return Node(PICKED, options, [(Const("copy"), copy), (Const("serial"), whole)])


def within(forms: Iterable[Graphdef]) -> Iterator[Graphdef]:
    """The given graphdefs and all their parts, once each."""
    return graph.walk(
        forms, lambda form: itertools.chain(*form.children) if type(form) is Node else ()
    )


def holders(root: Graphdef, parts: Sequence[Graphdef]) -> list[list[Node]]:
    """For each of these parts of a graphdef, the nodes that lead to it."""
    parents = collections.defaultdict[int, list[Node]](list)
    for form in within([root]) if parts else ():
        for _, child in form.children if type(form) is Node else ():
            parents[id(child)].append(form)  # type: ignore[arg-type]
    return [[*graph.walk(parents[id(part)], lambda x: parents[id(x)])] for part in parts]


def build(form: Graphdef, leaves: Sequence[Any], memo: dict[Node, Any]) -> Any:
    """The value of a graphdef, around `leaves`. `memo` has the objects built so far."""
    if type(form) is Leaf:
        return leaves[form.index]
    if type(form) is Const:
        return form.value
    assert type(form) is Node
    if form in memo:
        return memo[form]
    adapter: Any = form.kind
    if adapter.mutable:
        memo[form] = adapter.blank(form.meta)
    items = {build(key, leaves, memo): build(value, leaves, memo) for key, value in form.children}
    if adapter.mutable:
        adapter.fill(memo[form], items)
    elif form not in memo:  # A cycle through a mutable child may have built it already.
        memo[form] = adapter.create(form.meta, items)
    if form.made:
        form.made(memo[form])
    return memo[form]


class Flattener:
    """A walk that takes values apart, down to what `is_leaf` accepts, with sharing and cycles."""

    def __init__(self, is_leaf: Callable[[Any], bool], settle: Callable[[Any], Any] | None = None):
        self.is_leaf, self.settle = is_leaf, settle
        self.leaves: list[Any] = []
        self.nodes: list[Any] = []
        self._forms: dict[int, tuple[Any, Graphdef]] = {}

    def __call__(self, value: object) -> Graphdef:
        if self.settle:
            value = self.settle(value)
        if id(value) in self._forms:
            return self._forms[id(value)][1]
        if self.is_leaf(value):
            self.leaves.append(value)
            self._forms[id(value)] = value, Leaf(len(self.leaves) - 1)
            return self._forms[id(value)][1]
        adapter = adapter_of(value)
        if adapter is None:
            return Const(value)
        node = Node(adapter, adapter.meta(value), [])
        self._forms[id(value)] = value, node
        self.nodes.append(value)
        if trace := active():
            trace.lists.look(value)
        node.children = [(self(key), self(child)) for key, child in adapter.items(value).items()]
        if trace and (origin := trace.objects.origins.get(id(value))):
            self._forms[id(value)] = value, self.with_origin(node, origin)
        return self._forms[id(value)][1]

    def with_origin(self, node: Node, origin: Origin) -> Node:
        """The graphdef of a merged copy, together with its origin."""
        return picked(node, map(self, origin.serial), origin.options)


def outline(value: object, is_leaf: Callable[[Any], bool]) -> tuple[Graphdef, list[Any]]:
    """The graphdef of `value`, and its leaves."""
    walk = Flattener(is_leaf)
    return walk(value), walk.leaves


def _is_known(value: object) -> bool:
    return type(value) in (bool, int, np.bool_)


class _UnionAdapter(Adapter):
    def items(self, node: Union) -> Items:
        return {"tag": node.tag, **node.options}

    def meta(self, node: Union) -> tuple[str, int | None]:
        return node.label, node.cover

    def create(self, meta: tuple[str, int | None], items: Items) -> Any:
        tag = items.pop("tag")
        return items[tag] if _is_known(tag) else Union(tag, items, *meta)


class _LaterAdapter(adapters.Fields):
    def create(self, meta: object, items: Items) -> Any:
        pending = active() or outline(items["args"], lambda v: type(v) is Column)[1]
        return Later(*items.values()) if pending else items["fn"](*items["args"])


class _KeyOrderAdapter(Adapter):
    def items(self, node: KeyOrder) -> Items:
        return node.turns

    def label(self, base: str, key: object) -> str:
        return "the order of a dict's keys"

    def create(self, meta: object, items: Items) -> KeyOrder | Items:
        return KeyOrder(items) if active() else items


class _HeldAdapter(Adapter):
    def items(self, node: Held) -> Items:
        return {"handle": node.handle, "array": node.array}

    def meta(self, node: Held) -> object:
        return node.kind

    variant = meta

    def create(self, meta: Any, items: Items) -> Any:
        if active():
            return Held(meta, *items.values())
        if type(items["handle"]) is not int:
            raise refusal("host-result", "The call gives an object that only the host has.", None)
        return tapes.current().held(items["handle"])


class _BoundAdapter(adapters.Fields):
    def variant(self, node: BoundMethod) -> object:
        return BoundMethod, node.name

    def create(self, meta: object, items: Items) -> Any:
        return (BoundMethod if active() else getattr)(*items.values())


class _RunAdapter(Adapter):
    def items(self, node: Run) -> Items:
        if node.span:
            return {"item": node.item, **node.span._asdict(), "key": node.key}
        return {"item": node.item, "mask": node.mask}

    def meta(self, node: Run) -> int:
        return node.length

    def label(self, base: str, key: object) -> str:
        return f"the length of {base}" if key in Span._fields else base

    def create(self, meta: int, items: Items) -> Run:
        if "mask" not in items:
            return pile(items["item"], meta, Span(items["start"], items["count"]), items["key"])
        with core.take_current_trace() as born:
            return Run(items["item"], meta, items["mask"], born=born)


def pile(item: object, length: int, span: Span, key: int | None) -> Run:
    """The run of which the rows in `span` are there."""
    ends: tuple[Any, ...] = span  # The piles that are the items of a run have columns for ends.
    if not all(type(end) in (int, Host, Number, Column) for end in ends):
        return Run(item, length, span=span, key=key)  # It is only saved for a raise.
    depth = max(end.depth if type(end) is Column else 0 for end in ends)
    start, count = (
        jnp.asarray(leaf_types.on_device(end) if type(end) is Column else sizes.position(end))[
            ..., None
        ]
        for end in ends
    )
    with jax.numpy_rank_promotion("allow"), wide.allowed():
        places = jnp.arange(length) - start
        mask = Column((places >= 0) & (places < count), bool, depth + 1)
    with core.take_current_trace() as born:
        return Run(item, length, mask, born=born, span=None if depth else span, key=key)


UNION, RUN, MAYBE = _UnionAdapter(), _RunAdapter(), adapters.Fields("entry", "flag")


ADAPTERS.update(
    {Union: UNION, Later: _LaterAdapter("fn", "args", "is_text"), Run: RUN, Maybe: MAYBE}
)
ADAPTERS[KeyOrder] = _KeyOrderAdapter()
ADAPTERS.update({Held: _HeldAdapter(), BoundMethod: _BoundAdapter("owner", "name")})
