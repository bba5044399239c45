"""`for` and `while`: roll each loop if that is provably right, or else run it as Python."""

from __future__ import annotations

import functools
import itertools
import math
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp

from autojit._context.markers import Marked
from autojit._control import exceptions, truth
from autojit._control.branches import Variables
from autojit._control.looping import iterables, progress, roll_attempts, trip_counts
from autojit._control.looping.iterables import Feed, Indexed
from autojit._control.looping.loop_state import Loop
from autojit._control.looping.running_ahead import Ahead
from autojit._host import changes
from autojit._ir import costs
from autojit._objects import graphdefs, piles, shadows, snapshots
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.notes import IN_PYTHON, KNOWN_RESULTS
from autojit._trace.sentinels import UNBOUND
from autojit._values import buckets, failures, host, protocol
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number
from autojit._values.unions import Union

_OF_DICTS: tuple[type, ...] = tuple(
    type(iter(view({}))) for view in (dict.keys, dict.values, dict.items)
)


def for_loop(
    items: Any,
    body: Callable[[object], object],
    flag: Variables,
    dead: Variables,
    unread: Variables,
) -> None:
    """A `for` statement. `flag` is the variable that an early exit sets, if there is one."""
    if type(items) is Union:
        protocol.each_option(for_loop, items, body, flag, dead, unread)
        return
    try:
        _over(Loop(body, flag, dead, unread, goes_on=False), items)
    except Exception as error:  # Python drops the iterator here, which may close a generator.
        del items
        exceptions.clear_own_frames(error)
        raise


def _over(loop: Loop, items: Any) -> None:
    """Run a `for` loop in the way that suits its items."""
    while type(items := progress.unwrapped(items)) is Marked:
        loop.wishes, items = items.wishes | loop.wishes, items.iterable
    items = items if loop.wishes else iterables.delegated(items)
    if isinstance(items, iterables.Lazy) and loop.site in current().notes.shared:
        items.start()
    if type(items) is iterables.Stream and items.iterator is None and not loop.wishes:
        _pushed(loop, items)
        return
    rung = loop.wishes.get("rung")
    source = None if rung == "unroll" else protocol.by_index(items, stack=rung == "roll")
    loop.reason = "it was asked for" if rung == "unroll" else "its items are not stacked"
    if (bar := loop.wishes.get("progress")) is not None:
        loop.bar = progress.Bar() if bar is True else bar
        sized = type(items) in (list, tuple, range)
        loop.bar.expect(source.length if source else len(items) if sized else None)
    with loop.running():
        if source is None and (feed := protocol.feed(items)):
            _fed(loop, feed)
            if isinstance(items, iterables.Lazy):
                items.finish(loop.site)
        elif source is None:
            _as_python(loop, iterables.for_loop_iterator(items))
        else:
            _by_index(loop, source, items)
    if loop.bar is not None:
        loop.bar.command("close")


def _pushed(loop: Loop, items: iterables.Stream) -> None:
    """Run a loop over a generator expression as that expression's own loops."""
    body = loop.body  # A region finds the body's variables through the closure of `take`.
    own: list[BaseException] = []

    def take(item: object) -> object:
        try:
            body(item)
        except StopIteration as error:
            own.append(error)
            raise
        return truth.negation(loop.going())

    changes.will_use(items)
    items.finish(loop.site)
    try:
        with failures.Opaque(StopIteration):
            items.push_once(take)
    except StopIteration as error:
        if error in own:
            raise
        if items.stands_for is types.GeneratorType:  # It merely ends a `map` or a `filter`.
            raise exceptions.raising(RuntimeError("generator raised StopIteration")) from error


def _by_index(loop: Loop, source: Indexed, items: object) -> None:
    """Roll what is left of the loop, or run one more iteration as Python and try again."""
    trace, length = current(), source.length
    for index in itertools.count():
        going = loop.going()
        there = True if length is None else protocol.truth(protocol.operate("Lt", index, length))
        if going is False or there is False:
            break
        iteration = functools.partial(loop.run_at, source, index)
        if type(length) is Number or (length is None and going is not True):
            roll_attempts.must_roll(loop, source, index, iteration, there)
            break
        if length is None and not source.there and trip_counts.roll_counted(loop, source.at):
            break
        why = loop.why_not_roll(length - index if type(length) is int else length)
        is_pile = any(type(x) in (list, deque) and piles.is_ragged(x) for x in source.lists)
        if why and not (index or source.there or is_pile) and type(length) is int:
            loop.reason, loop.length = why, length
            return _as_python(loop, iterables.for_loop_iterator(items))
        if why and type(length) is Host and not length.expr.axes:
            buckets.restart_if_padded()
        if why:
            loop.reason, there = why, bool(there)
            loop.length = length if type(length) is int else None
        elif roll_attempts.roll(loop, source, index):
            break
        elif index >= costs.PEELED_TRIPS:
            trace.flow.declined[loop.site] = loop.reason
        lists = [(each, [*each]) for each in source.lists if type(each) in (list, deque)]
        if source.there:
            there = protocol.operate("BitAnd", there, protocol.truth(source.there(index)))
        loop.step(iteration, there)
        for changed in (each for each, before in lists if iterables.has_changed(each, before)):
            trace.unroll(loop.site, "its body changes the list")
            what = "This loop changes the list that it runs over, whose length is traced."
            snapshots.refuse_on_device(changed, "ragged-list", what, loop.place)
    for lazy in source.lists:
        if isinstance(lazy, iterables.Lazy):
            lazy.finish(loop.site)
    return None


