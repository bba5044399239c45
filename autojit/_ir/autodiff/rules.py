"""Attach derivative rules to functions of flat arguments, with zeros that stay symbolic."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend import core
from jax.interpreters import ad

from autojit._ir import editing, jaxprs, traits
from autojit._ir.autodiff import linear


def of_some(fn: Callable[..., Any], args: Sequence[Any], some: Sequence[int]) -> Callable[..., Any]:
    """`fn` as a function of the arguments at these positions alone."""

    def partial(*values: object) -> Any:
        changed = dict(zip(some, values, strict=True))
        return fn(*(changed.get(at, value) for at, value in enumerate(args)))

    return partial


def with_rule(
    fn: Callable[..., list[Any]], rule: Callable[[list[Any], dict[int, Any]], Any]
) -> Callable[..., list[Any]]:
    """`fn` with a derivative rule that is given the primals, and by position each real tangent."""
    x64 = jax.config.jax_enable_x64  # The rule may be asked for while `wide` has turned this on.

    def sparse(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        moving = {
            at: tangent
            for at, tangent in enumerate(tangents)
            if type(tangent) is not SymbolicZero
            and traits.is_inexact(jax.typeof(primals[at]).dtype)
        }
        with jax.enable_x64(x64):
            return rule(list(primals), moving)

    wrapped = jax.custom_jvp(lambda *args: fn(*args))
    wrapped.defjvp(sparse, symbolic_zeros=True)
    return wrapped


def tangents_for(results: Sequence[Any], known: dict[int, Any]) -> list[Any]:
    """A tangent for each result: the known one, or a symbolic zero."""
    zeros = (SymbolicZero(jax.typeof(result).to_tangent_aval()) for result in results)
    return [known.get(at, zero) for at, zero in enumerate(zeros)]


def with_repaired_pullback(eqn: core.JaxprEqn) -> core.JaxprEqn:
    """A `custom_vjp` call inside another, whose rule repairs the first's for dropped values.

    Such a call cannot be given a forward rule, because JAX cannot map its tangent.
    """

    def run(*args: jax.Array) -> list[Any]:
        return jaxprs.bind(eqn, args)

    def forward(*args: jax.custom_derivatives.CustomVJPPrimal) -> Any:
        moving = [at for at, arg in enumerate(args) if arg.perturbed]
        primals = [arg.value for arg in args]
        results, pull = jax.vjp(of_some(run, primals, moving), *(primals[at] for at in moving))
        return results, (pull, dict.fromkeys(moving))

    def backward(saved: Any, given: Sequence[Any]) -> tuple[Any, ...]:
        pull, moving = saved
        residuals, tree = jax.tree.flatten(pull)

        def pullback(residuals: Sequence[Any], given: Sequence[Any]) -> list[Any]:
            return list(jax.tree.unflatten(tree, residuals)(given))

        given = [ad.zeros_like_aval(x.aval) if type(x) is SymbolicZero else x for x in given]
        found = linear.pulled_back(pullback, [True] * len(given), residuals, given)
        return tuple(map(dict(zip(moving, found, strict=True)).get, range(len(eqn.invars))))

    wrapped = jax.custom_vjp(run)
    wrapped.defvjp(forward, backward, symbolic_zeros=True)
    return editing.call(wrapped, eqn.invars, eqn.outvars)
