"""Record that the call raises, on a path that arrays decide. Tracing goes on as if it did not.

Each place that may raise has a code, and the program works out the code of the first that does.
The `try` or `with` statement that would see the exception takes it from there, or else the host.
"""

from __future__ import annotations

from typing import Any, Protocol

import jax

from autojit._context.ownership import here
from autojit._ir.arithmetic import scalars
from autojit._ir.emit import exits
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.parts import Raise
from autojit._values import numbers, protocol

CODES = 0, 2**20
Kinds = type[BaseException] | tuple["Kinds", ...]  # as `except` takes them


class Handler(Protocol):
    """A `try` or `with` statement whose body is running, or the call itself."""

    may_swallow: bool  # whether the call may go on after an exception that it sees
    kinds: Kinds  # of those that it may swallow

    @property
    def awaits_closing(self) -> bool:
        """Whether it is in a suspended generator, and would be seen to act if that were closed."""

    def sees(self, error: BaseException) -> bool:
        """Whether this scope would do anything about `error`."""

    def hold(self, code: int, error: BaseException) -> tuple[BaseException, Any]:
        """What to keep of a raise until the body ends: an exception, and the state that it left."""


class Opaque:
    """A scope around code that is not rewritten, and so cannot catch these `kinds` of exception.

    One that depends on an array becomes a refusal, which is raised only if it would have been.
    """

    may_swallow = awaits_closing = False

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds

    def sees(self, error: BaseException) -> bool:
        return isinstance(error, self.kinds)

    def hold(self, code: int, error: BaseException) -> tuple[BaseException, None]:
        return refused(code, error), None

    def __enter__(self) -> None:
        self.scopes = current().faults.scopes
        self.scopes.append(self)

    def __exit__(self, *_: object) -> None:
        self.scopes.remove(self)


def catchable() -> tuple[Kinds, ...]:
    """The exceptions after which a statement around this line may go on."""
    return tuple(each.kinds for each in current().faults.scopes if each.may_swallow and each.kinds)


def may_show_values(kind: type[Exception], is_one: bool = True) -> bool:
    """Whether the text of an error that is raised here is to have traced values in it.

    It has them if a handler may read it, or if that costs nothing: for one value, outside loops.
    """
    scope = current().scope
    costs_nothing = is_one and scope.loop is None and not (scope.indices or scope.nested)
    return costs_nothing or issubclass(kind, catchable())


def unclosed() -> list[Handler]:
    """The `try` and `with` statements that dropping a generator would end."""
    return [scope for scope in current().faults.scopes if scope.awaits_closing]


def refused(code: int, error: BaseException) -> AutojitError:
    """The refusal that takes the place of an exception whose handler cannot be compiled."""
    raises = current().faults.raises
    raises[code] = raises[code]._replace(scope=None)
    what = f"Code around this line could catch its {type(error).__name__}, and cannot be compiled."
    return refusal("caught-exception", what, raises[code].place)


def _new_code(key: object) -> int:
    codes = current().faults.codes
    return codes.setdefault(key, len(codes) + 1)


def record(test: Any, error: BaseException, place: Place | None, is_exit: bool) -> None:
    """Raise `error` if `test` turns out true. An exit keeps the changes that came before it."""
    faults = current().faults
    scopes = () if isinstance(error, AutojitError) else reversed(faults.scopes)
    outermost = faults.call if is_exit or faults.all_exit else None
    scope: Handler | None = next((each for each in scopes if each.sees(error)), outermost)
    if scope is None and all(type(arg) is str for arg in error.args) and not vars(error):
        code = _new_code((place, type(error), error.args, *faults.scopes))
    else:
        code = _new_code(object())
    if code not in faults.payloads:
        faults.raises[code] = Raise(place, scope, set())
        faults.payloads[code] = scope.hold(code, error) if scope else (error, None)
    before = pending()
    if test is True and type(before) is int:
        set_code(before or code)
    elif type(before) is not int or not before:
        first = (
            test if type(before) is int else before == 0 if test is True else (before == 0) & test
        )
        set_code(scalars.where(first, code, before))


def pending() -> Any:
    """The code of the first raise on this path, as an int or an array. It is 0 if there is none."""
    return protocol.exactly(current().faults.first["code"])


def set_code(code: Any) -> None:
    """Set the code of the first raise on this path."""
    faults = current().faults
    if is_array(code):
        code = numbers.Number(exits.marked(code, len(faults.codes)), int, CODES)
    faults.first["code"] = code


def fail_if(test: object, error: BaseException) -> None:
    """Have an operation raise `error` if `test` turns out true."""
    record(test, error, here(), is_exit=False)


def overflow_if(test: object, what: str = "A Python int outgrew 64 bits.") -> None:
    """Refuse with an integer overflow, as the program runs, if `test` turns out true."""
    fail_if(test, refusal("integer-overflow", what, here()))


def guards() -> list[Any]:
    """Arrays that are all true if the program really gets here, and has not raised on the way."""
    trace = current()
    tests = [
        protocol.to_device(test) if holds else ~protocol.to_device(test)
        for test, holds in trace.scope.conditions
    ]
    code = trace.faults.first["code"]
    return (
        tests
        if type(code) is int and not code
        else [*tests, jax.numpy.equal(protocol.to_device(code), 0)]
    )
