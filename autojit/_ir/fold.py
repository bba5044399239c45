"""The fold rung: merge runs of like iterations, which ran as Python, into one `scan`.

Each iteration left its equations under a name scope. Iterations whose equations are the same,
but for their operands and the offsets of their slices, are one body. An operand is then the same
throughout, or a result of an earlier iteration (a carry), or a row of a stacked input.
"""

import collections
import contextvars
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from autojit._context.ownership import HOME
from autojit._ir import costs, jaxprs
from autojit._ir.jaxprs import MARK, Env, is_literal

_LONGEST_PERIOD = 16  # iterations that together may make one body, as with `if i % 3 == 0`
_LONGEST_LAG = 4  # how many iterations back a carry may come from
_JAX = jax.__file__.removesuffix("__init__.py")

# For whoever sets it: by loop, the iterations that were folded and the operations that were not.
tally: contextvars.ContextVar[collections.Counter[Any]] = contextvars.ContextVar("tally")


def scope(loop: int, iteration: int, insist: bool = False) -> str:
    return f"{MARK}:{loop}{'!' * insist}:{iteration}"


class Row(NamedTuple):
    """A value that is still part of a scan's output."""

    stack: Any
    index: int


class _Offset(NamedTuple):
    """A slice's start, as an operand."""

    val: int


def _marks(eqn: Any) -> list[str]:
    return [s.name for s in eqn.source_info.name_stack.stack if s.name.startswith(MARK)]


def _is_movable_slice(eqn: Any) -> bool:
    return eqn.primitive.name == "slice" and set(eqn.params["strides"] or [1]) == {1}


def _parameter(value: Any) -> Hashable:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        names = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
        key, operands = _signature(jaxpr.eqns, names)
        outputs = [names[a] if not is_literal(a) else _operand(a) for a in jaxpr.outvars]
        consts = map(id, getattr(value, "consts", ()))
        return key, *map(_operand, operands), *outputs, *consts, *(v.aval for v in jaxpr.invars)
    if type(value) in (tuple, list):
        return tuple(map(_parameter, value))
    return value if isinstance(value, Hashable) else id(value)


def _parameters(eqn: Any) -> Hashable:
    params = eqn.params
    if _is_movable_slice(eqn):
        return None
    if "call_jaxpr" in params and "custom" in eqn.primitive.name:
        # A derivative rule is a closure that cannot be compared. JAX's and ours hold no state.
        source = getattr(
            params["call_jaxpr"], "jaxpr", params["call_jaxpr"]
        ).debug_info.func_filename
        if source and source.startswith((_JAX, HOME)):
            return _parameter(params["call_jaxpr"])
    if eqn.primitive.name == "jit":
        return params["jaxpr"], _parameter(params["out_shardings"])
    return tuple((name, _parameter(value)) for name, value in params.items())


def _operand(atom: Any) -> Hashable:
    if type(atom) is _Offset:
        return atom
    return (atom.aval, np.asarray(atom.val).tobytes()) if is_literal(atom) else atom


def _signature(eqns: Sequence[Any], names: dict[Any, int]) -> tuple[Hashable, list[Any]]:
    """What must be equal in like iterations, and the operands that may differ."""
    key, operands = [], []
    for eqn in eqns:
        inputs = []
        for atom in eqn.invars:
            inside = not is_literal(atom) and atom in names
            inputs.append(names[atom] if inside else atom.aval)
            operands += [] if inside else [atom]
        if _is_movable_slice(eqn):
            operands += map(_Offset, eqn.params["start_indices"])
        for var in eqn.outvars:
            names[var] = len(names)
        key.append((eqn.primitive, _parameters(eqn), *inputs, *(var.aval for var in eqn.outvars)))
    return tuple(key), operands


class _Iteration:
    def __init__(self, eqns: list[Any], kinds: dict[Hashable, int]) -> None:
        self.eqns, self.names = eqns, dict[Any, int]()
        key, self.operands = _signature(eqns, self.names)
        self.kind = kinds.setdefault(key, len(kinds))
        self.results = list(self.names)


