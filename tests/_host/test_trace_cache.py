"""What JAX or `functools` has cached is not used where Python would not have cached it."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from oracle import assert_same, check, printing, refused, scenario

from autojit import autojit

X = jnp.arange(1.0, 31.0)


def in_a_cond(fn):
    return lambda v: lax.cond(v > 0, fn, fn, v)


CACHING = [jax.checkpoint, jax.jit, in_a_cond, eqx.filter_jit, nnx.jit, nnx.remat]


@pytest.mark.parametrize("wrap", CACHING)
@pytest.mark.parametrize("scale", [1, X[2]], ids=["number", "array"])
def test_each_side_of_a_branch_has_its_own_closure(wrap, scale):
    def either(x):
        scaled = wrap(lambda v: v * weight)
        if x[0] > 5:
            weight = 2 * scale
            return scaled(x[1])
        weight = 3 * scale
        return scaled(x[1])

    check(either, (X,), (10 * X,))


@pytest.mark.parametrize("wrap", [jax.checkpoint, in_a_cond])
def test_a_raise_in_it_is_seen_in_a_rolled_loop(wrap):
    def small(v):
        if v > 100:
            raise ValueError("large")
        return v

    @autojit
    def total(x):
        return sum(wrap(small)(v) for v in x)

    assert_same(total(X), X.sum())
    with pytest.raises(ValueError, match="large"):
        total(10 * X)


def test_a_print_in_it_follows_the_tests_of_each_line_that_uses_it():
    def shown(v):
        print(v)
        return v

    @autojit
    def show(x):
        for v in x:
            if v > 29:
                jax.checkpoint(shown)(v)
            if v < 2:
                jax.checkpoint(shown)(v)

    assert printing(show, X)[1].split() == ["1.0", "30.0"]


def test_one_that_closes_over_an_earlier_iteration_is_refused():
    def total(x):
        result, scaled = 0.0, in_a_cond(lambda v: v * i)
        for i in range(len(x)):
            result += scaled(x[i])
        return result

    with refused("cannot-leave"):
        autojit(total)(X)


def test_a_handler_does_not_find_the_trace_of_a_line_that_python_skips():
    def guarded(x):
        scaled = jax.checkpoint(lambda v: v * weight)
        try:
            if x[0] > 5:
                raise ValueError
            weight = 2
            return scaled(x[1])
        except ValueError:
            weight = 3
            return scaled(x[1])

    check(guarded, (X,), (10 * X,))


def test_a_loop_that_runs_no_iteration_leaves_no_trace():
    def after(x):
        scaled, y = jax.checkpoint(lambda v: v * weight), x[0]
        while y > 5:
            weight = 2
            y -= scaled(x[1])
        weight = 3
        return scaled(x[1])

    check(after, (X,))


def test_each_side_of_a_branch_fills_a_memo_for_itself():
    def either(x):
        @functools.cache
        def term(k):
            return x[k] if k < 2 else term(k - 1) + term(k - 2)

        return term(25) if x[0] > 5 else term(24) + 1

    check(either, (X,), (10 * X,))


def test_a_memo_whose_closure_changes_remembers_in_a_loop_and_is_refused_under_a_test():
    def total(x):
        first, result = functools.cache(lambda: x.sum()), 0.0
        for _ in range(8):
            result, x = result + first(), x + 1
        return result

    def either(x):
        first = functools.cache(lambda: x.sum())
        result = first() if x[0] > 5 else x[0]
        x = x + 1
        return result + first()

    check(total, (X,))
    with refused("conditional-host-state"):
        autojit(either)(X)


def test_a_jitted_method_is_traced_again_after_a_side_that_changed_its_object():
    class Model:
        def __init__(self):
            self.is_training = True

        @functools.partial(jax.jit, static_argnums=0)
        def apply(self, x):
            return 2 * x if self.is_training else x

    def run(model, x):
        if x[0] < 0:
            model.is_training = False
            x = model.apply(x)
            model.is_training = True
        return model.apply(x)

    scenario(lambda jit: jit(run)(Model(), X))


def test_a_memo_with_effects_misses_once_in_a_loop_and_is_refused_under_a_test():
    def total(x, is_tested):
        misses = []
        gain = functools.cache(lambda k: misses.append(k) or 2.0)
        first = gain(0)
        return [v * gain(1) * gain(0) if not is_tested or v > 5 else first for v in x], misses

    check(total, (X, False))
    with refused("conditional-host-state"):
        autojit(total)(X, True)


def test_what_a_wrapped_function_changes_on_one_side_is_undone():
    def count(x):
        seen = []
        noted = jax.jit(lambda v: seen.append(1) or v)
        if x[0] > 5:
            noted(x)
        return len(seen)

    check(count, (X,), (10 * X,))


def changes_an_entry(memo, x):
    if x[0] > 5:
        memo(0).append(1)


def fills_it_after_a_change(memo, x):
    memo(0).append(1)
    if x[0] > 5:
        memo(1)


@pytest.mark.parametrize("use", [changes_an_entry, fills_it_after_a_change])
def test_a_memo_whose_entries_change_is_refused_under_a_test(use):
    def program(x):
        use(memo := functools.cache(lambda _: []), x)
        return memo(0)

    with refused("(ambiguous-object|conditional-host-state)"):
        autojit(program)(X)


def test_a_setting_that_one_side_changes_is_refused():
    def shown(x):
        with np.printoptions():
            if x[0] > 5:
                np.set_printoptions(precision=2)
            return str(np.array([1 / 3]))

    with refused("conditional-host-state"):
        autojit(shown)(X)


def test_a_region_leaves_the_traces_of_other_functions_as_jax_has_them():
    def twice(x):
        weight, scaled = 1.0, jax.checkpoint(lambda v: v * weight)
        first = scaled(x)
        if x[0] > 100:
            first += lax.fori_loop(0, 2, lambda _, total: total + 1, 0.0)
        weight = 5.0
        return first, scaled(x)

    check(twice, (X,))


def test_a_memo_of_lists_that_are_left_alone_is_filled_under_a_test():
    def total(x):
        squares = functools.cache(lambda n: [i * i for i in range(n)])
        return sum(squares(3)) + (sum(squares(4)) if x[0] > 5 else 0)

    check(total, (X,), (10 * X,))


def cleared_under_a_test(memo, x):
    if x[0] > 5:
        memo.cache_clear()


def counted_after_a_test(memo, x):
    if x[0] > 5:
        memo(1)
    return memo.cache_info().misses


@pytest.mark.parametrize("use", [cleared_under_a_test, counted_after_a_test])
def test_a_memo_whose_own_state_an_array_decides_is_refused(use):
    with refused("conditional-host-state"):
        autojit(lambda x: use(functools.cache(lambda k: k), x))(X)


def test_a_scan_body_that_is_older_than_a_loop_changes_state_once():
    def body(jit):
        log = {"traces": 0}

        def step(total, value):
            log["traces"] += 1
            return total + value, None

        @jit
        def run(x):
            total = jnp.zeros(())
            for _ in x:
                total = jax.lax.scan(step, total, x)[0]
            return total

        return run(jnp.arange(20.0)), log

    scenario(body)
