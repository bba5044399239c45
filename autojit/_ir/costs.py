"""The cost model and the limits: every number that decides how a loop or a branch is compiled."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from autojit._ir import jaxprs

# Choices. The times are from XLA's CPU backend, on JAX 0.10 and 0.12.

# Up to this many trips a loop stays unrolled: XLA fuses across them, and they compile quickly.
# A rolled loop is not unrolled in part. By 2, 4 or 8, a step on 16 to 4,096 floats took up to
# three times as long, and one on a single float gained 40% on one version and lost on the other.
UNROLLED_TRIPS = 4
# First iterations that may run as Python, for types to settle, before rolling is given up.
PEELED_TRIPS = 4
# Up to this many iterations, Python works out the floats that are made from the index.
EXACT_FLOATS = 2**16
# Both sides of a branch run, and `select` picks, while none of their arrays is larger than this.
# In a rolled loop the two forms were mostly within 35% of each other up to 8,192 elements, so this
# only bounds the wasted work. A `select` is less to compile, and is simpler to vectorize.
SELECT_ELEMENTS = 256
# Sides that only choose between arrays are a `select` up to this size, which XLA fuses with what
# made the arrays. From 1,024 to 65,536 elements a `cond` took up to twice as long, in copies.
PICKED_ELEMENTS = 2**16
# A run of like iterations is folded if that saves this many operations: about what a loop adds.
FOLD_SAVES = 24
# Folding stacks the arrays that differ between iterations, which copies them at every call, and XLA
# compiles like layers only once in any case. A gradient step on 48 blocks, with 128 operations for
# each element copied, took 12 ms unrolled (3 s to compile) and 14 ms folded (4 s). So folding takes
# this much arithmetic for each element,
STACK_WORK_PER_ELEMENT = 512
# or this much if the loop would otherwise be large enough to cause the warning,
STACK_WORK_IF_LARGE = 32
# or a copy this small, which takes some tens of microseconds.
STACK_FREE_ELEMENTS = 2**16
# Taking 192 rows out of stacks compiles in 4 s at fixed offsets, and in 0.5 s at hidden ones.
# Offsets are hidden after this many rows, in stacks up to this long.
FIXED_ROWS, HIDDEN_ROWS = 3, 256
# Vectorized iterations run in chunks whose intermediate arrays stay under this many bytes. A
# stencil on 1,024² floats takes 1.8 ms with 32 MB and 0.5 ms with 4 MB, which stays in the cache.
# A matrix product by three loops of 128 takes 0.13 ms with 4 MB and 0.56 ms with 256 kB.
VECTOR_BYTES = 2**22
# An iteration with a larger array than this fills the processor by itself.
VECTOR_ELEMENTS = 2**16
# Storing a term for each iteration, to add up or to hand to a recurrence, costs more than it saves
# once terms are wide: at 16 elements it takes a third of the rolled loop's time, at 256 twice it.
TERM_ELEMENTS = 64
# Matrix products, random numbers and inner loops gain enough to pay for terms this wide.
SHARED_TERM_ELEMENTS = 2**11
# A vectorized loop runs both sides of a branch if they add this much arithmetic to an iteration,
# which bounds the waste at about a microsecond.
BOTH_SIDES_WORK = 2**12
# A carry of this many elements is stored for each iteration, if that frees work to be vectorized.
LEADING_ELEMENTS = 8
# A read that is a slice but for its edges is this many slices at most, in a loop of up to this
# many iterations. A periodic stencil on 4,096 floats took four times as long with gathers.
EDGE_PIECES, EDGE_ITERATIONS = 4, 2**20
# A loop that keeps only some of its steps stores them all if that is no more elements than this.
THINNED_ELEMENTS = 2**16
# The gradient of a `for` with a `break` runs and stores all its iterations, with the last masked.
# If its carries would add up to more elements than this, it stops early and keeps checkpoints
# instead. Where few of 1,000 iterations ran, that took 0.4 ms for 3.3, and 1.4 s more to compile.
MASKED_ELEMENTS = 2**24

# Limits

TABLE_ENTRIES = 2 * 10**7  # values that the host works out for one loop nest
ITERATIONS = 200_000  # that run as Python in one trace, folded or unrolled
REGION_DEPTH = 64  # branches and loops on traced values, one inside another
# The room that a loop with no fixed limit gets for its lists, unless it counts to more.
LIST_ITERATIONS, LIST_ELEMENTS = 4096, 2**20
WARNING_OPERATIONS = 2000  # in one unrolled loop


def size(aval: Any) -> int:
    return math.prod(getattr(aval, "shape", ()))


def _bytes(var: Any) -> int:
    return size(var.aval) * int(var.aval.dtype.itemsize)


def own_work(eqn: Any) -> int:
    """Roughly how many arithmetic operations it does, besides those of its inner jaxprs."""
    name, made = eqn.primitive.name, sum(size(var.aval) for var in eqn.outvars)
    if name == "dot_general":
        (summed, _), _ = eqn.params["dimension_numbers"]
        return made * 2 * int(math.prod(eqn.invars[0].aval.shape[axis] for axis in summed))
    if name == "conv_general_dilated":
        kernel = eqn.invars[1].aval
        return (
            made
            * 2
            * size(kernel)
            // int(kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]])
        )
    return max(made, size(eqn.invars[0].aval)) if name.startswith(("reduce", "arg")) else made


def work(eqns: Iterable[Any]) -> int:
    total = 0
    for eqn in eqns:
        inner = sum(work(jaxpr.eqns) for jaxpr in jaxprs.inner_jaxprs(eqn))
        total += max(own_work(eqn), inner * eqn.params.get("length", 1))
    return total


_SHARED = {
    "dot_general", "conv_general_dilated", "random_bits", "scan", "sort", "fft", "lu", "cholesky",
    "eigh", "svd", "qr", "triangular_solve",
}  # fmt: skip
_COSTLY = _SHARED | {
    "exp", "log", "log1p", "expm1", "sin", "cos", "tan", "tanh", "logistic", "erf", "erf_inv",
    "pow", "atan2", "lgamma",
}  # fmt: skip


def is_costly(eqn: Any) -> bool:
    """Whether it is much faster for each iteration when many iterations do it together."""
    return any(each.primitive.name in _COSTLY for each in jaxprs.every_eqn([eqn]))


def gains_from_batching(eqns: Sequence[Any], terms: Sequence[Any]) -> bool:
    every = list(jaxprs.every_eqn(eqns))
    shared = any(eqn.primitive.name in _SHARED for eqn in every)
    widest = SHARED_TERM_ELEMENTS if shared else TERM_ELEMENTS
    return all(size(atom.aval) <= widest for atom in terms) and all(
        size(var.aval) <= VECTOR_ELEMENTS for eqn in every for var in eqn.outvars
    )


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
    most = max(1, VECTOR_BYTES // max(_peak_bytes(eqns, results), 8))
    least = -(-length // most)
    counts = range(least, min(2 * least, least + 1000))
    return next((length // count for count in counts if length % count == 0), most)


def is_worth_stacking(copied: int, eqns: Sequence[Any], count: int) -> bool:
    """Whether to copy this many elements, to fold `count` iterations like this one."""
    large = len(eqns) * count >= WARNING_OPERATIONS
    least = STACK_WORK_IF_LARGE if large else STACK_WORK_PER_ELEMENT
    return copied <= STACK_FREE_ELEMENTS or work(eqns) * count >= copied * least


def operations(eqns: Iterable[Any]) -> int:
    return sum(1 for _ in jaxprs.every_eqn(eqns))
