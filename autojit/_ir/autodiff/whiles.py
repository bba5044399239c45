"""A `while` with no bound that has derivatives of every order, in both modes.

The tangent is one linear primitive, which knows how many steps the loop took. Forward, it takes
them again. Backward, it takes a chunk of them again, keeps on a tape what their slopes need, and
reads that from its end. Checkpoints lead to the start of each chunk. An array that is only written
is in neither, and a short loop is one chunk, so such a loop may be inside another.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, editing, jaxprs, scopes, slicing, traits, wide
from autojit._ir.autodiff import linear, rules, segments

State = TypeVar("State")
_ONE = np.int32(1)


def loop(test: Callable[[State], Any], step: Callable[[State], State], start: State) -> State:
    """`lax.while_loop`, which reverse mode can cross. It must have no effects."""
    closed = jaxprs.trace(lambda: jax.tree.leaves(lax.while_loop(test, step, start)))
    env = jaxprs.environment(closed)
    for eqn in closed.eqns:
        args = [jaxprs.fetch(env, atom) for atom in eqn.invars]
        run: Callable[..., list[Any]] = lambda *args, eqn=eqn: jaxprs.bind(eqn, args)  # noqa: E731
        if eqn.primitive.name == "while" and any(map(traits.is_inexact_atom, eqn.invars)):
            run = rules.with_rule(run, functools.partial(_rule, eqn))
        with jax.named_scope(scopes.CONTROL):
            env.update(zip(eqn.outvars, run(*args), strict=True))
    results = [jaxprs.fetch(env, atom) for atom in closed.jaxpr.outvars]
    return jax.tree.unflatten(jax.tree.structure(start), results)  # type: ignore[no-any-return]


def _repeated(count: jax.Array, step: Callable[[jax.Array, State], State], start: State) -> State:
    """`lax.fori_loop` from 0."""
    return loop(
        lambda state: state[0] < count,
        lambda state: (state[0] + _ONE, step(*state)),
        (lax.full_like(count, 0), start),
    )[1]


def _typed(values: Sequence[Any], atoms: Sequence[Any]) -> list[Any]:
    return [casts.conform(value, atom.aval) for value, atom in zip(values, atoms, strict=True)]


def _rule(eqn: core.JaxprEqn, primals: list[Any], tangents: dict[int, Any]) -> Any:
    test, body, own = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"], eqn.params["cond_nconsts"]
    first, _ = editing.carries(eqn)

    def counting(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        after = jaxprs.evaluate(body, [*primals[own:first], *state[1]])
        return state[0] + _ONE, _typed(after, eqn.outvars)

    with wide.allowed():
        count, results = loop(
            lambda state: jaxprs.evaluate(test, [*primals[:own], *state[1]])[0],
            counting,
            (lax.full((), 0, np.int32), _typed(primals[first:], eqn.outvars)),
        )
        given = {at - own: tangent for at, tangent in tangents.items() if at >= own}
        found = _tangents(body, count, _typed(primals[own:], body.jaxpr.invars), given)
    return results, rules.tangents_for(results, found)


def _closure(found: set[int], more: Callable[[set[int]], set[int]]) -> list[int]:
    while not (added := more(found)) <= found:
        found = found | added
    return sorted(found)


def _tangents(
    body: core.ClosedJaxpr, count: jax.Array, primals: list[Any], given: dict[int, Any]
) -> dict[int, Any]:
    """The tangent of each carry that has one after `count` steps, given some of the inputs'."""
    inputs, outputs = body.jaxpr.invars, body.jaxpr.outvars
    fixed = len(inputs) - len(outputs)

    def moved(moving: set[int]) -> set[int]:
        reached = editing.descendants(body.eqns, [inputs[at] for at in moving])
        floats = ((at, x) for at, x in enumerate(outputs, fixed) if traits.is_inexact_atom(x))
        return {at for at, atom in floats if not jaxprs.is_literal(atom) and atom in reached}

    moving = _closure({*given}, moved)
    if not moving or moving[-1] < fixed:
        return {}
    steps = _Steps(body, primals, moving)
    tangents = [given[at] if at in given else casts.zeros(inputs[at].aval) for at in moving]
    known = [count, *(primals[at] for at in steps.needed)]
    operands = [*known, *_typed(tangents, [inputs[at] for at in moving])]
    closed = jaxprs.trace(steps.forward, [*map(jax.typeof, operands)])
    droppable = (True,) * len(closed.out_avals)
    found = linear.linear_p.bind(
        *operands, jaxpr=closed, count=len(known), droppable=droppable, pullback=steps.backward
    )
    return dict(zip([at - fixed for at in moving if at >= fixed], found, strict=True))


