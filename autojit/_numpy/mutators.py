"""NumPy's functions that write to an argument: `out=`, `+=`, `ufunc.at`, `fill` and the like."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from autojit._host import callables, changes, library, replay
from autojit._numpy import casting, contents, operands, subscripts
from autojit._numpy.contents import Place
from autojit._trace.sentinels import UNBOUND
from autojit._values import protocol, varying
from autojit._values.ndarrays import NDArray, Staged

Apply = Callable[..., Any]  # `calls.apply`
_ARRAYS = NDArray, varying.VaryingNDArray
_SCATTERS = {np.add: "add", np.subtract: "subtract", np.maximum: "max", np.minimum: "min"}


def call(apply: Apply, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call that writes to an array, or NotImplemented if this one does not."""
    kwargs, outputs = dict(kwargs), args[fn.nin :] if type(fn) is np.ufunc else ()
    if outputs or kwargs.get("out") is not None:
        out = kwargs.pop("out", outputs)
        targets = out if type(out) is tuple else (out,)
        if len(targets) != 1 or type(targets[0]) not in _ARRAYS:
            return _left_to_numpy(targets)
        return into(apply, fn, args[: len(args) - len(outputs)], kwargs, targets[0])
    if fn is np.nan_to_num and kwargs.get("copy") is False and args and type(args[0]) in _ARRAYS:
        cleaned, sample = apply(fn, args, kwargs | {"copy": True}), contents.sample(args[0])
        if sample.dtype.kind in "fc":
            protocol.set_item(args[0], ..., cleaned)
        return args[0] if sample.ndim else cleaned
    if not (replay.is_mutator(fn) and args):
        return NotImplemented
    if type(args[0]) not in _ARRAYS or fn.__name__ in (
        "resize",
        "setflags",
        "setfield",
        "byteswap",
    ):
        return _left_to_numpy(args[:1])
    contents.will_write(args[0])
    if operands.place_of((args, kwargs)) > Place.CONSTANT and (own := _ON_DEVICE.get(fn.__name__)):
        with _types_only(args, kwargs):  # NumPy's errors for these types.
            _changed(fn, *operands.mapped(subscripts.harmless, (tuple(args), kwargs)))
        if own(apply, fn, *args, **kwargs) is not NotImplemented:
            return None
    changed = functools.update_wrapper(functools.partial(_as_call, fn), fn)
    return protocol.set_item(args[0], ..., apply(changed, args, kwargs))


@contextlib.contextmanager
def _types_only(*given: object) -> Iterator[None]:
    """Run NumPy on samples, of which one with a size that varies says nothing of shapes."""
    is_varying = any(map(varying.is_varying, operands.leaves(given)))
    with casting.quietly(), contextlib.suppress(*[ValueError, IndexError] * is_varying):
        yield


def _left_to_numpy(targets: Sequence[object]) -> Any:
    for target in targets:
        changes.will_change(target)
    return UNBOUND


