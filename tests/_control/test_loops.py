"""Loops of known length give Python's answer, from a program that does not grow with them."""

import collections
import functools
import itertools
import math
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, noise, outcome, same_as_python
from oracle import check, operations, refused, scenario

from autojit import AutojitWarning, autojit, explain

N = 120  # Unrolled, a loop of this length is larger than any `size` below.

# Iterables


@same_as_python(size=100)
def test_a_nest_in_a_helper_rolls(jit):
    def interact(a, b):
        total = 0
        for i in range(5):
            for j in range(6):
                for k in range(5):
                    total += a[i] * b[j] / (1 + i + k)
        return total

    return jit(lambda a, b: interact(a, b))(noise(5), noise(6))


@same_as_python(size=120)
def test_a_triangular_nest_rolls(jit):
    @jit
    def energy(x):
        return sum(x[i] * x[j] for i in range(len(x)) for j in range(i))

    return energy(noise(14))


@same_as_python(size=120)
def test_enumerate_zip_and_reversed_stop_at_the_shortest(jit):
    @jit
    def weigh(xs, ys):
        total = 0
        for i, (x, y, n) in enumerate(zip(xs, reversed(ys), range(999, 0, -3)), start=-2):
            total = 0.9 * total + i * x + y / n
        return total, i, x, n

    return weigh(noise(N), noise(N + 3))


@same_as_python(compiles=2)
def test_an_empty_loop_never_runs_its_body(jit):
    @jit
    def last(xs):
        found = None
        for i in range(len(xs)):
            found = xs[i]
        else:
            print("finished")
        return found

    return last(noise(0)), last(noise(7))


@same_as_python(size=150)
def test_itertools_iterables_compile_small(jit):
    @jit
    def pairs(x):
        total = 0
        for i, j in itertools.product(range(10), repeat=2):
            total += x[i] * x[j] * (i + 2 * j)
        return total

    return pairs(noise(10))


@same_as_python(size=150)
def test_comprehensions_and_a_walrus_roll(jit):
    @jit
    def tables(x):
        level = 0
        running = [level := 0.9 * level + value for value in x]
        grid = jnp.array([[x[i] * j for j in range(11)] for i in range(11)])
        return jnp.stack(running), grid, level

    return tables(noise(N))


# The carry


@same_as_python(size=120)
def test_a_carry_settles_its_type_after_none_and_zero(jit):
    @jit
    def moments(rows):
        previous, total = None, 0
        for row in rows:
            total = total + (row if previous is None else row * previous)
            previous = row
        return total, previous

    return moments(noise(N, 2))


@same_as_python(compiles=2, size=150)
def test_a_carry_is_found_in_attributes_dicts_aliases_and_cells(jit):
    class Body:
        def __init__(self):
            self.x, self.stats = f32(1), {"peak": f32(0), "moves": 0}

        def move(self):
            self.x = jnp.cos(self.x)

    @jit
    def simulate(body):
        work, stats = 0, body.stats

        def account():
            nonlocal work
            work += body.x
            stats["peak"] = jnp.maximum(stats["peak"], body.x)
            stats["moves"] += 1

        for _ in range(N):
            body.move()
            account()
        return work

    body = Body()
    return simulate(body), simulate(body), vars(body)


@same_as_python()
def test_objects_that_swap_or_become_aliases_keep_their_identity(jit):
    @jit
    def relax(front, back):
        for _ in range(7):
            back["u"] = 2 * front["u"] + 1
            front, back = back, front
        mine, other = [front["u"]], [f32(0)]
        for _ in range(7):
            mine[0] += other[0] + 1
            other = mine
        return front, mine is other, mine

    first, second = {"u": f32(1)}, {"u": f32(0)}
    front, *rest = relax(first, second)
    return front is second, first, second, rest


@same_as_python()
def test_a_list_of_objects_is_updated_in_place(jit):
    class Ball:
        def __init__(self, x):
            self.x, self.v = f32(x), f32(1)

    @jit
    def bounce(balls):
        for _ in range(5):
            for ball in balls:
                ball.x += ball.v
                if ball.x > 4:
                    ball.v = -ball.v

    balls = [Ball(x) for x in range(4)]
    bounce([*balls, balls[0]])
    return [vars(ball) for ball in balls]


