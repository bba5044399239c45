"""`np.linalg` and `np.fft` on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context.ownership import here
from autojit._ir.autodiff import linear
from autojit._numpy import casting
from autojit._numpy.functions import add
from autojit._numpy.rows import Cast, Outcome, Unsupported
from autojit._report.errors import refusal

Array = jax.Array


def _factored(outcome: Outcome, a: Array) -> None:
    """Raise NumPy's error for a matrix whose elimination meets a pivot of zero."""
    pivots = jnp.diagonal(lax.linalg.lu(lax.stop_gradient(a))[0], axis1=-2, axis2=-1)
    outcome.fail_if(pivots == 0, np.linalg.LinAlgError("Singular matrix"))


def _solve(outcome: Outcome, a: Array, b: Array) -> Any:
    _factored(outcome, a)
    return jnp.linalg.solve(a, b)


def _inverse(outcome: Outcome, a: Array) -> Any:
    _factored(outcome, a)
    return jnp.linalg.inv(a)


def _plain_determinant(a: Array) -> Array:
    """Zero wherever elimination finds it so, which JAX's formula for small matrices may miss."""
    found: Array = jnp.linalg.det(a)
    if a.shape[-1] not in (2, 3):
        return found
    pivots = jnp.diagonal(lax.linalg.lu(lax.stop_gradient(a))[0], axis1=-2, axis2=-1)
    return jnp.where((pivots == 0).any(-1), found - lax.stop_gradient(found), found)


_determinant = jax.custom_jvp(_plain_determinant)


@_determinant.defjvp
def _determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """JAX's own rule, but for a singular matrix, where that may give zero and be wrong."""
    with casting.numpys_rules():
        found, change = jax.jvp(_plain_determinant, primals, tangents)
        if primals[0].shape[-1] < 2:
            return found, change
        singular = jnp.where((found == 0)[..., None, None], primals[0], 0)
        cofactors = lax.cond((found == 0).any(), _cofactors, jnp.zeros_like, singular)
        return found, jnp.where(found == 0, (cofactors * tangents[0]).sum((-2, -1)), change)


def _cofactors(a: Array) -> Array:
    u, values, vh = jnp.linalg.svd(a, full_matrices=False)
    others = jnp.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    sign = jnp.linalg.det(u @ vh)[..., None, None]
    return sign * ((u * others[..., None, :]) @ vh).conj()  # type: ignore[no-any-return]


def _cholesky(outcome: Outcome, a: Array) -> Array:
    """JAX fills the whole factor with NaN if LAPACK fails. A NaN of `a` only spreads onwards."""
    lower = lax.linalg.cholesky(a, symmetrize_input=False)
    has_failed = (jnp.isnan(lower) & ~jnp.isnan(a))[..., :1, :1]
    outcome.fail_if(has_failed, np.linalg.LinAlgError("Matrix is not positive definite"))
    return lower


def _finite(outcome: Outcome, a: Array) -> Array:
    """A matrix on which an iterative decomposition ends. One that is not finite is refused."""
    is_finite = jnp.isfinite(a).all()
    what = "This matrix is not finite, and LAPACK decides whether that raises or gives NaN."
    outcome.fail_if(~is_finite, refusal("needs-a-value", f"{what} Test it first.", here()))
    return jnp.where(is_finite, a, 0)


def _svd(outcome: Outcome, a: Array, **options: Any) -> Any:
    outcome.fail_if(jnp.isnan(a), np.linalg.LinAlgError("SVD did not converge"))
    return jnp.linalg.svd(_finite(outcome, a), **options)


def _norm(_: Outcome, x: Array, ord: object = None, axis: Any = None, **options: Any) -> Any:
    is_of_matrices = x.ndim == 2 if axis is None else np.size(axis) == 2
    if is_of_matrices and ord in (2, -2, "nuc"):
        raise Unsupported
    return jnp.linalg.norm(x, ord, axis, **options)


def _power(_: Outcome, a: Array, n: int) -> Any:
    if n < 0:
        raise Unsupported
    return jnp.linalg.matrix_power(a, n)


def _transform(name: str) -> Callable[..., Array]:
    """A Fourier transform, whose transpose JAX gets wrong unless 64-bit mode is on."""
    fn = getattr(jnp.fft, name)
    return lambda _, a, **options: linear.call(functools.partial(fn, **options), a)


def _eigh(outcome: Outcome, a: Array, UPLO: str = "L") -> Any:
    """The decomposition of the matrix that one triangle stands for, and so is its derivative."""
    half = a if UPLO.upper() == "L" else a.mT.conj()
    whole = jnp.where(np.tri(a.shape[-1], dtype=bool), half, half.mT.conj())
    return jnp.linalg.eigh(_finite(outcome, whole), symmetrize_input=False)


_DOUBLE = {"home": np.linalg, "cast": Cast.DOUBLE}
add("solve", "a! b!", _solve, **_DOUBLE)
add("inv", "a!", _inverse, **_DOUBLE)
add("cholesky", "a!", _cholesky, **_DOUBLE)
add("det", "a!", lambda _, a: _determinant(a), **_DOUBLE)
add("slogdet", "a!", **_DOUBLE)
add("qr", "a!", **_DOUBLE)
add("eigh", "a! UPLO", _eigh, **_DOUBLE)
add("eigvalsh", "a! UPLO", lambda *args, **options: _eigh(*args, **options)[0], **_DOUBLE)
add("svd", "a! full_matrices compute_uv", _svd, **_DOUBLE)
add("norm", "x! ord axis keepdims", _norm, np.linalg, cast=Cast.INEXACT)
add("matrix_power", "a! n", _power, np.linalg, kinds="iufc")
for _name in "fft", "ifft", "rfft", "irfft":
    for _suffix, _parameters in ("", "n axis"), ("2", "s axes"), ("n", "s axes"):
        _lower = _transform(_name + _suffix)
        add(_name + _suffix, f"a! {_parameters} norm", _lower, np.fft, cast=Cast.INEXACT)
add("fftshift ifftshift", "x! axes", home=np.fft)
