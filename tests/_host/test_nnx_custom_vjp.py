"""`nnx.custom_vjp` in each of its modes. Each rule is wrong on purpose, to show that it is used."""

import jax
import jax.numpy as jnp
import pytest
from oracle import check, refused, scenario

from autojit import autojit

nnx = pytest.importorskip("flax.nnx")
# The tests share their functions' code, and so one cache.
pytestmark = pytest.mark.filterwarnings("ignore:.* has compiled:autojit.AutojitWarning")

X = jnp.array([0.5, -1.0, 2.0])
MODES = {
    "tree": {"graph": False, "graph_updates": False},
    "graph": {"graph": True, "graph_updates": False},
    "updates": {"graph": True, "graph_updates": True},
}
every_mode = pytest.mark.parametrize("mode", MODES)


class Wave(nnx.Module):
    def __init__(self):
        self.phase, self.height = nnx.Param(jnp.float32(1)), nnx.Param(jnp.float32(2))
        self.calls = nnx.BatchStat(jnp.float32(0))


def cotangent(mode, g):
    return g[1] if mode == "updates" else g


def of_an_array(mode, settings=None):
    settings = settings or {"slope": 3.0}

    @nnx.custom_vjp(**MODES[mode])
    def doubled(x):
        return 2 * x

    doubled.defvjp(
        lambda x: (doubled(x), None), lambda _, g: (settings["slope"] * cotangent(mode, g),)
    )
    return lambda wave, x: doubled(wave.height * x).sum()


def with_a_constant(mode):
    @nnx.custom_vjp(nondiff_argnums=(0,), **MODES[mode])
    def power(n, x):
        return x**n

    power.defvjp(lambda n, x: (power(n, x), x), lambda n, x, g: (n * x * cotangent(mode, g),))
    return lambda wave, x: power(3, wave.height * x).sum()


def of_a_module(mode, counts=False, **options):
    @nnx.custom_vjp(**MODES[mode], **options)
    def sample(wave, x):
        if counts:
            wave.calls[...] += 1
        return jnp.sin(wave.phase * x).sum() * wave.height

    def backward(saved, g):
        wave, x = saved
        slopes = jax.tree.map(jnp.zeros_like, g[0][0] if mode == "updates" else wave)
        slopes.phase[...] = 5 * wave.height * cotangent(mode, g)
        if options:
            del slopes["height"], slopes["calls"]
        return slopes, 7 * x * cotangent(mode, g)

    sample.defvjp(lambda wave, x: (sample(wave, x), (wave, x)), backward)
    return sample


def that_changes_its_module(mode):
    return of_a_module(mode, counts=True)


def slopes(loss):
    def run(wave, x):
        graphdef, params, rest = nnx.split(wave, nnx.Param, ...)
        pure = lambda params, x: loss(nnx.merge(graphdef, params, rest, copy=True), x)
        return jax.tree.leaves(jax.value_and_grad(pure, (0, 1))(params, x))

    return run


USES = {
    "value": lambda jit, loss: jit(loss),
    "grad-inside": lambda jit, loss: jit(slopes(loss)),
    "grad-outside": lambda jit, loss: slopes(jit(loss)),
}
every_use = pytest.mark.parametrize("use", USES)


@every_mode
@every_use
@pytest.mark.parametrize(
    "make", [of_an_array, with_a_constant, of_a_module, that_changes_its_module]
)
def test_rule_is_used(make, mode, use):
    def program(jit):
        run, wave = USES[use](jit, make(mode)), Wave()
        return run(wave, X), run(wave, X + 1), wave.calls[...]

    scenario(program)


def of_the_phase_alone():
    sample = of_a_module("updates", nondiff_argnums=(nnx.DiffState(0, nnx.PathContains("phase")),))

    def loss(phase, x):
        wave = Wave()
        wave.phase[...] = phase
        return sample(wave, x)

    return loss


@pytest.mark.parametrize("transform", [lambda fn: fn, jax.grad], ids=["value", "grad-inside"])
def test_diff_state_chooses_what_the_rule_is_for(transform):
    def program(jit):
        run = jit(transform(of_the_phase_alone()))
        return run(jnp.float32(1), X), run(jnp.float32(2), X)

    scenario(program)


def test_diff_state_under_an_outer_gradient_is_refused_as_nnx_jit_fails():
    with pytest.raises((jax.errors.UnexpectedTracerError, TypeError)):
        jax.grad(nnx.jit(of_the_phase_alone()))(jnp.float32(1), X)
    with refused("cannot-leave"):
        jax.grad(autojit(of_the_phase_alone()))(jnp.float32(1), X)


@every_mode
@pytest.mark.parametrize("use", ["grad-inside", "grad-outside"])
def test_rule_sees_a_setting_change(mode, use):
    def program(jit):
        settings, seen = {"slope": 3.0}, []
        run = USES[use](jit, of_an_array(mode, settings))
        for settings["slope"] in 3.0, 4.0, 5.0, 3.0:
            seen.append(run(Wave(), X))
        return seen

    scenario(program)


@every_mode
@every_use
def test_rule_that_the_call_defines(mode, use):
    def program(jit):
        run = USES[use](jit, lambda wave, x: of_an_array(mode)(wave, x))
        return run(Wave(), X), run(Wave(), X + 1)

    scenario(program)


@every_mode
@pytest.mark.parametrize("use", ["grad-inside", "grad-outside"])
def test_rule_under_a_traced_test_in_a_loop(mode, use):
    def program(jit):
        inner = of_a_module(mode)

        def loss(wave, x):
            total = jnp.float32(0)
            for i in range(20):
                if x.sum() > i / 10:
                    total += inner(wave, x * i)
            return total

        return USES[use](jit, loss)(Wave(), X)

    scenario(program)


@every_mode
def test_rule_that_changes_an_outer_object_is_refused(mode):
    seen = []

    @nnx.custom_vjp(**MODES[mode])
    def same(x):
        return x

    same.defvjp(lambda x: (x, None), lambda _, g: (seen.append(1) or cotangent(mode, g),))
    with refused("hidden-state"):
        jax.grad(autojit(lambda x: same(x).sum()))(X)


@pytest.mark.parametrize("library", [jax, nnx], ids=["jax", "nnx"])
def test_rules_that_call_their_own_function_compile_once(library):
    doubled = library.custom_vjp(lambda x: 2 * x)
    doubled.defvjp(lambda x: (doubled(x), None), lambda _, g: (jax.tree.leaves(g)[-1] * 3,))
    slope = jax.grad(lambda x: doubled(x).sum())
    assert check(slope, (X,), (X + 1,)).cache_info().misses == 1
