"""Under any derivative, a loop makes each host call as often as Python does."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from oracle import assert_same, printing, refused, scenario

from autojit import autojit

pytestmark = pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
ONE = jnp.ones(())
DERIVATIVES = {
    "grad": lambda fn, x: jax.grad(fn)(x),
    "second": lambda fn, x: jax.grad(jax.grad(fn))(x),
    "jvp": lambda fn, x: jax.jvp(fn, (x,), (x,)),
    "linearize": lambda fn, x: jax.linearize(fn, x)[1](x),
}


def compare(fn, name, is_inside):
    def slope(fn, x, items):
        return DERIVATIVES[name](lambda x: fn(x, items), x)

    def body(jit):
        items = (1 + k / 256 for k in range(99))
        run = jit(functools.partial(slope, fn)) if is_inside else functools.partial(slope, jit(fn))
        found = run(ONE, items)
        jax.effects_barrier()
        return found, len([*items])

    scenario(body)


@jax.jit
def telling(x, i):
    io_callback(print, None, i, ordered=True)
    return jnp.sin(x)


def calls_back_in_a_helper(x, items):
    for i in range(12):
        x = telling(x, i)
    return x


def prints_a_constant_with_jax(x, items):
    for _ in range(9):
        for _ in range(9):
            jax.debug.print("step")
            x = jnp.sin(x)
    return x


def drops_some_results(x, items):
    for i in range(12):
        print(i)
        next(items)
        if x > 0:
            x = jnp.sin(x) * next(items)
    return x


def prints_until_it_is_small(x, items):
    y, count = x, 0
    while y > 0.5:
        count += 1
        if y < 0.7:
            print(count)
        y = jnp.sin(y) * x
    return y


def prints_in_both_loops_of_a_nest(x, items):
    y = x
    while y > 0.6:
        print("outer")
        z = y
        while z > y * 0.8:
            print("inner")
            z = jnp.sin(z) * x
        y = z
    return y


def prints_in_a_loop_that_it_does_not_need(x, items):
    y = x
    while y > 0.5:
        print("step")
        y = jnp.sin(y)
    return x * x


def counts_items(x, items):
    count = 0
    while x * next(items) < 1.03:
        count += 1
    return x * x * count


@pytest.mark.parametrize(
    ("name", "is_inside"),
    [
        pytest.param(name, is_inside, marks=[pytest.mark.long] * (name != "grad"))
        for name in DERIVATIVES
        for is_inside in (True, False)
    ],
)
@pytest.mark.parametrize(
    "fn",
    [
        calls_back_in_a_helper,
        prints_a_constant_with_jax,
        drops_some_results,
        prints_until_it_is_small,
        prints_in_both_loops_of_a_nest,
        prints_in_a_loop_that_it_does_not_need,
        counts_items,
    ],
)
def test_each_call_is_made_once(fn, name, is_inside):
    compare(fn, name, is_inside)


def prints_and_goes_on(x, items):
    print("step")
    return jnp.sin(x)


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("fn", [prints_and_goes_on, prints_until_it_is_small])
def test_a_checkpoint_repeats_no_call(fn, is_inside):
    def slope(fn, x):
        return jax.grad(jax.checkpoint(lambda x: fn(x, None)))(x)

    run = (
        autojit(functools.partial(slope, fn))
        if is_inside
        else functools.partial(slope, autojit(fn))
    )
    got = printing(lambda: (run(ONE), jax.effects_barrier())[0])
    assert_same(got, printing(jax.grad(fn), ONE, None))


def test_a_checkpoint_repeats_the_users_own_callback_as_jax_does():
    def layer(x):
        jax.debug.print("step")
        return jnp.sin(x)

    scenario(lambda jit: (jit(jax.grad(jax.checkpoint(layer)))(ONE), jax.effects_barrier()))


def test_a_second_derivative_takes_no_item_twice():
    compare(counts_items, "second", True)


def scales_by_items(x, items):
    while x > 0.5:
        x = jnp.sin(x) / next(items)
    return x


def scales_and_gives_numpy(x, items):
    return scales_by_items(x, items), np.cumsum(np.full(3, float(lax.stop_gradient(x))))


@pytest.mark.parametrize("is_inside", [True, False])
def test_forward_mode_crosses_a_while_that_uses_results(is_inside):
    compare(scales_by_items, "jvp", is_inside)


def test_forward_mode_crosses_it_in_a_program_with_wide_arrays():
    def body(jit):
        items = (1 + k / 256 for k in range(99))
        fn = jit(scales_and_gives_numpy)
        return jax.jvp(lambda x: fn(x, items)[0], (ONE,), (ONE,)), len([*items])

    scenario(body)


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("name", ["grad", "linearize"])
@pytest.mark.parametrize("fn", [scales_by_items, scales_and_gives_numpy])
def test_reverse_mode_is_refused_there(fn, name, is_inside):
    with refused("needs-a-value") as caught:
        compare(lambda *args: jax.tree.leaves(fn(*args))[0], name, is_inside)
    assert "while x > 0.5" in str(caught.value)


def test_a_print_in_a_scan_is_kept_beside_calls_with_results():
    def step(x, i):
        print(i)
        return jnp.sin(x), None

    @autojit
    def run(x, items):
        if x > 0:
            x = x * next(items)
        return lax.scan(step, x, jnp.arange(3))[0]

    assert printing(jax.grad(run), ONE, iter([2.0]))[1] == "0\n1\n2\n"
