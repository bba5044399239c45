"""JAX may run a derivative rule later than Python would. It sees the same, or is refused."""

import math
import types

import jax
import jax.numpy as jnp
import pytest
from oracle import assert_same, refused, scenario

from autojit import autojit

X = jnp.arange(1.0, 31.0)


def reverse_rule(scale):
    fn = jax.custom_vjp(lambda v: v)
    fn.defvjp(lambda v: (v, None), lambda _, g: (g * scale[0],))
    return fn


def forward_rule(scale):
    fn = jax.custom_jvp(lambda v: v)
    fn.defjvp(lambda primals, tangents: (primals[0], tangents[0] * scale[0]))
    return fn


def changed_before_its_use(x, make):
    fn = make(scale := [1.0])
    scale[0] = 2.0
    return fn(x).sum()


def changed_on_one_side(x, make):
    fn = make(scale := [1.0])
    if x[0] > 0:
        scale[0] = 2.0
        x = fn(x)
    return x.sum()


def changed_after_its_use(x, make):
    x = make(scale := [1.0])(x)
    scale[0] = 2.0
    return x.sum()


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(
    ("loss", "make"),
    [
        (changed_before_its_use, reverse_rule),
        (changed_before_its_use, forward_rule),
        (changed_on_one_side, forward_rule),
        (changed_after_its_use, reverse_rule),
    ],
)
def test_a_rule_that_would_miss_a_change_to_its_closure_is_refused(loss, make, is_inside):
    with refused("hidden-state"):
        (autojit(jax.grad(loss)) if is_inside else jax.grad(autojit(loss)))(X, make)


def test_a_forward_rule_has_been_run_by_the_time_that_its_closure_changes():
    got = jax.grad(autojit(changed_after_its_use))(X, forward_rule)
    assert_same(got, jax.grad(changed_after_its_use)(X, forward_rule))


def test_a_forward_rule_that_would_read_a_later_attribute_is_refused():
    def loss(x, state):
        scale = jax.custom_jvp(lambda v: v)
        scale.defjvp(lambda primals, tangents: (primals[0], tangents[0] * state.gain))
        y = scale(x)
        state.gain = 0.0
        return y.sum()

    with refused("hidden-state"):
        jax.grad(autojit(loss))(X, types.SimpleNamespace(gain=2.0))


def test_a_reverse_rule_whose_write_would_be_lost_is_refused():
    def loss(x, state):
        def backward(_, g):
            state.count += 1
            return (g,)

        tap = jax.custom_vjp(lambda v: v)
        tap.defvjp(lambda v: (v, None), backward)
        return tap(x).sum()

    with refused("hidden-state"):
        jax.grad(autojit(loss))(X, types.SimpleNamespace(count=0))


def test_a_rule_that_reads_a_number_which_a_loop_changes_is_refused():
    class Schedule:
        gain = 1.0

    schedule, reverse = Schedule(), jax.custom_vjp(lambda v: v)
    reverse.defvjp(lambda v: (v, schedule.gain), lambda gain, g: (g * gain,))

    def descend(x):
        for i in range(8):
            schedule.gain = i / 8
            x = x - jax.grad(lambda x: reverse(x).sum())(x)
        return x

    descend(X)
    with refused("hidden-state"):
        autojit(descend)(X)


@pytest.mark.parametrize("x", [1.0, -1.0])
def test_a_reverse_rule_prints_only_on_the_side_that_is_taken(x):
    tap = jax.custom_vjp(lambda v: v)
    tap.defvjp(lambda v: (v, None), lambda _, g: jax.debug.print("back") or (g,))

    def program(jit):
        slope = jax.grad(jit(lambda x: tap(x) if x > 0 else x))(jnp.float32(x))
        return slope, jax.effects_barrier()

    scenario(program)


@pytest.mark.parametrize("outer", [lambda f: f, jax.grad, jax.jit], ids=["plain", "grad", "jit"])
def test_a_rule_may_call_its_own_function(outer):
    def loss(x):
        @jax.custom_jvp
        def wave(v):
            return jnp.sin(v)

        @wave.defjvp
        def _(primals, tangents):
            return wave(*primals), tangents[0] * 2

        @jax.custom_vjp
        def clip(v):
            return v

        clip.defvjp(lambda v: (clip(v), None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))
        return wave(clip(x)).sum()

    scenario(lambda jit: outer(jit(loss))(X))


def with_reverse_rule(rule):
    fn = jax.custom_vjp(lambda a: a)
    fn.defvjp(lambda a: (a, None), lambda _, given: (rule(given),))
    return fn


def test_a_rule_may_take_the_length_of_a_selection():
    mean = with_reverse_rule(lambda given: given / len(given))
    scenario(lambda jit: jax.grad(jit(lambda x: mean(x[x > 9]).sum()))(X))


def test_a_rule_that_needs_an_int_gets_exact_shapes():
    scaled = with_reverse_rule(lambda given: given / math.sqrt(len(given)))

    def body(jit):
        slope = jit(lambda x: jax.grad(lambda w: scaled(x * w).sum())(2.0))
        return [slope(X[:length]) for length in range(9, 16)]

    scenario(body)


@pytest.mark.parametrize("rule", [lambda g: jnp.fft.fft(g).real, lambda g: g / math.sqrt(len(g))])
def test_a_rule_that_cannot_be_padded_is_refused(rule):
    fn = with_reverse_rule(rule)
    with refused("varying-size"):
        jax.grad(autojit(lambda x: fn(x[x > 9]).sum()))(X)


def test_a_forward_rule_may_reverse_a_selection():
    flip = jax.custom_jvp(lambda a: a[::-1])
    flip.defjvp(lambda primals, tangents: (flip(*primals), tangents[0][::-1]))
    scenario(lambda jit: jax.grad(jit(lambda x: flip(x[x > 9])[0]))(X))
