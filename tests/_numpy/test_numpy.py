"""NumPy's arrays keep their width, their type and their sharing."""

import enum
import types

import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import same_as_python
from oracle import check, scenario

from autojit import Traced

X = jnp.arange(1.0, 4.0)
BATCH = np.array([0.5, 2, 3], np.float32)
GRID = np.array([[3, 1, 2], [0.5, 6, 4]], np.float32)


@same_as_python()
def test_a_wide_total_stays_wide_when_a_narrow_batch_is_added(jit):
    @jit
    def add(tally, batch):
        tally.total = tally.total + batch

    tally = types.SimpleNamespace(total=np.full(3, 1e8))
    for _ in range(3):
        add(tally, BATCH)
    return repr(tally.total - 1e8)


@same_as_python()
def test_float32_state_stays_a_numpy_array(jit):
    @jit
    def smooth(state, batch, x):
        state.mean = 0.5 * state.mean + batch.mean()
        return x - state.mean

    state = types.SimpleNamespace(mean=np.zeros(3, np.float32))
    return [smooth(state, BATCH * i, X) for i in range(3)], repr(state.mean)


@same_as_python()
def test_numpy_goes_on_from_float32_arithmetic(jit):
    clip = jit(lambda batch: jnp.asarray(np.clip(batch / 4, 0, 1)))
    widen = jit(lambda batch: (batch * 2.0**34).astype(np.int64))
    return [(clip(BATCH * i), widen(BATCH * i).tolist()) for i in range(1, 4)]


@same_as_python()
def test_an_array_that_the_call_made_is_changed_in_place_under_each_of_its_names(jit):
    def bump(values):
        values += 1

    @jit
    def prepare(counts, batch, x):
        doubled = alias = counts * 2
        for _ in range(10):
            bump(doubled)
        batch = batch.copy()
        batch[:2] = alias[1:]
        return x * batch, alias

    return [prepare(np.arange(3) * i, BATCH, X) for i in range(3)]


@same_as_python()
def test_returned_views_share_their_memory(jit):
    @jit
    def views(batch):
        grid = np.arange(6.0).reshape(2, 3)
        return grid, grid.T, grid[:, ::-2], batch.reshape(3, 1)

    seen = []
    for i in range(2):
        batch = BATCH.copy()
        grid, *others = views(batch)
        grid += i + 1
        batch += i + 1
        seen.append([view.tolist() for view in others])
    return seen


@same_as_python(compiles=2)
def test_a_polynomial_that_is_changed_in_place_is_seen(jit):
    curve = np.poly1d([1.0, 2.0])
    scale = jit(lambda x: x * curve(2.0))
    return [scale(X) for curve[0] in (2.0, 7.0)]


@same_as_python()
def test_a_local_array_is_read_under_a_traced_test(jit):
    @jit
    def lift(x):
        table = np.array([2, 0, 3])
        return x + table.max() if x > 1 else x

    return [lift(x) for x in X]


@same_as_python(compiles=2)
def test_a_changing_float_is_truncated_before_it_is_rounded(jit):
    cast = jit(lambda t: (jnp.int32(t), jnp.array(t, jnp.uint32), jnp.full(2, t, dtype=int)))
    return [cast(t) for t in (1.0, 2.0, 16777217.0, 2.99999999)]


@same_as_python()
def test_text_is_picked_by_a_traced_index(jit):
    names = np.array(["ash", "elm", "oak"])
    pick = jit(lambda i: ("abc"[int(i)], str(names[i]), "#" * int(i), np.isscalar(int(i))))
    return [pick(i) for i in jnp.arange(3)]


@same_as_python()
def test_a_loop_over_the_rows_of_an_input_compiles_once(jit):
    @jit
    def total(batch, counts):
        kept = jnp.zeros(3)
        for row, count in zip(batch.reshape(-1, 3), counts):
            if row.sum() > 0:
                kept += row * count
        return kept

    draw = np.random.default_rng(0)
    return [total(draw.normal(size=30).astype("f4"), draw.integers(0, 9, 10)) for _ in range(3)]


@same_as_python()
def test_changing_a_stored_row_of_a_local_table_leaves_later_calls_alone(jit):
    @jit
    def advance(state):
        state.row = np.eye(4)[state.step % 4]
        state.step += 1

    state, seen = types.SimpleNamespace(step=0), []
    for _ in range(9):
        advance(state)
        seen.append(state.row.tolist())
        state.row *= 2
    return seen