# The index


@same_as_python(size=120)
def test_index_arithmetic_is_pythons(jit):
    table = [0.5, -1.0, 2.0]

    @jit
    def mix(x):
        powers = 0
        for i in range(-N // 2, N // 2):
            powers += 2 ** abs(i)
            x = 0.9 * x + i // 7 + i % -5 + math.cos(1e9 + i) * table[i % 3] + i**9 % 11
        return x, powers

    return mix(f32(1))


@same_as_python(size=120, tol=1e-2)
def test_the_index_does_not_widen_narrow_dtypes(jit):
    @jit
    def narrow(half, byte):
        for i in range(N):
            half, byte = half * 0.5 + i / N, byte + i % 7
        return half, byte

    return narrow(jnp.float16(1), jnp.uint8(200))


@same_as_python(size=150)
def test_conditions_on_the_index_roll(jit):
    @jit
    def thinned(x):
        kept = []
        for i in range(2 * N):
            if i == N:
                break
            x = jnp.sin(x) + (0.1 if i else 2)
            if i < 20 or i % 3:
                continue
            kept.append(x)
        return jnp.stack(kept), i

    return thinned(f32(1))


@same_as_python(size=150)
def test_minibatches_roll_though_the_last_is_short(jit):
    @jit
    def epoch(w, data):
        for start in range(0, len(data), 4):
            batch = data[start : start + 4]
            w = 0.9 * w + batch.sum() / len(batch)
        return w

    return epoch(f32(0), noise(N + 2))


@same_as_python()
def test_slices_are_clipped_and_wrap_as_in_python(jit):
    @jit
    def windows(x):
        return [(x[i - 2 : i + 1].sum(), x[-i - 2 : -i].sum(), x[:i].sum()) for i in range(6)]

    return windows(noise(6))


@same_as_python()
def test_the_index_builds_names(jit):
    @jit
    def forward(weights, x):
        return {f"h{i}": (x := jnp.tanh(weights["w" + str(i)] * x)) for i in range(6)}

    return forward({f"w{i}": f32(i + 1) for i in range(6)}, f32(1))


@same_as_python()
def test_an_error_on_the_index_is_raised_only_if_it_is_reached(jit):
    prices = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]

    @jit
    def spend(total):
        for i in range(9):
            total += prices[i]
            if total > 10:
                break
        return total

    return outcome(spend, f32(1)), outcome(spend, f32(-100))


# Lists


@same_as_python(size=150)
def test_advantages_are_inserted_at_the_front(jit):
    @jit
    def advantages(rewards, values):
        found, last = [], 0
        for t in reversed(range(len(rewards))):
            following = values[t + 1] if t + 1 < len(rewards) else 0.0
            last = rewards[t] + 0.99 * following - values[t] + 0.95 * last
            found.insert(0, last)
        return jnp.array(found)

    return advantages(noise(N), noise(N, seed=1))


@same_as_python(size=120)
def test_a_list_is_read_back_as_it_grows(jit):
    @jit
    def chebyshev(x):
        terms = [jnp.ones_like(x), x]
        for _ in range(N):
            terms += [2 * x * terms[-1] - terms[-2]]
        return jnp.stack(terms[::-1], axis=-1), len(terms)

    return chebyshev(noise(2))


Step = collections.namedtuple("Step", "state reward")


@pytest.mark.parametrize(
    "gather",
    [
        lambda steps: jax.tree.map(lambda *xs: jnp.stack(xs), *steps),
        lambda steps: list(map(jnp.stack, zip(*steps))),
        lambda steps: jnp.array([step.reward for step in steps]),
        lambda steps: sum(step.reward for step in reversed(steps)),
    ],
    ids=["tree-map", "zip", "comprehension", "sum"],
)
def test_a_trajectory_is_gathered_without_taking_it_apart(gather):
    def rollout(state):
        steps = []
        for _ in range(N):
            state = jnp.sin(state) + 0.1
            steps.append(Step(state, state.sum()))
        return gather(steps)

    assert operations(check(rollout, (noise(2),)), noise(2)) < N


