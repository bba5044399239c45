"""Apply the last passes to a program whose loops read or write a few elements of large arrays."""

import functools
from collections.abc import Sequence
from typing import Any

from jax.extend import core

from autojit._ir import editing, jaxprs
from autojit._ir.jaxprs import Env
from autojit._ir.lowering import (
    accumulation,
    branches,
    checks,
    fences,
    forwarding,
    inlining,
    rewriting,
    sums,
    trimming,
)


def _touches_little(eqn: core.JaxprEqn) -> bool:
    is_read = eqn.primitive.name in ("dynamic_slice", "gather", "slice")
    part = eqn.outvars[0] if is_read else rewriting.written(eqn)
    return part is not None and rewriting.is_small_part(part, eqn.invars[0])


def is_useful(closed: core.ClosedJaxpr) -> bool:
    """Whether a loop reads or writes a few elements of a large array, or a sum can be improved."""
    loops = (eqn for eqn in jaxprs.every_eqn(closed.eqns) if eqn.primitive.name in rewriting.LOOPS)
    return any(map(_touches_little, jaxprs.every_eqn(loops))) or sums.is_useful(closed)


def tuned(closed: core.ClosedJaxpr) -> Any:
    """A program with the same results, with those sums improved and no large array copied."""
    if not is_useful(closed):
        return closed
    closed = sums.improved(accumulation.accumulated(inlining.inlined(closed)))
    closed = checks.without_repeats(closed)
    for emit in trimming.as_while, forwarding.as_carried:
        closed = rewriting.with_loops(closed, emit)
    return _in_place(closed, None)


def _in_place(closed: Any, carries: Sequence[core.Var] | None) -> Any:
    """The jaxpr with its branches and its fences. Outside every loop, `carries` is None."""
    return rewriting.retraced(closed, functools.partial(_run, closed.jaxpr, carries))


def _run(jaxpr: core.Jaxpr, carries: Sequence[core.Var] | None, env: Env) -> None:
    def side(closed: core.ClosedJaxpr) -> Any:
        return _in_place(closed, None if carries is None else closed.jaxpr.invars)

    for fenced, eqn in fences.plan(jaxpr.eqns, carries or (), jaxpr.outvars):
        fences.apply(fenced, env, jaxpr.invars)
        name, args = eqn.primitive.name, rewriting.operands(eqn, env)
        if name in rewriting.LOOPS:
            (param, _), loop = rewriting.body_param(eqn), rewriting.Loop(eqn, args)
            eqn = editing.with_params(eqn, **{param: _in_place(loop.body, loop.carries)})
        elif name == "cond":
            eqn = editing.with_inner(eqn, side)
        run = branches.run if name == "cond" and carries is not None else jaxprs.bind
        env.update(zip(eqn.outvars, run(eqn, args), strict=True))
