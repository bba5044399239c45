"""A call around a whole program, which every `grad` and `vmap` of it keeps.

That serves two ends. The last passes run as the call is lowered, and so see the backward pass too.
And 64-bit arrays stay intact: transformations run with 64-bit mode off, in which most of JAX's
rules would make 32-bit zeros and constants, so these rules apply JAX's with those types allowed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from autojit import _private
from autojit._ir import casts, costs, editing, jaxprs, traits, wide
from autojit._ir.autodiff import effects, linear, rules, segments
from autojit._ir.lowering import branches, tuning
from autojit._report.errors import AutojitError

call_p = core.Primitive("autojit_call")
call_p.multiple_results = True


def call(closed: core.ClosedJaxpr, *args: Any) -> list[Any]:
    """The outputs of a closed jaxpr."""
    pairs = jaxprs.constants(closed).items()
    outer = {var: value for var, value in pairs if isinstance(value, jax.core.Tracer)}

    def given_all(*values: jax.Array) -> list[Any]:
        env = jaxprs.environment(closed, values[len(outer) :])
        jaxprs.run(closed.jaxpr.eqns, env := env | dict(zip(outer, values, strict=False)))
        return [jaxprs.fetch(env, atom) for atom in closed.jaxpr.outvars]

    operands = [*outer.values(), *args]
    own = jaxprs.trace(given_all, [*map(jax.typeof, operands)]) if outer else closed
    return list(call_p.bind(*operands, jaxpr=own))


def _run(*args: Any, jaxpr: core.ClosedJaxpr) -> list[Any]:
    return editing.evaluate(tuning.tuned(branches.without_passengers(jaxpr)), args)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: core.ClosedJaxpr) -> Any:
    moving = {
        at: tangent
        for at, tangent in enumerate(tangents)
        if type(tangent) is not ad.Zero and traits.is_inexact_atom(jaxpr.jaxpr.invars[at])
    }
    count = len(jaxpr.out_avals)
    try:
        with wide.allowed():
            first, second, kept = segments.linearized(
                lambda *x: jaxprs.evaluate(jaxpr, x), primals, moving
            )
    except AutojitError as error:
        return _in_one_piece(jaxpr, primals, moving, error)
    if sum(map(costs.size, first.out_avals[count:])) > costs.MASKED_ELEMENTS and not jaxpr.effects:
        values, changes = call(jaxpr, *primals), _without_residuals(jaxpr, primals, moving, kept)
    else:
        values = call(first, *primals)
        changes = call(second, *values[count:], *moving.values())
    return values[:count], _with_zeros(jaxpr, kept, changes)


def _in_one_piece(
    jaxpr: core.ClosedJaxpr, primals: Sequence[Any], moving: dict[int, Any], error: AutojitError
) -> Any:
    """The forward derivative of a program that cannot be linearized, for which `error` says why."""

    def both(*args: jax.Array) -> list[Any]:
        fn = rules.of_some(lambda *x: jaxprs.evaluate(jaxpr, x), args[:count], [*moving])
        values, changes = jax.jvp(fn, [args[at] for at in moving], list(args[count:]))
        return [*values, *map(changes.__getitem__, floats)]

    count, outputs = len(primals), jaxpr.jaxpr.outvars
    floats = [at for at, atom in enumerate(outputs) if traits.is_inexact_atom(atom)]
    operands = [*primals, *(effects.forward_only(x, lambda: error) for x in moving.values())]
    with wide.allowed():
        closed = jaxprs.trace(both, [*map(jax.typeof, operands)])
    found = call(closed, *operands)
    return found[: len(outputs)], _with_zeros(jaxpr, floats, found[len(outputs) :])


def _with_zeros(jaxpr: core.ClosedJaxpr, kept: Sequence[int], changes: Sequence[Any]) -> list[Any]:
    """A tangent for each result, given those of the `kept` ones."""
    found = dict(zip(kept, changes, strict=True))
    zeros = (ad.Zero(aval.to_tangent_aval()) for aval in jaxpr.out_avals)
    return [found.get(at, zero) for at, zero in enumerate(zeros)]


def _without_residuals(
    jaxpr: core.ClosedJaxpr, primals: Sequence[Any], moving: dict[int, Any], kept: Sequence[int]
) -> Any:
    """The tangents of the `kept` results, for which forward mode stores no residuals."""

    def restricted(primals: Sequence[Any], wanted: Sequence[int]) -> tuple[Any, list[Any]]:
        """A function from the moving inputs to the wanted results, and those inputs."""
        run = rules.of_some(lambda *x: jaxprs.evaluate(jaxpr, x), primals, [*moving])
        return lambda *x: [*map(run(*x).__getitem__, wanted)], [primals[i] for i in moving]

    def called(fn: Callable[..., Any], *args: Any) -> list[Any]:
        with wide.allowed():
            return call(jaxprs.trace(fn, [*map(jax.typeof, args)]), *args)

    def forward(*args: jax.Array) -> Any:
        fn, points = restricted(args[:count], kept)
        return jax.jvp(fn, points, list(args[count:]))[1]

    def pullback(primals: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        present = {kept[i]: each for i, each in enumerate(given) if each is not None}

        def backward(*args: jax.Array) -> Any:
            fn, points = restricted(args[:count], [*present])
            return jax.vjp(fn, *points)[1](list(args[count:]))

        return called(backward, *primals, *present.values())

    count, operands = len(primals), [*primals, *moving.values()]
    closed = jaxprs.trace(functools.partial(called, forward), [*map(jax.typeof, operands)])
    params = {"count": count, "droppable": (False,) * len(kept), "pullback": pullback}
    return linear.linear_p.bind(*operands, jaxpr=closed, **params)


def _transpose(given: Sequence[Any], *args: Any, jaxpr: core.ClosedJaxpr) -> list[Any]:
    unknown = [at for at, arg in enumerate(args) if ad.is_undefined_primal(arg)]
    known = {at: arg for at, arg in enumerate(args) if at not in unknown}
    present = {at: each for at, each in enumerate(given) if type(each) is not ad.Zero}
    if not present:
        return [None] * len(args)
    needed = editing.with_outputs(jaxpr, [jaxpr.jaxpr.outvars[at] for at in present])

    def backward(*values: jax.Array) -> Any:
        all_ = [*map(dict(zip(known, values, strict=False)).get, range(len(args)))]
        forward = rules.of_some(lambda *x: jaxprs.evaluate(needed, x), all_, unknown)
        transposed = jax.linear_transpose(forward, *(args[at].aval for at in unknown))
        return list(transposed([*map(casts.conform, values[len(known) :], needed.out_avals)]))

    operands = [*known.values(), *present.values()]
    with wide.allowed():
        closed = jaxprs.trace(backward, [*map(jax.typeof, operands)])
    return [*map(dict(zip(unknown, call(closed, *operands), strict=True)).get, range(len(args)))]


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, jaxpr: core.ClosedJaxpr) -> Any:
    mapped, batched = linear.mapped_rows(jaxpr, args, axes)
    rows = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)

    def one_by_one(*args: jax.Array) -> list[Any]:
        pairs = enumerate(zip(args, axes, strict=True))
        stacks = {at: jnp.moveaxis(x, axis, 0) for at, (x, axis) in pairs if axis is not None}
        found = lax.map(
            lambda row: jaxprs.evaluate(jaxpr, [*(dict(enumerate(args)) | row).values()]), stacks
        )
        return [x if flag else x[0] for x, flag in zip(found, batched, strict=True)]

    if rows and not jaxpr.effects and tuning.is_spoilt_by_mapping(jaxpr, mapped):
        with wide.allowed():
            mapped = jaxprs.trace(one_by_one, [*map(jax.typeof, args)])
    return call(mapped, *args), [0 if flag else None for flag in batched]


def _lower(*args: Any, jaxpr: core.ClosedJaxpr) -> Any:
    with wide.enabled_in(jaxprs.every_eqn(jaxpr.eqns)):
        return mlir.lower_fun(_run, multiple_results=True)(*args, jaxpr=jaxpr)


call_p.def_impl(lambda *args, jaxpr: jax.jit(functools.partial(call, jaxpr))(*args))
call_p.def_effectful_abstract_eval(lambda *avals, jaxpr: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(call_p, _lower)
ad.primitive_jvps[call_p] = _jvp
ad.primitive_transposes[call_p] = _transpose
batching.primitive_batchers[call_p] = _batch
_private.check_as_call(call_p, wide.allowed)
# Lowering takes apart any composite primitive in the jaxpr. JAX would do so without 64-bit mode.
call_p.is_high = lambda *avals, jaxpr: False  # type: ignore[method-assign]
