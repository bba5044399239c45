"""Guess the type of a host call's result, by a trial that changes nothing."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import jax
import numpy as np

from autojit._context import returns, tapes
from autojit._host import convert
from autojit._host.calls import results
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import adapter_lookup, shadows
from autojit._trace.arrays import is_array
from autojit._trace.context import current, unshadowed
from autojit._values import host, ndarrays, protocol
from autojit._values.deferred import Later
from autojit._values.foreign import Held, Kept, Known
from autojit._values.numbers import Number
from autojit._values.varying import VaryingNDArray

_TEXT = "111"  # It is a number, and it can be indexed by the example of an int.


class _NoExample(Exception):
    """No value can stand in for an argument."""


def _ones(cls: type, shape: Any, dtype: Any) -> Any:
    return np.ones(shape, dtype) if cls is np.ndarray else _TEXT if cls is str else cls(1)


def _example(value: Any, subject: object) -> Any:
    """A real value of the type that `value` stands for. `subject` is copied."""
    value = host.sample(shadows.read(value))
    if type(value) is Known:
        return copy.deepcopy(value.expr.value) if value is subject else value.expr.value
    if type(value) is Number or (type(value) is Later and value.is_text):
        return value.kind(1) if type(value) is Number else _TEXT
    if type(value) is Later:
        args = _example(value.args, subject)
        with jax.core.eval_context():
            return value.fn(*args)
    if type(value) is Held and isinstance(value.kind, Kept):
        if value.kind.shape is not None or value.kind.cls is str:
            return _ones(*value.kind)
    if type(value) is VaryingNDArray:  # A result of length 1 fits any size, until it is known.
        return ndarrays.example(value)[tuple(slice(span and 1) for span in value.spans)]
    if ndarrays.is_stand_in(value):
        return ndarrays.example(value)
    if is_array(value):
        with jax.core.eval_context():
            return jax.device_put(np.ones(value.shape, value.dtype))
    if type(value) in (tuple, list):
        return type(value)(_example(part, subject) for part in value)
    if type(value) is dict:
        return {key: _example(part, subject) for key, part in value.items()}
    if protocol.is_stand_in(value) or adapter_lookup.adapter_of(value) and type(value) is not slice:
        raise _NoExample
    return value.copy() if type(value) is np.ndarray else value


def types(request: Request) -> list[results.Type]:
    """The type of a trial's result if one can be made, or else what other lines have been given."""
    return _by_trial(request) or _by_other_lines(request)


def _by_other_lines(request: Request) -> list[results.Type]:
    """What an iterator's `next` has given elsewhere, until this line has had an item of its own."""
    known = current().notes.results
    if request.fn is not next or type(request.args[0]) is not Known or request.site in known:
        return []
    return [each for site in known if site[1:] == request.site[1:] for each in known[site]]


def _by_trial(request: Request) -> list[results.Type]:
    kind = request.kind
    is_safe = kind is Kind.DRAW and request.subject is not None or not kind.has_effects
    if not (is_safe or kind is Kind.CLOCK):
        return []
    subject = request.subject if kind is Kind.DRAW else None
    with warnings.catch_warnings(action="ignore"):
        given = tapes.outcome(_example, ((request.fn, request.args, request.kwargs), subject), {})
        if given.error:
            return []
        with jax.core.eval_context(), unshadowed():
            found = tapes.outcome(*given.value)
    return [] if found.error else [results.of_outcome(found, is_exact=kind is Kind.SETTING)]


def example_of(example: object) -> object:
    """The user's example of a result, with no stand-in and no unread slot left in it."""
    return jax.tree.map(host.sample, convert.ArgumentConverter(convert.KEEP)(example))


def of_form(form: returns.Form) -> results.Type:
    """The type of the results that `returns.Check` lets through."""

    def example(leaf: returns.Expected) -> object:
        if leaf.cls is jax.Array:
            return jax.device_put(np.zeros(leaf.shape or (), leaf.dtype))
        is_data = leaf.cls in (*host.NUMBERS, str, np.ndarray) or issubclass(leaf.cls, np.generic)
        return _ones(*leaf) if is_data else Kept(leaf.cls)

    with jax.core.eval_context():
        return results.of_value(form.structure.unflatten(map(example, form.leaves)))
