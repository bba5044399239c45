"""Emit a schedule's stages, for one chunk of iterations after another to bound the memory."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, jaxprs, scopes, slicing, wide
from autojit._ir.autodiff import derivatives
from autojit._ir.jaxprs import Env
from autojit._ir.vectorize import boundary_reads, precision, reducers
from autojit._ir.vectorize.affine import Chunk
from autojit._ir.vectorize.schedule import Schedule


def run(
    plan: Schedule, length: int, consts: Sequence[jax.Array], start: Sequence[jax.Array]
) -> list[Any]:
    """The last carry and the stacked outputs: like chunks in a `scan`, and then what is left."""
    env = plan.flat.fixed | dict(zip(plan.flat.const_vars, consts, strict=True))
    size = costs.chunk_length(plan.vectorized, plan.batched, length)
    if size == length:
        carry, outputs = _chunk(plan, env, 0, length, start)
        return [*carry, *outputs]

    def step(carry: Sequence[jax.Array], first: jax.Array) -> Any:
        return _chunk(plan, env, first, size, carry)

    count, left = divmod(length, size)
    # Under a gradient too, only one chunk's values are held at a time.
    saving = derivatives.recomputed(step) if plan.complete else step
    carry, stacks = scopes.scan(
        saving, list(start), lax.iota(plan.flat.index.aval.dtype, count) * size
    )
    outputs = [lax.collapse(stack, 0, 2) for stack in stacks]
    if left:
        carry, rest = _chunk(plan, env, length - left, left, carry)
        outputs = [lax.concatenate(pair, 0) for pair in zip(outputs, rest, strict=True)]
    return [*carry, *outputs]


def _chunk(
    plan: Schedule, env: Env, first: int | jax.Array, length: int, start: Sequence[jax.Array]
) -> tuple[Any, Any]:
    """The carry after one chunk, and the chunk's stacked outputs.

    `rows` gathers, stage by stage, what each variable is in all of these iterations.
    """
    flat, carry = plan.flat, list(start)
    chunk = Chunk(flat, env | {var: carry[at] for at, var in flat.entries.items()}, first, length)
    rows = _read(plan, chunk)
    if plan.leading:
        rows |= _in_order(plan, chunk, rows, carry, _handed_on(plan, rows), leading=True)
    if plan.batched:
        rows |= _at_once(plan, chunk, rows)
    for reducer in plan.reducers:
        atoms = *reducer.inputs, *(flat.carry_in[at] for at in reducer.carries)
        with wide.enabled_for(*(atom.aval.dtype for atom in atoms)):
            values = reducer.apply(chunk, rows, start)
        for at, value in zip(reducer.carries, values, strict=True):
            carry[at] = casts.conform(value, flat.carry_in[at].aval)
    if not plan.complete:
        late = [atom for atom in jaxprs.variables(flat.outputs) if atom not in rows]
        rows |= _in_order(plan, chunk, rows, carry, late, leading=False)
    return carry, [reducers.stacked(chunk, rows, atom) for atom in flat.outputs]


def _read(plan: Schedule, chunk: Chunk) -> Env:
    rows = {
        var: chunk.rows(chunk.fetch(plan.flat.maker[var].invars[0]), window)
        for var, window in plan.reads.items()
    }
    for eqn in plan.bent:
        if pieces := boundary_reads.pieces(plan.lines, eqn):
            whole = boundary_reads.rows(chunk, chunk.fetch(eqn.invars[0]), pieces)
            rows[eqn.outvars[0]] = slicing.window(whole, [chunk.first], [chunk.length])
    return rows


def _handed_on(plan: Schedule, rows: Env) -> list[core.Var]:
    """What later stages take from the leading one: more than its carries, or keys split twice."""
    flat = plan.flat
    eqns = flat.between(rows, [flat.carry_out[at] for at in plan.leading])
    made = [var for eqn in eqns for var in eqn.outvars if flat.needs(var)]
    known = {*made, *(flat.carry_in[at] for at in plan.leading)} - {*rows}
    wanted = [*plan.batched, *(flat.carry_out[at] for at in plan.trailing), *flat.outputs]
    later = flat.between({*known, *rows}, wanted, effects=True)
    return [var for var in jaxprs.used_by(later, wanted) if var in known]


def _at_once(plan: Schedule, chunk: Chunk, rows: Env) -> Env:
    flat = chunk.flat
    dtype = flat.index.aval.dtype
    given = rows | {
        flat.index: casts.cast(lax.iota(dtype, chunk.length) + chunk.first, dtype, True)
    }
    assumed = {
        var: casts.conform(literal.val, var.aval)
        for reducer in plan.reducers
        for var, literal in reducer.assumed.items()
    }

    def one(*row: jax.Array) -> list[Any]:
        env = chunk.env | assumed | dict(zip(given, row, strict=True))
        eqns = flat.between(env, plan.batched)
        jaxprs.run((precision.kept(e) if flat.needs(*e.invars) else e for e in eqns), env)
        return [env[var] for var in plan.batched]

    with jax.named_scope(scopes.VECTORIZED):
        found = dict(zip(plan.batched, jax.vmap(one)(*given.values()), strict=True))
    droppable = plan.droppable
    marked = scopes.droppable(found[var] for var in droppable)
    return found | dict(zip(droppable, marked, strict=True))


def _in_order(
    plan: Schedule, chunk: Chunk, rows: Env, carry: list[Any], shown: list[core.Var], leading: bool
) -> Env:
    """Advance one stage's part of `carry` in place, and stack the values of `shown`."""
    flat, which = plan.flat, plan.leading if leading else plan.trailing
    wanted = [*(flat.carry_out[at] for at in which), *shown]
    eqns = flat.between(rows, wanted, effects=not leading)
    if not eqns and not wanted:
        return {}
    used = jaxprs.used_by(eqns, wanted)
    streamed = [var for var in used if var in rows]
    counts = flat.index in used

    def step(state: Any, row: Sequence[jax.Array]) -> Any:
        index, values = state
        env = chunk.env | {flat.index: index} | dict(zip(streamed, row, strict=True))
        env.update(zip([flat.carry_in[at] for at in which], values, strict=True))
        jaxprs.run(eqns, env)
        found = [casts.conform(jaxprs.fetch(env, atom), atom.aval) for atom in wanted]
        return (index + 1 if counts else None, found[: len(which)]), found[len(which) :]

    first = casts.conform(chunk.first, flat.index.aval) if counts else None
    state, inputs = (first, [carry[at] for at in which]), [rows[var] for var in streamed]
    (_, ends), stacks = scopes.scan(step, state, inputs, chunk.length)
    for at, value in zip(which, ends, strict=True):
        carry[at] = value
    return dict(zip(shown, stacks, strict=True))
