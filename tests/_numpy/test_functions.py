"""Every function that runs on the device, against NumPy itself, over dtypes and edge values."""

import itertools
import operator
import warnings

import jax
import numpy as np
import pytest
import scipy.special
from oracle import refused

from autojit import autojit
from autojit._ir import jaxprs
from autojit._numpy import functions, ufuncs

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 0.1, 7.25, 100.0, 1e10, np.inf, -np.inf, np.nan]
EVERY = "? i1 u1 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()
TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-11}


def edges(code):
    dtype = np.dtype(code)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        small = [n for n in (0, 1, -1, 2, -2, 3, 7, -7, 64, 100) if n >= info.min]
        return np.array([*small, info.min, info.max, info.max - 1], dtype)
    if dtype.kind == "c":
        return np.array([0, 1, -1, 1j, 0.5 - 2j, -3 + 0.25j, 7 + 7j, np.nan], dtype)
    with np.errstate(over="ignore"):
        return np.array([False, True] if dtype.kind == "b" else FLOATS, dtype)


def assert_agrees(got, want, at):
    """Equal in type and dtype, and element by element to rounding."""
    assert type(got) is type(want), at
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_agrees(*pair, at)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), at
    if want.dtype.kind not in "fc":
        return np.testing.assert_array_equal(got, want, at)
    tol = TOLERANCES[want.real.dtype.itemsize]
    np.testing.assert_allclose(got, want, tol, tol, err_msg=at)


def quiet(fn, *args):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return fn(*args)


def compare(calls, on_device=()):
    """Make all the calls that NumPy accepts in one program. Each is a function and its arrays."""
    cases = []
    for fn, args in calls:
        try:
            cases.append((fn, args, quiet(fn, *args)))
        except (TypeError, ValueError, OverflowError):
            continue

    def every(flag, fns, arguments):
        # After a traced test, the host no longer knows the arrays.
        own = [[x if flag else x[::-1].copy() for x in args] for args in arguments]
        return [fn(*args) for fn, args in zip(fns, own)]

    compiled = autojit(lambda *args: every(*args), loops=False)
    compiled.clear_cache()
    given = jax.numpy.bool_(True), [case[0] for case in cases], [case[1] for case in cases]
    for got, (fn, args, want) in zip(quiet(compiled, *given), cases, strict=True):
        assert_agrees(got, want, f"{fn} of {[x.dtype.name for x in args]}: {args}")
    assert cases
    return compiled, given


def has_callback(compiled, given):
    eqns = jaxprs.every_eqn(quiet(compiled.trace, *given).jaxpr.eqns)
    return any(eqn.primitive.name == "io_callback" for eqn in eqns)


def grids(fn, codes):
    for code in codes:
        values = edges(code)
        if fn is np.matmul:
            values = np.resize(values[np.isfinite(values)][:8], (3, 3))
            yield fn, (values, values.T.copy())
        elif fn.nin == 1:
            yield fn, (values,)
        else:
            other = values[values >= 0] if fn is np.power and values.dtype.kind == "i" else values
            yield fn, tuple(x.ravel() for x in np.meshgrid(values, other))


UFUNCS = [*ufuncs._TABLE, *(getattr(scipy.special, name) for name in ufuncs._SPECIAL)]


@pytest.mark.parametrize("first", range(4))
def test_each_ufunc_agrees_on_doubles_and_longs(first):
    compare(call for fn in UFUNCS[first::4] for call in grids(fn, ["i8", "f8"]))


@pytest.mark.long
@pytest.mark.parametrize("code", [code for code in EVERY if code[1:] != "8" or code[0] in "uc"])
def test_each_ufunc_agrees_on_the_other_dtypes(code):
    compare(call for fn in UFUNCS for call in grids(fn, [code]))


def test_ufuncs_on_doubles_need_no_callback():
    assert not has_callback(*compare(call for fn in UFUNCS[:30] for call in grids(fn, ["f8"])))


