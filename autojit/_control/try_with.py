"""`try` and `with`, around code that raises on paths that arrays decide.

The body is traced to its end, and each such raise in it saves the state. Then comes one branch for
each: put that state back, and run the handler, the `finally` block or the manager's `__exit__`.

    try:                            n += 1
        n += 1                      code, saved = (1 if x < 0 else 0), n
        if x < 0: raise Error       n += 10
        n += 10                     if code == 1:
    except Error:                       code, n = 0, saved
        n = -n                          n = -n
"""

from __future__ import annotations

import contextlib
import functools
import io
import sys
from collections.abc import Callable
from types import FrameType, GeneratorType, TracebackType
from typing import Any

from autojit import _private, _rewrite
from autojit._context import ownership
from autojit._context.signals import Signal, Unreachable
from autojit._control import branches, choices, exceptions, loading, truth
from autojit._control.branches import Variables
from autojit._host import callables, class_hooks, policy
from autojit._host.calls import uses
from autojit._ir.arithmetic import scalars
from autojit._objects import adapters, saving, snapshots
from autojit._trace.arrays import is_array
from autojit._trace.context import active, current
from autojit._trace.notes import HANDLES
from autojit._trace.sentinels import UNBOUND
from autojit._values import failures, protocol
from autojit._values.foreign import Known, is_foreign


class Statement:
    """The body of one `try` or `with` statement, while it runs.

    It can handle a traced raise only if it is `movable`: the rewriter has left no `return`, `break`
    or `continue` in it. If it `yields`, its generator must also be a context manager.
    """

    may_swallow = True
    kinds: Any = BaseException

    def __init__(
        self, used: Variables, dead: Variables, unread: Variables, movable: bool, yields: bool
    ) -> None:
        """Three sets of variables come from the rewriter.

        `used` are all that the statement mentions. `dead` are those that it assigns and that no
        later statement reads. `unread` are those of the dead that its handlers do not read either.
        """
        self.used: list[object] = [used]
        self.dead, self.unread, self.movable, self.yields = [dead], [unread], movable, yields
        self.baseline: saving.Baseline | None = None
        self.frame: FrameType | None = None  # of the generator, while it is no manager's

    def catches(self, error: BaseException) -> bool:
        """Whether the statement may do something about `error`."""
        return isinstance(error, self.kinds)

    def handle(self, error: BaseException) -> None:
        """Do what Python does with the exception, which may be to raise it again."""
        raise exceptions.raising(error)

    def open(self, frame: FrameType) -> None:
        """Begin the body, which runs in `frame`."""
        self.trace, self.frame = current(), frame if self.yields else None
        self.before = self.trace.faults.first["code"], {*self.trace.faults.payloads}
        self.trace.faults.scopes.append(self)
        self._take_baseline()

    def _take_baseline(self) -> None:
        if HANDLES in self.trace.notes.needs:
            self.baseline = saving.Baseline(
                self.used, [c for each in self.unread for c in each.__closure__ or ()]
            )

    def adopt(self, statement: Statement) -> None:
        """Take in the body of a `with` statement whose manager is this scope's generator."""
        self.used += statement.used
        self.dead += statement.dead
        self.unread += statement.unread
        self.frame, self.movable = None, self.movable and statement.movable and not statement.yields
        self._take_baseline()

    @property
    def _is_suspended(self) -> bool:
        return self.frame is not None and not _is_running(self.frame)

    @property
    def awaits_closing(self) -> bool:
        """Whether it is in a suspended generator, and would be seen to act if that were closed."""
        return self._is_suspended and self.catches(GeneratorExit())

    def sees(self, error: BaseException) -> bool:
        """Whether the statement would act if `error` were raised now."""
        return self.catches(GeneratorExit() if self._is_suspended else error)  # Python closes it.

    def hold(self, code: int, error: BaseException) -> tuple[BaseException, Any]:
        """Save the state at a traced raise, or give a refusal if no handler can run for it."""
        if self.frame or not self.movable:
            return failures.refused(code, error), None
        if self.baseline is None:  # Few functions need baselines, and each takes a walk.
            self.trace.learn(self.trace.notes.needs, HANDLES)
        assert self.baseline
        return self.baseline.save(code, error)

    @property
    def codes(self) -> list[int]:
        """The codes of the traced raises that this scope still has to handle."""
        return [code for code, each in self.trace.faults.outstanding() if each.scope is self]

    def close(self, error: BaseException | None) -> bool:
        """End the body. Returns whether what it may have raised was dealt with here."""
        try:
            if active() is not self.trace:  # A generator that was never finished is collected.
                return False
            if isinstance(error, Exception):
                exceptions.screen(error)
            if error is None or not (exceptions.ends_path(error) and self.codes):
                return False
            if type(error) is not Unreachable:
                exceptions.defer(error)
        finally:
            self.trace.faults.scopes.remove(self)
            self.frame = None  # It has this statement, and would keep its callers' variables.
        self.resume(is_reached=False)
        return True

    def forget(self) -> None:
        """Unbind the variables that need not agree between paths."""
        for each in self.dead:
            snapshots.unbind(each)

    def resume(self, is_reached: bool = True) -> None:
        """Handle each path that raised, and join it to the one that did not, if `is_reached`."""
        faults, codes = self.trace.faults, self.codes
        for code in codes:
            assert self.baseline
            self.forget()
            side = functools.partial(_side, self, code, self.baseline.nodes)
            if is_reached:
                test = protocol.truth(protocol.operate("Eq", faults.first["code"], code))
                is_reached = _is_survived(
                    functools.partial(branches.branch, test, side, None, shown=False)
                )
            else:
                is_reached = _is_survived(side)
        for code in codes:
            for key in code, *faults.raises[code].latches:
                faults.payloads.pop(key, None)
        if codes and faults.payloads.keys() == self.before[1]:  # All of them were caught.
            failures.set_code(protocol.exactly(self.before[0]))
        if not is_reached:
            raise Unreachable


