"""Truth, and branches: on a test that is not known yet, both sides are traced and then merged."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autojit._context.ownership import here
from autojit._context.signals import Unreachable
from autojit._flow import arithmetic, calls, faults, subscripts, unions, values
from autojit._ir import branches as emitter
from autojit._ir import jaxprs
from autojit._report.decisions import Decision
from autojit._state import device, heap, hooks, host, join, numbers, tables
from autojit._state.forms import build
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Conflict, Later, Union
from autojit._state.tables import TEMPLATES
from autojit._state.trace import UNBOUND, VOID, current, is_tracer

Block = Callable[[], Any] | None


def truth(value: Any) -> Any:
    """`bool(value)`: a real bool, a `Host` of a loop's index, or a `Number`."""
    cls = type(value)
    if cls is bool or value is None:
        return bool(value)
    if cls is Union:
        return unions.each_option(truth, value)
    if is_tracer(value):
        if value.size != 1 or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
            return bool(np.zeros(value.shape))  # NumPy's error, which is JAX's too.
        value = value.reshape(()) if value.ndim else value
        return Number(value if value.dtype == bool else value != 0, bool)
    if cls is Number:
        return value if value.kind is bool else numbers.arithmetic("Bool", value)
    if cls is Host:
        test = value if type(value.expr.value) is bool else host.compute(TEMPLATES["Bool"], value)
        if type(test) is not Host or test.expr.axes:
            return test
        return Number(device.to_device(test), bool) if test.expr.data else host.pin(test)
    if cls in (list, dict):
        return truth(arithmetic.compare("Gt", subscripts.length(value), 0))
    if cls is not Later and current().is_users(cls):
        for name in ("__bool__", "__len__"):
            if hooks.class_attribute(cls, name) is not UNBOUND:
                return truth(calls.special(value, name))
        return True
    return calls.foreign(bool, value)


def negation(value: Any) -> Any:
    test = truth(value)
    return not test if type(test) is bool else arithmetic.unary("Not", test)


def decide(value: Any) -> bool:
    """The truth of a test in code that had to stay Python's own, such as around a `yield`."""
    test = truth(value)
    if type(test) is Number:
        what = "This test is traced, and is where it cannot be compiled, such as around a `yield`."
        current().refuse("needs-a-value", what)
    return bool(test)


def statement(test: Any, yes: Block, no: Block, dead: Any) -> None:
    test = truth(test)
    if type(test) is not bool:
        branch(test, yes, no, dead)
    elif block := yes if test else no:
        block()


def _side(snapshot: heap.Snapshot, test: Any, holds: bool, block: Block, dead: Any) -> heap.Side:
    trace, raised = current(), []

    def run() -> Any:
        trace.conditions.append((test, holds))
        if type(test) is Host:
            trace.masks.append(
                test.expr if holds else tables.rebuilt(TEMPLATES["Not"], [test.expr])
            )
        try:
            result = block() if block else None
        except Unreachable:
            raised.append(True)
        except BaseException as error:
            if not faults.is_the_codes(error):
                raise
            faults.defer(error, test if type(test) is Host else None)
            raised.append(True)
        values.unbind(dead)
        return VOID if raised else result

    side = heap.Side(snapshot, run if block else None)
    side.raised = bool(raised)
    return side


def branch(test: Any, yes: Block, no: Block, dead: Any = None, shown: bool = True) -> Any:
    """`yes() if test else no()`, with every change that either makes. `dead` are not merged."""
    if type(test) is bool:
        block = yes if test else no
        return block() if block else None
    trace, place = current(), here()
    loop = tables.innermost(test.expr) if type(test) is Host else None
    if not trace.options.branches:
        trace.refuse("needs-a-value", "This test is traced, and the function has `branches=False`.")
    snapshot = heap.Snapshot([yes, no], loop)
    sides = [_side(snapshot, test, True, yes, dead), _side(snapshot, test, False, no, dead)]
    values.unbind(dead)
    skipped = {id(cell) for cell in (dead and dead.__closure__) or ()}
    merged = join.Join(sides)
    merged.poison = (
        None if loop else lambda mismatch: Conflict("sides-differ", _differs(mismatch), place)
    )
    try:
        changed = dict.fromkeys(key for side in sides for key in side.changes if key not in skipped)
        merged.changes(
            snapshot,
            [
                key
                for key in changed
                if any(side.reaches(snapshot.saved[key].node) for side in sides)
            ],
        )
        result = merged.form([side.result for side in sides], "")
    except join.Mismatch as mismatch:
        if loop:
            trace.decline(loop, f"{mismatch.name} changes its type with the index")
        trace.refuse("sides-differ", _differs(mismatch))
    leaves, how = _emit(test, sides, merged.slots)
    if place and shown:
        why = "the test depends on the index" if loop else "the test depends on an array"
        trace.decisions.setdefault((place, "branch"), Decision(place, "branch", how, why))
    for slot, leaf in zip(merged.slots, leaves, strict=True):
        if type(test) is Number and type(leaf) is Number and leaf.kind is bool:
            unions.pass_on_facts(test, slot.values, leaf)
        elif is_tracer(leaf) or type(leaf) is Number:
            trace.merged[id(leaf)] = leaf, test, slot.values
    memo = merged.apply(leaves)
    if all(side.raised for side in sides):
        raise Unreachable
    return build(result, leaves, memo)


def _differs(mismatch: join.Mismatch) -> str:
    yes, *no = mismatch.descriptions
    detail = f"is {yes} when the test is true and {no[0]} when it is false" if no else f"is {yes}"
    return f"{mismatch.name} differs between the sides of this branch: it {detail}."


def _emit(
    test: Any, sides: Sequence[heap.Side], slots: Sequence[join.Slot]
) -> tuple[list[Any], str]:
    known = [type(test) is Host and slot.on_host for slot in slots]
    for slot in (slot for slot, is_known in zip(slots, known, strict=True) if not is_known):
        if slot.type.python is str:
            current().refuse(
                "sides-differ", f"`{slot.label}` is different text on each side of this branch."
            )
    wanted = [slot for slot, is_known in zip(slots, known, strict=True) if not is_known]

    def finish(index: int, outputs: Sequence[Any]) -> list[Any]:
        return [
            slot.type.convert(sides[index].fetch(slot.values[index], outputs)) for slot in wanted
        ]

    arrays, how = list[Any](), "select"
    if wanted or any(side.jaxpr and jaxprs.has_effects(side.jaxpr) for side in sides):
        parts = [(side.jaxpr, functools.partial(finish, i)) for i, side in enumerate(sides)]
        arrays, how = emitter.emit(
            numbers.to_device(test), parts, [slot.type.aval for slot in wanted]
        )
    found = iter(arrays)
    pairs = zip(slots, known, strict=True)
    return [
        join.selected(test, slot) if is_known else slot.wrap(next(found))
        for slot, is_known in pairs
    ], how


def guards() -> list[Any]:
    """Arrays that are all true if the program really gets here, and has not raised on the way."""
    trace = current()
    tests = [
        numbers.to_device(test) if holds else ~numbers.to_device(test)
        for test, holds in trace.conditions
    ]
    code = trace.faults.first["code"]
    return (
        tests
        if type(code) is int and not code
        else [*tests, jax.numpy.equal(numbers.to_device(code), 0)]
    )
