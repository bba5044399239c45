"""The cost model and the limits: every number that decides how a loop or a branch is compiled."""

import math
from collections.abc import Iterable
from typing import Any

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
VECTOR_ELEMENTS = 2**22

# Limits

TABLE_ENTRIES = 2 * 10**7  # values that the host works out for one loop nest
ITERATIONS = 200_000  # that run as Python in one trace, folded or unrolled
REGION_DEPTH = 64  # branches and loops on traced values, one inside another
WARNING_OPERATIONS = 2000  # in one unrolled loop


def size(aval: Any) -> int:
    return math.prod(getattr(aval, "shape", ()))


def elements(eqns: Iterable[Any]) -> int:
    """How many elements these equations make, counting each inner jaxpr once."""
    return sum(size(var.aval) for eqn in jaxprs.every_eqn(eqns) for var in eqn.outvars)


def work(eqns: Iterable[Any]) -> int:
    """Roughly how many arithmetic operations they do."""
    total = 0
    for eqn in jaxprs.every_eqn(eqns):
        made = sum(size(var.aval) for var in eqn.outvars)
        if eqn.primitive.name == "dot_general":
            (summed, _), _ = eqn.params["dimension_numbers"]
            made *= 2 * math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
        elif eqn.primitive.name == "conv_general_dilated":
            kernel = eqn.invars[1].aval
            made *= 2 * size(kernel) // kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]
        total += made
    return total


def operations(eqns: Iterable[Any]) -> int:
    return sum(1 for _ in jaxprs.every_eqn(eqns))
