"""NumPy's memory among the objects: the adapters of its stand-ins, and the caller's arrays.

Each of the caller's arrays has a buffer of its own. Those that overlap and are written have
instead the buffer of the array that owns their memory.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._ir import strided
from autojit._ir.strided import Move, View
from autojit._objects import adapters, shadows
from autojit._objects.adapters import Items
from autojit._objects.shadows import Record
from autojit._report.errors import refusal
from autojit._trace import templates
from autojit._trace.arrays import is_tracer
from autojit._trace.context import active, current
from autojit._trace.exprs import Expr, fields
from autojit._trace.notes import WHOLE_HISTORIES
from autojit._values import host, ndarrays, protocol, sizes, varying
from autojit._values.host import Host
from autojit._values.ndarrays import Buffer, NDArray, Staged
from autojit._values.unions import Union

_PATCHES = 64  # of one buffer that are written back one by one


class _BufferAdapter(adapters.Mutable):
    def items(self, node: Buffer | np.ndarray) -> Items:
        return {0: node.shared()} if type(node) is Buffer else {}

    def meta(self, node: Buffer) -> Any:
        return node.shape, node.dtype, node.locked

    def blank(self, meta: Any) -> Buffer:
        return Buffer(*meta)

    def fill(self, node: Buffer, items: Items) -> None:
        node.value = items[0]

    def label(self, base: str, key: object) -> str:
        return base


class _ArrayAdapter(adapters.Adapter):
    def items(self, node: NDArray) -> Items:
        return {"buffer": node.buffer, **dict(enumerate(node.indices))}

    def meta(self, node: NDArray) -> Any:
        return node.view, node.writeable, node.is_owner

    def variant(self, node: NDArray) -> object:
        return self.meta(node), BUFFER.meta(node.buffer)

    def label(self, base: str, key: object) -> str:
        return base

    def create(self, meta: Any, items: Items) -> Any:
        buffer, *indices = items.values()
        if not active():
            return _real(buffer, indices, *meta)
        if type(buffer) is Union:
            options = buffer.options.items()
            each = {tag: self.create(meta, items | {"buffer": part}) for tag, part in options}
            return Union(buffer.tag, each, buffer.label)
        if meta[2] and buffer.owner is not None:
            return buffer.owner
        return NDArray(buffer, meta[0], tuple(indices), *meta[1:])


BUFFER, ARRAY = _BufferAdapter(), _ArrayAdapter()
adapters.ADAPTERS.update({Buffer: BUFFER, NDArray: ARRAY})


def with_one_move(values: Sequence[Any]) -> list[NDArray] | None:
    """Rows of one buffer, such as `a[0]` and `a[i + 1]`, as views that differ only in an index.

    None if they are already, or if they are anything else.
    """
    if {*map(type, values)} != {NDArray} or any(x.is_owner or x.indices[1:] for x in values):
        return None
    views, first = {x.view for x in values}, values[0]
    strides = {move.stride for view in views for move in view.moves}
    if len(views) == 1 or len(strides) != 1 or (stride := min(strides)) <= 0:
        return None
    kinds = {(x.buffer, x.writeable, *x.view[:2], x.view.offset % stride) for x in values}
    if len(kinds) > 1 or not all(type(at) is Host for x in values for at in x.indices):
        return None
    count = max(x.offset // stride + math.prod(move.count for move in x.moves) for x in views)
    view = first.view._replace(offset=first.view.offset % stride, moves=(Move(stride, count),))
    rows = (sizes.calculate("Add", *x.indices or [0], x.view.offset // stride) for x in values)
    return [NDArray(first.buffer, view, (row,), first.writeable) for row in rows]


def _real(
    buffer: Any, indices: Sequence[Any], view: View, writeable: bool, is_owner: bool
) -> object:
    """The array that leaves a call, from the caller's own array or from a buffer of the call's."""
    is_callers = type(buffer) is not Buffer
    data = buffer if is_callers else buffer.value
    if type(data) is jax.ShapeDtypeStruct or jax.ShapeDtypeStruct in map(type, indices):
        return jax.ShapeDtypeStruct(view.shape, jax.dtypes.canonicalize_dtype(data.dtype))
    if is_callers and is_owner:
        return buffer
    data = strided.memory_of(data) if is_callers else data
    if any(map(is_tracer, (data, *indices))):  # An outer transformation has only its own arrays.
        return strided.read(jnp.asarray(data), view, indices)
    if not is_callers:
        if buffer.owner is None:
            is_alias = buffer.locked and data.base is not None and data.flags.writeable
            buffer.owner = data if is_alias else np.array(data, order="C")
        data = buffer.owner
    array = data if is_owner and view == strided.whole(data.shape) else None
    array = strided.over(data, view, *indices) if array is None else array
    if not writeable:
        array.flags.writeable = False
    return array


def _guard_layout(path: Expr) -> None:
    array = path.value
    template = "type({0}) is {1} and {0}.shape == {2} and {0}.dtype == {3} and {0}.strides == {4}"
    current().guard(template, path, np.ndarray, array.shape, array.dtype, array.strides)


def shadow(path: Expr) -> NDArray:
    """The stand-in for a numeric array of the caller's, with the guards that keep it right."""
    trace, array = current(), path.value
    if (known := trace.objects.shadows.get(id(array))) is not None:
        first = trace.objects.records[id(known)].path
        # A random sample shares its arrays in a new way at each call, which only a write can tell.
        if not (path.fresh or first.fresh) or path.key in trace.notes.overlapping:
            trace.guard(templates.SAME, path, first)
            return known.owner if type(known) is Buffer else known  # type: ignore[no-any-return]
    _guard_layout(path)
    if path.key in trace.notes.overlapping and (found := _in_base(path)) is not None:
        return found
    ordered = path
    if (memory := strided.memory_of(array)) is not array:
        ordered = Expr("{1}({0})", (path, strided.memory_of), memory)
    made = ndarrays.owning(Host(ordered), array)
    made.writeable = array.flags.writeable
    record = Record(path, BUFFER, initial=BUFFER.items(made.buffer), counted=True, private=True)
    _register(record, made.buffer)
    return made


