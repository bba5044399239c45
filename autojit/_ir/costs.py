"""The cost model and the limits: every number that decides how a loop or a branch is compiled."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from jax.extend import core

from autojit._ir import jaxprs, traits
from autojit._ir.editing import Atom, descendants

# Choices. The times are from XLA's CPU backend, on JAX 0.10 and 0.12.

# Up to this many trips a loop stays unrolled: XLA fuses across them, and they compile quickly.
# A rolled loop is not unrolled in part. By 2, 4 or 8, a step on 16 to 4,096 floats took up to
# three times as long, and one on a single float gained 40% on one version and lost on the other.
UNROLLED_TRIPS = 4
# First iterations that may run as Python, for types to settle, before rolling is given up.
PEELED_TRIPS = 4
# A loop that Python's numbers end runs as Python this often. Then the rest is counted and rolled.
UNCOUNTED_TRIPS = 64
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
# Nor are fewer iterations than this folded, if their arrays have to be stacked. The first training
# step of 6 transformer blocks took 5.9 s folded and 3.9 s unrolled, and of 16 blocks 9.6 and 10.2.
STACKED_TRIPS = 12
# Taking 192 rows out of stacks compiles in 4 s at fixed offsets, and in 0.5 s at hidden ones.
# Offsets are hidden after this many rows, in stacks up to this long.
FIXED_ROWS, HIDDEN_ROWS = 3, 256
# A row then takes as long to compile as this many unrolled operations, or as the second if fixed.
HIDDEN_ROW_OPERATIONS, FIXED_ROW_OPERATIONS = 5, 15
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
# A gradient goes back through a `while` in chunks of this many steps, if their residuals have no
# more elements than this. Each run of the loop clears a tape of that size.
TAPE_STEPS, TAPE_ELEMENTS = 32, 2**12
# It has the checkpoints to bisect this many steps. A loop that is k times as long takes each step
# again about k more times.
CHECKPOINTED_STEPS = 2**31
# A gradient stores up to this many elements of the rows that an inner loop reads. For a Cholesky
# factorization of 200² floats, which has twice as many, that halves the time.
RETAKEN_ELEMENTS = 2**22
# A gradient undoes a loop's writes if it would else store more than this many elements, and this
# many times what it then has to log.
UNDONE_ELEMENTS, UNDONE_SHARE = 2**18, 8
# A loop that is taken again in any case may log this many times what a tape would hold, since its
# inner loops then skip their idle iterations.
LOG_SHARE = 2
# A callback that is not reached still takes a call off JAX's quick path, and a `cond` copies the
# arrays that it leaves as they were. Less than `IDLE_SECONDS` of that is never worth a program.
CALLBACK_SECONDS, COPY_SECONDS, IDLE_SECONDS = 2e-4, 5e-10, 1e-5

# Up to this many iterations, Python checks each index that intervals do not prove to be in range.
# It is the second many if that has to be done again at each call.
CHECKED_INDICES, RECHECKED_INDICES = 2**16, 2**8
# Up to this many indices of one write are compared in pairs, to find those that repeat.
COMPARED_INDICES = 64
# The host picks the rows of a batch, by a callback, from an array with this many elements or more,
# if that is this many times the batch. Sending the array would take longer than the callback.
SENT_ELEMENTS, SENT_SHARE = 2**18, 8
# A loop's Python floats are the device's to work out after this many iterations, or after the
# second many if the loop has nothing else for it to do.
HOST_TRIPS, LONE_HOST_TRIPS = 2**16, 64

# An axis is padded once it has had more lengths than the first, and a loop or a slice once it has
# had as many as the second. A length that lasts for this many calls gets its exact program.
EXACT_LENGTHS, EXACT_COUNTS, SETTLED_CALLS = 4, 2, 200
# A loop that pops from a list, or reads far back in it, stays Python's for up to this many trips.
PILED_TRIPS = 32
# So does one of up to this many, in which a slice such as a last batch runs past its array's end.
CLIPPED_TRIPS = 16
# A store at a traced index compares each position in a list of up to this many items, which costs
# 50 ms apiece to compile. A longer list is stacked.
COMPARED_ITEMS = 8
# A loop of changing length has room for this many iterations at least. The idle ones are skipped.
LOOP_ROOM = 32
# The first guess at the length of a slice between traced ends in a loop, and how room grows.
SLICE_ROOM, ROOM_GROWTH = 32, 8
# From this size on, a NumPy array is sent in a way that spares two copies and takes 70 µs more.
LARGE_BYTES = 2**17
# The memory of this many such copies, of up to this size each, is kept for the next ones.
SPARE_COPIES, SPARE_BYTES = 8, 2**24
# An array of up to this many elements may be copied in each iteration of a loop.
COPIED_ELEMENTS = 64
# A caller's list of this many numbers is one input of a loop, whether or not they change.
BULK_ITEMS = 512
# Where this many sums are taken at once, those of up to this many terms are written out. A 5 by 5
# convolution of 256² floats then takes 0.9 ms for 4.7, and 0.2 s more to compile.
SUMS_AT_ONCE, WRITTEN_TERMS = 1024, 32
# That is only done if this many operations make one term, and this many make them all.
WRITTEN_DEPTH, WRITTEN_OPERATIONS = 64, 1000
# A smaller program is traced once more under `jax.jit`, which leaves it a plainer jaxpr.
RETRACED_OPERATIONS = 200

# Limits

PADDED_ELEMENTS = 2**27  # in an array that is padded, unless it is no larger than an operand

# A loop with less work runs on to its end after a raise, as a `scan`, whose gradient is quicker.
WASTED_WORK = 2**24

CALLBACK_TRIPS = 5000  # iterations that make a callback worth a warning. Each takes about 0.2 ms.

TABLE_ENTRIES = 2 * 10**7  # values that the host works out for one loop nest
ITERATIONS = 200_000  # that run as Python in one trace, folded or unrolled
GUESSED_TRIPS = 32  # that are first traced of a loop with a traced exit, over a generator
WHILE_TRIPS = 25_000  # of one `while` that runs as Python and works on arrays, at 0.1 ms each
COUNTED_TRIPS = 2**22  # of a loop that Python's numbers end
NESTED_SPLITS = 1000  # cases for pairs of values that arrays chose. Each takes about 10 ms.
REGION_DEPTH = 64  # branches and loops on traced values, one inside another
GROWN_ITEMS = 2**24  # in a list or along an axis that grows with no bound
# The first room that a loop with no fixed limit gets for its lists, unless it counts to more.
LIST_ITERATIONS, LIST_ELEMENTS = 4096, 2**20
REBUILT_ITEMS = 256  # the first room of a list that each iteration makes anew
SAMPLED_ITEMS = 256  # that a loop picks from a growing list, for which it runs as Python
WARNING_OPERATIONS = 2000  # in one unrolled loop


def size(aval: object) -> int:
    """The number of elements in a type or an array. What has no shape counts as one."""
    return math.prod(getattr(aval, "shape", ()))


def _bytes(var: Any) -> int:
    return size(var.aval) * int(var.aval.dtype.itemsize)


def own_work(eqn: Any) -> int:
    """Roughly how much arithmetic an equation does, besides that of its inner jaxprs."""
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


def work(eqns: Iterable[core.JaxprEqn]) -> int:
    """Roughly how much arithmetic the equations do, with each step of a `scan` counted."""
    total = 0
    for eqn in eqns:
        inner = sum(work(jaxpr.eqns) for jaxpr in jaxprs.inner_jaxprs(eqn))
        total += max(own_work(eqn), inner * eqn.params.get("length", 1))
    return total


def widest_arithmetic(eqns: Iterable[core.JaxprEqn]) -> int:
    """The size of the largest array that the equations do more to than move it or a part of it."""
    sizes = [1]
    for eqn in jaxprs.every_eqn(eqns):
        name = eqn.primitive.name
        if name.startswith("scatter") or name == "dynamic_update_slice":
            sizes += [size(atom.aval) for atom in eqn.invars[1:]]
        elif name in ("dynamic_slice", "gather", "slice"):
            sizes += [size(eqn.outvars[0].aval)]
        elif not (jaxprs.inner_jaxprs(eqn) or name in ("convert_element_type", "copy", "reshape")):
            sizes += [size(atom.aval) for atom in (*eqn.invars, *eqn.outvars)]
    return max(sizes)


_SHARED = {
    "dot_general", "conv_general_dilated", "random_bits", "scan", "sort", "fft", "lu", "cholesky",
    "eigh", "svd", "qr", "triangular_solve",
}  # fmt: skip
_COSTLY = _SHARED | {
    "exp", "log", "log1p", "expm1", "sin", "cos", "tan", "tanh", "logistic", "erf", "erf_inv",
    "pow", "atan2", "lgamma",
}  # fmt: skip


def is_costly(eqn: core.JaxprEqn) -> bool:
    """Whether an equation is much faster for each iteration when many run it together."""
    return any(each.primitive.name in _COSTLY for each in jaxprs.every_eqn([eqn]))


def is_slow(eqn: core.JaxprEqn) -> bool:
    """Whether an equation takes too long, even on small arrays, to run for an unused result."""
    return eqn.primitive.name in {"scan", "cond", "sort", "custom_linear_solve", *traits.RANDOM}


def gains_from_batching(eqns: Sequence[core.JaxprEqn], terms: Sequence[Atom]) -> bool:
    """Whether the equations' arrays, and the stored terms, are small enough to vectorize."""
    every = list(jaxprs.every_eqn(eqns))
    shared = any(eqn.primitive.name in _SHARED for eqn in every)
    widest = SHARED_TERM_ELEMENTS if shared else TERM_ELEMENTS
    return all(size(atom.aval) <= widest for atom in terms) and all(
        size(var.aval) <= VECTOR_ELEMENTS for eqn in every for var in eqn.outvars
    )


