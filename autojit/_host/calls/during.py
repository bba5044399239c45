"""Host calls that are made inside the program, and how their results get into it.

The program needs a result's type when it is compiled. That comes from an example, a guess or an
earlier call. An outcome of any other type is a surprise: the program stops, its results are
dropped, and the call is traced and run again. The tape keeps that from repeating any effect.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context import buffers, tapes, tickets
from autojit._context.ownership import here, package
from autojit._context.signals import Unreachable
from autojit._host.calls import audits, callbacks, guesses, lending, reachability, results
from autojit._host.calls.delivery import Delivery, Recipe
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import graph, merge
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace.context import current
from autojit._trace.notes import EXACT_SIZES
from autojit._values import failures, protocol
from autojit._values.foreign import Held, Known, Untyped, Unused, is_foreign
from autojit._values.numbers import Number
from autojit._values.unions import Union


@dataclasses.dataclass(frozen=True, eq=False)
class _Job:
    """The host's side of one call in the program."""

    recipe: Recipe
    site: Hashable  # None if the program is never run again for it
    options: Sequence[results.Type]  # the outcomes that the program is compiled for
    layouts: Sequence[Sequence[jax.ShapeDtypeStruct]]  # the arrays of each
    gives: str  # the "value", a "handle" to it, or nothing
    may_be_caught: bool  # whether a `try` or a `with` is around it
    is_written: bool = False  # whether the program writes to its copy of the result's arrays

    def __call__(self, ticket: tickets.Ticket, arrays: Sequence[jax.Array]) -> list[Any] | None:
        elsewhere = self.recipe.kind is Kind.BOUND and threading.get_ident() != ticket.thread
        handle = tapes.current().reserve()
        if not (ticket.awaited and (ticket.later or elsewhere)):
            given = self._run(ticket.values, arrays, handle)
            # Between the runs of an outer program, the caller may change anything.
            is_audited = ticket.awaited and self.recipe.kind.may_do_anything
            for audit in ticket.audits if is_audited else ():
                audit(midway=True)  # A later call may change it back.
            return given
        if self.gives == "value" or self.options:
            what = f"`{self.recipe.name}` has to wait for the caller's thread, and so for the end"
            raise refusal("hidden-state", f"{what} of the program.", self.recipe.place)
        ticket.later.append(functools.partial(self._run, ticket.values, arrays, handle))
        return [np.int32(0), np.int32(handle)] if self.gives else None

    def _run(self, known: Sequence[Any], arrays: Sequence[Any], handle: int) -> list[Any] | None:
        found = self.recipe.make(known, arrays)
        if isinstance(found.error, AutojitError) or (found.error and self.site is None):
            raise found.error
        if self.is_written and found.error is None and not found.is_unshared:
            what = f"The call changes an array that `{self.recipe.name}` gives and keeps."
            raise refusal("numpy-in-place", f"{what} Change a copy.", self.recipe.place)
        if found.error is None and self.gives != "value":
            held = [tapes.current().hold(found.value, handle)] if self.gives else []
            return [*map(np.int32, [0, *held])] if self.gives or self.options else None
        if found.as_given is not None and not any(map(results.keeps_containers, self.options)):
            if not buffers.is_unchanged(found.value, found.as_given):  # in a second run
                found = tapes.Outcome(found.as_given)
        for tag, option in enumerate(self.options, 1):
            if results.matches(option, found):
                pairs = zip(self.options, self.layouts, strict=True)
                each = [results.arrays(o, found if o is option else None, a) for o, a in pairs]
                blank = [np.int32(0)] * (self.gives == "handle")
                return [np.int32(tag), *blank, *(array for arrays in each for array in arrays)]
        is_exact = not self.recipe.kind.has_effects
        learn = functools.partial(results.learn, site=self.site, found=found, is_exact=is_exact)
        uncaught = None if self.may_be_caught else found.error
        raise tapes.Surprise(self.recipe.name, self.recipe.place, learn, uncaught)


def _plan(request: Request) -> tuple[str, list[results.Type]]:
    """How much of the result the program takes, and the outcomes that it is compiled for."""
    notes = current().notes
    learnt = notes.results.get(request.site, ())
    used = notes.used.get(request.site)
    eager = request.types or request.kind in (Kind.CLOCK, Kind.DRAW) or not request.kind.has_effects
    options = list(learnt)
    if used is not None or eager:
        options = results.joined([*guesses.types(request), *learnt, *request.types])
    if _gives_new_arrays(request) and EXACT_SIZES not in notes.needs:
        exact, options = options, results.joined(options, pads=True)
        current().flow.forgone |= {EXACT_SIZES} if options != exact else set()
    is_shared = request.kind in (Kind.SETTING, Kind.CACHED) or request.uses_container
    if is_shared or request.site in notes.unrolled:
        options = results.joined(map(results.left_whole, options))
    values = [option for option in options if not results.raises(option)]
    if (used or (values and (used is not None or eager))) and (
        request.types or not request.is_marked
    ):
        return "value", options
    return "" if used is None else "handle", [*filter(results.raises, options)]


