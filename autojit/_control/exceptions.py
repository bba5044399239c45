"""Exceptions in traced code: which are refusals, and which end a path that arrays decide."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable
from typing import Any

import jax

from autojit import _rewrite
from autojit._context import ownership
from autojit._context.signals import Refuse, Unreachable
from autojit._host import error_origins
from autojit._objects import shadows
from autojit._objects.graphdefs import outline
from autojit._report import tracebacks
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace import index_tables
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values import failures, protocol, sizes
from autojit._values.host import Host
from autojit._values.leaf_types import is_traced
from autojit._values.unions import Union


def is_user_error(error: BaseException) -> bool:
    """Whether the traced code raised `error`, as against a signal of ours or a real interrupt."""
    return isinstance(error, Exception | SystemExit) or id(error) in current().faults.raised


def ends_path(error: BaseException) -> bool:
    """Whether `error` says that the path being traced has raised, now or on every way here."""
    return is_user_error(error) or type(error) is Unreachable


def _need(error: BaseException) -> str:
    """What needed a value, in the user's terms."""
    for code in (frame.f_code for frame, _ in ownership.users_entries(error)[-1:]):
        if not _rewrite.is_rewritten(code) and (why := _rewrite.obstacle(code)):
            return f"`{code.co_name}` runs as under `jax.jit`, because {why}."
    if isinstance(error.__cause__ or error, jax.errors.TracerArrayConversionError):
        return "Code that is not rewritten hands NumPy a traced array. Use `jax.numpy` there."
    said = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
    if "slice" in said.lower():
        return "A slice has a traced end and no fixed width: write `x[i:i + n]`, or use a mask."
    if isinstance(error, jax.errors.TracerIntegerConversionError):
        return "A function that is not rewritten needs a real int. Call it under `on_host`."
    return re.sub(r"'?\w*Tracer'?", "traced array", said) + "."


def screen(error: BaseException) -> None:
    """Turn an error of tracing into a refusal, so that the user's code never handles it."""
    trace = current()
    trace.check()
    if isinstance(error, AutojitError) and id(error) not in trace.faults.raised:
        trace.abandon(Refuse(error))
    if error_origins.is_of_tracing(error):
        what = f"This line needs a value that is traced. {_need(error)}"
        refused = refusal("needs-a-value", what, ownership.place_of(error))
        refused.__cause__ = error
        trace.abandon(Refuse(refused))


def raising(error: Any) -> Any:
    """The exception that `raise error` raises, which is noted as the user's own."""

    def throw(option: object) -> None:
        raise raising(option)

    if type(error) is Union:
        protocol.each_option(throw, error)
    error = protocol.callee(error)() if isinstance(error, type) else error
    current().faults.raised[id(error)] = error
    return error


def raised_at(error: BaseException, place: Place | None) -> BaseException:
    """A copy of an exception, with a traceback that ends at the line that first raised it."""
    try:
        tracebacks.raise_at(error, place, __builtins__=shadows.BUILTINS)
    except BaseException as caught:
        if caught is not error:
            raise
    return error


def clear_own_frames(error: BaseException) -> None:
    """Drop the variables of autojit's functions that `error` has left, which Python has none of."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename.startswith(ownership.HOME):
            with contextlib.suppress(RuntimeError):  # It is still running.
                frame.clear()


def _never(test: Host | None) -> None:
    """Roll the loop only if no iteration gets here, or gets here with `test` true."""
    trace = current()
    masks = (*trace.scope.masks, *([test.expr] if test is not None else []))
    trace.flow.checks.append(
        (Expr("{0} // 0", (index_tables.innermost(masks[-1]).index,), 0), masks)
    )


def checked_index(at: sizes.Count, count: sizes.Count, error: Callable[[], Exception]) -> Any:
    """An index from either end of `count` items, as one from the first. Raises if there is none."""
    low, high = sizes.bounds(at)
    if high >= 0 and sizes.difference(at, count)[1] >= 0:
        raise_if(protocol.truth(protocol.operate("GtE", at, count)), error())
    if low >= 0:
        return at
    if sizes.bounds(wrapped := sizes.calculate("Add", at, count))[0] < 0:
        raise_if(protocol.truth(protocol.operate("Lt", wrapped, 0)), error())
    return sizes.calculate("Select", high < 0 or protocol.operate("Lt", at, 0), wrapped, at)


def raise_if(test: Any, error: Exception) -> None:
    """Raise `error` on the paths where `test` holds: a bool, a `Host` or a `Number`.

    A test of a loop's index is checked ahead if that is quick, and otherwise by the program.
    """
    if test is True:
        raise error
    if type(test) is Host and index_tables.is_quick_to_check([test.expr, *current().scope.masks]):
        _never(test)
    elif test is not False:
        failures.fail_if(protocol.to_device(test), error)


def holds_shadows(error: BaseException) -> bool:
    """Whether an exception has values of the trace in it, which only a program can make real."""
    return bool(
        outline(error, lambda value: is_traced(value) or id(value) in current().objects.records)[1]
    )


def is_exit(error: BaseException) -> bool:
    """Whether the code raised `error` on purpose, so that its earlier writes have to be kept."""
    return id(error) in current().faults.raised or isinstance(error, SystemExit)


def _cut_context(error: BaseException) -> None:
    """Keep of the exceptions that were being handled only those that the traced code raised."""
    while (context := error.__context__) is not None:
        # A saved copy has no traceback.
        is_own = ownership.users_entries(context) or not context.__traceback__
        if context is current().faults.ambient or not (isinstance(context, Exception) and is_own):
            vars(BaseException)["__context__"].__set__(error, None)
            return
        error = context


def defer(error: BaseException, host_test: Host | None = None) -> None:
    """Record that the path being traced ends in `error`, for the program to raise later."""
    screen(error)
    if host_test is not None:
        return _never(None)
    _cut_context(error)
    return failures.record(
        True, error, ownership.place_of(error), is_exit(error) or holds_shadows(error)
    )
