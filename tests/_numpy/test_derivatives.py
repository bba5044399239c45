"""A derivative through NumPy's functions is the true one, or is refused. It is never just zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from oracle import assert_same, check, refused, scenario

from autojit import autojit, on_host

X = np.array([1.0, 2, 4])


def gradient(fn, inside):
    loss = lambda x: jnp.float32((fn if inside else autojit(fn))(x))
    return (autojit(jax.grad(loss)) if inside else jax.grad(loss))(jnp.float32(X))


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.percentile(np.array(x, float), 30),
        lambda x: scipy.special.logsumexp(x),
        lambda x: scipy.stats.norm.logpdf(np.asarray(x, float)).sum() + x.sum(),
        lambda x: scipy.stats.norm(x, 1).pdf(0.0).sum(),
        lambda x: np.polyfit(X, np.array(x, float), 1)[0] + x.sum(),
        lambda x: on_host(abs, returns=0.0)(float(x[0])),
    ],
)
def test_one_through_the_host_is_refused(fn, inside):
    with refused("needs-a-value"):
        gradient(fn, inside)


@pytest.mark.parametrize(
    "fn",
    [
        lambda y: y[np.argpartition(y, 1)[0]] ** 2,  # The host gives only integers.
        lambda y: np.trapezoid(np.gradient(y**2, 0.5)) + np.average(y, weights=y**2),
        lambda y: np.interp(y, np.arange(-4.5, 5), np.arange(10) ** 2 * y[0]).sum(),
        lambda y: np.abs(np.fft.fft(y)).sum(),
        lambda y: np.angle(y + 1j).sum() + np.conj(y * (1 + 2j)).imag.sum(),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_any_other_is_that_of_finite_differences(fn, inside):
    slopes = [(fn(X + step) - fn(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_same(gradient(lambda x: fn(np.array(x, float)), inside), jnp.float32(np.array(slopes)))


@pytest.mark.parametrize("triangle", ["L", "U"])
def test_eigenvalues_depend_on_one_triangle(triangle):
    def gap(x):
        matrix = np.outer(np.array(x, float), X[::-1])
        return np.ptp(np.linalg.eigvalsh(matrix, triangle))

    slopes = [(gap(X + step) - gap(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient(gap, False), slopes, rtol=1e-5)


def test_the_distinct_values_of_a_jax_array_are_constants():
    def squares(x):
        return (jnp.unique(x) ** 2).sum() + x.sum()

    scenario(lambda jit: jax.grad(jit(squares))(jnp.array([1.0, 2.0, 2.0])))


def test_scipy_works_on_what_the_host_gave_back():
    def evidence(x):
        total = scipy.special.logsumexp(scipy.stats.norm(x[0], 1).logpdf(np.ones(3)) + 1)
        for _ in range(5):
            x = x + np.column_stack([scipy.stats.multivariate_normal(x).logpdf(np.eye(3))]).mean()
            if x[0] < -5:
                break
        return total, x

    check(evidence, (np.array([0.5, 0.25, 0]),))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_singular_matrix_has_the_true_derivative_of_its_determinant(size):
    start, change = np.random.default_rng(size).integers(-3, 4, (2, size, size)).astype(float)
    start[:, 0] = 0

    def volume(t):
        return np.linalg.det(start + np.array(t, float) * change)

    slope = jax.grad(autojit(lambda t: jnp.float32(volume(t))))(0.0)
    assert slope == pytest.approx((volume(1e-6) - volume(-1e-6)) / 2e-6, 1e-5) != 0
