"""Rewrite one equation of a backward pass so that a zero cotangent always gives zero."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jax.extend import core

from autojit._ir import costs, traits
from autojit._ir.autodiff.scrubbing import Axes, scrub_p
from autojit._ir.editing import Atom


class _Pairing(NamedTuple):
    """Which axes of a product's cotangent line up with its other factor, and with its result."""

    factor: Axes
    result: Axes


class Scrubs:
    """The scrubs that some equations have already, from the repair of an inner region."""

    def __init__(self, eqns: Sequence[core.JaxprEqn]) -> None:
        scrubs = [eqn for eqn in eqns if eqn.primitive is scrub_p]
        self._before = {(id(eqn.invars[0]), id(each)) for eqn in scrubs for each in eqn.invars[1:]}
        self._after = {(id(eqn.outvars[0]), id(each)) for eqn in scrubs for each in eqn.invars[1:]}

    def covers(self, eqn: core.JaxprEqn, at: int) -> bool:
        """Whether an operand or a result of `eqn` is scrubbed where its operand `at` is zero."""
        cotangent = id(eqn.invars[at])
        return any((id(atom), cotangent) in self._after for atom in eqn.invars) or any(
            (id(var), cotangent) in self._before for var in eqn.outvars
        )


def absorbing(eqn: core.JaxprEqn, dropped: Sequence[int], mapped: int) -> list[core.JaxprEqn]:
    """Equations to replace `eqn`, whose operands at `dropped` may be cotangents of dropped values.

    Along each of its `mapped` axes, some rows may be dropped and others not.
    """
    name, atoms = eqn.primitive.name, eqn.invars
    if not dropped or traits.has_fixed_slope(eqn):
        return [eqn]
    if name not in ("mul", "div", "dot_general", "conv_general_dilated"):
        factors = [atom for at, atom in enumerate(atoms) if at not in dropped]
        if not any(map(_may_be_infinite, factors)):
            return [eqn]
        cotangents = [atoms[at] for at in dropped]
        return _scrub_results([eqn], cotangents, _rows([*cotangents, *eqn.outvars], mapped))
    eqns = [eqn]
    for at in dropped:
        factor = atoms[1 - at]
        divides = at == 0 and not (isinstance(factor, core.Literal) and factor.val)
        if divides if name == "div" else _may_be_infinite(factor):
            eqns = _product(eqn, eqns, at, mapped > 0)
    return eqns


def _may_be_infinite(atom: Atom) -> bool:
    return traits.is_inexact_atom(atom) and not traits.is_finite_literal(atom)


def _product(
    eqn: core.JaxprEqn, eqns: list[core.JaxprEqn], at: int, mapped: bool
) -> list[core.JaxprEqn]:
    """`eqns`, which hold a version of `eqn`, with its other factor or its result scrubbed."""
    name, cotangent, factor = eqn.primitive.name, eqn.invars[at], eqn.invars[1 - at]
    result = eqn.outvars[0]
    if name in ("mul", "div"):
        pairing = _Pairing(_aligned(factor, cotangent), _aligned(result, cotangent))
        whole = _shape(factor) == _shape(result)
        # A quotient's result alone would do for a first derivative, but not for a second.
        before, after = whole or name == "div", not whole or name == "div"
    else:
        pairing = (_dot if name == "dot_general" else _convolution)(eqn, at)
        small = costs.size(factor.aval) <= costs.size(result.aval)
        before, after = mapped or small, mapped or not small
    if before:
        place = next(i for i, each in enumerate(eqns) if each.primitive is eqn.primitive)
        operands, safe = list(eqns[place].invars), core.Var(factor.aval)
        scrub = _scrub(eqn, operands[1 - at], [cotangent], safe, pairing.factor, shared=after)
        operands[1 - at] = safe
        eqns = [*eqns[:place], scrub, eqns[place].replace(invars=operands), *eqns[place + 1 :]]
    return _scrub_results(eqns, [cotangent], pairing.result) if after else eqns


def _scrub_results(
    eqns: list[core.JaxprEqn], cotangents: Sequence[Atom], axes: Axes
) -> list[core.JaxprEqn]:
    last = eqns[-1]
    raw = {var: core.Var(var.aval) for var in last.outvars if traits.is_inexact_atom(var)}
    return [
        *eqns[:-1],
        last.replace(outvars=[raw.get(var, var) for var in last.outvars]),
        *(_scrub(last, before, cotangents, var, axes, shared=False) for var, before in raw.items()),
    ]


def _scrub(
    at: core.JaxprEqn,
    value: Atom,
    cotangents: Sequence[Atom],
    result: core.Var,
    axes: Axes,
    shared: bool,
) -> core.JaxprEqn:
    params = {"axes": axes, "shared": shared}
    return core.new_jaxpr_eqn(
        [value, *cotangents], [result], scrub_p, params, core.no_effects, at.source_info, at.ctx
    )


def _shape(atom: Atom) -> tuple[int, ...]:
    return tuple(getattr(atom.aval, "shape", ()))


def _aligned(value: Atom, cotangent: Atom) -> Axes:
    """The axes along which neither the value nor the cotangent is broadcast."""
    sizes = zip(_shape(value), _shape(cotangent), strict=False)
    return tuple((axis, axis) for axis, (mine, theirs) in enumerate(sizes) if mine == theirs)


def _rows(atoms: Sequence[Atom], mapped: int) -> Axes:
    """The first axes, which is where `vmap` puts the rows of a solve or the like."""
    sizes = itertools.islice(zip(*map(_shape, atoms), strict=False), mapped)
    count = len(list(itertools.takewhile(lambda each: len(set(each)) == 1, sizes)))
    return tuple((axis, axis) for axis in range(count))


def _dot(eqn: core.JaxprEqn, at: int) -> _Pairing:
    summed, batch = eqn.params["dimension_numbers"]
    free = [
        [axis for axis in range(len(_shape(atom))) if axis not in (*summed[i], *batch[i])]
        for i, atom in enumerate(eqn.invars)
    ]
    first = len(batch[at]) + at * len(free[0])
    paired = zip((*summed[1 - at], *batch[1 - at]), (*summed[at], *batch[at]), strict=True)
    return _Pairing(tuple(paired), (*enumerate(batch[at]), *enumerate(free[at], first)))


def _convolution(eqn: core.JaxprEqn, at: int) -> _Pairing:
    """The pairing of a convolution's axes.

    Each operand's first axis is kept and its second summed, unless they come in groups.
    """
    *operands, result = eqn.params["dimension_numbers"]
    mine, other = operands[at], operands[1 - at]
    sizes, others, results = map(_shape, (eqn.invars[at], eqn.invars[1 - at], eqn.outvars[0]))
    return _Pairing(
        ((other[1], mine[1]),) if others[other[1]] == sizes[mine[1]] else (),
        ((result[at], mine[0]),) if results[result[at]] == sizes[mine[0]] else (),
    )
