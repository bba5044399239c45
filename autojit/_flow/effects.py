"""Output that must happen at every call, with real values and in order."""

from __future__ import annotations

import sys
from collections.abc import Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context import tickets
from autojit._context.ownership import here
from autojit._flow import branches
from autojit._report.errors import Place, refusal
from autojit._state import export, heap, numbers
from autojit._state.exprs import Expr, value_of
from autojit._state.trace import current, is_array, is_tracer


def _is_spread() -> bool:
    """JAX keeps callbacks in order on one device only."""
    arrays = [expr.value for expr in current().inputs if is_array(expr.value)]
    if not jax.sharding.get_abstract_mesh().empty:
        return bool(jax.sharding.get_abstract_mesh().size > 1)
    return any(jax.typeof(x).sharding.mesh.size > 1 for x in arrays)


def emit(
    fn: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    when: Sequence[Any] = (),
    lent: Container[int] | None = None,
) -> None:
    """Call `fn` on the host whenever the program gets here, on copies of its arguments.

    If it may change them, `lent` has the ids of those that it gets themselves.
    """
    trace, leaving = current(), export.Export()
    if (sys.stdout, sys.stderr) != trace.streams:
        trace.refuse("hidden-state", "This output is redirected inside the call.")
    printing = np.get_printoptions()
    deliver = (
        _deliver if printing == trace.numpy_printing else np.printoptions(**printing)(_deliver)
    )
    form = leaving(fn)
    leaving.by_value, leaving.lent = True, lent or ()
    builders = [*map(leaving.builder, [form, leaving((tuple(args), kwargs))])]
    copies = [] if lent is None else _still_in_use(leaving)
    arrays, plan = list[Any](), list[Any]()
    for value, convert in leaving.sources:
        trace.leave_to_numpy(value)
        if is_tracer(value):
            plan.append(("device", len(arrays), convert))
            arrays.append(value)
        elif type(value) is Expr and not trace.detached:
            plan.append(("host", len(trace.for_effects), convert))
            trace.for_effects.append(value)
        else:
            plan.append(("constant", value_of(value), convert))
    if trace.ticket is None:
        trace.ticket = Expr("", (), 0)

    def callback(number: Any, tests: Any, _: Any, *arrays: Any) -> None:
        if all(tests):
            tickets.find(int(number)).run(deliver, builders, copies, plan, arrays)

    ticket = tickets.ALWAYS if trace.detached else trace.input(trace.ticket, jax.typeof(0))
    tests = [*branches.guards(), *when]
    counts = list(trace.indices)  # Or differentiating would hoist a constant message out of a loop.
    jax.debug.callback(callback, ticket, tests, counts, *arrays, ordered=not _is_spread())


def _still_in_use(leaving: export.Export) -> list[tuple[Any, str, Place | None]]:
    """The forms of the copied objects to which a change on the host would be missed."""
    held, place = heap.in_reach(), here()
    saved = [held.saved[id(node)] for node in leaving.nodes if node in held]
    return [(leaving(s.node), s.label, place) for s in saved if s.kind and s.kind.mutable]


def _deliver(known: Sequence[Any], builders: Any, copies: Any, plan: Any, arrays: Any) -> None:
    sources = {"device": arrays, "host": known}
    leaves = [sources[where][at] if where in sources else at for where, at, _ in plan]
    leaves = [convert(v) if convert else v for v, (_, _, convert) in zip(leaves, plan, strict=True)]
    memo: dict[Any, Any] = {}
    fn, (args, kwargs) = (builder(leaves, memo) for builder in builders)
    before = {form: form.kind.items(memo[form]) for form, *_ in copies if form in memo}
    fn(*args, **kwargs)
    for form, label, place in (copy for copy in copies if copy[0] in before):
        old, new = before[form], form.kind.items(memo[form])
        if [*old] != [*new] or any(old[key] is not new[key] for key in old):
            name = f"`{label}`" if label else "a local value"
            what = f"This function changes {name}, of which the host has only a copy."
            raise refusal("hidden-state", f"{what} Change it in the call alone.", place)


def raise_from_inside(code: Any, payloads: dict[int, Any]) -> None:
    """Hand the host an exception from inside a library's trace, which no result can leave."""
    number = jnp.asarray(numbers.to_device(code))
    for key, error in payloads.items():
        test = number == key
        lax.cond(
            test, lambda error=error, test=test: emit(_raise, [error], {}, [test]), lambda: None
        )


def _raise(error: BaseException) -> None:
    raise error
