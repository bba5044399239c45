"""NumPy's functions where an argument or the result has a size that varies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import InconclusiveDimensionOperation

from autojit._context import ownership
from autojit._host import callables
from autojit._ir.padding import dims
from autojit._numpy import casting, contents, distinct, lowering, operands
from autojit._numpy.contents import Place
from autojit._numpy.rows import Row, Unsupported
from autojit._numpy.sharing import Trial
from autojit._trace.context import current
from autojit._trace.notes import EXACT_SIZES, ON_HOST
from autojit._values import buckets, questions, sizes, varying
from autojit._values.ndarrays import NDArray
from autojit._values.varying import VaryingNDArray

# These give views or fill a shape. The function of each name in `jax.numpy` does as NumPy's.
_SHAPING = {
    "reshape", "ravel", "flatten", "squeeze", "expand_dims", "transpose", "permute_dims",
    "swapaxes", "moveaxis", "matrix_transpose", "flip", "fliplr", "flipud", "broadcast_to",
    "diagonal", "atleast_1d", "atleast_2d", "zeros_like", "ones_like", "full_like",
}  # fmt: skip
_CREATING = np.zeros, np.ones, np.full, np.arange, np.eye, np.identity
_FINDING = np.nonzero, np.ndarray.nonzero, np.where, np.flatnonzero, np.argwhere, np.unique


def involves_varying_size(fn: object, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call has a size that varies, or gives one."""
    values = operands.leaves((tuple(args), kwargs))
    if VaryingNDArray in map(type, values):
        return True
    if any(fn is each for each in _CREATING):
        shape = args if fn is np.arange else args[:1] or kwargs.get("shape")
        return any(map(sizes.may_vary, operands.leaves(shape)))
    if any(fn is each for each in _FINDING) and args and type(args[0]) is NDArray:
        is_search = fn is not np.where or len(args) == 1
        return bool(is_search and args[0].view.shape) and _keeps_changing(fn, args[0])
    return False


def _keeps_changing(fn: Any, array: NDArray) -> bool:
    """Whether the size of what a search finds varies. On the host it is exact at first."""
    trace, place = current(), contents.place_of(array)
    if place is not Place.HOST or not trace.notes.needs.isdisjoint({ON_HOST, EXACT_SIZES}):
        return place > Place.HOST
    found = len(jax.tree.leaves(fn(contents.sample(array)))[0])
    return buckets.keeps_changing(ownership.site(), found)


def call(fn: Any, args: Sequence[Any], kwargs: dict[str, Any], ufunc: Any, row: Row | None) -> Any:
    """What stands for the result. Raises `Unsupported` if the device cannot work it out."""
    if (fn is np.shape or fn is np.size) and args and varying.is_varying(args[0]):
        shape = args[0].dims
        return (
            args[0].counts
            if fn is np.shape
            else sizes.count_of(
                math.prod(shape)
                if len(args) + len(kwargs) == 1
                else shape[[*args, *kwargs.values()][1]]
            )
        )
    trial = _tried(fn, args, kwargs, contents.SAMPLE_LENGTH)
    other = _tried(fn, args, kwargs, 2 * contents.SAMPLE_LENGTH)
    if (same := trial.argument()) is not None and callables.name_of(fn) != "squeeze":
        return same
    if not all(map(contents.is_array_like, jax.tree.leaves(trial.result))) or fn is np.ndim:
        if fn in (np.ndim, np.result_type, np.iscomplexobj, np.isrealobj):
            return trial.result
        raise Unsupported
    work = functools.partial(_worked_out, fn, args, kwargs, ufunc, row, trial.result)
    given = [x for x in operands.leaves((args, kwargs)) if type(x) is VaryingNDArray]
    result = checked(callables.name_of(ufunc or fn), work, given, _probe(fn, args, kwargs))
    if not any(fn is each for each in _FINDING):
        for made, *likes in zip(
            *map(jax.tree.leaves, (result, trial.result, other.result)), strict=True
        ):
            for dim, *lengths in zip(varying.shape_of(made), *map(np.shape, likes), strict=True):
                if not dims.varies(dim) and lengths[0] != lengths[1] and not _is_unified(given):
                    raise Unsupported  # A row has taken the sample's length for the true one.
    return trial.linked(result)


def _is_unified(given: Sequence[VaryingNDArray]) -> bool:
    return bool(given) and not any(dims.varies(dim) for each in given for dim in each.dims)


def checked(
    name: str, work: Callable[[], Any], given: Sequence[Any], probe: questions.Probe | None = None
) -> Any:
    """The result of `work` on symbolic sizes, with all that it assumes of them checked."""
    operation = questions.Operation(name)
    while True:
        try:
            with operation.running():
                result = work()
        except (Unsupported, TypeError, ValueError, InconclusiveDimensionOperation) as error:
            if error is current().faults.genuine:
                raise
            if not operation.may_retry():
                raise Unsupported from error
        else:
            shapes = [
                *map(varying.shape_of, filter(contents.is_array_like, jax.tree.leaves(result)))
            ]
            operation.settle([dim for x in given for dim in varying.shape_of(x)], shapes, probe)
            return result


