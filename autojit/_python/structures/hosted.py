"""Sets and dicts that stay on the host, because only the data decides which keys they have.

Each is first traced as any other. If the trace is refused, `_capture/fallbacks.py` notes where the
container was made, and in the next trace each use of it is a host call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from autojit._context import ownership
from autojit._control.looping import iterables
from autojit._host import callables, library
from autojit._host.calls import uses
from autojit._objects import adapters, snapshots
from autojit._python import variables
from autojit._python.structures import dicts, keys
from autojit._trace.context import current
from autojit._values import overloads, protocol


def made(cls: type, make: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """`cls(*args, **kwargs)`: by `make`, unless the host has to have it."""
    if ownership.site() in current().notes.for_host:
        given = (protocol.as_list(x) if iterables.has_next(x) else x for x in args)
        return uses.container(cls, cls, *given, **kwargs)
    return noted(keys.rekeying(ownership.site, functools.partial(make, *args, **kwargs)))


def noted(new: Any) -> Any:
    """What an operation has just made. If that is a set or a dict, the host may have to have it."""
    trace, site = current(), type(new) in adapters.KEYED and ownership.site()
    if site in trace.notes.for_host:
        return uses.container(type(new), _itself, new)
    if site:
        trace.objects.made_at[id(new)] = new, site
        trace.flow.rekeyed |= {site} if dicts.is_unsure(new) else set()
    return new


def _itself(copy: object) -> object:
    return copy


def watched(fn: Any, call: Callable[..., object]) -> Callable[..., Any]:
    """`call`, which stands for `fn`, with a note of any set or dict that it makes."""
    if type(fn) is type and fn in adapters.KEYED:
        return functools.partial(made, fn, call)
    owner = callables.owner_of(fn)
    cls = owner if type(owner) is type else type(owner)
    if cls is set or (cls in adapters.KEYED and fn.__name__ in ("copy", "fromkeys")):
        return lambda *args, **kwargs: noted(call(*args, **kwargs))
    return call


def set_display(members: Iterable[object] = ()) -> Any:
    """The set of a display, or the empty one with which a comprehension starts."""
    return made(set, lambda items: {*map(_key, protocol.iterate(items))}, members)


def dict_display(items: list[tuple[object, object]]) -> Any:
    """The dict of a display with no `**`, or the empty one with which a comprehension starts."""
    return made(dict, lambda pairs: {_key(key): value for key, value in pairs}, items)


def _key(key: object) -> object:
    return keys.rekeying(ownership.site, variables.hashable, key)


def _change(name: str, members: set[object], /, *args: object) -> object:
    """Call a method that changes a set."""
    if name == "add" and len(args) == 1 and keys.is_plain_member(members, *args):
        snapshots.will_change(members)
        members.add(*args)
        return None
    keys.will_add_from(members, *args)
    source = functools.partial(snapshots.source_of, members)
    return keys.rekeying(source, library.call, getattr(members, name), args, {})


for _name in "add", "discard", "remove", "pop", *(x for x in vars(set) if x.endswith("update")):
    overloads.METHODS[set, _name] = functools.partial(_change, _name)
