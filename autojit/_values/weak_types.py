"""Arrays that are weakly typed on one path, as `jnp.array(0.0)` is, and not on another.

Keeping the two apart costs a branch at each use. So if they have one dtype they are merged into a
firm array, unless the program turns out to widen a narrower type, to which a weak one would yield.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from autojit._ir import casts, jaxprs
from autojit._trace.context import current
from autojit._trace.notes import WEAK_APART
from autojit._values import rooms

_FAMILIES = jnp.integer, jnp.floating, jnp.complexfloating


def kind(aval: jax.core.ShapedArray) -> Hashable:
    """What is equal for arrays that one option of a union can hold."""
    return aval.dtype, aval.weak_type and WEAK_APART in current().notes.needs


def differ(avals: Sequence[jax.core.ShapedArray]) -> bool:
    """Whether these are to be kept apart for the sake of a weak one.

    An outer `jit` or `vmap` needs one dtype, and is given the one that holds them all.
    """
    has_weak = any(aval.weak_type for aval in avals)
    return has_weak and len({*map(kind, avals)}) > 1 and rooms.results_are_concrete()


def note_merged(avals: Sequence[jax.core.ShapedArray]) -> None:
    """Note each weak dtype that is merged with a firm one. Dividing it would give a weak float."""
    firm = {aval.dtype for aval in avals if not aval.weak_type}
    if merged := {aval.dtype for aval in avals if aval.weak_type} & firm:
        current().flow.made_firm |= merged | {casts.dtype_of(float)}


def keep_apart() -> None:
    """Start again with weak arrays kept apart, if any has been made firm."""
    trace = current()
    if trace.flow.made_firm:
        trace.learn(trace.notes.needs, WEAK_APART)


def review(eqns: Iterable[core.JaxprEqn]) -> None:
    """Keep weak arrays apart if these operations widen a dtype to one that was made firm."""
    made_firm = current().flow.made_firm
    for old, new in _casts(eqns) if made_firm else ():
        if new in made_firm and any_yields([new], [old]):
            keep_apart()


def _casts(eqns: Iterable[core.JaxprEqn]) -> Iterator[tuple[Any, Any]]:
    """The dtypes before and after each cast, but for those that a function makes for itself."""
    for eqn in eqns:
        dtypes = {getattr(atom.aval, "dtype", None) for atom in eqn.invars} - {None}
        if eqn.primitive is core.primitives.convert_element_type_p:
            yield dtypes.pop(), eqn.params["new_dtype"]
        elif eqn.primitive is not core.primitives.jit_p or any_yields(dtypes, dtypes):
            for inner in jaxprs.inner_jaxprs(eqn):
                yield from _casts(inner.eqns)


def any_yields(weak: Iterable[Any], others: Iterable[Any]) -> bool:
    """Whether a weak value of one of these dtypes would take another's, which holds less."""
    pairs = (pair for pair in itertools.product(weak, others) if pair[0] != pair[1])
    kin = (p for p in pairs if any(all(jnp.issubdtype(x, k) for x in p) for k in _FAMILIES))
    return any(other.itemsize <= own.itemsize for own, other in kin)
