"""`breakpoint()`, as a host call from a frame that has the user's file, line and variables."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autojit._context import ownership
from autojit._context.signals import Refuse
from autojit._host.calls import schedule
from autojit._host.calls.delivery import Delivery
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import constants, namespaces, shadows, snapshots
from autojit._report.errors import Place, refusal
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.notes import SEES_UNSET
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import overloads
from autojit._values.deferred import Unread

# Before Python 3.13, pdb stops only at the start of a line, as which a jump back counts.
_STEPS = "global __step__\nfor __step__ in __steps__: __results__.append(__step__())"


class _Stop:
    """Calls `breakpoint` as if from a line of the user's, whose module's globals are `scope`."""

    def __init__(self, place: Place, scope: dict[str, Any]) -> None:
        self.place, self.scope = place, scope
        code = compile(_STEPS, place.file, "exec")
        self.code = code.replace(
            co_firstlineno=place.line - 1, co_name=place.function, co_qualname=place.function
        )

    def __call__(
        self,
        variables: dict[str, Any],
        used: dict[str, Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        results: list[object] = []
        # A debugger that steps on would only come to autojit's own code.
        resume = functools.partial(sys.settrace, sys.gettrace())
        steps = functools.partial(breakpoint, *args, **kwargs), resume
        given = self.scope | used, variables
        spaces = given[0] | {"__steps__": steps, "__results__": results}, dict(variables)
        exec(self.code, *spaces)
        for old, new in zip(given, spaces, strict=True):
            for name in (name for name in old if new.get(name, UNBOUND) is not old[name]):
                what = f"The debugger assigns `{name}`, of which it has only a copy."
                raise refusal("hidden-state", f"{what} Use `jax.disable_jit()`.", self.place)
        return results[0]


def _shown(value: object) -> object:
    """`value` if the host can be given it, and otherwise text that says why not."""
    if type(value) is types.GeneratorType or id(value) in current().objects.iterators:
        return "<not available: an iterator made in this call>"  # It would move to the host.
    try:
        Delivery(Request(id, [value], {}, Kind.EFFECT, "breakpoint"))
    except Refuse as signal:
        current().signal = None
        return f"<not available: {str(signal.error).splitlines()[0]}>"
    return value


def _visible(space: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own variables among these, as the host is to see them."""
    own = {name: value for name, value in space.items() if name.isidentifier()}
    return {name: _shown(v) for name, v in own.items() if v is not VOID and v is not UNBOUND}


@overloads.overload(breakpoint)
def _breakpoint(_: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    frame: types.FrameType = next(ownership.user_frames())
    place = Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    record, hook = shadows.record_of(frame.f_globals), sys.breakpointhook
    stop = _Stop(place, record.real if record else frame.f_globals)
    current().objects.constants[id(stop)] = Expr("{0}", (stop,), stop)  # Nothing in it is read.
    constants.guard_identity(Expr("{0}.breakpointhook", (sys,), hook, "sys.breakpointhook"))
    current().notes.needs.add(SEES_UNSET)
    # The call may have changed the globals that it has used. The rest are the module's own.
    slots = {name: snapshots.settled(value) for name, value in dict.items(frame.f_globals)}
    used = {n: v for n, v in slots.items() if type(v) is not Unread and n not in namespaces.FIXED}
    given = _visible(frame.f_locals), _visible(used), args, kwargs
    return schedule.call(Request(stop, given, {}, Kind.EFFECT, "breakpoint", code=[hook]))
