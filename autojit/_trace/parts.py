"""The parts of a trace. Each holds what one concern has gathered so far."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
import warnings
from collections.abc import Sequence
from dataclasses import field
from types import CodeType
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit import _private
from autojit._context.decorated import Options
from autojit._ir import wide
from autojit._private import flax
from autojit._report.decisions import Decision
from autojit._report.errors import Place
from autojit._trace.exprs import Expr, Guard, Linear
from autojit._trace.families import Families


class Lists:
    """What is known of the lists that loops fill, by their ids."""

    def __init__(self) -> None:
        self.with_runs: dict[int, list[Any]] = {}  # the lists that may hold stacked items
        self.kept: dict[int, Any] = {}  # objects that stacked items refer to
        self.looked: dict[int, float] = {}  # how far back from its end each was read
        self.measured: set[int] = set()  # the lists whose length was asked
        # A count of first entries, and the number of items that those entries stand for.
        self.sizes: dict[int, tuple[int, Any]] = {}

    def look(self, node: object, back: float = math.inf) -> None:
        """Note a read of a list, for a rolled loop that may be appending to it."""
        if type(node) is list:
            self.looked[id(node)] = max(back, self.looked.get(id(node), 0))

    def apart(self) -> contextlib.ExitStack:
        """Record the reads of one pass of a loop alone, and add them to the rest after a `with`."""
        leaving = contextlib.ExitStack()
        leaving.callback(self._rejoin, self.looked, self.measured, self.sizes)
        self.looked, self.measured, self.sizes = {}, set(), dict(self.sizes)
        return leaving

    def _rejoin(self, looked: dict[int, float], measured: set[int], sizes: dict[int, Any]) -> None:
        for key, back in self.looked.items():
            looked[key] = max(back, looked.get(key, 0))
        self.looked, self.measured, self.sizes = looked, measured | self.measured, sizes


class Raise(NamedTuple):
    """One place where the call may raise."""

    place: Place | None
    scope: Any  # the `try`, the `with` or the call for which its state was saved, if it was
    latches: set[int]  # the keys of the arrays in that state


class Faults:
    """The exceptions that depend on arrays. Each place that may raise one has a code, from 1."""

    def __init__(self) -> None:
        # These two are dicts, so that regions merge and carry them as they do the user's.
        self.first: dict[str, Any] = {"code": 0}  # of the first raise that this path has met
        self.payloads: dict[int, Any] = {}  # an exception and its state by code; arrays below 0
        self.raises: dict[int, Raise] = {}
        self.codes: dict[object, int] = {}
        self.latches: dict[object, int] = {}
        self.scopes: list[Any] = []  # the enclosing `try` and `with` statements
        self.baselines: list[Any] = []  # the `Snapshot` from which each scope saves what changed
        self.call: Any = None  # the scope of the whole call
        self.all_exit = False  # Every error keeps the changes before it, and not only a `raise`.
        # By id, what a `raise` or the host has raised. One may be on its way as a `finally` runs.
        self.raised: dict[int, BaseException] = {}
        self.ambient = sys.exception()  # what the caller is handling, which a later one may not be
        self.genuine: BaseException | None = None  # the latest error that real arrays gave too

    def outstanding(self) -> list[tuple[int, Raise]]:
        """The raises that this path may have met and that nothing has handled, with their codes."""
        return [(code, self.raises[code]) for code in self.payloads if code > 0]

    def new_latch(self, place: object) -> int:
        """The negative key, among the payloads, of the latch for `place`."""
        return -self.latches.setdefault(place, len(self.latches) + 1)


@dataclasses.dataclass
class Reads:
    """What the trace has read of the caller's values, and so what each call must check and pass."""

    steps: list[Expr | Guard] = field(default_factory=list)  # for the warm path, in order
    inputs: dict[Expr, jax.Array] = field(default_factory=dict)  # the program's, as tracers
    sources: dict[int, Expr] = field(default_factory=dict)  # each input's path, by its tracer's id
    converted: dict[Expr, jax.Array] = field(default_factory=dict)  # host values, as tracers
    arrays: list[Expr] = field(default_factory=list)  # the path of each array
    roles: dict[str, tuple[str, str]] = field(default_factory=dict)  # by label, with the reason
    looked_up: set[tuple[object, ...]] = field(default_factory=set)  # what needs only one guard
    # Slots that code reads from the real objects, by the object's id and the key.
    watched: dict[tuple[int, object], Expr] = field(default_factory=dict)
    # Each path that leads to what a reverse rule reads, with the guards on that.
    of_rules: list[tuple[Expr, list[Guard]]] = field(default_factory=list)
    # The paths to each constant that an equal one may stand in for, by its id.
    equal: dict[int, list[Expr]] = field(default_factory=dict)
    by_value: set[str] = field(default_factory=set)  # the paths of arrays that are constants
    has_text: bool = False  # whether any text that changes is left to the host
    abstract: bool = False  # whether a `ShapeDtypeStruct` stands for an array

    def is_first(self, *what: object) -> bool:
        """Whether this is the first read of `what`, which so has no guard yet."""
        is_new = what not in self.looked_up
        self.looked_up.add(what)
        return is_new


