"""Ahead-of-time compilation: JAX's own stages, called with the function's own arguments."""

import contextlib
from typing import Any

import jax

from autojit._capture.capture import Capture
from autojit._dispatch import causes
from autojit._dispatch.program import Program
from autojit._dispatch.warm.generate import MISS
from autojit._state.arrival import Rows
from autojit._state.exprs import value_of
from autojit._state.trace import is_array, one_at_a_time


class Stage:
    """A `jax.stages.Traced`, `Lowered` or `Compiled`, whose attributes it has."""

    def __init__(self, stage: Any, program: Program, fn: Any, first: tuple[Any, ...] = ()) -> None:
        self._stage, self._program, self._fn, self._first = stage, program, fn, first
        self._function = program.bind(fn, run=stage)

    def given(self, instance: Any) -> "Stage":
        return Stage(self._stage, self._program, self._fn, (instance,))

    def lower(self, **options: Any) -> "Stage":
        return Stage(self._stage.lower(**options), self._program, self._fn, self._first)

    def compile(self, *args: Any, **options: Any) -> "Stage":
        return Stage(self._stage.compile(*args, **options), self._program, self._fn, self._first)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = (*self._first, *args)
        if (result := self._function(*args, **kwargs)) is not MISS:
            return result
        with contextlib.ExitStack() as held:  # Another thread's trace may have hooked a class.
            held.enter_context(one_at_a_time)
            again = self._program.bind(self._fn, run=self._stage, ready=held.close)
            if (result := again(*args, **kwargs)) is not MISS:
                return result
            objection = self._program.objection(self._fn, args, kwargs)
        cause = objection.cause() if objection else causes.SETTINGS
        raise TypeError(f"The function was compiled for another call: {cause.text}.")

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)


def traced(captured: Capture, name: str, jit: dict[str, Any]) -> Stage:
    program = Program(captured, name, jit)
    stage = program.trace([expr.value for expr in captured.inputs])
    return Stage(stage, program, captured.arguments.fn.value)


def _shape(array: Any, skipped: int = 0) -> Any:
    """The shape of `array`, or of its rows `skipped` axes down."""
    if skipped:
        rows: Any = jax.ShapeDtypeStruct(array.shape[skipped:], array.dtype)
        for count in reversed(array.shape[:skipped]):
            rows = [rows] * count
        return rows
    aval = jax.typeof(array)
    sharding = aval.sharding if aval.sharding.mesh.explicit_axes else None
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type, sharding=sharding)


def shapes(captured: Capture) -> Any:
    """The result, with a `ShapeDtypeStruct` for each value that is on the device."""
    leaves = []
    for leaf, (source, convert) in zip(captured.leaving.leaves, captured.sources, strict=True):
        value = value_of(source)
        if not is_array(value):
            leaves.append(convert(value) if convert else value)
        elif getattr(convert, "func", None) is Rows:
            leaves.append(Rows(None, leaf.depth, _shape(value, leaf.depth)))
        else:
            leaves.append(_shape(value))
    return captured.builders[0](leaves, {})
