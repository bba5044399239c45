"""`while`, `break`, `continue` and `return` on traced values, and lists that they cut short."""

import contextlib
import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from behaviour import f32, i32, noise, same_as_python
from oracle import check, refused

from autojit import autojit

# while


@same_as_python(size=150)
def test_conjugate_gradients_count_their_iterations(jit):
    @jit
    def solve(matrix, b):
        x, residual, direction, steps = jnp.zeros_like(b), b, b, 0
        while steps < 30 and (size := residual @ residual) > 1e-8:
            rate = size / (direction @ matrix @ direction)
            x += rate * direction
            residual -= rate * matrix @ direction
            direction = residual + residual @ residual / size * direction
            steps += 1
        return x, steps

    matrix = jnp.diag(jnp.array([1.0, 2.0, 3.0]))
    return solve(matrix, noise(3)), solve(matrix, jnp.zeros(3))


@same_as_python()
def test_a_line_search_runs_inside_a_loop_that_breaks(jit):
    def loss(x):
        return (x - 1) ** 4 + x**2

    @jit
    def descend(x):
        history, status = [], "gave up"
        for step in range(6):
            value, slope = jax.value_and_grad(loss)(x)
            history.append(value)
            if abs(slope) < 0.1:
                status = "converged"
                break
            rate = 1.0
            while loss(x - rate * slope) > value - 0.3 * rate * slope**2:
                rate *= 0.5
            x -= rate * slope
        else:
            print("still moving")
        return history, status, step

    return [descend(f32(x)) for x in (0.41, 0, 300)]


@same_as_python()
def test_binary_search_returns_from_inside_a_while(jit):
    @jit
    def find(xs, target):
        low, high = 0, len(xs) - 1
        while low <= high:
            middle = (low + high) // 2
            if xs[middle] == target:
                return middle
            low, high = (middle + 1, high) if xs[middle] < target else (low, middle - 1)
        return None

    return [find(2 * jnp.arange(20), i32(target)) for target in (0, 7, 38, 50)]


@same_as_python()
def test_a_frozen_dataclass_is_the_state_of_a_while(jit):
    @dataclasses.dataclass(frozen=True)
    class State:
        x: jax.Array
        steps: int = 0
        done: bool = False

    @jit
    def run(state):
        while not state.done:
            state = State(state.x / 2, state.steps + 1, state.x < 1)
        return state

    return [vars(run(State(f32(x)))) for x in (9, 0.1)]


@same_as_python()
def test_episodes_run_until_the_environment_is_done(jit):
    class Walk:
        def __init__(self):
            self.key = jax.random.key(0)

        def reset(self):
            self.x, self.time = jnp.zeros(()), 0

        def step(self):
            self.key, key = jax.random.split(self.key)
            self.x, self.time = self.x + jax.random.normal(key), self.time + 1
            return -abs(self.x), abs(self.x) > 2 or self.time >= 5

    @jit
    def evaluate(walk):
        returns = []
        for _ in range(5):
            walk.reset()
            done, total = False, 0
            while not done:
                reward, done = walk.step()
                total += reward
            returns.append(total)
        return jnp.array(returns)

    walk = Walk()
    return evaluate(walk), vars(walk)


@same_as_python()
def test_endless_iterables_end_by_a_traced_exit(jit):
    @jit
    def halvings(x):
        for count in itertools.count(1):
            x /= 2
            if x < 1:
                break
        while True:
            x *= 3
            if x > 5:
                return count, x

    return halvings(f32(1)), halvings(f32(900))


@same_as_python()
def test_a_range_takes_traced_bounds(jit):
    @jit
    def total(start, stop, step):
        found = 0
        for i in range(start, stop, step):
            found = 2 * found + i
        return found

    return [total(*map(i32, bounds)) for bounds in ((0, 5, 1), (9, 0, -4), (3, 3, 1))]


def test_a_guard_keeps_a_vmapped_while_from_running_for_ever():
    def doublings(x):
        count = 0
        if x > 0:
            while x < 10:
                x, count = 2 * x, count + 1
        return count

    xs = jnp.array([1.0, 0.0, -3.0, 6.0])
    np.testing.assert_array_equal(jax.vmap(autojit(doublings))(xs), [doublings(x) for x in xs])


# for


