"""NumPy's conversions between dtypes on the device, and the errors that they raise."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir import casts, wide
from autojit._values import device, failures, numbers
from autojit._values.deferred import Later
from autojit._values.ndarrays import Staged


@contextlib.contextmanager
def numpys_rules() -> Iterator[None]:
    """The settings under which `jax.numpy` is closest to NumPy. No code of the user's may run."""
    with (
        wide.enabled(),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence NumPy, whose warnings about a sample say nothing of the user's data."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def converted(array: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """`array.astype(dtype)`. A float that no integer holds gives the least one, as on x86."""
    if array.dtype == dtype:
        return casts.cast(array, dtype, False)  # type: ignore[no-any-return]
    with wide.enabled():
        if dtype.kind == "b":
            return array != 0
        if array.dtype.kind == "c" and dtype.kind != "c":
            array = array.real
        if array.dtype.kind == "f" and dtype.kind in "iu":
            array = _truncated(lax.stop_gradient(array), dtype)
        return casts.cast(array, dtype, False)  # type: ignore[no-any-return]


def _truncated(array: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Floats as integers that wrap into `dtype`, where XLA would saturate."""
    signed: Any = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    array = array.astype(np.promote_types(array.dtype, np.float32))
    least = np.iinfo(signed).min
    whole = jnp.where(abs(array) < -float(least), array.astype(signed), least)
    if dtype == np.uint64:
        return jnp.where(array >= 2.0**63, array.astype(dtype), whole.astype(dtype))
    return whole


def error_of(attempt: Callable[[], object]) -> Exception | None:
    """The exception that NumPy raises in `attempt`, if it raises one."""
    try:
        with quietly():
            attempt()
    except (ArithmeticError, ValueError) as error:
        return error.with_traceback(None)
    return None


def check_range(
    value: object,
    array: jax.Array,
    dtype: np.dtype[Any],
    use: Callable[[Any], object],
    kind: Any = None,
) -> None:
    """Raise what NumPy does where `use` puts a scalar in an integer type that cannot hold it.

    `array` is the scalar on the device, or a column of them. `kind` is the class it is taken for.
    """
    kind = kind or value.__class__
    source = array.dtype
    if dtype.kind not in "iu" or source.kind not in "iuf" or np.can_cast(source, dtype):
        return
    if value.__class__ is int and device.fits(numbers.bounds_of(value), dtype):
        return
    low, high = device.int_range(dtype)
    with wide.enabled():
        if source.kind == "f":
            x = lax.stop_gradient(array).astype(float)
            cases = [(math.nan, x != x), (math.inf, abs(x) == math.inf)]
            cases += [(2.0 * high + 2, x >= high + 1.0), (2.0 * low - 2, lax.ceil(x) < float(low))]
        else:
            least, most = device.int_range(source)
            cases = [(high + 1, array > high)] if most > high else []
            cases += [(low - 1, array < low)] if least < low else []
    for example, test in cases:
        if error := error_of(lambda example=example: use(kind(example))):  # type: ignore[misc]
            if source.kind != "f" or math.isfinite(example):
                error = _out_of_bounds(array, [test for _, test in cases[-2:]], dtype)
            failures.fail_if(test.any() if test.ndim else test, error)


def _out_of_bounds(array: jax.Array, tests: list[jax.Array], dtype: np.dtype[Any]) -> OverflowError:
    """NumPy's error for the first number that fails a test. In a loop, it may lack the number."""
    if not failures.may_show_values(OverflowError):
        return OverflowError(f"Python integer out of bounds for {dtype}")
    with wide.enabled():
        number = lax.stop_gradient(array)
        if number.ndim:
            number = number.ravel()[functools.reduce(operator.or_, tests).argmax()]
    text = f"Python integer %d out of bounds for {dtype}"
    return OverflowError(Later(operator.mod, (text, Staged(number))))
