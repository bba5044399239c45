"""One attempt to trace one call: all that it has read, and where in the program it is."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import jax
from jax.extend import core

from autojit import _private
from autojit._context import ownership, tickets
from autojit._context.decorated import Options, tracing
from autojit._context.signals import Decline, Refuse, Restart, Signal
from autojit._ir import jaxprs
from autojit._private import flax
from autojit._report.errors import Place, refusal
from autojit._trace import parts
from autojit._trace.exprs import Expr, Guard
from autojit._trace.notes import BY_ORDER, Notes
from autojit._trace.parts import Faults, Lists
from autojit._trace.sentinels import UNBOUND

T = TypeVar("T")


class Trace:
    """One attempt to trace one call: its parts, and the ways to guard, refuse or start again."""

    def __init__(self, notes: Notes, options: Options, own_package: str) -> None:
        self.notes, self.own_package = notes, own_package
        self.home: Place | None = None  # where the decorated function is defined
        self.detached = False  # whether it is for a derivative rule, and so can take no inputs
        self.outer = parts.Outer(
            tickets.is_eager(),
            _private.is_staged(),
            _private.results_are_concrete(),
            _private.settings(),
            flax.linen_parent(),
            _private.numpyro_handlers(),
        )
        self.jax_trace: Any = None  # JAX's trace that takes the program's inputs
        self.reads, self.objects, self.lists = parts.Reads(), parts.Objects(), Lists()
        self.flow, self.faults, self.sizes = parts.Flow(), Faults(), parts.Sizes()
        self.host, self.exposure, self.numpy = parts.HostCalls(), parts.Exposure(), parts.NumPy()
        self.scope = parts.Scope(options, parts.Symbols())
        self.prelude: dict[str, Callable[..., Any]] = {}  # the prelude's functions loaded so far
        self.signal: Signal | None = None  # the latest, in case something swallows it
        self._is_users: dict[object, bool] = {}  # by class or by module

    def begin(self) -> None:
        """Note that JAX is now tracing the program."""
        with core.take_current_trace() as self.jax_trace:
            pass
        self.scope = self.scope._replace(stamps=(core.get_opaque_trace_state(),))

    def inside(self, **changes: Any) -> contextlib.ExitStack:
        """Enter a scope that differs from the current one in the given fields, for a `with`.

        It is no generator, which would assign to the traceback of an exception that may be frozen.
        """
        leaving = contextlib.ExitStack()
        leaving.callback(setattr, self, "scope", self.scope)
        self.scope = self.scope._replace(**changes)
        return leaving

    def assume(self, test: object, holds: bool, *masks: Expr) -> None:
        """Add a condition to the rest of this scope. `masks` are what the host knows from it."""
        conditions = *self.scope.conditions, (test, holds)
        self.scope = self.scope._replace(conditions=conditions, masks=(*self.scope.masks, *masks))

    def guard(self, template: str, subject: Expr, *args: object) -> None:
        """Require `template`, whose first field is `subject`, of every call of this program."""
        self.reads.steps.append(Guard(template, (subject, *args), subject))

    def rely_on(self, read: Callable[[], object], value: T, label: str = "") -> T:
        """Require that `read()` give `value` as each call begins, and return that."""
        if self.reads.is_first(read):
            self.guard("{0} == {1}", Expr("{0}()", (read,), value, label), value)
        return value

    @contextlib.contextmanager
    def at_top(self) -> Iterator[None]:
        """Stage operations outside every branch and loop, so that all of those can use them."""
        with core.set_current_trace(self.jax_trace), _private.staged():
            yield

    def input(self, expr: Expr, aval: jax.core.ShapedArray) -> Any:
        """The tracer by which the value of `expr` enters the program."""
        if self.detached:
            self.refuse("hidden-state", "A derivative rule reads a number that the call changes.")
        if expr not in self.reads.inputs:
            with self.at_top():
                tracer = jaxprs.new_input(len(self.reads.inputs), aval)
            self.reads.inputs[expr], self.reads.sources[id(tracer)] = tracer, expr
        return self.reads.inputs[expr]

    def is_innermost(self) -> bool:
        """Whether no trace of JAX's, such as that of a `grad`, has begun inside this region."""
        return bool(core.get_opaque_trace_state() == self.scope.stamps[-1])

    def is_users(self, thing: Any) -> bool:
        """Whether a class, or the module that defines `thing`, is the user's.

        So is a class that a library derives from one of the user's, as `nn.remat` does.
        """
        key = thing if issubclass(type(thing), type) else ownership.module_of(thing)
        if key not in self._is_users:
            own = ownership.is_users(ownership.module_of(thing), self.own_package)
            self._is_users[key] = own or (key is thing and any(map(self.is_users, key.__bases__)))
        return self._is_users[key]

    def abandon(self, signal: Signal) -> NoReturn:
        """Raise `signal`, and remember it in case something swallows it."""
        self.signal = signal
        raise signal

    def refuse(self, kind: str, what: str, place: Place | None = None) -> NoReturn:
        """Abandon the trace with the error that `REFUSALS` lists under `kind`."""
        if BY_ORDER in self.notes.needs and kind in ("sides-differ", "needs-a-value"):
            what += " The order of a dict's keys depends on an array here. Sort them first."
        self.abandon(
            Refuse(refusal(kind, what + self._hint(), place or ownership.here() or self.home))
        )

    def _hint(self) -> str:
        """How to trust the installed package whose line is being traced, if it is in one."""
        frame = next(ownership.user_frames(), None)
        top = frame and ownership.package(frame.f_globals.get("__name__"))
        if (
            not frame
            or top == self.own_package
            or not ownership.is_installed(frame.f_code.co_filename)
        ):
            return ""
        return f" To run this package as under `jax.jit`, call `autojit.skip({top})`."

    def decline(self, loop: object, reason: str) -> NoReturn:
        """Abandon the attempt to compile `loop` on its present rung."""
        self.abandon(Decline(loop, reason))

    def is_eager(self) -> bool:
        """Whether no JAX transformation is around the call. The program is then for such calls."""
        return self.rely_on(tickets.is_eager, self.outer.eager, "the transformation")

    def is_staged(self) -> bool:
        """Whether an outer program will run this one. The program is then for such calls."""
        return self.rely_on(_private.is_staged, self.outer.staged, "the transformation")

    def restart(self) -> NoReturn:
        """Abandon the trace, so that another starts with the notes as they are now."""
        self.abandon(Restart())

    def learn(self, note: set[Any], fact: object) -> None:
        """Start again knowing `fact`, unless that was tried."""
        if fact not in note:
            note.add(fact)
            self.restart()

    def unroll(self, site: object, reason: str) -> None:
        """Start again with the loop at `site` run as Python, unless that was tried."""
        if site is not None and site not in self.notes.unrolled:
            self.notes.unrolled[site] = reason
            self.restart()

    def check(self) -> None:
        """Raise the latest signal again, if something has swallowed it."""
        if self.signal is not None:
            raise self.signal


