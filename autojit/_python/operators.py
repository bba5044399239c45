"""Python's operators, for every mix of arrays, numbers, stand-ins and objects."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit import _private
from autojit._control import exceptions, truth
from autojit._host import callables, changes, class_hooks, library, policy
from autojit._host.calls import uses
from autojit._host.convert import PIN, ArgumentConverter
from autojit._ir.arithmetic import scalars
from autojit._numpy import contents
from autojit._numpy import operators as numpy_operators
from autojit._objects import adapters, constants, lists
from autojit._python import formatting, identity, preludes
from autojit._python.host import foreign
from autojit._python.numeric import arithmetic, floats
from autojit._python.structures import containers, dicts, hosted, keys
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.operator_names import ARITHMETIC, COMPARISONS, DUNDERS, TEMPLATES
from autojit._trace.sentinels import UNBOUND
from autojit._values import (
    covers,
    host,
    ndarrays,
    numbers,
    overloads,
    protocol,
    rooms,
    sizes,
    varying,
    weak_types,
)
from autojit._values.deferred import Later
from autojit._values.foreign import is_foreign
from autojit._values.host import NUMBERS, Host
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.unions import Union, is_mixed
from autojit._values.varying import VaryingNDArray

_PLAIN = {*NUMBERS, str, type(None)}
_NO_NUMBERS = list, tuple, dict, set, str, type(None)
_MIRRORS = {"Eq": "eq", "NotEq": "ne", "Lt": "gt", "LtE": "ge", "Gt": "lt", "GtE": "le"}


@functools.cache
def _function(name: str) -> Callable[..., Any]:
    return operator.not_ if name == "Not" else getattr(operator, f"__{DUNDERS[name]}__")


@protocol.operate.plain
@protocol.operate.of(Host, Number, *varying.NUMPY_KINDS)
def _operate(name: str, *operands: object) -> object:
    result = _computed(name, operands)
    if name in ("Add", "Sub", "Mult") and type(result) is not float:
        sizes.note_sum(name, operands[0], operands[1], result)
    return result


def _computed(name: str, operands: tuple[Any, ...]) -> Any:
    types = {*map(type, operands)}
    if Number in types and all(map(numbers.is_number, operands)):
        return arithmetic.arithmetic(name, *operands)
    if name in ("Not", "Bool") and ndarrays.is_stand_in(operands[0]):
        return truth.negation(*operands) if name == "Not" else protocol.truth(*operands)
    if name == "Pow" and _is_whole_power(*operands):  # Eager JAX takes it for a Python int.
        return _power(jnp.power, operands[0], Number(operands[1], int))
    run = _function(name)
    if types <= _PLAIN or all(type(x) in NUMBERS or is_array(x) for x in operands):
        return run(*operands)
    if name == "Mod" and type(host.sample(operands[0])) is str:
        return formatting.render(run, *operands)
    if numpy_operators.takes(name, operands):
        return numpy_operators.operate(name, *operands)
    if types & {Number, Staged} and operands[1:] and name not in ("Eq", "NotEq"):
        if (result := _on_scalar_and_other(name, *operands)) is not NotImplemented:
            return result
    numeric = all(
        is_array(x) or host.is_host(x) or type(x) in (Number, *varying.NUMPY_KINDS)
        for x in operands
    )
    if VaryingNDArray in types and any(map(is_array, operands)):
        return on_varying(name, *operands)
    if numeric and (Number in types or any(map(is_array, operands))):
        if not any(map(is_array, operands)) and any(
            host.is_numpy(host.sample(x)) for x in operands
        ):
            current().refuse("needs-a-value", "The device lacks this NumPy value's dtype.")
        return _on_arrays(name, operands)(*map(protocol.to_device, operands))
    if Host in types and all(x is None or host.is_host(x) for x in operands):
        return host.compute(TEMPLATES[name], *operands)
    if numeric and not any(map(ndarrays.is_stand_in, operands)):
        return run(*operands)
    if types & {Number, Staged, list} and name in ("Eq", "NotEq") and types & {type(None), str}:
        return name == "NotEq"
    if types == {Staged, object}:  # Their types alone decide, as for a sentinel.
        return run(*(ndarrays.example(x) if type(x) is Staged else x for x in operands))
    return _on_objects(name, operands)


def _on_scalar_and_other(name: str, left: Any, right: Any) -> object:
    """An operator on a traced scalar and what is no number, if Python's or NumPy's rule applies."""
    scalar, other = (left, right) if type(left) in (Number, Staged) else (right, left)
    if type(other) in _NO_NUMBERS and (type(scalar) is Number or name == "Mult"):
        _function(name)(*(x.__class__(1) if x is scalar else type(x)() for x in (left, right)))
        if type(other) is list:  # Any other operator has raised Python's own error.
            return preludes.load("repeated")(other, scalar)
        if type(other) is str:
            return formatting.render(_function(name), left, right)
    if type(left) is Staged and name in ARITHMETIC and current().is_users(type(right)):
        return _on_numpys_and_users(name, left, right)
    return NotImplemented


def _on_numpys_and_users(name: str, left: Staged, other: object) -> object:
    """NumPy's rule for its scalar and a user's object, unless it takes that for an array."""
    cls = type(other)
    if class_hooks.class_attribute(cls, "__array_ufunc__") is None:
        has_mirror = class_hooks.class_attribute(cls, mirror := f"__r{DUNDERS[name]}__")
        return NotImplemented if has_mirror is UNBOUND else class_hooks.special(other, mirror, left)
    hooks = (x.startswith("__array") or x in ("__len__", "__buffer__") for x in dir(cls))
    if issubclass(cls, NUMBERS) or any(hooks):
        return NotImplemented
    return protocol.operate(name, protocol.attribute(left, "item")(), other)


def on_varying(name: str, *operands: object) -> object:
    """An operator of JAX's on an array whose size varies."""
    if name in ("Not", "Bool"):
        return protocol.truth(*operands)
    if not all(map(contents.is_array_like, operands)):
        return _on_objects(name, operands)
    return library.call(_on_arrays(name, operands), operands, {}, "jax")


