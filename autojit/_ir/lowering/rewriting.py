"""Trace a jaxpr again with some equations changed, and tell which arrays are large."""

from collections.abc import Callable
from typing import Any

from jax.extend import core

from autojit._ir import casts, costs, editing, jaxprs
from autojit._ir.editing import Atom
from autojit._ir.jaxprs import Env

LOOPS = "scan", "while"
CONTROL = *LOOPS, "cond"


def retraced(closed: Any, run: Callable[[Env], None]) -> Any:
    """A closed jaxpr with the inputs and outputs of `closed`. `run` stages what lies between."""

    def staged(*args: object) -> list[Any]:
        run(env := jaxprs.environment(closed, args))
        return [_typed(jaxprs.fetch(env, atom), atom.aval) for atom in closed.jaxpr.outvars]

    made = jaxprs.trace(staged, closed.in_avals)
    return editing.with_outputs(made, made.jaxpr.outvars)


def _typed(value: object, aval: Any) -> Any:
    return casts.conform(value, aval) if hasattr(aval, "weak_type") else value


def operands(eqn: core.JaxprEqn, env: Env) -> list[Any]:
    """The values of an equation's operands."""
    return [jaxprs.fetch(env, atom) for atom in eqn.invars]


def is_large(atom: Atom) -> bool:
    """Whether an atom is an array that is too large to copy in each iteration."""
    return not jaxprs.is_literal(atom) and costs.size(atom.aval) > costs.COPIED_ELEMENTS


def is_small_part(part: Atom, whole: Atom) -> bool:
    """Whether `whole` is large, and `part` is a small share of it."""
    return is_large(whole) and costs.size(whole.aval) > 4 * costs.size(part.aval)


def written(eqn: core.JaxprEqn) -> Atom | None:
    """The values that an equation writes to its first operand, if it is such a write."""
    if eqn.primitive.name.startswith("scatter"):
        return eqn.invars[2]
    return eqn.invars[1] if eqn.primitive.name == "dynamic_update_slice" else None
