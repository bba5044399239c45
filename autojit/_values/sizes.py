"""Sizes that vary, both as the Python ints that the user's code sees and as JAX's symbolic sizes.

A *count* is an int, a `Host` or a `Number`. Each region is padded by itself, so it has symbols of
its own, and gives counts that differ by a constant the same one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from autojit._context.ownership import here
from autojit._ir import costs, slicing
from autojit._ir.arithmetic import scalars
from autojit._ir.padding import dims, primitives
from autojit._ir.padding.dims import Dim
from autojit._report.decisions import Decision
from autojit._trace import index_tables, inequalities, intervals
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Linear, upstream
from autojit._trace.notes import EXACT_SIZES
from autojit._trace.operator_names import TEMPLATES
from autojit._values import device, failures, host, ndarrays, numbers, protocol
from autojit._values.host import Host
from autojit._values.numbers import Number

Count = int | Host | Number
T = TypeVar("T")


def is_traced_integer(value: Any) -> bool:
    """Whether `value` is an integer of Python's, NumPy's or JAX's that only the device has."""
    if type(value) is Number:
        return value.kind is int
    if ndarrays.is_whole_scalar(value):
        return True
    return is_tracer(value) and not value.ndim and getattr(value.dtype, "kind", "") in ("i", "u")


def linear(value: object) -> Linear | None:
    """An integer as a sum of multiples of others, each of which is named by a key."""
    if not is_traced_integer(value):
        return intervals.linear_of(host.argument(value)) if numbers.is_number(value) else None
    form: Linear = current().flow.linear.setdefault(id(value), (value, {id(value): 1}))[1]
    return form


def _may_wrap(value: Any) -> bool:
    """Whether a traced integer's type is one that an index can overflow."""
    dtype = getattr(value, "tracer", value).dtype
    return type(value) is not Number and (dtype.kind == "u" or dtype.itemsize < 4)


def note_sum(name: str, left: object, right: object, result: object) -> None:
    """Remember how a traced integer was made, so that `x[i:i + 3]` is seen to have a width."""
    if not is_traced_integer(result) or _may_wrap(result):
        return
    if form := intervals.combined(name, *map(linear, (left, right))):
        current().flow.linear[id(result)] = result, form


def key(value: object) -> frozenset[Any]:
    """A key that two values share only if they are equal integers, or are one object."""
    form = linear(value)
    return frozenset([(id(value), 1)] if form is None else form.items())


def once(name: tuple[object, ...], make: Callable[[], T], *alive: object) -> T:
    """What `make` gave for this name in JAX's present trace. `alive` are objects that it names."""
    with core.take_current_trace() as jax_trace:
        pass
    made = current().sizes.made
    if (id(jax_trace), name) not in made:
        made[id(jax_trace), name] = make(), jax_trace, alive
    return made[id(jax_trace), name][0]  # type: ignore[no-any-return]


def _alike(value: object, array: Any, bounds: Any = None) -> Number:
    """A `Number` that is known to equal `value`."""
    number = Number(array, int, bounds)
    current().flow.linear[id(number)] = number, linear(value)  # type: ignore[assignment]
    return number


def is_integer(value: object) -> bool:
    """Whether `value` is or stands for an integer of Python's, NumPy's or JAX's."""
    return is_traced_integer(value) or issubclass(value.__class__, int | np.integer)


def integer(value: Any) -> Count:
    """The count that an integer stands for."""
    count: Count
    if value.__class__ is int:
        count = value
    elif type(value) is Number or not is_traced_integer(value):
        count = once(("int", id(value)), lambda: protocol.callee(int)(value), value)
    else:
        count = once(("int", key(value)), lambda: _alike(value, getattr(value, "tracer", value)))
    return count


def bounds(count: Count) -> tuple[Any, Any]:
    """The least and the greatest that a count can be, under the tests around this point.

    So they hold only in this region, as its symbols and all that `once` keeps do.
    """
    fixed = host.argument(count)
    if host.is_indexed(count) and (masks := current().scope.masks):
        return inequalities.gap(fixed, 0, masks)
    return numbers.bounds_of(fixed if type(fixed) is int else count) or (-math.inf, math.inf)


def difference(left: Count, right: Count) -> tuple[Any, Any]:
    """The least and the greatest that `left - right` can be."""
    form = intervals.combined("Sub", linear(left), linear(right))
    if form and form.keys() == {None}:
        return form[None], form[None]
    if Number not in (type(left), type(right)):
        return inequalities.gap(host.argument(left), host.argument(right), current().scope.masks)
    return bounds(left)[0] - bounds(right)[1], bounds(left)[1] - bounds(right)[0]


def calculate(name: str, *operands: Any) -> Any:
    """An operator, "Min", "Max" or "Select" on counts. Like operands give the same object."""
    left, right = operands[-2:]
    if name == "Select" and type(operands[0]) is bool:
        return left if operands[0] else right
    if name in ("Min", "Max", "Sub"):
        low, high = difference(left, right)
        if name == "Sub" and low == high:
            return low
        if name != "Sub" and (low >= 0 or high <= 0):
            return left if (low >= 0) == (name == "Max") else right
    if name in ("Add", "Sub") and type(right) is int and not right:
        return left
    if name == "Add" and type(left) is int and not left:
        return right
    return once((name, *map(key, operands)), lambda: _calculated(name, operands), operands)


