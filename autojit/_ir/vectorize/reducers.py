"""Apply the updates of many iterations to a carry at once, where their order allows it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._ir import casts, jaxprs
from autojit._ir.jaxprs import Env
from autojit._ir.traits import is_inexact, is_ordered
from autojit._ir.vectorize.affine import Chunk
from autojit._ir.vectorize.predicates import Predicate
from autojit._ir.vectorize.updates import Chain, Update

COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "add": lax.add, "sub": lax.sub, "mul": lax.mul, "max": lax.max, "min": lax.min,
    "and": lax.bitwise_and, "or": lax.bitwise_or, "xor": lax.bitwise_xor,
}  # fmt: skip
_REDUCE: dict[str, Callable[[Any, Any], Any]] = {
    "add": lax.reduce_sum, "sub": lax.reduce_sum, "mul": lax.reduce_prod, "max": lax.reduce_max,
    "min": lax.reduce_min, "and": lax.reduce_and, "or": lax.reduce_or, "xor": lax.reduce_xor,
}  # fmt: skip


class Reducer:
    """Some carries, and how to bring them past a chunk of iterations."""

    carries: list[int]
    inputs: list[Any]  # what it needs from each iteration
    assumed: Env = {}  # carries of its own that its inputs may read, with the value to give them
    same_derivatives = True  # as those of the updates one by one

    def apply(self, chunk: Chunk, rows: Env, carry: Sequence[Any]) -> list[Any]:
        """The new values of `carries`. `rows` has each of `inputs`, stacked."""
        raise NotImplementedError


def stacked(chunk: Chunk, rows: Env, atom: Any, shape: Sequence[int] | None = None) -> Any:
    """An atom in each iteration, broadcast to `shape`."""
    if jaxprs.is_literal(atom):
        value = lax.broadcast(casts.conform(atom.val, atom.aval), (chunk.length,))
    else:
        value = rows[atom]
    if shape is None or value.shape[1:] == tuple(shape):
        return value
    return lax.broadcast_in_dim(value, (chunk.length, *shape), range(value.ndim))


def mask(chunk: Chunk, rows: Env, guards: Sequence[Predicate], shape: Sequence[int]) -> Any:
    """Where all the guards hold, or None if there are none."""
    tests = [(stacked(chunk, rows, test, shape), outcome) for test, outcome in guards]
    found = [test if outcome else lax.bitwise_not(test) for test, outcome in tests]
    return functools.reduce(lax.bitwise_and, found) if found else None


def identity(operation: str, dtype: np.dtype[Any]) -> np.ndarray:
    """The value that changes nothing as an operand of `operation`."""
    if operation not in ("max", "min"):
        return np.asarray({"mul": 1, "and": -1}.get(operation, -0.0)).astype(dtype)
    if dtype.kind in "iu":
        return np.asarray(getattr(np.iinfo(dtype), "min" if operation == "max" else "max"), dtype)
    return np.asarray(-np.inf if operation == "max" else np.inf, dtype)


def terms(chunk: Chunk, rows: Env, update: Update, shape: Sequence[int]) -> Any:
    """An update's value in each iteration, or one that changes nothing where it is not made."""
    values = stacked(chunk, rows, update.value, shape)
    if (made := mask(chunk, rows, update.guards, shape)) is None:
        return values
    return lax.select(made, values, lax.full_like(values, identity(update.operation, values.dtype)))


def reduce(operation: str, values: jax.Array) -> Any:
    """The values of all iterations, combined by `operation`."""
    result = _REDUCE[operation](values, (0,))
    if operation in ("max", "min") and is_inexact(values.dtype):  # JAX 0.10 can drop a NaN on CPU.
        return jnp.where(jnp.isnan(values).any(0), jnp.nan, result)
    return result


def commutes(chain: Chain, dtype: np.dtype[Any]) -> bool:
    """Whether the order of these updates changes the result by rounding at most."""
    names = {update.operation for update in chain}
    if "set" in names or (len(names) > 1 and names != {"add", "sub"}):
        return False
    if names & {"max", "min"}:
        return is_ordered(dtype)
    # In 16 bits, a sum in order stops growing after a few hundred terms.
    return not is_inexact(dtype) or dtype.itemsize >= 4


class Total(Reducer):
    """A sum, a product, a minimum or the like, of terms that may be conditional."""

    def __init__(self, carry: int, chain: Chain, aval: jax.core.ShapedArray) -> None:
        self.carries, self.chain, self.shape = [carry], chain, aval.shape
        self.inputs = [atom for update in chain for atom in update.atoms]
        names = {update.operation for update in chain}
        self.scales = "mul" in names and is_inexact(aval.dtype)
        self.cancels = names == {"add", "sub"} and is_inexact(aval.dtype)
        self.same_derivatives = not (is_inexact(aval.dtype) and names & {"max", "min", "mul"})

    def apply(self, chunk: Chunk, rows: Env, carry: Sequence[Any]) -> list[Any]:
        total = carry[self.carries[0]]
        found = [terms(chunk, rows, update, self.shape) for update in self.chain]
        if self.scales:
            return [_product(total, lax.collapse(jnp.stack(found, 1), 0, 2))]
        pairs = list(zip(self.chain, found, strict=True))
        if self.cancels:  # Summed apart, what comes and what goes would swamp their difference.
            signed = [-values if update.operation == "sub" else values for update, values in pairs]
            return [lax.add(total, reduce("add", functools.reduce(lax.add, signed)))]
        for update, values in pairs:
            total = COMBINE[update.operation](total, reduce(update.operation, values))
        return [total]


def _product(start: jax.Array, factors: jax.Array) -> Any:
    """The product: in any order if no part can leave the range of floats, and else in order."""
    start = casts.cast(start, factors.dtype, False)
    reach = jnp.abs(jnp.log2(jnp.abs(jnp.concatenate([start[None], factors])))).sum(0)
    return lax.cond(
        jnp.all(reach < -np.finfo(factors.dtype).minexp - 2),
        lambda: start * lax.reduce_prod(factors, (0,)),
        lambda: lax.scan(lambda product, factor: (product * factor, None), start, factors)[0],
    )
