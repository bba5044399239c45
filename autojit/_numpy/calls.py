"""Decide where a call of a NumPy function runs: now, on the host, or on the device.

A call on constants runs now. One with a row in the tables runs on the device, unless it only moves
the host's data about or has no array of the caller's. Any other is the host's: before the program
if that has its arguments, and else inside it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autojit._context import ownership, tapes
from autojit._host import callables, library, policy, replay
from autojit._host.calls import print_and_log, schedule, settings, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._numpy import (
    casting,
    contents,
    functions,
    list_conversions,
    lowering,
    mutators,
    operands,
    varying_calls,
)
from autojit._numpy.contents import Place
from autojit._numpy.rows import Row, Unsupported
from autojit._numpy.sharing import Trial
from autojit._objects import constants
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.notes import FIXED_DATA, ON_HOST
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, ndarrays, overloads, protocol, varying
from autojit._values.foreign import Held
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.unions import Union

# Their results depend on the types of their arguments alone.
_OF_TYPES = {
    np.zeros_like, np.ones_like, np.shape, np.ndim, np.size, np.result_type,
    np.iscomplexobj, np.isrealobj, np.can_cast, np.triu_indices_from, np.tril_indices_from,
    np.diag_indices_from,
}  # fmt: skip
_CLOCKS = {"now", "today"}  # what a `datetime64` is made from


def _is_pure(fn: Any) -> bool:
    """Whether `fn` is a function of NumPy's or SciPy's that only works on its arguments."""
    owner, module = callables.owner_of(fn), callables.module_of(fn)
    if type(fn) is np.ufunc or type(owner) is np.ufunc:
        return type(fn) is not np.ufunc or "O" not in fn.types[0] or len(fn.types) > 1
    if isinstance(fn, type):
        return issubclass(fn, np.generic)
    is_function = owner is None and constants.is_constant(fn) and hasattr(fn, "__name__")
    if hasattr(fn, "__objclass__"):
        module = fn.__objclass__.__module__
    is_own = ownership.package(module) == "numpy" and not isinstance(fn, np.vectorize)
    return is_function and is_own and policy.of_function(fn, module) is Kind.TRUSTED


def _is_data(value: object) -> bool:
    if contents.is_array_like(value) or type(value) in (Host, np.ndarray, Union):
        return not (type(value) is np.ndarray and value.dtype == object)
    if type(value) is Held:
        return value.array is not None
    return constants.is_constant(value) and not (callable(value) and not isinstance(value, type))


def _needs_real_data(fn: Any, values: tuple[object, ...]) -> bool:
    """Whether the host is to hand data to a function of the user's, or make a polynomial of it."""
    cls = fn if (owner := callables.owner_of(fn)) is None else owner
    is_polynomial = isinstance(cls, type) and constants.is_polynomial(cls)
    has_code = any(map(callables.is_rewritten, operands.leaves(values))) and _is_pure(fn)
    if not (is_polynomial or has_code or type(fn) is np.vectorize):
        return False
    data = [x for x in operands.leaves(operands.readied(values)) if contents.is_array_like(x)]
    if (place := operands.place_of(data)) is Place.DEVICE:
        return True
    # Each use of a polynomial would be a host call too.
    return place is Place.HOST and not is_polynomial and _is_better_unpinned(data)


def _is_better_unpinned(data: Sequence[object]) -> bool:
    """Whether a call on what the host knows is to be made at each call, and not built in."""
    trace = current()
    if trace.scope.snapshots or trace.scope.nested or FIXED_DATA in trace.notes.needs:
        return False
    digest = hash(tuple(np.asarray(contents.sample(x)).tobytes() for x in data))
    is_steady = trace.notes.numbers.setdefault(f"data {hash(ownership.site())}", digest) == digest
    if is_steady or not trace.is_eager():
        return False
    trace.flow.forgone.add(FIXED_DATA)
    return True


def _is_listed(value: object) -> bool:
    """Whether an argument is a deque or a `range` with traced ends, which NumPy takes as a list."""
    is_range = getattr(type(value), "stands_for", None) is range
    return type(value) is collections.deque or is_range and type(protocol.length(value)) is Number


