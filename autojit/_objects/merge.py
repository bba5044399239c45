"""Merge the states that paths end in: one graphdef, and a slot for each leaf that differs."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from autojit._objects import adapters, constants, graph, memory, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import CELL, Adapter, Items
from autojit._objects.graphdefs import (
    MAYBE,
    UNION,
    Const,
    Graphdef,
    Leaf,
    Node,
    Origin,
    build,
    picked,
)
from autojit._objects.lengths import Lengths
from autojit._private import flax
from autojit._trace import index_tables, operator_names
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.notes import BY_DTYPE, BY_IDENTITY, BY_ORDER, SERIALS
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import (
    device,
    host,
    key_orders,
    leaf_types,
    numbers,
    protocol,
    stacked,
    varying,
    weak_types,
)
from autojit._values.deferred import Conflict, Unread
from autojit._values.host import NUMBERS, Host
from autojit._values.leaf_types import Type
from autojit._values.ndarrays import Buffer, NDArray, Viewing
from autojit._values.numbers import Number
from autojit._values.stacked import Column, Maybe, Run
from autojit._values.unions import DATA, Union


def name(label: str, otherwise: str = "The value") -> str:
    """What to call a value in a message. The user does not know our own variables."""
    return otherwise if label.startswith("@") or not label else f"`{label}`"


class Mismatch(Exception):
    """Raised where paths leave values that no one graphdef can hold."""

    def __init__(self, label: str, values: Sequence[Any]) -> None:
        self.name = name(label)
        self.descriptions = [describe(value) for value in values if value is not VOID]


def describe(value: Any) -> str:
    """The type and size of a value, in words for a message."""
    if value is UNBOUND or value is None:
        return "not set" if value is UNBOUND else "None"
    if type(value) is Maybe:
        return describe(value.entry)
    if type(value) is Union:
        return " or ".join(map(describe, value.options.values()))
    if type(value) is NDArray:
        return f"NumPy's {value.buffer.dtype}{list(value.view.shape)}"
    if varying.is_varying(value):
        return "an array whose size varies"
    if leaf_types.is_leaf(value):
        return str(leaf_types.type_of(value))
    if type(value) is dict:
        return f"a dict with the keys {key_orders.keys_of(value)!r:.80}"
    if isinstance(adapter := adapter_of(value), adapters.Object):
        names = key_orders.keys_of(adapter.items(value))
        return f"a {type(value).__name__} with the attributes {names!r:.80}"
    if type(value) in (list, collections.deque) and any(map(stacked.is_ragged, value)):
        return f"a {type(value).__name__} of traced length"
    size = f" of {len(value)}" if type(value) in (tuple, list, set, collections.deque) else ""
    return f"a {type(host.sample(value)).__name__}{size}"


@dataclasses.dataclass(eq=False)
class Slot:
    """A leaf that differs between the sides of a merge."""

    label: str
    values: list[Any]  # one for each side
    type: Type
    on_host: bool  # the host knows every side's value

    @property
    def present(self) -> list[Any]:
        """The values of the sides that can use this leaf."""
        return [value for value in self.values if value is not VOID]

    def carried(self, array: object) -> Any:
        """The leaf as an iteration finds it, which need not be within these values' bounds."""
        return self.type.wrap(array)

    def wrap(self, array: object) -> Any:
        """The merged leaf, given the array that holds it."""
        bounds = None
        if self.type.python is int and not self.type.depth:
            limits = [numbers.limits_of(value) for value in self.present]
            if all(limits):
                bounds = min(b[0] for b in limits if b), max(b[1] for b in limits if b)
        leaf = self.type.wrap(array, bounds)
        drifts = [value.drift if type(value) is Number else None for value in self.present]
        if type(leaf) is Number and all(d and d[0] == drifts[0][0] for d in drifts):  # type: ignore[index]
            leaf.drift = drifts[0][0], min(d[1] for d in drifts), max(d[2] for d in drifts)  # type: ignore[index]
        return leaf