@protocol.operate.of(Later)
def _on_deferred(name: str, *operands: object) -> object:
    """Leave an operator on text, or on a summary, until the host has the values."""
    deferred = [x for x in operands if type(x) is Later]
    if all(x.is_text for x in deferred):
        if name in ("Add", "Mod", "Mult"):
            return formatting.render(_function(name), *operands)
        if name in COMPARISONS:
            return protocol.operate(name, *map(formatting.evaluated, operands))
    elif all(type(x) is Later or numbers.is_number(x) for x in operands):
        return formatting.render(_function(name), *operands, is_text=False)
    elif any(is_array(x) or ndarrays.is_stand_in(x) for x in operands):
        return protocol.operate(name, *map(formatting.evaluated, operands))
    return _on_objects(name, operands)


@protocol.operate.of(Union)
def _on_unions(name: str, *operands: object) -> object:
    given = (covers if any(map(is_array, operands)) else numpy_operators).absorbed(operands)
    if name == "Pow":  # JAX treats a whole exponent differently.
        given = [given[0], operands[1]]
    if Union not in map(type, given):
        return protocol.operate(name, *given)
    if (result := covers.folded(name, given)) is None:
        may_be_ruled_out = name == "Pow" and current().scope.conditions
        operation = _real_power if may_be_ruled_out else functools.partial(protocol.operate, name)
        result = protocol.each_option(operation, *given)
    if name in ("Add", "Sub", "Mult"):
        sizes.note_sum(name, *map(covers.cover, (*operands, result)))
    return result


def _real_power(base: object, exponent: object) -> object:
    """The power of one option, which a test may rule out. A complex root is refused if it is."""
    if type(base) in (int, float) and type(exponent) is float and exponent % 1 and base < 0:  # type: ignore[operator]
        base = Number(floats.staged(base), float)
    return protocol.operate("Pow", base, exponent)


