"""`a[key]` and `a[key] = value` for NumPy arrays, with NumPy's views, copies and errors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autojit._control import exceptions
from autojit._host.calls import schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._ir import casts, costs, scopes
from autojit._ir.padding import dims
from autojit._ir.strided import Move, View
from autojit._numpy import (
    casting,
    contents,
    list_conversions,
    lowering,
    operands,
    varying_subscripts,
)
from autojit._numpy.contents import Place
from autojit._numpy.index_errors import out_of_bounds
from autojit._trace import index_tables, intervals
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.notes import ON_HOST
from autojit._trace.sentinels import UNBOUND
from autojit._values import (
    covers,
    failures,
    host,
    leaf_types,
    ndarrays,
    numbers,
    protocol,
    spans,
    varying,
)
from autojit._values.foreign import is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.sizes import bounds
from autojit._values.unions import Union
from autojit._values.varying import VaryingNDArray

_ALL = slice(None)


class _Parsed(NamedTuple):
    """A subscript, as the view that its slices make and the index arrays that are left."""

    view: NDArray
    rest: tuple[Any, ...]  # the key for that view, or () if there are no index arrays
    like: Any  # a sample of the result

    @property
    def arrays(self) -> list[Any]:
        return [part for part in self.rest if part is not _ALL]


def _sample(part: object) -> Any:
    """A real index of the same type, which is in range on any axis that has an element."""
    found = operands.mapped(contents.sample, part)
    if type(part) is slice or part is None or part is Ellipsis:
        return found
    if is_array(part) and not found.ndim and found.dtype.kind in "iu":
        return 0
    if operands.place_of(part) is Place.CONSTANT:
        return found
    array = np.asarray(found)
    if array.dtype == bool and array.ndim and _is_the_hosts(part):  # Its count is the true one.
        return np.asarray(operands.mapped(host.sample, operands.mapped(contents.on_host, part)))
    array = np.full_like(array, array.dtype == bool) if array.dtype.kind in "biu" else array
    return array if array.ndim or type(found) is np.ndarray else array[()]


def harmless(value: object) -> Any:
    """A sample of an argument, whose integers are valid indices unless they are constants."""
    sample = contents.sample(operands.of_host(value))
    is_unknown = contents.place_of(value) > Place.CONSTANT and type(sample) is np.ndarray
    return np.zeros_like(sample) if is_unknown else sample


def _checked(array: jax.Array, axis: int, size: int) -> jax.Array:
    """Indices from either end as indices from the start. One that is out of range raises."""
    error = out_of_bounds(array, axis, size)
    with casting.numpys_rules():
        array = array if array.dtype.itemsize >= 4 else array.astype(np.int32)
        if array.dtype.kind == "i":  # What is still negative is then too large.
            array = jax.lax.select(
                array < 0, jax.lax.add(array, jax.lax.full_like(array, size)), array
            )
            array = casts.cast(array, np.dtype(f"u{array.dtype.itemsize}"), False)
        beyond = jax.lax.ge(array, np.asarray(size, array.dtype))
        beyond = beyond.any() if beyond.ndim else beyond
        # The compiler then sees that XLA's own clamp of the index does nothing.
        array = jax.lax.min(array, np.asarray(max(size - 1, 0), array.dtype))
    failures.fail_if(beyond, error)
    return casts.cast(array, casts.dtype_of(int), True)  # type: ignore[no-any-return]


def _fixed(value: object) -> Any:
    """As `host.pin`, even for a number that is `Traced`, since no error is ever cached."""
    return host.fix(value.expr) if type(value) is Host else value


def _position(index: Any, axis: int, size: int) -> Any:
    """An integer index counted from the start, as an int, a `Host` or a `Number`."""
    index = contents.scalar(index) if type(index) is NDArray else index
    if contents.place_of(index) <= Place.HOST:
        index = (
            host.compute("{0}({1})", operator.index, index) if index.__class__ is not int else index
        )
        if not _fixed(host.compute("-{1} <= {0} < {1}", index, size)):
            raise out_of_bounds(_fixed(index), axis, size)
        return protocol.operate("Mod", index, size)
    low, high = numbers.bounds_of(index) or (-math.inf, math.inf)
    if type(index) is Host and index.__class__ is int and not -size <= low <= high < size:
        low, high = bounds(index)
        is_quick = index_tables.is_quick_to_check([index.expr, *current().scope.masks])
        if is_quick and not -size <= low <= high < size:
            beyond = host.compute("not -{1} <= {0} < {1}", index, size)
            exceptions.raise_if(beyond, out_of_bounds(index, axis, size))
            low, high = max(low, -size), min(high, size - 1)
    if not -size <= low <= high < size:
        return Number(_checked(contents.staged(index), axis, size), int, (0, size - 1))
    if low >= 0 or high < 0:
        return index if low >= 0 else protocol.operate("Add", index, size)
    return protocol.operate("Mod", protocol.operate("Add", index, size), size)


def _span(part: slice, size: int) -> tuple[Any, int, int]:
    """The start of a slice, how many elements it has, and its step."""
    ends = [contents.scalar(x) if type(x) is NDArray else x for x in (part.start, part.stop)]
    step = 1 if part.step is None else operator.index(part.step)
    if step == 1 and any(map(spans.is_unknown, ends)):
        start, width = spans.span(slice(*ends), size)
        if width and contents.place_of(start) > Place.HOST and type(start) is not Host:
            start = Number(contents.staged(start), int, (0, size - width))
        if width:
            return start, width, 1
    first, last = (None if end is None else operator.index(end) for end in ends)
    taken = range(size)[first:last:step]
    return taken.start if taken else 0, len(taken), step


def _width(part: object, sample: Any) -> int:
    """How many axes a part of a key stands for."""
    if part is None or part is Ellipsis:
        return 0
    return np.ndim(sample) if type(part) is not slice and np.asarray(sample).dtype == bool else 1


def _parsed(array: NDArray, parts: tuple[Any, ...]) -> _Parsed:
    old, samples = array.view, tuple(map(_sample, parts))
    plain = tuple(
        _ALL if type(part) is slice else x for part, x in zip(parts, samples, strict=True)
    )
    blank = np.broadcast_to(np.zeros((), array.buffer.dtype), old.shape)
    is_basic = not any(
        type(x) is not slice and np.ndim(x) or np.asarray(x).dtype == bool for x in plain
    )
    like = blank[plain] if is_basic else None  # This raises NumPy's errors for the key.
    widths = [*map(_width, parts, samples)]
    shape, strides, moves, indices, rest = list[int](), list[int](), list[Move](), [], list[Any]()
    offset, axis = old.offset, 0
    if sum(widths) > len(old.shape) or sum(part is Ellipsis for part in parts) > 1:
        blank[plain]
    for part, width in zip(parts, widths, strict=True):
        width = len(old.shape) - sum(widths) if part is Ellipsis else width
        sizes, steps = old.shape[axis : axis + width], old.strides[axis : axis + width]
        start, count = 0, 1
        if part is None:
            sizes, steps = (1,), (0,)
        elif type(part) is slice:
            start, length, step = _span(part, sizes[0])
            count, sizes, steps = (
                sizes[0] - length + 1,
                (length,),
                (steps[0] * step * (length > 1),),
            )
        elif is_basic and part is not Ellipsis:
            start, count, sizes, steps = _position(part, axis, sizes[0]), sizes[0], (), ()
        if type(start) is int:
            offset += start and start * old.strides[axis]
        elif count > 1:
            moves.append(Move(old.strides[axis], count))
            indices.append(start)
        is_kept = part is None or part is Ellipsis or type(part) is slice
        rest += [part] if part is Ellipsis else [_ALL if is_kept else part]
        shape, strides, axis = [*shape, *sizes], [*strides, *steps], axis + width
    shape, strides = [*shape, *old.shape[axis:]], [*strides, *old.strides[axis:]]
    view = array.seen_as(View(tuple(shape), tuple(strides), offset, (*old.moves, *moves)), *indices)
    if is_basic:
        return _Parsed(view, (), contents.sample(view) if type(like) is np.ndarray else like)
    given = tuple(part if part is _ALL or part is Ellipsis else _sample(part) for part in rest)
    return _Parsed(view, tuple(rest), contents.sample(view)[given])


def _parts(key: object) -> tuple[Any, ...]:
    key = operands.readied(covers.as_index(key))
    parts = key if type(key) is tuple else (key,)
    return tuple(operands.mapped(lambda x: operands.of_host(_as_array(uses.needed(x))), parts))


def _as_array(part: Any) -> Any:
    """A part of a key, with an array for a list of the host's. A tuple would be several parts."""
    if not is_foreign(part) or operands.of_host(part) is not part:
        return part
    if part.python_type() is not list:
        part.needs_value()
    return uses.needed(schedule.call(Request(_index_array, (part,), {}, Kind.UNTRACEABLE, "index")))