class Drained(NamedTuple):
    """An iterator that a loop with a traced exit has left at an unknown position."""

    iterator: object
    site: object = None  # of that loop, if it could take the items in another way
    grouper: object = None  # a `groupby` whose next key makes the position known again


@dataclasses.dataclass
class Objects:
    """The objects that the trace has met or made. An int key is an object's id."""

    shadows: dict[int, Any] = field(default_factory=dict)  # of each of the caller's objects
    records: dict[int, Any] = field(default_factory=dict)  # the `Record` of each shadow
    constants: dict[int, Expr] = field(default_factory=dict)  # the caller's, which have no shadow
    opaque: dict[int, Expr] = field(default_factory=dict)  # constants that may have state
    unshadowed: dict[int, Expr] = field(default_factory=dict)  # the caller's, inside opaque ones
    copies: dict[int, Any] = field(default_factory=dict)  # a `Copy` for each merged object
    origins: dict[int, Any] = field(default_factory=dict)  # an `Origin` for each merged object
    families: Families = field(default_factory=Families)
    doubled: set[type] = field(default_factory=set)  # of objects that a run may hold more than once
    tags: dict[object, tuple[int, object]] = field(default_factory=dict)  # of unions' options
    converted: set[tuple[int, object]] = field(default_factory=set)  # slots, for a library
    classes: dict[type, bool] = field(default_factory=dict)  # whether each is hooked
    annotations: dict[type, dict[Any, Any]] = field(default_factory=dict)  # of classes' fields
    hooks: list[tuple[type, str, object]] = field(default_factory=list)  # with what each replaced
    iterators: dict[int, tuple[object, object]] = field(
        default_factory=dict
    )  # `iter`'s, with sites
    # The site of each container, which is not kept alive. A stale one only leaves more to the host.
    made_at: dict[int, object] = field(default_factory=dict)
    drained: dict[int, Drained] = field(default_factory=dict)  # by the id of each iterator


def settings() -> object:
    """What is set for JAX, NumPy and `warnings`, none of which a region can undo."""
    return _private.settings(), np.get_printoptions(), np.geterr(), [*warnings.filters]


class Outputs(NamedTuple):
    """Where text and warnings go."""

    stdout: object
    stderr: object
    warnings: tuple[object, object]


def outputs() -> Outputs:
    """Where text and warnings go now."""
    return Outputs(sys.stdout, sys.stderr, (warnings.showwarning, _private.warning_sink()))


