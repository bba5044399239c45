"""The tape of one decorated call, by which each of its host calls is made just once.

A call may check the guards of several programs, trace several times, and run a program again. Each
of those starts the tape from its beginning, and is given the outcomes that it already has.
"""

import collections
import contextlib
import contextvars
import functools
import io
import itertools
import sys
import types
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from autojit._context import buffers
from autojit._report.errors import AutojitError, Place, refusal

TAPE_BYTES = 2**30  # of arrays and numbers. Past it, the oldest are dropped.

CLOSED_BYTES = 2**26  # that an outer program's runs may hold between them, as no call ends them
_current: "contextvars.ContextVar[Tape]" = contextvars.ContextVar("tape")
_ARRAYS = np.ndarray | np.generic | jax.Array
_DATA = _ARRAYS | int | float | complex | str | bytes


class Outcome(NamedTuple):
    """What a host call returned, or what it raised."""

    value: Any = None
    error: BaseException | None = None
    as_given: Any = None  # a snapshot of the value, if the program may ask for it a second time
    is_unshared: bool = False  # whether the host has let go of the value's arrays
    is_finalized: bool = False  # whether dropping the value would run a finalizer
    kept: tuple[Hashable, ...] = ()  # the keys of the loans that the host has kept
    given: tuple[object, ...] = ()  # if there are any, the copy that it was given for each loan


class Surprise(Exception):
    """A call in the program had an outcome of a type that the program was not compiled for."""

    kind = "host-result-type"  # of the refusal, if the call cannot go on

    def __init__(
        self,
        name: str,
        place: Place | None,
        learn: Callable[[Any], None],
        error: BaseException | None,
    ) -> None:
        super().__init__(f"`{name}` gave a result of a type that the program does not expect.")
        self.place, self.learn = place, learn  # That puts the type in the notes that it is given.
        # What the caller gets if the program cannot be run again: the exception, if uncaught.
        self.otherwise = error or refusal(self.kind, str(self), place)


class Outgrown(AutojitError):
    """A size has run out of the room that it was given, so the call is to run again with more."""

    kind = "limit"
    site: int
    room: int
    place: Place | None

    def learn(self, notes: Any) -> None:
        """Put the room that is needed in the notes."""
        notes.rooms[self.site] = self.room


class DryRun(Exception):
    """The guards have come to a call with effects, and were only meant to be looked at."""


def outcome(
    fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, Any]
) -> Outcome:
    """Make a call."""
    try:
        return Outcome(fn(*args, **kwargs))
    except (Exception, SystemExit) as error:
        return Outcome(error=error)


def _data(value: object) -> list[Any]:
    """The arrays, numbers and texts in a result and in its built-in containers."""
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts if part is not value for leaf in _data(part)]
    return [value] if isinstance(value, _DATA) else []


def _identity(root: object, may_change: Callable[[object], bool], new: Container[int]) -> object:
    """A key by which two reads are the same read, whatever later effects have changed."""
    seen = set[int]()

    def of(value: Any) -> object:
        if may_change(value):
            return id(value)
        if isinstance(value, tuple | list | dict):
            return tuple(map(of, value.items() if isinstance(value, dict) else value))
        if type(value) is types.MethodType:  # Each run makes it anew, as it does a partial.
            return of((value.__func__, value.__self__))
        if type(value) is functools.partial:
            return of((value.func, *filter(callable, value.args)))
        if type(value) is np.ndarray and value.dtype == object:
            return value.shape, of([*value.flat])
        if isinstance(value, _ARRAYS) and isinstance(value.dtype, np.dtype):
            return value.dtype, value.shape, np.asarray(value).tobytes()
        if type(value) in (float, complex, slice):  # NaN is not equal to itself.
            return type(value), repr(value)
        if id(value) in new:
            parts = value if isinstance(value, set) else getattr(value, "__dict__", {}).items()
            parts = () if id(value) in seen else parts
            seen.add(id(value))
            return getattr(value, "__code__", type(value)), frozenset(map(of, parts))
        with contextlib.suppress(TypeError):
            return hash(value), value
        return id(value)

    return of(root)


