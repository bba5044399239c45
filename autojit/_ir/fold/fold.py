"""The fold rung: merge runs of like iterations, which ran as Python, into one loop.

Each iteration left its equations under a name scope. Iterations whose equations are the same,
but for their operands and the offsets of their slices, are one body. An operand is then the same
throughout, or a result of an earlier iteration (a carry), or a row of a stacked input.
"""

import collections
import contextvars
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, editing, jaxprs, scopes, signatures, slicing
from autojit._ir.autodiff import cotangents
from autojit._ir.body import Body
from autojit._ir.editing import Atom
from autojit._ir.fold import stacked_rows
from autojit._ir.jaxprs import MARK, Env, is_literal
from autojit._ir.signatures import Offset
from autojit._ir.vectorize import vectorize

_LONGEST_PERIOD = 16  # iterations that together may make one body, as with `if i % 3 == 0`
_LONGEST_LAG = 4  # how many iterations back a carry may come from

# For whoever sets it: by loop, how many iterations were "folded", how many "operations" were not,
# and "why" not.
tally: contextvars.ContextVar[Any] = contextvars.ContextVar("tally")


def scope(loop: int, iteration: int, insist: bool = False) -> str:
    """The name scope of one iteration. With `insist`, the loop folds whatever that costs."""
    return f"{MARK}:{loop}{'!' * insist}:{iteration}"


def run(eqns: Sequence[core.JaxprEqn], env: Env, outputs: Sequence[Atom]) -> list[Any]:
    """Evaluate equations, folding what can be."""
    return _Folder(env, eqns, outputs).evaluate(0)


def evaluate(closed: core.ClosedJaxpr, args: Sequence[Any] = ()) -> list[Any]:
    """The outputs of a closed jaxpr, with its loops folded.

    A backward pass in it is repaired first, while it is still as JAX made it.
    """
    outputs = closed.jaxpr.outvars
    eqns = cotangents.repaired(jaxprs.needed(closed.jaxpr.eqns, outputs))
    return run(eqns, jaxprs.environment(closed, args), outputs)


def is_needless(eqns: Sequence[core.JaxprEqn], env: Env, outputs: Sequence[Atom]) -> bool:
    """Whether `run` would only stage the equations again. If so, their loops are tallied."""
    rehearsal = _Rehearsal(env, eqns, outputs)
    try:
        rehearsal._run(eqns, 0)
    except _WouldFold:
        return False
    total = tally.get(collections.Counter())
    for key, value in rehearsal.tally.items():
        total[key] = total.get(key, value) if key[1] == "why" else total[key] + value
    return True


def _marks(eqn: core.JaxprEqn) -> list[str]:
    return [s.name for s in eqn.source_info.name_stack.stack if s.name.startswith(MARK)]


def _with_inputs_first(
    eqns: Sequence[core.JaxprEqn], mark_of: Callable[[core.JaxprEqn], str | None]
) -> list[core.JaxprEqn]:
    """The equations, with the unmarked ones first that work on the inputs alone.

    An input is readied where it is first read, which would cut a loop's iterations apart. Loops,
    effects and the copies that mark a raise keep their order.
    """
    first, rest, late = list[core.JaxprEqn](), list[core.JaxprEqn](), set[core.Var]()
    for eqn in eqns:
        is_plain = not (eqn.effects or jaxprs.inner_jaxprs(eqn) or eqn.primitive is lax.copy_p)
        if mark_of(eqn) or not is_plain or not late.isdisjoint(jaxprs.variables(eqn.invars)):
            rest.append(eqn)
            late.update(eqn.outvars)
        else:
            first.append(eqn)
    return first + rest


def _is_own(eqn: core.JaxprEqn, depth: int) -> bool:
    """Whether `eqn` belongs to the loop at this depth, not to an inner one or a backward pass."""
    return len(_marks(eqn)) == depth + 1 and scopes.BACKWARD not in scopes.names(eqn)


