"""`array.flat`: an array's elements in C's order, of which a read copies and a write repeats."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from autojit._numpy import calls, contents
from autojit._objects import adapters
from autojit._values import protocol
from autojit._values.ndarrays import NDArray, Staged


@dataclasses.dataclass(eq=False)
class Flat(protocol.StandIn):
    """The stand-in for a flat iterator that has not been advanced."""

    array: NDArray | Staged

    def __iter__(self) -> Iterator[Any]:
        return (_item(self, at) for at in range(_length(self)))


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
    if value.__class__ in (np.ndarray, list, tuple):
        value = calls.apply(np.resize, (value, shape), {})
    protocol.set_item(row, key, value)
    if type(flat.array) is NDArray and row.buffer is not flat.array.buffer:
        protocol.set_item(
            flat.array, ..., calls.apply(np.reshape, (row, flat.array.view.shape), {})
        )
