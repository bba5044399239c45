"""Lists that NumPy converts to a given dtype item by item, checking each as it would no array."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autojit._context import tapes
from autojit._host import library, replay
from autojit._ir import scopes
from autojit._numpy import casting, contents, lowering, operands
from autojit._numpy.contents import Place
from autojit._objects import constants, graph
from autojit._values import failures, leaf_types, varying
from autojit._values.ndarrays import NDArray
from autojit._values.stacked import Maybe, Run
from autojit._values.unions import Union

Dtype = np.dtype[np.generic]
Arguments = tuple[list[Any], dict[str, Any]]
_Given = dict[int | str, object]  # a call's arguments, by position or keyword


class _Probe(list[int]):
    """Stands for a list in a trial call, and notes the dtype that NumPy asks of it."""

    dtype: Dtype | None = None

    def __array__(self, dtype: Dtype | None = None, copy: object = None) -> np.ndarray:
        self.dtype = self.dtype or dtype
        return np.zeros(1, dtype or int)


def _inside(value: Any) -> Iterable[object]:
    if type(value) is Run:
        return [value.item]
    if type(value) is Maybe:
        return [value.entry]
    if type(value) is Union:
        return value.options.values()
    return value if operands.is_sequence(value) else ()


def _is_stacked(value: object) -> bool:
    return not {Run, Maybe}.isdisjoint(map(type, graph.walk([value], _inside)))


def _is_the_hosts(items: object) -> bool:
    return not _is_stacked(items) and operands.place_of(operands.readied(items)) <= Place.HOST


def _sample(value: object) -> object:
    """An argument in a trial call. Zero stands for anything that is no data, such as a function."""
    if operands.is_sequence(value):
        return [0] if _is_stacked(value) else operands.mapped(_sample, operands.readied(value))
    is_plain = constants.is_constant(value) and (isinstance(value, type) or not callable(value))
    return contents.sample(value) if is_plain or contents.is_array_like(value) else 0


def _asked_dtype(fn: Callable[..., object], given: _Given, at: int | str) -> Dtype | None:
    """The dtype to which a call converts the list `given[at]`, if it sets one."""
    probe = _Probe([0])
    args, kwargs = _unpacked({key: probe if key == at else _sample(given[key]) for key in given})
    with contextlib.suppress(Exception), casting.quietly():
        if replay.is_mutator(fn):
            args[0] = args[0].copy()
        made = fn(*args, **kwargs)
        if isinstance(made, np.ndarray) and made.dtype.kind not in "biufc":
            probe.dtype = made.dtype  # For text, NumPy asks for none, since it has no length yet.
    return probe.dtype


def _unpacked(given: _Given) -> Arguments:
    args = [value for key, value in given.items() if type(key) is int]
    return args, {key: value for key, value in given.items() if type(key) is str}


def for_call(
    fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Arguments | None:
    """A call's arguments with its lists `converted`, or None if one becomes objects or text."""
    given: _Given = dict([*enumerate(args), *kwargs.items()])
    for at, items in given.items():
        if not operands.is_sequence(items) or constants.is_constant(items):
            continue
        if (dtype := _asked_dtype(fn, given, at)) is None:
            continue
        if dtype.kind not in "biufc" and _is_stacked(items):
            return None
        if not _is_the_hosts(items):
            given[at] = converted(items, dtype)
    return _unpacked(given)


def _scalar_class(item: Any) -> type | None:
    """The class of scalar that NumPy takes an item for, if any. It merely casts an array."""
    cls = leaf_types.python_type(item)
    if cls is None and leaf_types.is_leaf(item):
        aval, _, depth = leaf_types.type_of(item)
        is_scalar = aval.ndim == depth and isinstance(aval.dtype, np.dtype)
        return type(np.zeros((), aval.dtype).item()) if is_scalar else None
    return None if cls is np.ndarray else cls


@dataclasses.dataclass
class _Conversion:
    dtype: np.dtype[Any]

    def _convert(self, number: object) -> object:
        return np.array([number], self.dtype)

    def check(self, item: object, array: jax.Array, there: jax.Array | None) -> None:
        if (cls := _scalar_class(item)) is complex:
            error = tapes.outcome(self._convert, (1j,), {}).error
            assert error
            return failures.fail_if(True if there is None else there.any(), error)
        lowering.warn_of_cast(array, self.dtype)
        if cls is not None:
            if there is not None:
                rows = lax.broadcast_in_dim(there, array.shape, [0])
                array = scopes.select(rows, array, lax.full_like(array, 0))
            casting.check_range(item, array, self.dtype, self._convert, cls)


def _is_cast_alike(parts: Iterable[object], dtype: Dtype) -> bool:
    """Whether a list with these parts may be made an array first, and be cast to `dtype` then."""
    parts = [x for x in parts if type(x) is NDArray or leaf_types.is_leaf(x)]
    if dtype.kind == "f":
        return complex not in map(_scalar_class, parts)
    kinds = {
        getattr(x.buffer if type(x) is NDArray else leaf_types.type_of(x).aval, "dtype", dtype)
        for x in parts
    }
    fits = all(np.can_cast(kind, dtype) for kind in kinds)
    return fits or len(kinds) == 1 and not any(map(_scalar_class, parts))


def converted(items: object, dtype: Dtype) -> object:
    """A value that gives what `np.array(items, dtype)` does, if it is cast as an array is."""
    if not operands.is_sequence(items) or dtype.kind not in "iuf":
        return items
    ready = items if _is_stacked(items) else operands.readied(items)
    if _is_cast_alike(graph.walk([ready], _inside), dtype):
        return items
    if _is_the_hosts(ready):
        return library.call(np.array, (ready, dtype), {})
    if (array := operands.as_array(ready, _Conversion(dtype))) is None:
        return items
    is_sure = not varying.is_varying(array) or array.ndim == 1
    return array if is_sure else operands.unless_empty(array, lambda: array, list)
