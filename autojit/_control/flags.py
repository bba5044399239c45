"""Tests on a number that changes between calls, as branches whose flag is an input.

So their outcomes do not multiply the programs. Where the two sides cannot share one program just as
they are, the test is pinned instead, and each outcome has its own.
"""

from __future__ import annotations

import numpy as np

from autojit._context import ownership
from autojit._context.signals import Decline, Refuse
from autojit._control import branches, truth
from autojit._control.branches import Block, Variables
from autojit._ir import costs, jaxprs
from autojit._objects import merge, snapshots
from autojit._report.decisions import Decision
from autojit._trace.arrays import is_array
from autojit._trace.context import Trace, current
from autojit._trace.exprs import Expr, Guard, fields, upstream, value_of
from autojit._trace.notes import ALL_SIDES
from autojit._trace.parts import Flag
from autojit._values import host, leaf_types
from autojit._values.host import Host
from autojit._values.unions import DATA


def statement(test: object, yes: Block, no: Block, dead: Variables | None) -> None:
    """An `if` statement. `dead` are the variables that no later line reads."""
    test = truth.unpinned(test)
    if truth.is_flag(test):
        if _shared(test, yes, no, dead):
            return
        test = host.pin(test)
    if type(test) is not bool:
        branches.branch(test, yes, no, dead)
    elif block := yes if test else no:
        block()


def _shared(test: Host, yes: Block, no: Block, dead: Variables | None) -> bool:
    """Try to compile both sides. A failed try only leaves the trace more careful than need be."""
    trace, place = current(), ownership.here()
    site = getattr(yes or no, "__code__", None), ownership.site()
    if not (why := _why_not(test, site)):
        known, had_callbacks = len(trace.flow.waste), trace.host.has_callbacks
        try:
            _branch(test, site, yes, no, dead)
        except Decline as signal:
            if signal.loop != site:
                raise
            why = signal.reason
        except Refuse as signal:
            why = "with both sides, " + str(signal.error).partition("\n")[0].rstrip(".")
        else:
            return True
        trace.signal, trace.host.has_callbacks = None, had_callbacks
        trace.flow.declined[site] = why
        del trace.flow.waste[known:]
    if place:
        trace.flow.decisions.setdefault((place, "branch"), Decision(place, "branch", "pinned", why))
    return False


def _why_not(test: Host, site: object) -> str:
    """Why not to try both sides, as a clause, or "" if it is worth a try."""
    trace = current()
    if not trace.scope.options.branches:
        return "the function has `branches=False`"
    if trace.scope.indices:
        return "it is the same in every iteration of a compiled loop"
    if any(type(part.value) is str for part in upstream([test.expr], lambda _: True)):
        return "it is on text"
    if any(flag.site == site for flag in trace.scope.flags):
        trace.decline(site, "it may end a recursion")
    if why := trace.notes.pinned.get(site) or trace.flow.declined.get(site):
        return why
    if _is_lean(trace) and site in trace.notes.costly:
        if trace.notes.costly[site] is not test.expr.value:
            return "its other side would slow every call"
        trace.learn(trace.notes.needs, ALL_SIDES)
    return ""


def _is_lean(trace: Trace) -> bool:
    """Whether this program is the one that leaves out every costly side."""
    is_due = trace.notes.waste.is_over and ALL_SIDES not in trace.notes.needs
    return is_due and not trace.reads.abstract


def _branch(test: Host, site: object, yes: Block, no: Block, dead: Variables | None) -> None:
    trace = current()
    snapshot, sides, moved = snapshots.Snapshot([yes, no]), [], []
    for holds, block in (True, yes), (False, no):
        inputs = len(trace.reads.inputs)
        with trace.inside(flags=(*trace.scope.flags, Flag(site, _taken(test, holds)))):
            sides.append(branches.side(snapshot, test, holds, block, dead))
        given = [expr.value for expr in [*trace.reads.inputs][inputs:]]
        moved.append(sum(array.size for array in given if type(array) is np.ndarray))
    merged = merge.Merge(sides)
    try:
        result = branches.merged_state(merged, snapshot, dead)
    except merge.Mismatch as mismatch:
        trace.decline(site, f"{mismatch.name} differs between its sides")
    for slot in merged.slots:
        if not _is_exact(slot):
            trace.decline(site, f"{merge.name(slot.label, 'a value')} has two types")
    if any(tag <= DATA for tags in merged.unions for tag in tags[1:]):
        trace.decline(site, "a number has two types")
    if trace.scope.options.donate and any(_has_effects(side) for side in sides):
        trace.decline(site, "a side calls the host, and the function donates")
    snapshots.unbind(dead)
    branches.join(test, merged, result, "the test is on a number that changes")
    trace.flow.shared[site] = trace.flow.shared.get(site, False) or merged.is_intricate
    _note_waste(test, site, [_waste(merged, at, moved[at]) for at in range(2)])


def _taken(test: Host, holds: bool) -> Expr:
    """Whether a call gets to this test, and it has this outcome."""
    flags = current().scope.flags
    outer = flags[-1].taken if flags else True
    value = value_of(outer) and test.expr.value is holds
    return Expr("{0} and {1} is {2}", (outer, test.expr, holds), value)


def _is_exact(slot: merge.Slot) -> bool:
    """Whether one leaf holds each side's value with the type that Python would give it."""
    values = slot.present
    if slot.on_host or slot.type.depth:
        return slot.type.depth > 0 or len({type(host.sample(value)) for value in values}) == 1
    types = [*map(leaf_types.type_of, values)]
    return len({each.python if each.is_number else each for each in types}) == 1


def _has_effects(side: snapshots.Side) -> bool:
    return bool(side.jaxpr and jaxprs.has_effects(side.jaxpr))


def _waste(merged: merge.Merge, at: int, moved: int) -> float:
    """The seconds that one side adds to a call that takes the other."""
    other = merged.sides[1 - at]
    kept = (slot.values[1 - at] for slot in merged.slots)
    copied = sum(x.size for x in kept if is_array(x) and other.keeps(x))
    return costs.idle_seconds(_has_effects(merged.sides[at]), copied + moved)


def _note_waste(test: Host, site: object, seconds: list[float]) -> None:
    trace, holds = current(), seconds[0] >= seconds[1]
    if (extra := abs(seconds[0] - seconds[1])) >= costs.IDLE_SECONDS:
        trace.notes.costly[site] = holds
        trace.flow.waste.append((_taken(test, holds), extra))


def guard_waste(trace: Trace, operations: int) -> None:
    """Have calls that take no costly side move to a program of their own, once that has paid.

    It has when the time that they have lost equals that of one more compilation.
    """
    if not trace.flow.waste or trace.reads.abstract:
        return
    trace.notes.waste.limit = costs.compile_seconds(operations)
    ways = [taken for taken, _ in trace.flow.waste]
    taken = Expr(f"True in ({fields(len(ways))})", ways, None)
    seconds = sum(seconds for _, seconds in trace.flow.waste)
    why = "a side that is seldom taken has slowed the other calls"
    args = taken, trace.notes.waste.bear, seconds
    trace.reads.steps.append(Guard("{0} or {1}({2})", args, taken, why=why))