def _is_moving_int(value: object) -> bool:
    """Whether `value` stands for an int, which as an exponent JAX would not see to be one."""
    return type(value) in (Host, Number, Staged) and issubclass(value.__class__, int | np.integer)


def _is_whole_power(base: Any, exponent: Any) -> bool:
    """Whether an integer is raised to a scalar that is an integer, and concrete in plain Python."""
    if not is_tracer(exponent) or exponent.ndim or not jnp.issubdtype(exponent.dtype, jnp.integer):
        return False
    is_whole = is_array(base) and jnp.issubdtype(base.dtype, jnp.integer)
    is_whole = is_whole or numbers.kind_of_number(base) is int
    return is_whole and not current().scope.nested and rooms.results_are_concrete()


def _on_arrays(name: str, operands: tuple[Any, ...]) -> Callable[..., Any]:
    """The function that applies an operator, once its operands are JAX's arrays."""
    if name != "Pow" or not (_is_moving_int(operands[1]) and varying.is_jax(operands[0])):
        return _function(name)
    if jnp.issubdtype(operands[0].dtype, jnp.inexact):
        return scalars.integer_power
    low, high = numbers.bounds_of(operands[1]) or (-1, sys.maxsize)
    if low < 0:
        error = TypeError("Integers cannot be raised to negative powers")
        exceptions.raise_if(protocol.truth(protocol.operate("Lt", operands[1], 0)), error)
    bits = min(high, jnp.iinfo(jnp.result_type(int)).max).bit_length()  # type: ignore[no-untyped-call]
    return functools.partial(scalars.wrapping_power, bits=bits)


@overloads.overload(jnp.power, jnp.pow)
def _power(fn: Callable[..., object], *args: object) -> object:
    if len(args) == 2 and _is_whole_power(*args):
        return protocol.operate("Pow", *args)
    if len(args) != 2 or not (_is_moving_int(args[1]) or type(args[1]) is Union):
        return library.call(fn, args, {})
    return protocol.operate("Pow", library.call(jnp.asarray, args[:1], {}), args[1])


@overloads.overload(jnp.result_type)
def _result_type(fn: Callable[..., object], *args: object, **kwargs: object) -> object:
    """This promotes with no operation that would show that it has."""
    if args[1:]:
        weak_types.keep_apart()
    return library.call(fn, args, kwargs)


def _fields(value: Any) -> Any:
    """What the `==` of a dataclass or a named tuple compares."""
    equal = class_hooks.class_attribute(type(value), "__eq__") if type(value) is not list else None
    if equal is tuple.__eq__:
        return tuple(value)
    if not (dataclasses.is_dataclass(type(value)) and _private.is_generated(equal)):
        return value
    owner = next(cls for cls in type(value).__mro__ if "__eq__" in vars(cls))
    return tuple(protocol.attribute(value, f.name) for f in dataclasses.fields(owner) if f.compare)


