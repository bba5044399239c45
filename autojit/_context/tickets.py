"""How a callback finds the call that it belongs to: the program is given a ticket's number."""

import contextvars
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from autojit._context import tapes
from autojit._report.errors import AutojitError

PATIENCE = 0.5  # seconds that a program has to end by itself, once a callback has raised

_open: "weakref.WeakValueDictionary[int, Ticket]" = weakref.WeakValueDictionary()
running: "contextvars.ContextVar[Ticket]" = contextvars.ContextVar("ticket")  # during a callback
_numbers = itertools.count()


class _Aborted(Exception):
    """Raised from a callback, which is the only way to stop a program from outside."""


class Ticket:
    """The host values that one call's callbacks need, and the exception that ends them."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values, self.awaited = values, True
        self.errors: list[BaseException] = []
        self.audits: Sequence[Callable[..., None]] = ()
        self.scratch: dict[Any, Any] = {}  # what one callback leaves for the next
        self.thread = threading.get_ident()  # JAX runs callbacks in any.
        self.later: list[Callable[[], object]] = []  # for that thread, once the program has ended
        self._context = contextvars.copy_context()
        self._deadline: float | None = None

    def run(self, job: Callable[..., object], *args: object) -> Any:
        """The result of one job, or None once any has raised. The caller gets that exception."""
        try:
            return None if self.errors else self._context.copy().run(self._run, job, args)
        except BaseException as error:  # JAX would turn it into an error of its own.
            if not self.awaited:
                raise error.otherwise if isinstance(error, tapes.Surprise) else error from None
            self.errors.append(error)
            return None

    def _run(self, job: Callable[..., object], args: Sequence[object]) -> object:
        running.set(self)
        return job(self, *args)

    def abort_if_overdue(self) -> None:
        """Fail the program if it has run on for long after an error. It may never end otherwise."""
        if self.errors:
            self._deadline = self._deadline or time.monotonic() + PATIENCE
            if time.monotonic() > self._deadline:
                raise _Aborted(f"autojit ends the program after {self.errors[-1]!r}")

    def keep(self) -> None:
        """A callback that does nothing. The ticket is open while a program holds it."""


class _Closed(Ticket):
    """The ticket of a call that has ended."""

    def run(self, job: Callable[..., object], *args: object) -> None:
        """Do nothing: a backward pass is repeating a call whose effects have happened."""


ALWAYS = -1  # for a derivative rule, which belongs to no one call
_open[ALWAYS] = _always = Ticket(())
_always.awaited = False


def find(number: int) -> Ticket:
    """The ticket with this number, or one that runs no effect if its call is over."""
    return _open.get(number) or _Closed(())


def is_eager() -> bool:
    """Whether no JAX transformation is in progress."""
    now = core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(now == core.get_opaque_trace_state())


def call(
    awaited: Callable[[Callable[..., Any], list[Any], Ticket], Any],
    program: Callable[..., Any],
    inputs: list[Any],
    at: int,
    values: Sequence[Any],
    audits: Sequence[Callable[..., None]],
) -> Any:
    """Run `program` with a new ticket as input `at`. Its effects come before the caller's next.

    Each of the `audits` raises if the host has changed what the program, or a second run, reads.
    """
    inputs[at] = number = 1 + next(_numbers) % (2**31 - 1)
    ticket = _open[number] = Ticket(values)
    ticket.audits = audits
    try:
        with jax.transfer_guard_host_to_device("allow"):  # The number, and JAX's own token.
            results = awaited(program, inputs, ticket)
        failures, ticket.errors = ticket.errors, []
        for job in ticket.later:
            ticket.run(lambda _, job=job: job())
    finally:
        ticket.awaited = False
    if errors := ticket.errors or failures:
        if isinstance(error := errors.pop(), tapes.Surprise):
            objections = (tapes.outcome(audit, (), {"again": True}).error for audit in audits)
            if objection := next(filter(None, objections), None):
                error = objection if isinstance(error.otherwise, AutojitError) else error.otherwise
        raise error
    if not is_eager():  # An outer program may run this one at any later time.
        jax.debug.callback(ticket.keep)
    return results