class Merge:
    """The merge of the states that several sides end in.

    Each side says what a node holds there (`items`) and what outlives it (`keeps`).
    """

    def __init__(self, sides: Sequence[Any], site: object = None) -> None:
        self.sides, self.site = sides, site
        self.slots: list[Slot] = []
        self.patches: list[tuple[Any, Any, dict[Any, Graphdef]]] = []
        self.alive: Sequence[int] = range(len(sides))  # the sides that a built object may be from
        self.poison: Callable[[Mismatch], Conflict] | None = None
        self.by_dtype = False  # Arrays that no one type can hold become the options of a union.
        self.lengths = Lengths()  # how arrays of unlike lengths are merged
        self.shape: list[Any] = []  # all that was decided, to tell whether a loop has settled
        self.widened = False  # two plain values became a `Union`
        self.unions: list[list[int]] = []  # the tags of each `Union`
        self.taken_apart: list[Any] = []  # the objects that were merged slot by slot
        self.shared: set[int] = set()  # the ids of those that something else may also hold
        self._nodes: dict[tuple[int, ...], Node] = {}
        self._is_ragged = False
        self._uses: dict[int, int] = {}

    def form(self, values: Sequence[Any], label: str) -> Graphdef:
        """One graphdef for the value that each side has. Raises `Mismatch` if there is none."""
        values = [snapshots.settled(value) for value in values]
        pairs = [(side, v) for side, v in zip(self.sides, values, strict=True) if v is not VOID]
        first = pairs[0][1] if pairs else VOID
        if all(snapshots.same(first, v) and side.keeps(v) for side, v in pairs) or (
            all(snapshots.same(first, v) for _, v in pairs)
            and any(s.jaxpr is None for s, _ in pairs)
        ):
            if (
                adapter_of(first) is None
                and not leaf_types.is_leaf(first)
                and _is_fresh_opaque(first, pairs)
            ):
                raise Mismatch(label, values)
            for _, value in pairs:
                constants.conflate(first, value)
            return Const(first)
        values = [
            v.given(side.facts) if type(v) is Union else shadows.read(v)
            for side, v in zip(self.sides, values, strict=True)
        ]
        present = [value for value in values if value is not VOID]
        if any(v is not w for (_, v), w in zip(pairs, present, strict=True)):
            return self.form(values, label)
        if conflict := next((value for value in present if type(value) is Conflict), None):
            return Const(conflict)
        if self.site is not None and (moved := memory.with_one_move(values)):
            return self.form(moved, label)
        avals = [aval for value in present if varying.is_jax(value) and (aval := _aval(value))]
        if len(avals) == len(present) and weak_types.differ(avals):
            options = [{} if v is VOID else {_tag_of_array(v): v} for v in values]
            return self._union(values, options, label)
        if (resized := self.lengths.form(self, values, label)) is not None:
            return resized
        alike = (
            all(map(leaf_types.is_leaf, present))
            and len({*map(leaf_types.python_type, present)}) == 1
        )
        if alike and (leaf := self._leaf(values, label)):
            return leaf
        if all(type(host.sample(value)) is str for value in present) and Host in map(type, present):
            if not any(side.facts for side in self.sides):  # The host knows which side it is.
                return self.slot(values, label, Type(None, str), True)
            return self._union(values, [*map(_tags_of_text, values)], label)
        if (key := self._leaf_key(present)) is not None:
            options = [{} if v is VOID else {key(v): v} for v in values]
            return self._union(values, options, label)
        tags = [self._tags(side, value) for side, value in zip(self.sides, values, strict=True)]
        tags = _by_type(values, tags)
        if all(map(adapter_of, present)) and Union not in map(type, present):
            if {DATA} in map(set, tags) and not any(map(_variant, present)) or self._renews(pairs):
                return self._node(values, label)  # A new object takes the place of an older one.
        if Union in map(type, present) or len({tag for each in tags for tag in each}) > 1:
            return self._union(values, tags, label)
        return self._node(values, label)

    def _leaf_key(self, values: list[Any]) -> Callable[[Any], int] | None:
        """The tags that part arrays of unlike types into the options of a union, if they may be."""
        avals = [_aval(x) if varying.is_jax(x) else None for x in values]
        if all(avals) and len({aval.dtype for aval in avals if aval}) > 1:
            current().flow.forgone.add(BY_DTYPE)
            if self.by_dtype or BY_DTYPE in current().notes.needs:
                return _tag_of_array
        classes = {*map(leaf_types.python_type, values)}
        if (
            len(classes) > 1
            and classes.isdisjoint(NUMBERS)
            and all(map(leaf_types.is_leaf, values))
        ):
            return lambda v: tag_of(cls, None) if (cls := leaf_types.python_type(v)) else DATA
        return None

    @staticmethod
    def has_identity(side: snapshots.Side, value: object) -> bool:
        """Whether `value` is an older object, which a path chooses and does not merge."""
        if adapter_of(value) is adapters.FUNCTION:
            return bool(side.keeps(value))
        return bool(side.chooses and is_individual(value) and side.keeps(value))

    def _renews(self, pairs: list[tuple[Any, Any]]) -> bool:
        """Whether these objects are of one variant, and a loop has made one of them."""
        variants = {_variant(value) for _, value in pairs}
        is_new = not all(self.has_identity(side, value) for side, value in pairs)
        return self.site is not None and is_new and len(variants) == 1 and None not in variants

    def _leaf(self, values: list[Any], label: str, may_stay: bool = True) -> Leaf | None:
        """A slot for these leaves, which stays on the host if they all are there and it may."""
        if (leaf_type := self._common(values)) is None:
            return None
        on_host = all(leaf_types.is_on_host(value) for value in values if value is not VOID)
        return self.slot(values, label, leaf_type, may_stay and on_host)

    def _common(self, values: list[Any]) -> Type | None:
        pairs = [(side, v) for side, v in zip(self.sides, values, strict=True) if v is not VOID]
        if not all(leaf_types.is_leaf(value) for _, value in pairs):
            return None
        types = [leaf_types.type_of(value, side.stacked) for side, value in pairs]
        if weak_types.differ(avals := [each.aval for each in types if each.python is None]):
            return None
        weak_types.note_merged(avals)
        leaf_type = leaf_types.common(types)
        return (
            leaf_type
            if leaf_type and all(leaf_types.holds(leaf_type, value) for _, value in pairs)
            else None
        )

    def slot(self, values: list[Any], label: str, leaf_type: Type, on_host: bool) -> Leaf:
        """A new slot for these leaves."""
        is_number = (leaf_type.is_number or on_host) and (
            on_host or not leaf_type.depth
        )  # Its width is the loop's concern.
        self.shape.append((label, leaf_type.python if is_number else leaf_type, on_host))
        self.slots.append(Slot(label, values, leaf_type, on_host))
        return Leaf(len(self.slots) - 1)

    def _tags(self, side: Any, value: object) -> dict[int, Any]:
        """The options of a value, by a tag that is the same throughout the trace."""
        if value is VOID or type(value) is Union:
            return {} if value is VOID else value.options
        if (number := leaf_types.python_type(value)) in NUMBERS:
            return {NUMBERS.index(number): value}
        adapter = adapter_of(value)
        key: Any = (type(value), value) if type(value) in (str, bytes) else id(value)
        if adapter and not self.has_identity(side, value):
            key = adapter.variant(value) or _key_orders(side, value)
        if leaf_types.is_leaf(value) or type(value) is Host or key == ():
            return {DATA: value}
        return {tag_of(key, value): value}

    def _union(self, values: list[Any], tags: list[dict[int, Any]], label: str) -> Graphdef:
        every = sorted({tag for each in tags for tag in each})
        chosen = [
            v.tag if type(v) is Union else next(iter(t), VOID)
            for v, t in zip(values, tags, strict=True)
        ]
        numeric = [tag for tag in every if tag <= DATA]
        covers = [*map(_widest, values, tags)]
        cover = numeric[-1] if numeric[1:] and self._common(covers) else None
        # A loop carries a number that turns into an array, and runs no first iteration for it.
        carries = cover == every[-1] and not all(
            leaf_types.is_on_host(v) for v in covers if v is not VOID
        )
        self.shape.append((label, every, cover))
        self.unions.append(every)
        self.widened |= len(every) > 1 and Union not in map(type, values) and not carries
        varies = (
            carries and self.site is not None and len({id(t) for t in chosen if t is not VOID}) > 1
        )
        which = varies and self._leaf(chosen, f"{label} (which)", may_stay=False)
        children = [(Const("tag"), which or self.form(chosen, f"{label} (which)"))]
        for tag in every:
            options = covers if tag == cover else [each.get(tag, VOID) for each in tags]
            python_types = {
                leaf_types.python_type(option) for option in options if option is not VOID
            }
            form = len(python_types) > 1 and self._leaf(options, label, may_stay=False)
            children.append((Const(tag), form or self.form(options, label)))
        return Node(UNION, (label, cover), children)  # type: ignore[arg-type]

    def _node(self, values: list[Any], label: str) -> Graphdef:
        present = [value for value in values if value is not VOID]
        adapter = adapter_of(present[0])
        if adapter is None or any(
            adapter_of(v) is not adapter or adapter.meta(v) != adapter.meta(present[0])
            for v in present
        ):
            raise Mismatch(label, values)
        key = tuple(map(id, values))
        if key not in self._nodes:
            node = self._nodes[key] = Node(adapter, adapter.meta(present[0]), [])
            self.taken_apart += present
            for value in present:
                current().lists.look(value)
                if record := shadows.record_of(value):
                    record.count()
            each = [
                None if v is VOID else s.items(v, adapter)
                for s, v in zip(self.sides, values, strict=True)
            ]
            slots = self._items(adapter, each, label, values, 0)
            node.children = [(Const(key), form) for key, form in slots.items()]
            if adapter.mutable:
                self.note_copy(node, values)
                self._nodes[key] = self.with_origin(node, values, label)
            elif type(present[0]) is Run:
                node.made = lambda new: self._keep_shared(new, values)
        return self._nodes[key]

    def note_copy(self, node: Node, values: list[Any]) -> None:
        """Note that the mutable object which `node` builds is a copy of one of these."""
        for value in (value for value in values if value is not VOID):
            self._uses[id(value)] = self._uses.get(id(value), 0) + 1
        # A loop has not settled until a pass has begun with what the last one has appended.
        copies = filter(None, map(current().objects.copies.get, map(id, values)))
        self.shape.append(any(copy.has_hidden for copy in copies))
        node.made = lambda new: self._made(new, values)

    def with_origin(self, node: Node, values: list[Any], label: str) -> Node:
        """Note which object a merged one is, so that the caller can be given that."""
        is_loop = self.site is not None and self.sides[0].chooses  # Its pass has numbered the rest.
        pairs = ((side, v) for side, v in zip(self.sides, values, strict=True) if v is not VOID)
        assign_serials(value for side, value in pairs if not is_loop or side.predates(value))
        origins = [*map(_origin, self.sides, values)]
        options = {tag: each for origin in origins for tag, each in origin.options.items()}
        if not (options or SERIALS in current().notes.needs):
            return node
        self.shape.append((label, sorted(options)))
        serial = []
        for parts in itertools.zip_longest(*(each.serial for each in origins), fillvalue=0):
            parts = [v if v is VOID else part for v, part in zip(values, parts, strict=True)]
            leaf = self._leaf(parts, f"{label} (origin)", may_stay=not self.sides[0].chooses)
            if leaf is None:  # Only one of two runs has a serial in each row.
                raise Mismatch(label, values)
            serial.append(leaf)
        return picked(node, serial, options)

    def _items(
        self, adapter: Adapter, each: list[Items | None], label: str, nodes: list[Any], base: int
    ) -> dict[Any, Graphdef]:
        has_turns = any(items and key_orders.SLOT in items for items in each)
        if has_turns := has_turns or self._orders_differ(adapter, each, nodes):
            each = _with_turns(each)
        present = [items for items in each if items is not None]
        keys = list(present[0])
        if any(map(_may_be_ragged, nodes)) and len({outline_of(x.values()) for x in present}) > 1:
            return self._ragged(each, label, nodes, base)
        if adapter is CELL:
            return {
                0: self._variable([VOID if i is None else i.get(0, UNBOUND) for i in each], label)
            }
        odd = [key for items in present for key in items if any(key not in i for i in present)]
        if odd or has_turns or isinstance(adapter, adapters.Set):
            current().flow.hostable |= {*map(snapshots.source_of, nodes)}
        missing = VOID
        if isinstance(adapter, adapters.Object):
            cls = next(type(node) for node in nodes if node is not VOID)
            alike, missing = not odd or shadows.may_lack_attributes(cls), UNBOUND
            if adapter.is_reordered:
                keys = [*present[-1]]
            else:
                keys = _in_one_order(present)
                alike &= has_turns or _keep_order(present, keys)
            for record in filter(None, map(shadows.record_of, nodes)):
                for key in odd:
                    record.lacks(key)
        elif odd and self._may_lack_keys(nodes):
            keys, missing = _in_one_order(present), UNBOUND
            alike = has_turns or _keep_order(present, keys)
            for record in filter(None, map(shadows.record_of, nodes)):
                record.count()
        else:
            alike = all(list(i) == keys for i in present) or all(map(flax.nnx_flags, present))
            alike |= has_turns and not odd
        if isinstance(adapter, adapters.Mapping) and _respell_keys(present):
            raise Mismatch(label, nodes)
        if not alike and nodes[0] is not current().faults.payloads:
            if odd and not isinstance(adapter, adapters.Sequence | adapters.Tuple):
                raise Mismatch(
                    adapter.label(label, odd[0]),
                    [shadows.read(i.get(odd[0], UNBOUND)) for i in present],
                )
            shown = [
                adapter.create(adapter.meta(n), i) if adapter.mutable else n
                for n, i in zip(nodes, each, strict=True)
                if i is not None
            ]
            if self.poison and not odd and nodes[0] is not nodes[-1]:  # It has no other way.
                current().learn(current().notes.needs, BY_ORDER)
            raise Mismatch(label, shown)
        self.shape.append((label, len(keys)))
        forms: dict[Any, Graphdef] = {}
        for key in dict.fromkeys([*keys, *(key for items in present for key in items)]):
            values = [VOID if items is None else items.get(key, missing) for items in each]
            same = len(present) == len(each) > 1 and all(value is values[0] for value in values)
            if same and (type(values[0]) is Unread or self._is_old(values[0])):
                forms[key] = Const(values[0])
            else:
                forms[key] = self.form(values, adapter.label(label, key))
        return forms

    def _orders_differ(self, adapter: Adapter, each: list[Items | None], nodes: list[Any]) -> bool:
        """Whether a branch's sides leave the attributes of a user's object in unlike orders."""
        if not isinstance(adapter, adapters.Object) or adapter.is_reordered or self.site:
            return False
        cls, present = next(type(x) for x in nodes if x is not VOID), [*filter(None, each)]
        return shadows.may_lack_attributes(cls) and not _keep_order(
            present, _in_one_order(present or [{}])
        )

    def _may_lack_keys(self, nodes: list[Any]) -> bool:
        """Whether these are plain dicts, whose keys a branch may leave maybe unset."""
        nodes = [node for node in nodes if node is not VOID]
        records = filter(None, map(shadows.record_of, nodes))
        is_plain = type(nodes[0]) in adapters.TRACED_KEYS and not any(x.private for x in records)
        is_branch = self.site is None and self.sides[0].chooses
        return is_plain and is_branch and nodes[0] is not current().faults.payloads

    def _is_old(self, value: object) -> bool:
        is_saved = all(side.jaxpr is None or value in side.snapshot for side in self.sides)
        return is_saved and all(side.keeps(value) for side in self.sides)

    def _variable(self, values: list[Any], label: str) -> Graphdef:
        """The graphdef of a variable, or a `Conflict`, which does no harm until it is read."""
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
    ) -> dict[Any, Graphdef]:
        """Merge lists of different lengths. What only one side has becomes a `Maybe`."""
        lists = [None if items is None else list(items.values()) for items in each]
        present = [entries for entries in lists if entries is not None]
        if self.site is not None or len(self.sides) != 2:
            raise Mismatch(label, present)
        pairs, self._is_ragged = enumerate(zip(*present, strict=False)), True
        unlike = (at for at, (a, b) in pairs if {type(a), type(b)} & {Run, Maybe} and a is not b)
        base = min(base, *map(len, present), next(unlike, base))
        while base < min(map(len, present)) and snapshots.same(
            *(entries[base] for entries in present)
        ):
            base += 1
        forms = [
            self.form([entries[i] for entries in present], f"{label}[{i}]") for i in range(base)
        ]
        for side, entries in enumerate(present):
            for entry in entries[base:]:
                only = self.form([entry if i == side else VOID for i in range(2)], f"{label}[-1]")
                flag = self.form([i == side for i in range(2)], f"len({label})")
                forms.append(Node(MAYBE, Maybe, [(Const("entry"), only), (Const("flag"), flag)]))
        limits = (node.maxlen for node in nodes if type(node) is collections.deque)
        if any(limit is not None and len(forms) > limit for limit in limits):
            raise Mismatch(label, present)  # The deque would drop some of these entries.
        return dict(enumerate(forms))

    def _keep_shared(self, new: object, values: list[Any]) -> None:
        """Have the items of a run go on sharing an object, now that it has been merged."""
        kept = current().lists.kept
        alive = [values[i] for i in self.alive if values[i] is not VOID]
        if alive and all(id(value) in kept for value in alive):
            kept[id(new)] = new

    def _made(self, new: Any, values: list[Any]) -> None:
        """Mark a merged object that is not simply the new object of whichever side ran."""
        trace = current()
        trace.objects.families.add(new, [value for value in values if value is not VOID])
        # Some twins are hidden if it has copies besides this one.
        twins, hidden = list[Any](), not self.shared.isdisjoint(map(id, values))
        for side, value in (
            (self.sides[i], values[i]) for i in self.alive if values[i] is not VOID
        ):
            earlier = trace.objects.copies.get(id(value))
            if type(value) is Buffer and len(value.aliases) > 1:
                value.join(new)
                new.viewing = Viewing(new.viewing.sources | value.viewing.sources)
            hidden |= self._uses[id(value)] > 1 or bool(earlier and earlier.has_hidden)
            others = [*earlier.twins] if earlier else []
            twins += [value] * side.keeps(value) + others
        self._keep_shared(new, values)
        twins = [*{id(twin): twin for twin in twins}.values()]
        if twins or hidden:
            trace.objects.copies[id(new)] = snapshots.Copy(new, self.site, twins, hidden)
        for twin in twins:
            known = trace.objects.copies.get(id(twin), snapshots.Copy(twin, self.site))
            trace.objects.copies[id(twin)] = known._replace(
                site=self.site, twins=[*known.twins, new]
            )

    @property
    def is_intricate(self) -> bool:
        """Whether the result is more than new leaves in the same objects."""
        return bool(self.unions or self.taken_apart or self._is_ragged)

    def is_repeated(self, source: object) -> bool:
        """Whether more than one of the merged objects is a copy of `source`."""
        return self._uses.get(id(source), 0) > 1

    def changes(self, snapshot: snapshots.Snapshot, keys: Sequence[int]) -> None:
        """Merge the nodes of `snapshot` that some side has changed."""
        for key in keys:
            node, adapter, label, _ = snapshot.saved[key]
            assert adapter
            each = [
                side.items(node, adapter) if side.reaches(node) else None for side in self.sides
            ]
            base = len(snapshot.before(node)) if _may_be_ragged(node) else 0
            self.shape.append(key)
            self.patches.append(
                (node, adapter, self._items(adapter, each, label, [node] * len(each), base))
            )

    def apply(self, values: Sequence[Any], count: int | None = None) -> dict[Node, Any]:
        """Write the merged state, or its first `count` nodes, with these values in its slots."""
        memo: dict[Node, Any] = {}
        for node, adapter, forms in self.patches[:count]:
            items = {key: build(form, values, memo) for key, form in forms.items()}
            adapter.fill(node, {key: value for key, value in items.items() if value is not UNBOUND})
        return memo