def _index_array(items: list[object]) -> np.ndarray:
    return np.array(items) if items else np.zeros(0, np.intp)


def _as_given(key: object, parts: tuple[Any, ...]) -> object:
    """The key that has these parts. An option of a `Union` may be a tuple of them, and not one."""
    return parts[0] if type(key) is Union else parts


def _is_mask(part: object) -> bool:
    return part is not Ellipsis and bool(np.asarray(_sample(part)).dtype == bool)


def _on_device(parsed: _Parsed) -> tuple[Any, ...]:
    """The key for the view as JAX takes it. It has no traced mask."""
    key, axis, shape = list[Any](), 0, parsed.view.view.shape
    widths = [_width(part, part is _ALL or _sample(part)) for part in parsed.rest]
    for part, width in zip(parsed.rest, widths, strict=True):
        if part is _ALL or part is Ellipsis:
            key.append(part)
        elif _is_mask(part):
            if not width:
                operands.leave_to_host(part)
                current().refuse("varying-size", "A flag with no axes is an index here.")
            found = host.compute("{0}({1})", np.nonzero, operands.mapped(contents.on_host, part))
            key += map(protocol.to_device, found)
        elif operands.place_of(part) is Place.CONSTANT:
            known = np.asarray(operands.mapped(contents.on_host, part), int)
            key.append((known % max(shape[axis], 1)).astype(np.int32))
        else:
            key.append(_checked(operands.staged(part), axis, shape[axis]))
        axis += len(shape) - sum(widths) if part is Ellipsis else width
    return tuple(key)


