"""Emit a branch: `select` if both sides are cheap and harmless to run, and `cond` otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autojit._ir import costs, fold, jaxprs

Finish = Callable[[Sequence[Any]], list[Any]]  # from a side's outputs to the branch's results

# Their derivatives are constants, so a side that is not taken cannot make a NaN of them.
_LINEAR = {
    "add", "add_any", "sub", "neg", "select_n", "convert_element_type", "broadcast_in_dim",
    "squeeze", "reshape", "slice", "dynamic_slice", "dynamic_update_slice", "concatenate",
    "reduce_sum", "stop_gradient", "max", "min", "copy", "transpose", "stack", "unstack",
    "gather", "scatter", "scatter-add", "scatter-sub", "rev", "pad", "split",
}  # fmt: skip
_COSTLY = {"while", "scan", "cond", "custom_linear_solve", "sort", "pure_callback", "ffi_call"}


def _is_cheap(closed: Any) -> bool:
    eqns = list(jaxprs.every_eqn(closed.jaxpr.eqns))
    names = {eqn.primitive.name for eqn in eqns}
    random = any(name.startswith(("random", "threefry")) for name in names)
    if jaxprs.has_effects(closed) or names & _COSTLY or random:
        return False
    return max((costs.work([eqn]) for eqn in eqns), default=0) <= costs.SELECT_ELEMENTS


def _is_inexact(atom: Any) -> bool:
    return bool(jnp.issubdtype(atom.aval.dtype, jnp.inexact))


def _shielded(closed: Any, taken: Any, operands: Sequence[Any] = ()) -> list[Any]:
    """Run a side whether or not it is `taken`, and let no gradient out of it if it is not."""
    env, safe = jaxprs.environment(closed, operands), {}
    for eqn in jaxprs.needed(closed.jaxpr.eqns, closed.jaxpr.outvars):
        args = [jaxprs.fetch(env, atom) for atom in eqn.invars]
        scaled = eqn.primitive.name == "mul" and any(map(jaxprs.is_literal, eqn.invars))
        risky = (
            eqn.primitive.name not in _LINEAR and not scaled and any(map(_is_inexact, eqn.outvars))
        )
        for i, atom in enumerate(eqn.invars if risky else ()):
            if not jaxprs.is_literal(atom) and _is_inexact(atom):
                if atom not in safe:
                    safe[atom] = lax.select(taken, args[i], lax.stop_gradient(args[i]))
                args[i] = safe[atom]
        results = dict(zip(eqn.outvars, jaxprs.bind(eqn, args), strict=True))
        env.update(results)
        safe.update(results if risky else {})
    return [jaxprs.fetch(env, atom) for atom in closed.jaxpr.outvars]


def as_select(eqn: Any) -> Any:
    """A closed jaxpr that does what a `cond` does by running every side, or None."""
    if len(eqn.params["branches"]) != 2 or eqn.params.get("branches_platforms"):
        return None

    def both(which: Any, *operands: Any) -> list[Any]:
        no, yes = eqn.params["branches"]
        test = which != 0
        pairs = zip(_shielded(yes, test, operands), _shielded(no, ~test, operands), strict=True)
        return [lax.select(test, *pair) for pair in pairs]

    return jaxprs.trace(both, [atom.aval for atom in eqn.invars])


def emit(
    test: Any, sides: Sequence[tuple[Any, Finish]], avals: Sequence[Any]
) -> tuple[list[Any], str]:
    """The results of the side that `test` picks, and the name of the operation that picks it."""
    small = all(costs.size(aval) <= costs.SELECT_ELEMENTS for aval in avals)
    if small and all(closed is None or _is_cheap(closed) for closed, _ in sides):
        yes, no = (
            finish(_shielded(closed, taken()) if closed else [])
            for (closed, finish), taken in zip(
                sides, (lambda: test, lambda: lax.bitwise_not(test)), strict=True
            )
        )
        return [lax.select(test, a, b) for a, b in zip(yes, no, strict=True)], "select"

    def side(closed: Any, finish: Finish) -> Callable[[], list[Any]]:
        return lambda: finish(fold.evaluate(closed) if closed else [])

    return jax.lax.cond(test, *(side(*pair) for pair in sides)), "cond"