def _in_one_order(sides: Sequence[Items]) -> list[Any]:
    """All the keys, with each new one as late as the order of its own side allows."""
    keys = [*sides[0]]
    for items in sides[1:]:
        at = len(keys)
        for key in reversed(items):
            at = keys.index(key) if key in sides[0] else at
            keys[at:at] = [] if key in keys else [key]
    return keys


def _respell_keys(sides: Sequence[Items]) -> bool:
    """Whether the sides have keys that are equal and not the same, as 1 and True are."""
    spelled = {key: key for key in sides[0] if type(key) is not str}
    pairs = ((key, spelled[key]) for items in sides[1:] for key in items if key in spelled)
    return any(constants.is_constant(a) and not snapshots.same(a, b) for a, b in pairs)


def _keep_order(sides: Sequence[Items], keys: list[Any]) -> bool:
    """Whether each side has its own keys in the order of `keys`."""
    return all([key for key in keys if key in items] == [*items] for items in sides)


def _with_turns(sides: Sequence[Items | None]) -> list[Items | None]:
    """The slots of dicts, each of which ends in the turns of all the keys that any of them has."""
    rests = [x and {k: v for k, v in x.items() if k is not key_orders.SLOT} for x in sides]
    keys = _in_one_order([rest for rest in rests if rest is not None])
    return [
        None if rest is None else rest | {key_orders.SLOT: key_orders.completed(items or {}, keys)}
        for items, rest in zip(sides, rests, strict=True)
    ]


