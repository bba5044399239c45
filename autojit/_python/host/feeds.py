"""Iterables of whose end a loop learns as it runs, such as those whose items the host gives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from autojit._control import branches, exceptions
from autojit._control.looping.iterables import Feed, Indexed, Lazy, Stream, Take, has_next
from autojit._host import class_hooks, library
from autojit._host.calls import uses
from autojit._numpy import casting
from autojit._python import preludes
from autojit._python.host import foreign
from autojit._trace.context import current
from autojit._trace.notes import TRACED_ENDS
from autojit._values import numbers, protocol
from autojit._values.foreign import Held, is_foreign
from autojit._values.overloads import overload
from autojit._values.unions import Union


@protocol.feed.plain
def _feed(items: Any) -> Feed | None:
    if issubclass(type(items), Lazy):
        return items.fed_by() if items.fed_by and items.iterator is None else None
    if may_end_anywhere(items):
        return of_iterator(class_hooks.special(items, "__iter__"))
    if not is_foreign(items) or (type(uses.needed(items)) is Held and items.array is not None):
        return None
    iterator = foreign.iterator_of(items)

    def pull(_: object, take: Take) -> object:
        def on(item: object) -> object:
            return item is not foreign.END and take(item)

        item = foreign.next_of(iterator)
        return protocol.each_option(on, item) if type(item) is Union else on(item)

    return Feed(pull)


def of_iterator(iterator: object) -> Feed:
    """The feed of an iterator of the user's, which is asked for each item as the loop runs."""
    return Feed(lambda _, take: preludes.load("pulled")(iterator, take))


def may_end_anywhere(items: object) -> bool:
    """Whether `items` is an iterator of the user's, in a function where arrays end one."""
    is_iterator = TRACED_ENDS in current().notes.needs and has_next(items)
    return is_iterator and current().is_users(type(items))


def is_fed(items: object) -> bool:
    """Whether a loop learns of the end of some of the items only as it runs."""
    is_lazy = issubclass(type(items), Lazy) and bool(items.fed_by)  # type: ignore[attr-defined]
    return is_lazy or is_foreign(items) or may_end_anywhere(items)


def enumerated(items: object, start: object) -> Feed | None:
    """The feed of `enumerate`."""
    if (inner := protocol.feed(items)) is None:
        return None

    def pull(index: object, take: Take) -> object:
        return inner.pull(index, lambda item: take((protocol.operate("Add", start, index), item)))

    return Feed(pull, inner.most)


def _counted(source: Indexed) -> Feed:
    def pull(index: object, take: Take) -> object:
        there = source.length is None or protocol.truth(
            protocol.operate("Lt", index, source.length)
        )
        return branches.branch(there, lambda: take(source.at(index)), lambda: False, shown=False)

    return Feed(pull, source.length if type(source.length) is int else None)


def zipped(iterables: Sequence[object]) -> Feed | None:
    """The feed of `zip`."""
    sources = [None if is_fed(each) else protocol.by_index(each) for each in iterables]
    pairs = [*zip(iterables, sources, strict=True)]
    if not all(is_fed(each) or (source and not source.there) for each, source in pairs):
        return None
    feeds = [_counted(source) if source else protocol.feed(each) for each, source in pairs]

    def pull(index: object, take: Take, taken: tuple[object, ...] = ()) -> object:
        if len(taken) == len(feeds):
            return take(taken)
        return feeds[len(taken)].pull(index, lambda item: pull(index, take, (*taken, item)))

    # An iterator that comes before the shortest gives one item more, which is dropped.
    first = [*map(is_fed, iterables)].index(True)
    bounded = ((at, feed.most) for at, feed in enumerate(feeds) if feed and feed.most is not None)
    lengths = [most + (at > first) for at, most in bounded]
    return Feed(pull, min(lengths, default=None)) if all(feeds) else None


def _first(items: object, count: object) -> Feed | None:
    inner, counter = protocol.feed(items), _counted(Indexed(count, lambda _: None))
    if inner is None:
        return None
    return Feed(lambda k, take: counter.pull(k, lambda _: inner.pull(k, take)), counter.most)


@overload(itertools.islice)
def _islice(fn: Callable[..., Any], items: object, /, *bounds: object) -> object:
    is_counted = len(bounds) == 1 and numbers.kind_of_number(bounds[0]) is int
    if not (is_counted and (is_fed(items) or type(items) is Stream)):
        return library.call(fn, (items, *bounds), {})
    if error := casting.error_of(lambda: fn((), -1)):
        exceptions.raise_if(protocol.truth(protocol.operate("Lt", bounds[0], 0)), error)
    start = functools.partial(library.call, fn, (items, *bounds), {})
    if type(items) is Stream:
        push = functools.partial(preludes.load("push_first"), count=bounds[0])
        first = Stream(items, lambda _: start(), push)
        first.stands_for = itertools.islice
        return first
    return Lazy(itertools.islice, lambda _: None, start, functools.partial(_first, items, *bounds))


@overload(itertools.tee)
def _tee(fn: Callable[..., Any], items: object, /, *count: object) -> object:
    """`tee` would copy a stand-in, which has every special method."""
    return library.call(fn, (protocol.iterate(items) if is_foreign(items) else items, *count), {})
