"""Leave a call to the host, if it is one of Python's own that needs the data of traced values.

`Counter(labels)`, `bin(count)` and `zip(*history)` have results whose structure only the data
decides. Each is first traced and refused. `_capture/fallbacks.py` then notes the call, and the next
trace makes it a host call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from autojit._context import ownership
from autojit._host import callables, policy
from autojit._host.calls import print_and_log, schedule
from autojit._host.calls.request import Request, Starred
from autojit._host.policy import Kind
from autojit._python.structures import hosted
from autojit._trace.context import active
from autojit._values import host, protocol
from autojit._values.foreign import Kept


def is_noted() -> bool:
    """Whether the expression that the user's code is at has been refused in an earlier trace."""
    trace = active()
    return bool(trace and trace.notes.for_host and ownership.expression() in trace.notes.for_host)


def callee(fn: Any) -> Callable[..., Any]:
    """What the user's code calls in place of `fn`."""
    return hosted.watched(fn, _callee(fn))


def _callee(fn: Any) -> Callable[..., Any]:
    if not is_noted():
        return protocol.callee(fn)
    if fn is print or fn is print_and_log.printer:
        return print_and_log.printer
    if policy.works_on_copies(fn):
        return functools.partial(_on_host, fn)
    return functools.partial(_traced, protocol.callee(fn))


def starred(items: object) -> Iterable[object]:
    """The arguments that `*items` gives a call. The host takes them apart, if the call is its."""
    return [Starred(items)] if is_noted() else protocol.iterate(items)


def _traced(fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return fn(*Starred.spliced(args, protocol.iterate), **kwargs)


def _on_host(fn: Any, /, *args: object, **kwargs: object) -> Any:
    is_class = isinstance(fn, type) and fn not in host.NUMBERS
    if is_class and issubclass(fn, Collection):
        args = tuple(map(hosted.listed, args))
    args = tuple(Starred(hosted.listed(x.items)) if type(x) is Starred else x for x in args)
    request = Request(_made, (fn, *args), kwargs, Kind.UNTRACEABLE, callables.name_of(fn))
    request.types = (Kept(fn),) if is_class else ()
    return schedule.call(request)


def _made(fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return fn(*Starred.spliced(args), **kwargs)