def tag_of(key: object, value: object) -> int:
    """A number for `key` that is the same throughout the trace, which keeps `value` alive."""
    tags = current().objects.tags
    return tags.setdefault(key, (DATA + 1 + len(tags), value))[0]


def _tags_of_text(text: Any) -> dict[int, Any]:
    """Text that may change between calls, as an option that no other text shares."""
    key = text.expr if type(text) is Host else (str, text)
    return {} if text is VOID else {tag_of(key, text): text}


def _aval(array: Any) -> Any:
    """The type of a JAX array. One of varying size has none while it stands for a run's rows."""
    return jax.typeof(array) if is_array(array) else array.aval


def _tag_of_array(array: Any) -> int:
    return tag_of(weak_types.kind(_aval(array)), None)


def assign_serials(nodes: Iterable[object]) -> None:
    """Give a serial to each object that the call has made and that has none, if any are needed."""
    trace = current()
    if SERIALS not in trace.notes.needs:
        return
    loops = [each for each in trace.scope.snapshots if each.index is not None]
    for node in nodes:
        if not (
            id(node) in trace.objects.origins or snapshots.is_callers(node) or is_stacked(node)
        ):
            turns = (Number(x.index, int, device.int_range()) for x in loops if node not in x)
            trace.objects.origins[id(node)] = Origin(node, (-tag_of(id(node), node), *turns), {})