def _calculated(name: str, operands: tuple[Any, ...]) -> Any:
    if Number not in map(type, operands):
        return host.compute(TEMPLATES[name], *operands)
    limits = [*map(numbers.limits_of, operands)]
    found = intervals.interval(name, *(each or device.int_range("int64") for each in limits))
    found = found if device.fits(found, "int64") else None
    dtype = max((device.holder(int, each) for each in (*limits, found)), key=lambda d: d.itemsize)
    args = [numbers.operand(x, int) for x in operands]
    result = Number(scalars.scalar_operation(name, args, dtype), int, found)
    note_sum(name, operands[0], operands[-1], result)
    return result


def position(count: Count) -> Any:
    """A count that is known to be small, on the device."""
    array = count.tracer if type(count) is Number else protocol.to_device(count)
    return slicing.position(array)


def selection_key(*parts: object) -> int:
    """The number by which padding knows that two selections are one. The parts are keys."""
    keys = current().sizes.keys
    return keys.setdefault(parts, len(keys) + 1)


def start_key(start: Count) -> int:
    """The `selection_key` of a range from `start`."""
    return primitives.PREFIX if type(start) is int and not start else selection_key(key(start))


def _terms(count: Count) -> tuple[frozenset[Any], int]:
    form = dict(linear(count) or {})
    shift = form.pop(None, 0)
    return frozenset(form.items()), shift


def known_dim(count: Count) -> Dim | None:
    """The symbolic size of a count, if this region has one for it or for all of its terms."""
    (terms, shift), known = _terms(count), current().scope.symbols.dims
    if terms in known:
        return known[terms] + shift
    parts = [known.get(frozenset([(base, 1)])) for base, _ in terms]
    if any(part is None for part in parts):
        return None
    return sum((part * n for part, (_, n) in zip(parts, terms, strict=True)), shift)


def dim_of(count: Count, most: float = math.inf) -> Dim:
    """The symbolic size of a count. `most` is a bound that its array gives."""
    if (dim := known_dim(count)) is not None:
        return dim
    trace, (low, high), (terms, shift) = current(), bounds(count), _terms(count)
    high = min(high, most) if type(count) is Number or high == math.inf else high
    low, high = int(min(max(low, 0), high)), int(high)
    dim = protocol.symbolic_scope().size(low, high) if low < high else high
    trace.scope.symbols.dims[terms] = dim - shift
    if dims.varies(dim):
        trace.scope.symbols.counts[dims.symbols(dim)[0]] = count, low - 1
        if place := here():
            decision = Decision(place, "size", f"{low:,} to {high:,}", cause(count))
            trace.flow.decisions.setdefault((place, "size"), decision)
    return dim


def may_vary(value: object) -> bool:
    """Whether an integer that is given as a size can be a symbolic one, whose bound is of use."""
    if not (protocol.is_stand_in(value) or is_tracer(value)):
        return False
    if type(value) is Host and (value.expr.pinned or EXACT_SIZES in current().notes.needs):
        return False
    if not (is_traced_integer(value) or value.__class__ is int):
        return False
    low, high = bounds(count := integer(value))
    if not (dims.varies(known_dim(count)) or 0 <= low < high <= costs.PADDED_ELEMENTS):
        return False
    if type(value) is Host:
        current().flow.forgone.add(EXACT_SIZES)
    return True


def cause(count: Count) -> str:
    """Why a count varies, in words."""
    if type(count) is not Host:
        return "it depends on an array"
    if count.expr.axes:
        return "it depends on the loop's index"
    labels = (expr.label for expr in upstream([count.expr], lambda _: True)[::-1] if expr.label)
    return f"`{next(labels, 'a number')}` changes from call to call"


def as_size(count: Count) -> Dim:
    """The symbolic size of a count that is given as a shape, with its value made known."""
    dim = dim_of(count)
    for name in dims.symbols(dim) if dims.varies(dim) else ():
        if found := current().scope.symbols.counts.get(name):
            own = jax.export.symbolic_shape(name, scope=dim.scope)[0] + found[1]
            once(("defined", name), lambda: primitives.define(own, position(found[0])))  # noqa: B023
    return dim


def count_of(dim: Dim) -> Count:
    """The count that a symbolic size stands for."""
    if not dims.varies(dim):
        return int(dim)
    symbols = current().scope.symbols
    count: Count = once(("count", str(dim), id(symbols)), lambda: _counted(dim))
    terms, shift = _terms(count)
    symbols.dims.setdefault(terms, dim - shift)
    return count


def _counted(dim: Dim) -> Any:
    counts = current().scope.symbols.counts
    if not counts.keys() >= {*dims.symbols(dim)}:  # JAX is calling a derivative rule, later on.
        return Number(jnp.asarray(dim), int, dims.bounds(dim))

    def shifted(name: str, by: int = 0) -> Any:
        count, shift = counts[name]
        if type(count) is Number:
            count = _alike(count, count.tracer, (shift + 1, shift + dim.scope.highs[name]))
        return calculate("Add", count, by - shift)

    found = dims.shifted(dim)
    return shifted(*found) if found else dims.evaluate(dim, shifted, calculate)


def forbid(test: Any, error: Exception) -> None:
    """Raise `error` in any call in which `test` holds.

    What the host knows is left to a guard, or keeps a loop from rolling.
    """
    trace = current()
    if host.is_indexed(test):
        check = index_tables.rebuilt("1 // (not {0})", [test.expr], 1)
        trace.flow.checks.append((check, tuple(trace.scope.masks)))
    elif type(test) is Number:
        failures.fail_if(test.tracer, error)
    elif host.pin(test):
        trace.faults.genuine = error
        raise error
