"""Keep JAX from reusing a trace of the user's function that holds only where it was made.

`lax.scan`, `jax.checkpoint` and `jax.jit` cache their trace of a function, with all that it closes
over. Python runs one side of a branch, so no other line may find what that side left there. And a
callback closes over the tests and the loop indices around it.
"""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax
from jax.extend import core

from autojit import _private
from autojit._trace.context import current

_KEY = jax.make_user_context()  # a part of the key of each of JAX's caches


def is_recording() -> bool:
    """Whether a function such as `lax.scan` is recording these operations, and not we."""
    trace = current()
    with core.set_current_trace(_private.staging_trace()):
        return not trace.is_innermost()


def handing_on_code() -> AbstractContextManager[object]:
    """The context for a library call that can reach rewritten code."""
    return _KEY(object() if current().flow.has_stale_traces else None)


@contextlib.contextmanager
def called_back() -> Iterator[None]:
    """The context for that code. What it calls may use JAX's caches as usual."""
    trace = current()
    is_cached, jobs = is_recording(), len(trace.host.jobs)
    in_branch = any(snapshot.index is None for snapshot in trace.scope.snapshots)
    try:
        with _KEY(None):
            yield
    finally:
        trace.flow.has_stale_traces |= is_cached and (in_branch or len(trace.host.jobs) > jobs)
