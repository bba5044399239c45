"""A loop body as a jaxpr, with the traced values that it closes over made explicit."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from autojit._ir import fences, jaxprs


class Body:
    """From `(index, *carry)` to `(*carry, *outputs)`."""

    def __init__(self, fn: Callable[..., Sequence[Any]], carry: Sequence[Any]) -> None:
        closed = jaxprs.trace(fn, [jax.typeof(0), *carry])
        self.jaxpr = jaxpr = closed.jaxpr
        self.index, *self.carry_in = jaxpr.invars
        self.carry_out, self.outputs = jaxpr.outvars[: len(carry)], jaxpr.outvars[len(carry) :]
        self.eqns = jaxprs.needed(jaxpr.eqns, jaxpr.outvars)
        used = {*jaxprs.variables(jaxpr.outvars)}
        used.update(var for eqn in self.eqns for var in jaxprs.variables(eqn.invars))
        pairs = [
            (var, value)
            for var, value in zip(jaxpr.constvars, closed.consts, strict=True)
            if var in used
        ]
        self.fixed = {var: value for var, value in pairs if not isinstance(value, jax.core.Tracer)}
        self.const_vars = [var for var, _ in pairs if var not in self.fixed]
        self.consts = [value for var, value in pairs if var not in self.fixed]

    @property
    def output_avals(self) -> list[Any]:
        return [atom.aval for atom in self.outputs]

    @property
    def twins(self) -> dict[int, int]:
        """For each array that is carried, never read, and set to the same as another: that other."""
        read = {var for eqn in self.eqns for var in jaxprs.variables(eqn.invars)}
        pairs = [
            (at, *pair)
            for at, pair in enumerate(zip(self.carry_in, self.carry_out, strict=True))
            if pair[0].aval.shape and not jaxprs.is_literal(pair[1])
        ]
        live = {new: at for at, old, new in pairs if old in read}
        return {at: live[new] for at, old, new in pairs if old not in read and new in live}

    def environment(self, consts: Sequence[Any]) -> jaxprs.Env:
        return self.fixed | dict(zip(self.const_vars, consts, strict=True))

    def step(self, consts: Sequence[Any], state: Any) -> Any:
        """One iteration, in the form that `scan` takes."""
        index, carry = state
        env = self.environment(consts) | dict(zip(self.jaxpr.invars, [index, *carry], strict=True))
        fences.run(fences.plan(self.eqns, self.carry_in, self.jaxpr.outvars), env, index)
        results = [jaxprs.fetch(env, atom) for atom in self.jaxpr.outvars]
        return (index + 1, results[: len(carry)]), results[len(carry) :]
