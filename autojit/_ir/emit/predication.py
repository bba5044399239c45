"""Turn a branch whose sides write a few elements of a large array into plain writes, in place.

XLA copies an array that both sides of a `cond` read and write. In a loop that fills a table of
300² floats, that takes 4 s where this takes 1 ms.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, editing, jaxprs, scopes, shields, traits
from autojit._ir.editing import Atom
from autojit._ir.jaxprs import Env
from autojit._ir.traits import is_relabelling


def is_write(eqn: Any) -> bool:
    """Whether an equation writes a few elements, in a way that can be turned off."""
    name = eqn.primitive.name
    if name == "dynamic_update_slice":
        return not _is_large(eqn.invars[1])
    drops = name.startswith("scatter") and eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    if not drops or eqn.invars[1].aval.dtype.itemsize < 4 or not costs.size(eqn.invars[1].aval):
        return False
    return not _is_large(eqn.invars[2])


def _is_large(atom: Atom) -> bool:
    return costs.size(atom.aval) > costs.SELECT_ELEMENTS


class _Side:
    """Each large result as an array from outside the branch and the writes to it, in order."""

    def __init__(self, closed: core.ClosedJaxpr) -> None:
        self.closed, outputs = closed, closed.jaxpr.outvars
        eqns, outer = jaxprs.needed(closed.jaxpr.eqns, outputs), jaxprs.environment(closed)
        maker = editing.makers(eqns)

        def source(var: Atom) -> Atom:
            same = var in maker and is_relabelling(maker[var])
            return source(maker[var].invars[0]) if same else var

        self.arrays, self.writes = dict[int, Any](), dict[int, list[Any]]()
        for at, atom in enumerate(outputs):
            if _is_large(atom) and not jaxprs.is_literal(atom):
                var, self.writes[at] = source(atom), []
                while var in maker and is_write(maker[var]):
                    self.writes[at].insert(0, maker[var])
                    var = source(maker[var].invars[0])
                self.arrays[at] = outer.get(var)
        self.wanted = [atom for at, atom in enumerate(outputs) if at not in self.arrays]
        self.wanted += [a for eqns in self.writes.values() for e in eqns for a in e.invars[1:]]
        self.fits = all(array is not None for array in self.arrays.values()) and not any(
            is_write(eqn) and _is_large(eqn.invars[0]) for eqn in jaxprs.needed(eqns, self.wanted)
        )

    def run(self, taken: jax.Array) -> Env:
        """The value of each wanted atom, by its id."""
        values = shields.run(self.closed, taken, wanted=self.wanted)
        return dict(zip(map(id, self.wanted), values, strict=True))


def _kind(eqn: Any) -> Any:
    operands = [(atom.aval.shape, atom.aval.dtype) for atom in eqn.invars]
    hints = map(eqn.params.get, ("dimension_numbers", "unique_indices", "indices_are_sorted"))
    applied = eqn.params["update_jaxpr"] if eqn.primitive.name == "scatter" else None
    return eqn.primitive, operands, *hints, applied


def only_if(taken: jax.Array, eqn: core.JaxprEqn, array: jax.Array, operands: list[Any]) -> Any:
    """`array` after a small write if that is `taken`. If it is not, its index may be anything."""
    given = array, *_operands_if(taken, eqn, array, operands)
    return jaxprs.bind(jaxprs.unmarked(eqn, scopes.IN_RANGE), given)[0]


def _operands_if(
    taken: jax.Array, eqn: core.JaxprEqn, array: jax.Array, operands: list[Any]
) -> list[Any]:
    name = eqn.primitive.name
    if name == "dynamic_update_slice":
        value, *starts = operands
        old = lax.dynamic_slice(array, starts, jnp.shape(value), allow_negative_indices=False)
        return [scopes.select(taken, value, old), *starts]
    indices, value = operands
    if name in ("scatter-add", "scatter-sub"):  # This leaves the index for the vectorizer to see.
        nothing = casts.zeros(jax.typeof(value))
        if name == "scatter-add" and traits.is_inexact(jax.typeof(value).dtype):
            nothing = lax.full_like(nothing, -0.0)  # Adding 0.0 would change -0.0.
        return [indices, scopes.select(taken, value, nothing)]
    nowhere = lax.full_like(indices, 2**31 - 1)
    return [lax.select(taken, indices, nowhere), *scopes.droppable([value])]


def emit(test: jax.Array, closed: Sequence[core.ClosedJaxpr]) -> list[Any] | None:
    """The results of the closed jaxpr that `test` picks, or None if they are not small writes."""
    yes, no = map(_Side, closed)
    same = [*map(id, yes.arrays.values())] == [*map(id, no.arrays.values())]
    if not (yes.fits and no.fits and same):
        return None
    values, results = yes.run(test) | no.run(~test), []

    def picked(firsts: Sequence[Atom], seconds: Sequence[Atom]) -> list[Any]:
        pairs = zip(firsts, seconds, strict=True)
        return [scopes.select(test, values[id(a)], values[id(b)]) for a, b in pairs]

    def written(array: jax.Array, first: core.JaxprEqn | None, second: core.JaxprEqn | None) -> Any:
        if first and second and _kind(first) == _kind(second):
            return jaxprs.bind(first, [array, *picked(first.invars[1:], second.invars[1:])])[0]
        for eqn, taken in ((first, test), (second, ~test)):
            if eqn:
                array = only_if(taken, eqn, array, [values[id(a)] for a in eqn.invars[1:]])
        return array

    for at, (a, b) in enumerate(zip(*(each.jaxpr.outvars for each in closed), strict=True)):
        result = yes.arrays[at] if at in yes.arrays else picked([a], [b])[0]
        for pair in itertools.zip_longest(yes.writes.get(at, ()), no.writes.get(at, ())):
            result = written(result, *pair)
        results.append(casts.conform(result, a.aval))
    return results