class Tape:
    """The outcomes of one decorated call's host calls, and the results that stay on the host.

    One that is not `live` makes no call with effects.
    """

    def __init__(self, live: bool = True) -> None:
        self.live, self._turns = live, collections.Counter[int | None]()  # the next, by lane
        self._made: dict[int | None, list[tuple[str, Place | None]]] = {}  # the effects so far
        self.halted = False  # whether it has been asked for one all the same
        self._entries: dict[Hashable, Any] | None = {}  # by position or by read. None once closed.
        self._held: dict[Hashable, Any] = {}  # by handle
        self._changing: set[int] = set()  # the ids of the held results that may change
        self._private: dict[int, object] = {}  # what is set apart, by id
        self._repeats: dict[Hashable, int] = {}  # of each read, since the last effect
        self._sizes = collections.deque[tuple[dict[Hashable, Any], Hashable, int]]()
        self._bytes, self._handles = 0, itertools.count()
        self._files: list[io.IOBase] = []
        self.kept: dict[Hashable, list[object]] = {}  # what the host has of each loan, by its key
        self.copies: dict[int, Any] = {}  # that it has kept of the call's objects, by their ids
        self.given: dict[Hashable, dict[int, object]] = {}  # the same, by their loans' terms first
        # The arrays that were given before the program, and the snapshots of the first few.
        self._arrays: list[tuple[str, np.ndarray]] = []
        self._snapshots: list[np.ndarray] = []

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        self.before_any_file()
        self.kept, self.copies, self.given, self._private, self._changing = {}, {}, {}, {}, set()
        self._entries, self._held, self._files, self._made = None, {}, [], {}
        self._arrays, self._snapshots, self._sizes, self._bytes = [], [], collections.deque(), 0

    def _store(self, table: dict[Hashable, Any], key: Hashable, entry: object, of: object) -> None:
        table[key], data, is_open = entry, _data(of), self._entries is not None
        if data or not is_open:
            size = sum(getattr(leaf, "nbytes", 0) or sys.getsizeof(leaf) for leaf in data) + 200
            self._sizes.append((table, key, size))
            self._bytes += size
        while self._bytes > (TAPE_BYTES if is_open else CLOSED_BYTES) and len(self._sizes) > 64:
            table, key, size = self._sizes.popleft()
            table[key], self._bytes = _LOST, self._bytes - size
            if table is self._held:
                del table[key]

    def effect(
        self, name: str, place: Place | None, make: Callable[[], Outcome], subject: object = None
    ) -> Outcome:
        """The outcome of the next call with effects, which is made unless it has been.

        The uses of a private `subject` take turns in a lane of their own.
        """
        if self._entries is None:
            return make()
        lane = id(subject) if self.is_private(subject) else None
        turn, calls = self._turns[lane], self._made.setdefault(lane, [])
        self._turns[lane], at = turn + 1, (lane, turn)
        if lane is None:
            self._repeats = {}
        if turn < len(calls):
            if (made := calls[turn]) != (name, place):
                what = f"The call made `{made[0]}` where, traced again, it makes this `{name}`."
                raise refusal("hidden-state", what, place)
            return _kept(self._entries.get(at, Outcome()))  # type: ignore[no-any-return]
        if not self.live:
            self.halted = True
            raise DryRun
        calls.append((name, place))
        found = make()
        if found.value is not None or found.error is not None or found.kept:
            self._store(self._entries, at, found, (found.value, found.as_given))
        if isinstance(found.value, io.IOBase) and found.value not in self._files:
            self._files.append(found.value)
        return found

    def make_private(self, site: Hashable, make: Callable[[], Outcome]) -> Outcome:
        """The outcome of a call that makes an iterator which only the decorated call knows.

        An earlier trace may have made and advanced it without the host. So neither takes a turn
        among the effects: both are taped as reads.
        """
        found = self.read(("make", site), make)
        self.set_apart(found.value)
        return found

    def set_apart(self, value: object) -> None:
        """Count `value` as private: an earlier trace may have used it without the host."""
        if self._entries is not None and value is not None:
            self._private[id(value)] = value

    def has_used(self, value: object) -> bool:
        """Whether a container that is set apart has had a turn."""
        return bool(self._made.get(id(value)))

    def is_private(self, value: object) -> bool:
        """Whether this iterator or container is set apart."""
        return id(value) in self._private

    def watch(self, name: str, result: object) -> None:
        """Note a result whose arrays the program reads only once it starts."""
        if self._entries is not None:
            self._arrays += [(name, x) for x in _data(result) if type(x) is np.ndarray]

    def keep_copies(self, copies: Mapping[int, object]) -> None:
        """Add to `copies`, unless the tape belongs to no call whose end could check them."""
        if self is not _CLOSED:
            self.copies |= copies

    def changed_result(self) -> str | None:
        """The name of a call whose watched result the host has changed since, if there is one."""
        pairs = zip(self._arrays, self._snapshots, strict=False)
        return next((name for (name, x), old in pairs if not buffers.is_unchanged(x, old)), None)

    def read(self, call: object, make: Callable[[], Outcome], new: Container[int] = ()) -> Outcome:
        """The outcome that a call with no effects had here. Later effects may change it.

        `new` has the ids of the objects in `call` that each run makes anew.
        """
        if self._entries is None:
            return make()
        key = self._turns[None], _identity(call, self.may_change, new)
        count = self._repeats[key] = self._repeats.get(key, 0) + 1
        if (key, count) not in self._entries:
            found = make()
            self._store(self._entries, (key, count), (call, found), (found.value, found.as_given))
            return found
        return _kept(self._entries[key, count])[1]  # type: ignore[no-any-return]

    def before_a_change(self) -> None:
        """Take a snapshot of each watched array that has none."""
        self._snapshots += [array.copy() for _, array in self._arrays[len(self._snapshots) :]]

    def before_any_file(self) -> None:
        """Write out the files that the tape keeps open, which Python may have dropped by now."""
        self._files = [file for file in self._files if not file.closed]
        for file in self._files:
            file.flush()

    def reserve(self) -> int:
        """A new handle."""
        return 1 + next(self._handles) % (2**31 - 1)

    def hold(self, value: object, handle: int | None = None) -> int:
        """Keep a value on the host, and return the handle by which the program refers to it."""
        handle = self.reserve() if handle is None else handle
        self._store(self._held, handle, value, value)
        if self._entries is not None and isinstance(value, list | dict | np.ndarray):
            self._changing.add(id(value))
        return handle

    def may_change(self, value: object) -> bool:
        """Whether `value` is a held container or array, which a second run may find changed."""
        return id(value) in self._changing or self.is_private(value)

    def peek(self, handle: int) -> object:
        """The value that has this handle, or None, as for the zero of a path that was not taken."""
        return self._held.get(handle)

    def held(self, handle: int) -> Any:
        """The value that has this handle."""
        return _kept(self._held.get(handle, _LOST))


_LOST = object()


def _kept(entry: Any) -> Any:
    if entry is _LOST:
        what = "The host has given more than one call can keep, and an early result is needed."
        raise refusal("limit", what, None)
    return entry


with Tape() as _CLOSED:  # for a derivative rule, which belongs to no one call
    pass


def current() -> Tape:
    """The tape of the decorated call that is running."""
    return _current.get(_CLOSED)


def rewound() -> Tape:
    """The current tape, at its beginning."""
    tape = current()
    tape._turns.clear()
    tape._repeats = {}
    return tape