def call(request: Request, delivery: Delivery, is_nested: bool) -> Any:
    """Emit the call, and return what stands for its result. `is_nested`: JAX is tracing this."""
    trace, kind = current(), request.kind
    gives, options = ("", []) if kind is Kind.OUTPUT else _plan(request)
    _check(request, delivery, gives, options, is_nested)
    may_rerun = kind is not Kind.OUTPUT and not trace.detached
    recipe = delivery.recipe(None if trace.detached else trace.host.arguments)
    layouts = [*map(results.avals, options)]
    job = _Job(
        recipe,
        request.site if may_rerun else None,
        options,
        layouts,
        gives,
        bool(trace.faults.scopes),
        request.site in trace.notes.written,
    )
    avals = [callbacks.TAG] * (bool(gives or options) + (gives == "handle"))
    avals += [aval for layout in layouts for aval in layout]
    arrays = delivery.arrays
    if kind is not Kind.OUTPUT:
        may_come_back = _may_come_back(request, delivery, gives, options)
        lost = {*map(id, arrays if may_come_back else _kept_for_the_caller(request))}
        guarded = functools.partial(_without_derivative, request.name, here())
        arrays = [guarded(array) if id(array) in lost else array for array in arrays]
    after = callbacks.finished(callbacks.work_so_far()) if kind is Kind.CLOCK else ()
    outputs = callbacks.emit(job, arrays, avals, after=after)
    trace.host.may_rerun |= may_rerun
    if kind.may_do_anything or (gives and kind is not Kind.PURE):
        trace.exposure.sources.update({id(root): root for root in delivery.roots})
    if request.uses_container:
        trace.host.from_containers.add(Untyped(request.site))
    callbacks.note_cost(request.name)
    if kind.has_effects:
        _note_effect(request, delivery)
    result = _received(request, gives, options, outputs) if outputs else None
    if gives or kind is Kind.OUTPUT or request.is_marked:
        return result
    return trace.host.unused.setdefault(request.site, Unused(Untyped(request.site)))


def _check(
    request: Request, delivery: Delivery, gives: str, options: Sequence[object], is_nested: bool
) -> None:
    trace, name = current(), f"`{request.name}`"
    if gives and trace.detached:
        trace.refuse("hidden-state", f"A custom derivative rule uses the result of {name}.")
    if is_nested and request.uses_container:
        trace.refuse(
            "hidden-state", "JAX traces this function, and it uses a container of the host's."
        )
    is_counted = gives or not (request.kind is Kind.OUTPUT or request.is_marked)
    if is_counted and is_nested and request.kind.has_effects and not delivery.arrays:
        what = f"JAX traces this function, so Python would call {name} once for all its runs."
        trace.refuse("hidden-state", what)
    if gives == "value" and not options and (trace.outer.staged or trace.host.dry):
        what = f"The type of what {name} gives is not known until a call has been run."
        trace.refuse("host-result-type", what)


def _note_effect(request: Request, delivery: Delivery) -> None:
    """Note what the call may change, and start again if a loop has read that once for all."""
    trace = current()
    trace.exposure.reachable.update(delivery.reached)
    if request.kind is not Kind.OUTPUT or delivery.runs_users_code:
        audits.note_call(delivery.reached)
    if request.kind is Kind.OUTPUT and request.subject is None:
        return
    if request.kind is Kind.OUTPUT and request.subject is logging.FileHandler:
        return trace.exposure.disturbed.add(reachability.LOGS)
    stays_inside = request.kind in (Kind.CLOCK, Kind.DRAW)
    stays_inside |= request.uses_container and not delivery.runs_users_code
    trace.exposure.disturbed.update(delivery.reached, [] if stays_inside else [reachability.WORLD])
    if trace.scope.indices:
        stale = {
            site for site, key in trace.exposure.hoisted.items() if reachability.is_disturbed(key)
        }
        if stale - trace.notes.late:
            trace.notes.late |= stale
            trace.restart()


