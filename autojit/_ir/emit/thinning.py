"""Keep only some iterations' outputs, without storing those of the others."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autojit._ir import casts, costs, jaxprs, scopes, slicing
from autojit._ir.body import Body
from autojit._ir.editing import Atom

Emitted = tuple[list[Any], str, str]


def _is_worth_it(body: Body, output: Atom, rows: Sequence[int] | None, length: int) -> bool:
    """Whether to gather an output's kept rows in a buffer.

    An output that no carry feeds is left to the vectorizer, which a buffer would hinder.
    """
    if rows is None or not 0 < len(rows) <= length // 2:
        return False
    used = jaxprs.used_by(jaxprs.needed(body.eqns, [output]), [output])
    large = costs.size(output.aval) * length > costs.THINNED_ELEMENTS
    return large and not set(body.carry_in).isdisjoint(used)


def _slot(steps: np.ndarray, length: int) -> Callable[[Any], Any]:
    """A map from an iteration to its row of the buffer: that of the next one that is kept."""
    gap = int(steps[1] - steps[0]) if len(steps) > 1 else length
    if (np.diff(steps) == gap).all() and length + gap < 2**31:
        return lambda index: lax.clamp(0, (index + (gap - 1 - int(steps[0]))) // gap, len(steps))
    table = np.searchsorted(steps, np.arange(length)).astype(casts.dtype_of(int))
    return lambda index: slicing.element(table, [index])


def loop(
    emit: Callable[[Body, Sequence[Any]], Emitted],
    body: Body,
    start: Sequence[Any],
    length: int,
    kept: Sequence[Sequence[int] | None],
) -> Emitted:
    """`emit(body, start)`, with each output that has `kept` rows reduced to those.

    An iteration's output is some rows, and `kept` counts those of all iterations, end to end.
    """
    count, avals, rows = len(start), body.output_avals, dict(enumerate(kept))
    steps = {
        at: np.unique(np.asarray(rows[at]) // avals[at].shape[0], return_inverse=True)
        for at, output in enumerate(body.outputs)
        if _is_worth_it(body, output, rows.get(at), length)
    }
    slots = {at: _slot(some, length) for at, (some, _) in steps.items()}

    def step(index: jax.Array, *carry: jax.Array) -> list[Any]:
        (_, after), outputs = body.step(body.consts, (index, carry[:count]))
        outputs = scopes.droppable(outputs)
        pairs = zip(slots.items(), carry[count:], strict=True)
        filled = [
            slicing.replace(held, [slot(index)], outputs[at][None]) for (at, slot), held in pairs
        ]
        return [*after, *filled, *(row for at, row in enumerate(outputs) if at not in slots)]

    shapes = {at: (len(some) + 1, *avals[at].shape) for at, (some, _) in steps.items()}
    start = [*start, *(casts.zeros(casts.with_shape(avals[at], s)) for at, s in shapes.items())]
    results, rung, why = emit(Body(step, [*map(jax.typeof, start)]) if steps else body, start)
    order = [*steps, *(at for at in range(len(avals)) if at not in steps)]
    stacks = dict(zip(order, results[count:], strict=True))
    for at, wanted in rows.items():
        if at in steps:
            wanted = steps[at][1] * avals[at].shape[0] + np.asarray(wanted) % avals[at].shape[0]
        if wanted is not None and len(wanted):
            stacks[at] = slicing.take(lax.collapse(stacks[at], 0, 2), [*map(int, wanted)])
    return [*results[:count], *(stacks[at] for at in range(len(avals)))], rung, why