def _changed(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> np.ndarray:
    """A copy of the first argument, as the function leaves it."""
    fn(array := np.array(args[0]), *args[1:], **kwargs)
    return array


def _as_call(fn: Any, /, *args: object, **kwargs: object) -> np.ndarray:
    return _changed(fn, args, kwargs)


def into(
    apply: Apply, fn: Any, args: Any, kwargs: dict[str, Any], out: Any, ufunc: Any = None
) -> Any:
    """`fn(*args, **kwargs, out=out)`. With a `ufunc`, `fn` is the operator that stands for that."""
    contents.will_write(out, "output array is read-only")
    own, options, like = (
        ufunc or fn,
        dict(kwargs),
        (contents.sample(out).shape, contents.sample(out).dtype),
    )
    whole, named = operands.mapped(subscripts.harmless, (tuple(args), kwargs))
    with _types_only(args, out):  # NumPy's errors, as for a result that `out` cannot hold.
        own(*whole, **named, out=np.empty(*like))
    where = options.get("where", True) if type(own) is np.ufunc else True
    options.pop("casting", None)
    if where is not True:
        fn, ufunc = functools.update_wrapper(functools.partial(_only_where, own), own), own
    result = apply(fn, args, options, ufunc)
    if type(own) is not np.ufunc and contents.sample(result).dtype != like[1]:
        # A reduction then works in the dtype of `out`.
        into_new = functools.update_wrapper(functools.partial(_into_new, fn, like), fn)
        result = apply(into_new, args, options)
    if where is not True:
        result = apply(np.astype, (apply(np.asarray, (result,), {}), like[1]), {})
        result = apply(np.where, (where, result, out), {})
    if type(result) not in _ARRAYS:  # An array, unlike a number, is cast with no check.
        result = apply(np.asarray, (result,), {})
    protocol.set_item(out, ..., result)
    return out


def _only_where(fn: np.ufunc, /, *args: object, **kwargs: Any) -> np.ndarray:
    """A ufunc's result, with zeros for the elements that its `where` leaves out."""
    return np.asarray(np.where(kwargs["where"], fn(*args, **kwargs, out=None), False))


def _into_new(fn: Any, like: tuple[Any, ...], /, *args: object, **kwargs: object) -> object:
    return fn(*args, **kwargs, out=np.empty(*like))


def _fill(_: Apply, __: object, array: NDArray, value: object) -> None:
    if varying.is_varying(array):
        return protocol.set_item(array, ..., value)
    dtype = array.buffer.dtype
    values = subscripts.assigned(value, dtype.type(), dtype)
    spread = contents.fitted(values.tracer, array.view.shape, dtype)
    contents.write(array, Staged(spread, values.is_known))


def _sort(apply: Apply, _: object, array: NDArray, *args: object, **kwargs: object) -> None:
    protocol.set_item(array, ..., apply(np.sort, (array, *args), kwargs))


def _copy_to(
    apply: Apply, _: object, dst: NDArray, src: object, casting: object = None, where: object = True
) -> None:
    dtype = contents.buffer_of(dst).dtype
    src = apply(np.asarray, (src, dtype), {})
    protocol.set_item(dst, ..., src if where is True else apply(np.where, (where, src, dst), {}))


def _fill_diagonal(_: Apply, __: object, a: NDArray, val: object, wrap: object = False) -> Any:
    if varying.is_varying(a):
        return NotImplemented
    shape, given = a.view.shape, np.shape(operands.mapped(contents.sample, val))
    if wrap is not False or len(shape) != 2 or given not in ((), (min(shape),)):
        return NotImplemented
    view = a.view._replace(shape=(min(shape),), strides=(sum(a.view.strides),))
    return protocol.set_item(a.seen_as(view), ..., val)


def _at(_: Apply, fn: Any, array: NDArray, key: object, values: object = None) -> Any:
    name, dtype = _SCATTERS.get(callables.owner_of(fn)), contents.buffer_of(array).dtype
    given: Any = operands.mapped(contents.sample, values)
    given = given if np.isscalar(given) or given is None else np.asarray(given)
    if not name or dtype.kind not in "iuf" or np.result_type(dtype, given) != dtype:
        return NotImplemented

    def update(old: jax.Array, key: Any, values: jax.Array) -> jax.Array:
        with casting.numpys_rules():
            return getattr(old.at[key], name)(values, mode="drop")  # type: ignore[no-any-return]

    return subscripts.update_at(array, key, values, update)


_ON_DEVICE: dict[str, Callable[..., Any]] = {
    "fill": _fill,
    "sort": _sort,
    "copyto": _copy_to,
    "fill_diagonal": _fill_diagonal,
    "at": _at,
}


def shuffle(draw: Callable[[Any], object], array: NDArray) -> None:
    """Shuffle an array with a generator of the trace's own, by shuffling its rows' indices."""
    contents.will_write(array, "array is read-only")
    order = np.arange(len(array))
    library.call(draw, (order,), {})
    reorder(array, order)


def reorder(array: NDArray, order: object) -> None:
    """Put the rows of an array in this order."""
    protocol.set_item(array, ..., protocol.item(array, order))
