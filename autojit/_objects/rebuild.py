"""What the host does, after a call has run, to finish the values that left the trace."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._ir import casts, costs, slicing, wide
from autojit._objects import adapters
from autojit._objects.graphdefs import MAYBE, PICKED, RUN, UNION, Const, Graphdef, Leaf, Node
from autojit._report.errors import Place, refusal
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, ndarrays
from autojit._values.deferred import Later
from autojit._values.protocol import is_stand_in


def as_number(kind: type, array: Any) -> Any:
    """The Python number in a scalar array. Under an outer transformation it stays an array."""
    return _for_outer_trace(array) if is_tracer(array) else kind(np.asarray(array)[()])


def _for_outer_trace(numbers: jax.Array) -> Any:
    """Python numbers as an outer transformation gets them: arrays, at JAX's own width."""
    if not wide.is_wide(numbers.dtype):
        return numbers
    narrowed = casts.cast(numbers, casts.dtype_of(numbers.dtype), True)
    if numbers.dtype.kind != "i":
        return narrowed
    import equinox

    lost = jax.lax.ne(casts.cast(narrowed, numbers.dtype, True), numbers)
    what = "A Python int from a function under @autojit is too large for JAX's integers."
    return casts.cast(equinox.error_if(narrowed, lost, what), narrowed.dtype, True)


def as_numpy(array: Any) -> Any:
    """The NumPy scalar or the read-only array in `array`. An outer transformation keeps its own."""
    if not is_tracer(array):
        return np.asarray(array)[()]
    return casts.cast(array, casts.dtype_of(array.dtype), False)


AS_NUMBER: dict[type, Any] = {kind: functools.partial(as_number, kind) for kind in host.NUMBERS}


_BATCH = 64  # rows that are sent to the device in one call
_BATCHED = 512  # the fewest items for which that saves what the call takes to compile


class Rows:
    """The data of a `Column`, once the call has run."""

    def __init__(self, python: type | None, depth: int, data: Any, origin: Any = None) -> None:
        self.python, self.depth, self.data = python, depth, data
        self.origin = data if origin is None else origin  # the array that `data` was cut from
        self._batch: tuple[int, Sequence[jax.Array]] = -1, ()  # a start, and rows from there on

    @functools.cached_property
    def _on_host(self) -> Any:
        """The data as NumPy's if it can be, because JAX would compile a program to cut a row."""
        data = self.data
        if is_tracer(data):
            return _for_outer_trace(data) if self.python in host.NUMBERS else as_numpy(data)
        if isinstance(data, list) or (is_array(data) and not self._survives_numpy):
            return data
        return np.asarray(data)

    @property
    def _survives_numpy(self) -> bool:
        """Whether a row that is cut on the host can be given its type and its device again."""
        data = self.data
        if self.python:
            return True
        if len(data.devices()) > 1 or jax.dtypes.issubdtype(data.dtype, jax.dtypes.extended):
            return False
        defaults = map(casts.dtype_of, host.NUMBERS)  # Only a Python number makes a weak array.
        return not data.weak_type or (data.ndim == self.depth and data.dtype in defaults)

    def item(self, index: int, count: int) -> Any:
        """One row, of the `count` that are wanted."""
        rows = self._on_host
        row = _row(rows, index) if is_array(rows) else rows[index]
        if self.depth > 1:
            return Rows(self.python, self.depth - 1, row, self.origin)
        if isinstance(self.data, list) or is_array(row):
            return row
        if self.python:
            return self.python(row) if self.python in host.NUMBERS else row
        if self.origin.committed or count < _BATCHED or row.nbytes >= costs.LARGE_BYTES:
            place = self.origin.sharding if self.origin.committed else None
            return jax.device_put(row.item() if self.origin.weak_type else row, place)
        start = min(index - index % _BATCH, len(rows) - _BATCH)
        if self._batch[0] != start:
            part = rows[start : start + _BATCH]
            with jax.core.eval_context(), jax.transfer_guard_host_to_device("allow"):
                self._batch = start, _sent(*(part.tolist() if self.origin.weak_type else part))
        return self._batch[1][index - start]


@jax.jit
def _sent(*rows: jax.Array) -> tuple[jax.Array, ...]:
    """Arrays on the device. Each takes 4 µs this way, and 60 µs by `device_put`."""
    return rows


@jax.jit
def _row(rows: jax.Array, index: int) -> Any:
    """One row of an array. One program serves every index."""
    return slicing.element(rows, [index])


class _Several(list[Any]):
    """What a `Run` or a `Maybe` adds to its list."""


class _Row:
    """The leaves as one item of a run sees them."""

    def __init__(self, leaves: Sequence[object] | _Row, index: int, count: int) -> None:
        self.leaves, self.index, self.count = leaves, index, count

    def __getitem__(self, at: int) -> Any:
        leaf = self.leaves[at]
        return leaf.item(self.index, self.count) if type(leaf) is Rows else leaf


def _is_abstract(value: object) -> bool:
    return is_tracer(value) or type(value) is jax.ShapeDtypeStruct


