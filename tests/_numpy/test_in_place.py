"""NumPy programs that write in place: views, aliases, masks, errors, placement and derivatives."""

import functools
import operator
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
from behaviour import same_as_python
from oracle import assert_same, check, operations, refused, scenario

from autojit import AutojitWarning, autojit, explain


def grid(*shape, dtype=float):
    return np.random.default_rng(0).integers(1, 9, shape).astype(dtype)


@same_as_python()
def test_a_small_update_of_doubles_is_kept(jit):
    @jit
    def grow(a):
        for _ in range(100):
            a = a + 1e-9 * a
        return a

    return grow(np.ones(3)) - 1


@same_as_python(compiles=2)
def test_a_stencil_sweeps_the_callers_own_memory(jit):
    @jit
    def sweep(u):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4

    whole = grid(9, 18)
    sweep(whole[:, ::2]), sweep(whole.T)
    return whole


@pytest.mark.parametrize("steps", [6, 7])
def test_buffers_that_swap_names_stay_the_callers(steps):
    def body(jit):
        @jit
        def diffuse(old, new):
            for _ in range(steps):
                new[1:-1] = (old[2:] + old[:-2]) / 2
                old, new = new, old
            return old

        a, b = grid(8), np.zeros(8)
        last = diffuse(a, b)
        return a, b, last is a, last is b

    scenario(body)


@pytest.mark.parametrize(
    "parts", [lambda a: (a, a), lambda a: (a[1:], a[:-1]), lambda a: (a, a[::-1])]
)
def test_overlapping_arguments_see_each_others_writes(parts):
    def body(jit):
        @jit
        def add(x, y):
            for i in range(len(x)):
                x[i] += y[i]
            return x

        a, apart = grid(8), parts(grid(8))
        add(apart[0].copy(), apart[1].copy())
        return np.shares_memory(add(*parts(a)), a), a

    scenario(body)


@same_as_python()
def test_rows_that_a_loop_gives_are_views(jit):
    @jit
    def scale(x):
        table = np.eye(6) * x
        for k, row in enumerate(table):
            row += k
        return table, row

    table, row = scale(grid(6))
    row[0] = -1
    return table


@same_as_python()
def test_a_view_of_a_strided_argument_shares_its_memory(jit):
    a = grid(6, 6)
    jit(lambda x: np.einsum("ii->i", x))(a[::2, ::2])[:] = 0
    return a


@same_as_python(compiles=2)
def test_a_write_follows_the_array_that_a_traced_test_chose(jit):
    @jit
    def mark(a, b, x):
        (a if x > 0 else b)[1] = 5

    a, b = np.zeros(3), np.zeros(3)
    mark(a, b, jnp.float32(1)), mark(a[::-1], b, jnp.float32(-1))
    return a, b


@same_as_python()
def test_masks_index_arrays_and_out(jit):
    @jit
    def run(a, counts, at):
        a[a > 4] *= 2
        a[at] = a[::-1][: len(at)]
        np.add.at(counts, at, 1)
        np.minimum(a, 9, out=a)
        a[2:].sort()
        return a[a > 3].mean()

    a, counts = grid(8), np.zeros(8, np.uint8)
    return run(a, counts, np.array([1, 1, -2])), a, counts


@same_as_python()
def test_the_operator_module_writes_in_place(jit):
    a = grid(3, 2)
    jit(lambda a: functools.reduce(operator.iadd, [a[0], a[1], a[2]]))(a)
    return a


@same_as_python()
def test_a_numpy_integer_picks_from_a_list(jit):
    @jit
    def reward(rows, scores):
        rows[scores.argmax()] += 10
        return [rows[i] * 1 for i in np.argsort(scores)]

    rows = [np.full(2, float(k)) for k in range(3)]
    return reward(rows, np.array([5.0, 9, 1])), reward(rows, np.array([0.0, 1, 2])), rows


@same_as_python()
def test_tree_map_writes_and_keeps_the_dtype(jit):
    def descend(p, g):
        p -= 1e-9 * g

    @jit
    def step(params, grads):
        jax.tree.map(descend, params, grads)
        return jax.tree.map(np.negative, params)

    params = {"w": np.ones(2)}
    return step(params, {"w": np.ones(2)})["w"] + 1, params["w"] - 1


