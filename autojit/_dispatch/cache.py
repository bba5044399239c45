"""The programs of one function, with what its traces have learnt and why each was compiled."""

import collections
import functools
import itertools
import logging
import weakref
from collections.abc import Sequence
from typing import Any

from autojit._capture.arguments import Signature
from autojit._context.decorated import Options
from autojit._dispatch import causes
from autojit._dispatch.causes import Cause
from autojit._dispatch.program import Program
from autojit._report import tracebacks
from autojit._state import families
from autojit._state.trace import Notes

PROGRAMS = 512  # for each function; the least recently used goes first
SHARED = 256  # functions whose programs outlast their decoration
CAUSES = 100  # of past compilations, that `explain` can list
# A last batch, and a second size for evaluation with its own last batch, are three changes.
WARN_AFTER = 5  # compilations that one value has caused

logger = logging.getLogger("autojit")
clock = itertools.count(1)


class Cache:
    """Only a thread that holds the tracing lock changes it."""

    def __init__(self) -> None:
        self.users = weakref.WeakSet[Any]()  # the decorations that share it
        self.clear()

    def clear(self) -> None:
        self.programs: tuple[Program, ...] = ()  # the newest first
        self.notes, self.count = Notes(), 0
        self.causes: collections.deque[str] = collections.deque(maxlen=CAUSES)
        self._blamed = collections.Counter[str]()
        self._warned: set[str] = set()

    def find(self, fn: Any, args: Any, kwargs: Any) -> Program | Cause:
        """The program for this call, or what is wrong with the one that comes closest."""
        closest = None
        for program in sorted(self.programs, key=lambda program: -program.used):
            objection = program.objection(fn, args, kwargs)
            if objection is None:
                return program
            if closest is None or objection.passed > closest.passed:
                closest = objection
        if closest is None:
            return causes.OUTER_TRACE if self.count else causes.FIRST
        return closest.cause()

    def add(self, program: Program) -> None:
        program.used, kept = next(clock), self.programs
        if len(kept) >= PROGRAMS:
            oldest = min(kept, key=lambda program: program.used)
            kept = tuple(other for other in kept if other is not oldest)
        self.programs = (program, *kept)

    def record(self, name: str, cause: Cause, warnings: Sequence[str]) -> None:
        """Log one compilation, and give each warning once."""
        self.count += 1
        self.causes.append(cause.text)
        logger.info("Compiling %s: %s", name, cause.text)
        for message in warnings:
            self._warn(message.partition("\n")[2] or message, message)  # once for each place
        self._blamed[cause.subject] += cause is not causes.FIRST
        if self._blamed[cause.subject] >= WARN_AFTER:
            said = f"`{name}` has compiled {self.count} times, this time because {cause.text}."
            self._warn("recompiles", f"{said} {cause.cure}")

    def _warn(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            tracebacks.warn(message)


def shared(fn: Any, options: Options) -> Cache:
    """Decorating the same code again, as a fresh lambda or bound method, finds its programs."""
    inner = families.innermost_function(fn)
    code = getattr(inner, "__code__", None)
    # An id that is used again does no harm, because the guards tell functions apart.
    identity = id(code or (type(inner) if families.kind_of(inner) else inner))
    return _shared(identity, code, Signature.of(fn), options)


@functools.lru_cache(maxsize=SHARED)
def _shared(identity: int, code: Any, signature: Signature, options: Options) -> Cache:
    return Cache()
