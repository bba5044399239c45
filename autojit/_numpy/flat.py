"""`array.flat`: an array's elements in C's order, of which a read copies and a write repeats."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from autojit._host import changes
from autojit._numpy import calls, contents, list_conversions
from autojit._objects import adapters
from autojit._trace.context import current
from autojit._trace.parts import Drained
from autojit._values import protocol
from autojit._values.ndarrays import NDArray, Staged


@protocol.with_fields
class Flat(protocol.StandIn):
    """The stand-in for a flat iterator that has not been advanced."""

    array: NDArray | Staged

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.flatiter

    def __iter__(self) -> Iterator[Any]:
        changes.will_advance(self)
        return map(self.take, range(_length(self)))

    def take(self, index: object) -> Any:
        """The element at `index`, for a loop, after which no other can start."""
        current().objects.drained[id(self)] = Drained(self)
        return _item(self, index)


adapters.ADAPTERS[Flat] = adapters.Fields("array")
protocol.iterate.of(Flat)(iter)
protocol.python_type.of(Flat)(lambda _: np.flatiter)


@protocol.length.of(Flat)
def _length(flat: Flat) -> int:
    return int(contents.sample(flat.array).size)


@protocol.item.of(Flat)
def _item(flat: Flat, key: object) -> Any:
    found = protocol.item(calls.apply(np.reshape, (flat.array, -1), {}), key)
    return calls.apply(np.copy, (found,), {}) if found.__class__ is np.ndarray else found


@protocol.set_item.of(Flat)
def _set_item(flat: Flat, key: object, value: object) -> None:
    row = calls.apply(np.reshape, (flat.array, -1), {})
    shape = np.shape(contents.sample(protocol.item(row, key)))
    value = list_conversions.converted(value, contents.sample(row).dtype)
    if value.__class__ in (np.ndarray, list, tuple):
        if not calls.apply(np.size, (value,), {}):
            return
        value = calls.apply(np.resize, (value, shape), {})
    protocol.set_item(row, key, value)
    if type(flat.array) is NDArray and row.buffer is not flat.array.buffer:
        protocol.set_item(
            flat.array, ..., calls.apply(np.reshape, (row, flat.array.view.shape), {})
        )
