"""Choose a rung for each loop: roll it if that is provably right, or else run it as Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from jax.extend import source_info_util

from autojit._context import ownership
from autojit._context.markers import Marked
from autojit._context.signals import Decline, Refuse, Unreachable
from autojit._flow import arithmetic, branches, effects, faults, iterables, rolling, values
from autojit._flow.iterables import Source
from autojit._ir import costs, fold
from autojit._report.decisions import Decision
from autojit._state import heap, host, join
from autojit._state.forms import Union
from autojit._state.numbers import Number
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
        frame = next(ownership.user_frames(), None)
        self.site = body.__code__, frame and (frame.f_code, frame.f_lasti)
        self.number: int | None = None

    def going(self) -> Any:
        if self.flag is None:
            return True
        value = heap.held(self.flag)
        return branches.truth(value) if self.goes_on else branches.negation(value)

    def step(self, iteration: Callable[[], Any], there: Any = True) -> None:
        """One iteration as Python, under a name scope by which it may be folded later."""
        trace, going = current(), self.going()
        trace.iterations += 1 if going is True else 40  # A branch takes that much longer.
        if trace.iterations > costs.ITERATIONS:
            why = f" It did not roll because {self.reason}." if self.reason else ""
            trace.refuse(
                "limit",
                f"More iterations run as Python than the limit of {costs.ITERATIONS:,}.{why}",
                self.place,
            )
        if self.number is None:
            self.number = len(trace.python_loops)
            trace.python_loops.append(self)
        self.folds = trace.options.loops and self.wishes.get("rung") != "unroll"
        name = fold.scope(
            self.number, self.done if self.folds else 0, self.wishes.get("rung") == "roll"
        )
        self.done += 1
        with source_info_util.extend_name_stack(name):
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
            self.reason = f"{mismatch.name} changes from {' to '.join(mismatch.descriptions)}"
            if attempt.axis is None:
                trace.refuse("loop-changes-type", self.reason + " in this loop.", self.place)
        except (Exception, Unreachable) as error:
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
        if not self.roll(source, first):  # Its body raises: see whether it does so at once.
            ended = []
            self.step(lambda: (iteration(), ended.append(True))[0], there)  # type: ignore[func-returns-value]
            if ended:
                trace.refuse(
                    "loop-changes-type", f"This loop cannot be compiled: {self.reason}.", self.place
                )


def for_loop(items: Any, body: Callable[[Any], Any], flag: Any, dead: Any, unread: Any) -> None:
    if type(items) is Union:
        return branches.each_option(for_loop, items, body, flag, dead, unread)  # type: ignore[no-any-return]
    trace, loop = current(), Loop(body, flag, dead, unread, goes_on=False)
    while type(items) is Marked:
        loop.wishes, items = items.wishes | loop.wishes, items.iterable
    if type(items) is iterables.Stream and items.iterator is None and not loop.wishes:
        iterables.library.will_use(items)
        items.finish()
        return items.push(lambda item: (body(item), branches.negation(loop.going()))[1])  # type: ignore[no-any-return]
    insists, unrolled = loop.wishes.get("rung") == "roll", loop.wishes.get("rung") == "unroll"
    source = None if unrolled else iterables.source(items, stack=insists)
    loop.reason = "it was asked for" if unrolled else "its items are not stacked"
    bar = None
    if loop.wishes.get("progress"):
        bar = effects.Bar(source.length if source and type(source.length) is int else None)
        effects.emit(bar, [0], {})
    loop.run = _with_progress(body, bar)  # type: ignore[attr-defined]
    if source is None:
        _as_python(loop, items)
    else:
        _by_index(loop, source, items)
    if bar:
        effects.emit(bar, [None], {})
    trace.check()
    return None


def _with_progress(
    body: Callable[[Any], Any], bar: effects.Bar | None
) -> Callable[[Any, Any], Any]:
    def run(index: Any, item: Any) -> None:
        body(item)
        if bar:
            done = arithmetic.binary("Add", index, 1)
            due = arithmetic.compare("Eq", arithmetic.binary("Mod", done, bar.every), 0)
            due = arithmetic.binary("BitOr", due, arithmetic.compare("Eq", done, bar.total))
            branches.branch(branches.truth(due), lambda: effects.emit(bar, [done], {}), None)

    return run


def _why_not(loop: Loop, source: Source, left: Any) -> str:
    trace = current()
    if not trace.options.loops:
        return "the function has `loops=False`"
    if type(left) is int and left <= costs.UNROLLED_TRIPS and loop.wishes.get("rung") != "roll":
        return loop.reason if loop.done else "it is short"
    if left is None:
        return "it has no end"
    return trace.notes.unrolled.get(loop.site) or trace.declined.get(loop.site) or ""


def _by_index(loop: Loop, source: Source, items: Any) -> None:
    trace, run = current(), vars(loop)["run"]
    for index in itertools.count():
        going = loop.going()
        length = host.pin(source.length) if index > costs.PEELED_TRIPS else source.length
        if going is False or (type(length) is int and index >= length):
            break
        iteration = lambda index=index: run(index, source.at(index))  # noqa: E731
        there = True if length is None else branches.truth(arithmetic.compare("Lt", index, length))
        if type(length) is Number or (length is None and going is not True):
            loop.must_roll(source, index, iteration, there)
            break
        if there is False:
            break
        if why := _why_not(loop, source, length - index if type(length) is int else length):
            loop.reason = why
            if index == 0 and length is not None and not source.there and type(length) is int:
                return _as_python(loop, items)
            there = bool(there)
        elif loop.roll(source, index):
            break
        elif index >= costs.PEELED_TRIPS:
            trace.declined[loop.site] = loop.reason
        if there is not False:
            loop.step(iteration, branches.truth(source.there(index)) if source.there else there)
        if any(
            type(x) is list and not source.there and iterables.access.length(x) != length
            for x in source.lists[:1]
            if x is items
        ):
            source = source._replace(
                length=len(items), at=lambda k: iterables.containers.item_of(items, k)
            )
            trace.declined[loop.site] = "its body changes the list"
    for lazy in (each for each in source.lists if isinstance(each, iterables.Lazy)):
        lazy.finish()
    return None


def _as_python(loop: Loop, items: Any) -> None:
    trace, run = current(), vars(loop)["run"]
    iterator: Iterator[Any] = iterables.iterate(items)
    for index in itertools.count():
        going = loop.going()
        if going is False:
            break
        if going is True:
            item = next(iterator, UNBOUND)
        else:  # Whether Python would take this item is not known, so taking it must be harmless.
            snapshot = heap.Snapshot([loop.body])
            item = next(iterator, UNBOUND)
            trace.spent[id(iterator)] = iterator
            if snapshot.rewind():
                trace.refuse(
                    "conditional-host-state",
                    "This loop has a traced exit, and its iterator changes state.",
                    loop.place,
                )
        if item is UNBOUND:
            break
        loop.step(lambda index=index, item=item: run(index, item))  # type: ignore[misc]


def while_loop(body: Callable[[], Any], flag: Any, dead: Any, unread: Any) -> None:
    loop = Loop(body, flag, dead, unread, goes_on=True)
    loop.reason = "its test is Python's to decide"
    while (going := loop.going()) is True:
        loop.step(body)
    if going is not False:
        heap.hold(
            loop.flag, Number(host.to_device(going), bool) if host.is_indexed(going) else going
        )
        if host.is_indexed(going):
            host.pin(going)
        loop.must_roll(None, 0, body)
    values.unbind(dead)
