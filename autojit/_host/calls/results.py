"""The type of a host call's outcome, by which it crosses from the host into the program."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

import jax
import numpy as np

from autojit._context import tapes
from autojit._context.tapes import Outcome
from autojit._ir import casts, wide
from autojit._objects import adapter_lookup, adapters, constants, snapshots
from autojit._report.errors import refusal
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.notes import Notes
from autojit._values import buckets, device, host, ndarrays
from autojit._values.foreign import Held, Kept
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number
from autojit._values.varying import Span, VaryingNDArray

RESULT_TYPES = 16  # of one call
_LONGEST = 64  # items of a list or a tuple that is taken apart. A longer one stays on the host.
_ROOM = 16  # the least for an axis whose length varies
_HANDLE = (), np.dtype(np.int32)


@dataclasses.dataclass(frozen=True)
class Fixed:
    """One value, such as None."""

    cls: type
    value: Any


@dataclasses.dataclass(frozen=True)
class Scalar:
    """Any Python number of one class."""

    cls: type


@dataclasses.dataclass(frozen=True)
class Array:
    """Any JAX array of one type. That of a random key's data is kept too."""

    shape: tuple[int, ...]
    dtype: Any
    is_weak: bool = False
    key: Any = None  # how a key's bits are used


@dataclasses.dataclass(frozen=True)
class Padded:
    """Any NumPy array of one dtype that fits in `shape`, and fills the axes that do not vary."""

    shape: tuple[int, ...]
    dtype: Any
    varies: tuple[bool, ...]


@dataclasses.dataclass(frozen=True)
class Tree:
    """A tuple, a list, a dict or a pytree node, with the type of each slot."""

    adapter: adapters.Adapter
    meta: Any
    parts: tuple[tuple[Any, Type], ...]


@dataclasses.dataclass(frozen=True)
class Raises:
    """An exception with one text, and with the same arguments, attributes and cause."""

    cls: type
    text: str
    state: object
    error: BaseException = dataclasses.field(compare=False)


Type = Fixed | Scalar | Array | Kept | Padded | Tree | Raises


def raises(of: Type) -> bool:
    """Whether the type is that of an exception."""
    return type(of) is Raises


def may_hold_jax_floats(of: Type) -> bool:
    """Whether an outcome of this type may hold an array that a derivative could pass through."""
    if isinstance(of, Tree):
        return any(may_hold_jax_floats(part) for _, part in of.parts)
    is_inexact = isinstance(of, Array) and jax.dtypes.issubdtype(of.dtype, np.inexact)
    return is_inexact or keeps_containers(of)


def is_discrete(of: Type) -> bool:
    """Whether an outcome of this type is sure to hold no float, and so has no derivative."""
    if isinstance(of, Tree):
        return all(is_discrete(part) for _, part in of.parts)
    if isinstance(of, Array | Kept | Padded):
        return of.dtype is not None and not jax.dtypes.issubdtype(of.dtype, np.inexact)
    return isinstance(of, Raises) or of.cls not in (float, complex)


def keeps_containers(of: Type) -> bool:
    """Whether an outcome of this type has a list or a dict that stays on the host."""
    if isinstance(of, Tree):
        return any(keeps_containers(part) for _, part in of.parts)
    return isinstance(of, Kept) and of.cls in (list, dict)


def _slots(value: object) -> tuple[adapters.Adapter, adapters.Items] | None:
    """The adapter and the slots of a result that is data, and so can be taken apart."""
    is_data = isinstance(value, tuple | list | dict) or jax.tree_util.is_tree_node(type(value))
    if not is_data or callable(value) or (adapter := adapter_lookup.adapter_of(value)) is None:
        return None
    items = adapter.items(value)
    return (adapter, items) if len(items) <= _LONGEST or type(value) not in (list, tuple) else None


def of_value(value: Any, is_exact: bool = False) -> Type:
    """The type of a value. An exact one has its ints, bools and texts as they are."""
    cls = type(value)
    if cls is Kept:  # in an example
        return value  # type: ignore[no-any-return]
    if issubclass(cls, constants.NO_SLOTS) and cls is not bool:
        return Fixed(cls, value)
    if is_exact and cls in (bool, int, str):
        return Fixed(cls, value)
    if cls in host.NUMBERS and (cls is not int or device.fits((value, value), np.int64)):
        return Scalar(cls)
    if is_array(value):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            data = jax.eval_shape(jax.random.key_data, value)
            return Array(data.shape, data.dtype, key=jax.random.key_impl(value))
        return Array(value.shape, value.dtype, value.weak_type)
    if ndarrays.is_numeric(value):
        return Kept(cls, value.shape, value.dtype)
    if found := _slots(value):
        parts = ((key, of_value(part, is_exact)) for key, part in found[1].items())
        return Tree(found[0], found[0].meta(value), tuple(parts))
    return Kept(cls)


