"""One attempt to trace one call: all that it has read, and where in the program it is."""

from __future__ import annotations

import contextlib
import copy
import math
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend import core

from autojit import _private
from autojit._context import ownership, tickets
from autojit._context.decorated import Options, tracing
from autojit._context.signals import Decline, Refuse, Restart, Signal
from autojit._ir import jaxprs
from autojit._report.errors import Place, refusal
from autojit._state.exprs import Expr, Guard


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.name}>"


UNBOUND: Any = Marker("unbound")  # in a slot that holds nothing
VOID: Any = Marker("void")  # in a slot that nothing on this path will read
BY_IDENTITY = "a merged copy would not do for a container that an array chose"
BY_ORDER = "a traced test chooses between dicts whose keys are in different orders"
ON_HOST = "float32 NumPy arithmetic is left to the host"
_INDEX = re.compile(r"(?<=\[)\d+(?=\])")


class Notes:
    """What earlier traces of a function have learnt."""

    def __init__(self) -> None:
        # By path
        self.numbers: dict[str, Any] = {}  # the first value of each
        self.changing: set[str] = set()  # numbers that change, with no index in their paths
        self.arrays: dict[str, int] = {}  # the id of each that a refused trace may have needed
        self.keyed: set[str] = set()  # containers that are read after a blind store
        # By site
        self.calls: dict[Any, int] = {}  # the mode that each library call needs
        self.float_sums: set[Any] = set()  # calls of `sum` on Python's floats alone
        self.unrolled: dict[Any, str] = {}  # loops, with the reason
        self.shared: set[Any] = set()  # loops whose iterator is used again
        self.needs: set[str] = set()  # of the whole function: BY_IDENTITY, BY_ORDER and ON_HOST

    def will_change(self, key: str) -> None:
        """If one item of a list changes, the others are likely to."""
        self.changing.add(_INDEX.sub("", key))

    def changes(self, key: str) -> bool:
        return _INDEX.sub("", key) in self.changing

    def __copy__(self) -> Notes:
        twin = Notes()
        vars(twin).update({name: copy.copy(part) for name, part in vars(self).items()})
        return twin


