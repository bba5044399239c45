"""Which of a program's inputs may give their memory to its outputs."""

import collections
from collections.abc import Sequence
from typing import Any

import jax

from autojit._capture.capture import Capture
from autojit._state import templates
from autojit._state.exprs import Expr, Guard, ancestry
from autojit._state.trace import is_array


def _is_on_device(value: Any) -> bool:
    return is_array(value) or type(value) is jax.ShapeDtypeStruct


def _still_held(captured: Capture) -> set[Expr]:
    """Paths to what the call returns or stores as it is, or knows under a second name."""
    held = {source.value for source in captured.sources if type(source.value) is Expr}
    for step in captured.trace.steps:
        if isinstance(step, Guard) and step.template == templates.SAME:
            held.update(arg for arg in step.args[1:] if type(arg) is Expr)
    return held


def _overwritten(captured: Capture) -> set[Expr]:
    """Paths to the arrays and the containers that the call replaces."""
    trace, found = captured.trace, set()
    for old in (id(write.replaces) for write in captured.writes):
        if old in trace.sources:
            found.add(trace.sources[old])
        elif old in trace.records:
            found.add(trace.records[old].path)
    return found


def _dropped(captured: Capture, dropped: set[Expr]) -> list[Expr]:
    """The input arrays that are reached only through one of the `dropped` paths."""
    held = _still_held(captured)
    ends = held | dropped

    def goes(path: Expr) -> bool:
        end = next((step for step in ancestry(path) if step in ends), None)
        return end is not None and end not in held

    return [path for path in captured.inputs if _is_on_device(path.value) and goes(path)]


def replaced(captured: Capture) -> list[Expr]:
    """The input arrays that are state which the call overwrites."""
    return _dropped(captured, _overwritten(captured))


def donated(captured: Capture) -> list[Expr]:
    """The arguments that the user gave up, and under `donate=True` the state that is replaced."""
    trace, found = captured.trace, _dropped(captured, set(captured.arguments.picked("donate")))
    if trace.options.donate and captured.fault is None and trace.ticket is None:
        # JAX warns of an input that no output can reuse.
        room = collections.Counter((aval.shape, aval.dtype) for aval in captured.jaxpr.out_avals)
        for path in replaced(captured):
            room[key := (path.value.shape, path.value.dtype)] -= 1
            if room[key] >= 0:
                found.append(path)
    read = trace.for_host.keys()  # by a function on the host, from the real objects
    return [p for p in dict.fromkeys(found) if read.isdisjoint({id(p.value), id(trace.inputs[p])})]


def overlaps(given_up: Sequence[Any], kept: Sequence[Any]) -> bool:
    """An array that the call reaches in two ways cannot be given up."""
    ids = {*map(id, given_up)}
    return len(ids) < len(given_up) or not ids.isdisjoint(map(id, kept))
