"""What an object holds when autojit has no adapter for it, as the garbage collector sees it."""

from __future__ import annotations

import gc
import itertools
import types
from collections.abc import Iterator
from typing import Any

from autojit._context import ownership
from autojit._state import hooks, host, kinds, numbers, shadows, standins, watching
from autojit._state.exprs import Expr
from autojit._state.families import kind_of
from autojit._state.trace import current, is_array, is_tracer

REACH = 500  # objects looked at. A wrapper keeps what it wraps within a few steps.


def _parts(thing: Any) -> list[Any]:
    if is_array(thing) or issubclass(type(thing), type | types.ModuleType):
        return []
    if type(thing) is types.FunctionType:  # Its globals lead to everything.
        opaque = current().is_users(thing) and not _is_of_trace(thing)
        return [] if opaque else [*(thing.__closure__ or ()), thing.__defaults__]
    if id(thing) in current().strays:
        return []
    if type(thing) in (types.MethodType, standins.Unread):
        return [thing.loaded] if type(thing) is standins.Unread else []
    return gc.get_referents(thing)


def inside(thing: Any) -> Iterator[Any]:
    """The nearest first."""
    seen, pending = {id(thing)}, [thing]
    for holder in itertools.islice(pending, REACH):
        for part in _parts(holder)[:REACH]:
            if id(part) not in seen:
                seen.add(id(part))
                pending.append(part)
                yield part


def _is_users(value: Any) -> bool:
    inner = value.__func__ if type(value) is types.MethodType else value
    return bool(kind_of(value)) and current().is_users(inner) and not _is_of_trace(inner)


def _is_of_trace(value: Any) -> bool:
    traced = kind_of(value) is kinds.FUNCTION and ownership.is_traced(value.__builtins__)
    return traced or id(value) in current().records


def watch_inside(thing: Any, label: str) -> None:
    """Guard the user's functions and objects in `thing`, which a library may use unshadowed."""
    for value in filter(_is_users, inside(thing)):
        path = Expr("{0}", (value,), value, label)
        if isinstance(kind_of(value), kinds.Object):
            current().strays[id(value)] = path
            hooks.install(type(value))
        else:
            watching.watch(path, set())


def twin(obj: Any) -> Any:
    """What holds the attributes of `obj`: its shadow, if a library has handed out the real one."""
    path = current().strays.get(id(obj))
    return obj if path is None else shadows.shadow(path)


def holds_shadows(thing: Any) -> bool:
    return _is_of_trace(thing) or any(map(_is_of_trace, inside(thing)))


def holds_traced(thing: Any) -> bool:
    """Whether it has a value inside that means nothing after the call."""
    return any(is_tracer(x) or type(x) in (host.Host, numbers.Number) for x in inside(thing))
