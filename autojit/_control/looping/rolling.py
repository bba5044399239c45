"""The roll rung: trace a loop's body with a symbolic index, until what it carries has settled.

The first pass finds what the body changes, and the second carries that. In a nest this would
double at each level, so inside a first pass an inner loop is only sketched: after one pass of its
own it leaves values of the right types. A pass that holds a sketch is never the one compiled.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax

from autojit._control import branches, choices
from autojit._control.looping import loop_carry, loop_choices, loop_emit
from autojit._control.looping.induction import HostNumbers, IntegerBounds
from autojit._control.looping.iterables import Indexed
from autojit._control.looping.loop_appends import Appends, Growth
from autojit._control.looping.loop_carry import Plan
from autojit._control.looping.loop_extent import extent_of
from autojit._control.looping.loop_piles import Conversions, Repile
from autojit._control.looping.loop_rebuilt import Rebuilt
from autojit._control.looping.loop_rooms import Rooms
from autojit._control.looping.loop_state import Loop
from autojit._ir import costs, jaxprs
from autojit._objects import adapters, lists, merge, snapshots
from autojit._objects.adapters import Items
from autojit._trace import index_tables
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.notes import BY_IDENTITY, HANDLES, IN_PYTHON, SEES_UNSET
from autojit._trace.operator_names import TEMPLATES
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import device, failures, host, leaf_types, numbers, protocol, unions
from autojit._values.host import Host
from autojit._values.numbers import Number
from autojit._values.stacked import Column

_PASSES = 12


class LoopRoller:
    """One attempt to roll a loop, from iteration `first` to the end."""

    def __init__(self, loop: Loop, source: Indexed | None, first: int) -> None:
        self.loop, self.source, self.first = loop, source, first
        self.extent = extent_of(loop, source, first)
        self.axis = self.extent.axis
        has_one = type(self.extent.steps) is int or self.extent.is_padded
        self.is_sure_to_run = has_one and loop.going() is True and not (source and source.there)
        self.holds_sketch = False  # whether an inner loop has been only sketched
        self.masked = False  # whether it goes on, idle, after the host knows that it has ended
        self.has_floats = False  # whether the device carries floats that the host could work out
        self.rooms = Rooms(loop.site, self.axis, self.give_up)

    def give_up(self, reason: str) -> NoReturn:
        """Decline to roll, or refuse if the loop has no bound and so cannot run as Python."""
        if self.axis is None:
            self.loop.refuse(reason)
        current().decline(self.axis, reason)

    def _is_written_only(self, key: int, changes: dict[int, Items]) -> bool:
        """Whether a changed node is a variable whose earlier value no iteration needs."""
        _, adapter, _, items = self.snapshot.saved[key]
        if adapter is not adapters.CELL:
            return False
        before = items.get(0, UNBOUND)
        needs, raises = current().notes.needs, id(current().faults.payloads) in changes
        if SEES_UNSET in needs or (HANDLES in needs and raises):
            # A debugger or a handler may read what an earlier iteration left.
            return before is VOID and not self.masked
        always = (
            before is UNBOUND
            and self.is_sure_to_run
            and not unions.is_maybe_unset(changes[key].get(0))
        )
        return always or (before is VOID and not self.masked)

    def run(self) -> tuple[str, str]:
        """Compile the loop, and return its rung and why it got no better one."""
        piled = Conversions(self.loop.site, self.axis.length if self.axis else None)
        try:
            for _ in range(_PASSES):
                try:
                    outcome = self._settle()
                except Repile as signal:
                    piled.make(signal)
                else:
                    piled.finish()
                    return outcome
            self.give_up("the items of a list keep changing their type")
        except BaseException:
            piled.undo()
            raise

    def _settle(self) -> tuple[str, str]:
        """Trace passes until one carries just what it needs, and emit that one."""
        trace, loop = current(), self.loop
        self.numbers, self.bounds = HostNumbers(self.axis), IntegerBounds(self.axis)
        snapshots.unbind(loop.dead)
        snapshots.unbind(loop.unread if self.is_sure_to_run else None)
        roots = [loop.body, *(self.source.lists if self.source else ())]
        self.snapshot = snapshots.Snapshot(roots, self.axis, self.axis)
        self.appends = Appends(self.snapshot, loop.site, self.give_up)
        checks, plan = len(trace.flow.checks), None
        try:
            for _ in range(_PASSES):
                del trace.flow.checks[checks:]
                earlier, plan = plan, self._next_plan(plan)
                if self._has_settled(plan, earlier):
                    self._validate(trace.flow.checks[checks:])
                    return self._finish(plan, loop_emit.compiled)
                # A sketch only guesses its Python numbers, so those wait for a deeper nest.
                if len(trace.scope.probes) >= (2 if self.numbers.strides else 1):
                    return self._finish(plan, loop_emit.sketch)
        finally:
            del trace.flow.checks[checks:]
        assert plan and earlier
        self.give_up(f"{plan.unsettled(earlier)} does not settle to one type")

    def _next_plan(self, plan: Plan | None) -> Plan:
        """Trace one pass that carries what `plan` says, and return what that pass needed."""
        avals: list[Any] = (
            [self.bounds.holder(i, plan.slots[i].type.aval) for i in plan.inputs] if plan else []
        )
        side = snapshots.Side(
            self.snapshot, functools.partial(self._pass, plan), [jax.typeof(0), *avals]
        )
        if self.axis and leaf_types.is_on_host(side.changes.get(id(self.loop.flag), {}).get(0)):
            self.masked, self.is_sure_to_run = True, False
        written = {key for key in side.changes if self._is_written_only(key, side.changes)}
        if plan is None:
            self._screen_swaps(side)
        given = plan.inputs if plan else []
        planned = functools.partial(Plan, self.loop, side, written, self.appends.end_of, given)
        plan = planned(self.has_floats, self.rooms.lengths())
        if not self.has_floats and self._is_long_for_the_host(plan):
            self.has_floats = True
            plan = planned(self.has_floats, self.rooms.lengths())
        self._screen(plan)
        return plan

    def _screen_swaps(self, side: snapshots.Side) -> None:
        """Ready a loop whose NumPy buffers change names, for which no merged copy would do."""
        if (period := loop_carry.swap_period(side)) == 1:
            return
        if not self.extent.can_group or period * self.extent.period > costs.PEELED_TRIPS:
            return current().learn(current().notes.needs, BY_IDENTITY)
        self.loop.period = period * self.extent.period
        self.give_up("its arrays change names")

    def _is_long_for_the_host(self, plan: Plan) -> bool:
        """Whether the device had better work out the floats that depend on no array."""
        trace = current()
        if self.loop.is_counted:  # The device might round them to another count.
            return False
        if not (self.axis and plan.host_floats) or IN_PYTHON in trace.notes.needs:
            return False
        trips = math.prod(axis.length for axis in (*trace.scope.axes, self.axis))
        is_long = trips > (costs.LONE_HOST_TRIPS if plan.is_idle else costs.HOST_TRIPS)
        trace.flow.forgone |= {IN_PYTHON} if is_long else set()
        return is_long

    def _has_settled(self, plan: Plan, earlier: Plan | None) -> bool:
        """Learn from a pass, and say whether all that it assumed was true."""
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
        repeats = self.loop.wishes.get("checkpoint") and self.loop.bar is None
        if repeats and jaxprs.has_effects(plan.side.jaxpr):
            self.give_up("a gradient would make its output twice")
        if not self.is_sure_to_run:
            return
        if plan.widened:
            self.give_up("a variable changes its kind in the first iteration")
        for slot in map(plan.slots.__getitem__, plan.carried):
            if _changes_dtype(slot):
                self.give_up(f"`{slot.label}` changes its type in the first iteration")

    def _pass(self, plan: Plan | None, index: jax.Array, *carry: jax.Array) -> Growth:
        """Run the body once, on a symbolic index and carry."""
        trace, loop, axis = current(), self.loop, self.axis
        scope = trace.scope
        axes, indices = (*scope.axes, axis) if axis else scope.axes, (*scope.indices, index)
        probes = scope.probes if plan else (*scope.probes, self)
        self.snapshot.index = index
        if axis:
            axis.tracer = index
        with trace.inside(axes=axes, probes=probes, indices=indices), trace.lists.apart():
            installed = self._install(plan, carry) if plan else {}
            unbounded = 0, device.int_range()[1] - 1
            self._iteration(Host(axis.index) if axis else Number(index, int, unbounded))
            snapshots.unbind(loop.dead)
            loop_choices.collapse(self.snapshot)
            Rebuilt(self.snapshot, loop.site).fit()
            merge.assign_serials(self.snapshot.mutables())
            return self.appends.take_off(installed, index)

    def _install(self, plan: Plan, carry: Sequence[jax.Array]) -> dict[int, int]:
        """Put the carry into the variables and objects. Returns how many items each list got."""
        trace, loop = current(), self.loop
        given = self.numbers.during()
        for index, array in zip(plan.inputs, carry, strict=True):
            given[index] = self.bounds.during(index, plan.slots[index].carried(array))
        leaves = [given.get(index) for index in plan.carried]
        plan.join.alive = 0, 1
        memo = plan.join.apply(leaves, plan.patches)
        if plan.code is not None:
            failures.set_code(failures.pending())
        if plan.exits and loop.flag is not None:
            if plan.flag is not None:  # Under `vmap`, rows that have stopped go on running.
                trace.assume(given[plan.flag], loop.goes_on)
            snapshots.hold(loop.flag, loop.goes_on)
        self.rooms.check(plan.cuts, leaves)
        return self.appends.install(plan, leaves, memo)

    def _iteration(self, index: Host | Number) -> None:
        """Run the step at `index`, under a branch for each reason that it might not happen."""
        loop, source, extent = self.loop, self.source, self.extent
        steps, period = extent.steps, extent.period
        if type(loop.going()) is Number:
            snapshots.hold(loop.flag, loop.goes_on)
        if source is None:
            loop.body()
            return
        at = protocol.operate("Mult", index, period) if period > 1 else index
        at = protocol.operate("Add", at, self.first) if self.first else at
        tests = [loop.going]
        if extent.is_padded:
            there = protocol.operate("Lt", index, steps)
            if type(there) is Host:
                current().assume(there, True, there.expr)
        elif type(steps) is Host:
            tests.append(lambda: protocol.operate("Lt", index, steps))
        elif type(steps) is Number:
            current().assume(protocol.operate("Lt", index, steps), True)
        if source.there:
            tests.append(functools.partial(source.there, at))

        def run(tests: Sequence[Callable[[], object]]) -> None:
            if tests:
                branches.branch(protocol.truth(tests[0]()), lambda: run(tests[1:]), None, loop.dead)
            else:
                loop.run_at(source, at)
                for later in range(1, period):
                    loop.run_at(source, protocol.operate("Add", at, later))

        run(tests)

    def _validate(self, checks: Sequence[Any]) -> None:
        """Check on the host, for every iteration, the arithmetic that could not be proved safe."""
        trace, groups = current(), collections.defaultdict(list)
        for expr, masks in checks:
            groups[masks, expr.axes].append(expr)
        for (masks, _), exprs in groups.items():
            if not any(axis.guessing for axis in index_tables.ordered_axes([*masks, *exprs])):
                sound = index_tables.is_sound(exprs, masks)
                if not (host.fix(sound) if type(sound) is Expr else sound):
                    why = "in some iteration its Python raises, changes type or clips a slice"
                    trace.decline(self.axis or trace.scope.axes[-1], why)

    def _finish(self, plan: Plan, emit: loop_emit.Emit) -> tuple[str, str]:
        """Emit the loop or its sketch, and leave the state as it is after the loop."""
        extent, columns, rows = self.extent, dict[int, Column](), dict[int, list[int] | None]()
        kept = {
            key: None if plan.exits or extent.is_padded else self.appends.kept(run)
            for key, run in plan.appended.items()
        }
        for key, run in plan.appended.items():
            for column in (each for each in lists.columns_of(run) if is_array(each.data)):
                columns[id(column)], rows[id(column)] = column, kept[key]
        with current().numpy.mode():
            results, rung, why = emit(
                self.loop, extent, plan, [*columns.values()], [*rows.values()]
            )
        final = self._final_leaves(plan, results)
        choices.note_unknown(final)
        plan.join.alive = (1,) if self.is_sure_to_run else (0, 1)
        plan.join.apply(final)
        stacks = dict(zip(columns, results[len(plan.on_device) :], strict=False))
        ran = results[-1] if plan.exits and kept else None
        self.appends.extend(plan, stacks, kept, ran, extent.steps if extent.is_padded else None)
        if plan.code is not None:
            failures.set_code(failures.pending())
        self.rooms.check(plan.join.lengths.cuts, final)
        if plan.is_idle and self.axis:
            current().flow.host_trips = max(current().flow.host_trips, self.axis.length)
            return "host", "nothing in it depends on an array"
        return rung, why

    def _final_leaves(self, plan: Plan, results: Sequence[jax.Array]) -> list[object]:
        """What each slot holds after the loop, whether the device or the host has worked it out."""
        final = self.numbers.after()
        for index, array in zip(plan.on_device, results, strict=False):
            final[index] = self._final_leaf(plan, index, array)
        final |= {latch: final[shared.carry] for latch, shared in plan.shared.items()}
        return [
            final[index] if index in final else _in_last_iteration(slot.values[1], self.axis)
            for index, slot in enumerate(plan.slots)
        ]

    def _final_leaf(self, plan: Plan, index: int, array: jax.Array) -> object:
        slot = plan.slots[index]
        last = slot.values[1]
        if self.is_sure_to_run and type(last) in host.NUMBERS and slot.type.python is type(last):
            return last
        if self.is_sure_to_run and last is not VOID:  # The value before the loop is gone.
            slot = merge.Slot(slot.label, [VOID, last], slot.type, False)
        leaf = slot.wrap(array)
        return self.bounds.after(index, leaf) if index in plan.carried else leaf


def _changes_dtype(slot: merge.Slot) -> bool:
    """Whether a carried array had another dtype before the loop than the carry has."""
    before, after = slot.values
    if before is VOID or after is VOID or slot.type.depth or numbers.is_number(before):
        return False
    return bool(leaf_types.type_of(before).aval.dtype != slot.type.aval.dtype)


def _in_last_iteration(value: object, axis: Any) -> object:
    """What a host expression of the index, or a column of them, is as the loop ends."""
    last = index_tables.rebuilt(TEMPLATES["Sub"], [axis.trips, 1])
    if type(value) is Column:
        return Column(index_tables.substitute(value.data, axis, last), value.python, value.depth)
    return host.wrap(index_tables.substitute(host.argument(value), axis, last))
