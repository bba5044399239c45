"""Compiled loops and padded arrays agree with Python at the edges of their arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from jax import lax
from oracle import check, refused, scenario

from autojit import autojit

X = jnp.array([3.0, -1, 4, -1.5, 5, -9, 2, 0])


def test_a_piece_after_varying_ones_that_add_up_to_a_fixed_length():
    def filled(x):
        kept = x[x > 0]
        return jnp.concatenate([kept, -jnp.ones(8 - len(kept)), jnp.array([99.0])])

    check(filled, (X,), (-X,))


@pytest.mark.parametrize("power", [pow, jnp.power])
def test_a_power_takes_every_bit_of_a_moving_exponent(power):
    def hashed(digits, base):
        total = jnp.uint32(0)
        for i in range(100):
            total = total + digits[i] * power(base, i)
        return total

    check(hashed, (jnp.arange(100, dtype=jnp.uint32), jnp.uint32(31)))
    signs = jnp.array([-1, 1], jnp.bfloat16)
    check(lambda base: jnp.stack([power(base, i) for i in range(255, 290)]), (signs,))


def test_an_integer_has_no_negative_power():
    def powers(base, n):
        return base ** int(n)

    scenario(lambda jit: outcome(jit(powers), jnp.array([1, 2]), jnp.int32(-1))[0])


def test_the_derivative_of_a_loop_that_reads_its_array_as_it_was():
    def relaxed(a):
        time = jnp.float32(0)
        while time < 3:
            old = a
            for j in range(1, 40):
                a = a.at[j].set(jnp.tanh(jnp.dot(old, a) * 0.01))
            time = time + 1
        return (a * a).sum()

    scenario(lambda jit: jax.grad(jit(relaxed))(jnp.linspace(0, 1, 100)), tol=1e-4)


def test_an_empty_array_adds_nothing_to_a_derivative():
    def loss(w, x):
        return jnp.log(jnp.full(x[x > 100].shape, w)).sum() + w

    scenario(lambda jit: jax.grad(jit(loss))(0.0, X))


def test_a_running_sum_of_no_mass_is_minus_infinity():
    check(lambda x: lax.cumlogsumexp(jnp.log(x[x >= 0]), reverse=True), (X,))


def test_a_kernel_of_varying_size_is_refused():
    with refused("varying-size"):
        autojit(lambda x: lax.conv(x[None, None], x[x > 3][None, None], (1,), "VALID"))(X)


def test_an_addition_that_is_not_made_keeps_the_sign_of_zero():
    def counted(a, x):
        for i in range(30):
            if x[i] > 0:
                a = a.at[i].add(1.0)
        return jnp.signbit(a)

    check(counted, (-jnp.zeros(300), -jnp.ones(30)))


@pytest.mark.parametrize(
    "fn",
    [
        lambda n: jnp.array([k * 0.3 / 0.1 for k in range(40)], dtype=int),
        lambda n: jnp.int32(int(n) * 0.3 / 0.1),
        lambda n: jnp.full_like(n, int(n) * 0.3 / 0.1),
        lambda n: jnp.array([100], jnp.uint8) * jnp.power(2, int(n)),
        lambda n: jnp.zeros(5, jnp.uint32).at[int(n) : int(n) + 2].set(0xFFFFFFFF),
        lambda n: jnp.zeros((2, 3)).at[-int(n), : -int(n)].set(1, wrap_negative_indices=False),
        lambda n: jnp.broadcast_arrays(X, 1 if n > 0 else 0.5),
        lambda n: jax.grad(lambda w, k: (w * k, k), has_aux=True)(X[0], max(0, -float(n))),
    ],
)
def test_jax_takes_a_traced_number_as_it_takes_pythons(fn):
    check(fn, (jnp.int32(1),))


def test_a_traced_number_has_to_fit_its_dtype():
    with refused("integer-overflow"):
        autojit(lambda n: jnp.uint8(int(n)))(jnp.int32(300))


def test_a_polynomial_has_a_second_derivative_at_zero():
    def polynomial(x):
        return sum(x**k for k in np.arange(40))

    scenario(lambda jit: jax.grad(jax.grad(jit(polynomial)))(0.0))


def test_a_type_has_a_size_that_changes():
    check(lambda n: jax.eval_shape(jnp.sin, jax.ShapeDtypeStruct((n,), "f4")).shape, (1,), (2,))


def test_a_mapped_exponent_may_be_negative():
    def power(n):
        return jnp.where(n >= 0, 2**n, 0)

    scenario(lambda jit: jax.vmap(jit(power))(jnp.array([-1, 2, 3])))


def test_only_the_items_that_a_filter_keeps_have_to_fit():
    check(lambda x: jnp.array([i - 20 for i in range(40) if x[0] > 0 and i >= 20], "u4"), (X,))


@pytest.mark.parametrize("module", [np, jnp])
@pytest.mark.parametrize(
    "fn",
    [
        lambda m, x: x * (x > 0),
        lambda m, x: x * (x > 0).astype(x.dtype),
        lambda m, x: m.log((x - 4) ** (x * 0 + 0.5)),
    ],
)
def test_a_nan_is_where_python_has_one(fn, module):
    with np.errstate(all="ignore"):
        check(lambda x: module.isnan(fn(module, x)), (module.array([np.nan, -np.inf, 2.0]),))
