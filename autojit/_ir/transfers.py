"""Send a NumPy array to the device with one copy, which keeps it safe from later changes."""

import collections
import contextlib
import weakref

import jax
import numpy as np
from jax.typing import DTypeLike

from autojit._ir import costs, wide

_ALIGNMENT = 64  # XLA's CPU backend uses memory in place if it starts at a multiple of this.


# The memory of recent copies that nothing uses any more. A fresh page costs more than filling it.
_SPARE = collections.deque[np.ndarray](maxlen=costs.SPARE_COPIES)


def _borrowed(size: int) -> np.ndarray:
    """This many bytes, which become spare once the last view of them has gone."""
    if size > costs.SPARE_BYTES:
        return np.empty(size, np.uint8)
    memory = _spare(size)
    lent = np.frombuffer(memory.data, np.uint8)  # Views of it keep it alive, and not only `memory`.
    weakref.finalize(lent, _SPARE.append, memory).atexit = False
    return lent


def _spare(size: int) -> np.ndarray:
    with contextlib.suppress(IndexError):  # Another thread took the last one.
        for _ in range(len(_SPARE)):
            if (memory := _SPARE.popleft()).size == size:
                return memory
            _SPARE.append(memory)
    return np.empty(size, np.uint8)


def is_slow_to_send(value: object) -> bool:
    """Whether `value` is a NumPy array whose copies take longer than a call of JAX's does."""
    return type(value) is np.ndarray and value.nbytes >= costs.LARGE_BYTES


def private_copy(value: np.ndarray | np.generic, dtype: DTypeLike) -> np.ndarray:
    """A copy in this dtype, which the device need not copy again."""
    if not is_slow_to_send(value):
        return np.array(value, dtype)
    size = value.size * np.dtype(dtype).itemsize
    memory = _borrowed(size + _ALIGNMENT)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + size].view(dtype).reshape(value.shape)
    np.copyto(copy, value, "unsafe")
    return copy


def at_full_width(array: np.ndarray) -> jax.Array:
    """An array on the device at its own width. As words, the program would have to join them."""
    with jax.core.eval_context(), wide.enabled():
        return jax.device_put(private_copy(array, array.dtype))  # type: ignore[no-any-return]
