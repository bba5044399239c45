"""The cost model and the limits: every number that decides how a loop or a branch is compiled."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp

from autojit._ir import jaxprs

# Choices

# Up to this many trips a loop stays unrolled: XLA fuses across them, and they compile quickly.
UNROLLED_TRIPS = 4
# First iterations that may run as Python, for types to settle, before rolling is given up.
PEELED_TRIPS = 4
# Both sides of a branch run, and `select` picks, while they handle this many elements in all.
SELECT_ELEMENTS = 256
# A run of like iterations is folded if that saves this many operations.
FOLD_SAVES = 24
# Folding stacks the arrays that differ between iterations, which copies them at every call.
# It is done if the iterations do this much arithmetic for each element that is copied,
STACK_WORK_PER_ELEMENT = 32
# or if the copy is this small.
STACK_FREE_ELEMENTS = 2**14
# Vectorized iterations run in chunks whose intermediate arrays stay under this many bytes.
VECTOR_BYTES = 2**25
# An iteration that handles more elements than this gains nothing from being vectorized.
VECTOR_ELEMENTS = 2**16
# A vectorized loop runs both sides of a branch if they add this much arithmetic to an iteration.
BOTH_SIDES_WORK = 2**12
# A carry of this many elements is stored for each iteration, if that frees work to be vectorized.
LEADING_ELEMENTS = 8

# Limits

TABLE_ENTRIES = 2 * 10**7  # values that the host works out for one loop nest
ITERATIONS = 200_000  # that run as Python in one trace, folded or unrolled
REGION_DEPTH = 64  # branches and loops on traced values, one inside another
WARNING_OPERATIONS = 2000  # in one unrolled loop


def size(aval: Any) -> int:
    return math.prod(getattr(aval, "shape", ()))


def _bytes(var: Any) -> int:
    return size(var.aval) * int(var.aval.dtype.itemsize)


def work(eqns: Iterable[Any]) -> int:
    """Roughly how many arithmetic operations they do."""
    total = 0
    for eqn in eqns:
        made = sum(size(var.aval) for var in eqn.outvars)
        if inner := jaxprs.inner_jaxprs(eqn):
            made = max(made, sum(work(j.eqns) for j in inner) * eqn.params.get("length", 1))
        elif eqn.primitive.name == "dot_general":
            (summed, _), _ = eqn.params["dimension_numbers"]
            made *= 2 * math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
        elif eqn.primitive.name == "conv_general_dilated":
            kernel = eqn.invars[1].aval
            made *= 2 * size(kernel) // kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]
        total += made
    return total


_COSTLY = {
    "dot_general", "conv_general_dilated", "random_bits", "scan", "sort", "fft", "exp", "log",
    "log1p", "expm1", "sin", "cos", "tan", "tanh", "logistic", "erf", "erf_inv", "pow", "atan2",
    "lgamma", "lu", "cholesky", "eigh", "svd", "qr", "triangular_solve",
}  # fmt: skip


def is_costly(eqn: Any) -> bool:
    """Whether it is much faster for each iteration when many iterations do it together."""
    return any(each.primitive.name in _COSTLY for each in jaxprs.every_eqn([eqn]))


def gains_from_batching(eqns: Sequence[Any]) -> bool:
    made = (size(var.aval) for eqn in jaxprs.every_eqn(eqns) for var in eqn.outvars)
    return max(made, default=0) <= VECTOR_ELEMENTS


def _peak_bytes(eqns: Sequence[Any], results: Iterable[Any]) -> int:
    """The most that is alive at one time, were nothing fused."""
    made = {var for eqn in eqns for var in eqn.outvars}
    live = set(jaxprs.variables(results))
    peak = now = sum(map(_bytes, live))
    for eqn in reversed(eqns):
        needed = made.intersection(jaxprs.variables(eqn.invars)) - live
        live |= needed
        now += sum(map(_bytes, needed))
        inner = [_peak_bytes(jaxpr.eqns, ()) for jaxpr in jaxprs.inner_jaxprs(eqn)]
        peak = max(peak, now + max(inner, default=0))
        now -= sum(map(_bytes, live.intersection(eqn.outvars)))
    return peak


def chunk_length(eqns: Sequence[Any], results: Sequence[Any], length: int) -> int:
    """How many iterations to vectorize at a time: a divisor of the length if one is near."""
    most = max(1, VECTOR_BYTES // max(_peak_bytes(eqns, results), 8)) if results else length
    least = -(-length // most)
    counts = range(least, min(2 * least, least + 1000))
    return next((length // count for count in counts if length % count == 0), most)


def is_worth_streaming(array: Any, window: Any, length: int) -> bool:
    """Whether a rolled loop should take its slices of an array as the inputs of the `scan`."""
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def operations(eqns: Iterable[Any]) -> int:
    return sum(1 for _ in jaxprs.every_eqn(eqns))
