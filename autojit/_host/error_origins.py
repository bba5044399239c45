"""Tell an error that plain Python would raise too from one that only tracing causes.

It goes by the error's type and by where it was raised. A few errors have only their text.
"""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit import _rewrite
from autojit._context import ownership, tapes
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._values import protocol
from autojit._values.deferred import Later, Unread
from autojit._values.unions import Union

_OF_TRACERS = (
    jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError,
)  # fmt: skip
_ABOUT_A_TRACER = r"(unhashable type: '|integer, got '|returned non-\w+ \(type )\w*Tracer"
# What code raises when it is given a value that it cannot use.
_COMPLAINTS = TypeError, IndexError, ValueError, AttributeError, NotImplementedError


def call(fn: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any]) -> Any:
    """Call code that is not rewritten. If that has no frame of its own, this one stands for it."""
    return fn(*args, **kwargs)


def is_of_tracing(error: BaseException) -> bool:
    """Whether `error` may have been raised only because a value is traced."""
    faults = current().faults
    if id(error) in faults.raised or error is faults.genuine:
        return False
    if _is_about_tracers(error):
        return True
    if isinstance(error, ValueError | TypeError) and "read-only" in str(error):
        return True  # Code that is not rewritten is given every NumPy array so.
    if isinstance(error, TypeError) and re.search(_ABOUT_A_TRACER, str(error)):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, AttributeError) and type(error.obj) in (Union, Later, Unread):
        return True
    if _is_our_mistake(error, frames):
        return True
    if not (isinstance(error, _COMPLAINTS) and frames and _is_foreign(frames[-1])):
        return False
    if isinstance(error, AttributeError) and error.obj is not None:
        return is_tracer(error.obj) or protocol.is_stand_in(error.obj)
    # A wrong guess only misnames an error, unless a handler would swallow it.
    swallowed = any(scope.may_swallow and scope.sees(error) for scope in faults.scopes)
    suspect = is_tracer if swallowed else _may_be_static
    return _holds([*frames[-1].f_locals.values()], suspect)


def _is_about_tracers(error: BaseException) -> bool:
    return any(isinstance(each, _OF_TRACERS) for each in (error, error.__cause__))


def _is_our_mistake(error: BaseException, frames: Sequence[FrameType]) -> bool:
    """Whether autojit's own code has failed an assertion, or missed an attribute that it spells."""
    codes = [frame.f_code for frame in frames if frame.f_code.co_name != "__getattr__"]
    if not (codes and codes[-1].co_filename.startswith(ownership.HOME)):
        return False
    if isinstance(error, AttributeError):
        return error.name in codes[-1].co_names and not _rewrite.is_rewritten(codes[-1])
    return isinstance(error, AssertionError)


def _is_foreign(frame: FrameType) -> bool:
    """Whether a frame is a library's. Rewritten code and operators raise only what Python would."""
    code = frame.f_code
    ours = code.co_filename.startswith(ownership.HOME) or _rewrite.is_rewritten(code)
    return code is call.__code__ or not ours


def _may_be_static(value: object) -> bool:
    """Whether `value` is a tracer that could have been meant for a size, an axis or a flag."""
    if not is_tracer(value):
        return False
    aval = jax.typeof(value)
    return not getattr(aval, "shape", ()) or not jnp.issubdtype(aval.dtype, jnp.inexact)


def _holds(value: object, suspect: Callable[[object], bool], depth: int = 4) -> bool:
    """Whether `value` is or holds a stand-in, or something suspect."""
    if protocol.is_stand_in(value) or suspect(value):
        return True
    return bool(depth) and any(_holds(part, suspect, depth - 1) for part in _parts(value))


def _parts(value: object) -> Sequence[object]:
    if type(value) is slice:
        return value.start, value.stop, value.step
    if type(value) is dict:
        return [*value.values()]
    return value if isinstance(value, list | tuple) else ()


def _failure(
    fn: Callable[..., object], given: tuple[Any, Any], example: Callable[[Any], object]
) -> BaseException | None:
    """What a function raises of itself, with an `example` for each tracer, if it is sure to."""
    with jax.core.eval_context():
        args, kwargs = _examples(given, example)

        def run() -> None:
            fn(*args, **kwargs)

        error = tapes.outcome(jax.eval_shape, (run,), {}).error  # That compiles nothing.
        if error is None or _is_about_tracers(error):
            return None
        return tapes.outcome(run, (), {}).error


def _full(number: int, tracer: jax.Array) -> object:
    return jax.device_put(np.full(tracer.shape, number, tracer.dtype))


def _as_pythons(tracer: jax.Array) -> object:
    return _full(1, tracer) if tracer.ndim else np.ones((), tracer.dtype).item()


def _examples(value: Any, example: Callable[[Any], object]) -> Any:
    """`value` with a real one for each tracer in it."""
    if is_tracer(value) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
        return example(value)
    if type(value) is slice:
        return slice(*(_examples(part, example) for part in _parts(value)))
    if type(value) is dict:
        return {key: _examples(part, example) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_examples(part, example) for part in value)
    return value


def pure_call(
    fn: Callable[..., Any],
    args: Sequence[object],
    kwargs: dict[str, Any],
    has_numbers: bool = False,
) -> Any:
    """`call`, for a function that may be called again to learn why it failed.

    If it fails alike on any arrays, that is Python's own error. If it `has_numbers`, some of its
    tracers stand for Python's, on which it has to fail too.
    """
    try:
        return call(fn, args, kwargs)
    except _COMPLAINTS as error:
        if not is_of_tracing(error) or _holds([args, kwargs], lambda _: False):
            raise
        first, second = (_failure(fn, (args, kwargs), functools.partial(_full, n)) for n in (1, 2))
        if first is None or repr(first) != repr(second):
            raise
        own = _failure(fn, (args, kwargs), _as_pythons) if has_numbers else first
        if own is None:
            raise
        current().faults.genuine = own
        raise own from None
