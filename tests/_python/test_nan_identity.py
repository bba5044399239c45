"""`is` and `in` tell one NaN from another."""

import math

import jax.numpy as jnp
import pytest
from oracle import check, refused

from autojit import autojit


def test_an_argument_is_the_nan_that_it_is():
    calls = [(value,) for value in (math.nan, float("nan"), 1.0, math.nan)]
    check(lambda value: (value is math.nan, value in [math.nan]), *calls)


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
def test_a_long_list_holds_the_callers_nan():
    check(lambda xs, value: value in xs, ([1.0] * 600 + [math.nan], math.nan))


def test_a_nan_that_an_array_chose_is_refused():
    def is_missing(x):
        value = x.item() if x > 0 else math.nan
        return value is math.nan

    check(is_missing, (jnp.float32(1),))
    with refused("ambiguous-object"):
        autojit(is_missing)(jnp.float32(-1))


def test_an_equal_float_is_in_a_list_but_is_not_asked_to_be_the_same():
    check(lambda x: x.item() in [1.0, math.inf], (jnp.float32(math.inf),))
    with refused("ambiguous-object"):
        autojit(lambda x: x.item() is math.inf)(jnp.float32(math.inf))
