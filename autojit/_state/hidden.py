"""What an object holds when autojit has no adapter for it, as the garbage collector sees it."""

from __future__ import annotations

import gc
import itertools
import types
from collections.abc import Iterator
from typing import Any

from autojit._context import ownership
from autojit._state import kinds, watching
from autojit._state.exprs import Expr
from autojit._state.families import kind_of
from autojit._state.trace import current, is_array, is_tracer

REACH = 500  # objects looked at. A wrapper keeps what it wraps within a few steps.


def _parts(thing: Any) -> list[Any]:
    if is_array(thing) or issubclass(type(thing), type | types.ModuleType):
        return []
    if type(thing) is types.FunctionType:  # Its globals lead to everything.
        return [] if current().is_users(thing) else [*(thing.__closure__ or ()), thing.__defaults__]
    return gc.get_referents(thing)


def _inside(thing: Any) -> Iterator[Any]:
    """The nearest first."""
    seen, pending = {id(thing)}, [thing]
    for holder in itertools.islice(pending, REACH):
        for part in _parts(holder)[:REACH]:
            if id(part) not in seen:
                seen.add(id(part))
                pending.append(part)
                yield part


def watch_inside(thing: Any, label: str) -> None:
    """Guard the user's functions and objects in `thing`, which a library may use unshadowed."""
    trace = current()
    found = [x for x in _inside(thing) if kind_of(x) and trace.is_users(x)]
    objects = [x for x in found if isinstance(kind_of(x), kinds.Object)]
    names = {name for x in objects for name in object.__dir__(x) if name[:2] != "__"}
    for value in found:
        if not belongs_to_trace(value):
            watching.watch(Expr("{0}", (value,), value, label), names)


def belongs_to_trace(value: Any) -> bool:
    if kind_of(value) is kinds.FUNCTION and ownership.is_traced(value.__builtins__):
        return True
    return is_tracer(value) or id(value) in current().records


def holds_trace(thing: Any) -> bool:
    """Whether it has a tracer or a shadow inside, and so means nothing after the call."""
    return any(map(belongs_to_trace, _inside(thing)))
