"""NumPy's error for an index that is out of range."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from autojit._numpy import contents, operands
from autojit._trace.arrays import is_tracer
from autojit._values import failures, sizes
from autojit._values.deferred import Later


def _text(indices: ArrayLike, axis: int, size: int) -> str:
    every = np.ravel(indices).tolist()
    first = next((index for index in every if not -size <= index < size), None)
    return f"index {first} is out of bounds for axis {axis} with size {size}"


def out_of_bounds(indices: Any, axis: int, size: sizes.Count) -> IndexError:
    """The error for an index or an array of them. In a loop, its text may lack a traced one."""
    if type(indices) is int and type(size) is int:
        return IndexError(_text(indices, axis, size))
    if failures.may_show_values(IndexError, not np.ndim(operands.mapped(contents.sample, indices))):
        if is_tracer(indices):
            indices = contents.holding(indices, is_known=False)
        return IndexError(Later(_text, (indices, axis, size)))
    known = f" with size {size}" if type(size) is int else ""
    return IndexError(f"index is out of bounds for axis {axis}{known}")
