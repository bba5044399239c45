"""Whether a function gives a view or a copy may depend on a layout or on data. No write is lost."""

import contextlib
import random
import types

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check, refused, scenario
from scipy import sparse

from autojit import AutojitError, autojit, on_host

ROWS = jnp.arange(18.0).reshape(6, 3)
PARTS = {
    "column": lambda a, k: a[:k, 0],
    "rows": lambda a, k: a[:k],
    "transposed": lambda a, k: a[:k].T,
    "stepped": lambda a, k: a[a[:, 0] > 3][:, 0][::2],
}
FUNCTIONS = {
    "contiguous": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "ordered": lambda a: np.asarray(a, order="C"),
    "required": lambda a: np.require(a, requirements="F"),
    "first row": lambda a: a[np.array(0)],
}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("part", PARTS)
def test_a_write_to_the_result_reaches_its_source_as_in_numpy_or_is_refused(part, function):
    def write(rows, k):
        whole = np.array(rows, float)
        source = PARTS[part](whole, int(k))
        result = FUNCTIONS[function](source)
        result += 1
        return whole, source.sum()

    def read(rows, k):
        return FUNCTIONS[function](PARTS[part](np.array(rows, float), int(k))).sum()

    check(read, (ROWS, jnp.int32(4)))
    with contextlib.suppress(AutojitError):
        check(write, (ROWS, jnp.int32(4)), (ROWS, jnp.int32(1)))


def test_a_contiguous_copy_of_a_column_in_a_loop_is_its_own():
    def double(rows):
        rows = np.array(rows, float)
        for i in range(2, len(rows)):
            column = np.ascontiguousarray(rows[:i, 0])
            column *= 2
        return rows

    check(double, (ROWS,))


def test_a_view_whose_sample_is_empty_takes_no_write():
    def bump(x):
        x = np.array(x, float)
        inner = np.trim_zeros(x)
        inner += 1
        return x

    with refused("numpy-in-place"):
        autojit(bump)(jnp.array([0.0, 1, 2, 0]))


def test_the_host_is_not_left_to_read_old_data_through_another_view():
    def move(state, x):
        state.all += np.array(x)
        return on_host(lambda: float(state.front.sum()), returns=0.0)()

    def multiply(values, matrix, x):
        values[:] = np.array(x)
        return matrix @ np.ones(3)

    values = np.ones(3)
    with refused("hidden-state"):
        autojit(move)(types.SimpleNamespace(all=values, front=values[:2]), jnp.ones(3))
    with refused("hidden-state"):
        matrix = sparse.csr_array((values, np.arange(3), np.arange(4)))
        autojit(multiply)(values, matrix, jnp.ones(3))
    assert_same(values, np.ones(3))


def test_a_memory_map_is_itself(tmp_path):
    def program(jit):
        @jit
        def add(rows, x):
            rows += np.array(x)
            return rows, isinstance(rows[1:], np.memmap), isinstance(rows + 1, np.memmap)

        rows = np.memmap(tmp_path / "rows", float, "w+", shape=3)
        result, *kinds = add(rows, jnp.ones(3))
        return result is rows, kinds, np.fromfile(tmp_path / "rows")

    scenario(program)


@pytest.mark.parametrize(
    ("use", "kind"),
    [(lambda m, _: m.flush(), "numpy-in-place"), (lambda _, p: np.fromfile(p), "hidden-state")],
)
def test_the_file_of_a_memory_map_is_not_used_after_a_write(tmp_path, use, kind):
    def add(rows, path, x):
        rows += np.array(x)
        return use(rows, path)

    rows = np.memmap(tmp_path / "rows", float, "w+", shape=3)
    with refused(kind):
        autojit(add)(rows, str(tmp_path / "rows"), jnp.ones(3))


def test_a_row_that_is_drawn_is_a_view():
    def bump(rng, x):
        rows = np.array(x, float)
        row = rng.choice(rows)
        row += 10
        return rows

    scenario(lambda jit: jit(bump)(random.Random(0), ROWS))


@pytest.mark.parametrize(
    ("rng", "draw"),
    [
        (np.random.default_rng(0), lambda rng, rows: rng.random(out=rows[1])),
        (random.Random(0), lambda rng, rows: rng.shuffle(rows)),
    ],
    ids=["out", "shuffle"],
)
def test_a_draw_that_writes_through_views_is_refused(rng, draw):
    def fill(x):
        draw(rng, rows := np.zeros((3, 3)))
        return rows * x

    with refused("numpy-in-place"):
        autojit(fill)(jnp.ones(3))


@pytest.mark.parametrize(
    "part", [lambda a: np.split(a, [2])[0], lambda a: a.reshape(-1, 2)], ids=["split", "pairs"]
)
def test_a_view_that_the_host_makes_of_a_selection_is_read_and_not_written(part):
    def total(x, gain):
        kept = np.array(x)
        view = part(kept := kept[kept > 0])
        if gain:
            view *= gain
        return view.sum(), kept.sum()

    x = jnp.array([1.0, -1, 2, 3, 4])
    check(total, (x, None))
    with refused("numpy-in-place"):
        autojit(total)(x, 10)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: np.add(m, m, order="F"),
        lambda m: np.insert(m.T * 1, 1, 0, axis=1),
        lambda m: np.linspace(m[0], m[1], 4, axis=1),
    ],
)
def test_what_a_callback_makes_is_laid_out_as_numpy_has_it(make):
    def written(x):
        made = make(np.outer(x, [1.0, 10]))
        made.reshape(-1)[1] = 99
        return made, made.ravel("K")

    check(written, (jnp.arange(1.0, 4),))
