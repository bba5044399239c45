"""Emit a branch: `select` if both sides are cheap and harmless to run, and `cond` otherwise."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend import core

from autojit._ir import costs, jaxprs, scopes, shields, traits
from autojit._ir.emit import predication
from autojit._ir.fold import fold

Finish = Callable[[Sequence[Any]], list[Any]]  # from a side's outputs to the branch's results


def _may_run_early(closed: core.ClosedJaxpr) -> bool:
    """Whether a side may run ahead of its test, if its arrays are small.

    One with a reverse rule may not, since that rule may print.
    """
    eqns = jaxprs.needed(closed.jaxpr.eqns, closed.jaxpr.outvars)
    every = jaxprs.every_eqn(eqns)
    is_costly = any(costs.is_slow(eqn) or eqn.primitive.name == "custom_vjp_call" for eqn in every)
    return traits.is_total(eqns) and not is_costly


def _large_work(closed: core.ClosedJaxpr) -> list[core.JaxprEqn]:
    every = jaxprs.every_eqn(jaxprs.needed(closed.jaxpr.eqns, closed.jaxpr.outvars))
    eqns = (eqn for eqn in every if not traits.is_relabelling(eqn))
    return [eqn for eqn in eqns if costs.own_work(eqn) > costs.SELECT_ELEMENTS]


def emit(
    test: jax.Array, sides: Sequence[tuple[Any, Finish]], avals: Sequence[Any]
) -> tuple[list[Any], str]:
    """The results of the side that `test` picks, and the name of the operation that picks it."""

    def taken(outcome: bool) -> jax.Array:
        return test if outcome else ~test

    present = [closed for closed, _ in sides if closed]
    both = [(*side, outcome) for side, outcome in zip(sides, (True, False), strict=True)]
    calls = [
        functools.partial(_whole, *side[:2], functools.partial(taken, side[2])) for side in both
    ]
    if all(map(_may_run_early, present)):
        large = [eqn for closed in present for eqn in _large_work(closed)]
        if not large and all(costs.size(aval) <= costs.PICKED_ELEMENTS for aval in avals):
            yes, no = (
                finish(shields.run(closed, taken(outcome)) if closed else [])
                for closed, finish, outcome in both
            )
            return [scopes.select(test, a, b) for a, b in zip(yes, no, strict=True)], "select"
        if large and all(map(predication.is_write, large)):
            if (found := predication.emit(test, [*map(jaxprs.trace, calls)])) is not None:
                return found, "select"
    with jax.named_scope(scopes.CONTROL):
        return lax.cond(test, *calls), "cond"


def switch(index: jax.Array, sides: Sequence[tuple[Any, Finish]]) -> list[Any]:
    """The results of the side at `index`, which alone runs."""

    def whole(at: int) -> list[Any]:
        return _whole(*sides[at], lambda: index == at)

    with jax.named_scope(scopes.CONTROL):
        return lax.switch(index, [functools.partial(whole, at) for at in range(len(sides))])  # type: ignore[no-any-return]


def _whole(
    closed: core.ClosedJaxpr | None, finish: Finish, taken: Callable[[], jax.Array]
) -> list[Any]:
    """The results of one side, inside a `cond`."""
    if closed and shields.may_hang(closed.jaxpr.eqns):
        return finish(shields.confined(lambda: fold.evaluate(closed), taken()))
    return finish(fold.evaluate(closed) if closed else [])
