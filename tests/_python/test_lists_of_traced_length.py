"""A list whose length an array decides is stored, copied and taken apart as any other is."""

import collections
import dataclasses
import functools
import types
import typing

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, scenario

from autojit import autojit

CALLS = [(jnp.float32(start),) for start in (1, 30, 90)]


@dataclasses.dataclass
class Result:
    history: list
    steps: int = 0

    def __post_init__(self):
        self.last = self.history[-1]


class Pair(typing.NamedTuple):
    history: list
    steps: int = 0


def grown(x, item=float):
    history = []
    while x < 100:
        x = x * 1.5 + 1
        history.append(item(x))
    return history


def raises_it(history):
    raise ValueError("too long", history)


def trims_it(history):
    del history[:2]
    del history[-1:]
    return history


def repeats_it(history):
    alias = history
    history *= len(history) // 2
    return alias


def takes_its_ends(history):
    first, *middle, last = history
    return first, len(middle), middle, last


def takes_two(history):
    first, second = history[:3]
    return first - second


def outcome(fn, x):
    try:
        return fn(x)
    except ValueError as error:
        return error.args


USES = {
    "dataclass": lambda h: Result(h, len(h)),
    "named tuple": lambda h: Pair(h)._replace(steps=2)._asdict(),
    "replace": lambda h: dataclasses.replace(Result(h), steps=3),
    "namespace": lambda h: vars(types.SimpleNamespace(history=h)),
    "keywords": lambda h: dict({"first": h}, second=h),
    "pairs": lambda h: dict(zip("ab", [h, h], strict=True)),
    "union": lambda h: {"history": h} | {"steps": len(h)},
    "partial": lambda h: functools.partial(len, h)(),
    "bounded queue": lambda h: collections.deque(h, maxlen=3),
    "padded": lambda h: h + [h[-1]] * (12 - len(h)),
    "fitted": lambda h: np.polyfit(range(len(h)), h, 0),
    **{fn.__name__: fn for fn in (raises_it, trims_it, repeats_it, takes_its_ends, takes_two)},
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_history_is_used_as_any_list_is(use):
    def body(jit):
        run = jit(lambda x: use(grown(x)))
        return [outcome(run, jnp.float32(start)) for start in (1, 30, 60, 90)]

    scenario(body)


@pytest.mark.parametrize("item", [lambda x: {"x": x}, lambda x: np.array([x, -x])])
@pytest.mark.parametrize(
    "use", [lambda h: h[1:], lambda h: h[::-2], lambda h: (h[:-1], h), lambda h: (h + h[:1], h)]
)
def test_a_second_list_has_the_same_objects(item, use):
    check(lambda x: use(grown(x, item)), *CALLS)


def test_a_change_to_an_item_of_the_second_list():
    def run(x):
        history = grown(x, lambda x: {"x": x})
        history[-2:][0]["x"] = 0.0
        return history

    check(run, *CALLS[:2])


def test_a_selection_is_unpacked():
    def run(x):
        low, *rest = x[x > 2]
        return low, rest

    check(run, (jnp.arange(6.0),), (jnp.arange(6.0) - 2,), (np.arange(6.0),))


def test_a_function_that_rejects_no_items_gets_the_items_that_there_are():
    def run(x):
        counts = grown(x, int)
        return np.polyfit(counts, np.sqrt(counts), 1)

    check(run, *CALLS[:2])


def test_a_triangular_table_is_read_from_its_end_before_and_after_a_break():
    def extrapolate(x):
        table = [[float(x)]]
        for i in range(1, 6):
            row = [table[-1][0] / 2 + 1]
            for j in range(i):
                row.append(row[-1] + (row[-1] - table[-1][j]) / 4)
            table.append(row)
            if abs(table[-1][0] - table[-2][0]) < 2:
                break
        return table[-1][-1], table[-2], len(table)

    check(extrapolate, *CALLS)


@pytest.mark.parametrize(
    ("item", "use"),
    [
        (float, np.hstack),
        (float, np.column_stack),
        (int, lambda h: np.append([1], h)),
        (lambda x: (x, x), lambda h: np.ones(1) * h),
        (lambda x: np.array([x, -x]), lambda h: np.average(h, 0, np.arange(len(h)) + 1.0)),
    ],
)
def test_numpy_takes_a_list_that_may_turn_out_empty(item, use):
    def run(x):
        return use(grown(x, item))

    check(run, *CALLS)


@pytest.mark.parametrize("use", [np.hstack, np.vstack, lambda h: np.append([1], [*map(int, h)])])
def test_numpy_takes_a_list_that_has_turned_out_empty(use):
    def body(jit):
        run = jit(lambda x: use(grown(x)))
        return [outcome(run, jnp.float32(start)) for start in (1, 200, 30)]

    scenario(body)


def test_a_window_is_measured_searched_and_stacked():
    def run(x):
        window = collections.deque(history := grown(x), maxlen=4)
        return len(window) == window.maxlen, 136.0 in window, jnp.array(window), history == []

    check(run, *CALLS, (jnp.float32(200),))


def halves(values):
    stack, sums = [values], []
    while stack and len(sums) < 8:
        part = stack.pop()
        if part.sum() < 6 or len(part) < 2:
            sums.append(float(part.sum()))
            continue
        half = len(part) // 2
        stack.append(part[half:])
        stack.append(part[:half])
    return sums


def tails(values):
    stack, lengths = [values], []
    while stack and len(lengths) < 8:
        lengths.append(len(part := stack.pop()))
        if len(part) > 1:
            stack.append(part[part.argmin() + 1 :])
    return lengths


@pytest.mark.parametrize("fn, library", [(halves, np), (tails, np), (tails, jnp)])
def test_a_stack_of_slices_of_slices(fn, library):
    check(fn, (library.array([1.0, 2, 3, 4, 5, 6, 7]),))


@pytest.mark.parametrize("order", [iter, reversed])
def test_a_loop_zips_the_lists_that_it_fills(order):
    def two_loops(x):
        steps, changes = [], []
        while x.sum() > 1:
            pairs = (steps, changes) if order is iter else (reversed(steps), reversed(changes))
            for step, change in zip(*pairs, strict=False):
                x = x / 1.01 - 0.01 * step * change
            steps.append(x * 0.1)
            changes.append(x * 0.2)
            x = x / 2
        return x

    check(two_loops, (np.ones(4),))


def test_rows_that_were_filled_in_place_are_stacked():
    def packs(lengths):
        rows, row, used = [], np.zeros(4), 0
        for length in lengths:
            if used + length > 4:
                rows.append(row)
                row, used = np.zeros(4), 0
            row[used] = length
            used += length
        return np.stack(rows)

    check(packs, (np.array([1, 2, 3, 1, 2]),), (np.array([3, 3, 3, 3, 3]),))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, level: jnp.minimum(x, level),
        lambda x, level: np.sqrt(np.array([level, 1])),
        lambda x, level: jnp.ones(2).at[0].set(level),
        lambda x, level: isinstance(level, float),
    ],
)
@pytest.mark.parametrize("summary", [np.mean, lambda values: np.percentile(values, 40)])
def test_the_summary_of_a_history_is_a_number_like_any_other(use, summary):
    def body(jit):
        history = []

        @jit
        def step(x):
            history.append(x.item())
            return use(x, summary(history))

        getattr(step, "clear_cache", list)()  # The cases have one code, and so one cache.
        results = [step(jnp.float32(k % 3)) for k in range(6)]
        assert jit is not autojit or step.cache_info().misses <= 2
        return results

    scenario(body)


