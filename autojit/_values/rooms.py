"""Room for a size that has no useful bound. It is a guess, and grows if a call runs out of it."""

from __future__ import annotations

from typing import Any

from autojit import _private
from autojit._context import ownership
from autojit._context.tapes import Outgrown
from autojit._ir import costs
from autojit._report.errors import AutojitError, refusal
from autojit._trace.context import current
from autojit._trace.notes import RUNS_ONCE
from autojit._values import failures, protocol, sizes
from autojit._values.numbers import Number


def can_grow() -> bool:
    """Whether a call that runs out of room can be run again. The program is guarded for that."""
    trace = current()
    if trace.detached or trace.faults.all_exit or RUNS_ONCE in trace.notes.needs:
        return False
    return results_are_concrete()


def results_are_concrete() -> bool:
    """Whether the host can see what the program gives, for which the program is then guarded."""
    seen = current().outer.results_are_concrete
    return current().rely_on(_private.results_are_concrete, seen, "the transformation")


def has_overflowed(site: object) -> bool:
    """Whether a call has run out of the room at `site`, or has met the rare case there."""
    return hash(site) in current().notes.rooms


def room(site: object, first: int) -> int:
    """The room to give the size at `site`: `first`, unless that has proved too little."""
    return max(first, current().notes.rooms.get(hash(site), 0))


def require(test: Any, site: object, given: int, most: int, what: str) -> None:
    """Where the array `test` is true, have the call run again with more than the `given` room.

    Past `most`, or if the call cannot be run again, it is refused. `what` has run out of room.
    """
    said = f"{what} has outgrown its room of {given:,}."
    if given >= most:
        return failures.fail_if(test, refusal("limit", said, ownership.here()))
    said += " Room grows only in a call that can be run again."
    return rule_out(
        test, site, refusal("limit", said, ownership.here()), min(given * costs.ROOM_GROWTH, most)
    )


def require_for(count: sizes.Count, site: object, given: int, what: str) -> None:
    """`require`, where `count` items have to fit in the `given` room."""
    is_over = protocol.operate("Gt", count, given)
    if type(is_over) is Number:
        require(is_over.tracer, site, given, costs.GROWN_ITEMS, what)
    else:
        sizes.forbid(is_over, refusal("limit", f"{what} has outgrown its room.", ownership.here()))


def rule_out(test: Any, site: object, otherwise: AutojitError, room: int = 0) -> None:
    """Leave a rare case out of the program. A call that meets it is traced and run again."""
    failures.fail_if(test, for_rare_case(site, otherwise, room))


def may_rule_out(site: object) -> bool:
    """Whether no call has met the rare case at `site`, and one that does could be run again."""
    return not has_overflowed(site) and can_grow()


def retrace_if(test: Any, site: object, why: str) -> None:
    """As `rule_out`, for a case that `may_rule_out` has allowed."""
    rule_out(test, site, refusal("limit", why, ownership.here()))


def for_rare_case(site: object, otherwise: AutojitError, room: int = 0) -> AutojitError:
    """The error that has a call traced and run again, or `otherwise` if that cannot be done."""
    if not can_grow():
        return otherwise
    error, current().sizes.may_grow = Outgrown(str(otherwise).partition(".")[0] + "."), True
    error.site, error.room, error.place = hash(site), room, ownership.here()
    return error
