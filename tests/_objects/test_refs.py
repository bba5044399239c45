"""A `jax.Ref` that a call makes is right while it stays inside, and refused if it would leave."""

import types

import jax
import jax.numpy as jnp
import pytest
from oracle import check, refused, scenario

from autojit import autojit

X = jnp.array([1.0, 2.0, 3.0])


def scratch(x):
    ref = jax.new_ref(x)
    if x.sum() > 0:
        other = jax.new_ref(x * 2)
        ref[...] += other[...]
    while ref[0] < 9:
        ref[...] += 1
    return jax.freeze(ref)


def one_for_each_iteration(x):
    ref = jax.new_ref(x)
    for _ in range(30):
        ref = jax.new_ref(ref[...] + 1)
    return ref[...]


def written_after_a_raise(x):
    ref = jax.new_ref(x)
    try:
        if x.sum() > 0:
            raise ValueError
        ref[...] += 1
    except ValueError:
        ref[...] *= 2
    return ref[...]


@pytest.mark.parametrize("fn", [scratch, one_for_each_iteration, written_after_a_raise])
def test_ref_that_stays_inside(fn):
    check(fn, (X,), (-X,))


def test_callers_ref_is_returned_and_stored_as_itself():
    def program(jit):
        def add(box, ref):
            ref[...] += X
            box.ref = ref
            return ref

        box, ref = types.SimpleNamespace(), jax.new_ref(X)
        return jit(add)(box, ref) is ref is box.ref, ref[...]

    scenario(program)


def returned(box, x):
    return [jax.new_ref(x)]


def stored(box, x):
    box.ref = jax.new_ref(jnp.zeros(3))


def closed_over(box, x):
    ref = jax.new_ref(x)
    return lambda: ref[...]


def raised(box, x):
    if x.sum() > 0:
        raise ValueError(jax.new_ref(x))


def stored_before_a_raise(box, x):
    box.ref = jax.new_ref(x)
    assert x.sum() < 0
    del box.ref


def chosen(box, x):
    first, second = jax.new_ref(x), jax.new_ref(-x)
    return (first if x.sum() > 0 else second)[...]


def carried(box, x):
    ref = jax.new_ref(x)
    while ref[0] < 5:
        ref = jax.new_ref(ref[...] + 1)
    return ref[...]


def printed(box, x):
    print(jax.new_ref(x))


def callers_printed(box, x):
    box.own[...] += x
    print(box)


def callers_read_on_the_host(box, x):
    box.own[...] += x
    autojit.on_host(lambda: print(box.own[...]))()


@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        *((fn, "cannot-leave") for fn in (returned, stored, closed_over)),
        *((fn, "caught-exception") for fn in (raised, stored_before_a_raise)),
        *((fn, "sides-differ") for fn in (chosen, carried)),
        *((fn, "hidden-state") for fn in (printed, callers_printed, callers_read_on_the_host)),
    ],
)
def test_ref_that_would_leave_is_refused(fn, kind):
    box = types.SimpleNamespace(own=jax.new_ref(X))
    with refused(kind) as caught:
        autojit(fn)(box, X)
    assert "`jax.Ref`" in str(caught.value) and __file__ in str(caught.value)
    assert [*vars(box)] == ["own"]
