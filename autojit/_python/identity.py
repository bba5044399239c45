"""`is` and `id`, as they would be on the caller's own objects.

The device knows only values. Where two stand-ins may be one object and nothing says whether they
are, the calls in which they differ nowhere are refused. In any other they are two objects.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autojit._context.ownership import here
from autojit._control import choices, exceptions
from autojit._objects import constants, shadows, snapshots
from autojit._python.host import foreign
from autojit._report.errors import refusal
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.notes import IN_PYTHON
from autojit._values import host, leaf_types, numbers, protocol, varying
from autojit._values.foreign import is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number
from autojit._values.overloads import overload
from autojit._values.unions import Union

Test = bool | Host | Number


def is_same(left: object, right: object) -> Any:
    """`left is right`."""
    trace = current()
    if Union in (type(left), type(right)):
        return protocol.each_option(is_same, left, right)
    if is_foreign(left) or is_foreign(right):
        return foreign.is_same(left, right)
    if left is None or right is None:
        return left is right
    are_callers = {id(left), id(right)} & trace.reads.equal.keys()
    if are_callers and (Host in map(type, (left, right)) or host.same_value(left, right)):
        constants.pin_equal(left)  # The next call's might only be equal.
        constants.pin_equal(right)
    if left is right:
        return True
    if leaf_types.python_type(left) is leaf_types.python_type(right) is np.bool_:
        return protocol.truth(protocol.operate("Eq", left, right))  # There are only two.
    if type(left) is type(right) is NDArray and left.is_owner and right.is_owner:
        left, right = left.buffer, right.buffer
    constants.pin_identities(left, right)
    if any(type(x) is Host and type(x.expr.value) is str for x in (left, right)):
        alike = type(host.sample(left)) is type(host.sample(right))
        return alike and host.pin(host.compute("{0} is {1}", left, right))
    if all(numbers.kind_of_number(x) is float for x in (left, right)):
        return _is_same_float(left, right)
    for one, other in (left, right), (right, left):
        if type(one) in (Host, Number) and type(other) in (bool, int, Host, Number):
            if any(kinds := {*map(numbers.kind_of_number, (one, other))}):
                return len(kinds) == 1 and _is_same_integer(one, other)
        if id(one) in trace.objects.copies and type(one) is type(other):
            snapshots.will_change(one, "asks for the identity of")
    if (answer := _ask_the_host(left, right)) is not None:
        return answer
    if is_array(left) and is_array(right):
        return _is_same_array(left, right)
    if any(map(varying.is_varying, (left, right))) and choices.any_made():
        if protocol.python_type(left) is protocol.python_type(right):
            trace.refuse("ambiguous-object", "This line asks which array of varying size this is.")
    if _is_rebuilt(left) and _is_rebuilt(right) and choices.any_made():
        _refuse_if(_are_alike(left, right), "values are one object. Use `==`.")
    return False


def _path(value: object) -> Expr | None:
    """How a call reaches the caller's object that `value` stands for, if it stands for one."""
    if record := shadows.record_of(value):
        return record.path
    return value.expr if type(value) is Host else current().reads.sources.get(id(value))


def _ask_the_host(left: object, right: object) -> bool | None:
    """Whether two of the caller's values are one, with a guard. None if they are not both such."""
    first, second = _path(left), _path(right)
    if first is None or second is None:
        path, other = first or second, right if first else left
        if path is None or not path.label or not _is_unshadowed(other, path):
            return None
        first, second = path, Expr("{0}", (other,), other)
    elif shadows.record_of(left) or shadows.record_of(right):
        if type(left) is not type(right):
            return None
    elif not (first.label and second.label):
        return None
    return bool(host.pin(host.compute("{0} is {1}", Host(first), Host(second))))


def _is_unshadowed(value: object, path: Expr) -> bool:
    """Whether `path` may lead to a tuple or a NumPy scalar that came in through a library."""
    is_alike = type(value) is type(path.value) and _is_rebuilt(value)
    return is_alike and (value is path.value or constants.is_constant(value))


def _is_rebuilt(value: object) -> bool:
    """Whether `value` is a tuple or a NumPy scalar, of which a choice leaves no record."""
    if leaf_types.is_leaf(value):
        return issubclass(leaf_types.python_type(value) or object, np.generic)
    return issubclass(type(value), tuple)


def _both(one: Test, other: Test) -> Any:
    if type(one) is bool or type(other) is bool:
        return one and other if type(one) is bool else other and one
    return protocol.operate("BitAnd", one, other)


