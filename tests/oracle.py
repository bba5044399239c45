"""Plain Python is the oracle: run the same code undecorated and decorated, and compare."""

import contextlib
import io
from collections.abc import Mapping

import jax
import numpy as np
import pytest

from autojit import AutojitError, autojit


class Plain:
    """A decorator that changes nothing."""

    def __call__(self, fn=None, **_):
        return self if fn is None else fn

    method = __call__


# How far floats may differ, by the bytes of each, as a share of an array's largest value.
TOLERANCES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}


def assert_same(got, want, tol=None, at="result"):
    """Equal in type, order, dtype, value and sharing. Floats agree to rounding at their width."""
    _assert_equal(got, want, tol, at)
    assert _sharing(got, {}) == _sharing(want, {}), f"{at}: other parts are one object"


def _sharing(value, seen):
    """The nesting of `value`, with a number for each mutable part that has come before."""
    if isinstance(value, list | dict | np.ndarray):
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
    parts = value.values() if isinstance(value, dict) else value
    return [_sharing(x, seen) for x in parts] if isinstance(value, list | dict | tuple) else None


def _assert_equal(got, want, tol, at):
    if isinstance(want, jax.Array):
        assert isinstance(got, jax.Array), f"{at}: {got!r} is not an array"
        assert got.dtype == want.dtype, f"{at}: {got.dtype} is not {want.dtype}"
        if jax.dtypes.issubdtype(want.dtype, jax.dtypes.prng_key):
            got, want = jax.random.key_data(got), jax.random.key_data(want)
        return _assert_close(got, want, tol, at)
    if isinstance(want, np.ndarray | np.generic | int | float | complex):
        assert type(got) is type(want), f"{at}: {got!r}, not {want!r}"
        assert getattr(got, "dtype", None) == getattr(want, "dtype", None), f"{at}: {got.dtype}"
        return _assert_close(got, want, tol, at)
    assert type(got) is type(want), f"{at}: {got!r} is not a {type(want).__name__}"
    if isinstance(want, Mapping):
        assert list(got) == list(want), f"{at}: keys {list(got)}, not {list(want)}"
        for key in want:
            _assert_equal(got[key], want[key], tol, f"{at}[{key!r}]")
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), f"{at}: {len(got)} items, not {len(want)}"
        for i, pair in enumerate(zip(got, want)):
            _assert_equal(*pair, tol, f"{at}[{i}]")
    else:
        assert got == want, f"{at}: {got!r}, not {want!r}"


def _assert_close(got, want, tol, at):
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{at}: shape {got.shape}, not {want.shape}"
    if want.dtype.kind in "biuO":
        return np.testing.assert_array_equal(got, want, err_msg=at)
    tol = TOLERANCES[want.real.dtype.itemsize] if tol is None else tol
    got, want = got.astype(complex), want.astype(complex)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tol * scale, err_msg=at)


def printing(run, *args):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        result = run(*args)
    return result, text.getvalue()


def check(fn, *calls, tol=None, **options):
    """Call `fn` with each tuple of arguments, plain and decorated. Returns the decorated one."""
    compiled = autojit(fn, **options)
    compiled.clear_cache()
    for args in calls:
        assert_same(printing(compiled, *args), printing(fn, *args), tol)
    return compiled


def scenario(body, tol=None):
    """Run `body(jit)` with a decorator that does nothing and with autojit, and compare."""
    assert_same(printing(body, autojit), printing(body, Plain()), tol)


def refused(kind):
    """Expect the refusal that docs/errors.md lists under `kind`."""
    return pytest.raises(AutojitError, match=f"errors.md#{kind}")


def operations(compiled, *args):
    """The size of the program that these arguments compile to."""
    return compiled.lower(*args).as_text().count("stablehlo.")
