"""Trace one call, starting again with better notes until it works or is refused."""

import collections
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autojit._capture import donation, endings, python_loops, writes
from autojit._capture.arguments import Arguments
from autojit._capture.fallbacks import Fallbacks
from autojit._capture.result import Capture
from autojit._context import ownership, tapes
from autojit._context.decorated import Options
from autojit._context.signals import Refuse, Restart, Unreachable
from autojit._control import exceptions, flags
from autojit._host import padded_inputs
from autojit._host.calls import (
    audits,
    callbacks,
    copies,
    during,
    edits,
    loans,
    reachability,
    settings,
)
from autojit._ir import costs, jaxprs, program
from autojit._ir.autodiff import effects
from autojit._ir.emit import exits
from autojit._ir.fold import fold
from autojit._objects import adapter_lookup, padded, shadows, snapshots, subclassed
from autojit._report.errors import Place, refusal
from autojit._trace.arrays import is_tracer
from autojit._trace.context import Trace, running
from autojit._trace.notes import ALL_SIDES, IN_ORDER, RESULTS, RUNS_ONCE, SPREAD, Notes
from autojit._trace.sentinels import VOID
from autojit._values import failures, protocol, weak_types

RESTARTS = 200


def _run(captured: Capture) -> list[Any]:
    trace, notes = captured.trace, captured.trace.notes
    trace.begin()
    with running(trace), subclassed.unchanged(), settings.filters_put_back():
        try:
            fn, args, kwargs = captured.arguments.shadows()
            trace.faults.call = endings.WholeCall()
            trace.faults.all_exit |= trace.scope.options.donate
            trace.notes.needs |= {RUNS_ONCE} if captured.arguments.picked("donate") else set()
            try:
                captured.result = protocol.callee(fn)(*args, **kwargs)
                trace.check()
                edits.refuse_deadlock()
                known = set(notes.changing)
                captured.writes = writes.collect()
                if notes.changing != known:
                    trace.restart()
            except Unreachable:
                captured.result = VOID
            except RecursionError:
                trace.check()
                trace.refuse(
                    "limit", "The calls, or the objects, are nested deeper than can be traced."
                )
            except BaseException as error:
                if not exceptions.is_user_error(error):
                    raise
                exceptions.screen(error)
                alone = not (
                    trace.faults.payloads or trace.host.ticket or exceptions.holds_shadows(error)
                )
                if alone and not exceptions.is_exit(error):
                    raise
                exceptions.defer(error)  # What came before it has to happen first.
                captured.error = error if alone else None
            audits.collect()
            padded_inputs.require_unpinned()
            if not all(each.is_by_jax for each in trace.sizes.assumptions):
                trace.refuse("varying-size", "Code that is not rewritten tests a size that varies.")
            if trace.host.rules_have_output:  # The call has to wait for their output too.
                during.run(bool)
            if trace.host.calls and loans.any_copy() and trace.is_staged():  # No audit follows.
                during.run(copies.end_run)
            return _export(captured)
        except RecursionError:
            trace.refuse("limit", "An object is nested deeper than can be traced.")
        finally:
            shadows.disarm()


def _export(captured: Capture) -> list[Any]:
    trace, leaving = captured.trace, captured.leaving
    leaving.identities = writes.lasting(captured.result, captured.writes)
    leaving.keeps_inputs = not (trace.scope.options.donate or captured.arguments.picked("donate"))
    captured.forms = [
        leaving(value) for value in (captured.result, *(w.value for w in captured.writes))
    ]
    captured.builders, captured.returned = (
        [*map(leaving.builder, captured.forms)],
        len(leaving.leaves),
    )
    if trace.faults.outstanding():
        captured.fault = leaving(failures.pending())
        captured.failures = dict(endings.failures(trace.faults.call, leaving))
    if failures.unclosed():  # Only the trace has it by now.
        snapshots.refuse_unfinished()
    leaving.require_serials()
    leaving.require_views()
    loans.settle(leaving)
    leaving.close_gaps()
    captured.sources = leaving.sources
    captured.outputs = [
        *{id(s.value): s.value for s in captured.sources if is_tracer(s.value)}.values()
    ]
    return captured.outputs