def _on_objects(name: str, operands: tuple[Any, ...]) -> Any:
    """An operator on containers or instances, by Python's rules for special methods."""
    trace, left, right = current(), operands[0], operands[-1]
    if name in ("Eq", "NotEq") and type(left) is type(right):
        is_record = dataclasses.is_dataclass(type(left))
        left, right = _fields(left), _fields(right)
        if is_record and type(left) is tuple and sys.version_info >= (3, 13):
            equal = operands[0] is operands[1] or preludes.load("each_equal")(left, right)
            return equal if name == "Eq" else truth.negation(equal)
    if type(left) is type(right) and type(left) in (list, tuple):
        if name == "Add":
            return containers.joined(left, right)
        if name in ("Eq", "NotEq"):
            if left and right:
                equal = preludes.load("equal")(left, right)
            else:  # The other may have a length that is traced.
                equal = protocol.operate("Eq", *map(protocol.length, (left, right)))
            return equal if name == "Eq" else truth.negation(equal)
        if name in COMPARISONS:
            ordered = (left, right) if name in ("Lt", "LtE") else (right, left)
            return preludes.load("precedes")(*ordered, name.endswith("E"))
    if name == "BitOr" and type(left) is type(right) is dict:
        return hosted.noted(dicts.merged(left, right))
    if (result := _by_users_method(name, left, right, operands[1:])) is not NotImplemented:
        return result
    if name in ("Eq", "NotEq") and any(id(x) in trace.objects.copies for x in operands):
        if all(map(_is_equal_by_identity, operands)):
            identity.is_same(left, right)
    if any(map(protocol.is_stand_in, operands)) and any(map(_is_foreign_value, operands)):
        return uses.function(_function(name), *operands)
    has_users_object = any(trace.is_users(type(x)) for x in operands)
    if any(map(ndarrays.is_stand_in, operands)) and not has_users_object:
        result = library.enter(ArgumentConverter(PIN), _function(name), operands, {})
        return protocol.adopted(result, operands)
    result = library.call(_function(name), operands, {})
    return hosted.noted(result) if {*map(type, operands)} <= {*adapters.KEYED} else result


def _by_users_method(name: str, left: object, right: object, args: tuple[object, ...]) -> Any:
    """The result of the user's special method for an operator, or else of its mirror image.

    It is NotImplemented if they give that, or if Python would not start with such a method.
    """
    method = f"__{DUNDERS.get(name)}__"
    mirror = f"__{_MIRRORS[name]}__" if name in _MIRRORS else f"__r{DUNDERS.get(name)}__"
    differ = type(right) is not type(left)
    if not current().is_users(type(left)) or (differ and issubclass(type(right), type(left))):
        return NotImplemented
    if not callables.is_rewritten(class_hooks.class_attribute(type(left), method)):
        return NotImplemented
    result = class_hooks.special(left, method, *args)
    if result is NotImplemented and (differ or name in _MIRRORS):
        if class_hooks.class_attribute(type(right), mirror) is not UNBOUND:
            result = class_hooks.special(right, mirror, left)
    if result is NotImplemented and name in ("Eq", "NotEq"):
        return comparison("Is" if name == "Eq" else "IsNot", left, right)
    return result


def _is_equal_by_identity(value: object) -> bool:
    return class_hooks.class_attribute(type(value), "__eq__") is vars(object)["__eq__"]


def _is_foreign_value(value: object) -> bool:
    """Whether `value` is a constant such as a path, whose operators need real operands."""
    return constants.is_constant(value) and policy.stays_on_host(value, is_fresh=True)


def in_place(name: str, target: object, value: object) -> object:
    """`target += value`, and the like."""
    method = f"__i{DUNDERS[name]}__"
    if is_mixed(target):
        return protocol.operate(name, target, value)
    if is_array(target):
        _, value = covers.absorbed([target, value])
    if type(target) is Staged or issubclass(type(host.sample(target)), np.generic):
        return protocol.operate(name, target, value)
    if type(target) is NDArray:
        _, value = numpy_operators.absorbed([target, value])
    if Union in (type(target), type(value)) and not numbers.is_number(target):
        return protocol.each_option(functools.partial(in_place, name), target, value)
    if is_foreign(target):
        return foreign.in_place(name, target, value)
    if type(target) in (NDArray, VaryingNDArray):
        return numpy_operators.in_place(name, target, value)
    if type(target) is list and name == "Add":
        cls = protocol.python_type(value) if is_foreign(value) else value.__class__
        if hasattr(cls, "__radd__"):  # It comes first, so an array is not appended.
            if is_array(value) or protocol.is_stand_in(value) or host.is_numpy(value):
                return protocol.operate(name, target, value)
            if (result := class_hooks.special(value, "__radd__", target)) is not NotImplemented:
                return result
        containers.extend(target, value)
        return target
    if type(target) is list and name == "Mult" and type(value) in (Number, Staged):
        containers.replace(target, protocol.operate(name, target, value))
        return target
    if is_array(target) or type(target) is Later or not hasattr(target.__class__, method):
        return protocol.operate(name, target, value)
    changes.will_change(target)
    if type(target) is np.ndarray:
        return getattr(operator, method)(target, host.pin(value))
    keys.refuse_hosts_keys(target, value)
    result = keys.or_on_host(target, class_hooks.special, target, method, value)
    return protocol.operate(name, target, value) if result is NotImplemented else result


