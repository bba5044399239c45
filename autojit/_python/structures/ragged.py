"""The methods of lists and deques whose length is traced: those of stacks and queues."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from autojit._control import exceptions
from autojit._control.looping import iterables
from autojit._host import library
from autojit._ir import costs
from autojit._objects import lists, piles, shadows, snapshots
from autojit._objects.lists import ListView
from autojit._python import preludes
from autojit._python.structures import keys
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._values import host, leaf_types, protocol, sizes, spans, stacked, varying
from autojit._values.host import Host
from autojit._values.numbers import Number
from autojit._values.overloads import overload
from autojit._values.sizes import calculate
from autojit._values.stacked import Run
from autojit._values.unions import Union
from autojit._values.varying import Span

Items = list[Any] | collections.deque[Any]


def _pile(items: Items, *more: object) -> Run:
    """All the items and any `more` as one pile, which may be new."""
    return keys.or_on_host(items, piles.made_of, [*ListView(items).entries(), *more])


def _become(items: Items, run: Run) -> None:
    """Put one run in place of all the items, unless an iterator would see it."""
    snapshots.will_change(items)
    ListView(items).will_be_stacked()
    _hold(items, run)


def _hold(items: Items, run: Run) -> None:
    limit = getattr(items, "maxlen", None)
    if limit is not None:
        count = calculate("Min", run.span.count, limit)
        run = piles.spanned(run, Span(calculate("Sub", calculate("Add", *run.span), count), count))
    items.clear()
    lists.tracked(items).append(run)


def _place(run: Run, index: Any, error: str) -> Any:
    """An index from either end, as one from the first item. One that is out of range raises."""
    if not sizes.is_integer(index):  # Python raises its own TypeError.
        [None][index.kind() if type(index) is Number else host.sample(index)]
    return exceptions.checked_index(sizes.integer(index), run.span.count, lambda: IndexError(error))


def is_needed(items: Items, index: object = 0) -> bool:
    """Whether a list's length is traced, or would be after a change at `index`."""
    is_traced = sizes.is_traced_integer(index) or host.is_indexed(index)
    is_stacked_deque = type(items) is not list and ListView(items).has_runs
    return piles.is_ragged(items) or is_stacked_deque or (is_traced and bool(items))


def store_in_column(items: list[Any], index: object, value: object) -> bool:
    """Try `items[index] = value` as one write to a column, for an index that is not known yet."""
    view = ListView(items)
    if not _is_worth_stacking(view, index, value):
        return False
    entries, is_stacked = [*map(shadows.read, view.entries()), value], view.has_runs
    fits = all(_may_be_a_row(each, is_stacked or each is value) for each in entries)
    if not (fits and piles.can_hold(entries)):
        return False
    run = _with_item(items, index, value)
    if view.has_iterator:  # It needs real items, so the run is taken apart again.
        items[:] = lists.opened(lists.tracked([run]))
    else:
        _hold(items, run)
    return True


def _is_worth_stacking(view: ListView, index: object, value: object) -> bool:
    size = piles.capacity(view.entries())
    if type(index) is not Host:
        return sizes.is_traced_integer(index) and size > costs.COMPARED_ITEMS
    # Python's own numbers stay exact if the loop runs as Python.
    is_traced = view.has_runs or not leaf_types.is_on_host(value)
    return bool(index.expr.axes) and is_traced and size > costs.PILED_TRIPS


def _may_be_a_row(entry: object, is_new: bool) -> bool:
    """Whether an entry loses nothing by being stacked.

    A JAX array that is in the list already, or is the caller's, would come back as another object.
    """
    if type(entry) is Run:
        return not lists.holds_objects(entry)
    if type(entry) is Union:
        return all(_may_be_a_row(each, is_new) for each in entry.options.values())
    if is_array(entry):
        return is_new and is_tracer(entry) and id(entry) not in current().reads.sources
    return entry is None or leaf_types.is_leaf(entry)


def item(items: Items, index: object) -> Any:
    """`items[index]`."""
    run = _pile(items)
    return piles.item(run, _place(run, index, f"{type(items).__name__} index out of range"))


def set_item(items: Items, index: object, value: object) -> None:
    """`items[index] = value`."""
    _become(items, _with_item(items, index, value))


def _with_item(items: Items, index: object, value: object) -> Run:
    """The run of all the items, with `value` at `index`."""
    run, name = _pile(items), "list assignment" if type(items) is list else "deque"
    run = piles.with_item(run, _place(run, index, f"{name} index out of range"), value)
    is_whole = run.key is None and type(items) is list and not piles.is_ragged(items)
    return dataclasses.replace(run, span=None, mask=None) if is_whole else run


