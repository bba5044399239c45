"""The methods of lists and deques, and those that they share with dicts."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence, Sized
from typing import Any

from autojit._control.looping import iterables
from autojit._host import library
from autojit._host.calls import hosting, uses
from autojit._objects import adapters, lists, piles, shadows, snapshots
from autojit._objects.lists import ListView
from autojit._python import preludes
from autojit._python.structures import dicts, histories, keys, ragged, sequences
from autojit._trace.context import current
from autojit._values import key_orders, overloads, protocol, varying
from autojit._values.foreign import is_foreign
from autojit._values.unions import is_maybe_unset

# The methods that need not know which keys a dict has.
_WITH_UNSET_KEYS = "keys", "values", "items", "pop", "copy", "clear"


def length(items: Sized) -> Any:
    """`len(items)`, for a list or a dict."""
    record = shadows.record_of(items)
    size = dicts.length(items) if isinstance(items, dict) else ListView(items).length()
    if record is None or record.counted:
        return size
    if type(items) is not list:
        record.count()
        return size
    added = protocol.operate("Sub", size, len(record.initial))
    return protocol.operate("Add", record.read_length(), added)


def joined(left: Any, right: Any) -> Any:
    """`left + right`, for two lists or two tuples."""
    if type(left) is tuple:
        return left + right
    both = ListView(left).copy() + ListView(right).copy()
    return lists.tracked(both) if ListView(left).has_runs or ListView(right).has_runs else both


def spliced(items: object) -> Iterable[object]:
    """What `[*items]` is made of. If an array decides how many there are, they stay stacked."""
    is_ragged = type(items) in (list, collections.deque) and piles.is_ragged(items)
    stays_stacked = is_ragged or varying.is_varying(items) or type(items) is iterables.Stream
    stays_stacked |= is_foreign(items) and hosting.is_on_host(uses.needed(items))
    return protocol.as_list(items) if stays_stacked else protocol.iterate(items)


def append(items: list[object] | collections.deque[object], item: object) -> None:
    """`list.append`, which reads none of the earlier items."""
    snapshots.will_change(items)
    is_bounded = getattr(items, "maxlen", None) is not None and piles.is_ragged(items)
    run = piles.of(items)
    if is_bounded or (run and (run.key is not None or type(items) is not list)):
        return ragged.append(items, item)
    return items.append(item)


def enqueue(queue: collections.deque[object], item: object) -> None:
    """`deque.append`. If the deque is the caller's and is never read, the item waits in a list."""
    trace, record = current(), shadows.record_of(queue)
    if record and record.counted and not trace.notes.changes(f"{record.path.key}/len"):
        trace.notes.will_grow(record.path.key)
        trace.restart()
    if record is None or record.counted or record.path.key in trace.notes.keyed:
        shadows.open_slots(queue)
        return append(queue, item)
    if record.added is None:
        record.added = []
        for snapshot in trace.scope.snapshots:
            snapshot.keep(record.added, adapters.LIST, record.path.label, {})
    return append(record.added, item)


def extend(items: list[Any], more: object) -> None:
    """`list.extend`, in which what a loop makes stays stacked."""
    snapshots.will_change(items)
    if iterables.is_made_stepwise(more):
        return preludes.load("extend")(items, more)  # type: ignore[no-any-return]
    entries = protocol.as_list(more)
    items.extend(entries)
    if ListView(entries).has_runs:
        lists.tracked(items)


def replace(items: list[Any], entries: list[Any]) -> None:
    """`items[:] = entries`, where the entries may include runs."""
    snapshots.will_change(items)
    ListView(items).entries()
    if ListView(entries).has_runs and ListView(items).has_iterator:  # It needs real items.
        entries = lists.opened(entries)
    items[:] = entries
    if ListView(entries).has_runs:
        lists.tracked(items)


def reverse(items: list[Any]) -> None:
    """`list.reverse`."""
    replace(items, sequences.item_of(items, slice(None, None, -1)))


def shallow(name: str, container: Any, /, *args: object) -> object:
    """Call a method that moves a container's items about, and never looks inside them."""
    if name not in ("keys", "values", "items", "copy"):
        snapshots.will_change(container)
    if name == "keys" and (record := shadows.record_of(container)):
        record.count()
        adapters.DICT.close_holes(container)
        return container.keys()
    if name in ("pop", "insert") and args:
        args = (keys.to_change(container, args[0]), *args[1:])
    if type(container) in adapters.TRACED_KEYS and name in _WITH_UNSET_KEYS:
        shadows.open_slots(container)
        if name == "pop":
            key_orders.require_known(container)
        if name != "pop" or not (args and is_maybe_unset(container.get(args[0]))):
            return getattr(container, name)(*args)
        key = args[0]
        found = dicts.get(container, *args) if args[1:] else dicts.present(container[key], key)
        del container[key]
        return found
    return getattr(lists.opened(container), name)(*args)


def search(name: str, items: Sequence[object], wanted: object, /, *span: object) -> object:
    """`index` or `count`, of a list or a tuple."""
    if not span and (found := histories.summary(getattr(list, name), items, wanted)) is not None:
        return found
    if span or (lists.is_table(items) and lists.is_table(wanted)):
        return library.call(getattr(type(items), name), (items, wanted, *span), {}, package="math")
    if name == "count":
        return preludes.load("count")(items, wanted)
    try:
        type(items)().index("{!r}")
    except ValueError as error:  # Its wording differs between versions of Python.
        missing = str(error).replace("'{!r}'", "{!r}")
    return preludes.load("position")(items, wanted, missing)


def _remove(items: list[Any], wanted: object, /) -> object:
    if lists.is_table(items) and lists.is_table(wanted):
        return library.call(items.remove, (wanted,), {})
    return preludes.load("remove")(items, wanted)


def _rotate(queue: collections.deque[object], *steps: object) -> object:
    return library.call(queue.rotate, steps, {})


_OF_SEQUENCES: dict[tuple[type, str], overloads.Replacement] = {
    (list, "append"): append,
    (collections.deque, "append"): enqueue,
    (list, "extend"): extend,
    (list, "copy"): lambda items: ListView(items).copy(),
    (list, "reverse"): reverse,
    (list, "remove"): _remove,
    **{
        (list, name): ragged.method(name, functools.partial(shallow, name))
        for name in ("pop", "insert", "clear")
    },
    **{
        (collections.deque, name): ragged.method(name, functools.partial(shallow, name))
        for name in ("pop", "popleft", "appendleft", "clear")
    },
    (collections.deque, "extend"): ragged.extend,
    (collections.deque, "rotate"): ragged.method("rotate", _rotate),
}
overloads.METHODS |= _OF_SEQUENCES
for _sequence, _search in itertools.product((list, tuple), ("index", "count")):
    overloads.METHODS[_sequence, _search] = functools.partial(search, _search)
for _cls, _name in itertools.product(adapters.TRACED_KEYS, (*_WITH_UNSET_KEYS, "popitem")):
    overloads.METHODS[_cls, _name] = functools.partial(shallow, _name)
overloads.replace(collections.Counter.copy, functools.partial(shallow, "copy"))  # It is in Python.
