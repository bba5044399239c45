"""Give a fast loop the derivatives of a slower one that JAX can differentiate in both modes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from autojit import _private
from autojit._ir.traits import is_inexact

Function = Callable[..., list[Any]]  # with a flat list of results


def _is_inexact(value: Any) -> bool:
    return is_inexact(jax.typeof(value).dtype)


def _with_rule(fast: Function, tangents_of: Callable[..., Any], args: Any) -> list[Any]:
    """`tangents_of(slow, primals, tangents)` sees a function of the perturbed leaves alone."""
    flat, tree = jax.tree.flatten(args)
    if not any(map(_is_inexact, flat)):
        return fast(*args)

    @jax.custom_jvp
    def loop(*flat: Any) -> list[Any]:
        return fast(*jax.tree.unflatten(tree, flat))

    def rule(primals: Any, tangents: Any) -> Any:
        zero = jax.custom_derivatives.SymbolicZero
        moving = [
            i for i, t in enumerate(tangents) if type(t) is not zero and _is_inexact(primals[i])
        ]
        return tangents_of(loop, tree, list(primals), {i: tangents[i] for i in moving})

    loop.defjvp(rule, symbolic_zeros=True)
    return loop(*flat)


def _partial(fn: Function, tree: Any, primals: list[Any], moving: Any) -> Function:
    def of_moving(*values: Any) -> list[Any]:
        changed = dict(zip(moving, values, strict=True))
        return fn(*tree.unflatten([changed.get(i, value) for i, value in enumerate(primals)]))

    return of_moving


def recomputed(step: Callable[..., Any]) -> Any:
    """A `scan`'s step of which a gradient stores only the arguments."""
    return jax.checkpoint(step, prevent_cse=False)


def like(reference: Function, fast: Function, *args: Any) -> list[Any]:
    """`fast(*args)`, differentiated as `reference(*args)` is."""

    def tangents_of(_: Any, tree: Any, primals: list[Any], tangents: dict[int, Any]) -> Any:
        fn = _partial(reference, tree, primals, tangents)
        return jax.jvp(fn, [primals[i] for i in tangents], list(tangents.values()))

    return _with_rule(fast, tangents_of, args)


def _transpose_stop(cotangent: Any, _: Any) -> list[Any]:
    """`vmap` of a `cond` inside a derivative rule stops the gradient of tangents too.

    JAX has no transpose for that (its issue 22011), so `grad` of `vmap` would fail on `like`.
    It is the identity, but for the NaNs that a side which is not taken makes of zeros.
    """
    zero = type(cotangent) is ad.Zero
    return [cotangent if zero else jnp.where(jnp.isnan(cotangent), 0, cotangent)]


ad.primitive_transposes.setdefault(lax.stop_gradient_p, _transpose_stop)


def through_while(stopping: Function, *args: Any) -> list[Any]:
    """`stopping(*args)`, a `while` with no bound, whose `loop` keyword picks the implementation.

    Forward mode runs `lax.while_loop`, and reverse mode Equinox's checkpointed loop. Neither
    serves both, so the tangent is one linear primitive that knows its own transpose.
    """

    def tangents_of(loop: Function, tree: Any, primals: list[Any], tangents: dict[int, Any]) -> Any:
        results, count, moving = loop(*primals), len(primals), list(tangents)
        floats = [i for i, result in enumerate(results) if _is_inexact(result)]

        def of_moving(flat: Any, **how: Any) -> Any:
            fn = _partial(lambda *args: stopping(*args, **how), tree, list(flat[:count]), moving)
            picked = lambda *values: [*map(fn(*values).__getitem__, floats)]  # noqa: E731
            return picked, [jnp.asarray(flat[i]) for i in moving]

        def forward(*flat: Any, batched: bool = False) -> Any:
            fn, values = of_moving(flat)
            return jax.jvp(fn, values, list(flat[count:]))[1]

        def backward(*flat: Any, batched: bool = False) -> Any:
            loop = _while_of_a_row if batched else _private.checkpointed_while
            fn, values = of_moving(flat, loop=loop)
            return list(jax.vjp(fn, *values)[1](list(flat[count:])))

        found = linear_p.bind(
            *primals, *tangents.values(), forward=forward, backward=backward, count=count
        )
        zeros = [np.zeros(jnp.shape(result), jax.dtypes.float0) for result in results]
        return results, [*(dict(enumerate(zeros)) | dict(zip(floats, found, strict=True))).values()]

    return _with_rule(stopping, tangents_of, args)


def _while_of_a_row(test: Callable[[Any], Any], body: Callable[[Any], Any], start: Any) -> Any:
    """Under `vmap` a row that has ended runs on, and a NaN there must not reach its gradient."""
    return _private.checkpointed_while(
        test, lambda state: lax.cond(test(state), body, lambda same: same, state), start
    )


# `forward(*args)`, which is linear in all but the first `count`. `backward` is its transpose.
linear_p = core.Primitive("autojit_linear")
linear_p.multiple_results = True


def _run(*args: Any, forward: Function, **_: Any) -> list[Any]:
    return forward(*args)


def _transpose(
    cotangents: Any, *args: Any, forward: Function, backward: Function, count: int
) -> Any:
    given = map(ad.instantiate_zeros, cotangents)
    found = linear_p.bind(*args[:count], *given, forward=backward, backward=forward, count=count)
    pairs = zip(args[count:], found, strict=True)
    return [None] * count + [value if ad.is_undefined_primal(arg) else None for arg, value in pairs]


def _jvp(primals: Any, tangents: Any, *, forward: Function, **_: Any) -> Any:
    moving = {i: t for i, t in enumerate(tangents) if type(t) is not ad.Zero}
    fn = _partial(forward, jax.tree.structure(list(primals)), list(primals), moving)
    return jax.jvp(fn, [primals[i] for i in moving], list(moving.values()))


def _batch(args: Any, axes: Any, *, forward: Function, backward: Function, count: int) -> Any:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    fixed = [axis if i < count else 0 for i, axis in enumerate(axes)]
    linear = [
        batching.bdim_at_front(a, axis, size)
        for a, axis in zip(args[count:], axes[count:], strict=True)
    ]

    def mapped(fn: Function) -> Function:
        row = functools.partial(fn, batched=True)
        return lambda *flat, **_: jax.vmap(row, (*fixed[:count], *[0] * (len(flat) - count)))(*flat)

    found = linear_p.bind(
        *args[:count], *linear, forward=mapped(forward), backward=mapped(backward), count=count
    )
    return found, [0] * len(found)


linear_p.def_impl(_run)
linear_p.def_abstract_eval(lambda *avals, forward, **_: jax.make_jaxpr(forward)(*avals).out_avals)
mlir.register_lowering(linear_p, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_transposes[linear_p] = _transpose
ad.primitive_jvps[linear_p] = _jvp
batching.primitive_batchers[linear_p] = _batch
