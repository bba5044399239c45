"""The roll rung: trace a loop's body with a symbolic index, until what it carries has settled.

The first pass finds what the body changes, and the second carries that. In a nest this would
double at each level, so inside a first pass an inner loop is only sketched: after one pass of its
own it leaves values of the right types. A pass that holds a sketch is never the one compiled.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._flow import arithmetic, branches, values
from autojit._flow.carried import HostNumbers, IntegerBounds
from autojit._flow.growth import Growth, Lists
from autojit._flow.iterables import Source
from autojit._flow.plans import Plan
from autojit._ir import casts, costs, fold, jaxprs
from autojit._ir import loops as emitter
from autojit._ir.body import Body
from autojit._state import (
    device,
    heap,
    host,
    join,
    kinds,
    leaves,
    numbers,
    runs,
    standins,
    tables,
)
from autojit._state.exprs import Expr
from autojit._state.host import Host
from autojit._state.kinds import Items
from autojit._state.numbers import Number
from autojit._state.standins import Column
from autojit._state.trace import UNBOUND, VOID, current, is_array

_PASSES = 12
Emitted = tuple[list[Any], str, str]  # the last carry and the stacked outputs, the rung, and why


class Attempt:
    def __init__(self, loop: Any, source: Source | None, first: int) -> None:
        trace = current()
        self.loop, self.source, self.first = loop, source, first
        self.left: Any = source and source.length  # how many iterations, if that is known
        if first and self.left is not None:
            self.left = arithmetic.binary("Sub", self.left, first)
        bounds = None if type(self.left) is Number else numbers.bounds_of(self.left)
        if type(self.left) is Host and not (bounds and bounds[1] < costs.TABLE_ENTRIES):
            host.pin(self.left)
        self.axis = tables.Axis(bounds[1], len(trace.snapshots), loop.site) if bounds else None
        self.sure = (
            type(self.left) is int and loop.going() is True and not (source and source.there)
        )
        self.holds_sketch = self.masked = False
        self.numbers, self.bounds = HostNumbers(self.axis), IntegerBounds(self.axis)

    def give_up(self, reason: str) -> NoReturn:
        if self.axis is None:
            current().refuse(
                "loop-changes-type", f"This loop cannot be compiled: {reason}.", self.loop.place
            )
        current().decline(self.axis, reason)

    def _is_written_only(self, key: int, after: Items) -> bool:
        _, kind, _, items = self.snapshot.saved[key]
        if kind is not kinds.CELL:
            return False
        before = items.get(0, UNBOUND)
        always = before is UNBOUND and self.sure and not standins.is_maybe_unset(after.get(0))
        return always or (before is VOID and not self.masked)

    def run(self) -> tuple[str, str]:
        """Compile the loop, and return its rung and why it got no better one."""
        trace, loop = current(), self.loop
        values.unbind(loop.dead)
        values.unbind(loop.unread if self.sure else None)
        roots = [loop.body, *(self.source.lists if self.source else ())]
        self.snapshot = heap.Snapshot(roots, self.axis, self.axis)
        self.lists = Lists(self.snapshot, loop.site, self.give_up)
        checks, plan = len(trace.checks), None
        try:
            for _ in range(_PASSES):
                del trace.checks[checks:]
                earlier, plan = plan, self._next_plan(plan)
                if self._has_settled(plan, earlier):
                    self._validate(trace.checks[checks:])
                    return self._finish(plan, self._emit)
                # A sketch only guesses its Python numbers, so those wait for a deeper nest.
                if len(trace.probes) >= (2 if self.numbers.strides else 1):
                    return self._finish(plan, self._sketch)
        finally:
            del trace.checks[checks:]
        self.give_up("what it carries does not settle")

    def _next_plan(self, plan: Plan | None) -> Plan:
        avals: list[Any] = [plan.slots[i].type.aval for i in plan.inputs] if plan else []
        side = heap.Side(
            self.snapshot, functools.partial(self._pass, plan), [jax.typeof(0), *avals]
        )
        if self.axis and leaves.is_on_host(side.changes.get(id(self.loop.flag), {}).get(0)):
            self.masked, self.sure = True, False  # It goes on, idle, after it has ended.
        written = {key for key, after in side.changes.items() if self._is_written_only(key, after)}
        plan = Plan(self.loop, side, written, self.lists.end_of)
        self._screen(plan)
        return plan

    def _has_settled(self, plan: Plan, earlier: Plan | None) -> bool:
        same = plan.confirms(earlier) and not (self.holds_sketch and earlier is None)
        on_host = {i: plan.slots[i] for i in plan.carried if plan.is_on_host(i)}
        known = self.numbers.review(on_host, same, self.give_up)
        bounded = self.bounds.review({i: plan.slots[i] for i in plan.inputs}, same)
        return same and known and bounded

    def _screen(self, plan: Plan) -> None:
        """Run a first iteration as Python wherever carrying a value would change its meaning."""
        if self.source and any(
            id(items) in plan.side.changes or id(items) in plan.appended
            for items in self.source.lists
        ):
            self.give_up("its body changes the list")
        for index, slot in enumerate(plan.slots):
            if slot.type.python is str and not plan.is_on_host(index):
                self.give_up(f"`{slot.label}` is text that depends on the index")
        repeats = self.loop.wishes.get("checkpoint") and not self.loop.bar
        if repeats and jaxprs.has_effects(plan.side.jaxpr):
            self.give_up("a gradient would make its output twice")
        if not self.sure:
            return
        if plan.widened:
            self.give_up("a variable changes its kind in the first iteration")
        for slot in map(plan.slots.__getitem__, plan.carried):
            before, after = slot.values
            if before is VOID or after is VOID or slot.type.depth:
                continue
            of_floats = type(after) is Host and np.asarray(after.expr.value).dtype.kind == "f"
            if host.is_numpy(host.sample(after)) and not (slot.on_host or of_floats):
                self.give_up(f"`{slot.label}` is a NumPy array")
            if not _converts_exactly(before, slot.type):
                self.give_up(f"`{slot.label}` changes its type in the first iteration")

    def _pass(self, plan: Plan | None, index: Any, *carry: Any) -> Growth:
        trace, loop, axis = current(), self.loop, self.axis
        loops, probes = trace.loops, trace.probes
        trace.loops = [*loops, axis] if axis else loops
        trace.probes = probes if plan else [*probes, self]
        trace.indices.append(index)
        if axis:
            axis.tracer = index
        try:
            with trace.lists.apart():
                installed = self._install(plan, carry) if plan else {}
                unbounded = 0, device.int_range()[1] - 1
                self._iteration(Host(axis.index) if axis else Number(index, int, unbounded))
                values.unbind(loop.dead)
                return self.lists.take_off(installed)
        finally:
            trace.loops, trace.probes = loops, probes
            trace.indices.pop()

    def _install(self, plan: Plan, carry: Sequence[Any]) -> dict[int, int]:
        trace, loop = current(), self.loop
        given = self.numbers.during()
        for index, array in zip(plan.inputs, carry, strict=True):
            given[index] = self.bounds.during(index, plan.slots[index].wrap(array, loop.site))
        leaves_ = [given.get(index) for index in plan.carried]
        plan.join.alive = 0, 1
        memo = plan.join.apply(leaves_, plan.patches)
        if plan.exits and loop.flag is not None:
            if plan.flag is not None:  # Under `vmap`, rows that have stopped go on running.
                trace.conditions.append((given[plan.flag], loop.goes_on))
            heap.hold(loop.flag, loop.goes_on)
        return self.lists.install(plan, leaves_, memo)

    def _iteration(self, index: Any) -> None:
        loop, source = self.loop, self.source
        if type(loop.going()) is Number:
            heap.hold(loop.flag, loop.goes_on)
        if source is None:
            loop.body()
            return
        at = arithmetic.binary("Add", index, self.first) if self.first else index
        tests = [loop.going]
        if type(self.left) is Host:
            tests.append(lambda: arithmetic.compare("Lt", index, self.left))
        elif type(self.left) is Number:
            current().conditions.append((numbers.arithmetic("Lt", index, self.left), True))
        if source.there:
            tests.append(lambda: source.there(at))

        def run(tests: Sequence[Any]) -> None:
            if tests:
                branches.branch(branches.truth(tests[0]()), lambda: run(tests[1:]), None, loop.dead)
            else:
                loop.run_at(source, at)

        run(tests)

    def _validate(self, checks: Sequence[Any]) -> None:
        """Check on the host, for every iteration, the arithmetic that could not be proved safe."""
        trace, groups = current(), collections.defaultdict(list)
        for expr, masks in checks:
            groups[masks, expr.axes].append(expr)
        for (masks, _), exprs in groups.items():
            if not any(axis.guessing for axis in tables.ordered_axes([*masks, *exprs])):
                sound = tables.is_sound(exprs, masks)
                if not (host.fix(sound) if type(sound) is Expr else sound):
                    why = "in some iteration its Python raises, changes type or clips a slice"
                    trace.decline(self.axis or trace.loops[-1], why)

    def _sketch(self, plan: Plan, columns: Sequence[Column], kept: Sequence[Any]) -> Emitted:
        for outer in current().probes:
            outer.holds_sketch = True
        avals = [plan.slots[i].type.aval for i in plan.on_device]
        if self.axis:
            rows = [*(jax.typeof(column.data) for column in columns), jax.typeof(jnp.ones(1, bool))]
            for row, some in zip(rows, [*kept, None], strict=True):
                shape = (len(some), *row.shape[1:]) if some else (self.axis.length, *row.shape)
                avals.append(casts.with_shape(row, shape))
        return [*map(casts.zeros, avals)], "roll", ""

    def _emit(self, plan: Plan, columns: Sequence[Column], kept: Sequence[Any]) -> Emitted:
        axis, side, slots = self.axis, plan.side, plan.slots

        def step(index: Any, *carry: Any) -> list[Any]:
            if axis:
                axis.tracer = index
            outputs = fold.evaluate(side.jaxpr, [index, *carry[: len(plan.inputs)]])
            before = dict(zip(plan.on_device, carry, strict=True))
            after = {
                i: slots[i].type.convert(side.fetch(slots[i].values[1], outputs))
                for i in plan.on_device
            }
            if plan.code in before:  # An exception keeps the arguments that it was raised with.
                for i in plan.raised:
                    after[i] = lax.select(before[plan.code] == 0, after[i], before[i])
            ran = [jnp.ones(1, bool)] if plan.exits and plan.appended else []
            return [*after.values(), *(side.fetch(column, outputs) for column in columns), *ran]

        entry = heap.Side(self.snapshot)
        start = [slots[i].type.convert(entry.fetch(slots[i].values[0], ())) for i in plan.on_device]
        body = Body(step, [slots[i].type.aval for i in plan.on_device])
        if plan.exits:
            return self._interruptible(plan, body, start), "roll", "it ends on a traced value"
        assert axis
        return emitter.counted(body, start, axis.length, self.loop.wishes, kept)

    def _finish(self, plan: Plan, emit: Callable[..., Emitted]) -> tuple[str, str]:
        """Leave the state as it is after the loop."""
        every = (column for run in plan.appended.values() for column in runs.columns_of(run))
        columns = {id(column): column for column in every if is_array(column.data)}
        kept = {
            key: None if plan.exits else self.lists.kept(run) for key, run in plan.appended.items()
        }
        rows = {
            id(c): kept[key] for key, run in plan.appended.items() for c in runs.columns_of(run)
        }
        results, rung, why = emit(plan, list(columns.values()), [rows[key] for key in columns])
        final = self.numbers.after()
        for index, array in zip(plan.on_device, results, strict=False):
            final[index] = self._result(plan, index, array)
        for index, slot in enumerate(plan.slots):
            if index not in final:
                final[index] = _in_last_iteration(slot.values[1], self.axis)
        plan.join.alive = (1,) if self.sure else (0, 1)
        plan.join.apply([final[index] for index in range(len(plan.slots))])
        stacks = dict(zip(columns, results[len(plan.on_device) :], strict=False))
        self.lists.extend(plan, stacks, kept, results[-1] if plan.exits else None)
        return rung, why

    def _result(self, plan: Plan, index: int, array: Any) -> Any:
        slot = plan.slots[index]
        if self.sure and slot.values[1] is not VOID:  # The value before the loop is gone.
            slot = join.Slot(slot.label, [VOID, slot.values[1]], slot.type, False)
        leaf = slot.wrap(array)
        return self.bounds.after(index, leaf) if index in plan.carried else leaf

    def _interruptible(self, plan: Plan, body: Body, start: list[Any]) -> list[Any]:
        loop, tests = self.loop, branches.guards()
        position = {index: at for at, index in enumerate(plan.on_device)}
        if plan.flag is None and loop.flag is not None and type(going := loop.going()) is Number:
            tests.append(going.tracer)
        flag, code, goes_on = position.get(plan.flag), position.get(plan.code), loop.goes_on  # type: ignore[arg-type]
        limit = self.left.tracer if type(self.left) is Number else None
        bounded = self.axis is not None

        def going_on(carry: Sequence[Any]) -> list[Any]:
            found = [] if flag is None else [carry[flag] if goes_on else ~carry[flag]]
            return found if code is None or bounded else [*found, carry[code] == 0]

        return emitter.interruptible(
            body, start, self.axis.length if self.axis else limit, going_on, tests, loop.wishes
        )


def _converts_exactly(start: Any, kind: leaves.Type) -> bool:
    """Whether a loop that begins with `start` may begin with it in the type that it settles to."""
    dtype, number = kind.aval.dtype, numbers.is_number(start)
    if leaves.type_of(start).aval.dtype == dtype and (kind.python or not number):
        return True
    bounds = numbers.bounds_of(start) if number else None
    small = max(map(abs, bounds)) < 2**24 if bounds else type(start) in (float, Host)
    return small and (dtype.itemsize >= 4 or dtype.kind == "b")


def _in_last_iteration(value: Any, axis: Any) -> Any:
    if type(value) is Column:
        return Column(
            tables.substitute(value.data, axis, axis.length - 1), value.python, value.depth
        )
    return host.wrap(tables.substitute(host.argument(value), axis, axis.length - 1))
