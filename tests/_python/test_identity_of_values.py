"""`is` and `id` tell apart equal values that cannot change, from one call to the next."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import types

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused, scenario

from autojit import autojit

pytestmark = pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
each_kind = pytest.mark.parametrize(
    "make",
    [
        lambda: pathlib.Path("runs"),
        lambda: "".join("auto"),
        lambda: fractions.Fraction(1, 3),
        lambda: decimal.Decimal(1),
        lambda: datetime.date(2000, 1, 1),
        lambda: frozenset([1]),
        lambda: tuple([1, 2]),
        lambda: range(3),
        lambda: bytes([1, 2]),
        lambda: float("1.5"),
        lambda: np.float32(1),
    ],
)
each_order = pytest.mark.parametrize("order", [1, -1])


@each_kind
@each_order
def test_two_arguments_are_one_object_in_some_calls(make, order):
    one, other = make(), make()
    calls = [(one, one), (one, other), (other, other), (other, one)][::order]
    check(lambda a, b: a is b, *calls)
    check(lambda a, b: id(a) == id(b), *calls)


@each_kind
@each_order
def test_an_equal_value_is_not_the_default(make, order):
    default = make()
    check(lambda option=default: option is default, *[(), (make(),)][::order])


@each_kind
def test_a_value_replaces_an_equal_one(make):
    def changes(seen, key):
        if key is not seen.last:
            seen.count, seen.last = seen.count + 1, key
        return seen.count

    def body(jit):
        seen, one, other = types.SimpleNamespace(last=None, count=0), make(), make()
        return [jit(changes)(seen, key) for key in (one, one, other, other)]

    scenario(body)


@each_kind
def test_a_container_compares_new_equal_values_with_one_program(make):
    calls = [([(value := make()), make()], value) for _ in range(3)]
    assert check(lambda items, value: value in items, *calls).cache_info().currsize == 1


@pytest.mark.parametrize("make", [lambda: tuple([1, 2]), lambda: np.float32(1)])
def test_a_default_is_itself_in_the_objects_that_a_library_fills(make):
    default = make()
    options = dataclasses.make_dataclass("Options", [("shape", object, default)])
    member = enum.Enum("Kind", {"FIRST": default}).FIRST
    calls = (default,), (make(),), (default,)
    check(lambda value: (options().shape is value, member.value is value), *calls)


def test_numpy_has_one_true():
    check(lambda x: (x > 0).all() is np.True_, (np.ones(2),), (np.zeros(2),))
    check(lambda flag: flag is np.True_, (np.True_,), (np.False_,))


def test_which_of_two_equal_values_an_array_chose_is_refused():
    with refused("ambiguous-object"):
        autojit(lambda x, a, b: (a if x > 0 else b) is b)(jnp.ones(()), *map(pathlib.Path, "aa"))
