"""What earlier traces of a function have learnt, which the next one starts with."""

from __future__ import annotations

import copy
import math
import re
from typing import Any

BY_IDENTITY = "a merged copy would not do for a container that an array chose"

SERIALS = "copies that may be one object leave the call, so each says which one it is"

VIEWS = "a view such as `z.real` leaves the call with its source, so the host makes it again"

BY_ORDER = "a traced test chooses between dicts whose keys are in different orders"

BY_DTYPE = "paths leave arrays of unlike dtypes, so each later line is compiled for each of them"

WEAK_APART = "the program widens a dtype, to which a weak array yields and a firm one does not"

IF_NONE = "what cannot be compiled for a value that may be None is refused only if it is None"

HANDLES = "a `try` or a `with` sees an exception that depends on an array"

SEES_UNSET = "`locals()` or a debugger sees which variables are set, also in a loop"

ON_HOST = "NumPy's work on values that the host knows is left to the host"

IN_PYTHON = "loops that work out only what the host could are left to Python"

TRACED_ENDS = "an iterator of the user's may stop under a traced test, so a loop asks it as it runs"

EXACT_SIZES = "a size that the host knows is fixed, and is not left to vary"

UNPADDED = "no length shares a program with those of other calls"

RUNS_ONCE = "the program cannot be run again, so no size is given a guess for its room"

RESULTS = "a callback returns a value, so all must be of the one kind that JAX keeps in order"

IN_ORDER = "`io_callback` is made a host call, to keep its turn, which holds for one program only"
SPREAD = "the program runs on several devices, so `io_callback` is left to JAX"

KNOWN_RESULTS = "tests and loops on what the host gives before the program are left to Python"
FIXED_TEXT = "text is built into the program, even if it changes"
FIXED_DATA = "NumPy's data is built into the program, even if a host call could spare that"
WHOLE_HISTORIES = "a list that grows is read whole, even if a callback could give an item"
ALL_SIDES = "this call takes a costly side, so its program is the one that has them all"

_INDEX = re.compile(r"(?<=\[)-?\d+(?=\])")


class Waste:
    """The time that calls have lost to costly sides which they did not take."""

    def __init__(self) -> None:
        self.seconds, self.limit = 0.0, math.inf

    @property
    def is_over(self) -> bool:
        """Whether it is time for a program without those sides."""
        return self.seconds >= self.limit

    def bear(self, seconds: float) -> bool:
        """Add one call's loss, unless there has been enough."""
        if self.seconds >= self.limit:
            return False
        self.seconds += seconds
        return True


class Lengths:
    """The lengths that one path or site has had, and how long the latest has lasted."""

    def __init__(self) -> None:
        self.seen: frozenset[tuple[int, ...]] = frozenset()
        self.limit, self._latest, self._calls = math.inf, (0,), 0

    def admits(self, lengths: tuple[int]) -> bool:
        """Count one call of a padded program, unless it is time for an exact one."""
        self._latest, self._calls = lengths, self._calls * (lengths == self._latest) + 1
        return self._calls <= self.limit

    def is_settled(self, lengths: tuple[int, ...]) -> bool:
        """Whether these lengths have lasted so long that they get an exact program."""
        return lengths == self._latest and self._calls > self.limit


class Notes:
    """What earlier traces have learnt about paths, about sites and about the whole function."""

    def __init__(self) -> None:
        # By path
        self.numbers: dict[str, Any] = {}  # the first value of each
        self.changing: set[str] = set()  # numbers that change, with no index in their paths
        self.arrays: dict[str, int] = {}  # the id of each that a refused trace may have needed
        self.keyed: set[str] = set()  # containers that are read after a blind store
        self.overlapping: set[str] = set()  # NumPy arrays that share memory which is written
        self.lengths: dict[object, Lengths] = {}  # of arrays, and by site of loops and slices
        # By site
        self.rooms: dict[int, int] = {}  # by its hash: what a size has been found to need
        self.calls: dict[Any, int] = {}  # the mode that each library call needs
        self.needs_jax: set[Any] = set()  # library calls that cannot take NumPy's arrays
        self.float_sums: set[Any] = set()  # calls of `sum` on Python's floats alone
        self.unrolled: dict[Any, str] = {}  # loops, with the reason
        self.pinned: dict[Any, str] = {}  # tests whose sides cannot share a program, and why
        self.costly: dict[Any, bool] = {}  # the outcome of each test whose side slows other calls
        self.shared: set[Any] = set()  # loops whose iterator is used again
        self.used: dict[Any, bool] = {}  # host calls whose result is used: whether by the device
        self.results: dict[Any, tuple[Any, ...]] = {}  # the types that each host call has given
        self.for_host: set[Any] = set()  # generators, calls and containers that the host is to have
        self.last_resorts: set[Any] = set()  # those of them that another call may do without
        self.written: set[Any] = set()  # host calls to whose arrays the code writes
        self.returning: set[Any] = set()  # host calls whose arrays a later one may give back
        self.late: set[Any] = set()  # reads of the host that a later iteration must make again
        # Of the whole function
        self.needs: set[str] = set()  # such as BY_IDENTITY
        self.waste = Waste()

    def forget_loops(self) -> None:
        """Have each loop try to roll again, now that what kept it from rolling may be gone."""
        self.unrolled.clear()

    def will_change(self, key: str) -> None:
        """Note that the number at a path changes. The other items of its list likely will too."""
        self.changing.add(_INDEX.sub("", key))

    def will_grow(self, key: str) -> None:
        """Note that the list at a path has another length, and other items, at each call."""
        self.will_change(f"{key}/len")
        self.will_change(f"{key}/[]")

    def changes(self, key: str) -> bool:
        """Whether the number at a path, or another item of its list, was seen to change."""
        return _INDEX.sub("", key) in self.changing

    def __copy__(self) -> Notes:
        twin = Notes()
        vars(twin).update({name: copy.copy(part) for name, part in vars(self).items()})
        twin.lengths = {key: copy.copy(each) for key, each in self.lengths.items()}
        return twin
