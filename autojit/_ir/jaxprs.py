"""Make and run jaxprs."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.extend import core, source_info_util

from autojit._context.ownership import HOME
from autojit._ir import wide

Env = dict[Any, Any]  # the value of each variable
Step = Callable[[core.JaxprEqn, list[Any]], list[Any]]  # from an equation's operands to its results
MARK = "autojit.iteration"  # the name scope around each iteration that ran as Python

source_info_util.register_exclusion(HOME.rstrip(os.sep))  # JAX then points at the user's line.

# Stands for an input that was found in mid-trace. It is replaced before anything is lowered.
input_p = core.Primitive("autojit_input")
input_p.def_abstract_eval(lambda *, index, aval: aval)


def new_input(index: int, aval: jax.core.AbstractValue) -> Any:
    """A tracer for the program's input at `index`, made in mid-trace."""
    return input_p.bind(index=index, aval=aval)


def trace(fn: Callable[..., Any], avals: Sequence[Any] = ()) -> Any:
    """The closed jaxpr of `fn` on arguments of these types, traced afresh."""
    return jax.make_jaxpr(lambda *args: fn(*args))(*avals)  # JAX caches by function.


def is_jax(value: object) -> bool:
    """Whether a value is a JAX array or a tracer."""
    return issubclass(type(value), (jax.Array, jax.core.Tracer)) or isinstance(value, jax.Array)


def is_literal(atom: object) -> bool:
    """Whether an atom is a literal, and so no variable."""
    return isinstance(atom, core.Literal)


def variables(atoms: Iterable[Any]) -> list[Any]:
    """The atoms that are not literals."""
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def opened(jaxpr: Any) -> core.Jaxpr:
    """An open or closed jaxpr as an open one. From JAX 0.12 on they are one class."""
    found: core.Jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    return found


def own_outputs(closed: Any, tracers: Sequence[object]) -> list[bool]:
    """For each output, whether its tracer is more than a value of the trace around the jaxpr."""
    outer, pairs = constants(closed), zip(closed.jaxpr.outvars, tracers, strict=True)
    return [is_literal(atom) or outer.get(atom) is not tracer for atom, tracer in pairs]


def used_by(eqns: Sequence[core.JaxprEqn], results: Sequence[Any]) -> list[Any]:
    """The variables among these results and these equations' operands, each once."""
    atoms = [*results, *(atom for eqn in eqns for atom in eqn.invars)]
    return list(dict.fromkeys(variables(atoms)))


def needed(
    eqns: Sequence[core.JaxprEqn],
    outputs: Iterable[Any],
    known: Iterable[Any] = (),
    effects: bool = True,
) -> list[Any]:
    """The equations that lead from the `known` variables to the outputs, or to any effect."""
    known = set(known)
    live, kept = set(variables(outputs)) - known, []
    for eqn in reversed(eqns):
        if not live.isdisjoint(eqn.outvars) or (effects and has_effects(eqn)):
            live.update(var for var in variables(eqn.invars) if var not in known)
            kept.append(eqn)
    return kept[::-1]


def axis_effects(thing: core.JaxprEqn | core.Jaxpr | core.ClosedJaxpr) -> set[core.Effect]:
    """Those of the effects of an equation or a jaxpr that only name a mapped axis."""
    return {effect for effect in thing.effects if type(effect).__name__ == "NamedAxisEffect"}


def has_effects(thing: core.JaxprEqn | core.Jaxpr | core.ClosedJaxpr) -> bool:
    """Whether an equation or a jaxpr has effects. Naming a mesh axis does not count as one."""
    return bool(thing.effects) and len(thing.effects) > len(axis_effects(thing))


def fetch(env: Env, atom: Any) -> Any:
    """The value of a literal, or of a variable in `env`."""
    return atom.val if is_literal(atom) else env[atom]


def operands(eqn: core.JaxprEqn, env: Env) -> list[Any]:
    """The values of an equation's operands."""
    return [fetch(env, atom) for atom in eqn.invars]


def _own_names(eqn: core.JaxprEqn, mark: str = MARK) -> Any:
    own = tuple(s for s in eqn.source_info.name_stack.stack if not s.name.startswith(mark))
    return source_info_util.NameStack(own)


def unmarked(eqn: core.JaxprEqn, mark: str = MARK) -> Any:
    """An equation without the marks of the iterations that it is in, or without another mark."""
    return eqn.replace(source_info=eqn.source_info.replace(name_stack=_own_names(eqn, mark)))


def bind(eqn: core.JaxprEqn, args: Sequence[Any]) -> list[Any]:
    """Run one equation under the current trace, with the user's line and without our marks."""
    names = source_info_util.current_name_stack() + _own_names(eqn)
    with (
        source_info_util.user_context(eqn.source_info.traceback, name_stack=names),
        eqn.ctx.manager,
        wide.enabled_for(*(getattr(v.aval, "dtype", None) for v in (*eqn.invars, *eqn.outvars))),
    ):
        result = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def iterations_of(eqn: core.JaxprEqn) -> AbstractContextManager[object]:
    """A scope that restores the marks that `bind` drops, for a pass before folding."""
    marks = tuple(s for s in eqn.source_info.name_stack.stack if s.name.startswith(MARK))
    scope: AbstractContextManager[object] = source_info_util.user_context(
        eqn.source_info.traceback, name_stack=source_info_util.NameStack(marks)
    )
    return scope


def run(eqns: Iterable[core.JaxprEqn], env: Env, step: Step = bind) -> None:
    """Run each equation by `step` under the current trace, adding its results to `env`."""
    for eqn in eqns:
        env.update(zip(eqn.outvars, step(eqn, operands(eqn, env)), strict=True))


def constants(closed: core.Jaxpr | core.ClosedJaxpr) -> Env:
    """The values of a jaxpr's constants. An open one must have none."""
    return dict(zip(opened(closed).constvars, getattr(closed, "consts", ()), strict=True))


def environment(closed: core.Jaxpr | core.ClosedJaxpr, args: Sequence[Any] = ()) -> Env:
    """The values of a jaxpr's constants and inputs."""
    return constants(closed) | dict(zip(opened(closed).invars, args, strict=True))


def evaluate(
    closed: core.Jaxpr | core.ClosedJaxpr, args: Sequence[Any], step: Step = bind
) -> list[Any]:
    """The outputs of a jaxpr. By default each equation runs as it is, in the mode that it needs."""
    run(closed.eqns, env := environment(closed, args), step)
    return [fetch(env, atom) for atom in opened(closed).outvars]


def callee(call: core.JaxprEqn) -> Any:
    """The jaxpr, open or closed, that a `jit` or a like equation calls."""
    return call.params.get("call_jaxpr") or call.params["jaxpr"]


def inner_jaxprs(eqn: core.JaxprEqn) -> list[Any]:
    """The jaxprs among an equation's parameters."""
    return list(core.jaxprs_in_params(eqn.params)) if eqn.params else []


def every_eqn(eqns: Iterable[core.JaxprEqn]) -> Iterator[Any]:
    """The equations and all those inside them, at any depth."""
    for eqn in eqns:
        yield eqn
        for inner in inner_jaxprs(eqn):
            yield from every_eqn(inner.eqns)
