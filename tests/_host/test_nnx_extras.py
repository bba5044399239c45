"""Flax NNX's less usual ways to hold state."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from oracle import assert_same, scenario

from autojit import autojit

X = jnp.arange(8.0).reshape(2, 4)


def test_a_hijax_variable_is_updated():
    class Total(nnx.Module):
        def __init__(self):
            self.value = nnx.Variable(jnp.zeros(4), hijax=True)

    def body(jit):
        @jit
        def add(total, rows):
            for row in rows:
                if row[0] > 0:
                    total.value[...] += row
            return total.value[...].sum()

        total = Total()
        return add(total, X), add(total, X + 1), total.value[...]

    scenario(body)


def test_cached_partial_takes_a_decorated_function():
    def outcome(jit):
        norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
        step = nnx.cached_partial(jit(lambda norm, x: norm(x)), norm)
        return step(X), step(X * 2), step(X * 3), norm.mean[...]

    assert_same(outcome(autojit), outcome(nnx.jit))


@pytest.mark.parametrize("make", [lambda x: np.array(x, float) / 3, lambda x: float(x.sum())])
def test_a_parameter_converts_what_is_assigned_to_all_of_it(make):
    def body(jit):
        def load(param, x):
            param[...] = make(x)

        jit(load)(param := nnx.Param(jnp.zeros(())), jnp.ones(()))
        return param.get_value()

    scenario(body)
