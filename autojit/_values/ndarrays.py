"""The stand-ins for NumPy's numeric values. `_numpy` has their rules.

An `NDArray` is a view of a `Buffer`, whose one slot holds all its elements and is replaced by each
write. So regions merge and carry a buffer as they do a cell, and arrays share memory just where
they share a buffer.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit import _private
from autojit._ir import casts, strided, wide
from autojit._ir.strided import View
from autojit._trace.context import active, current
from autojit._trace.notes import ON_HOST
from autojit._values import host, protocol
from autojit._values.deferred import Later
from autojit._values.protocol import StandIn

# Two reasons why a write may be refused.
UNFOLLOWED = "of which there is a view that autojit cannot follow"
BORROWED = "that is a part of another kind of array, such as a field"
_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdFD"))


def is_numeric(value: object) -> bool:
    """Whether `value` is a real NumPy array or scalar of a dtype that the device has."""
    return host.is_numpy(value) and value.dtype in _DTYPES  # type: ignore[attr-defined]


@protocol.Hook
def pinned(value: NumPyValue) -> Any:
    """The real value of a stand-in, for which alone the program is then good."""
    raise NotImplementedError


@protocol.Hook
def example(value: NumPyValue) -> Any:
    """A new real value of the type that a stand-in stands for, with its data if the host has it."""
    raise NotImplementedError


@host.with_operators
class NumPyValue(StandIn):
    """What code that is not rewritten sees of a NumPy stand-in."""

    __slots__ = ()
    __array_priority__ = 1000
    precedence = 0
    operate = protocol.operate

    def __jax_array__(self) -> Any:
        return protocol.to_device(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if (trace := active()) and trace.scope.caller and type(self) is NDArray:
            # It would get a copy, and at each call another. The call is tried in its next mode.
            trace.refuse("needs-a-value", "A library needs the data of a NumPy array.")
        return np.array(pinned(self), dtype)

    def __array_ufunc__(self, fn: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        return protocol.callee(fn if method == "__call__" else getattr(fn, method))(*args, **kwargs)

    def __array_function__(self, fn: Any, _: object, args: Any, kwargs: dict[str, Any]) -> Any:
        if not ((trace := active()) and trace.scope.caller):
            return fn.__wrapped__(*args, **kwargs)
        with trace.inside(caller=None):  # A library has called NumPy, as the user's code might.
            return protocol.callee(fn)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return protocol.attribute(self, name)

    def __getitem__(self, key: object) -> Any:
        return protocol.item(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        protocol.set_item(self, key, value)

    def __len__(self) -> int:
        return operator.index(protocol.length(self))

    def __iter__(self) -> Iterator[Any]:
        return protocol.iterate(self)

    def __deepcopy__(self, memo: object = None) -> Any:
        return protocol.attribute(self, "copy")("K")

    __copy__ = __deepcopy__


def _pinning(function: Any) -> Callable[..., object]:
    return lambda self, *args: function(pinned(self), *args)


for _name, _function in {
    "bool": bool, "index": operator.index, "int": int, "float": float, "complex": complex,
    "hash": hash, "str": str, "repr": repr, "format": format,
    "reduce_ex": lambda value, level: value.__reduce_ex__(level),
}.items():  # fmt: skip
    setattr(NumPyValue, f"__{_name}__", _pinning(_function))


class Patch(NamedTuple):
    """The write that made a buffer's contents: `view[key] = values`, on those `before` it."""

    before: object
    view: View
    indices: tuple[Any, ...]
    key: tuple[Any, ...]
    values: Staged


class Staged(NumPyValue):
    """A NumPy value on the device, at NumPy's width: a scalar, or the contents of a buffer."""

    __slots__ = ("is_known", "patch", "tracer")

    def __init__(self, tracer: Any, is_known: bool = False, patch: Patch | None = None) -> None:
        """It `is_known` if the host could have worked it out before the program."""
        self.tracer, self.is_known = casts.cast(tracer, tracer.dtype, False), is_known
        self.patch = patch
        if trace := active():
            trace.numpy.is_wide |= wide.is_wide(tracer.dtype)
        if tracer.dtype == np.complex128:
            _private.transpose_complex_parts_in(wide.enabled_for)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray if self.tracer.ndim else self.tracer.dtype.type

    def needs_value(self, *_: object, **__: object) -> Any:
        self.leave_to_host()
        current().refuse("needs-a-value", "This line needs the data of a traced NumPy value.")

    def leave_to_host(self) -> None:
        """Start again with NumPy's work left to the host, if that would have this value."""
        if self.is_known:
            current().learn(current().notes.needs, ON_HOST)


