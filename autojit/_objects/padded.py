"""Arrays of varying size among the objects: their adapter, their padding and their trimming."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autojit._ir import scopes
from autojit._ir.padding import interpreter
from autojit._ir.padding.layouts import NoRule
from autojit._objects import adapters
from autojit._objects.adapters import Items
from autojit._report.errors import refusal
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import active, current
from autojit._values import questions
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.unions import Union
from autojit._values.varying import Span, Spans, VaryingArray, VaryingNDArray

INPUT = "that is padded"  # why the copy of a caller's NumPy array takes no write
Meta = tuple[type, tuple[bool, ...]]  # the stand-in's class, and which axes vary


class _Adapter(adapters.Adapter):
    def items(self, node: Any) -> Items:
        spans = [(axis, span) for axis, span in enumerate(node.spans) if span]
        parts = {f"{k}{axis}": v for axis, span in spans for k, v in span._asdict().items()}
        return {"padded": node.padded, **parts}

    def meta(self, node: Any) -> Meta:
        return type(node), tuple(span is not None for span in node.spans)

    def variant(self, node: Any) -> object:
        is_numpy = type(node) is VaryingNDArray
        return (
            (self.meta(node), adapters.ADAPTERS[NDArray].variant(node.padded)) if is_numpy else None
        )

    def label(self, base: str, key: object) -> str:
        return base if key == "padded" else f"the size of {base}"

    def create(self, meta: Meta, items: Items) -> Any:
        padded, cls = items["padded"], meta[0]
        spans = tuple(
            Span(items[f"start{axis}"], items[f"count{axis}"]) if varies else None
            for axis, varies in enumerate(meta[1])
        )
        if not active():
            return trimmed(padded, spans)
        if type(padded) is Union:
            options = {
                tag: self.create(meta, items | {"padded": x}) for tag, x in padded.options.items()
            }
            return Union(padded.tag, options, padded.label)
        return part(cls, padded, spans)


class _Compacting(_Adapter):
    """For a NumPy array that leaves as the only view of its memory, and so with no gaps."""

    def create(self, meta: Meta, items: Items) -> Any:
        made = super().create(meta, items)
        return np.ascontiguousarray(made) if type(made) is np.ndarray else made


COMPACTING = _Compacting()
ADAPTER = adapters.ADAPTERS[VaryingArray] = adapters.ADAPTERS[VaryingNDArray] = _Adapter()


def _fixed(count: object) -> object:
    return count.expr.value if type(count) is Host and count.expr.pinned else count


def part(cls: type, padded: Any, spans: Spans) -> Any:
    """The stand-in for these spans of an array. It is an ordinary one if they are all constants."""
    kept = list(spans)
    for axis, span in enumerate(spans):
        start, count = map(_fixed, span or (None, None))
        if (
            type(start) is int
            and type(count) is int
            and (is_array(padded) or type(padded) is NDArray)
        ):
            padded, kept[axis] = _sliced(padded, axis, start, count), None
    return cls(padded, tuple(kept)) if any(kept) else padded


def _sliced(array: Any, axis: int, start: int, count: int) -> Any:
    if is_array(array):
        is_whole = not start and count == array.shape[axis]
        return array if is_whole else lax.slice_in_dim(array, start, start + count, 1, axis)
    view = array.view
    if not start and count == view.shape[axis]:
        return array
    shape = (*view.shape[:axis], count, *view.shape[axis + 1 :])
    strides = tuple(stride * (size > 1) for stride, size in zip(view.strides, shape, strict=True))
    offset = view.offset + start * view.strides[axis] * bool(count)
    return array.seen_as(view._replace(shape=shape, strides=strides, offset=offset))


def _as_slice(span: Span | None) -> slice:
    if span is None:
        return slice(None)
    if type(span.start) is int and type(span.count) is int:
        return slice(span.start, span.start + span.count)
    what = "The call gives an array of a size that depends on an array."
    raise refusal("host-result", what, None)


def trimmed(padded: Any, spans: Spans) -> Any:
    """The real array that leaves a call."""
    key = tuple(map(_as_slice, spans))
    if type(padded) is jax.ShapeDtypeStruct:
        return padded.update(shape=np.broadcast_to(0, padded.shape)[key].shape)
    if not is_array(padded) or is_tracer(padded) or not _is_plain(padded):
        return padded[key]
    # JAX would compile a program for each length.
    return jax.device_put(np.asarray(padded)[key], padded.sharding if padded.committed else None)


def _is_plain(array: jax.Array) -> bool:
    """Whether an array is in the host's memory, and NumPy has its type."""
    first, *others = array.devices()
    is_ordinary = isinstance(array.dtype, np.dtype) and not array.weak_type
    return is_ordinary and not others and first.platform == "cpu"


def grown(array: Any, room: Sequence[int]) -> Any:
    """A real array, padded with zeros."""
    if is_array(array) and not _is_plain(array):
        return lax.pad(
            array,
            array.dtype.type(0),
            [(0, n - k, 0) for k, n in zip(array.shape, room, strict=True)],
        )
    padded = np.zeros(room, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def jaxpr(closed: Any) -> Any:
    """The jaxpr of a region or of the call, with every symbolic size in it padded."""
    trace = current()
    if trace.sizes.scope is None:
        return closed
    try:
        with jax.numpy_dtype_promotion("standard"):
            return interpreter.padded(closed)
    except NoRule as error:
        names = sorted(scopes.names(error.eqn) if error.eqn else (), key=len)
        marks = [
            int(name.removeprefix(questions.SCOPE))
            for name in names
            if name.startswith(questions.SCOPE)
        ]
        place, name = trace.sizes.operations[max(marks)] if marks else (None, "")
        what = f"`{name}` cannot take" if name else "An array has"
        trace.refuse("varying-size", f"{what} a size that varies here: {error}.", place)