@same_as_python(size=200)
def test_exits_from_a_nest_leave_the_indices_where_they_were(jit):
    @jit
    def search(grid, mark):
        skipped = 0
        for i, row in enumerate(grid):
            for j, cell in enumerate(row):
                if cell < 0:
                    skipped += 1
                    continue
                if cell > mark:
                    return i, j, skipped
                if cell > 1:
                    break
            else:
                skipped += 100
        return -1, j, skipped

    return [search(noise(8, 6), f32(mark)) for mark in (0, 1.35, 9)]


@same_as_python(compiles=2)
def test_cleanup_runs_once_on_every_path(jit):
    class Model:
        training, exits = True, 0

        @contextlib.contextmanager
        def evaluating(self):
            self.training = False
            try:
                yield
            finally:
                self.training = True

    @jit
    def first_high(model, xs):
        for x in xs:
            try:
                with model.evaluating():
                    if x > 1:
                        return x, model.training
                    if x < 0:
                        continue
            except Exception:
                print("the handler saw something")
            finally:
                model.exits += 1
        return f32(0), model.training

    model = Model()
    model.exits, model.training = 0, True
    return [(first_high(model, noise(8) * by), dict(vars(model))) for by in (1, 0.1, -3)]


@same_as_python()
def test_a_generator_is_left_at_a_traced_break(jit):
    def newton(a):
        x = a
        while True:
            x = (x + a / x) / 2
            yield x

    @jit
    def root(a):
        for x in itertools.islice(newton(a), 9):
            if abs(x * x - a) < 0.1:
                break
        return x

    return root(f32(2)), root(f32(90))


# Lists of traced length


@same_as_python(size=200)
def test_a_decoder_reads_its_last_token_and_stops_at_the_end_mark(jit):
    @jit
    def decode(scores, prompt):
        tokens = list(prompt)
        for _ in range(40):
            token = int(jnp.argmax(scores[tokens[-1]]))
            if token == 0:
                break
            tokens.append(token)
        return tokens, len(tokens)

    return [decode(noise(6, 6, seed=seed), [1, 2]) for seed in range(4)]


@same_as_python()
def test_a_filtered_list_is_stored_on_the_caller(jit):
    @jit
    def note_peaks(peaks, levels):
        for day, level in enumerate(levels):
            if level > 0.5:
                peaks.append({"day": day, "level": level})

    peaks = []
    for seed in range(3):
        note_peaks(peaks, noise(9, seed=seed))
    return peaks


@same_as_python()
def test_a_while_keeps_its_history(jit):
    @jit
    def collatz(n):
        path = [n]
        while path[-1] != 1:
            path.append(path[-1] // 2 if path[-1] % 2 == 0 else 3 * path[-1] + 1)
        return path

    return collatz(i32(6)), collatz(i32(1))


@same_as_python()
def test_returns_are_summed_backwards_after_an_episode_ends(jit):
    @jit
    def episode(x):
        rewards, total = [], 0
        for _ in range(9):
            x += 1
            rewards.append(x)
            if x > 5:
                break
        for reward in reversed(rewards):
            total = reward + 0.9 * total
        return total

    return episode(f32(1)), episode(f32(-99))


# Refusals


def test_a_python_int_that_would_wrap_is_refused_when_it_does():
    def factorial(n):
        product = 1
        for i in range(1, n + 1):
            product *= i
        return product

    compiled = autojit(factorial)
    assert compiled(i32(20)) == factorial(20)
    with refused("integer-overflow"):
        compiled(i32(21))


def test_a_rank_that_grows_in_a_traced_while_is_refused_by_name():
    def pad(trail):
        while trail.sum() < 9:
            trail = trail[None] + 1
        return trail

    with refused("loop-changes-type") as refusal:
        autojit(pad)(noise(2))
    assert "`trail`" in str(refusal.value)


@same_as_python(size=150)
def test_a_cycle_runs_until_a_traced_break(jit):
    @jit
    def settle(x, batches):
        for batch in itertools.cycle(batches):
            x = x * 0.5 + batch * 1e-6
            if x.sum() < 1e-3:
                break
        return x

    return [settle(jnp.full(2, start), [jnp.ones(2), -jnp.ones(2)]) for start in (0.0, 9.0)]


def test_a_loop_in_a_finally_leaves_a_pending_return_as_it_is():
    def closing(x):
        try:
            return x * 2
        finally:
            for attempt in range(3):
                try:
                    print(1 / attempt)
                    break
                except ZeroDivisionError:
                    pass

    check(closing, (jnp.ones(2),))
