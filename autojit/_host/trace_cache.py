"""Keep a cache from giving what a region left in it, once that region has been undone.

`lax.scan`, `jax.checkpoint` and `jax.jit` cache their trace of a function, with all that it closes
over, and `functools.cache` keeps results. Python runs one side of a branch, and may run no
iteration of a loop, so no other line may find what those put there.
"""

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeVar

import jax
from jax.extend import core

from autojit import _private
from autojit._host import callables
from autojit._host.closures import Closure
from autojit._host.convert import ArgumentConverter
from autojit._objects import adapter_lookup, adapters, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._trace.context import current
from autojit._values import failures

T = TypeVar("T")
_KEY: Any = jax.make_user_context(0)  # a part of the key of each of JAX's caches


def is_recording() -> bool:
    """Whether a function such as `lax.scan` is recording these operations, and not we."""
    trace = current()
    with core.set_current_trace(_private.staging_trace()):
        return not trace.is_innermost()


def _count_ended(cache: object) -> int:
    """How many of the regions that have filled `cache` are over."""
    trace = current()
    running = *trace.scope.snapshots, *trace.scope.stamps
    return sum(
        region is None or region not in running for region in trace.flow.filled.get(cache, ())
    )


def _note_filled(cache: object, region: object) -> None:
    regions = current().flow.filled.setdefault(cache, [])
    regions += [] if region and region in regions[-1:] else [region]


def for_call(
    fn: object, args: Sequence[object], converter: ArgumentConverter
) -> AbstractContextManager[object]:
    """The context for a library call, which may trace the user's code or a method of theirs."""
    exits = contextlib.ExitStack()
    has_static_self = converter.kept and any(map(_is_static_object, args))
    wraps = converter.kept and callables.is_rewritten(adapter_lookup.innermost_function(fn))
    if converter.has_code or has_static_self or wraps:
        exits.enter_context(_KEY(_count_ended(_KEY)))
    if has_static_self:
        exits.callback(_note_traced, None, len(current().host.jobs))
    return exits


def _is_static_object(value: object) -> bool:
    is_object = isinstance(adapter_of(value), adapters.Object)
    return is_object and not jax.tree_util.is_tree_node(type(value))


def called_back() -> AbstractContextManager[object]:
    """The context for rewritten code that a library calls, and of which JAX may keep a trace."""
    trace, exits = current(), contextlib.ExitStack()
    exits.enter_context(_KEY(0))  # What it calls may use JAX's caches as usual.
    if is_recording():
        regions = trace.scope.snapshots
        before = snapshots.Snapshot(regions[-1].roots) if regions else None
        exits.callback(_note_traced, before, len(trace.host.jobs))
    return exits


def _note_traced(before: snapshots.Snapshot | None, jobs: int) -> None:
    """Note for how long the trace that JAX has just made will hold."""
    trace = current()
    has_callback = len(trace.host.jobs) > jobs  # which closes over the tests around it
    may_be_undone = trace.faults.outstanding() and failures.catchable()  # by a handler
    if has_callback or may_be_undone or (before and before.has_changes()):
        _note_filled(_KEY, None)
    elif trace.scope.snapshots:  # The iterations of a loop share a trace, in Python too.
        region = trace.scope.snapshots[-1]
        _note_filled(_KEY, trace.scope.stamps[-1] if region.index is None else region)


def memoized(cache: Any, call: Callable[[], T]) -> T:
    """Make the `call` of a function under a `functools.lru_cache` that the trace has made.

    Once a region that filled it is over it is cleared, which only a pure function allows.
    """
    trace, outermost = current(), current().scope.stamps[0]
    closures = trace.flow.memo_closures
    closure = closures[cache] = closures.get(cache) or Closure(cache.__wrapped__)
    if _count_ended(cache):
        if closure.has_changed():
            _give_up(cache)
        cache.cache_clear()
        del trace.flow.filled[cache]
    before = snapshots.Snapshot([cache]) if trace.scope.snapshots else None
    misses, jobs = cache.cache_info().misses, len(trace.host.jobs)
    try:
        result = call()
    finally:
        if has_filled := before and cache.cache_info().misses != misses:
            _note_filled(cache, trace.scope.stamps[-1])
    is_mutable = getattr(adapter_of(result), "mutable", False)
    if before is None:
        if is_mutable:
            _note_filled(cache, outermost)
        return result
    is_precious = (
        has_filled and outermost in trace.flow.filled[cache]
    )  # Its entries may be changed.
    if is_precious or len(trace.host.jobs) > jobs or before.has_changes():
        _give_up(cache)
    if is_mutable:  # No region has saved it, so a change to it is refused.
        site = trace.scope.axes[-1].site if trace.scope.axes else None
        trace.objects.copies[id(result)] = snapshots.Copy(result, site, has_hidden=True)
    return result


def _give_up(cache: Any) -> NoReturn:
    """Start again with the loops around run as Python, or else refuse."""
    trace, name = current(), f"`{cache.__name__}`"
    for axis in trace.scope.axes:
        trace.unroll(axis.site, f"it fills the cache of {name}, which is not pure")
    what = f"An array decides what is in the cache of {name}, which is not pure."
    trace.refuse("conditional-host-state", what)
