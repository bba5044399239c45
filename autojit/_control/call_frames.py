"""The start and the end of each call of a function of the user's."""

from __future__ import annotations

import contextlib
import sys
from types import CodeType, FrameType
from typing import Any

from jax import lax
from jax.extend import core

from autojit import _private
from autojit._context import ownership
from autojit._context.decorated import tracing
from autojit._context.signals import Refuse, Signal, Unreachable
from autojit._host import convert, trace_cache
from autojit._host.calls import during
from autojit._ir import wide
from autojit._objects import graph, graphdefs, snapshots
from autojit._report.errors import AutojitError, refusal
from autojit._trace.arrays import is_tracer
from autojit._trace.context import active, current, detached
from autojit._values import failures
from autojit._values.leaf_types import is_traced
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number


class Frame:
    """One call of a function of the user's. If a library made it, its result goes to a library."""

    __slots__ = ("caller", "exits", "is_nested")

    def __enter__(self) -> Frame:
        with contextlib.ExitStack() as exits:
            if active() is None:  # JAX is calling a derivative rule after the trace has ended.
                _refuse_another_thread(sys._getframe(1).f_globals)
                exits.enter_context(detached(convert.ArgumentConverter(convert.DEVICE)))
            trace = current()
            self.caller = trace.scope.caller
            # Whether it runs in a JAX trace of the library's own, such as that of a `scan`.
            self.is_nested = bool(self.caller) and not trace.is_innermost()
            nested = trace.scope.nested or self.is_nested
            exits.enter_context(trace.inside(caller=None, cached=False, nested=nested))
            if self.caller:
                self.caller.widened.close()
                exits.enter_context(trace_cache.called_back(_users_code(sys._getframe(1))))
            if self.is_nested:
                exits.callback(_widen, self.caller)
                before = trace.faults.first["code"], dict(trace.faults.payloads)
                exits.push(lambda _, error, __: _leave_library(*before, error))
            if self.caller:
                exits.enter_context(failures.Opaque(_caught_by(self.caller.packages)))
            self.exits = exits.pop_all()
        return self

    def given(self, *arguments: object) -> tuple[object, ...]:
        """The arguments from a library, with what it only passed on as it was given that."""
        assert self.caller
        return self.caller.taken_back(arguments)  # type: ignore[no-any-return]

    def leave(self, result: object) -> object:
        """The function's result, converted if the caller is a library."""
        if self.caller is None:
            return result
        # The library may be called inside a JAX trace that is not its own.
        is_for_jax = self.is_nested and self.caller.stamp != core.get_opaque_trace_state()
        if not is_for_jax:  # JAX keeps only the leaves.
            snapshots.lose_sight_of(result)
        mode = self.caller.mode
        converter = convert.ArgumentConverter(_outward(mode, result) if is_for_jax else mode)
        converter.lends = is_for_jax and type(result) is tuple  # A derivative hands on `aux`.
        given = converter(result)
        self.caller.lent |= converter.lent
        self.caller.guessed |= converter.guessed and not is_for_jax
        return given

    def __exit__(self, *state: Any) -> None:
        self.exits.__exit__(*state)


class Generator(contextlib.AbstractContextManager[None]):
    """The body of a generator. One that a trace has abandoned is closed when that is collected.

    Its `finally` block can then use nothing, and is not to run. Python would report the refusal.
    """

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        chain = graph.walk([error], lambda each: [each.__context__] if each else ())
        return (
            not active() and isinstance(error, AutojitError) and GeneratorExit in map(type, chain)
        )


