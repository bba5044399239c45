"""Save the state at a raise, and put it back where the exception is handled or leaves the call.

What is saved is plain data in the raise's payload, so regions merge and carry it as they do the
user's. It is the difference from a baseline: the state when the `try`, or the call, began.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from autojit._context.ownership import here
from autojit._objects import adapters, constants, export, graph, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.graphdefs import Const, Flattener, Node, Origin, build, picked
from autojit._trace.arrays import is_array, is_ref, is_tracer
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import failures, host, leaf_types, protocol
from autojit._values.deferred import Conflict
from autojit._values.host import Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number


class Latch(NamedTuple):
    """Stands in saved state for an array, which is among the payloads under this key.

    Each time that one line raises, it saves to the same latches, since only the first time counts.
    """

    key: int


class Change(NamedTuple):
    """How one object differs from the baseline."""

    extends: bool  # The entries are what was appended to a list.
    entries: list[Any]  # a list's entries, or any other object's keys, with each new value


class SavedState(NamedTuple):
    """The state at one raise, as its difference from the baseline."""

    changes: dict[int, Change]  # by the id of an object of the baseline
    lists: dict[int, list[Any]]  # the copy of each newer list, by the id of that list
    unseen: dict[int, int]  # how many blind stores each of the caller's containers had


class Baseline:
    """The state when a scope began. The `unread` variables are never looked at after a raise."""

    def __init__(self, roots: Iterable[Any] = (), unread: Collection[Any] = ()) -> None:
        faults = current().faults
        self.snapshot = snapshots.Snapshot(roots)
        faults.baselines.append(self.snapshot)
        self._unread = {*map(id, unread)}
        for own in faults.first, faults.payloads:
            del self.snapshot.saved[id(own)]

    @property
    def nodes(self) -> list[Any]:
        """The objects that the baseline has saved."""
        return [saved.node for saved in self.snapshot.saved.values()]

    def _catch_up(self) -> None:
        """Take in the caller's objects that were first read since, as they were then."""
        for record in current().objects.records.values():
            if record.shadow not in self.snapshot:
                items = {key: snapshots.settled(value) for key, value in record.initial.items()}
                self.snapshot.keep(record.shadow, record.kind, record.path.label, items)
            if record.added is not None and record.added not in self.snapshot:
                self.snapshot.keep(record.added, adapters.LIST, record.path.label, {})

    def _change(self, key: int, now: adapters.Items) -> Change:
        node = self.snapshot.saved[key].node
        before, entries = self.snapshot.before(node), [*now.values()]
        if type(node) is not list:
            new = {*graph.changed(before, now, snapshots.same)}
            return Change(False, [(k, value) if k in new else (k,) for k, value in now.items()])
        extends = len(before) <= len(now) and all(map(snapshots.same, before.values(), entries))
        return Change(extends, entries[len(before) * extends :])

    def save(self, code: int, error: BaseException) -> tuple[BaseException, SavedState]:
        """Copies of an exception that is being raised, and of what has changed so far."""
        trace = current()
        self._catch_up()
        found = self.snapshot.changes()
        changes = {key: self._change(key, found[key]) for key in found if key not in self._unread}
        copier, slots = _Copier(self.snapshot), list[object]()
        for slot, value in (("error", error), *self._slots(changes)):
            copier(value)
            slots += [(slot, at) for at in range(len(copier.leaves) - len(slots))]
        kept = [
            self._kept(leaf, code, slot) for leaf, slot in zip(copier.leaves, slots, strict=True)
        ]
        changes, error = copier.copy((changes, error), kept)
        loops = trace.scope.snapshots if trace.scope.indices else ()
        lists = {
            key: copier.copies[key]
            for loop in loops
            for key in copier.copies.keys() & loop.saved.keys()
        }
        unseen = {
            key: len(record.unseen)
            for key, record in trace.objects.records.items()
            if record.unseen
        }
        return error, SavedState(
            changes, {k: v for k, v in lists.items() if type(v) is list}, unseen
        )

    def _slots(self, changes: dict[int, Change]) -> Iterator[tuple[object, Any]]:
        """Each saved value, with a name for its place that is the same at every raise."""
        for node, (_, entries) in changes.items():
            for at, entry in enumerate(entries):
                yield (node, at), entry

    def _kept(self, value: object, code: int, slot: object) -> Any:
        """What stands for a leaf in saved state."""
        if is_tracer(value) and is_ref(value):
            what = "A `jax.Ref` that was made before a raise is used after it."
            return Conflict("caught-exception", what, here())
        if is_tracer(value) or type(value) in (Number, Staged):
            return self._latched(value, code, slot)
        if type(value) is np.ndarray and not (value.flags.writeable and value in self.snapshot):
            return host.frozen(value)
        if type(value) is Host:
            return export.postponed(value) if type(value.expr.value) is str else value
        if _outlasts_regions(value) or value in self.snapshot:
            return value
        what = f"A {type(value).__name__} that was made before a raise is used after it."
        return Conflict("caught-exception", what, here())

    def _latched(self, value: Any, code: int, slot: object) -> Latch:
        trace, array = current(), snapshots.array_of(value)
        faults, before = trace.faults, failures.pending()
        place = self, faults.raises[code].place, *map(id, trace.scope.indices)
        key = faults.new_latch((place, slot, type(value), jax.typeof(array)))
        earlier = faults.payloads.get(key, value)
        if earlier is not value and is_array(before):
            array = lax.select(before == 0, array, snapshots.array_of(earlier))
            value = leaf_types.leaf(array, leaf_types.python_type(value))
        faults.payloads[key] = earlier if type(before) is int and before else value
        faults.raises[code].latches.add(key)
        return Latch(key)

    def _unlatched(self, value: object) -> Any:
        """A copy of saved state, with its arrays."""
        payloads, copier = current().faults.payloads, _Copier(self.snapshot)
        copier(value)
        return copier.copy(
            value, [payloads[x.key] if type(x) is Latch else x for x in copier.leaves]
        )

    def restore(self, code: int) -> BaseException:
        """Go back to the state at a raise, and return its exception."""
        trace = current()
        error, saved = trace.faults.payloads[code]
        self._catch_up()
        self.snapshot.rewind()
        changes, error = self._unlatched((saved.changes, error))
        for key, (extends, entries) in changes.items():
            node, adapter, _, _ = self.snapshot.saved[key]
            assert isinstance(adapter, adapters.Mutable)
            if type(node) is list:
                adapter.fill(node, dict(enumerate([*node[: len(node) * extends], *entries])))
            else:
                before = self.snapshot.before(node)
                adapter.fill(
                    node,
                    {k: new[0] if new else snapshots.settled(before[k]) for k, *new in entries},
                )
        return error  # type: ignore[no-any-return]

    def error(self, code: int) -> BaseException:
        """The exception of a raise."""
        error: BaseException = self._unlatched(current().faults.payloads[code][0])
        return error

    def entries(self, code: int, items: list[Any]) -> tuple[list[Any], int] | None:
        """The saved copy of a list, to be added to, and how many first entries that leaves out."""
        saved = current().faults.payloads[code][1]
        if items not in self.snapshot:
            return (saved.lists[id(items)], 0) if id(items) in saved.lists else None
        extends, entries = saved.changes.setdefault(id(items), Change(True, []))
        return entries, len(self.snapshot.before(items)) * extends


