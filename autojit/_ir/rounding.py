"""Make a test and the lines that it guards see one value.

XLA copies cheap arithmetic into each kernel that uses it, and may fuse a product and a sum into
one rounding in some copies and not in others. `r * r - g * g` is then 0 for `if room < 0` and
negative for `sqrt(room)`. So a product on its way into a sum is *pinned*, that is rounded by itself
as in eager JAX, if a test depends on it, or if it is made only of values that a test depends on.
It is also pinned where it may cancel exactly, as in `a * b - b * a` and `sqrt(r2 - x * x)`.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from autojit._ir import costs, editing, jaxprs, scopes, traits, wide
from autojit._ir.editing import Atom, Eqns
from autojit._ir.traits import ADDITIONS, COMPARISONS

_PRODUCTS = "mul", "div", "square", "integer_pow"  # XLA turns some divisions into products.
_REGROUPED = "div", "sqrt", "exp", "pow"  # XLA rewrites a quotient of their results.
# They may turn a rounding error near zero into another sign, another whole number or a NaN.
_SHARP = {*COMPARISONS, "sqrt", "rsqrt", "log", "pow", "sign", "floor", "ceil", "asin", "acos"}
_PASSING = {
    "broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze", "transpose", "neg",
    "abs", "select_n", "stop_gradient", "slice",
}  # fmt: skip
_CHEAP = traits.EXACT | traits.ELEMENTWISE


def pinned(eqns: Eqns, outputs: Sequence[Atom], carries: Sequence[core.Var] = ()) -> Eqns:
    """The equations of a program or of a loop's body, with their pins.

    The first outputs are the new values of the `carries`. A flag among those is a test, and what
    it tests is tested in the next iteration too.
    """
    eqns = _kept_apart(_cancelling_exactly(eqns))
    if not ((carries or scopes.has_control(eqns)) and _could_matter(eqns, outputs)):
        return eqns
    every = zip(carries, outputs, strict=False)
    pairs = [(old, new) for old, new in every if isinstance(new, core.Var)]
    tested = _tested(eqns, [new for _, new in pairs if not traits.is_inexact_atom(new)])
    return _where_tested(eqns, tested | {old for old, new in pairs if new in tested}, set())


def _is_self_test(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name in COMPARISONS and eqn.invars[0] is eqn.invars[1]


def _hidden(eqns: Eqns) -> set[core.Var]:
    """The results of each `x if x == x else y`, in which XLA cannot see what made `x`."""
    tests = {id(eqn.outvars[0]): eqn.invars[0] for eqn in eqns if _is_self_test(eqn)}
    choices = (eqn for eqn in eqns if eqn.primitive.name == "select_n") if tests else ()
    return {eqn.outvars[0] for eqn in choices if tests.get(id(eqn.invars[0])) is eqn.invars[-1]}


def _made_by(names: Sequence[str], eqns: Eqns, hidden: set[core.Var]) -> set[core.Var]:
    """The floats that XLA can see to be made by one of these primitives."""
    found = set[core.Var]()
    for eqn in eqns:
        name = eqn.primitive.name
        is_passed = name in traits.EXACT and not found.isdisjoint(jaxprs.variables(eqn.invars))
        if is_passed or name in names:
            found.update(var for var in eqn.outvars if _is_real(var) and var not in hidden)
    return found


def _cancelling_exactly(eqns: Eqns) -> Eqns:
    """The equations with pins in each difference that is of two products, or that is `_SHARP`'s.

    NumPy's float64 gets them in quotients, and in sums of whole arrays, where they cost little.
    """
    hidden, found = _hidden(eqns), list[core.JaxprEqn]()
    products, arrays, regrouped = _made_by(_PRODUCTS, eqns, hidden), set(), set()
    if any(map(_is_numpys, products)):  # A quotient is among the products.
        whole = [eqn for eqn in eqns if scopes.VECTORIZED not in scopes.names(eqn)]
        wide_products = filter(_is_numpys, _made_by(_PRODUCTS, whole, hidden))
        arrays = {var for var in wide_products if costs.size(var.aval) > 1}
        regrouped = {*filter(_is_numpys, _made_by(_REGROUPED, eqns, hidden))}
    powers, masks = _made_by(("exp", "pow"), eqns, hidden), _masks(eqns)
    sharp, equated = set[core.Var](), set[core.Var]()  # what `_SHARP` takes, and what `==` does
    for eqn in reversed(eqns):
        name, wanted = eqn.primitive.name, list[core.Var]()
        if name in _SHARP and not _is_self_test(eqn):
            sharp.update(operands := jaxprs.variables(eqn.invars))
            equated.update(operands if name in ("eq", "ne") else ())
            wanted = [x for x in operands if x in powers] if name in ("log", "pow") else []
        elif name == "mul":  # Eager JAX also makes a choice of a flag that `multiply` converts.
            own = eqn.source_info.traceback
            wanted = [x for x in jaxprs.variables(eqn.invars) if x in masks]
            wanted = [x for x in wanted if _is_numpys(x) or masks[x] is not own]
        elif name in _PASSING or name in ADDITIONS:
            operands = jaxprs.variables(eqn.invars)
            is_sharp, is_equated = eqn.outvars[0] in sharp, eqn.outvars[0] in equated
            sharp.update(operands if is_sharp else ())
            equated.update(operands if is_equated else ())
            fused = [var for var in operands if var in products] if name in ADDITIONS else []
            may_cancel = is_equated or name == "sub" and (is_sharp or len(fused) > 1)
            wanted = fused if may_cancel or not arrays.isdisjoint(fused) else []
        elif name == "div":
            wanted = [var for var in jaxprs.variables(eqn.invars) if var in regrouped]
        elif name == "cond":
            eqn = editing.with_inner(eqn, _side)
        found += reversed(_pinning(eqn, wanted, {})) if wanted else [eqn]
    return found[::-1]


def _masks(eqns: Eqns) -> dict[core.Var, Any]:
    """Where each float was made of a flag. XLA takes a product with one for 0, even of a NaN."""
    found = dict[core.Var, Any]()
    for eqn in eqns:
        name = eqn.primitive.name
        if name == "convert_element_type" and getattr(eqn.invars[0].aval, "dtype", 0) == np.bool_:
            if _is_real(eqn.outvars[0]):
                found[eqn.outvars[0]] = eqn.source_info.traceback
        elif name in ("broadcast_in_dim", "reshape", "convert_element_type"):
            if not jaxprs.is_literal(old := eqn.invars[0]) and old in found:
                found.update({var: found[old] for var in eqn.outvars if _is_real(var)})
    return found


def _is_numpys(var: Any) -> bool:
    return wide.is_wide(var.aval.dtype)


def _side(closed: core.ClosedJaxpr) -> Any:
    return editing.with_eqns(closed, _cancelling_exactly(closed.eqns))


def _pinning(eqn: core.JaxprEqn, operands: Iterable[core.Var], pins: dict[Any, core.Var]) -> Eqns:
    """A pin for each of these operands that `pins` lacks, and then the equation on the pins."""
    new = {var: core.Var(var.aval) for var in operands if var not in pins}
    pins |= new
    made = (
        _pin(var.aval).replace(invars=[var], outvars=[result], source_info=eqn.source_info)
        for var, result in new.items()
    )
    return [*made, eqn.replace(invars=[editing.renamed(pins, atom) for atom in eqn.invars])]


def _second_shifts(eqns: Eqns) -> Iterator[tuple[core.JaxprEqn, bool]]:
    """Each last operation of an `(x + a) - b`, and whether the two constants may nearly cancel."""
    shifts = dict[Atom, float]()
    for eqn in eqns:
        is_shift = eqn.primitive.name in ADDITIONS and sum(map(jaxprs.is_literal, eqn.invars)) == 1
        if is_shift and _is_real(var := jaxprs.variables(eqn.invars)[0]):
            constant: Any = next(filter(jaxprs.is_literal, eqn.invars))
            size = shifts[eqn.outvars[0]] = abs(float(constant.val))
            if var in shifts:
                yield eqn, abs(size - shifts[var]) < size / 2


def _kept_apart(eqns: Eqns) -> Eqns:
    """The equations with a pin in `(x + a) - b`, if XLA would first cancel the two constants.

    If an iteration of a Python loop needs one then all get theirs, so that they can still fold.
    """

    def is_in_loop(eqn: core.JaxprEqn) -> bool:
        return any(name.startswith(jaxprs.MARK) for name in scopes.names(eqn))

    shifts, found = [*_second_shifts(eqns)], list[core.JaxprEqn]()
    in_loops = any(cancels and is_in_loop(eqn) for eqn, cancels in shifts)
    wanted = {id(eqn) for eqn, cancels in shifts if cancels or in_loops and is_in_loop(eqn)}
    for eqn in eqns if wanted else ():
        found += _pinning(eqn, jaxprs.variables(eqn.invars), {}) if id(eqn) in wanted else [eqn]
    return found or eqns


def _could_matter(eqns: Eqns, outputs: Sequence[Atom]) -> bool:
    """Whether a sum is both compared and used otherwise, or any function may be singular.

    Anywhere else two roundings differ only by rounding, and pins double the time of a scalar loop.
    """
    uses = editing.uses(eqns, outputs)
    compared: set[core.Var] = set()
    for eqn in reversed(eqns):
        name, inner = eqn.primitive.name, jaxprs.inner_jaxprs(eqn)
        if any(_could_matter(jaxpr.eqns, jaxpr.outvars) for jaxpr in inner):
            return True
        if not inner and _may_be_singular(eqn):
            return True
        results = compared.intersection(eqn.outvars)
        if (name in ADDITIONS or inner) and any(uses[var] > 1 for var in results):
            return True
        if name in COMPARISONS or (results and (name in traits.LINEAR or inner)):
            compared.update(filter(traits.is_inexact_atom, jaxprs.variables(eqn.invars)))
            if name in traits.EXACT and any(uses[var] > 1 for var in results):
                uses.update(jaxprs.variables(eqn.invars))
    return False


def _may_be_singular(eqn: core.JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name == "integer_pow":
        return bool(eqn.params["y"] < 0)
    if name == "div" and jaxprs.is_literal(eqn.invars[1]):
        return False
    regular = name in traits.LINEAR or name in traits.POLYNOMIAL
    return not regular and any(map(traits.is_inexact_atom, eqn.outvars))


def _is_copied(eqn: core.JaxprEqn) -> bool:
    """Whether XLA may work an equation out again for each of its users."""
    if eqn.primitive.name in traits.CALLS:
        return not traits.has_loop([eqn])
    return eqn.primitive.name in _CHEAP or not any(map(traits.is_inexact_atom, eqn.outvars))


def _tested(
    eqns: Eqns, flags: Iterable[core.Var], floats: Iterable[core.Var] = ()
) -> set[core.Var]:
    """The variables from which cheap arithmetic makes these floats, these flags, and the tests."""
    deciding, tested = set(flags), set(floats)
    for eqn in reversed(eqns):
        operands = jaxprs.variables(eqn.invars)
        decides = not deciding.isdisjoint(eqn.outvars)
        if decides or scopes.CONTROL in scopes.names(eqn):
            deciding.update(var for var in operands if not traits.is_inexact_atom(var))
        feeds = (decides and _compares(eqn)) or not tested.isdisjoint(eqn.outvars)
        if feeds and _is_copied(eqn):
            tested.update(operands)
    return tested


def _compares(eqn: core.JaxprEqn) -> bool:
    """Whether an equation gives a flag that rounding could change."""
    names = (each.primitive.name for each in jaxprs.every_eqn([eqn]))
    return any(map(traits.is_inexact_atom, eqn.invars)) and any(n in COMPARISONS for n in names)


def _where_tested(eqns: Eqns, tested: set[core.Var], products: set[core.Var]) -> Eqns:
    """The equations with a pin on each `tested` product that goes into a sum.

    Their results join `tested` and `products` where they belong.
    """
    found, pins, hidden = list[core.JaxprEqn](), dict[core.Var, core.Var](), _hidden(eqns)
    for eqn in eqns:
        name, operands = eqn.primitive.name, jaxprs.variables(eqn.invars)
        data = [var for var in operands if traits.is_inexact_atom(var)] or operands
        ends_on_a_test = scopes.GUARDED in scopes.names(eqn)
        if ends_on_a_test or (tested.issuperset(data) and _is_copied(eqn)):
            tested.update(eqn.outvars)
        if name in ADDITIONS and not products.isdisjoint(operands):
            *made, eqn = _pinning(eqn, [var for var in operands if var in products], pins)
            found += made
        elif name in _PRODUCTS:
            products.update(filter(_is_real, tested.intersection(eqn.outvars)))
        elif name == "cond" or (name == "jit" and not is_pin(eqn)):
            eqn = _entered(eqn, tested, products)
        elif name in traits.EXACT and not products.isdisjoint(operands):
            products.update(filter(_is_real, {*eqn.outvars} - hidden))
        found.append(eqn)
    return found


def _is_real(var: Any) -> bool:
    return traits.is_inexact_atom(var) and traits.is_ordered(var.aval.dtype)


def _entered(eqn: core.JaxprEqn, tested: set[core.Var], products: set[core.Var]) -> core.JaxprEqn:
    """A `cond` or a `jit` with the pins that belong inside it."""
    operands = eqn.invars[eqn.primitive.name == "cond" :]

    def paired(inner: Sequence[Any], outer: Sequence[Any]) -> list[tuple[core.Var, core.Var]]:
        return [p for p in zip(inner, outer, strict=True) if not any(map(jaxprs.is_literal, p))]

    def edit(closed: core.ClosedJaxpr) -> Any:
        jaxpr = closed.jaxpr
        inputs, outputs = paired(jaxpr.invars, operands), paired(jaxpr.outvars, eqn.outvars)
        given = [inner for inner, outer in inputs if outer in tested]
        flags = [inner for inner, _ in outputs if given and not traits.is_inexact_atom(inner)]
        inside = _tested(jaxpr.eqns, flags, [inner for inner, outer in outputs if outer in tested])
        made = {inner for inner, outer in inputs if outer in products}
        edited = editing.with_eqns(closed, _where_tested(jaxpr.eqns, inside.union(given), made))
        products.update(outer for inner, outer in outputs if inner in made)
        return edited

    return editing.with_inner(eqn, edit)


def is_pin(eqn: core.JaxprEqn) -> bool:
    """Whether an equation is a pin."""
    return eqn.primitive.name == "jit" and eqn.params["name"] == _autojit_pin.__name__


def _autojit_pin(x: jax.Array) -> jax.Array:
    """`x`, in a way that no compiler sees through, as JAX 0.10's does an `optimization_barrier`."""
    return lax.select(lax.eq(x, x), x, lax.add(x, lax.full_like(x, 1, shape=())))


@functools.lru_cache(maxsize=256)
def _pin(aval: jax.core.ShapedArray) -> core.JaxprEqn:
    with wide.enabled_for(aval.dtype):
        return editing.call(jax.jit(_autojit_pin), [core.Var(aval)], [core.Var(aval)])


def pin(x: jax.Array) -> Any:
    """`x`, rounded by itself."""
    return jaxprs.bind(_pin(jax.typeof(x)), [x])[0]