def _sample(length: Callable[[Any], int], value: Any) -> Any:
    if sizes.may_vary(value) and not varying.is_varying(value):
        return length(value)
    if type(value) is not VaryingNDArray:
        return contents.sample(value)
    pairs = zip(value.spans, value.room, strict=True)
    return contents.blank(
        [length(span.count) if span else n for span, n in pairs], value.padded.buffer.dtype
    )


def _tried(fn: Any, args: Any, kwargs: dict[str, Any], length: int) -> Trial:
    has_sizes = any(fn is each for each in _CREATING) or callables.name_of(fn) in _SHAPING

    def sample(value: Any) -> Any:
        return (
            _sample(lambda _: length, value)
            if has_sizes or varying.is_varying(value)
            else contents.sample(value)
        )

    try:
        (trial := Trial(fn, args, kwargs, sample)).run_for_types()
    except (ValueError, IndexError, ArithmeticError) as error:  # The true data may not raise it.
        raise Unsupported from error
    return trial


def _probe(fn: Any, args: Any, kwargs: dict[str, Any]) -> questions.Probe:
    def probe(symbol: Callable[[str], int]) -> list[tuple[int, ...]]:
        def sample(value: Any) -> Any:
            if not varying.is_varying(value) and not any(fn is each for each in _CREATING):
                return contents.sample(value)
            return _sample(lambda count: dims.at(sizes.dim_of(count), symbol), value)

        args_, kwargs_ = operands.mapped(sample, (tuple(args), kwargs))
        with casting.quietly():
            return [*map(np.shape, jax.tree.leaves(fn(*args_, **kwargs_)))]

    return probe


def _worked_out(
    fn: Any, args: Any, kwargs: dict[str, Any], ufunc: Any, row: Row | None, like: Any
) -> Any:
    name = callables.name_of(fn)
    if any(fn is each for each in _FINDING) and (fn is not np.where or len(args) == 1):
        arrays = _found(fn, args, kwargs)
    elif not ufunc and (name in _SHAPING or any(fn is each for each in _CREATING)):
        arrays = [_by_namesake(fn, args, kwargs, like)]
    elif row is None or row.lower is None:
        raise Unsupported
    elif ufunc:
        return lowering.of_ufunc(row, ufunc, args, kwargs, like)
    else:
        args, kwargs = lowering.with_constants(row, args, kwargs)
        return lowering.of_function(row, fn, args, kwargs, like)
    likes, tree = jax.tree.flatten(like)
    is_known = operands.place_of((args, kwargs)) <= Place.KNOWN
    current().flow.forgone |= {ON_HOST} if is_known else set()
    pairs = zip(arrays, likes, strict=True)
    made = [contents.from_device(casting.converted(x, s.dtype), s, is_known) for x, s in pairs]
    return jax.tree.unflatten(tree, made)


def _by_namesake(fn: Any, args: Any, kwargs: dict[str, Any], like: Any) -> Any:
    name = callables.name_of(fn)
    orders = {x for x in (*args[1:], kwargs.get("order")) if type(x) is str}
    if orders & {*"KkAa"} and not name.endswith("_like") and len(varying.shape_of(args[0])) > 1:
        args[0].needs_value()  # Its layout in memory need not be NumPy's.
    if (
        "order" in kwargs
        or "shape" in kwargs
        and name.endswith("_like")
        or str in map(type, args[1:])
    ):
        raise Unsupported
    if fn is np.arange and (
        like.dtype.kind not in "iuf" or any(not sizes.is_integer(x) for x in args[:3])
    ):
        raise Unsupported
    fills = name.startswith("full") and [*args[1:2], kwargs.get("fill_value")][0]

    def given(value: Any) -> Any:
        if (
            value.__class__ is np.ndarray
            or value is fills
            and contents.place_of(value) > Place.CONSTANT
        ):
            return contents.staged(value)
        return (
            sizes.as_size(sizes.integer(value)) if sizes.may_vary(value) else contents.pinned(value)
        )

    (first, *rest), named = operands.mapped(given, (tuple(args), kwargs))
    with casting.numpys_rules():
        if hasattr(fn, "__objclass__"):
            return getattr(first, name)(*rest, **named)
        return getattr(jnp, name)(first, *rest, **named)


def _found(fn: Any, args: Any, kwargs: dict[str, Any]) -> list[jax.Array]:
    array = args[0]
    if fn is np.unique:
        given = dict(zip(distinct.UNIQUE_PARAMETERS, args, strict=False)) | kwargs
        if args[4:] or not given.keys() <= {*distinct.UNIQUE_PARAMETERS}:
            raise Unsupported
        if contents.sample(array).dtype.kind == "c":
            raise Unsupported
        wanted = [bool(contents.pinned(given.get(name))) for name in distinct.UNIQUE_PARAMETERS[1:]]
        return distinct.unique(contents.staged(array), wanted, casting.numpys_rules)
    if contents.sample(array).dtype != bool:
        array = casting.converted(contents.staged(array), np.dtype(bool))
    if fn is np.flatnonzero and len(varying.shape_of(array)) > 1:
        array = contents.staged(array).ravel()
    found = distinct.nonzero(array)
    return [jnp.stack(found, 1)] if fn is np.argwhere else found
