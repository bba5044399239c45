"""Apply the last passes to a program whose loops read or write a few elements of large arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core

from autojit._ir import costs, editing, jaxprs, traits
from autojit._ir.jaxprs import Env
from autojit._ir.lowering import (
    accumulation,
    branches,
    checks,
    fences,
    forwarding,
    inlining,
    overlaps,
    rewriting,
    sums,
    trimming,
)


def _touches_little(eqn: core.JaxprEqn) -> bool:
    part = eqn.outvars[0] if rewriting.is_read(eqn) else rewriting.written(eqn)
    return part is not None and rewriting.is_small_part(part, eqn.invars[0])


def is_useful(closed: core.ClosedJaxpr) -> bool:
    """Whether a loop reads or writes a few elements of a large array, or another pass applies."""
    return _is_useful(closed.jaxpr, in_loop=False)


def _is_useful(jaxpr: core.Jaxpr, in_loop: bool) -> bool:
    eqns = jaxpr.eqns
    for eqn in (eqn for eqn in eqns if eqn.primitive.name == "scan"):
        if any(overlaps.find(eqn.params["jaxpr"].eqns, (), overlaps.loose_inputs(eqn))):
            return True
    if in_loop and any(map(_touches_little, eqns)):
        return True
    inner = ((eqn, each) for eqn in eqns for each in jaxprs.inner_jaxprs(eqn))
    if any(
        _is_useful(jaxprs.opened(x), in_loop or eqn.primitive.name in traits.LOOPS)
        for eqn, x in inner
    ):
        return True
    return sums.has_any(eqns) or any(overlaps.find(eqns, () if in_loop else jaxpr.outvars))


def is_spoilt_by_mapping(closed: core.ClosedJaxpr, mapped: core.ClosedJaxpr) -> bool:
    """Whether `vmap` has made a loop that touches a few elements choose among whole arrays.

    It does so at each step of a `while`, and for a `cond`, whose test differs between rows.
    """

    def in_place(jaxpr: core.ClosedJaxpr) -> int:
        """How many branches in loops, and `while` loops, have one test for all rows."""
        loops = [x for x in jaxprs.every_eqn(jaxpr.eqns) if x.primitive.name in traits.LOOPS]
        return len({id(eqn) for eqn in jaxprs.every_eqn(loops) if _skips_large_writes(eqn)})

    return in_place(mapped) < in_place(closed) and jax.default_backend() == "cpu"


def _skips_large_writes(eqn: core.JaxprEqn) -> bool:
    test = eqn.params.get("cond_jaxpr")
    if not (eqn.primitive.name == "cond" or test and not test.out_avals[0].shape):
        return False
    writes = (each for each in jaxprs.every_eqn([eqn]) if rewriting.written(each))
    return any(
        _touches_little(each) and costs.size(each.outvars[0].aval) > costs.SELECT_ELEMENTS
        for each in writes
    )


def tuned(closed: core.ClosedJaxpr) -> Any:
    """A program with the same results, with those sums improved and no large array copied."""
    if not is_useful(closed):
        return closed
    closed = sums.improved(accumulation.accumulated(inlining.inlined(closed)))
    closed = forwarding.without_rereads(checks.without_repeats(closed))
    for replacement in trimming.as_while, forwarding.as_carried:
        closed = rewriting.with_loops(closed, replacement)
    return _in_place(closed, None)


def _in_place(
    closed: Any, carries: Sequence[core.Var] | None, loose: Sequence[core.Var] = ()
) -> Any:
    """The jaxpr with its branches and its fences. Outside every loop, `carries` is None."""
    return rewriting.retraced(closed, functools.partial(_run, closed.jaxpr, carries, loose))


def _run(
    jaxpr: core.Jaxpr, carries: Sequence[core.Var] | None, loose: Sequence[core.Var], env: Env
) -> None:
    def side(closed: core.ClosedJaxpr) -> Any:
        inputs = closed.jaxpr.invars  # XLA opens a branch whose test it can work out.
        return _in_place(closed, None, inputs) if carries is None else _in_place(closed, inputs)

    plan = fences.plan(jaxpr.eqns, carries or (), jaxpr.outvars)
    reshaped, exposed = overlaps.find(jaxpr.eqns, jaxpr.outvars if carries is None else (), loose)
    unfused = plan.read_back | reshaped
    for fenced, eqn in plan.steps:
        fences.apply(fenced, env, jaxpr.invars)
        name, args = eqn.primitive.name, jaxprs.operands(eqn, env)
        if name in traits.LOOPS:
            loop = editing.Loop(eqn)
            eqn = loop.with_body(_in_place(loop.body, loop.carries, overlaps.loose_inputs(eqn)))
        elif name == "cond":
            eqn = editing.with_inner(eqn, side)
        if not unfused.isdisjoint(eqn.outvars):
            results = fences.apart(eqn, env, jaxpr.invars)
        elif not exposed.isdisjoint(eqn.outvars):
            results = jax.lax.optimization_barrier(jaxprs.bind(eqn, args))
        elif name == "cond" and carries is not None:
            results = branches.run(eqn, args)
        else:
            results = jaxprs.bind(eqn, args)
        env.update(zip(eqn.outvars, results, strict=True))
