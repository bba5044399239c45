"""The elements of NumPy's stand-ins: where they are, and how to read and write them there."""

from __future__ import annotations

import enum
import gc
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autojit._context.ownership import here
from autojit._ir import casts, slicing, strided
from autojit._ir.strided import View
from autojit._numpy import casting
from autojit._objects import shadows, snapshots
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr, fields
from autojit._trace.notes import IN_PYTHON, ON_HOST
from autojit._trace.parts import outputs
from autojit._values import device, failures, host, ndarrays, numbers, protocol, sizes, varying
from autojit._values.deferred import Conflict
from autojit._values.host import Host
from autojit._values.ndarrays import Buffer, NDArray, Patch, Staged
from autojit._values.numbers import Number
from autojit._values.unions import Union
from autojit._values.varying import VaryingArray, VaryingNDArray

# A part of a buffer is copied or sent by itself if it is less than this share of the whole.
_SMALL_PART = 0.25
SAMPLE_LENGTH = 12  # of an axis that varies. It divides in many ways.


class Place(enum.IntEnum):
    """Who can know a value. One that is made of others has the greatest of their places."""

    CONSTANT = enum.auto()
    HOST = enum.auto()  # before each call
    KNOWN = enum.auto()  # It is on the device, though the host could have worked it out.
    INDEXED = enum.auto()  # the host, for each iteration of a compiled loop
    DEVICE = enum.auto()


def place_of(value: object) -> Place:
    """Who can know an array, a number or a constant."""
    value = snapshots.settled(value)
    if type(value) is Conflict:
        value.needs_value()
    if type(value) is NDArray:
        indices = max(map(place_of, value.indices), default=Place.CONSTANT)
        return Place.DEVICE if indices > Place.HOST else max(indices, place_of(value.buffer.value))
    if type(value) is VaryingNDArray:
        moves = any(host.is_indexed(end) for span in value.spans if span for end in span)
        return Place.DEVICE if moves else max(Place.KNOWN, place_of(value.padded))
    if type(value) is Staged:
        return Place.KNOWN if value.is_known else Place.DEVICE
    if type(value) is Host:
        return Place.INDEXED if value.expr.axes else Place.HOST
    return (
        Place.DEVICE
        if type(value) in (Number, Union, VaryingArray) or is_tracer(value)
        else Place.CONSTANT
    )


def is_array_like(value: object) -> bool:
    """Whether `value` is or stands for a number, or a numeric array of NumPy's or JAX's."""
    if is_array(value):
        return isinstance(value.dtype, np.dtype)  # type: ignore[attr-defined]
    known = (
        ndarrays.is_stand_in(value)
        or type(value) is VaryingArray
        or ndarrays.is_numeric(host.sample(value))
    )
    return known or numbers.is_number(value)


def as_array(value: Any) -> Any:
    """A numeric array as an `NDArray`, which takes no write unless it was one already."""
    if type(value) is Staged and value.tracer.ndim:
        return ndarrays.owning(value, locked="that a library holds")
    if type(like := host.sample(value)) is not np.ndarray:
        return value
    is_borrowed = type(value) is Host and like.base is not None and like.flags.writeable
    return adopted(value, ndarrays.BORROWED if is_borrowed else "that a library holds")


def _read_only(array: np.ndarray) -> np.ndarray:
    (array := array.view()).flags.writeable = False
    return array


def _memory(buffer: Buffer) -> np.ndarray:
    """A real array that is laid out as the buffer is, with its data if the host has that."""
    if record := shadows.record_of(buffer):
        if not record.real.flags.forc or record.initial[0] is buffer.value:
            return strided.memory_of(record.real)
    if type(buffer.value) in (Staged, Conflict):
        return np.zeros(buffer.shape, buffer.dtype)  # Its pages are not touched until it is read.
    return np.ascontiguousarray(host.sample(buffer.value))


