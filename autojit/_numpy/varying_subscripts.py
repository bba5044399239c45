"""`a[key]` and `a[key] = value` for NumPy arrays, where a size varies.

Integers and slices give a view of the padded array. Masks and index arrays then work on that
view's tracer, whose sizes are symbolic.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._control import exceptions
from autojit._ir.padding import dims
from autojit._ir.strided import Move
from autojit._numpy import casting, contents, distinct, operands, varying_calls
from autojit._numpy.contents import Place
from autojit._numpy.index_errors import out_of_bounds
from autojit._numpy.rows import Unsupported
from autojit._objects import padded
from autojit._trace.context import current
from autojit._trace.notes import ON_HOST
from autojit._values import failures, protocol, questions, sizes, spans, varying
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.sizes import calculate
from autojit._values.varying import Span, VaryingNDArray

_ALL = slice(None)
Update = Callable[[jax.Array, Any, jax.Array], jax.Array]  # from an array, JAX's key and the values


def _like(part: object) -> np.ndarray | None:
    """A sample of a part of a key that is an integer, a mask or an index array."""
    if part is None or part is ... or type(part) is slice:
        return None
    return np.asarray(operands.mapped(contents.sample, part))


def _width(part: object) -> int:
    like = _like(part)
    return int(type(part) is slice) if like is None else like.ndim if like.dtype == bool else 1


def _expanded(parts: tuple[Any, ...], rank: int) -> list[Any]:
    """A key with a part for every axis."""
    spare, dots = rank - sum(map(_width, parts)), [at for at, x in enumerate(parts) if x is ...]
    if spare < 0 or dots[1:]:
        np.zeros((1,) * rank)[
            tuple(x if x is ... else 0 for x in parts for _ in range(_width(x) or x is ...))
        ]
    at = dots[0] if dots else len(parts)
    return [*parts[:at], *[_ALL] * spare, *parts[at + 1 :]]


def _ends(part: slice) -> slice:
    return slice(*(contents.only_element(x) for x in (part.start, part.stop, part.step)))


def has_varying_slice(array: NDArray, parts: tuple[Any, ...]) -> bool:
    """Whether a slice in a key has a length that varies."""
    if not any(
        type(x) is slice
        and any(map(protocol.is_stand_in, (x.start, x.stop)))
        or type(x) is slice
        and any(map(spans.is_unknown, (x.start, x.stop)))
        for x in parts
    ):
        return False
    axis, shape = 0, array.view.shape
    for part in _expanded(parts, len(shape)):
        if type(part) is slice and spans.varies(_ends(part), shape[axis]):
            return True
        axis += _width(part)
    return False


def _at(array: NDArray, axis: int, part: object) -> Any:
    """`array` indexed on one axis. The result is a view even if it has no axes."""
    return protocol.item(array, (*[_ALL] * axis, part, ...))


def _window(array: NDArray, axis: int, corner: Any, width: int) -> NDArray:
    view, last = array.view, array.view.shape[axis] - width
    if type(corner) is int:
        return _at(array, axis, slice(corner, corner + width))  # type: ignore[no-any-return]
    shape = (*view.shape[:axis], width, *view.shape[axis + 1 :])
    strides = tuple(stride * (size > 1) for stride, size in zip(view.strides, shape, strict=True))
    moves = *view.moves, Move(view.strides[axis], last + 1)
    corner = Number(corner.tracer, int, (0, last)) if type(corner) is Number else corner
    return array.seen_as(view._replace(shape=shape, strides=strides, moves=moves), corner)


def _sliced(
    array: NDArray, axis: int, own: Span | None, part: slice
) -> tuple[NDArray, Span | None, slice]:
    """A slice of one axis: the padded view, its span, and a step that is still to be taken."""
    size = array.view.shape[axis]
    if own is None and not spans.varies(part, size):
        return _at(array, axis, part), None, _ALL
    is_reversed, plain, stepped = spans.forwards(part)
    start, count = own or (0, size)
    if is_reversed:
        array, start = (
            _at(array, axis, slice(None, None, -1)),
            calculate("Sub", size, calculate("Add", start, count)),
        )
    corner, width, span = spans.cut(plain, count, size, start)
    array = _window(array, axis, corner, width) if width else array
    if stepped.step and type(span.start) is int:
        count = calculate("FloorDiv", calculate("Add", span.count, stepped.step - 1), stepped.step)
        return _at(array, axis, slice(span.start, None, stepped.step)), Span(0, count), _ALL
    return array, span, stepped


def _place(index: Any, axis: int, span: Span, size: int) -> Any:
    """Where in the padded axis an integer index is. One that is out of range raises."""
    if not sizes.is_integer(index := contents.only_element(index)):
        np.zeros(1)[contents.sample(index)]  # NumPy's own error.
    index = sizes.integer(index)
    at = exceptions.checked_index(index, span.count, lambda: out_of_bounds(index, axis, span.count))
    return calculate("Max", calculate("Min", calculate("Add", span.start, at), size - 1), 0)


def _viewed(array: Any, parts: tuple[Any, ...]) -> tuple[Any, list[Any]]:
    """The view that the integers and slices of a key give, and the key that is left for it."""
    view = array if type(array) is NDArray else array.padded
    own: list[Span | None] = [None] * len(view.view.shape) if view is array else [*array.spans]
    every = _expanded(parts, len(own))
    is_basic = all(
        (like := _like(part)) is None or not (like.ndim or like.dtype == bool) for part in every
    )
    axis, rest = 0, list[Any]()
    for part in every:
        if part is None:
            view, own[axis:axis] = _at(view, axis, None), [None]
            part = _ALL
        elif type(part) is slice:
            view, own[axis], part = _sliced(view, axis, own[axis], _ends(part))
        elif is_basic:
            span = own.pop(axis)
            view = _at(
                view,
                axis,
                _place(part, axis, span, view.view.shape[axis])
                if span
                else contents.only_element(part),
            )
            continue
        rest.append(part)
        axis += _width(part)
    return padded.part(VaryingNDArray, view, tuple(own)), rest


def _is_whole(rest: list[Any]) -> bool:
    return all(type(part) is slice and part == _ALL for part in rest)


def _fit(wanted: Any, given: Any, error: Exception) -> None:
    """Have two sizes be one, or raise `error` where NumPy would."""
    if not dims.same(wanted, given) and not questions.unify(wanted, given, error):
        raise error if not (dims.varies(wanted) or dims.varies(given)) else Unsupported


def _fit_masks(view: Any, rest: list[Any]) -> None:
    axis = 0
    for part in rest:
        if (like := _like(part)) is not None and like.dtype == bool:
            for at in range(like.ndim):
                given = (
                    varying.shape_of(part)[at] if contents.is_array_like(part) else like.shape[at]
                )
                what = f"boolean index did not match indexed array along axis {axis + at}"
                _fit(varying.shape_of(view)[axis + at], given, IndexError(what))
        axis += _width(part)


def _lone_mask(rest: list[Any]) -> int | None:
    """The axis of a key's mask, if the key has nothing else."""
    arrays = [at for at, part in enumerate(rest) if type(part) is not slice or part != _ALL]
    like = _like(rest[arrays[0]]) if len(arrays) == 1 else None
    return arrays[0] if like is not None and like.dtype == bool and like.ndim else None


