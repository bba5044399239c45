"""Tests on a number that changes between calls share one program wherever their sides can."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import noise, outcome, same_as_python
from oracle import assert_same, check, printing

from autojit import autojit
from autojit._ir import costs

X = noise(3)
pytestmark = pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")


@same_as_python(compiles=2)
def test_outcomes_do_not_multiply(jit):
    class Trainer:
        def __init__(self):
            self.w = self.pending = self.average = jnp.zeros(3)
            self.step, self.updates, self.kept, self.log = 0, 0, None, []

        @jit.method
        def update(self, x):
            rate = self.step / 20 if self.step < 20 else 1.0
            self.pending += x - self.w
            if (self.step + 1) % 4 == 0:
                self.w += 0.1 * rate * self.pending
                self.pending, self.updates = jnp.zeros(3), self.updates + 1
            if self.step > 0 and not self.step % 10:
                self.average = 0.9 * self.average + 0.1 * self.w
                self.log.append((self.step, self.w.sum().item()))
            if self.step % 7 == 0:
                self.kept = self.w
                print(f"{self.step}: {self.w[0]:.3f}")
            self.step += 1

    trainer = Trainer()
    for _ in range(60):
        trainer.update(X)
    return vars(trainer)


def divides(x, step):
    return x / step + 10 // step if step else x


def looks_up(x, step):
    return x * [1.0, 2.0, 3.0][step] if step < 3 else x


def slices(x, step):
    return x[: step // 5].sum() if step % 5 == 0 else x[0]


def changes_shape(x, step):
    return x[:1] if step % 2 else x


def changes_type(x, step):
    return (1 if step % 2 else 1.0), (0 if step % 3 else x[0]), (x[0] if step % 2 else x.argmax())


def picks_numpy(x, step):
    return np.ones(2) / 3 if step % 2 else np.zeros(2)


def changes_weakness(x, step):
    return (jnp.asarray(1.0) if step % 2 else x[0]) * jnp.ones((), jnp.bfloat16)


def recurses(x, step):
    return x if step == 0 else recurses(x * 2, step - 1)


def raises(x, step):
    if step == 4:
        raise ValueError(step)
    return x


def reads_a_list(x, step):
    parts = [x]
    if step % 2:
        parts.append(-x)
    return jnp.stack(parts)


def picks_a_function(x, step):
    return (jnp.sin if step % 2 else jnp.cos)(x), "odd" if step % 2 else f"even {step}"


def leaves_a_loop(x, step):
    for i in range(4):
        if i > step % 4:
            break
        x = x * 2
    return x, i


def sets_a_key(x, step):
    metrics = {"x": x}
    if step % 3 == 0:
        metrics["step"] = step
    return metrics, [*metrics]


@pytest.mark.parametrize(
    "fn",
    [
        *(divides, looks_up, slices, changes_shape, changes_type, picks_numpy, changes_weakness),
        *(recurses, raises, reads_a_list, picks_a_function, leaves_a_loop, sets_a_key),
    ],
)
def test_sides_that_cannot_share_a_program_give_pythons_result(fn):
    compiled = autojit(fn)
    for step in 1, 2, 0, 3, 4, 5, 6, 10, 7:
        assert_same(outcome(compiled, X, step), outcome(fn, X, step))


@pytest.mark.parametrize("fn", [divides, looks_up, slices])
def test_what_only_one_side_needs_does_not_compile_the_other_again(fn):
    compiled = check(fn, *((X, step) for step in (1, 2, 0, 3, 4, 5, 6)))
    before = compiled._cache.count
    for step in 7, 8, 9, 11, 12:
        assert_same(compiled(X, step), fn(X, step))
    assert compiled._cache.count == before


def test_the_side_not_taken_adds_nothing_to_a_gradient():
    def loss(x, step):
        return jnp.sqrt(x).sum() if step % 2 else x.sum()

    compiled = autojit(loss)
    for step, x in enumerate([-abs(X), abs(X)] * 3):
        assert_same(jax.grad(compiled)(x, step), jax.grad(loss)(x, step))
    assert compiled.cache_info().misses == 2


def test_calls_that_take_no_costly_side_move_to_a_program_without_any(monkeypatch):
    def step(x, count):
        if count % 10 == 0:
            print(f"{x[0]:.3f}")
        if count % 7 == 0:
            print(f"{x[1]:.3f}")
        return x + 1 if count % 2 else x - 1

    monkeypatch.setattr(costs, "CALLBACK_SECONDS", 0.02)
    compiled = check(step, *((X, count) for count in range(100)))
    assert compiled.cache_info().misses == 3
    assert "seldom taken" in compiled._cache.causes[-1]
    assert [bool(each.is_taped) for each in compiled._cache.programs] == [False, True, True]


def test_a_compiled_stage_serves_every_outcome_for_ever(monkeypatch):
    def step(x, count):
        if count % 10 == 0:
            print(f"{x[0]:.3f}")
        return x + count

    monkeypatch.setattr(costs, "CALLBACK_SECONDS", 0.1)
    stage = check(step, (X, 1), (X, 2)).lower(X, 3).compile()
    for count in range(25):
        assert_same(printing(stage, X, count), printing(step, X, count))


@same_as_python(compiles=2)
def test_an_array_that_the_side_taken_leaves_alone_is_the_same_object(jit):
    state = {"w": X, "best": -X, "step": 0}

    @jit
    def update(state):
        state["step"] += 1
        if state["step"] % 2 == 0:
            state["w"] = state["w"] + 1
        if state["step"] % 3 == 0:
            state["w"] = state["w"] * 2
        if state["step"] % 5 == 0:
            state["best"] = state["w"]

    seen = []
    for _ in range(11):
        w, best = state["w"], state["best"]
        update(state)
        seen.append((state["w"] is w, state["best"] is best, dict(state)))
    return seen


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_host_does_no_work_for_the_side_not_taken():
    def scale(x, total, count):
        return x * float(total / count) + float(3**count % 7) if 0 < count < 9 else x

    compiled = check(scale, *((X, np.float64(3), count) for count in (1, 0, 2, 0, 10**12, 3)))
    assert compiled._cache.count == 2