class _Copier(Flattener):
    """A walk that copies all that is newer than a baseline, and counts as no read of a list."""

    def __init__(self, baseline: snapshots.Snapshot) -> None:
        super().__init__(lambda v: type(v) is Latch or v in baseline or adapter_of(v) is None)
        self.copies: dict[int, Any] = {}  # by the id of each original
        self._looked = dict(current().lists.looked)

    def with_origin(self, node: Node, origin: Origin) -> Node:
        return picked(node, map(Const, origin.serial), origin.options)

    def copy(self, value: object, leaves: list[Any]) -> Any:
        """`value`, whose parts were all taken apart, around these leaves."""
        trace, memo = current(), dict[Node, Any]()
        form = self(value)
        copy = build(form, [*leaves, *self.leaves[len(leaves) :]], memo)
        self.copies = {id(node): memo[self(node)] for node in self.nodes}  # type: ignore[index]
        trace.lists.looked = self._looked
        for key, new in self.copies.items():
            if key in trace.objects.copies:  # A change to it would still miss what it stands for.
                original, site, *_ = trace.objects.copies[key]
                trace.objects.families.add(new, [original])
                trace.objects.copies[id(new)] = snapshots.Copy(new, site, has_hidden=True)
        return copy


def _outlasts_regions(value: object) -> bool:
    """Whether `value` can leave the enclosing regions. An iterator may hold their tracers."""
    regions = current().scope.snapshots
    ours = protocol.is_stand_in(value) or value is UNBOUND or value is VOID
    return (
        ours or is_array(value) or not regions or value in regions[0] or constants.is_value(value)
    )
