"""Find the writes that XLA would make in place while it still reads what they overwrite.

XLA does not fuse a read of an array into a write to it. But it misses that a reshaped array is the
same memory, so `a.ravel()[1:] = a.ravel()[:-1]` may read elements that it has just written. It also
moves a later reshape, such as the one inside `cumsum`, to before the write, unless a barrier is
between them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend import core

from autojit._ir import costs, jaxprs, traits
from autojit._ir.editing import Atom
from autojit._ir.lowering import rewriting


class Overlaps(NamedTuple):
    """The results of the writes of several elements that are worked out from their own array."""

    reshaped: set[core.Var]  # The array has been reshaped, so the write has to run apart.
    exposed: set[core.Var]  # The result may be, so it needs a barrier.


def find(eqns: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> Overlaps:
    """The writes at risk. `outputs` are those that may be reshaped once they have left."""
    writes = [eqn for eqn in eqns if (new := rewriting.written(eqn)) and costs.size(new.aval) > 1]
    writes = [eqn for eqn in writes if not jaxprs.is_literal(eqn.invars[0])]
    found = Overlaps(set(), set())
    if not writes:
        return found
    roots = dict[Any, Any]()  # the array of which each is only another shape
    for eqn in eqns:
        if traits.keeps_order(eqn) and not jaxprs.is_literal(source := eqn.invars[0]):
            roots[eqn.outvars[0]] = roots.get(source, source)
    arrays: list[Any] = [roots.get(eqn.invars[0], eqn.invars[0]) for eqn in writes]
    bits = {array: 1 << at for at, array in enumerate(arrays)}
    sources, exposed = _sources(eqns, bits), _exposed(eqns, outputs)
    for write, array in zip(writes, arrays, strict=True):
        result: Any = write.outvars[0]
        if any(sources.get(var, 0) & bits[array] for var in jaxprs.variables(write.invars[1:])):
            if array.aval.shape != result.aval.shape:
                found.reshaped.add(result)
            elif result in exposed:
                found.exposed.add(result)
    return found


def are_inside(eqn: core.JaxprEqn) -> bool:
    """Whether a call or a branch has a write at risk, at any depth."""
    inner = (x for each in jaxprs.every_eqn([eqn]) for x in jaxprs.inner_jaxprs(each))
    return any(any(find(jaxpr.eqns, jaxpr.outvars)) for jaxpr in inner)


def _sources(eqns: Sequence[core.JaxprEqn], bits: dict[Any, int]) -> dict[Any, int]:
    """For each variable, the bits of the arrays that it is made from."""
    sources = dict(bits)
    for eqn in eqns:
        union = 0
        for var in jaxprs.variables(eqn.invars):
            union |= sources.get(var, 0)
        sources.update({var: union | bits.get(var, 0) for var in eqn.outvars})
    return sources


def _exposed(eqns: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> set[core.Var]:
    """The variables that XLA may reshape: all but those that are only read, written or carried."""
    exposed = {*jaxprs.variables(outputs)}
    for eqn in reversed(eqns):
        is_passed_on = rewriting.written(eqn) or traits.is_relabelling(eqn)
        if is_passed_on and exposed.isdisjoint(eqn.outvars):
            exposed.update(jaxprs.variables(eqn.invars[1:]))
        elif not (rewriting.is_read(eqn) or eqn.primitive.name in traits.CONTROL_FLOW):
            exposed.update(jaxprs.variables(eqn.invars))
    return exposed
