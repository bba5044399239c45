"""A loop body as a jaxpr, with the traced values that it closes over made explicit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from autojit._ir import casts, editing, jaxprs, rounding, scopes
from autojit._ir.autodiff import derivatives, effects


class Body:
    """One iteration, from `(index, *carry)` to `(*carry, *outputs)`."""

    def __init__(self, fn: Callable[..., Sequence[Any]], carry: Sequence[Any]) -> None:
        closed = jaxprs.trace(fn, [jax.typeof(0), *carry])
        self.jaxpr = jaxpr = closed.jaxpr
        self.index, *self.carry_in = jaxpr.invars
        self.carry_out, self.outputs = jaxpr.outvars[: len(carry)], jaxpr.outvars[len(carry) :]
        eqns = jaxprs.needed(jaxpr.eqns, jaxpr.outvars)
        self.eqns = rounding.pinned(eqns, jaxpr.outvars, self.carry_in)
        used = set(jaxprs.used_by(self.eqns, jaxpr.outvars))
        pairs = [(var, x) for var, x in jaxprs.constants(closed).items() if var in used]
        self.fixed = {var: value for var, value in pairs if not isinstance(value, jax.core.Tracer)}
        self.const_vars = [var for var, _ in pairs if var not in self.fixed]
        self.consts = [value for var, value in pairs if var not in self.fixed]

    @property
    def closed(self) -> core.ClosedJaxpr:
        """The jaxpr, with the values that it closes over as its first inputs."""
        inputs = [*self.const_vars, *self.jaxpr.invars]
        return editing.assembled(self.jaxpr, self.fixed, inputs, self.eqns)

    @property
    def carry_avals(self) -> list[Any]:
        """The types of what one iteration hands to the next."""
        return [var.aval for var in self.carry_in]

    @property
    def output_avals(self) -> list[Any]:
        """The types of what one iteration adds to the stacked outputs."""
        return [atom.aval for atom in self.outputs]

    @property
    def twins(self) -> dict[int, int]:
        """For each array carry that is never read, the position of a read one set alike."""
        read = set(jaxprs.used_by(self.eqns, ()))
        pairs = enumerate(zip(self.carry_in, self.carry_out, strict=True))
        arrays = [
            (at, old in read, new)
            for at, (old, new) in pairs
            if old.aval.shape and not jaxprs.is_literal(new)
        ]
        live = {new: at for at, is_read, new in arrays if is_read}
        return {at: live[new] for at, is_read, new in arrays if not is_read and new in live}

    def step(self, consts: Sequence[Any], state: Any, bind: jaxprs.Step = jaxprs.bind) -> Any:
        """One iteration, in the form that `scan` takes. `bind` runs each equation."""
        index, carry = casts.conform(state[0], self.index.aval), state[1]
        env = self.fixed | dict(zip(self.const_vars, consts, strict=True))
        env.update(zip(self.jaxpr.invars, [index, *carry], strict=True))
        jaxprs.run(self.eqns, env, bind)
        results = [jaxprs.fetch(env, atom) for atom in self.jaxpr.outvars]
        following = casts.conform(state[0] + 1, jax.typeof(state[0]))  # 64-bit mode may be on.
        return (following, results[: len(carry)]), results[len(carry) :]

    def in_order(
        self, length: int, consts: Sequence[Any], start: Sequence[Any], **options: Any
    ) -> list[Any]:
        """The last carry and the stacked outputs of `length` iterations. Options are `scan`'s."""

        def step(state: Any) -> Any:
            return self.step(consts, state, functools.partial(effects.in_each_iteration, state[0]))

        return scan(step, start, length, **options)


def scan(
    step: Callable[[Any], Any],
    start: Sequence[Any],
    length: int | None,
    checkpoint: bool = False,
    **options: object,
) -> list[Any]:
    """The last carry and the stacked outputs of a step such as `Body.step`. Options are JAX's."""
    each = derivatives.recomputed(step) if checkpoint else step
    (_, carry), outputs = scopes.scan(
        lambda state, _: each(state), (0, list(start)), None, length, **options
    )
    return [*carry, *outputs]