def blank(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
    """A sample of an array whose data is not known."""
    return _read_only(np.zeros(shape, dtype))


def buffer_of(array: NDArray | VaryingNDArray) -> Buffer:
    """The memory of an array."""
    return (array if type(array) is NDArray else array.padded).buffer


def name_of(array: Any) -> tuple[object, ...]:
    """What is equal for two arrays that are known to have the same elements now."""
    if type(array) is VaryingNDArray:
        return *name_of(array.padded), *(
            span and tuple(map(sizes.key, span)) for span in array.spans
        )
    held = array.buffer.shared()
    return (
        id(sizes.once(("kept", id(held)), lambda: held)),
        array.view,
        *map(sizes.key, array.indices),
    )


def sample(value: Any) -> Any:
    """A real value of the type and layout of `value`, which is read-only if it is an array.

    It has this call's data where the host knows that.
    """
    if type(value) is NDArray:
        indices = (host.sample(x) if place_of(x) <= Place.HOST else 0 for x in value.indices)
        return _read_only(strided.over(_memory(value.buffer), value.view, *indices))
    if varying.is_varying(value):
        shape = [
            SAMPLE_LENGTH if span else n for span, n in zip(value.spans, value.room, strict=True)
        ]
        return blank(
            shape, buffer_of(value).dtype if type(value) is VaryingNDArray else value.dtype
        )
    if is_array(value) and not is_tracer(value):
        return np.asarray(value)
    if type(value) is Staged or is_array(value):
        array = snapshots.array_of(value)
        zeros = blank(array.shape, array.dtype)
        return zeros[()] if type(value) is Staged else zeros
    if type(value) is Number or host.is_indexed(value) and numbers.is_number(value):
        return value.__class__(1)
    value = host.sample(value)
    return _read_only(value) if type(value) is np.ndarray else value


def _over(memory: np.ndarray, view: View, *indices: int) -> np.ndarray:
    return _read_only(strided.over(memory, view, *indices))


def _element(memory: np.ndarray, view: View, *indices: int) -> object:
    return strided.over(memory, view, *indices)[()]


def derived(fn: Callable[..., object], *args: object) -> Any:
    """`fn(*args)` at each call, for a function whose result has a type that guards have fixed."""
    given = [*map(host.argument, args)]
    if Expr not in map(type, given):
        return fn(*given)
    return Host(host.step(f"{{0}}({fields(len(given), 1)})", (fn, *given)))


def on_host(value: object, read_only: bool = True) -> Any:
    """A real value, or a `Host` of one, for a value that the host knows."""
    if type(value) is not NDArray:
        return value
    buffer, view = value.buffer, value.view
    if view == strided.whole(buffer.shape):
        contents = snapshots.settled(buffer.shared())
        is_callers = type(contents) is Host and contents.expr.value.flags.writeable
        return derived(_read_only, contents) if is_callers and read_only else contents
    if place_of(value) is Place.CONSTANT and view.size < _SMALL_PART * math.prod(buffer.shape):
        return _read_only(np.array(sample(value)))
    return derived(_over, buffer.shared(), view, *value.indices)


def scalar(array: NDArray) -> Any:
    """The one element of an array with no axes."""
    if place_of(array) is Place.CONSTANT and not array.indices:
        return _element(host.sample(array.buffer.value), array.view)
    if place_of(array) <= Place.HOST:
        return derived(_element, array.buffer.shared(), array.view, *array.indices)
    return Staged(staged(array), place_of(array) is Place.KNOWN)


def only_element(value: Any) -> Any:
    """The scalar that is all there is in an array. Any other value is as it is."""
    if type(value) is not NDArray:
        return value
    return scalar(value.seen_as(value.view._replace(shape=(), strides=())))


def compact(value: Any) -> Any:
    """A view as an array that has no more of the buffer than its own elements."""
    is_part = type(value) is NDArray and value.view.size < math.prod(value.buffer.shape)
    return copied(value, np.empty_like(sample(value))) if is_part else value


def overlap(fn: Callable[..., object], one: NDArray, other: NDArray) -> Any:
    """What `fn`, which asks whether two arrays share memory, says of these."""
    arrays = [
        NDArray(x.buffer, x.view, tuple(map(operator.index, x.indices))) for x in (one, other)
    ]
    records = [shadows.record_of(array.buffer) for array in arrays]
    for array in arrays:
        snapshots.will_change(array.buffer, "asks what shares the memory of")
    if all(records):
        memories = [derived(strided.memory_of, Host(record.path)) for record in records if record]
        views = (
            derived(_over, m, x.view, *x.indices) for m, x in zip(memories, arrays, strict=True)
        )
        return host.pin(host.compute("{0}({1}, {2})", fn, *views))
    memory = np.empty(one.buffer.shape, one.buffer.dtype)
    return one.buffer is other.buffer and fn(
        *(strided.over(memory, x.view, *x.indices) for x in arrays)
    )


def _positions(indices: tuple[Any, ...]) -> list[jax.Array]:
    return [
        slicing.position(i.tracer if type(i) is Number else protocol.to_device(i)) for i in indices
    ]


def staged(value: Any) -> jax.Array:
    """An array or a number on the device, with all its bits."""
    if type(value) is VaryingNDArray:
        return value.symbolic(lambda: staged(value.padded), value.padded.buffer.shared())
    if type(value) is VaryingArray:
        return varying.symbolic(value)  # type: ignore[no-any-return]
    if type(value) is not NDArray:
        array = protocol.exactly(value)
        return array if is_array(array) else casts.cast(array, np.dtype(type(array)), True)  # type: ignore[no-any-return]
    buffer, view, indices = value.buffer, value.view, value.indices
    moving = [at for at, index in enumerate(indices) if place_of(index) > Place.HOST]
    reach = view.spread(moving)
    if type(buffer.value) is Staged or reach.size >= _SMALL_PART * math.prod(buffer.shape):
        return strided.read(protocol.exactly(buffer.shared()), view, _positions(indices))
    # Only the part that the program can reach is sent.
    part = NDArray(buffer, reach, tuple(x for at, x in enumerate(indices) if at not in moving))
    data, count = protocol.exactly(on_host(part)), len(moving)
    if not moving:
        return data  # type: ignore[no-any-return]
    pitches = strided.whole(reach.shape).strides
    moves = tuple(map(strided.Move, pitches[:count], reach.shape))
    inner = View(view.shape, pitches[count:], 0, moves)
    return strided.read(data, inner, _positions(tuple(indices[at] for at in moving)))


def computes(*operands: object) -> bool:
    """Ready the device for NumPy's arithmetic, and say whether the host could do it instead."""
    trace = current()
    is_known = max(map(place_of, operands), default=Place.CONSTANT) <= Place.KNOWN
    trace.flow.forgone |= {ON_HOST} if is_known else set()
    numbers.require_wide_floats()
    trace.rely_on(np.geterr, trace.numpy.errors, "np.geterr()")
    if modes := {*map(str, np.geterr().values())} - {"ignore", "warn"}:
        what = (
            f"`np.errstate` asks NumPy to {min(modes)} on errors that the device does not report."
        )
        trace.refuse("needs-a-value", what)
    if issubclass(RuntimeWarning, failures.catchable()) and warnings_are_errors():
        what = "NumPy's warnings are errors here, and the device does not report them."
        trace.refuse("needs-a-value", what)
    if outputs().warnings != trace.host.streams.warnings and "warn" in np.geterr().values():
        what = "Warnings are recorded here, and the device does not report NumPy's."
        trace.refuse("needs-a-value", what)
    return is_known


def warnings_are_errors() -> bool:
    """Whether a filter may make an error of NumPy's `RuntimeWarning` on this line."""
    trace = current()
    trace.rely_on(_raises_warnings, _raises_warnings(trace.host.filters), "the filters of warnings")
    return _raises_warnings() and "warn" in np.geterr().values()


def _raises_warnings(filters: Sequence[Any] | None = None) -> bool:
    every = warnings.filters if filters is None else filters
    for action, message, category, module, _ in every:
        if (action == "error" or not (message or module)) and issubclass(RuntimeWarning, category):
            return bool(action == "error")
    return False


def from_device(array: jax.Array, like: Any, is_known: bool) -> Any:
    """The new value that `array` holds, with the class and the layout of the sample `like`."""
    if type(like) in host.NUMBERS:
        return Number(array, type(like))
    if type(like) is not np.ndarray:
        return Staged(array, is_known)
    if varying.is_symbolic(array):
        return holding(array, is_known)
    view, shape = strided.view_of(like), strided.memory_of(like).shape
    if array.shape != like.shape:  # A size that varied has turned out to be a constant.
        return ndarrays.dense(array, is_known)
    if array.shape != shape or not like.flags.c_contiguous:
        zeros = casts.zeros(jax.core.ShapedArray(shape, array.dtype))
        array = strided.write(zeros, view, (), array)
    return ndarrays.owning(Staged(array, is_known), like)


def holding(array: jax.Array, is_known: bool) -> Any:
    """A new array in C's order with the elements of a tracer, whose sizes may be symbolic."""
    if not varying.is_symbolic(array):
        return ndarrays.dense(array, is_known)
    array, spans = casts.cast(array, array.dtype, False), varying.spans_of(array)
    made = VaryingNDArray(ndarrays.dense(varying.padded_out(array, spans), is_known), spans)
    made.known = current().scope.symbols, made.padded.buffer.value, array
    return made


def _dense(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(strided.memory_of(array))


def adopted(value: Any, locked: str = "") -> Any:
    """The stand-in for a new real array or a `Host` of one, or a container with those in it."""
    like = host.sample(value)
    if type(value) in (list, dict) or issubclass(type(value), tuple):
        return (
            jax.tree.map(lambda part: adopted(part, locked), value) if _has_arrays(value) else value
        )
    if type(like) is not np.ndarray or not ndarrays.is_numeric(like):
        return value
    if host.is_indexed(value):
        return from_device(staged(value), like, is_known=False)
    is_dense = like.flags.c_contiguous and like.ndim
    if type(value) is Host:
        order = strided.memory_of if locked else _dense
        return ndarrays.owning(value if is_dense else derived(order, value), like, locked)
    return ndarrays.owning(_dense(like).copy(), like, locked)


def _has_arrays(value: Any) -> bool:
    if type(value) in (list, dict) or issubclass(type(value), tuple):
        parts = value.values() if type(value) is dict else value
        return not shadows.record_of(value) and any(map(_has_arrays, parts))
    return type(host.sample(value)) is np.ndarray


@protocol.adopted.plain
def _unless_borrowed(result: object, given: Sequence[object]) -> Any:
    """As `adopted`, unless the result has the memory of an array that has no stand-in.

    A field of a structured array has, or an item of an array of objects. It then takes no write.
    """
    sources = [x for x in map(host.sample, given) if issubclass(type(x), np.ndarray)]
    sources += [np.asarray(x.mask) for x in sources if isinstance(x, np.ma.MaskedArray)]
    parts = (x for x in map(host.sample, jax.tree.leaves(result)) if type(x) is np.ndarray)
    pairs = ((part, source) for part in parts for source in sources) if sources else ()
    is_borrowed = any(b.dtype == object or np.may_share_memory(a, b) for a, b in pairs)
    return result if is_borrowed else adopted(result)


def copied(array: NDArray, like: np.ndarray) -> Any:
    """A new array with the elements of `array`, laid out as `like` is."""
    buffer = array.buffer
    is_whole = strided.memory_of(like).shape == buffer.shape and array.view == strided.view_of(like)
    if is_whole and (type(buffer.value) is Staged or _memory(buffer).flags.c_contiguous):
        return ndarrays.owning(buffer.shared(), like)
    if place_of(array) <= Place.HOST:
        return ndarrays.owning(derived(_laid_out, on_host(array), strided.view_of(like)), like)
    return from_device(staged(array), like, place_of(array) is Place.KNOWN)


def _laid_out(array: np.ndarray, view: View) -> np.ndarray:
    order = sorted(range(array.ndim), key=lambda axis: -view.strides[axis])
    return np.array(array.transpose(order), order="C", ndmin=1)


def is_writeable(array: NDArray) -> bool:
    """`array.flags.writeable`, which for an array of the caller's is guarded."""
    trace, record = current(), shadows.record_of(array.buffer)
    if record and trace.reads.is_first(array.buffer, "writeable"):
        trace.guard("{0}.flags.writeable is {1}", record.path, array.buffer.owner.writeable)
    return array.writeable


def will_write(array: Any, message: str = "assignment destination is read-only") -> None:
    """Check that an array may be written, and raise NumPy's error if it is read-only."""
    array = array.padded if type(array) is VaryingNDArray else array
    trace, buffer, record = current(), array.buffer, shadows.record_of(array.buffer)
    if not is_writeable(array):
        trace.faults.genuine = ValueError(message)
        raise trace.faults.genuine
    if buffer.locked or _has_copies(buffer):
        why = buffer.locked or ndarrays.UNFOLLOWED
        trace.refuse("numpy-in-place", f"This line changes a NumPy array {why}.")
    if _overlaps_itself(array.view.shape, array.view.strides, 1) or (
        record and _overlaps_itself(record.real.shape, record.real.strides, buffer.dtype.itemsize)
    ):
        trace.refuse("numpy-in-place", "This line changes a NumPy array whose elements overlap.")
    for alias in buffer.aliases - {buffer}:  # Each would miss the write, so cannot be read again.
        what = f"This line changes a NumPy array {ndarrays.UNFOLLOWED}."
        if shadows.record_of(alias) or alias.locked:
            trace.refuse("numpy-in-place", what)
        alias.reveal()
        alias.value = Conflict("numpy-in-place", what, here())
    buffer.reveal()
    snapshots.will_change(buffer)


def _has_copies(buffer: Buffer) -> bool:
    """Whether a library's object still holds a copy, where in NumPy it would see each write."""
    if any(copy() is not None for copy in buffer.copies):
        gc.collect()  # The holder may be garbage.
    buffer.copies = tuple(copy for copy in buffer.copies if copy() is not None)
    return bool(buffer.copies)


def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], unit: int) -> bool:
    reach = unit
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < reach:
            return all(shape)
        reach += stride * (size - 1)
    return False


