"""Branches. On a test that is not known yet, both sides are traced and then merged."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autojit._context.ownership import here
from autojit._context.signals import Unreachable
from autojit._control import choices, exceptions, truth
from autojit._ir import jaxprs
from autojit._ir.emit import branches, exits
from autojit._objects import merge, piles, snapshots
from autojit._objects.graphdefs import Graphdef, build
from autojit._objects.lengths import Lengths
from autojit._report.decisions import Decision
from autojit._trace import index_tables
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr, upstream
from autojit._trace.operator_names import TEMPLATES
from autojit._trace.sentinels import VOID
from autojit._values import failures, protocol
from autojit._values.deferred import Conflict
from autojit._values.host import Host
from autojit._values.numbers import Facts, Number

Block = Callable[[], object] | None
Variables = Callable[[], tuple[object, ...]]  # a function whose closure has their cells


def side(
    snapshot: snapshots.Snapshot,
    test: Host | Number,
    holds: bool,
    block: Block,
    dead: Variables | None,
) -> snapshots.Side:
    """Trace `block` on the assumption that `test` is `holds`, and undo its changes."""
    trace, raised = current(), []

    def run() -> object:
        trace.assume(test, holds, *_masks(_facts(test, holds)))
        try:
            result = block() if block else None
        except BaseException as error:
            if not exceptions.ends_path(error):
                raise
            if truth.is_flag(test):
                trace.decline(trace.scope.flags[-1].site, "a side raises")
            if type(error) is not Unreachable:
                exceptions.defer(error, test if type(test) is Host else None)
            raised.append(True)
        snapshots.unbind(dead)
        return VOID if raised else result

    chosen = len(trace.flow.merged)
    traced = snapshots.Side(snapshot, run if block else None)
    choices.forget_tests(chosen)
    traced.raised, traced.jaxpr = bool(raised), traced.jaxpr and exits.unmarked(traced.jaxpr)
    traced.facts = test.facts[holds] if type(test) is Number else frozenset()
    return traced


def _facts(test: object, holds: bool) -> Facts:
    """What follows from an outcome of a test. A test of a loop's index is named by its `Expr`."""
    if type(test) is Number:
        return test.facts[holds]
    if type(test) is not Host or not test.expr.axes:
        return frozenset()
    expr = test.expr
    while expr.template == TEMPLATES["Not"] and type(expr.args[0].value) is bool:
        expr, holds = expr.args[0], not holds
    return frozenset([(expr, not holds)])


def is_implied(flag: object) -> bool:
    """Whether the enclosing tests rule out that a traced bool is false."""
    known = {x for test, holds in current().scope.conditions for x in _facts(test, holds)}
    otherwise = _facts(flag, False) if type(flag) is Number else ()
    return any(
        type(outcome) is bool and (name, not outcome) in known for name, outcome in otherwise
    )


def _masks(facts: Facts) -> list[Expr]:
    """The tests of loops' indices that are known to hold, as `i < n` is under `i < n and x[i]`."""
    axes = {*current().scope.axes}
    known = [(x, ruled_out) for x, ruled_out in facts if type(x) is Expr and x.axes <= axes]
    known.sort(key=lambda fact: [x.template for x in upstream(fact[:1], lambda x: bool(x.axes))])
    return [index_tables.rebuilt(TEMPLATES["Not"], [x]) if is_false else x for x, is_false in known]


def branch(
    test: Any, yes: Block, no: Block, dead: Variables | None = None, shown: bool = True
) -> Any:
    """`yes() if test else no()`, with every change that either makes. `dead` are not merged."""
    if type(test) is bool:
        block = yes if test else no
        return block() if block else None
    trace, place = current(), here()
    loop = index_tables.innermost(test.expr) if type(test) is Host else None
    if shown and not trace.scope.options.branches:
        trace.refuse("needs-a-value", "This test is traced, and the function has `branches=False`.")
    snapshot = snapshots.Snapshot([yes, no], loop)
    merged = merge.Merge(
        [side(snapshot, test, True, yes, dead), side(snapshot, test, False, no, dead)]
    )
    merged.by_dtype = not shown  # The user has no such branch, in which to make the dtypes agree.
    if type(test) is Number:
        merged.lengths = Lengths(lambda _, __, needs, ___: max(needs), bool(trace.scope.indices))
    merged.poison = (
        None if loop else lambda mismatch: Conflict("sides-differ", _differs(mismatch), place)
    )
    try:
        result = merged_state(merged, snapshot, dead)
    except merge.Mismatch as mismatch:
        if loop:
            trace.decline(loop, f"{mismatch.name} changes its type with the index")
        trace.refuse("sides-differ", _differs(mismatch))
    snapshots.unbind(dead)
    why = "the test depends on the index" if loop else "the test depends on an array"
    lists = [
        (node, [[*each.items(node, adapter).values()] for each in merged.sides])
        for node, adapter, _ in merged.patches
        if type(node) in (list, collections.deque)
    ]
    result = join(test, merged, result, why if shown else "")
    for items, sides in lists:
        piles.rejoin(items, sides)
    return result


def merged_state(
    merged: merge.Merge, snapshot: snapshots.Snapshot, dead: Variables | None
) -> Graphdef:
    """Merge all that the sides have changed, and return the graphdef of their result."""
    sides, skipped = merged.sides, {id(cell) for cell in (dead and dead.__closure__) or ()}
    changed = dict.fromkeys(key for each in sides for key in each.changes if key not in skipped)
    read = (key for key in changed if any(each.reaches(snapshot.saved[key].node) for each in sides))
    merged.changes(snapshot, [*read])
    return merged.form([each.result for each in sides], "")


