"""Take the items of any iterable: by index for a loop that rolls, or else one at a time."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autojit import _private
from autojit._context.markers import Marked
from autojit._control.looping.iterables import Indexed, Lazy, delegated
from autojit._host import callables, changes, class_hooks, library
from autojit._host.calls import uses
from autojit._ir import slicing
from autojit._numpy import contents, varying_subscripts
from autojit._numpy.flat import Flat
from autojit._objects import adapter_lookup, adapters, constants, lists, piles, shadows, snapshots
from autojit._objects.lists import ListView
from autojit._python import formatting, preludes
from autojit._python.host import feeds
from autojit._python.structures import dicts
from autojit._python.structures.ranges import Range, progression
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.notes import TRACED_ENDS
from autojit._trace.sentinels import UNBOUND
from autojit._values import (
    host,
    ndarrays,
    protocol,
    sizes,
    varying,
)
from autojit._values.deferred import Later
from autojit._values.foreign import is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number
from autojit._values.unions import Union
from autojit._values.varying import VaryingArray, VaryingNDArray


@protocol.by_index.plain
def by_index(items: Any, stack: bool = False) -> Indexed | None:
    """How to read `items` by index, if that can be done. A list is stacked only with `stack`."""
    cls = type(items)
    if cls is range:
        return Indexed(len(items), lambda k: progression(items.start, items.step, k))
    if type(host.sample(items)) is range:
        start, step = (protocol.attribute(items, name) for name in ("start", "step"))
        step = host.pin(step)
        return Indexed(host.pin(protocol.length(items)), lambda k: progression(start, step, k))
    if cls is Range:
        return Indexed(items.length, items.at)
    if is_array(items) or cls is NDArray or type(host.sample(items)) is np.ndarray:
        shape = protocol.attribute(items, "shape")
        row = functools.partial(protocol.item, items)
        return Indexed(shape[0], row, None, (items,) * (cls is NDArray)) if shape else None
    if varying.is_varying(items):
        row = functools.partial(varying_subscripts.row if cls is VaryingNDArray else _row, items)
        return Indexed(protocol.length(items), row, None, (items,))
    if has_unlike_lengths(items):  # The host could not tell which of them an index is for.
        traced = functools.partial(protocol.item, items)
        return Indexed(protocol.length(items), lambda k: traced(Number(sizes.position(k), int)))
    if cls is Later and items.is_text:
        text = formatting.evaluated(items)
        return Indexed(protocol.length(text), functools.partial(protocol.item, text))
    if cls is Flat:
        changes.will_advance(items)
        return Indexed(protocol.length(items), items.take, None, (items,))
    if issubclass(cls, Lazy):
        changes.will_use(items)
        whole = items.whole(stack) if items.iterator is None else None
        return whole and whole._replace(lists=(*whole.lists, items))
    if cls in (list, collections.deque) and (pile := piles.of(items)):
        ListView(items).note_read()
        count = pile.span.count
        if pile.key is not None and type(count) is not Number:  # A loop around changes it.
            count = Number(sizes.position(count), int, (0, pile.length))
        return Indexed(count, functools.partial(piles.item, pile), None, (items,))
    is_sequence = cls in (list, tuple) or (cls is collections.deque and ListView(items).has_runs)
    return _sequence_by_index(items, stack) if is_sequence else dicts.by_index(items)


def has_unlike_lengths(value: object) -> bool:
    """Whether a value is one of several arrays, which do not all have one number of rows."""
    options = value.options.values() if type(value) is Union else [None]
    if not all(is_array(x) or protocol.python_type(x) is np.ndarray for x in options):
        return False
    shapes = (protocol.attribute(x, "shape") for x in options)
    return len({sizes.key(shape[0]) for shape in shapes if shape}) > 1


def _sequence_by_index(items: Any, stack: bool) -> Indexed | None:
    """A list or a tuple, as a table of the host's or as a run."""
    read = lists.in_bulk(items)
    if read is None and not ListView(items).has_runs and lists.is_table(items):
        if len({type(host.sample(x)) for x in items}) == 1:
            read = functools.partial(host.compute, "{0}[{1}]", host.wrap_table(items))
    if read is not None:

        def item(k: Any) -> Any:
            if type(k) is Number:
                return protocol.item(items, k)
            return shadows.read(items[k]) if type(k) is int else read(k)

        return Indexed(len(items), item, None, (items,))
    run = ListView(items).as_run() if stack or ListView(items).has_runs else None
    if run is None:  # An empty list may be one that a loop around is going to fill.
        is_empty = stack and not ListView(items).entries()
        return Indexed(0, items.__getitem__, None, (items,)) if is_empty else _one_by_one(items)

    def at(k: object) -> Any:
        if type(k) is int and run.mask is None:
            return protocol.item(items, k)
        return lists.at(run, k, current().scope.axes[-1].site if current().scope.axes else None)[0]

    return Indexed(
        run.length, at, None if run.mask is None else lambda k: lists.at(run, k)[1], (items,)
    )


