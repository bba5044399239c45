"""The programs of one function, with what its traces have learnt and why each was compiled."""

import collections
import functools
import logging
import threading
import warnings
from typing import Any

import jax

from autojit._capture.capture import Capture
from autojit._dispatch.program import Program
from autojit._report.errors import AutojitWarning
from autojit._state import host
from autojit._state.exprs import Expr, Guard, upstream
from autojit._state.trace import Notes, is_array

PROGRAMS = 512  # for each function; the least recently used goes first
_WARN_AFTER = 8  # compilations
logger = logging.getLogger("autojit")


def describe(value: Any) -> str:
    if (
        is_array(value)
        or isinstance(value, jax.ShapeDtypeStruct)
        or host.is_numpy(value)
        and value.ndim
    ):
        weak = "weak " * bool(getattr(value, "weak_type", False))
        return f"{weak}{value.dtype}[{','.join(map(str, value.shape))}]"
    if value is None or host.is_host(value) or isinstance(value, range | slice):
        return f"{value!r:.60}"
    if type(value) is dict:
        return f"a dict with the keys {[key for key in value if type(key) in (str, int)]!r:.60}"
    if type(value) in (list, tuple, set, collections.deque):
        return f"a {type(value).__name__} of {len(value)}"
    named = callable(value) and isinstance(getattr(value, "__qualname__", None), str)
    return str(value.__qualname__) if named else f"a {type(value).__name__}"


def _guarded(captured: Capture) -> dict[str, list[Any]]:
    """What the guards require, by the name that the user knows the value by."""
    found: dict[str, list[Any]] = collections.defaultdict(list)
    for step in captured.trace.steps:
        if type(step) is Guard:
            wanted = [
                a if host.is_host(a) or isinstance(a, list | jax.core.ShapedArray) else id(a)
                for a in step.args
                if type(a) is not Expr
            ]
            paths = (
                [step.subject]
                if step.subject.label
                else [a for e in upstream([step.subject], lambda e: not e.label) for a in e.args]
            )
            for path in (path for path in paths if type(path) is Expr and path.label):
                found[path.label] = found[path.label] or [describe(path.value)]
                found[path.label].append(hash((step.template, repr(wanted))))
    return found


class Cache:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # held while compiling, so that threads do not repeat it
        self.clear()

    def clear(self) -> None:
        self.programs: tuple[Program, ...] = ()  # the most recently used first
        self.notes, self.count = Notes(), 0
        self.causes: collections.deque[str] = collections.deque(maxlen=100)
        self.warned: set[str] = set()
        self._guarded: dict[str, list[Any]] = {}

    def use(self, program: Program) -> None:
        with _ordering:
            others = (other for other in self.programs if other is not program)
            self.programs = (program, *others)[:PROGRAMS]

    def record(self, captured: Capture, name: str) -> None:
        before, now = self._guarded, _guarded(captured)
        changed = [label for label in now if label in before and before[label] != now[label]]
        changed.sort(key=lambda label: before[label][0] == now[label][0])
        cause = (
            "first call"
            if not self.count
            else "JAX's settings, or which objects are shared, changed"
        )
        for label in changed[:1]:
            old, new = before[label][0], now[label][0]
            cause = f"`{label}` went from {old} to {new}" if old != new else f"`{label}` changed"
        self._guarded, self.count = now, self.count + 1
        self.causes.append(cause)
        logger.info("Compiling %s: %s", name, cause)
        messages = {message: message for message in captured.warnings}
        if self.count >= _WARN_AFTER:
            shapes = "[" in cause.partition(" went from ")[2]
            cure = (
                "Pad it to a few fixed shapes."
                if shapes
                else "Keep it fixed, or use it only in arithmetic with arrays; if it sets a loop's length or a branch, annotate it `Traced`."
            )
            messages["recompiles"] = (
                f"`{name}` has compiled {self.count} times, most lately because {cause}. {cure}"
            )
        for key, message in messages.items():
            key = key.rpartition("operations")[2]
            if key not in self.warned:
                self.warned.add(key)
                warnings.warn(message, AutojitWarning, stacklevel=5)


_ordering = threading.Lock()


@functools.lru_cache(maxsize=256)
def shared(key: Any) -> Cache:
    """Decorating the same code again, as a fresh lambda or bound method, finds its programs."""
    return Cache()
