"""A view of an array that has no stand-in is read live, and a write to it is never lost."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused, scenario

from autojit import autojit


def records(count=4):
    return np.zeros(count, [("x", float), ("y", float)])


def ragged():
    return np.array([np.zeros(3), np.zeros(2)], object)


def to_a_field(table):
    table["x"][0] = 1


def to_a_record(table):
    table[0]["x"] = 1


def to_a_row(rows):
    rows[0][1] = 1


def to_the_bits(dates):
    dates.view(np.int64)[0] = 1


@pytest.mark.parametrize(
    ("write", "make"),
    [
        (to_a_field, records),
        (to_a_record, records),
        (to_a_row, ragged),
        (to_the_bits, lambda: np.zeros(3, "datetime64[s]")),
    ],
)
def test_a_write_is_refused(write, make):
    with refused("numpy-in-place"):
        autojit(write)(make())


def test_a_field_sees_later_writes_to_its_array():
    def total(scale):
        table = records()
        field = table["y"]
        table["y"] = 3
        return field.sum() * scale

    scenario(lambda jit: jit(total)(jnp.ones(())))


def test_a_returned_field_is_the_callers():
    def run(jit):
        jit(lambda table: table["x"])(table := records())[2] = 5
        return table.tolist()

    scenario(run)


def collected(table, x):
    windows = []
    for i in range(20):
        x = x * 2
        windows.append(table["x"][i : i + 2])
    return windows


def chosen(table, x):
    return table["x"][:2] if x > 0 else table["y"][:2]


@pytest.mark.parametrize("fn", [collected, chosen])
def test_a_slice_of_a_field_does_not_leave_as_a_copy(fn):
    with refused("numpy-in-place"):
        autojit(fn)(records(30), jnp.ones(()))
    check(lambda table, x: np.sum(fn(table, x)), (records(30), jnp.ones(())))
