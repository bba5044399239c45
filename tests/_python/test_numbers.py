"""Python numbers that arrays decide: their width, their sources, and JAX's transformations."""

import cmath
import math
import operator
import sys
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, i32, outcome, same_as_python
from oracle import assert_same, check, refused

import autojit as aj
from autojit import Traced, autojit

pytestmark = pytest.mark.long

XS = jnp.linspace(0.1, 3, 50)


def exactly(fn, *calls):
    """Every bit and every message must be Python's. Returns the decorated function."""
    compiled = autojit(fn)
    compiled.clear_cache()
    for args in calls:
        assert repr(outcome(compiled, *args)) == repr(outcome(fn, *args))
    return compiled


def became(fn, *args):
    return {decision.outcome for decision in aj.explain(autojit(fn), *args).decisions}


# Widths


def test_bisection_ends_at_pythons_root_in_as_many_steps():
    def root(target):
        low, high, steps = 0.0, 100.0, 0
        while high - low > 1e-12:
            middle, steps = (low + high) / 2, steps + 1
            if middle * middle < float(target):
                low = middle
            else:
                high = middle
        return low, steps

    exactly(root, [f32(2)], [f32(77)])


@same_as_python(compiles=2, tol=0)
def test_a_running_total_of_item_keeps_growing(jit):
    class Meter:
        total = 2e7

        @jit.method
        def add(self, loss):
            self.total += loss.item()

    meter = Meter()
    for _ in range(20):
        meter.add(f32(0.1))
    return meter.total


def test_a_count_passes_two_billion():
    def traffic(packets):
        total = 0
        for size in packets:
            if size > 0:
                total += int(size) * 1500
        return total

    exactly(traffic, [jnp.arange(100) * 10**6])


@same_as_python(compiles=3, tol=0)
def test_changing_floats_and_large_ints_reach_the_device_whole(jit):
    @jit
    def shifted(x, now, count):
        return now + x.item(), count + int(x), count > x.item(), math.gcd(count, int(x))

    return [shifted(f32(6.5), 1.7e9 + i / 7, 2**60 + 3 * i) for i in range(5)]


@same_as_python(tol=0)
def test_a_list_of_floats_from_a_loop_is_returned_and_printed_in_full(jit):
    @jit
    def thirds(xs):
        values = [x.item() / 3 for x in xs]
        print(values[-1], f"{values[0]:.17f}", values)
        return values

    return thirds(XS)


def test_a_chaotic_orbit_stays_on_pythons_path():
    def orbit(seed):
        x, z = float(seed), 0j
        for _ in range(300):
            x = 3.9 * x - 3.9 * x * x
            z = z**2 + complex(-1.9, 0 * x)
        return x, z

    exactly(orbit, [f32(0.3)])


# Sources of arguments

SCALARS = [
    jnp.array(True), jnp.int8(-128), jnp.uint8(255), jnp.uint32(2**32 - 1), i32(-7),
    jnp.float16(6e-8), jnp.bfloat16(2.5), f32(1e-42), f32(-1e-45), f32(-0.0), f32(math.inf),
    jnp.complex64(1 - 2j), jnp.ones(1), jnp.ones((2, 2), int),
]  # fmt: skip


@pytest.mark.parametrize(
    "fn",
    [float, int, complex, operator.index, math.floor, math.ceil, math.trunc, math.sqrt]
    + [math.isqrt, math.frexp, cmath.sqrt],
    ids=lambda fn: f"{fn.__module__}.{fn.__name__}",
)
@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")  # Each type is a compilation.
def test_an_array_of_any_type_is_converted_as_python_converts_it(fn):
    exactly(lambda x: fn(x), *([x] for x in SCALARS))


def test_a_subnormal_float32_is_not_zero():
    def measure(x):
        return x.item(), x.item() > 0, math.log(x), 1 / float(x)

    exactly(measure, [f32(1e-42)], [f32(-1e-42)], [f32(0)])


def test_traced_numbers_mix_with_changing_and_numpy_arguments():
    def mixed(x, scale: Traced[float], digits: Traced[int], offset):
        y = float(x)
        return math.hypot(x, scale), round(y, digits), math.copysign(offset, y), complex(scale, x)

    calls = [(f32(-3), 4.0, 1, np.float32(0.1)), (f32(1.25), 3.0, 1, np.float32(2))]
    assert exactly(mixed, *calls).cache_info().misses == 1


