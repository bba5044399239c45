"""The host may keep what it is given. It then sees later changes, or the call is refused."""

import logging
import queue

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check, refused, scenario
from scipy import interpolate, sparse, spatial

from autojit import autojit, on_host

COLUMNS, STARTS, GRID = np.arange(3), np.arange(4), np.linspace(0, 1, 3)


def diagonal(values):
    return sparse.csr_array((values, COLUMNS, STARTS))


def used_after_a_write(a):
    matrix = diagonal(values := np.array(a, float) * 2)
    values[0] = 5
    return matrix @ np.ones(3)


def derived_and_used_after_a_write(a):
    matrix = diagonal(values := np.array(a, float) * 2).T
    values[0] = 5
    return matrix @ np.ones(3)


def written_in_a_loop(a):
    matrix, total = diagonal(values := np.array(a, float)), 0.0
    for _ in range(20):
        total += (matrix @ np.ones(3)).sum()
        values *= 1.1
    return total


def interpolated_after_a_write(a):
    values = np.array(a, float)
    curve = interpolate.RegularGridInterpolator((GRID,), values)
    values += 1
    return curve([0.3])


def read_through_the_keepers_own_view(a):
    data = diagonal(values := np.array(a, float)).data
    values[0] = 9
    return data + 0


@pytest.mark.parametrize("library", [np, jnp])
@pytest.mark.parametrize(
    "fn",
    [
        used_after_a_write,
        derived_and_used_after_a_write,
        written_in_a_loop,
        interpolated_after_a_write,
        read_through_the_keepers_own_view,
    ],
)
def test_a_keeper_that_would_miss_a_write_is_refused(fn, library):
    for _ in range(2):
        with refused("kept-argument") as raised:
            autojit(fn)(library.ones(3))
        assert "keeps `values`" in str(raised.value)


def test_so_is_one_of_the_callers_array_which_is_left_as_it_was():
    @autojit
    def run(values):
        matrix = diagonal(values)
        values[0] = 5
        return matrix @ np.ones(3)

    with refused("hidden-state"):
        run(values := np.ones(3))
    assert values.tolist() == [1, 1, 1]


def test_so_is_a_keepers_own_write():
    def doubled(a):
        matrix = diagonal(values := np.array(a, float))
        matrix *= 2
        return values + 0

    with refused("numpy-in-place"):
        autojit(doubled)(np.ones(3))


def test_so_is_a_host_function_that_keeps_a_dict():
    records = []

    @autojit
    def run(x):
        on_host(records.append)(metrics := {"loss": x})
        metrics["loss"] = 2 * x
        return metrics

    with refused("kept-argument"):
        run(jnp.ones(()))


def rebuilt_after_each_write(a):
    places, total = np.array(a, float).reshape(3, 1), 0.0
    for _ in range(6):
        tree = spatial.cKDTree(places)
        total += tree.query([0.0])[0]
        places += 1
    return total, places


def moved_while_its_answer_is_read(a):
    places = np.array(a, float).reshape(3, 1)
    for i, j in sorted(spatial.cKDTree(places).query_pairs(5.0)):
        places[i] += 0.5 * places[j]
    return places


def converted_to_another_format(a):
    matrix = sparse.coo_array((values := np.array(a, float), (COLUMNS, COLUMNS))).tocsr()
    values[:] = 0
    return matrix @ np.ones(3)


def made_of_its_own_copy(a):
    values = np.array(a, float)
    curve, matrix = interpolate.CubicSpline(GRID, values), diagonal(values.copy())
    values += 1
    return curve(0.3), matrix @ values


@pytest.mark.parametrize("library", [np, jnp])
@pytest.mark.parametrize(
    "fn",
    [
        rebuilt_after_each_write,
        moved_while_its_answer_is_read,
        converted_to_another_format,
        made_of_its_own_copy,
    ],
)
def test_one_that_misses_nothing_compiles(fn, library):
    check(fn, (library.arange(3.0),), (library.ones(3),))


def test_a_returned_keeper_has_the_callers_own_array():
    def body(jit):
        make = jit(lambda x: (diagonal(x), interpolate.RegularGridInterpolator((GRID,), x)))
        matrix, curve = make(values := np.ones(3))
        values[0] = 7
        return matrix.toarray(), curve([0.1])

    scenario(body)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_change_that_a_kept_log_record_would_miss_is_refused(caplog, is_traced):
    def note(x):
        seen = [x if is_traced else 1]
        logging.getLogger("kept").warning("%s", seen)
        seen.append(2)

    with refused("kept-argument"):
        autojit(note)(jnp.ones(()))
    assert len(caplog.records) == 1


def test_a_list_that_is_logged_and_not_kept_may_change(capsys):
    logger = logging.Logger("plain")
    logger.addHandler(logging.StreamHandler())

    def note(x):
        seen = []
        for i in range(3):
            seen.append(x + i)
            logger.warning("%s", seen)
        return seen

    scenario(lambda jit: (jit(note)(jnp.ones(())), capsys.readouterr().err))


def test_a_result_that_the_host_lets_go_of_is_changed_in_place(tmp_path):
    def power_iteration(matrix, x):
        for _ in range(20):
            y = matrix @ x
            y /= np.abs(y).max()
            if np.abs(y - x).max() < 0.1:
                break
            x = y
        return x

    def edited(path, x):
        np.save(path, np.array(x).reshape(3, 1))
        loaded = np.load(path)
        loaded[0] = 3
        return loaded

    matrix = diagonal(np.array([3.0, 2, 1]))
    check(power_iteration, (matrix, np.ones(3)), (matrix, np.arange(3.0)))
    check(edited, (tmp_path / "x.npy", jnp.ones(3)), (tmp_path / "x.npy", jnp.zeros(3)))


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[:]], ids=["itself", "view"])
def test_a_change_to_a_result_that_the_host_keeps_is_refused(part):
    state = np.zeros(3)

    def step(x):
        seen = on_host(lambda _: part(state), returns=np.zeros(3))(x)
        seen += 1
        return seen

    with refused("numpy-in-place"):
        autojit(step)(jnp.ones(()))
    assert not state.any()


