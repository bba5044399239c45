"""`enumerate`, `zip` and the like, as iterators that a loop can also take by index."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from autojit._context.markers import Marked
from autojit._control.looping import progress
from autojit._control.looping.iterables import (
    Indexed,
    Lazy,
    begun,
    by_position,
    for_loop_iterator,
    has_changed,
)
from autojit._host import library
from autojit._host.calls import uses
from autojit._objects import lists
from autojit._objects.lists import ListView
from autojit._python.host import feeds
from autojit._python.structures import iterators, ragged
from autojit._python.structures.ranges import Range, progression
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._values import (
    host,
    leaf_types,
    numbers,
    overloads,
    protocol,
    sizes,
    stacked,
    varying,
)
from autojit._values.foreign import is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number


def _enumerate(iterable: object, start: object = 0) -> Lazy | Marked[object]:
    """`enumerate`, as an iterable that a loop can also take by index."""
    if type(iterable := progress.unwrapped(iterable)) is Marked:
        return Marked(_enumerate(iterable.iterable, start), **iterable.wishes)
    start, iterable = protocol.callee(operator.index)(start), begun(iterable)

    def whole(stack: bool) -> Indexed | None:
        inner = _dense(iterable, stack)
        return inner and inner._replace(at=lambda k: (progression(start, 1, k), inner.at(k)))

    def pairs() -> Iterator[Any]:
        return (
            (progression(start, 1, k), item) for k, item in enumerate(for_loop_iterator(iterable))
        )

    feed = functools.partial(feeds.enumerated, iterable, start)
    return Lazy(enumerate, whole, pairs, feed if feeds.is_fed(iterable) else None)


def _zip(*iterables: object, strict: bool = False) -> Lazy | Marked[object]:
    """`zip`, as an iterable that a loop can also take by index."""
    for marked in (each for each in iterables if type(each) is Marked):
        bare = [each.iterable if each is marked else each for each in iterables]
        return Marked(_zip(*bare, strict=strict), **marked.wishes)
    iterables = tuple(map(begun, iterables))

    def whole(stack: bool) -> Indexed | None:
        stack = stack or any(map(_is_ragged, iterables))  # It has no other way.
        lazy = [id(each) for each in iterables if isinstance(each, Lazy)]
        found = itertools.takewhile(bool, (_dense(each, stack) for each in iterables))
        parts = [part for part in found if part]
        lengths = [part.length for part in parts if part.length is not None]
        tests = [part.there for part in parts if part.there]
        if len({*lazy}) < len(lazy) or len(parts) < len(iterables) or not lengths:
            return None
        if strict and (tests or len({*map(sizes.key, lengths)}) > 1):
            return None
        length = functools.reduce(functools.partial(sizes.calculate, "Min"), lengths)

        def there(k: object) -> Any:
            both = functools.partial(protocol.operate, "BitAnd")
            return functools.reduce(both, (test(k) for test in tests))

        lists = tuple(items for part in parts for items in part.lists)
        return Indexed(
            length, lambda k: tuple(p.at(k) for p in parts), there if tests else None, lists
        )

    is_fed = not strict and any(map(feeds.is_fed, iterables))
    feed = functools.partial(feeds.zipped, iterables) if is_fed else None
    return Lazy(zip, whole, lambda: zip(*map(for_loop_iterator, iterables), strict=strict), feed)


def _is_ragged(items: object) -> bool:
    """Whether this is a list of traced length, or `reversed` of one."""
    found = iterators.by_index(items) if items.__class__ is reversed else None
    return ragged.is_ragged_list(found.lists[0] if found and found.lists else items)


def _reversed(items: Any) -> Any:
    """`reversed`, as an iterable that a loop can also take by index."""
    if type(items) is Marked:
        return Marked(_reversed(items.iterable), **items.wishes)
    if is_foreign(items):
        return uses.function(reversed, items)
    if not (
        is_array(items)
        or (type(items) is collections.deque and ListView(items).has_runs)
        or varying.is_varying(items)
        or iterators.has_unlike_lengths(items)
        or type(items) in (list, tuple, range, Range, Host, NDArray, np.ndarray)
    ):
        return library.call(reversed, (items,), {})
    is_mutable = type(items) in (list, collections.deque)
    before = [*items] if is_mutable else None  # Its length now is the one that counts.

    def whole(stack: bool) -> Indexed | None:
        if before is not None and has_changed(items, before):
            return None
        if (inner := iterators.by_index(items, stack)) is None:
            return None
        last = protocol.operate("Sub", inner.length, 1)

        def mirrored(of: Callable[[object], object] | None) -> Any:
            return of and (lambda k: of(protocol.operate("Sub", last, k)))

        return inner._replace(at=mirrored(inner.at), there=mirrored(inner.there))

    def backwards() -> Any:
        if type(items) is NDArray:  # Each element is read when it is reached.
            return (protocol.item(items, at) for at in reversed(range(len(items))))
        if type(items) is collections.deque:
            return reversed(lists.opened(items))
        if before is None:
            return reversed([*protocol.iterate(items)])
        size = len(lists.opened(lists.tracked(before)) if stacked.any_in(before) else before)
        return by_position(lists.opened(items), reversed(range(size)))

    return Lazy(reversed, whole, backwards)


def _pool(items: Any) -> Any:
    """The items as they are now. The rows of a NumPy array are views, which see later writes."""
    if type(items) is NDArray:
        return copy.copy(items) if len(items.view.shape) == 1 else items
    return items if type(items) is range or is_array(items) else protocol.as_list(items)


def _product(*iterables: object, repeat: object = 1) -> Lazy:
    """`itertools.product`, as an iterable that a loop can also take by index."""
    pools = [*map(_pool, iterables)] * host.pin(repeat)

    def whole(stack: bool) -> Indexed | None:
        parts = [
            part for pool in pools if (part := iterators.by_index(pool, stack)) and not part.there
        ]
        if len(parts) < len(pools):
            return None

        def at(k: object) -> Any:
            items = []
            for part in reversed(parts):
                items.append(part.at(protocol.operate("Mod", k, part.length)))
                k = protocol.operate("FloorDiv", k, part.length)
            return tuple(reversed(items))

        lists = tuple(items for part in parts for items in part.lists)
        return Indexed(math.prod(part.length for part in parts), at, None, lists)

    return Lazy(itertools.product, whole, lambda: itertools.product(*map(protocol.iterate, pools)))


def _count(start: object = 0, step: object = 1) -> object:
    """`itertools.count`, which a loop can take by index if it counts in ints."""
    if not all(numbers.kind_of_number(part) is int for part in (start, step)):
        return library.call(itertools.count, (start, step), {})
    whole = Indexed(None, lambda k: progression(start, step, k))
    return Lazy(itertools.count, lambda _: whole, lambda: map(whole.at, itertools.count()))


def _cycle(iterable: object, /) -> object:
    """`itertools.cycle`, which a loop can take by index over a sequence or an array."""
    if not (type(iterable) in (list, tuple, range) or is_array(iterable)):
        return library.call(itertools.cycle, (iterable,), {})

    def whole(_: bool) -> Indexed:
        pool = iterable if is_array(iterable) else protocol.as_list(iterable)
        size = host.pin(protocol.length(pool))

        def at(k: object) -> Any:
            return protocol.item(pool, protocol.operate("Mod", k, size))

        return Indexed(None if size else 0, at, None, (iterable,) * (type(iterable) is list))

    return Lazy(itertools.cycle, whole, lambda: itertools.cycle(for_loop_iterator(iterable)))


def _length_hint(items: object, *default: object) -> object:
    """`operator.length_hint`, which `list` and its kin need only as a guess, and others exactly."""
    if type(items) is Lazy and hasattr(items.stands_for, "__length_hint__"):
        current().refuse("needs-a-value", "This line asks how many items an iterator has left.")
    if varying.is_varying(items) or type(items) is list:
        return protocol.length(items)
    if is_foreign(items):
        return uses.function(operator.length_hint, items, *default)
    return library.call(operator.length_hint, (items, *default), {})


def _dense(items: object, stack: bool) -> Indexed | None:
    """As `iterators.by_index`, with the items that are there moved to the front, to be counted."""
    found = iterators.by_index(items, stack)
    if found is None or found.there is None:
        return found
    items, step = (found.lists[0], -1) if items.__class__ is reversed else (items, 1)
    run = ListView(items).as_run() if type(items) in (list, collections.deque) else None
    if run is None or leaf_types.is_on_host(run.mask):
        return None
    mask = leaf_types.on_device(run.mask)[::step]
    order, count = jnp.argsort(~mask, stable=True), Number(mask.sum(), int, (0, run.length))
    return found._replace(
        at=lambda k: found.at(Number(protocol.item(order, k), int)),
        there=lambda k: protocol.operate("Lt", k, count),
    )


overloads.replace(enumerate, _enumerate)
overloads.replace(zip, _zip)
overloads.replace(operator.length_hint, _length_hint)
overloads.replace(reversed, _reversed)
overloads.replace(itertools.product, _product)
overloads.replace(itertools.count, functools.partial(uses.iterator, itertools.count, _count))
overloads.replace(itertools.cycle, functools.partial(uses.iterator, itertools.cycle, _cycle))