def sliced(items: list[Any], part: slice) -> list[Any]:
    """`items[part]`."""
    is_reversed, plain, stepped = spans.forwards(part)
    if not ListView(items).entries():
        return []
    if lists.holds_objects(run := _pile(items)):
        ListView(items).unroll_if_known()
        run = lists.twin(run)
    start, count = run.span
    if is_reversed:
        start = calculate("Sub", run.length, calculate("Add", start, count))
        run = lists.taken(run, range(run.length)[::-1])
    span = spans.clipped(plain, count)
    run = piles.spanned(run, Span(calculate("Add", start, span.start), span.count))
    run.key = None
    if stepped.step:
        front = piles.made_of([lists.taken(run, range(run.length))])
        count = calculate("FloorDiv", calculate("Add", span.count, stepped.step - 1), stepped.step)
        run = piles.spanned(lists.taken(front, range(front.length)[stepped]), Span(0, count))
    made: list[Any] = lists.tracked([run])
    return made


def without(items: list[Any], part: slice) -> list[Any]:
    """The entries that `del items[part]` leaves, for a slice with no step."""
    start, count = spans.clipped(part, _pile(items).span.count)
    kept = [] if part.start is None else sliced(items, slice(start))
    kept += [] if part.stop is None else sliced(items, slice(calculate("Add", start, count), None))
    return lists.tracked(kept)  # type: ignore[no-any-return]


def append(items: Items, value: object) -> None:
    """`append`, for a list or a deque that is a pile."""
    _become(items, _pile(items, value))


def pop(items: Items, index: object = -1, /, name: str = "pop") -> Any:
    """`pop`, `popleft` and `del`."""
    run = _pile(items)
    empty = "pop from empty list" if type(items) is list else "pop from an empty deque"
    if name == "pop":
        exceptions.raise_if(
            protocol.truth(protocol.operate("Lt", run.span.count, 1)), IndexError(empty)
        )
    if name == "pop" and type(index) is int and index in (0, -1):
        at = index and calculate("Sub", run.span.count, 1)
    else:
        at = _place(run, index, f"{name} index out of range")
    found = piles.item(run, at)
    _become(items, piles.removed(run, at))
    return found


def insert(items: Items, index: object, value: object, /) -> None:
    """`insert` and `appendleft`."""
    if getattr(items, "maxlen", None) is not None:
        return lists.opened(items).insert(index, value)  # type: ignore[no-any-return]
    run = _pile(items)
    return _become(
        items, piles.inserted(run, spans.clipped(slice(index, None), run.span.count).start, value)
    )


def _clear(items: Items, /) -> None:
    snapshots.will_change(items)
    ListView(items).entries()
    items.clear()


def extend(queue: collections.deque[Any], more: object, /) -> None:
    """`deque.extend`."""
    if iterables.is_made_stepwise(more):
        return preludes.load("extend")(queue, more)  # type: ignore[no-any-return]
    entries = protocol.as_list(more)
    if not (ListView(entries).has_runs or ListView(queue).has_runs):
        library.call(queue.extend, (entries,), {})
    elif entries:
        _become(queue, piles.made_of([*ListView(queue).entries(), *stacked.flat(entries)]))


@overload(collections.deque)
def _deque(fn: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    """A queue that starts with as many items as an array decides."""
    is_plain = len(args) in (1, 2) and kwargs.keys() <= {"maxlen"}
    if is_plain and type(args[0]) is iterables.Stream:
        args = protocol.as_list(args[0]), *args[1:]
    if not (is_plain and (varying.is_varying(args[0]) or is_ragged_list(args[0]))):
        return library.call(fn, args, kwargs)
    extend(queue := library.call(fn, ((), *args[1:]), kwargs), args[0])
    return queue


def is_ragged_list(value: object) -> bool:
    """Whether `value` is a list whose length is traced."""
    return type(value) is list and piles.is_ragged(value)


_METHODS: dict[str, Callable[..., Any]] = {
    "pop": pop,
    "popleft": lambda queue: pop(queue, 0),
    "insert": insert,
    "appendleft": lambda queue, value: insert(queue, 0, value),
    "clear": _clear,
    "rotate": lambda queue, *steps: preludes.load("rotate")(queue, *steps),
}


def method(name: str, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """The method of this name, which is `otherwise` for a length that is known."""

    def call(items: Items, /, *args: object) -> Any:
        index = args[:1] if name in ("pop", "insert") else ()
        if name == "pop" and index and type(items) is not list:
            return otherwise(collections.deque(), *args)  # Python's own TypeError.
        return (_METHODS[name] if is_needed(items, *index) else otherwise)(items, *args)

    return call
