"""Go back through a loop nest by undoing its writes, so that a gradient stores little else.

JAX would store all that each step reads of a large array, or the array itself for an inner `while`.
Here a first pass logs what each step overwrote. The second restores that, last write first, so
each run of operations between two writes finds the array as it was, and reads it again.

A `Step` is a loop's body, cut into parts at its writes: each `_Straight` run, and each `_Inner`
loop. A part's `forward` runs it and gives its entries in the log, whose types are `logged`. Its
`backward` takes those, puts the arrays back in `env`, and adds its inputs' cotangents to `totals`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, editing, jaxprs, scopes, slicing, traits
from autojit._ir.autodiff import counters, linear, segments
from autojit._ir.editing import Atom, Eqns
from autojit._ir.jaxprs import Env
from autojit._ir.lowering import inlining, rewriting, trimming

Arrays = dict[int, jax.Array]  # by the position of a carry, or of an input
_WRITE = "dynamic_update_slice"


def _add(totals: Env, atom: Atom, term: jax.Array | None) -> None:
    """Add a term to the cotangent of an atom."""
    if term is not None:
        term = casts.conform(term, atom.aval)
        totals[atom] = linear.added(totals[atom], term) if atom in totals else term


def _is_retaken(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name == "custom_jvp_call" and scopes.RETAKEN in scopes.names(eqn)


def _opened(closed: core.ClosedJaxpr) -> Any:
    """A body in which each inner loop of ours is a `scan`, and each write replaces a slice."""

    def step(eqn: core.JaxprEqn, args: list[Any]) -> list[Any]:
        if _is_retaken(eqn):
            return jaxprs.evaluate(jaxprs.callee(eqn), args, step)
        if inlining.is_one_window(eqn):
            return [inlining.as_update(eqn, *args)]
        return jaxprs.bind(eqn, args)

    if not any(_is_retaken(eqn) or inlining.is_one_window(eqn) for eqn in closed.eqns):
        return closed
    return rewriting.retraced(closed, lambda env: jaxprs.run(closed.eqns, env, step))


class _Straight:
    """Equations with one write at most, at the end. The `changes` make versions of the arrays."""

    def __init__(self, eqns: Eqns, changes: Eqns) -> None:
        self._eqns, self._changes, self._made = eqns, changes, editing.makers(eqns)
        self.inputs = [var for var in jaxprs.used_by(eqns, ()) if var not in self._made]
        self._write = next((eqn for eqn in changes if eqn.primitive.name == _WRITE), None)
        self.logged = [atom.aval for atom in self._write.invars[1:]] if self._write else []

    def forward(self, env: Env) -> list[Any]:
        jaxprs.run(self._eqns[:-1], env)
        log = list[Any]()
        if self._write:
            array, new, *starts = jaxprs.operands(self._write, env)
            old = lax.dynamic_slice(array, starts, new.shape, allow_negative_indices=False)
            log = casts.each_typed([old, *starts], self._write.invars[1:])
        jaxprs.run(self._eqns[-1:], env)
        return log

    def backward(self, env: Env, log: list[Any], moving: set[core.Var], totals: Env) -> None:
        for eqn in reversed(self._changes):
            array, (source, *_) = env[eqn.outvars[0]], eqn.invars
            if eqn is self._write:
                (array,) = jaxprs.bind(eqn, [array, *log])
            env[source] = casts.conform(lax.reshape(array, source.aval.shape), source.aval)  # type: ignore[attr-defined]
        self._pull_back(env, moving, totals)

    def _pull_back(self, env: Env, moving: set[core.Var], totals: Env) -> None:
        """Differentiate the equations at the values in `env`, and add to the inputs' cotangents."""
        outputs = [var for var in self._made if var in totals]
        primals = [*map(env.get, self.inputs)]
        tangents = {at: primals[at] for at, var in enumerate(self.inputs) if var in moving}
        if not (outputs and tangents):
            return

        def run(*args: jax.Array) -> list[Any]:
            jaxprs.run(self._eqns, own := dict(zip(self.inputs, args, strict=True)))
            return [own[var] for var in outputs]

        primal, tangent, kept = segments.linearized(
            run, casts.each_typed(primals, self.inputs), tangents
        )
        residuals = editing.with_outputs(primal, primal.jaxpr.outvars[len(outputs) :])
        given = [totals[outputs[at]] for at in kept]
        found = linear.repaired_transpose(tangent, jaxprs.evaluate(residuals, primals), given)
        for at, term in zip(tangents, found, strict=True):
            _add(totals, self.inputs[at], term)


