"""Apply the last passes to a program whose loops read or write a few elements of large arrays."""

import functools
from collections.abc import Sequence
from typing import Any

from jax.extend import core

from autojit._ir import editing, jaxprs
from autojit._ir.jaxprs import Env
from autojit._ir.lowering import accumulation, branches, fences, inlining, rewriting, trimming


def _touches_little(eqn: core.JaxprEqn) -> bool:
    is_read = eqn.primitive.name in ("dynamic_slice", "gather", "slice")
    part = eqn.outvars[0] if is_read else rewriting.written(eqn)
    return part is not None and rewriting.is_small_part(part, eqn.invars[0])


def is_useful(closed: core.ClosedJaxpr) -> bool:
    """Whether a loop of a program reads or writes a few elements of a large array."""
    loops = (eqn for eqn in jaxprs.every_eqn(closed.eqns) if eqn.primitive.name in rewriting.LOOPS)
    return any(map(_touches_little, jaxprs.every_eqn(loops)))


def tuned(closed: core.ClosedJaxpr) -> Any:
    """A program with the same results, in which those reads and writes copy no large array."""
    if not is_useful(closed):
        return closed
    return _in_place(trimming.trimmed(accumulation.accumulated(inlining.inlined(closed))), None)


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
            param = "jaxpr" if name == "scan" else "body_jaxpr"
            body, (first, count) = eqn.params[param], editing.carries(eqn)
            first -= eqn.params.get("cond_nconsts", 0)
            own = body.jaxpr.invars[first : first + count]
            eqn = editing.with_params(eqn, **{param: _in_place(body, own)})
        elif name == "cond":
            eqn = editing.with_inner(eqn, side)
        run = branches.run if name == "cond" and carries is not None else jaxprs.bind
        env.update(zip(eqn.outvars, run(eqn, args), strict=True))
