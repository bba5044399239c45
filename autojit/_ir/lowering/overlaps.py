"""Find the writes that XLA would make in place while it still reads what they overwrite.

XLA does not fuse a read of an array into a write to it. But it misses that a reshaped array is the
same memory, so `a.ravel()[1:] = a.ravel()[:-1]` may read elements that it has just written. It also
moves a later reshape, such as the one inside `cumsum`, to before the write, unless a barrier is
between them. And it moves an earlier one past arithmetic, and makes its own out of gathers, sums
and transposes. So only an array that is *settled* is sure to have the shape that it seems to have.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend import core

from autojit._ir import costs, editing, jaxprs, traits
from autojit._ir.editing import Atom
from autojit._ir.lowering import rewriting

_ALIKE = traits.ELEMENTWISE | {"select_n", "convert_element_type", "cond", *traits.COMPARISONS}


class Overlaps(NamedTuple):
    """The results of the writes of several elements that are worked out from their own array."""

    reshaped: set[core.Var]  # The array is not settled, so the write has to run apart.
    exposed: set[core.Var]  # The result may be, so it needs a barrier.


def find(
    eqns: Sequence[core.JaxprEqn], outputs: Sequence[Atom], loose: Sequence[core.Var] = ()
) -> Overlaps:
    """The writes at risk. `outputs` may yet be reshaped, and the `loose` inputs may have been."""
    writes = [eqn for eqn in eqns if (new := rewriting.written(eqn)) and costs.size(new.aval) > 1]
    writes = [eqn for eqn in writes if not jaxprs.is_literal(eqn.invars[0])]
    found = Overlaps(set(), set())
    if not writes:
        return found
    roots = dict[Any, Any]()  # the array of which each is only another shape
    firsts = dict[Any, Any]()  # XLA makes one array of two that are made alike.
    for eqn in eqns:
        is_alias = traits.keeps_order(eqn) or eqn.primitive.name in ("transpose", "stop_gradient")
        if is_alias and not jaxprs.is_literal(source := eqn.invars[0]):
            roots[eqn.outvars[0]] = roots.get(source, source)
        elif len(eqn.outvars) == 1 and not rewriting.written(eqn):
            made_of = (roots.get(var, var) for var in jaxprs.variables(eqn.invars))
            key = eqn.primitive, eqn.outvars[0].aval, *made_of
            roots[eqn.outvars[0]] = firsts.setdefault(key, eqn.outvars[0])
    arrays: list[Any] = [roots.get(eqn.invars[0], eqn.invars[0]) for eqn in writes]
    bits = {array: 1 << at for at, array in enumerate(arrays)}
    bits |= {var: bits[root] for var, root in roots.items() if root in bits}
    sources, exposed = _sources(eqns, bits), _exposed(eqns, outputs)
    unsettled = _unsettled(eqns, loose)
    for write, array in zip(writes, arrays, strict=True):
        result: Any = write.outvars[0]
        if any(sources.get(var, 0) & bits[array] for var in jaxprs.variables(write.invars[1:])):
            if write.invars[0] in unsettled:
                found.reshaped.add(result)
            elif result in exposed:
                found.exposed.add(result)
    return found


def loose_inputs(eqn: core.JaxprEqn) -> Sequence[core.Var]:
    """The inputs of a loop's body that are not settled: its rows, or all if XLA may open it."""
    loop = editing.Loop(eqn)
    is_opened = not loop.test and (eqn.params["length"] == 1 or eqn.params["unroll"] != 1)
    return loop.body.jaxpr.invars if is_opened else loop.rows


def _unsettled(eqns: Sequence[core.JaxprEqn], loose: Sequence[core.Var]) -> set[core.Var]:
    """The arrays that XLA may hold as a reshape of another."""
    found = set(loose)
    for eqn in eqns:
        name, arrays = eqn.primitive.name, [x for x in eqn.invars if costs.size(x.aval) > 1]
        if not arrays or rewriting.written(eqn) or name in traits.LOOPS:
            continue
        is_alike = name in _ALIKE or traits.is_relabelling(eqn)
        atoms: list[Any] = [*arrays, *eqn.outvars]
        is_alike = is_alike and len({x.aval.shape for x in atoms}) == 1
        if not (is_alike and found.isdisjoint(jaxprs.variables(arrays))):
            found.update(eqn.outvars)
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
