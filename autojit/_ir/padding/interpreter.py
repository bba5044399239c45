"""Run a jaxpr with symbolic sizes on padded arrays, through calls, loops and custom derivatives."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, editing, jaxprs, traits, wide
from autojit._ir.padding import dims, moves, primitives
from autojit._ir.padding.layouts import NoRule, Padded, Sizes
from autojit._ir.padding.rules import RULES, Eqn, rule
from autojit._report.errors import refusal

__all__ = ["moves", "padded"]  # Importing `moves` adds its rules.
_OURS = primitives.take_p, primitives.put_p, primitives.size_p


def _is_symbolic(eqn: Eqn) -> bool:
    """Whether a symbolic size is anywhere in an equation."""
    return any(
        each.primitive in _OURS
        or dims.any_varies(each.invars)
        or dims.any_varies(each.outvars)
        or any(map(dims.varies, each.params.values()))
        for each in jaxprs.every_eqn([eqn])
    )


def padded(closed: core.ClosedJaxpr) -> Any:
    """A jaxpr with static shapes, for one whose inputs and outputs have them. Raises `NoRule`."""
    jaxpr = closed.jaxpr
    if dims.any_varies([*jaxpr.constvars, *jaxpr.outvars]):
        raise NoRule("a library keeps it where autojit cannot see it")
    if not any(map(_is_symbolic, jaxpr.eqns)):
        return closed
    # An input is found even if nothing uses it, and a size may be used with no operand.
    roots = [e.outvars[0] for e in jaxpr.eqns if e.primitive is primitives.size_p]
    live = editing.with_eqns(closed, jaxprs.needed(jaxpr.eqns, [*jaxpr.outvars, *roots]))

    def run(*args: jax.Array) -> list[Any]:
        return [x.array for x in _evaluate(Sizes(), live, map(_static, args), jaxprs.iterations_of)]

    return jaxprs.trace(run, closed.in_avals)


def _static(array: Any) -> Padded:
    shape = getattr(jax.typeof(array), "shape", ())
    return Padded(array, shape, (None,) * len(shape))


def _evaluate(
    sizes: Sizes, jaxpr: Any, args: Any, scope: Callable[[Eqn], Any] = contextlib.nullcontext
) -> list[Padded]:
    consts, jaxpr = getattr(jaxpr, "consts", ()), jaxprs.opened(jaxpr)
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_static, consts), *args], strict=True))

    def fetch(atom: Any) -> Padded:
        return _static(atom.val) if jaxprs.is_literal(atom) else env[atom]

    for eqn in jaxpr.eqns:
        with scope(eqn):
            env.update(zip(eqn.outvars, _apply(sizes, eqn, [*map(fetch, eqn.invars)]), strict=True))
    return [*map(fetch, jaxpr.outvars)]


def _apply(sizes: Sizes, eqn: Eqn, args: Sequence[Padded]) -> Sequence[Padded]:
    if not _is_symbolic(eqn):
        return [*map(_static, jaxprs.bind(eqn, [x.array for x in args]))]
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    try:
        if eqn.primitive.name not in RULES:
            raise NoRule(f"`{eqn.primitive.name}` has no rule for padding")
        largest = max((math.prod(x.array.shape) for x in args if x.shape), default=0)
        made = max(math.prod(dims.rooms(aval.shape)) for aval in avals[len(args) :])
        if made > max(costs.PADDED_ELEMENTS, largest):
            raise NoRule(
                f"padded, it has {made:,} elements, and the limit is {costs.PADDED_ELEMENTS:,}"
            )
        with wide.enabled_for(*(aval.dtype for aval in avals)):
            found = RULES[eqn.primitive.name](sizes, eqn, *args)
    except NoRule as error:
        error.eqn = eqn
        raise
    results = found if eqn.primitive.multiple_results else [found]
    return [*map(_typed, results, avals[len(args) :])]


def _typed(x: Padded, aval: Any) -> Padded:
    if jax.typeof(x.array).weak_type == aval.weak_type:
        return x
    return Padded(casts.cast(x.array, aval.dtype, aval.weak_type), x.shape, x.layouts, x.is_zeroed)


@rule("jit", "closed_call")
def _call(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    return _evaluate(sizes, jaxprs.callee(eqn), args)


class _Function:
    """A jaxpr as a function of the symbols' values and of compact arrays, which gives those too."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr

    def __call__(self, symbols: dict[str, Any], *arrays: Any) -> list[Any]:
        sizes = Sizes(symbols)
        given = [
            *map(functools.partial(_as_padded, sizes), arrays, jaxprs.opened(self.jaxpr).invars)
        ]
        return _arrays(sizes, _evaluate(sizes, self.jaxpr, given))


def _as_padded(sizes: Sizes, array: Any, atom: Any) -> Padded:
    shape = getattr(atom.aval, "shape", ())
    return Padded(array, shape, tuple(map(sizes.prefix, shape)))


def _arrays(sizes: Sizes, values: Sequence[Padded]) -> list[Any]:
    return [sizes.compact(x).array if x.shape else x.array for x in values]


def _results(sizes: Sizes, eqn: Eqn, arrays: Sequence[Any]) -> list[Padded]:
    return [_as_padded(sizes, *pair).zeroed() for pair in zip(arrays, eqn.outvars, strict=True)]


