"""Arrays that are weakly typed on one path, as `jnp.array(0.0)` is, and not on another.

Keeping the two apart costs a branch at each use. So if they have one dtype they are merged into a
firm array, unless an array like it goes on to meet a narrower type, to which a weak one yields.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._trace.arrays import is_array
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
    """Note each weak type that is merged with a firm one. A reduction of it would be a scalar."""
    firm = {aval.dtype for aval in avals if not aval.weak_type}
    for aval in (aval for aval in avals if aval.weak_type and aval.dtype in firm):
        current().flow.made_firm |= {(aval.dtype, aval.ndim), (aval.dtype, 0)}


def screen(fn: object, values: Iterable[object]) -> None:
    """Start again with weak arrays kept apart, if this call may promote one that was made firm."""
    trace = current()
    if not trace.flow.made_firm or WEAK_APART in trace.notes.needs:
        return
    arrays = [*_arrays_in(values)]
    suspects = {x.dtype for x in arrays if (x.dtype, x.ndim) in trace.flow.made_firm}
    if suspects and (fn is jnp.result_type or any_yields(suspects, {x.dtype for x in arrays})):
        trace.learn(trace.notes.needs, WEAK_APART)


def _arrays_in(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        if type(value) in (list, tuple, dict):
            yield from _arrays_in(value.values() if type(value) is dict else value)
        elif is_array(value) or issubclass(type(value), np.ndarray | np.generic):
            yield value


def any_yields(weak: Iterable[Any], others: Iterable[Any]) -> bool:
    """Whether a weak value of one of these dtypes would take another's, which holds less."""
    pairs = ((a, b) for b in others for a in weak if a != b)
    kin = (p for p in pairs if any(all(jnp.issubdtype(x, k) for x in p) for k in _FAMILIES))
    return any(b.itemsize <= a.itemsize for a, b in kin)
