"""Python numbers that a rolled loop carries from one iteration to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autojit._state import device, host, numbers, proofs, tables
from autojit._state.exprs import value_of
from autojit._state.join import Slot
from autojit._state.numbers import Number
from autojit._state.tables import TEMPLATES, Axis
from autojit._state.trace import VOID


class HostNumbers:
    """Those that depend on no array stay on the host, as functions of the index.

    An integer that grows by the same amount each time has a closed form. Any other is first
    traced as an unknown, which gives its update as an expression. The host runs that for every
    iteration, and the next pass looks the number up in the result.
    """

    def __init__(self, axis: Axis | None) -> None:
        self.axis: Any = axis
        self.starts: dict[int, Any] = {}
        self.strides: dict[int, int | None] = {}
        self.given: dict[int, Any] = {}  # what the latest pass had for each
        self.solved: Any = None

    def _at(self, index: int, when: Any) -> Any:
        stride = self.strides[index]
        if stride is not None:
            return tables.rebuilt(
                TEMPLATES["Add"],
                [self.starts[index], tables.rebuilt(TEMPLATES["Mult"], [stride, when])],
            )
        if self.solved is None:
            return self.axis.variable(value_of(self.starts[index]))
        column = tables.rebuilt("{0}[{1}]", [self.solved, self._unknown.index(index)])
        return tables.rebuilt("{0}[{1}]", [column, when])

    @property
    def _unknown(self) -> list[int]:
        return [index for index, stride in self.strides.items() if stride is None]

    def during(self) -> dict[int, Any]:
        self.given = {index: self._at(index, self.axis.index) for index in self.strides}
        if self.axis:
            self.axis.guessing = self.solved is None and bool(self._unknown)
        return {index: host.wrap(value) for index, value in self.given.items()}

    def after(self) -> dict[int, Any]:
        known = (i for i in self.strides if self.solved is not None or i not in self._unknown)
        return {index: host.wrap(self._at(index, self.axis.length)) for index in known}

    def review(self, slots: dict[int, Slot], same: bool, give_up: Callable[[str], None]) -> bool:
        """Learn from a pass. Returns whether that pass had every number right."""
        ends = {}
        for index, slot in slots.items():
            start, end = (slot.present[0] if value is VOID else value for value in slot.values)
            if slot.values[0] is VOID:  # Nothing reads it before the body has set it.
                start = host.sample(start)
            if tables.signature(host.sample(start)) != tables.signature(host.sample(end)):
                give_up(f"`{slot.label}` changes its type in the first iteration")
            ends[index] = host.argument(start), host.argument(end)
        if not same:
            self.starts, self.solved = {index: start for index, (start, _) in ends.items()}, None
            self.strides = {index: self._stride(start, end) for index, (start, end) in ends.items()}
            return False
        wrong = [
            index for index, stride in self.strides.items()
            if stride is not None and proofs.difference(ends[index][1], self.given[index]) != stride
        ]  # fmt: skip
        if wrong:
            self.strides |= dict.fromkeys(wrong)
            self.solved = None
        elif self._unknown and self.solved is None:
            unknown = self._unknown
            variables, updates = [self.given[i] for i in unknown], [ends[i][1] for i in unknown]
            self.solved = tables.recurrence(
                self.axis, variables, [self.starts[i] for i in unknown], updates
            )
            return False
        return not wrong

    def _stride(self, start: Any, end: Any) -> int | None:
        """A guess, from a pass that began at `start`, or at the counter that it was taken for."""
        for before in (start, *self.given.values()):
            stride = proofs.difference(end, before)
            if stride is not None:
                return stride
        return None


class IntegerBounds:
    """Those that depend on an array need no check for overflow if they cannot grow that far."""

    SLACK = 2**27

    def __init__(self, axis: Axis | None) -> None:
        self.axis = axis
        self.assumed: dict[int, Any] = {}
        self.slots: dict[int, Slot] = {}

    def during(self, index: int, value: Any) -> Any:
        if type(value) is Number and value.kind is int:
            value.bounds = self.assumed.get(index)
            value.drift = value.bounds and ((self, index), 0, 0)
        return value

    def _growth(self, index: int) -> tuple[int, int] | None:
        end = self.slots[index].values[1]
        if (
            self.axis is None
            or type(end) is not Number
            or not end.drift
            or end.drift[0] != (self, index)
        ):
            return None
        return min(0, end.drift[1]) * self.axis.length, max(0, end.drift[2]) * self.axis.length

    def review(self, slots: dict[int, Slot], same: bool) -> bool:
        self.slots = slots
        if not same:
            starts = {
                i: numbers.bounds_of(slot.values[0])
                for i, slot in slots.items()
                if slot.type.python is int and not slot.type.depth
            }
            wide = {
                i: (b[0] - self.SLACK, b[1] + self.SLACK)
                for i, b in starts.items()
                if b and self.axis
            }
            self.assumed = {index: bounds for index, bounds in wide.items() if device.fits(bounds)}
            return False
        wrong = [index for index in self.assumed if not self._holds(index)]
        for index in wrong:
            del self.assumed[index]
        return not wrong

    def _holds(self, index: int) -> bool:
        growth, (low, high) = self._growth(index), self.assumed[index]
        end = self.slots[index].values[1]
        bounds = (low, high) if end is VOID else numbers.bounds_of(end)
        inside = bounds is not None and low <= bounds[0] and bounds[1] <= high
        return inside or (growth is not None and max(map(abs, growth)) <= self.SLACK)

    def after(self, index: int, value: Any) -> Any:
        if type(value) is Number and value.kind is int:
            start, growth = self.slots[index].values[0], self._growth(index)
            value.bounds, value.drift = self.assumed.get(index), None
            if value.bounds and growth:
                value.bounds = proofs.interval("Add", numbers.bounds_of(start), growth)
                if type(start) is Number and start.drift:
                    value.drift = (
                        start.drift[0],
                        start.drift[1] + growth[0],
                        start.drift[2] + growth[1],
                    )
        return value
