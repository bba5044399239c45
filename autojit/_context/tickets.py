"""How a callback finds the call that it belongs to: the program is given a ticket's number."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

_open: dict[int, "Ticket"] = {}
_numbers = itertools.count(1)


class Ticket:
    """The host values that one call's effects need, and the first exception that one raised."""

    def __init__(self, values: Sequence[Any], awaited: bool) -> None:
        self.values, self.awaited = values, awaited
        self.error: BaseException | None = None

    def run(self, effect: Callable[..., None], *args: Any) -> None:
        try:
            if self.error is None:
                effect(self.values, *args)
        except Exception as error:
            if not self.awaited:
                raise
            self.error = error


_open[0] = Ticket((), awaited=False)


def find(number: int) -> Ticket:
    return _open[number]


def _is_eager() -> bool:
    now = core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(now == core.get_opaque_trace_state())


def call(program: Callable[[int], Any], values: Sequence[Any]) -> Any:
    """Run `program(number)`, and wait for its effects so that they come before the caller's."""
    eager, number = _is_eager(), next(_numbers) % 2**31 or 1
    if not eager and not values:
        return program(0)
    ticket = _open[number] = Ticket(values, eager)
    if not eager:  # An outer program may run at any later time, so its ticket stays open.
        return program(number)
    try:
        results = program(number)
    finally:
        jax.effects_barrier()  # type: ignore[no-untyped-call]
        del _open[number]
    if ticket.error:
        raise ticket.error
    return results