def _are_alike(left: Any, right: Any) -> Any:
    """Whether two values differ nowhere, as is so if they are one object."""
    left, right = shadows.read(left), shadows.read(right)
    if left is right:
        return True
    if Union in (type(left), type(right)):
        return protocol.each_option(_are_alike, left, right)
    if type(left) is type(right) and issubclass(type(left), tuple):
        pairs = map(_are_alike, tuple.__iter__(left), tuple.__iter__(right))
        return tuple.__len__(left) == tuple.__len__(right) and functools.reduce(_both, pairs, True)
    if not (leaf_types.is_leaf(left) and leaf_types.is_leaf(right)):
        return not (_is_rebuilt(left) and _is_rebuilt(right)) and is_same(left, right)
    if leaf_types.python_type(left) is not leaf_types.python_type(right):
        return False
    if is_array(left) and (left.shape, left.dtype) != (right.shape, right.dtype):
        return False
    are_nan = protocol.operate("BitAnd", *(protocol.operate("NotEq", x, x) for x in (left, right)))
    alike = protocol.operate("BitOr", protocol.operate("Eq", left, right), are_nan)
    return protocol.truth(alike if numbers.is_number(alike) else protocol.attribute(alike, "all")())


def _refuse_if(test: Test, question: str) -> None:
    what = f"This line asks whether two like {question}"
    exceptions.raise_if(test, refusal("ambiguous-object", what, here()))


def _is_same_float(left: object, right: object) -> Any:
    if Number not in (type(left), type(right)):
        return Host in (type(left), type(right)) and host.compute("{0} is {1}", left, right)
    samples = (host.sample(x) for x in (left, right) if type(x) is not Number)
    if IN_PYTHON in current().flow.forgone and any(map(math.isnan, samples)):
        current().learn(current().notes.needs, IN_PYTHON)
    _refuse_if(_are_alike(left, right), "floats are one object. Use `==` or `math.isnan`.")
    return False


def _is_same_integer(left: object, right: object) -> Any:
    """`is`, of two bools or two ints. CPython has one object for each small one."""
    if not any(type(x) is Number or host.is_indexed(x) for x in (left, right)):
        return host.compute("{0} is {1}", left, right)
    equal = protocol.operate("Eq", left, right)
    if numbers.kind_of_number(left) is int:
        low, high = protocol.operate("Lt", right, -5), protocol.operate("Gt", right, 256)
        is_large = protocol.operate("BitOr", low, high)
        _refuse_if(_both(equal, is_large), "ints are one object. Use `==`.")
    return equal


def _is_same_array(left: object, right: object) -> Test:
    same, is_open = _Lineage().compare(left, right)
    if is_open is not False:
        question = "arrays are one, and the program has only their values. Compare their positions."
        _refuse_if(_both(is_open, _are_alike(left, right)), question)
    return same


class _Verdict(NamedTuple):
    """On which paths two arrays are one object, and on which others they may be."""

    same: Test
    is_open: Test


class _Lineage:
    """Compares arrays by following the branches that chose them back to their options."""

    def __init__(self) -> None:
        from_host = current().notes.returning or current().host.from_containers
        self._may_be_untracked = bool(from_host) or choices.may_be_untracked()
        self._order = {key: at for at, key in enumerate(current().flow.merged)}
        self._verdicts: dict[tuple[int, int], _Verdict] = {}

    def compare(self, one: object, other: object) -> _Verdict:
        """Whether `one is other`, where either may be an option that is no array."""
        if one is other or not (is_array(one) and is_array(other)):
            return _Verdict(one is other, False)
        key = id(one), id(other)
        if key in self._verdicts:
            return self._verdicts[key]
        self._verdicts[key] = _Verdict(False, True)  # for a result that is its own option
        if self._order.get(id(one), -1) < self._order.get(id(other), -1):
            one, other = other, one  # The later of the two may have the earlier as an option.
        _, test, options = choices.of(one) or choices.Choice(one)
        if not options:
            answer = _ask_the_host(one, other)
            verdict = _Verdict(bool(answer), answer is None and self._may_be_untracked)
        else:
            yes, no = self.compare(options[0], other), self.compare(options[1], other)
            verdict = _merged(test, yes, no)
        self._verdicts[key] = verdict
        return verdict


def _merged(test: Host | Number | None, yes: _Verdict, no: _Verdict) -> _Verdict:
    """`yes if test else no`. With no test, only what they agree on is known."""
    if test is None:
        agree = all(a is b and type(a) is bool for a, b in zip(yes, no, strict=True))
        return yes if agree else _Verdict(False, True)

    def select(a: Test, b: Test) -> Any:
        if a is b:
            return a
        return protocol.operate("BitOr", _both(test, a), _both(protocol.operate("Not", test), b))

    return _Verdict(*map(select, yes, no))


@overload(id)
def _id(fn: Callable[..., object], value: object, /) -> object:
    value = value.buffer if type(value) is NDArray and value.is_owner else value
    constants.pin_identities(value)
    constants.pin_equal(value)
    snapshots.will_change(value, "asks for the identity of")
    if path := _path(value):
        return host.compute("id({0})", Host(path))
    is_traced = is_tracer(value) or varying.is_varying(value)
    if is_traced and (choices.of(value) or choices.may_be_untracked()):
        what = "This line takes the `id` of an array, of which the program may have only a copy."
        current().refuse("ambiguous-object", what)
    return fn(value)