def of_outcome(found: Outcome, is_exact: bool = False) -> Type:
    """The type of what a call returned or raised."""
    if found.error is None:
        return of_value(found.value, is_exact)
    return Raises(type(found.error), str(found.error), _state(found.error), _twin(found.error))


def _twin(error: BaseException) -> BaseException:
    """A copy that runs no constructor, which may take other arguments than `args`."""
    adapter: Any = adapter_lookup.adapter_of(error)
    return (
        adapter.create(adapter.meta(error), adapter.items(error)) if adapter else copy.copy(error)
    )


def _state(value: Any) -> object:
    """What else a handler can tell of an exception. Its twin keeps the objects alive."""
    if isinstance(value, BaseException):
        return _state((id(type(value)), value.args, value.__cause__, *vars(value).items()))
    if type(value) in (tuple, list):
        return (*map(_state, value),)
    if type(value) in (dict, set, frozenset):
        return type(value), _state([*(value.items() if type(value) is dict else value)])
    if ndarrays.is_numeric(value) or is_array(value) and of_value(value) == Array(*_form(value)):
        return type(value), *_form(value), np.asarray(value).tobytes()
    is_plain = value is None or type(value) in (*host.NUMBERS, str, bytes)
    return repr(value) if is_plain or isinstance(value, np.generic | PurePath) else id(value)


def _form(array: Any) -> tuple[tuple[int, ...], Any, bool]:
    return array.shape, array.dtype, getattr(array, "weak_type", False)


def _join(one: Type, other: Type, pads: bool = False) -> Type | None:
    """The narrowest type that holds both, if there is one. Only if it `pads` may shapes differ."""
    if type(one) is type(other) and one == other:
        return one
    if isinstance(one, Kept | Padded) and isinstance(other, Kept | Padded):
        return _padded(one, other) if pads or Padded in (type(one), type(other)) else None
    if isinstance(one, Tree) and isinstance(other, Tree):
        if one.meta != other.meta:
            return None
        if [k for k, _ in one.parts] != [k for k, _ in other.parts]:
            return Kept(one.meta) if _is_series(one, other) else None
        pairs = zip(one.parts, other.parts, strict=True)
        parts = [(key, _join(a, b, pads)) for (key, a), (_, b) in pairs]
        joined = tuple((key, part) for key, part in parts if part is not None)
        return Tree(one.adapter, one.meta, joined) if len(joined) == len(parts) else None
    for kept, tree in (one, other), (other, one):
        if isinstance(kept, Kept) and isinstance(tree, Tree) and tree.meta is kept.cls:
            return kept
    if isinstance(one, Fixed) and one.cls in (bool, int, str):
        return _join(of_value(one.value), other)
    if isinstance(other, Fixed) and other.cls in (bool, int, str):
        return _join(one, of_value(other.value))
    return None


def _is_series(one: Tree, other: Tree) -> bool:
    """Whether two lists or tuples have items of one type, so that a third may have any length."""
    items = (part for tree in (one, other) for _, part in tree.parts)
    return one.meta in (list, tuple) and len(joined(items)) == 1


def _padded(one: Kept | Padded, other: Kept | Padded) -> Padded | None:
    """The type that holds arrays of both types, with room to spare where an axis has to grow."""
    if not (one.shape and other.shape and len(one.shape) == len(other.shape)):
        return None
    if one.dtype != other.dtype:
        return None
    shape, varies = list[int](), list[bool]()
    for axis, lengths in enumerate(zip(one.shape, other.shape, strict=True)):
        rooms = [x.shape[axis] for x in (one, other) if isinstance(x, Padded) and x.varies[axis]]
        varies.append(bool(rooms) or lengths[0] != lengths[1])
        is_enough = not varies[-1] or max(lengths) in rooms
        shape.append(max(lengths) if is_enough else buckets.bucket(2 * max(lengths), _ROOM)[1])
    return Padded(tuple(shape), one.dtype, tuple(varies))


def left_whole(of: Type) -> Type:
    """The type in which what can change stays on the host, where a change is seen by both sides."""
    if not isinstance(of, Tree):
        return of
    if of.adapter.mutable:
        return Kept(of.meta)
    return Tree(of.adapter, of.meta, tuple((key, left_whole(part)) for key, part in of.parts))


def joined(types: Iterable[Type], pads: bool = False) -> list[Type]:
    """As few types as hold all of these. If it `pads`, one holds NumPy arrays of several shapes."""
    found: list[Type] = []
    for new in types:
        joins = ((at, _join(old, new, pads)) for at, old in enumerate(found))
        at, both = next(((at, both) for at, both in joins if both), (len(found), new))
        found[at : at + 1] = [both or new]
    return found