@same_as_python()
def test_appended_objects_stay_shared_and_mutable(jit):
    @jit
    def chain(x):
        same, repeated, links = {"x": x}, [], [{"next": x}]
        for _ in range(6):
            same["x"] += 1
            repeated.append(same)
            links[-1]["next"] = same["x"]
            links.append({"next": 0 * x})
        return repeated, repeated[0] is repeated[-1], links

    return chain(f32(0))


@same_as_python(size=200)
def test_a_decoder_follows_its_back_pointers(jit):
    @jit
    def viterbi(moves, scores):
        best, pointers = scores[0], []
        for score in scores[1:]:
            paths = best[:, None] + moves
            pointers.append(paths.argmax(0))
            best = paths.max(0) + score
        path = [int(best.argmax())]
        for pointer in reversed(pointers):
            path.append(int(pointer[path[-1]]))
        return path[::-1]

    return viterbi(noise(3, 3), noise(N, 3))


# Folding


@same_as_python(size=60)
def test_a_seeded_generator_and_a_counter_advance_once_an_iteration(jit):
    @jit
    def walk(x):
        rng, ticks = np.random.default_rng(0), itertools.count()
        for _ in range(N):
            x = 0.9 * x + rng.normal() * next(ticks)
        return x, next(ticks)

    return walk(f32(0))


@same_as_python(size=120)
def test_a_generator_runs_in_step_with_its_consumer(jit):
    def halvings(state):
        for _ in range(N):
            state["x"] /= 2
            yield state["x"]

    @jit
    def feed(x):
        state = {"x": x}
        for half in halvings(state):
            state["x"] = half + 1
        return state

    return feed(f32(9))


@same_as_python(size=150)
def test_a_list_of_small_layers_folds(jit):
    @jit
    def forward(layers, x):
        for layer in layers:
            x = layer(x)
        return x

    def dense(w, x):
        return jnp.sin(jnp.tanh(w @ x) * 2 + x) - 0.1

    return forward([functools.partial(dense, w) for w in noise(30, 2, 2) / 3], noise(2))


@same_as_python(size=60)
def test_a_while_on_python_numbers_compiles_small(jit):
    @jit
    def integrate(x):
        t = 0.0
        while t < N / 10:
            x, t = x + 0.1 * jnp.sin(x + t), t + 0.1
        return x, t

    return integrate(f32(1))


# Overruling


def _iterate(marker, x):
    for _ in marker(range(N)):
        x = jnp.sin(x)
    return x


def test_unroll_keeps_every_iteration():
    compiled = check(_iterate, (autojit.unroll, f32(1)), (autojit.roll, f32(1)))
    assert operations(compiled, autojit.roll, f32(1)) < N
    assert operations(compiled, autojit.unroll, f32(1)) >= N


def test_roll_refuses_a_loop_whose_rank_grows():
    def grow(x):
        for _ in autojit.roll(range(9)):
            x = x[None]
        return x

    with refused("cannot-roll") as refusal:
        autojit(grow)(noise(2))
    assert "`x`" in str(refusal.value)


def test_a_loop_left_as_thousands_of_operations_warns_at_its_line():
    def prefixes(x):
        total = 0
        for i in range(len(x)):
            total += jnp.fft.fft(squash(squash(squash(x[: i + 1])))).sum()
        return total

    def squash(x):
        return jax.lax.sin(jax.lax.cos(jax.lax.neg(jax.lax.abs(x))))

    with warnings.catch_warnings(), pytest.raises(AutojitWarning) as warning:
        warnings.simplefilter("error", AutojitWarning)  # This spares the test the compilation.
        autojit(prefixes)(noise(2 * N))
    assert "for i in range(len(x))" in str(warning.value)


def test_locals_in_a_loop_shows_what_an_earlier_iteration_set():
    def total(xs):
        found = jnp.zeros(())
        for x in xs:
            found = found + locals().get("last", 0.0)
            last = x
        return found

    check(total, [jnp.arange(9.0)])


def test_sum_of_a_generator_starts_from_a_number_or_an_array():
    def total(xs):
        start = xs[1] if xs[0] > 0 else 0.0
        return sum((abs(x) for x in xs), start)

    check(total, [jnp.arange(9.0)], [1 + jnp.arange(9.0)])


