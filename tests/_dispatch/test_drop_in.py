"""What `jax.jit` compiles still compiles, inside and around JAX's transformations."""

import dataclasses
import functools
import pathlib
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, noise, same_as_python
from jax import lax
from jax.experimental import checkify
from jax.flatten_util import ravel_pytree
from oracle import assert_same, check, operations, printing, refused

from autojit import autojit
from autojit._context import ownership


def _settle(x):
    for _ in range(6):
        x = jnp.sin(x) + 0.5
    return x


TRANSFORMS = {
    "grad": jax.grad,
    "vmap": lambda fn: lambda x: jax.vmap(fn)(x + jnp.arange(2)),
    "jit": jax.jit,
    "checkpoint": lambda fn: jax.grad(jax.checkpoint(fn)),
    "scan": lambda fn: lambda x: lax.scan(lambda c, _: (fn(c), c), x, length=2),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transformation_works_inside_and_outside(transform):
    check(transform(_settle), (f32(1),))
    check(lambda x: transform(_settle)(x), (f32(1),))
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-4),
        transform(autojit(_settle))(f32(1)),
        transform(_settle)(f32(1)),
    )


@same_as_python(compiles=2)
def test_hand_written_control_flow_takes_changing_numbers(jit):
    @jit
    def run(x, rate):
        x = lax.fori_loop(0, 3, lambda i, x: x * rate + i, x)
        x = lax.cond(x > 1, lambda: x + rate, lambda: x - rate)
        return lax.while_loop(lambda x: x < 9, lambda x: x + rate, x)

    return [run(f32(1), rate) for rate in (0.5, 0.7, 0.9)]


@same_as_python(compiles=2)
def test_library_functions_take_changing_numbers(jit):
    @jit
    def run(x, a):
        return jax.nn.leaky_relu(x, a), x.at[0].add(a), x.clip(-a, a), jnp.array([a, 1])

    return [run(noise(2), a) for a in (0.1, 0.2, 0.3)]


@same_as_python(compiles=3)
def test_custom_derivative_rules_are_honoured(jit):
    @functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
    def reverse(x, by):
        return x

    reverse.defvjp(lambda x, by: (x, None), lambda by, _, slope: (-by * slope,))
    slope = jit(lambda x, by: jax.grad(lambda x: reverse(x, by) ** 2)(x))
    return [slope(f32(1), by) for by in (0.1, 0.2, 0.3)]


@same_as_python(compiles=2)
def test_a_registered_pytree_keeps_its_static_fields(jit):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Power:
        base: jax.Array
        exponent: int = dataclasses.field(metadata={"static": True})

    @jit
    def descend(power):
        power.base -= 0.1 * jax.grad(lambda p: p.base**p.exponent)(power).base

    power = Power(f32(2), 3)
    return [(descend(power), power.base) for power.exponent in (3, 3, 2)]


@same_as_python()
def test_a_jitted_helper_gets_its_static_arguments(jit):
    @functools.partial(jax.jit, static_argnames="n")
    def repeated(x, n):
        return jnp.tile(x, n).sum()

    return jit(lambda x: sum(repeated(x, n=n) for n in range(1, 6)))(noise(2))


@same_as_python()
def test_constants_are_built_by_numpy_and_by_a_cached_helper(jit):
    betas = np.linspace(0.1, 0.2, 4, dtype=np.float32)

    @functools.cache
    def mask(n):
        return jnp.tril(jnp.ones((n, n)))

    @jit
    def attend(x):
        alphas = np.cumprod(1 - betas)
        alphas[0] = 1
        return mask(len(x)) @ x * alphas, jnp.zeros(int((betas > 0.15).sum()))

    return attend(noise(4)), mask(4)


@same_as_python()
def test_functions_that_jax_made_can_be_returned(jit):
    @jit
    def linearise(tree):
        flat, unravel = ravel_pytree(tree)
        return jax.vjp(jnp.sin, flat)[1], unravel

    pairs = [linearise({"a": f32(a)}) for a in (1, 2)]
    return [unravel(pull_back(jnp.ones(1))[0]) for pull_back, unravel in pairs]


@same_as_python()
def test_host_callbacks_run_at_every_call(jit):
    seen = []

    @jit
    def run(x):
        jax.debug.callback(lambda x: seen.append(float(x)), x, ordered=True)
        return jax.pure_callback(np.sort, jax.ShapeDtypeStruct((2,), f32), jnp.stack([x, -x]))

    results = run(f32(1)), run(f32(2))
    jax.effects_barrier()
    return results, seen


@same_as_python()
def test_a_collective_in_a_loop_sees_the_outer_axis(jit):
    @jit
    def centre(x):
        for _ in range(6):
            x = x - 0.5 * lax.pmean(x, "batch")
        return x

    return jax.vmap(centre, axis_name="batch")(noise(3))


@same_as_python()
def test_checkify_sees_a_check_in_a_loop(jit):
    @jit
    def drain(x):
        for _ in range(6):
            checkify.check(x > 0, "empty")
            x = x - 1

    return [checkify.checkify(drain)(f32(x))[0].get() for x in (9, 2)]


@same_as_python(compiles=2)
def test_turning_on_64_bits_compiles_again(jit):
    scale = jit(lambda x: x * jnp.ones(2))
    narrow = scale(np.ones(2))
    with jax.enable_x64(True):
        wide = np.asarray(scale(np.ones(2)))
    return narrow, wide.dtype, scale(np.ones(2))


@same_as_python(tol=1e-2)
def test_a_weak_result_stays_weak(jit):
    @jit
    def doubled():
        x = jnp.asarray(1.0)
        for _ in range(7):
            x = x * 2
        return x

    return doubled() * jnp.ones(2, jnp.bfloat16)


@same_as_python()
def test_library_callables_can_be_decorated(jit):
    x = noise(2, 2)
    return jit(jax.nn.softmax)(x, axis=0), jit(jnp.einsum)("ij->i", x)


def test_options_leave_loops_and_branches_as_jit_would():
    rolled, unrolled = (check(_settle, (f32(1),), loops=loops) for loops in (True, False))
    assert "stablehlo.while" in rolled.lower(f32(1)).as_text()
    assert operations(unrolled, f32(1)) == operations(jax.jit(_settle), f32(1))
    with refused("needs-a-value"):
        autojit(lambda x: x if x > 0 else -x, branches=False)(f32(1))


def test_a_default_that_is_added_later_counts():
    def scale(x, factor, *, shift):
        return x * factor + shift

    compiled, x = autojit(scale), jnp.ones(2)
    for _ in range(2):
        compiled(x, 2, shift=0)
    scale.__defaults__, scale.__kwdefaults__ = (3,), {"shift": 1}
    assert_same(compiled(x), scale(x))
    with pytest.raises(TypeError):
        compiled()


def test_print_works_where_transfers_are_disallowed():
    def show(x):
        print(x.sum())
        return x + x

    x = jnp.ones(2)
    with jax.transfer_guard("disallow"):
        got = printing(autojit(show), x)
    assert_same(got, printing(show, x))


def test_the_standard_library_is_known_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(pathlib.Path(textwrap.__file__).parent)
    assert ownership._is_standard(str(tmp_path / "link" / "textwrap.py"))
    assert not ownership._is_standard(str(tmp_path / "textwrap.py"))