def _is_traced_mask(part: object) -> bool:
    """Whether a part of a key is a mask that the device is to have."""
    if type(part) is slice or part is None or not _is_mask(part) or not np.ndim(_sample(part)):
        return False
    return operands.place_of(part) is not Place.CONSTANT and not _is_the_hosts(part)


def _is_the_hosts(mask: object) -> bool:
    """Whether the host is to turn a mask into indices at each call."""
    return operands.place_of(mask) is Place.HOST and ON_HOST in current().notes.needs


def _varies(array: Any, parts: tuple[Any, ...], *others: object) -> bool:
    """Whether a subscript has a size that varies, or gives one."""
    if any(map(varying.is_varying, operands.leaves((array, parts, others)))):
        return True
    return any(map(_is_traced_mask, parts)) or varying_subscripts.has_varying_slice(array, parts)


def _is_one_batch(parsed: _Parsed) -> bool:
    """Whether a few rows are read of a large array that the device does not have."""
    size = parsed.view.view.size
    is_large = size >= costs.SENT_ELEMENTS and np.size(parsed.like) * costs.SENT_SHARE < size
    return is_large and contents.place_of(parsed.view) is Place.HOST and not current().scope.indices


@protocol.item.of(NDArray, VaryingNDArray)
def item(array: Any, key: object) -> Any:
    """`array[key]`."""
    parts = _parts(key)
    if (union := next((x for x in operands.leaves(parts) if type(x) is Union), None)) is not None:
        whole = _as_given(key, parts)
        return protocol.each_option(
            lambda x: item(array, operands.replaced(whole, union, x)), union
        )
    if _varies(array, parts):
        return varying_subscripts.item(array, parts)
    parsed = _parsed(array, parts)
    view, is_scalar = parsed.view, type(parsed.like) is not np.ndarray
    if not parsed.rest and is_scalar:
        return contents.scalar(view)
    if not parsed.rest:
        has_arrays = any(type(part) is NDArray for part in parts)  # Even one with no axes copies.
        return contents.copied(view, np.empty(view.view.shape)) if has_arrays else view
    place = operands.place_of((view, parsed.rest))
    if _is_one_batch(parsed) and place > Place.HOST:
        for part in operands.leaves(parsed.rest):
            operands.leave_to_host(part)
    if place <= Place.HOST:
        known = operands.mapped(contents.on_host, (view, parsed.rest))
        return contents.adopted(host.compute("{0}[{1}]", *known))
    if _is_one_batch(parsed):
        request = Request(operator.getitem, (view, parsed.rest), {}, Kind.PURE, "a batch")
        return uses.needed(schedule.call(request))
    key, data = _on_device(parsed), contents.staged(view)
    with casting.numpys_rules():
        taken = data.at[key].get(mode="promise_in_bounds", wrap_negative_indices=False)
    current().flow.forgone |= {ON_HOST} if place is Place.KNOWN else set()
    return contents.from_device(taken, parsed.like, place is Place.KNOWN)