@pytest.mark.long
@pytest.mark.parametrize("fn", [operator.add, operator.truediv, operator.floordiv, operator.lt])
def test_operators_promote_as_numpy_does(fn):
    pairs = itertools.combinations("? u1 i4 i8 u8 f4 f8".split(), 2)
    mixed = [(fn, (edges(a)[:, None], edges(b)[None, :])) for a, b in pairs]
    numbers = [
        lambda x: fn(x, 3),
        lambda x: fn(2.5, x),
        lambda x: fn(x, -300),
        lambda x: fn(x, True),
    ]
    compare([*mixed, *((each, (edges(code),)) for each in numbers for code in EVERY[:10])])


def test_every_cast_agrees_where_numpy_defines_it():
    values = {code: edges(code) for code in EVERY}
    values |= {code: np.array([0, -0.0, 0.9, 1.5, 100.7, 127], code) for code in ("f2", "f4", "f8")}
    values |= {code: np.array([0, 1j, 2.5 - 1j], code) for code in ("c8", "c16")}

    def casts(x):
        return [x.astype(code) for code in EVERY]

    compare((casts, (x,)) for x in values.values())


# One use or more of each function. `m` is a matrix with three rows, and `v` one row.
USES = {
    "transpose": lambda m, v: (np.transpose(m) + 0, m.transpose(1, 0) * 1, m.T, m.mT),
    "permute_dims": lambda m, v: np.permute_dims(m, (1, 0)),
    "matrix_transpose": lambda m, v: np.matrix_transpose(m),
    "swapaxes": lambda m, v: (np.swapaxes(m, 0, 1), m.swapaxes(1, 0)),
    "moveaxis": lambda m, v: np.moveaxis(m[None], 0, -1),
    "rollaxis": lambda m, v: np.rollaxis(m, 1),
    "squeeze": lambda m, v: (np.squeeze(m[None]), m[:1].squeeze(0)),
    "expand_dims": lambda m, v: (np.expand_dims(m, 1), np.expand_dims(v[0], 0)),
    "flip": lambda m, v: np.flip(m) * 1,
    "fliplr": lambda m, v: np.fliplr(m) * 1,
    "flipud": lambda m, v: np.flipud(m) * 1,
    "rot90": lambda m, v: np.rot90(m) * 1,
    "broadcast_to": lambda m, v: np.broadcast_to(v, m.shape) * 1,
    "diagonal": lambda m, v: (np.diagonal(m, 1) * 1, m.diagonal() * 1),
    "split": lambda m, v: np.split(m, [1]),
    "array_split": lambda m, v: np.array_split(v, 3),
    "hsplit": lambda m, v: np.hsplit(m, 2),
    "vsplit": lambda m, v: np.vsplit(m, 3),
    "dsplit": lambda m, v: np.dsplit(m[None], 2),
    "unstack": lambda m, v: np.unstack(m),
    "sliding_window_view": lambda m, v: np.lib.stride_tricks.sliding_window_view(v, 2) * 1,
    "view": lambda m, v: (m.view(), v.view(np.uint8)),
    "atleast_1d": lambda m, v: np.atleast_1d(v[0]),
    "atleast_2d": lambda m, v: np.atleast_2d(v),
    "atleast_3d": lambda m, v: np.atleast_3d(m),
    "broadcast_arrays": lambda m, v: [x * 1 for x in np.broadcast_arrays(m, v)],
    "real": lambda m, v: (np.real(m), v.real, v[0].real),
    "imag": lambda m, v: (np.imag(m), v.imag),
    "reshape": lambda m, v: (
        np.reshape(m, (2, 6)),
        m.T.reshape(2, 3, 2),
        m.reshape(6, 2, order="F"),
    ),
    "ravel": lambda m, v: (np.ravel(m.T), m.ravel("F"), m[:, 1:].ravel(), m.T.ravel("K")),
    "interp": lambda m, v: (np.interp(m, np.sort(v), v), np.interp(v[0], [0, 1, 1], v[:3], -1, 5)),
    "digitize": lambda m, v: (np.digitize(m, np.sort(v)), np.digitize(v, [0, 1], right=True)),
    "trapezoid": lambda m, v: (np.trapezoid(m, v), np.trapezoid(m, dx=0.5, axis=0)),
    "gradient": lambda m, v: (np.gradient(m), np.gradient(m, 0.5, axis=1), np.gradient(v, 2)),
    "average": lambda m, v: (np.average(m, 1, [1, 2, 0, 4]), np.average(v, weights=v * 0 + 1)),
    "flatten": lambda m, v: m.T.flatten(),
    "array": lambda m, v: (np.array([v[0], 1, v[1]]), np.array([v, v], complex, ndmin=3)),
    "asarray": lambda m, v: np.asarray(m, np.complex128),
    "asanyarray": lambda m, v: np.asanyarray([v[0]]),
    "ascontiguousarray": lambda m, v: np.ascontiguousarray(m.T),
    "require": lambda m, v: np.require(m.T, float, "C"),
    "asfortranarray": lambda m, v: np.asfortranarray(m).ravel("K"),
    "astype": lambda m, v: (np.astype(m, complex), m.T.astype(bool), v[1].astype(complex)),
    "copy": lambda m, v: (np.copy(m.T), m[::2].copy(), v[0].copy()),
    "full": lambda m, v: np.full((2, 3), v[1]),
    "full_like": lambda m, v: np.full_like(m, v[1]),
    "linspace": lambda m, v: (np.linspace(v[2], 9, 5), np.linspace(0, v[2], 4, endpoint=False)),
    "concatenate": lambda m, v: (np.concatenate([m, v[None]]), np.concatenate([v, [1.5]])),
    "stack": lambda m, v: np.stack([v, m[0]], axis=-1),
    "hstack": lambda m, v: np.hstack([v, v[0], 2]),
    "vstack": lambda m, v: np.vstack([m, v]),
    "dstack": lambda m, v: np.dstack([m, m]),
    "column_stack": lambda m, v: np.column_stack([m.T, v]),
    "append": lambda m, v: (np.append(m, 2.5), np.append(m, [v], axis=0)),
    "meshgrid": lambda m, v: np.meshgrid(v, m[:, 0], indexing="ij"),
    "take": lambda m, v: (np.take(m, [5, -1]), m.take((v != 0) * 2, axis=1)),
    "take_along_axis": lambda m, v: np.take_along_axis(m, (m != 0) - 1, 1),
    "roll": lambda m, v: (np.roll(m, 5), np.roll(m, (1, -1), (0, 1)), np.roll(v, (v != 0).sum())),
    "tile": lambda m, v: np.tile(v, (2, 2)),
    "repeat": lambda m, v: (np.repeat(m, 2, 0), v.repeat([1, 0, 2, 1])),
    "pad": lambda m, v: [np.pad(m, (1, 2), mode) for mode in ("constant", "wrap", "reflect")],
    "diag": lambda m, v: (np.diag(v, 1), np.diag(m)),
    "tril": lambda m, v: np.tril(m, 1),
    "triu": lambda m, v: np.triu(m),
    "where": lambda m, v: (np.where(m, v, 1), np.where(m == 1, 0.5, 2)),
    "clip": lambda m, v: (np.clip(m, 0, v), m.clip(max=2.5), np.clip(v, None, 1)),
    "round": lambda m, v: (np.round(m), m.round(1), np.round(m, -1), round(v[2], 1)),
    "around": lambda m, v: np.around(m, 2),
    "nan_to_num": lambda m, v: (np.nan_to_num(m), np.nan_to_num(m, nan=1, posinf=2, neginf=3)),
    "isclose": lambda m, v: np.isclose(m, v, atol=1),
    "allclose": lambda m, v: (np.allclose(m, m), np.allclose(m, m, equal_nan=True)),
    "array_equal": lambda m, v: (np.array_equal(m, m), np.array_equal(m, v)),
    "isin": lambda m, v: np.isin(m, v),
    "isposinf": lambda m, v: np.isposinf(m),
    "isneginf": lambda m, v: np.isneginf(m),
    "angle": lambda m, v: np.angle(m),
    "sinc": lambda m, v: np.sinc(v),
    "polyval": lambda m, v: np.polyval(v, v),
    "unravel_index": lambda m, v: np.unravel_index((m != 0).sum(), (4, 4)),
    "any": lambda m, v: (np.any(m), m.any(0), v[0].any()),
    "all": lambda m, v: (np.all(m), m.all(axis=1, keepdims=True)),
    "diff": lambda m, v: (np.diff(m), np.diff(m, 2, 0)),
    "trace": lambda m, v: (np.trace(m), m.trace(1)),
    "searchsorted": lambda m, v: [np.searchsorted(np.sort(v), m, x) for x in ("left", "right")],
    "argsort": lambda m, v: (np.argsort(m, kind="stable"), m.argsort(0), np.argsort(np.tile(v, 9))),
    "tensordot": lambda m, v: np.tensordot(m, v, 1),
    "cross": lambda m, v: np.cross(m[:, :3], v[:3]),
    "einsum": lambda m, v: (np.einsum("ij,j", m, v), np.einsum("ij->ji", m), np.einsum("i->", v)),
    "conj": lambda m, v: (m.conj(), m.conjugate()),
    "reduce": lambda m, v: [fn.reduce(m) for fn in functions._REDUCTIONS],
    "accumulate": lambda m, v: [fn.accumulate(m, -1) for fn in [*functions._REDUCTIONS][:4]],
    "outer": lambda m, v: (np.outer(m, v), np.add.outer(m, v), np.maximum.outer(v, 2)),
    "norm": lambda m, v: [np.linalg.norm(m, o, a) for o in (None, 1, np.inf) for a in (None, 1)],
    "matrix_power": lambda m, v: np.linalg.matrix_power(m[:, :3], 3),
    "solve": lambda m, v: np.linalg.solve(_regular(m), v[:3]),
    "svd": lambda m, v: (np.linalg.svd(_regular(m)), np.linalg.svd(_regular(m), compute_uv=False)),
}


