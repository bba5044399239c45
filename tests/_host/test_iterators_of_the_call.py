"""An iterator that the call makes moves to the host, if it advances under a traced test."""

import itertools
import operator
import queue
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from oracle import check, refused, scenario

from autojit import _private, autojit, on_host

INPUTS = [1, -2, 3, 0.5, -1, 4], [-1, -2, -3, -0.5, -1, -4], [2, 2, 7, 1, 9, 3]


def walks(x):
    rng = np.random.default_rng(0)
    x = x + rng.random(len(x))
    print("start", rng.integers(9))
    while x.sum() < 12:
        x = x + rng.random()
    return x


class Agent:
    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0

    def step(self, chance):
        if self.rng.random() < chance:
            self.count += self.rng.randint(1, 5)


def steps_an_agent(x):
    agent = Agent(4)
    for v in x:
        agent.step(v)
    return agent.count, agent.rng.random()


def takes_keys(x):
    keys, x = iter(jax.random.split(jax.random.key(0), 4)), jnp.asarray(x)
    while x.sum() > 0:
        x = x - jax.random.uniform(next(keys))
    return x


def halving(rate):
    while True:
        print("halved")
        yield (rate := rate / 2)


def takes_from_several(x):
    signs, names, sizes = itertools.cycle([1, -1]), itertools.count(start=3), iter([4, 5, 6])
    print("start", next(signs), next(sizes))
    rates, total = halving(1.0), 0.0
    for v in x:
        if v > 0:
            total += v * next(rates) * next(signs) + next(names) + next(sizes, 0)
    return total


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@pytest.mark.parametrize("fn", [walks, steps_an_agent, takes_keys, takes_from_several])
def test_it_starts_afresh_in_each_call(fn):
    scenario(lambda jit: [outcome(jit(fn), np.array(x, float)) for x in INPUTS * 2])


def logs_as_it_gives(x):
    log = []

    def items():
        while True:
            log.append(1)
            yield 2

    stream = items()
    return next(stream) if x[0] > 0 else 0, log


def changes_the_items(x):
    rows = [{"count": 0} for _ in range(len(x))]
    stream = iter(rows)
    for v in x:
        if v > 0:
            next(stream)["count"] += 1
    return rows


def takes_it_back(x):
    waiting, row = queue.Queue(), [1]
    waiting.put(row)
    waiting.get().append(2)
    return x + len(row)


@pytest.mark.parametrize("fn", [logs_as_it_gives, changes_the_items, takes_it_back])
def test_a_copy_that_the_host_keeps_may_not_part_from_its_original(fn):
    with refused("hidden-state") as caught:
        autojit(fn)(np.ones(6))
    assert "only a copy" in str(caught.value)


def test_an_outer_program_checks_the_copies_of_each_run_alone():
    kept = []

    def bump(count):
        kept[-1]["count"] += int(count)

    def scale(x, count):
        row = {"count": 1}
        on_host(kept.append)(row)
        on_host(bump)(count)
        return x * row["count"]

    run = jax.jit(autojit(scale))
    for _ in range(2):
        assert run(jnp.ones(()), 0) == 1
        jax.effects_barrier()
        kept[-1]["count"] = 5
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="only a copy"):
        run(jnp.ones(()), 1).block_until_ready()
        jax.effects_barrier()
    _private.forget_failed_effects()


def test_two_that_one_line_makes_stay_apart():
    def mixes(x):
        a, b = np.random.default_rng(1), np.random.default_rng(2)
        low, high = iter([1, 2]), iter([10, 20])
        if x > 0:
            x = x + b.normal() + next(high)
        if x > 1:
            x = x * a.normal() * next(low)
        return x

    scenario(lambda jit: [jit(mixes)(jnp.float32(3)) for _ in range(2)])


def draws(rng):
    for _ in range(12):
        yield rng.random()


@pytest.mark.parametrize("wrap", [draws, lambda rng: itertools.starmap(rng.uniform, [(0, 1)] * 9)])
def test_a_traced_exit_stops_the_draws_of_a_loops_iterator(wrap):
    def search(x):
        rng = random.Random(0)
        for drawn in wrap(rng):
            if drawn < x:
                break
        return rng.random()

    check(search, (jnp.float32(1),), (jnp.float32(0.5),))


def handing_on(items):
    yield from items


@pytest.mark.parametrize(
    "wrap", [handing_on, lambda x: itertools.chain(x, [1]), lambda x: itertools.islice(x, 5)]
)
def test_an_iterator_behind_a_loops_own_does_not_run_ahead(wrap):
    def search(x):
        items = iter(range(6))
        for at in wrap(items):
            if x[at] > 0 or at > 3:
                break
        return next(items)

    with refused("conditional-host-state"):
        autojit(search)(jnp.array([0, 1, 0, 0, 0]))


def test_another_wrapper_of_a_loops_iterator_does_not_miss_items():
    def search(x):
        items = iter(range(6))
        rest = itertools.chain(items, [7])
        for at in items:
            if x[at] > 0:
                break
        return next(rest)

    with refused("conditional-host-state"):
        autojit(search)(jnp.arange(6))


def test_an_outer_loop_does_not_miss_what_an_inner_one_ran_ahead_on():
    def records(x):
        items, total = iter(range(9)), 0
        for head in itertools.chain(items):
            for at in itertools.islice(items, 3):
                if x[at] > 0:
                    break
            total += head
        return total

    with refused("conditional-host-state"):
        autojit(records)(jnp.arange(9))


def test_an_iterator_goes_on_from_a_traced_exit():
    def search(x):
        items = iter(range(6))
        for at in items:
            if x[at] > 0:
                break
        return next(items, -1)

    check(search, (jnp.array([0, 1, 0, 0, 0, 0]),), (jnp.zeros(6, int),))


def test_a_draw_takes_a_traced_size_from_a_seeded_generator():
    def fill(x):
        rng, missing = np.random.default_rng(0), x > 0
        return x.at[missing].set(rng.normal(size=int(missing.sum())))

    check(fill, *((jnp.array(x, float),) for x in INPUTS))


def test_the_host_says_how_many_items_one_has_left():
    def left(x):
        items = iter([1, 2, 3, 4])
        if x > 0:
            next(items)
        return operator.length_hint(items)

    scenario(lambda jit: [jit(left)(jnp.float32(x)) for x in (1, -1)])