@protocol.item.of(Staged)
def _of_scalar(value: Staged, key: object) -> Any:
    contents.sample(value)[operands.mapped(_sample, key)]  # NumPy's own error.
    return item(ndarrays.dense(value.tracer, value.is_known), key)


def assigned(value: object, like: Any, dtype: np.dtype[Any]) -> Staged:
    """The value of an assignment in the shape of its place, of which `like` is a sample."""
    is_element = type(like) is not np.ndarray
    target, key = np.empty(np.shape(like), dtype), () if is_element else ...

    def store(sample: object) -> None:
        target[key] = sample

    is_constant = operands.place_of(value) is Place.CONSTANT
    if is_constant:
        target = np.empty(np.shape(sample := operands.mapped(contents.sample, value)), dtype)
        target[key if not target.ndim else ...] = sample
        value, target = target, np.empty(np.shape(like), dtype)
    with casting.quietly():
        store(operands.mapped(contents.sample, value))
    array = operands.staged(value)
    if not (array.ndim or is_constant or type(value) is NDArray or is_array(value)):
        casting.check_range(value, array, dtype, store)
    elif is_element and is_array(value) and not array.ndim:  # NumPy asks it for a Python number.
        number = leaf_types.leaf(array, leaf_types.widest_kind(array.dtype))
        store(contents.sample(number))
        casting.check_range(number, array, dtype, store)
    lowering.warn_of_cast(array, dtype)
    is_known = operands.place_of(value) <= Place.KNOWN
    return Staged(contents.fitted(array, np.shape(like), dtype), is_known)


@protocol.set_item.of(NDArray, VaryingNDArray)
def set_item(array: Any, key: object, value: Any) -> None:
    """`array[key] = value`."""
    if value is UNBOUND:
        raise ValueError("cannot delete array elements")
    dtype = contents.buffer_of(array).dtype
    parts = _parts(key)
    if operands.is_sequence(value) and not _picks_one(array, parts):
        value = list_conversions.converted(value, dtype)
    value = operands.stored(value, dtype)
    if (
        union := next((x for x in operands.leaves((parts, value)) if type(x) is Union), None)
    ) is not None:
        given = _as_given(key, parts), value
        protocol.each_option(lambda x: set_item(array, *operands.replaced(given, union, x)), union)
        return
    contents.will_write(array)
    if _varies(array, parts, value) and not _fills_mask(array, parts, value):
        return varying_subscripts.set_item(array, parts, value, _scalar(dtype), _scattered)
    parsed = _parsed(array, parts)
    view, rest = parsed.view, parsed.rest
    if type(value) is NDArray and not rest and _is_same(value, view):  # as after `a[i] += b`
        return
    if contents.is_for_the_host(view, *operands.leaves((rest, value))):
        whole = rest or (... if type(parsed.like) is np.ndarray else ())
        contents.write_on_host(view, *operands.mapped(contents.on_host, (whole, value)))
    elif not rest:
        contents.write(view, assigned(value, parsed.like, dtype))
    elif _is_traced_mask(parts[0]):
        mask, new = operands.staged(parts[0]), _scalar(dtype)(value)
        shape, is_known = view.view.shape, contents.computes(parts[0], value)
        hits = jax.lax.broadcast_in_dim(mask, shape, range(mask.ndim))
        values = Staged(jax.lax.broadcast(new.tracer, shape), is_known)
        contents.write(view, values, (), lambda old: scopes.select(hits, values.tracer, old))
    else:
        indices, values = _on_device(parsed), assigned(value, parsed.like, dtype)
        is_known = operands.place_of(rest) <= Place.KNOWN
        kept = tuple(Staged(x, is_known) if is_array(x) else x for x in indices)
        contents.write(view, values, kept, lambda old: _scattered(old, indices, values.tracer))


