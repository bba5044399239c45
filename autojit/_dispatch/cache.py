"""The programs of one function, with what its traces have learnt and why each was compiled."""

import collections
import functools
import itertools
import logging
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax.extend import backend

from autojit._capture.arguments import Signature
from autojit._context.decorated import Options
from autojit._context.tapes import Outgrown, Surprise
from autojit._dispatch import recompile_reasons
from autojit._dispatch.program import Program
from autojit._dispatch.recompile_reasons import Cause
from autojit._objects import adapter_lookup
from autojit._report import tracebacks
from autojit._trace.context import one_at_a_time
from autojit._trace.notes import Notes

PROGRAMS = 512  # for each function; the least recently used goes first
SHARED = 256  # functions whose programs outlast their decoration
CAUSES = 100  # of past compilations, that `explain` can list
# A last batch, and a second size for evaluation with its own last batch, are three changes.
WARN_AFTER = 5  # compilations that one value has caused

logger = logging.getLogger("autojit")
clock = itertools.count(1)


class Cache:
    """One function's programs and notes. Only a thread with the tracing lock changes them."""

    def __init__(self) -> None:
        self.users = weakref.WeakSet[Any]()  # the decorations that share it
        self._empty()
        backend.register_backend_cache(self, "autojit")  # It is held weakly.

    def cache_clear(self) -> None:
        """Forget every program, note and warning. `jax.clear_caches` calls this by its name."""
        with one_at_a_time:
            self._empty()
            for user in self.users:
                user._forget()

    def _empty(self) -> None:
        self.programs: tuple[Program, ...] = ()  # the newest first
        self.notes, self.count = Notes(), 0
        self.causes: collections.deque[str] = collections.deque(maxlen=CAUSES)
        self._blamed = collections.Counter[str | None]()
        self._warned: set[str] = set()
        self._surprise: Cause | None = None  # of the next compilation

    def find(
        self, fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Program | Cause:
        """The program for this call, or what is wrong with the one that comes closest."""
        closest = None
        for program in sorted(self.programs, key=lambda program: -program.used):
            objection = program.objection(fn, args, kwargs)
            if objection is None:
                return program
            if closest is None or objection.passed > closest.passed:
                closest = objection
        if closest is None:
            return recompile_reasons.OUTER_TRACE if self.count else recompile_reasons.FIRST
        return closest.cause()

    def add(self, program: Program) -> None:
        """Keep a program, in place of the least recently used if the cache is full."""
        program.used, kept = next(clock), self.programs
        if len(kept) >= PROGRAMS:
            oldest = min(kept, key=lambda program: program.used)
            kept = tuple(other for other in kept if other is not oldest)
        self.programs = (program, *kept)

    def learn(self, surprise: Surprise | Outgrown) -> None:
        """Note a result's new type or a size's new room, and drop the programs that may lack it."""
        surprise.learn(self.notes)
        self.programs = tuple(program for program in self.programs if not program.may_rerun)
        self._surprise = Cause(str(surprise), str(surprise).rstrip("."), "Keep its type the same.")

    def notes_for_a_trace(self) -> Notes:
        """The notes. Unless the call is starting again, its containers get a try on the device."""
        if self._surprise is None:
            self.notes.for_host -= self.notes.last_resorts
        return self.notes

    def record(self, name: str, cause: Cause, warnings: Sequence[str], compiles: bool) -> None:
        """Log one trace, and give each warning once. It `compiles` unless XLA has its program."""
        self.count, cause, self._surprise = self.count + 1, self._surprise or cause, None
        self.causes.append(cause.text if compiles else f"{cause.text} (only traced)")
        logger.info("%s %s: %s", "Compiling" if compiles else "Tracing", name, cause.text)
        for message in warnings:
            self._warn(message.partition("\n")[2] or message, message)  # once for each place
        self._blamed[cause.subject] += cause.subject is not None
        if self._blamed[cause.subject] >= WARN_AFTER:
            done = "compiled" if compiles else "been traced"
            said = f"`{name}` has {done} {self.count} times, this time because {cause.text}."
            self._warn("recompiles", f"{said} {cause.cure}")

    def _warn(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            tracebacks.warn(message)


def shared(fn: Callable[..., object], options: Options) -> Cache:
    """The cache for the code that `fn` runs.

    Decorating the same code again, as a fresh lambda or bound method, then finds its programs.
    """
    inner = adapter_lookup.innermost_function(fn)
    code = getattr(inner, "__code__", None)
    # An id that is used again does no harm, because the guards tell functions apart.
    identity = id(code or (type(inner) if adapter_lookup.adapter_of(inner) else inner))
    return _shared(identity, code, Signature.of(fn), options)


@functools.lru_cache(maxsize=SHARED)
def _shared(
    identity: int, code: types.CodeType | None, signature: Signature, options: Options
) -> Cache:
    return Cache()
