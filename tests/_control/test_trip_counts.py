"""A loop that Python's own numbers end is counted on the host, and then rolled."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check, operations, refused

from autojit import autojit
from autojit._ir import costs

X = jnp.ones(2)


def by_time(x, end):
    t = 0.0
    n = 0
    out = []
    while t < end:
        x = x + 0.01 * np.cos(t) * x
        t += 0.01
        n += 1
        if n % 50 == 0:
            out.append(x)
    return x, t, n, out


def by_a_counter(x, end):
    i = 0
    while i < end * 100:
        x = x * 0.999 + i
        i += 1
    else:
        x = x + 1
    return x, i


def by_a_break(x, end):
    k = 27
    for i in itertools.count():
        x = x + k % 3
        k = (k * 5 + 1) % 100003
        if i >= end * 100:
            break
        x = x * 0.5
    return x, i, k


def by_a_return(x, end):
    t = 1.0
    while True:
        t *= 1.001
        if t > end:
            return x, t
        x = x + t


def by_a_raise(x, end):
    i = 0
    try:
        while True:
            x = x + 1
            i += 1
            if i == 300:
                raise KeyError(i)
    except KeyError as e:
        return x, e.args


def by_a_look_up(x, end):
    i = 0
    xs = list(range(300))
    try:
        while True:
            x = x + xs[i]
            i += 1
    except IndexError as e:
        return x, i


def by_a_division(x, end):
    i = 0
    try:
        while True:
            i += 1
            q = 1 / (300 - i)
            x = x + 1
    except ZeroDivisionError as e:
        return x, i


def by_an_iterator(x, end):
    r = iter(range(300))
    while True:
        try:
            x = x + next(r)
        except StopIteration:
            return x


def by_an_empty_stack(x, end):
    s = list(range(300))
    while s:
        x = x + s.pop()
    return x


def nested(x, end):
    for i in range(10):
        j = 0
        while j < 200:
            x = x * 0.99 + i * j
            j += 1
    return x, j


def by_an_array_at_times(x, end):
    i = 0
    while True:
        i += 1
        x = x * 0.99
        if i % 100 == 0 and x.sum() < 0.01:
            break
    return x, i


def with_output(x, end):
    i = 0
    while i < 200:
        i += 1
        x = x + 1
        if i % 40 == 0:
            print(i, x)
    return x


def collatz(x, end):
    n = 27
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        x = x + n
    return x


def by_a_length(x, end):
    out = [x]
    while len(out) < 300:
        out.append(out[-1] * 0.99)
    return out[-1], len(out)


ROLLED = [by_time, by_a_counter, by_a_break, by_a_return]
OTHERS = [by_a_raise, by_a_look_up, by_a_division, by_an_iterator, by_an_empty_stack, nested]
OTHERS += [by_an_array_at_times, with_output, collatz, by_a_length]


@pytest.mark.parametrize("fn", ROLLED + OTHERS)
def test_it_ends_where_pythons_does(fn):
    check(fn, (X, 5), (np.ones(2), 5), (X, 3))


def test_it_may_run_past_the_limit_on_iterations_in_python():
    check(by_a_counter, (np.ones(2), 2500))


def test_its_program_does_not_grow():
    short, long = (operations(autojit(lambda x: by_a_counter(x, end)), X) for end in (5, 500))
    assert long <= short + 10


def test_a_gradient_crosses_it():
    def loss(x):
        return by_time(x, 3)[0].sum()

    assert_same(jax.grad(autojit(loss))(X), jax.grad(loss)(X))


def test_an_endless_one_is_refused():
    def forever(x):
        for i in itertools.count():
            x = x + i

    with refused("limit") as error:
        autojit(forever)(X)
    assert "has not ended" in str(error.value)


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
def test_one_that_cannot_roll_has_a_lower_limit_if_it_works_on_arrays(monkeypatch):
    def fill(x, step):
        seen = set()
        while len(seen) < 300:
            seen.add(len(seen))
            x = step(x)
        return x

    monkeypatch.setattr(costs, "WHILE_TRIPS", 200)
    check(fill, (X, lambda x: x))
    with refused("limit") as error:
        autojit(fill)(X, jnp.cos)
    assert "has not ended" in str(error.value)


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
def test_the_floats_that_end_it_are_pythons_own():
    def halvings():
        size, hits = 1.0, 0
        while True:
            size /= 2
            if size == 0:
                hits += 1
                break
        return hits

    check(halvings, ())