@dataclasses.dataclass
class HostCalls:
    """The calls that are made on the host. An int key is an object's id."""

    tape: Expr | None = None  # of the decorated call, if it makes any
    dry: bool = False  # The trace is only to be looked at, so it must make no call with effects.
    ticket: Expr | None = None  # the input by which a callback finds its call, if there is one
    arguments: list[Expr] = field(default_factory=list)  # the host values that callbacks take
    jobs: list[object] = field(default_factory=list)  # of the callbacks: the ticket's last value
    calls: int = 0  # how many so far in the program, of those that may change things
    has_callbacks: bool = False  # whether the program so far has any, which later effects follow
    may_rerun: bool = False  # whether a result of a new type may make the program run again
    known: dict[int, Any] = field(default_factory=dict)  # the `Known` of each foreign object
    unused: dict[object, Any] = field(default_factory=dict)  # the `Unused` of each site
    from_containers: set[object] = field(default_factory=set)  # the `Untyped` of each use of one
    rules_have_output: bool = False  # whether a custom derivative rule has any output
    audits: list[Expr] = field(default_factory=list)  # each gives a check to make after the run
    locks: dict[int, Expr] = field(default_factory=dict)  # each call must take these locks
    warnings: dict[Place, str] = field(default_factory=dict)
    # Where output went as the trace began, and the filters of warnings then.
    streams: Outputs = field(default_factory=outputs)
    filters: Sequence[object] = field(default_factory=lambda: warnings.filters)
    first_filters: Sequence[object] = field(default_factory=lambda: [*warnings.filters])  # a copy
    sets_filters: bool = False  # outside any `catch_warnings` of its own


@dataclasses.dataclass
class Exposure:
    """What the host calls so far can reach or may have changed. An int key is an object's id."""

    # The reads that a rolled loop makes once for all its iterations: each site, and its subject.
    hoisted: dict[object, int | None] = field(default_factory=dict)
    sources: dict[int, object] = field(default_factory=dict)  # what callbacks' results may hold
    sent: dict[object, set[int]] = field(default_factory=dict)  # where each site may keep arrays
    disturbed: set[int] = field(default_factory=set)  # what calls in the program may have changed
    logs: set[str] = field(default_factory=set)  # the files that its loggers write
    keepers: dict[int, Any] = field(default_factory=dict)  # each foreign result, and its loans
    mortal: dict[int, Any] = field(default_factory=dict)  # foreign results, with their `Lifetime`
    loans: list[Any] = field(default_factory=list)  # each `Loan` that the host may keep elsewhere
    reachable: dict[int, object] = field(default_factory=dict)  # by any of the functions
    # For each object, how many calls came before the first that reaches it, and that one's line.
    exposed: dict[int, tuple[int, Place | None]] = field(default_factory=dict)


@dataclasses.dataclass
class NumPy:
    """What the trace's NumPy values have in common."""

    staged: dict[int, tuple[object, jax.Array]] = field(default_factory=dict)  # arrays, by id
    # By id, each array that a library was given for one of the host's, with its contents and view.
    given: dict[int, tuple[object, object, object]] = field(default_factory=dict)
    by_value: list[Expr] = field(default_factory=list)  # the caller's arrays that have no buffer
    subclassed: dict[int, tuple[Expr, Any]] = field(default_factory=dict)  # each with a copy, by id
    is_wide: bool = False  # whether any on the device has 64 bits
    errors: object = field(default_factory=np.geterr)  # NumPy's settings as the trace began
    printing: object = field(default_factory=np.get_printoptions)

    def mode(self) -> contextlib.AbstractContextManager[object]:
        """The mode in which to emit a branch or a loop, which an enclosing `grad` may transform."""
        return wide.allowed() if self.is_wide else contextlib.nullcontext()


@dataclasses.dataclass
class Sizes:
    """What the trace knows of sizes that vary."""

    scope: Any = None  # of their symbols, once there is one
    made: dict[object, tuple[Any, ...]] = field(default_factory=dict)  # counts, by what they are
    keys: dict[object, int] = field(default_factory=dict)  # of the selections
    operations: list[tuple[Place | None, str]] = field(default_factory=list)  # that were given one
    assumptions: list[Any] = field(default_factory=list)  # of libraries, that are not yet checked
    unequal: tuple[Any, Any] | None = None  # the last two that a library has found to differ
    inputs: list[Any] = field(default_factory=list)  # the stand-ins for padded arguments
    may_grow: bool = False  # whether a call may run out of room, and be run again


