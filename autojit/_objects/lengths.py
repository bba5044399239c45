"""Merge arrays whose lengths differ between paths: one padded array, and a slot for each count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autojit._ir import strided
from autojit._objects import memory, padded, snapshots
from autojit._objects.graphdefs import Const, Graphdef, Node
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.sentinels import VOID
from autojit._values import leaf_types, sizes, varying, weak_types
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number
from autojit._values.stacked import Column
from autojit._values.varying import Span, VaryingArray, VaryingNDArray


class Cut(NamedTuple):
    """An axis that has less room than a path may need, so that its count has to be checked."""

    label: str
    axis: int
    count: Graphdef  # type: ignore[assignment]
    room: int


# The room for an axis: by its label and place, what each path needs, and whether that is a bound.
Room = Callable[[str, int, Sequence[int], bool], int]


class Lengths:
    """The arrays of unlike lengths in one merge. With no `room`, only varying ones are merged.

    NumPy's are merged only `in_loop`. Elsewhere a union keeps them apart, and so keeps their views.
    """

    def __init__(self, room: Room | None = None, in_loop: bool = False) -> None:
        self._room, self._in_loop = room, in_loop
        self.cuts: list[Cut] = []
        self._forms: dict[tuple[object, ...], Graphdef] = {}

    def form(self, merge: Any, values: list[Any], label: str) -> Graphdef | None:
        """The graphdef of these values, if they are arrays of one type but for their lengths."""
        present = [value for value in values if value is not VOID]
        is_numpy = all(type(value) in (NDArray, VaryingNDArray) for value in present)
        if not (is_numpy and self._in_loop or all(map(varying.is_jax, present))) or not present:
            return None
        if not (self._room or any(map(varying.is_varying, present))):
            return None
        if any(side.stacked or not side.chooses for side in merge.sides):
            return None
        spans = (span for x in filter(varying.is_varying, present) for span in x.spans if span)
        if any(type(end) is Column for span in spans for end in span):  # It is a run's item.
            return None
        given, originals = values, present
        values = _as_windows(values) if is_numpy else values
        present = [value for value in values if value is not VOID]
        has_varying = any(map(varying.is_varying, present))
        arrays = [x if x is VOID else _array(x) for x in values]
        if not all(is_array(x) or type(x) is NDArray for x in arrays if x is not VOID):
            return None
        shapes = {_room(value) for value in present}
        if len({*map(len, shapes)}) > 1 or (len(shapes) == 1 and not has_varying):
            return None
        if (key := tuple(map(id, given))) not in self._forms:
            if (node := self._node(merge, values, arrays, label)) is None:
                return None
            if is_numpy:
                node.made = lambda new: current().objects.families.add(new, originals)
                node = merge.with_origin(node, given, label)
            self._forms[key] = node
        return self._forms[key]

    def _node(self, merge: Any, values: list[Any], arrays: list[Any], label: str) -> Node | None:
        present = [value for value in values if value is not VOID]
        is_numpy, rank = type(_array(present[0])) is NDArray, len(_room(present[0]))
        own = [array for array in arrays if array is not VOID]
        is_view = is_numpy and len({(id(x.buffer), x.view) for x in own}) == 1
        is_view = is_view and all(map(_predates, merge.sides, arrays))
        if is_numpy and not is_view:
            is_chosen = merge.site is not None and any(map(merge.has_identity, merge.sides, values))
            if is_chosen or not all(map(is_dense, present)):
                return None
        data = arrays if not is_numpy else [*map(_contents, merge.sides, arrays)]
        if not all(x is VOID or leaf_types.is_leaf(x) for x in data):  # A raise has saved it.
            return None
        types = [leaf_types.type_of(x) for x in data if x is not VOID]
        if not is_view and not leaf_types.common([_with_shape(each, [1] * rank) for each in types]):
            return None
        weak_types.note_merged([each.aval for each in types if each.python is None])
        children, room, axes = list[tuple[Graphdef, Graphdef]](), list[int](), list[bool]()
        for axis in range(rank):
            spans = [x if x is VOID else _span(x, axis) for x in values]
            needs = [_need(x, axis) for x in present]
            is_varying = any(varying.is_varying(x) and x.spans[axis] for x in present)
            axes.append(is_varying or len({*needs}) > 1)
            room.append(max(needs))
            if axes[-1]:
                parts = [
                    self._count(merge, [s if s is VOID else s[at] for s in spans], label)
                    for at in (0, 1)
                ]
                children += zip(map(Const, (f"start{axis}", f"count{axis}")), parts, strict=True)
                is_bound = not any(
                    type(s.count) is Number or sizes.bounds(s.count)[1] == np.inf
                    for s in spans
                    if s is not VOID
                )
                room[-1] = max(
                    1,
                    self._room(label, axis, needs, is_bound)
                    if self._room and not is_view
                    else room[-1],
                )
                self.cuts += [Cut(label, axis, parts[1], room[-1])] * (room[-1] < max(needs))
        if is_view:
            alike = all(x.writeable == own[0].writeable and not x.indices for x in own)
            array = merge.form([own[0] if alike and x is not VOID else x for x in arrays], label)
        else:
            common: Any = leaf_types.common([_with_shape(each, room) for each in types])
            array = merge.slot(data, label, common, False)
            array = _ndarray(merge, arrays, array, common) if is_numpy else array
        meta = VaryingNDArray if is_numpy else VaryingArray, tuple(axes)
        merge.shape.append((label, meta))
        return Node(padded.ADAPTER, meta, [(Const("padded"), array), *children])

    def _count(self, merge: Any, counts: list[Any], label: str) -> Graphdef:
        """The graphdef of a start or a count. Arrays that have one length go on having one."""
        key = "count", *(x if x is VOID else sizes.key(x) for x in counts)
        if key not in self._forms:
            self._forms[key] = merge.form(counts, f"the size of {label}")
        return self._forms[key]


def _as_windows(values: list[Any]) -> list[Any]:
    """NumPy arrays, in which a smaller slice of the largest, as `y[1:]`, is that one with spans."""
    whole = max((_array(x) for x in values if x is not VOID), key=lambda x: x.view.size)

    def window(value: Any) -> Any:
        is_part = type(value) is NDArray and value.view.shape != whole.view.shape
        if not (is_part and value.buffer is whole.buffer and value.writeable == whole.writeable):
            return value
        if (corner := strided.corner_in(whole.view, value.view)) is None:
            return value
        axes = zip(corner, value.view.shape, whole.view.shape, strict=True)
        return VaryingNDArray(whole, tuple(Span(at, n) if n < of else None for at, n, of in axes))

    return [*map(window, values)]


def _array(value: Any) -> Any:
    return value.padded if varying.is_varying(value) else value


def _room(value: Any) -> tuple[int, ...]:
    return value.room if varying.is_varying(value) else varying.shape_of(value)


def _span(value: Any, axis: int) -> Span:
    return varying.is_varying(value) and value.spans[axis] or Span(0, _room(value)[axis])


def _need(value: Any, axis: int) -> int:
    """How much of a padded axis a path may have filled."""
    count, room = _span(value, axis).count, _room(value)[axis]
    most = sizes.bounds(count)[1]
    return room if most == np.inf else min(most, room) if type(count) is Number else most


def is_dense(value: Any) -> bool:
    """Whether a NumPy array is the front of a buffer of its own shape."""
    array = _array(value)
    starts = (
        [span.start for span in getattr(value, "spans", ()) if span]
        if varying.is_varying(value)
        else []
    )
    is_front = all(type(start) is int and not start for start in starts)
    return is_front and array.view == strided.whole(array.buffer.shape) and not array.buffer.locked


def _predates(side: snapshots.Side, array: Any) -> bool:
    return array is VOID or side.predates(array.buffer)


def _contents(side: snapshots.Side, array: Any) -> Any:
    return array if array is VOID else snapshots.settled(side.items(array.buffer, memory.BUFFER)[0])


def _with_shape(leaf_type: leaf_types.Type, shape: Sequence[int]) -> leaf_types.Type:
    return leaf_type._replace(aval=leaf_type.aval.update(shape=tuple(shape)))


def _ndarray(merge: Any, arrays: list[Any], contents: Graphdef, own: leaf_types.Type) -> Node:
    """The graphdef of a new NumPy array with these contents, which is a copy of one of `arrays`."""
    buffer = Node(memory.BUFFER, (own.aval.shape, own.aval.dtype, ""), [(Const(0), contents)])
    merge.note_copy(buffer, [x if x is VOID else x.buffer for x in arrays])
    return Node(
        memory.ARRAY, (strided.whole(own.aval.shape), True, True), [(Const("buffer"), buffer)]
    )
