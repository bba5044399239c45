"""Trace one call, and gather what the compiler decided."""

import re
import types
from collections.abc import Callable
from typing import Any

from autojit._capture.result import Capture
from autojit._context import tapes
from autojit._dispatch import recompile_reasons, session
from autojit._dispatch.program import Program
from autojit._inspect.target import resolve
from autojit._ir import costs
from autojit._private import flax
from autojit._report.decisions import Read
from autojit._report.explanation import UNDECIDED, Explanation
from autojit._trace.exprs import Guard, ancestry


def _is_bookkeeping(label: str) -> bool:
    """Whether a label names a slot that Python or Flax keeps for itself."""
    return bool(re.search(r"\.__(kw)?defaults__\b", label)) or flax.is_bookkeeping(label)


def _reads(captured: Capture) -> list[Read]:
    trace, arguments = captured.trace, captured.arguments
    guarded = [step.subject for step in trace.reads.steps if isinstance(step, Guard)]
    named = (path for path in reversed(guarded) if type(path.value) is not types.CellType)
    paths = {path.label: path for path in (*named, *trace.reads.arrays)}
    reads = dict(trace.reads.roles)
    opened = {step for path in guarded for step in list(ancestry(path))[1:]}
    given = [*arguments.positional, *arguments.named.values()]
    for path in given:
        paths.setdefault(path.label, path)
        if type(path.value) is types.FunctionType or isinstance(path.value, type):
            reads[path.label] = "static", "a callable"
        elif path not in opened:
            reads.setdefault(path.label, ("static", "nothing in it is read"))
    reads |= {
        k: ("static", "a callable")
        for k in trace.reads.roles
        if k in paths and callable(paths[k].value)
    }
    return [
        Read(
            recompile_reasons.shown(label),
            role,
            reason,
            recompile_reasons.describe(paths[label].value),
        )
        for label, (role, reason) in reads.items()
        if label in paths and not _is_bookkeeping(label)
    ]


@session.traces
def explain(fn: Callable[..., Any], /, *args: object, **kwargs: object) -> Explanation:
    """Report what autojit decides for this call. Nothing is run, compiled or changed.

    >>> import jax.numpy as jnp
    >>> def settle(x):
    ...     while x > 1:
    ...         x = x / 2
    ...     return x
    >>> [read.role for read in explain(settle, jnp.float32(20)).reads]
    ['traced']

    Print the report, or leave it as the last value of a notebook's cell. `fn` need not be
    decorated. A call that would be refused raises its `AutojitError`.
    """
    compiled, args = resolve(fn, args)
    cache = compiled._cache
    with tapes.Tape(live=False) as tape:
        found = cache.find(compiled._original, args, kwargs)
    captured = compiled._capture(args, kwargs)
    past = list(enumerate(cache.causes, cache.count - len(cache.causes) + 1))
    written = (recompile_reasons.shown(write.label) for write in captured.writes)
    return Explanation(
        name=compiled._name,
        operations=costs.operations(captured.jaxpr.eqns),
        cause=None if isinstance(found, Program) else UNDECIDED if tape.halted else found.text,
        reads=_reads(captured),
        decisions=sorted(captured.trace.flow.decisions.values()),
        writes=[label for label in dict.fromkeys(written) if not _is_bookkeeping(label)],
        compilations=past,
    )
