"""The one type in which a compiled program can hold a leaf that differs between paths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from autojit import _private
from autojit._ir import casts, wide
from autojit._ir.padding import layouts
from autojit._trace import index_tables
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Bounds, value_of
from autojit._trace.sentinels import VOID
from autojit._values import device, host, numbers, protocol
from autojit._values.host import NUMBERS, Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number
from autojit._values.stacked import Column


class Type(NamedTuple):
    """The type of a leaf: how the device holds it, and what traced code sees it as."""

    aval: Any
    python: type | None  # its class on every path, unless it is a JAX array
    depth: int = 0  # if it is a `Column`

    @property
    def is_number(self) -> bool:
        """Whether the leaf is a Python number."""
        return self.python in NUMBERS

    def __str__(self) -> str:
        if self.is_number or self.python is str:
            return f"a Python {self.python.__name__}"  # type: ignore[union-attr]
        text = f"{self.aval.dtype}[{','.join(map(str, self.aval.shape))}]"
        return f"NumPy's {text}" if self.python else text

    def wrap(self, array: object, bounds: Bounds | None = None) -> Any:
        """The leaf of this type that `array` holds."""
        return (
            Column(array, self.python, self.depth)
            if self.depth
            else leaf(array, self.python, bounds)
        )

    def convert(self, value: object) -> Any:
        """`value` as an array of this type. VOID becomes zeros."""
        if value is VOID:
            return casts.zeros(self.aval)
        if getattr(value, "ndim", 0) == self.aval.ndim > 0:  # Paths may have padded it differently.
            value = layouts.resized(value, self.aval.shape)
        if type(value) is int:
            value = numbers.operand(value, widest_kind(self.aval.dtype))
        with np.errstate(over="ignore"):  # A cover may never be used where it is too narrow.
            return casts.conform(value, self.aval)


def leaf(array: object, python: type | None, bounds: Bounds | None = None) -> Any:
    """The value of the class `python` that `array` holds on the device."""
    if python in NUMBERS:
        return Number(array, python, bounds)
    return Staged(array) if python else array


def is_leaf(value: object) -> bool:
    """Whether `value` is an array, a number or a column of them, which a device can hold."""
    if type(value) in (Column, Staged) or is_array(value) or numbers.is_number(value):
        return True
    sample = host.sample(value)
    return host.is_numpy(sample) and sample.dtype.kind not in "OSUMm"


def python_type(value: object) -> type | None:
    """The class of a Python number or a NumPy value, or of those in a column."""
    if type(value) is Column:
        return value.python
    if type(value) is Staged or host.is_numpy(host.sample(value)):
        return value.__class__
    return numbers.kind_of_number(value)


def is_on_host(value: object) -> bool:
    """Whether `value` is a scalar that the host knows, or a column of such scalars."""
    if type(value) is Column:
        return not is_array(value.data)
    return host.is_host(value) and type(host.sample(value)) is not np.ndarray


def values_of(column: Column) -> tuple[list[Any], tuple[int, ...]]:
    """The values of a column on the host, one at least, and the lengths of its leading axes."""
    level, shape = [value_of(column.data)], []
    for _ in range(column.depth):
        shape.append(len(level[0]))
        level = [value for part in level for value in part]
    return [value for value in level if value is not index_tables.FAILED] or [0], tuple(shape)


def type_of(value: object, stacked: bool = False) -> Type:
    """The type of a leaf. With `stacked`, a `Column` gives the type of one item's leaf."""
    if type(value) is Column:
        if value.python is str:
            return Type(None, str, value.depth - stacked)
        if is_array(value.data):
            aval, python = jax.typeof(value.data), value.python
        else:
            values, shape = values_of(value)
            aval, python, _ = type_of(max(values, key=abs) if type(values[0]) is int else values[0])
            aval = casts.with_shape(aval, (*shape, *aval.shape))
        aval = casts.with_shape(aval, aval.shape[1:]) if stacked else aval
        return Type(aval, python, value.depth - stacked)
    if kind := numbers.kind_of_number(value):
        aval = jax.typeof(value.tracer if type(value) is Number else kind(0))
        return Type(aval.update(dtype=numbers.holder_of(value)), kind)
    if type(value) is Staged:
        return Type(jax.typeof(value.tracer), value.__class__)
    sample = host.sample(value)
    if not host.is_numpy(sample):
        return Type(jax.typeof(value), None)
    return Type(jax.core.ShapedArray(sample.shape, sample.dtype), type(sample))


