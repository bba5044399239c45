"""Record that the call has to raise, on a path that arrays decide. The host raises afterwards."""

from __future__ import annotations

from typing import Any

from autojit._context.ownership import here
from autojit._ir import scalars
from autojit._report.errors import refusal
from autojit._state import numbers
from autojit._state.trace import current


def fault_code(key: Any) -> int:
    codes = current().faults.codes
    return codes.setdefault(key, len(codes) + 1)


def fail_if(test: Any, error: BaseException) -> None:
    """Have the call raise `error`, which holds no traced value, if `test` turns out true."""
    trace = current()
    unwind(error, test)
    code = fault_code((here(), type(error), str(error)))
    trace.faults.payloads.setdefault(code, error)
    trace.faults.places[code] = here()
    record_fault(test, code)


def unwind(error: BaseException, test: Any = True) -> None:
    """Show each enclosing `try` and `with` the exception that would reach it if `test` is true."""
    trace = current()
    handlers = trace.faults.handlers
    try:
        for depth in reversed(range(len(handlers))):
            trace.faults.handlers = handlers[:depth]
            handlers[depth](error, test)
    finally:
        trace.faults.handlers = handlers


def record_fault(test: Any, code: int) -> None:
    """Only the first fault counts: what runs after it works on values that Python never had."""
    faults = current().faults.first
    before = numbers.to_device(faults["code"])
    if test is True and type(before) is int:
        faults["code"] = before or code
    else:
        first = test if type(before) is int and not before else (before == 0) & test
        faults["code"] = numbers.Number(scalars.where(first, code, before), int, (0, 2**20))


def overflow_if(test: Any, what: str = "A Python int outgrew JAX's integers.") -> None:
    fail_if(test, refusal("integer-overflow", what, here()))
