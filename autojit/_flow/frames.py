"""The start and the end of each call of a function of the user's."""

from __future__ import annotations

import sys
from typing import Any

from jax.extend import core

from autojit._context import ownership
from autojit._context.decorated import tracing
from autojit._context.signals import Refuse, Unreachable
from autojit._flow import effects
from autojit._report.errors import refusal
from autojit._state import escape, numbers
from autojit._state.trace import active, current, detached


class Frame:
    """One call of a function of the user's. If a library made it, its result goes to a library."""

    __slots__ = ("caller", "late", "outer", "plain", "trace")

    def __enter__(self) -> Frame:
        self.late = None
        if active() is None:  # JAX is calling a derivative rule after the trace has ended.
            _refuse_another_thread(sys._getframe(1).f_globals)
            self.late = detached(escape.Passage(escape.DEVICE))
            self.late.__enter__()
        self.trace = trace = current()
        self.caller, self.plain, self.outer = trace.caller, trace.plain, None
        trace.caller, trace.plain = None, False
        if self.caller and core.get_opaque_trace_state() != trace.stamps[-1]:
            # Inside the library's own JAX trace, from which no tracer of ours can get out.
            self.outer = trace.faults.first["code"], dict(trace.faults.payloads), trace.conditions
            trace.conditions = [*trace.conditions, *_unfailed()]
            trace.faults.first["code"] = 0
            trace.faults.payloads.clear()
        return self

    def leave(self, result: Any) -> Any:
        if self.caller is None:
            return result
        return escape.Passage(escape.DEVICE if self.outer else self.caller.mode)(result)

    def __exit__(self, kind: Any, error: BaseException | None, frames: Any) -> None:
        trace = self.trace
        try:
            if self.outer:
                code, payloads = trace.faults.first["code"], dict(trace.faults.payloads)
                trace.faults.first["code"] = 0
                if payloads and (error is None or isinstance(error, Unreachable)):
                    effects.raise_from_inside(code, payloads)
                if isinstance(error, Unreachable):
                    trace.refuse("needs-a-value", "Every path through this function raises.")
        finally:
            trace.caller, trace.plain = self.caller, self.plain
            if self.outer:
                trace.faults.first["code"], payloads, trace.conditions = self.outer
                trace.faults.payloads.clear()
                trace.faults.payloads.update(payloads)
            if self.late:
                self.late.__exit__(kind, error, frames)


def _refuse_another_thread(scope: dict[str, Any]) -> None:
    """Traced code has started a thread. That would wait for the trace, which waits for it."""
    for trace in list(tracing.values()):
        if id(scope) in trace.records:
            what = "This function runs in a thread that the decorated call has started."
            trace.signal = Refuse(error := refusal("hidden-state", what, ownership.here()))
            raise error


def _unfailed() -> list[Any]:
    code = current().faults.first["code"]
    return [] if type(code) is int else [(numbers.arithmetic("Eq", code, 0), True)]
