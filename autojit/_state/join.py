"""Merge the states that several paths end in: one form, and a slot for each leaf that differs."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autojit import _private
from autojit._state import (
    constants,
    device,
    heap,
    hooks,
    host,
    kinds,
    leaves,
    numbers,
    shadows,
    tables,
)
from autojit._state.families import kind_of
from autojit._state.forms import Const, Form, Leaf, Node, build
from autojit._state.host import Host
from autojit._state.kinds import CELL, LIST, Items, Kind
from autojit._state.leaves import Type
from autojit._state.numbers import Number
from autojit._state.standins import (
    DATA,
    MAYBE,
    NUMBER,
    UNION,
    Column,
    Conflict,
    Maybe,
    Run,
    Union,
    Unread,
)
from autojit._state.trace import BY_IDENTITY, BY_ORDER, UNBOUND, VOID, current, is_tracer


def name(label: str, otherwise: str = "The value") -> str:
    """What to call a value in a message. The user does not know our own variables."""
    return otherwise if label.startswith("@") or not label else f"`{label}`"


class Mismatch(Exception):
    def __init__(self, label: str, values: Sequence[Any]) -> None:
        self.name = name(label)
        self.descriptions = [describe(value) for value in values if value is not VOID]


def describe(value: Any) -> str:
    if value is UNBOUND or value is None:
        return "not set" if value is UNBOUND else "None"
    if leaves.is_leaf(value):
        return str(leaves.type_of(value))
    if type(value) is dict:
        return f"a dict with the keys {list(value)!r:.80}"
    size = f" of {len(value)}" if type(value) in (tuple, list, set, collections.deque) else ""
    return f"a {type(host.sample(value)).__name__}{size}"


@dataclasses.dataclass(eq=False)
class Slot:
    label: str
    values: list[Any]  # one for each side
    type: Type
    on_host: bool  # the host knows every side's value

    @property
    def present(self) -> list[Any]:
        return [value for value in self.values if value is not VOID]

    @property
    def is_mixed(self) -> bool:
        mixed = current().mixed
        if self.type.depth or self.type.python is str:
            return False
        kinds = {numbers.kind_of_number(value) for value in self.present}
        return len(kinds) > 1 or any(id(value) in mixed for value in self.present)

    def wrap(self, array: Any, site: Any = None) -> Any:
        """The merged leaf, given the array that holds it."""
        bounds = None
        if self.type.python is int and not self.type.depth:
            limits = [numbers.bounds_of(value) for value in self.present]
            if all(limits):
                bounds = min(b[0] for b in limits if b), max(b[1] for b in limits if b)
        leaf = self.type.wrap(array, bounds if device.fits(bounds) else None)
        drifts = [value.drift if type(value) is Number else None for value in self.present]
        if type(leaf) is Number and all(d and d[0] == drifts[0][0] for d in drifts):  # type: ignore[index]
            leaf.drift = drifts[0][0], min(d[1] for d in drifts), max(d[2] for d in drifts)  # type: ignore[index]
        if self.is_mixed:
            leaves.note_mixed(leaf, site)
        if is_tracer(leaf) and all(map(_is_numpys, self.present)):
            current().for_numpy[id(leaf)] = leaf
        return leaf


def _is_numpys(value: Any) -> bool:
    return type(host.sample(value)) is np.ndarray or id(value) in current().for_numpy


class Join:
    """Each side says what a node holds there (`items`) and what outlives it (`keeps`)."""

    def __init__(self, sides: Sequence[Any], site: Any = None) -> None:
        self.sides, self.site = sides, site
        self.slots: list[Slot] = []
        self.patches: list[tuple[Any, Any, dict[Any, Form]]] = []
        self.alive: Sequence[int] = range(len(sides))  # the sides that a built object may be from
        self.poison: Callable[[Mismatch], Conflict] | None = None
        self.shape: list[Any] = []  # all that was decided, to tell whether a loop has settled
        self.widened = False  # two plain values became a `Union`
        self._nodes: dict[tuple[int, ...], Node] = {}
        self._uses: dict[int, int] = {}
        self._sources: list[Any] = []

    def form(self, values: Sequence[Any], label: str) -> Form:
        values = [heap.settled(value) for value in values]
        pairs = [(side, v) for side, v in zip(self.sides, values, strict=True) if v is not VOID]
        first = pairs[0][1] if pairs else VOID
        if all(heap.same(first, v) and side.keeps(v) for side, v in pairs) or (
            all(heap.same(first, v) for _, v in pairs) and any(s.jaxpr is None for s, _ in pairs)
        ):
            if (
                kind_of(first) is None
                and not leaves.is_leaf(first)
                and _is_fresh_opaque(first, pairs)
            ):
                raise Mismatch(label, values)
            return Const(first)
        values = [shadows.read(value) for value in values]
        present = [value for value in values if value is not VOID]
        if any(v is not w for (_, v), w in zip(pairs, present, strict=True)):
            return self.form(values, label)
        if conflict := next((value for value in present if type(value) is Conflict), None):
            return Const(conflict)
        if all(map(leaves.is_leaf, present)) and (leaf := self._leaf(values, label)):
            return leaf
        if all(type(host.sample(value)) is str for value in present) and Host in map(type, present):
            return self._slot(values, label, Type(None, str), True)
        tags = [self._tags(side, value) for side, value in zip(self.sides, values, strict=True)]
        if (
            all(map(kind_of, present))
            and Union not in map(type, present)
            and {DATA} in map(set, tags)
        ):
            return self._node(values, label)  # A new object takes the place of an older one.
        if Union in map(type, present) or len({tag for each in tags for tag in each}) > 1:
            return self._union(values, tags, label)
        return self._node(values, label)

    def _leaf(self, values: list[Any], label: str) -> Leaf | None:
        pairs = [(side, v) for side, v in zip(self.sides, values, strict=True) if v is not VOID]
        kind = leaves.common([leaves.type_of(value, side.stacked) for side, value in pairs])
        if kind is None or not all(leaves.holds(kind, value) for _, value in pairs):
            return None
        return self._slot(values, label, kind, all(leaves.is_on_host(value) for _, value in pairs))

    def _slot(self, values: list[Any], label: str, kind: Type, on_host: bool) -> Leaf:
        self.shape.append((label, kind, on_host))
        self.slots.append(Slot(label, values, kind, on_host))
        return Leaf(len(self.slots) - 1)

    def _tags(self, side: Any, value: Any) -> dict[int, Any]:
        """The options of a value, by a tag that is the same throughout the trace."""
        if value is VOID or type(value) is Union:
            return {} if value is VOID else value.options
        if numbers.is_number(value) or (type(value) is Column and value.python):
            return {NUMBER: value}
        kind = kind_of(value)
        key: Any = (type(value), value) if type(value) in (str, bytes) else id(value)
        if kind and not _has_identity(side, value):
            key = _key_orders(side, value)
        if leaves.is_leaf(value) or type(value) is Host or key == ():
            return {DATA: value}
        tags = current().tags
        return {tags.setdefault(key, (len(tags) + 2, value))[0]: value}

    def _union(self, values: list[Any], tags: list[dict[int, Any]], label: str) -> Form:
        every = sorted({tag for each in tags for tag in each})
        chosen = [
            v.tag if type(v) is Union else next(iter(t), VOID)
            for v, t in zip(values, tags, strict=True)
        ]
        data = [each[tag] for each in tags for tag in each if tag in (DATA, NUMBER)]
        if {DATA, NUMBER} <= set(every) and not any({DATA, NUMBER} <= each.keys() for each in tags):
            kind = all(map(leaves.is_leaf, data)) and leaves.common([*map(leaves.type_of, data)])
            if kind and all(leaves.holds(kind, value) for value in data):
                every.remove(NUMBER)
                tags = [
                    {DATA if tag == NUMBER else tag: v for tag, v in each.items()} for each in tags
                ]
        self.shape.append((label, every))
        self.widened |= len(every) > 1 and Union not in map(type, values)
        children = [(Const("tag"), self.form(chosen, f"{label} (which)"))]
        for tag in every:
            children.append((Const(tag), self.form([each.get(tag, VOID) for each in tags], label)))
        return Node(UNION, label, children)  # type: ignore[arg-type]

    def _node(self, values: list[Any], label: str) -> Form:
        present = [value for value in values if value is not VOID]
        kind = kind_of(present[0])
        if kind is None or any(
            kind_of(v) is not kind or kind.meta(v) != kind.meta(present[0]) for v in present
        ):
            raise Mismatch(label, values)
        key = tuple(map(id, values))
        if key not in self._nodes:
            node = self._nodes[key] = Node(kind, kind.meta(present[0]), [])
            self._sources += present
            for value in present:
                current().lists.look(value)
                self._uses[id(value)] = self._uses.get(id(value), 0) + 1
                if record := shadows.record_of(value):
                    record.count()
            each = [
                None if v is VOID else s.items(v, kind)
                for s, v in zip(self.sides, values, strict=True)
            ]
            slots = self._items(kind, each, label, values, 0)
            node.children = [(Const(key), form) for key, form in slots.items()]
            if kind.mutable:
                node.made = lambda new: self._made(new, values)
        return self._nodes[key]

    def _items(
        self, kind: Kind, each: list[Items | None], label: str, nodes: list[Any], base: int
    ) -> dict[Any, Form]:
        present = [items for items in each if items is not None]
        keys = list(present[0])
        if list in map(type, nodes) and len({_outline(items) for items in present}) > 1:
            return self._ragged(each, label, nodes, base)
        if kind is CELL:
            return {
                0: self._variable([VOID if i is None else i.get(0, UNBOUND) for i in each], label)
            }
        odd = [key for items in present for key in items if any(key not in i for i in present)]
        missing = VOID
        if isinstance(kind, kinds.Object):  # The order in which attributes were set is not kept.
            alike = not odd or all(hooks.is_hooked(type(n)) for n in nodes if n is not VOID)
            missing = UNBOUND
            for record in filter(None, map(shadows.record_of, nodes)):
                for key in odd:
                    record.lacks(key)
        else:
            alike = all(list(i) == keys for i in present) or all(map(_private.nnx_flags, present))
        if not alike and nodes[0] is not current().faults.payloads:
            if odd and not isinstance(kind, kinds.Sequence | kinds.Tuple):
                raise Mismatch(
                    kind.label(label, odd[0]),
                    [shadows.read(i.get(odd[0], UNBOUND)) for i in present],
                )
            shown = [
                kind.create(kind.meta(n), i) if kind.mutable else n
                for n, i in zip(nodes, each, strict=True)
                if i is not None
            ]
            if self.poison and not odd and nodes[0] is not nodes[-1]:  # It has no other way.
                current().learn(current().notes.needs, BY_ORDER)
            raise Mismatch(label, shown)
        self.shape.append((label, len(keys)))
        forms: dict[Any, Form] = {}
        for key in dict.fromkeys(key for items in present for key in items):
            values = [VOID if items is None else items.get(key, missing) for items in each]
            if (
                len(present) == len(each) > 1
                and all(value is values[0] for value in values)
                and type(values[0]) is Unread
            ):
                forms[key] = Const(values[0])
            else:
                forms[key] = self.form(values, kind.label(label, key))
        return forms

    def _variable(self, values: list[Any], label: str) -> Form:
        """A variable that cannot be merged does no harm until it is read."""
        marks = len(self.slots), len(self.shape), dict(self._nodes)
        try:
            return self.form(values, label)
        except Mismatch as mismatch:
            if self.poison is None or label.startswith("@"):
                raise
            del self.slots[marks[0] :], self.shape[marks[1] :]
            self._nodes = marks[2]
            self.shape.append((label, "conflict"))
            return Const(self.poison(mismatch))

    def _ragged(
        self, each: list[Items | None], label: str, nodes: list[Any], base: int
    ) -> dict[Any, Form]:
        """Lists of different lengths: what only one side has is there if that side was taken."""
        lists = [None if items is None else list(items.values()) for items in each]
        present = [entries for entries in lists if entries is not None]
        if self.site is not None or len(self.sides) != 2 or base > min(map(len, present)):
            raise Mismatch(label, present)
        while base < min(map(len, present)) and heap.same(*(entries[base] for entries in present)):
            base += 1
        forms = [
            self.form([entries[i] for entries in present], f"{label}[{i}]") for i in range(base)
        ]
        for side, entries in enumerate(present):
            for entry in entries[base:]:
                only = self.form([entry if i == side else VOID for i in range(2)], f"{label}[-1]")
                flag = self.form([i == side for i in range(2)], f"len({label})")
                forms.append(Node(MAYBE, Maybe, [(Const("entry"), only), (Const("flag"), flag)]))
        return dict(enumerate(forms))

    def _made(self, new: Any, values: list[Any]) -> None:
        """Mark a merged object that is not simply the new object of whichever side ran."""
        trace = current()
        trace.lists.with_runs.update(
            {id(new): new} if type(new) is list and {Run, Maybe} & {*map(type, new)} else {}
        )
        twins: list[Any] | None = []
        for side, value in [
            (self.sides[i], values[i]) for i in self.alive if values[i] is not VOID
        ]:
            earlier = trace.copies.get(id(value))
            if self._uses[id(value)] > 1 or (earlier and earlier.twins is None):
                twins = None
                break
            assert twins is not None
            twins += [value] if side.keeps(value) else earlier.twins if earlier else []
        if twins != []:
            trace.copies[id(new)] = heap.Copy(new, twins, self.site)
        for twin in twins or ():
            trace.copies[id(twin)] = heap.Copy(twin, [new], self.site)

    def sources(self) -> list[Any]:
        """The mutable objects that were taken apart."""
        return [node for node in self._sources if kind_of(node).mutable]  # type: ignore[union-attr]

    def changes(self, snapshot: heap.Snapshot, keys: Sequence[int]) -> None:
        """Merge the nodes of `snapshot` that some side has changed."""
        for key in keys:
            node, kind, label, _ = snapshot.saved[key]
            assert kind
            each = [side.items(node, kind) if side.reaches(node) else None for side in self.sides]
            base = len(snapshot.before(node)) if kind is LIST else 0
            self.shape.append(key)
            self.patches.append(
                (node, kind, self._items(kind, each, label, [node] * len(each), base))
            )

    def apply(self, values: Sequence[Any], count: int | None = None) -> dict[Node, Any]:
        """Write the merged state, or its first `count` nodes, with these values in its slots."""
        memo: dict[Node, Any] = {}
        for node, kind, forms in self.patches[:count]:
            items = {key: build(form, values, memo) for key, form in forms.items()}
            if kind is LIST and {Run, Maybe} & {*map(type, items.values())}:
                current().lists.with_runs[id(node)] = node
            kind.fill(node, {key: value for key, value in items.items() if value is not UNBOUND})
        return memo


def _outline(items: Items) -> tuple[Any, ...]:
    return tuple(
        v.length if type(v) is Run else type(v) is Maybe and "maybe" for v in items.values()
    )


def _has_identity(side: Any, value: Any) -> bool:
    """Whether it is an older thing that a path has to choose, and not to merge with others."""
    if kind_of(value) is kinds.FUNCTION:
        return bool(side.keeps(value))
    return bool(side.chooses and is_individual(value) and side.keeps(value))


def _key_orders(side: Any, value: Any) -> tuple[Any, ...]:
    """The keys of each dict in `value`, once that has to tell the options of a union apart."""
    if BY_ORDER not in current().notes.needs or not side.chooses:
        return ()
    orders, seen, pending = [], set(), [value]
    for node in map(shadows.read, pending):
        kind = kind_of(node)
        if kind and kind is not kinds.FUNCTION and not (id(node) in seen or is_individual(node)):
            seen.add(id(node))
            pending += (items := side.items(node, kind)).values()
            orders += [tuple(items)] if isinstance(kind, kinds.Mapping) else []
    return tuple(orders)


def is_individual(value: Any) -> bool:
    """The caller's changeable instances are. So is all that can change, if merging has failed."""
    kind = kind_of(value)
    if BY_IDENTITY in current().notes.needs:
        return bool(kind and kind.mutable)
    frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return isinstance(kind, kinds.Object) and not frozen and shadows.record_of(value) is not None


def _is_fresh_opaque(value: Any, pairs: list[tuple[Any, Any]]) -> bool:
    """A generator or the like that a region made may hold its tracers, out of our sight."""
    ours = type(value) in (Unread, Conflict, Host) or constants.is_value(value)
    return not ours and all(
        side.jaxpr is not None and value not in side.snapshot for side, _ in pairs
    )


def selected(test: Host, slot: Slot) -> Any:
    """The merged value of a slot that the host knows, under a test that the host knows."""
    values = slot.present
    if len(values) == 1:
        return values[0]
    if type(values[0]) is Column:
        data = tables.rebuilt(tables.SELECT, [test.expr, *(value.data for value in values)])
        return Column(data, values[0].python, values[0].depth)
    if len({tables.signature(host.sample(value)) for value in values}) > 1:
        what = f"`{slot.label}` changes its type with the index"
        current().decline(tables.innermost(test.expr), what)
    return host.compute(tables.SELECT, test, *values)
