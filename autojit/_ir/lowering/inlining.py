"""Open calls in and around loops and risky writes, so that passes see each array's whole life."""

import functools
from typing import Any

import jax
from jax import lax
from jax.extend import core

from autojit._ir import casts, editing, jaxprs, scopes, shields, traits, wide
from autojit._ir.lowering import overlaps, rewriting

_TRANSPARENT = {
    "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "autojit_linear",
    "autojit_call",
}  # fmt: skip


def inlined(closed: core.ClosedJaxpr, in_loop: bool = False) -> Any:
    """The jaxpr with no call in or around a loop, and no mark that only derivatives need."""
    eqns, step = jaxprs.needed(closed.eqns, closed.jaxpr.outvars), functools.partial(_step, in_loop)
    return rewriting.retraced(closed, lambda env: jaxprs.run(eqns, env, step))


def _is_transparent(eqn: core.JaxprEqn) -> bool:
    """Whether an equation is a call that means nothing more, now that no derivative is taken."""
    if eqn.primitive.name == "remat2":
        return not (eqn.params["prevent_cse"] and eqn.params["differentiated"])
    return eqn.primitive.name in _TRANSPARENT or shields.is_plain_call(eqn)


def _is_worth_opening(eqn: core.JaxprEqn, in_loop: bool) -> bool:
    has_array = in_loop and any(map(rewriting.is_large, (*eqn.invars, *eqn.outvars)))
    return has_array or traits.has_loop([eqn]) or overlaps.are_inside(eqn)


def _step(in_loop: bool, eqn: core.JaxprEqn, args: list[Any]) -> list[Any]:
    name = eqn.primitive.name
    if name == "copy" and scopes.CONTROL in scopes.names(eqn):
        return args
    if _is_transparent(eqn) and _is_worth_opening(eqn, in_loop):
        callee = jaxprs.callee(eqn)
        callee = editing.with_eqns(
            callee, jaxprs.needed(callee.eqns, jaxprs.opened(callee).outvars)
        )
        return jaxprs.evaluate(callee, args, functools.partial(_step, in_loop))
    if name in traits.CONTROL_FLOW and _is_worth_opening(eqn, in_loop):
        edit = functools.partial(inlined, in_loop=in_loop or name in traits.LOOPS)
        return jaxprs.bind(editing.with_inner(eqn, edit), args)
    return [as_update(eqn, *args)] if in_loop and is_one_window(eqn) else jaxprs.bind(eqn, args)


def is_one_window(eqn: Any) -> bool:
    """Whether an equation is a scatter to one place of a large array, which it sets or adds to."""
    name, params = eqn.primitive.name, eqn.params
    if name != "scatter-add" and (name != "scatter" or params["update_jaxpr"] is not None):
        return False
    array, indices, _ = (atom.aval for atom in eqn.invars)
    is_plain = indices.ndim == 1 and indices.dtype.kind == "i" and indices.dtype.itemsize >= 4
    is_plain = is_plain and getattr(array.dtype, "kind", "") in ("i", "u", "f", "c")
    return is_plain and rewriting.is_large(eqn.invars[0])


def as_update(eqn: Any, array: Any, indices: Any, values: Any) -> Any:
    """Such a scatter as a write of a slice, whose reads the later passes can see."""
    numbers, own = eqn.params["dimension_numbers"], iter(eqn.invars[2].aval.shape)
    shape = [1 if at in numbers.inserted_window_dims else next(own) for at in range(array.ndim)]
    starts: list[Any] = [lax.full_like(indices, 0, shape=())] * array.ndim
    fits = lax.full((), True)
    with wide.enabled_for(array.dtype, indices.dtype):
        for place, axis in enumerate(numbers.scatter_dims_to_operand_dims):
            starts[axis] = start = lax.index_in_dim(indices, place, keepdims=False)
            fits &= (start >= 0) & (start <= array.shape[axis] - shape[axis])
        old = lax.dynamic_slice(array, starts, shape, allow_negative_indices=False)
        new = lax.reshape(casts.cast(values, old.dtype, jax.typeof(old).weak_type), shape)
        new = lax.add(old, new) if eqn.primitive.name == "scatter-add" else new
        if eqn.params["mode"] != lax.GatherScatterMode.CLIP:
            new = lax.select(fits, new, old)
        return lax.dynamic_update_slice(array, new, starts, allow_negative_indices=False)
