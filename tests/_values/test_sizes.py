"""Sizes that depend on the data or on a loop's index: the padding never shows."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check, operations, refused, scenario

from autojit import AutojitError, autojit
from autojit._ir import costs

X = jnp.array([0.5, -1.0, 2.0, -0.25, 3.0, 1.5])
# Of these, `x > 0` picks some, none, one and all.
INPUTS = [(X,), (-abs(X),), (X - 2.5,), (abs(X),)]
SELECTIONS = {
    "itself": lambda x, xp: x[x > 0],
    "mean": lambda x, xp: (x[x > 0] ** 2).mean() if (x > 0).any() else x[0],
    "length": lambda x, xp: (len(x[x > 0]), x[x > 0].shape, x[x > 0].size),
    "two of one mask": lambda x, xp: x[x > 0] @ xp.cos(x)[x > 0],
    "nested": lambda x, xp: (y := x[x > 0])[y < 2.5][::-1],
    "rows": lambda x, xp: x.reshape(3, 2)[x[:3] > 0].sum(0),
    "matrix mask": lambda x, xp: (m := x.reshape(2, 3))[m > 0].cumsum(),
    "nonzero": lambda x, xp: xp.nonzero(x.reshape(2, 3) > 0),
    "where": lambda x, xp: x[xp.where(x > 0)[0]],
    "unique": lambda x, xp: xp.unique(xp.round(x), return_counts=True),
    "prefix": lambda x, xp: x[: (x > 0).sum()] * 2,
    "joined": lambda x, xp: xp.concatenate([x[x > 0], x[x < -1]]),
    "sorted": lambda x, xp: xp.sort(x[x > 0])[-2:],
    "outer": lambda x, xp: x[x > 0][:, None] - x[x < 1],
    "like": lambda x, xp: xp.arange(len(x[x > 0])) + xp.ones_like(x[x > 0]),
    "differences": lambda x, xp: (xp.diff(y := x[x > 0]), y[1:] * y[:-1]),
    "by index": lambda x, xp: [x[x > 0][i] * i for i in range(len(x[x > 0]))],
    "rolled": lambda x, xp: xp.roll(x[x > 0], 2),
    "filtered": lambda x, xp: xp.array([i for i, v in enumerate(x) if v > 0]),
    "loop": lambda x, xp: [float(v) for v in x[x > 0]],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("xp", [jnp, np], ids=["jax", "numpy"])
@pytest.mark.parametrize("name", SELECTIONS)
def test_a_selection_is_pythons_at_every_length(name, xp):
    select = SELECTIONS[name]
    check(lambda x: select(x, xp), *((xp.asarray(x),) for (x,) in INPUTS))


def test_an_empty_selection_has_no_maximum():
    compiled = check(lambda x: x[x > 0].max(), (X,))
    with pytest.raises(ValueError, match="zero-size"):
        compiled(-abs(X))


def test_padding_sends_no_nan_to_a_gradient():
    def loss(x):
        return (jnp.log(x[x > 0]) * jnp.sqrt(x[x > 0])).sum()

    for (x,) in INPUTS:
        assert_same(jax.grad(autojit(loss))(x), jax.grad(loss)(x))
    check(lambda x: jax.grad(loss)(x), *INPUTS)


def test_each_row_of_an_outer_vmap_has_its_own_length():
    def spread(x):
        return x[x > 0].std()

    rows = jnp.stack([X, abs(X), X - 1.75])
    assert_same(jax.vmap(autojit(spread))(rows), jnp.stack([*map(spread, rows)]))


def test_random_numbers_are_those_of_the_true_shape():
    def noisy(x):
        return x[x > 0] + jax.random.normal(jax.random.key(0), x[x > 0].shape)

    check(noisy, *INPUTS)


def test_an_update_through_a_mask():
    check(lambda x: x.at[x > 0].set(jnp.cumsum(x[x > 0])), *INPUTS)

    def in_place(jit):
        @jit
        def centre(a):
            a[a > 0] -= a[a > 0].sum()

        arrays = [np.array(x, float) for (x,) in INPUTS]
        return [*map(centre, arrays)], arrays

    scenario(in_place)


def cholesky(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        low[i, i] = np.sqrt(a[i, i] - low[i, :i] @ low[i, :i])
        low[i + 1 :, i] = (a[i + 1 :, i] - low[i + 1 :, :i] @ low[i, :i]) / low[i, i]
    return low


def test_slices_that_follow_the_index_roll():
    small, large = (np.eye(n) * n + np.ones((n, n)) for n in (12, 48))
    compiled = check(cholesky, (small,), (large,))
    assert operations(compiled, large) <= operations(compiled, small) + 10


def test_an_array_grows_until_a_test_holds():
    def collatz(path):
        while path[-1] != 1:
            path = jnp.append(path, jnp.where(path[-1] % 2, 3 * path[-1] + 1, path[-1] // 2))
        return path

    compiled = check(collatz, *((jnp.array([n]),) for n in (6, 1, 27)))
    assert compiled.cache_info().misses == 1


def test_a_stack_and_a_queue():
    def visits(edges, at):
        seen, todo, order = jnp.arange(len(edges)) == 0, [0], []
        while todo:
            order.append(todo.pop(at))
            for other in jnp.nonzero(edges[order[-1]] & ~seen)[0]:
                seen = seen.at[other].set(True)
                todo.append(int(other))
        return order

    edges = jnp.asarray(np.random.default_rng(0).random((9, 9)) < 0.3)
    check(visits, (edges, 0), (edges, -1), (jnp.zeros_like(edges), -1))


def test_room_grows_and_nothing_happens_twice():
    def body(jit):
        rng = random.Random(0)

        @jit
        def count_down(n):
            print("from", n, rng.random())
            found = []
            while n > 0:
                found.append(int(n))
                n = n // 2 if n < 10 else n - 1
            return sum(found), len(found), rng.random()

        return [count_down(np.int64(n) * jnp.int32(1)) for n in (20, 5_000)], rng.random()

    scenario(body)


def test_a_primitive_with_no_rule_is_refused_at_its_line():
    with refused("varying-size") as refusal:
        autojit(lambda x: abs(jnp.fft.fft(x[x > 0])).max())(X)
    assert "fft(x[x > 0])" in str(refusal.value)


def test_selections_of_unlike_lengths_are_not_added():
    compiled = check(lambda x: x[x > 0] + x[x < 0], (X - 1,))
    with refused("varying-size"):
        compiled(X)


def test_too_much_padding_is_refused():
    side = int(costs.PADDED_ELEMENTS**0.5) + 1
    with refused("varying-size") as refusal:
        autojit(lambda x: (x[x > 0][:, None] * x[x > 0]).sum())(jnp.zeros(side))
    assert f"{costs.PADDED_ELEMENTS:,}" in str(refusal.value)


def test_explain_shows_each_size():
    report = str(autojit.explain(autojit(lambda x: x[x > 0].sum()), X))
    assert "0 to 6" in report and "it depends on an array" in report


SPECIAL = {
    "array_equal": lambda k, x: (jnp.array_equal(k, x[:3]), jnp.array_equal(k, k[::-1])),
    "numpy's": lambda k, x: np.array_equal(np.asarray(k), np.asarray(x[:3])),
    "cov": lambda k, x: jnp.cov(k),
    "histogram": lambda k, x: jnp.histogram(k, 3),
    "search": lambda k, x: (jnp.searchsorted(k, x - 1, "right"), jnp.searchsorted(x, k)),
    "resize": lambda k, x: jax.image.resize(k, (4,), "linear"),
    "isin": lambda k, x: jnp.isin(x, k),
    "digitize": lambda k, x: jnp.digitize(x, k),
    "trapezoid": lambda k, x: jnp.trapezoid(k, k),
    "vectorize": lambda k, x: jnp.vectorize(jnp.add)(k, x[0]),
    "concatenate": lambda k, x: jnp.concatenate(k[:, None] * x),
    "type": lambda k, x: (jax.typeof(k).shape[0] != 3, jax.eval_shape(jnp.sin, k).shape),
    "variance": lambda k, x: np.asarray(k).var(ddof=2),
    "top_k": lambda k, x: jax.lax.top_k(-abs(k * jnp.nan), 1),
    "narrow index": lambda k, x: len(jnp.ones(300)[: (k.sum() * 25).astype("uint8") + 10]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SPECIAL)
def test_a_length_that_a_library_treats_specially_is_right_or_refused(name):
    def apply(x, count):
        return SPECIAL[name](x[x <= count], x)

    compiled = autojit(apply)
    compiled.clear_cache()
    for args in ((jnp.arange(1.0, 6), jnp.int32(count)) for count in range(5)):
        try:
            want = apply(*args)
        except (ValueError, ZeroDivisionError):
            continue
        try:
            assert_same(compiled(*args), want)
        except AutojitError:
            assert name in ("cov", "histogram", "type", "concatenate", "search", "digitize")


@pytest.mark.parametrize("change", [lambda s: s.pop(), lambda s: s.append(10.0)])
def test_a_loop_sees_its_changes_to_a_list_of_traced_length(change):
    def total(x):
        items, found = [1.0, 2.0, 3.0], 0.0
        if x > 2:
            items.append(4.0)
        for item in items:
            found += item
            if item == 1:
                change(items)
        return found

    check(total, (jnp.int32(3),), (jnp.int32(1),))


def test_a_stack_inside_a_try():
    def fill(n):
        stack = [0]
        try:
            while len(stack) < n:
                stack += [1, stack.pop()]
        finally:
            print("done")
        return stack

    check(fill, (jnp.int32(5),))


@pytest.mark.parametrize("least", [0.0, 9.0], ids=["some", "none"])
def test_a_numpy_array_grows_under_a_traced_test(least):
    def kept(found, xs):
        for x in xs:
            if x > least:
                found = np.append(found, x)
        return found

    def body(jit):
        start = np.ones(2)
        return start, jit(kept)(start, np.sin(np.arange(60.0)))

    scenario(body)
    assert operations(autojit(kept), np.ones(2), np.ones(60)) < 400


def test_a_beam_that_grows_along_one_axis_and_shrinks_along_the_other():
    def search(table):
        beams, scores = np.zeros((1, 1), int), np.zeros(1)
        for _ in range(5):
            totals = (scores[:, None] + table[beams[:, -1]]).ravel()
            best = np.argsort(-totals, kind="stable")[:3]
            rows, words = np.divmod(best, 5)
            beams = np.concatenate([beams[rows], words[:, None]], 1)[words != 4]
            scores = totals[best][words != 4]
            if len(beams) == 0:
                break
        return beams

    check(search, (np.random.default_rng(0).normal(size=(5, 5)),))
