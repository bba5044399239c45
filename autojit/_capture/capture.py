"""Trace one call, starting again with better notes until it works or is refused."""

import collections
import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autojit._capture import python_loops, writes
from autojit._capture.arguments import Arguments
from autojit._capture.fallbacks import Fallbacks
from autojit._context import ownership
from autojit._context.decorated import Options
from autojit._context.signals import Refuse, Restart, Unreachable
from autojit._flow import calls, effects, faults, hosted
from autojit._ir import fold, jaxprs
from autojit._report.errors import Place, refusal
from autojit._state import audits, export, families, numbers, shadows
from autojit._state.exprs import Expr
from autojit._state.forms import Form
from autojit._state.trace import VOID, Notes, Trace, is_tracer, running

RESTARTS = 200


@dataclasses.dataclass
class Capture:
    """All that one trace found. It holds the user's objects, so it is not what is cached."""

    trace: Trace
    arguments: Arguments
    jaxpr: Any = None
    inputs: list[Expr] = dataclasses.field(default_factory=list)
    outputs: list[Any] = dataclasses.field(default_factory=list)
    leaving: export.Export = dataclasses.field(default_factory=export.Export)
    sources: list[export.Source] = dataclasses.field(default_factory=list)
    result: Any = None
    forms: list[Form] = dataclasses.field(default_factory=list)  # of the result, then each write
    builders: list[Callable[..., Any]] = dataclasses.field(default_factory=list)
    writes: list["writes.Write"] = dataclasses.field(default_factory=list)
    fault: Form | None = None  # of the code of the exception to raise, if there can be one
    errors: dict[int, Any] = dataclasses.field(default_factory=dict)  # a builder and a place
    warnings: list[str] = dataclasses.field(default_factory=list)


def _run(captured: Capture) -> list[Any]:
    trace, notes = captured.trace, captured.trace.notes
    trace.begin()
    with running(trace):
        try:
            fn, args, kwargs = captured.arguments.shadows()
            try:
                captured.result = calls.callee(fn)(*args, **kwargs)
                trace.check()
                hosted.refuse_deadlock()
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
                if not faults.is_the_codes(error):
                    raise
                faults.screen(error)
                if not (trace.faults.payloads or trace.ticket or faults.holds_shadows(error)):
                    raise
                faults.defer(error)  # An earlier exception, or a `print`, has to come first.
            audits.collect()
            if trace.rules_speak:  # The call has to wait for their output too.
                effects.emit(bool, [], {})
            return _export(captured)
        except RecursionError:
            trace.refuse("limit", "An object is nested deeper than can be traced.")
        finally:
            shadows.disarm()


def _export(captured: Capture) -> list[Any]:
    trace, leaving = captured.trace, captured.leaving
    captured.forms = [
        leaving(value) for value in (captured.result, *(w.value for w in captured.writes))
    ]
    errors = {
        code: (leaving(error), trace.faults.places[code])
        for code, error in trace.faults.payloads.items()
    }
    if errors:
        captured.fault = leaving(numbers.to_device(trace.faults.first["code"]))
    captured.builders = [*map(leaving.builder, captured.forms)]
    captured.errors = {
        code: (leaving.builder(form), place) for code, (form, place) in errors.items()
    }
    captured.sources = leaving.sources
    captured.outputs = [
        *{id(s.value): s.value for s in captured.sources if is_tracer(s.value)}.values()
    ]
    return captured.outputs


def _attempt(captured: Capture) -> None:
    fold.tally.set(tally := collections.Counter[Any]())
    closed = jaxprs.trace(lambda: _run(captured))
    trace, outputs = captured.trace, closed.jaxpr.outvars
    eqns = jaxprs.needed(closed.jaxpr.eqns, outputs)
    found = sorted((e.params["index"], e.outvars[0]) for e in eqns if e.primitive is jaxprs.input_p)
    eqns, exprs = [eqn for eqn in eqns if eqn.primitive is not jaxprs.input_p], list(trace.inputs)
    captured.inputs = [exprs[index] for index, _ in found]

    def program(*args: Any) -> list[Any]:
        env = jaxprs.environment(closed) | {
            var: arg for (_, var), arg in zip(found, args, strict=True)
        }
        return fold.run(eqns, env, outputs)

    captured.jaxpr = jaxprs.trace(program, [var.aval for _, var in found])
    captured.warnings = python_loops.review(trace, tally)


def capture(
    fn: Any,
    values: Sequence[Any],
    notes: Notes,
    options: Options,
    jit: dict[str, Any],
    abstract: bool = False,
) -> Capture:
    inner, fallbacks = families.innermost_function(fn), Fallbacks(notes)
    own, code = ownership.package(ownership.module_of(inner)), getattr(inner, "__code__", None)
    home = code and Place(code.co_filename, code.co_firstlineno, code.co_name)
    refusals: dict[bool, Refuse] = {}  # the first, with the package rewritten and without
    for _ in range(RESTARTS):
        trace = Trace(notes, options, "" if fallbacks.as_library else own)
        trace.home, trace.abstract, trace.by_value = home, abstract, fallbacks.constants
        captured = Capture(trace, Arguments(fn, values, jit))
        try:
            contextvars.copy_context().run(_attempt, captured)
        except jax.errors.UnexpectedTracerError as error:
            what = "A traced value was kept where autojit cannot see it, such as inside a library."
            raise refusal("cannot-leave", what, home) from error
        except Restart:
            continue
        except Refuse as signal:
            first = refusals.setdefault(fallbacks.as_library, signal)
            if fallbacks.relax(trace):
                continue
            raise first.error.with_traceback(first.__traceback__) from first.error.__cause__
        return captured
    raise refusal("limit", f"Tracing started again {RESTARTS} times.", home)
