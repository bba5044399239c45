"""Find what a region changes by running it: save all that it can reach, compare, and restore."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from autojit._context import ownership
from autojit._ir import costs, jaxprs
from autojit._state import constants, device, families, host, kinds, namespaces, runs, shadows
from autojit._state.families import kind_of
from autojit._state.forms import Outline
from autojit._state.host import Host
from autojit._state.kinds import CELL, Items, Kind
from autojit._state.numbers import Number
from autojit._state.standins import Column, Unread
from autojit._state.trace import BY_IDENTITY, UNBOUND, current, is_array, is_tracer

_PLAIN = {type(None), bool, int, float, complex, str, Unread, Host, Number}


def settled(value: Any) -> Any:
    """What a stand-in has turned out to be, without reading anything new."""
    if type(value) is Unread and value.loaded is not UNBOUND:
        value = value.loaded
    if type(value) is Host and value.expr.pinned:
        return value.expr.value
    return value


def same(left: Any, right: Any) -> bool:
    left, right = settled(left), settled(right)
    if left is right:
        return True
    if type(left) is Host or type(right) is Host:
        one, other = (left, right) if type(left) is Host else (right, left)
        if type(other) is Host:
            return bool(other.expr is one.expr)
        return (
            type(one.expr.value) is np.ndarray and current().converted.get(one.expr, one) is other
        )
    if type(left) is not type(right):
        return False
    if issubclass(type(left), tuple):
        return tuple.__len__(left) == tuple.__len__(right) and all(map(same, left, right))
    simple = type(left) in (int, float, complex, str, range) or issubclass(type(left), np.generic)
    by_value = families.kind_of(left) is None and constants.compares_by_value(type(left))
    return (
        simple or (by_value and type(left) not in _PLAIN and constants.is_value(left))
    ) and host.same_value(left, right)


def same_items(left: Items, right: Items) -> bool:
    if len(left) != len(right) or any(
        a is not b and a != b for a, b in zip(left, right, strict=True)
    ):
        return False
    return all(a is b or same(a, b) for a, b in zip(left.values(), right.values(), strict=True))


def has_changed(node: Any, before: Items, now: Items) -> bool:
    if same_items(before, now):
        return False
    record, old, new = shadows.record_of(node), settled(before.get(0)), now.get(0)
    # A library that turns its own 10 into 10.0 at each call has changed nothing.
    return not (record and record.foreign and {type(old), type(new)} == {int, float} and old == new)


def contents(node: Any, kind: Kind, items: Items | None = None) -> Items:
    """The slots of a node, with the runs that were taken apart since shown as their items."""
    items = kind.items(node) if items is None else items
    return (
        dict(enumerate(runs.flat(items.values())))
        if id(node) in current().lists.with_runs
        else items
    )


class Saved(NamedTuple):
    node: Any
    kind: Kind | None
    label: str
    items: Items


class Snapshot:
    """Every object that existed when a region began, and that it could reach."""

    def __init__(self, roots: Iterable[Any], loop: Any = None, axis: Any = None) -> None:
        trace = current()
        self.loop = loop  # the loop that would give way, if the region is only an optimisation
        self.axis = axis  # the loop whose body it is
        self.saved: dict[int, Saved] = {}
        self.add(
            [
                (root, "")
                for root in (
                    *roots,
                    trace.loop and trace.loop.body,
                    *trace.faults.cleanups,
                    trace.faults.first,
                    trace.faults.payloads,
                )
            ]
        )
        for record in list(trace.records.values()):
            self.add([(record.shadow, record.path.label), (record.added, record.path.label)])
        for cls in (cls for cls, hooked in trace.classes.items() if not hooked):
            self.keep(cls, None, cls.__name__, {})  # The traced code has defined it.
            self.add([(value, cls.__name__) for value in vars(cls).values()])

    def keep(self, node: Any, kind: Kind | None, label: str, items: Items) -> None:
        self.saved[id(node)] = Saved(node, kind, label, items)

    def add(self, pending: list[tuple[Any, str]]) -> None:
        records = current().records
        for node, label in pending:
            if id(node) in self.saved:
                continue
            kind = kind_of(node)
            if kind is None:
                if type(node) is np.ndarray:
                    self.keep(node, None, label, {})
                    pending += [(node.base, label)]
                elif not is_array(node) and not constants.is_value(node):
                    self.keep(node, None, label, {})
                continue
            items = kind.items(node)
            label = records[id(node)].path.label if id(node) in records else label
            self.keep(node, kind, label, items)
            if isinstance(kind, kinds.Object) and id(node) not in records:
                kind.admit(node, node)
            pending += [(key, label) for key in items if type(key) not in _PLAIN]
            for key, child in items.items():
                if type(child) in _PLAIN or id(child) in self.saved or is_array(child):
                    continue
                if type(key) is str and key in namespaces.FIXED:  # They lead to the import system.
                    self.keep(child, None, key, {})
                else:
                    pending.append((child, kind.label(label, key)))

    def __contains__(self, node: Any) -> bool:
        return id(node) in self.saved

    def before(self, node: Any) -> Items:
        saved = self.saved[id(node)]
        assert saved.kind
        return contents(node, saved.kind, saved.items)

    def changes(self) -> dict[int, Items]:
        """What the changed nodes hold now."""
        found = {}
        for key, (node, kind, _, _) in list(self.saved.items()):
            if isinstance(kind, kinds.Mutable):
                if has_changed(node, self.before(node), now := contents(node, kind)):
                    found[key] = now
        return found

    def rewind(self) -> dict[int, Items]:
        """Undo every change, and return what the changed nodes held."""
        changes = self.changes()
        for node, kind, _, _ in map(self.saved.__getitem__, changes):
            assert isinstance(kind, kinds.Mutable)
            kind.fill(node, self.before(node))
        return changes


def in_reach() -> Snapshot:
    """All that the user's running functions can reach."""
    return Snapshot(value for frame in ownership.user_frames() for value in frame.f_locals.values())


