"""Read and write parts of arrays, each as one exact primitive."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from autojit._ir import casts, scopes, wide
from autojit._ir.jaxprs import is_jax


def window(
    array: jax.Array | np.ndarray,
    starts: Sequence[Any],
    sizes: Sequence[int],
    may_clamp: bool = False,
) -> Any:
    """A slice of the leading axes. Its starts are known to be in range, unless it `may_clamp`."""
    shape, starts = (*sizes, *array.shape[len(starts) :]), _starts(array, starts)
    with _scope(may_clamp):
        return lax.dynamic_slice(array, starts, shape, allow_negative_indices=False)


def _scope(may_clamp: bool) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if may_clamp else jax.named_scope(scopes.IN_RANGE)


def _starts(array: jax.Array | np.ndarray, starts: Sequence[Any]) -> list[Any]:
    index = casts.dtype_of(int)
    given = [
        casts.cast(start, index, True) if is_jax(start) and start.dtype != index else start
        for start in starts
    ]
    return given + [0] * (array.ndim - len(starts))


def position(index: Any) -> Any:
    """An index that is known to be small, in the type that JAX gives an int."""
    return casts.cast(index, casts.dtype_of(int), True)


def element(array: jax.Array | np.ndarray, index: Sequence[Any]) -> Any:
    """`array[index]` on the leading axes, at an index that is known to be in range."""
    if all(type(i) is int for i in index) and not wide.is_wide(array.dtype):
        return array[tuple(index)]
    return lax.squeeze(window(array, index, [1] * len(index)), range(len(index)))


def replace(
    array: jax.Array | np.ndarray, starts: Sequence[Any], update: ArrayLike, may_clamp: bool = False
) -> Any:
    """`array` with `update` written at these starts of its leading axes, as `window` has them."""
    starts = _starts(array, starts)
    with _scope(may_clamp):
        return lax.dynamic_update_slice(array, update, starts, allow_negative_indices=False)


def blank_stacks(avals: Sequence[jax.core.ShapedArray], length: int) -> list[Any]:
    """For each type, a stack of zeros with room for this many rows of it."""
    return [casts.zeros(casts.stacked(aval, length)) for aval in avals]


def with_rows(stacks: Sequence[jax.Array], at: jax.Array, rows: Sequence[Any]) -> list[Any]:
    """Each stack with its row at one position replaced, and with the type that it had."""
    return [
        casts.conform(replace(stack, [at], lax.expand_dims(row, [0])), jax.typeof(stack))
        for stack, row in zip(stacks, rows, strict=True)
    ]


def stack(rows: Sequence[Any]) -> jax.Array:
    """The array of these rows, at their full width."""
    with wide.enabled_for(*{row.dtype for row in rows}):
        return jnp.stack(rows)


def unstack(array: jax.Array) -> list[Any]:
    """The rows of an array, at their full width."""
    with wide.enabled_for(array.dtype):
        return list(jnp.unstack(array))


def concatenate(arrays: Sequence[Any]) -> Any:
    """The arrays end to end, with no equation if there is only one."""
    with wide.enabled_for(*{array.dtype for array in arrays}):
        return arrays[0] if len(arrays) == 1 else lax.concatenate(arrays, 0)


def take(array: jax.Array | np.ndarray, indices: Sequence[int]) -> Any:
    """Rows at fixed positions: a slice if they are evenly spaced."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    even = isinstance(indices, range) or (step and (np.diff(indices) == step).all())
    if not even:
        with wide.enabled_for(array.dtype):
            return array[np.asarray(indices, np.int32)]
    low, high = sorted((indices[0], indices[-1]))
    rows = lax.slice_in_dim(array, low, high + 1, abs(step))
    return lax.rev(rows, (0,)) if step < 0 else rows