def test_a_float_is_compared_exactly_with_a_changing_int_of_any_size():
    def ordered(x, n: Traced[int]):
        return x.item() < n, n == x.item()

    exactly(ordered, *([f32(2**70), 2**70 + i] for i in (-1, 0, 1)), [f32(1), 10**400])


def test_math_of_the_index_mixes_with_math_of_an_array():
    def total(xs):
        return [math.atan2(x, i) + math.comb(int(x) + 5, i % 3) for i, x in enumerate(xs)]

    check(total, [XS], tol=1e-15)


@pytest.mark.parametrize("base", [2, 3, 5, 10])
def test_logarithms_of_powers_round_as_pythons_do(base):
    def digits(k):
        n = base ** int(k)
        exact = {2: math.log2, 10: math.log10}.get(base, math.log)
        return math.log(n, base), int(math.log(n) / math.log(base)), exact(n)

    exactly(digits, *([i32(k)] for k in range(19)))


def test_round_breaks_near_ties_as_python_does():
    def cents(mills):
        return [round(int(n) / 1000, 2) for n in mills]

    assert "vectorize" in became(cents, jnp.arange(-5, 9000, 10))
    exactly(cents, [jnp.arange(-5, 9000, 10)])


# Sums


def test_sums_of_floats_lose_what_pythons_lose():
    def sums(xs):
        kept = [x.item() for x in xs if x != 1]
        return sum(kept), math.fsum(kept), math.fsum(xs), math.fsum(x for x in xs if x > 1e30)

    exactly(sums, [jnp.array([2.0**70, 0.1, 1, -(2.0**70), 3] * 10)])


def test_a_sum_over_a_traced_range_is_pythons():
    exactly(lambda n: sum(1 / k for k in range(1, int(n))), [i32(1000)], [i32(1)])


def test_a_sum_of_changing_floats_is_pythons():
    def total(x, step: Traced[float]):
        return x, sum(step for _ in range(10))

    exactly(total, [XS, 0.1], [XS, 0.7])


# Where the work is done


def test_common_functions_vectorize():
    def total(xs):
        result = 0.0
        for x in xs:
            y = float(x)
            result += math.sqrt(y) * math.log(y) + math.erfc(y) + math.floor(y) + y**2.5 + y % 1
        return result

    assert became(total, XS) == {"vectorize"}
    check(total, [XS], tol=1e-14)


def test_functions_that_cannot_raise_leave_an_outer_program_with_no_check():
    def safe(x):
        y = math.atan(x) + math.tanh(x) + math.erf(x) + math.hypot(x, 1) + round(float(x), 2)
        return x * (y * 2 - abs(y) ** 0 + y / 3 + y % 2)

    assert "callback" not in str(jax.make_jaxpr(autojit(safe))(f32(1)))


def test_a_rare_function_runs_on_the_host_in_a_loop_and_under_vmap():
    def angles(xs):
        return jnp.array([cmath.phase(cmath.sqrt(-x.item())) * math.ulp(x) for x in xs])

    assert "host call" in became(angles, XS)
    rows = jnp.stack([XS, -XS])
    assert_same(jax.vmap(autojit(angles))(rows), jnp.stack([*map(angles, rows)]))


# Transformations