def _may_come_back(
    request: Request, delivery: Delivery, gives: str, options: Sequence[results.Type]
) -> bool:
    """Whether the program may get the call's arrays back, as from a queue, or what they make."""
    trace, stores = current(), delivery.stores
    if delivery.arrays:
        trace.exposure.sent[request.site] = stores | ({reachability.RESULT} if gives else set())
    is_held = Held in map(type, graph.walk([*request.args, *request.kwargs.values()], _items))
    has_floats = gives == "value" and not (options and all(map(results.is_discrete, options)))
    earlier = {site: ids for site, ids in trace.exposure.sent.items() if site != request.site}
    senders = {site for site, ids in earlier.items() if gives and (is_held or ids & stores)}
    # Any float may be worked out from a result. Only a JAX array comes out of a store unchanged.
    sources = {site for site in senders if is_held and reachability.RESULT in earlier[site]}
    if gives == "value" and any(map(results.may_hold_jax_floats, options)):
        sources = senders
    if has_floats and sources - trace.notes.returning:
        trace.notes.returning |= sources
        trace.restart()
    if senders - trace.notes.returning and gives == "handle":
        if not (request.is_marked or trace.is_eager() or trace.is_staged()):
            Untyped(request.site).ask(on_device=True)  # The caller may be taking its derivative.
    is_kept = request.uses_container or request.site in trace.notes.returning
    return has_floats or is_kept or request.kind is Kind.UNTRACEABLE


def _items(value: object) -> Iterable[object]:
    return lending.data_in(value) if type(value) in (list, tuple, dict) else ()


def _kept_for_the_caller(request: Request) -> Iterable[object]:
    """What a standard object such as a queue is given, which the caller may take out of it."""
    owner = next(iter(request.args), None)
    if type(owner) is not Known or request.is_marked or not request.kind.may_do_anything:
        return ()
    is_standard = package(owner.python_type().__module__) in sys.stdlib_module_names
    if not is_standard or request.name.startswith(("write", "pprint")):  # These keep only text.
        return ()
    return graph.walk([*request.args, *request.kwargs.values()], lending.data_in)


def _without_derivative(name: str, place: Place | None, array: jax.Array) -> jax.Array:
    """`array`, which refuses to be differentiated: the host's result would count as a constant."""
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        return array

    def rule(primals: Any, tangents: Any) -> Any:
        if isinstance(tangents[0], jax.custom_derivatives.SymbolicZero):
            return primals[0], tangents[0]
        what = f"`{name}` runs on the host and has no derivative. Give it `stop_gradient(x)`."
        raise refusal("needs-a-value", what, place)

    identity: Any = jax.custom_jvp(lambda x: x)
    identity.defjvp(rule, symbolic_zeros=True)
    return identity(array)  # type: ignore[no-any-return]


def _gives_new_arrays(request: Request) -> bool:
    """Whether the host keeps no NumPy array that a call gives, as one of its own objects might."""
    if request.kind in (Kind.DRAW, Kind.UNTRACEABLE) or request.site in current().notes.written:
        return True
    given = jax.tree.leaves((request.args, request.kwargs))
    return request.kind is Kind.PURE and not any(map(is_foreign, given))


def _received(
    request: Request, gives: str, options: Sequence[results.Type], outputs: Sequence[jax.Array]
) -> Any:
    """What traced code sees for the outputs of a callback, of which the first tells the option."""
    tag, place, rest = outputs[0], here(), iter(outputs[1:])
    stopped = refusal("hidden-state", f"The program went on after `{request.name}` failed.", place)
    failures.fail_if(tag == callbacks.FAILED, stopped)
    values: dict[int, Any] = {}
    is_new = _gives_new_arrays(request)
    if gives != "value":
        handle = Number(next(rest), int) if gives else None
        values[0] = Held(Untyped(request.site), handle) if gives else None
    for number, option in enumerate(options, 1):
        value = results.received(option, rest, request.site, is_new)
        if results.raises(option):
            failures.record(tag == number, value, place, is_exit=True)
        else:
            values[number] = value
    if len(values) < 2:
        if not values:
            raise Unreachable
        return values.popitem()[1]
    tags = {n: merge.tag_of((request.site, options[n - 1]), None) for n in values}
    table = np.array([tags.get(n, min(tags.values())) for n in range(len(options) + 1)])
    chosen = Number(jnp.asarray(table)[lax.max(tag, np.int32(0))], int, (table.min(), table.max()))
    return Union(chosen, {tags[n]: value for n, value in values.items()}, f"{request.name}(...)")


def run(fn: Callable[..., object], *args: object, when: Sequence[object] = ()) -> None:
    """Have the program call a function of ours, which a second run of it calls again."""
    delivery = Delivery(Request(fn, args, {}, Kind.OUTPUT, ""))
    recipe = delivery.recipe(None if current().detached else current().host.arguments)
    job = _Job(recipe._replace(kind=Kind.PURE), None, (), (), "", False)
    callbacks.emit(job, delivery.arrays, when=when)


def raise_from_inside(code: object, errors: dict[int, BaseException]) -> None:
    """Hand the host an exception from inside a library's trace, which no result can leave."""
    number, calls = jnp.asarray(protocol.to_device(code)), current().host
    calls.calls, calls.has_callbacks = calls.calls + 1, True
    for key, error in errors.items():
        test = number == key
        lax.cond(test, functools.partial(run, _raise, error, when=[test]), lambda: None)


def _raise(error: BaseException) -> None:
    raise error