class _Inner:
    """A `scan` that writes to large arrays. If its last iterations are idle, they do not run."""

    def __init__(self, eqn: core.JaxprEqn, loop: counters.While) -> None:
        self._eqn, (self._first, count) = eqn, editing.carries(eqn)
        self._length, self._trimmed = eqn.params["length"], trimming.trimmed(eqn)
        self.step = Step(self._trimmed.body if self._trimmed else eqn.params["jaxpr"], count, loop)
        self.inputs = jaxprs.variables(eqn.invars[: self._first])
        self.logged = [counters.NARROW, *(casts.stacked(x, self._length) for x in self.step.logged)]

    def forward(self, env: Env) -> list[Any]:
        args = jaxprs.operands(self._eqn, env)
        consts, start = args[: self._first], args[self._first :]
        count, lasts = self._trimmed.extent(args) if self._trimmed else (self._length, {})
        count = casts.conform(count, counters.NARROW)
        ends, log = self.step.repeated(consts, start, count, self._length)
        ends = [lasts.get(at, end) for at, end in enumerate(ends)]
        env.update(zip(self._eqn.outvars, ends, strict=True))
        return [count, *log]

    def backward(self, env: Env, log: list[Any], moving: set[core.Var], totals: Env) -> None:
        operands, results = self._eqn.invars, self._eqn.outvars
        consts = [jaxprs.fetch(env, atom) for atom in operands[: self._first]]
        arrays = {at: env[results[at]] for at in self.step.arrays}
        moves = [at for at, x in enumerate(operands) if not jaxprs.is_literal(x) and x in moving]
        given = {at: totals[var] for at, var in enumerate(results) if var in totals}
        arrays, found = self.step.undone(consts, arrays, log[0], log[1:], moves, given)
        env.update({operands[self._first + at]: array for at, array in arrays.items()})
        for at in moves:
            _add(totals, operands[at], found[at])