def call(fn: Any, args: Sequence[object], kwargs: dict[str, Any]) -> Any:
    """What stands for the result of a function of NumPy's, or UNBOUND for any other code."""
    owner = callables.owner_of(fn)
    if isinstance(owner, constants.GENERATORS) and fn.__name__ == "shuffle" and len(args) == 1:
        return mutators.shuffle(fn, args[0]) if type(args[0]) is NDArray and not kwargs else UNBOUND
    if host.is_numpy(owner):
        fn, args = getattr(type(owner), fn.__name__), (owner, *args)
    if _needs_real_data(fn, (*args, *kwargs.values())):
        name = callables.name_of(fn) or type(fn).__name__
        return uses.needed(schedule.call(Request(fn, args, kwargs, Kind.UNTRACEABLE, name)))
    if not _is_pure(fn) or operands.has_dict(args):
        return UNBOUND
    args = [protocol.as_list(x) if _is_listed(x) else x for x in args]
    if (converted := list_conversions.for_call(fn, args, kwargs)) is None:
        return _by_callback(fn, args, kwargs)
    args, kwargs = converted
    if args and (rows := operands.of_ragged(args[0])) is not None:
        return _of_ragged(fn, rows, args[1:], kwargs)
    args, kwargs = operands.readied((tuple(args), kwargs))
    values = operands.leaves((args, kwargs))
    if not all(map(_is_data, values)):
        return UNBOUND
    if (union := next((x for x in values if type(x) is Union), None)) is not None:
        return _for_each(union, fn, args, kwargs)
    if args and varying.is_jax(args[0]) and _defers(fn, args, kwargs):
        return library.call(fn, args, kwargs, package="jax")
    keeps_jax = any(x is object for x in values) and any(map(varying.is_jax, values))
    if keeps_jax or (args and is_array(args[0]) and _gives_jax(fn, args, kwargs)):
        return _by_callback(fn, args, kwargs)
    if (written := mutators.call(apply, fn, args, kwargs)) is not NotImplemented:
        return written
    return apply(fn, args, kwargs)


overloads.PACKAGES["numpy"] = call


def _of_ragged(fn: Any, rows: Any, rest: Sequence[object], kwargs: dict[str, Any]) -> Any:
    """A call with a list of traced length, whose items are the rows of an array."""

    def usual() -> Any:
        if fn is np.stack and not (rest or kwargs) or fn is np.vstack and rows.ndim == 2:
            return rows
        if fn in (np.concatenate, np.vstack) and not (rest or kwargs) and rows.ndim > 1:
            return apply(np.array, (apply(np.reshape, (rows, (-1, *rows.shape[2:])), {}),), {})
        return call(fn, (rows, *rest), kwargs)

    if operands.is_like_none(rows) and "stack" not in callables.name_of(fn):
        return usual()
    empty = functools.partial(call, fn, ([], *rest), kwargs)
    others = operands.leaves((tuple(rest), kwargs))
    return operands.unless_empty(rows, usual, empty, all(map(constants.is_constant, others)))


