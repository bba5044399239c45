"""Tell whether two lists of equations are the same but for their operands and slice offsets."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from autojit._context.ownership import HOME
from autojit._ir.jaxprs import is_literal

_JAX = jax.__file__.removesuffix("__init__.py")


class Offset(NamedTuple):
    """A slice's start, as an operand."""

    val: int


def is_movable_slice(eqn: Any) -> bool:
    return eqn.primitive.name == "slice" and set(eqn.params["strides"] or [1]) == {1}


def is_variable(operand: Any) -> bool:
    return type(operand) is not Offset and not is_literal(operand)


def identity(operand: Any) -> Hashable:
    found: Hashable = operand
    return (operand.aval, np.asarray(operand.val).tobytes()) if is_literal(operand) else found


def hashable(value: object) -> Hashable:
    """The value, or its address if it has no hash. Some classes say so only when asked for one."""
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def _parameter(value: Any) -> Hashable:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        jaxpr: Any = getattr(value, "jaxpr", value)
        names = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
        key, operands = signature(jaxpr.eqns, names)
        outputs = [identity(atom) if is_literal(atom) else names[atom] for atom in jaxpr.outvars]
        consts = map(id, getattr(value, "consts", ()))
        return key, *map(identity, operands), *outputs, *consts, *(v.aval for v in jaxpr.invars)
    if type(value) in (tuple, list):
        return tuple(map(_parameter, value))
    return hashable(value)


def _parameters(eqn: Any) -> Hashable:
    params = eqn.params
    if not params or is_movable_slice(eqn):
        return None
    if eqn.primitive.name == "custom_jvp_call":
        # A derivative rule is a closure that cannot be compared. JAX's and ours hold no state but
        # the constants of the call. A reverse rule may: `jax.custom_gradient` wraps the user's.
        called = params["call_jaxpr"]
        files = (part.debug_info.func_filename for part in (called.jaxpr, params["jvp_jaxpr_fun"]))
        if all(file and file.startswith((_JAX, HOME)) for file in files):
            return _parameter(called), *map(identity, eqn.invars[: params["num_consts"]])
    if eqn.primitive.name == "jit":
        return params["jaxpr"], _parameter(params["out_shardings"])
    return tuple((name, _parameter(value)) for name, value in params.items())


def signature(eqns: Sequence[Any], names: dict[Any, int]) -> tuple[Hashable, list[Any]]:
    """What must be equal, and the operands that may differ. Results are numbered in `names`."""
    key, operands = [], []
    for eqn in eqns:
        inputs = []
        for atom in eqn.invars:
            inside = not is_literal(atom) and atom in names
            inputs.append(names[atom] if inside else atom.aval)
            operands += [] if inside else [atom]
        if is_movable_slice(eqn):
            operands += map(Offset, eqn.params["start_indices"])
        for var in eqn.outvars:
            names[var] = len(names)
        key.append((eqn.primitive, _parameters(eqn), *inputs, *(var.aval for var in eqn.outvars)))
    return tuple(key), operands
