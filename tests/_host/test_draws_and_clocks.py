"""Draws follow Python's stream, and clocks are read at their line, wherever the call stands."""

import dataclasses
import datetime
import random
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, noise, outcome, same_as_python
from oracle import assert_same, refused, scenario

import autojit as aj
from autojit import autojit

X = jnp.arange(1.0, 4.0)

DRAWS = {
    "global": lambda _: random.random(),
    "gauss": lambda _: random.gauss(0, 1),
    "randint": lambda _: random.randint(1, 9),
    "choice": lambda _: random.choice([0.5, 2.0, 4.0]),
    "sample": lambda _: sum(random.sample((1, 2, 3, 4), 2)),
    "legacy": lambda _: np.random.rand(),
    "legacy array": lambda _: np.random.normal(size=3),
    "generator": lambda rng: rng.random(),
    "integers": lambda rng: rng.integers(5),
    "arithmetic": lambda rng: 0.1 * rng.normal(size=3).astype(np.float32),
    "permutation": lambda rng: X[rng.permutation(3)],
}


def at_the_top(x, draw):
    return x + draw() * draw()


def after_a_print(x, draw):
    print(x.sum())
    return x + draw()


def under_a_test(x, draw):
    return x + draw() if x.sum() > 7 else x


def in_a_loop(x, draw):
    for _ in range(12):
        x = 0.5 * x + draw()
    return x


def in_a_while(x, draw):
    while x.sum() < 40:
        x = x + 1 + abs(draw())
    return x


def after_a_check(x, draw):
    if x.sum() < 7:
        raise ValueError("small")
    return x + draw()


PLACES = at_the_top, after_a_print, under_a_test, in_a_loop, in_a_while, after_a_check


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_is_made_when_python_makes_it(name, place):
    def body(jit):
        random.seed(1), np.random.seed(2)
        rng, compiled = np.random.default_rng(3), jit(place)
        results = [outcome(compiled, X * k, lambda: DRAWS[name](rng)) for k in (1, 2, 1, 3)]
        return results, random.random(), np.random.rand(), rng.random()

    scenario(body)


@same_as_python()
def test_a_test_on_a_draw_is_one_program(jit):
    rng = random.Random(0)

    @jit
    def augment(x):
        for factor in 2, 3, 5:
            if rng.random() < 0.5:
                x = x * factor + rng.uniform(0, 1)
        return x

    return [augment(X) for _ in range(10)], rng.random()


@same_as_python(compiles=3)
def test_a_draw_may_decide_a_shape(jit):
    rng = random.Random(0)

    @jit
    def crop(x):
        return x[:2] if rng.random() < 0.5 else x

    return [crop(X) for _ in range(8)], rng.random()


@same_as_python()
def test_numpys_draws_keep_their_type_and_all_their_bits(jit):
    class Walker:
        def __init__(self):
            self.rng, self.at, self.picks = np.random.default_rng(0), np.zeros(2), []

        @jit.method
        def step(self, x):
            print(x)
            self.picks.append(self.rng.integers(2**40))
            self.at = self.at + 1e-9 * self.rng.normal(size=2)

    walker = Walker()
    for _ in range(3):
        walker.step(X)
    return walker.at, walker.picks


@same_as_python()
def test_a_new_generator_needs_no_new_program(jit):
    jitter = jit(lambda x, rng: x + rng.normal(size=3))
    return [jitter(X, np.random.default_rng(seed)) for seed in range(4)]


@same_as_python(compiles=2)
def test_a_generator_with_a_changing_seed_is_made_at_each_call(jit):
    jitter = jit(lambda x, seed: x + np.random.default_rng(seed).normal())
    return [jitter(X, seed) for seed in range(5)]


@same_as_python(compiles=3)
def test_a_list_of_arrays_is_shuffled_in_place(jit):
    rng, layers = random.Random(4), [noise(2, seed=k) for k in range(5)]

    @jit
    def mix():
        rng.shuffle(layers)
        return layers[0] - layers[1]

    return [mix() for _ in range(6)], layers


@same_as_python()
def test_a_numpy_array_is_shuffled_in_place(jit):
    rng = np.random.default_rng(0)
    np.random.seed(0)

    @jit
    def order(x, rows):
        indices = np.arange(3)
        np.random.shuffle(indices)
        rng.shuffle(rows)
        np.random.default_rng(1).shuffle(rows[0])
        return x[indices]

    rows = np.arange(12.0).reshape(4, 3)
    return [(order(X, rows), rows.copy()) for _ in range(3)]


@same_as_python(compiles=2)
def test_no_draw_is_made_for_a_program_that_another_aliasing_needs(jit):
    rng = random.Random(0)

    @jit
    def roll(first, second):
        first["sides"] = 1000
        return rng.randrange(second["sides"])

    shared = {"sides": 2}
    return roll({"sides": 2}, {"sides": 2}), roll(shared, shared), rng.random()