class _Folder:
    def __init__(self, env: Env, eqns: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.env, self.tally = env, tally.get(collections.Counter())
        self.uses = collections.Counter(jaxprs.variables(outputs))
        self.uses.update(var for eqn in eqns for var in jaxprs.variables(eqn.invars))

    def fetch(self, atom: Any) -> Any:
        value = jaxprs.fetch(self.env, atom)
        if type(value) is Row:
            value = self.env[atom] = lax.index_in_dim(value.stack, value.index, keepdims=False)
        return value

    def run(self, eqns: Sequence[Any], depth: int) -> None:
        def loop_of(eqn: Any) -> str | None:
            marks = _marks(eqn)
            return marks[depth].split(":")[1] if len(marks) > depth else None

        for loop, group in itertools.groupby(eqns, loop_of):
            if loop is None:
                for eqn in group:
                    self._bind(eqn)
            else:
                parts = itertools.groupby(group, lambda eqn: _marks(eqn)[depth])
                self._loop([list(part) for _, part in parts], depth, loop)

    def _bind(self, eqn: Any) -> None:
        rows = [None if is_literal(atom) else self.env[atom] for atom in eqn.invars]
        name = eqn.primitive.name
        if Row in map(type, rows) and name == "stack" and eqn.params["axis"] == 0:
            results = [self._stacked(eqn.invars)]
        elif Row in map(type, rows) and name == "broadcast_in_dim" and _adds_first_axis(eqn):
            results = [_Lifted(rows[0])]
        elif name == "concatenate" and _Lifted in map(type, rows) and eqn.params["dimension"] == 0:
            results = [self._joined([jaxprs.fetch(self.env, atom) for atom in eqn.invars])]
        else:
            args = [
                self._joined([a]) if type(a) is _Lifted else a for a in map(self.fetch, eqn.invars)
            ]
            results = jaxprs.bind(eqn, args)
        self.env.update(zip(eqn.outvars, results, strict=True))

    def _joined(self, parts: Sequence[Any]) -> Any:
        """Concatenate, taking neighbouring rows of one stack in one slice."""
        blocks = []
        for stack, group in itertools.groupby(
            parts, lambda p: id(p.row.stack) if type(p) is _Lifted else None
        ):
            run = list(group)
            blocks += [jaxprs.take(run[0].row.stack, [p.row.index for p in run])] if stack else run
        return jaxprs.concatenate(blocks)

    def _stacked(self, atoms: Sequence[Any]) -> Any:
        aval = jax.typeof(0) if type(atoms[0]) is _Offset else atoms[0].aval
        values = [
            atom.val if type(atom) is _Offset else jaxprs.fetch(self.env, atom) for atom in atoms
        ]
        values = [self._joined([v]) if type(v) is _Lifted else v for v in values]
        if not any(type(value) is Row or jaxprs.is_jax(value) for value in values):
            stack = np.array([np.asarray(value) for value in values], aval.dtype)
        elif Row in map(type, values):
            stack = self._joined(
                [_Lifted(v) if type(v) is Row else lax.broadcast(v, [1]) for v in values]
            )
        else:
            stack = jnp.stack(values)
        return jaxprs.conform(stack, jaxprs.with_shape(aval, stack.shape))

    def _loop(self, parts: list[list[Any]], depth: int, loop: str) -> None:
        kinds: dict[Hashable, int] = {}
        iterations = [_Iteration(part, kinds) for part in parts]
        order, at, refused, failures = [iteration.kind for iteration in iterations], 0, 0, 0
        while at < len(parts):
            period, count = _repeats(order, at) if at >= refused else (1, 1)
            run = iterations[at : at + count]
            if period > 1:
                starts = range(at, at + period * count, period)
                run = [
                    _Iteration([e for p in parts[s : s + period] for e in p], kinds) for s in starts
                ]
                run = list(itertools.takewhile(lambda each, run=run: each.kind == run[0].kind, run))  # type: ignore[misc]
            saved = (len(run) - 1) * len(run[0].eqns)
            if (
                len(run) > 1
                and (saved >= costs.FOLD_SAVES or "!" in loop)
                and self._scan(run, depth, "!" in loop)
            ):
                self.tally[loop, "folded"] += len(run) * period
                at += len(run) * period
                continue
            failures += len(run) > 1  # A run may fold once its first iterations are left out.
            if failures > _LONGEST_LAG:
                refused, failures = at + len(run) * period, 0
            self.tally[loop, "operations"] += sum(
                len(_marks(eqn)) == depth + 1 for eqn in parts[at]
            )
            self.run(parts[at], depth + 1)
            at += 1

    def _scan(self, run: list[_Iteration], depth: int, insist: bool) -> bool:
        maker = {var: (t, i) for t, each in enumerate(run) for i, var in enumerate(each.results)}
        columns: dict[Hashable, list[Any]] = {}
        keys = []
        for atoms in zip(*(each.operands for each in run), strict=True):
            keys.append(key := tuple(map(_operand, atoms)))
            columns[key] = list(atoms)
        fixed, stacked, carried = {}, {}, {}
        for key, atoms in columns.items():
            made = [
                maker.get(atom) if type(atom) is not _Offset and not is_literal(atom) else None
                for atom in atoms
            ]
            if not any(made):
                (fixed if len(set(key)) == 1 else stacked)[key] = atoms  # type: ignore[arg-type]
                continue
            lag = next(t for t, source in enumerate(made) if source)
            result = made[lag][1]  # type: ignore[index]
            if lag > _LONGEST_LAG or made[lag:] != [(t, result) for t in range(len(run) - lag)]:
                return False
            carried[key] = result, atoms[:lag]
        first, last = run[0], run[-1]
        inside = collections.Counter(
            v for each in run for eqn in each.eqns for v in jaxprs.variables(eqn.invars)
        )
        leaving = [maker[var] for var in maker if self.uses[var] > inside[var]]
        every = sorted({i for t, i in leaving if t < len(run) - 1})
        final = sorted({i for _, i in leaving} - set(every))
        copied = sum(
            costs.size(atom.aval) for atoms in stacked.values() for atom in atoms
            if type(atom) is not _Offset and not is_literal(atom) and type(self.env[atom]) is not Row
            and jaxprs.is_jax(self.env[atom])
        )  # fmt: skip
        worth = costs.work(first.eqns) * len(run) >= copied * costs.STACK_WORK_PER_ELEMENT
        if not (insist or worth or copied <= costs.STACK_FREE_ELEMENTS):
            return False
        shared = {
            key: a[0].val if type(a[0]) is _Offset else self._value(a[0])
            for key, a in fixed.items()
        }
        wanted = sorted({*every, *final, *(result for result, _ in carried.values())})

        def step(state: Any, rows: Any) -> Any:
            known = shared | dict(zip(stacked, rows, strict=True))
            known |= {key: queue[0] for key, queue in zip(carried, state[0], strict=True)}
            found = self._once(first, [known[key] for key in keys], wanted, depth)
            queues = [
                [*queue[1:], found[i]]
                for queue, (i, _) in zip(state[0], carried.values(), strict=True)
            ]
            return (queues, [found[i] for i in final]), [found[i] for i in every]

        queues = [
            [jaxprs.conform(self._value(atom), atom.aval) for atom in atoms]
            for _, atoms in carried.values()
        ]
        start = queues, [jaxprs.zeros(first.results[i].aval) for i in final]
        (_, ends), stacks = lax.scan(step, start, [*map(self._stacked, stacked.values())], len(run))
        self.env.update({last.results[i]: value for i, value in zip(final, ends, strict=True)})
        for i, stack in zip(every, stacks, strict=True):
            self.env.update({each.results[i]: Row(stack, t) for t, each in enumerate(run)})
        return True

    def _value(self, atom: Any) -> Any:
        value = self.fetch(atom)
        return self._joined([value]) if type(value) is _Lifted else value

    def _once(
        self, iteration: _Iteration, operands: list[Any], wanted: list[int], depth: int
    ) -> dict[int, Any]:
        """One iteration on other operands. It is traced anew, so that loops inside it can fold."""
        given, env, eqns = iter(operands), {}, []
        for eqn in iteration.eqns:
            atoms = []
            for atom in eqn.invars:
                if is_literal(atom) or atom not in iteration.names:
                    value = next(given)
                    if not is_literal(atom) or isinstance(value, jax.core.Tracer):
                        atom = _alias(env, atom, value)
                atoms.append(atom)
            eqn = eqn.replace(invars=atoms)
            starts = (
                [next(given) for _ in eqn.params["start_indices"]] if _is_movable_slice(eqn) else []
            )
            if any(type(start) is not int for start in starts):
                index = jax.typeof(0)
                atoms += [
                    core.Literal(s, index)
                    if type(s) is int
                    else _alias(env, core.Literal(0, index), s)
                    for s in starts
                ]
                sizes = {"slice_sizes": eqn.outvars[0].aval.shape}
                eqn = eqn.replace(
                    primitive=core.primitives.dynamic_slice_p, invars=atoms, params=sizes
                )
            eqns.append(eqn)
        outputs = [iteration.results[i] for i in wanted]
        inner = _Folder(env, eqns, outputs)
        inner.run(eqns, depth + 1)
        return {
            i: jaxprs.conform(inner._value(var), var.aval)
            for i, var in zip(wanted, outputs, strict=True)
        }


class _Lifted(NamedTuple):
    """A `Row` with a leading axis of one, as `jnp.array` makes on its way to a stack."""

    row: Any


def _adds_first_axis(eqn: Any) -> bool:
    shape = eqn.invars[0].aval.shape
    dimensions = tuple(eqn.params["broadcast_dimensions"]) == tuple(range(1, len(shape) + 1))
    return dimensions and tuple(eqn.params["shape"]) == (1, *shape)


def _alias(env: Env, atom: Any, value: Any) -> Any:
    """A variable for `value`: the same one wherever the same value is used."""
    for var, held in env.items():
        if held is value:
            return var
    var = core.Var(atom.aval)
    env[var] = value
    return var


def _repeats(order: list[int], at: int) -> tuple[int, int]:
    """The period that covers most iterations from `at`, and how many times it repeats."""
    best = 1, 1
    for period in range(1, _LONGEST_PERIOD + 1):
        end = at + period
        while end < len(order) and order[end] == order[end - period]:
            end += 1
        count = (end - at) // period
        if count > 2 and count * period > 2 * best[0] * best[1] or (period == 1 and count > 1):
            best = period, count
    return best


def run(eqns: Sequence[Any], env: Env, outputs: Sequence[Any]) -> list[Any]:
    """Evaluate equations, folding what can be."""
    eqns = jaxprs.needed(eqns, outputs)
    folder = _Folder(env, eqns, outputs)
    folder.run(eqns, 0)
    return [folder._value(atom) for atom in outputs]


def evaluate(closed: Any, args: Sequence[Any] = ()) -> list[Any]:
    return run(closed.jaxpr.eqns, jaxprs.environment(closed, args), closed.jaxpr.outvars)
