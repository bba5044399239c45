"""Choose a rung for each loop: roll it if that is provably right, or else run it as Python."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from jax.extend import source_info_util

from autojit._context import ownership
from autojit._context.markers import Marked
from autojit._context.signals import Decline, Refuse, Unreachable
from autojit._flow import (
    arithmetic,
    bars,
    branches,
    faults,
    growth,
    iterables,
    library,
    plans,
    rolling,
    unions,
)
from autojit._flow.iterables import Source
from autojit._ir import costs, fold
from autojit._report.decisions import Decision
from autojit._report.errors import refusal
from autojit._state import heap, host, join, numbers, runs
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Run, Union
from autojit._state.trace import UNBOUND, current


class Loop:
    """One execution of a loop statement."""

    def __init__(
        self, body: Callable[..., Any], flag: Any, dead: Any, unread: Any, goes_on: bool
    ) -> None:
        self.body, self.dead, self.unread = body, dead, unread
        self.flag = flag.__closure__[0] if flag.__closure__ else None
        self.goes_on = goes_on  # the flag's value while the loop continues
        self.wishes: dict[str, Any] = {}
        self.place, self.reason, self.done = ownership.here(), "", 0
        self.site = body.__code__, ownership.site()
        self.number: int | None = None
        self.outer = current().loop
        self.bar: bars.Bar | None = None
        self.folds, self.began = False, current().iterations
        self.length: int | None = None  # once it is known that all of it runs as Python

    def __enter__(self) -> Loop:
        current().loop = self
        return self

    def __exit__(self, *_: Any) -> None:
        current().loop = self.outer

    def run(self, index: Any, item: Any) -> None:
        """The body of a `for`, and then its progress bar if that is due."""
        self.body(item)
        if self.bar:
            self.bar.reach(arithmetic.binary("Add", index, 1))

    def run_at(self, source: Source, index: Any) -> None:
        if self.goes_on:
            self.body()
        else:
            self.run(index, source.at(index))

    def going(self) -> Any:
        if self.flag is None:
            return True
        value = heap.held(self.flag)
        return branches.truth(value) if self.goes_on else branches.negation(value)

    def scope(self) -> Any:
        """The name scope of the next iteration, by which it may be folded later."""
        trace, rung = current(), self.wishes.get("rung")
        if self.number is None:
            self.number = len(trace.python_loops)
            trace.python_loops.append(self)
        self.folds = trace.options.loops and rung != "unroll"
        name = fold.scope(self.number, self.done if self.folds else 0, rung == "roll")
        return source_info_util.extend_name_stack(name)

    def _foreseen(self) -> float:
        """How many iterations the trace will have run as Python when this loop ends, at least."""
        now = current().iterations
        if self.flag is not None or not self.length:
            return now
        each = (now - self.began) / (self.done + 1) if self.done >= 8 else 1
        return now + (self.length - self.done - 1) * max(1, each / 4)  # They may get shorter.

    def step(self, iteration: Callable[[], Any], there: Any = True) -> None:
        """One iteration as Python."""
        trace, going = current(), self.going()
        trace.iterations += 1 if going is True else 40  # A branch takes that much longer.
        if self._foreseen() > costs.ITERATIONS:
            what = f"More iterations run as Python than the limit of {costs.ITERATIONS:,}."
            why = f" This loop did not roll because {self.reason}." if self.reason else ""
            trace.refuse("limit", what + why, self.place)
        with self.scope():
            self.done += 1
            if going is True and there is True:
                iteration()
            else:
                branches.branch(
                    going,
                    lambda: branches.branch(there, iteration, None, self.dead),
                    None,
                    self.dead,
                )

    def roll(self, source: Source | None, first: int) -> bool:
        """Try to run the rest as one compiled loop. A failed try leaves no trace."""
        trace = current()
        attempt = rolling.Attempt(self, source, first)
        try:
            rung, why = attempt.run()
        except Decline as signal:
            if signal.loop is not attempt.axis:
                raise
            self.reason = signal.reason
        except Refuse as signal:
            if attempt.axis is None:
                raise
            self.reason = "rolled, " + str(signal.error).partition("\n")[0].rstrip(".")
        except join.Mismatch as mismatch:
            self.reason = plans.change(mismatch)
            if attempt.axis is None:
                trace.refuse("loop-changes-type", self.reason + " in this loop.", self.place)
        except BaseException as error:
            if not (faults.is_the_codes(error) or type(error) is Unreachable):
                raise
            if attempt.axis is None and isinstance(error, Exception):
                faults.screen(error)
            self.reason = f"its body raises {type(error).__name__} with a traced index"
        else:
            if self.place:
                trace.decisions[self.place, "loop"] = Decision(self.place, "loop", rung, why)
            self.reason = ""
            return True
        trace.signal = None
        return False

    def must_roll(
        self, source: Source | None, first: int, iteration: Callable[[], Any], there: Any = True
    ) -> None:
        """A loop whose length depends on an array has no other rung."""
        trace = current()
        if not trace.options.loops:
            trace.refuse(
                "needs-a-value", "This loop's length is traced, and the function has `loops=False`."
            )
        trace.compared = []
        try:
            if self.roll(source, first):
                return
        except growth.Grows as grows:
            return self._roll_within(_capacity(grows.elements), source, first)
        ended: list[Any] = []  # Its body raises: see whether it does so at once.
        self.step(lambda: ended.append(iteration()), there)
        if ended:
            what = f"This loop cannot be compiled: {self.reason}."
            trace.refuse("loop-changes-type", what, self.place)

    def _roll_within(self, capacity: int, source: Source | None, first: int) -> None:
        """Run as a loop of fixed length, and refuse after the call if that was too short."""
        trace, source = current(), source or Source(None, lambda _: None)
        length = source.length

        def there(index: Any) -> Any:
            return length is None or branches.truth(arithmetic.compare("Lt", index, length))

        bounds = numbers.bounds_of(length)
        end = min(first + capacity, bounds[1]) if bounds else first + capacity
        bounded = Source(end, source.at, None if length is None else there, source.lists)
        for index in range(first, end):
            if self.roll(bounded, index):
                break
            if index >= first + costs.PEELED_TRIPS:
                what = f"This loop cannot be compiled: {self.reason}."
                trace.refuse("loop-changes-type", what, self.place)
            self.step(functools.partial(self.run_at, bounded, index), there(index))
        what = f"This loop fills a list, and ran past the {end:,} iterations that it had room for."
        unfinished = arithmetic.binary("BitAnd", self.going(), there(end))
        faults.raise_if(unfinished, refusal("loop-changes-type", what, self.place))


def _capacity(elements: int) -> int:
    """Room for what a loop appends: past any count that it tests for, and more if that is cheap."""
    counts = [
        count for count in current().compared if abs(host.sample(count)) < costs.LIST_ELEMENTS
    ]
    cheap = min(costs.LIST_ITERATIONS, costs.LIST_ELEMENTS // max(elements, 1))
    capacity = max(cheap, 2, *(abs(host.sample(count)) + 2 for count in counts))
    for count in counts:
        host.pin(host.compute("abs({0}) < {1}", count, capacity))
    return capacity


def for_loop(items: Any, body: Callable[[Any], Any], flag: Any, dead: Any, unread: Any) -> None:
    if type(items) is Union:
        unions.each_option(for_loop, items, body, flag, dead, unread)
        return
    loop = Loop(body, flag, dead, unread, goes_on=False)
    while type(items := bars.unwrapped(items)) is Marked:
        loop.wishes, items = items.wishes | loop.wishes, items.iterable
    if isinstance(items, iterables.Lazy) and loop.site in current().notes.shared:
        items.start()
    if type(items) is iterables.Stream and items.iterator is None and not loop.wishes:

        def take(item: Any) -> Any:
            body(item)
            return branches.negation(loop.going())

        library.will_use(items)
        items.finish(loop.site)
        items.push(take)
        return
    rung = loop.wishes.get("rung")
    source = None if rung == "unroll" else iterables.source(items, stack=rung == "roll")
    loop.reason = "it was asked for" if rung == "unroll" else "its items are not stacked"
    if bar := loop.wishes.get("progress"):
        loop.bar = bars.Bar() if bar is True else bar
        sized = type(items) in (list, tuple, range)
        loop.bar.expect(source.length if source else len(items) if sized else None)
    with loop:
        if source is None:
            _as_python(loop, iterables.iterate(items))
        else:
            _by_index(loop, source, items)
    if loop.bar:
        loop.bar.command("close")


def _why_not(loop: Loop, left: Any) -> str:
    trace = current()
    if not trace.options.loops:
        return "the function has `loops=False`"
    if type(left) is int and left <= costs.UNROLLED_TRIPS and loop.wishes.get("rung") != "roll":
        return loop.reason if loop.done else "it is short"
    if left is None:
        return "it has no end"
    return trace.notes.unrolled.get(loop.site) or trace.declined.get(loop.site) or ""


def _by_index(loop: Loop, source: Source, items: Any) -> None:
    """Roll what is left of the loop, or run one more iteration as Python and try again."""
    trace, length = current(), source.length
    for index in itertools.count():
        going = loop.going()
        there = True if length is None else branches.truth(arithmetic.compare("Lt", index, length))
        if going is False or there is False:
            break
        iteration = functools.partial(loop.run_at, source, index)
        if type(length) is Number or (length is None and going is not True):
            loop.must_roll(source, index, iteration, there)
            break
        why = _why_not(loop, length - index if type(length) is int else length)
        if why and not index and not source.there and type(length) is int:
            loop.reason, loop.length = why, length
            return _as_python(loop, iterables.iterate(items))
        if why:
            loop.reason, there = why, bool(there)
            loop.length = length if type(length) is int else None
        elif loop.roll(source, index):
            break
        elif index >= costs.PEELED_TRIPS:
            trace.declined[loop.site] = loop.reason
        lists = [(each, list(each)) for each in source.lists if type(each) is list]
        loop.step(iteration, branches.truth(source.there(index)) if source.there else there)
        if any(itertools.starmap(_has_changed, lists)):
            trace.unroll(loop.site, "its body changes the list")
    for lazy in source.lists:
        if isinstance(lazy, iterables.Lazy):
            lazy.finish(loop.site)
    return None


def _has_changed(items: list[Any], before: list[Any]) -> bool:
    if runs.has_runs(items) or Run in map(type, before):
        return False
    return len(items) != len(before) or not all(map(operator.is_, items, before))


def _as_python(loop: Loop, iterator: Iterator[Any]) -> None:
    for index in itertools.count(loop.done):
        going = loop.going()
        if going is False:
            break
        with loop.scope():
            item = next(iterator, UNBOUND) if going is True else _next_if(going, iterator, loop)
        if item is UNBOUND:
            break
        loop.step(functools.partial(loop.run, index, item))
    if type(going) is not bool:
        current().spent[id(iterator)] = iterator, None


def _next_if(going: Any, iterator: Iterator[Any], loop: Loop) -> Any:
    """Whether Python would take this item is not known, so taking it must change nothing."""
    trace, snapshot, item = current(), heap.in_reach(), UNBOUND
    trace.conditions.append((going, True))
    try:
        item = next(iterator, UNBOUND)
    except Exception as error:
        failure = error

        def fail() -> None:
            raise failure

        branches.branch(going, fail, None)
    finally:
        trace.conditions.pop()
    if any(
        key not in (id(trace.faults.first), id(trace.faults.payloads)) for key in snapshot.changes()
    ):
        what = "This loop has a traced exit, and its iterator changes state."
        trace.refuse("conditional-host-state", what, loop.place)
    return item


def while_loop(body: Callable[[], Any], flag: Any, dead: Any, unread: Any) -> None:
    with Loop(body, flag, dead, unread, goes_on=True) as loop:
        loop.reason = "its test is Python's to decide"
        while (going := loop.going()) is True:
            loop.step(body)
        if going is not False:
            if type(going) is Host:  # It depends on an outer loop's index, and on no array.
                host.pin(going)
            loop.must_roll(None, 0, body)