def _outward(mode: convert.Mode, result: object) -> convert.Mode:
    """How a result leaves a JAX trace that a library has begun, having been called in `mode`.

    An exact one, such as Equinox, takes Python's numbers round the transformation. One that depends
    on what is transformed, which plain Python could not have made, goes through it as an array.
    """
    if not mode.exact or _private.is_differentiating():
        return convert.DEVICE
    numbers = [x for x in graphdefs.outline(result, is_traced)[1] if type(x) is Number]
    if not numbers or _are_outside(numbers):
        return convert.DEVICE._replace(ints="pin", floats="pin", exact=True)
    if trace_cache.is_recording():
        what = f"The library would keep the traced {numbers[0].kind.__name__} in this result."
        current().refuse("needs-a-value", f"{what} Return `jnp.asarray` of it.")
    return convert.DEVICE


def _users_code(frame: FrameType) -> CodeType | None:
    return frame.f_code if ownership.is_users_frame(frame) else None


def _widen(caller: convert.ArgumentConverter) -> None:
    """Let the rest of a library's call, such as a backward pass, keep NumPy's 64-bit types."""
    if current().numpy.is_wide:
        caller.widened.enter_context(wide.allowed())


def _caught_by(modules: set[str]) -> tuple[type[BaseException], ...]:
    """The exceptions that these modules may catch from a function that they call."""
    packages = {*map(ownership.package, modules)}
    if packages - ownership.STATELESS:
        return (Exception,)
    protocols = packages & {"builtins", "collections", "itertools"}
    return (StopIteration, AttributeError, LookupError) if protocols else ()


def _refuse_another_thread(scope: dict[str, Any]) -> None:
    """Refuse a thread that traced code has started, since it and the trace would deadlock."""
    for trace in list(tracing.values()):
        if id(scope) in trace.objects.records:
            what = "This function runs in a thread that the decorated call has started."
            trace.signal = Refuse(error := refusal("hidden-state", what, ownership.here()))
            raise error


def _leave_library(code: object, payloads: dict[int, Any], error: BaseException | None) -> None:
    """Pass the traced raises in a library's JAX trace on to the code outside that trace.

    `code` and `payloads` are as they were before. A derivative lets values out that it does not
    differentiate. From a `scan` or a `vmap`, only a callback can tell the host.
    """
    trace = current()
    faults, inner = trace.faults, trace.faults.first["code"]
    if inner is code:
        return None
    new = {key: value for key, value in faults.payloads.items() if payloads.get(key) is not value}
    if not isinstance(error, Signal) or type(error) is Unreachable:
        lifted = {key: _primal(value) if key < 0 else value for key, value in new.items()}
        if _are_outside([inner, *lifted.values()]):
            return faults.payloads.update(lifted)
    errors = {key: _error(key) for key in new if key > 0}
    faults.first["code"] = code
    try:
        if error is None or type(error) is Unreachable:
            during.raise_from_inside(inner, errors)
    finally:
        faults.payloads.clear()
        faults.payloads.update(payloads)
    if type(error) is Unreachable:
        trace.refuse("needs-a-value", "Every path through this function raises.")
    return None


def _primal(leaf: object) -> object:
    if type(leaf) is Number:
        return Number(_private.primal(leaf.tracer), leaf.kind, leaf.bounds)
    if type(leaf) is Staged:
        return Staged(_private.primal(leaf.tracer))
    return _private.primal(leaf)


def _are_outside(values: list[Any]) -> bool:
    """Whether every tracer in `values` belongs to the trace that the library was called in."""
    trace = current()
    with core.set_current_trace(_private.staging_trace()):
        if not trace.is_innermost():
            return False
        staged = type(lax.iota("int32", 1))
    leaves = graphdefs.outline(values, lambda v: is_traced(v) or id(v) in trace.objects.records)[1]
    return all(
        type(array) is staged for array in filter(is_tracer, map(snapshots.array_of, leaves))
    )


def _error(code: int) -> BaseException:
    """The exception for a code, or a refusal if an enclosing `try` or `with` should handle it."""
    faults = current().faults
    scope = faults.raises[code].scope
    error: BaseException = scope.baseline.error(code) if scope else faults.payloads[code][0]
    return failures.refused(code, error) if scope in faults.scopes else error
