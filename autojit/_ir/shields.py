"""Run a side of a branch whether or not it is taken, and let no gradient out if it is not."""

from collections.abc import Sequence
from typing import Any

from jax import lax

from autojit._ir import jaxprs
from autojit._ir.traits import is_inexact

# Their derivatives are constants, so a side that is not taken cannot make a NaN of them.
_LINEAR = {
    "add", "add_any", "sub", "neg", "select_n", "convert_element_type", "broadcast_in_dim",
    "squeeze", "reshape", "slice", "dynamic_slice", "dynamic_update_slice", "concatenate",
    "reduce_sum", "stop_gradient", "max", "min", "copy", "transpose", "stack", "unstack", "gather",
    "scatter", "scatter-add", "scatter-sub", "rev", "pad", "split",
}  # fmt: skip


def _is_inexact(atom: Any) -> bool:
    return is_inexact(atom.aval.dtype)


def _is_risky(eqn: Any) -> bool:
    name = eqn.primitive.name
    scaled = name == "mul" and any(map(jaxprs.is_literal, eqn.invars))
    return name not in _LINEAR and not scaled and any(map(_is_inexact, eqn.outvars))


def run(closed: Any, taken: Any, operands: Sequence[Any] = (), wanted: Any = None) -> list[Any]:
    """The side's outputs, or else its `wanted` atoms."""
    env, safe = jaxprs.environment(closed, operands), {}
    wanted = closed.jaxpr.outvars if wanted is None else wanted
    for eqn in jaxprs.needed(closed.jaxpr.eqns, wanted):
        args, risky = [jaxprs.fetch(env, atom) for atom in eqn.invars], _is_risky(eqn)
        for i, atom in enumerate(eqn.invars if risky else ()):
            if not jaxprs.is_literal(atom) and _is_inexact(atom):
                if atom not in safe:
                    safe[atom] = lax.select(taken, args[i], lax.stop_gradient(args[i]))
                args[i] = safe[atom]
        results = dict(zip(eqn.outvars, jaxprs.bind(eqn, args), strict=True))
        env.update(results)
        safe.update(results if risky else {})
    return [jaxprs.fetch(env, atom) for atom in wanted]


def as_select(eqn: Any) -> Any:
    """A closed jaxpr that does what a `cond` does by running both sides, or None."""
    if len(eqn.params["branches"]) != 2 or eqn.params.get("branches_platforms"):
        return None

    def both(which: Any, *operands: Any) -> list[Any]:
        test = which > 0
        no, yes = (
            run(side, taken, operands)
            for side, taken in zip(eqn.params["branches"], (~test, test), strict=True)
        )
        return [lax.select(test, *pair) for pair in zip(yes, no, strict=True)]

    return jaxprs.trace(both, [atom.aval for atom in eqn.invars])
