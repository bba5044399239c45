"""A list that a compiled loop has left stacked is read as Python would read its items."""

import collections
import math
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from oracle import check, refused, scenario

from autojit import autojit

X = jnp.sin(jnp.arange(40.0) * 1.7)
BYTES = np.arange(256)


def zipped_with_a_selection(x):
    large = [v for v in x if v > 0.8]
    return jnp.array([a * b for a, b in zip(large, x[x < 0], strict=False)])


def zipped_with_a_short_range(x):
    large, total = [v for v in x if v > 0.5], x[0]
    for i in range(40):
        for axis, v in zip(range(i % 3), large, strict=False):
            total += x.reshape(2, 4, 5).sum(axis).max() * v
    return total


@pytest.mark.parametrize(
    "fn",
    [
        zipped_with_a_selection,
        zipped_with_a_short_range,
        lambda x: jnp.array([v * 10**9 for v in np.arange(40)], dtype=jnp.float32),
        lambda x: jnp.array([(i + 2**24 + 1, x[i]) for i in range(40)], dtype=int),
        lambda x: jnp.vstack([x[:2] * i for i in range(40)], dtype=jnp.float16),
        lambda x: sorted(v if v > 0 else 0.5 + i for i, v in enumerate(x)),
        lambda x: jnp.array([100, 2], jnp.uint8) ** jnp.argmax(x[:3] * 0 + jnp.arange(3)),
    ],
)
def test_it_gives_what_python_gives(fn):
    check(fn, (X,))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.stack([(v, v) for v in x]),
        lambda x: [v for v in x if v > 0][::0],
        lambda x: sum(x[0] * min(1, 1 / (0.5 * math.factorial(i))) for i in range(200)),
    ],
)
def test_it_raises_what_python_raises(fn):
    scenario(lambda jit: outcome(jit(fn), X)[0])


def test_python_floats_that_only_float32_ties_are_not_sorted():
    with refused("needs-a-value"):
        autojit(lambda x: sorted(v if v > 0 else 1e9 - i for i, v in enumerate(x)))(X)


@pytest.mark.parametrize("make", [list, lambda: collections.deque(maxlen=4)])
def test_the_sum_of_a_history_sees_a_write_to_one_of_its_arrays(make):
    def step(history, row, x):
        row += x
        history.append(row)
        return sum(history)

    def body(jit):
        history, row = make(), np.ones(2)
        return [jit(step)(history, row, np.ones(2) * i) for i in range(5)]

    scenario(body)


def test_the_mean_of_a_history_misses_a_later_write():
    def step(history, x):
        history.append(row := np.asarray(x[:2]) * 1.0)
        mean = np.mean(history)
        row += 100
        return mean

    def body(jit):
        history = []
        return [jit(step)(history, X * i) for i in range(5)]

    scenario(body)


def test_an_int_that_no_float_equals_is_not_sorted_as_one():
    def in_order(x, power):
        return sorted([2**power + int(x), 2.0**power * float(x)])

    check(in_order, (jnp.ones(()), 52), (jnp.float32(3), 60))
    with refused("needs-a-value"):
        autojit(in_order)(jnp.ones(()), 53)


@pytest.mark.parametrize("summary", [statistics.mean, statistics.stdev])
def test_a_summary_of_too_few_items_raises_at_its_line(summary):
    def spread(xs):
        kept = [float(x) for x in xs if x > 0]
        try:
            found = summary(kept)
        except statistics.StatisticsError:
            return -1
        return 1, found

    check(spread, *((jnp.arange(12.0) - k,) for k in (0, 10, 20)))


def test_rows_share_a_list_that_an_outer_iteration_has_stacked():
    def repeated(x):
        log = []
        for scale in range(9):
            row = [v * scale for v in x]
            for _ in range(12):
                log.append(row)
        return log

    scenario(lambda jit: jit(repeated)(jnp.arange(40.0)))


def test_rows_share_a_stacked_list_after_a_branch():
    def copies(x):
        items, log = [], []
        if x[0] > 0:
            for v in x:
                items.append(v)
                if v > 5:
                    break
            for v in x:
                log.append(list(items))
                if v > 7:
                    break
        return log

    scenario(lambda jit: jit(copies)(jnp.arange(1.0, 13)))