def is_for_the_host(array: NDArray, *operands: object) -> bool:
    """Whether the host is to make a write of these operands to an array."""
    trace, place = current(), max(map(place_of, (array, *operands)))
    loops = [each for each in trace.scope.snapshots if each.axis and array.buffer in each]
    if loops and place_of(array.buffer.value) is Place.CONSTANT:
        trace.flow.forgone.add(IN_PYTHON)
        if IN_PYTHON in trace.notes.needs:
            trace.decline(loops[-1].axis, "its body fills a NumPy array whose values are needed")
    return place is Place.CONSTANT or place is Place.HOST and ON_HOST in trace.notes.needs


def _written(memory: np.ndarray, view: View, indices: Any, key: Any, values: object) -> np.ndarray:
    strided.over(memory := np.array(memory, order="C"), view, *indices)[key] = values
    return memory


def write_on_host(array: NDArray, key: object, values: object) -> None:
    """`array[key] = values`, where the host knows all three."""
    buffer, given = array.buffer, host.argument((array.indices, key, values))
    if type(given) is not Expr and type(buffer.value) is np.ndarray:
        if not buffer.value.flags.writeable:
            buffer.value = np.array(buffer.value, order="C")
        strided.over(buffer.value, array.view, *given[0])[given[1]] = given[2]
    else:
        args = buffer.shared(), array.view, array.indices, key, values
        buffer.value = host.compute("{0}({1}, {2}, {3}, {4}, {5})", _written, *args)