def _for_each(union: Union, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call with a value of several types in one of its lists."""
    if any(type(arg) in (list, tuple) and operands.is_one_array(arg) for arg in args[:1]):
        return call(fn, (ndarrays.owning(Staged(operands.staged(args[0]))), *args[1:]), kwargs)
    is_item = args and type(args[0]) in (list, tuple) and any(x is union for x in args[0])
    if is_item and all(type(operands.of_host(x)) is NDArray for x in union.options.values()):
        # NumPy copies a list's items anyway, and the copies merge, so the cases do not multiply.
        copy = protocol.each_option(lambda x: apply(np.array, (x,), {}), union)
        if type(copy) is NDArray:
            return call(fn, (operands.replaced(args[0], union, copy), *args[1:]), kwargs)

    def with_option(option: object) -> object:
        args_, kwargs_ = operands.replaced((args, kwargs), union, option)
        return library.call(fn, args_, kwargs_, package="numpy")

    return protocol.each_option(with_option, union)


def _defers(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether NumPy leaves this call to a method of its first argument, as `np.sum` does."""
    if type(fn) is np.ufunc or isinstance(fn, type) or fn in _OF_TYPES:
        return False
    rest, named = operands.mapped(contents.sample, (tuple(args[1:]), kwargs))
    kinds = list[bool]()

    def attempt(array: jax.Array) -> list[object]:
        kinds.extend(map(is_array, parts := jax.tree.leaves(fn(array, *rest, **named))))
        return [*filter(is_array, parts)]

    with contextlib.suppress(Exception), casting.quietly():  # Some methods fail only as they lower.
        jax.jit(attempt).lower(
            jax.ShapeDtypeStruct(getattr(args[0], "room", None) or args[0].shape, args[0].dtype)
        )
        return any(kinds)
    return False


def _gives_jax(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether NumPy makes JAX's array of one, in a way that needs its data, as `np.choose` does."""
    if type(fn) is np.ufunc or isinstance(fn, type) or fn in _OF_TYPES or lowering.row_of(fn):
        return False
    rest, named = operands.mapped(contents.sample, (tuple(args[1:]), kwargs))
    with jax.core.eval_context(), casting.quietly():
        first = jax.device_put(contents.sample(args[0]))
        return any(map(is_array, jax.tree.leaves(tapes.outcome(fn, (first, *rest), named).value)))


def _as_numpy(value: Any) -> Any:
    """An argument as NumPy takes it, with an `NDArray` for every numeric array."""
    if type(value) is varying.VaryingArray:
        made = contents.holding(varying.symbolic(value), is_known=False)
        (made.padded if varying.is_varying(made) else made).writeable = False
        return made
    if is_array(value):
        array = ndarrays.dense(value) if is_tracer(value) else contents.adopted(np.asarray(value))
        return array.seen_as(array.view, writeable=False)
    return contents.as_array(operands.of_host(value))


def apply(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], ufunc: Any = None
) -> Any:
    """`fn(*args, **kwargs)`, for a function that changes nothing. It may stand for a `ufunc`."""
    originals = {id(x): (x, _as_numpy(x)) for x in operands.leaves((tuple(args), kwargs))}
    args, kwargs = operands.mapped(lambda x: originals[id(x)][1], (tuple(args), kwargs))
    values, ufunc = [new for _, new in originals.values()], fn if type(fn) is np.ufunc else ufunc
    if type(callables.owner_of(fn)) is np.ufunc and fn.__name__ == "outer" and len(args) == 2:
        first, second = (apply(np.asarray, (arg,), {}) for arg in args)
        first = protocol.item(first, (..., *[None] * contents.sample(second).ndim))
        return apply(fn.__self__, (first, second), kwargs)  # type: ignore[attr-defined]
    result = _placed(fn, args, kwargs, ufunc, values)
    # `np.asarray` gives a NumPy array itself.
    return next(
        (old for old, new in originals.values() if new is result and not varying.is_jax(old)),
        result,
    )


def _placed(fn: Any, args: Any, kwargs: dict[str, Any], ufunc: Any, values: list[Any]) -> Any:
    place, row = operands.place_of(values), lowering.row_of(ufunc or fn)
    row = row if row and row.covers(args, kwargs) else None
    if place > Place.CONSTANT and varying_calls.involves_varying_size(fn, args, kwargs):
        with contextlib.suppress(Unsupported):
            return varying_calls.call(fn, args, kwargs, ufunc, row)
        row = None
        for array in filter(varying.is_varying, values):
            operands.leave_to_host(array)
            if Number not in (type(end) for span in array.spans if span for end in span):
                array.needs_value()  # Fixing the size is better than a callback.
    has_arrays = NDArray in map(type, values)
    if place is Place.CONSTANT:
        trial = Trial(fn, args, kwargs, by_data=row is None)
        if settings.is_unsure():
            for each in settings.warnings_of(trial.run):
                print_and_log.warn(str(each.message), each.category)
        else:
            trial.run()
        if type(trial.result) is str:
            settings.guard_printing()
        if not _CLOCKS.isdisjoint(x for x in values if type(x) is str):
            return uses.needed(schedule.call(Request(fn, args, kwargs, Kind.CLOCK, "datetime64")))
        views = trial.views() if has_arrays else None
        return trial.linked(protocol.adopted(trial.result, values)) if views is None else views
    is_of_types = fn in _OF_TYPES and args and not any(map(varying.is_varying, values))
    if is_of_types and operands.place_of((args[1:], kwargs)) is Place.CONSTANT:
        (trial := Trial(fn, args, kwargs)).run()
        return contents.adopted(trial.result)
    if row and (place > Place.HOST or has_arrays):
        with contextlib.suppress(Unsupported):
            args, kwargs = (args, kwargs) if ufunc else lowering.with_constants(row, args, kwargs)
            return _by_row(row, fn, args, kwargs, ufunc)
    return _on_host(fn, args, kwargs)


def _by_row(row: Row, fn: Any, args: Any, kwargs: dict[str, Any], ufunc: Any) -> Any:
    if row.lower is None and args and type(args[0]) is not NDArray:
        if hasattr(fn, "__objclass__"):
            raise Unsupported
        args = apply(np.asarray, args[:1], {}), *args[1:]
    values = operands.leaves((args, kwargs))
    place = operands.place_of(values)
    is_hosts = all(contents.place_of(x) is Place.CONSTANT for x in values if type(x) is NDArray)
    stays = place <= Place.HOST and (is_hosts or row.only_moves or ON_HOST in current().notes.needs)
    if stays and ufunc:
        raise Unsupported
    (trial := Trial(fn, args, kwargs)).run_for_types()
    if not ufunc and (views := trial.views()) is not None:
        return views
    like, first = trial.result, args[0] if args else None
    if row.lower is functions.copied and type(first) is NDArray and type(like) is np.ndarray:
        if (like.shape, like.dtype) == (first.view.shape, first.buffer.dtype):
            return contents.copied(first, like)
    if stays or row.lower is None or not all(map(contents.is_array_like, jax.tree.leaves(like))):
        raise Unsupported
    if ufunc:
        return lowering.of_ufunc(row, ufunc, args, kwargs, like)
    return trial.linked(lowering.of_function(row, fn, args, kwargs, like))


def _on_host(fn: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Have NumPy itself make the call, at each call of the program."""
    values, trial = operands.leaves((args, kwargs)), Trial(fn, args, kwargs, by_data=True)
    places = {*map(contents.place_of, values)}
    if not {NDArray, varying.VaryingNDArray}.isdisjoint(map(type, values)):
        try:
            trial.run_for_types()
        except Exception:  # The real call will raise it too, or not.
            trial.has_failed = True
    if Place.DEVICE not in places and Place.INDEXED not in places:
        for value in values:
            operands.leave_to_host(value)
    if trial.gives_subclass and trial.shares_memory:
        what = f"This {type(trial.result).__name__} is a view of an array. Ask for `copy=True`."
        current().refuse("numpy-in-place", what)
    # No expression holds an array of another class, and one that raises fixes its operands.
    is_expression = not (trial.gives_subclass or trial.has_raised and Place.INDEXED not in places)
    is_expression = is_expression and places.isdisjoint((Place.KNOWN, Place.DEVICE))
    if is_expression and not settings.warns_too_soon(lambda: Trial(fn, args, kwargs).run()):
        args, kwargs = operands.mapped(contents.on_host, (args, kwargs))
        fn = settings.for_line(is_unhandled=False)(fn)
        return trial.linked(protocol.adopted(replay.call(fn, args, kwargs), values))
    if not trial.shares_memory:  # The host is then sent no more than the views.
        args, kwargs = operands.mapped(contents.compact, (args, kwargs))
    return trial.linked(trial.in_its_layout(_by_callback(fn, args, kwargs)))


def _by_callback(fn: Any, args: Sequence[object], kwargs: dict[str, Any]) -> Any:
    """The result of a pure function that the host calls as the program runs."""
    return uses.needed(schedule.call(Request(fn, args, kwargs, Kind.PURE, callables.name_of(fn))))