@rule("remat2")
def _checkpoint(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    run = jax.checkpoint(_Function(eqn.params["jaxpr"]), policy=eqn.params["policy"])
    return _results(sizes, eqn, run(sizes.symbols, *_arrays(sizes, args)))


@rule("cond")
def _cond(sizes: Sizes, eqn: Eqn, which: Padded, *args: Padded) -> list[Padded]:
    sides = [*map(_Function, eqn.params["branches"])]
    if eqn.params.get("branches_platforms"):
        raise NoRule("it differs between platforms")
    return _results(
        sizes, eqn, lax.switch(which.array, sides, sizes.symbols, *_arrays(sizes, args))
    )


@rule("while")
def _while(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    arrays, first = _arrays(sizes, args), eqn.params["cond_nconsts"]
    last, symbols = first + eqn.params["body_nconsts"], sizes.symbols
    test, body = _Function(eqn.params["cond_jaxpr"]), _Function(eqn.params["body_jaxpr"])
    if jaxprs.opened(test.jaxpr).outvars[0].aval.shape:  # type: ignore[attr-defined]
        raise NoRule("a padded row might never end its loop")
    found = lax.while_loop(
        lambda carry: test(symbols, *arrays[:first], *carry)[0],
        lambda carry: body(symbols, *arrays[first:last], *carry),
        arrays[last:],
    )
    return _results(sizes, eqn, found)


@rule("scan")
def _scan(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    body, length = _Function(eqn.params["jaxpr"]), eqn.params["length"]
    first, count = editing.carries(eqn)
    arrays, symbols, layout = _arrays(sizes, args), sizes.symbols, sizes.prefix(length)

    def step(carry: list[Any], row: tuple[Any, list[Any]]) -> tuple[list[Any], list[Any]]:
        def run() -> list[Any]:
            return body(symbols, *arrays[:first], *carry, *row[1])

        def idle() -> list[Any]:
            avals: list[Any] = [atom.aval for atom in jaxprs.opened(body.jaxpr).outvars[count:]]
            return [*carry, *(casts.zeros(x.update(shape=dims.rooms(x.shape))) for x in avals)]

        found = lax.cond(row[0], run, idle) if layout else run()
        return found[:count], found[count:]

    rows = layout and layout.mask, arrays[first + count :]
    options = {name: eqn.params[name] for name in ("reverse", "unroll")}
    carry, stacks = lax.scan(
        step, arrays[first : first + count], rows, dims.room(length), **options
    )
    return _results(sizes, eqn, [*carry, *stacks])


def _floats(atoms: Sequence[Any]) -> list[int]:
    return [at for at, atom in enumerate(atoms) if traits.is_inexact_atom(atom)]


def _of_floats(eqn: Eqn, args: Sequence[Any], moving: Sequence[int]) -> Callable[..., list[Any]]:
    """An equation as a function from some of its operands to its floating-point results."""

    def run(*values: Any) -> list[Any]:
        given = dict(enumerate(args)) | dict(zip(moving, values, strict=True))
        results = jaxprs.bind(eqn, [*given.values()])
        return [results[at] for at in _floats(eqn.outvars)]

    return run


def _moving(eqn: Eqn) -> list[int]:
    return [at for at in _floats(eqn.invars) if at >= eqn.params["num_consts"]]


def _rule(closed: core.ClosedJaxpr, *args: Any) -> list[Any]:
    """Run a derivative rule on padded arrays. JAX asks for it after the pass has ended."""
    try:
        return _Function(closed)(*args)
    except NoRule as error:
        what = f"A derivative rule cannot take a size that varies: {error}."
        raise refusal("varying-size", what, None) from None


@rule("custom_jvp_call")
def _custom_jvp(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    """The derivative is padded too, once one is asked for."""
    run = jax.custom_jvp(functools.partial(_Function(eqn.params["call_jaxpr"])))
    avals, moving = [atom.aval for atom in eqn.invars], _moving(eqn)

    def slopes(*values: Any) -> Any:
        fn, points = _of_floats(eqn, values[: len(avals)], moving), [values[at] for at in moving]
        return jax.jvp(fn, points, list(values[len(avals) :]))[1]

    @run.defjvp
    def _(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        closed = jaxprs.trace(slopes, [*avals, *(avals[at] for at in moving)])
        results, changes = run(*primals), [tangents[1 + at] for at in moving]
        found = dict(zip(_floats(eqn.outvars), _rule(closed, *primals, *changes), strict=True))
        none = (np.zeros(x.shape, jax.dtypes.float0) for x in results)
        return results, [found.get(at, zero) for at, zero in enumerate(none)]

    return _results(sizes, eqn, run(dict(sizes.symbols), *_arrays(sizes, args)))


@rule("custom_vjp_call")
def _custom_vjp(sizes: Sizes, eqn: Eqn, *args: Padded) -> list[Padded]:
    """The backward pass starts again from the operands, and is padded once it is asked for."""
    run = jax.custom_vjp(functools.partial(_Function(eqn.params["call_jaxpr"])))
    avals, moving, floats = [atom.aval for atom in eqn.invars], _moving(eqn), _floats(eqn.outvars)

    def pulled(*values: Any) -> Any:
        fn, points = _of_floats(eqn, values[: len(avals)], moving), [values[at] for at in moving]
        return jax.vjp(fn, *points)[1](list(values[len(avals) :]))

    def backward(primals: Sequence[Any], given: Sequence[Any]) -> tuple[Any, ...]:
        closed = jaxprs.trace(pulled, [*avals, *(eqn.outvars[at].aval for at in floats)])
        found = _rule(closed, *primals, *(given[at] for at in floats))
        return None, *map(dict(zip(moving, found, strict=True)).get, range(len(avals)))

    run.defvjp(lambda *primals: (run(*primals), primals), backward)
    return _results(sizes, eqn, run(dict(sizes.symbols), *_arrays(sizes, args)))