def learn(notes: Notes, site: Hashable, found: Outcome, is_exact: bool) -> None:
    """Note that the call at `site` may have this outcome."""
    types = joined([*notes.results.get(site, ()), of_outcome(found, is_exact)])
    notes.results[site] = tuple(types[-RESULT_TYPES:])


def matches(of: Type, found: Outcome) -> bool:
    """Whether an outcome has this type."""
    return _join(of, of_outcome(found, is_exact=True)) == of


def _as_sent(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[tuple[int, ...], Any]:
    return ((*shape, dtype.itemsize // 4), np.uint32) if wide.is_wide(dtype) else (shape, dtype)


def _as_received(array: jax.Array, dtype: np.dtype[Any]) -> Any:
    return wide.from_words(array, dtype) if wide.is_wide(dtype) else array


def _layout(of: Type) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(of, Scalar):
        yield _as_sent((), np.dtype(of.cls))
    elif isinstance(of, Array):
        yield of.shape, of.dtype
    elif isinstance(of, Kept):
        yield _HANDLE
        yield from [] if of.shape is None else [_as_sent(of.shape, of.dtype)]
    elif isinstance(of, Padded):
        yield from [_as_sent(of.shape, of.dtype), *[_HANDLE] * sum(of.varies)]
    elif isinstance(of, Tree):
        yield from (each for _, part in of.parts for each in _layout(part))


def avals(of: Type) -> list[jax.ShapeDtypeStruct]:
    """The arrays in which a callback returns an outcome of this type."""
    return [jax.ShapeDtypeStruct(*each) for each in _layout(of)]


def arrays(of: Type, found: Outcome | None, layout: Iterable[jax.ShapeDtypeStruct]) -> list[Any]:
    """Those arrays, which have the types `layout`, for an outcome. With None, they are zeros."""
    if found is None:
        return [np.zeros(aval.shape, aval.dtype) for aval in layout]
    pairs = zip(_leaves(of, found.value), layout, strict=True)
    return [
        wide.host_words(leaf, getattr(leaf, "dtype", type(leaf)))
        if np.shape(leaf) != aval.shape
        else _cast(leaf, aval)
        for leaf, aval in pairs
    ]


def _cast(leaf: object, aval: jax.ShapeDtypeStruct) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(leaf, aval.dtype)


def _leaves(of: Type, value: Any) -> Iterator[Any]:
    if is_tracer(value):
        raise refusal("needs-a-value", "The host gives a value of an outer transformation.", None)
    if isinstance(of, Scalar | Array):
        yield jax.random.key_data(value) if isinstance(of, Array) and of.key else value
    elif isinstance(of, Kept):
        yield tapes.current().hold(value)
        yield from [] if of.shape is None else [value]
    elif isinstance(of, Padded):
        yield np.pad(value, [(0, room - n) for room, n in zip(of.shape, value.shape, strict=True)])
        yield from itertools.compress(value.shape, of.varies)
    elif isinstance(of, Tree):
        items = of.adapter.items(value)
        yield from (leaf for key, part in of.parts for leaf in _leaves(part, items[key]))


def received(of: Type, outputs: Iterator[jax.Array], site: Hashable, is_new: bool) -> Any:
    """What traced code sees for an outcome, given the arrays that the callback has returned.

    If it `is_new`, the host does not keep its NumPy arrays, which so are the program's own.
    """
    if isinstance(of, Scalar):
        array = next(outputs)
        return Number(wide.from_words(array, np.dtype(of.cls)) if array.ndim else array, of.cls)
    if isinstance(of, Array):
        array = casts.cast(next(outputs), of.dtype, of.is_weak)
        return jax.random.wrap_key_data(array, impl=of.key) if of.key else array
    if isinstance(of, Kept):
        handle = Number(next(outputs), int)
        if of.shape is None:
            return Held(of, handle)
        array = _as_received(next(outputs), of.dtype)
        value = ndarrays.dense(array) if of.cls is np.ndarray and is_new else Staged(array)
        return value if is_new else Held(of, handle, value, site)
    if isinstance(of, Padded):
        padded = ndarrays.dense(_as_received(next(outputs), of.dtype))
        axes = zip(of.shape, of.varies, strict=True)
        counts = [Number(next(outputs), int, (0, n)) if varies else None for n, varies in axes]
        return VaryingNDArray(padded, tuple(n if n is None else Span(0, n) for n in counts))
    if isinstance(of, Tree):
        node = of.adapter.create(
            of.meta, {k: received(part, outputs, site, is_new) for k, part in of.parts}
        )
        if of.adapter.mutable:  # A change to it starts the trace again, with the site noted.
            current().objects.copies[id(node)] = snapshots.Copy(node, site, has_hidden=True)
        return node
    return of.value if isinstance(of, Fixed) else _twin(of.error)