def write(
    array: NDArray,
    values: Staged,
    key: tuple[Any, ...] = (...,),
    update: Callable[[jax.Array], jax.Array] | None = None,
) -> None:
    """`array[key] = values` on the device. `update` does that to the array's old elements."""
    buffer, view, before = array.buffer, array.view, array.buffer.shared()
    is_known = max(map(place_of, (array, values, *key))) <= Place.KNOWN
    current().flow.forgone |= {ON_HOST} if is_known else set()
    is_sent_lazily = type(before) is Host and not before.expr.pinned
    data = device.unguarded(before.expr) if is_sent_lazily else protocol.exactly(before)
    positions = _positions(array.indices)
    new = update(strided.read(data, view, positions)) if update else values.tracer
    data = strided.write(data, view, positions, new)
    patch = Patch(before, view, array.indices, key, values) if key else None
    buffer.value = Staged(data, is_known, patch)


def fitted(array: jax.Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> jax.Array:
    """`array` as an assignment takes it: cast, and broadcast past any leading axes of one."""
    array = casting.converted(array, dtype)
    array = jax.lax.reshape(array, array.shape[max(0, array.ndim - len(shape)) :])
    return jax.lax.broadcast_in_dim(array, shape, range(len(shape) - array.ndim, len(shape)))


protocol.exactly.of(Staged)(lambda value: value.tracer)
protocol.exactly.of(NDArray)(staged)


@protocol.to_device.of(NDArray, Staged)
def narrowed(value: Any) -> Any:
    """What JAX is given for a NumPy value."""
    if type(value) is VaryingNDArray and place_of(value.padded) <= Place.HOST:
        return varying.taken(jax.numpy.asarray(narrowed(value.padded)), value.spans)
    if place_of(value) <= Place.HOST:
        return _given_for(value, protocol.to_device(on_host(value, read_only=False)))
    array = staged(value)
    return casts.cast(array, casts.dtype_of(array.dtype), False)


@ndarrays.pinned.plain
def pinned(value: Any) -> Any:
    """The real, read-only value of a stand-in, for which alone the program is then good."""
    if type(value) is Number or varying.is_varying(value):
        value.needs_value()
    if type(original := value) is NDArray:
        value = NDArray(value.buffer, value.view, tuple(map(host.pin, value.indices)))
        if place_of(value) > Place.HOST:
            value = Staged(staged(value), place_of(value) is Place.KNOWN)
    if type(value) is Staged:
        value.needs_value()
    return _given_for(original, host.pin(on_host(value, read_only=False)))


def _given_for(value: object, array: object) -> Any:
    """Note the array that a library gets for a whole NumPy array. To store it there is no write."""
    if type(value) is NDArray and value.is_owner and type(value.buffer.value) is Host:
        current().numpy.given[id(array)] = array, value.buffer.value, value.view
    return array
