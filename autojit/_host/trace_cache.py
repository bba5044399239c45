"""Keep JAX from reusing a trace that a region made, once that region has been undone.

`lax.scan`, `jax.checkpoint` and `jax.jit` cache their trace of a function, with all that it closes
over. Python runs one side of a branch, and may run no iteration of a loop, so no other line may
find what those put there.
"""

import contextlib
import types
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.extend import core

from autojit import _private
from autojit._host import callables
from autojit._host.calls import reachability
from autojit._host.convert import ArgumentConverter
from autojit._objects import adapter_lookup, adapters, snapshots
from autojit._trace.context import current
from autojit._values import failures

_KEY: Any = jax.make_user_context(0)  # a part of the key of each of JAX's caches


def is_recording() -> bool:
    """Whether a function such as `lax.scan` is recording these operations, and not we."""
    trace = current()
    with core.set_current_trace(_private.staging_trace()):
        return not trace.is_innermost()


def for_call(
    fn: object, args: Sequence[object], converter: ArgumentConverter
) -> AbstractContextManager[object]:
    """The context for a library call, which may trace the user's code or a method of theirs."""
    exits = contextlib.ExitStack()
    has_static_self = converter.kept and any(map(_is_static_object, args))
    wraps = converter.kept and callables.is_rewritten(adapter_lookup.innermost_function(fn))
    if converter.has_code or has_static_self or wraps:
        exits.enter_context(_KEY(_count_stale([fn, *args])))
    if has_static_self:
        exits.callback(_note_traced, None, None, len(current().host.jobs))
    return exits


def _is_static_object(value: object) -> bool:
    is_object = isinstance(adapter_lookup.adapter_of(value), adapters.Object)
    return is_object and not jax.tree_util.is_tree_node(type(value))


def _count_stale(given: Sequence[object]) -> int:
    """How many traces no longer hold, of the functions that a call with these values can reach."""
    trace = current()
    running = *trace.scope.snapshots, *trace.scope.stamps
    stale = [code for code, region in trace.flow.traced if region is None or region not in running]
    if not stale:
        return 0
    found = reachability.Reach(given, guarded=False).found
    codes = {None, *(x.__code__ for x in found.values() if type(x) is types.FunctionType)}
    return sum(code in codes or reachability.ANYTHING in found for code in stale)


def called_back(code: types.CodeType | None) -> AbstractContextManager[object]:
    """The context for rewritten `code` that a library calls, and of which JAX may keep a trace."""
    trace, exits = current(), contextlib.ExitStack()
    exits.enter_context(_KEY(0))  # What it calls may use JAX's caches as usual.
    if is_recording():
        regions = trace.scope.snapshots
        before = snapshots.Snapshot(regions[-1].roots) if regions else None
        exits.callback(_note_traced, code, before, len(trace.host.jobs))
    return exits


def _has_changes(before: snapshots.Snapshot) -> bool:
    """Whether anything has changed since a snapshot, or in an object that was first read since."""
    newer = (x for x in current().objects.records.values() if x.shadow not in before)
    return before.has_changes() or any(map(snapshots.is_written, newer))


def _predates(code: types.CodeType | None, loop: snapshots.Snapshot) -> bool:
    """Whether a function with this code is older than a loop, whose iterations so share a trace."""
    nodes = (saved.node for saved in loop.saved.values())
    return any(type(node) is types.FunctionType and node.__code__ is code for node in nodes)


def _note_traced(code: types.CodeType | None, before: snapshots.Snapshot | None, jobs: int) -> None:
    """Note for how long the trace that JAX has just made will hold."""
    trace = current()
    has_callback = len(trace.host.jobs) > jobs  # which closes over the tests around it
    may_be_undone = trace.faults.outstanding() and failures.catchable()  # by a handler
    has_changes = before is not None and _has_changes(before)
    if has_callback or may_be_undone or has_changes:
        trace.flow.traced.append((code, None))
        for loop in trace.scope.snapshots if has_changes else ():
            if loop.axis and _predates(code, loop):
                trace.decline(loop.axis, "JAX traces a function once, which changes state")
    elif trace.scope.snapshots:  # The iterations of a loop share a trace, in Python too.
        region = trace.scope.snapshots[-1]
        trace.flow.traced.append((code, trace.scope.stamps[-1] if region.index is None else region))