def join(test: Any, merged: merge.Merge, result: Graphdef, why: str) -> Any:
    """Emit the branch, and leave the merged state. `explain` shows it if there is a `why`."""
    trace, sides = current(), merged.sides
    leaves, how = _emit(test, sides, merged.slots)
    if why and (place := here()):
        trace.flow.decisions.setdefault((place, "branch"), Decision(place, "branch", how, why))
    for at, (slot, leaf) in enumerate(zip(merged.slots, leaves, strict=True)):
        if type(leaf) is Number and leaf.kind is bool and type(test) in (Host, Number):
            leaves[at] = _with_facts(test, slot.values, leaf)
        if is_tracer(leaf) or protocol.is_stand_in(leaf):
            choices.note(leaf, test, slot.values)
    return _left(merged, result, leaves)


def switch(index: jax.Array, cases: Sequence[tuple[Number, Block]]) -> Any:
    """The result and the changes of the block at `index`, whose test is the one that holds.

    Raises `Mismatch`, with their changes undone, if the blocks cannot be merged.
    """
    snapshot, place = snapshots.Snapshot([block for _, block in cases]), here()
    merged = merge.Merge([side(snapshot, test, True, block, None) for test, block in cases])
    result = merged_state(merged, snapshot, None)
    if any(slot.type.python is str for slot in merged.slots):
        raise merge.Mismatch("", [])
    parts = [
        (each.jaxpr, _finisher(each, at, merged.slots)) for at, each in enumerate(merged.sides)
    ]
    with current().numpy.mode():
        arrays = branches.switch(index, parts)
    if place:
        decision = Decision(place, "branch", "switch", "an array picks what is called")
        current().flow.decisions[place, "branch"] = decision
    leaves = [*map(merge.Slot.wrap, merged.slots, arrays)]
    choices.note_unknown(leaves)
    return _left(merged, result, leaves)


def _finisher(traced: snapshots.Side, at: int, slots: Sequence[merge.Slot]) -> branches.Finish:
    """From the outputs of the side at `at` to its arrays for the slots."""
    return lambda outputs: [
        slot.type.convert(traced.fetch(slot.values[at], outputs)) for slot in slots
    ]


def _left(merged: merge.Merge, result: Graphdef, leaves: list[Any]) -> Any:
    """Leave the merged state, with these leaves in its slots, and return the result."""
    trace, sides, memo = current(), merged.sides, merged.apply(leaves)
    if any(id(trace.faults.first) in each.changes for each in sides):
        failures.set_code(failures.pending())
    if all(each.raised for each in sides):
        raise Unreachable
    return build(result, leaves, memo)


def _differs(mismatch: merge.Mismatch) -> str:
    yes, *no = mismatch.descriptions
    detail = f"is {yes} when the test is true and {no[0]} when it is false" if no else f"is {yes}"
    detail = f"is {yes} on both, but with unlike contents" if no[:1] == [yes] else detail
    return f"{mismatch.name} differs between the sides of this branch: it {detail}."


def _emit(
    test: Any, sides: Sequence[snapshots.Side], slots: Sequence[merge.Slot]
) -> tuple[list[Any], str]:
    """The merged leaf for each slot, and how the branch was compiled."""
    known = [type(test) is Host and slot.on_host for slot in slots]
    for slot in (slot for slot, is_known in zip(slots, known, strict=True) if not is_known):
        if slot.type.python is str:
            what = f"{merge.name(slot.label)} is different text on each side of this branch."
            current().refuse("sides-differ", what)
    wanted = [slot for slot, is_known in zip(slots, known, strict=True) if not is_known]

    arrays, how = list[Any](), "select"
    if wanted or any(side.jaxpr and jaxprs.has_effects(side.jaxpr) for side in sides):
        parts = [(side.jaxpr, _finisher(side, at, wanted)) for at, side in enumerate(sides)]
        flag = protocol.to_device(test)
        with current().numpy.mode():
            arrays, how = branches.emit(flag, parts, [slot.type.aval for slot in wanted])
    found = iter(arrays)
    pairs = zip(slots, known, strict=True)
    return [
        merge.selected(test, slot) if is_known else slot.wrap(next(found))
        for slot, is_known in pairs
    ], how


_FACTS = 100  # With no limit, facts would take quadratic memory along a chain of traced exits.


def _with_facts(test: object, values: Sequence[object], merged: Number) -> Number | bool:
    """`merged`, which is `values[0] if test else values[1]`, with what each outcome implies.

    It is a constant if only one outcome is possible, as for `done and False`.
    """
    for outcome in (False, True):
        ways: list[Facts] = []
        for holds, value in zip((True, False), values, strict=True):
            facts = _facts(test, holds)
            if type(value) is Number:
                is_ruled_out = (value.name, outcome) in facts
            else:
                is_ruled_out = value is (not outcome) or bool(facts & _facts(value, not outcome))
            if value is not VOID and not is_ruled_out:
                ways.append(facts | _facts(value, outcome))
        if not ways:
            return not outcome
        known = frozenset.intersection(*ways)
        if len(known) > _FACTS:  # Facts about tags matter. The rest are of old tests.
            known = frozenset(fact for fact in known if type(fact[1]) is not bool)
        merged.facts[outcome] |= known
    return merged