one_at_a_time = threading.RLock()  # Hooks are on classes, which all threads share.


@contextlib.contextmanager
def running(trace: Trace) -> Iterator[Trace]:
    """Make `trace` this thread's, and leave every class as it was, whatever happens."""
    with one_at_a_time:
        limit, outer = sys.getrecursionlimit(), active()
        try:
            sys.setrecursionlimit(limit + 4000)  # One frame of the user's can take ten of ours.
            tracing[threading.get_ident()] = trace
            if outer:
                trace.objects.classes, trace.objects.hooks = (
                    outer.objects.classes,
                    outer.objects.hooks,
                )
            yield trace
        finally:
            if outer:
                tracing[threading.get_ident()] = outer
            else:
                tracing.pop(threading.get_ident(), None)
                _unhook(trace.objects.hooks)
            sys.setrecursionlimit(limit)


def _unhook(hooks: list[tuple[type, str, Any]]) -> None:
    while hooks:
        cls, name, original = hooks[-1]
        if original is not UNBOUND:
            type.__setattr__(cls, name, original)
        elif name in vars(cls):
            type.__delattr__(cls, name)
        hooks.pop()


@contextlib.contextmanager
def detached(caller: object) -> Iterator[Trace]:
    """A trace for a derivative rule, which JAX may call at any time. It takes no inputs."""
    trace = Trace(Notes(), Options(), "")
    trace.begin()
    trace.detached = True
    try:
        with running(trace), trace.inside(caller=caller, stamps=(None,)):
            yield trace
    except Refuse as signal:
        raise signal.error from None


@contextlib.contextmanager
def unshadowed() -> Iterator[None]:
    """Run code on the real objects and classes, as a guard will run it at each later call.

    It may wait for a thread that has to trace, so the lock is let go meanwhile.
    """
    trace, depth = tracing.pop(threading.get_ident()), 0
    hooks = [(cls, name, vars(cls)[name]) for cls, name, _ in trace.objects.hooks]
    _unhook([*trace.objects.hooks])
    try:
        with contextlib.suppress(RuntimeError):
            while True:
                one_at_a_time.release()
                depth += 1
        yield
    finally:
        for _ in range(depth):
            one_at_a_time.acquire()
        for cls, name, hook in hooks:
            type.__setattr__(cls, name, hook)
        tracing[threading.get_ident()] = trace


def active() -> Trace | None:
    """This thread's trace, or None."""
    return tracing.get(threading.get_ident())


def current() -> Trace:
    """This thread's trace. With none, the caller holds a leaked value, and is refused."""
    trace: Trace | None = tracing.get(threading.get_ident())
    if trace is None:
        raise refusal("cannot-leave", "A value of a finished trace was used.", None)
    return trace