class Viewing(NamedTuple):
    """For a buffer that in NumPy is a view which no `View` describes, what it is a view of."""

    sources: frozenset[Buffer] = frozenset()  # more than one if an array chose
    remade: Later | None = None  # the call by which the host makes the real view


class Buffer:
    """The memory of NumPy arrays. `value` is a real array, a `Host` or a `Staged`.

    A real one is writeable only while nothing else has it.
    """

    __slots__ = (
        "aliases",
        "copies",
        "dtype",
        "locked",
        "owner",
        "regions",
        "shape",
        "value",
        "viewing",
    )

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], locked: str = "") -> None:
        self.shape, self.dtype, self.value = tuple(shape), dtype, None  # type: Any, Any, Any
        self.locked = locked  # why a write is refused, as a clause
        self.owner: Any = None  # the array that it was made as, or outside a trace its memory
        self.aliases = {self}  # the buffers that are one memory in NumPy, as `z` and `z.real` are
        self.copies: tuple[weakref.ref[np.ndarray], ...] = ()  # that libraries have in its place
        self.viewing = Viewing()
        self.regions = trace.scope.snapshots if (trace := active()) else ()  # that it was made in

    def stand_for_view(self, source: Buffer, remade: Any = None) -> None:
        """Note that this buffer is a copy where NumPy has a view of `source`."""
        self.viewing = Viewing(source.viewing.sources | {source}, remade)
        self.join(source)

    def join(self, other: Buffer) -> None:
        """Note that in NumPy this buffer has memory in common with another."""
        every = self.aliases | other.aliases
        for buffer in every:
            buffer.aliases = every

    def reveal(self) -> None:
        """Have each region that began after the buffer was made save it, however it got there."""
        for snapshot in current().scope.snapshots:
            if self not in snapshot and snapshot not in self.regions:
                snapshot.add([(self, "")])

    def shared(self) -> Any:
        """The contents, which from now on no write changes in place."""
        if type(self.value) is np.ndarray:
            self.value.flags.writeable = False
        return self.value


class NDArray(NumPyValue):
    """A NumPy array: a view of a buffer, with an index for each of the view's moves."""

    __slots__ = ("buffer", "indices", "is_owner", "view", "writeable")

    def __init__(
        self,
        buffer: Buffer,
        view: View,
        indices: tuple[Any, ...] = (),
        writeable: bool = True,
        is_owner: bool = False,
    ) -> None:
        self.buffer, self.view, self.indices = buffer, view, indices
        self.writeable, self.is_owner = writeable, is_owner
        if is_owner and buffer.owner is None:
            buffer.owner = self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def seen_as(self, view: View, *indices: object, writeable: bool = True) -> NDArray:
        """Another view of the buffer, which has this one's moves and then those of `indices`."""
        self.buffer.reveal()
        return NDArray(self.buffer, view, (*self.indices, *indices), self.writeable and writeable)


def is_stand_in(value: object) -> bool:
    """Whether `value` stands for a NumPy value, by its real type."""
    return issubclass(type(value), NumPyValue)


def owning(value: Any, like: np.ndarray | None = None, locked: str = "") -> NDArray:
    """A new array. `value` is its buffer's contents, and `like` an array that is laid out alike."""
    aval = jax.typeof(value.tracer) if type(value) is Staged else host.sample(value)
    buffer = Buffer(aval.shape, aval.dtype, locked)
    buffer.value, view = value, strided.whole(aval.shape) if like is None else strided.view_of(like)
    return NDArray(buffer, view, is_owner=True)


def dense(array: jax.Array, is_known: bool = False) -> NDArray:
    """A new array in C's order, with the elements of one on the device."""
    made = owning(Staged(array if array.ndim else array[None], is_known))
    made.view = strided.whole(array.shape)
    return made


def is_whole_scalar(value: object) -> bool:
    """Whether `value` is a traced NumPy integer."""
    return type(value) is Staged and not value.tracer.ndim and value.tracer.dtype.kind in "iu"
