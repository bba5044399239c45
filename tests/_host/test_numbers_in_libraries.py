"""A Python number that changes is still a Python number in optax and in Equinox."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pytest
from jax.example_libraries import optimizers
from oracle import check, refused, scenario

from autojit import autojit

X = jnp.array([1.0, -2.0])


def adam_with_its_decay(x, k):
    adam = optax.adam(0.1 * k, b2=1 - k * 1e-5)
    return adam.update(x, adam.init(x))


def constant_schedule(x, k):
    return optax.constant_schedule(k * 0.5)(3), optax.constant_schedule(int(x[0]) * k)(3) * 2**40


def average(x, k):
    return optax.incremental_update({"w": x * 0}, {"w": x * 1e3}, 1 - k * 1e-5)


def state_and_steps(x, k):
    every = optax.MultiSteps(optax.sgd(0.1), k)
    return every.update(x, every.init(x))[0], optax.ScaleByScheduleState(count=k)


def example_optimizer(x, k):
    init, update, params = optimizers.adam(0.1, b2=1 - k * 1e-5)
    return params(update(k, x, init(x)))


def mapped(x, k):
    return eqx.filter_vmap(lambda row, s, k: (row * s, s * 2, k))(x, float(x.sum()), k)


def jitted(x, k):
    sees_an_array = eqx.filter_jit(lambda x, s: jnp.where(eqx.is_array(s), x, x * s))
    return sees_an_array(x, s=float(x[0])), eqx.filter_jit(lambda k: k * 2**40)(k)


def in_a_dict_or_a_partial(x, k):
    scale = eqx.filter_jit(functools.partial(lambda k, x, by: x * by["rate"] * k, 2))
    return scale(x, {"rate": float(x[0])}), eqx.filter_jit(jnp.multiply)(x, float(x[0]))


def injected(x, k):
    sgd = optax.inject_hyperparams(optax.sgd)(learning_rate=0.1 * k)
    return sgd.update(x, sgd.init(x))[0]


class Scale(eqx.Module):
    by: jnp.ndarray

    def __call__(self, x, s):
        return self.by * x * s

    @eqx.filter_jit
    def twice(self, x, s):
        return self(self(x, s), s)


def in_a_loop(x, k):
    step, n = Scale(abs(x)), k
    while abs(x).sum() < 100:
        x, n = eqx.filter_jit(step)(step.twice(x, n), n), n + 1
    return x


@pytest.mark.parametrize(
    "fn",
    [
        adam_with_its_decay,
        constant_schedule,
        average,
        state_and_steps,
        example_optimizer,
        mapped,
        jitted,
        in_a_loop,
        in_a_dict_or_a_partial,
    ],
)
def test_the_library_gives_what_it_gives_python(fn):
    check(fn, *[(X * k, k) for k in (1, 2, 3)])


@pytest.mark.parametrize("fn", [adam_with_its_decay, injected])
def test_a_changing_rate_compiles_once_more(fn):
    compiled = check(fn, *[(X, k) for k in range(1, 6)])
    assert compiled.cache_info().currsize == 2


def test_a_tree_of_changing_numbers_compiles_once_more():
    def scaled(x, k):
        return jax.tree.map(lambda each: each * 0.1, {"x": x, "rate": k * 0.1, "step": k})

    assert check(scaled, *[(X, k) for k in range(1, 6)]).cache_info().currsize == 2


def test_an_optimizer_that_the_call_made_works_outside_it():
    def body(jit):
        make = jit(lambda rate: optax.adam(rate, b2=1 - rate / 1000))
        return [(adam := make(rate)).update(X, adam.init(X)) for rate in (0.1, 0.2, 0.3)]

    scenario(body)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: eqx.filter_jit(lambda s: s * 2)(float(x[0])),
        lambda x: eqx.filter_jit(lambda scale: scale(x, 1))(Scale(float(x[0]))),
    ],
    ids=["returned", "in an attribute"],
)
def test_a_traced_number_that_filter_jit_would_keep_is_refused(fn):
    with refused("needs-a-value"):
        autojit(fn)(X)