def _is_running(wanted: FrameType) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not wanted:
        frame = frame.f_back
    return frame is wanted


def _side(scope: Statement, code: int, reach: list[object]) -> None:
    """The path on which `code` was raised. A branch learns from `reach` what that may change."""
    assert scope.baseline
    pending = failures.pending()
    cleared = scalars.where(pending == code, 0, pending) if is_array(pending) else 0
    failures.set_code(cleared if is_array(pending) or pending == code else pending)
    error = scope.baseline.restore(code)
    faults = scope.trace.faults
    choices.note_unknown(faults.payloads.get(key) for key in faults.raises[code].latches)
    scope.handle(exceptions.raised_at(error, faults.raises[code].place))
    scope.forget()


def _is_survived(run: Callable[[], object]) -> bool:
    """Whether any path gets to the end of `run`."""
    try:
        run()
    except Unreachable:
        return False
    except BaseException as error:
        if not exceptions.is_user_error(error):
            raise
        exceptions.defer(error)
        return False
    return True


class Catching(Statement):
    """The body of a `try` with handlers. `handlers` runs them, on an exception that it is given."""

    def __init__(
        self, kinds: Callable[[], object], handlers: Callable[[BaseException], None], *scope: Any
    ) -> None:
        super().__init__(*scope)
        self._kinds, self.handlers, self.is_done = kinds, handlers, False
        self.used.append(handlers)

    @property
    def kinds(self) -> failures.Kinds:
        """What the handlers name, which Python works out only when it needs to."""
        try:
            return loading.whole(self._kinds())  # type: ignore[no-any-return]
        except (NameError, AttributeError):  # The handlers raise that on any path that gets there.
            return BaseException

    def handle(self, error: BaseException) -> None:
        self.handlers(error)

    def __enter__(self) -> Catching:
        self.open(sys._getframe(1))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self.is_done = self.close(error)
        loops = self.trace.scope.axes
        if isinstance(error, Exception) and not self.is_done and loops:
            if id(error) not in self.trace.faults.raised:
                self.trace.decline(loops[-1], "its body handles an exception")
        return self.is_done

    def finish(self, otherwise: Callable[[], None]) -> None:
        """Run the `else` of the `try`, and then the handlers for the body's traced raises."""
        if self.is_done:
            return
        if not self.codes:
            return otherwise()
        return self.resume(_is_survived(otherwise))


class Cleaning(Statement):
    """The body of a `try` with a `finally`. Python itself runs `block` on the last path."""

    may_swallow = False

    def __init__(self, block: Callable[[], None], *scope: Any) -> None:
        super().__init__(*scope)
        self.block = block
        self.used.append(block)

    def handle(self, error: BaseException) -> None:
        self.block()
        super().handle(error)

    def __enter__(self) -> None:
        self.open(sys._getframe(1))

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self.close(error) and error is None:
            self.resume()


