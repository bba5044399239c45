"""Order a loop body's reads of a large carry before its writes, so that it is updated in place.

XLA fuses a read into each of its users. If one of those is not the write, nothing says that it
runs first, and XLA copies the array at every iteration: 8,000 swaps then take 30 ms, not 0.2.
So what was read passes through a fence, together with what is written. An `optimization_barrier`
is gone before JAX 0.10 fuses, so the fence is a `cond` that always takes one side.
"""

from collections.abc import Sequence
from typing import Any

from jax import lax

from autojit._ir import casts, costs, jaxprs
from autojit._ir.jaxprs import Env

Steps = list[tuple[list[Any], Any]]  # the variables to fence, and then the equation to run


def _is_small_write(eqn: Any) -> bool:
    name = eqn.primitive.name
    if name != "dynamic_update_slice" and not name.startswith("scatter"):
        return False
    array, value = eqn.invars[0], eqn.invars[2 if name.startswith("scatter") else 1]
    return costs.size(array.aval) > max(costs.SELECT_ELEMENTS, 4 * costs.size(value.aval))


def _versions(eqns: Sequence[Any], carries: Sequence[Any]) -> tuple[Env, list[Any]]:
    """The state of a carry that each variable is, and the writes that end such a state."""
    same, writes = {var: var for var in carries}, []
    for eqn in eqns:
        if eqn.invars and not jaxprs.is_literal(array := eqn.invars[0]) and array in same:
            if _is_small_write(eqn):
                same[eqn.outvars[0]] = eqn.outvars[0]
                writes.append(eqn)
            elif eqn.primitive.name == "convert_element_type":
                same[eqn.outvars[0]] = same[array]
    return same, writes


def _descendants(eqns: Sequence[Any], roots: set[Any], stops: Env) -> set[Any]:
    found = set(roots)
    for eqn in eqns:
        if not found.isdisjoint(jaxprs.variables(eqn.invars)):
            found.update(var for var in eqn.outvars if var not in stops)
    return found


def plan(eqns: Sequence[Any], carries: Sequence[Any], results: Sequence[Any]) -> Steps:
    same, writes = _versions(eqns, carries)
    order, fenced = list(eqns), {}
    for write in writes:
        array = {var for var, state in same.items() if state is same[write.invars[0]]}
        at = next(at for at, eqn in enumerate(order) if eqn is write)
        before, after = order[:at], order[at + 1 :]
        late = _descendants(after, set(write.outvars), {})
        free = [e for e in after if late.isdisjoint(e.outvars)]
        reads = [v for e in free if array & {*jaxprs.variables(e.invars)} for v in e.outvars]
        early = jaxprs.needed(free, reads) if not any(map(jaxprs.has_effects, after)) else []
        moved = set(map(id, early))
        before, after = [*before, *early], [eqn for eqn in after if id(eqn) not in moved]
        order = [*before, write, *after]
        used = jaxprs.used_by(after, results)
        read = _descendants(before, array, same) - array
        if live := [var for var in used if var in read and hasattr(var.aval, "shape")]:
            fenced[id(write)] = [*dict.fromkeys([*live, *jaxprs.variables(write.invars[1:])])]
    return [(fenced.get(id(eqn), []), eqn) for eqn in order]


def run(steps: Steps, env: Env, index: Any) -> None:
    for variables, eqn in steps:
        if variables:
            env.update(zip(variables, _fenced(index, env, variables), strict=True))
        jaxprs.run([eqn], env)


def _fenced(index: Any, env: Env, variables: Sequence[Any]) -> Any:
    values = [casts.conform(env[var], var.aval) for var in variables]
    always = index * index != 2  # even where the index has wrapped
    return lax.cond(always, lambda: values, lambda: [casts.zeros(v.aval) for v in variables])