class Lists:
    """What is known of the lists that loops fill, by their ids."""

    def __init__(self) -> None:
        self.with_runs: dict[int, list[Any]] = {}  # those that may hold stacked items
        self.kept: dict[int, Any] = {}  # objects that stacked items refer to
        self.looked: dict[int, float] = {}  # how far back from its end each was read
        self.measured: set[int] = set()  # those whose length was asked
        self.sizes: dict[int, tuple[int, Any]] = {}  # so many first entries are so many items

    def look(self, node: Any, back: float = math.inf) -> None:
        """Note a read of a list, for a rolled loop that may be appending to it."""
        if type(node) is list:
            self.looked[id(node)] = max(back, self.looked.get(id(node), 0))

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Count the reads of one pass of a loop alone, and then add them to the rest."""
        looked, measured, sizes = self.looked, self.measured, self.sizes
        self.looked, self.measured, self.sizes = {}, set(), dict(sizes)
        try:
            yield
        finally:
            for key, back in self.looked.items():
                looked[key] = max(back, looked.get(key, 0))
            self.looked, self.measured, self.sizes = looked, measured | self.measured, sizes


class Faults:
    """The exceptions that the host may have to raise after the call. Each has a code."""

    def __init__(self) -> None:
        # These two are dicts, so that regions merge and carry them as they do the user's.
        self.first: dict[str, Any] = {"code": 0}  # of the first that this path has met
        self.payloads: dict[int, Any] = {}  # the exception for each code
        self.places: dict[int, Place | None] = {}
        self.codes: dict[Any, int] = {}
        self.handlers: list[Any] = []  # of the enclosing `try` and `with` statements
        self.cleanups: list[Any] = []  # what those of them that clean up would call
        self.raised: BaseException | None = None  # by the user's latest `raise`


class Trace:
    def __init__(self, notes: Notes, options: Options, own_package: str) -> None:
        self.notes, self.options, self.own_package = notes, options, own_package
        self.home: Place | None = None  # where the decorated function is defined
        self.numpy_errors, self.numpy_printing = np.geterr(), np.get_printoptions()
        self.streams = sys.stdout, sys.stderr
        self._is_users: dict[Any, bool] = {}  # by class or by module
        self.detached = False
        self.eager = tickets.is_eager()  # no JAX transformation is around the call
        self.linen_parent = _private.linen_parent()
        self.abstract = False  # a `ShapeDtypeStruct` stands for an array
        self.by_value: set[str] = set()  # the paths of the arrays that are constants
        self.jax_trace: Any = None  # the one that takes the program's inputs

        # What was read
        self.steps: list[Expr | Guard] = []
        self.inputs: dict[Expr, Any] = {}  # the tracer of each of the program's inputs
        self.sources: dict[int, Expr] = {}  # and back, by the tracer's id
        self.converted: dict[Expr, Any] = {}  # the tracer of each host value that has one
        self.arrays: list[Expr] = []
        self.shadows: dict[int, Any] = {}  # by the id of the user's object
        self.records: dict[int, Any] = {}  # by the id of the shadow
        self.outside: dict[int, Expr] = {}  # the caller's objects that could not be copied
        self.constants: dict[int, Expr] = {}  # those, and the caller's other constants
        self.locks: dict[int, Expr] = {}  # those that the code takes, and so each call must
        self.for_host: dict[int, Any] = {}  # what the functions that run on the host can reach
        self.strays: dict[int, Expr] = {}  # the caller's objects that are inside those
        self.told = False  # a call on one of them was left for the host to make
        self.host_calls = 0  # how many so far
        self.exposed: dict[int, Any] = {}  # for each id, the turn and line of the first to reach it
        self.audits: list[Expr] = []  # each gives a check to make when the program has run
        self.watched: dict[tuple[int, Any], Expr] = {}  # slots that unshadowed code reads
        self.looked_up: set[tuple[Any, str]] = set()  # guarded names of real modules and classes
        self.reads: dict[str, tuple[str, str]] = {}  # for each label, its role and the reason
        self.classes: dict[type, bool] = {}  # whether each class that was met is hooked
        self.hooks: list[tuple[type, str, Any]] = []

        # What was made
        self.lists, self.faults = Lists(), Faults()
        self.linear: dict[int, tuple[Any, Any]] = {}  # traced integers, as sums of other ones
        self.compared: list[Any] = []  # known integers that counters were compared with
        self.copies: dict[int, Any] = {}  # objects that stand for one of several
        self.merged: dict[int, Any] = {}  # arrays that a branch chose: each, its test and options
        self.mixed: dict[int, Any] = {}  # values that are another kind of number on some path
        self.tags: dict[Any, tuple[int, Any]] = {}  # of the constants that unions choose from
        self.for_numpy: dict[int, Any] = {}  # tracers that stand for what NumPy would have made
        self.views: set[int] = set()  # those of them that would share their memory
        self.updates = 0  # how often one was searched for under other names
        self.stale: dict[int, Any] = {}  # NumPy arrays whose stand-ins miss a change in place
        self.swapped: set[tuple[int, Any]] = set()  # slots converted for a library
        self.frozen: dict[int, tuple[Any, Any]] = {}  # NumPy arrays, as JAX was given them
        self.lent: dict[int, tuple[Any, Any]] = {}  # every such pair, by the id of the copy
        self.ticket: Any = None
        self.rules_speak = False  # a custom derivative rule has output
        self.for_effects: list[Any] = []
        self.decisions: dict[Any, Any] = {}
        self.declined: dict[Any, str] = {}  # loops that would not roll, for this trace only
        self.prelude: dict[str, Any] = {}
        self.spent: dict[int, Any] = {}  # iterators that a loop with a traced exit has drained
        self.python_loops: list[Any] = []
        self.iterations = 0  # of loops that ran as Python

        # Where tracing stands
        self.snapshots: list[Any] = []  # one for each enclosing region
        self.loops: list[Any] = []  # the enclosing loops that are being rolled
        self.indices: list[Any] = []  # the tracers that count them, and any `while`
        self.probes: list[Any] = []  # those of the loops whose bodies are in their first pass
        self.conditions: list[Any] = []  # what must be true on the device to be here
        self.masks: list[Expr] = []  # those of them that the host knows
        self.checks: list[tuple[Expr, tuple[Expr, ...]]] = []  # to hold where their masks do
        self.loop: Any = None  # the innermost loop, whatever its rung
        self.caller: Any = None  # the library call in progress, while its own code runs
        self.sealed = 0  # how many of the loops a library call hides its own state from
        self.plain = False  # inside code that JAX may cache, which must not see shadows
        self.signal: Signal | None = None
        self.stamps: list[Any] = []  # the state of JAX's trace in the call and in each region

    def begin(self) -> None:
        """JAX is now tracing the program."""
        with core.take_current_trace() as self.jax_trace:
            pass
        self.stamps = [core.get_opaque_trace_state()]

    def guard(self, template: str, subject: Expr, *args: Any) -> None:
        """Require `template`, whose first field is `subject`, of every call of this program."""
        self.steps.append(Guard(template, (subject, *args), subject))

    def input(self, expr: Expr, aval: Any) -> Any:
        """The tracer by which the value of `expr` enters the program."""
        if expr not in self.inputs:
            with core.set_current_trace(self.jax_trace), _private.staged():
                tracer = jaxprs.new_input(len(self.inputs), aval)
            self.inputs[expr], self.sources[id(tracer)] = tracer, expr
        return self.inputs[expr]

    def is_users(self, thing: Any) -> bool:
        """A class that a library derives from one of the user's, as `nn.remat` does, is theirs."""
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
        if BY_ORDER in self.notes.needs and kind in ("sides-differ", "needs-a-value"):
            what += " The order of a dict's keys depends on an array here. Sort them first."
        self.abandon(Refuse(refusal(kind, what, place or ownership.here() or self.home)))

    def decline(self, loop: Any, reason: str) -> NoReturn:
        self.abandon(Decline(loop, reason))

    def restart(self) -> NoReturn:
        self.abandon(Restart())

    def learn(self, note: set[Any], fact: Any) -> None:
        """Start again knowing `fact`, unless that was tried."""
        if fact not in note:
            note.add(fact)
            self.restart()

    def unroll(self, site: Any, reason: str) -> None:
        """Start again with this loop as Python, unless that was tried."""
        if site is not None and site not in self.notes.unrolled:
            self.notes.unrolled[site] = reason
            self.restart()

    def leave_to_numpy(self, value: Any) -> None:
        """Start again if `value` has to be the NumPy array that plain Python would have."""
        if id(value) in self.for_numpy:
            self.learn(self.notes.needs, ON_HOST)

    def check(self) -> None:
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
                trace.classes, trace.hooks = outer.classes, outer.hooks
            yield trace
        finally:
            if outer:
                tracing[threading.get_ident()] = outer
            else:
                tracing.pop(threading.get_ident(), None)
                _unhook(trace.hooks)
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
def detached(caller: Any) -> Iterator[Trace]:
    """A trace for a derivative rule, which JAX may call at any time. It takes no inputs."""
    trace = Trace(Notes(), Options(), "")
    trace.begin()
    trace.detached, trace.caller, trace.stamps = True, caller, [None]
    try:
        with running(trace):
            yield trace
    except Refuse as signal:
        raise signal.error from None


@contextlib.contextmanager
def unshadowed() -> Iterator[None]:
    """Run code on the real objects, as a guard will run it at each later call."""
    trace = tracing.pop(threading.get_ident())
    try:
        yield
    finally:
        tracing[threading.get_ident()] = trace


def active() -> Trace | None:
    return tracing.get(threading.get_ident())


def current() -> Trace:
    trace: Trace | None = tracing.get(threading.get_ident())
    if trace is None:
        raise refusal("cannot-leave", "A value of a finished trace was used.", None)
    return trace


def is_array(value: Any) -> bool:
    """A JAX array or tracer. It goes by the real type, which a stand-in cannot feign."""
    return issubclass(type(value), _ARRAYS)


def is_tracer(value: Any) -> bool:
    return issubclass(type(value), jax.core.Tracer)


_ARRAYS = (jax.Array, jax.core.Tracer, _private.ARRAY)
