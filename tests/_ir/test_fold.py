"""Iterations that have to run as Python are merged into one loop afterwards."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check, operations

from autojit import autojit

X = jnp.asarray([0.5, -1.0, 2.0])


def loops(fn, *args):
    decisions = autojit.explain(fn, *args).decisions
    return [each for each in decisions if each.construct == "loop"]


def counted(n):
    """Numbers that only Python can hand out, so that the loop does not roll."""
    return itertools.islice(itertools.count(), n)


def layers(count, width):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.normal(size=(width, width)) / width, jnp.float32) for _ in range(count)]


def host_noise(x, n):
    noise = np.random.default_rng(0)
    for _ in range(n):
        x = jnp.tanh(x + noise.random())
    return x


def two_steps_back(x, n):
    older, old = x, 2 * x
    for i in counted(n):
        older, old = old, jnp.sin(old) - older / (i + 2)
    return older + old


def takes_turns(x, n):
    for i in counted(n):
        x = jnp.cos(x) if i % 3 else x * 0.5 + i
    return x


def slices(x, n):
    table, total = jnp.arange(200.0) * x[0], x
    for i in counted(n):
        total = 0.5 * total + table[2 * i : 2 * i + 3] * table[i * i % 7]
    return total


def every_step(x, n):
    path = []
    for i in counted(n):
        x = jnp.sin(x) + i
        path.append(x)
    return jnp.array(path[::-1])[:, 0] + jnp.stack(path, axis=1)[1]


def nested(x, n):
    for i in counted(n // 6):
        for j in counted(n // 3):
            x = jnp.tanh(x * (i + 0.5) - j / 9)
    return x


def independent(x, n):
    return sum(jnp.exp(x / (i + 1)) for i in counted(n))


@pytest.mark.parametrize(
    "fn", [host_noise, two_steps_back, takes_turns, slices, every_step, nested, independent]
)
def test_a_folded_loop_keeps_its_values_and_gradients_and_does_not_grow(fn):
    compiled = check(fn, (X, 24))
    weighted = lambda fn: jax.grad(lambda x: fn(x, 24)[:3] @ X)
    assert_same(jax.jit(weighted(compiled))(X), weighted(fn)(X))
    compiled.clear_cache()
    assert operations(compiled, X, 60) <= operations(autojit(lambda x: fn(x, 30)), X) + 12


def test_each_folded_iteration_differentiates_its_inner_loop_with_its_own_constants():
    def peaks(x):
        noise, total = np.random.default_rng(0), 0.0
        for _ in range(6):
            weights, top = noise.random(6).tolist(), x[0] - 9
            for j in range(6):
                top = jnp.maximum(top, weights[j] * x[2])
            total = jnp.sin(total) * 0.5 + top
        return total

    assert_same(jax.jit(jax.grad(autojit(peaks)))(X), jax.grad(peaks)(X))


def steeper_backward(slope):
    return jax.custom_gradient(lambda x: (jnp.sin(x), lambda cotangent: slope * cotangent))


def steeper_forward(slope):
    sine = jax.custom_jvp(jnp.sin)
    sine.defjvp(lambda primals, tangents: (jnp.sin(*primals), slope * tangents[0]))
    return sine


@pytest.mark.parametrize("steeper", [steeper_backward, steeper_forward])
def test_iterations_that_differ_only_in_a_derivative_rule_keep_their_own(steeper):
    def chain(x):
        for i in counted(10):
            x = steeper(1 + i / 10)(x) * 1.1 + 0.1
        return x.sum()

    assert_same(jax.grad(autojit(chain))(X), jax.grad(chain)(X))


def test_a_loop_with_jaxs_own_derivative_rules_folds():
    def rectified(x):
        for i in counted(24):
            x = jax.nn.relu(x - i / 99) * 1.1
        return x

    check(rectified, (X,))
    assert [each.outcome for each in loops(rectified, X)] == ["fold"]


def test_iterations_may_each_make_or_use_a_ref_of_their_own():
    def cells(x):
        refs = [jax.new_ref(jnp.sin(x * i)) for i in counted(14)]
        for i in counted(14):
            refs[i][...] = jnp.cos(refs[i][...]) + 1
        return refs[3][...] + refs[13][...]

    check(cells, (X,))


def test_forward_mode_and_vmap_cross_a_folded_loop():
    def slopes(fn):
        return jax.vmap(lambda x: jax.jvp(lambda x: fn(x, 16), (x,), (X,)))(jnp.stack([X, -X]))

    assert_same(slopes(autojit(two_steps_back)), slopes(two_steps_back))


def test_a_gradient_step_over_a_list_of_layers_folds_each_of_its_loops():
    def loss(weights, x):
        for w in weights:
            x = x + jnp.tanh(x @ w)
        return jnp.mean(x**2)

    def step(weights, x):
        grads = jax.grad(loss)(weights, x)
        return [w - 0.1 * g for w, g in zip(weights, grads)]

    args = layers(24, 3), X[None]
    check(step, args)
    assert [each.outcome for each in loops(step, *args)] == ["fold", "fold"]


def test_large_layers_are_not_stacked_for_a_batch_of_one_unless_asked():
    def forward(weights, x, marker=iter):
        for w in marker(weights):
            x = jnp.tanh(x @ w) + x
        return x

    args = layers(12, 128), jnp.ones(128)
    (decision,) = loops(forward, *args)
    assert decision.outcome == "unroll" and "stacking" in decision.reason
    check(forward, (*args, autojit.roll))
    assert "unroll" not in [each.outcome for each in loops(forward, *args, autojit.roll)]


def test_results_that_are_used_in_no_steady_pattern_stay_unrolled():
    def halves(x):
        seen = [x]
        for i in counted(16):
            seen.append(jnp.sin(seen[i // 2]) * 2 + 1)
        return jnp.stack(seen)

    check(halves, (X,))


def test_a_list_that_is_taken_apart_and_stacked_again_does_not_grow_the_program():
    def columns(xs):
        steps = [(x, 2 * x) for x in xs]
        return jax.tree.map(lambda *rows: jnp.stack(rows), *steps), jnp.array([*zip(*steps)][1])

    compiled = check(columns, (jnp.arange(40.0),))
    assert operations(compiled, jnp.arange(400.0)) == operations(compiled, jnp.arange(40.0))


def test_a_short_body_whose_results_all_leave_is_not_stacked():
    def shifted(rows, x):
        return [row + x for row in rows]

    rows = [X + k for k in range(100)]
    assert "concatenate" not in check(shifted, (rows, X)).lower(rows, X).as_text()


def test_a_loop_folds_although_its_constants_nearly_cancel_in_some_iterations():
    def shaken(x, steps):
        rng = np.random.default_rng(0)
        for _ in range(steps):
            x = 0.9 * x + rng.random() - rng.random()
        return x

    assert operations(check(shaken, (X, 200)), X, 200) < 100
