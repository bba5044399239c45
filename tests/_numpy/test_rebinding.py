"""A loop writes to an array in place, and sometimes puts a new one in the caller's place."""

import types

import numpy as np
import pytest
from oracle import operations, scenario

from autojit import autojit


def renormalizes(x):
    while np.abs(x).max() > 0.01:
        x *= 0.9
        if np.linalg.norm(x) > 1:
            x = x / np.linalg.norm(x)
    return x


def resamples(x):
    state = types.SimpleNamespace(points=x)
    for y in np.sin(np.arange(60.0)):
        state.points += 0.1 * y
        if state.points.max() > 1.2:
            state.points = state.points[::-1] / 2
    return state.points


def drops_the_spent(x):
    while len(x) and x.max() > 0:
        x -= 0.25
        x = x[x > -0.25]
    return x


@pytest.mark.parametrize("fn", [renormalizes, resamples, drops_the_spent])
def test_the_callers_array_has_just_the_writes_before_that(fn):
    def body(jit):
        arrays = [np.array([0.3, -1, 2]) * k for k in (0.1, 1, 0)]
        return [(jit(fn)(x), x) for x in arrays]

    scenario(body)
    assert operations(autojit(fn), np.ones(3)) < 1000


def test_a_folded_loop_keeps_all_64_bits():
    def temper(chains, rng):
        for step in range(40):
            chains[0] += rng.normal(1e39)
            if chains[step % 2] < chains[step % 2 + 1]:
                chains[step % 2], chains[step % 2 + 1] = chains[step % 2 + 1], chains[step % 2]
        return chains

    scenario(lambda jit: jit(temper)([np.ones(1) * k for k in range(3)], np.random.default_rng(0)))
