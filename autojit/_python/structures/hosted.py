"""Sets, dicts and lists that stay on the host, because the device cannot hold what they become.

Each is first traced as any other. If the trace is refused, `_capture/fallbacks.py` notes where the
container was made, and in the next trace each use of it is a host call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from autojit._context import ownership
from autojit._control.looping import iterables
from autojit._host import callables, library
from autojit._host.calls import uses
from autojit._objects import adapters, lists, snapshots
from autojit._python import variables
from autojit._python.structures import dicts, keys
from autojit._trace.context import current
from autojit._values import overloads, protocol, stacked
from autojit._values.foreign import is_foreign


def made(cls: type, make: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """`cls(*args, **kwargs)`: by `make`, unless the host has to have it."""
    if _site() in current().notes.for_host:
        return uses.container(cls, cls, *map(listed, args), **kwargs)
    run = functools.partial(make, *args, **kwargs)
    return noted(run() if cls is list else keys.blaming(_site, run))


def listed(value: object) -> object:
    """An argument that the host is to use up, with an iterator's items worked out by the trace."""
    is_iterator = iterables.has_next(value) and not is_foreign(value)
    return protocol.as_list(value) if is_iterator else value


def noted(new: Any) -> Any:
    """What an operation has just made. If that is a container, the host may have to have it."""
    trace, site = current(), type(new) in adapters.HOSTED and _site()
    if site in trace.notes.for_host:
        return uses.container(type(new), _itself, new)
    if site:
        trace.objects.made_at[id(new)] = site
        trace.flow.hostable |= {site} if dicts.is_unsure(new) else set()
    return new


def _site() -> Hashable:
    """The user's instruction, unless autojit's own code is making a container for itself."""
    frame = next(ownership.traced_frames(), None)
    return ownership.site() if frame and ownership.is_users_frame(frame) else None


def _itself(copy: object) -> object:
    return copy


def watched(fn: Any, call: Callable[..., object]) -> Callable[..., Any]:
    """`call`, which stands for `fn`, with a note of any container that it makes."""
    if type(fn) is type and fn in adapters.HOSTED:
        return functools.partial(made, fn, call)
    owner = callables.owner_of(fn)
    cls = owner if type(owner) is type else type(owner)
    if cls is set or (cls in adapters.KEYED and fn.__name__ in ("copy", "fromkeys")):
        return lambda *args, **kwargs: noted(call(*args, **kwargs))
    return call


def set_display(members: Iterable[object] = ()) -> Any:
    """The set of a display, or the empty one with which a comprehension starts."""
    return made(set, lambda items: {*map(_key, protocol.iterate(items))}, members)


def list_display(entries: list[Any]) -> Any:
    """The list of a display, whose starred parts may have left runs among its entries."""
    return noted(lists.tracked(entries) if stacked.any_in(entries) else entries)


def dict_display(items: list[tuple[object, object]]) -> Any:
    """The dict of a display with no `**`, or the empty one with which a comprehension starts."""
    return made(dict, lambda pairs: {_key(key): value for key, value in pairs}, items)


def _key(key: object) -> object:
    return keys.blaming(_site, variables.hashable, key)


def _change(name: str, members: set[object], /, *args: object) -> object:
    """Call a method that changes a set."""
    if name == "add" and len(args) == 1 and keys.is_plain_member(members, *args):
        snapshots.will_change(members)
        members.add(*args)
        return None
    keys.refuse_hosts_keys(members, *args)
    return keys.or_on_host(members, library.call, getattr(members, name), args, {})


for _name in "add", "discard", "remove", "pop", *(x for x in vars(set) if x.endswith("update")):
    overloads.METHODS[set, _name] = functools.partial(_change, _name)
