"""What the statements around a line mean for it, when the host runs that line at another time."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autojit._context.ownership import here
from autojit._host import convert
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace.context import current
from autojit._values import failures, overloads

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


@overloads.overload(np.set_printoptions, jnp.set_printoptions, np.seterr)
def _set(fn: Function, *args: object, **kwargs: object) -> object:
    """Set options. Whether that changes any, and so has to be done at each call, is guarded."""
    if any(each.scope for _, each in current().faults.outstanding()):
        what = "This line sets NumPy's options after a traced `raise`. Use a `with` block."
        current().refuse("conditional-host-state", what)
    guard_printing()
    current().rely_on(np.geterr, current().numpy.errors, _ERRORS)
    return fn(*map(convert.whole, args), **convert.whole(kwargs))


@overloads.overload(warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings)
def _filter(fn: Function, *args: object, **kwargs: object) -> object:
    """Change the filters. If that lasts, the program is good only for calls that find them so.

    In those, doing it again would change nothing.
    """
    trace, result = current(), fn(*map(convert.whole, args), **convert.whole(kwargs))
    if warnings.filters is trace.host.filters:
        trace.host.last_filters[:] = warnings.filters
        trace.rely_on(_filters, trace.host.last_filters, "the filters of warnings")
    return result


def _filters() -> object:
    return warnings.filters


@overloads.overload(np.get_printoptions, jnp.get_printoptions, np.geterr)
def _get(fn: Function) -> object:
    guard_printing()
    current().rely_on(np.geterr, current().numpy.errors, _ERRORS)
    return fn()


def guard_printing() -> None:
    """Make the program good only for the print options that NumPy had as the call began."""
    current().rely_on(np.get_printoptions, current().numpy.printing, _PRINTING)
