"""Which of a program's inputs may give their memory to its outputs."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autojit._capture.result import Capture, Donation, Spare
from autojit._capture.writes import Write
from autojit._ir import jaxprs
from autojit._ir.emit import exits
from autojit._objects.graphdefs import Graphdef, Leaf, within
from autojit._report.decisions import Decision
from autojit._trace import templates
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.exprs import Expr, Guard, ancestry
from autojit._trace.notes import HANDLES
from autojit._trace.sentinels import UNBOUND


def _is_on_device(value: object) -> bool:
    return is_array(value) or type(value) is jax.ShapeDtypeStruct


def _still_held(captured: Capture) -> set[Expr]:
    """Paths to what the call returns or stores as it is, or knows under a second name."""
    held = {source.value for source in captured.sources if type(source.value) is Expr}
    for step in captured.trace.reads.steps:
        if isinstance(step, Guard) and step.template == templates.SAME:
            held.update(arg for arg in step.args[1:] if type(arg) is Expr)
    return held


def _overwritten(captured: Capture, writes: Sequence[Write]) -> dict[Expr, Write]:
    """Paths to the arrays and the containers that these writes replace."""
    trace, found = captured.trace, {}
    for write in writes:
        if id(write.replaces) in trace.reads.sources:
            found[trace.reads.sources[id(write.replaces)]] = write
        elif id(write.replaces) in trace.objects.records:
            found[trace.objects.records[id(write.replaces)].path] = write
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
    return _dropped(captured, {*_overwritten(captured, captured.writes)})


def arrange(captured: Capture) -> None:
    """Donate the arguments that the user gave up, and under `donate=True` the replaced state."""
    trace, given_up = captured.trace, _dropped(captured, set(captured.arguments.picked("donate")))
    donation = Donation([path for path in given_up if not _is_read_by_host(captured, path)], {})
    captured.donation = donation
    if not trace.scope.options.donate:
        return
    planner, obstacles = _Planner(captured), collections.defaultdict(list)
    for path in planner.candidates:
        if why := planner.donate(path):
            obstacles[why].append(path.label)
    if donation.spares:
        captured.jaxpr = planner.program()
    if trace.home:
        _report(captured, obstacles)


def _is_read_by_host(captured: Capture, path: Expr) -> bool:
    trace = captured.trace
    return trace.host.may_rerun or not trace.exposure.reachable.keys().isdisjoint(
        {id(path.value), id(trace.reads.inputs[path])}
    )


def _report(captured: Capture, obstacles: dict[str, list[str]]) -> None:
    trace, count = captured.trace, len(captured.donation.inputs)
    assert trace.home
    outcome = f"{count} array{'s' * (count != 1)} donated"
    reasons = [
        f"`{labels[0]}`{f' and {len(labels) - 1} more' * (len(labels) > 1)} not donated: {why}"
        for why, labels in obstacles.items()
    ]
    trace.flow.decisions[trace.home, "donation"] = Decision(
        trace.home, "donation", outcome, "; ".join(reasons)
    )
    if reasons:
        captured.warnings.append(
            f"`donate=True` is not honoured: {'; '.join(reasons)}.\n{trace.home}"
        )


class _Planner:
    """Pairs each array that is replaced with an output that can take its memory."""

    def __init__(self, captured: Capture) -> None:
        self.captured, self.closed = captured, captured.jaxpr
        self.holders = _overwritten(captured, captured.writes)
        self.dropped = set(replaced(captured))
        inputs = (path for path in captured.inputs if _is_on_device(path.value))
        self.candidates = [p for p in inputs if not self.holders.keys().isdisjoint(ancestry(p))]
        self.free = collections.defaultdict[object, dict[int, None]](dict)  # outputs, by type
        for at, aval in enumerate(self.closed.out_avals):
            self.free[aval.shape, aval.dtype][at] = None
        self.replaces = {c: _overwritten(captured, f.writes) for c, f in captured.failures.items()}
        self.uses = {code: self._outputs(f.forms) for code, f in captured.failures.items()}
        self.code = self._outputs([captured.fault] if captured.fault else [])
        self.positions = {path: at for at, path in enumerate(captured.inputs)}
        self.given_up = set(captured.donation.inputs)
        origins = exits.origins(self.closed) if captured.failures else []
        self.versions = {position: output for output, position in enumerate(origins)}

    def _outputs(self, forms: Sequence[Graphdef]) -> set[int]:
        places = {id(tracer): at for at, tracer in enumerate(self.captured.outputs)}
        sources = (self.captured.sources[f.index].value for f in within(forms) if type(f) is Leaf)
        return {places[id(source)] for source in sources if is_tracer(source)}

    def donate(self, path: Expr) -> str:
        """Donate one input, or else say why not."""
        captured, donation = self.captured, self.captured.donation
        holder = next(step for step in ancestry(path) if step in self.holders)
        codes = frozenset(code for code, gone in self.replaces.items() if holder not in gone)
        if path in self.given_up or (path not in self.dropped and not captured.failures):
            return ""
        if captured.trace.host.calls or _is_read_by_host(captured, path):
            return "a function on the host may read it, or fail after it is gone"
        if path not in self.dropped or (codes and self.holders[holder].value is UNBOUND):
            return "the call may still need the old array" if path in self.at_risk else ""
        free = self.free[path.value.shape, path.value.dtype]
        options = itertools.chain(free.keys() & {self.versions.get(self.positions[path])}, free)
        room = (
            at
            for at in options
            if not any(at in x for x in (self.code, *(self.uses[code] for code in codes)))
        )
        if (output := next(room, None)) is None:  # JAX would warn.
            return "no new array has its shape and dtype"
        del free[output]
        donation.inputs.append(path)
        if codes:
            donation.spares[path] = Spare(output, codes, holder, self.holders[holder])
        return ""

    @functools.cached_property
    def at_risk(self) -> set[Expr]:
        """The candidates that are still needed only if the call raises."""
        captured = self.captured
        held = {s.value for s in captured.sources[captured.returned :] if type(s.value) is Expr}
        return {path for path in self.candidates if not held.isdisjoint(ancestry(path))}

    def program(self) -> Any:
        """The program in which each spare is the old array, wherever that is needed."""
        captured, sure = self.captured, HANDLES not in self.captured.trace.notes.needs

        def kept(path: Expr, spare: Spare) -> exits.Kept:
            position = self.positions[path]

            def choose(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
                if not self.code:  # Every call raises.
                    return inputs[position]
                raised = (outputs[min(self.code)] == np.array([*spare.codes])).any()
                return lax.select(raised, inputs[position], outputs[spare.output])

            last = max(spare.codes) if sure else None
            return exits.Kept(position, spare.output, None, last, choose)

        every = [kept(*pair) for pair in captured.donation.spares.items()]
        return jaxprs.trace(
            lambda *args: exits.keeping(self.closed, args, every), self.closed.in_avals
        )