def _picks_one(array: Any, parts: tuple[Any, ...]) -> bool:
    scalars = [x for x in parts if contents.is_array_like(x) and not np.ndim(contents.sample(x))]
    return len(scalars) == len(parts) == np.ndim(contents.sample(array))


def _scalar(dtype: np.dtype[Any]) -> Callable[[Any], Staged]:
    return lambda value: assigned(value, np.empty((), dtype), dtype)


def _fills_mask(array: Any, parts: tuple[Any, ...], value: object) -> bool:
    """Whether an assignment is `a[mask] = number`, which needs no count of the mask."""
    is_plain = len(parts) == 1 and not any(map(varying.is_varying, (array, *parts)))
    return (
        is_plain
        and _is_traced_mask(parts[0])
        and not np.ndim(operands.mapped(contents.sample, value))
    )


def update_at(array: NDArray, key: object, value: object, update: Callable[..., jax.Array]) -> Any:
    """Change `array[key]` by a function of the old view, JAX's key and the values."""
    if _varies(array, parts := _parts(key), value):
        scalar = _scalar(contents.buffer_of(array).dtype)
        return varying_subscripts.set_item(array, parts, value, scalar, update, is_set=False)
    parsed = _parsed(array, parts)
    indices, values = _on_device(parsed) or ..., assigned(value, parsed.like, array.buffer.dtype)
    values = Staged(values.tracer, contents.computes(array, values, *operands.leaves(parsed.rest)))
    return contents.write(parsed.view, values, (), lambda old: update(old, indices, values.tracer))


def _is_same(one: NDArray, other: NDArray) -> bool:
    alike = one.buffer is other.buffer and one.view == other.view
    return alike and all(map(_is_same_index, one.indices, other.indices))


def _is_same_index(one: object, other: object) -> bool:
    if type(one) is Host and type(other) is Host:
        return one.expr is other.expr or intervals.difference(one.expr, other.expr) == 0
    return one is other


def _without_repeats(array: jax.Array, key: tuple[Any, ...]) -> tuple[Any, ...]:
    """A key of a few places in a large array, with each that comes again moved out of range.

    It is () for any other key. JAX's derivative finds repeats by a pass over the whole array.
    """
    at = [i for i, part in enumerate(key) if is_array(part) or type(part) is np.ndarray]
    if not at or dims.any_varies([array, *filter(is_array, key)]):
        return ()
    indices = jnp.broadcast_arrays(*(key[i] for i in at))
    if not 0 < indices[0].size <= costs.COMPARED_INDICES < array.size:
        return ()
    alike = functools.reduce(operator.and_, (x.ravel() == x.reshape(-1, 1) for x in indices))
    comes_again = jnp.triu(alike, 1).any(1).reshape(indices[0].shape)
    return *key[: at[0]], jnp.where(comes_again, max(array.shape), indices[0]), *key[at[0] + 1 :]


def _scattered(old: jax.Array, key: tuple[Any, ...], values: jax.Array) -> jax.Array:
    """`old` with the values in place. Of two for one place the last wins, as in NumPy."""
    options: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
    with casting.numpys_rules():
        if distinct := _without_repeats(old, key):
            return old.at[distinct].set(values, unique_indices=True, **options)
        if jax.default_backend() != "cpu":  # Only there does XLA write in order.
            turns = jnp.arange(values.size, dtype=np.int32).reshape(values.shape)
            last = jnp.zeros(old.shape, np.int32).at[key].max(turns, **options)[key]
            values = values.ravel()[last]
        return old.at[key].set(values, **options)


protocol.length.of(NDArray, Staged)(lambda value: len(contents.sample(value)))
protocol.length.of(VaryingNDArray)(lambda array: array.counts[0])


@protocol.iterate.of(NDArray, Staged)
def _iterate(array: Any) -> Any:
    iter(contents.sample(array))  # NumPy's own TypeError.
    return (protocol.item(array, k) for k in range(protocol.length(array)))
