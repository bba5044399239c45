"""A write reads the elements that its array had before, whatever XLA makes of the lines around."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import assert_same, check

from autojit import autojit

X = jnp.arange(1.0, 13) ** 2
WRITES = {
    "shift": lambda a, i: a.at[1:].set(a[:-1]),
    "moving": lambda a, i: lax.dynamic_update_slice(a, a[:8], (i,)),
    "added": lambda a, i: a.at[1:].add(a[:-1]),
    "reversed": lambda a, i: a.at[:8].set(a[:8][::-1]),
    "reshaped": lambda a, i: a.reshape(6, 2).at[1:].set(a[:-2].reshape(5, 2)),
    "twice": lambda a, i: a.at[1:].set(a[:-1]).at[0].set(0),
}
USES = {"cumsum": jnp.cumsum, "column": lambda a: a[..., None]}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_whose_result_is_reshaped(write, use):
    check(lambda a, i: use(write(a, i)), (X, jnp.int32(1)))


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_whose_result_an_outer_jit_reshapes(write):
    outer = jax.jit(lambda a, i: autojit(write)(a, i)[None])
    assert_same(outer(X, jnp.int32(1)), write(X, 1)[None])


@pytest.mark.parametrize("steps", [2, 40])
def test_a_delay_line(steps):
    def filtered(line):
        line, total = line.copy(), 0.0
        for step in range(steps):
            line[1:] = line[:-1]
            line[0] = step
            total = total + np.cumsum(line)
        return total

    check(filtered, (np.asarray(X, float),))


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint])
def test_a_write_inside_a_call(wrap):
    shift = wrap(lambda a: a.at[1:].set(a[:-1] * 2))
    check(lambda a: jnp.cumsum(shift(a + 1)), (X,))


def shifted(a):
    return a.at[1:].set(a[:-1])


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: shifted(a[0] * 2),
        lambda a: shifted(a[:, 0] + 1),
        lambda a: shifted(jnp.diag(a)),
        lambda a: shifted(a[:1].T),
        lambda a: shifted(a.sum(1, keepdims=True) / 2),
        lambda a: shifted(jnp.convolve(a[0], a[1, :3], "same")),
        lambda a: (a[0] * 2).at[1:].set((a[0] * 2)[:-1]),
        lambda a: lax.scan(lambda total, row: (total + shifted(row * 2), None), a[0], a)[0],
    ],
)
def test_a_write_to_an_array_that_xla_holds_in_another_shape(fn):
    check(fn, (jnp.arange(1.0, 17).reshape(4, 4),))
