"""What `jax.jit` compiles, autojit must: a refused trace is tried again on `jax.jit`'s terms."""

import sys

import numpy as np

from autojit._capture.arguments import ROOT
from autojit._context import ownership
from autojit._state.exprs import Expr
from autojit._state.trace import ON_HOST, Notes, Trace, is_tracer


def _may_be_sizes(path: Expr) -> bool:
    """A few integers or flags that are captured, or are an attribute of an argument."""
    dtype, held = path.value.dtype, not path.key.startswith(ROOT) or "/." in path.key
    return held and path.value.size <= 1024 and isinstance(dtype, np.dtype) and dtype.kind in "biu"


def _uses_autojit(package: str) -> bool:
    """Whether any of its modules has imported us, which makes it the user's own."""
    modules = (m for name, m in list(sys.modules.items()) if ownership.package(name) == package)
    values = (value for module in modules for value in list(vars(module).values()))
    return any(ownership.package(type(value).__module__) == "autojit" for value in values)


class Fallbacks:
    """Those of one compilation. `jax.jit` knows captured arrays, and leaves all code as it is."""

    def __init__(self, notes: Notes) -> None:
        self._earlier, self._latest = dict(notes.arrays), notes.arrays
        self.constants: set[str] = set()  # the arrays whose values the trace may have
        self.as_library = False  # the function's own package is not rewritten
        self._moved_numpy = False  # leaving NumPy's arithmetic to the host has been tried

    def _more_constants(self, trace: Trace) -> set[str]:
        """Which array was needed is not known. The cheapest to fix are those that never change."""
        spare = [p for p in trace.arrays if not is_tracer(p.value) and p.key not in self.constants]
        self._latest.update({path.key: id(path.value) for path in spare})
        steady = [p for p in spare if self._earlier.get(p.key, id(p.value)) == id(p.value)]
        for paths in steady, spare:
            small = {path.key for path in paths if _may_be_sizes(path)}
            if found := small or {path.key for path in paths if not path.key.startswith(ROOT)}:
                return found
        return set()

    def relax(self, trace: Trace) -> bool:
        """Prepare another try after `trace` was refused, if there is one."""
        if trace.for_numpy and not self._moved_numpy:  # NumPy may have been handed one.
            trace.notes.needs.add(ON_HOST)
            self._moved_numpy = True
            return True
        if self._moved_numpy:
            trace.notes.needs.discard(ON_HOST)
        if more := self._more_constants(trace):
            self.constants |= more
            return True
        own = trace.own_package
        if own and not ownership.is_users(own, "") and not _uses_autojit(own):
            self.constants, self.as_library = set(), True
            return True
        return False