def _register(record: Record, made: object) -> None:
    shadows.register(record, made)
    for snapshot in current().scope.snapshots:
        snapshot.keep(made, record.kind, record.path.label, record.initial)


def _start(array: np.ndarray) -> int:
    """How many bytes after its base an array starts."""
    return int(array.ctypes.data - array.base.ctypes.data)  # type: ignore[union-attr]


def _in_base(path: Expr) -> NDArray | None:
    """The caller's array as a view of the array that owns its memory, if it is one."""
    array, base = path.value, path.value.base
    if type(base) is not np.ndarray or not (memory := strided.memory_of(base)).flags.c_contiguous:
        return None
    if (view := strided.within(memory, array)) is None:
        return None
    owner = Expr("{0}.base", (path,), base, f"{path.label}.base")
    owner.key, owner.data = f"{path.key}/base", True
    buffer, writeable = shadow(owner).buffer, array.flags.writeable
    template = "{1}({0}) == {2} and {0}.flags.writeable is {3}"
    current().guard(template, path, _start, _start(array), writeable)
    made = NDArray(buffer, view, writeable=writeable)
    _register(Record(path, ARRAY, initial=ARRAY.items(made), counted=True, private=True), made)
    return made


def _are_apart(count: int, *arrays: np.ndarray) -> bool:
    """Whether none of the first `count` arrays shares memory with any other."""
    if len({id(array) for array in arrays if array.base is None}) == len(arrays):
        return True
    pairs = ((a, b) for at, a in enumerate(arrays[:count]) for b in arrays[at + 1 :])
    return not any(itertools.starmap(np.may_share_memory, pairs))


def guard_overlaps(written: Sequence[Record]) -> None:
    """Guard that the written buffers share memory with no other array that the call has read."""
    trace, changed = current(), [record.path for record in written if record.kind is BUFFER]
    if not changed:
        return
    if WHOLE_HISTORIES in trace.flow.forgone:  # A callback may give the array as it was.
        trace.learn(trace.notes.needs, WHOLE_HISTORIES)
    records = [*trace.objects.records.values()]
    taken = {*changed, *(record.path for record in records if record.kind is ARRAY)}
    paths = [*(r.path for r in records if r.kind is BUFFER), *trace.numpy.by_value]
    every = [*changed, *(path for path in paths if path not in taken)]
    for at, one in enumerate(changed):
        for other in (x for x in every[at + 1 :] if np.may_share_memory(one.value, x.value)):
            if not trace.notes.overlapping >= (keys := {one.key, other.key}):
                trace.notes.overlapping |= keys
                trace.restart()
            what = f"`{one.label}` is changed, and shares its memory with `{other.label}`"
            trace.refuse("numpy-in-place", f"{what} in a way that autojit cannot follow.")
    if every[1:]:
        template = f"{{{len(every)}}}({len(changed)}, {fields(len(every))})"
        trace.guard(template, *every, _are_apart)


def memory_map(buffer: object) -> Expr | None:
    """The path of the caller's `np.memmap` whose memory this is, if it is that of one."""
    record = shadows.record_of(buffer)
    given = record.path.args[:1] if record and record.kind is BUFFER else ()
    return next((x for x in given if type(x) is Expr and type(x.value) is np.memmap), None)


def _store(array: np.ndarray, patches: Sequence[tuple[Any, ...]]) -> None:
    if any(map(is_tracer, jax.tree.leaves(patches))):
        what = "The call writes to a NumPy array of its caller's, inside a JAX transformation."
        raise refusal("numpy-in-place", what, None)
    memory = strided.memory_of(array)
    for view, indices, key, values in patches:
        (memory if view is None else strided.over(memory, view, *indices))[key] = values


def write_back(record: Record) -> tuple[Any, object]:
    """A function that updates the caller's array, and what it is to be given besides that array.

    If few elements were written, only those leave the device, and the rest need never enter it.
    """
    value, buffer, patches = record.shadow.shared(), record.shadow, list[ndarrays.Patch]()
    while type(value) is Staged and value.patch and len(patches) < _PATCHES:
        patches.insert(0, value.patch)
        value = value.patch.before
    is_small = 2 * sum(patch.values.tracer.size for patch in patches) < np.prod(buffer.shape)
    if value is record.initial[0] and is_small and record.real.flags.forc:
        views = tuple(patch.view for patch in patches)
        return functools.partial(_store_each, views), [patch[2:] for patch in patches]
    value = buffer.value
    return _store_all, host.compute("{0}.copy()", value) if type(value) is Host else value


def _store_each(views: Sequence[View], array: np.ndarray, parts: Sequence[Any]) -> None:
    _store(array, [(view, *part) for view, part in zip(views, parts, strict=True)])


def _store_all(array: np.ndarray, values: np.ndarray) -> None:
    _store(array, [(None, (), ..., values)])


def real_arrays(built: Sequence[object]) -> list[np.ndarray]:
    """The memory of the buffers among objects that were built outside the trace."""
    return [x.owner for x in built if type(x) is Buffer and x.owner is not None]


@protocol.python_type.of(*varying.NUMPY_KINDS)
def _python_type(value: object) -> type:
    is_mapped = type(value) is NDArray and memory_map(value.buffer) is not None
    return np.memmap if is_mapped else value.__class__
