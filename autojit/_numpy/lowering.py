"""Work out one call of a NumPy function on the device, by its row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context.ownership import here
from autojit._host.calls import print_and_log
from autojit._ir.arithmetic import scalars
from autojit._numpy import casting, contents, functions, linalg, numerics, operands, rows, ufuncs
from autojit._numpy.contents import Place
from autojit._numpy.rows import Cast, Outcome, Row, Unsupported
from autojit._report.errors import refusal
from autojit._values import device, failures, host, numbers, varying

__all__ = ["linalg", "numerics"]  # Importing them adds their rows.


def row_of(fn: object) -> Row | None:
    """The row of a function or of an unbound method, if it has one."""
    if type(fn) is np.ufunc:
        return ufuncs.row_of(fn)
    if issubclass(getattr(fn, "__objclass__", object), np.generic):
        fn = getattr(np.ndarray, fn.__name__, None)  # type: ignore[attr-defined]
    return functions.TABLE.get(fn)


def _is_weak(value: object) -> bool:
    return numbers.kind_of_number(value) in (int, float, complex)


def _dtype_of(value: object) -> Any:
    return np.asarray(operands.mapped(contents.sample, value)).dtype


def _cast(value: Any, dtype: np.dtype[Any], use: Callable[[Any], object]) -> Any:
    """Data in this dtype. `use` does to a Python number what the function would."""
    if _dtype_of(value).kind not in "biufc" and not numbers.is_number(value):
        raise Unsupported
    if type(value) in host.NUMBERS or issubclass(type(value), np.generic):
        with casting.quietly():
            return np.asarray(value).astype(dtype)[()]
    array = operands.staged(value)
    if not array.ndim and type(contents.sample(value)) is not np.ndarray:
        casting.check_range(value, array, dtype, use)
    warn_of_cast(array, dtype)
    return casting.converted(array, dtype)


def warn_of_cast(array: jax.Array, dtype: np.dtype[Any]) -> None:
    """Warn as NumPy does where a cast drops an imaginary part."""
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        what = "Casting complex values to real discards the imaginary part"
        print_and_log.warn(what, np.exceptions.ComplexWarning)


def _loop_dtypes(fn: np.ufunc, args: Sequence[Any], dtype: object) -> Sequence[np.dtype[Any]]:
    given = [x.__class__ if _is_weak(x) and len(args) > 1 else _dtype_of(x) for x in args]
    fixed = {} if dtype is None else {"signature": (None,) * fn.nin + (np.dtype(dtype),) * fn.nout}  # type: ignore[call-overload]
    dtypes = fn.resolve_dtypes((*given, *[None] * fn.nout), **fixed)[: fn.nin]  # type: ignore[arg-type]
    ints = [x for x, kind in zip(args, given, strict=True) if kind is int]
    if fn in ufuncs.COMPARISONS and ints and dtypes[0].kind in "biu":
        bounds = [numbers.bounds_of(x) or device.int_range(np.int64) for x in ints]
        fitting = (each for each in (dtypes[0], np.dtype(int)) if each.kind in "iu")
        fitting = (each for each in fitting if all(device.fits(b, each) for b in bounds))
        found = next((each for each in fitting if np.can_cast(dtypes[0], each)), None)
        dtypes = [found or np.dtype(object)] * 2  # type: ignore[assignment]
    return dtypes


def of_ufunc(row: Row, fn: np.ufunc, args: Sequence[Any], kwargs: dict[str, Any], like: Any) -> Any:
    """The result of a ufunc, or of the operator that stands for it."""
    where = (kwargs := dict(kwargs)).pop("where", True)
    if kwargs.keys() - {"dtype"} or len(args) != fn.nin:
        raise Unsupported
    dtypes = _loop_dtypes(fn, args, kwargs.get("dtype"))
    if len({*dtypes}) > 1 or dtypes[0].kind not in row.kinds:
        raise Unsupported
    samples = [operands.mapped(contents.sample, arg) for arg in args]

    def use(at: int, number: object) -> object:
        others = (np.zeros((), _dtype_of(x)) if np.ndim(x) else x for x in samples)
        return fn(*(number if place == at else x for place, x in enumerate(others)), **kwargs)

    data = [_cast(x, dtypes[0], functools.partial(use, at)) for at, x in enumerate(args)]
    if where is not True:  # What it leaves out must neither raise nor warn.
        mask = operands.staged(where)
        with casting.numpys_rules():
            data = [jnp.where(mask, x, np.ones((), x.dtype)) for x in data]
    if not fn.signature and len({x.shape for x in data} - {()}) > 1:
        with casting.numpys_rules():
            data = [*jnp.broadcast_arrays(*data)]
    for at, arg in enumerate(
        args if fn in (np.add, np.subtract) and dtypes[0].kind in "fc" else ()
    ):
        if operands.place_of(arg) is contents.Place.CONSTANT and not np.any(samples[at]):
            with casting.numpys_rules():  # XLA would drop the zero, and keep the sign of `-0.0`.
                data[at] = scalars.disguised(*jnp.broadcast_arrays(data[at], data[1 - at]))
    return _result(row, data, {}, like, (args, where))


def with_constants(row: Row, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The arguments with a real value for each that is no data. Raises if one has none."""
    if row.lower is None:
        data = operands.leaves(args[:1])
    else:
        data = operands.leaves(
            [x for name, x in row.bound(args, kwargs).items() if rows.is_data(name)]
        )
    kept = [*map(id, data)]

    def fixed(value: Any) -> object:
        if id(value) in kept:
            kept.remove(id(value))
            return value
        operands.leave_to_host(value)
        if contents.place_of(value) in (Place.KNOWN, Place.DEVICE):
            raise Unsupported
        return contents.pinned(value)

    return operands.mapped(fixed, (tuple(args), kwargs))


