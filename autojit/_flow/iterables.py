"""Iterables, seen two ways: one real item at a time, or as a length and the item at any index."""

from __future__ import annotations

import functools
import itertools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autojit._context.markers import Marked
from autojit._flow import access, arithmetic, bars, calls, containers, library, subscripts, unions
from autojit._state import (
    constants,
    device,
    families,
    heap,
    hooks,
    host,
    kinds,
    leaves,
    numbers,
    runs,
    shadows,
)
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Union
from autojit._state.trace import UNBOUND, current, is_array


class Source(NamedTuple):
    length: Any  # an int, a `Host` of an outer index, a `Number`, or None if it has no end
    at: Callable[[Any], Any]
    there: Callable[[Any], Any] | None = None  # whether an item counts, if not all do
    lists: tuple[Any, ...] = ()  # which the loop's body must leave alone


class Range:
    """A `range` with a bound that is not known yet."""

    stands_for = range

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.length = calls.prelude("range_length")(start, stop, step)

    def at(self, index: Any) -> Any:
        if any(type(part) is Number for part in (index, self.start, self.step)):
            start, step, index = map(numbers.to_device, (self.start, self.step, index))
            return Number(start + step * index, int)  # It lies between the bounds, so it fits.
        item = _progression(self.start, self.step, index)
        first, end = numbers.bounds_of(self.start), numbers.bounds_of(self.stop)
        if host.is_indexed(item) and item.expr.args and type(self.step) is int and first and end:
            # Iterations past this range's end are masked, so the body never sees their items.
            low, high = (first[0], end[1] - 1) if self.step > 0 else (end[0] + 1, first[1])
            item.expr.bounds = low, max(low, high)
        return item

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


def _progression(start: Any, step: Any, index: Any) -> Any:
    scaled = index if type(step) is int and step == 1 else arithmetic.binary("Mult", step, index)
    return scaled if type(start) is int and start == 0 else arithmetic.binary("Add", start, scaled)


def make_range(*args: Any) -> Any:
    if not any(
        type(arg) is Number or host.is_indexed(arg) or _is_declared_traced(arg) for arg in args
    ):
        moves = len(args) > 1 and type(args[0]) is Host  # from a step that changes, say
        return host.compute("range(*{0})", args) if moves else range(*args)
    range(*(arg.kind(1) if type(arg) is Number else host.sample(arg) or 1 for arg in args))
    parts = [*map(_bound, args)]
    start, stop, step = (0, parts[0], 1) if len(parts) == 1 else (*parts, 1)[:3]
    return Range(start, stop, step)


def _bound(value: Any) -> Any:
    if type(value) is Number or host.is_indexed(value):
        return value
    return Number(device.to_device(value), int) if _is_declared_traced(value) else int(value)


def _is_declared_traced(value: Any) -> bool:
    return type(value) is Host and value.expr.declared


class Lazy:
    """An iterator that a loop can still take as a whole, until its first item is taken."""

    def __init__(
        self, stands_for: type, whole: Callable[[bool], Any], start: Callable[[], Iterator[Any]]
    ) -> None:
        self.stands_for, self.whole, self._start = stands_for, whole, start
        self.iterator: Iterator[Any] | None = None

    def __iter__(self) -> Lazy:
        return self

    def start(self) -> Iterator[Any]:
        """From now on it is an iterator like any other."""
        if self.iterator is None:
            self.iterator = self._start()
        return self.iterator

    def __next__(self) -> Any:
        will_advance(self)
        item, passage = next(self.start()), current().caller
        return passage(item) if passage else item

    def finish(self, site: Any) -> None:
        """A loop has taken it as a whole, so how much of it is left is not known."""
        current().spent[id(self)] = self, site


def will_advance(iterator: Any) -> None:
    trace = current()
    if id(iterator) not in trace.spent:
        return
    if site := trace.spent[id(iterator)][1]:
        trace.learn(trace.notes.shared, site)
    trace.refuse("conditional-host-state", "How far this iterator got depends on a traced exit.")


class Stream(Lazy):
    """A generator expression. `push` runs it as a loop that hands on each item."""

    def __init__(self, items: Any, pull: Callable[..., Any], push: Callable[..., Any]) -> None:
        super().__init__(types.GeneratorType, lambda _: None, lambda: pull(items))
        self.push = functools.partial(push, items)


