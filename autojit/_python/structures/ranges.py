"""`range`, with ends that an array, the index of a loop or each call decides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autojit._context import ownership
from autojit._ir import costs
from autojit._ir.arithmetic import scalars
from autojit._python import preludes
from autojit._python.numeric import conversions
from autojit._trace import index_tables, intervals
from autojit._trace.arrays import is_tracer
from autojit._values import (
    buckets,
    device,
    host,
    numbers,
    protocol,
    sizes,
)
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.overloads import overload


def _pinning(method: Callable[..., object]) -> Any:
    """A method of `range` for `Range`, which first pins the ends of each such argument."""
    return lambda *args: method(*(each.pinned() if type(each) is Range else each for each in args))


class Range:
    """A `range` with a bound that is not known yet."""

    stands_for = range

    def __init__(self, start: Any, stop: Any, step: Any, length: Any = None) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.length = preludes.load("range_length")(start, stop, step) if length is None else length

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def at(self, index: object) -> Any:
        """The item at `index`, with the bounds that the range's ends give it."""
        if any(type(part) is Number for part in (index, self.start, self.step)):
            return self._traced_item(index)
        item = progression(self.start, self.step, index)
        first, end = numbers.bounds_of(self.start), numbers.bounds_of(self.stop)
        if host.is_indexed(item) and item.expr.args and type(self.step) is int and first and end:
            # Iterations past this range's end are masked, so the body never sees their items.
            low, high = (first[0], end[1] - 1) if self.step > 0 else (end[0] + 1, first[1])
            item.expr.bounds = low, max(low, high)
        return item

    def _traced_item(self, index: object) -> Number:
        """An item as a `Number`. It lies between the ends, so a product that wraps does no harm."""
        first, end = map(numbers.limits_of, (self.start, self.stop))
        bounds = intervals.interval("Hull", first, end)
        dtype = device.holder(int, bounds)
        start, step, index = (numbers.operand(x, int) for x in (self.start, self.step, index))
        offset = scalars.scalar_operation("Mult", [step, index], dtype)
        return Number(scalars.scalar_operation("Add", [start, offset], dtype), int, bounds)

    def __iter__(self) -> Iterator[int]:
        if type(self.length) is int:  # as that of `range(i - 1, i + 2)` is
            return map(self.at, range(self.length))
        return iter(self.pinned())

    def pinned(self) -> range:
        """The real range, for which alone the program is then good."""
        return range(self.start, self.stop, self.step)

    # All else that a range does needs its ends.
    __eq__, __ne__ = _pinning(range.__eq__), _pinning(range.__ne__)
    __hash__, __len__ = _pinning(hash), _pinning(len)
    __bool__, __repr__ = _pinning(bool), _pinning(repr)
    __getitem__, __contains__ = _pinning(range.__getitem__), _pinning(range.__contains__)
    __reversed__, __reduce__ = _pinning(range.__reversed__), _pinning(range.__reduce__)
    count, index = _pinning(range.count), _pinning(range.index)


def progression(start: object, step: object, index: object) -> Any:
    """`start + step * index`, without the operations that change nothing."""
    scaled = index if type(step) is int and step == 1 else protocol.operate("Mult", step, index)
    return scaled if type(start) is int and start == 0 else protocol.operate("Add", start, scaled)


@overload(range, coerce=conversions.index)
def _range(_: object, *given: object) -> object:
    """`range`: a real range, a `Host` of one, or a `Range` if a bound is not known yet."""
    args: tuple[Any, ...] = tuple(
        conversions.index(arg) if is_tracer(arg) or type(arg) in (Staged, NDArray) else arg
        for arg in given
    )
    if not any(
        type(arg) is Number or host.is_indexed(arg) or _is_declared_traced(arg) for arg in args
    ):
        if (bucketed := _of_changing_length(args)) is not None:
            return bucketed
        moves = len(args) > 1 and type(args[0]) is Host  # from a step that changes, say
        return host.compute("range(*{0})", args) if moves else range(*args)
    # Python's own TypeError.
    range(*(arg.kind(1) if type(arg) is Number else host.sample(arg) or 1 for arg in args))
    made = Range(*_ends([*map(_bound, args)]))
    if host.is_indexed(made.length) and not numbers.bounds_of(made.length):
        made.length = _bounded(made.length)
    return made


def _bounded(length: Host) -> Host | Number:
    """A length with no bounds, such as a root of an index, in a form with which a loop can roll."""
    expr = length.expr
    if not index_tables.is_fixed([expr]):
        return length
    if index_tables.is_quick_to_check([expr]):
        lengths = index_tables.table(expr)[0]
        if lengths.sum() <= costs.ITERATIONS:  # What it counts can then stay Python's.
            expr.bounds = 0, int(lengths.max(initial=0))
            return length
    return Number(numbers.operand(length, int), int)


def _ends(args: Sequence[Any]) -> tuple[Any, ...]:
    """The start, the stop and the step that these arguments of `range` give."""
    return (0, args[0], 1) if len(args) == 1 else (*args, 1, 1)[:3]


def _of_changing_length(args: Sequence[Any]) -> Range | None:
    """The `Range` for ints that the host knows, if its length shares a program with others."""
    are_ints = all(x.__class__ is int or issubclass(x.__class__, np.integer) for x in args)
    if Host not in map(type, args) or len(args) > 3 or not are_ints:
        return None
    start, stop, step = _ends([x if x.__class__ is int else conversions.index(x) for x in args])
    if type(step) is not int or not step:
        return None
    reach = sizes.calculate("Sub", *((stop, start) if step > 0 else (start, stop)))
    if abs(step) > 1:
        reach = sizes.calculate("FloorDiv", sizes.calculate("Add", reach, abs(step) - 1), abs(step))
    if type(reach) is not Host or not buckets.bound_loop(reach, ownership.site()):
        return None
    return Range(start, stop, step, sizes.calculate("Max", reach, 0))


def _bound(value: Any) -> Any:
    if type(value) is Number or host.is_indexed(value):
        return value
    return Number(numbers.operand(value, int), int) if _is_declared_traced(value) else int(value)


def _is_declared_traced(value: object) -> bool:
    return type(value) is Host and value.expr.declared