def _peak_bytes(eqns: Sequence[core.JaxprEqn], results: Iterable[Atom]) -> int:
    """The most bytes that are alive at one time, were nothing fused."""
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


def chunk_length(eqns: Sequence[core.JaxprEqn], results: Sequence[Atom], length: int) -> int:
    """How many iterations to vectorize at a time: a divisor of the length if one is near."""
    most = max(1, VECTOR_BYTES // max(_peak_bytes(eqns, results), 8))
    least = -(-length // most)
    counts = range(least, min(2 * least, least + 1000))
    return next((length // count for count in counts if length % count == 0), most)


def is_worth_retaking(eqns: Sequence[core.JaxprEqn], carries: Sequence[Atom], length: int) -> bool:
    """Whether a gradient should take a loop's steps again, and not store the rows they read."""
    held = sum(size(carry.aval) for carry in carries)
    inner = [eqn for eqn in eqns if eqn.primitive.name == "scan"]
    rows = [(widest_arithmetic([eqn]), eqn.params["length"]) for eqn in inner]
    read = sum(width * count for width, count in rows if 4 * width < held)
    return 2 * read > held and read * length > RETAKEN_ELEMENTS


def residuals(eqns: Sequence[core.JaxprEqn], carries: Iterable[core.Var]) -> int:
    """Roughly how many elements JAX's gradient stores of a step, on account of large carries."""
    arrays = (var for var in carries if size(var.aval) > COPIED_ELEMENTS)
    changing, total = descendants(eqns, arrays), 0
    for eqn in (eqn for eqn in eqns if not changing.isdisjoint(eqn.outvars)):
        if any(each.primitive.name == "while" for each in jaxprs.every_eqn([eqn])):
            total += sum(size(var.aval) for var in changing & {*jaxprs.variables(eqn.invars)})
        else:
            total += _widest_in_all_steps(eqn)
    return total


def _widest_in_all_steps(eqn: core.JaxprEqn) -> int:
    inner = [part for jaxpr in jaxprs.inner_jaxprs(eqn) for part in jaxpr.eqns]
    widest = max(map(_widest_in_all_steps, inner), default=widest_arithmetic([eqn]))
    return widest * int(eqn.params.get("length", 1))


def is_worth_undoing(stored: int, logged: int, carries: Sequence[Atom], steps: int | None) -> bool:
    """Whether a gradient should log `logged` elements of each step, in place of `stored`."""
    held = sum(size(carry.aval) for carry in carries)
    if steps is None:  # It may be a short loop inside another.
        return stored * TAPE_STEPS > UNDONE_SHARE * (logged * TAPE_STEPS + held)
    return stored * steps > max(UNDONE_ELEMENTS, UNDONE_SHARE * (logged * steps + held))


def log_length(logged: int, carried: int, most: int | None) -> int:
    """As `tape_length`, for the log of a loop of `most` steps, which may hold them all."""
    is_whole = most is not None and most * logged <= max(RETAKEN_ELEMENTS, UNDONE_SHARE * carried)
    return most if most and is_whole else tape_length(logged, carried)


def tape_length(residuals: int, carried: int) -> int:
    """How many steps with residuals of this size lie between checkpoints of that size."""
    each = max(residuals, 1)
    return max(1, min(TAPE_STEPS, TAPE_ELEMENTS // each), carried // each)


def checkpoints(length: int) -> int:
    """How many checkpoints a gradient has room for, if a chunk has `length` steps."""
    return max(2, CHECKPOINTED_STEPS.bit_length() + 1 - length.bit_length())


def is_worth_unstacking(rows: int, eqns: Sequence[core.JaxprEqn], count: int) -> bool:
    """Whether to take this many results out of stacks, to fold `count` iterations like this one."""
    each = HIDDEN_ROW_OPERATIONS if count <= HIDDEN_ROWS else FIXED_ROW_OPERATIONS
    return (rows - FIXED_ROWS) * each <= count * len(eqns)


def is_worth_stacking(copied: int, eqns: Sequence[core.JaxprEqn], count: int) -> bool:
    """Whether to copy this many elements, to fold `count` iterations like this one."""
    large = len(eqns) * count >= WARNING_OPERATIONS
    least = STACK_WORK_IF_LARGE if large else STACK_WORK_PER_ELEMENT
    is_cheap = copied <= STACK_FREE_ELEMENTS or work(eqns) * count >= copied * least
    return is_cheap and (count >= STACKED_TRIPS or large or not copied)


def operations(eqns: Iterable[core.JaxprEqn]) -> int:
    """The number of equations, at any depth."""
    return sum(1 for _ in jaxprs.every_eqn(eqns))


def idle_seconds(has_callback: bool, elements: int) -> float:
    """What a side costs when it is not taken, given the elements that are copied on its account."""
    return CALLBACK_SECONDS * has_callback + elements * COPY_SECONDS


def compile_seconds(operations: int) -> float:
    """Roughly how long a program of this size takes to trace and compile."""
    return 0.25 + operations / 1000
