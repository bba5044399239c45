"""NumPy's options, checks and warnings act in a call, and after it, as they do in Python."""

import logging
import random
import statistics

import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from oracle import check, refused, scenario

from autojit import autojit

X = np.array([1.0, 4, 9, 16, 25])


def test_options_that_a_call_sets_stay_set():
    def terse(x):
        np.set_printoptions(precision=2)
        np.seterr(under="raise")
        return x / 3

    def body(jit):
        seen = []
        for _ in range(2):
            with np.printoptions(), np.errstate():
                seen += [(str(jit(terse)(X)), np.geterr()) for _ in range(2)]
        return seen

    scenario(body)


def test_text_has_the_options_of_its_line():
    def shown(x):
        with np.printoptions(precision=2):
            return np.array2string(x / 3)

    check(shown, (X,), (X + 1,))


def in_a_row(x):
    table = np.zeros((2, 2), np.uint8)
    table[0] = int(x), 1
    return table


def copied(x):
    np.copyto(row := np.zeros(2, np.uint8), int(x))
    return row


@pytest.mark.parametrize("fn", [lambda x: np.array([int(x), 1], np.uint8), in_a_row, copied])
def test_a_python_int_has_to_fit(fn):
    check(fn, (jnp.int32(200),))
    scenario(lambda jit: outcome(jit(fn), jnp.int32(300))[0])


def test_a_lost_imaginary_part_warns():
    def stored(x):
        row = np.zeros(5)
        row[:] = x * 1j
        return row

    compiled = autojit(stored)
    for _ in range(2):
        with pytest.warns(np.exceptions.ComplexWarning):
            compiled(X)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.linalg.det(np.arange(1.0, 10).reshape(3, 3) * x[0]) == 0,
        lambda x: np.meshgrid(x[:1].astype(int) * 2**60 + 1, x)[0],
        lambda x: np.nansum(np.where(x > 5, np.nan, x), dtype=int),
        lambda x: np.polyval(x[:1], np.nan),
        lambda x: x.copy().flags.owndata,
    ],
)
def test_an_exact_answer_is_numpys(fn):
    check(fn, (X,))


def test_a_flat_iterator_does_not_start_again():
    def twice(x):
        items = x.flat
        for _ in items:
            break
        return list(items)

    with refused("conditional-host-state"):
        autojit(twice)(X)


def test_a_trusted_library_draws_at_each_call():
    def body(jit):
        random.seed(0)
        draw = jit(lambda: statistics.NormalDist().samples(2))
        return draw(), draw()

    scenario(body)


def test_options_that_a_raise_would_skip_are_refused():
    def checked(x):
        assert x[0] > 5
        np.set_printoptions(precision=2)

    with refused("conditional-host-state"):
        autojit(checked)(jnp.asarray(X))


def test_every_way_to_log_names_the_users_function(caplog):
    def report(x):
        logging.getLogger().log(level=40, msg="one")
        logging.getLogger().fatal("two")

    autojit(report)(X)
    assert [(x.funcName, x.msg) for x in caplog.records] == [("report", "one"), ("report", "two")]


@pytest.mark.parametrize("value", [300, -2.0, 1 + 2j, 7])
def test_an_element_takes_a_jax_scalar_as_it_takes_pythons(value):
    def store(x):
        out = np.zeros(2, np.uint8)
        try:
            out[0] = x[0]
        except (OverflowError, TypeError) as error:
            return type(error).__name__
        return out

    check(store, (jnp.array([value]),))