def test_an_item_of_an_earlier_iteration_leaves_as_itself():
    def extends(table, xs):
        for _ in xs:
            row = table[-1]
            table.append(row[-2:])
        return row

    def body(jit):
        table = [[6.0]]
        row = jit(extends)(table, jnp.arange(6.0))
        return [row is each for each in table]

    scenario(body)


@pytest.mark.parametrize("least", [0, -2])
@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: np.array(rows, dtype=[("at", int), ("value", float)]),
        lambda rows: np.array(object=rows, dtype=object),
        lambda rows: np.require(rows, object),
        lambda rows: np.array(rows, str),
        lambda rows: np.asarray(rows, "U4"),
        lambda rows: np.rec.fromrecords(rows, names="at,value"),
    ],
)
def test_rows_become_records_objects_and_text_item_by_item(convert, least):
    def table(x):
        return convert([(at, float(v)) for at, v in enumerate(x) if least < 0 or v > 0]).tolist()

    check(table, (X,))


def stored(items):
    table = np.zeros(len(X), np.uint8)
    table[: len(items)] = items
    return table


@pytest.mark.parametrize("item", [int, float, np.float64, jnp.asarray])
@pytest.mark.parametrize(
    "convert",
    [
        lambda items: np.array(items, np.uint8),
        np.uint8,
        stored,
        lambda at: np.take(BYTES, at),
    ],
)
def test_an_item_that_does_not_fit_raises(convert, item):
    def kinds(jit):
        pack = jit(lambda x: convert([item(v) for v in x if v >= 0]))
        found = [outcome(pack, X.at[3].set(value)) for value in (255, -300, 256, jnp.inf, 7)]
        return [each[0] if type(each) is tuple else each for each in found]

    scenario(kinds)


def test_an_item_that_is_filtered_out_need_not_fit_under_an_outer_jit():
    total = jax.jit(autojit(lambda x: np.array([int(v) for v in x if v >= 0], np.uint8).sum()))
    assert total(X.at[3].set(-300).at[4].set(255)) == 255
    with pytest.raises(Exception, match="raised an exception at one of these lines"):
        total(X.at[3].set(300)).block_until_ready()


def test_an_item_that_does_not_fit_is_caught_in_a_call_that_cannot_run_again():
    def packed(x):
        try:
            return np.array([int(x[1] * 300), 1], np.uint8)
        except OverflowError:
            return np.zeros(2, np.uint8)

    for x in X, X / 2:
        assert jax.jit(autojit(packed))(x).tolist() == packed(x).tolist()


def test_an_item_that_does_not_fit_raises_through_flat():
    def filled(x):
        (table := np.zeros((2, 2), np.uint8)).flat[:] = [int(x[1] * 300), 1]
        return table

    with pytest.raises(OverflowError):
        check(filled, (X / 2,))(X)


@pytest.mark.parametrize("item", [int, float, jnp.asarray])
@pytest.mark.parametrize("length", [3, 40])
def test_the_error_names_the_first_item_that_does_not_fit(item, length):
    def body(jit):
        pack = jit(lambda x: np.array([item(v) for v in x if v != 0], np.uint8))
        return outcome(pack, jnp.zeros(length).at[1].set(-7.5).at[2].set(300))

    scenario(body)


def test_constants_that_are_converted_stay_constants():
    def blank(x):
        (shape := np.zeros(2, int))[:] = [2.0, 3.0]
        return jnp.zeros(tuple(shape)) + x[0]

    check(blank, (X,))


def test_a_large_unsigned_item_is_not_rounded_beside_an_int():
    check(lambda x: np.array([np.uint64(x[1] * 7) + np.uint64(2**63), 1], np.uint64), (X,))


def test_floats_beside_an_int_do_not_round_it():
    def row(x, start):
        (filled := np.zeros(2, int))[:] = [int(x[0]) + start, float(x[1])]
        return filled, np.array([np.int64(x[0]) + start, float(x[1])], dtype=int)

    check(row, (X, 2**40), (X, 2**60 + 1))