def _as_mask(part: Any) -> Any:
    return contents.as_array(part) if contents.is_array_like(part) else operands.staged(part)


def _merged(data: jax.Array, axis: int, count: int) -> jax.Array:
    shape = data.shape
    return lax.reshape(
        data, (*shape[:axis], math.prod(shape[axis : axis + count]), *shape[axis + count :])
    )


def _key(shape: tuple[Any, ...], rest: list[Any]) -> tuple[Any, ...]:
    """A key as JAX takes it, whose indices are in range, or else raise."""
    key: list[Any] = []
    for part in rest:
        if (like := _like(part)) is None:
            key.append(part)
        elif like.dtype == bool and like.ndim:
            key += distinct.nonzero(_as_mask(part))
        elif like.dtype.kind not in "iu":
            raise Unsupported
        else:
            indices, size = operands.staged(part), jnp.asarray(shape[len(key)])
            with casting.numpys_rules():
                indices = indices.astype(int)
                beyond = ((indices >= size) | (indices < -size)).any()
                indices = jnp.where(indices < 0, indices + size, indices).astype(np.int32)
            count = sizes.count_of(shape[len(key)])
            failures.fail_if(beyond, out_of_bounds(part, len(key), count))
            key.append(indices)
    return tuple(key)


def _arrays_in(*values: object) -> list[Any]:
    return [x for x in operands.leaves(values) if varying.is_varying(x)]


