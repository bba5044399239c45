"""Draws and pure host calls may give arrays whose sizes vary."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import scenario

from autojit import autojit, explain

STARTS = [1, -2, 3, 0.5, -1, 4], [-1, -2, -3, -0.5, -1, -4], [2, 2, 7, 1, 9, 3]


def jitters_some(x, rng):
    for _ in range(30):
        chosen = x > 0
        x[chosen] += rng.normal(size=chosen.sum())
        x += 0.2
    return x


def draws_around_some(x, rng):
    steps = np.zeros((len(x), 2))
    for _ in range(20):
        chosen = x > rng.normal()
        x[chosen] = rng.normal(x[chosen], 0.5)
        steps[chosen] += rng.normal(size=(chosen.sum(), 2))
    return steps


def branches(x, rng):
    count = 3
    for _ in range(14):
        count = int(rng.poisson(1.7, count).sum())
    return count


def visits(x, rng):
    total = 0.0
    for _ in range(12):
        for at in rng.integers(0, 6, size=rng.integers(0, 5)):
            total += x[at]
    return total


def lives_and_breeds(x, rng):
    for _ in range(15):
        x = x[rng.random(len(x)) < 0.9]
        parents = x[rng.random(len(x)) < 0.2]
        x = np.concatenate([x, parents + rng.normal(size=len(parents))])
    return x


def hands_it_back(x, rng):
    drawn = rng.random((x > 0).sum())
    drawn *= 2
    print(drawn, len(drawn))
    return drawn, drawn


def needs_the_length(x, rng):
    return np.fft.rfft(rng.random(2 + (x > 0).sum())).real, [*rng.random(1 + (x > 2).sum())]


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@pytest.mark.parametrize(
    "fn",
    [
        jitters_some,
        draws_around_some,
        branches,
        visits,
        lives_and_breeds,
        hands_it_back,
        needs_the_length,
    ],
)
def test_a_draw_has_the_size_that_an_array_decides(fn):
    def body(jit):
        rng, run = np.random.default_rng(3), jit(fn)
        return [run(np.array(x, float), rng) for x in STARTS], rng.random()

    scenario(body)


def test_a_population_that_breeds_stays_one_loop():
    run, args = autojit(lives_and_breeds), (np.arange(6.0), np.random.default_rng(0))
    run(*args)
    decisions = explain(run, *args).decisions
    assert [each.outcome for each in decisions if each.construct == "loop"] == ["roll"]


def test_a_pure_function_gives_many_lengths_to_few_programs():
    signal = pytest.importorskip("scipy.signal")

    def heights(x, speed):
        wave = np.asarray(jnp.sin(x * speed))
        peaks, found = signal.find_peaks(wave, height=0.0)
        return wave[peaks].sum() + len(peaks) + found["peak_heights"].sum()

    def body(jit):
        run = jit(heights)
        found = [run(jnp.arange(100.0), jnp.float32(k / 16)) for k in range(1, 16)]
        assert run is heights or run.cache_info().misses <= 4
        return found

    scenario(body, tol=1e-6)


def test_a_draw_of_unknown_type_drives_a_loop_that_fills_a_list():
    def decay(counts, rng):
        history = [counts.copy()]
        while counts[1] > 0:
            counts[rng.choice(2, p=counts / counts.sum())] -= 1
            history.append(counts.copy())
        return np.array(history)

    scenario(lambda jit: jit(decay)(np.array([20, 3]), np.random.default_rng(0)))
