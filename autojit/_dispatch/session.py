"""What surrounds every function that traces: the lock, the garbage and the traceback."""

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from autojit._report import tracebacks
from autojit._trace.context import one_at_a_time

P = ParamSpec("P")
R = TypeVar("R")


def traces(fn: Callable[P, R]) -> Callable[P, R]:
    """Run `fn` under the tracing lock, and then free the cycles that it made.

    A trace's shadows form cycles that hold the user's objects and their old arrays. With the
    collector paused they all stay in the youngest generation, which is quick to collect.
    """

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with one_at_a_time:
            was_on = gc.isenabled()
            try:
                gc.disable()
                return fn(*args, **kwargs)
            except Exception as error:
                tracebacks.clean(error)
                raise
            finally:
                if was_on:
                    gc.enable()
                    gc.collect(0)

    return run
