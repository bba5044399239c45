"""Send a NumPy array to the device with one copy, which keeps it safe from later changes."""

import jax
import numpy as np
from jax.typing import DTypeLike

from autojit._ir import costs, wide

_ALIGNMENT = 64  # XLA's CPU backend uses memory in place if it starts at a multiple of this.


def is_slow_to_send(value: object) -> bool:
    """Whether `value` is a NumPy array whose copies take longer than a call of JAX's does."""
    return type(value) is np.ndarray and value.nbytes >= costs.LARGE_BYTES


def private_copy(value: np.ndarray | np.generic, dtype: DTypeLike) -> np.ndarray:
    """A copy in this dtype, which the device need not copy again."""
    if not is_slow_to_send(value):
        return np.array(value, dtype)
    size = value.size * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + size].view(dtype).reshape(value.shape)
    np.copyto(copy, value, "unsafe")
    return copy


def at_full_width(array: np.ndarray) -> jax.Array:
    """An array on the device at its own width. As words, the program would have to join them."""
    with jax.core.eval_context(), wide.enabled():
        return jax.device_put(private_copy(array, array.dtype))  # type: ignore[no-any-return]
