"""Where NumPy converts a list's items one by one, and the device would first give all one dtype."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from autojit._host import callables, convert
from autojit._ir import wide
from autojit._numpy import contents
from autojit._objects import graph
from autojit._values import failures, leaf_types, numbers
from autojit._values.stacked import Column, Maybe, Run

_CONVERSIONS = np.array, np.asarray, np.asanyarray, np.ascontiguousarray  # Their second is a dtype.
_EXACT = 2**53  # A float holds every int up to this.


def _inside(value: object) -> Iterable[object]:
    if type(value) is Run:
        return [value.item]
    if type(value) is Maybe:
        return [value.entry]
    return value if type(value) is list or issubclass(type(value), tuple) else ()  # type: ignore[return-value]


def _asked_dtype(
    fn: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> np.dtype[np.generic] | None:
    given = kwargs.get("dtype", args[1] if args[1:] and fn in _CONVERSIONS else None)
    is_of_list = bool(args) and type(args[0]) in (list, tuple)
    return np.dtype(convert.whole(given)) if is_of_list and given is not None else None


def keeps_items_apart(fn: object, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether NumPy makes records, objects or text of a stacked list, and no array of numbers."""
    dtype = _asked_dtype(fn, args, kwargs)
    makes_records = callables.module_of(fn).endswith((".rec", ".records"))
    if not (makes_records or dtype is not None and dtype.kind not in "biufc"):
        return False
    return not {Run, Maybe}.isdisjoint(map(type, graph.walk(args[:1], _inside)))


def refuse_rounded_ints(fn: object, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """Refuse, as the program runs, an int that would become a float on its way to an integer."""
    if (dtype := _asked_dtype(fn, args, kwargs)) is None or dtype.kind not in "iu":
        return
    parts = [*filter(leaf_types.is_leaf, graph.walk(args[:1], _inside))]
    kinds = (getattr(leaf_types.type_of(part).aval, "dtype", dtype).kind for part in parts)
    if all(map(leaf_types.is_on_host, parts)) or "f" not in kinds:
        return
    for part in (part for part in parts if leaf_types.python_type(part) is int):
        limits = numbers.limits_of(part) if numbers.is_number(part) else None
        if limits and max(map(abs, limits)) <= _EXACT:
            continue
        data = leaf_types.on_device(part) if type(part) is Column else contents.staged(part)
        with wide.enabled():
            is_rounded = (abs(data.astype(np.int64)) > _EXACT).any()
        failures.overflow_if(is_rounded, "An int of more than 53 bits is listed with floats.")
