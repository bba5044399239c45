"""Try to roll a loop, and say why that failed. A loop whose length is traced has to roll."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autojit._context import ownership
from autojit._context.signals import Decline, Refuse
from autojit._control import exceptions
from autojit._control.looping import loop_appends, loop_carry, rolling
from autojit._control.looping.iterables import Indexed
from autojit._control.looping.loop_state import Loop
from autojit._ir import costs
from autojit._objects import merge
from autojit._report.decisions import Decision
from autojit._trace.context import current
from autojit._values import host, numbers, protocol, rooms
from autojit._values.host import Host
from autojit._values.numbers import Number


def roll(loop: Loop, source: Indexed | None, first: int) -> bool:
    """Try to run the rest as one compiled loop. A failed try leaves no trace."""
    period = loop.period
    if attempt(rolling.LoopRoller(loop, source, first)):
        return True
    return loop.period != period and roll(loop, source, first)


def attempt(roller: rolling.LoopRoller) -> bool:
    """Whether `roller` compiles its loop. If not, the loop has the reason."""
    trace, loop = current(), roller.loop
    had_callbacks = trace.host.has_callbacks
    try:
        rung, why = roller.run()
    except Decline as signal:
        if signal.loop is not roller.axis:
            raise
        loop.reason = signal.reason
    except Refuse as signal:
        if roller.axis is None:
            raise
        loop.reason = "rolled, " + str(signal.error).partition("\n")[0].rstrip(".")
    except merge.Mismatch as mismatch:
        loop.reason = loop_carry.change(mismatch)
        if roller.axis is None:
            trace.refuse("loop-changes-type", loop.reason + " in this loop.", loop.place)
    except BaseException as error:
        if not exceptions.ends_path(error):
            raise
        if roller.axis is None and isinstance(error, Exception):
            exceptions.screen(error)
        raised = type(error).__name__ if isinstance(error, Exception) else "on every path"
        place = ownership.place_of(error) if isinstance(error, Exception) else None
        at = f", at line {place.line}" if place else ""
        loop.reason = f"its body raises {raised} with a traced index{at}"
    else:
        if loop.place:
            trace.flow.decisions[loop.place, "loop"] = Decision(loop.place, "loop", rung, why)
        loop.reason = ""
        return True
    trace.signal, trace.host.has_callbacks = None, had_callbacks
    return False


def must_roll(
    loop: Loop,
    source: Indexed | None,
    first: int,
    iteration: Callable[[], object],
    there: bool | Host | Number = True,
) -> None:
    """Roll the rest or refuse: a loop whose length depends on an array has no other rung."""
    trace = current()
    if not trace.scope.options.loops:
        trace.refuse(
            "needs-a-value", "This loop's length is traced, and the function has `loops=False`."
        )
    trace.flow.compared = []
    capacity = None
    try:
        if roll(loop, source, first):
            return
    except loop_appends.Grows as grows:
        capacity = rooms.room(loop.site, _capacity(grows.elements))
    if capacity:  # Inside the handler, the signal would be the context of errors.
        return _roll_within(loop, capacity, source, first)
    if _always_raises(loop, iteration, there):
        return None
    if loop.goes_on and not first:  # A host call's type may have needed known values.
        return must_roll(loop, source, 1, iteration)
    loop.refuse(loop.reason)


def _always_raises(
    loop: Loop, iteration: Callable[[], object], there: bool | Host | Number
) -> bool:
    """Run one iteration as Python, and say whether every path through it raises."""
    ended: list[object] = []
    loop.step(lambda: ended.append(iteration()), there)
    return not ended


def _roll_within(loop: Loop, capacity: int, source: Indexed | None, first: int) -> None:
    """Run as a loop of fixed length, and have the call run again if that was too short."""
    source = source or Indexed(None, lambda _: None)
    length, counts = source.length, source.there

    def there(index: object) -> Any:
        return length is None or protocol.truth(protocol.operate("Lt", index, length))

    def taken(index: object) -> Any:
        test = there(index)
        return protocol.operate("BitAnd", test, protocol.truth(counts(index))) if counts else test

    bounds = numbers.bounds_of(length)
    end = min(first + capacity, bounds[1]) if bounds else first + capacity
    bounded = Indexed(end, source.at, None if length is None else taken, source.lists)
    for index in range(first, end):
        if roll(loop, bounded, index):
            break
        if index >= first + costs.PEELED_TRIPS:
            loop.refuse(loop.reason)
        iteration = functools.partial(loop.run_at, bounded, index)
        if _always_raises(loop, iteration, taken(index)) and not counts:
            return
    unfinished = protocol.operate("BitAnd", loop.going(), there(end))
    if unfinished is not False:
        what, test = "A loop that fills a list", protocol.to_device(unfinished)
        rooms.require(test, loop.site, capacity, costs.GROWN_ITEMS, what)


def _capacity(elements: int) -> int:
    """Room for what a loop appends: past any count that it tests for, and more if that is cheap."""
    counts = [
        count for count in current().flow.compared if abs(host.sample(count)) < costs.LIST_ELEMENTS
    ]
    cheap = min(costs.LIST_ITERATIONS, costs.LIST_ELEMENTS // max(elements, 1))
    capacity = max(cheap, 2, *(abs(host.sample(count)) + 2 for count in counts))
    for count in counts:
        host.pin(host.compute("abs({0}) < {1}", count, capacity))
    return capacity
