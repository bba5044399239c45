"""Linen names its layers and draws its keys by counters, which only the side taken may move."""

import jax
import jax.numpy as jnp
import pytest
from flax import linen
from oracle import check, refused

from autojit import autojit

X = jnp.ones(1)
NAMES = "Dense_0", "Dense_1", "Dense_2", "extra"
VARIABLES = {
    "params": {name: {"kernel": X[None] * (i + 2), "bias": 0 * X} for i, name in enumerate(NAMES)}
}


def applied(body):
    class Net(linen.Module):
        @linen.compact
        def __call__(self, *args):
            return body(self, *args)

    rngs = {"dropout": jax.random.key(0)}
    return lambda *args: Net().apply(VARIABLES, *args, rngs=rngs, mutable="seen")


def test_a_test_on_a_changing_number_keeps_the_names_and_the_keys():
    def body(_, x, step):
        if step < 2:
            x = linen.Dropout(0.1, deterministic=False)(linen.Dense(1)(x))
        return linen.Dropout(0.5, deterministic=False)(linen.Dense(1)(x) * jnp.ones(16))

    check(applied(body), *((X, step) for step in (0, 1, 2, 3, 1)))


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: linen.Dense(1)(linen.Dense(1, name="extra")(x) if x[0] > 0 else x),
        lambda _, x: linen.Dense(1)(x) if x[0] > 0 else x,
    ],
    ids=["named", "last"],
)
def test_a_layer_under_a_traced_test_works_if_no_later_one_depends_on_it(body):
    check(applied(body), (X,), (-X,))


def layer_after_a_test(_, x):
    if x[0] > 0:
        x = linen.Dense(1)(x)
    return linen.Dense(1)(x)


def layer_in_a_while(_, x):
    while x[0] < 20:
        x = linen.Dense(1)(x)
    return x


@pytest.mark.parametrize("body", [layer_after_a_test, layer_in_a_while])
def test_state_that_an_array_would_decide_is_refused(body):
    with refused("conditional-host-state"):
        autojit(applied(body))(X)
