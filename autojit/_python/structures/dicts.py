"""Dicts, used without reading more of the caller's than the code does."""

from __future__ import annotations

import collections
import functools
from typing import Any

from autojit._control import union_split
from autojit._control.looping import iterables
from autojit._host import library
from autojit._objects import adapters, lists, shadows, snapshots
from autojit._python import preludes, variables
from autojit._python.structures import keys
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, key_orders, overloads, protocol, sizes
from autojit._values.deferred import Unread
from autojit._values.host import Host
from autojit._values.unions import Union, is_maybe_unset

TYPES: tuple[type, ...] = dict, collections.defaultdict


def has_key(mapping: dict[object, object], key: object) -> Any:
    """`key in mapping`, guarded without reading the value."""
    key, record = variables.hashable(key), shadows.record_of(mapping)
    there = dict.__contains__(mapping, key)
    if is_maybe_unset(value := dict.get(mapping, key)):
        return protocol.each_option(lambda option: option is not UNBOUND, value)
    if record and type(dict.get(mapping, key)) is Unread and not record.counted:
        record.will_read()
        current().guard("{1} in {0}", record.path, key)
    elif record and not there:
        record.lacks(key)
    return there


def length(mapping: dict[object, object]) -> Any:
    """The number of keys that are there."""
    unsure = [key for key, value in mapping.items() if is_maybe_unset(value)]
    sure = len(mapping) - len(unsure) - (key_orders.SLOT in mapping)
    add = functools.partial(protocol.operate, "Add")
    return functools.reduce(add, (has_key(mapping, key) for key in unsure), sure)


@overloads.overload(dict)
def _copied(fn: type, /, *args: Any, **named: object) -> object:
    """`dict(mapping)`, which need not know which keys are there."""
    if named or len(args) != 1 or type(args[0]) not in adapters.TRACED_KEYS:
        return library.call(fn, args, named)
    shadows.open_slots(args[0])
    return dict(args[0])


def value_of(mapping: Any, key: object) -> Any:
    """`mapping[key]`."""
    given, key = key, keys.as_key(key)
    if type(mapping) is collections.Counter:
        return get(mapping, key, 0)
    if host.is_indexed(key) and type(mapping) is dict and lists.is_table(mapping):
        return host.compute("{0}[{1}]", mapping, key)
    if keys.is_chosen(key) and type(mapping) is dict:
        return preludes.load("look_up")(mapping, key, shown=given)
    if (found := keys.by_changing_key(mapping, key)) is not UNBOUND:
        return found
    key = variables.hashable(key)
    value = shadows.entry(mapping, key)
    value = union_split.narrowed(value) if is_maybe_unset(value) else value
    if is_maybe_unset(value) and getattr(mapping, "default_factory", None):
        make = protocol.callee(mapping.default_factory)
        value = protocol.each_option(lambda x: make() if x is UNBOUND else x, value)
        protocol.set_item(mapping, key, value)
    if value is UNBOUND and getattr(mapping, "default_factory", None):
        value = protocol.callee(mapping.default_factory)()
        snapshots.will_change(mapping)
        will_store(mapping, key)
        mapping[key] = value
    return present(value, key)


def present(value: Any, key: object) -> Any:
    """What a dict holds for `key`, with a `KeyError` on each path on which that is unset."""
    if is_maybe_unset(value):
        return union_split.unless(value, lambda x: KeyError(key) if x is UNBOUND else None)
    if value is UNBOUND:
        raise KeyError(key)
    return value


def get(mapping: dict[Any, Any], key: object, default: object = None) -> object:
    """`dict.get`."""
    if type(key) is Union:
        return protocol.each_option(get, mapping, key, default)
    if (
        host.is_indexed(key)
        and lists.is_table(mapping)
        and (default is None or lists.is_table(default))
    ):
        return host.compute("{0}.get({1}, {2})", mapping, key, default)
    if keys.is_chosen(key):
        return preludes.load("look_up")(mapping, key, default)
    if record := keys.untouched(mapping, key):
        there = host.pin(host.compute("{0} in {1}", key, Host(record.path)))
        return keys.by_changing_key(mapping, key) if there else default
    value = shadows.entry(mapping, variables.hashable(key))
    if is_maybe_unset(value):
        return protocol.each_option(lambda x: default if x is UNBOUND else x, value)
    return default if value is UNBOUND else value


def setdefault(mapping: dict[object, object], key: object, default: object = None) -> object:
    """`dict.setdefault`."""
    if type(key) is Union:
        return protocol.each_option(setdefault, mapping, key, default)
    if has_key(mapping, key := variables.hashable(key)) is not True:
        protocol.set_item(mapping, key, get(mapping, key, default))
    return value_of(mapping, key)


def update(mapping: dict[object, object], /, *others: object, **named: object) -> None:
    """`dict.update`."""
    snapshots.will_change(mapping)
    if len(others) == 1 and iterables.may_raise_midway(others[0]):
        others = preludes.load("update")(mapping, *others) or ()
    plain = (lists.opened(o) if type(o) is dict else library.call(dict, [o], {}) for o in others)
    for key, value in dict(*plain, **named).items():
        will_store(mapping, key)
        mapping[key] = value


def will_store(mapping: dict[object, object], key: object) -> None:
    """Make `key` the last in the dict's order, on the paths on which a store will add it."""
    if not is_maybe_unset(dict.get(mapping, key)):
        return
    is_in_place = key_orders.SLOT not in mapping and key == next(reversed(mapping))
    if not is_in_place and (is_there := has_key(mapping, key)) is not True:
        turns = key_orders.completed(mapping, mapping).turns
        last = functools.reduce(functools.partial(sizes.calculate, "Max"), turns.values())
        late = sizes.calculate("Add", last, 1)
        turns[key] = sizes.calculate("Select", is_there, turns[key], late)
        mapping[key_orders.SLOT] = key_orders.KeyOrder(turns)


def will_delete(mapping: dict[object, object]) -> None:
    """Refuse to take a key from a dict whose order is traced, which would move the others."""
    if key_orders.SLOT in mapping:
        lists.with_known_keys(mapping)


for _cls in adapters.TRACED_KEYS:
    overloads.METHODS |= {(_cls, fn.__name__): fn for fn in (get, setdefault)}
overloads.METHODS |= {(cls, "update"): update for cls in TYPES}  # A counter's adds.