def common(types: Sequence[Type]) -> Type | None:
    """A type that holds all of `types` and changes no array's results, or None."""
    if any(each.aval is None for each in types):
        return None
    if len({(each.aval.shape, each.depth) for each in types}) > 1:
        return None
    arrays = [each.aval for each in types if not each.is_number]
    classes = {each.python for each in types if not each.is_number}
    if len(classes) > 1:
        return None
    firm = [aval for aval in arrays if not aval.weak_type] or arrays
    if not arrays:
        best = max(types, key=lambda each: (NUMBERS.index(each.python), each.aval.dtype.itemsize))
        return best._replace(aval=casts.spread(best.aval, [each.aval for each in types]))
    aval = max(firm, key=lambda aval: _rank(aval.dtype))
    for each in types:
        yields = each.is_number or each.aval.weak_type
        if each.aval.dtype != aval.dtype and not (
            yields and _rank(each.aval.dtype) <= _rank(aval.dtype) < 4
        ):
            return None
    return Type(casts.spread(aval, [each.aval for each in types]), classes.pop(), types[0].depth)


def _rank(dtype: DTypeLike) -> int:
    families: tuple[Any, ...] = jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating
    return next((i for i, family in enumerate(families) if jnp.issubdtype(dtype, family)), 4)


def widest_kind(dtype: DTypeLike) -> type:
    """The kind of Python number that an array of this type has for elements."""
    return NUMBERS[_rank(dtype)]


def holds(leaf_type: Type, value: Any) -> bool:
    """Whether a Python number or a weak array keeps its value in an array of this type."""
    if is_array(value) and _has_less_range(leaf_type.aval.dtype, value.dtype):
        if (constant := _private.literal(value)) is not None:
            return holds(leaf_type, constant)
        return bool(value.dtype.kind == "f" or leaf_type.aval.dtype.itemsize >= 4)
    if not numbers.is_number(value):
        return True
    bounds, dtype = numbers.limits_of(value), leaf_type.aval.dtype
    if type(value) in (int, float) and jnp.issubdtype(dtype, jnp.floating):
        rounds = type(value) is float and dtype.itemsize >= 4  # as it would on meeting any array
        with np.errstate(over="ignore"):
            return bool(rounds or value != value or float(np.array(float(value), dtype)) == value)
    if leaf_type.is_number:
        return True
    if jnp.issubdtype(dtype, jnp.integer) and bounds:
        return bool(np.iinfo(dtype).min <= bounds[0] and bounds[1] <= np.iinfo(dtype).max)
    return not jnp.issubdtype(dtype, jnp.integer) or dtype.itemsize == 8


def _has_less_range(dtype: np.dtype[Any], other: np.dtype[Any]) -> bool:
    if dtype == other or (dtype == jnp.bfloat16 and other.kind == "f"):
        return False
    return dtype.kind == "u" or dtype.itemsize < min(other.itemsize, 8 if dtype.kind == "i" else 4)


def is_traced(value: object) -> bool:
    """Whether `value` is a leaf that is not a constant of the trace."""
    return is_array(value) or type(value) in (Host, Number, Staged, Column)


def on_device(column: Column) -> Any:
    """The column as an array, in which Python's numbers have all their bits."""
    if is_array(column.data):
        return column.data
    if column.python is str:
        current().refuse("needs-a-value", "An array picks among texts that change.")
    first, aval = values_of(column)[0][0], type_of(column).aval

    def as_array(data: object) -> np.ndarray:
        cells = np.array(data, object)
        failed = np.frompyfunc(lambda value: value is index_tables.FAILED, 1, 1)(cells).astype(bool)
        cells[failed] = 0
        return cells if type(first) is int else cells.astype(type(first))

    array = index_tables.rebuilt("{0}({1})", [as_array, column.data])
    if in_words := wide.is_wide(aval.dtype):
        array = index_tables.rebuilt("{0}({1}, {2})", [wide.host_words, array, aval.dtype])
        if value_of(array) is index_tables.FAILED:
            current().refuse("integer-overflow", "A list holds an integer of more than 64 bits.")
    array = (
        protocol.to_device(Host(array))
        if getattr(array, "axes", None)
        else device.array_input(array)
    )
    return casts.conform(wide.from_words(array, aval.dtype) if in_words else array, aval)