class _Iteration:
    """One iteration's equations. Like iterations have the same `kind`."""

    def __init__(self, eqns: list[Any], kinds: dict[Hashable, int]) -> None:
        self.eqns, self.names = eqns, dict[Any, int]()
        key, self.operands = signatures.signature(eqns, self.names)
        self.kind = kinds.setdefault(key, len(kinds))
        self.results = list(self.names)

    def given(self, operands: Sequence[Any]) -> tuple[list[Any], Env]:
        """The equations on other operands, and the values of the variables for those operands."""
        values, aliases, eqns = iter(operands), dict[int, tuple[Any, Any]](), []

        def alias(atom: Atom) -> Any:
            value = next(values)
            if is_literal(atom) and not isinstance(value, jax.core.Tracer):
                return atom
            return aliases.setdefault(id(value), (core.Var(atom.aval), value))[0]

        for eqn in self.eqns:
            atoms = [a if not is_literal(a) and a in self.names else alias(a) for a in eqn.invars]
            eqn = eqn.replace(invars=atoms)
            if signatures.is_movable_slice(eqn):
                index = jax.typeof(0)  # A bare int would be widened beside a 64-bit array.
                starts = [
                    alias(core.Literal(index.dtype.type(s), index))
                    for s in eqn.params["start_indices"]
                ]
                if jaxprs.variables(starts):
                    eqn = eqn.replace(
                        primitive=core.primitives.dynamic_slice_p,
                        invars=[*atoms, *starts],
                        params={"slice_sizes": eqn.outvars[0].aval.shape},
                    )
            eqns.append(eqn)
        return eqns, dict(aliases.values())


class _Run:
    """Like iterations. Each column is what one operand is in all of them."""

    def __init__(self, iterations: list[_Iteration]) -> None:
        self.iterations = iterations
        self.maker = {
            var: (t, i) for t, each in enumerate(iterations) for i, var in enumerate(each.results)
        }
        places: dict[tuple[Hashable, ...], int] = {}
        self.columns: dict[int, Sequence[Any]] = {}
        self.order = []  # the column of each operand
        for atoms in zip(*(each.operands for each in iterations), strict=True):
            at = places.setdefault(tuple(map(signatures.identity, atoms)), len(places))
            self.order.append(at)
            self.columns[at] = atoms
        self.fixed, self.stacked = list[int](), list[int]()
        self.carried: dict[int, tuple[int, int]] = {}  # which result, from how far back
        self.regular = all(self._sort(at, len(set(key)) == 1) for key, at in places.items())

    def _sort(self, at: int, same: bool) -> bool:
        """File a column as carried, fixed or stacked. False if it is none of those."""
        made = [self.maker.get(a) if signatures.is_variable(a) else None for a in self.columns[at]]
        for lag, source in enumerate(made):
            if source:
                self.carried[at] = source[1], lag
                steady = made[lag:] == [(t, source[1]) for t in range(len(made) - lag)]
                return steady and lag <= _LONGEST_LAG
        (self.fixed if same else self.stacked).append(at)
        return True


