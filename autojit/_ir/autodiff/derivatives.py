"""Give a fast loop the derivatives of a slower one that JAX can differentiate in both modes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autojit import _private
from autojit._ir import casts, jaxprs, scopes, wide
from autojit._ir.autodiff import linear, rules, segments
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


def _packed(x: jax.Array) -> Any:
    """A value in 32-bit types: if it is wide, its words, and a zero that carries its derivative."""
    dtype = jax.typeof(x).dtype
    if not wide.is_wide(dtype):
        return x
    if not is_inexact(dtype):
        return wide.to_words(x), None
    narrow = jax.dtypes.canonicalize_dtype(dtype)
    with wide.enabled():
        zero = jnp.where(jnp.isfinite(x), lax.stop_gradient(x) - x, 0)
    return wide.to_words(x), casts.cast(zero, narrow, False)


def _unpacked(aval: jax.core.ShapedArray, packed: Any) -> Any:
    if not wide.is_wide(aval.dtype):
        return packed
    words, zero = packed
    x = wide.from_words(words, aval.dtype)
    return casts.conform(x if zero is None else lax.sub(x, casts.cast(zero, x.dtype, False)), aval)


def _checkpointed(
    steps: int, test: Callable[[Any], Any], step: Callable[[Any], Any], start: object
) -> Any:
    """Equinox's loop, with up to this many steps in each iteration.

    It cannot store a 64-bit value with 64-bit mode off.
    """

    def body(state: Any) -> Any:
        def once(state: Any, _: None) -> Any:
            with jax.named_scope(scopes.CONTROL):
                return lax.cond(test(state), step, lambda same: same, state), None

        return lax.scan(once, state, None, steps)[0] if steps > 1 else step(state)

    pack = functools.partial(jax.tree.map, _packed)
    unpack = functools.partial(jax.tree.map, _unpacked, jax.tree.map(jax.typeof, start))
    end = _private.checkpointed_while(
        lambda state: test(unpack(state)), lambda state: pack(body(unpack(state))), pack(start)
    )
    return unpack(end)


def through_while(stopping: Function, steps: int, *args: object) -> list[Any]:
    """`stopping(*args)`, a `while` with no bound, whose `loop` keyword picks the implementation.

    Forward mode runs `lax.while_loop`, and reverse mode Equinox's checkpointed loop. Neither
    serves both, so the tangent is one linear primitive that knows its own transpose. `steps` run
    between checkpoints.
    """
    fast = _flattened(stopping, args)

    def rule(primals: list[Any], tangents: dict[int, Any]) -> Any:
        results, count, moving = rules.with_rule(fast, rule)(*primals), len(primals), [*tangents]
        floats = [at for at, result in enumerate(results) if _is_inexact(result)]

        def of_moving(primals: Sequence[Any], **how: object) -> tuple[Function, list[Any]]:
            fn = rules.of_some(functools.partial(fast, **how), primals, moving)
            picked = lambda *values: [*map(fn(*values).__getitem__, floats)]  # noqa: E731
            return picked, [primals[at] for at in moving]

        def forward(*flat: jax.Array) -> Any:
            return jax.jvp(*of_moving(flat[:count]), list(flat[count:]))[1]

        def backward(primals: Sequence[Any], given: Sequence[Any]) -> list[Any]:
            fn, values = of_moving(primals, loop=functools.partial(_checkpointed, steps))
            with jax.check_tracer_leaks(False):  # Equinox's rule refers to tracers it never uses.
                return list(jax.vjp(fn, *values)[1](list(given)))

        def pullback(primals: Sequence[Any], given: Sequence[Any]) -> list[Any]:
            pairs = zip(given, jaxpr.out_avals, strict=True)
            given = [casts.zeros(aval) if each is None else each for each, aval in pairs]
            return scopes.droppable(linear.pulled_back(backward, droppable, primals, given))

        operands, droppable = [*primals, *tangents.values()], (True,) * len(floats)
        jaxpr = jaxprs.trace(forward, [*map(jax.typeof, operands)])
        found = linear.linear_p.bind(
            *operands, jaxpr=jaxpr, count=count, droppable=droppable, pullback=pullback
        )
        return results, rules.tangents_for(results, dict(zip(floats, found, strict=True)))

    return _call(fast, rule, args)


def forward_only(array: jax.Array, error: Callable[[], Exception]) -> Any:
    """`array`, which raises `error()` if reverse mode reaches it."""
    if not _is_inexact(array) or wide.is_wide(array.dtype):
        return array

    def pullback(*_: object) -> list[Any]:
        raise error()

    def rule(primals: Any, tangents: Any) -> Any:
        same = jaxprs.trace(lambda tangent: [tangent], [jax.typeof(tangents[0])])
        params = {"jaxpr": same, "count": 0, "droppable": (False,), "pullback": pullback}
        return primals[0], linear.linear_p.bind(*tangents, **params)[0]

    identity: Any = jax.custom_jvp(lambda x: x)
    identity.defjvp(rule)
    return identity(array)
