"""An iterator that the call makes moves to the host, if it advances under a traced test."""

import itertools
import queue
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from oracle import refused, scenario

from autojit import autojit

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