@pytest.mark.parametrize("gather", [list, lambda rows: rows[-1:]], ids=["all", "last"])
def test_changing_rows_that_a_loop_took_leaves_later_calls_alone(gather):
    def body(jit):
        @jit
        def take(x, shift):
            table, rows = np.eye(8), []
            for i in range(8):
                x = x * 2
                rows.append(table[(i + shift) % 8])
            return x, gather(rows)

        seen = []
        for shift in range(4):
            _, rows = take(X, shift)
            seen.append([row.tolist() for row in rows])
            rows[0] += 1
        return seen

    scenario(body)


@same_as_python()
def test_a_row_of_a_local_table_sees_a_later_change(jit):
    @jit
    def take(at: Traced[int]):
        table = np.arange(8.0).reshape(4, 2)
        row = table[at]
        table += 1
        return row

    return take(1), take(-2)


@same_as_python(compiles=2, traces=2)
def test_whether_ravel_copies_follows_the_layout(jit):
    @jit
    def mark(grid):
        flat = grid.ravel()
        flat[0] = 5
        return flat.sum()

    return [(mark(grid), grid) for grid in (np.zeros((3, 2)).T, np.zeros((2, 3)))]


def _second_name(y):
    alias = y
    y += 1
    return alias


def _in_a_helper(y):
    def bump(v):
        v += 1

    bump(y)
    return y


def _in_a_list(y):
    rows = [y]
    y *= 3
    return rows[0]


def _sorted_in_place(y):
    y.sort()
    return y


def _row(y):
    row = y[0]
    row += 1
    return y


def _rows(y):
    for row in y:
        row -= 1
    return y


def _transposed(y):
    turned = y.T
    y += 1
    return turned


def _after_a_branch(y):
    if y.sum() > 0:
        y = y + 1
    return _second_name(y)


def _after_a_loop(y):
    for _ in range(9):
        y = y + 1
    return _second_name(y)


def _in_an_iterator(y):
    rows = iter([y])
    y += 1
    return next(rows)


def _too_wide(y):
    row = y[0] * 1
    try:
        row += y
    except ValueError:
        row = -row
    return row


def _out_of_range(y):
    try:
        return y[5]
    except IndexError:
        return y[0]


@pytest.mark.parametrize(
    "use",
    [
        *(_second_name, _in_a_helper, _in_a_list, _in_an_iterator, _too_wide),
        *(
            _out_of_range,
            _sorted_in_place,
            _row,
            _rows,
            _transposed,
            _after_a_branch,
            _after_a_loop,
        ),
        lambda y: y[[1, 0]],
        lambda y: y / 2**32,
        lambda y: (isinstance(y, np.ndarray), type(y.mean()).__name__),
        lambda y: print({"most": y.max()}),
        lambda y: f"{y!r}",
        lambda y: (y > 0).sum() * 2**30,
        lambda y: y.argmax() * 2**31,
        lambda y: (y > 0) * 0.1 + 1e9 - 1e9,
        lambda y: y.sum(dtype=np.float64) + 1e-9 - y.sum(),
        lambda y: y.T.reshape(-1).clip(0, 5).max() + np.float64(1e-9) - 5,
    ],
)
def test_a_result_of_float32_arithmetic_acts_as_numpys(use):
    def run(grid):
        return use(grid * 2)

    check(run, (GRID,))


def test_a_count_after_a_branch_has_64_bits():
    def count(grid, x, scale):
        if x > 0:
            grid = grid * 2
        return (grid > 0).sum() * scale

    check(count, (GRID, X[0], 7), (GRID, X[0], 2**30))


def test_a_float32_total_with_one_name_is_updated_in_a_loop():
    def total(grid, x):
        level = grid * 2
        level += 1
        for _ in range(9):
            level += grid
        return level * x

    check(total, (BATCH, X))


def test_a_member_of_an_enum_is_a_number_to_numpy():
    State = enum.IntEnum("State", "WELL ILL")

    def spread(x):
        states = np.asarray(x)
        return states == State.ILL, states + State.WELL, State.ILL * states

    check(spread, (jnp.arange(4, dtype="int8"),))


def test_a_mask_that_is_left_to_the_host_writes_to_an_array_of_the_device():
    def run(x, levels):
        out, rows = np.array(x), np.zeros(int(levels.sum()))
        out[levels > 1] = 7
        return out, rows, {int(levels[0] + 1)}

    check(run, (jnp.ones(4), np.array([0, 2, 0, 1])), (jnp.ones(4), np.array([2, 2, 0, 1])))
