"""`where=`, `np.delete` and interpolation, in the cases where the data decides what NumPy does."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from oracle import assert_same, check, scenario

from autojit import autojit

DEPTHS = np.array([0.0, 1, 2])


def speeds(flow, depth):
    return np.divide(flow, depth, out=np.full(3, 7.0), where=depth > 0)


def test_what_where_leaves_out_raises_nothing():
    def guarded(flow, depth):
        try:
            with np.errstate(all="raise"):
                return speeds(flow, depth)
        except FloatingPointError:
            return -flow

    check(guarded, (DEPTHS, DEPTHS), (2 * DEPTHS, DEPTHS))


@pytest.mark.parametrize("is_on_host", [False, True])
def test_what_where_leaves_out_gives_no_warning(is_on_host):
    def middle(flow, depth):
        found = speeds(flow, depth)
        return np.percentile(found, 50) if is_on_host else found

    with warnings.catch_warnings(action="error"):
        check(middle, (DEPTHS, DEPTHS))


def test_a_loop_deletes_rows_and_columns():
    def merged(distances):
        kept, found = np.arange(len(distances)), np.zeros(len(distances))
        while distances.min() < 0.2:
            at = distances.min(1).argmin()
            distances = np.delete(np.delete(distances, at, 0), at, axis=-1)
            kept = np.delete(kept, at)
        found[kept] = distances.sum(0)
        return distances, found

    calls = [(np.random.default_rng(k).random((5, 5)) + np.eye(5),) for k in range(3)]
    assert check(merged, *calls).cache_info().misses == 1


@pytest.mark.parametrize("at", [0, -3, 3, -4])
@pytest.mark.parametrize("fn", [lambda at: DEPTHS[int(at)], lambda at: np.delete(DEPTHS, at)])
def test_an_index_outside_a_loop_is_named_in_its_error(fn, at):
    assert_same(outcome(autojit(fn), jnp.int32(at)), outcome(fn, jnp.int32(at)))


def test_points_that_are_out_of_order_are_left_to_numpy():
    def looked_up(x, points):
        x, points = np.array(x, float), np.array(points, float)
        return np.interp(x, points, points**2), np.digitize(x, points)

    every = [0.0, 1, 3], [3.0, 1, 0], [0.0, 1, 1]
    check(looked_up, *((jnp.array([0.5, 1, 2.5, jnp.nan]), jnp.array(x)) for x in every))


def test_weights_that_sum_to_zero_raise():
    def body(jit):
        mean = jit(lambda weights: np.average(DEPTHS, weights=np.array(weights)))
        return [outcome(mean, jnp.array(weights)) for weights in ([1, 2, 3], [1, -1, 0])]

    scenario(body)


@pytest.mark.parametrize("sign", [1, -1])
def test_arrays_of_unlike_lengths_are_zipped(sign):
    def folded(x):
        values = np.arange(3.0) if x > 0 else np.arange(5.0)
        return [a * b + at for at, (a, b) in enumerate(zip(values, reversed(values)))]

    check(folded, (jnp.float32(sign),))


def test_an_attribute_shrinks_in_a_loop_that_may_raise():
    class Tracers:
        def __init__(self):
            self.places = np.linspace(0, 1.9, 6)

    def body(jit):
        @jit
        def advect(tracers, speed):
            while speed.sum() < 20:
                if speed.min() < 0:
                    raise ValueError("negative")
                tracers.places = tracers.places[tracers.places < 1]
                speed = speed + 1

        every = [(Tracers(), np.ones(5) * sign) for sign in (1, -1)]
        return [(outcome(advect, *args), args[0].places) for args in every]

    scenario(body)


def test_what_where_leaves_out_may_be_a_negative_power():
    def powers(a):
        each = np.power(a, np.array([-1, 1, 2]), out=np.zeros(3, int), where=a > 0)
        return each, np.power(a, -1, out=np.zeros(3, int), where=a > 10)

    check(powers, (np.arange(3),))


def test_times_in_nanoseconds_are_subtracted_as_integers():
    def area(offsets):
        return np.trapezoid(DEPTHS, np.array(offsets, np.int64) + 1_700_000_000_000_000_001)

    check(area, (jnp.array([0, 1000, 3000]),))


@pytest.mark.parametrize("right", [False, True])
def test_a_python_float_is_not_rounded_to_the_type_of_its_bins(right):
    bins = np.array([0.1, 0.7, 0.9], np.float32)
    check(lambda x: np.digitize(float(x) / 10, bins, right), (jnp.int32(1),), (jnp.int32(7),))


@pytest.mark.parametrize(
    "summary",
    [
        lambda x, past: np.mean([v for v in x if v > 0]),
        lambda x, past: np.median([v for v in x if v > 0]),
        lambda x, past: np.mean(past[-5:]) if x[0] > 10 else np.float64(0),
    ],
)
def test_a_path_that_is_not_taken_gives_no_warning(summary):
    def body(jit):
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            found = [jit(summary)(jnp.arange(4.0) + k, []) for k in range(2)]
        return found, [str(x.message) for x in heard if x.category is RuntimeWarning]

    scenario(body)


def test_a_path_that_is_taken_gives_its_warning():
    def level(x, past):
        if x > 100:
            return np.float64(0)
        return np.mean(past[-5:])

    def body(jit):
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            found = [jit(level)(jnp.float32(x), []) for x in (1, 200, 2)]
        return found, [str(x.message) for x in heard if x.category is RuntimeWarning]

    scenario(body)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="It has no such cast.")
def test_a_cast_to_the_same_value_checks_the_data():
    def body(jit):
        whole = jit(lambda x: np.asarray(x, float).astype(int, casting="same_value"))
        return [outcome(whole, jnp.array(x)) for x in ([1.0, 2], [1.5, 2])]

    scenario(body)