def is_stacked(node: object) -> bool:
    """Whether `node` is a part of a run's item, and so stands for one object in each row."""

    def parts(value: object) -> Iterable[object]:
        adapter = None if type(value) in (Column, Run) else adapter_of(value)
        return adapter.items(value).values() if adapter else ()

    return Column in map(type, graph.walk([node], parts))


def _origin(side: snapshots.Side, value: object) -> Origin:
    """The origin of one side's value, with only the options that outlast the side."""
    origin: Origin | None = current().objects.origins.get(id(value))
    if origin:
        options = origin.options.items()
        return origin._replace(options={tag: each for tag, each in options if side.outlasts(each)})
    if value is VOID or not side.predates(value):
        return Origin(value, (0,), {})
    tag = tag_of(id(value), value)
    return Origin(value, (tag,), {tag: value})


def _variant(value: object) -> object:
    return adapter_of(value).variant(value)  # type: ignore[union-attr]


def _by_type(values: list[Any], tags: list[dict[int, Any]]) -> list[dict[int, Any]]:
    """The tags, with that of its type for a leaf that meets a union whose leaves have theirs.

    As one more option it would nest a union in each pass of a loop, which would never settle.
    """
    options = (each for options in tags for tag, each in options.items() if tag > DATA)
    kinds = {leaf_types.python_type(each) is None for each in options if leaf_types.is_leaf(each)}

    def typed(value: Any) -> dict[int, Any] | None:
        if not (kinds and leaf_types.is_leaf(value)) or numbers.is_number(value):
            return None
        aval, cls, _ = leaf_types.type_of(value)
        is_typed = (cls is None) in kinds and cls not in NUMBERS
        return {tag_of(cls or weak_types.kind(aval), None): value} if is_typed else None

    return [typed(value) or own for value, own in zip(values, tags, strict=True)]


