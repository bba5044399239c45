"""Have a loop's callbacks run once for each iteration, in forward and in reverse mode.

Reverse mode splits a program in two by partial evaluation, which mistreats callbacks in three
ways. From a `scan` it drops an `io_callback` whose result is unused, and hoists any callback whose
operands do not change. A `while`, and a callback under `jax.checkpoint`, it puts in both halves.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import jax
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from autojit import _private
from autojit._ir import casts, editing, jaxprs, scopes

_CALLBACKS = "io_callback", "debug_callback", "debug_print"

# Uses its operands and does nothing. It has the one kind of effect that JAX does not drop.
_keep_p, _KEPT = core.Primitive("autojit_keep"), frozenset([jax.debug.DebugEffect()])
_keep_p.multiple_results = True
_keep_p.def_impl(lambda *_: [])
_keep_p.def_effectful_abstract_eval(lambda *_: ([], _KEPT))
mlir.register_lowering(_keep_p, lambda *_: [])

# Gives its operand, a tangent. Partial evaluation raises `error()`, and so does transposition.
_forward_p = core.Primitive("autojit_forward_only")


def _refuse(*_: object, error: Callable[[], Exception]) -> NoReturn:
    raise error()


def _split(trace: Any, tangent: Any, *, error: Callable[[], Exception]) -> Any:
    return tangent if tangent.is_known() else _refuse(error=error)


_forward_p.def_impl(lambda tangent, error: tangent)
_forward_p.def_abstract_eval(lambda tangent, error: tangent)
mlir.register_lowering(_forward_p, lambda _, tangent, error: [tangent], cacheable=False)
ad.deflinear2(_forward_p, _refuse)
batching.defvectorized(_forward_p)
pe.custom_partial_eval_rules[_forward_p] = _split


def keep(*results: jax.Array) -> None:
    """Keep a `scan`'s derivative from dropping the callback that gave these integers."""
    _keep_p.bind(*results)


def forward_only(tangent: jax.Array, error: Callable[[], Exception]) -> Any:
    """`tangent`, which raises `error()` unless it is taken together with its primal value."""
    return _forward_p.bind(tangent, error=error)


def has_users_callback(eqns: Iterable[core.JaxprEqn]) -> bool:
    """Whether the user's code has called one of JAX's own callbacks with effects, at any depth."""
    found = (eqn for eqn in jaxprs.every_eqn(eqns) if eqn.primitive.name in _CALLBACKS)
    return any(scopes.CALLBACK not in scopes.names(eqn) for eqn in found)


def in_each_iteration(index: jax.Array, eqn: core.JaxprEqn, args: list[Any]) -> list[Any]:
    """Run an equation of a `scan`. One with a user's callback is tied to the `index` by a `cond`.

    Callbacks of ours need none, since they take the index and are kept.
    """
    if not (eqn.effects and has_users_callback([eqn])):
        return jaxprs.bind(eqn, args)

    def never() -> list[Any]:
        keep()
        return [casts.zeros(var.aval) for var in eqn.outvars]

    run = functools.partial(jaxprs.bind, eqn, args)
    return list(lax.cond(lax.eq(index, index), run, never))


def without_callbacks(closed: core.ClosedJaxpr) -> core.ClosedJaxpr | None:
    """A jaxpr with the same results and no effects, or None if its results depend on any."""
    found: core.ClosedJaxpr = _stripped(closed)
    return found if _only_calls(closed.eqns) and not _effectful(found.eqns) else None


def _stripped(jaxpr: Any) -> Any:
    if not isinstance(jaxpr, core.Jaxpr):
        return jaxpr.replace(jaxpr=_stripped(jaxpr.jaxpr))
    eqns = [*map(_silent, jaxprs.needed(jaxpr.eqns, jaxpr.outvars, effects=False))]
    return jaxpr.replace(eqns=eqns, effects=jaxprs.axis_effects(jaxpr))


def _silent(eqn: core.JaxprEqn) -> Any:
    if not (eqn.effects and jaxprs.inner_jaxprs(eqn)):
        return eqn
    return editing.with_inner(eqn, _stripped).replace(effects=jaxprs.axis_effects(eqn))


def _only_calls(eqns: Sequence[core.JaxprEqn]) -> bool:
    return _effectful(eqns) <= {*_CALLBACKS, _keep_p.name}


def _effectful(eqns: Sequence[core.JaxprEqn]) -> set[str]:
    """The primitives that have effects of their own among these equations, at any depth."""
    found = filter(jaxprs.has_effects, jaxprs.every_eqn(eqns))
    return {eqn.primitive.name for eqn in found if not jaxprs.inner_jaxprs(eqn)}


def _calling_once(rule: Callable[..., Any], *args: object) -> Any:
    """Split an equation as `rule` does for `jax.checkpoint`, but recompute no callback of ours."""
    first, second, *rest = rule(*args)
    is_repeated = first and second and jaxprs.has_effects(second) and _only_calls([second])
    if is_repeated and not has_users_callback([second]):
        second = _silent(second) if second.outvars else None
    return first, second, *rest


_private.amend_recomputation(_calling_once)