def _can_run_again(trace: Trace, closed: Any) -> bool:
    """Whether all that a run of the program does is either undone or on the tape."""
    is_exposed = trace.exposure.exposed and reachability.WORLD in trace.exposure.disturbed
    is_audited = is_exposed or trace.host.rules_have_output  # Draws and clocks expose nothing.
    return not (trace.faults.all_exit or is_audited or effects.has_users_callback(closed.eqns))


def _attempt(captured: Capture) -> None:
    fold.tally.set(tally := collections.Counter[Any]())
    with jax.check_tracer_leaks(False):  # The trace holds its tracers until it has been read.
        trace, closed = captured.trace, jaxprs.trace(lambda: _run(captured))
        with running(trace):
            for constant in filter(is_tracer, closed.consts):
                jax.lax.stop_gradient(constant)  # This raises if its trace has ended.
            closed = exits.guarded(padded.jaxpr(closed))
            weak_types.review(closed.eqns)
            callbacks.require_one_device(closed, captured.arguments.options)
            if trace.sizes.may_grow and not _can_run_again(trace, closed):
                trace.learn(trace.notes.needs, RUNS_ONCE)
        changes = any(failure.writes for failure in captured.failures.values())
        if captured.error and not (changes or jaxprs.has_effects(closed)):
            raise captured.error
        if trace.host.may_rerun and effects.has_users_callback(closed.eqns):
            audits.forbid_rerun(trace, "a callback of JAX's may have run")
        donates = trace.scope.options.donate  # Donation still needs the marks.
        captured.jaxpr, used = program.finished(closed if donates else exits.unmarked(closed))
        captured.inputs = [*map(list(trace.reads.inputs).__getitem__, used)]
        captured.warnings = [*python_loops.review(trace, tally), *trace.host.warnings.values()]
        captured.warnings += python_loops.all_on_host(trace, tally, bool(captured.jaxpr.eqns))
        donation.arrange(captured)
        flags.guard_waste(trace, costs.operations(captured.jaxpr.eqns) if trace.flow.waste else 0)


def capture(
    fn: Callable[..., object],
    values: Sequence[object],
    notes: Notes,
    options: Options,
    jit: dict[str, Any],
    abstract: bool = False,
) -> Capture:
    """Trace a call of `fn`, given the value of each parameter, or raise the refusal."""
    inner, fallbacks = adapter_lookup.innermost_function(fn), Fallbacks(notes)
    own, code = ownership.package(ownership.module_of(inner)), getattr(inner, "__code__", None)
    home = code and Place(code.co_filename, code.co_firstlineno, code.co_name)
    refusals: list[Refuse] = []
    notes.needs -= {ALL_SIDES, SPREAD} | ({RESULTS, IN_ORDER} if IN_ORDER in notes.needs else set())
    notes.needs_jax.clear()  # A line may now call another function, which keeps NumPy's types.
    for _ in range(RESTARTS):
        trace = Trace(notes, options, own)
        trace.home, trace.reads.abstract, trace.reads.by_value = home, abstract, fallbacks.constants
        trace.host.dry = not tapes.current().live
        captured = Capture(trace, Arguments(fn, values, jit))
        try:
            contextvars.copy_context().run(_attempt, captured)
        except jax.errors.UnexpectedTracerError as error:
            what = "A traced value was kept where autojit cannot see it, such as inside a library."
            what += " If JAX traces a function that reads a loop's variable, define it in the loop."
            raise refusal("cannot-leave", what, home) from error
        except Restart:
            continue
        except Refuse as signal:
            first = refusals[0] if refusals else signal
            # Pinning the flags, or leaving a container to the host, may lead to the true cause.
            is_for_a_key = any(signal.hostable) and signal.error.kind == "needs-a-value"
            refusals += [] if trace.flow.shared or is_for_a_key else [signal]
            if fallbacks.relax(trace, signal):
                continue
            raise first.error.with_traceback(first.__traceback__) from first.error.__cause__
        return captured
    raise refusal("limit", f"Tracing started again {RESTARTS} times.", home)
