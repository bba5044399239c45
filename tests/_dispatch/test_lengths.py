"""Lengths that change from call to call share programs, and the padding never shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, scenario

from autojit import autojit
from autojit._ir import costs

LENGTHS = [*range(33, 41), 64, 47]
SHARED = costs.EXACT_LENGTHS + 1


def vectors(xp=jnp, lengths=LENGTHS):
    return [(xp.asarray(np.sin(np.arange(n, dtype="float32"))),) for n in lengths]


FUNCTIONS = {
    "statistics": lambda x: ((x - x.mean()) / x.std(), x.min(), len(x)),
    "attention": lambda x: jax.nn.softmax(x[:, None] * x) @ x,
    "dropout": lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape),
    "ends": lambda x: (x[-3:], x[1:] - x[:-1], x[::-2]),
    "gradient": lambda x: jax.grad(lambda x: jnp.log(abs(x) + 1e-3).mean())(x),
    "loop": lambda x: sum(x[i] * i for i in range(len(x))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_lengths_share_a_program(name):
    assert check(FUNCTIONS[name], *vectors()).cache_info().misses == SHARED


def test_a_test_on_the_length_sees_the_true_one():
    check(lambda x: x.sum() if len(x) == 47 or len(x) % 2 == 0 else x.max(), *vectors())


def test_lengths_of_zero_and_one_after_padding():
    check(lambda x: jnp.squeeze(x * 2), *vectors(lengths=[3, 4, 5, 6, 7, 1, 0, 2]))


def test_a_function_with_no_rule_compiles_exactly():
    compiled = check(lambda x: abs(jnp.fft.rfft(x)), *vectors(lengths=LENGTHS[:6]))
    assert compiled.cache_info().misses == 6


def test_padding_can_be_turned_off():
    compiled = check(lambda x: x.sum(), *vectors(lengths=LENGTHS[:6]), pad=False)
    assert compiled.cache_info().misses == 6


def test_a_settled_length_gets_its_own_program():
    compiled, (last,) = check(lambda x: x.sum(), *vectors()), vectors()[-1]
    for _ in range(costs.SETTLED_CALLS + 2):
        compiled(last)
    assert compiled.cache_info().misses == SHARED + 1
    assert "padded" not in str(autojit.explain(compiled, last))


def test_a_count_that_keeps_changing():
    def power(x, n):
        for _ in range(n):
            x = jnp.cos(x)
        return x

    compiled = check(power, *((jnp.float32(1), n) for n in range(10, 30)))
    assert compiled.cache_info().misses <= SHARED


def test_a_callers_numpy_array_is_written_at_every_length():
    def body(jit):
        @jit
        def smooth(a):
            for i in range(1, len(a)):
                a[i] = (a[i] + a[i - 1]) / 2

        arrays = [np.array(a) for (a,) in vectors(np)]
        return [*map(smooth, arrays)], arrays

    scenario(body)


def test_a_numpy_result_has_no_gaps():
    double = autojit(lambda a: a * 2)
    assert all(double(np.ones((2, length))).flags.c_contiguous for length in LENGTHS)
    assert double.cache_info().misses == SHARED


def test_an_argument_of_changing_length_is_shuffled_in_place():
    def body(jit):
        @jit
        def first(x, rng):
            rng.shuffle(x)
            return x[0]

        rng = np.random.default_rng(0)
        return [(first(x, rng), x) for (x,) in vectors(np)]

    scenario(body)


def test_random_keys_of_a_padded_length_are_sliced():
    def later_keys(key, x):
        return jax.random.split(key, len(x))[1:]

    check(later_keys, *((jax.random.key(0), jnp.ones(n)) for n in (6, 7, 9, 10, 13, 11)))
