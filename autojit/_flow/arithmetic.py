"""Python's operators, for every mix of arrays, numbers, stand-ins and objects."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autojit import _private
from autojit._flow import (
    access,
    branches,
    calls,
    containers,
    indexing,
    library,
    mutation,
    narrow,
    text,
    unions,
)
from autojit._ir import scalars
from autojit._state import heap, hooks, host, numbers, shadows
from autojit._state.host import DUNDERS, NUMBERS, Host
from autojit._state.numbers import Number
from autojit._state.standins import Later, Union
from autojit._state.tables import COMPARISONS, TEMPLATES
from autojit._state.trace import UNBOUND, current, is_array

_PLAIN = {*NUMBERS, str, type(None)}
_MIRRORS = {"Eq": "eq", "NotEq": "ne", "Lt": "gt", "LtE": "ge", "Gt": "lt", "GtE": "le"}


@functools.cache
def _function(name: str) -> Callable[..., Any]:
    return operator.not_ if name == "Not" else getattr(operator, f"__{DUNDERS[name]}__")


def operate(name: str, *operands: Any) -> Any:
    trace, types, run = current(), {*map(type, operands)}, _function(name)
    if name in ("Add", "Sub", "Mult") and trace.mixed:
        _refuse_narrow_mix(operands)
    if types <= _PLAIN or all(type(x) in NUMBERS or is_array(x) for x in operands):
        return narrow.operate(name, run, operands) if trace.for_numpy else run(*operands)
    if Union in types:
        return unions.each_option(functools.partial(operate, name), *operands)
    formats = name == "Mod" and type(host.sample(operands[0])) is str
    repeats = name == "Mult" and types == {str, Number}
    if Later in types or formats or repeats:
        if not any(type(x) is Later and not x.is_text for x in operands):
            if name in ("Add", "Mod", "Mult"):
                return text.render(run, *operands)
        elif all(type(x) is Later or numbers.is_number(x) for x in operands):
            return text.render(run, *operands, is_text=False)
    if all(map(numbers.is_number, operands)) and Number in types:
        return numbers.arithmetic(name, *operands)
    numeric = all(is_array(x) or host.is_host(x) or type(x) is Number for x in operands)
    traced = Number in types or any(map(is_array, operands))
    if numeric and (traced or narrow.stays_narrow(operands)):
        if name == "Pow" and _is_integer_power(*operands):
            run = scalars.integer_power
        return narrow.operate(name, run, operands)
    if numeric:
        return host.compute(TEMPLATES[name], *operands) if Host in types else run(*operands)
    if Host in types and all(x is None or host.is_host(x) for x in operands):
        return host.compute(TEMPLATES[name], *operands)
    if Number in types and name in ("Eq", "NotEq") and types & {type(None), str}:
        return name == "NotEq"
    return _on_objects(name, operands)


def _refuse_narrow_mix(operands: tuple[Any, ...]) -> None:
    """On a path where all are Python's numbers, `True + True` is 2 and `100 + 100` is 200."""
    mixed = [x for x in operands if id(x) in current().mixed and is_array(x)]
    if mixed and len(mixed) + sum(type(x) in (bool, int) for x in operands) == len(operands):
        dtype = jnp.result_type(*operands)
        if dtype.kind in "biu" and dtype.itemsize < 4:
            require_one_type(mixed[0])


def _is_integer_power(base: Any, exponent: Any) -> bool:
    moving = type(exponent) in (Host, Number) and numbers.kind_of_number(exponent) is int
    return moving and is_array(base) and jnp.issubdtype(base.dtype, jnp.inexact)


def _fields(value: Any) -> Any:
    """What the `==` of a dataclass or a named tuple compares."""
    equal = hooks.class_attribute(type(value), "__eq__") if type(value) is not list else None
    if equal is tuple.__eq__:
        return tuple(value)
    if not (dataclasses.is_dataclass(type(value)) and _private.is_generated(equal)):
        return value
    return tuple(
        access.attribute(value, f.name) for f in dataclasses.fields(type(value)) if f.compare
    )


def _on_objects(name: str, operands: tuple[Any, ...]) -> Any:
    trace, left, right = current(), operands[0], operands[-1]
    if name in ("Eq", "NotEq") and type(left) is type(right):
        is_record = dataclasses.is_dataclass(type(left))
        left, right = _fields(left), _fields(right)
        if is_record and type(left) is tuple and sys.version_info >= (3, 13):
            equal = operands[0] is operands[1] or calls.prelude("each_equal")(left, right)
            return equal if name == "Eq" else branches.negation(equal)
    if type(left) is type(right) and type(left) in (list, tuple):
        if name == "Add":
            return containers.joined(left, right)
        if name in ("Eq", "NotEq"):
            equal = calls.prelude("equal")(left, right)
            return equal if name == "Eq" else branches.negation(equal)
        if name in COMPARISONS:
            ordered = (left, right) if name in ("Lt", "LtE") else (right, left)
            return calls.prelude("precedes")(*ordered, name.endswith("E"))
    method = f"__{DUNDERS.get(name)}__"
    mirror = f"__{_MIRRORS[name]}__" if name in _MIRRORS else f"__r{DUNDERS.get(name)}__"
    subclass = type(right) is not type(left) and issubclass(type(right), type(left))
    if (
        trace.is_users(type(left))
        and not subclass
        and calls.is_rewritten(hooks.class_attribute(type(left), method))
    ):
        result = calls.special(left, method, *operands[1:])
        if result is not NotImplemented:
            return result
        if hooks.class_attribute(type(right), mirror) is not UNBOUND and type(right) is not type(
            left
        ):
            result = calls.special(right, mirror, left)
        if result is not NotImplemented:
            return result
    if name in ("Eq", "NotEq") and any(id(x) in trace.copies for x in operands):
        if all(
            hooks.class_attribute(type(x), "__eq__") is vars(object)["__eq__"] for x in operands
        ):
            _is(left, right)
    return library.call(_function(name), operands, {})


