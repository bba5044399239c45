"""`vars` lists an object's attributes in the order in which Python would have set them."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from oracle import refused, scenario

from autojit import autojit


class Box:
    def __init__(self, **values):
        vars(self).update(values)


def set_again(box, x):
    del box.a
    box.a = x
    return box


def one_each_and_a_common_one(box, x):
    if x > 0:
        box.c, box.d = 1, 2
    else:
        box.e, box.d = 3, 4
    return box


def either_order(box, x):
    if x > 0:
        box.low, box.high = 0.0, x
    else:
        box.high, box.low = 0.0, x
    box.width = box.high - box.low
    return box


def either_order_in_a_new_one(_, x):
    return either_order(Box(), x)


def a_new_one_on_each_side(box, x):
    return Box(a=x, b=1) if x > 0 else Box(b=2, a=x)


def a_new_one_in_each_iteration(box, x):
    for _ in range(50):
        box = Box(b=box.b + x, a=box.a)
    return box


@pytest.mark.parametrize(
    "fn",
    [
        set_again,
        one_each_and_a_common_one,
        either_order,
        either_order_in_a_new_one,
        a_new_one_on_each_side,
        a_new_one_in_each_iteration,
    ],
)
def test_it_is_pythons(fn):
    scenario(lambda jit: [vars(jit(fn)(Box(a=0.5, b=1.5), jnp.float32(x))) for x in (1, -1)])


def test_an_order_that_an_array_chooses_is_refused_where_the_call_needs_it():
    with refused("unset-key"):
        autojit(lambda box, x: [*vars(either_order(box, x))])(Box(), jnp.float32(1))


class Lazy(Box):
    @functools.cached_property
    def first(self):
        return 2


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize(
    "store",
    [
        lambda box: setattr(box, "first", 1),
        lambda box: vars(box).update(first=1),
        lambda box: box.first,
    ],
)
def test_an_attribute_that_only_some_paths_have_set_is_new_on_the_others(store, is_new):
    def run(box, x):
        box = Lazy() if is_new else box
        space = vars(box)
        if x > 0:
            space["first"] = 0
        box.second = 1
        space["first"] = 3 if "first" in space else 4
        return box

    def by_attribute(box, x):
        box = Lazy() if is_new else box
        if x > 0:
            store(box)
        box.second = 1
        box.first = box.first
        return box

    scenario(
        lambda jit: [
            vars(jit(fn)(Lazy(), jnp.float32(x))) for fn in (run, by_attribute) for x in (1, -1)
        ]
    )


class Layer(eqx.Module):
    weight: jax.Array
    width: int = eqx.field(static=True)
    bias: jax.Array


@pytest.mark.parametrize(
    "make", [lambda: Layer(jnp.ones(2), 2, jnp.ones(2)), lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(0))]
)
def test_a_module_that_a_loop_rebuilds_has_its_librarys_order(make):
    def decay(model):
        for _ in range(50):
            model = jax.tree.map(lambda p: 0.9 * p, model)
        return model

    scenario(lambda jit: list(vars(jit(decay)(make()))))
