"""How a callback finds the call that it belongs to: the program is given a ticket's number."""

import contextvars
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

_open: "weakref.WeakValueDictionary[int, Ticket]" = weakref.WeakValueDictionary()
running: "contextvars.ContextVar[Ticket]" = contextvars.ContextVar("ticket")  # during an effect
_numbers = itertools.count(1)


class Ticket:
    """The host values that one call's effects need, and the first exception that one raised."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values, self.awaited = values, True
        self.errors: list[BaseException] = []
        self.scratch: dict[Any, Any] = {}  # what one effect leaves for the next

    def run(self, effect: Callable[..., None], *args: Any) -> None:
        token = running.set(self)
        try:
            if not self.errors:
                effect(self.values, *args)
        except BaseException as error:  # JAX would turn it into an error of its own.
            if not self.awaited:
                raise
            self.errors.append(error)
        finally:
            running.reset(token)

    def keep(self) -> None:
        """A callback that does nothing. The ticket is open while a program holds it."""


class _Closed(Ticket):
    def run(self, effect: Callable[..., None], *args: Any) -> None:
        """A backward pass is repeating the work of a call whose effects have happened."""


ALWAYS = -1  # for a derivative rule, which belongs to no one call
_open[ALWAYS] = _always = Ticket(())
_always.awaited = False


def find(number: int) -> Ticket:
    return _open.get(number) or _Closed(())


def is_eager() -> bool:
    """Whether no JAX transformation is in progress."""
    now = core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(now == core.get_opaque_trace_state())


def _awaited(program: Callable[..., Any], inputs: list[Any]) -> Any:
    try:
        return program(*inputs)
    finally:
        jax.effects_barrier()


def call(program: Callable[..., Any], inputs: list[Any], at: int, values: Sequence[Any]) -> Any:
    """Run `program` with a new ticket as input `at`. Its effects come before the caller's next."""
    inputs[at] = number = next(_numbers) % 2**31
    ticket = _open[number] = Ticket(values)
    try:
        results = _awaited(program, inputs)
    except jax.errors.JaxRuntimeError as error:
        if "KeyboardInterrupt" not in str(error):
            raise
        raise KeyboardInterrupt from None  # It came while JAX's own part of a callback ran.
    finally:
        ticket.awaited = False
    if ticket.errors:
        raise ticket.errors.pop()
    if not is_eager():  # An outer program may run this one at any later time.
        jax.debug.callback(ticket.keep)
    return results
