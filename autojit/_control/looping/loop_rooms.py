"""Room for the arrays that a rolled loop carries, if their lengths change as it goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from autojit._ir import costs
from autojit._objects import merge
from autojit._objects.graphdefs import build
from autojit._objects.lengths import Cut, Lengths
from autojit._trace.context import current
from autojit._trace.index_tables import Axis
from autojit._trace.notes import EXACT_SIZES
from autojit._values import rooms


class Rooms:
    """How much each carried axis is padded to. A pass that outgrows it shows how it grows."""

    def __init__(self, site: object, axis: Axis | None, give_up: Callable[[str], NoReturn]) -> None:
        self._site, self._axis, self._give_up = site, axis, give_up
        self._given: dict[object, int] = {}
        self._growths: dict[object, int] = {}  # in one iteration
        self._exact: set[object] = set()  # those whose lengths the host has known in some pass

    def lengths(self) -> Lengths:
        """How the next plan is to merge arrays of unlike lengths."""
        is_fixed = self._axis and EXACT_SIZES in current().notes.needs
        return Lengths(None if is_fixed else self._room, in_loop=True)

    def _room(self, label: str, axis: int, needs: Sequence[int], is_bound: bool) -> int:
        key, first, last = (label, axis), needs[0], needs[-1]
        current().flow.forgone |= {EXACT_SIZES} if self._axis else set()
        growth = last - self._given.setdefault(key, max(needs))
        if is_bound:
            self._given[key] = max(needs)
            self._exact.add(key)
        elif growth > 0 and key not in self._growths:
            self._growths[key] = growth
            steps = self._axis.length if self._axis else costs.LIST_ITERATIONS // growth + 1
            self._given[key] = max(first + growth * steps, last)
        elif self._axis and growth > self._growths.get(key, 0):
            # If arrays decide its length, only the bound grows so, and the room may well do.
            if key in self._exact or not rooms.can_grow():
                self._give_up(f"{merge.name(label, 'an array')} grows faster and faster")
        self._given[key] = rooms.room((self._site, key), self._given[key])
        return self._given[key]

    def check(self, cuts: Sequence[Cut], leaves: Sequence[Any]) -> None:
        """Have the call run again with more room, where an array has been cut short."""
        for label, axis, form, room in cuts:
            site, what = (self._site, (label, axis)), merge.name(label, "An array")
            rooms.require_for(build(form, leaves, {}), site, room, what)
