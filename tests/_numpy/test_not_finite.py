"""A decomposition of a matrix that is not finite does what NumPy's is sure to, or is refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused

from autojit import autojit


def handled(decompose):
    def run(x):
        try:
            return decompose(np.diag(np.array(x, float)))
        except np.linalg.LinAlgError:
            return None

    return run


def singular_values(a):
    return np.linalg.svd(a, compute_uv=False)


@pytest.mark.parametrize(
    ("decompose", "value"),
    [(np.linalg.eigvalsh, np.nan), (np.linalg.eigvalsh, np.inf), (singular_values, np.inf)],
)
def test_what_lapack_decides_is_refused_past_a_handler(decompose, value):
    check(handled(decompose), (jnp.ones(2),))
    with refused("needs-a-value"):
        autojit(handled(decompose))(jnp.array([value, 1]))


def test_svd_of_a_nan_raises_as_in_numpy():
    with pytest.raises(np.linalg.LinAlgError):
        autojit(lambda x: singular_values(np.diag(np.array(x, float))))(jnp.array([np.nan, 1]))


@pytest.mark.parametrize("points", [[0, 1, 2], [0, 0, np.nan], [0, 3, np.nan], [np.nan, 0, 0]])
def test_cholesky_raises_for_a_bad_pivot_that_comes_before_a_nan(points):
    def with_jitter(x):
        kernel = np.exp(-((x[:, None] - x) ** 2)) - 0.05 * np.eye(3)
        try:
            return np.linalg.cholesky(kernel)
        except np.linalg.LinAlgError:
            return -np.linalg.cholesky(kernel + np.eye(3))

    check(with_jitter, (np.array(points, float),))
