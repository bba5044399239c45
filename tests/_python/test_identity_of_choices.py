"""`is` and `id`, on a value that an array has chosen and of which the program has only a copy."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused

from autojit import autojit

ONE, TWO = jnp.float32(1), jnp.float32(2)
FIRST, SECOND = ((ONE, TWO, jnp.int32(k)) for k in (0, 1))


def assigned_together(a, b, k):
    if k > 0:
        p = q = a * 2
    else:
        p, q = a + 1, b
    return p is q


def handled(a, b, k):
    y, z = a, b * 2
    try:
        y = z
        if k > 0:
            raise ValueError
        y = a
    except ValueError:
        return y is z
    return False


def chosen_again(a, b, k):
    old = a if k > 0 else b
    new = old if k < 1 else old + 0
    return new is old, new is b


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, k: max(a, b, key=lambda v: v * k) is b,
        lambda a, b, k: (a * k or b) is b,
        lambda a, b, k: (a if k > 0 else a + 0) is a,
        lambda a, b, k: (a if k > 0 else b) is (a if k > -1 else b),
        assigned_together,
        chosen_again,
        handled,
    ],
)
def test_a_branch_keeps_the_identity_of_its_options(fn):
    check(fn, FIRST, SECOND)


def nested(a, b, k):
    y = a
    if k > 0:
        y = b if a < b else a * 3
    return y is b


def tuples(a, b, k):
    u, v = (a, 1), (b, 2)
    return (v if k > 0 else u) is v


def numpy_scalars(a, b, k):
    u, v = np.float32(a), np.float32(b)
    return [u, v][k] is v


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, k: [a, b][k] is b,
        lambda a, b, k: [(a, 1), (b, 2)][k][0] is b,
        lambda a, b, k: {0: a, 1: b}[int(k)] is b,
        lambda a, b, k: [a, b].pop(k) is b,
        lambda a, b, k: sorted([b, a])[k] is b,
        lambda a, b, k: [v for v in (a, b) if v > k][0] is b,
        lambda a, b, k: [lambda: a, lambda: b, lambda: a + 5][k]() is b,
        nested,
        tuples,
        numpy_scalars,
    ],
)
def test_a_hidden_choice_is_told_apart_by_its_value_or_refused(fn):
    compiled = check(fn, FIRST)
    assert fn(*SECOND)
    with refused("ambiguous-object"):
        compiled(*SECOND)


@pytest.mark.parametrize(
    "fn",
    [lambda a, b, k: id([a, b][k]) == id(b), lambda a, b, k: id(b if k > 0 else a) == id(b)],
)
def test_the_id_of_a_chosen_array_is_refused(fn):
    with refused("ambiguous-object"):
        autojit(fn)(*SECOND)


def test_the_id_of_a_carried_array_is_that_of_each_iteration():
    def count(a):
        found, y = 0, a
        for _ in range(10):
            found += id(y) == id(a)
            y = y + 1
        return found

    check(count, (ONE,))


def test_equal_items_are_found_after_a_loop_without_being_asked_to_be_the_same():
    def search(a, b, k):
        for _ in range(10):
            a = a + 1
        return a in [b, b + 9], (a, k) in [(b, k), (b + 9, 1)], [k + 0, 1].count(k)

    check(search, FIRST, SECOND)


def test_two_equal_ints_are_one_only_where_pythons_are():
    def same(x, a, b):
        return x, a is b, a + 1 is b + 1

    x, large = jnp.ones(()), 1000
    pairs = (1, 2), (3, 3), (large, large), (large, int("1000")), (4, 5)
    check(same, *((x, *pair) for pair in pairs))


def test_two_large_equal_ints_that_arrays_made_are_not_told_apart():
    def same(x):
        return int(x[0]) is int(x[1])

    check(same, (jnp.array([7, 7]),), (jnp.array([700, 701]),))
    with refused("ambiguous-object"):
        autojit(same)(jnp.array([700, 700]))
