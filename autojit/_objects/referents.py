"""What an object holds when autojit has no adapter for it, as the garbage collector sees it."""

from __future__ import annotations

import gc
import itertools
import types
from collections.abc import Iterator
from typing import Any

from autojit._context import ownership
from autojit._objects import adapters, graph
from autojit._objects.adapter_lookup import adapter_of
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._values import deferred, host, ndarrays, numbers

REACH = 500  # objects looked at. A wrapper keeps what it wraps within a few steps.


def _parts(thing: object) -> list[Any]:
    if is_array(thing) or issubclass(type(thing), type | types.ModuleType):
        return []
    if type(thing) is types.FunctionType:  # Its globals lead to everything.
        opaque = current().is_users(thing) and not is_of_trace(thing)
        return [] if opaque else [*(thing.__closure__ or ()), thing.__defaults__]
    if id(thing) in current().objects.unshadowed:
        return []
    if type(thing) is types.MethodType:
        return [thing.__self__] if is_of_trace(thing.__self__) else []
    if type(thing) is deferred.Unread:
        return [thing.loaded]
    return gc.get_referents(thing)


def is_of_trace(value: Any) -> bool:
    """Whether `value` is a shadow or a rewritten function."""
    traced = adapter_of(value) is adapters.FUNCTION and ownership.is_traced(value.__builtins__)
    return traced or id(value) in current().objects.records


def inside(thing: object) -> Iterator[Any]:
    """The objects that `thing` leads to, the nearest first."""
    asked = itertools.count()
    found = graph.walk(
        [thing], lambda holder: _parts(holder)[:REACH] if next(asked) < REACH else ()
    )
    return itertools.islice(found, 1, None)


def holds_shadows(thing: object) -> bool:
    """Whether `thing` is, or leads to, a shadow or a rewritten function."""
    return is_of_trace(thing) or any(map(is_of_trace, inside(thing)))


def holds_traced(thing: object) -> bool:
    """Whether `thing` has a value inside that means nothing after the call."""
    return any(
        is_tracer(x) or type(x) in (host.Host, numbers.Number, ndarrays.Buffer)
        for x in inside(thing)
    )
