"""Split a loop's body into what all iterations can do at once and what has to wait its turn.

There are three stages, of which any may be empty. First come *leading* carries, which are cheap
and need nothing else, such as a key that is split. Then comes all the work that depends on those
and the index alone, vectorized, with the carries that are reductions. The *trailing* carries
come last.
"""

from typing import Any

from jax.extend import core

from autojit._ir import costs, jaxprs
from autojit._ir.editing import Atom
from autojit._ir.traits import is_key
from autojit._ir.vectorize import reducers, scatters, select_reductions, updates
from autojit._ir.vectorize.affine import Lines, Window
from autojit._ir.vectorize.dependences import INDEX, ORDER, Flat, bit, bits
from autojit._ir.vectorize.reducers import Reducer


def _reducers(flat: Flat, lines: Lines) -> list[Reducer]:
    """A reducer for each carry whose updates allow one, should nothing read it meanwhile."""
    carries = updates.follow(flat, lines)
    flat.read_on_entry({var: at for c in carries for var, at in updates.untouched_reads(c).items()})
    found: list[Reducer] = []
    settable = []
    for each in carries:
        chain, aval = each.whole, flat.carry_in[each.carry].aval
        if any(update.target for update in chain):
            if scatters.are_independent(chain, aval.dtype, lines.length):
                found.append(scatters.Writes(each.carry, chain, aval))
        elif {update.operation for update in chain} == {"set"}:
            settable.append(each)
        elif not chain or reducers.commutes(chain, aval.dtype):
            found.append(reducers.Total(each.carry, chain, aval))
    found += select_reductions.find(flat, settable)
    for reducer in found:
        reducer.same_derivatives &= not any(carries[at].stops_gradient for at in reducer.carries)
    return found


class Schedule:
    """The carries and the equations that belong to each stage of one loop."""

    def __init__(self, flat: Flat, length: int) -> None:
        self.flat, self.lines = flat, Lines(flat, length)
        self.reducers = _reducers(flat, self.lines)
        self.leading: list[int] = []
        self._settle(exact=False)
        self.complete = not (self.trailing or self._seen & ORDER)
        if not self.complete:
            self._settle(exact=True)
            self._lead()
        self.reads, self.bent = dict[Any, Window](), list[Any]()
        self._sort_reads()
        self.batched = self._batched()

    @property
    def trailing(self) -> list[int]:
        """The carries that are neither leading nor reduced, and so come last, in order."""
        taken = {*self.leading, *(at for reducer in self.reducers for at in reducer.carries)}
        return [at for at in range(len(self.flat.carry_in)) if at not in taken]

    @property
    def _seen(self) -> int:
        """All that the outputs and the effects depend on."""
        effects = [eqn for eqn in self.flat.eqns if jaxprs.has_effects(eqn)]
        operands = (atom for eqn in effects for atom in eqn.invars)
        return self.flat.needs(*self.flat.outputs, *operands) | (ORDER if effects else 0)

    def _wants(self, reducer: Reducer) -> int:
        own = reducer.carries[:1] if reducer.assumed else []
        return self.flat.needs(*reducer.inputs) & ~bits(own)

    def _settle(self, exact: bool) -> None:
        """Drop each reducer whose carries are read before the loop ends."""
        while True:
            read = self._seen | self.flat.needs(*(self.flat.carry_out[at] for at in self.trailing))
            for reducer in self.reducers:
                read |= self._wants(reducer)
            kept = [
                reducer
                for reducer in self.reducers
                if not (read & bits(reducer.carries) or self._wants(reducer) & ORDER)
                and (reducer.same_derivatives or not exact)
            ]
            if len(kept) == len(self.reducers):
                return
            self.reducers = kept

    def _is_free(self, *atoms: Atom) -> bool:
        return not self.flat.needs(*atoms) & ~(INDEX | bits(self.leading))

    def _lead(self) -> None:
        """Find the leading carries, if having them early frees any costly work."""
        flat = self.flat

        def is_light(at: int) -> bool:
            aval = flat.carry_in[at].aval
            small = is_key(aval) or costs.size(aval) <= costs.LEADING_ELEMENTS
            return small and not any(map(costs.is_costly, flat.between((), [flat.carry_out[at]])))

        self.leading = [*filter(is_light, self.trailing)]
        while stuck := [at for at in self.leading if not self._is_free(flat.carry_out[at])]:
            self.leading = [at for at in self.leading if at not in stuck]
        freed = flat.needs(*(var for eqn in self._costly() for var in eqn.outvars))
        while True:
            self.leading, light = [at for at in self.leading if freed & bit(at)], self.leading
            more = flat.needs(*(flat.carry_out[at] for at in self.leading))
            if not more & ~freed:
                break
            self.leading, freed = light, freed | more
        known = INDEX | bits(self.leading)
        self.reducers = [each for each in self.reducers if not self._wants(each) & ~known]
        self._settle(exact=True)

    def _costly(self) -> list[core.JaxprEqn]:
        return [
            eqn
            for eqn in self.flat.eqns
            if self.flat.needs(*eqn.outvars)
            and self._is_free(*eqn.outvars)
            and costs.is_costly(eqn)
        ]

    def _sort_reads(self) -> None:
        """Find the slices that can be taken for all iterations in one, and the others."""
        flat = self.flat
        for eqn in flat.eqns:
            if eqn.primitive.name == "dynamic_slice" and not flat.needs(eqn.invars[0]):
                window = self.lines.read(eqn)
                axis = window and window.axis
                if window and axis is not None and (window.tiles or window.sizes[axis] == 1):
                    self.reads[eqn.outvars[0]] = window
                elif flat.needs(*eqn.outvars) == INDEX:
                    self.bent.append(eqn)

    def _batched(self) -> list[core.Var]:
        """The variables that the vectorized stage hands on."""
        flat = self.flat
        wanted = [atom for reducer in self.reducers for atom in reducer.inputs]
        if self.complete:
            return [*dict.fromkeys(jaxprs.variables([*wanted, *flat.outputs]))]
        hoisted = {var for eqn in self._costly() for var in eqn.outvars}
        if not hoisted:
            return []
        for eqn in flat.eqns:  # With the costly work goes what follows from it, unless that grows.
            sizes = [costs.size(var.aval) for var in jaxprs.variables(eqn.invars) if var in hoisted]
            if sizes and self._is_free(*eqn.outvars):
                hoisted.update(var for var in eqn.outvars if costs.size(var.aval) <= max(sizes))
        ends = [*(flat.carry_out[at] for at in self.trailing), *flat.outputs]
        rest = flat.between(hoisted, ends, effects=True)
        used = jaxprs.used_by(rest, ends)
        return [*dict.fromkeys([*jaxprs.variables(wanted), *(v for v in used if v in hoisted)])]

    @property
    def summed(self) -> list[Atom]:
        """The terms of the sums, products and the like."""
        totals = (each for each in self.reducers if isinstance(each, reducers.Total))
        return [atom for total in totals for atom in total.inputs]

    @property
    def droppable(self) -> list[core.Var]:
        """The vectorized stage's variables of which some iterations' values may go unused."""
        totals = (each for each in self.reducers if isinstance(each, reducers.Total))
        always = (update.value for total in totals for update in total.chain if not update.guards)
        used = set(jaxprs.variables(always))
        return [var for var in self.batched if var not in used]

    @property
    def vectorized(self) -> list[core.JaxprEqn]:
        """The equations of the vectorized stage that differ between iterations."""
        eqns = self.flat.between((), self.batched)
        return [eqn for eqn in eqns if self.flat.needs(*eqn.outvars)]
