"""64-bit values in a program that otherwise has JAX's 32-bit defaults.

An operation that is staged while 64-bit mode is on stays wide in an ordinary `jax.jit`, and under
`vmap` and `grad`. Only the boundary with the host narrows it, so values cross that as 32-bit words.
"""

import contextlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from autojit import _private

_WIDE: frozenset[object] = frozenset(
    map(np.dtype, (np.int64, np.uint64, np.float64, np.complex128))
)


def enabled() -> AbstractContextManager[object]:
    """64-bit mode. No code of the user's may run inside it, because it changes JAX's defaults."""
    mode: AbstractContextManager[object] = jax.enable_x64(True)
    return mode if jax.config.jax_numpy_dtype_promotion == "standard" else _leniently(mode)


@contextlib.contextmanager
def _leniently(mode: AbstractContextManager[object]) -> Iterator[None]:
    """The user's strict promotion is not for autojit's own arithmetic."""
    with mode, jax.numpy_dtype_promotion("standard"):
        yield


def is_wide(dtype: DTypeLike | None) -> bool:
    """Whether JAX would narrow this type under the current settings."""
    return dtype in _WIDE and not jax.config.jax_enable_x64


def enabled_for(*dtypes: DTypeLike | None) -> AbstractContextManager[object]:
    """64-bit mode, if any of these types needs it."""
    return enabled() if any(map(is_wide, dtypes)) else contextlib.nullcontext()


def host_words(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """The bits of each of these host values, as 32-bit words along a new last axis."""
    return np.array(values, dtype)[..., None].view(np.uint32)


def host_values(words: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """The inverse of `host_words`."""
    return np.array(words, order="C").view(dtype)[..., 0]


def to_words(array: jax.Array) -> jax.Array:
    """`host_words` on the device. No derivative passes."""
    with enabled():
        array = lax.stop_gradient(array)
        if array.dtype == np.complex128:
            return lax.concatenate([to_words(array.real), to_words(array.imag)], array.ndim)
        return lax.bitcast_convert_type(array, np.uint32)


def from_words(words: ArrayLike, dtype: DTypeLike) -> jax.Array:
    """`host_values` on the device."""
    with enabled():
        if dtype == np.complex128:
            return lax.complex(
                *(from_words(w, np.float64) for w in lax.split(words, (2, 2), np.ndim(words) - 1))
            )
        return lax.bitcast_convert_type(words, dtype)


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """A mode in which JAX keeps the 64-bit types that it is given, and has its usual defaults."""
    with _private.explicit_wide_types():
        yield


def enabled_in(eqns: Iterable[Any]) -> AbstractContextManager[object]:
    """64-bit mode, if any of these equations has an operand or a result that needs it."""
    atoms = (atom for eqn in eqns for atom in (*eqn.invars, *eqn.outvars))
    return enabled_for(*{getattr(atom.aval, "dtype", None) for atom in atoms})
