"""Try a refused trace again: on `jax.jit`'s terms, and then with the refused call on the host."""

from collections.abc import Hashable

import numpy as np

from autojit._capture.arguments import ROOT
from autojit._context import ownership
from autojit._context.signals import Refuse
from autojit._trace.arrays import is_tracer
from autojit._trace.context import Trace
from autojit._trace.exprs import Expr
from autojit._trace.notes import (
    BY_DTYPE,
    EXACT_SIZES,
    FIXED_DATA,
    FIXED_TEXT,
    IF_NONE,
    IN_PYTHON,
    KNOWN_RESULTS,
    ON_HOST,
    UNPADDED,
    WHOLE_HISTORIES,
    Notes,
)

_FOR_LACK_OF_DATA = "needs-a-value", "ragged-list", "sides-differ", "unset-key", "varying-size"
# An endless loop would never end there, and the tape would keep an object for longer still.
_WORSE_ON_HOST = "limit", "late-finalizer"


def _may_be_sizes(path: Expr) -> bool:
    """Whether an array is a few integers or flags, captured or in an argument's attribute."""
    dtype, held = path.value.dtype, not path.key.startswith(ROOT) or "/." in path.key
    return held and path.value.size <= 1024 and isinstance(dtype, np.dtype) and dtype.kind in "biu"


class Fallbacks:
    """What one compilation has conceded so far.

    `jax.jit` knows the values of captured arrays, and leaves NumPy and the host to Python.
    """

    def __init__(self, notes: Notes) -> None:
        self._earlier, self._latest = dict(notes.arrays), notes.arrays
        self.constants: set[str] = set()  # the arrays whose values the trace may have
        self._tried: list[str] = []  # the needs that have been conceded
        self._refused: Hashable = None  # the user's expression that they were conceded for
        self._hostable: set[Hashable] = set()  # the containers that the host could have instead
        self._left: set[Hashable] = set()  # all such that have been left to the host

    def _more_constants(self, trace: Trace) -> set[str]:
        """The keys of the next arrays to treat as constants.

        Which array was needed is not known. The cheapest to fix are those that never change.
        """
        spare = [
            p for p in trace.reads.arrays if not is_tracer(p.value) and p.key not in self.constants
        ]
        self._latest.update({path.key: id(path.value) for path in spare})
        steady = [p for p in spare if self._earlier.get(p.key, id(p.value)) == id(p.value)]
        for paths in steady, spare:
            small = {path.key for path in paths if _may_be_sizes(path)}
            if found := small or {path.key for path in paths if not path.key.startswith(ROOT)}:
                return found
        return set()

    def _leave_to_host(self, notes: Notes) -> bool:
        """Start over, with the host having the call or the containers that nothing has helped."""
        spent = {None, *notes.for_host}
        left = {(refused := self._refused)} - spent or self._hostable - spent
        self._refused, self._hostable = None, set()
        if not left:
            notes.for_host -= self._left
            return False
        self._left |= left
        notes.for_host |= left
        if left - {refused}:
            notes.last_resorts |= self._left
        notes.forget_loops()
        self.constants = set()
        self._tried.clear()
        return True

    def relax(self, trace: Trace, signal: Refuse) -> bool:
        """Prepare another try after `trace` was refused, if there is one."""
        needs, flags = trace.notes.needs, trace.flow.shared
        if sites := [site for site, is_intricate in flags.items() if is_intricate] or [*flags]:
            trace.notes.pinned |= dict.fromkeys(sites, "a later line needs to know its outcome")
            return True
        if self._refused is None and signal.error.kind in _FOR_LACK_OF_DATA:
            self._refused = ownership.expression_of(signal.error.__cause__ or signal)
        if not self._hostable and signal.error.kind not in _WORSE_ON_HOST:
            spent = {None, *trace.notes.for_host}
            self._hostable = signal.hostable - {None} or trace.flow.hostable - spent
        # A branch may pick text, the device may have a value that is needed, and so may the host.
        for need, may_help in (
            (UNPADDED, trace.flow.forgone & {UNPADDED}),
            (EXACT_SIZES, trace.flow.forgone & {EXACT_SIZES}),
            (FIXED_TEXT, trace.reads.has_text),
            (FIXED_DATA, trace.flow.forgone & {FIXED_DATA}),
            (WHOLE_HISTORIES, trace.flow.forgone & {WHOLE_HISTORIES}),
            (ON_HOST, trace.flow.forgone & {ON_HOST}),
            (IN_PYTHON, trace.flow.forgone & {IN_PYTHON}),
            (KNOWN_RESULTS, trace.host.tape),
            (BY_DTYPE, trace.flow.forgone & {BY_DTYPE}),
            (IF_NONE, trace.flow.forgone & {IF_NONE}),
        ):
            if may_help and need not in needs and need not in self._tried:
                self._tried.append(need)
                needs.add(need)
                if need is UNPADDED:
                    trace.notes.forget_loops()
                return True
        needs.difference_update(self._tried)
        if more := self._more_constants(trace):
            self.constants |= more
            return True
        return self._leave_to_host(trace.notes)
