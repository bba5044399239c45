"""Callbacks: how the program has the host run a job, in order, and only if it really gets there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.extend import core

from autojit import _private
from autojit._context import tickets
from autojit._context.ownership import here
from autojit._host.calls import before
from autojit._ir import costs, jaxprs, scopes, wide
from autojit._ir.autodiff import effects
from autojit._ir.emit import exits
from autojit._objects import snapshots
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.notes import RESULTS, SPREAD
from autojit._values import failures

TAG = jax.ShapeDtypeStruct((), np.int32)  # the type of a job's first result
FAILED = -1  # the first result of a job that has not been run, because an earlier one has raised
Job = Callable[[tickets.Ticket, Sequence[jax.Array]], Sequence[Any] | None]


def _is_spread() -> bool:
    """Whether the program runs on several devices, where JAX cannot keep callbacks in order."""
    arrays = [expr.value for expr in current().reads.inputs if is_array(expr.value)]
    if not jax.sharding.get_abstract_mesh().empty:
        return bool(jax.sharding.get_abstract_mesh().size > 1)
    return any(jax.typeof(x).sharding.mesh.size > 1 for x in arrays)


def _give_up_order() -> NoReturn:
    """Start again with no callback that gives a result, or refuse if the program needs one."""
    trace = current()
    trace.notes.needs.discard(RESULTS)
    trace.learn(trace.notes.needs, SPREAD)
    what = "The host gives a result to a program that runs on several devices."
    trace.refuse("hidden-state", what)


def require_one_device(program: core.ClosedJaxpr, jit: Mapping[str, object]) -> None:
    """Check that a program with ordered results has not turned out to span devices."""
    trace = current()
    if not (RESULTS in trace.notes.needs and trace.host.ticket and jax.device_count() > 1):
        return
    avals = (var.aval for eqn in jaxprs.every_eqn(program.eqns) for var in eqn.outvars)
    has_mesh = any(type(x) is jax.core.ShapedArray and x.sharding.mesh.size > 1 for x in avals)
    named = jax.tree.leaves([jit.get("in_shardings"), jit.get("out_shardings")])
    if has_mesh or _is_spread() or any(getattr(x, "num_devices", 2) > 1 for x in named):
        _give_up_order()


def emit(
    job: Job,
    arrays: Sequence[jax.Array],
    results: Sequence[jax.ShapeDtypeStruct] = (),
    when: Sequence[object] = (),
    after: Sequence[jax.Array] = (),
) -> list[jax.Array]:
    """Run `job` on `arrays`, if all of `when` hold, and once `after` have been worked out.

    It is given a 64-bit array as words, since JAX would narrow that.
    Returns what the job returns, of the types `results`. The first of them must be an int.
    """
    trace = current()
    if results and RESULTS not in trace.notes.needs:
        trace.notes.needs.add(RESULTS)
        if trace.host.ticket is not None or trace.host.has_callbacks:
            trace.restart()
    if trace.host.ticket is None:
        trace.host.ticket = Expr("", (), 0)
        before.tape()

    # An aborted program loses what was donated to it, which only a `while` is worth.
    may_abort = not trace.scope.options.donate or len(trace.scope.indices) > len(trace.scope.axes)

    name = scopes.CALLBACK
    if not trace.detached:  # Programs that differ only in their jobs then share an executable.
        at = len(trace.host.jobs)
        trace.host.jobs.append(job)
        job, name = functools.partial(_run_listed, at), f"{scopes.JOB}{at}:{may_abort}"

    def callback(head: jax.Array, *arrays: jax.Array) -> Any:
        number = int(np.asarray(head)[0])
        found = tickets.find(number).run(job, arrays) if number else None
        if number and may_abort:
            tickets.find(number).abort_if_overdue()
        if not results:
            return [np.int32(0)] if keeps_order else None
        if found is not None:
            return [*found]
        blank = [np.zeros(each.shape, each.dtype) for each in results]
        return [blank[0] + (FAILED if number else 0), *blank[1:]]

    words = (wide.to_words(x) if wide.is_wide(x.dtype) else x for x in arrays)
    operands = _head([*failures.guards(), *when], after), *words
    keeps_order = RESULTS in trace.notes.needs
    with exits.guarding_itself(), jax.named_scope(scopes.CALLBACK), jax.named_scope(name):
        if not keeps_order:
            if jax.device_count() > 1 and not _is_spread():  # It may yet turn out to be.
                _private.ordered_on_any_devices(callback, *operands)
            else:
                jax.debug.callback(callback, *operands, ordered=not _is_spread())
            return []
        if _is_spread():
            _give_up_order()
        constant = jax.tree.map(lambda x: lax.stop_gradient(x) if is_tracer(x) else x, operands)
        try:
            outputs = io_callback(callback, [*(results or [TAG])], *constant, ordered=True)
        except ValueError:
            what = (
                "The host is called under `vmap`, in a function that uses a result of the host's."
            )
            trace.refuse("hidden-state", what)
        effects.keep(outputs[0])
        return list(outputs[: len(results)])


def _run_listed(at: int, ticket: tickets.Ticket, arrays: Sequence[jax.Array]) -> Any:
    return ticket.values[-1][at](ticket, arrays)


def _head(tests: Sequence[Any], after: Sequence[jax.Array]) -> jax.Array:
    """A callback's first operand: the ticket's number, or 0 unless all the tests hold.

    All else that it depends on is packed after that, since each operand costs JAX some 30 µs.
    Without the indices, differentiating would hoist a constant message out of a loop.
    """
    trace = current()
    assert trace.host.ticket
    ticket = tickets.ALWAYS if trace.detached else trace.input(trace.host.ticket, jax.typeof(0))
    number = functools.reduce(lambda number, test: jnp.where(test, number, 0), tests, ticket)
    parts = number, *trace.scope.indices, *after
    return lax.concatenate([jnp.asarray(x, np.int32).reshape(1) for x in parts], 0)


def note_cost(name: str) -> None:
    """Warn of a callback in each iteration of a long loop."""
    scope, place = current().scope, here()
    untested = all(type(test) is bool for test, _ in scope.conditions)
    count = math.prod(axis.length for axis in scope.axes)
    if place and untested and count >= costs.CALLBACK_TRIPS:
        what = f"`{name}` is called on the host {count:,} times in this loop, which is slow."
        current().host.warnings[place] = f"{what}\n{place}"


def work_so_far() -> list[jax.Array]:
    """The arrays that the device has been asked for, as far as the user's code still holds them."""
    trace, held = current(), snapshots.in_reach()
    values = [*held.roots, *(v for saved in held.saved.values() for v in saved.items.values())]
    arrays = (x for x in map(snapshots.array_of, values) if is_tracer(x) and x.size)
    return list({id(x): x for x in arrays if id(x) not in trace.reads.sources}.values())


def finished(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """A number that needs the arrays. In a loop it needs an element of each, to stay cheap."""
    in_loop, total = bool(current().scope.indices), list[jax.Array]()
    for array in arrays:
        if not jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
            with wide.enabled_for(array.dtype):
                part = lax.stop_gradient(array[(0,) * array.ndim] if in_loop else array)
                total.append(jnp.any(part != 0))
    return [jnp.stack(total).any()] if total else []
