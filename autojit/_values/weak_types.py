"""Arrays that are weakly typed on one path, as `jnp.array(0.0)` is, and not on another.

Keeping the two apart costs a branch at each use. So if they have one dtype they are merged into a
firm array, unless the program turns out to promote a narrower type, to which a weak one yields.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import jax
import jax.numpy as jnp
from jax.extend import core

from autojit._ir import jaxprs
from autojit._trace.context import current
from autojit._trace.notes import WEAK_APART
from autojit._values import rooms


def kind(aval: jax.core.ShapedArray) -> Hashable:
    """What is equal for arrays that one option of a union can hold."""
    return aval.dtype, aval.weak_type and WEAK_APART in current().notes.needs


def differ(avals: Sequence[jax.core.ShapedArray]) -> bool:
    """Whether merging these would lose the type of a weak one.

    An outer `jit` or `vmap` needs one dtype, and is given the one that holds them all.
    """
    if not (weak := {aval.dtype for aval in avals if aval.weak_type}):
        return False
    current().flow.made_firm |= weak & {aval.dtype for aval in avals if not aval.weak_type}
    return len({*map(kind, avals)}) > 1 and rooms.results_are_concrete()


def review(eqns: Iterable[core.JaxprEqn]) -> None:
    """Start again with weak arrays kept apart, if one of these operations may depend on that."""
    trace = current()
    if not trace.flow.made_firm:
        return
    convert = core.primitives.convert_element_type_p
    casts = (eqn for eqn in jaxprs.every_eqn(eqns) if eqn.primitive is convert)
    pairs = {(eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype) for eqn in casts}
    for old, new in pairs:
        if new in trace.flow.made_firm and _yields(new, old):
            trace.learn(trace.notes.needs, WEAK_APART)


def _yields(weak: jax.typing.DTypeLike, other: jax.typing.DTypeLike) -> bool:
    """Whether a weak value of one type takes another type that it meets, which holds less."""
    families = jnp.integer, jnp.floating, jnp.complexfloating
    is_kin = any(jnp.issubdtype(weak, each) and jnp.issubdtype(other, each) for each in families)
    return is_kin and weak != other and jnp.dtype(other).itemsize <= jnp.dtype(weak).itemsize
