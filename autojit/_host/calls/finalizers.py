"""Refuse a call in which a finalizer would run too late, as a temporary file's would.

Python finalizes an object as soon as the code drops it, but the tape keeps each host result until
the call ends. The trace finds which results are dropped before a later host call, and each run
finds whether such a result has a finalizer.
"""

from __future__ import annotations

import dataclasses
import io
import weakref

from autojit._context import buffers
from autojit._context.signals import Refuse
from autojit._context.tapes import Outcome
from autojit._objects import adapter_lookup, snapshots
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace.context import current
from autojit._values.foreign import Known, is_foreign

# Code that calls one of these does not rely on a finalizer.
_ENDINGS = "__enter__", "close", "cleanup", "wait", "communicate"


@dataclasses.dataclass(eq=False)
class Lifetime:
    """What a program knows of how long Python would keep the result of one host call."""

    name: str  # of that call
    place: Place | None
    depth: int  # of the regions around it
    ends_early: bool = False  # before a host call that could tell
    is_finalized: bool = False  # whether the result that the trace was given has a finalizer

    def refusal(self) -> AutojitError:
        """The error for a result whose finalizer would be late."""
        what = f"What `{self.name}` gives has a finalizer, and is dropped before a later host call."
        return refusal("late-finalizer", what, self.place)

    def end_early(self) -> None:
        """Note that Python would have dropped the result, and refuse if that is known to matter."""
        self.ends_early = True
        if self.is_finalized:
            current().abandon(Refuse(self.refusal()))

    def vetted(self, found: Outcome) -> Outcome:
        """An outcome, or a refusal if its finalizer would be late."""
        return Outcome(error=self.refusal()) if self.ends_early and found.is_finalized else found


def _has_own(value: object) -> bool:
    """Whether an object has a finalizer in Python. The tape sees to a file's."""
    is_own = adapter_lookup.has_finalizer(type(value)) and not isinstance(value, io.IOBase)
    return is_own or type(value) is weakref.finalize


def has_one(value: object) -> bool:
    """Whether an object, or one of its attributes, has a finalizer."""
    has_dict = type(value).__dictoffset__ and not issubclass(type(value), type)
    parts = object.__getattribute__(value, "__dict__").values() if has_dict else ()
    return any(map(_has_own, (value, *parts)))


def is_due(found: Outcome) -> bool:
    """Whether dropping a result that the host has just given would run a finalizer."""
    return has_one(found.value) and buffers.is_only_holder(found, 0)


def note(result: object, lifetime: Lifetime) -> None:
    """Follow a host call's result until the code drops it, unless it is known to be harmless."""
    if is_foreign(result) and (type(result) is not Known or has_one(result.expr.value)):
        current().exposure.mortal[id(result)] = result, lifetime


def note_method(owner: object, name: str) -> None:
    """Stop following an object that the code ends by itself, on every path."""
    trace = current()
    _, lifetime = trace.exposure.mortal.get(id(owner), (None, None))
    if lifetime and name in _ENDINGS and len(trace.scope.snapshots) <= lifetime.depth:
        del trace.exposure.mortal[id(owner)]


def before_a_call(given: list[object]) -> None:
    """Find the results that the code has dropped, as it makes a host call with these values."""
    mortal = current().exposure.mortal
    if mortal:
        (held := snapshots.in_reach()).add([(value, "") for value in given])
        slots = {id(value) for saved in held.saved.values() for value in saved.items.values()}
        for key in mortal.keys() - held.saved.keys() - slots:
            mortal.pop(key)[1].end_early()