def _run(work: Callable[[], Any], *given: object) -> Any:
    """Work on symbolic sizes. An index into an empty axis has been checked already."""
    try:
        return varying_calls.checked(
            "a subscript", work, _arrays_in(*given), questions.checked_already
        )
    except Unsupported as error:
        for each in _arrays_in(*given):
            protocol.leave_to_host(each)
        questions.Operation("a subscript").refuse(error.__cause__)


def _is_known(*values: object) -> bool:
    is_known = operands.place_of(values) <= Place.KNOWN
    current().flow.forgone |= {ON_HOST} if is_known else set()
    return is_known


def item(array: Any, parts: tuple[Any, ...]) -> Any:
    """`array[parts]`."""
    view, rest = _viewed(array, parts)
    if _is_whole(rest):
        is_scalar = not rest and not any(part is ... for part in parts)
        if is_scalar:
            return contents.scalar(view)
        has_arrays = NDArray in map(type, parts)  # Even one with no axes copies.
        return protocol.attribute(view, "copy")() if has_arrays else view
    if (found := _of_padded(view, rest)) is not None:
        return found

    def work() -> Any:
        _fit_masks(view, rest)
        data = contents.staged(view)
        if (axis := _lone_mask(rest)) is not None:
            taken = distinct.selection(axis, _as_mask(rest[axis])).take(
                _merged(data, axis, _width(rest[axis]))
            )
        else:
            key = _key(data.shape, rest)
            with casting.numpys_rules():
                taken = data.at[key].get(mode="clip", wrap_negative_indices=False)
        if not taken.ndim:
            return Staged(taken, _is_known(view, rest))
        return contents.holding(taken, _is_known(view, rest))

    result = _run(work, view, rest)
    if all(type(part) is slice for part in rest):  # NumPy's would be a view.
        contents.buffer_of(result).stand_for_view(contents.buffer_of(view))
    return result


def _of_padded(view: Any, rest: list[Any]) -> Any:
    """Rows of a prefix at indices that the host has, for which no other rows go to the device."""
    first, (span, *others) = rest[0], getattr(view, "spans", [None])
    is_plain = span and not any(others) and _is_whole(rest[1:]) and type(first) is NDArray
    if not (
        is_plain
        and first.buffer.dtype.kind == "i"
        and operands.place_of((first, span, view.padded)) <= Place.HOST
    ):
        return None
    indices = contents.on_host(first)
    inside = protocol.truth(contents.derived(_are_inside, indices, span.count))
    exceptions.raise_if(not inside, out_of_bounds(first, 0, span.count))
    return protocol.item(view.padded, contents.adopted(contents.derived(_shifted, indices, *span)))


def _are_inside(indices: np.ndarray, count: int) -> bool:
    return bool(((-count <= indices) & (indices < count)).all())


def _shifted(indices: np.ndarray, start: int, count: int) -> np.ndarray:
    return np.asarray(start + indices.astype(int) % max(count, 1))