SMOOTH = {
    "roots": lambda x: math.sqrt(x) + math.cbrt(x) + math.hypot(x, 2) + math.dist([x, 1], [2, x]),
    "powers": lambda x: x**2 + x**2.5 + 2**x + x**x + x**-3 + math.pow(x, 3) + math.exp2(x),
    "logs": lambda x: math.log(x) + math.log(3, x) + math.log2(x) + math.log10(x) + math.log1p(x),
    "circular": lambda x: math.tan(x) + math.asin(x) * math.acos(x) + math.atan2(x, math.sin(x)),
    "hyperbolic": lambda x: math.tanh(x) + math.asinh(x) + math.acosh(1 + x) + math.atanh(x),
    "special": lambda x: math.erf(x) + math.erfc(3 * x) + math.lgamma(x) + math.gamma(-x),
    "pieces": lambda x: x * (x % 0.25 + x // 0.25 + math.fmod(1, x) + math.modf(x)[0] + abs(-x)),
    "steps": lambda x: x * x * (round(x, 0) + math.floor(x) + math.copysign(x, -1) + (x > 0)),
    "sums": lambda x: math.fsum([x, x * x]) + sum([x, x**3]) + math.prod([x, x]),
    "complex": lambda x: abs(complex(x, 1) ** 3 / (x - 2j)) + (complex(1, x) ** 0.5).imag,
}


@pytest.mark.parametrize("x64", [False, True], ids=["x32", "x64"])
@pytest.mark.parametrize("name", SMOOTH)
def test_outer_transformations_keep_values_and_derivatives(name, x64):
    fn, x, step = SMOOTH[name], 0.6875, 1e-4
    compiled = autojit(lambda x: jnp.ones_like(x) * fn(float(x)))
    compiled.clear_cache()
    before, at, after = fn(x - step), fn(x), fn(x + step)
    want = at, (after - before) / (2 * step), (after - 2 * at + before) / step**2

    def derivatives(x):
        return compiled(x), *jax.value_and_grad(jax.grad(compiled))(x)

    with warnings.catch_warnings(), jax.enable_x64(x64):
        warnings.simplefilter("error")
        got = jax.jit(jax.vmap(derivatives))(jnp.full(2, x))
    np.testing.assert_allclose(np.array(got)[:, 1], want, rtol=1e-4)


def test_integer_functions_work_under_jit_and_vmap():
    def counts(x):
        n = int(x)
        parts = math.gcd(n, 12), math.lcm(n, 4), math.isqrt(n), math.factorial(n), math.comb(n, 3)
        return jnp.array([*parts, pow(n, 5, 7), pow(n, -1, 13), n.bit_length(), round(n, -1), 2**n])

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        got = jax.jit(jax.vmap(autojit(counts)))(jnp.arange(1, 10))
    assert_same(got, jnp.stack([*map(counts, jnp.arange(1, 10))]))


def test_a_derivative_passes_through_math_in_a_loop_inside_the_call():
    def energy(xs):
        total = 0.0
        for x in xs:
            if x > 1:
                total += math.sqrt(x - 1) + math.tan(x / 4)
        return xs[0] * 0 + total

    want = jnp.where(XS > 1, 0.5 / jnp.sqrt(XS - 1) + 0.25 / jnp.cos(XS / 4) ** 2, 0)
    assert_same(autojit(lambda xs: jax.grad(energy)(xs))(XS), want)
    assert_same(jax.grad(autojit(energy))(XS), want)


# Refusals


def test_a_derivative_through_the_host_is_refused_unless_item_has_stopped_it():
    with refused("needs-a-value") as caught:
        jax.grad(autojit(lambda x: x * cmath.exp(x).real))(f32(1))
    assert "cmath.exp" in str(caught.value)
    assert_same(jax.grad(autojit(lambda x: x * cmath.exp(x.item()).real))(f32(1)), f32(math.e))


@pytest.mark.parametrize(
    "fn",
    [lambda x: float(x).hex(), lambda x: int(x).to_bytes(4), lambda x: math.log(float(x) + 1e-320)],
    ids=["hex", "to_bytes", "subnormal"],
)
def test_what_the_device_cannot_hold_is_refused(fn):
    with refused("needs-a-value"):
        autojit(fn)(f32(0))


def test_a_backend_without_float64_refuses_floats_and_takes_ints():
    with mock.patch.object(jax, "default_backend", lambda: "tpu"):
        assert autojit(lambda n: int(n) + 1)(i32(1)) == 2
        with refused("needs-a-value") as caught:
            autojit(lambda n: int(n) / 3)(i32(1))
    assert "tpu" in str(caught.value)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="`math.sumprod` is new in Python 3.12")
def test_sumprod_of_arrays_is_an_array_and_of_floats_is_exact():
    exactly(lambda xs: math.sumprod(xs.tolist(), xs[::-1].tolist()), [XS])
    check(lambda xs: math.sumprod(xs, xs), [XS])
