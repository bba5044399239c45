"""The vectorize rung: run at once all the iterations of a rolled loop that do not need each other.

`flat` lays the body out, `updates` says what it does to each carry, and `schedule` decides what
can run together. This file emits that, in chunks that bound the memory.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from autojit._context.ownership import HOME
from autojit._ir import costs, derivatives, edges, fences, jaxprs, reducers, shields
from autojit._ir.body import Body
from autojit._ir.flat import INDEX, ORDER, Flat, is_batchable
from autojit._ir.jaxprs import Env
from autojit._ir.schedule import Schedule
from autojit._ir.windows import Chunk

_DEPENDS = "an iteration depends on those before it"


def loop(
    body: Body, start: Sequence[Any], length: int, backward: bool = False
) -> tuple[list[Any], str, str]:
    """The last carry and the stacked outputs, the rung, and why it got no better one.

    With `backward`, the outputs are stacked from the last iteration to the first.
    """
    rolled = functools.partial(_rolled, body, length)
    plan, why = _plan(body, length)
    if plan is None:
        return rolled(body.consts, start, backward), "roll", why
    run = functools.partial(_chunked, plan, length)
    ours = any(eqn.primitive.name == "custom_jvp_call" for eqn in plan.flat.opened)
    if ours or not all(reducer.same_derivatives for reducer in plan.reducers):
        run = functools.partial(derivatives.like, rolled, run)
    results = run(body.consts, start)
    if backward:
        results[len(start) :] = [lax.rev(stack, (0,)) for stack in results[len(start) :]]
    return results, "vectorize" if plan.complete else "roll", why


def _is_sharded(atom: Any) -> bool:
    aval = atom.aval
    return isinstance(aval, jax.core.ShapedArray) and bool(
        any(aval.sharding.spec) or aval.manual_axis_type.varying
    )


def _rolled(body: Body, length: int, consts: Any, start: Any, backward: bool = False) -> list[Any]:
    (_, carry), outputs = lax.scan(
        lambda s, _: body.step(consts, s), (0, list(start)), None, length, backward
    )
    return [*carry, *outputs]


def _selects(eqn: Any, on_carry: bool) -> Any:
    """The `select_n` inside `jnp.where`."""
    found = eqn.primitive.name == "jit" and eqn.params["name"] == "_where"
    return eqn.params["jaxpr"] if found else None


def _both_sides(eqn: Any, on_carry: bool) -> Any:
    """That, a `cond` as a `select`, and an inner loop without the derivatives that it was given."""
    if eqn.primitive.name == "cond" and not jaxprs.has_effects(eqn):
        return shields.as_select(eqn)
    if eqn.primitive.name == "custom_jvp_call" and on_carry:
        closed = eqn.params["call_jaxpr"]
        return closed if (closed.jaxpr.debug_info.func_filename or "").startswith(HOME) else None
    return _selects(eqn, on_carry)


def _can_open(eqn: Any) -> bool:
    if eqn.primitive.name == "cond":
        return all(_can_open(inner) for side in jaxprs.inner_jaxprs(eqn) for inner in side.eqns)
    return is_batchable([eqn])


def _plan(body: Body, length: int) -> tuple[Schedule | None, str]:
    if length < 2:
        return None, "it runs once at most"
    if any(map(_is_sharded, [*body.const_vars, *body.carry_in, *body.carry_out])):
        return None, "its arrays are sharded"
    plan = Schedule(Flat(body, _selects), length)
    closed = [eqn for eqn in body.eqns if eqn.primitive.name in ("cond", "custom_jvp_call")]
    why = "" if plan.complete else _obstacle(plan)
    if why and closed and all(map(_can_open, body.eqns)):
        bold = Schedule(Flat(body, _both_sides), length)
        sure = costs.work(eqn for eqn in plan.flat.eqns if eqn.primitive.name != "cond")
        if not bold.complete:
            why = _obstacle(bold)
        elif costs.work(bold.vectorized) - sure <= costs.BOTH_SIDES_WORK:
            plan, why = bold, ""
    if why and not plan.batched:
        return None, why
    if not costs.gains_from_batching(
        plan.vectorized, plan.summed if plan.complete else plan.batched
    ):
        return None, why or "each iteration is large enough by itself"
    return plan, why and f"{why}, though part of it is vectorized"


def _obstacle(plan: Schedule) -> str:
    stuck = [eqn for eqn in plan.flat.eqns if not is_batchable([eqn])]
    names = {eqn.primitive.name for eqn in jaxprs.every_eqn(stuck)}
    if any(map(jaxprs.has_effects, stuck)):
        return "its effects have to happen in order"
    if "while" in names:
        return "it holds a loop that ends on a traced value"
    if any(
        eqn.primitive.name == "scan" and plan.flat.needs(*eqn.invars) & ~(INDEX | ORDER)
        for eqn in stuck
    ):
        return _DEPENDS
    if "cond" in names:
        return "it holds a branch that is too costly to run both ways"
    return "it holds an operation that cannot be batched" if stuck else _DEPENDS


def _chunked(plan: Schedule, length: int, consts: Any, start: Any) -> list[Any]:
    """Chunks of one size in a `scan`, and then what is left."""
    env = plan.flat.fixed | dict(zip(plan.flat.const_vars, consts, strict=True))
    size = costs.chunk_length(plan.vectorized, plan.batched, length)
    if size == length:
        carry, outputs = _chunk(plan, env, 0, length, start)
        return [*carry, *outputs]

    def step(carry: Any, first: Any) -> Any:
        return _chunk(plan, env, first, size, carry)

    count, left = divmod(length, size)
    # Under a gradient too, only one chunk's values are held at a time.
    saving = derivatives.recomputed(step) if plan.complete else step
    carry, stacks = lax.scan(
        saving, list(start), lax.iota(plan.flat.index.aval.dtype, count) * size
    )
    outputs = [lax.collapse(stack, 0, 2) for stack in stacks]
    if left:
        carry, rest = _chunk(plan, env, length - left, left, carry)
        outputs = [lax.concatenate(pair, 0) for pair in zip(outputs, rest, strict=True)]
    return [*carry, *outputs]


def _chunk(plan: Schedule, env: Env, first: Any, length: int, start: Any) -> tuple[Any, Any]:
    flat, carry = plan.flat, list(start)
    chunk = Chunk(flat, env | {var: carry[at] for at, var in flat.entries.items()}, first, length)
    rows = {
        var: chunk.rows(chunk.fetch(flat.maker[var].invars[0]), window)
        for var, window in plan.reads.items()
    }
    for eqn in plan.bent if length == plan.lines.length else ():
        if pieces := edges.pieces(plan.lines, eqn):
            rows[eqn.outvars[0]] = edges.rows(chunk, chunk.fetch(eqn.invars[0]), pieces)
    if plan.leading:
        # What leads to a carry is stacked too, so that no key is split a second time.
        ends = [flat.carry_out[at] for at in plan.leading]
        made = [var for eqn in flat.between(rows, ends) for var in eqn.outvars if flat.needs(var)]
        known = {*made, *(flat.carry_in[at] for at in plan.leading)} - {*rows}
        wanted = [*plan.batched, *(flat.carry_out[at] for at in plan.trailing), *flat.outputs]
        later = flat.between({*known, *rows}, wanted, effects=True)
        used = jaxprs.variables([*wanted, *(atom for eqn in later for atom in eqn.invars)])
        shown = [var for var in dict.fromkeys(used) if var in known]
        rows |= zip(shown, _in_order(plan, chunk, rows, carry, shown, leading=True), strict=True)
    if plan.batched:
        rows |= _at_once(plan, chunk, rows)
    for reducer in plan.reducers:
        for at, value in zip(reducer.carries, reducer.apply(chunk, rows, start), strict=True):
            carry[at] = jaxprs.conform(value, flat.carry_in[at].aval)
    if plan.complete:
        return carry, [reducers.stacked(chunk, rows, atom) for atom in flat.outputs]
    late = [atom for atom in jaxprs.variables(flat.outputs) if atom not in rows]
    rows |= zip(late, _in_order(plan, chunk, rows, carry, late, leading=False), strict=True)
    return carry, [reducers.stacked(chunk, rows, atom) for atom in flat.outputs]


def _at_once(plan: Schedule, chunk: Chunk, rows: Env) -> Env:
    flat = chunk.flat
    index = jaxprs.cast(lax.iota(flat.index.aval.dtype, chunk.length), flat.index.aval.dtype, True)
    given = rows | {flat.index: index + chunk.first}
    assumed = {
        var: jaxprs.conform(literal.val, var.aval)
        for reducer in plan.reducers
        for var, literal in reducer.assumed.items()
    }

    def one(*row: Any) -> list[Any]:
        return flat.evaluate(chunk.env | assumed | dict(zip(given, row, strict=True)), plan.batched)

    return dict(zip(plan.batched, jax.vmap(one)(*given.values()), strict=True))


def _in_order(
    plan: Schedule, chunk: Chunk, rows: Env, carry: list[Any], shown: list[Any], leading: bool
) -> list[Any]:
    """Advance one stage's part of `carry` in place, and stack the values of `shown`."""
    flat, which = plan.flat, plan.leading if leading else plan.trailing
    wanted = [*(flat.carry_out[at] for at in which), *shown]
    eqns = flat.between(rows, wanted, effects=not leading)
    if not eqns and not wanted:
        return []
    used = jaxprs.variables([*wanted, *(atom for eqn in eqns for atom in eqn.invars)])
    streamed = [var for var in dict.fromkeys(used) if var in rows]
    steps = fences.plan(eqns, [flat.carry_in[at] for at in which], wanted)
    counts = flat.index in used or any(fenced for fenced, _ in steps)

    def step(state: Any, row: Any) -> Any:
        index, values = state
        env = chunk.env | {flat.index: index} | dict(zip(streamed, row, strict=True))
        env.update(zip([flat.carry_in[at] for at in which], values, strict=True))
        fences.run(steps, env, index)
        found = [jaxprs.conform(jaxprs.fetch(env, atom), atom.aval) for atom in wanted]
        return (index + 1 if counts else None, found[: len(which)]), found[len(which) :]

    first = jaxprs.conform(chunk.first, flat.index.aval) if counts else None
    state, inputs = (first, [carry[at] for at in which]), [rows[var] for var in streamed]
    (_, ends), stacks = lax.scan(step, state, inputs, chunk.length)
    for at, value in zip(which, ends, strict=True):
        carry[at] = value
    return list(stacks)