def make_enumerate(iterable: Any, start: Any = 0) -> Any:
    if type(iterable := bars.unwrapped(iterable)) is Marked:
        return Marked(make_enumerate(iterable.iterable, start), **iterable.wishes)

    def whole(stack: bool) -> Source | None:
        inner = _dense(iterable, stack)
        return inner and inner._replace(at=lambda k: (_progression(start, 1, k), inner.at(k)))

    def pairs() -> Iterator[Any]:
        return ((_progression(start, 1, k), item) for k, item in enumerate(iterate(iterable)))

    return Lazy(enumerate, whole, pairs)


def make_zip(*iterables: Any, strict: bool = False) -> Any:
    for marked in (each for each in iterables if type(each) is Marked):
        bare = [each.iterable if each is marked else each for each in iterables]
        return Marked(make_zip(*bare, strict=strict), **marked.wishes)

    def whole(stack: bool) -> Source | None:
        lazy = [id(each) for each in iterables if isinstance(each, Lazy)]
        found = itertools.takewhile(bool, (_dense(each, stack) for each in iterables))
        parts = [part for part in found if part]
        lengths = [part.length for part in parts if part.length is not None]
        tests = [part.there for part in parts if part.there]
        if (
            len({*lazy}) < len(lazy)
            or len(parts) < len(iterables)
            or {*map(type, lengths)} != {int}
        ):
            return None
        if strict and (tests or len({*lengths}) > 1):
            return None

        def there(k: Any) -> Any:
            both = functools.partial(arithmetic.binary, "BitAnd")
            return functools.reduce(both, (test(k) for test in tests))

        lists = tuple(items for part in parts for items in part.lists)
        return Source(
            min(lengths), lambda k: tuple(p.at(k) for p in parts), there if tests else None, lists
        )

    return Lazy(zip, whole, lambda: zip(*map(iterate, iterables), strict=strict))


def make_reversed(items: Any) -> Any:
    if type(items) is Marked:
        return Marked(make_reversed(items.iterable), **items.wishes)
    if not (is_array(items) or type(items) in (list, tuple, range, Range, Host, np.ndarray)):
        return library.call(reversed, (items,), {})

    def whole(stack: bool) -> Source | None:
        if (inner := source(items, stack)) is None:
            return None
        last = arithmetic.binary("Sub", inner.length, 1)

        def mirrored(of: Any) -> Any:
            return of and (lambda k: of(arithmetic.binary("Sub", last, k)))

        return inner._replace(at=mirrored(inner.at), there=mirrored(inner.there))

    def backwards() -> Any:
        return reversed(containers.opened(items) if type(items) is list else list(iterate(items)))

    return Lazy(reversed, whole, backwards)


def make_product(*iterables: Any, repeat: Any = 1) -> Any:
    pools = [x if type(x) is range or is_array(x) else as_list(x) for x in iterables]
    pools *= host.pin(repeat)

    def whole(stack: bool) -> Source | None:
        parts = [part for pool in pools if (part := source(pool, stack)) and not part.there]
        if len(parts) < len(pools):
            return None

        def at(k: Any) -> Any:
            items = []
            for part in reversed(parts):
                items.append(part.at(arithmetic.binary("Mod", k, part.length)))
                k = arithmetic.binary("FloorDiv", k, part.length)
            return tuple(reversed(items))

        return Source(math.prod(part.length for part in parts), at)

    return Lazy(itertools.product, whole, lambda: itertools.product(*map(iterate, pools)))


def make_count(start: Any = 0, step: Any = 1) -> Any:
    if not all(numbers.kind_of_number(part) is int for part in (start, step)):
        return library.call(itertools.count, (start, step), {})
    whole = Source(None, lambda k: _progression(start, step, k))
    return Lazy(itertools.count, lambda _: whole, lambda: map(whole.at, itertools.count()))


def make_cycle(iterable: Any, /) -> Any:
    if not (type(iterable) in (list, tuple, range) or is_array(iterable)):
        return library.call(itertools.cycle, (iterable,), {})
    pool = iterable if is_array(iterable) else as_list(iterable)
    size = host.pin(subscripts.length(pool))
    whole = Source(
        None if size else 0, lambda k: subscripts.item(pool, arithmetic.binary("Mod", k, size))
    )
    return Lazy(itertools.cycle, lambda _: whole, lambda: itertools.cycle(iterate(pool)))


