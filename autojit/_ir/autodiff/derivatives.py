"""Give a fast loop the derivatives of a slower one that JAX can differentiate in both modes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autojit._ir import jaxprs, scopes
from autojit._ir.autodiff import rules, segments
from autojit._ir.traits import is_inexact

Function = Callable[..., list[Any]]  # with a flat list of results


def _is_inexact(value: ArrayLike) -> bool:
    return is_inexact(jax.typeof(value).dtype)


def _flattened(fn: Function, args: Sequence[object]) -> Function:
    """`fn` as a function of the leaves of arguments like these."""
    tree = jax.tree.structure(args)
    return lambda *leaves, **options: fn(*jax.tree.unflatten(tree, leaves), **options)


def _call(
    fn: Function, rule: Callable[[list[Any], dict[int, Any]], Any], args: Sequence[object]
) -> list[Any]:
    leaves = jax.tree.leaves(args)
    if not any(map(_is_inexact, leaves)):
        return fn(*leaves)
    with jax.named_scope(scopes.CONTROL):
        return rules.with_rule(fn, rule)(*leaves)


def recomputed(step: Callable[..., Any]) -> Any:
    """A `scan`'s step of which a gradient stores only the arguments."""
    return jax.checkpoint(step, prevent_cse=False)


def like(reference: Function, fast: Function, *args: object) -> list[Any]:
    """`fast(*args)`, differentiated as `reference(*args)` is."""
    slow = _rows_first(_flattened(reference, args))

    def rule(primals: list[Any], tangents: dict[int, Any]) -> Any:
        return segments.jvp(jaxprs.trace(slow, [*map(jax.typeof, primals)]), primals, tangents)

    return _call(_rows_first(_flattened(fast, args)), rule, args)


def _rows_first(fn: Function) -> Function:
    """`fn`, whose results have the axis of any `vmap` first, because a `reshape` puts it there.

    JAX maps a function and its derivative rule apart, and trusts that they agree on that axis.
    """

    def reshaped(x: jax.Array) -> Any:
        aval = jax.typeof(x)
        sharding = aval.sharding if any(aval.sharding.spec) else None
        return lax.reshape_p.bind(x, new_sizes=aval.shape, dimensions=None, sharding=sharding)

    return lambda *args, **how: [reshaped(x) if jnp.ndim(x) else x for x in fn(*args, **how)]
