"""Lists and deques that a rolled loop carries whole, because its body does more than append."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

from autojit._context.signals import Signal
from autojit._ir import costs
from autojit._objects import graphdefs, lists, merge, piles, snapshots
from autojit._objects.lists import ListView
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.notes import EXACT_SIZES, UNPADDED
from autojit._values import rooms, sizes, stacked
from autojit._values.stacked import Run


@dataclasses.dataclass(eq=False)
class Repile(Signal):
    """The signal that a list has to be a pile before the loop, with room for such entries."""

    items: Any
    label: str
    likes: list[Any]
    old: snapshots.Snapshot
    room: int = 0  # how many items it is to hold, or 0 for as many as the loop may add


def affordable(likes: list[Any], most: int) -> int:
    """For how many items like these, up to `most`, room is cheap."""
    elements = sum(x.size for x in graphdefs.outline(likes, is_array)[1])
    return min(most, costs.LIST_ELEMENTS // max(elements // max(piles.capacity(likes), 1), 1))


class Piles:
    """The lists that one rolled loop carries as piles."""

    def __init__(
        self, snapshot: snapshots.Snapshot, site: object, give_up: Callable[[str], NoReturn]
    ) -> None:
        self._snapshot, self._site, self._give_up = snapshot, site, give_up

    def takes(self, key: int) -> bool:
        """Whether the object with this id is a pile, as the pass has left it or has to be."""
        node, _, label, _ = self._snapshot.saved[key]
        if type(node) not in (list, collections.deque):
            return False
        if len(node) == len(self._snapshot.saved[key].items) and not ListView(node).has_runs:
            return False
        before, now = [*self._snapshot.before(node).values()], stacked.flat(node)
        is_kept = len(before) <= len(now) and all(map(snapshots.same, before, now))
        if is_kept and len(before) == len(now):
            return False
        if (first := piles.among(before)) and first.key is not None:
            run = piles.made_of(now, first.length, first.key, [first], self._snapshot)
            if piles.outline(run) != piles.outline(first):
                raise Repile(node, label, [run], self._snapshot)
            node.clear()
            lists.tracked(node).append(run)
            return True
        has_same_length = len(before) == len(now) and not any(map(stacked.is_ragged, before + now))
        if has_same_length or (is_kept and type(node) is list):
            return False
        self.ask(key, f"{merge.name(label, 'a list')} changes its length")

    def ask(self, key: int, why: str) -> NoReturn:
        """Have a list be carried whole, unless the loop had better run as Python."""
        (node, _, label, _), axis = self._snapshot.saved[key], self._snapshot.axis
        is_short = axis and axis.length <= costs.PILED_TRIPS and not piles.is_ragged(node)
        if is_short and UNPADDED in current().flow.forgone:  # Each length would be compiled.
            is_short = False
        if is_short or axis and EXACT_SIZES in current().notes.needs:
            self._give_up(why)
        current().flow.forgone.add(EXACT_SIZES)
        raise Repile(node, label, stacked.flat(node), self._snapshot)


class Conversions:
    """The lists that an attempt to roll has made piles, which it undoes if it fails."""

    def __init__(self, site: object, trips: int | None) -> None:
        self._site, self._trips = site, trips
        self._earlier: dict[int, tuple[Any, list[Any]]] = {}
        self._made: dict[int, Run] = {}  # the pile that each was last given

    def make(self, signal: Repile) -> None:
        """Make a list a pile, with the room that the loop is likely to need."""
        items, entries = signal.items, [*ListView(signal.items).entries()]
        ListView(items).will_be_stacked()
        self._earlier.setdefault(id(items), (items, [*items]))
        old = piles.of(items)
        if signal.room:
            room, key = signal.room, old.key if old else None
        elif old and old.key is not None:
            room, key = old.length, old.key
        else:
            key = hash((self._site, signal.label))
            room = rooms.room(key, self._room(entries, signal.likes))
        run = piles.made_of(entries, room, key, signal.likes, signal.old)
        items.clear()
        lists.tracked(items).append(run)
        self._made[id(items)] = run

    def _room(self, entries: list[Any], likes: list[Any]) -> int:
        before, after = piles.capacity(entries), piles.capacity(likes)
        # An earlier loop has left a pile room to spare, which each in a row would double again.
        spare = 1 if piles.among(entries[:1]) else 2
        cheap = max(affordable(likes, costs.LIST_ITERATIONS), spare * max(before, after))
        if self._trips is None:
            return cheap
        is_traced = any(map(stacked.is_ragged, likes))
        likely = 0 if is_traced else before + 2 * max(after - before, 1) * self._trips
        return min(before + max(after, 1) * self._trips, max(cheap, likely))

    def undo(self) -> None:
        """Give each list its entries again."""
        for items, entries in self._earlier.values():
            items.clear()
            items.extend(entries)

    def finish(self) -> None:
        """Let the piles go, once the loop is compiled. One of a known length is a plain run."""
        for items, entries in self._earlier.values():
            was_carried = any(entry.key for entry in entries if type(entry) is Run)
            if (run := piles.of(items)) is self._made[id(items)]:  # The loop has not changed it.
                items.clear()
                items.extend(entries)
            elif run and not was_carried:
                (start, start_most), (count, most) = map(sizes.bounds, run.span)
                kept = [dataclasses.replace(run, key=None)]
                if (start, count) == (start_most, most):
                    whole = dataclasses.replace(run, span=None, mask=None, key=None)
                    kept = [lists.taken(whole, range(start, start + count))] if count else []
                items.clear()
                items.extend(kept)
                if type(items) is not list and not piles.is_ragged(items):
                    ListView(items).expand()
