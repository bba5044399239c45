"""What the statements around a line mean for it, when the host runs that line at another time."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autojit._context.ownership import here
from autojit._host import convert
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace import parts
from autojit._trace.context import current
from autojit._values import failures, overloads
from autojit._values.numbers import Number

Function = Callable[..., object]
_PRINTING, _ERRORS = "NumPy's print options", "np.geterr()"


class _Settings(NamedTuple):
    """What the call has set with `catch_warnings`, `np.printoptions`, `np.errstate` and `try`."""

    filters: Sequence[Any]  # of warnings, which come before the caller's
    printing: dict[str, Any]
    errors: dict[str, Any]
    missed: tuple[failures.Kinds, ...]  # the exceptions that a handler should see, and cannot
    place: Place | None

    def around(self, fn: Function) -> Function:
        return functools.partial(self._call, fn) if any(self[:-1]) else fn

    def _call(self, fn: Function, /, *args: object, **kwargs: object) -> object:
        with contextlib.ExitStack() as stack:
            if self.filters:
                stack.enter_context(warnings.catch_warnings())
                warnings.filters[:0] = self.filters  # type: ignore[index]
            if self.printing:
                stack.enter_context(np.printoptions(**self.printing))
            stack.enter_context(np.errstate(**self.errors))
            try:
                return fn(*args, **kwargs)
            except Exception as error:
                if isinstance(error, AutojitError) or not isinstance(error, self.missed):
                    raise
                what = f"This line raises {error!r} on the host, too late for its handler."
                raise refusal("caught-exception", what, self.place) from error


def for_line(is_unhandled: bool) -> Callable[[Function], Function]:
    """What gives a function the settings of this line.

    If it `is_unhandled`, the program cannot take its exception to a handler, so that is refused.
    """
    trace = current()
    printing, errors = changed().values()
    outer = {*map(id, trace.host.first_filters)}
    return _Settings(
        [each for each in warnings.filters if id(each) not in outer],
        printing,
        errors,
        failures.catchable() if is_unhandled else (),
        here(),
    ).around


def is_unsure() -> bool:
    """Whether a warning that the trace gave here might reach the caller from a path not taken."""
    trace = current()
    is_under_a_test = any(type(test) is Number for test, _ in trace.scope.conditions)
    return is_under_a_test and parts.outputs().warnings == trace.host.streams.warnings


def warnings_of(fn: Callable[[], object]) -> list[warnings.WarningMessage]:
    """Call `fn`, and return its warnings unshown. A filter may still make an error of one."""
    with warnings.catch_warnings(record=True) as heard:
        fn()
    return heard


def warns_too_soon(fn: Callable[[], object]) -> bool:
    """Whether `fn` gives a warning, which has to wait for the traced tests around this line."""
    with contextlib.suppress(Exception):  # The real call raises it.
        return is_unsure() and bool(warnings_of(fn))
    return False


def _if_changed(read: Callable[[], Any], first: object, label: str) -> dict[str, Any]:
    """Options that differ from the `first`, whose rest they have, and which so are guarded."""
    if (now := dict(read())) == first:
        return {}
    current().rely_on(read, first, label)
    return now


def changed() -> dict[Function, dict[str, Any]]:
    """The options of NumPy's that the call has set, by the function that sets them."""
    numpy = current().numpy
    return {
        np.set_printoptions: _if_changed(np.get_printoptions, numpy.printing, _PRINTING),
        np.seterr: _if_changed(np.geterr, numpy.errors, _ERRORS),
    }


def _refuse_after_a_raise(setting: str) -> None:
    if any(each.scope for _, each in current().faults.outstanding()):
        what = f"This line sets {setting} after a traced `raise`. Use a `with` block."
        current().refuse("conditional-host-state", what)


@overloads.overload(np.set_printoptions, jnp.set_printoptions, np.seterr)
def _set(fn: Function, *args: object, **kwargs: object) -> object:
    """Set options. Whether that changes any, and so has to be done at each call, is guarded."""
    _refuse_after_a_raise("NumPy's options")
    return _on_guarded_options(fn, *map(convert.whole, args), **convert.whole(kwargs))


@overloads.overload(warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings)
def _filter(fn: Function, *args: object, **kwargs: object) -> object:
    """Change the filters of warnings. If that lasts, each call that finds them alike does so."""
    trace = current()
    if warnings.filters is trace.host.filters:
        _refuse_after_a_raise("the filters of warnings")
        trace.host.sets_filters = True
        trace.rely_on(_filters, trace.host.first_filters, "the filters of warnings")
    return fn(*map(convert.whole, args), **convert.whole(kwargs))


def _filters() -> list[Any]:
    return [*warnings.filters]


def _install(filters: Sequence[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


@contextlib.contextmanager
def filters_put_back() -> Iterator[None]:
    """Undo the trace's change to the filters of warnings, which is the program's to make."""
    host = current().host
    try:
        yield
    finally:
        if host.sets_filters:
            _install(host.first_filters)


def lasting() -> list[tuple[Function, dict[str, Any]]]:
    """What the call has set for good: each function that sets it, with its keywords."""
    found = [(setter, now) for setter, now in changed().items() if now]
    install = functools.partial(_install, _filters())
    return [*found, (install, {})] if current().host.sets_filters else found


@overloads.overload(np.get_printoptions, jnp.get_printoptions, np.geterr)
def _on_guarded_options(fn: Function, /, *args: object, **kwargs: object) -> object:
    """Call `fn`, in a program that is good only for the options that NumPy had as it began."""
    guard_printing()
    current().rely_on(np.geterr, current().numpy.errors, _ERRORS)
    return fn(*args, **kwargs)


def guard_printing() -> None:
    """Make the program good only for the print options that NumPy had as the call began."""
    current().rely_on(np.get_printoptions, current().numpy.printing, _PRINTING)
