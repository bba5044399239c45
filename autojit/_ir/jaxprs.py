"""Make and run jaxprs."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend import core, source_info_util

from autojit._context.ownership import HOME

Env = dict[Any, Any]
MARK = "autojit.iteration"  # the name scope around each iteration that ran as Python

source_info_util.register_exclusion(HOME.rstrip(os.sep))  # JAX then points at the user's line.

# Stands for an input that was found in mid-trace. It is replaced before anything is lowered.
input_p = core.Primitive("autojit_input")
input_p.def_abstract_eval(lambda *, index, aval: aval)


def new_input(index: int, aval: Any) -> Any:
    return input_p.bind(index=index, aval=aval)


def trace(fn: Callable[..., Any], avals: Sequence[Any] = ()) -> Any:
    return jax.make_jaxpr(lambda *args: fn(*args))(*avals)  # JAX caches by function.


def is_jax(value: Any) -> bool:
    return issubclass(type(value), (jax.Array, jax.core.Tracer)) or isinstance(value, jax.Array)


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not is_literal(atom)]


def own_outputs(closed: Any) -> list[bool]:
    """For each output, whether it is more than a value of the trace around it."""
    pairs = zip(closed.jaxpr.constvars, closed.consts, strict=True)
    outer = {var for var, value in pairs if isinstance(value, jax.core.Tracer)}
    return [is_literal(atom) or atom not in outer for atom in closed.jaxpr.outvars]


def used_by(eqns: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The variables among these results and these equations' operands, each once."""
    atoms = [*results, *(atom for eqn in eqns for atom in eqn.invars)]
    return list(dict.fromkeys(variables(atoms)))


def needed(
    eqns: Sequence[Any], outputs: Iterable[Any], known: Iterable[Any] = (), effects: bool = True
) -> list[Any]:
    """The equations that lead from the `known` variables to the outputs, or to any effect."""
    known = set(known)
    live, kept = set(variables(outputs)) - known, []
    for eqn in reversed(eqns):
        if not live.isdisjoint(eqn.outvars) or (effects and has_effects(eqn)):
            live.update(var for var in variables(eqn.invars) if var not in known)
            kept.append(eqn)
    return kept[::-1]


def has_effects(thing: Any) -> bool:
    """Of an equation or a jaxpr. Naming a mesh axis is an effect only for JAX's bookkeeping."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in thing.effects)


def fetch(env: Env, atom: Any) -> Any:
    return atom.val if is_literal(atom) else env[atom]


def bind(eqn: Any, args: Sequence[Any]) -> list[Any]:
    """Run one equation under the current trace, with the user's line and without our marks."""
    own = tuple(s for s in eqn.source_info.name_stack.stack if not s.name.startswith(MARK))
    names = source_info_util.current_name_stack() + source_info_util.NameStack(own)
    with (
        source_info_util.user_context(eqn.source_info.traceback, name_stack=names),
        eqn.ctx.manager,
    ):
        result = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def run(eqns: Iterable[Any], env: Env) -> None:
    for eqn in eqns:
        env.update(zip(eqn.outvars, bind(eqn, [fetch(env, a) for a in eqn.invars]), strict=True))


def environment(closed: Any, args: Sequence[Any] = ()) -> Env:
    jaxpr = closed.jaxpr
    return dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))


def inner_jaxprs(eqn: Any) -> list[Any]:
    return list(core.jaxprs_in_params(eqn.params))


def every_eqn(eqns: Iterable[Any]) -> Iterable[Any]:
    for eqn in eqns:
        yield eqn
        for inner in inner_jaxprs(eqn):
            yield from every_eqn(inner.eqns)
