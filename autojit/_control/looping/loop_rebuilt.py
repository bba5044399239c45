"""Lists that a rolled loop's body replaces by others of another length, as in `frontier = found`.

The list before the loop and the one that takes its place become piles with one room, so that the
two merge as any others do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autojit._control.looping.loop_piles import Repile, affordable
from autojit._ir import costs
from autojit._objects import lists, merge, piles, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import Adapter, Items
from autojit._trace.context import current
from autojit._trace.notes import EXACT_SIZES
from autojit._values import rooms, stacked


class _Place(NamedTuple):
    """A variable, an item or an attribute whose list a pass has replaced."""

    label: str
    old: list[Any]
    new: list[Any]


class Rebuilt:
    """The replaced lists of one pass of a loop's body, which has just ended."""

    def __init__(self, snapshot: snapshots.Snapshot, site: object) -> None:
        self._snapshot, self._site = snapshot, site
        self._seen: set[tuple[int, int]] = set()

    def fit(self) -> None:
        """Give each new list the room of those that it replaces, or ask for theirs to change."""
        if self._snapshot.axis and EXACT_SIZES in current().notes.needs:
            return
        groups: dict[int, list[_Place]] = {}
        for key, now in self._snapshot.changes().items():
            node, adapter, label, _ = self._snapshot.saved[key]
            assert adapter
            for place in self._places(adapter, self._snapshot.before(node), now, label):
                groups.setdefault(id(place.new), []).append(place)
        for places in groups.values():
            if any(map(self._needs_a_pile, places)):
                self._fit(places)

    def _places(self, adapter: Adapter, before: Items, now: Items, label: str) -> Iterator[_Place]:
        """The places in an object's slots, and in the new objects that those hold."""
        for slot in (slot for slot in before if slot in now):
            old, new = snapshots.settled(before[slot]), snapshots.settled(now[slot])
            if old is new or (id(old), id(new)) in self._seen or not (inner := adapter_of(new)):
                continue
            self._seen.add((id(old), id(new)))
            if type(old := shadows.read(old)) is not type(new) or old not in self._snapshot:
                continue
            name = adapter.label(label, slot)
            if type(new) is list:
                yield _Place(name, old, new)
            if new not in self._snapshot:
                yield from self._places(inner, self._snapshot.before(old), inner.items(new), name)

    def _entries(self, items: list[Any]) -> list[Any]:
        """The entries of a list: as the loop began, if it is older than that."""
        entries = self._snapshot.before(items).values() if items in self._snapshot else items
        return [*map(shadows.read, stacked.flat(entries))]

    def _needs_a_pile(self, place: _Place) -> bool:
        """Whether its lists merge only as piles. A counted loop first runs a step as Python."""
        before = stacked.flat(self._snapshot.before(place.old).values())
        if self._snapshot.axis and not any(map(stacked.is_ragged, before)):
            return False
        is_alike = merge.outline_of(before) == merge.outline_of(stacked.flat(place.new))
        return not is_alike or piles.among(before) is not None

    def _fit(self, places: Sequence[_Place]) -> None:
        (label, _, new), snapshot = places[0], self._snapshot
        older = [place.old for place in places] + [new] * (new in snapshot)
        each, now = [*map(self._entries, older)], self._entries(new)
        likes = [entry for entries in (*each, now) for entry in entries]
        if not piles.can_hold(likes):
            return
        current().flow.forgone |= {EXACT_SIZES} if snapshot.axis else set()
        key = hash((self._site, label))
        room = rooms.room(key, max(_room(before, now) for before in each))
        for items, before in zip(older, each, strict=True):
            if not (first := piles.among(before)) or first.length != room:
                raise Repile(items, label, likes, snapshot, room)
        run = piles.among(now)
        if not run or any(piles.outline(run) != piles.outline(first) for (first,) in each):
            run = piles.packed(now, room, key, likes, snapshot)
        for items, (first,) in zip(older, each, strict=True):
            if piles.outline(run) != piles.outline(first):
                raise Repile(items, label, [run], snapshot, room)
        if new not in snapshot:
            new.clear()
            lists.tracked(new).append(dataclasses.replace(run, key=each[0][0].key))


def _room(before: list[Any], now: list[Any]) -> int:
    """The first guess. Each iteration works through all of it, so it is small if it can grow."""
    had, has = piles.capacity(before), piles.capacity(now)
    if has <= had:
        return max(had, 1)
    spare = affordable(now, costs.REBUILT_ITEMS if rooms.can_grow() else costs.LIST_ITERATIONS)
    return max(spare, had if any(map(stacked.is_ragged, before)) else has)
