"""Emit a branch: `select` if both sides are cheap and harmless to run, and `cond` otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from autojit._ir import costs, fold, jaxprs, predication, shields
from autojit._ir.traits import is_relabelling

Finish = Callable[[Sequence[Any]], list[Any]]  # from a side's outputs to the branch's results

_ONLY_IF_TAKEN = {
    "while", "scan", "cond", "custom_linear_solve", "sort", "pure_callback", "ffi_call",
}  # fmt: skip


def _is_harmless(closed: Any) -> bool:
    names = {eqn.primitive.name for eqn in jaxprs.every_eqn(closed.jaxpr.eqns)}
    random = any(name.startswith(("random", "threefry")) for name in names)
    return not (jaxprs.has_effects(closed) or names & _ONLY_IF_TAKEN or random)


def _large_work(closed: Any) -> list[Any]:
    eqns = (eqn for eqn in jaxprs.every_eqn(closed.jaxpr.eqns) if not is_relabelling(eqn))
    return [eqn for eqn in eqns if costs.own_work(eqn) > costs.SELECT_ELEMENTS]


def emit(
    test: Any, sides: Sequence[tuple[Any, Finish]], avals: Sequence[Any]
) -> tuple[list[Any], str]:
    """The results of the side that `test` picks, and the name of the operation that picks it."""

    def side(closed: Any, finish: Finish) -> Callable[[], list[Any]]:
        return lambda: finish(fold.evaluate(closed) if closed else [])

    present, whole = [closed for closed, _ in sides if closed], [side(*pair) for pair in sides]
    if all(map(_is_harmless, present)):
        large = [eqn for closed in present for eqn in _large_work(closed)]
        if not large and all(costs.size(aval) <= costs.PICKED_ELEMENTS for aval in avals):
            yes, no = (
                finish(shields.run(closed, test if taken else ~test) if closed else [])
                for (closed, finish), taken in zip(sides, (True, False), strict=True)
            )
            return [lax.select(test, a, b) for a, b in zip(yes, no, strict=True)], "select"
        if large and all(map(predication.is_write, large)):
            if (found := predication.emit(test, [*map(jaxprs.trace, whole)])) is not None:
                return found, "select"
    return lax.cond(test, *whole), "cond"