def test_nested_tuples_are_sorted():
    def edges(weights):
        return sorted((round(w), (-at, at + 1)) for at, w in enumerate(weights.tolist()))

    check(edges, (jnp.array([2.0, 1, 2, 0]),), (jnp.ones(4),))


def test_inserting_at_the_front_shares_a_program_among_lengths():
    def returns(rewards):
        found, total = [], 0.0
        for reward in rewards[::-1]:
            total = reward + 0.9 * total
            found.insert(0, total)
        return jnp.array(found)

    assert check(returns, *((jnp.ones(n),) for n in range(17, 26))).cache_info().misses == 5


def test_a_loop_takes_unlike_items_that_traced_tests_added():
    def listed(x):
        parts = []
        if x > 5:
            parts.append(("pair", jnp.ones(2)))
        parts.append(("start", [x]))
        if x > 50:
            parts.append(("triple", [1, 2, 3]))
        for name, part in parts:
            print(name, len(part))
        return [name for name, _ in reversed(parts)], sum(len(part) for _, part in parts)

    assert check(listed, *CALLS).cache_info().misses == 1


def test_a_bounded_deque_is_zipped_with_a_list_that_a_loop_over_it_filled():
    def descend(x):
        steps, x = collections.deque(maxlen=3), x * jnp.array([1.0, -0.5])
        for _ in range(15):
            q, weights = x, []
            for step in reversed(steps):
                weights.append(step @ q / 1000)
            for step, weight in zip(steps, reversed(weights)):
                q = q + 0.01 * step * weight
            if x[0] < 0.5:
                break
            if x[0] > 0.7:
                steps.append(q)
            x = x - 0.1 * q
        return x

    check(descend, *CALLS)


def test_a_summary_of_a_history_raises_where_it_is_called():
    def body(jit):
        history = []

        @jit
        def record(x):
            history.append(x.item())
            try:
                return np.quantile(history, 95)
            except ValueError:
                return np.float64(-1)

        return [record(jnp.float32(k)) for k in range(4)], history

    scenario(body)
