"""Arrays that only the host can hold: of text, of dates, and of NumPy's subclasses."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused, scenario

from autojit import autojit
from autojit._numpy import varying_subscripts

X, Y = np.array([1.0, -2, np.nan, 4]), np.array([-1.0, 5, 3, 0])


def means(labels, x):
    found = []
    for label in np.unique(labels):
        try:
            found.append(x[labels == label].mean())
        except Exception:
            found.append(None)
    return found


@pytest.mark.parametrize("dtype", [str, "datetime64[M]"])
def test_labels_select_groups(dtype):
    check(means, (np.array(["2020-01", "2020-02"] * 2, dtype), Y))


def test_a_handler_never_sees_an_error_of_autojits_own(monkeypatch):
    monkeypatch.setattr(varying_subscripts, "_as_mask", lambda part: part)
    with refused("needs-a-value"):
        autojit(means, pad=False)(np.array([*"aba"]), Y[:3])


def test_a_write_to_text_names_its_dtype():
    def infect(states, x):
        states[x > 0] = "I"

    with refused("numpy-in-place") as caught:
        autojit(infect)(np.array([*"SSSS"]), Y)
    assert "<U1" in str(caught.value)


def test_a_masked_array_serves_all_data_with_one_program():
    def summary(x):
        masked = np.ma.masked_invalid(x)
        masked[0] = 7
        return masked.mean(), (masked * 2).filled(0) + x, masked.count()

    assert check(summary, (X,), (Y,), (X * 2,)).cache_info().misses == 1


def writes_through_a_masked_view(x):
    y = x * 2
    np.ma.array(y)[0] = 7
    return y


def writes_to_a_masked_arrays_data(x):
    masked = np.ma.masked_invalid(x)
    masked.data[0] = 7
    return masked.sum()


@pytest.mark.parametrize("fn", [writes_through_a_masked_view, writes_to_a_masked_arrays_data])
def test_a_write_that_one_side_would_miss_is_refused(fn):
    with refused("(numpy-in-place|hidden-state)"):
        autojit(fn)(X)


def test_a_draw_in_the_program_ends_a_slice():
    def crossed(a, b, rng):
        if a.sum() > 0:
            cut = rng.choice(3, p=abs(b[:3]) / abs(b[:3]).sum())
            return np.concatenate([a[:cut], b[cut:]]).sum()
        return a[0]

    scenario(lambda jit: jit(crossed)(Y, Y * 3, np.random.default_rng(1)))


def test_a_view_of_a_constant_keeps_its_class():
    def summary(x):
        return x + np.ma.array(np.arange(3.0), mask=[0, 1, 0]).sum()

    check(summary, (Y,))


def test_numpy_takes_an_object_by_its_array_method():
    class Pair:
        def __array__(self, *_, **__):
            return np.ones(2)

    check(lambda pair: np.float64(2) * pair, (Pair(),))


def test_an_array_of_objects_holds_jax_arrays_and_gives_each_once():
    def sums(x):
        return [layer.sum() for layer in np.array([x[:2] + 1, x * 2], dtype=object)]

    check(sums, (jnp.arange(3.0),), (jnp.ones(3),))


def test_an_array_of_objects_holds_the_dict_itself():
    def through(x):
        record = {"values": np.zeros(2)}
        held = np.array([record])
        record["values"][0] = x[0]
        return held[0]["values"].sum()

    check(through, (np.ones(2),), (np.full(2, 3.0),))


def test_weak_integers_of_jax_keep_their_width_in_a_list():
    check(lambda x: np.array([jnp.where(v > 1, 1, 2) for v in x if v > 0]), (jnp.arange(4.0),))


def test_a_vectorized_function_runs_once_for_each_changing_number():
    shown = np.vectorize(lambda t: print(t) or t, otypes=[float])
    check(lambda values: shown(values), ([1.0, 2.0],), ([3.0, 5.0],), ([4.0, 7.0],))


def test_a_long_array_of_dates_takes_a_traced_index():
    days = np.arange("2020-01-01", "2020-06-01", dtype="M8[D]")

    def span(x):
        return str(days[x.argmax()] - days[x.argmin()])

    check(span, (jnp.sin(jnp.arange(float(len(days)))),), (jnp.cos(jnp.arange(float(len(days)))),))
