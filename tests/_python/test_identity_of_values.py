"""`is` and `id` tell apart equal values that cannot change, from one call to the next."""

import datetime
import decimal
import fractions
import pathlib

import numpy as np
import pytest
from oracle import check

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
        lambda: range(3),
        lambda: bytes([1, 2]),
        lambda: int("1000"),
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


def test_new_equal_values_share_a_program():
    calls = [(pathlib.Path("a"), pathlib.Path("a")) for _ in range(3)]
    assert check(lambda a, b: a is b, *calls).cache_info().misses == 1