def binary(name: str, left: Any, right: Any) -> Any:
    result = operate(name, left, right)
    if name in ("Add", "Sub", "Mult") and type(result) is not float:
        indexing.note_sum(name, left, right, result)
    return result


unary = operate


def in_place(name: str, target: Any, value: Any) -> Any:
    """`target += value`, and the like."""
    method = f"__i{DUNDERS[name]}__"
    if Union in (type(target), type(value)):
        return unions.each_option(functools.partial(in_place, name), target, value)
    if type(target) is Host and type(target.expr.value) is np.ndarray:
        return mutation.operate(name, target, value)
    if type(target) is list and name == "Add":
        containers.extend(target, value)
        return target
    narrow.will_update(target, value)
    if (
        is_array(target)
        or type(target) in (Host, Number, Later)
        or not hasattr(type(target), method)
    ):
        return binary(name, target, value)
    library.will_change(target)
    if type(target) is np.ndarray:
        return getattr(operator, method)(target, host.pin(value))
    result = calls.special(target, method, value)
    return operate(name, target, value) if result is NotImplemented else result


def _is(left: Any, right: Any) -> Any:
    trace = current()
    if Union in (type(left), type(right)):
        return unions.each_option(_is, left, right)
    if left is right or left is None or right is None:
        return left is right
    for one, other in (left, right), (right, left):
        if type(other) is bool:
            require_one_type(one)
        if type(one) in (Host, Number) and type(other) in (bool, int, Host, Number):
            alike = numbers.kind_of_number(one) is numbers.kind_of_number(other) is not None
            return operate("Eq", one, other) if alike else False
        if id(one) in trace.copies and type(one) is type(other):
            heap.will_change(one, "asks which object is")
    for one, other in (left, right), (right, left):
        if id(other) in _origins(one):
            _, test, (yes, no) = trace.merged[id(one)]
            taken = operate("BitAnd", test, _is(yes, other))
            return operate("BitOr", taken, operate("BitAnd", operate("Not", test), _is(no, other)))
    records = [*map(shadows.record_of, (left, right))]
    if records[0] and records[1] and type(left) is type(right):
        return host.pin(host.compute("{0} is {1}", Host(records[0].path), Host(records[1].path)))
    paths = [
        trace.sources.get(id(x), getattr(x, "expr", None) if type(x) is Host else None)
        for x in (left, right)
    ]
    if paths[0] is not None and paths[1] is not None and paths[0].label and paths[1].label:
        return host.pin(host.compute("{0} is {1}", Host(paths[0]), Host(paths[1])))
    return False


def _origins(array: Any) -> set[int]:
    """The ids of the arrays that branches have chosen this one from."""
    merged, found, pending = current().merged, set(), [array]
    for each in pending:
        for option in merged[id(each)][2] if id(each) in merged else ():
            if is_array(option) and id(option) not in found:
                found.add(id(option))
                pending.append(option)
    return found


def require_one_type(value: Any) -> None:
    """Refuse to depend on the type of a value that has one type only on some paths."""
    trace = current()
    if id(value) in trace.mixed:
        for loop in trace.loops:
            if loop.site == trace.mixed[id(value)][1]:
                trace.decline(loop, "it depends on the type of a value that starts as a number")
        what = "This line depends on the type of a number, which differs between paths."
        trace.refuse("sides-differ", what)


def _contains(item: Any, container: Any) -> Any:
    if Union in (type(item), type(container)):
        return unions.each_option(_contains, item, container)
    if containers.is_chosen_key(item) and type(container) in (*containers.DICTS, set, frozenset):
        return calls.prelude("contains")(container, item)
    if type(container) in containers.DICTS and not containers.is_traced_key(item):
        return containers.has_key(container, item)
    ranged = type(container) is Host and type(container.expr.value) is range and host.is_host(item)
    if (
        ranged
        or type(host.sample(container)) is str
        or (type(item) is Host and containers.is_table(container))
    ):
        return host.compute("{0} in {1}", item, containers.as_table(container))
    if type(container) is range and containers.is_traced_key(item):
        return calls.prelude("in_range")(item, container.start, container.stop, container.step)
    if type(container) in (list, tuple) or is_array(item) or type(item) is Number:
        if not current().is_users(type(container)):
            return calls.prelude("contains")(container, item)
    if calls.is_rewritten(hooks.class_attribute(type(container), "__contains__")):
        return branches.truth(calls.special(container, "__contains__", item))
    return library.call(operator.contains, (container, item), {})


def compare(name: str, left: Any, right: Any) -> Any:
    if name in COMPARISONS:
        if current().snapshots:
            counts = (x for x in (left, right) if type(host.sample(x)) is int)
            current().compared += [count for count in counts if not host.is_indexed(count)]
        return operate(name, left, right)
    result = _is(left, right) if name in ("Is", "IsNot") else _contains(left, right)
    return branches.negation(result) if name in ("IsNot", "NotIn") else result
