"""Dicts, used without reading more of the caller's than the code does."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable, ItemsView, KeysView
from typing import Any, cast

from autojit import _private
from autojit._context.ownership import here, site
from autojit._context.signals import Refuse
from autojit._control import exceptions, union_split
from autojit._control.looping import iterables
from autojit._host import library
from autojit._objects import adapter_lookup, adapters, lists, piles, shadows, snapshots
from autojit._python import preludes, variables
from autojit._python.structures import keys
from autojit._report.errors import refusal
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, key_orders, overloads, protocol
from autojit._values.deferred import Unread
from autojit._values.host import Host
from autojit._values.unions import Union, is_maybe_unset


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
def _made(fn: type, /, *args: Any, **named: object) -> object:
    """`dict(...)`, which need not know which keys a mapping has, nor look into any value."""
    if len(args) == 1 and type(args[0]) in adapters.TRACED_KEYS:
        shadows.open_slots(args[0])
        made = dict(args[0])
    elif len(args) == 1 and type(args[0]) is iterables.Lazy and args[0].stands_for is zip:
        pairs = protocol.iterate(args[0])
        made = dict((variables.hashable(pair[0]), *pair[1:]) for pair in pairs)
    else:
        made = library.call(fn, args, {})
    if named:
        protocol.callee(protocol.attribute(made, "update"))(**named)
    return made


def merged(left: dict[object, object], right: dict[object, object]) -> dict[object, object]:
    """`left | right`, for two plain dicts."""
    return {**lists.opened(left), **lists.opened(right)}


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
    key = keys.to_change(mapping, key)
    value = shadows.entry(mapping, key)
    value = union_split.narrowed(value) if is_maybe_unset(value) else value
    factory = getattr(mapping, "default_factory", None)
    if is_maybe_unset(value) and factory is not None:
        make = protocol.callee(factory)
        value = protocol.each_option(lambda x: make() if x is UNBOUND else x, value)
        protocol.set_item(mapping, key, value)
    if value is UNBOUND and factory is not None:
        value = protocol.callee(factory)()
        snapshots.will_change(mapping)
        key_orders.will_store(mapping, key)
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
    if has_key(mapping, key := keys.to_change(mapping, key)) is not True:
        protocol.set_item(mapping, key, get(mapping, key, default))
    return value_of(mapping, key)


def update(mapping: dict[object, object], /, *others: object, **named: object) -> None:
    """`dict.update`."""
    snapshots.will_change(mapping)
    keys.refuse_hosts_keys(mapping, *others)
    if len(others) == 1 and iterables.is_made_stepwise(others[0]):
        others = preludes.load("update")(mapping, *others) or ()
    plain = (lists.opened(o) if type(o) is dict else library.call(dict, [o], {}) for o in others)
    for key, value in dict(*plain, **named).items():
        key_orders.will_store(mapping, key)
        mapping[key] = value


def is_unsure(mapping: object) -> bool:
    """Whether `mapping` is a dict of which a traced test decides whether some key is there."""
    values = mapping.values() if type(mapping) in adapters.TRACED_KEYS else ()  # type: ignore[attr-defined]
    return any(map(is_maybe_unset, values))


def by_index(items: Any) -> iterables.Indexed | None:
    """The keys, values or items of a dict, if a traced test decides which of them are there."""
    is_view = isinstance(adapter_lookup.adapter_of(items), adapters.View)
    if not is_unsure(mapping := _private.mapping_of(items) if is_view else items):
        return None
    key_orders.require_known(mapping)
    shadows.open_slots(mapping)
    names, size = key_orders.keys_of(mapping), length(mapping)

    def at(index: Any) -> object:
        key = names[index]
        if not is_view or isinstance(items, KeysView):
            return key
        return (
            (key, value_of(mapping, key))
            if isinstance(items, ItemsView)
            else value_of(mapping, key)
        )

    def there(index: Any) -> object:
        error = refusal(
            "unset-key", "This loop changes the keys of the dict that it runs over.", here()
        )
        if key_orders.keys_of(mapping) != names:
            current().abandon(Refuse(error))
        exceptions.raise_if(protocol.truth(protocol.operate("NotEq", length(mapping), size)), error)
        return operator.index(index) < len(names) and has_key(mapping, names[index])

    return iterables.Indexed(len(names) + 1, at, there)  # The last step only makes that check.


@overloads.overload(collections.Counter)
def _counter(fn: type, /, *args: object, **named: object) -> object:
    """`Counter(keys)`, where traced tests may have chosen the keys."""
    if named or len(args) != 1 or not _is_listing(args[0]):
        return library.call(fn, args, named)
    counter = fn()
    current().objects.made_at[id(counter)] = site()  # A new key may send it to the host.
    _count(collections.Counter.update, counter, *args)
    return counter


@overloads.overload(collections.Counter.update, collections.Counter.subtract)
def _count(fn: Callable[..., None], counter: Any, /, *args: object, **named: object) -> None:
    """Count some keys in or out."""
    keys.refuse_hosts_keys(counter, *args)
    if named or len(args) != 1 or not _is_listing(args[0]):
        return library.call(types.MethodType(fn, counter), args, named)  # type: ignore[no-any-return]
    is_lazy = iterables.is_made_stepwise(items := cast(Any, args[0]))
    items = items if is_lazy or type(items) is list else [*protocol.iterate(items)]
    if is_lazy or is_unsure(counter) or Union in map(type, items) or piles.is_ragged(items):
        step = 1 if fn is collections.Counter.update else -1
        return preludes.load("tally")(counter, items, step)  # type: ignore[no-any-return]
    return library.call(types.MethodType(fn, counter), (items,), {})  # type: ignore[no-any-return]


def _is_listing(value: object) -> bool:
    return type(value) in (list, tuple, str) or issubclass(type(value), iterables.Lazy)


@overloads.overload(collections.Counter.total)
def _total(_: object, counter: dict[object, object], /) -> object:
    """The sum of the counts, which needs neither their order nor which keys are there."""
    shadows.open_slots(counter)
    return protocol.callee(sum)([get(counter, key, 0) for key in key_orders.keys_of(counter)])


for _name in "subtract", "total":  # They are then looked up without reading the counter.
    overloads.METHODS[collections.Counter, _name] = getattr(collections.Counter, _name)
for _cls in adapters.TRACED_KEYS:
    overloads.METHODS |= {(_cls, fn.__name__): fn for fn in (get, setdefault, update)}