@pytest.mark.parametrize("outer", [jax.grad, lambda f: lambda x: jax.vmap(f)(jnp.stack([x, x]))])
def test_draws_under_an_outer_transformation(outer):
    def body(jit):
        rng = random.Random(0)

        @jit
        def noisy(x):
            for _ in range(8):
                x = x * rng.uniform(1, 2)
            return x.sum()

        return [outer(noisy)(X) for _ in range(2)], rng.random()

    scenario(body)


def test_an_outer_jit_does_not_freeze_a_draw():
    rng, twin = random.Random(0), random.Random(0)
    jitter = jax.jit(autojit(lambda x: x + rng.random()))
    assert_same([jitter(X).block_until_ready() for _ in range(3)], [X + twin.random() for _ in X])


def test_disable_jit_makes_each_draw_once():
    rng, twin = random.Random(0), random.Random(0)
    jitter = autojit(lambda x: x + rng.random())
    results = [jitter(X), jitter(X)]
    with jax.disable_jit():
        results.append(jitter(X))
    assert_same(results, [X + twin.random() for _ in X])


def test_explain_lists_host_calls_and_makes_none():
    rng = random.Random(0)

    def explore(x):
        scale = rng.random()
        return x * scale + rng.gauss(0, 1) if x.sum() > 0 else x

    report = autojit.explain(explore, X)
    calls = [(d.outcome, d.reason) for d in report.decisions if d.construct == "call"]
    assert calls == [
        ("before the program", "`random` draws from a generator"),
        ("in the program", "`gauss` is under a traced test"),
    ]
    assert "Host calls" in str(report)
    assert rng.random() == random.Random(0).random()


def test_a_callback_in_a_long_loop_warns_once_with_its_line():
    def walk(x):
        for _ in range(5000):
            x = x + random.random()
        return x

    compiled = autojit(walk)
    with pytest.warns(aj.AutojitWarning, match="5,000 times(.|\n)*x = x \\+ random") as caught:
        compiled(X)
        compiled(X[:2])
    assert len(caught) == 1


def test_a_clock_waits_for_the_work_before_it():
    stamps = []

    def work(x):
        stamps.append(time.perf_counter())
        return x

    @autojit
    def timed(x):
        began = time.perf_counter()
        y = jax.pure_callback(work, x, x)
        return y, began, time.perf_counter()

    for _ in range(3):
        _, began, ended = timed(X)
        assert type(began) is type(ended) is float
        assert began < stamps[-1] < ended


def test_a_loop_ends_at_its_deadline():
    @autojit
    def until(x, seconds):
        began, steps = time.monotonic(), 0
        while time.monotonic() - began < seconds:
            x, steps = jnp.cos(x), steps + 1
        return steps, time.monotonic() - began

    for _ in range(2):
        steps, spent = until(X, 0.05)
        assert type(steps) is int and spent >= 0.05
    assert until.cache_info().misses == 1


def test_the_date_is_new_at_each_call_and_needs_no_new_program():
    @dataclasses.dataclass
    class Entry:
        loss: jax.Array
        stamp: float = dataclasses.field(default_factory=time.time)

    @autojit
    def record(x):
        now = datetime.datetime.now()
        return now, f"{now:%Y} {now.isoformat()}", Entry(x).stamp

    for _ in range(3):
        before = time.time()
        now, text, stamp = record(f32(1))
        assert before - 1e-3 <= now.timestamp() <= stamp + 1e-3 <= time.time() + 1e-3
        assert text == f"{now:%Y} {now.isoformat()}"
    assert record.cache_info().misses == 1


def test_a_draw_that_lax_scan_would_freeze_is_refused_or_made_once():
    def scanned(x):
        print(x)
        return jax.lax.scan(lambda c, _: (c + random.random(), None), x, None, length=3)[0]

    with refused("hidden-state"):
        autojit(scanned)(X)


def test_a_gradient_crosses_a_branch_whose_sides_both_hand_it_on():
    def body(jit):
        generator = np.random.default_rng(2)

        @jit
        def mirrored(x):
            noisy = x + jnp.asarray(generator.normal(size=6)) if x[1] > 0 else x
            both = noisy + x[::-1]
            return both[0], both

        return jax.grad(lambda x: sum(map(jnp.sum, mirrored(x))))(jnp.arange(6.0))

    scenario(body)


def test_the_global_state_is_put_back_under_a_traced_test():
    def body(jit):
        @jit
        def jitter(x):
            if x.sum() > 0:
                state = np.random.get_state()
                np.random.seed(42)
                x = x + np.random.randn(2)
                np.random.set_state(state)
            return x

        np.random.seed(0)
        return jitter(jnp.ones(2)), np.random.rand()

    scenario(body)
