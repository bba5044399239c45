"""Slices whose ends are unknown: of one width, as `x[i:i + 3]` is, or of a size that varies."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from autojit._context import ownership
from autojit._ir import costs
from autojit._report.errors import refusal
from autojit._trace import index_tables, intervals
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.notes import EXACT_SIZES
from autojit._values import buckets, host, ndarrays, numbers, protocol, rooms, sizes
from autojit._values.host import Host
from autojit._values.numbers import Number
from autojit._values.sizes import Count, calculate
from autojit._values.varying import Span


def is_unknown(end: object) -> bool:
    """Whether the end of a slice is not a constant."""
    return type(end) in (Host, Number, ndarrays.Staged) or is_tracer(end)


def _moves(end: object) -> bool:
    return sizes.is_traced_integer(end) or host.is_indexed(end)


def _width(part: slice) -> int | None:
    """`stop - start`, if that is a constant."""
    form = intervals.combined("Sub", sizes.linear(part.stop), sizes.linear(part.start))
    return form[None] if form and form.keys() == {None} else None


def _is_clipped_somewhere(start: Any, last: int) -> bool:
    """Whether the start of a slice leaves this range in a loop too long to run as Python."""
    if not host.is_indexed(start) or type(start.expr.value) is not int:
        return False
    low, high = sizes.bounds(start)
    is_long = math.prod(axis.length for axis in start.expr.axes) > costs.CLIPPED_TRIPS
    return is_long and math.isfinite(high - low) and (low < 0 or high > last)


def varies(part: slice, size: int) -> bool:
    """Whether a slice of an axis of a fixed size is to have a length that varies."""
    ends, site = [x for x in (part.start, part.stop) if x is not None], ownership.site()
    if not any(map(is_unknown, ends)) or not all(sizes.is_integer(x) for x in ends):
        return False
    if (width := _width(part)) is not None and 0 < width <= size and part.step is None:
        is_traced = any(map(sizes.is_traced_integer, ends))
        if is_traced or not _is_clipped_somewhere(part.start, size - width):
            return is_traced and rooms.has_overflowed(site)
    if any(map(sizes.is_traced_integer, ends)):
        return True
    if EXACT_SIZES in current().notes.needs:
        return False
    current().flow.forgone.add(EXACT_SIZES)
    if any(map(_moves, ends)) or any(type(x) is Host and x.expr.bounds for x in ends):
        return True
    length = range(size)[slice(*map(host.sample, (part.start, part.stop, part.step)))]
    return buckets.keeps_changing(site, len(length))


def span(part: slice, size: int) -> tuple[Any, int]:
    """The start of a slice, and its width, which is 0 if it is not fixed."""
    start, stop = ends = part.start, part.stop
    if not any(map(_moves, ends)):
        if not all(end is None or isinstance(host.sample(end), int | np.integer) for end in ends):
            return 0, 0
        width = host.pin(host.compute("len(range({0})[{1}:{2}])", size, start, stop))
        return host.compute("range({0})[{1}:].start", size, start), width
    if not 0 < (width := _width(part) or 0) <= size:
        return 0, 0
    last, bounds = size - width, numbers.bounds_of(start)
    if bounds and bounds[0] >= 0 and bounds[1] <= last:
        return start, width
    if type(start) is Host:  # Where Python would clip it, the loop does not roll.
        inside = index_tables.rebuilt("1 // (0 <= {0} <= {1})", [start.expr, last], 1)
        current().flow.checks.append((inside, tuple(current().scope.masks)))
    else:  # Where Python would clip it, its length has to vary.
        at, what = protocol.to_device(start), "A slice runs past an end of the array."
        error = refusal("varying-size", what, ownership.here())
        rooms.rule_out((at < 0) | (at > last), ownership.site(), error)
    return start, width


def _clipped(end: Any, size: Count, missing: Count) -> Count:
    if end is None:
        return missing
    low, high = sizes.bounds(end := sizes.integer(end))
    if low < 0:
        wrapped = calculate("Max", calculate("Add", end, size), 0)
        is_negative = sizes.once(("negative", id(end)), lambda: protocol.operate("Lt", end, 0), end)
        end = (
            wrapped
            if high < 0
            else calculate("Select", is_negative, wrapped, calculate("Max", end, 0))
        )
    return calculate("Min", end, size)  # type: ignore[no-any-return]


class Cut(NamedTuple):
    """A slice with a step of 1, as a span of a window of the axis."""

    corner: Count
    width: int | None  # of the window, unless that is all of the axis
    span: Span


def forwards(part: slice) -> tuple[bool, slice, slice]:
    """A slice as three steps: whether to reverse the axis, a slice with a step of 1, and a step."""
    step = 1 if part.step is None else host.pin(part.step).__index__()
    if not step:
        raise ValueError("slice step cannot be zero")
    ends = [part.start, part.stop]
    if step < 0:
        ends = [x if x is None else calculate("Sub", -1, sizes.integer(x)) for x in ends]
    return step < 0, slice(*ends), slice(None, None, None if abs(step) == 1 else abs(step))


def clipped(part: slice, size: Count) -> Span:
    """The span that Python takes a slice with a step of 1 for."""
    start, stop = _clipped(part.start, size, 0), _clipped(part.stop, size, size)
    return Span(start, calculate("Max", calculate("Sub", stop, start), 0))


def cut(part: slice, size: Count, room: Count, first: Count = 0) -> Cut:
    """Where a slice with a step of 1 is, in an axis of `room` with `size` elements from `first`."""
    start, count = clipped(part, size)
    start, least = calculate("Add", first, start), sizes.bounds(room)[0]
    if type(count) is Host and not (count.expr.axes or count.expr.bounds or count.expr.pinned):
        low, high = buckets.bucket(count.expr.value)
        buckets.bound(count.expr, low, min(high, sizes.bounds(size)[1]))
    most = min(sizes.bounds(size)[1], sizes.bounds(room)[1])
    width = min(most, max(_width(part) or most, 0), sizes.bounds(count)[1])
    if type(count) is Number and width > costs.SLICE_ROOM and _is_short(part):
        site, guess = ownership.site(), rooms.room(ownership.site(), costs.SLICE_ROOM)
        if guess < width and 2 * guess <= least:
            rooms.require(
                protocol.operate("Gt", count, guess).tracer, site, guess, width, "A slice"
            )
            width = guess
    if not 0 < 2 * width <= least:
        return Cut(0, None, Span(start, count))
    corner = calculate("Min", start, calculate("Sub", room, width))
    return Cut(corner, width, Span(calculate("Sub", start, corner), count))


def _is_short(part: slice) -> bool:
    """Whether a slice is likely to be one of many short ones, as a sparse row is."""
    is_between = sizes.is_traced_integer(part.start) and _moves(part.stop)
    return is_between and bool(current().scope.indices) and rooms.can_grow()
