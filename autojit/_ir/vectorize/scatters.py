"""Write the parts of an array that many iterations write, as one block or in one scatter."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir import casts, costs, slicing
from autojit._ir.jaxprs import Env
from autojit._ir.traits import is_inexact
from autojit._ir.vectorize import reducers
from autojit._ir.vectorize.affine import Chunk
from autojit._ir.vectorize.reducers import Reducer, mask, stacked, terms
from autojit._ir.vectorize.updates import Chain, Update

_SCATTER: dict[str, Callable[..., Any]] = {
    "set": lax.scatter, "add": lax.scatter_add, "sub": lax.scatter_sub, "max": lax.scatter_max,
    "min": lax.scatter_min,
}  # fmt: skip


def are_independent(chain: Chain, dtype: np.dtype[Any], length: int) -> bool:
    """Whether each update can be made for all iterations before the next update is made for any."""
    if not all(update.target for update in chain):
        return False
    if any(guard.test.aval.shape for update in chain for guard in update.guards):
        return False
    if reducers.commutes(chain, dtype):
        return True
    windows = [update.target and update.target.window for update in chain]
    return all(
        mine and theirs and mine.misses(theirs, range(1, length), length)
        for at, mine in enumerate(windows)
        for theirs in windows[at:]
    )


class Writes(Reducer):
    """Updates of parts of an array, made for all iterations at once."""

    def __init__(self, carry: int, chain: Chain, aval: jax.core.ShapedArray) -> None:
        self.carries, self.chain = [carry], chain
        self.inputs = [atom for update in chain for atom in update.atoms]
        ties = any(update.operation in ("max", "min") for update in chain)
        self.same_derivatives = not (ties and is_inexact(aval.dtype))

    def apply(self, chunk: Chunk, rows: Env, carry: Sequence[Any]) -> list[Any]:
        array = carry[self.carries[0]]
        for update in self.chain:
            window = update.target and update.target.window
            whole = window and (window.tiles or window.is_still)
            array = (_as_block if whole else _as_scatter)(chunk, rows, update, array)
        return [array]


def _as_block(chunk: Chunk, rows: Env, update: Update, array: jax.Array) -> Any:
    """`array` after one update in all iterations, written as one block.

    That is the form that one iteration has, so a loop around this one can do the same.
    """
    assert update.target and update.target.window
    window, operation, shape = update.target.window, update.operation, update.value.aval.shape
    corner = chunk.corner(window)
    may_clamp = window.may_clamp or (window.has_base and bool(update.guards))  # where one fails

    def old(shape: Sequence[int]) -> Any:
        return slicing.window(array, corner, shape, may_clamp)

    if operation == "set":
        block = chunk.block(stacked(chunk, rows, update.value), window)
        if update.guards:
            made = chunk.block(mask(chunk, rows, update.guards, shape), window)
            block = lax.select(made, block, old(block.shape))
    elif window.tiles:
        block = chunk.block(terms(chunk, rows, update, shape), window)
    else:
        block = reducers.reduce(operation, terms(chunk, rows, update, shape)).reshape(window.sizes)
    clamps = update.target.eqn.primitive.name == "dynamic_update_slice"
    if clamps or not (None in window.starts or window.has_base):
        if operation != "set":
            block = reducers.COMBINE[operation](old(block.shape), block)
        return slicing.replace(array, corner, block, may_clamp)
    index = casts.dtype_of(int)
    starts = [lax.broadcast(casts.cast(start, index, False), (1,)) for start in corner]
    axes = tuple(range(array.ndim))
    numbers = lax.ScatterDimensionNumbers(axes, (), axes)
    return _SCATTER[operation](
        array, slicing.concatenate(starts), block, numbers, unique_indices=True, mode="drop"
    )


def _as_scatter(chunk: Chunk, rows: Env, update: Update, array: jax.Array) -> Any:
    assert update.target
    eqn, window = update.target.eqn, update.target.window
    values, axes = stacked(chunk, rows, update.value), tuple(range(array.ndim))
    if eqn.primitive.name == "dynamic_update_slice":
        assert window
        starts = [stacked(chunk, rows, start) for start in update.target.starts]
        room = jnp.asarray([n - size for n, size in zip(array.shape, window.sizes, strict=True)])
        indices = jnp.clip(jnp.stack(starts, 1).astype(room.dtype), 0, room[None])
        values = values.reshape(chunk.length, *window.sizes)
        numbers, mode = lax.ScatterDimensionNumbers(axes, (), axes), "drop"
    else:
        indices = stacked(chunk, rows, eqn.invars[1])
        numbers, mode = eqn.params["dimension_numbers"], eqn.params["mode"]
    if update.guards and update.operation == "set":  # Send those that are not made out of range.
        made = mask(chunk, rows, update.guards, indices.shape[1:])
        indices, mode = jnp.where(made, indices, costs.size(array)), "drop"
    elif update.guards:
        values = terms(chunk, rows, update, update.value.aval.shape).reshape(values.shape)
    numbers = numbers._replace(
        update_window_dims=tuple(axis + 1 for axis in numbers.update_window_dims),
        scatter_indices_batching_dims=tuple(a + 1 for a in numbers.scatter_indices_batching_dims),
    )
    return _SCATTER[update.operation](array, indices, values, numbers, mode=mode)
