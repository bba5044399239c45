"""Draws that pick or reorder the items of a list: the host draws indices, from the same stream."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from autojit._host.calls import schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._numpy import contents, mutators
from autojit._python.structures import containers
from autojit._trace.context import current
from autojit._values import protocol
from autojit._values.foreign import Foreign
from autojit._values.ndarrays import NDArray
from autojit._values.varying import VaryingNDArray


def _indices(generator: Any, name: str, size: int, /, *args: object, **kwargs: object) -> object:
    if name != "shuffle":
        return getattr(generator, name)(range(size), *args, **kwargs)
    order = list(range(size))
    generator.shuffle(order, *args, **kwargs)
    return order


def _order(generator: Any, size: int) -> np.ndarray:
    generator.shuffle(order := np.arange(size))
    return order


def _drawn(generator: Foreign, name: str, /, *args: Any, **kwargs: object) -> Any:
    items = args[0] if args else None
    if name == "shuffle" and type(items) is NDArray and len(args) == 1 and not kwargs:
        if items.view.shape[1:] and issubclass(generator.python_type(), random.Random):
            what = "`random.shuffle` swaps views of rows, and so loses some. Use NumPy's."
            current().refuse("numpy-in-place", what)
        contents.will_write(items, "array is read-only")
        request = Request(_order, (generator, len(items)), {}, Kind.DRAW, name, generator)
        return mutators.reorder(items, uses.needed(schedule.call(request)))
    if name == "shuffle" and type(items) is VaryingNDArray:
        items.needs_value()
    are_views = name.startswith("choice") and type(items) is NDArray and items.view.shape[1:]
    if not (type(items) is list or type(items) is tuple and name != "shuffle" or are_views):
        return uses.method(generator, name, *args, **kwargs)
    given = generator, name, protocol.length(items), *args[1:]
    found = uses.needed(schedule.call(Request(_indices, given, kwargs, Kind.DRAW, name, generator)))
    if name == "choice":
        return protocol.item(items, found)
    picked = [protocol.item(items, index) for index in protocol.iterate(found)]
    return containers.replace(items, picked) if name == "shuffle" else picked  # type: ignore[arg-type]


def by_indices(owner: Foreign, name: str) -> Callable[..., Any] | None:
    """What to call for a generator's method that only moves items about, or None for any other."""
    cls = owner.python_type()
    moves = name == "shuffle" and issubclass(cls, np.random.Generator | np.random.RandomState)
    moves |= issubclass(cls, random.Random) and name in ("choice", "choices", "sample", "shuffle")
    return functools.partial(_drawn, owner, name) if moves else None
