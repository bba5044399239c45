"""Host calls that are made before the program, as a step among its guards.

Such a call's result is then read as an argument is: guarded, and an input if it is a number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from autojit import _private
from autojit._context import tapes
from autojit._context.signals import Refuse
from autojit._context.tapes import Outcome
from autojit._host.calls import audits, copies, results
from autojit._host.calls.delivery import Delivery, Recipe
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import aliases, shadows, snapshots
from autojit._report.errors import AutojitError, Place
from autojit._trace.context import current, unshadowed
from autojit._trace.exprs import Expr, fields, value_of
from autojit._values import host, protocol
from autojit._values.ndarrays import UNFOLLOWED, NDArray


def tape() -> Expr:
    """The call's tape, which the first of the guards that needs it rewinds."""
    trace = current()
    if trace.host.tape is None:
        trace.host.tape = Expr("{0}()", (tapes.rewound,), tapes.rewound())
        trace.reads.steps.append(trace.host.tape)
    return trace.host.tape


def _made(
    tape: tapes.Tape, recipe: Recipe, known: Sequence[object], checks: Sequence[Callable[..., None]]
) -> Outcome:
    def record(
        name: str, place: Place | None, make: Callable[[], Outcome], used: object
    ) -> Outcome:
        def audited() -> Outcome:
            found = make()
            failures = (tapes.outcome(check, (), {"again": True}) for check in checks)
            return next((failure for failure in failures if failure.error), found)

        return tape.effect(name, place, audited, used)

    return recipe.make(known, record=record)


def _is_set_up_as(settings: object) -> bool:
    return not jax.config.jax_disable_jit and _private.settings() == settings


def _guard_the_way_here() -> None:
    """Guard now what other programs leave until later, since an effect cannot be taken back."""
    trace = current()
    if trace.reads.is_first(_is_set_up_as):
        trace.guard(
            "{0}", Expr("{0}({1})", (_is_set_up_as, trace.outer.settings), True, "JAX's settings")
        )
    records = [record for record in trace.objects.records.values() if record.kind.mutable]
    written = {record for record in records if snapshots.is_written(record)}
    if written and trace.reads.is_first(aliases.guard, len(records), len(written)):
        aliases.guard(records, written)


def call(request: Request, delivery: Delivery) -> Any:
    """Make the call now, and have every later call make it. Returns the shadow of its result."""
    trace, known, first = current(), list[Expr](), tape()
    recipe, has_effects = delivery.recipe(known, is_callback=False), request.kind.has_effects
    reached = [*filter(None, map(shadows.record_of, delivery.reached.values()))]
    checks = audits.of_what_is_read(reached) if has_effects else []
    if has_effects:
        _guard_the_way_here()
    values = [*map(value_of, known)]
    with jax.core.eval_context(), unshadowed():
        found = _made(first.value, recipe, values, [*map(audits.started, checks)])
    if isinstance(found.error, AutojitError):
        trace.abandon(Refuse(found.error))
    delivery.lifetime.is_finalized = found.is_finalized
    for loan in delivery.loans:
        loan.is_kept = loan.terms.key in found.kept
    for record in reached if has_effects else ():
        record.outdated |= audits.is_outdated(record)
    lists = f"[{fields(len(known), 3)}], [{fields(len(checks), 3 + len(known))}]"
    step = Expr(f"{{0}}({{1}}, {{2}}, {lists})", (_made, first, recipe, *known, *checks), found)
    trace.reads.steps.append(step)
    return _shadow(request, step)


def _shadow(request: Request, step: Expr) -> Any:
    trace, (value, error, *_) = current(), step.value
    step.label = label = f"{request.name}(...)"
    step.fresh = step.fresh or request.kind not in (Kind.SETTING, Kind.CACHED)
    step.data = False
    if error is not None:
        raised = Expr("{0}[1]", (step,), error, label)
        trace.guard("type({0}) is {1} and str({0}) == {2}", raised, type(error), str(error))
        trace.objects.opaque[id(error)], trace.faults.raised[id(error)] = raised, error
        raise error
    trace.guard("{0}[1] is None", step)
    if request.kind is Kind.OUTPUT:
        return None
    results.learn(trace.notes, request.site, Outcome(value), is_exact=False)
    result = Expr("{0}[0]", (step,), value, label)
    result.key = f"{label} {hash(request.site)}"
    if value is None:
        return host.fix(result)
    shadow = protocol.shadow(result)
    if type(shadow) is NDArray and copies.has_memory_of(value):
        shadow.buffer.locked = UNFOLLOWED
    return shadow
