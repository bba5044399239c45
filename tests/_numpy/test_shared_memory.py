"""Memory that a NumPy array shares with a masked array, a view or an object on the host."""

import array

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, refused, scenario

from autojit import AutojitError, autojit

ONE = jnp.ones(())


def trimmed_after_a_write(a):
    a[-1] -= 1
    return np.trim_zeros(a)


def test_a_write_decides_where_a_view_is():
    def body(jit):
        arrays = [np.array(x, float) for x in ([1, 3, 5], [1, 3, 1], [0, 3, 2], [0, 3, 1])]
        views = [*map(jit(trimmed_after_a_write), arrays)]
        return views, arrays, [*map(np.shares_memory, views, arrays)]

    scenario(body)


def test_a_write_decides_whether_a_real_part_is_given():
    def turned(z, by):
        z *= by
        return np.real_if_close(z)

    scenario(lambda jit: [jit(turned)(np.array([1 + 0j, 2]), by) for by in np.array([1, 1j])])


@pytest.mark.parametrize(
    "view",
    [lambda m: m.mask, np.ma.getmaskarray, np.ma.getdata, np.asarray, lambda m: m[:2], np.ravel],
)
def test_a_write_to_a_masked_argument_is_refused_and_undone(view):
    def write(m):
        view(m)[0] = 1
        return m.sum()

    given = np.ma.array([3.0, 2, 1], mask=[0, 1, 0])
    with refused("numpy-in-place"):
        autojit(write)(given)
    assert_same((given.data, given.mask), (np.array([3.0, 2, 1]), np.array([False, True, False])))


def test_data_under_a_mask_is_read_at_each_call():
    def body(jit):
        total, m = jit(lambda m: np.ma.getdata(m).sum()), np.ma.array([3.0, 2], mask=[0, 1])
        return [total(m) for m.data[1] in (2.0, 5.0)]

    scenario(body)


def in_a_series():
    a = np.zeros(2)
    return a, pd.Series(a, copy=False).array


def in_a_buffer():
    doubles = array.array("d", [0, 0])
    return np.frombuffer(doubles), doubles


@pytest.mark.parametrize("make", [in_a_series, in_a_buffer])
def test_the_host_may_not_change_an_array_that_the_program_reads(make):
    def later(x, a, holder):
        if x > 0:
            holder[0] = 4.0
        return a[0]

    def earlier(x, a, holder):
        total = a.sum() * x
        holder[0] = 4.0
        return total

    for fn in later, earlier:
        with refused("hidden-state"):
            autojit(fn)(ONE, *make())


def test_the_host_may_not_miss_a_write_to_its_memory():
    def write(x, a, holder):
        a[0] = x
        return holder[0]

    with refused("hidden-state"):
        autojit(write)(ONE, *in_a_buffer())


def test_a_list_in_a_series_is_not_changed_on_both_sides():
    def grow(x, series):
        series[0].append(1)
        if x < 0:
            raise ValueError
        series[0].append(1)
        return len(series[0])

    with refused("hidden-state"):
        autojit(grow)(ONE, pd.Series([[1], [2]]))


def test_a_flag_of_an_outer_array_is_not_set_on_a_copy():
    table = np.zeros(2)

    def freeze():
        table.flags.writeable = False

    with pytest.raises(AutojitError):
        autojit(freeze)()


def test_reading_a_masked_array_settles_none_of_its_defaults():
    def body(jit):
        m = np.ma.array([1, 2], mask=[0, 1])
        return jit(lambda m, gap: (m.sum(), gap is np.ma.masked))(m, m[1]), (m / 2).filled()

    scenario(body)


def test_a_masked_array_and_a_matrix_are_read_under_a_test():
    m, matrix = np.ma.array([1.0, 2], mask=[0, 1]), np.matrix([[2.0, 1]])
    scenario(lambda jit: jit(lambda x: x * m.sum() * matrix.T[1, 0] if x > 0 else x)(ONE))