@same_as_python(compiles=2)
def test_what_a_transformation_only_passes_on_is_still_numpy(jit):
    def loss(w, times, batch):
        return (w * (times - times[0]) * (batch["t"] - times[0])).sum()

    times = 1.7e9 + np.arange(3.0)
    return [
        jit(lambda *args: transform(loss)(*args))(jnp.ones(3), times, {"t": times + 1})
        for transform in (jax.grad, functools.partial(jax.vmap, in_axes=(0, None, None)))
    ]


@same_as_python()
def test_libraries_pass_doubles_on(jit):
    import equinox as eqx
    import optax
    from flax import linen

    class Elapsed(linen.Module):
        def __call__(self, times):
            return jnp.sum(times - times[0])

    class Box(eqx.Module):
        x: np.ndarray

    @jit
    def run(box, t):
        moved = eqx.tree_at(lambda b: b.x, box, box.x + 1e-10)
        return Elapsed().apply({}, t), moved.x - 1, optax.losses.squared_error(t, t + 1)

    return run(Box(np.ones(1)), 1.7e9 + np.arange(3.0))


@same_as_python()
def test_a_host_function_sees_earlier_writes(jit):
    @jit
    def solve(a):
        a += np.eye(2)
        return scipy.linalg.solve(a, np.ones(2)), np.linalg.eig(a).eigenvalues.real

    return solve(np.ones((2, 2)))


def test_python_ints_past_a_dtype_are_compared_exactly():
    def run(a):
        return np.clip(a, -5, 300), np.searchsorted(a, 256), np.isin(a, 300), a < 256

    check(run, (np.array([0, 44, 200], np.uint8),))


def test_whole_logarithms_and_roots_are_exact():
    def run(k):
        found = np.log10(10.0**k), np.log2(np.exp2(k)), np.hypot(3 * k, 4 * k)
        return [np.floor(x).astype(int) for x in found]

    check(run, (whole := np.arange(16.0),))
    # NumPy's own cube root is exact on some processors, and a last bit off on others.
    np.testing.assert_array_equal(autojit(lambda k: np.cbrt(k**3))(whole), whole, strict=True)


def test_numpys_own_function_of_a_jax_array_has_numpys_type():
    check(lambda x: (np.argsort(x), np.sum(x), np.cumsum(np.sin(x))), (jnp.array([2.0, 0, 1]),))


def test_an_index_out_of_range_raises_and_writes_nothing():
    @autojit
    def count(counts, at):
        for i in range(len(at)):
            counts[at[i] + 1] += 1

    counts = np.zeros(6)
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 6"):
        count(counts, np.array([0, 1, 2, 3, 5, 0, 0]))
    assert not counts.any()


@same_as_python()
def test_a_read_only_array_is_not_written(jit):
    clear = jit(lambda a: a.fill(0))
    clear(np.ones(3))
    (a := np.ones(3)).flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        clear(a)
    return a


def test_errstate_is_honoured_or_refused():
    @autojit
    def invert(a):
        with np.errstate(all="raise"):
            return 1 / np.asarray(a)

    with pytest.raises(FloatingPointError):
        invert(np.zeros(2))
    with refused("needs-a-value"):
        invert(jnp.zeros(2))


def test_the_callers_array_is_not_written_under_vmap():
    a = np.zeros(3)
    with refused("numpy-in-place"):
        jax.vmap(autojit(lambda x: a.fill(x)))(jnp.ones(2))
    assert not a.any()


def sent(compiled, *args):
    return sum(aval.size for aval in jax.tree.leaves(compiled.trace(*args).jaxpr.in_avals))


def test_a_data_set_stays_on_the_host():
    def batch(data, k, w):
        return (data[8 * k : 8 * k + 8] @ w).sum() + data[np.array([k, 7])].sum() * w[0]

    data, w = grid(100_000, 4, dtype=np.float32), jnp.ones(4)
    compiled = check(batch, *[(data, k, w) for k in range(4)])
    assert compiled.cache_info().misses <= 2 and sent(compiled, data, 9, w) < 100