def _either(tag: jax.Array, options: dict[int, Any]) -> jax.Array | None:
    """The option with a traced tag, if all are NumPy's or JAX's arrays, of one type in JAX."""
    if not all(is_array(x) or ndarrays.is_numeric(x) for x in options.values()):
        return None
    arrays = [*map(jnp.asarray, options.values())]
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        return None
    return jnp.select([tag == key for key in options], arrays).astype(arrays[0].dtype)


def finish_root(
    form: Graphdef,
    shared: Container[Graphdef],
    place: Place | None,
    leaves: Sequence[Any],
    memo: dict[Node, Any],
) -> Any:
    """The real value of a graphdef, around one call's leaves, with no stand-in left in it.

    The nodes in `shared` are built once for all the items of a run.
    """
    value = (finisher := _Finisher(shared, place, memo)).finish(form, leaves, memo)
    for fill in finisher.postponed:
        fill()
    return value


@dataclasses.dataclass
class _Finisher:
    """The walk of `finish_root`. As closures it would be a cycle, and keep a file open."""

    shared: Container[Graphdef]
    place: Place | None
    memo: dict[Any, Any]  # what has been built, by its node or its serial
    unfilled: set[Node] = dataclasses.field(default_factory=set)  # what is being built
    postponed: list[Callable[[], None]] = dataclasses.field(default_factory=list)

    def known(self, value: object, what: str) -> Any:
        if _is_abstract(value):
            raise refusal(
                "host-result", f"The call gives {what} that depends on an array.", self.place
            )
        return value

    def finish(self, form: Any, leaves: Sequence[object] | _Row, own: dict[Node, Any]) -> Any:
        if type(form) is Leaf:
            return leaves[form.index]
        if type(form) is Const:
            return form.value
        adapter, made = form.kind, self.memo if form in self.shared else own
        while form in self.shared and type(leaves) is _Row:  # It may have runs of its own.
            leaves = leaves.leaves
        if form in made:
            return made[form]
        if adapter in (UNION, RUN, MAYBE, PICKED):
            parts = {key.value: part for key, part in form.children}
            return self.choose(form, parts, leaves, made)
        if adapter.mutable:
            made[form] = adapter.blank(form.meta)
            self.unfilled.add(form)
        pairs = [
            (self.finish(k, leaves, made), self.finish(v, leaves, made)) for k, v in form.children
        ]
        self.unfilled.discard(form)
        hashed = (part if isinstance(adapter, adapters.Set) else key for key, part in form.children)
        if adapter.mutable and not self.unfilled.isdisjoint(hashed):  # A hash may read attributes.
            self.postponed.append(lambda: adapter.fill(made[form], dict(pairs)))
            return made[form]
        items = dict(pairs)
        if _Several in map(type, items.values()):
            items = dict(
                enumerate(x for v in items.values() for x in (v if type(v) is _Several else [v]))
            )
        if form.meta is Later:
            return items["fn"](*(self.known(arg, "text") for arg in items["args"]))
        if adapter.mutable:
            adapter.fill(made[form], {key: v for key, v in items.items() if v is not UNBOUND})
        elif form not in made:
            made[form] = adapter.create(form.meta, items)
            if is_stand_in(made[form]):
                what = f"A {type(made[form]).__name__} has no value outside the call."
                raise refusal("cannot-leave", what, self.place)
        return made[form]

    def choose(
        self,
        form: Node,
        parts: dict[Any, Graphdef],
        leaves: Sequence[object] | _Row,
        made: dict[Node, Any],
    ) -> Any:
        if form.kind is PICKED:
            serial = self.finish(parts["serial"], leaves, made)
            tag = 0 if any(map(_is_abstract, serial)) else serial[0]  # An outer trace gets a copy.
            if tag >= 0:
                return self.finish(parts.get(tag, parts["copy"]), leaves, made)
            key = frozenset((at, part) for at, part in enumerate(serial) if part)
            if key not in self.memo:
                self.memo[key] = self.finish(parts["copy"], leaves, made)
            return self.memo[key]
        if form.kind is UNION:
            (label, cover), tag = form.meta, self.finish(parts.pop("tag"), leaves, made)
            if _is_abstract(tag) and cover == max(parts):  # An outer trace has only arrays.
                tag = cover
            if is_tracer(tag):
                options = {key: self.finish(part, leaves, made) for key, part in parts.items()}
                if (array := _either(tag, options)) is not None:
                    return array
            name = f"`{label}` " if label and label[0] != "@" else ""
            return self.finish(parts[int(self.known(tag, f"{name}a kind of value"))], leaves, made)
        if form.kind is MAYBE:
            if not self.known(self.finish(parts["flag"], leaves, made), "a list of a length"):
                return _Several()
            entry = self.finish(parts["entry"], leaves, made)
            return entry if type(entry) is _Several else _Several([entry])
        there: Sequence[int] = range(form.meta)
        if "mask" not in parts:
            start, count = (
                self.known(self.finish(parts[end], leaves, made), "a list of a length")
                for end in ("start", "count")
            )
            there = range(start, start + count)
        elif (mask := self.finish(parts["mask"], leaves, made)) is not None:
            there = np.flatnonzero(self.known(mask.data, "a list of a length")).tolist()
        rows = (_Row(leaves, index, len(there)) for index in there)
        return _Several(self.finish(parts["item"], row, {}) for row in rows)
