"""The caller's arrays of a subclass of NumPy's, such as masked ones, which are held fixed.

The trace works on the array itself, and NumPy hands out views of it in many ways. So a write is
found by comparing the array with a copy as the trace ends, and is then undone and refused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from autojit._trace.context import current
from autojit._trace.exprs import Expr


def _state(array: Any) -> tuple[object, ...]:
    """What is equal for as long as nothing changes the array. A mask hides none of it."""
    data = np.asarray(array)
    parts = data.shape, data.dtype, data.tobytes()
    if not isinstance(array, np.ma.MaskedArray) or array is np.ma.masked:
        return parts
    fill = np.asarray(array.view().fill_value).tobytes()  # Reading it settles the default.
    return *parts, np.ma.getmaskarray(array).tobytes(), array.hardmask, fill


def hold(path: Expr) -> None:
    """Make the program good only for the contents that an array has now."""
    trace, array = current(), path.value
    trace.guard("{2}({0}) == {1}", path, _state(array), _state)
    trace.numpy.by_value.append(path)
    if (mask := np.ma.getmask(array)) is not np.ma.nomask:
        trace.numpy.by_value.append(Expr("{1}({0})", (path, np.ma.getmask), mask, path.label))
    trace.numpy.subclassed.setdefault(id(array), (path, array.copy()))


@contextlib.contextmanager
def unchanged() -> Iterator[None]:
    """Undo each write to a held array as the block ends, and refuse if there was one."""
    trace = current()
    try:
        yield
    finally:
        held = trace.numpy.subclassed.values()
        changed = [(path, copy) for path, copy in held if _state(path.value) != _state(copy)]
        for path, copy in changed:
            _restore(path.value, copy)
    for path, copy in changed:
        what = f"The call changes `{path.label}`, a {type(copy).__name__}, in place."
        trace.refuse("numpy-in-place", f"{what} Work on a copy.")


def _restore(array: Any, copy: Any) -> None:
    np.asarray(array)[...] = np.asarray(copy)
    if isinstance(array, np.ma.MaskedArray):
        array.soften_mask().mask, array.fill_value = np.ma.getmask(copy), copy.fill_value
        if copy.hardmask:
            array.harden_mask()