# Managers that only set something for the length of the body, whatever that raises.
_PASSIVE = contextlib.nullcontext, contextlib.redirect_stdout, contextlib.redirect_stderr
_PASSIVE_LIBRARIES = {"autojit", "jax", "jaxlib", "flax", "numpy", "warnings"}


class Managed(Statement):
    """A `with` statement's manager, called as any other code is, and blind to our signals."""

    def __init__(self, manager: object, *scope: Any) -> None:
        super().__init__(*scope)
        is_typed = uses.is_typed(manager)
        cls = protocol.python_type(manager) if is_typed else type(manager)
        if class_hooks.class_attribute(cls, "__enter__") is UNBOUND:
            name = repr(cls.__name__)
            raise TypeError(f"{name} object does not support the context manager protocol")
        if cls in policy.LOCKS and type(manager) is Known:
            current().host.locks.setdefault(id(manager.expr.value), manager.expr)
            manager = contextlib.nullcontext(True)  # The warm path holds it for the whole call.
        self.manager, self.kinds = manager, _seen_by(manager)
        exit_ = class_hooks.class_attribute(type(manager), "__exit__")
        self.is_users = is_foreign(manager) or callables.is_rewritten(exit_)
        self.used.append(manager)
        self.adopted: list[Statement] = []

    @property
    def awaits_closing(self) -> bool:
        """A file does not count: the tape flushes it, and closes it as the call ends."""
        manager: Any = self.manager
        may_be_file = is_foreign(manager) and (
            not uses.is_typed(manager) or issubclass(manager.python_type(), io.IOBase)
        )
        return not may_be_file and super().awaits_closing

    def _exit(self, error: BaseException | None, trail: TracebackType | None = None) -> object:
        if is_foreign(self.manager):  # If the trace is being abandoned, Python has not got here.
            return not self.trace.signal and uses.leave(self.manager, error)
        return class_hooks.special(self.manager, "__exit__", error and type(error), error, trail)

    def handle(self, error: BaseException) -> None:
        if self.is_users:
            again = functools.partial(Statement.handle, self, error)
            branches.branch(protocol.truth(self._exit(error, error.__traceback__)), None, again)

    def __enter__(self) -> object:
        scopes = current().faults.scopes
        enter = uses.method if is_foreign(self.manager) else class_hooks.special
        count, value = len(scopes), enter(self.manager, "__enter__")
        self.adopted = scopes[count:]
        for scope in self.adopted:
            scope.adopt(self)
        self.movable &= self.is_users or type(self.manager) is contextlib.suppress
        self.open(sys._getframe(1))
        return value

    def __exit__(self, _: object, error: BaseException | None, trail: TracebackType | None) -> bool:
        try:
            is_done = self.close(error)
        except Signal as signal:
            if type(signal) is not Unreachable:  # The manager may have changed a setting.
                self._exit(None)
            raise
        if is_done:
            return True
        if error is None and self.codes:
            self.resume(_is_survived(functools.partial(self._exit, None)))
            return False
        if type(error) is Unreachable and any(scope.codes for scope in self.adopted):
            return bool(self._exit(error))  # The generator may catch what every path raises.
        if self.trace.signal or isinstance(error, Signal):
            error = trail = None
        swallows = self._exit(error, trail)
        return error is not None and truth.decide(swallows)


def _seen_by(manager: object) -> Any:
    """The classes of exception that a manager's own `__exit__` may do something about."""
    cls = type(manager)
    if is_foreign(manager):
        return BaseException
    if cls is contextlib.suppress:
        return class_hooks.instance_attribute(manager, _private.SUPPRESSED)
    held = adapters.attributes(manager).values() if cls.__dictoffset__ else ()
    frame = next((each.gi_frame for each in held if type(each) is GeneratorType), None)
    if cls.__module__ != "contextlib" or frame is None:
        passive = cls in _PASSIVE or ownership.package(cls.__module__) in _PASSIVE_LIBRARIES
    else:  # The `try` statements in a generator of the user's speak for themselves.
        library = ownership.package(frame.f_globals["__name__"])
        passive = _rewrite.is_rewritten(frame.f_code) or library in _PASSIVE_LIBRARIES
    return () if passive else BaseException
