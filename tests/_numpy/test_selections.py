"""NumPy's functions of shapes and indices, on a selection whose size depends on the data."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from oracle import check, refused, scenario

from autojit import autojit

X, Y = jnp.array([1.0, -2, 3, -4, 6, -7]), jnp.array([5.0, 2, -3, 4, 1, -7])


def on_selection(fn):
    def run(x):
        y = np.array(x, float)
        return fn(y, y[y > 0])

    return run


def upper_triangle(_, kept):
    gaps = abs(kept[:, None] - kept)
    return gaps[np.triu_indices_from(gaps, 1)]


def by_a_chosen_key(y, _):
    table, key = np.outer(y, y), (np.arange(2), np.arange(2)) if y[1] > 0 else (np.arange(3), 0)
    table[key] = 0
    return table, np.outer(y, y)[key]


@pytest.mark.parametrize(
    "fn",
    [
        upper_triangle,
        by_a_chosen_key,
        lambda y, _: np.outer(y, y)[np.ix_(y > 0, np.flatnonzero(y < 3))],
        lambda _, kept: np.average(kept, weights=np.arange(len(kept)) + 1),
        lambda _, kept: np.size([kept, kept]),
        lambda _, kept: np.argsort(kept),
        lambda y, kept: np.shares_memory(kept, y),
    ],
)
def test_it_is_numpys(fn):
    check(on_selection(fn), (X,), (Y,))


@pytest.mark.parametrize(
    "fn",
    [
        lambda y, kept: np.shares_memory(y[: len(kept)], y[3:]),
        lambda y, _: np.argwhere(y.reshape(2, 3) > 0).ravel(order="K"),
        lambda _, kept: np.argsort(kept // 10),
    ],
)
def test_what_the_padding_could_change_is_refused(fn):
    with refused("varying-size"):
        autojit(on_selection(fn))(X)


def test_an_array_of_changing_length_is_shuffled_at_every_length():
    def shuffled(x, rng):
        rng.shuffle(y := 2 * x)
        return y

    def body(jit):
        rng = np.random.default_rng(0)
        return [jit(shuffled)(np.arange(float(n)), rng) for n in range(5, 11)]

    scenario(body)


@pytest.mark.parametrize(
    "fn",
    [
        lambda y, kept: np.r_[0, kept, [y[0], 2]],
        lambda y, _: np.r_[y.astype(np.float32), 1.5],
        lambda y, _: np.c_[y, np.ones((6, 2), int)],
    ],
)
def test_arrays_and_numbers_are_joined_by_a_subscript(fn):
    check(on_selection(fn), (X,), (Y,))


def test_a_stepped_part_leaves_beside_its_array_only_as_a_copy():
    check(on_selection(lambda _, kept: (kept, kept[1::2].copy(), np.log2(kept))), (X,), (Y,))
    check(on_selection(lambda _, kept: kept[1::2]), (X,), (Y,))
    with refused("numpy-in-place"):
        autojit(on_selection(lambda _, kept: (kept, kept[1::2])))(X)


def test_a_selection_is_searched():
    def summary(x):
        kept = jnp.sort(x[x > 0])
        counts = jnp.unique(jnp.round(kept), return_counts=True)
        return counts, jnp.trapezoid(kept), jnp.digitize(x, kept), jnp.searchsorted(kept, 2.5)

    if "SearchSorted" in str(jax.make_jaxpr(jnp.searchsorted)(X, X)):
        check(summary, (X,), (Y,), (jnp.arange(6) - 1.0,))
    else:  # Older JAX writes the search out, for which it needs the size.
        with refused("varying-size"):
            autojit(summary)(X)


def test_a_deque_is_a_sequence_to_numpy():
    def recent(window, x):
        for value in x:
            if value > 0:
                window.append(float(value))
        return np.mean(window), np.array(window)

    def body(jit):
        window = collections.deque(maxlen=4)
        return [jit(recent)(window, x) for x in (X, Y)], window

    scenario(body)


def test_what_the_host_makes_of_a_selection_is_stored_in_a_row():
    def summary(x):
        table, kept = np.zeros((1, 2)), x[x > 0]
        table[0] = kept.mean(), scipy.stats.sem(kept)
        return table

    check(summary, (np.array(X, float),), (np.array(Y, float),))


def test_a_host_result_of_several_shapes_has_methods():
    def clipped(x):
        for _ in range(10):
            scores = scipy.stats.zscore(x)
            print(f"{scores.max():.3f}")
            if (keep := abs(scores) < 1.6).all():
                break
            x = x[keep]
        return x

    check(clipped, (np.array([1.0, 2, 3, 2, 40]),))


def test_a_root_of_a_number_that_a_test_rules_out_is_not_complex():
    def runoff(rain):
        store, flows = 0.0, []
        for amount in np.array(rain, float):
            store += max(amount, 0)
            flows.append((store - 2) ** 1.5 / 3 if store > 2 else 0.0)
            store -= flows[-1]
        return store, flows

    check(runoff, (jnp.tile(X, 5),), (-abs(jnp.tile(X, 5)),))
    check(lambda x: abs((-4 if x[0] > 0 else 2.25) ** 0.5), (X,), (-X,))
    with refused("sides-differ"):
        autojit(lambda x: (max(x[1], -1.0) - 2) ** 1.5 if x[0] > 0 else 0.0)(X)


def test_a_weighted_draw_steers_a_while():
    def decay(counts, rng):
        while counts[1] > 0:
            rates = np.array([0.2 * counts[0], counts[1]])
            counts[rng.choice(2, p=rates / rates.sum())] -= 1
        return counts

    scenario(lambda jit: jit(decay)(np.array([10, 4]), np.random.default_rng(0)))


@pytest.mark.parametrize("library", [np, jnp])
def test_the_columns_of_a_selection_are_unpacked(library):
    def spread(points):
        points = library.array(points)
        x, y = points[points[:, 0] > 1].T
        return (x * y).sum(), y

    check(spread, (jnp.arange(10.0).reshape(5, 2),), (jnp.ones((5, 2)),))


@pytest.mark.parametrize("items", [lambda found: found, lambda found: found.tolist()])
def test_a_queue_starts_with_a_selection(items):
    def topological_order(edges):
        edges = np.array(edges)
        waiting, order = edges.sum(0), []
        ready = collections.deque(items(np.flatnonzero(waiting == 0)))
        while ready:
            order.append(int(node := ready.popleft()))
            for other in range(len(edges)):
                waiting[other] -= edges[node, other]
                if edges[node, other] and waiting[other] == 0:
                    ready.append(other)
        return order

    check(topological_order, *((jnp.eye(6, k=k, dtype=int),) for k in (-2, 1)))


def test_a_loop_trims_a_view():
    def trimmed(image):
        kept = image = image * 2
        while kept[0].sum() == 0:
            kept = kept[1:]
        while kept[:, -1].sum() == 0:
            kept = kept[:, :-1]
        kept += 1
        return kept, image

    images = [np.pad(np.ones((3, 4)), ((k, 2 - k), (2 - k, k))) for k in (1, 2, 0)]
    scenario(lambda jit: [*map(jit(trimmed), images)])


def test_a_function_that_raises_only_on_the_side_not_taken_compiles_for_any_data():
    def mean(x, weights):
        return np.average(x, weights=weights) if weights.sum() > 0 else 0.0

    calls = [(np.arange(3.0) * k, np.arange(3) * (k % 2)) for k in range(6)]
    assert check(mean, *calls).cache_info().misses <= 2


def test_rows_of_earlier_batches_are_drawn_with_those_of_this_one():
    def body(jit):
        rng, memory = np.random.default_rng(0), []

        @jit
        def step(batch):
            for row in batch:
                memory.append((row, 1.0))
            return np.array([memory[i][0] for i in rng.integers(len(memory), size=2)]).sum()

        return [step(rng.normal(size=(5, 2))) for _ in range(3)]

    scenario(body)


def test_a_draw_with_a_selection_for_its_parameter_is_repeated_until_all_are_valid():
    def body(jit):
        rng = np.random.default_rng(0)

        @jit
        def redraw(x):
            z = x.copy()
            while (bad := z < 0).any():
                z[bad] = rng.normal(abs(x[bad]))
            return z

        return [redraw(np.array([1.0, -1, shift, -0.1])) for shift in (-2, 2)]

    scenario(body)


def test_a_view_that_is_empty_takes_a_write_and_nan_is_replaced_in_place():
    def centre(x):
        blocks = x[: len(x) // 3 * 3].reshape(-1, 3)
        blocks -= 1
        return np.nan_to_num(x, copy=False, nan=7) is x

    def body(jit):
        rows = [np.array([np.nan, *range(count)]) for count in (6, 1)]
        return [*map(jit(centre), rows)], rows

    scenario(body)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (np.nonzero(x > 0), np.flatnonzero(x > 0), np.argwhere(x > 0)),
        lambda x: [np.compress(c, x) for c in (x > 0, np.arange(3) > 0, [True, False, True])],
        lambda x: jnp.reshape(np.array(x, float), (-1, 1)) * 1e60,
    ],
)
def test_a_function_that_asks_the_array_itself_keeps_its_library(use):
    check(use, (jnp.array([1.0, -2, 3]),), (jnp.array([-1.0, -2, 3]),))


def test_a_count_that_changes_is_given_to_the_method_of_a_jax_array():
    check(lambda x, k: np.repeat(x, k), *[(jnp.arange(3.0), k) for k in (1, 2, 3)])


def test_a_handler_is_not_given_an_error_that_only_tracing_causes():
    def run(x):
        try:
            return jnp.repeat(x, (x > 0).sum()).sum()
        except TypeError:
            return -1

    with refused("needs-a-value"):
        autojit(run)(jnp.ones(3))


def test_a_selection_of_no_items_or_of_one_is_sorted():
    def order(x):
        x = np.array(x)
        return np.argsort(x[x > 0])

    check(order, *[(jnp.array([3.0, 1, 4, 2]) - shift,) for shift in (0, 2.5, 3.5, 9, 1.5)])


@pytest.mark.parametrize(
    "use",
    [
        lambda x, bins: (*np.histogram(np.array(x), bins), bins),
        lambda x, _: (np.trim_zeros(x), np.choose((x > 0) * 1, [x, -x])),
        lambda x, bins: jax.lax.cond(x[0] > 0, lambda a: a, lambda a: a, bins * 2),
    ],
)
def test_what_a_function_hands_on_has_the_type_that_it_has_in_python(use):
    check(use, *[(jnp.array([0.0, 1, shift]), np.linspace(0, 2, 3)) for shift in (0, 2)])