def of_function(row: Row, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], like: Any) -> Any:
    """The result of a function whose constants are real."""
    bound = row.bound(args, kwargs)
    many = {
        k: v for k, v in bound.items() if (k[-1] == "+" or k[0] == "*") and type(v) in (list, tuple)
    }
    cast = [
        x for k, v in bound.items() if k[-1] != "?" and rows.is_data(k) for x in many.get(k, [v])
    ]
    given = [contents.sample(x) if _is_weak(x) else _dtype_of(x) for x in cast if x is not None]
    dtype = row.cast.dtype(given, like) if given or many else np.dtype(object)
    ints = [numbers.bounds_of(x) or device.int_range(np.int64) for x in cast if x.__class__ is int]
    if dtype.kind in "iu" and not row.only_moves and not all(device.fits(x, dtype) for x in ints):
        if row.cast is not Cast.COMMON or not np.can_cast(dtype, int):
            raise Unsupported  # NumPy compares with such a number exactly.
        dtype = np.dtype(int)
    if dtype.kind not in row.kinds or dtype == np.float16 and not row.only_moves:
        raise Unsupported

    def use(value: object, number: object) -> object:
        places = {*map(id, operands.leaves(value))}
        sampled = lambda x: number if id(x) in places else contents.sample(x)  # noqa: E731
        args_, kwargs_ = operands.mapped(sampled, (tuple(args), kwargs))
        return fn(*args_, **kwargs_)

    def staged(value: object, own: bool = False) -> Any:
        if value is None:
            return None
        array = _cast(value, _dtype_of(value) if own else dtype, functools.partial(use, value))
        return contents.staged(array)

    data: list[Any] = []
    for name, value in ((k, v) for k, v in bound.items() if rows.is_data(k)):
        take = functools.partial(staged, own=name[-1] == "?")
        found = [*map(take, value)] if name in many else take(value)
        data += found if name[0] == "*" else [found]
    constants = {k: v for k, v in bound.items() if not (rows.is_data(k) or k[0] == "-")}
    return _result(row, data, constants, like, (args, kwargs))


def _may_warn(data: Sequence[Any], result: jax.Array) -> jax.Array:
    """Whether a result has a NaN or an infinity that its operands do not account for."""
    is_nan, is_infinite = jnp.isnan(result), jnp.isinf(result)
    for operand in map(jnp.asarray, jax.tree.leaves(data)):
        axes = () if operand.shape == result.shape else None
        is_nan &= ~jnp.isnan(operand).any(axes)
        is_infinite &= jnp.isfinite(operand).all(axes)
    return is_nan | is_infinite


def _result(row: Row, data: Sequence[Any], constants: dict[str, Any], like: Any, given: Any) -> Any:
    outcome, (samples, tree) = Outcome(like), jax.tree.flatten(like)
    is_known = contents.computes(*operands.leaves(given))
    assert row.lower
    try:
        with casting.numpys_rules():
            arrays = [*map(jnp.asarray, jax.tree.leaves(row.lower(outcome, *data, **constants)))]
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise Unsupported from error  # NumPy has accepted these arguments, and JAX does not.
    is_fixed = not any(map(varying.is_varying, operands.leaves(given)))
    if (
        is_fixed
        and [x.shape for x in arrays] != [*map(np.shape, samples)]
        or [x.ndim for x in arrays] != [*map(np.ndim, samples)]
    ):
        raise Unsupported
    if not row.only_moves and contents.warnings_are_errors():
        what = "NumPy may warn of what this line has made, and its warnings are errors here."
        with casting.numpys_rules():
            tests = [_may_warn(data, array) for array in arrays if array.dtype.kind in "fc"]
            for test in (*tests, *(warning() for warning in outcome.warnings)):
                outcome.fail_if(test, refusal("warning-as-error", what, here()))
    for test, failure in outcome.errors:
        failures.fail_if(test, failure)
    arrays = [casting.converted(x, np.result_type(s)) for x, s in zip(arrays, samples, strict=True)]
    return jax.tree.unflatten(
        tree, map(contents.from_device, arrays, samples, [is_known] * len(arrays))
    )
