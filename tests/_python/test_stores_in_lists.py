"""`items[k] = value`, where an array gives `k` and the list is long."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, operations, scenario

from autojit import autojit

KEYS = jnp.arange(50) * 7 % 23


def one_store(xs, k):
    xs[-k[1]] = 3.0
    return sum(xs), xs


def histogram(xs, k):
    xs = [0] * 100
    for i in range(len(k)):
        xs[k[i]] += 1
    return xs


def ints_and_floats(xs, k):
    ys = [0] * 100
    for i in range(len(k)):
        ys[k[i]] += k[i].item() / 2
    return ys, max(ys), ys[3:6], len(ys)


def arrays(xs, k):
    ys = [jnp.zeros(2)] * 23
    for i in range(10):
        ys[k[i]] = ys[k[i]] + i
    return jnp.stack(ys)


def union_find(xs, k):
    p = list(range(60))
    for i in range(len(k) - 1):
        a = int(k[i])
        b = int(k[i + 1])
        while p[a] != a:
            a = p[a]
        while p[b] != b:
            b = p[b]
        if a != b:
            p[a] = b
    return p


def first_seen(xs, k):
    s = [False] * 60
    out = []
    for v in k:
        if not s[v]:
            s[v] = True
            out.append(v)
    return out, s.count(True), any(s), sorted(s)[-3:]


def under_a_test(xs, k):
    if k[1] > 0:
        xs[k[2]] = -1.0
    xs.append(2.0)
    return xs[-2:], xs[k[1]]


def memo(xs, k):
    m = [None] * 60
    for v in k:
        if m[v] is None:
            m[v] = v * 2
    return m


def out_of_range(xs, k):
    try:
        xs[k[1] * 1000] = 1.0
    except IndexError as e:
        return str(e)


def distances(xs, k):
    k = np.asarray(k)
    d = [np.inf] * 60
    d[0] = 0.0
    for i in range(49):
        if d[k[i]] + 1 < d[k[i + 1]]:
            d[k[i + 1]] = d[k[i]] + np.float64(1)
    return d


@pytest.mark.parametrize(
    "fn",
    [
        one_store,
        histogram,
        ints_and_floats,
        arrays,
        union_find,
        first_seen,
        under_a_test,
        memo,
        out_of_range,
        distances,
    ],
)
def test_the_list_is_pythons(fn):
    def body(jit):
        xs = [float(i) for i in range(40)]
        return jit(fn)(xs, KEYS), xs

    scenario(body)


def test_the_program_does_not_grow_with_the_list():
    def counts(keys, size):
        found = [0] * size
        for key in keys:
            found[key] += 1
        return found

    short, long = (operations(autojit(lambda k: counts(k, size)), KEYS) for size in (30, 3000))
    assert long <= short + 10


@pytest.mark.parametrize("order", [iter, reversed, lambda items: itertools.chain(items, [2])])
def test_a_loop_over_the_list_sees_the_store(order):
    def total(key):
        items, found = [1] * 10, 0
        for item in order(items):
            items[key] = 5
            found += item
        return found

    check(total, (KEYS[1],))


@pytest.mark.parametrize("order", [lambda items: items, reversed])
def test_a_loop_that_stores_in_its_own_list_grows_linearly(order):
    def total(key, size):
        items, found = [1] * size, 0
        for item in order(items):
            items[key] = 5
            found += item
        return found

    short, long = (operations(autojit(lambda k: total(k, size)), KEYS[1]) for size in (10, 30))
    assert long <= 3.5 * short


@pytest.mark.parametrize("order", [lambda items: items, enumerate, zip])
def test_a_loop_sees_what_a_compiled_loop_appends_to_its_list(order):
    def count(x):
        items, found = [1, 2, 3], 0
        for _ in order(items):
            found += 1
            if found == 1:
                for step in range(6):
                    items.append(x + step)
        return found

    check(count, (KEYS[1],))


@pytest.mark.parametrize("order", [lambda items: items, iter, enumerate, itertools.chain])
def test_an_append_under_a_traced_test_in_a_loop_over_the_list(order):
    def count(x):
        items, found = [1, 2, 3], 0
        for _ in order(items):
            found += 1
            if found == 1 and x > 50:
                items.append(10)
        return found

    check(count, (KEYS[1],), (jnp.int32(99),))


def test_reversed_starts_at_the_end_that_the_list_had():
    def backwards(x):
        items = [x * step for step in range(6)]
        later = reversed(items)
        items.append(x)
        items[0] = -x
        return list(later)

    check(backwards, (KEYS[1],))


def test_a_pop_at_a_traced_index_in_a_loop_over_the_list():
    def total(key):
        items, found = [1, 2, 3, 4, 5], 0
        for item in items:
            found += item
            if item == 1:
                items.pop(key)
        return found

    check(total, (jnp.int32(2),), (jnp.int32(0),))


def test_arrays_keep_their_identity():
    def store(items, key, value):
        first, items[key] = items[0], value
        return items[0] is first, items[7] is value

    scenario(lambda jit: jit(store)([KEYS * i for i in range(10)], KEYS[1], KEYS))


def test_a_set_that_the_call_makes_is_filled_and_asked():
    def distinct(x, step):
        seen = {step}
        for i in range(50):
            if i * 7 % 20 not in seen:
                seen.add(i * 7 % 20)
                x = x + 1
        return x, sorted(seen)

    check(distinct, *[(jnp.ones(()), step) for step in (1, 30, 2, 40)])
