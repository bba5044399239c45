"""Ahead-of-time compilation: JAX's own stages, called with the function's own arguments."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from autojit._capture.capture import Capture
from autojit._dispatch.program import MISS, Program
from autojit._state import trace
from autojit._state.exprs import value_of
from autojit._state.trace import is_tracer


def no_trace_running() -> Any:
    """Guards that read a class fail while another thread's trace has hooks on it."""
    return trace.one_at_a_time


class Stage:
    """A `jax.stages.Traced`, `Lowered` or `Compiled`, whose attributes it has."""

    def __init__(self, stage: Any, bind: Callable[..., Any], first: tuple[Any, ...] = ()) -> None:
        self._stage, self._bind, self._first = stage, bind, first

    def given(self, instance: Any) -> "Stage":
        return Stage(self._stage, self._bind, (instance,))

    def lower(self, **options: Any) -> "Stage":
        return Stage(self._stage.lower(**options), self._bind, self._first)

    def compile(self, *args: Any, **options: Any) -> "Stage":
        return Stage(self._stage.compile(*args, **options), self._bind, self._first)

    @functools.cached_property
    def _function(self) -> Any:
        return self._bind(self._stage)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._function(*self._first, *args, **kwargs)
        if result is MISS:
            raise TypeError("These arguments differ from those that the function was compiled for.")
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)


def traced(captured: Capture, fn: Any, name: str, jit: dict[str, Any]) -> Stage:
    program = Program(captured, name, jit)
    stage = program.jitted.trace(*(expr.value for expr in captured.inputs))
    return Stage(stage, functools.partial(program.bind, fn))


def shapes(captured: Capture) -> Any:
    def shape(value: Any) -> Any:
        aval = jax.typeof(value)
        return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)

    leaves = []
    for value, convert in captured.sources:
        value = value_of(value)
        if convert and getattr(convert, "func", None).__class__ is type:
            leaves.append(convert(_Rows(shape(value)) if is_tracer(value) else value))
        else:
            leaves.append(
                shape(value) if trace.is_array(value) else convert(value) if convert else value
            )
    return captured.builders[0](leaves, {})


class _Rows(list[Any]):
    def __init__(self, whole: Any) -> None:
        row = jax.ShapeDtypeStruct(whole.shape[1:], whole.dtype)
        super().__init__([row] * whole.shape[0])
