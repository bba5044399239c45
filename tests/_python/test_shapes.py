"""A traced size with no bound gets a guess for its room."""

import jax
import jax.numpy as jnp
from behaviour import noise
from oracle import check, refused, scenario

from autojit import autojit


def refills(x, key):
    dead = x > 1
    count = int(dead.sum())
    x = x.at[dead].set(jax.random.normal(key, (count,)))
    return (
        x,
        jnp.full((dead.sum(), 2), 3),
        jax.random.randint(key, shape=[2, count], minval=0, maxval=9),
    )


def test_a_count_of_a_mask_is_a_size():
    calls = [(scale * noise(100), jax.random.key(scale)) for scale in (1, 0, 9)]
    assert check(refills, *calls).cache_info().misses == 1


def test_the_room_grows():
    check(lambda n: jnp.arange(n), *((jnp.int32(n),) for n in (3, -2, 500, 7)))


def test_a_derivative_crosses_it():
    def ranked(rows):
        return sum((row[row > 0] * jnp.arange((row > 0).sum())).sum() for row in rows)

    scenario(lambda jit: jax.grad(jit(ranked))(noise(6, 9)))


def test_a_negative_size_is_refused():
    with refused("varying-size"):
        autojit(lambda n: jnp.zeros(n))(jnp.int32(-1))
