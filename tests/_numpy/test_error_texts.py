"""A handler sees NumPy's own message, and a warning that would be an error is not lost."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused

from autojit import autojit

USES = {
    "scalar": lambda a, k: a[k[0]],
    "array": lambda a, k: a[k],
    "second axis": lambda a, k: a.reshape(2, 3)[:, k[1]],
    "selection": lambda a, k: a[a > 0][k[0]],
    "selection by array": lambda a, k: a[a > 0][k],
    "take": lambda a, k: np.take(a, k[k != 1]),
    "overflow": lambda a, k: a.astype(np.uint8)[2:] + int(k[1]),
    "key": lambda a, k: {0: 1.0, 1: 2.0}[k[0]],
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_handler_prints_the_value_that_was_out_of_range(use):
    def run(x, i):
        try:
            return use(np.asarray(x) * 2, np.asarray(i))
        except (LookupError, OverflowError) as error:
            print(error)

    check(run, *((jnp.arange(6.0) - 2, jnp.array(i)) for i in ([0, 1], [9, 1], [1, -8], [3, 400])))


@pytest.mark.parametrize("fn", [np.log, np.sqrt, lambda a: 1 / (a + 1), lambda a: np.exp(-800 * a)])
def test_a_new_nan_or_infinity_is_refused_where_warnings_are_errors(fn):
    compiled = autojit(lambda a: fn(a).sum())
    compiled(np.array([1.0, 2.0]))
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "another warning")
        check(lambda a: fn(a).sum(), (np.array([0.5, np.nan]),), (np.array([0.5, 0.25]),))
        with refused("warning-as-error"):
            compiled(np.array([-1.0, np.nan]))


@pytest.mark.parametrize(
    ("fn", "harmful"), [(lambda a: 7 // a, [1, 0]), (np.nanmax, [np.nan, np.nan])]
)
def test_so_is_what_numpy_warns_of_without_making_one(fn, harmful):
    with warnings.catch_warnings(action="error"):
        compiled = check(lambda a: fn(a), (np.ones_like(harmful),))
        with refused("warning-as-error"):
            compiled(np.array(harmful))