class Step:
    """A loop's body, from its constants and carries to its carries, in parts that can be undone.

    The log of one step has the values that are kept whole, and then the entries of each part.
    """

    def __init__(self, closed: core.ClosedJaxpr, count: int, loop: counters.While) -> None:
        self._closed, self._loop = _opened(closed), loop
        self._inputs, self._results = self._closed.jaxpr.invars, self._closed.jaxpr.outvars
        self._fixed = len(self._inputs) - count  # the number of constants
        self._carries = self._inputs[self._fixed :]
        self._eqns = jaxprs.needed(self._closed.eqns, self._results)
        self._inner: dict[int, _Inner] = {}  # by the id of its equation
        makers = editing.makers(self._eqns)
        self._versions = {at: chain for at in range(count) if (chain := self._chain(at, makers))}
        self.arrays = [*self._versions]  # the carries that change only by what is logged
        others = [var for at, var in enumerate(self._carries) if at not in self._versions]
        self._parts, kept = self._divided()
        self._kept = [*dict.fromkeys([*others, *kept])]
        self.logged: list[Any] = [var.aval for var in self._kept]
        self.logged += [aval for part in self._parts for aval in part.logged]

    @property
    def size(self) -> int:
        """How many elements are logged of one step."""
        return sum(map(costs.size, self.logged))

    def _chain(self, at: int, makers: dict[Any, core.JaxprEqn]) -> list[Any]:
        """Each version of a large carry, from the last to the first. Empty if it is remade."""
        found: list[Any] = [self._results[at]]
        if not rewriting.is_large(found[0]):
            return []
        while eqn := makers.get(found[-1]):
            name, source = eqn.primitive.name, eqn.invars[0] if eqn.invars else None
            if name == "scan" and _only_carries(eqn):
                inner = self._inner[id(eqn)] = self._inner.get(id(eqn)) or _Inner(eqn, self._loop)
                if (place := eqn.outvars.index(found[-1])) not in inner.step.arrays:
                    return []
                source = eqn.invars[editing.carries(eqn)[0] + place]
            elif not (name == _WRITE or traits.is_relabelling(eqn) or traits.is_plain_reshape(eqn)):
                return []
            found.append(source)
        return found if found[-1] is self._carries[at] else []

    def _divided(self) -> tuple[list[_Straight | _Inner], list[core.Var]]:
        """The parts, and what they take from earlier ones that cannot be worked out again."""
        places = {var: at for at, chain in self._versions.items() for var in chain}
        now = {at: chain[-1] for at, chain in self._versions.items()}  # each array's latest version
        lost = editing.descendants(self._eqns, places)  # once the array is overwritten
        parts, kept, run = list[_Straight | _Inner](), list[core.Var](), list[core.JaxprEqn]()

        def add(part: _Straight | _Inner, eqns: Eqns) -> None:
            parts.append(part)
            kept.extend(var for var in part.inputs if var in lost and var not in now.values())
            now.update({places[var]: var for eqn in eqns for var in eqn.outvars if var in places})

        def close() -> None:
            if run:
                add(_Straight([*run], [eqn for eqn in run if eqn.outvars[0] in places]), run)
                run.clear()

        for eqn in self._eqns:
            is_change = not places.keys().isdisjoint(eqn.outvars)
            if is_change and eqn.primitive.name == "scan":
                close()
                add(inner := self._inner[id(eqn)], [eqn])
                # It may read its array as it was before, which is restored only as it is undone.
                kept += [var for var in inner.inputs if var in places and var not in now.values()]
                ends = (eqn.outvars[at] for at in inner.step.arrays)
                kept += [var for var in ends if var not in places]
                continue
            run.append(eqn)
            if is_change and eqn.primitive.name == _WRITE:
                close()
        close()
        return parts, kept

    def repeated(
        self, consts: Sequence[Any], start: Sequence[Any], count: jax.Array, room: int
    ) -> tuple[list[Any], list[Any]]:
        """The carries after `count` steps, and the log, which has `room` for more."""

        def one(at: jax.Array, state: tuple[list[Any], list[Any]]) -> tuple[list[Any], list[Any]]:
            carry, log = state
            args = casts.each_typed([*consts, *carry], self._inputs)
            env = jaxprs.environment(self._closed, args)
            entries = [entry for part in self._parts for entry in part.forward(env)]
            rows = [*(env[var] for var in self._kept), *entries]
            after = [jaxprs.fetch(env, atom) for atom in self._results]
            return casts.each_typed(after, self._carries), slicing.with_rows(log, at, rows)

        first = casts.each_typed(start, self._carries), slicing.blank_stacks(self.logged, room)
        return counters.repeated(self._loop, count, one, first)

    def undone(
        self,
        consts: Sequence[Any],
        arrays: Arrays,
        count: jax.Array,
        log: Sequence[jax.Array],
        moves: Sequence[int],
        given: Arrays,
    ) -> tuple[Arrays, Arrays]:
        """The arrays as they were `count` steps ago, and the cotangents of the inputs then.

        `moves` are the inputs that have tangents. `given` are the cotangents of the carries now.
        """
        inputs, fixed = self._inputs, self._fixed
        floats = [at for at in range(fixed, len(inputs)) if traits.is_inexact_atom(inputs[at])]
        wanted = {at: inputs[at] for at in sorted({*moves, *floats})}
        moving = {*filter(traits.is_inexact_atom, editing.descendants(self._eqns, wanted.values()))}

        def state_of(arrays: Arrays, totals: Env) -> tuple[Arrays, Arrays]:
            typed = {at: casts.typed(x, self._carries[at].aval) for at, x in arrays.items()}
            pairs = wanted.items()
            return typed, {at: totals[x] if x in totals else casts.zeros(x.aval) for at, x in pairs}

        def one(done: jax.Array, state: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
            (arrays, cotangents), index = state, counters.from_end(count, done)
            rows = [*map(casts.typed, (slicing.element(x, [index]) for x in log), self.logged)]
            env = self._restored(consts, arrays, rows[: len(self._kept)])
            totals = {var: cotangents[at] for at, var in wanted.items() if at < fixed}
            for at in floats:
                if not jaxprs.is_literal(result := self._results[at - fixed]) and result in moving:
                    _add(totals, result, cotangents[at])
            for part in reversed(self._parts):
                split = len(rows) - len(part.logged)
                part.backward(env, rows[split:], moving, totals)
                del rows[split:]
            return state_of({at: env[self._carries[at]] for at in arrays}, totals)

        ends: Env = {}
        for at, cotangent in given.items():
            _add(ends, self._carries[at], cotangent)
        return counters.repeated(self._loop, count, one, state_of(arrays, ends))

    def _restored(self, consts: Sequence[Any], arrays: Arrays, kept: Sequence[Any]) -> Env:
        """All that the parts read in one step, except for the earlier versions of the arrays."""
        env, constants = jaxprs.constants(self._closed), self._inputs[: self._fixed]
        env |= zip(constants, casts.each_typed(consts, constants), strict=True)
        env |= {self._results[at]: array for at, array in arrays.items()}
        env |= zip(self._kept, kept, strict=True)
        versions = [var for chain in self._versions.values() for var in chain]
        read = [var for part in self._parts for var in part.inputs]
        jaxprs.run(jaxprs.needed(self._eqns, read, [*env, *versions]), env)
        return env


def _only_carries(scan: core.JaxprEqn) -> bool:
    """Whether a `scan` takes some steps, and neither takes nor gives a stack."""
    loop = editing.Loop(scan)
    return not loop.rows and len(scan.outvars) == loop.count and scan.params["length"] > 0
