"""Decide when a host call is made: before the program if that is the same, or else inside it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import jax

from autojit import _private
from autojit._context.ownership import here
from autojit._host import callables, padded_inputs, trace_cache
from autojit._host.calls import before, callbacks, during, finalizers, loans, reachability
from autojit._host.calls.delivery import Delivery
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._report.decisions import Decision
from autojit._trace import parts
from autojit._trace.context import current
from autojit._values import failures
from autojit._values.foreign import Known, Unused


def call(request: Request) -> Any:
    """Have the host make a call each time that the line runs. Returns the result's stand-in."""
    trace = current()
    trace.check()  # Python runs a `finally` block as a trace is abandoned.
    if request.kind is Kind.REFUSED:
        trace.refuse("hidden-state", f"`{request.name}` {request.kind.value}.")
    if request.kind.has_effects and parts.outputs() != trace.host.streams:
        if request.kind not in (Kind.CLOCK, Kind.DRAW):
            trace.refuse("hidden-state", "This output is redirected inside the call.")
    if request.kind.has_effects and request.kind not in (Kind.OUTPUT, Kind.CLOCK):
        if jax.config.jax_debug_nans or jax.config.jax_debug_infs:
            what = f"To find a NaN, JAX runs the call again, which would repeat `{request.name}`."
            trace.refuse("hidden-state", f"{what} Look for it under `jax.disable_jit()`.")
    if request.kind.has_effects and request.kind is not Kind.OUTPUT:
        padded_inputs.require_whole([*request.args, *request.kwargs.values()])
    delivery = Delivery(request)
    if request.kind is Kind.EFFECT and delivery.is_of_thread:
        request.kind = Kind.BOUND
    why = _why_in_the_program(request, delivery)
    if (place := here()) and (why or request.kind is not Kind.SETTING):
        when = "in the program" if why else "before the program"
        decision = Decision(place, "call", when, f"`{request.name}` {why or request.kind.value}")
        decisions, key = trace.flow.decisions, (place, f"call {request.name}")
        decisions[key] = decision if why else decisions.get(key, decision)
    if not why and not (trace.host.dry and request.kind.has_effects):
        result = before.call(request, delivery)
    else:
        result = _in_the_program(request, delivery, why)
    loans.note(result, delivery.loans)
    if request.kind.may_do_anything:
        finalizers.note(result, delivery.lifetime)
    return result


def _in_the_program(request: Request, delivery: Delivery, why: str) -> Any:
    trace = current()
    code = trace.faults.first["code"]
    result = during.call(request, delivery, trace_cache.is_recording())
    if not why:  # The calls that follow are to be reported as a real call would make them.
        trace.faults.first["code"] = code
    trace.host.has_callbacks |= bool(why) and (
        request.kind is not Kind.PURE or type(result) is Unused
    )
    return result


def show(
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, Any],
    name: str,
    code: Sequence[object] = (),
    file: object = None,
) -> None:
    """Call `fn`, which only makes output of its arguments, and may run the user's `code`."""
    call(Request(fn, args, kwargs, Kind.OUTPUT, name, file, code))


def _why_in_the_program(request: Request, delivery: Delivery) -> str:
    """Why the call cannot be made before the program, as a clause, or "" if it can."""
    trace, kind = current(), request.kind
    if delivery.arrays:
        return "takes a traced value"
    if trace.detached:
        return "is in a derivative rule"
    if request.uses_container:
        return "uses a container that the device cannot hold"
    if not kind.has_effects:
        return "reads what may change meanwhile" if _is_disturbed(request) else ""
    if trace.scope.snapshots:
        return "is in a compiled loop" if trace.scope.indices else "is under a traced test"
    if trace.host.has_callbacks or (
        not trace.host.ticket and _private.has_effects(trace.jax_trace)
    ):
        return "follows a call that is in the program"
    if failures.guards():
        return "follows a line that may raise"
    if kind is Kind.CLOCK and callbacks.work_so_far():
        return "waits for the device"
    is_output = kind is Kind.OUTPUT or (request.is_marked and not request.types)
    if is_output and (delivery.runs_users_code or request.is_marked):
        return "may change what earlier lines read"
    if is_output and trace_cache.is_recording():
        return "is in a function that JAX traces"
    if trace.host.locks:
        return "needs a lock"
    return "is under an outer `jax.jit`" if trace.is_staged() else ""


def _may_read_a_log(request: Request) -> bool:
    """Whether the program has logged to a file, and a read does not plainly name another."""
    if not reachability.is_disturbed(reachability.LOGS):
        return False
    owner = callables.owner_of(request.fn)
    name: Any = owner if issubclass(type(owner), PurePath) else next(iter(request.args), None)
    if not issubclass(type(name), str | PurePath):
        return True
    return any(log.startswith(os.path.realpath(name)) for log in current().exposure.logs)


def _is_disturbed(request: Request) -> bool:
    """Whether a read may give something else after the calls that the program makes."""
    trace, subject = current(), request.subject
    if request.kind is Kind.PURE:
        return False
    key = None if subject is None else id(subject.expr.value if type(subject) is Known else subject)
    if request.site in trace.notes.late or reachability.is_disturbed(key):
        return True
    # A loop may be waiting for a file.
    if request.kind is Kind.READ and (trace.scope.indices or _may_read_a_log(request)):
        return True
    if trace.scope.indices:
        trace.exposure.hoisted[request.site] = key
    return False
