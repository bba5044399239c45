"""Padding rules for the primitives that only move elements: by shape, by slices or by indices."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autojit._ir import casts, traits
from autojit._ir.padding import dims, layouts, primitives
from autojit._ir.padding.dims import Dim
from autojit._ir.padding.layouts import INDEX, Layout, NoRule, Padded, Sizes, index, resized
from autojit._ir.padding.rules import Eqn, aligned, identity, rebind, rule, shape_of


def _replaced(items: Sequence[Any], at: int, item: object) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])


def _selected(sizes: Sizes, x: Padded, dim: Dim, where: Padded, eqn: Eqn) -> tuple[Padded, Layout]:
    """`x`, and the layout in it of the elements that a `take` or a `put` means."""
    axis, key = eqn.params["axis"], eqn.params["key"]
    own = x.layouts[axis]
    if where.shape:
        own = sizes.common(x.shape[axis], (own, *where.layouts)) or sizes.prefix(x.shape[axis])
        x = sizes.arranged(x, _replaced(x.layouts, axis, own))
        chosen = sizes.arranged(where, [own]).filled(0)
        return x, sizes.layout(dim, len(chosen), (key, own), chosen=chosen)
    x = sizes.compact(x, [axis])
    if key == primitives.PREFIX:
        return x, sizes.layout(dim, x.array.shape[axis])
    return x, sizes.layout(dim, x.array.shape[axis], key, start=index(where.array))


@rule(primitives.take_p.name)
def _take(sizes: Sizes, eqn: Eqn, x: Padded, count: Padded, where: Padded) -> Padded:
    axis, dim = eqn.params["axis"], eqn.params["dim"]
    sizes.define(dim, count.array)
    x, layout = _selected(sizes, x, dim, where, eqn)
    if layout.is_prefix or not dims.varies(dim):
        array = layout.gathered(x.raw, axis, dims.room(dim))
        return Padded(array, shape_of(eqn), _replaced(x.layouts, axis, sizes.prefix(dim))).zeroed()
    return Padded(x.raw, shape_of(eqn), _replaced(x.layouts, axis, layout)).zeroed()


@rule(primitives.put_p.name)
def _put(sizes: Sizes, eqn: Eqn, x: Padded, values: Padded, count: Padded, where: Padded) -> Padded:
    axis = eqn.params["axis"]
    sizes.define(dim := values.shape[axis], count.array)
    x, layout = _selected(sizes, x, dim, where, eqn)
    if not dims.varies(dim):
        values = Padded(
            values.array, values.shape, _replaced(values.layouts, axis, sizes.layout(dim, dim))
        )
    pairs = zip(x.shape, x.layouts, values.layouts, strict=True)
    wanted = [None if at == axis else sizes.common(d, own) for at, (d, *own) in enumerate(pairs)]
    x, values = sizes.arranged(x, wanted), sizes.arranged(values, _replaced(wanted, axis, layout))
    if not eqn.params["keeps"] and (values.is_zeroed or not traits.is_inexact(x.array.dtype)):
        return Padded(values.raw, x.shape, x.layouts).zeroed()
    new = casts.cast(values.array, x.array.dtype, jax.typeof(x.array).weak_type)
    return Padded(lax.select(values.mask([axis]), new, x.array), x.shape, x.layouts)


@rule(primitives.size_p.name)
def _define(sizes: Sizes, eqn: Eqn, count: Padded) -> Padded:
    sizes.define(eqn.params["dim"], count.array)
    return count


@rule("broadcast_in_dim")
def _broadcast(_: Sizes, eqn: Eqn, x: Padded) -> Padded:
    shape = shape_of(eqn)
    own = dict(zip(eqn.params["broadcast_dimensions"], x.layouts, strict=True))
    found = tuple(own.get(at) for at in range(len(shape)))
    pairs = zip(shape, found, strict=True)
    lengths = tuple(each.length if each else 1 if dims.varies(d) else d for d, each in pairs)
    return Padded(rebind(eqn, x.array, shape=lengths), shape, found, x.is_zeroed)


@rule("transpose")
def _transpose(_: Sizes, eqn: Eqn, x: Padded) -> Padded:
    found = tuple(x.layouts[at] for at in eqn.params["permutation"])
    return Padded(rebind(eqn, x.array), shape_of(eqn), found, x.is_zeroed)


@rule("squeeze")
def _squeeze(_: Sizes, eqn: Eqn, x: Padded) -> Padded:
    found = tuple(each for at, each in enumerate(x.layouts) if at not in eqn.params["dimensions"])
    return Padded(rebind(eqn, x.array), shape_of(eqn), found, x.is_zeroed)


def _groups(shape: Sequence[Dim]) -> list[Dim]:
    """A shape in which each run of static axes is one, and lies between those that vary."""
    found: list[Dim] = [1]
    for dim in shape:
        found[-1:] = [found[-1], dim, 1] if dims.varies(dim) else [found[-1] * dim]
    return found


def _is_one_prefix(shape: Sequence[Dim]) -> bool:
    """Whether the elements of a compact array are the first in its memory."""
    groups = _groups(shape)
    return len(groups) == 1 or (len(groups) == 3 and groups[0] == 1)


def reshaped(sizes: Sizes, x: Padded, shape: Sequence[Dim]) -> Padded:
    """`x` in another shape."""
    if _groups(x.shape) == _groups(shape):
        axes = zip(x.array.shape, x.layouts, x.shape, strict=True)
        kept = ((length, layout) for length, layout, dim in axes if dims.varies(dim))
        lengths, found = zip(
            *(next(kept) if dims.varies(d) else (d, None) for d in shape), strict=True
        )
        return Padded(lax.reshape(x.array, lengths), tuple(shape), found, x.is_zeroed)
    array, room = sizes.compact(x).array, dims.rooms(shape)
    flat = lax.reshape(array, [array.size])
    if _is_one_prefix(x.shape) and _is_one_prefix(shape) or not flat.size:
        return sizes.fresh(lax.reshape(resized(flat, [math.prod(room)]), room), shape)
    rank: Any = lax.full(room, 0, INDEX)  # of each element, among the true ones
    for at, dim in enumerate(shape):
        rank = rank * sizes.value(dim) + lax.broadcasted_iota(INDEX, room, at)
    place, pitch = lax.full_like(rank, 0), 1
    for dim, length in reversed([*zip(x.shape, array.shape, strict=True)]):
        true = lax.max(sizes.value(dim), index(1))
        place += lax.rem(rank, true) * pitch
        rank, pitch = lax.div(rank, true), pitch * length
    return sizes.fresh(lax.reshape(layouts.rows(flat, place.ravel(), 0), room), shape)


@rule("reshape")
def _reshape(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    if order := eqn.params["dimensions"]:
        shape, own = (tuple(each[at] for at in order) for each in (x.shape, x.layouts))
        x = Padded(lax.transpose(x.array, order), shape, own)
    return reshaped(sizes, x, shape_of(eqn))


@rule("random_bits", "random_split")
def _random(sizes: Sizes, eqn: Eqn, keys: Padded) -> Any:
    """Random bits follow the flat index, so it is the flat draw that is padded."""
    shape, drawn = shape_of(eqn), eqn.params["shape"]
    if not any(map(dims.varies, drawn)):
        layout = *keys.layouts, *[None] * len(drawn)
        return jax.tree.map(lambda bits: Padded(bits, shape, layout), rebind(eqn, keys.array))
    if not (jax.config.jax_threefry_partitionable and keys.array.dtype.name == "key<fry>"):
        raise NoRule("with this kind of key, every number depends on how many are drawn")
    total, keys = math.prod(drawn), sizes.compact(keys)
    return jax.tree.map(
        lambda flat: reshaped(sizes, sizes.fresh(flat, (*keys.shape, total)), shape),
        rebind(eqn, keys.array, shape=(dims.room(total),)),
    )


@rule("rev")
def _reverse(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    found = list(x.layouts)
    for axis in eqn.params["dimensions"]:
        if (old := found[axis]) and old.chosen is not None:
            where = {"chosen": lax.rev(old.chosen, [0])}
        elif old:
            where = {"start": index(old.length) - old.count - (0 if old.is_prefix else old.start)}
        found[axis] = old and sizes.layout(x.shape[axis], old.length, ("reversed", old), **where)
    return Padded(rebind(eqn, x.array), x.shape, tuple(found), x.is_zeroed)


def _sliced(sizes: Sizes, x: Padded, axis: int, start: Any, dim: Dim, step: int = 1) -> Padded:
    """`dim` elements along one axis. `start` is a size, or an array."""
    is_fixed = not (dims.varies(start) or isinstance(start, jax.Array))
    if is_fixed and not start and step == 1 and dims.same(dim, x.shape[axis]):
        return x
    x, room = sizes.compact(x, [axis]), dims.room(dim)
    reach = max((room - 1) * step + 1, 0)
    if is_fixed:
        array = layouts.with_length(x.array, axis, max(start + reach, x.array.shape[axis]))
        array = lax.slice_in_dim(array, start, start + reach, step, axis)
    else:
        spare = reach * dims.varies(dim)  # so that XLA does not move the start back
        array = layouts.with_length(x.array, axis, max(reach, x.array.shape[axis] + spare))
        start = sizes.value(start) if dims.varies(start) else start
        array = lax.dynamic_slice_in_dim(array, start, reach, axis, allow_negative_indices=False)
        array = array if step == 1 else lax.slice_in_dim(array, 0, None, step, axis)
    shape, own = _replaced(x.shape, axis, dim), _replaced(x.layouts, axis, sizes.prefix(dim))
    return Padded(array, shape, own)


def _window(
    sizes: Sizes, x: Padded, starts: Sequence[Any], shape: Sequence[Dim], steps: Any
) -> Padded:
    x = Padded(x.raw, x.shape, x.layouts)
    for axis, (start, dim) in enumerate(zip(starts, shape, strict=True)):
        x = _sliced(sizes, x, axis, start, dim, steps[axis] if steps else 1)
    return x.zeroed()


@rule("slice")
def _slice(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    return _window(sizes, x, eqn.params["start_indices"], shape_of(eqn), eqn.params["strides"])


def _clamped(
    sizes: Sizes, starts: Sequence[Padded], outer: Sequence[Dim], inner: Sequence[Dim]
) -> list[Any]:
    """The starts of a window, moved back as XLA would move them in the true array."""
    lasts = [whole - part for whole, part in zip(outer, inner, strict=True)]
    return [
        lax.max(lax.min(index(start.array), sizes.value(last)), index(0)) if str(last) != "0" else 0
        for start, last in zip(starts, lasts, strict=True)
    ]


@rule("dynamic_slice")
def _dynamic_slice(sizes: Sizes, eqn: Eqn, x: Padded, *starts: Padded) -> Padded:
    return _window(sizes, x, _clamped(sizes, starts, x.shape, shape_of(eqn)), shape_of(eqn), None)


@rule("dynamic_update_slice")
def _update_slice(sizes: Sizes, eqn: Eqn, x: Padded, part: Padded, *starts: Padded) -> Padded:
    corner = [*map(index, _clamped(sizes, starts, x.shape, part.shape))]
    x, part = sizes.compact(x), sizes.compact(part)
    triples = zip(x.array.shape, part.array.shape, part.shape, strict=True)
    array = resized(x.raw, [max(n + k * dims.varies(dim), k) for n, k, dim in triples])
    new, options = part.array, {"allow_negative_indices": False}
    if (mask := part.mask()) is not None:
        new = lax.select(mask, new, lax.dynamic_slice(array, corner, new.shape, **options))
    return sizes.fresh(lax.dynamic_update_slice(array, new, corner, **options), x.shape)


def _joined(sizes: Sizes, parts: Sequence[Padded], axis: int, shape: Sequence[Dim]) -> Padded:
    parts = [sizes.compact(x, [axis]) for x in parts]
    wanted = [
        None if at == axis else sizes.common(dim, (x.layouts[at] for x in parts))
        for at, dim in enumerate(shape)
    ]
    arrays = [sizes.arranged(x, wanted).array for x in parts]
    room, own = dims.room(shape[axis]), _replaced(wanted, axis, sizes.prefix(shape[axis]))
    starts = [*itertools.accumulate((x.shape[axis] for x in parts), initial=0)][:-1]
    fixed = next((at for at, start in enumerate(starts) if dims.varies(start)), len(starts))
    array = lax.concatenate(arrays[:fixed], axis)
    later = [*zip(starts, arrays, strict=True)][fixed:]
    ends = [dims.room(start) + x.shape[axis] for start, x in later]
    array = layouts.with_length(array, axis, max([room, *ends]))
    for start, part in later:  # Each is written over the padding of the one before.
        array = lax.dynamic_update_slice_in_dim(
            array, part, sizes.value(start), axis, allow_negative_indices=False
        )
    return Padded(layouts.with_length(array, axis, room), tuple(shape), own).zeroed()


@rule("concatenate")
def _concatenate(sizes: Sizes, eqn: Eqn, *parts: Padded) -> Padded:
    return _joined(sizes, parts, eqn.params["dimension"], shape_of(eqn))


@rule("stack")
def _stack(sizes: Sizes, eqn: Eqn, *parts: Padded) -> Padded:
    parts_, axis = aligned(sizes, parts[0].shape, parts), eqn.params["axis"]
    own = (*parts_[0].layouts[:axis], None, *parts_[0].layouts[axis:])
    return Padded(rebind(eqn, *(x.array for x in parts_)), shape_of(eqn), own)


@rule("unstack")
def _unstack(_: Sizes, eqn: Eqn, x: Padded) -> list[Padded]:
    own = tuple(each for at, each in enumerate(x.layouts) if at != eqn.params["axis"])
    return [Padded(array, shape_of(eqn), own) for array in rebind(eqn, x.array)]


@rule("split")
def _split(sizes: Sizes, eqn: Eqn, x: Padded) -> list[Padded]:
    axis, lengths = eqn.params["axis"], eqn.params["sizes"]
    pairs = zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    return [_sliced(sizes, x, axis, start, dim).zeroed() for start, dim in pairs]


@rule("tile")
def _tile(sizes: Sizes, eqn: Eqn, x: Padded) -> Padded:
    array = sizes.compact(x).array
    for axis, (dim, whole) in enumerate(zip(x.shape, shape_of(eqn), strict=True)):
        if not dims.same(dim, whole):
            places = lax.rem(lax.iota(INDEX, dims.room(whole)), lax.max(sizes.value(dim), index(1)))
            array = layouts.rows(array, places, axis)
    return sizes.fresh(array, shape_of(eqn))


@rule("pad")
def _pad(sizes: Sizes, eqn: Eqn, x: Padded, value: Padded) -> Padded:
    shape, config = shape_of(eqn), eqn.params["padding_config"]
    changed = [at for at, each in enumerate(config) if any(str(n) != "0" for n in each)]
    x = sizes.solid(sizes.compact(x, changed))
    array, own = x.array, list(x.layouts)
    for axis in changed:
        low, _, gaps = config[axis]
        if dims.varies(gaps):
            raise NoRule("its gaps depend on the size")
        shifted = lax.iota(INDEX, dims.room(shape[axis])) - sizes.value(low)
        places = lax.div(shifted, index(gaps + 1))
        hits = (shifted >= 0) & (lax.rem(shifted, index(gaps + 1)) == 0)
        hits &= places < sizes.value(x.shape[axis])
        array = layouts.rows(layouts.with_length(array, axis, array.shape[axis] or 1), places, axis)
        blank = lax.broadcast(
            casts.conform(value.array, casts.with_shape(jax.typeof(array), ())), array.shape
        )
        array = lax.select(layouts.along(hits, array.shape, axis), array, blank)
        own[axis] = sizes.prefix(shape[axis])
    return Padded(array, shape, tuple(own)).zeroed()


def _starts(sizes: Sizes, indices: Padded, lasts: Sequence[Dim], clips: bool) -> Any:
    """The indices of a gather or a scatter. Those out of the true range are moved in, or are -1."""
    array = indices.array
    if array.dtype.itemsize > 4 or array.dtype == "uint32":
        low, high = (
            casts.cast(n, array.dtype, False) for n in (-(array.dtype.kind == "i"), 2**31 - 1)
        )
        array = lax.clamp(low, array, high)
    array = index(array)
    if not lasts:
        return array
    last = lax.concatenate([lax.broadcast(sizes.value(d), [1]) for d in lasts], 0)
    last = layouts.along(last, array.shape, array.ndim - 1)
    inside = lax.max(lax.min(array, last), index(0))
    tests = [] if clips else [(array >= 0) & (array <= last)]
    tests += [] if (mask := indices.mask()) is None else [mask]
    if not tests:
        return inside
    return lax.select(functools.reduce(lax.bitwise_and, tests), inside, lax.full_like(array, -1))


def _with_spare(array: Any, window: Sequence[Dim], indexed: Sequence[int]) -> Any:
    """An operand in which a padded window fits wherever its true part does."""
    pairs = enumerate(zip(array.shape, window, strict=True))
    lengths = [
        max(n + dims.room(d) * (dims.varies(d) and at in indexed), dims.room(d))
        for at, (n, d) in pairs
    ]
    return resized(array, lengths)


@rule("device_put")
def _device_put(sizes: Sizes, eqn: Eqn, *args: Padded) -> Sequence[Padded]:
    if any(device is not None for device in eqn.params["devices"]):
        raise NoRule("it is moved to another device")
    return args


@jax.custom_jvp
def _moving_only(array: jax.Array, where: jax.Array) -> jax.Array:
    """`array`, with no derivative outside `where`. Unlike `stop_gradient`, it can be transposed."""
    return array


_moving_only.defjvps(lambda tangent, _, __, where: jnp.where(where, tangent, 0), None)


@rule("gather")
def _gather(sizes: Sizes, eqn: Eqn, x: Padded, indices: Padded) -> Padded:
    indexed, window = eqn.params["dimension_numbers"].start_index_map, eqn.params["slice_sizes"]
    fills = eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    lasts = [x.shape[at] - window[at] for at in indexed]
    indices, mode = sizes.compact(indices), eqn.params["mode"]
    starts = _starts(sizes, indices, lasts, not fills)
    array = _with_spare(sizes.compact(x).raw, window, indexed)
    options = {"indices_are_sorted": False, "unique_indices": False}
    if not any(map(dims.varies, lasts)):
        starts = indices.array
    result = rebind(eqn, array, starts, slice_sizes=dims.rooms(window), **options)
    is_lax = mode == lax.GatherScatterMode.PROMISE_IN_BOUNDS and traits.is_inexact(result.dtype)
    if is_lax and any(map(dims.varies, lasts)):  # An index that it clamps gets no gradient.
        offsets = eqn.params["dimension_numbers"].offset_dims
        inside = (starts == indices.array.astype(INDEX)).all(-1)
        inside = lax.broadcast_in_dim(
            inside, result.shape, [at for at in range(result.ndim) if at not in offsets]
        )
        result = _moving_only(result, inside)
    return sizes.fresh(result, shape_of(eqn))


@rule("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _scatter(sizes: Sizes, eqn: Eqn, x: Padded, indices: Padded, updates: Padded) -> Padded:
    numbers, name = eqn.params["dimension_numbers"], eqn.primitive.name
    x, indices, updates = map(sizes.compact, (x, indices, updates))
    single = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    own = iter(numbers.update_window_dims)
    axes = [None if at in single else next(own) for at in range(len(x.shape))]  # of the updates
    window = [1 if at is None else updates.shape[at] for at in axes]
    indexed = numbers.scatter_dims_to_operand_dims
    lasts = [x.shape[at] - window[at] for at in indexed]
    starts = _starts(sizes, indices, lasts, eqn.params["mode"] == lax.GatherScatterMode.CLIP)
    array, values = _with_spare(x.raw, window, indexed), updates.array
    options: dict[str, Any] = {
        "mode": lax.GatherScatterMode.FILL_OR_DROP,
        "indices_are_sorted": False,
    }
    pairs = zip(axes, window, x.shape, strict=True)
    partial: list[Any] = [
        at for at, dim, whole in pairs if dims.varies(dim) and not dims.same(dim, whole)
    ]
    if partial and name != "scatter":
        neutral = {"scatter-mul": "prod", "scatter-min": "min", "scatter-max": "max"}.get(
            name, "sum"
        )
        values = updates.filled(identity(neutral, values.dtype), partial)
    elif partial:
        if math.prod(starts.shape[:-1]) > 1 or eqn.params["update_jaxpr"] is not None:
            raise NoRule("the windows that it writes may overlap")
        hits = lax.scatter(
            lax.full(array.shape, False), starts, updates.mask(partial), numbers, **options
        )
        return sizes.fresh(
            lax.select(hits, rebind(eqn, array, starts, values, **options), array), x.shape
        )
    return sizes.fresh(rebind(eqn, array, starts, values, **options), x.shape)
