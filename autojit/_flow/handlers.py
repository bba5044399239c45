"""`try` and `with`, around code whose exceptions are recorded now and raised after the call."""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Callable
from typing import Any

from autojit import _private, _rewrite
from autojit._context.signals import Signal, Unreachable
from autojit._flow import branches, calls, faults, values, world
from autojit._report.errors import AutojitError
from autojit._state import hooks
from autojit._state.numbers import Number
from autojit._state.trace import UNBOUND, current


class Catching:
    """Around the body of a `try`, whose handlers could not see an exception that is deferred."""

    def __init__(self, kinds: Callable[[], Any]) -> None:
        self.kinds = kinds

    def __call__(self, error: BaseException, _: Any) -> None:
        if not isinstance(error, AutojitError) and isinstance(error, values.whole(self.kinds())):
            what = f"A handler around this line would catch its {type(error).__name__}."
            current().refuse("caught-exception", what, faults.place_of(error))

    def __enter__(self) -> None:
        self.trace = current()
        self.trace.faults.handlers.append(self)

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        self.trace.faults.handlers.remove(self)
        if isinstance(error, Exception):
            faults.screen(error)
            if self.trace.loops and error is not self.trace.faults.raised:
                self.trace.decline(self.trace.loops[-1], "its body handles an exception")


class Cleaning:
    """Around the body of a `try` with a `finally`, which is traced again at each deferred raise.

    There it sees the state that Python's would. Its output is kept, and its changes are dropped.
    """

    def __init__(self, block: Callable[..., Any]) -> None:
        self.block = block

    def clean(self, error: BaseException) -> None:
        self.block()

    def __call__(self, error: BaseException, test: Any) -> None:
        def raising() -> None:
            self.clean(error)
            raise Unreachable

        if test is True:
            self.clean(error)
        else:
            branches.branch(Number(test, bool), raising, None)

    def __enter__(self) -> Any:
        self.trace = current()
        self.trace.faults.handlers.append(self)
        self.trace.faults.cleanups.append(self.block)

    def __exit__(self, *_: Any) -> Any:
        self.trace.faults.handlers.remove(self)
        self.trace.faults.cleanups[:] = [
            each for each in self.trace.faults.cleanups if each is not self.block
        ]


def _may_swallow(leave: Any) -> bool:
    """Whether an `__exit__` of the user's might return a true value."""
    steps = list(dis.get_instructions(_rewrite.original(leave.__code__)))
    for before, step in zip(steps, steps[1:], strict=False):
        constant = step if step.opname == "RETURN_CONST" else before
        if step.opname.startswith("RETURN") and ("CONST" not in constant.opname or constant.argval):
            return True
    return False


class Managed(Cleaning):
    """A `with` statement's manager, called as any other code is, and blind to our signals."""

    def __init__(self, manager: Any) -> None:
        cls = type(manager)
        if hooks.class_attribute(cls, "__enter__") is UNBOUND:
            kind = repr(cls.__name__)
            raise TypeError(f"{kind} object does not support the context manager protocol")
        leave = hooks.class_attribute(cls, "__exit__")
        self.is_users = hasattr(leave, "__code__") and current().is_users(leave)
        self.swallows: Any = BaseException if self.is_users and _may_swallow(leave) else ()
        if cls is contextlib.suppress:
            self.swallows = hooks.instance_attribute(manager, _private.SUPPRESSED)
        if cls in world.LOCKS and (path := current().outside.get(id(manager))):
            current().locks.setdefault(id(manager), path)
            manager = contextlib.nullcontext(True)  # The warm path holds it for the whole call.
        self.manager = manager
        super().__init__(lambda *state: calls.special(manager, "__exit__", *state))

    def clean(self, error: BaseException) -> None:
        self.block(type(error), error, None)

    def __call__(self, error: BaseException, test: Any) -> None:
        Catching(lambda: self.swallows)(error, test)
        if self.is_users:
            super().__call__(error, test)

    def __enter__(self) -> Any:
        value = calls.special(self.manager, "__enter__")
        super().__enter__()
        return value

    def __exit__(self, *state: Any) -> bool:
        super().__exit__()
        error = state[1]
        try:
            if isinstance(error, Exception):
                faults.screen(error)
        finally:
            if self.trace.signal or isinstance(error, Signal):
                error, state = None, (None, None, None)
            swallows = self.block(*state)
        return error is not None and branches.decide(swallows)
