"""An array that is weakly typed on one path keeps the dtypes that it would lead to."""

import jax
import jax.numpy as jnp
import pytest
from oracle import check, operations, refused

from autojit import autojit

CALLS = [(jnp.array(x),) for x in ([1.0, 2.0, 3.0], [-1.0, 5.0, 0.5], [4.0, -2.0, 1.0])]


def of_another_length(x):
    return x if x.sum() > 5 else jnp.atleast_1d(0)


def against_a_varying_size(x):
    z = x[x > 1] if x.sum() > 5 else jnp.full(2, 7)
    return z, z // 2


def grown_in_a_loop(x):
    z = jnp.full(2, 7)
    while z.sum() < x[0] * 10:
        z = jnp.append(z, x[1] ** 2)
    return z


def meets_half_precision(x):
    scale = jnp.asarray(0.5)
    if x.sum() > 5:
        scale = x.sum()
    return scale * x.astype(jnp.bfloat16)


def meets_bytes(x):
    return (x.sum().astype(int) if x.sum() > 5 else jnp.asarray(100)) * x.astype(jnp.int8)


def after_a_loop_that_may_not_run(x):
    z = jnp.asarray(0.5)
    while z < x[0] * 10:
        z = z + x[1] ** 2
    return z * x.astype(jnp.bfloat16)


def picked_from_a_list(x):
    return [jnp.asarray(1), x[0]][int(x[0] > 0)], sorted([x[0], jnp.asarray(2), x[1]])


def each_result_has_its_own_dtype(x):
    return jnp.atleast_1d(x, x.sum() if x.sum() > 5 else 0)


def under_a_gradient(x):
    def loss(x):
        total = jnp.array(0.0)
        for v in jnp.tile(x, 10):
            if v > 3.5:
                total += v * v
        return (total * x.astype(jnp.bfloat16)).astype(jnp.float32).sum()

    return jax.grad(loss)(x)


def stacked_beside_half_precision(x):
    total, history = jnp.array(0.0), []
    for v in jnp.tile(x, 20):
        if v > 3.5:
            total += v
        history.append(total)
    scaled = x.sum() * x.astype(jnp.bfloat16)
    return jnp.stack(history), jnp.array([total, total]), scaled


def reshaped_or_given_to_a_method(x):
    level = x.argmax() if x[0] > 0 else jnp.array(200)
    return level.reshape(1) + jnp.full(3, 100, jnp.uint8), x.astype(jnp.bfloat16).clip(level / 2)


def carried_beside_a_raw_key(x):
    start = x.argmax() if x[0] > 0 else jnp.array(0)
    carry = start, jax.random.PRNGKey(0)
    steps = jax.lax.scan(lambda c, v: ((c[0] + 1, jax.random.split(c[1])[0]), v), carry, x)[0]
    return steps, start * x.astype(jnp.int8)


@pytest.mark.parametrize(
    "fn",
    [
        of_another_length,
        against_a_varying_size,
        grown_in_a_loop,
        meets_half_precision,
        meets_bytes,
        after_a_loop_that_may_not_run,
        picked_from_a_list,
        each_result_has_its_own_dtype,
        under_a_gradient,
        reshaped_or_given_to_a_method,
        carried_beside_a_raw_key,
        stacked_beside_half_precision,
    ],
)
def test_dtypes_are_pythons(fn):
    check(fn, *CALLS)


def test_a_weak_start_costs_nothing_where_no_type_is_narrower():
    def total_from(start):
        def add_up(x):
            total = start()
            for v in jnp.tile(x, 30):
                if v > 1.5:
                    total += v
            return total

        return operations(autojit(add_up), *CALLS[0])

    assert total_from(lambda: jnp.array(0.0)) <= total_from(lambda: jnp.zeros(())) + 1


def test_text_shows_that_an_array_is_weak():
    check(lambda x: print([x * 2]), (jnp.array(1.0),))


def test_an_outer_vmap_is_refused_a_weak_value_that_the_other_dtype_cannot_hold():
    def last_above(start, x):
        found = jnp.array(start)
        for v in x:
            if v > 2:
                found = v
        return found

    rows = jnp.ones((2, 3), jnp.uint8)
    assert jax.vmap(autojit(lambda x: last_above(7, x)))(rows).tolist() == [7, 7]
    with refused("host-result"):
        jax.vmap(autojit(lambda x: last_above(-1, x)))(rows)