def _applied(name: str, /, *operands: object) -> object:
    """A function of `operator`, which does what its operator does."""
    if len(operands) != 2:
        _function(name)(*operands)  # Python's own TypeError.
    return (comparison if name in COMPARISONS else protocol.operate)(name, *operands)


for _name in ARITHMETIC:
    overloads.replace(
        getattr(operator, f"__i{DUNDERS[_name]}__"), functools.partial(in_place, _name)
    )
    setattr(NDArray, f"__i{DUNDERS[_name]}__", lambda *both, name=_name: in_place(name, *both))
for _name in (*ARITHMETIC, *COMPARISONS):
    overloads.replace(_function(_name), functools.partial(_applied, _name))


def _contains(item: object, container: Any) -> Any:
    item, container = map(formatting.evaluated, (item, container))
    if Union in (type(item), type(container)):
        return protocol.each_option(_contains, item, container)
    if is_foreign(container):
        return foreign.contains(item, container)
    if is_foreign(item) and type(container) not in (list, tuple):
        return protocol.truth(uses.needed(uses.function(operator.contains, container, item)))
    if type(container) is NDArray or varying.is_varying(container):
        equal = protocol.operate("Eq", container, item)
        return protocol.truth(protocol.attribute(equal, "any")())
    if keys.is_plain_member(container, item):
        return item in container
    if is_array(item) and type(container) in (*adapters.TRACED_KEYS, set, frozenset):
        with jax.core.eval_context():
            return jax.device_put(0) in container  # Python's own TypeError.
    item = keys.as_key(item)
    if number := numbers.kind_of_number(container):
        return 0 in number()  # Python's own TypeError.
    if keys.is_chosen(item) and type(container) in (*adapters.TRACED_KEYS, set, frozenset):
        return preludes.load("contains")(container, item)
    if type(container) in adapters.TRACED_KEYS and not keys.is_traced(item):
        return dicts.has_key(container, item)
    ranged = type(container) is Host and type(container.expr.value) is range and host.is_host(item)
    if (
        ranged
        or type(host.sample(container)) is str
        or (type(item) is Host and lists.is_table(container))
    ):
        return host.compute("{0} in {1}", item, lists.as_table(container))
    if type(container) is range and keys.is_traced(item):
        return preludes.load("in_range")(item, container.start, container.stop, container.step)
    if (
        type(container) in (list, tuple, collections.deque)
        or is_array(item)
        or type(item) in (Number, Staged)
    ):
        if not current().is_users(type(container)):
            is_iterator = hasattr(type(container), "__next__")
            return preludes.load("reaches" if is_iterator else "contains")(container, item)
    if callables.is_rewritten(class_hooks.class_attribute(type(container), "__contains__")):
        return protocol.truth(class_hooks.special(container, "__contains__", item))
    return library.call(operator.contains, (container, item), {})


def comparison(name: str, left: object, right: object) -> object:
    """One comparison of Python's syntax, which may also be `is` or `in`."""
    if name in COMPARISONS:
        # A loop that fills a list is given room for the counts it tests.
        if current().scope.snapshots:
            counts = (x for x in (left, right) if type(host.sample(x)) is int)
            current().flow.compared += [count for count in counts if not host.is_indexed(count)]
        return protocol.operate(name, left, right)
    result = identity.is_same(left, right) if name in ("Is", "IsNot") else _contains(left, right)
    return truth.negation(result) if name in ("IsNot", "NotIn") else result


overloads.replace(operator.is_, functools.partial(comparison, "Is"))
overloads.replace(operator.is_not, functools.partial(comparison, "IsNot"))