class _Folder:
    """Evaluates equations, with each run of like iterations as one loop."""

    def __init__(self, env: Env, eqns: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> None:
        self.values, self.eqns, self.outputs = stacked_rows.Values(env), eqns, outputs
        self.tally = tally.get(collections.Counter())

    @functools.cached_property
    def uses(self) -> collections.Counter[Any]:
        return editing.uses(self.eqns, self.outputs)

    @functools.cached_property
    def results(self) -> set[core.Var]:
        return set(jaxprs.variables(self.outputs))

    def evaluate(self, depth: int) -> list[Any]:
        self._run(self.eqns, depth)
        return [self.values[atom] for atom in self.outputs]

    def _bind(self, eqn: core.JaxprEqn) -> None:
        self.values.bind(eqn)

    def _run(self, eqns: Sequence[core.JaxprEqn], depth: int) -> None:
        """Evaluate equations that are inside `depth` loops."""

        def mark_of(eqn: core.JaxprEqn) -> str | None:
            marks = _marks(eqn)
            return marks[depth] if len(marks) > depth else None

        eqns = _with_inputs_first(eqns, mark_of)
        parts = ((mark, list(part)) for mark, part in itertools.groupby(eqns, mark_of))
        for loop, group in itertools.groupby(parts, lambda x: x[0] and x[0].split(":")[1]):
            if loop is None:
                for eqn in next(group)[1]:
                    self._bind(eqn)
            else:
                self._loop([part for _, part in group], depth, loop)

    def _loop(self, parts: list[list[core.JaxprEqn]], depth: int, loop: str) -> None:
        """Evaluate the iterations of one loop, and fold each run of like ones that can be."""
        kinds: dict[Hashable, int] = {}
        iterations = [_Iteration(part, kinds) for part in parts] if len(parts) > 1 else []
        order, at, refused, failures = [iteration.kind for iteration in iterations], 0, 0, 0
        while at < len(parts):
            period, count = _repeats(order, at) if at >= refused else (1, 1)
            like = iterations[at : at + count]
            if period > 1:
                starts = range(at, at + period * count, period)
                joined = (_Iteration(sum(parts[s : s + period], []), kinds) for s in starts)
                like = list(next(itertools.groupby(joined, lambda each: each.kind))[1])
            if len(like) > 1:
                if not (why := self._fold(like, depth, "!" in loop)):
                    self.tally[loop, "folded"] += len(like) * period
                    at += len(like) * period
                    continue
                self.tally.setdefault((loop, "why"), why)
                failures += 1  # A run may fold once its first iterations are left out.
                if failures > _LONGEST_LAG:
                    refused, failures = at + len(like) * period, 0
            self.tally[loop, "operations"] += sum(_is_own(eqn, depth) for eqn in parts[at])
            self._run(parts[at], depth + 1)
            at += 1

    def _fold(self, like: list[_Iteration], depth: int, insist: bool) -> str:
        """Emit like iterations as one loop, or say why not."""
        eqns = like[0].eqns
        if not insist and (len(like) - 1) * len(eqns) < costs.FOLD_SAVES:
            return "it is small"
        run = _Run(like)
        if not run.regular:
            return "its iterations use earlier results in no steady pattern"
        columns = [run.columns[at] for at in run.stacked if type(run.columns[at][0]) is not Offset]
        held = [*like[0].results, *(column[0] for column in columns)]
        if not all(isinstance(atom.aval, jax.core.ShapedArray) for atom in held):
            return "each iteration has a `jax.Ref` of its own"
        copied = sum(map(self.values.copied, columns))
        if not (insist or costs.is_worth_stacking(copied, eqns, len(like))):
            return "stacking its arrays would cost more than it saves"
        spared = sum(self.values.is_in_stack(atom) for column in columns for atom in column)
        rows = len(self.results.intersection(run.maker)) - spared
        if not (insist or costs.is_worth_unstacking(rows, eqns, len(like))):
            return "taking its results apart would cost more than it saves"
        self._emit(run, depth)
        return ""

    def _leaving(self, run: _Run) -> tuple[list[int], list[int]]:
        """The results that are used later: from any iteration, and from the last alone."""
        inside = editing.uses([eqn for each in run.iterations for eqn in each.eqns])
        leaving = [place for var, place in run.maker.items() if self.uses[var] > inside[var]]
        every = {i for t, i in leaving if t < len(run.iterations) - 1}
        return sorted(every), sorted({i for _, i in leaving} - every)

    def _reader(self, column: Sequence[Any]) -> tuple[Any, bool]:
        """A map from an index to its entry in the column, and whether it reads backward."""
        if type(column[0]) is Offset:
            return _lookup([offset.val for offset in column]), False
        stack, indices, _ = self.values.stacked(column)
        row = _lookup(indices)
        return lambda index: slicing.element(stack, [row(index)]), indices[0] > indices[-1]

    def _emit(self, run: _Run, depth: int) -> None:
        """Stage a run as one loop, and note the values of its results."""
        first, values, (every, final) = run.iterations[0], self.values, self._leaving(run)
        heads = {at: run.columns[at][0] for at in run.fixed}
        fixed = {at: a.val if type(a) is Offset else values[a] for at, a in heads.items()}
        readers = {at: self._reader(run.columns[at]) for at in run.stacked}
        newest = {i for i, _ in run.carried.values()}
        wanted = sorted({*every, *final, *newest})
        # A queue for each carry, oldest first, and then the results that only the end needs.
        slots = [(at, age) for at, (_, lag) in run.carried.items() for age in range(lag)]
        ends = {i: slots.index((at, lag - 1)) for at, (i, lag) in run.carried.items()}
        extra = [i for i in final if i not in ends]
        ends |= {i: len(slots) + place for place, i in enumerate(extra)}

        def step(index: jax.Array, *carry: jax.Array) -> list[Any]:
            held = dict(zip(slots, carry, strict=False))
            known = fixed | {at: read(index) for at, (read, _) in readers.items()}
            eqns, env = first.given([held.get((at, 0), known.get(at)) for at in run.order])
            results = [first.results[i] for i in wanted]
            made = _Folder(env, eqns, results).evaluate(depth + 1)  # Loops inside it fold too.
            found = {
                i: casts.conform(value, first.results[i].aval)
                for i, value in zip(wanted, made, strict=True)
            }
            queues = [held.get((at, age + 1), found[run.carried[at][0]]) for at, age in slots]
            return [*queues, *(found[i] for i in (*extra, *every))]

        earlier = [run.columns[at][age] for at, age in slots]
        start = [casts.conform(values[atom], atom.aval) for atom in earlier]
        start += [casts.zeros(first.results[i].aval) for i in extra]
        body = Body(step, [*map(jax.typeof, start)])
        # The loop of a gradient stacks its results in the order of the loop that it came from.
        backward = bool(slots) and any(descends for _, descends in readers.values())
        results, _, _ = vectorize.loop(body, start, len(run.iterations), backward)
        values.env.update({run.iterations[-1].results[i]: results[ends[i]] for i in final})
        for i, stack in zip(every, results[len(start) :], strict=True):
            values.unstack(
                stack, [each.results[i] for each in run.iterations[:: -1 if backward else 1]]
            )


class _WouldFold(Exception):
    """Ends a rehearsal."""


class _Rehearsal(_Folder):
    """Makes a folder's choices and stages nothing, until something may be folded."""

    def __init__(self, env: Env, eqns: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> None:
        super().__init__(env, eqns, outputs)
        self.tally = collections.Counter()

    def _bind(self, eqn: core.JaxprEqn) -> None:
        if stacked_rows.keeps_rows(eqn):
            raise _WouldFold

    def _loop(self, parts: list[list[core.JaxprEqn]], depth: int, loop: str) -> None:
        if len(parts) >= costs.STACKED_TRIPS:
            raise _WouldFold
        super()._loop(parts, depth, loop)

    def _emit(self, run: _Run, depth: int) -> None:
        raise _WouldFold


def _lookup(numbers: Sequence[int]) -> Callable[[jax.Array], jax.Array]:
    """A map from a traced index to one of `numbers`, by arithmetic if they are evenly spaced."""
    table = np.array(numbers, casts.dtype_of(int))
    if len(set(steps := np.diff(table))) == 1:
        return lambda index: int(table[0]) + int(steps[0]) * index
    return lambda index: slicing.element(table, [index])


def _repeats(order: list[int], at: int) -> tuple[int, int]:
    """The period that covers most iterations from `at`, and how many times it repeats."""
    best = 1, 1
    for period in range(1, _LONGEST_PERIOD + 1):
        end = at + period
        while end < len(order) and order[end] == order[end - period]:
            end += 1
        count = (end - at) // period
        if (count > 2 and count * period > 2 * best[0] * best[1]) or (period == 1 and count > 1):
            best = period, count
    return best
