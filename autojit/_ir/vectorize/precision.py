"""Keep the precision of a product with a vector when vectorizing makes the vector a matrix.

On GPUs and TPUs a product of two matrices rounds its operands to about three digits by default,
and a product with a vector does not.
"""

import math
from typing import Any

from jax import lax
from jax.extend import core

from autojit._ir import editing, traits


def kept(eqn: core.JaxprEqn) -> core.JaxprEqn:
    """`eqn`, with full precision for each product with a vector in it that asks for none."""
    if eqn.primitive.name != "dot_general":
        return editing.with_inner(eqn, _inside)
    if eqn.params["precision"] is not None or not traits.is_inexact_atom(eqn.outvars[0]):
        return eqn
    if not (_is_vector(eqn, 0) or _is_vector(eqn, 1)):
        return eqn
    return editing.with_params(eqn, precision=(lax.Precision.HIGHEST,) * 2)


def _inside(jaxpr: core.Jaxpr | core.ClosedJaxpr) -> Any:
    return editing.with_eqns(jaxpr, [*map(kept, jaxpr.eqns)])


def _is_vector(eqn: Any, at: int) -> bool:
    summed, batch = eqn.params["dimension_numbers"]
    sizes = enumerate(eqn.invars[at].aval.shape)
    return bool(math.prod(n for axis, n in sizes if axis not in (*summed[at], *batch[at])) == 1)