def test_is_on_an_array_that_a_loop_has_passed_on_is_right_or_refused():
    def newest(xs, probe):
        out = []
        for x in xs:
            last = x * 2
            out.append(last)
        return out[probe] is last

    check(newest, (jnp.arange(30.0), 3))
    with refused("ambiguous-object"):
        autojit(newest)(jnp.arange(30.0), -1)


def batch_means(x):
    total = 0.0
    for start in range(0, len(x), 7):
        total = total / 2 + x[start : start + 7].mean()
    return total


def windows_at_both_ends(x):
    a = np.array(x)
    for i in range(len(a)):
        a[i : i + 3] += 0.1 * a[i - 2 : i + 1].sum()
    return a


def table_in_a_list(x):
    best = [0.0] * len(x)
    for i in range(2, len(x)):
        best[i] = max(best[i - 1], best[i - 2] + x[i])
    return best


def filled_list(x):
    out = [None] * len(x)
    for i in range(1, len(x)):
        out[i] = jnp.sin(x[i])
    return out


def neighbours(x):
    a = np.array(x)
    for i in range(1, len(a) - 1):
        for j in range(i - 1, i + 2):
            a[i] += 0.1 * a[j]
    return a


def warming_up(x):
    total = 0.0
    for i in range(len(x)):
        total = total / 2 + x[i] * min(1, i / 50) * max(0, 0.9 - i / 150)
    return total, [max(0, 3.0 - i) for i in range(len(x))]


def growing_list(x):
    y = [x[0]]
    for i in range(1, len(x)):
        y.append(0.5 * y[i - 1] + y[i // 2] / 4 + x[i])
    return jnp.stack(y)


def running_pairs(x):
    total = 0.0
    for left, right in itertools.pairwise(x):
        total = total / 2 + left * right
    return total, list(itertools.accumulate(x, jnp.maximum)), sum(itertools.accumulate(x))


def sliding_window(x):
    recent, total = collections.deque(maxlen=8), 0.0
    for value in x:
        recent.append(value)
        total = total / 2 + sum(recent) / len(recent) + max(recent)
    return total, list(recent)


def previous_row(x):
    table = np.array(x).reshape(-1, 2)
    previous = table[0]
    for row in table[1:]:
        row += 0.5 * previous[::-1]
        previous[0], previous = 0, row
    previous[1] = 7
    return table, previous


def fenwick_tree(x):
    tree = np.zeros(len(x) + 1)
    for i in range(len(x)):
        j = i + 1
        while j <= len(x):
            tree[j] += x[i]
            j += j & -j
    return tree


@pytest.mark.parametrize(
    "fn",
    [
        *(batch_means, windows_at_both_ends, table_in_a_list, filled_list, neighbours),
        *(warming_up, growing_list, running_pairs, fenwick_tree, sliding_window, previous_row),
    ],
)
def test_everyday_uses_of_the_index_leave_a_loop_rolled(fn):
    x = jnp.sin(jnp.arange(200.0))
    compiled = check(fn, (x,), tol=1e-4)
    outer = next(line for line in str(explain(compiled, x)).splitlines() if " for " in line)
    assert re.search(r" (roll|vectorize)\b", outer) and operations(compiled, x) < 600


def test_a_list_that_is_filled_with_an_argument_holds_that_array():
    def filled(x):
        items = [None] * 50
        for i in range(40):
            items[i] = x
        return items

    x = jnp.ones(3)
    assert [item is x for item in autojit(filled)(x)] == [item is x for item in filled(x)]


def test_the_best_weights_are_restored_though_they_start_as_none():
    def fit(rng, x):
        w, best, waited, kept = jnp.ones(3), float("inf"), 0, None
        for _ in range(8):
            rows = x[rng.permutation(len(x))[:4]]
            w = w - 0.4 * jax.grad(lambda w, rows: ((rows @ w - 1) ** 2).mean())(w, rows)
            if (loss := float(((x @ w - 1) ** 2).mean())) < best:
                best, waited, kept = loss, 0, w
            elif (waited := waited + 1) > 2:
                w = kept
                break
        return w

    scenario(lambda jit: jit(fit)(np.random.default_rng(0), np.ones((6, 3))))


def test_an_integer_becomes_a_float_only_if_the_loop_runs():
    def halved(value):
        while value > 1:
            value = value / 2
        return value

    check(halved, *[(jnp.int32(start),) for start in (9, 1, 100)])