def source(items: Any, stack: bool = False) -> Source | None:
    """`items` by index, if a loop over them could roll. `stack` allows copying a list for it."""
    cls = type(items)
    if cls is range:
        return Source(len(items), lambda k: _progression(items.start, items.step, k))
    if type(host.sample(items)) is range:
        start, step = (access.attribute(items, name) for name in ("start", "step"))
        step = host.pin(step)
        return Source(host.pin(subscripts.length(items)), lambda k: _progression(start, step, k))
    if cls is Range:
        return Source(items.length, items.at)
    if is_array(items) or type(host.sample(items)) is np.ndarray:
        shape = host.sample(items).shape
        return Source(shape[0], lambda k: subscripts.item(items, k)) if shape else None
    if issubclass(cls, Lazy):
        library.will_use(items)
        whole = items.whole(stack) if items.iterator is None else None
        return whole and whole._replace(lists=(*whole.lists, items))
    if cls not in (list, tuple):
        return None
    if (
        not runs.has_runs(items)
        and containers.is_table(items)
        and len({type(host.sample(x)) for x in items}) == 1
    ):
        table = host.wrap_table(items)
        return Source(
            len(items),
            lambda k: items[k] if type(k) is int else host.compute("{0}[{1}]", table, k),
            None,
            (items,),
        )
    run = containers.as_run(items) if stack or runs.has_runs(items) else None
    if run is None:
        return None

    def at(k: Any) -> Any:
        if type(k) is int and run.mask is None:
            return containers.item_of(items, k)
        return runs.at(run, k, current().loops[-1].site if current().loops else None)[0]

    return Source(
        run.length, at, None if run.mask is None else lambda k: runs.at(run, k)[1], (items,)
    )


def _dense(items: Any, stack: bool) -> Source | None:
    """As `source`, with the items that are there moved to the front, to be counted."""
    found = source(items, stack)
    if found is None or found.there is None:
        return found
    run = containers.as_run(items) if type(items) is list else None
    if run is None or leaves.is_on_host(run.mask):
        return None
    mask = runs.on_device(run.mask)
    order, count = jnp.argsort(~mask, stable=True), Number(mask.sum(), int, (0, run.length))
    return found._replace(
        at=lambda k: found.at(Number(subscripts.item(order, k), int)),
        there=lambda k: arithmetic.compare("Lt", k, count),
    )


def iterate(items: Any) -> Iterator[Any]:
    """`iter(items)`."""
    iterator: Iterator[Any] = iter(_readied(items))
    return iterator


def _readied(items: Any) -> Any:
    cls = type(items)
    if cls is Marked:
        return _readied(items.iterable)
    if cls is Union:
        return unions.each_option(lambda option: tuple(iterate(option)), items)
    if cls is list or cls in containers.DICTS:
        return containers.opened(items)
    if is_array(items) or cls is Host:
        if not getattr(sample := host.sample(items), "shape", ()):
            iter(sample)  # Python's own TypeError.
        return (subscripts.item(items, k) for k in range(subscripts.length(items)))
    if cls in (set, frozenset) and (
        record := shadows.record_of(items)
    ):  # A copy has an order of its own.
        members = [*map(heap.settled, record.initial.values())]
        return members if items == {*members} else items
    if cls in (tuple, range, str, Range, np.ndarray):
        return items
    if isinstance(families.kind_of(items), kinds.View) and not shadows.record_of(items):
        return items  # Making the view has read as much of its dict as it shows.
    if families.kind_of(items) is None:
        if not constants.is_value(items):
            library.will_use(items)
        return items
    if calls.is_rewritten(hooks.class_attribute(cls, "__iter__")):
        return calls.special(items, "__iter__")
    return _from_library(library.call(iter, (items,), {}))


def _from_library(iterator: Any) -> Iterator[Any]:
    while (item := library.call(next, (iterator, UNBOUND), {})) is not UNBOUND:
        yield item


def as_list(items: Any) -> list[Any]:
    """`list(items)`, in which what a loop makes stays stacked."""
    if type(items) is list:
        return containers.copied(items)
    if issubclass(type(items), Lazy) or type(items) is Range:
        return calls.prelude("collect")(items)  # type: ignore[no-any-return]
    return list(iterate(items))


def unpack(value: Any, outline: Any) -> Any:
    """`value`, readied for a target of this outline, which Python then takes apart itself."""
    if outline is None or outline == "*":
        return value
    if type(value) in (int, float, type(None), Number):
        return value.__class__()  # for Python's own TypeError
    limit = None if "*" in outline else len(outline) + 1
    items = list(itertools.islice(iterate(value), limit))
    star = outline.index("*") if "*" in outline else len(outline)
    for at, inner in enumerate(outline):
        at = at if at < star else at - len(outline) + len(items)
        if inner is not None and 0 <= at < len(items):
            items[at] = unpack(items[at], inner)
    return items
