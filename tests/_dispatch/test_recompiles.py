"""Each compilation is logged with its cause, and a function that keeps compiling warns once."""

import logging
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check

from autojit import AutojitWarning, autojit

X = jnp.ones(3)
space = types.SimpleNamespace


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "autojit")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "autojit"]


def bump(a, b):
    a.n = b.n + X


ONE = space(n=X)
CAUSES = {
    "shape": (lambda x: x + 1, [X], [jnp.ones(4)], "`x` went from float32[3] to float32[4]"),
    "weak type": (
        lambda x: x + 1,
        [jnp.asarray(1.0)],
        [jnp.float32(1)],
        "`x` went from weak float32[] to float32[]",
    ),
    "numpy": (lambda x: X + x, [X], [np.ones(3)], "`x` went from float32[3] to NumPy float64[3]"),
    "number": (lambda n: jnp.ones(n), [2], [3], "`n` went from 2 to 3"),
    "text": (lambda s: X * (s == "a"), ["a"], ["b"], "`s` went from 'a' to 'b'"),
    "callable": (lambda f: f(X), [jnp.sin], [jnp.cos], "`f` went from sin to cos"),
    "attribute": (lambda o: o.a.b, [space(a=space(b=X))], [space(a=space(b=None))], "`o.a.b` went"),
    "length": (lambda xs: sum(xs), [[X]], [[X, X]], "`xs` went from a list of 1 to a list of 2"),
    "keys": (lambda d: [*d], [{"a": 1}], [{"b": 1}], "keys ['a'] to a dict with the keys ['b']"),
    "added": (lambda d: d.get("a"), [{}], [{"a": 1}], "`a` was added to `d`"),
    "removed": (lambda d: d.get("a"), [{"a": 1}], [{}], "`d['a']` is no longer there"),
    "sharing": (bump, [space(n=X), space(n=X)], [ONE, ONE], "` are the same object"),
}


@pytest.mark.parametrize("kind", CAUSES)
def test_the_log_names_what_changed(kind, logged):
    fn, first, second, cause = CAUSES[kind]
    compiled = autojit(fn)
    for args in first, first, second, second:
        compiled(*args)
    assert len(logged()) == 2
    assert logged()[0] == f"Compiling {fn.__name__}: first call"
    assert cause in logged()[1]


def test_the_cause_comes_from_the_program_that_fits_best(logged):
    apply = autojit(lambda mode, x: x * (mode == "train"))
    apply("train", X), apply("eval", X), apply("train", jnp.ones(4))
    assert "`x` went from" in logged()[-1]


def test_a_test_that_takes_a_program_for_each_outcome_is_named_by_its_number_and_line(logged):
    gate = autojit(lambda step: X[:1] if step % 10 == 0 else X)
    for step in range(1, 11):
        gate(step)
    line = gate.__wrapped__.__code__.co_firstlineno
    assert logged()[-1].endswith(f"from 2 to 10, and test_recompiles.py:{line} depends on it")


def test_growing_shapes_warn_once_at_the_callers_line_with_the_cure():
    @autojit(pad=False)
    def mean(batch):
        return batch.mean()

    with pytest.warns(AutojitWarning) as caught:
        for size in range(27, 36):
            mean(np.ones(size, np.float32))
    (warning,) = caught
    assert "`mean` has compiled 6 times" in str(warning.message)
    assert "float32[31] to NumPy float32[32]. It is not padded" in str(warning.message)
    assert warning.filename == __file__


def test_a_pinned_number_warns_of_traced():
    zeros = autojit(lambda n: jnp.zeros(n))
    with pytest.warns(AutojitWarning, match="`n` went from 4 to 5.*`Traced`"):
        for n in range(6):
            zeros(n)


def test_a_few_shapes_and_many_changing_numbers_do_not_warn():
    total = autojit(lambda x, rates: x * sum(rates))
    rates = [0.0] * 6
    with warnings.catch_warnings(action="error"):
        for i in range(6):
            rates[i] += 1
            total(X, rates)
        for size in 4, 5, 6:
            total(np.ones(size), rates)


def test_a_warning_made_an_error_loses_no_program():
    ones = autojit(lambda n: jnp.ones(n))
    with warnings.catch_warnings(action="error"), pytest.raises(AutojitWarning):
        for n in range(9):
            ones(n)
    misses = ones.cache_info().misses
    assert ones(n).shape == (n,) and ones.cache_info().misses == misses


def test_programs_are_reused_in_any_order():
    order = [0, 1, 2, 0, 1, 2, 2, 1, 0, 2, 0, 0, 1]
    compiled = check(lambda x: x.sum(), *[[jnp.ones(n + 1)] for n in order])
    assert compiled.cache_info() == (len(order) - 3, 3, 512, 3)
    compiled.clear_cache()
    assert compiled.cache_info() == (0, 0, 512, 0)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (lambda: jax.enable_x64(True), "JAX's settings"),
        (lambda: jax.default_prng_impl("rbg"), "'rbg'"),
    ],
    ids=["x64", "prng"],
)
def test_a_changed_setting_is_seen_and_changing_back_is_free(setting, cause, logged):
    def noise(x):
        return x + jnp.ones(3, float) + jax.random.normal(jax.random.key(0))

    compiled = autojit(noise)
    compiled.clear_cache()
    for _ in range(2):
        assert_same(compiled(X), noise(X))
        with setting():
            assert_same(compiled(X), noise(X))
    assert len(logged()) == 2 and cause in logged()[1]


def test_a_stricter_setting_raises_as_in_plain_python():
    add = check(lambda x: x + jnp.ones((2, 3)), [X])
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        add(X)


def test_64_bit_mode_widens_counts_and_loops():
    def count(xs, big):
        n, total = big, 0.0
        for x in xs:
            if x > 0.5:
                n, total = n + 1, total + x
        return n, total

    with jax.enable_x64(True):
        check(count, [jnp.linspace(0, 1, 9), 2**40], [jnp.linspace(1, 2, 9), 2**41], tol=1e-12)


def test_clearing_jaxs_caches_needs_no_new_trace():
    compiled = check(lambda x: x - 1, [X])
    compiled._cache.programs[0].executable.jitted.clear_cache()
    assert_same(compiled(X), X - 1)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("donate", [False, True])
@pytest.mark.parametrize(
    "other",
    [lambda: jnp.ones(4), lambda: jnp.ones(3, int), lambda: jnp.full(3, 1.0)],
    ids=["shape", "dtype", "weak type"],
)
def test_state_of_another_type_gets_its_own_program(other, donate, logged):
    def grow(box):
        box.u = box.u * 2
        return len(box.u), box.u.dtype.name, box.u.weak_type

    compiled = autojit(grow, donate=donate)
    compiled.clear_cache()
    for make in [lambda: jnp.ones(3)] * 3 + [other, other, lambda: jnp.ones(3), other]:
        ours, plain = space(u=make()), space(u=make())
        assert_same((compiled(ours), ours.u), (grow(plain), plain.u))
    assert len(logged()) == 2 and "`box.u` went from float32[3] to" in logged()[1]