def test_a_replay_buffer_takes_one_row():
    def body(jit):
        @jit
        def add(buffer, row):
            buffer.rows[buffer.size % len(buffer.rows)] = row * 2
            buffer.size += 1

        buffer = types.SimpleNamespace(rows=np.zeros((50_000, 4)), size=0)
        for k in range(4):
            add(buffer, jnp.full(4, k))
        assert jit is not autojit or sent(add, buffer, jnp.full(4, 0)) < 100
        return buffer.rows[:5]

    scenario(body)


def smooth(x):
    y = np.array(x, float)
    for i in range(1, len(y)):
        y[i] = np.tanh(y[i - 1]) + 0.5 * y[i]
    return jnp.sum(y**2)


def smooth_in_jax(x):
    return jnp.sum(jax.lax.scan(lambda y, x: (jnp.tanh(y) + 0.5 * x,) * 2, x[0], x[1:])[1] ** 2)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.vmap])
def test_transformations_cross_writes_in_place(transform, inside):
    x = jnp.linspace(0, 1, 24).reshape((2, 12) if transform is jax.vmap else -1)
    compiled = autojit(lambda x: transform(smooth)(x)) if inside else transform(autojit(smooth))
    assert_same(compiled(x), transform(lambda x: smooth_in_jax(x) + x[0] ** 2)(x))


def test_a_loop_of_writes_does_not_grow_with_its_length():
    sizes = [operations(autojit(smooth), jnp.ones(n)) for n in (100, 1000)]
    assert sizes[0] == sizes[1]


def test_a_long_loop_on_python_floats_is_compiled():
    def orbit(x):
        for _ in range(200_000):
            x = 0.5 * x + 1 / (1 + x * x)
        return x

    compiled = check(orbit, (0.1,), (0.2,))
    assert [each.outcome for each in explain(compiled, 0.3).decisions] == ["roll"]


def test_a_call_whose_loops_all_stay_on_the_host_warns():
    def collatz(n):
        steps = 0
        while steps < 30_000:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return n

    with pytest.warns(AutojitWarning, match="No loop of this function is compiled"):
        check(collatz, (27,))


def test_an_argument_that_a_branch_leaves_alone_is_the_callers_own():
    @autojit
    def replace(a, x):
        if x > 0:
            a = np.zeros(3)
        return a

    a = np.ones(3)
    assert replace(a, jnp.float32(-1)) is a and not replace(a, jnp.float32(1)).any()


@same_as_python()
def test_an_array_and_its_copy_stay_two_in_a_library(jit):
    def loss(w, a, b):
        b[0] = 5
        return w * (a + b).sum()

    a = grid(3)
    return jit(lambda a: jax.grad(loss)(1.0, a, a.copy()))(a), a


@same_as_python()
def test_memory_with_gaps_is_written_through_a_reshape(jit):
    @jit
    def fill(a, x):
        a.reshape(-1)[1:4] = x
        return a.reshape(-1)

    whole = np.zeros((3, 4))
    fill(whole[:, ::2], jnp.float32(2))[-1] = 7
    return whole


@same_as_python()
def test_flat_copies_what_it_reads_and_repeats_what_it_writes(jit):
    @jit
    def run(a):
        first = a.flat[1:3]
        first[0] = 99
        a.T.flat[::2] = [1, 2]
        return first, sum(x for x in a.flat)

    a = grid(2, 3)
    return run(a), a


def test_a_real_part_takes_a_write_once_its_complex_array_is_done_with():
    def run(a):
        part = np.fft.ifft(np.fft.fft(a)).real
        part[0] = 0
        return part, np.trim_zeros(np.array([0.0, 1, 2, 0]))

    check(run, (grid(4),))


def test_out_sets_the_dtype_of_a_scan_and_where_hides_errors():
    def run(a, k):
        total, powers = np.zeros(3), np.zeros(3, int)
        return np.cumsum(a, out=total), np.power(2, k, out=powers, where=k >= 0)

    check(run, (np.array([1e8, 3, -1e8], np.float32), np.array([2, -1, 3])))