class _Steps:
    """A body in two halves: what its slopes need, which are its residuals, and the linear rest.

    Positions count the body's inputs, of which the constants come first.
    """

    def __init__(self, body: core.ClosedJaxpr, primals: list[Any], moving: list[int]) -> None:
        self._first, self._second, kept = segments.linearized(
            lambda *x: jaxprs.evaluate(body, x), primals, {at: primals[at] for at in moving}
        )
        self._inputs, outputs = self._first.jaxpr.invars, self._first.jaxpr.outvars
        self._fixed = fixed = len(primals) - len(body.out_avals)
        self._residuals = outputs[len(body.out_avals) :]
        self._results = dict(enumerate(outputs[: len(body.out_avals)], fixed))
        self._moving, self._kept = moving, [fixed + at for at in kept]
        self.needed = _closure(set(), self._sources)
        self._live = [at for at in self.needed if at >= fixed]
        changing = editing.descendants(self._first.eqns, self._inputs[fixed:])
        self._taped = [x for x in dict.fromkeys(jaxprs.variables(self._residuals)) if x in changing]

    def _sources(self, inputs: set[int]) -> set[int]:
        """The inputs from which a step makes its residuals, and the next values of these."""
        wanted = [*self._residuals, *(self._results[at] for at in inputs if at >= self._fixed)]
        used = {*jaxprs.used_by(jaxprs.needed(self._first.eqns, wanted), wanted)}
        return {at for at, var in enumerate(self._inputs) if var in used}

    def _split(self, known: Sequence[Any]) -> tuple[jax.Array, jaxprs.Env, list[Any]]:
        """The count of steps, the values of the constants, and the first of the live carries."""
        count, *values = known
        closed, split = self._first, len(values) - len(self._live)
        env = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))
        env |= {self._inputs[at]: x for at, x in zip(self.needed, values[:split], strict=False)}
        return count, env, values[split:]

    def _evaluate(self, env: jaxprs.Env, wanted: Sequence[Any]) -> list[Any]:
        jaxprs.run(jaxprs.needed(self._first.eqns, wanted, env), env)
        return _typed([jaxprs.fetch(env, atom) for atom in wanted], wanted)

    def _advance(self, env: jaxprs.Env, live: list[Any], wanted: Sequence[Any]) -> tuple[Any, Any]:
        """The live carries after one step, and some other values of that step."""
        carries = [self._inputs[at] for at in self._live]
        env = env | dict(zip(carries, live, strict=True))
        found = self._evaluate(env, [*(self._results[at] for at in self._live), *wanted])
        return _typed(found[: len(live)], carries), found[len(live) :]

    def _carried(self, values: dict[int, Any]) -> list[Any]:
        """A value for each carry that has a tangent, which is zero where this has none."""
        avals = {at: self._inputs[at].aval for at in self._moving if at >= self._fixed}
        return [
            casts.zeros(aval) if values.get(at) is None else casts.conform(values[at], aval)
            for at, aval in avals.items()
        ]

    def forward(self, *args: jax.Array) -> list[Any]:
        """The last tangents, from what is known and then the first tangents."""
        count, env, start = self._split(args[: -len(self._moving)])
        tangents, split = args[-len(self._moving) :], sum(at < self._fixed for at in self._moving)

        def step(_: jax.Array, state: tuple[list[Any], list[Any]]) -> tuple[list[Any], list[Any]]:
            live, residuals = self._advance(env, state[0], self._residuals)
            found = jaxprs.evaluate(self._second, [*residuals, *tangents[:split], *state[1]])
            return live, self._carried(dict(zip(self._kept, found, strict=True)))

        return _repeated(count, step, (start, [*tangents[split:]]))[1]

    @wide.allowed()
    def backward(self, known: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        """The cotangents of the first tangents, from those of the last."""
        count, env, start = self._split(known)
        constants = [self._inputs[at].aval for at in self._moving if at < self._fixed]
        carries = self._moving[len(constants) :]
        sizes = ([costs.size(x.aval) for x in xs] for xs in (self._taped, self._inputs))
        taped, inputs = sizes
        length = costs.tape_length(sum(taped), sum(inputs[at] for at in self._live))

        def back(tape: list[Any], at: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            rows = _typed([slicing.element(rows, [at]) for rows in tape], self._taped)
            residuals = self._evaluate(
                env | dict(zip(self._taped, rows, strict=True)), self._residuals
            )
            after = dict(zip(carries, state[1], strict=True))
            found = linear.repaired_transpose(
                self._second, residuals, [after[at] for at in self._kept]
            )
            totals = [
                total if term is None else casts.conform(_add(total, term), aval)
                for total, term, aval in zip(state[0], found, constants, strict=False)
            ]
            return totals, self._carried(dict(zip(self._moving, found, strict=True)))

        def record(at: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            live, rows = self._advance(env, state[0], self._taped)
            return live, _stored(state[1], at, rows)

        def through(chunk: jax.Array, live: list[Any], state: tuple[Any, Any]) -> tuple[Any, Any]:
            steps = lax.min(count - chunk * np.int32(length), np.int32(length))
            blank = _blank(length, [var.aval for var in self._taped])
            tape = _repeated(steps, record, (live, blank))[1]
            return _repeated(steps, lambda at, state: back(tape, steps - _ONE - at, state), state)

        def skip(chunks: jax.Array, live: list[Any]) -> list[Any]:
            steps = chunks * np.int32(length)
            return _repeated(steps, lambda _, live: self._advance(env, live, ())[0], live)

        ends = self._carried(dict(zip(carries, given, strict=True)))
        chunks = lax.div(count + np.int32(length - 1), np.int32(length))
        state = [*map(casts.zeros, constants)], ends
        slots = 33 - length.bit_length()  # enough to halve the chunks of 2**31 steps down to one
        totals, firsts = _last_to_first(chunks, slots, skip, through, start, state)
        return scopes.droppable([*totals, *firsts])


def _add(total: jax.Array, term: jax.Array) -> Any:
    return core.primitives.add_jaxvals_p.bind(total, casts.conform(term, jax.typeof(total)))


def _blank(length: int, avals: Sequence[Any]) -> list[Any]:
    return [casts.zeros(casts.with_shape(aval, (length, *aval.shape))) for aval in avals]


def _stored(stacks: Sequence[Any], at: jax.Array, rows: Sequence[Any]) -> list[Any]:
    return [
        casts.conform(slicing.replace(stack, [at], lax.expand_dims(row, [0])), jax.typeof(stack))
        for stack, row in zip(stacks, rows, strict=True)
    ]


def _last_to_first(
    chunks: jax.Array,
    slots: int,
    skip: Callable[[jax.Array, list[Any]], list[Any]],
    visit: Callable[[jax.Array, list[Any], State], State],
    start: list[Any],
    state: State,
) -> State:
    """`state` after `visit(chunk, carries, state)` for each chunk, from the last to the first.

    The carries at a chunk's start come from a stack of checkpoints. That gets one for each chunk
    if it has the room, and else one halfway, so `slots` of them serve 2 ** (slots - 1) chunks.
    """
    zero = lax.full_like(chunks, 0)
    avals = [*map(jax.typeof, [zero, *start])]

    def top_of(stack: list[Any], top: jax.Array) -> list[Any]:
        return [*map(casts.conform, (slicing.element(rows, [top]) for rows in stack), avals)]

    def one(done: jax.Array, outer: tuple[Any, Any, State]) -> tuple[Any, Any, State]:
        last, (top, stack, state) = chunks - _ONE - done, outer

        def push(inner: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            top, stack, (at, *live) = inner
            gap = last - at
            stride = lax.select(gap < np.int32(slots) - top, zero + _ONE, (gap + _ONE) >> _ONE)
            saved = [at + stride, *skip(stride, live)]
            return top + _ONE, _stored(stack, top + _ONE, saved), saved

        top, stack, (_, *live) = loop(
            lambda x: x[2][0] < last, push, (top, stack, top_of(stack, top))
        )
        return top - _ONE, stack, visit(last, live, state)

    stack = _stored(_blank(slots, avals), zero, [zero, *start])
    return _repeated(chunks, one, (zero, stack, state))[2]
