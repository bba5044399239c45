"""Each padding rule against the unpadded primitive, with NaN and infinity in the padding."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import assert_same

from autojit import _private
from autojit._ir import jaxprs
from autojit._ir.padding import dims, interpreter, primitives, rules
from autojit._ir.padding.layouts import NoRule
from autojit._values import questions

ROOM, KEY = 7, jax.random.key(1)
W = jnp.asarray(np.random.default_rng(0).normal(size=(3, 3)), jnp.float32)


@jax.custom_vjp
def halved_slope(x):
    return x * x.sum()


halved_slope.defvjp(lambda x: (halved_slope(x), x), lambda x, g: (g * x.mean() / 2,))


def at(x):
    """Indices that are worked out from the data, some of which are out of range."""
    return (x[:, 0] * 4).astype(int)


def recur(x, reverse=False):
    return lax.scan(lambda h, row: (jnp.tanh(h @ W + row),) * 2, W[0], x, reverse=reverse)


def pool(op, first, x):
    return lax.reduce_window(x, first, op, (3, 1), (1, 1), "SAME")


def convolve(x, padding):
    numbers = "NWC", "WIO", "NWC"
    return lax.conv_general_dilated(
        x[None], jnp.stack([W, -W, W.T]), (1,), padding, None, None, numbers
    )


# Each takes a matrix of three columns. It is right for any number of rows from its key on.
CASES = {
    0: [
        lambda x: (jnp.log(x**2) * W[0], jnp.where(x > 0, x, W[1, 1] * x.sum()), x.astype(int) % 3),
        lambda x: (x.sum(0), x.prod(), (x > 0).any(0), (x > -9).all(), x.sum(1), x.max(initial=-5)),
        lambda x: jax.device_put(x) * 2,
        lambda x: (x.min(1), lax.reduce_xor(at(x), [0]), x.argmax(1), x / x.shape[0]),
        lambda x: (x.T @ x, x @ W, x @ x.T, jnp.einsum("ij,ij->i", x, x), jnp.ones(x.shape[0]) @ x),
        lambda x: (x.cumsum(0), x.cumprod(0), lax.cummax(x, 0, True), lax.cummin(x, 0)),
        lambda x: (lax.cumlogsumexp(x, 0), lax.cumlogsumexp(x, 0, True)),
        lambda x: (x.sort(0), x.sort(1), x[:, 0].argsort(descending=True), lax.top_k(x, 2)),
        lambda x: (x.ravel(), x.T.ravel(), x.reshape(3, -1), x[:, None].squeeze(1), x.T[1]),
        lambda x: (x[::-1], x[::-1] * x, jnp.flip(x)[::-1].cumsum(0), jnp.tile(x, (2, 2))),
        lambda x: (jnp.vstack([W, x, W, 2 * x]), jnp.hstack([x, x[::-1]]), jnp.stack([x, -x], 1)),
        lambda x: (
            jnp.unstack(x, axis=1),
            jnp.split(x, 3, 1),
            jnp.pad(x, (2, 1), constant_values=3),
        ),
        lambda x: (
            jnp.arange(x.shape[0]),
            jnp.tril(x @ x.T),
            jnp.eye(x.shape[0]),
            jnp.zeros_like(x),
        ),
        lambda x: (W[at(x)], W.at[at(x)].get(mode="fill", fill_value=9), jnp.fft.fft(x).real),
        lambda x: (
            W.at[at(x)].add(x),
            W.at[at(x)].max(x),
            x.at[:, 1].set(x[:, 0]),
            W.at[at(x)].min(1),
        ),
        lambda x: (jax.random.normal(KEY, x.shape), jax.random.uniform(KEY, (2, x.shape[0], 2))),
        lambda x: jax.vmap(lambda k: jax.random.normal(k, [2]))(jax.random.split(KEY, x.shape[0])),
        lambda x: (jax.nn.relu(x), jax.nn.softplus(x), jax.nn.softmax(x, 0), halved_slope(x)),
        lambda x: (recur(x), recur(x, True), jax.checkpoint(lambda x: jnp.sin(x).mean(1))(x)),
        lambda x: lax.cond(x.sum() > 0, jnp.sin, lambda x: x * x.sum(0), x),
        lambda x: lax.bitcast_convert_type(x, jnp.uint8),
    ],
    1: [
        lambda x: (x.max(0), x.argmin(0), x.mean(0), x.var(), jnp.median(x, 0), x[0], x[-1]),
        lambda x: (x[1:], x[:-1], x[::2], jnp.diff(x, axis=0), jnp.roll(x, 2, 0), x[-1:]),
        lambda x: (x[at(x)], x.at[at(x)].add(x), x.at[at(x)].get(mode="fill", fill_value=9)),
        lambda x: (x.at[0].set(W[0]), x.at[1:].add(x[:-1]), x.at[1:].set(x[:-1]), x.at[-1].mul(2)),
        lambda x: (lax.dynamic_slice_in_dim(x, 5, 1), lax.dynamic_update_slice(x, W[:1], (5, 0))),
        lambda x: (
            jax.ops.segment_sum(x, at(x), x.shape[0]),
            jnp.take_along_axis(x, at(x)[:, None] % 3, 1),
        ),
        lambda x: lax.dynamic_update_slice(jnp.ones((x.shape[0] + 3, 3)), x, (9, 0)),
        lambda x: (convolve(x, "SAME"), pool(lax.add, 0.0, x), pool(lax.max, -np.inf, x)),
        lambda x: (lax.pad(x, 2.0, [(1, 2, 1), (0, 0, 0)]), lax.split(x, (1, x.shape[0] - 1))),
    ],
    3: [
        lambda x: jax.grad(lambda x: pool(lax.max, -np.inf, x).sum())(x),
        lambda x: (convolve(x, "VALID"), lax.top_k(x.T, 3), x[2], x[1:3], x[-3:-1]),
    ],
}
EVERY = [(least, fn) for least, fns in CASES.items() for fn in fns]


def places(layout, count):
    """Where `count` rows are among the padding, as the program is told it and as flags."""
    start = (ROOM - count) // 2 if layout == "range" else 0
    flags = (np.arange(ROOM) >= start) & (np.arange(ROOM) < start + count)
    flags = np.random.default_rng(count).permutation(flags) if layout == "mask" else flags
    return flags if layout == "mask" else np.int32(start), flags


def padded(fn, least, layout):
    """`fn` of the rows that are there, with each result padded, and its symbolic shape."""
    _private.intercept_sizes(questions._answer)
    dim, shapes, kept = dims.Scope().size(least, ROOM), [], []

    def whole(array):
        shapes.append(array.shape)
        for axis, size in enumerate(array.shape):
            if dims.varies(size):
                shape = (*array.shape[:axis], dims.room(size), *array.shape[axis + 1 :])
                array = primitives.put(
                    jnp.zeros(shape, array.dtype), array, jnp.asarray(size), 0, axis, 0
                )
        return array

    def run(x, count, where):
        kept.append(primitives.define(dim, count))
        rows = primitives.take(x, count, where, 0, dim, int(layout != "prefix"))
        return [*map(whole, jax.tree.leaves(fn(rows)))]

    closed = jax.make_jaxpr(run)(jnp.zeros((ROOM, 3)), np.int32(1), places(layout, 1)[0])
    return closed, shapes


def total(arrays):
    floats = [x for x in jax.tree.leaves(arrays) if jnp.issubdtype(x.dtype, jnp.floating)]
    return sum((jnp.sin(x).sum() for x in floats), jnp.float32(0))


def compare(fn, least, layout, counts):
    closed, shapes = padded(fn, least, layout)
    program = functools.partial(jaxprs.evaluate, interpreter.padded(closed))

    def with_slope(run):
        return jax.jit(
            jax.value_and_grad(lambda *args: (total(found := run(*args)), found), has_aux=True)
        )

    ours, theirs = with_slope(lambda *args: program(args)), with_slope(fn)
    for count in counts:
        (where, flags), rows = (
            places(layout, count),
            np.random.default_rng(count).normal(size=(count, 3)),
        )
        x = np.resize(np.float32([np.nan, np.inf, -np.inf, 0]), (ROOM, 3))
        x[flags] = rows
        (_, got), slope = ours(x, np.int32(count), where)
        (_, want), wanted_slope = theirs(x[flags])
        trimmed = [
            np.asarray(array)[*(slice(dims.at(d, lambda _: count - least + 1)) for d in shape), ...]
            for array, shape in zip(got, shapes, strict=True)
        ]
        assert_same(trimmed, [*map(np.asarray, jax.tree.leaves(want))])
        assert_same(np.asarray(slope)[flags], np.asarray(wanted_slope))
        assert not np.asarray(slope)[~flags].any()


@pytest.mark.parametrize("case", range(len(EVERY)))
def test_padding_shows_in_no_value_or_derivative(case, quick_compilation):
    least, fn = EVERY[case]
    compare(fn, least, ["prefix", "range", "mask"][case % 3], [4])


@pytest.mark.long
@pytest.mark.parametrize("case", range(len(EVERY)))
def test_it_does_not_show_at_the_least_length_or_once_optimized(case):
    least, fn = EVERY[case]
    compare(fn, least, ["prefix", "range", "mask"][case % 3], [least, 4])


@pytest.mark.long
@pytest.mark.parametrize("case", range(len(EVERY)))
@pytest.mark.parametrize("turn", [1, 2])
def test_it_shows_in_no_layout_and_at_no_length(case, turn):
    least, fn = EVERY[case]
    compare(
        fn, least, ["prefix", "range", "mask"][(case + turn) % 3], [max(least, 1), ROOM - turn + 1]
    )


@pytest.mark.parametrize("layout", ["prefix", "range", "mask"])
def test_padding_takes_no_share_of_an_infinite_extreme(layout):
    def extremes(x):
        return (x - jnp.array([np.inf, 0, np.inf])).max(0), (x + np.inf).min()

    closed = interpreter.padded(padded(extremes, 1, layout)[0])
    (where, flags), x = places(layout, 3), jnp.arange(3.0 * ROOM).reshape(ROOM, 3)
    slopes = jax.jacrev(lambda x: jaxprs.evaluate(closed, [x, np.int32(3), where]))(x)
    assert_same([slope[..., flags, :] for slope in slopes], [*jax.jacrev(extremes)(x[flags])])


def test_a_while_loop_is_padded():
    def halve(x):
        return lax.while_loop(lambda x: abs(x).sum() > 1, lambda x: x / 2, lax.stop_gradient(x))

    compare(halve, 0, "mask", [0, 1, 5])


def test_each_rule_that_is_not_elementwise_has_a_case():
    every = (padded(fn, least, "mask")[0].eqns for least, fn in EVERY)
    used = {eqn.primitive.name for eqns in every for eqn in jaxprs.every_eqn(eqns)}
    # These share a rule with one that is used, are tested elsewhere, or are not in every JAX.
    others = "while closed_call reduce_window_min select_and_gather_add scatter-sub"
    others += " call_hi_primitive random_wrap random_unwrap stack unstack tile slice dynamic_slice"
    assert {
        name for name, rule in rules.RULES.items() if rule is not rules.RULES["neg"]
    } <= used | {*others.split()}


@pytest.mark.parametrize(
    "fn", [lambda x: jnp.fft.fft(x, axis=0), lambda x: jnp.linalg.det(x @ x.T)]
)
def test_a_primitive_with_no_rule_is_not_padded(fn):
    with pytest.raises(NoRule):
        interpreter.padded(padded(fn, 4, "prefix")[0])
