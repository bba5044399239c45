"""Loops whose iterations are independent run at once, and all others keep their order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from oracle import assert_same, check
from processes import ROOT, python

from autojit import autojit
from autojit._ir import costs

pytestmark = pytest.mark.long

N = 7
VECTORIZED = {("vectorize", "")}
WAITS = "an iteration depends on those before it"
RNG = np.random.default_rng(0)
X = jnp.asarray(RNG.normal(size=N), jnp.float32)
TIES = jnp.asarray([1.0, 3, -2, 3, -2, 3, 0])
NANS = [TIES.at[at].set(jnp.nan) for at in (0, 3, N - 1)]
BINS = jnp.asarray([2, 0, 2, -1, 2, 9, 0])
GRID = jnp.asarray(RNG.normal(size=(N, N)), jnp.float32)


@pytest.fixture(autouse=True, scope="module")
def quick_compilation():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def rungs(fn, x):
    """The rung and the reason of each loop."""
    loops = [each for each in autojit.explain(fn, x).decisions if each.construct == "loop"]
    return {(each.outcome, each.reason) for each in loops if each.outcome != "unroll"}


def named(*functions):
    return pytest.mark.parametrize("fn", functions, ids=lambda fn: fn.__name__)


def scalar(fn):
    """A number that depends, with unequal weights, on every float that `fn` returns."""

    def loss(x):
        leaves = [jnp.ravel(jnp.asarray(leaf, float)) for leaf in jax.tree.leaves(fn(x))]
        flat = jnp.concatenate(leaves)
        return flat @ np.linspace(1, 2, flat.size, dtype=np.float32)

    return loss


def check_with_gradient(fn, first, *others):
    compiled = check(fn, *[(x,) for x in (first, *others)])
    assert_same(jax.jit(jax.grad(scalar(compiled)))(first), jax.grad(scalar(fn))(first))


# Loops over a vector


def sums(x):
    total, signed, above = 0.0, x[0], 0
    for i, value in enumerate(x):
        total += jnp.sin(value) * i
        if value > 0:
            signed += jnp.sqrt(value)
            above += 1
        else:
            signed -= 2 * value
    return total, signed, above


def products(x):
    every, some = 1.0, jnp.ones(2)
    for value in x:
        every *= value
        if value > 0:
            some = some * jnp.sqrt(value)
    return every, some


def extremes(x):
    high, low = x[1], jnp.full(2, 5.0)
    for value in x:
        high, low = jnp.maximum(high, value), jnp.minimum(value, low)
    return high, low


def python_extremes(x):
    a = b = c = d = x[0]
    for value in x:
        a, b, c, d = max(a, value), max(value, b), min(c, value), min(value, d)
    return a, b, c, d


def best_and_where(x):
    high, first, low, last, row = -jnp.inf, -1, jnp.inf, -1, jnp.zeros(2)
    for i in range(N):
        if x[i] > high:
            high, first, row = x[i], i, jnp.stack([x[i], x[N - 1 - i]])
        if i != 4 and x[i] <= low:
            low, last = x[i], i
    return high, first, low, last, row


def best_of_each_element(x):
    best, where = jnp.zeros(3), jnp.zeros(3, int)
    for i in range(N):
        score = x[i] * jnp.arange(-1, 2)
        where = jnp.where(score > best, i, where)
        best = jnp.where(score > best, score, best)
    return best, where


def any_and_all(x):
    every, some, seen, odd = True, False, False, jnp.bool_(False)
    for value in x:
        every, some = every and value > -2, some or value > 2
        odd ^= value > 0
        if value == 0:
            seen = True
    return every, some, seen, odd


def last_values(x):
    last, chosen = x[0], x[1]
    for value in x:
        last = 2 * value
        if value > 0.5:
            chosen = value
        if value < -0.5:
            chosen = -value
    return last, chosen


def first_match(x):
    at, value = -1, 0.0
    for i in range(N):
        if at == -1 and x[i] < 0:
            at, value = i, jnp.sqrt(x[i] + 2 - i // 4)
    return at, value


def mapped(x):
    return jnp.stack([x[i + 1] - x[N - 2 - i] * x[(3 * i) % N] for i in range(N - 1)])


def periodic(x):
    return jnp.stack(
        [x[i - 1] * x[(i + 2) % N] - x[(i - 3) % N] * x[min(i + 1, 6)] for i in range(N)]
    )


def disjoint_writes(x):
    a, b, c, d = jnp.zeros(N), jnp.ones(2 * N), x, jnp.zeros((N, N))
    for i in range(N):
        a = a.at[N - 1 - i].set(x[i] * i)
        b = b.at[2 * i].set(x[i]).at[2 * i + 1].add(x[i] ** 2)
        if x[i] > 0:
            c = c.at[i].set(jnp.sqrt(c[i]))
            d = d.at[i, i].set(x[i])
    return a, b, c, d


def reads_ahead_of_writes(x):
    for i in range(N - 1):
        x = x.at[i].set(x[i] * x[i + 1])
    return x


def histogram(x):
    total, top, windows = jnp.zeros(4), jnp.zeros(4), jnp.zeros(N + 2)
    for i in range(N):
        windows = windows.at[i + jnp.arange(3)].add(x[i])
        if x[i] > -1:
            total, top = total.at[BINS[i]].add(x[i]), top.at[BINS[i]].max(x[i])
    return total, top, windows


def branch_on_a_large_array(x):
    out, total = jnp.zeros((N, 300)), 0.0
    for i in range(N):
        if x[i] > 0:
            out = out.at[i].set(jnp.log(x[i]))
            total += jnp.sqrt(x[i])
    return out, total


@jax.jit
def signs(value):
    return value > 0, value < -1


def second_flag_of_a_helper(x):
    total, last = 0.0, x[0]
    for value in x:
        _, low = signs(value)
        if low:
            total, last = total + value, value
    return total, last


def broadcast_tests(x):
    last, rows = jnp.zeros((3, 2)), jnp.asarray([[True], [False], [True]])
    for value in x:
        last = jnp.where(jnp.full((3, 2), value > 0) & rows, value, last)
    return last


def sine(_, state):
    return jnp.sin(state)


def inner_recurrence(x):
    total = 0.0
    for value in x:
        total += lax.fori_loop(0, 3, sine, value)
    return total


INDEPENDENT = named(
    sums, products, extremes, python_extremes, best_and_where, best_of_each_element, any_and_all,
    last_values, first_match, mapped, periodic, disjoint_writes, reads_ahead_of_writes, histogram,
    branch_on_a_large_array, second_flag_of_a_helper, broadcast_tests, inner_recurrence,
)  # fmt: skip


@INDEPENDENT
def test_independent_iterations_are_vectorized_with_pythons_ties_nans_and_gradients(fn):
    check_with_gradient(fn, TIES + 0.25, X, TIES, *NANS)
    assert rungs(fn, X) == VECTORIZED


@named(python_extremes, best_and_where, first_match, mapped, disjoint_writes)
def test_chunks_and_what_is_left_over_give_the_same(fn, monkeypatch):
    monkeypatch.setattr(costs, "chunk_length", lambda *_: 4 if fn is mapped else 3)
    check_with_gradient(fn, TIES + 0.25, X, *NANS)


@named(sums, extremes, reads_ahead_of_writes)
def test_vmap_and_forward_mode_cross_a_vectorized_loop(fn):
    compiled = scalar(autojit(fn))
    got = jax.jit(jax.vmap(lambda x: jax.jvp(compiled, (x,), (X,))))(GRID[:2])
    want = [jax.jvp(scalar(fn), (x,), (X,)) for x in GRID[:2]]
    assert_same(got, jax.tree.map(lambda *rows: jnp.stack(rows), *want))


def test_a_flag_that_forty_tests_have_built_is_vectorized():
    def total(x):
        result = 0.0
        for value in x:
            allowed = value > -2
            for banned in autojit.unroll(range(1, 41)):
                allowed = allowed and value != 3 * banned
            if allowed:
                result += value
        return result

    check(total, (TIES,))
    assert rungs(total, TIES) == VECTORIZED


# Nests


def triple_sum(a):
    total = 0.0
    for i in range(5):
        for j in range(5):
            for k in range(5):
                total += a[i, j] * a[j, k] / (1 + i + k)
    return total


def stencil(a):
    out = a
    for i in range(1, N - 1):
        for j in range(1, N - 1):
            out = out.at[i, j].set(a[i - 1, j] + a[i + 1, j] * a[i, j - 1] - a[i, j + 1])
    return out


def masked_transpose(a):
    out = jnp.ones((N, N))
    for i in range(N):
        for j in range(N):
            if a[i, j] > 0:
                out = out.at[j, i].set(a[i, j])
    return out


def matrix_product(a):
    added, written = jnp.ones((5, 5)), jnp.ones((5, 5))
    for i in range(5):
        for j in range(5):
            for k in range(5):
                added = added.at[i, j].add(a[i, k] * a[k, j])
                written = written.at[j, k].set(written[j, k] + a[j, i] * a[i, k])
    return added, written


def closest_pair(a):
    best, pair, far = jnp.inf, (0, 0), 0.0
    for i in range(N):
        for j in range(i + 1, N):
            gap = jnp.abs(a[i] - a[j]).sum()
            far = jnp.maximum(far, gap)
            if gap < best:
                best, pair = gap, (i, j)
    return best, pair, far


@named(triple_sum, stencil, masked_transpose, closest_pair)
def test_a_nest_is_vectorized_at_every_level(fn):
    check_with_gradient(fn, GRID)
    assert rungs(fn, GRID) == VECTORIZED


def test_a_nest_that_adds_to_each_element_many_times_is_vectorized():
    check(matrix_product, (GRID,))
    assert rungs(matrix_product, GRID) == VECTORIZED


@pytest.mark.parametrize(("fn", "x"), [(stencil, GRID), (periodic, X)])
def test_reads_and_writes_that_move_with_the_index_are_slices(fn, x):
    text = autojit(fn).lower(x).compile().as_text()
    assert not any(f" {name}(" in text for name in ("gather", "scatter", "while"))


# What has to keep its order


def prefix_sums(x):
    total, out = 0.0, []
    for value in x:
        total += value
        out.append(total)
    return jnp.stack(out)


def reads_behind_writes(x):
    for i in range(1, N):
        x = x.at[i].set(x[i] + x[i - 1])
    return x


def reads_from_the_other_end(x):
    for i in range(N):
        x = x.at[i].set(2 * x[N - 1 - i])
    return x


def repeated_indices(x):
    out = jnp.zeros(4)
    for i in range(N):
        out = out.at[BINS[i]].set(x[i])
    return out


def overlapping_writes(x):
    out = jnp.zeros(N + 1)
    for i in range(N):
        out = out.at[i].set(x[i]).at[i + 1].set(-x[i])
    return out


def clamped_writes(x):
    out = jnp.zeros(4)
    for i in range(N):
        out = lax.dynamic_update_slice(out, x[i][None], (i,))
    return out


def clamped_to_one_row(x):
    out, row = jnp.zeros((3, N + 1)), jnp.argmax(x) * 0 + 2
    for i in range(N):
        old = lax.dynamic_slice(out, (row, i), (1, 1), allow_negative_indices=False)
        out = lax.dynamic_update_slice(
            out, old + x[i], (row + 1, i + 1), allow_negative_indices=False
        )
    return out


def sum_with_a_limit(x):
    total = 0.0
    for value in x:
        if total < 2:
            total += value
    return total


def mixed_operations(x):
    total = 1.0
    for value in x:
        total = total * value + 1
    return total


def alternating_sign(x):
    total = 0.0
    for value in x:
        total = value - total
    return total


def counts_records(x):
    best, records = -jnp.inf, 0
    for value in x:
        if value > best:
            best, records = value, records + 1
    return best, records


def keeps_another_value(x):
    best = x[0]
    for value in x:
        if value > best:
            best = value / 4
    return best


def uses_the_previous_value(x):
    previous, total = 0.0, 0.0
    for value in x:
        total, previous = total + value * previous, value
    return total


@named(
    prefix_sums, reads_behind_writes, reads_from_the_other_end, repeated_indices,
    overlapping_writes, clamped_writes, sum_with_a_limit, mixed_operations, alternating_sign,
    counts_records, keeps_another_value, uses_the_previous_value, clamped_to_one_row,
)  # fmt: skip
def test_an_iteration_that_needs_an_earlier_one_waits_for_it(fn):
    check_with_gradient(fn, X, TIES)
    assert rungs(fn, X) == {("roll", WAITS)}


def driven(x):
    state, total, path = jnp.zeros(N), 0.0, []
    for i in range(N):
        drive = jnp.tanh(GRID @ (x * x[i]))
        state, total = 0.5 * state + drive, total + drive[0]
        path.append(state)
    return jnp.stack(path), total


def random_walk(x):
    key, state, time, total = random.key(0), 0.0, x[0], 0.0
    for value in x:
        key, draw = random.split(key)
        time = 0.5 * time + value
        total += random.uniform(draw) * jnp.cos(time)
        state = jnp.sin(state) + random.normal(draw)
    return state, total, time, random.key_data(key)


@pytest.mark.parametrize(("fn", "chunk"), [(driven, N), (random_walk, 3)])
def test_the_independent_part_of_a_recurrence_is_vectorized(fn, chunk, monkeypatch):
    monkeypatch.setattr(costs, "chunk_length", lambda *_: chunk)
    check_with_gradient(fn, X)
    assert rungs(fn, X) == {("roll", f"{WAITS}, though part of it is vectorized")}


def test_prints_keep_their_order():
    def report(x):
        total = 0.0
        for value in x:
            print(value > 0)
            total += jnp.exp(value)
        return total

    check(report, (X,))
    assert all("in order" in reason for _, reason in rungs(report, X))


def test_the_first_iteration_to_raise_is_the_one_reported():
    def checked(x):
        total = 0.0
        for value in x:
            if value > 2:
                raise ValueError(value)
            if value < -1:
                raise KeyError(value)
            total += value
        return total

    def outcome(fn, x):
        try:
            return fn(x)
        except (ValueError, KeyError) as error:
            return type(error), error.args

    compiled = autojit(checked)
    for x in (X / 9, TIES + X / 9, -TIES + X / 9, TIES[::-1] - 1.5):
        assert_same(outcome(compiled, x), outcome(checked, x))
    assert rungs(checked, X) == VECTORIZED


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.int8])
def test_narrow_sums_round_and_wrap_as_they_do_in_order(dtype):
    def total(x):
        result = x[0] * 41
        for value in x[1:]:
            result = result + value
        return result

    check(total, (jnp.asarray([103] + [1] * 24, dtype),), tol=0)


def test_what_a_sliding_sum_adds_and_takes_away_cancels():
    def slide(x):
        total = 0.0
        for i in range(1, len(x)):
            total += x[i]
            total -= x[i - 1]
        return total

    check(slide, (1e5 + jnp.arange(2000.0) % 7,), tol=0)


def test_a_product_overflows_only_if_it_does_in_order():
    def product(x):
        result = 1.0
        for value in x:
            result *= value
        return result

    check(product, (jnp.tile(jnp.asarray([1e20, 1e-20]), 32),), (jnp.arange(64.0) ** 3,))


def test_a_maximum_keeps_a_nan_among_many_values():
    x = jnp.ones(100_000).at[777].set(jnp.nan)
    assert_same(autojit(extremes)(x), (x[777], x[777] * jnp.ones(2)))


def test_each_side_of_a_branch_applies_its_own_function_to_an_element():
    def either(table, sign):
        return table.at[3].apply(jnp.sin) if sign > 0 else table.at[3].apply(jnp.cos)

    check(either, *[(jnp.ones(1000), sign) for sign in (TIES[0], TIES[2])])


def test_a_custom_reverse_rule_sees_each_iteration_alone():
    @jax.custom_vjp
    def clipped(w):
        return w

    clipped.defvjp(lambda w: (w, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def total(x):
        return sum(clipped(x[0]) * value for value in TIES)

    check_with_gradient(total, X)


def test_a_gradient_that_is_stopped_on_the_carry_stays_stopped():
    def truncated(x):
        total = 0.0
        for value in x:
            total = lax.stop_gradient(total) + value**2
        return total

    check_with_gradient(truncated, X)


def breaks(x):
    for _ in range(9):
        x = jnp.sqrt(x) - 1
        if x < 0:
            break
    return x * x


def ends_on_its_value(x):
    while x > 0:
        x = jnp.sqrt(x) - 1
    return x * x


def check_slopes_of_rows(fn):
    rows = jnp.asarray([0.5, 9.0, 300.0])
    slopes = jax.grad(lambda rows: jax.vmap(autojit(fn))(rows).sum())(rows)
    assert_same(slopes, jnp.stack([jax.grad(fn)(row) for row in rows]))


def test_a_row_that_has_left_a_while_keeps_a_finite_gradient():
    check_slopes_of_rows(ends_on_its_value)


def test_a_row_that_has_met_a_break_keeps_a_finite_gradient():
    """In a fresh process, because importing Lineax changes how JAX differentiates this."""
    command = "from _ir.test_vectorize import *; check_slopes_of_rows(breaks)"
    done = python("-c", command, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_random_numbers_are_those_of_each_key_alone(impl):
    def draws(key):
        keys = enumerate(random.split(key, N))
        return jnp.stack([random.bits(random.fold_in(each, i), (2,)) for i, each in keys])

    check(draws, (random.key(0, impl=impl),))


def test_a_sum_over_a_billion_iterations_needs_bounded_memory():
    def total(x):
        result = 0.0
        for i in range(10**9):
            result += jnp.sin(x * i)
        return result

    for fn in (autojit(total), jax.grad(autojit(total))):
        needs = jax.jit(fn).lower(X[0]).compile().memory_analysis()
        assert needs.temp_size_in_bytes <= 2 * costs.VECTOR_BYTES
    assert rungs(total, X[0]) == VECTORIZED