class Side:
    """One trace of a region, undone: its jaxpr, and the state that it ended in.

    With no `run`, it is the state as it stands.
    """

    stacked, chooses = False, True

    def __init__(
        self, snapshot: Snapshot, run: Callable[..., Any] | None = None, avals: Sequence[Any] = ()
    ) -> None:
        self.snapshot, self.changes = snapshot, dict[int, Items]()
        self.result: Any = None
        self.outputs: dict[int, tuple[int, Any]] = {}  # the position of each tracer, by its id
        self.jaxpr: Any = None
        self.raised = False  # it ends in an exception, so that only its faults matter
        self.skipped: set[int] = set()  # nodes whose contents here nothing will read
        if run:
            self.jaxpr = jaxprs.trace(lambda *args: self._traced(run, args), avals)
            made = jaxprs.own_outputs(self.jaxpr)
            self.outputs = {key: at for key, at in self.outputs.items() if made[at[0]]}

    def _traced(self, run: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
        trace = current()
        if len(trace.snapshots) >= costs.REGION_DEPTH:
            what = f"Traced branches and loops are nested {costs.REGION_DEPTH} deep here."
            trace.refuse("traced-recursion", what)
        trace.snapshots.append(self.snapshot)
        trace.stamps.append(core.get_opaque_trace_state())
        conditions, masks = len(trace.conditions), len(trace.masks)
        try:
            self.result = run(*args)
            trace.check()
        finally:
            del trace.snapshots[-1], trace.stamps[-1], trace.conditions[conditions:]
            del trace.masks[masks:]
            self.changes = self.snapshot.rewind()
        walk = Outline(lambda v: type(v) in (Number, Column) or is_tracer(v) or v in self.snapshot)
        for value in (self.result, *(v for items in self.changes.values() for v in items.values())):
            walk(value)
        for leaf in walk.leaves:
            if is_tracer(tracer := _tracer(leaf)):
                self.outputs.setdefault(id(tracer), (len(self.outputs), tracer))
        return [tracer for _, tracer in self.outputs.values()]

    def items(self, node: Any, kind: Kind) -> Items:
        return contents(node, kind, self.changes.get(id(node)))

    def reaches(self, node: Any) -> bool:
        faulty = node is current().faults.first or node is current().faults.payloads
        return id(node) not in self.skipped and (faulty or not self.raised)

    def keeps(self, value: Any) -> bool:
        """Whether `value` means the same outside the region as it did at its end."""
        if self.jaxpr is None or value in self.snapshot:
            return True
        if type(value) is Host or (type(value) is Column and not is_array(value.data)):
            expr = value.expr if type(value) is Host else value.data
            return self.snapshot.axis not in getattr(expr, "axes", ())
        return kind_of(value) is None and id(_tracer(value)) not in self.outputs

    def fetch(self, value: Any, outputs: Sequence[Any]) -> Any:
        """The array for one of this side's leaves, given what its jaxpr has evaluated to."""
        tracer = _tracer(value)
        if id(tracer) in self.outputs:
            return outputs[self.outputs[id(tracer)][0]]
        return runs.on_device(value) if type(value) is Column else device.to_device(tracer)


def _tracer(leaf: Any) -> Any:
    return leaf.tracer if type(leaf) is Number else leaf.data if type(leaf) is Column else leaf


def held(cell: Any) -> Any:
    return CELL.items(cell).get(0, UNBOUND)


def hold(cell: Any, value: Any) -> None:
    CELL.fill(cell, {} if value is UNBOUND else {0: value})


class Copy(NamedTuple):
    """An object that is, or on some path is not, the same as its twins."""

    node: Any
    twins: list[Any] | None  # None if they are out of sight, in a stacked list
    site: Any  # the rolled loop that is the cause, if one is


def will_change(node: Any, does: str = "changes") -> None:
    """A change to a copy would miss the object that it stands for. So would the reverse."""
    trace = current()
    copy = trace.copies.get(id(node))
    if copy is None:
        return
    if copy.twins is not None:
        reachable = in_reach()
        if not any(twin in reachable for twin in copy.twins):
            return
    reason = "it changes an object that is a different one in each iteration"
    for loop in trace.loops:
        if loop.site == copy.site:
            trace.decline(loop, reason)
    trace.unroll(copy.site, reason)
    trace.learn(trace.notes.needs, BY_IDENTITY)
    trace.refuse(
        "ambiguous-object", f"This line {does} a {type(node).__name__} that an array chose."
    )


def will_change_opaque(thing: Any) -> None:
    """A region can be traced only if all that it does can be undone."""
    trace = current()
    things = [thing]
    while type(things[-1]) in (np.ndarray, np.flatiter, memoryview):
        things.append(things[-1].obj if type(things[-1]) is memoryview else things[-1].base)
    trace.frozen.clear()
    for snapshot in reversed(trace.snapshots):
        if id(thing) in trace.outside or any(t is not None and t in snapshot for t in things):
            saved = snapshot.saved.get(id(thing))
            name = f"`{saved.label}`" if saved and saved.label else f"a {type(thing).__name__}"
            if snapshot.loop:
                trace.decline(snapshot.loop, f"its body uses {name}, which only Python can update")
            trace.refuse("conditional-host-state", f"This line changes {name} on the host.")
