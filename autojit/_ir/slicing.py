"""Read and write parts of arrays, each as one exact primitive."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir.casts import cast, dtype_of
from autojit._ir.jaxprs import is_jax


def window(array: Any, starts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """A slice of the leading axes, at starts that are known to be in range."""
    rest = array.shape[len(starts) :]
    return lax.dynamic_slice(
        array, _starts(array, starts), (*sizes, *rest), allow_negative_indices=False
    )


def _starts(array: Any, starts: Sequence[Any]) -> list[Any]:
    index = dtype_of(int)
    given = [
        cast(start, index, True) if is_jax(start) and start.dtype != index else start
        for start in starts
    ]
    return given + [0] * (array.ndim - len(starts))


def element(array: Any, index: Sequence[Any]) -> Any:
    if all(type(i) is int for i in index):
        return array[tuple(index)]
    return lax.squeeze(window(array, index, [1] * len(index)), range(len(index)))


def replace(array: Any, starts: Sequence[Any], update: Any) -> Any:
    return lax.dynamic_update_slice(
        array, update, _starts(array, starts), allow_negative_indices=False
    )


def unstack(array: Any) -> list[Any]:
    return list(jnp.unstack(array))


def concatenate(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else lax.concatenate(arrays, 0)


def take(array: Any, indices: Sequence[int]) -> Any:
    """Rows at fixed positions: a slice if they are evenly spaced."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    even = isinstance(indices, range) or (step and (np.diff(indices) == step).all())
    if not even:
        return array[np.asarray(indices)]
    low, high = sorted((indices[0], indices[-1]))
    rows = lax.slice_in_dim(array, low, high + 1, abs(step))
    return lax.rev(rows, (0,)) if step < 0 else rows
