"""Emit a branch: `select` if both sides are cheap and harmless to run, and `cond` otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from autojit._ir import costs, fold, jaxprs, shields

Finish = Callable[[Sequence[Any]], list[Any]]  # from a side's outputs to the branch's results

_COSTLY = {"while", "scan", "cond", "custom_linear_solve", "sort", "pure_callback", "ffi_call"}


def _is_cheap(closed: Any) -> bool:
    eqns = list(jaxprs.every_eqn(closed.jaxpr.eqns))
    names = {eqn.primitive.name for eqn in eqns}
    random = any(name.startswith(("random", "threefry")) for name in names)
    if jaxprs.has_effects(closed) or names & _COSTLY or random:
        return False
    return max((costs.work([eqn]) for eqn in eqns), default=0) <= costs.SELECT_ELEMENTS


def emit(
    test: Any, sides: Sequence[tuple[Any, Finish]], avals: Sequence[Any]
) -> tuple[list[Any], str]:
    """The results of the side that `test` picks, and the name of the operation that picks it."""
    small = all(costs.size(aval) <= costs.SELECT_ELEMENTS for aval in avals)
    if small and all(closed is None or _is_cheap(closed) for closed, _ in sides):
        yes, no = (
            finish(shields.run(closed, test if taken else lax.bitwise_not(test)) if closed else [])
            for (closed, finish), taken in zip(sides, (True, False), strict=True)
        )
        return [lax.select(test, a, b) for a, b in zip(yes, no, strict=True)], "select"

    def side(closed: Any, finish: Finish) -> Callable[[], list[Any]]:
        return lambda: finish(fold.evaluate(closed) if closed else [])

    return lax.cond(test, *(side(*pair) for pair in sides)), "cond"
