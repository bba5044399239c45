"""The one type in which a compiled program can hold a leaf that differs between paths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autojit._ir import casts
from autojit._state import host, numbers, tables
from autojit._state.exprs import Bounds, value_of
from autojit._state.host import NUMBERS
from autojit._state.numbers import Number
from autojit._state.standins import Column
from autojit._state.trace import VOID, current, is_array


class Type(NamedTuple):
    aval: Any
    python: type | None  # if it is a Python number on every path
    depth: int = 0  # if it is a `Column`

    def __str__(self) -> str:
        shape = ",".join(map(str, self.aval.shape))
        return f"a Python {self.python.__name__}" if self.python else f"{self.aval.dtype}[{shape}]"

    def wrap(self, array: Any, bounds: Bounds | None = None) -> Any:
        if self.depth:
            return Column(array, self.python, self.depth)
        return Number(array, self.python, bounds) if self.python else array

    def convert(self, value: Any) -> Any:
        if value is VOID:
            return casts.zeros(self.aval)
        if type(value) is int and self.python is int:
            numbers.operand(value, int)
        return casts.conform(
            float(value) if type(value) is int and self.python is float else value, self.aval
        )


def is_leaf(value: Any) -> bool:
    if type(value) is Column or is_array(value) or numbers.is_number(value):
        return True
    sample = host.sample(value)
    return host.is_numpy(sample) and sample.dtype.kind not in "OSUMm"


def is_on_host(value: Any) -> bool:
    """Whether the host knows this scalar, or each of this column's."""
    if type(value) is Column:
        return not is_array(value.data)
    return host.is_host(value) and type(host.sample(value)) is not np.ndarray


def first_of(column: Column) -> tuple[Any, tuple[int, ...]]:
    """One of the values of a column on the host, and the column's leading axes."""
    level, shape = [value_of(column.data)], []
    for _ in range(column.depth):
        shape.append(len(level[0]))
        level = [value for part in level for value in part]
    return next((value for value in level if value is not tables.FAILED), 0), tuple(shape)


def type_of(value: Any, stacked: bool = False) -> Type:
    """`stacked` asks for the type of one item's leaf, where `value` may be all of theirs."""
    if type(value) is Column:
        if is_array(value.data):
            aval, python = jax.typeof(value.data), value.python
        else:
            first, shape = first_of(value)
            aval, python, _ = type_of(first)
            aval = casts.with_shape(aval, (*shape, *aval.shape))
        aval = casts.with_shape(aval, aval.shape[1:]) if stacked else aval
        return Type(aval, python, value.depth - stacked)
    if kind := numbers.kind_of_number(value):
        return Type(jax.typeof(value.tracer if type(value) is Number else kind(0)), kind)
    sample = host.sample(value)
    if not host.is_numpy(sample):
        return Type(jax.typeof(value), None)
    dtype = jax.dtypes.canonicalize_dtype(sample.dtype)
    return Type(jax.core.ShapedArray(sample.shape, dtype), None)


def common(types: Sequence[Type]) -> Type | None:
    """A type that holds each of these without changing what an array of them would give."""
    if len({(each.aval.shape, each.depth) for each in types}) > 1:
        return None
    arrays = [each.aval for each in types if each.python is None]
    firm = [aval for aval in arrays if not aval.weak_type] or arrays
    if not arrays:
        best = max(types, key=lambda each: NUMBERS.index(each.python))
        return best._replace(aval=casts.spread(best.aval, [each.aval for each in types]))
    aval = max(firm, key=lambda aval: _rank(aval.dtype))
    for each in types:
        yields = each.python or each.aval.weak_type
        if each.aval.dtype != aval.dtype and not (
            yields and _rank(each.aval.dtype) <= _rank(aval.dtype) < 4
        ):
            return None
    return Type(casts.spread(aval, [each.aval for each in types]), None, types[0].depth)


def _rank(dtype: Any) -> int:
    families: tuple[Any, ...] = jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating
    return next((i for i, family in enumerate(families) if jnp.issubdtype(dtype, family)), 4)


def holds(kind: Type, value: Any) -> bool:
    """Whether a Python number keeps its value in an array of this type."""
    if not numbers.is_number(value):
        return True
    bounds, dtype = numbers.bounds_of(value), kind.aval.dtype
    if type(value) in (int, float) and jnp.issubdtype(dtype, jnp.floating):
        rounds = type(value) is float and dtype.itemsize >= 4  # as it would on meeting any array
        with np.errstate(over="ignore"):
            return bool(rounds or value != value or float(np.array(float(value), dtype)) == value)
    if kind.python:
        return True
    if jnp.issubdtype(dtype, jnp.integer) and bounds:
        return bool(np.iinfo(dtype).min <= bounds[0] and bounds[1] <= np.iinfo(dtype).max)
    return not jnp.issubdtype(dtype, jnp.integer) or dtype.itemsize >= 4


def note_mixed(array: Any, site: Any) -> None:
    """Remember that `array` is of another type on some path, for any test of its type."""
    current().mixed[id(array)] = array, site
