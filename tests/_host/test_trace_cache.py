"""JAX's cached trace of a function is not used where Python would not have made it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from jax import lax
from oracle import assert_same, check, printing, refused

from autojit import autojit

X = jnp.arange(1.0, 31.0)


def in_a_cond(fn):
    return lambda v: lax.cond(v > 0, fn, fn, v)


CACHING = [jax.checkpoint, jax.jit, in_a_cond, eqx.filter_jit, nnx.jit, nnx.remat]


@pytest.mark.parametrize("wrap", CACHING)
@pytest.mark.parametrize("scale", [1, X[2]], ids=["number", "array"])
def test_each_side_of_a_branch_has_its_own_closure(wrap, scale):
    def either(x):
        scaled = wrap(lambda v: v * weight)
        if x[0] > 5:
            weight = 2 * scale
            return scaled(x[1])
        weight = 3 * scale
        return scaled(x[1])

    check(either, (X,), (10 * X,))


@pytest.mark.parametrize("wrap", [jax.checkpoint, in_a_cond])
def test_a_raise_in_it_is_seen_in_a_rolled_loop(wrap):
    def small(v):
        if v > 100:
            raise ValueError("large")
        return v

    @autojit
    def total(x):
        return sum(wrap(small)(v) for v in x)

    assert_same(total(X), X.sum())
    with pytest.raises(ValueError, match="large"):
        total(10 * X)


def test_a_print_in_it_follows_the_tests_of_each_line_that_uses_it():
    def shown(v):
        print(v)
        return v

    @autojit
    def show(x):
        for v in x:
            if v > 29:
                jax.checkpoint(shown)(v)
            if v < 2:
                jax.checkpoint(shown)(v)

    assert printing(show, X)[1].split() == ["1.0", "30.0"]


def test_one_that_closes_over_an_earlier_iteration_is_refused():
    def total(x):
        result, scaled = 0.0, in_a_cond(lambda v: v * i)
        for i in range(len(x)):
            result += scaled(x[i])
        return result

    with refused("cannot-leave"):
        autojit(total)(X)