def queues_the_callers_buffer(waiting, x):
    x += 1
    waiting.put(x)


def returns_what_it_queued_twice(waiting, x):
    waiting.put(doubled := x * 2)
    waiting.put(doubled)
    return doubled


def changes_what_it_queued_in_a_dict(waiting, x):
    doubled = x * 2
    waiting.put({"row": doubled})
    doubled += 1


@pytest.mark.parametrize(
    "fn",
    [queues_the_callers_buffer, returns_what_it_queued_twice, changes_what_it_queued_in_a_dict],
)
def test_a_queue_may_not_keep_a_copy_of_what_changes(fn):
    with refused("kept-argument"):
        autojit(fn)(queue.Queue(), np.ones(3))


def returns_the_rows_that_a_loop_queued(waiting, x):
    rows = []
    for _ in range(200):
        x = x / 2
        rows.append(row := {"total": x.sum()})
        waiting.put(row)
    return rows


def returns_the_row_that_a_side_queued(waiting, x):
    if x.sum() > 0:
        waiting.put(row := [x])
    else:
        row = [-x]
    return row


@pytest.mark.parametrize(
    "fn", [returns_the_rows_that_a_loop_queued, returns_the_row_that_a_side_queued]
)
def test_a_queue_may_not_keep_what_a_loop_or_a_branch_hands_out(fn):
    with refused("kept-argument"):
        autojit(fn)(queue.Queue(), jnp.ones(3))


def returns_an_array(waiting, x):
    waiting.put(doubled := np.array(x) * 2)
    return doubled


def returns_a_nest(waiting, x):
    waiting.put(metrics := {"loss": x.sum(), "rows": [x, x * 2], "copy": np.array(x)})
    return metrics


def returns_a_list_that_it_may_have_queued(waiting, x):
    rows = [x * 2]
    if x.sum() > 1:
        waiting.put(rows)
    return rows


def returns_a_history(waiting, x):
    history = []
    for _ in range(200):
        x = x / 2
        history.append({"total": x.sum()})
    waiting.put(history)
    return history


def returns_what_it_queued_before_the_program(waiting, x):
    waiting.put(settings := {"size": len(x)})
    return settings


@pytest.mark.parametrize(
    "fn",
    [
        returns_an_array,
        returns_a_nest,
        returns_a_list_that_it_may_have_queued,
        returns_a_history,
        returns_what_it_queued_before_the_program,
    ],
)
def test_what_the_host_keeps_is_the_object_that_is_returned(fn):
    def run(fn):
        waiting = queue.Queue()
        return [fn(waiting, jnp.full(3, fill)) for fill in (1.0, 0.0, 2.0)], [*waiting.queue]

    assert_same(run(autojit(fn)), run(fn))


def test_a_matrix_sees_a_later_change_to_the_values_that_are_returned_with_it():
    def run(fn):
        matrix, values = fn(np.ones(3))
        values += 1
        return matrix.toarray()

    def build(x):
        values = x * 2
        return sparse.csr_array((values, range(3), range(4))), values

    assert_same(run(autojit(build)), run(build))


def test_what_a_log_keeps_may_also_be_returned(caplog):
    def step(x):
        metrics = {"loss": x.sum()}
        logging.getLogger("kept").warning("got %s and %s", metrics, 1)
        return metrics

    check(step, (jnp.ones(3),))
    assert caplog.messages[0] == caplog.messages[1]
    assert autojit(step)(jnp.ones(3)) is caplog.records[-1].args[0]


def test_a_copy_that_comes_back_is_not_written():
    def round_trip(waiting, x):
        waiting.put(doubled := x * 2)
        waiting.get()[0] = 5
        return doubled.sum()

    with refused("numpy-in-place"):
        autojit(round_trip)(queue.Queue(), np.ones(3))


def stored_as_an_object(array):
    objects = np.empty(1, object)
    objects[0] = array
    return objects


@pytest.mark.parametrize(
    "keep",
    [
        np.nditer,
        memoryview,
        lambda a: np.broadcast(a, 1),
        lambda a: np.array([a, a[:1]], object),
        stored_as_an_object,
    ],
)
def test_a_write_that_one_of_numpys_own_objects_would_miss_is_refused(keep):
    def run(x):
        keeper = keep(doubled := x * 2)
        doubled[0] = 5
        return str(type(keeper))

    with refused("numpy-in-place"):
        autojit(run)(np.ones(3))


def test_a_checkpoint_is_read_key_by_key(tmp_path):
    def restore(x):
        np.savez(tmp_path / "state.npz", u=x * 2, v=x)
        saved, u = np.load(tmp_path / "state.npz"), np.zeros(3)
        u[:] = saved["u"]
        return saved["v"], u

    check(restore, (jnp.arange(3.0),), (jnp.ones(3),))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: np.broadcast(a, a).shape,
        lambda a: memoryview(a).nbytes,
        lambda a: jax.grad(lambda w, batch: (w * batch).sum())(1.0, a),
    ],
)
def test_a_write_is_made_once_nothing_holds_the_array(use):
    def run(x):
        seen = use(row := np.ones(3))
        row[0] = 5
        return seen, row * x

    check(run, (np.ones(3),))
