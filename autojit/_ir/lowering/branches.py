"""Run a branch that writes to a large array as loops of no or one iteration.

XLA copies an array that goes into a `cond` and comes out again, changed or not. What a `while`
carries, it updates in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend import core

from autojit._ir import casts, editing, jaxprs, scopes, traits
from autojit._ir.editing import Atom
from autojit._ir.lowering import rewriting

Step = Callable[[list[Any]], list[Any]]  # from the results so far to those after one side


def aliased_operand(eqn: core.JaxprEqn, result: Atom) -> Atom | None:
    """The operand whose memory a result of an equation can take over."""
    name, at = eqn.primitive.name, [*map(id, eqn.outvars)].index(id(result))
    if name in traits.LOOPS:
        first, count = editing.carries(eqn)
        return eqn.invars[first + at] if at < count else None
    if name == "cond":
        return eqn.invars[1 + kept[at]] if at in (kept := _kept(eqn)) else None
    keeps = rewriting.written(eqn) is not None or name in ("reshape", "convert_element_type")
    return eqn.invars[0] if keeps else None


def _origins(jaxpr: core.Jaxpr) -> dict[int, int]:
    """For each large output that is an input after some writes, the position of that input."""
    makers = editing.makers(jaxpr.eqns)
    inputs, found = {var: at for at, var in enumerate(jaxpr.invars)}, {}
    for at, result in enumerate(jaxpr.outvars):
        var: Any = result
        while var is not None and rewriting.is_large(var) and var in makers:
            var = aliased_operand(makers[var], var)
        if var is not None and rewriting.is_large(var) and var in inputs:
            old, new = var.aval, result.aval
            if (old.shape, old.dtype) == (new.shape, new.dtype):  # type: ignore[attr-defined]
                found[at] = inputs[var]
    return found


def _kept(eqn: core.JaxprEqn) -> dict[int, int]:
    """For each result of a `cond` that every side makes of one operand, that operand's position."""
    first, *others = (_origins(side.jaxpr) for side in eqn.params["branches"])
    agreed = {own: at for at, own in first.items() if all(x.get(at) == own for x in others)}
    return {at: own for own, at in agreed.items()}


def without_passengers(closed: Any) -> Any:
    """The jaxpr, in which no `cond` has a result that every side merely hands on.

    Transposing makes those. With JAX 0.10, XLA may then overwrite the operand while it is in use.
    """
    closed, eqns = rewriting.within_control_flow(closed, without_passengers), []
    for eqn in closed.eqns:
        if eqn.primitive.name != "cond":
            eqns.append(eqn)
            continue
        sides = eqn.params["branches"]
        floats = [at for at, var in enumerate(eqn.outvars) if traits.is_inexact_atom(var)]
        passed = {at: own for at in floats if (own := _handed_on(sides, at))}
        rest = [at for at in range(len(eqn.outvars)) if at not in passed]
        for at, own in passed.items():
            alone = eqn.replace(outvars=[eqn.outvars[at]], effects=frozenset())
            eqns.append(editing.relabelling(alone, eqn.invars[own]))
        if passed:
            sides = (editing.with_outputs(x, [x.jaxpr.outvars[at] for at in rest]) for x in sides)
            eqn = editing.with_params(eqn, branches=tuple(sides))
            eqn = eqn.replace(outvars=[eqn.outvars[at] for at in rest])
        eqns.append(eqn)
    return editing.with_eqns(closed, eqns)


def _handed_on(sides: Sequence[core.ClosedJaxpr], at: int) -> int:
    """The position of the operand that each side gives as this result, or 0 if there is none."""
    ends = [(side.jaxpr.invars, side.jaxpr.outvars[at]) for side in sides]
    own = {next((n for n, x in enumerate(given, 1) if x is result), 0) for given, result in ends}
    return own.pop() if len(own) == 1 else 0


def _may_run_early(eqn: core.JaxprEqn) -> bool:
    """Whether no harm is done if XLA moves a side's work out of its loop, and so always runs it."""
    return not jaxprs.has_effects(eqn) and all(
        each.primitive.name in traits.TOTAL
        or (each.primitive.name == "while" and scopes.CONTROL in scopes.names(each))
        for each in jaxprs.every_eqn([eqn])
    )


def run(eqn: core.JaxprEqn, args: Sequence[Any]) -> list[Any]:
    """The results of a `cond` inside a loop."""
    kept, (which, *operands) = _kept(eqn), args
    if not kept or eqn.params.get("branches_platforms") or not _may_run_early(eqn):
        return jaxprs.bind(eqn, args)
    avals = [var.aval for var in eqn.outvars]
    results = [
        casts.conform(operands[kept[at]], aval) if at in kept else casts.zeros(aval)
        for at, aval in enumerate(avals)
    ]
    others = [at for at in range(len(avals)) if at not in kept]
    for number, side in enumerate(eqn.params["branches"]):

        def after(before: list[Any], side: Any = side) -> list[Any]:
            given = dict(enumerate(operands)) | {own: before[at] for at, own in kept.items()}
            made = jaxprs.evaluate(side, [*map(casts.conform, given.values(), side.in_avals)])
            return [*map(casts.conform, made, avals)]

        is_taken = lax.eq(which, lax.full_like(which, number))
        if any(side.jaxpr.outvars[at] is not side.jaxpr.invars[own] for at, own in kept.items()):
            results = once_if(is_taken, after, results)
        elif others:
            results = _some_if(is_taken, after, results, others)
    return results


def once_if(test: Any, step: Step, start: list[Any]) -> list[Any]:
    """`step(start) if test else start`, in place."""

    def once(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        return lax.bitwise_not(state[0]), step(state[1])

    with jax.named_scope(scopes.CONTROL):
        return lax.while_loop(lambda state: state[0], once, (test, start))[1]


def _some_if(test: Any, step: Step, start: list[Any], places: list[int]) -> list[Any]:
    """As `once_if`, for a step that changes only the values in these places."""
    made = lax.cond(
        test, lambda: [*map(step(start).__getitem__, places)], lambda: [start[at] for at in places]
    )
    return [*(dict(enumerate(start)) | dict(zip(places, made, strict=True))).values()]
