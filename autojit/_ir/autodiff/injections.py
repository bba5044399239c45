"""Guard a reverse rule that adds a term of its own, such as noise or a penalty, to a gradient.

Python does not run the rule of a value that it drops. A compiled branch or loop runs it on zeros,
which does no harm if the rule is linear. Otherwise those zeros cannot be told from a true zero
cotangent, so the program raises when it meets either.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from autojit._ir import casts, editing, jaxprs, traits

_MESSAGE = (
    "A `custom_vjp` rule under @autojit gives a gradient for a zero cotangent, which may be that "
    "of a value that Python drops. Call the function only where its result is used, or add the "
    "extra term to the loss."
)
_SUMMING = "add", "add_any", "sub", "neg", "convert_element_type", "broadcast_in_dim", "reshape"


def _is_float(leaf: object) -> bool:
    return jaxprs.is_jax(leaf) and traits.is_inexact(jax.typeof(leaf).dtype)


def _has_own_term(closed: core.ClosedJaxpr) -> bool:
    """Whether an output is a sum with a term that no input affects and is no plain zero."""
    makers = editing.makers(closed.eqns)
    reached, todo = editing.descendants(closed.eqns, closed.jaxpr.invars), [*closed.jaxpr.outvars]
    for atom in todo:
        if isinstance(atom, core.Literal):
            if np.any(atom.val):
                return True
        elif (eqn := makers.pop(atom, None)) and eqn.primitive.name in _SUMMING:
            todo += eqn.invars
            reached.add(atom)
        elif atom not in reached:
            return True
        elif eqn and eqn.primitive.name in ("mul", "div"):  # A factor scales each term.
            scaled = eqn.invars[:1] if eqn.primitive.name == "div" else eqn.invars
            todo += reached.intersection(jaxprs.variables(scaled))
    return False


def guarded(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A reverse rule, whose last argument is the cotangents, with that check if it needs one."""

    def checked(*args: object) -> Any:
        given, tree = jax.tree.flatten(args[-1])
        cotangents, made = [*filter(_is_float, given)], list[Any]()

        def floats(*values: jax.Array) -> list[Any]:
            own = iter(values)
            leaves = [next(own) if _is_float(leaf) else leaf for leaf in given]
            made.extend(jax.tree.flatten(rule(*args[:-1], jax.tree.unflatten(tree, leaves))))
            return [*filter(_is_float, made[0])]

        closed = jaxprs.trace(floats, [*map(jax.typeof, cotangents)])
        pairs = zip(editing.evaluate(closed, cotangents), closed.out_avals, strict=True)
        found = [casts.cast(x, aval.dtype, aval.weak_type) for x, aval in pairs]
        results = iter(_unless_ambiguous(cotangents, found) if _has_own_term(closed) else found)
        return jax.tree.unflatten(made[1], [next(results) if _is_float(x) else x for x in made[0]])

    return checked


def _unless_ambiguous(cotangents: list[jax.Array], results: list[jax.Array]) -> list[jax.Array]:
    import equinox

    def has_any(arrays: list[jax.Array]) -> jax.Array:
        return jnp.array([jnp.any(x != 0) for x in arrays], bool).any()

    is_ambiguous = has_any(results) & ~has_any(cotangents)
    failed = equinox.error_if(is_ambiguous, is_ambiguous, _MESSAGE)
    return [lax.select(failed, jnp.zeros_like(x), x) for x in results]
