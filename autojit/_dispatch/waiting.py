"""Wait for a program that calls the host, and end it on Ctrl-C."""

import contextlib
import gc
import re
import signal
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax

from autojit import _private
from autojit._context.tickets import Ticket, running
from autojit._report.errors import refusal


@contextlib.contextmanager
def _noting_ctrl_c(ticket: Ticket) -> Iterator[None]:
    """Have Ctrl-C fail the ticket too. Python drops one that comes while it collects garbage."""

    def interrupt(_: int, frame: types.FrameType | None) -> None:
        error, hooks = KeyboardInterrupt(), [getattr(fn, "__code__", fn) for fn in gc.callbacks]
        # The user's function on the host may catch it.
        if running.get(None) is not ticket or (frame and frame.f_code in hooks):
            ticket.errors.append(error)
        raise error

    is_main = threading.current_thread() is threading.main_thread()
    is_usual = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_usual:
            signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        if is_usual and signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _wait(ticket: Ticket) -> None:
    """Wait for the program's end, which an interrupt of the waiting brings on."""
    try:
        jax.effects_barrier()
    except KeyboardInterrupt as error:
        ticket.errors.append(error)
        jax.effects_barrier()


def awaited(program: Callable[..., Any], inputs: list[Any], ticket: Ticket) -> Any:
    """The program's results, or None if it was cut short for an error that the ticket has."""
    try:
        with _noting_ctrl_c(ticket):
            try:
                return program(*inputs)
            except KeyboardInterrupt as error:
                ticket.errors.append(error)
            finally:
                _wait(ticket)
    except Exception as error:  # JAX has several types for a callback's failure.
        if "KeyboardInterrupt" in str(error):  # It came while JAX's own part of a callback ran.
            ticket.errors.append(KeyboardInterrupt())
        if not ticket.errors and re.search("`vmap` ordered IO|IO effect.* in vmap", str(error)):
            what = "The call is under `vmap`, and uses a result of the host's."
            raise refusal("hidden-state", what, None) from error
        if not ticket.errors:
            raise
        _private.forget_failed_effects()
    return None