def _widest(value: Any, options: dict[int, Any]) -> Any:
    """The option that holds a value wherever it is a number or data: VOID if never, or None."""
    numeric = [tag for tag in options if tag <= DATA]
    if len(numeric) < 2:
        return options[numeric[0]] if numeric else VOID
    return None if value.cover is None else options[value.cover]


def _may_be_ragged(node: object) -> bool:
    return type(node) in (list, collections.deque)


def outline_of(entries: Iterable[object]) -> tuple[object, ...]:
    """What is equal for two lists that merge entry by entry."""

    def varying_parts(item: Any) -> object:
        if varying.is_varying(item):  # Its start may be a constant on one side alone.
            return tuple(map(varying_parts, item.spans))
        if type(item) is Union:
            return tuple(map(varying_parts, filter(varying.is_varying, item.options.values())))
        is_tuple = issubclass(type(item), tuple)
        return tuple(map(varying_parts, item)) if is_tuple else type(item) is Column

    def of(entry: object) -> object:
        if type(entry) is Run:
            return entry.length, bool(entry.span), entry.mask is None, varying_parts(entry.item)
        return type(entry) is Maybe and (of(entry.entry),)

    return tuple(map(of, entries))


def _key_orders(side: snapshots.Side, value: object) -> tuple[Any, ...]:
    """The keys of each dict in `value`, once that has to tell the options of a union apart."""
    if BY_ORDER not in current().notes.needs or not side.chooses:
        return ()
    orders = []

    def parts(node: object) -> list[Any]:
        adapter = adapter_of(node)
        if adapter is None or adapter is adapters.FUNCTION or is_individual(node):
            return []
        items = side.items(node, adapter)
        has_order = isinstance(adapter, adapters.Mapping | adapters.Object)
        orders.extend([tuple(items)] if has_order else [])
        return [*map(shadows.read, items.values())]

    collections.deque(graph.walk([shadows.read(value)], parts), maxlen=0)
    return tuple(orders)