def _regular(m):
    part = np.tanh(np.nan_to_num(m[:, :3]) / 7)
    return part @ part.conj().T + np.diag([2, 3, 5]).astype(part.dtype)


def _reducing(fn):
    return lambda m, v: (fn(m), fn(m, 0), fn(m, axis=-1, keepdims=True), fn(m[1:], None))


def _scanning(fn):
    return lambda m, v: (fn(m), fn(m, axis=0), fn(v))


def _of_two(fn):
    return lambda m, v: (fn(v, m[1]), fn(m[2], v))


def _of_matrix(fn):
    return lambda m, v: fn(_regular(m))


def _of_signal(fn):
    return lambda m, v: fn(np.tanh(np.nan_to_num(m) / 7))


for _make, _home, _names in [
    (_reducing, np, "sum prod nansum nanprod mean nanmean std var nanstd nanvar max min amax amin"),
    (_reducing, np, "ptp nanmax nanmin count_nonzero argmax argmin median"),
    (_scanning, np, "cumsum cumprod sort"),
    (_of_two, np, "dot inner vdot kron convolve correlate"),
    (_of_matrix, np.linalg, "inv cholesky det slogdet qr eigh eigvalsh"),
    (_of_signal, np.fft, "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    (_of_signal, np.fft, "fftshift ifftshift"),
]:
    USES |= {name: _make(getattr(_home, name)) for name in _names.split()}


def test_each_row_of_the_table_has_a_use():
    names = {fn.__name__ for fn in functions.TABLE if not isinstance(fn, type)}
    assert names - {"conjugate"} <= USES.keys()


def uses(code, names):
    values = edges(code)
    plain = np.resize(values[np.isfinite(values) & (abs(values) < 101)], 12)
    matrices = [np.roll(plain, 1).reshape(3, 4), np.resize(values[::-1], (3, 4))]
    row = np.resize(plain[2:], 4)
    return [(USES[name], (m, row)) for name in names for m in matrices]


@pytest.mark.parametrize("first", range(4))
def test_each_function_agrees_on_doubles(first):
    compare(uses("f8", [*USES][first::4]))


@pytest.mark.long
@pytest.mark.parametrize("code", ["?", "u1", "i8", "f4", "c16"])
def test_each_function_agrees_on_the_other_dtypes(code):
    compare(uses(code, USES))


def test_recording_warnings_that_the_device_does_not_give_is_refused():
    def count(x):
        with warnings.catch_warnings(record=True, action="always") as given:
            np.log(x)
        return len(given)

    with refused("needs-a-value"):
        autojit(count)(jax.numpy.zeros(2))