@dataclasses.dataclass(eq=False)
class Symbols:
    """The symbolic sizes of one region."""

    dims: dict[object, Any] = field(default_factory=dict)  # by the terms of a count
    counts: dict[str, tuple[Any, int]] = field(default_factory=dict)  # and what each adds to it
    assumed: dict[object, Any] = field(default_factory=dict)  # what JAX has assumed of them


@dataclasses.dataclass
class Flow:
    """What the trace has found out about its branches and loops."""

    decisions: dict[tuple[Place, str], Decision] = field(default_factory=dict)
    declined: dict[object, str] = field(default_factory=dict)  # why each site would not compile
    # The sites of the branches on flags, and whether each has merged more than leaves.
    shared: dict[object, bool] = field(default_factory=dict)
    # For each costly side of those, whether a call takes it, and the seconds that it adds if not.
    waste: list[tuple[Expr, float]] = field(default_factory=list)
    forgone: set[str] = field(default_factory=set)  # the needs that would have kept values known
    hostable: set[object] = field(default_factory=set)  # what the host could have, by site or path
    made_firm: set[object] = field(default_factory=set)  # dtypes of weak arrays merged with others
    python_loops: list[Any] = field(default_factory=list)  # each `Loop` that ran as Python
    iterations: int = 0  # of those loops
    regions: int = 0  # the sides and loop bodies that have been traced
    nested_splits: int = 0  # uses of a union that were made for one option of another
    host_trips: int = 0  # of the longest rolled loop that left the device nothing to do
    # Each function of which JAX may have cached a trace, and the region that it holds in, if any.
    traced: list[tuple[CodeType | None, object]] = field(default_factory=list)
    memos: dict[object, Any] = field(default_factory=dict)  # what is known of each `lru_cache`
    counters: list[flax.Counter] = field(default_factory=list)  # Linen's, as regions left them
    compared: list[Any] = field(default_factory=list)  # the counts that a loop's body tests for
    # Expressions of an index that must not fail in any iteration in which their masks hold.
    checks: list[tuple[Expr, tuple[Expr, ...]]] = field(default_factory=list)
    # These two are by a tracer's id, because a tracer can be given no attribute.
    linear: dict[int, tuple[object, Linear]] = field(default_factory=dict)  # an int, as a sum
    merged: dict[int, Any] = field(default_factory=dict)  # the `Choice` that gave a value


class Outer(NamedTuple):
    """What was going on around the call when the trace began."""

    eager: bool  # whether no JAX transformation was
    staged: bool  # whether one was recording operations, as `jax.jit` does
    results_are_concrete: bool  # whether the host can see the integers that the program gives
    settings: object  # JAX's
    linen_parent: object
    numpyro_handlers: int


class Flag(NamedTuple):
    """One side of a branch whose test the host makes before each call."""

    site: object
    taken: Expr  # whether a call gets there, past the enclosing flags too


class Scope(NamedTuple):
    """Where in the program tracing stands. Each tuple is from the outermost to the innermost."""

    options: Options
    symbols: Symbols  # of the innermost region
    stamps: tuple[object, ...] = ()  # the state of JAX's trace in the call and in each region
    snapshots: tuple[Any, ...] = ()  # the `Snapshot` of each region
    conditions: tuple[tuple[Any, bool], ...] = ()  # the tests that lead here, and their outcomes
    masks: tuple[Expr, ...] = ()  # the conditions that the host knows
    flags: tuple[Flag, ...] = ()  # those that are the same throughout a call
    loop: Any = None  # the innermost `Loop`, whatever its rung
    axes: tuple[Any, ...] = ()  # the `Axis` of each loop of known length that is being rolled
    indices: tuple[jax.Array, ...] = ()  # the counter of each loop that is being rolled
    probes: tuple[Any, ...] = ()  # the `LoopRoller` of each loop that is in its first pass
    caller: Any = None  # the `ArgumentConverter` of a library call whose own code is running
    in_split: bool = False  # whether an operation is being done on one option of a union
    sealed: int = 0  # how many of the axes a library call hides its own state from
    nested: bool = False  # whether this is inside a JAX trace of a library's, as that of a `vmap`
    cached: bool = False  # whether JAX may cache the running code, which so must see no shadow