def is_individual(value: object) -> bool:
    """Whether a branch must choose `value` by identity. A merged copy would lose later writes.

    That holds for the caller's mutable instances, and for all mutables once merging has failed.
    """
    adapter = adapter_of(value)
    if BY_IDENTITY in current().notes.needs:
        return bool(adapter and (adapter.mutable or adapter is memory.ARRAY))
    frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return (
        isinstance(adapter, adapters.Object) and not frozen and shadows.record_of(value) is not None
    )


def _is_fresh_opaque(value: object, pairs: list[tuple[Any, Any]]) -> bool:
    """Whether `value` is a generator or the like that a region made, and may hide tracers."""
    ours = protocol.is_stand_in(value) or constants.is_value(value)
    return not ours and all(
        side.jaxpr is not None and value not in side.snapshot for side, _ in pairs
    )


def selected(test: Host, slot: Slot) -> Any:
    """The merged value of a slot that the host knows, under a test that the host knows."""
    values = slot.present
    if len(values) == 1:
        return values[0]
    if type(values[0]) is Column:
        data = index_tables.rebuilt(
            operator_names.SELECT, [test.expr, *(value.data for value in values)]
        )
        return Column(data, values[0].python, values[0].depth)
    if len({index_tables.signature(host.sample(value)) for value in values}) > 1:
        what = f"`{slot.label}` changes its type with the index"
        current().decline(index_tables.innermost(test.expr), what)
    return host.compute(operator_names.SELECT, test, *values)
