"""Ahead-of-time compilation: JAX's own stages, called with the function's own arguments."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

from autojit._capture.result import Capture
from autojit._context import tapes
from autojit._dispatch import recompile_reasons
from autojit._dispatch.program import Program
from autojit._dispatch.warm.generate import MISS
from autojit._objects.rebuild import Rows
from autojit._trace.arrays import is_array
from autojit._trace.context import one_at_a_time
from autojit._trace.exprs import value_of


class Stage:
    """A wrapper of a `jax.stages.Traced`, `Lowered` or `Compiled`, with all its attributes."""

    def __init__(
        self,
        stage: Any,
        program: Program,
        fn: Callable[..., object],
        first: tuple[object, ...] = (),
    ) -> None:
        self._stage, self._program, self._fn, self._first = stage, program, fn, first
        self._function = program.bind(fn, run=stage)

    def given(self, instance: object) -> "Stage":
        """This stage for a method, with `instance` as its first argument."""
        return Stage(self._stage, self._program, self._fn, (instance,))

    def lower(self, **options: object) -> "Stage":
        """The next stage of a traced function."""
        return Stage(self._stage.lower(**options), self._program, self._fn, self._first)

    def compile(self, *args: object, **options: object) -> "Stage":
        """The next stage of a lowered function, which can be called."""
        return Stage(self._stage.compile(*args, **options), self._program, self._fn, self._first)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        try:
            with tapes.Tape():
                return self._call((*self._first, *args), kwargs)
        except tapes.Surprise as surprise:
            raise surprise.otherwise from None

    def _call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        if (result := self._function(*args, **kwargs)) is not MISS:
            return result
        with contextlib.ExitStack() as held:  # Another thread's trace may have hooked a class.
            held.enter_context(one_at_a_time)
            again = self._program.bind(self._fn, run=self._stage, ready=held.close)
            if (result := again(*args, **kwargs)) is not MISS:
                return result
            objection = self._program.objection(self._fn, args, kwargs)
        cause = objection.cause() if objection else recompile_reasons.SETTINGS
        raise TypeError(f"The function was compiled for another call: {cause.text}.")

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)


def traced(captured: Capture, name: str, jit: dict[str, Any]) -> Stage:
    """The first stage of a captured call."""
    program = Program(captured, name, jit)
    stage = program.trace([expr.value for expr in captured.inputs])
    return Stage(stage, program, captured.arguments.fn.value)


def _shape(array: jax.Array, skipped: int = 0) -> Any:
    """The shape of `array`, or of its rows `skipped` axes down."""
    if skipped:
        rows: Any = jax.ShapeDtypeStruct(array.shape[skipped:], _shape(array).dtype)
        for count in reversed(array.shape[:skipped]):
            rows = [rows] * count
        return rows
    aval = jax.typeof(array)
    aval = aval.update(dtype=jax.dtypes.canonicalize_dtype(aval.dtype, allow_extended_dtype=True))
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
