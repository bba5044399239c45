"""What the prelude asks of two items before it compares them, as a container does."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from autojit._context import ownership
from autojit._host.callables import Method
from autojit._objects import constants
from autojit._objects.adapter_lookup import adapter_of
from autojit._report.errors import refusal
from autojit._trace.context import current
from autojit._values import host, leaf_types, rooms
from autojit._values.numbers import Number
from autojit._values.unions import Union


def _options(value: object) -> list[Any]:
    return [*value.options.values()] if type(value) is Union else [value]


def _is_scalar(value: object) -> bool:
    return leaf_types.is_leaf(value) and not getattr(host.sample(value), "shape", ())


def _is_tuple(value: object) -> bool:
    compare: object = type(value).__eq__
    return compare is tuple.__eq__


def _equals_itself(value: object) -> bool:
    """Whether `value` is None, or a library's constant for which `is` adds nothing to `==`."""
    if value is None or current().is_users(type(value)):
        return value is None
    is_compared = constants.compares_by_value(type(value)) and constants.is_constant(value)
    return is_compared and host.same_value(value, value)


@Method
def is_plain_value(value: object) -> bool:
    """Whether `value` is a constant, a scalar or a tuple, so that `==` on itself cannot raise."""
    return all(_is_scalar(x) or _is_tuple(x) or _equals_itself(x) for x in _options(value))


@Method
def may_be_nan(value: object) -> bool:
    """Whether a plain value may be unequal to itself."""
    scalars = filter(_is_scalar, _options(value))
    return any(jnp.issubdtype(leaf_types.python_type(x) or x.dtype, jnp.inexact) for x in scalars)


@Method
def rule_out_tie(item: object) -> bool:
    """Leave out of the program a tie that takes an ordering as far as an object. Says if it has.

    An entry of a heap often ends in one that is never compared, and that a program could not
    compare. A call that does get there is traced and run again.
    """
    trace, site = current(), (ownership.site(), "tie")
    is_object = any(adapter_of(x) and not _is_tuple(x) for x in _options(item))
    is_tested = any(type(test) is Number for test, _ in trace.scope.conditions)
    if not (is_object and is_tested) or rooms.has_overflowed(site) or not rooms.can_grow():
        return False
    rooms.rule_out(True, site, refusal("limit", "An ordering compares objects.", ownership.here()))
    return True
