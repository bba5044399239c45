"""Emit loops from a body's jaxpr: `scan` for a known length, and a `while` that has derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autojit._ir import casts, costs, derivatives, jaxprs, slicing, thinning, vectorize
from autojit._ir.body import Body, scan


def counted(
    body: Body,
    start: Sequence[Any],
    length: int,
    wishes: dict[str, Any],
    kept: Sequence[Sequence[int] | None] = (),
) -> tuple[list[Any], str, str]:
    """Run `body` `length` times: its last carry and stacked outputs, the rung, and the reason.

    An output that has an entry in `kept` comes back as just those rows, counted end to end.
    """
    return thinning.loop(functools.partial(_whole, length, wishes), body, start, length, kept)


def _whole(
    length: int, wishes: dict[str, Any], body: Body, start: Sequence[Any]
) -> tuple[list[Any], str, str]:
    checkpoint, unroll = wishes.get("checkpoint", False), wishes.get("unroll", 1)
    if not checkpoint and unroll == 1:
        return vectorize.loop(body, start, length)
    step = functools.partial(body.step, body.consts)
    return scan(step, start, length, checkpoint, unroll=unroll), "roll", "it was asked for"


def interruptible(
    body: Body,
    start: Sequence[Any],
    limit: Any,
    going: Callable[[Sequence[Any]], list[Any]],
    guards: Sequence[Any],
    wishes: dict[str, Any],
) -> list[Any]:
    """Run `body` while all of `going(carry)` and `guards` hold, and `limit` times at most.

    The limit is an int, a tracer or None. The guards are the tests of the branches around the
    loop: under `vmap` those run for every row, and a row that they exclude must not keep it alive.
    """
    length, checkpoint = limit if type(limit) is int else None, wishes.get("checkpoint", False)
    blank = [casts.with_shape(aval, (limit, *aval.shape)) for aval in body.output_avals]

    def test(outer: Any, index: Any, carry: Sequence[Any]) -> Any:
        guards, limit = outer
        tests = [*going(carry), *guards, *([] if limit is None else [index < limit])]
        return functools.reduce(lax.bitwise_and, tests) if tests else jnp.bool_(True)

    def advance(consts: Any, state: Any) -> Any:
        (index, carry), outputs = body.step(consts, state[:2])
        pairs = zip(state[2], outputs, strict=True)
        return index, carry, [slicing.replace(stack, [state[0]], row[None]) for stack, row in pairs]

    def stopping(consts: Any, start: Any, outer: Any, loop: Any = lax.while_loop) -> list[Any]:
        first = 0, list(start), [casts.zeros(aval) for aval in blank]
        count, carry, stored = loop(
            lambda s: test(outer, *s[:2]), lambda s: advance(consts, s), first
        )
        for at, twin in body.twins.items():  # XLA then drops the carry, and a copy at each step.
            carry[at] = lax.select(
                count != 0, carry[twin], casts.conform(start[at], body.carry_in[at].aval)
            )
        return [*carry, *stored]

    def masked(consts: Any, start: Any, outer: Any) -> list[Any]:
        def step(state: Any) -> Any:
            def idle() -> Any:
                return state, [casts.zeros(aval) for aval in body.output_avals]

            return lax.cond(test(outer, *state), lambda: body.step(consts, state), idle)

        return scan(step, start, length, checkpoint)

    args = body.consts, list(start), (list(guards), limit)
    if jaxprs.has_effects(body.jaxpr):  # A derivative rule would repeat them.
        return stopping(*args) if length is None else masked(*args)
    stored = (length or 0) * sum(costs.size(var.aval) for var in body.carry_in)
    if length is None or (stored > costs.MASKED_ELEMENTS and not (blank or checkpoint)):
        return derivatives.through_while(stopping, *args)
    return derivatives.like(masked, stopping, *args)
