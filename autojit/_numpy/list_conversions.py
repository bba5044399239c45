"""Lists that NumPy converts to a given dtype item by item, where the device casts a whole array.

The two agree while every item fits that dtype. For any other list, NumPy converts on the host.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from autojit._context import ownership
from autojit._host import replay
from autojit._host.calls import schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._numpy import casting, contents, operands
from autojit._numpy.contents import Place
from autojit._objects import constants, graph
from autojit._report.errors import refusal
from autojit._values import device, leaf_types, numbers, rooms
from autojit._values.stacked import Maybe, Run
from autojit._values.unions import Union

Dtype = np.dtype[np.generic]
Arguments = tuple[list[Any], dict[str, Any]]
_Given = dict[int | str, object]  # a call's arguments, by position or keyword
_EXACT = 2**53  # A float holds every int below this.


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
        if _is_stacked(items) or operands.place_of(operands.readied(items)) > Place.HOST:
            given[at] = converted(items, dtype)
    return _unpacked(given)


def _may_not_fit(item: object, dtype: Dtype) -> bool:
    """Whether an item is a scalar that NumPy may not take as a `dtype`. It casts any array."""
    cls = leaf_types.python_type(item)
    if cls is None or cls is np.ndarray or np.can_cast(cls, dtype):
        return False
    if numbers.is_number(item) and cls is int and dtype.kind in "iu":
        return not device.fits(numbers.bounds_of(item), dtype)
    return dtype.kind in "iu" or dtype.kind == "f" and cls is complex


def _as_array(items: object) -> jax.Array | None:
    if (rows := operands.of_ragged(items)) is None:
        rows = operands.readied(items)
    is_data = all(map(contents.is_array_like, operands.leaves(rows)))
    return operands.staged(rows) if is_data or operands.is_one_array(rows) else None


def _is_outside(array: jax.Array, dtype: Dtype) -> jax.Array:
    """Whether an element does not fit an integer dtype, or may be an int that a float rounded."""
    low, high = device.int_range(dtype)
    with casting.numpys_rules():
        if array.dtype.kind == "f":
            x = jax.lax.stop_gradient(array).astype(float)
            return ~((x > max(low - 1, -_EXACT)) & (x < min(high + 1, _EXACT))).all()
        least, most = device.int_range(array.dtype)
        return ((array < max(low, least)) | (array > min(high, most))).any()


def converted(items: object, dtype: Dtype) -> object:
    """A value that gives what `np.array(items, dtype)` does, if it is cast as an array is."""
    if not operands.is_sequence(items) or dtype.kind not in "iuf":
        return items
    ready = items if _is_stacked(items) else operands.readied(items)
    if not any(_may_not_fit(part, dtype) for part in graph.walk([ready], _inside)):
        return items
    if (array := _as_array(items)) is None or array.dtype.kind not in "iufc":
        return items
    if array.dtype.kind == "c" or rooms.has_overflowed(site := (ownership.site(), dtype)):
        return uses.needed(schedule.call(Request(np.array, (items, dtype), {}, Kind.PURE, "array")))
    what = f"A number in this list does not fit {dtype}, or has more than 53 bits."
    rooms.rule_out(_is_outside(array, dtype), site, refusal("limit", what, ownership.here()))
    if array.dtype.kind == "f" and array.ndim == 1:  # Only a list's floats may be indices.
        return contents.holding(casting.converted(array, dtype), is_known=False)
    return items
