"""A number that changes from call to call may choose an item, a window or a range."""

import collections
import math

import jax.numpy as jnp
import pytest
from behaviour import f32, noise, outcome, same_as_python
from oracle import check


@same_as_python()
def test_a_batch_is_fetched_by_the_step(jit):
    class Trainer:
        def __init__(self):
            self.batches = [{"x": noise(3, seed=i), "name": str(i)} for i in range(5)]
            self.rates = {step: 0.1 * step for step in range(9)}
            self.step, self.total = 0, f32(0)

        @jit.method
        def advance(self):
            batch = self.batches[self.step % len(self.batches)]
            self.total += batch["x"].sum() * self.rates[self.step]
            self.step += 1

    trainer = Trainer()
    for _ in range(9):
        trainer.advance()
    return trainer.total, trainer.step


@same_as_python(compiles=3)
def test_a_chosen_item_may_be_the_one_that_is_also_named(jit):
    rows = [{"x": f32(i)} for i in range(4)]

    @jit
    def bump(i):
        rows[i]["x"] += 1
        return rows[0]["x"]

    return [bump(i) for i in (1, 2, 0, 3, 0, 1)], rows


@same_as_python(compiles=2)
def test_a_ring_buffer_is_filled_slot_by_slot(jit):
    ring = [f32(0)] * 4

    @jit
    def store(slot, x):
        ring[slot] = x

    for step in range(7):
        store(step % 4, f32(step))
    return ring


@same_as_python(compiles=2)
def test_a_store_past_the_end_raises(jit):
    @jit
    def store(ring, slot, x):
        ring[slot] = x

    return [outcome(store, [0, 0, 0], slot, f32(1)) for slot in (0, 1, 3, -4)]


@same_as_python()
def test_a_loop_counts_on_from_the_step(jit):
    class Drive:
        def __init__(self):
            self.step, self.x = 0, f32(1)

        @jit.method
        def epoch(self):
            for step in range(self.step, self.step + 30):
                self.x = 0.9 * self.x + math.cos(step) + (step % 7 == 0)
            self.step = step + 1

    drive = Drive()
    for _ in range(3):
        drive.epoch()
    return drive.x, drive.step


@same_as_python(compiles=2)
def test_a_window_moves_and_is_clipped_at_the_end(jit):
    class Cursor:
        def __init__(self):
            self.at, self.seen = 0, jnp.zeros(10)

        @jit.method
        def take(self, data):
            window = data[self.at : self.at + 4]
            self.seen = self.seen.at[self.at : self.at + 4].add(window)
            self.at = (self.at + 4) % 12
            return window

    cursor = Cursor()
    return [cursor.take(noise(10)) for _ in range(6)], cursor.seen


@same_as_python()
def test_a_deque_is_appended_to_under_a_test_whatever_it_holds(jit):
    recent = collections.deque(maxlen=4)

    @jit
    def note(xs):
        for x in xs:
            if x > 0:
                recent.append(x)

    return [(note(noise(6, seed=seed)), list(recent)) for seed in range(4)]


@pytest.mark.parametrize(
    "first, second",
    [
        (frozenset({2}), frozenset({2.0})),
        (frozenset([0, 8]), frozenset([8, 0])),
        ({(2,): 0}, {(2.0,): 0}),
        ({0.0: 0}, {-0.0: 0}),
    ],
    ids=repr,
)
def test_keys_that_are_equal_but_behave_differently_stay_apart(first, second):
    check(lambda keys: [repr(key) for key in keys], (first,), (second,))
