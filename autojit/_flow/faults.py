"""Exceptions. One that depends on traced values is recorded, and raised by the host afterwards."""

from __future__ import annotations

import re
import traceback
from types import FrameType
from typing import Any

import jax

from autojit import _rewrite
from autojit._context import ownership
from autojit._context.signals import Refuse, Unreachable
from autojit._flow import calls
from autojit._report.errors import AutojitError, Place, refusal
from autojit._state import export, failures, tables
from autojit._state.exprs import Expr
from autojit._state.forms import Outline, build, outline
from autojit._state.host import Host
from autojit._state.standins import is_traced
from autojit._state.trace import current

_JAX_ERRORS = (
    jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError,
)  # fmt: skip
_OF_TRACING = re.compile(
    r"Tracer|Traced<|traced|[Ss]tatic|concrete|__jax_array__|'(Host|Number|Union|Later|Unread)'"
)
# Python's own complaints, which it would make of a real array too.
_OF_OPERANDS = re.compile(r"(unsupported operand|not supported between).*'NoneType'")


def _users_entries(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames of the user's traced code that the exception passed through, and their lines."""
    return [
        pair for pair in traceback.walk_tb(error.__traceback__) if ownership.is_users_frame(pair[0])
    ]


def place_of(error: BaseException) -> Place | None:
    for frame, line in _users_entries(error)[-1:]:
        return Place(frame.f_code.co_filename, line, frame.f_code.co_name)
    return ownership.here()


def is_the_codes(error: BaseException) -> bool:
    """Whether the traced code raised it, as against one of our signals or a real interrupt."""
    return isinstance(error, Exception | SystemExit) or error is current().faults.raised


def is_of_tracing(error: BaseException) -> bool:
    """Whether it was raised only because a value is traced, so that plain Python would not."""
    if error is current().faults.raised or not all(type(arg) is str for arg in error.args):
        return False
    kinds, text = (
        (TypeError, IndexError, ValueError, AttributeError, NotImplementedError),
        "".join(error.args),
    )
    said = isinstance(error, kinds) and _OF_TRACING.search(text) and not _OF_OPERANDS.search(text)
    return bool(said) or any(isinstance(each, _JAX_ERRORS) for each in (error, error.__cause__))


def _need(error: BaseException) -> str:
    """What needed a value, in the user's terms."""
    for code in (frame.f_code for frame, _ in _users_entries(error)[-1:]):
        if not _rewrite.is_rewritten(code) and (why := _rewrite.obstacle(code)):
            return f"`{code.co_name}` runs as under `jax.jit`, because {why}."
    if isinstance(error.__cause__ or error, jax.errors.TracerArrayConversionError):
        return "NumPy is given a traced array. Call the function of that name in `jax.numpy`."
    if "slice" in str(error).lower():
        return "A slice has a traced end and no fixed width: write `x[i:i + n]`, or use a mask."
    said = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
    return re.sub(r"'?\w*Tracer'?", "traced array", said) + "."


def screen(error: BaseException) -> None:
    """Turn an error of tracing into a refusal, so that the user's code never handles it."""
    trace = current()
    trace.check()
    if isinstance(error, AutojitError) and error is not trace.faults.raised:
        trace.abandon(Refuse(error))
    if is_of_tracing(error):
        what = f"This line needs a value that is traced. {_need(error)}"
        refused = refusal("needs-a-value", what, place_of(error))
        refused.__cause__ = error
        trace.abandon(Refuse(refused))


def raising(error: Any) -> Any:
    error = calls.callee(error)() if isinstance(error, type) else error
    current().faults.raised = error
    return error


def _never(test: Host | None) -> None:
    """Roll the loop only if no iteration gets here, or gets here with `test` true."""
    trace = current()
    masks = (*trace.masks, *([test.expr] if test is not None else []))
    trace.checks.append((Expr("{0} // 0", (tables.innermost(masks[-1]).index,), 0), masks))


def raise_if(test: Any, error: Exception) -> None:
    if test is True:
        raise error
    if type(test) is Host:
        _never(test)
    elif test is not False:
        failures.fail_if(test.tracer, error)


def holds_shadows(error: BaseException) -> bool:
    """Whether an exception has values of the trace in it, which only a program can make real."""
    return bool(outline(error, lambda value: is_traced(value) or id(value) in current().records)[1])


def defer(error: BaseException, host_test: Host | None = None) -> None:
    """The path that is being traced ends in `error`."""
    trace = current()
    screen(error)
    if host_test is not None:
        return _never(None)
    try:
        failures.unwind(error)
    except Exception as later:  # A `finally` has raised in its turn.
        screen(error := later)
    except Unreachable:
        return
    place = place_of(error)
    walk = Outline(lambda value: is_traced(value) or id(value) in trace.records, export.postponed)
    form = walk(error)
    code = failures.fault_code(object())
    trace.faults.payloads[code], trace.faults.places[code] = build(form, walk.leaves, {}), place
    failures.record_fault(True, code)