def _one_by_one(items: Sequence[object]) -> Indexed | None:
    """A list of unlike items, some of which a traced test has added. Its loop runs as Python."""
    entries = [*map(lists.Entry, ListView(items).entries())] if ListView(items).has_runs else []
    if any(entry.stacked for entry in entries) or not any(entry.flags for entry in entries):
        return None

    def there(index: int) -> object:
        both = functools.partial(protocol.operate, "BitAnd")
        return functools.reduce(both, entries[index].flags, True)

    return Indexed(len(entries), lambda index: shadows.read(entries[index].item), there, (items,))


def _row(array: VaryingArray, index: Any) -> Any:
    """`array[index]`, for an index that is known to be in range."""
    padded, rest = slicing.element(array.padded, [sizes.position(index)]), array.spans[1:]
    return VaryingArray(padded, rest) if any(rest) else padded


@protocol.iterate.plain
@protocol.iterate.of(Host, Number, Union)
def _iterate(items: object) -> Iterator[Any]:
    iterator: Iterator[Any] = iter(_readied(items))
    return iterator


def _readied(items: Any) -> Any:
    """An iterable that Python's own `iter` can take in place of `items`."""
    cls = type(items)
    if cls is Number:
        return items.kind()  # for Python's own TypeError
    if is_foreign(items) or ndarrays.is_stand_in(items):
        return protocol.iterate(items)
    if cls is Marked:
        return _readied(items.iterable)
    if cls is Union:
        return _of_union(items)
    if cls is list or cls in adapters.TRACED_KEYS:
        return lists.opened(items)
    if is_array(items) or cls is Host:
        if not getattr(sample := host.sample(items), "shape", ()):
            iter(sample)  # Python's own TypeError.
        return (protocol.item(items, k) for k in range(protocol.length(items)))
    # A copy of a set has an order of its own.
    if cls in (set, frozenset) and (record := shadows.record_of(items)):
        members = [*map(snapshots.settled, record.initial.values())]
        return members if items == {*members} else items
    if cls in (tuple, range, str, Range, np.ndarray):
        return items
    if isinstance(adapter_lookup.adapter_of(items), adapters.View) and not shadows.record_of(items):
        mapping = lists.with_known_keys(_private.mapping_of(items))
        adapters.DICT.close_holes(mapping)
        return items  # Making the view has read as much of its dict as it shows.
    if adapter_lookup.adapter_of(items) is None:
        if not constants.is_value(items):
            changes.will_use(items)
        return items
    if callables.is_rewritten(class_hooks.class_attribute(cls, "__iter__")):
        iterator = class_hooks.special(items, "__iter__")
        # Whoever takes it will call `iter` again, which must not reach the user's `__iter__`.
        if not current().is_users(type(iterator)):
            return iterator
        plain, feed = map(_next_for_python, itertools.repeat(iterator)), feeds.of_iterator(iterator)
        is_fed = feeds.may_end_anywhere(iterator)
        return Lazy(map, lambda _: None, lambda: plain, lambda: feed) if is_fed else plain
    return _from_library(library.call(iter, (items,), {}))


def _next_for_python(iterator: Iterator[object]) -> object:
    """`next` on an iterator of the user's, for Python's own loop, which has to know if it ends."""
    trace = current()
    before, item = {*trace.faults.payloads}, class_hooks.special(iterator, "__next__")
    raised = (trace.faults.payloads[code] for code in trace.faults.payloads.keys() - before)
    if any(type(each) is tuple and type(each[0]) is StopIteration for each in raised):
        trace.learn(trace.notes.needs, TRACED_ENDS)
        what = "An array decides when this iterator ends. Write a `for` over the iterator itself."
        trace.refuse("needs-a-value", what)
    return item


def _of_union(union: Union) -> Any:
    """The items of a value that a traced test chose. Each may have been chosen in turn."""
    found = protocol.each_option(lambda option: tuple(protocol.iterate(option)), union)
    if type(found) is not Union or len(lengths := {*map(len, found.options.values())}) > 1:
        return found
    return [protocol.each_option(operator.itemgetter(at), found) for at in range(lengths.pop())]


def _from_library(iterator: object) -> Iterator[Any]:
    while (item := library.call(next, (iterator, UNBOUND), {})) is not UNBOUND:
        yield item


@protocol.as_list.plain
def _as_list(items: object) -> list[Any]:
    if type(items) is list or type(items) is collections.deque and ListView(items).has_runs:
        return ListView(items).copy()
    if is_foreign(items):
        listed = uses.needed(uses.function(list, items))
        return preludes.load("collect")(listed) if is_foreign(listed) else _as_list(listed)
    items = delegated(items)
    is_traced = _is_traced_array(items) or dicts.by_index(items) or feeds.may_end_anywhere(items)
    if issubclass(type(items), Lazy) or type(items) in (Range, Later) or is_traced:
        return preludes.load("collect")(items)  # type: ignore[no-any-return]
    return list(protocol.iterate(items))


def _is_traced_array(items: object) -> bool:
    return (
        varying.is_varying(items)
        or type(items) is NDArray
        and contents.place_of(items) > contents.Place.HOST
    )
