"""Keys and indices that an array gives, or that change from call to call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from autojit._context.signals import Refuse, Signal
from autojit._host.calls import hosting
from autojit._objects import adapters, graphdefs, lists, shadows, snapshots
from autojit._objects.lists import ListView
from autojit._python import variables
from autojit._trace import templates
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.notes import HANDLES
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, leaf_types, protocol
from autojit._values.deferred import Unread
from autojit._values.foreign import is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number

T = TypeVar("T")
_IN_RANGE = "-len({0}) <= {1} < len({0})"


def is_traced(key: object) -> bool:
    """Whether a key depends on an array, or on the index of a compiled loop."""
    return type(key) is Number or is_tracer(key) or host.is_indexed(key)


def is_chosen(key: object) -> bool:
    """Whether an array decides which entry of a dict `key` names."""
    return type(key) is Number or (type(key) is tuple and any(map(is_chosen, key)))


def as_key(key: Any) -> Any:
    """A traced NumPy number as the Python number that it equals, to look something up by."""
    if type(key) is tuple:
        return tuple(map(as_key, key))
    if type(key) is not Staged:
        return key
    return protocol.attribute(key, "item")()


def is_plain_member(members: object, item: object) -> bool:
    """Whether the call made this set, and Python can look `item` up there as it is."""
    if type(item) is tuple:
        return all(is_plain_member(members, part) for part in item or [0])
    return type(members) is set and type(item) in (int, str) and not shadows.record_of(members)


def or_on_host(container: object, run: Callable[..., T], /, *args: object) -> T:
    """`run(*args)`, which changes a container. If that fails, the host may have the container."""
    return blaming(lambda: snapshots.source_of(container), run, *args)


def blaming(source: Callable[[], Hashable], run: Callable[..., T], /, *args: object) -> T:
    """`run(*args)`. If that fails, the host may have what comes from this site or path."""
    try:
        return run(*args)
    except (Signal, TypeError) as signal:  # Hashing a tracer raises that.
        (signal if type(signal) is Refuse else current().flow).hostable.add(source())
        raise


def to_change(mapping: object, key: object) -> Any:
    """A key that is to be added to a dict or removed from it, as Python can hash it."""
    return or_on_host(mapping, variables.hashable, key)


def refuse_hosts_keys(container: object, *sources: Any) -> None:
    """Refuse a set or a dict the keys of one that the host has. The host can then have both."""
    for source in filter(is_foreign, sources if type(container) in adapters.KEYED else ()):
        if source.python_type() in (*hosting.CLASSES, frozenset):
            or_on_host(container, source.needs_value)


def untouched(items: object, key: object) -> shadows.Record | None:
    """The record of a caller's unchanged container, if each call can look `key` up in it."""
    record = shadows.record_of(items) if type(key) is Host and not key.expr.axes else None
    if record is None or record.owner or record.keys or type(items) not in (list, tuple, dict):
        return None
    record.will_read()
    ListView(items).note_read()
    return record if snapshots.same_items(record.initial, record.kind.items(items)) else None


def by_changing_key(items: object, key: Any) -> Any:
    """An item of a caller's container, fetched at each call by that call's key, or UNBOUND."""
    if (record := untouched(items, key)) is None:
        return UNBOUND
    try:
        value = record.real[key.expr.value]
    except (LookupError, TypeError):
        return UNBOUND
    path = Expr(
        templates.ITEM, (record.path, host.argument(key)), value, f"{record.path.label}[...]"
    )
    path.key = f"{record.path.key}/[...]"
    current().notes.will_change(path.key)
    return protocol.shadow(path)


def store_unseen(mapping: object, key: object, value: object) -> bool:
    """Try to store under a key that changes between calls, in a container that is never read."""
    trace, record = current(), shadows.record_of(mapping)
    # The store may have to be undone.
    undone = trace.scope.snapshots or HANDLES in trace.notes.needs
    if record is None or record.owner or undone or record.path.key in trace.notes.keyed:
        return False
    found = graphdefs.outline(key, leaf_types.is_traced)[1]
    if {*map(type, found)} != {Host} or not lists.is_table(key) or record.counted or record.absent:
        return False
    entries = record.kind.items(mapping).values()
    is_unread = all(type(v) is Unread and v.loaded is UNBOUND for v in entries)
    if is_unread and type(mapping) is list:
        real = Host(record.path)
        is_unread = type(host.sample(key)) is int and host.pin(host.compute(_IN_RANGE, real, key))
    if is_unread:
        record.unseen.append((host.argument(key), value))
    return is_unread