def _stale_part(a):
    part = (z := a + 1j).real
    z[0] = 9
    return part + 0


def _stale_mask(a):
    masked = np.ma.masked_array(a)
    a[0] = 9
    return float(masked.sum())


@pytest.mark.parametrize(
    "fn",
    [
        _stale_part,
        _stale_mask,
        lambda a: scipy.ndimage.uniform_filter1d(a, 3, output=a),
        lambda a: scipy.linalg.blas.daxpy(a * 2, a),
        lambda a: scipy.signal.detrend(a, overwrite_data=True),
    ],
)
def test_a_write_that_cannot_be_followed_is_refused(fn):
    with refused("numpy-in-place"):
        autojit(fn)(grid(4))


def test_a_part_of_the_callers_complex_array_stays_a_view_of_it():
    def run(jit):
        z, parts = np.ones(3, complex), jit(lambda z: (z.real, z.imag[1:], z.view(float)))
        for _ in range(2):
            real, imag, both = parts(z)
            real[0], imag[0], both[4] = real[0] + 7, imag[0] + 3, both[4] + 1
        return z, jax.jit(lambda x: x + parts(z)[0])(jnp.ones(3))

    scenario(run)


def test_a_part_of_a_new_complex_array_leaves_as_a_view_of_it():
    def doubled(z):
        z = z * 2
        return z, z.real

    def run(jit):
        z, real = jit(doubled)(np.ones(3, complex))
        real[0] = 9
        return z

    scenario(run)


def test_a_part_that_an_array_chose_leaves_only_as_a_copy():
    z, flag = np.arange(3) + 1j, jnp.ones(())
    check(lambda z, flag: (z.real if flag > 0 else z.imag).copy(), (z, flag), (z, -flag))
    with refused("numpy-in-place"):
        autojit(lambda z, flag: z.real if flag > 0 else z.imag)(z, flag)


def test_adding_a_constant_zero_drops_the_sign_of_a_zero():
    def signs(x):
        total = np.zeros(len(x))
        total += x
        return [np.signbit(y) for y in (x + 0.0, 0 + x, total, 0.0 - x, x - -0.0, x - 0, x[0] + 0)]

    check(signs, (np.array([-0.0, 0.0, -1.0]),))


def test_the_sign_of_an_imaginary_zero_picks_the_root():
    def roots(a, b):
        z = np.array([complex(a[i], -b[i]) for i in range(len(a))])
        return np.sqrt(z), np.log(z), np.sqrt(np.conj(z))

    check(roots, (np.full(8, -4.0), np.zeros(8)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_that_are_equal_cancel_exactly(dtype):
    def cancel(a, c, square):
        hits = 0
        for i in range(1, len(a)):
            hits += a[i] * c[i - 1] - c[i] * a[i - 1] == 0
        rows = a.reshape(-1, 3), c.reshape(-1, 3)
        return hits, a * a - c * c != 0, np.sqrt(square - a * a) == 0, np.cross(*rows).any()

    a = np.random.default_rng(0).random(300).astype(dtype)
    check(cancel, (a, a.copy(), a * a))


def test_parts_that_a_loop_collects_do_not_miss_its_writes():
    def turn(z):
        parts = []
        for _ in range(9):
            z *= 1j
            parts.append(z.real)
        return parts

    with refused("numpy-in-place"):
        autojit(turn)(np.arange(3) + 1j)


def test_float64_arithmetic_on_arrays_agrees_to_the_last_bit():
    def formulas(a, b, c):
        return a / b / c, 1 / np.sqrt(a), a**2 + b**2, c - a * b, a / (b / c), c + np.outer(a, b)

    args = np.random.default_rng(0).random((3, 200))
    for got, want in zip(autojit(formulas)(*args), formulas(*args), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_flat_iterator_is_an_operand():
    def packed(x):
        row = np.zeros(6)
        row[:4] = np.outer(x, x).flat
        return row, np.sum(row.flat)

    scenario(lambda jit: jit(packed)(np.array([1.0, 2.0])))
