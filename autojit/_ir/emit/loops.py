"""Emit loops from a body's jaxpr: `scan` for a known length, and a `while` that has derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from autojit._context.ownership import here
from autojit._ir import casts, costs, editing, jaxprs, scopes, shields, slicing, traits
from autojit._ir.autodiff import derivatives, effects, retaking, rules, whiles
from autojit._ir.body import Body, scan
from autojit._ir.emit import branches, thinning
from autojit._ir.vectorize import vectorize
from autojit._report.errors import refusal

Step = Callable[..., list[Any]]
Bounds = tuple[Sequence[jax.Array], int | jax.Array | None]  # a loop's guards, and its limit


def counted(
    body: Body,
    start: Sequence[Any],
    length: int,
    wishes: dict[str, Any],
    kept: Sequence[Sequence[int] | None] = (),
    code: int | None = None,
    count: jax.Array | None = None,
) -> tuple[list[Any], str, str]:
    """Run `body` `length` times: its last carry and stacked outputs, the rung, and the reason.

    An output that has an entry in `kept` comes back as just those rows, counted end to end.
    `code` is the place in the carry of a number that is not 0 once the loop has raised.
    Any iterations from `count` on are idle.
    """
    whole = functools.partial(_whole, length, wishes, code, count)
    return thinning.loop(whole, body, start, length, kept)


def _whole(
    length: int,
    wishes: dict[str, Any],
    code: int | None,
    count: jax.Array | None,
    body: Body,
    start: Sequence[Any],
) -> tuple[list[Any], str, str]:
    checkpoint, unroll = wishes.get("checkpoint", False), wishes.get("unroll", 1)
    in_order = functools.partial(body.in_order, length)

    def until_it_raises() -> list[Any]:
        def going(carry: Sequence[Any]) -> list[Any]:
            return [carry[code or 0] == 0]

        return interruptible(body, start, length, going, (), wishes, count)

    def retaken(consts: Sequence[jax.Array], start: Sequence[jax.Array]) -> list[Any]:
        first: Any = 0, list(start)
        step = functools.partial(body.step, consts)
        return [*whiles.loop(lambda s: s[0] < length, lambda s: step(s)[0], first, length)[1]]

    def unless_it_is_large() -> list[Any]:
        """The loop in order. Its gradient takes the steps again, if their residuals are large."""
        if body.outputs or jaxprs.has_effects(body.jaxpr) or not _stores_much(body, length):
            return in_order(body.consts, start)
        with jax.named_scope(scopes.RETAKEN):
            return derivatives.like(retaken, in_order, body.consts, list(start))

    if not checkpoint and unroll == 1:
        if code is not None and costs.work(body.eqns) * length > costs.WASTED_WORK:
            return vectorize.loop(body, start, length, in_order=until_it_raises)
        return vectorize.loop(body, start, length, in_order=unless_it_is_large)
    results = in_order(body.consts, start, checkpoint=checkpoint, unroll=unroll)
    return results, "roll", "it was asked for"


def _stores_much(body: Body, length: int) -> bool:
    """Whether JAX's own gradient of a loop would store far more than it has to."""
    is_large = costs.is_worth_retaking(body.eqns, body.carry_in, length)
    return is_large or whiles.stores_less(body.closed, len(body.carry_in), length)