def _fitted(
    value: Any, shape: Callable[[], tuple[Any, ...]], dtype: np.dtype[Any], scalar: Any
) -> jax.Array:
    """The value of an assignment in the shape of its place."""
    if varying.is_varying(value) or np.ndim(operands.mapped(contents.sample, value)):
        given = (
            varying.shape_of(value)
            if varying.is_varying(value)
            else np.shape(operands.mapped(contents.sample, value))
        )
        error = ValueError("could not broadcast input array into the shape of its place")
        if any(not dims.same(dim, 1) for dim in given[: max(0, len(given) - len(shape()))]):
            raise Unsupported
        for at in range(-min(len(given), len(shape())), 0):
            own = varying.shape_of(value)[at] if varying.is_varying(value) else given[at]
            if not dims.same(own, 1):
                _fit(shape()[at], own, None if dims.varies(own) else error)  # type: ignore[arg-type]
        with casting.quietly():
            np.empty(1, dtype)[:] = np.ones(
                1, np.asarray(operands.mapped(contents.sample, value)).dtype
            )
        array = operands.staged(value)
    else:
        array = scalar(value).tracer
    return contents.fitted(array, shape(), dtype)


def set_item(
    array: Any,
    parts: tuple[Any, ...],
    value: Any,
    scalar: Callable[[Any], Staged],
    update: Update,
    is_set: bool = True,
) -> None:
    """Write `value` to `array[parts]`. `scalar` readies a number, and `update` does the writing."""
    view, rest = _viewed(array, parts)
    whole: NDArray = view if type(view) is NDArray else view.padded
    if type(value) is VaryingNDArray and is_set and _is_whole(rest) and _is_same(value, view):
        return
    dtype, axis = whole.buffer.dtype, _lone_mask(rest) if is_set else None

    def work() -> Any:
        _fit_masks(view, rest)
        if is_set and _is_whole(rest):
            new = _fitted(value, lambda: varying.shape_of(view), dtype, scalar)
        elif axis is not None:
            mask, width = _as_mask(rest[axis]), _width(rest[axis])

            def shape() -> tuple[Any, ...]:
                own = varying.shape_of(view)
                return *own[:axis], distinct.selection(axis, mask).dim, *own[axis + width :]

            values, data = _fitted(value, shape, dtype, scalar), contents.staged(view)
            new = lax.reshape(
                distinct.selection(axis, mask).put(_merged(data, axis, width), values), data.shape
            )
        else:

            def shape() -> tuple[Any, ...]:
                data = contents.staged(view)
                key = _key(data.shape, rest)
                with casting.numpys_rules():
                    return data.at[key].get(mode="clip", wrap_negative_indices=False).shape

            values, data = _fitted(value, shape, dtype, scalar), contents.staged(view)
            key, (span, *others) = _key(data.shape, rest), getattr(view, "spans", [None])
            like = _like(rest[0]) if span and not any(others) else None
            if like is not None and like.dtype != bool:  # These rows alone are then touched.
                first = key[0] + sizes.position(span.start)
                return update(contents.staged(whole), (first, *key[1:]), values)
            new = update(data, key, values)
        return (
            new
            if type(view) is NDArray
            else varying.replaced(contents.staged(whole), view.spans, new)
        )

    new = _run(work, view, rest, value)
    is_part = whole.view.size < math.prod(whole.buffer.shape)
    contents.write(whole, Staged(new, _is_known(view, rest, value)), (...,) * is_part)


def _is_same(one: VaryingNDArray, other: Any) -> bool:
    """Whether two views are one, as they are after `a[:i] += b`."""
    alike = type(other) is VaryingNDArray and one.padded.buffer is other.padded.buffer
    return alike and contents.name_of(one) == contents.name_of(other)


def row(array: VaryingNDArray, index: Any) -> Any:
    """`array[index]`, for an index that is known to be in range."""
    span, size = array.spans[0], array.room[0]
    at = (
        calculate("Max", calculate("Min", calculate("Add", span.start, index), size - 1), 0)
        if span
        else index
    )
    found = protocol.item(array.padded, at)
    return padded.part(VaryingNDArray, found, array.spans[1:]) if array.spans[1:] else found
