"""`jnp.array`, `jnp.stack` and the like, on a list whose items a loop has left stacked."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from autojit._flow import (
    containers,
    library,
)
from autojit._flow.known import known
from autojit._state import host, leaves, numbers, runs
from autojit._state.standins import Column, Run


def _stacked(items: Any) -> Any:
    """What `jnp.array(items)` holds, for a list with runs in it, or None if they are unlike."""
    run = containers.as_run(items)
    return None if run is None or run.mask is not None else _item_array(run.item, (run.length,))


def _item_array(item: Any, lead: tuple[int, ...]) -> Any:
    if type(item) is Column:
        return runs.on_device(item)
    if leaves.is_leaf(item):
        return jax.lax.broadcast(numbers.to_device(item), lead)
    if type(item) not in (list, tuple) or not item or any(map(runs.is_ragged, item)):
        return None
    parts = [
        _item_array(x.item, (*lead, x.length)) if type(x) is Run else _item_array(x, lead)
        for x in item
    ]
    if any(part is None for part in parts):
        return None
    axis = len(lead)
    return jnp.concatenate(
        [
            p if type(x) is Run else jnp.expand_dims(p, axis)
            for x, p in zip(item, parts, strict=True)
        ],
        axis,
    )


@known(jnp.array, jnp.asarray, jnp.stack, jnp.concatenate, jnp.vstack)
def _array(fn: Any, *args: Any, **kwargs: Any) -> Any:
    items: Any = args[0] if args else None
    if type(items) in (list, tuple) and (runs.has_runs(items) or any(map(runs.has_runs, items))):
        array = _stacked(items)
        axis = args[1] if len(args) > 1 else kwargs.get("axis", 0)
        if array is not None and fn in (jnp.array, jnp.asarray):
            strong = (
                array.astype(array.dtype)
                if len(args) == 1 and kwargs.get("dtype") is None
                else array
            )
            return library.call(fn, (strong, *args[1:]), kwargs)
        if array is not None and fn is jnp.stack and kwargs.keys() <= {"axis"}:
            return jnp.moveaxis(array, 0, host.pin(axis))
        if array is not None and fn is not jnp.stack:
            flat = fn is jnp.concatenate or array.ndim > 2
            return (
                library.call(jnp.concatenate, (array, *args[1:]), kwargs)
                if flat
                else array.reshape(len(array), -1)
            )
    return library.call(fn, args, kwargs)