def _fed(outer: Loop, feed: Feed) -> None:
    """Run a loop over the host's items: as a `for` if their count has a bound, else as a `while`.

    A `while` is compiled once the items hold arrays, unless a derivative may have to cross it.
    """
    trace, body, count, more, stopped = current(), outer.body, 0, True, False
    stays = outer.wishes.get("rung") == "unroll" or KNOWN_RESULTS in trace.notes.needs

    def take(index: object, item: object) -> object:
        outer.has_arrays = outer.has_arrays or _holds_arrays(item)
        body(item)
        if outer.bar is not None:
            outer.bar.reach(protocol.operate("Add", index, 1), outer.going())
        snapshots.unbind(outer.dead)
        return outer.going()

    def counted(index: object) -> None:
        nonlocal stopped
        stopped = truth.negation(feed.pull(index, functools.partial(take, index)))

    def step() -> None:
        nonlocal count, more
        more = feed.pull(count, functools.partial(take, count))
        count = protocol.operate("Add", count, 1)

    if feed.most is not None:
        wishes = {k: v for k, v in outer.wishes.items() if k != "progress"}
        indices = Marked(range(feed.most), **wishes | ({"rung": "unroll"} if stays else {}))
        return for_loop(indices, counted, lambda: (stopped,), outer.dead, lambda: ())
    loop = Loop(step, lambda: (more,), outer.dead, outer.unread, goes_on=True)
    loop.reason = "its items come from the host"
    with loop.running():
        while loop.going() is True:
            loop.step(step)
            if more is True and outer.has_arrays and not stays and _may_be_a_while():
                more = Number(jnp.bool_(True), bool)  # type: ignore[assignment]
        if loop.going() is not False:
            roll_attempts.must_roll(loop, None, 0, step)
    return None


def _may_be_a_while() -> bool:
    """Whether no transformation is around the loop, for which the program is then guarded."""
    trace = current()
    return bool(trace.scope.options.loops and trace.is_innermost() and trace.is_eager())


def _holds_arrays(item: object) -> bool:
    walk = graphdefs.Flattener(lambda x: is_array(x) or type(x) is NDArray, shadows.read)
    walk(item)
    return bool(walk.leaves)


def _as_python(loop: Loop, iterator: Iterator[object]) -> None:
    sources, ahead = None, Ahead(loop, iterator)
    for index in itertools.count(loop.done):
        going = loop.going()
        if going is False:
            break
        ahead.require_own()
        with loop.scope():
            item = next(iterator, UNBOUND) if going is True else ahead.next(going)
        if item is UNBOUND:
            if sources and isinstance(iterator, _OF_DICTS):
                sources.require_unchanged(loop.place)
            break
        sources = sources or iterables.Sources(iterator)
        loop.step(functools.partial(loop.run, index, iterables.screened(item)))
        if (going := loop.going()) is not False:  # A change just before a `break` does no harm.
            sources.require_settled(going, loop.place)
    ahead.finish()


def while_loop(
    body: Callable[[], object], flag: Variables, dead: Variables, unread: Variables
) -> None:
    """A `while` statement. `flag` is the variable that holds its test."""
    loop = Loop(body, flag, dead, unread, goes_on=True)
    with loop.running():
        loop.reason = "its test is Python's to decide"
        while (going := loop.going()) is True:
            if loop.done == costs.WHILE_TRIPS:
                _step_without_arrays(loop)
            elif not trip_counts.roll_counted(loop, lambda _: None):
                loop.step(body)
        if going is not False:
            if type(going) is Host:  # It depends on an outer loop's index, and on no array.
                _move_to_device(loop, going)
            roll_attempts.must_roll(loop, None, 0, body)


def _step_without_arrays(loop: Loop) -> None:
    """Run an iteration of a `while` that may be endless, and refuse if it is costly to trace."""
    before = snapshots.in_reach()
    loop.step(loop.body)
    values = (value for items in before.changes().values() for value in items.values())
    if any(is_tracer(snapshots.array_of(value)) for value in values):
        what = f"This loop has not ended after {costs.WHILE_TRIPS:,} iterations as Python."
        current().refuse("limit", f"{what} It did not roll because {loop.reason}.", loop.place)


def _move_to_device(loop: Loop, going: Host) -> None:
    """Make the test of a `while` the device's, unless the loops around had better run as Python."""
    trace = current()
    trips = math.prod(axis.length for axis in going.expr.axes)
    if trips <= costs.LONE_HOST_TRIPS or IN_PYTHON in trace.notes.needs:
        host.pin(going)
    trace.flow.forgone.add(IN_PYTHON)
    snapshots.hold(loop.flag, Number(protocol.to_device(going), bool))