def _forward_only(body: Body, start: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The operands of a `while` that uses the host's results, which reverse mode must not split."""
    what = "Reverse mode cannot cross a loop with no bound that uses a result of the host's."
    what += " Loop over a `range`, or over `zip(range(n), items)`."
    error = functools.partial(refusal, "needs-a-value", what, here())
    count, closed, operands = len(body.consts), body.closed, [*body.consts, *start]
    floats = [at for at, x in enumerate(operands) if _is_float_array(x)]

    def rule(primals: list[Any], tangents: dict[int, Any]) -> Any:
        # The body's index comes between its constants and its carries.
        moving = retaking.moving(closed, {floats[k] + (floats[k] >= count) for k in tangents})
        reaching = tangents.items() if moving and moving[-1] > count else ()
        found = {at: effects.forward_only(tangent, error) for at, tangent in reaching}
        return marked(*primals), rules.tangents_for(primals, found)

    marked = rules.with_rule(lambda *x: list(x), rule)
    with jax.named_scope(scopes.CONTROL):
        found = marked(*map(operands.__getitem__, floats)) if floats else []
    operands = [*(dict(enumerate(operands)) | dict(zip(floats, found, strict=True))).values()]
    return operands[:count], operands[count:]


def _is_float_array(value: object) -> bool:
    aval = jax.typeof(value)
    return isinstance(aval, jax.core.ShapedArray) and traits.is_inexact(aval.dtype)


def idle_from(count: jax.Array, step: Step) -> Step:
    """A step from `(index, *carry)` to `(*carry, *outputs)`, which does nothing from `count` on."""

    def padded(index: jax.Array, *carry: jax.Array) -> list[Any]:
        closed = jaxprs.trace(lambda: step(index, *carry))
        outputs = closed.out_avals[len(carry) :]
        sides = (closed, list), (None, lambda _: [*carry, *map(casts.zeros, outputs)])
        return branches.emit(lax.lt(index, count), sides, closed.out_avals)[0]

    return padded


def interruptible(
    body: Body,
    start: Sequence[Any],
    limit: Any,
    going: Callable[[Sequence[Any]], list[Any]],
    guards: Sequence[Any],
    wishes: dict[str, Any],
    count: jax.Array | None = None,
) -> list[Any]:
    """Run `body` while all of `going(carry)` and `guards` hold, and `limit` times at most.

    The limit is an int, a tracer or None. An int may be only the room for a traced `count`.
    The guards are the tests of the branches around the loop: under `vmap` those run for every row,
    and a row that they exclude must not keep it alive.
    """
    length, checkpoint = limit if type(limit) is int else None, wishes.get("checkpoint", False)
    may_hang = shields.may_hang(body.eqns)

    def test(outer: Bounds, index: jax.Array, carry: Sequence[Any]) -> Any:
        guards, limit = outer
        tests = [*going(carry), *guards, *([] if limit is None else [index < limit])]
        return functools.reduce(lax.bitwise_and, tests) if tests else jnp.bool_(True)

    def iteration(consts: Sequence[jax.Array], outer: Bounds, state: Any) -> Any:
        """One step. Under `vmap` it runs on in rows that have stopped."""
        step = functools.partial(body.step, consts, state)
        return shields.confined(step, test(outer, *state)) if may_hang else step()

    def advance(consts: Sequence[jax.Array], outer: Bounds, state: Any) -> Any:
        (index, carry), outputs = iteration(consts, outer, state[:2])
        pairs = zip(state[2], outputs, strict=True)
        return index, carry, [slicing.replace(stack, [state[0]], row[None]) for stack, row in pairs]

    def stopping(
        consts: Sequence[jax.Array],
        start: Sequence[jax.Array],
        outer: Bounds,
        loop: Callable[..., Any] = lax.while_loop,
    ) -> list[Any]:
        first = 0, list(start), slicing.blank_stacks(body.output_avals, limit)
        with jax.named_scope(scopes.CONTROL):
            _, carry, stored = loop(
                lambda s: test(outer, *s[:2]), lambda s: advance(consts, outer, s), first
            )
        for at, twin in body.twins.items():  # XLA then drops the carry, and a copy at each step.
            has_run = test(outer, casts.conform(0, body.index.aval), start)  # The index may wrap.
            before = casts.conform(start[at], body.carry_in[at].aval)
            carry[at] = lax.select(has_run, carry[twin], before)
        return [*carry, *stored]

    def masked(consts: Sequence[jax.Array], start: Sequence[jax.Array], outer: Bounds) -> list[Any]:
        def step(state: Any) -> Any:
            def idle() -> Any:
                return state, [casts.zeros(aval) for aval in body.output_avals]

            with jax.named_scope(scopes.CONTROL):
                return lax.cond(test(outer, *state), lambda: iteration(consts, outer, state), idle)

        return scan(step, start, length, checkpoint)

    def silently(
        silent: core.ClosedJaxpr, consts: Sequence[Any], start: Sequence[Any], outer: Bounds
    ) -> list[Any]:
        """The same loop with a body that has no callbacks, which a derivative may run again."""
        same = Body(lambda *x: editing.evaluate(silent, [*consts, *x]), body.carry_avals)
        return interruptible(same, start, outer[1], going, outer[0], wishes)

    args = body.consts, list(start), (list(guards), limit if count is None else count)
    widest = costs.widest_arithmetic(body.eqns)  # A gradient stores nothing for a mere write.
    stored = (length or 0) * sum(min(costs.size(var.aval), widest) for var in body.carry_in)
    with jax.named_scope(scopes.GUARDED):
        if jaxprs.has_effects(body.jaxpr):  # A derivative rule would repeat them.
            if length is not None:
                return masked(*args)
            if (silent := effects.without_callbacks(body.closed)) is None:
                return stopping(*_forward_only(body, start), args[2])
            results = stopping(*lax.stop_gradient(args))
            again = functools.partial(silently, silent)
            return derivatives.like(lambda *x: again(*x[:-1]), lambda *x: x[-1], *args, results)
        if length is None or (
            not (body.outputs or checkpoint)
            and (stored > costs.MASKED_ELEMENTS or _stores_much(body, length))
        ):
            return stopping(*args, loop=functools.partial(whiles.loop, most=length))
        return derivatives.like(masked, stopping, *args)
