"""Python's operators on NumPy's values, each of which is a ufunc."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autojit._numpy import calls, casting, contents, mutators, operands
from autojit._trace.operator_names import DUNDERS
from autojit._values import covers, host, ndarrays, protocol, varying
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.unions import Union

_UFUNCS = {
    "Add": np.add, "Sub": np.subtract, "Mult": np.multiply, "Div": np.divide,
    "FloorDiv": np.floor_divide, "Mod": np.remainder, "Pow": np.power, "MatMult": np.matmul,
    "LShift": np.left_shift, "RShift": np.right_shift, "BitAnd": np.bitwise_and,
    "BitOr": np.bitwise_or, "BitXor": np.bitwise_xor, "Eq": np.equal, "NotEq": np.not_equal,
    "Lt": np.less, "LtE": np.less_equal, "Gt": np.greater, "GtE": np.greater_equal,
    "USub": np.negative, "UAdd": np.positive, "Invert": np.invert, "Abs": np.absolute,
}  # fmt: skip


def is_numpy(value: object) -> bool:
    """Whether `value` is or stands for a numeric value of NumPy's."""
    return ndarrays.is_stand_in(value) or ndarrays.is_numeric(host.sample(value))


def _without_members(name: str, values: Sequence[object]) -> tuple[object, ...]:
    """Operands with NumPy's scalar for each `IntEnum`, unless its own operator comes first."""
    method = f"__{DUNDERS[name]}__"
    if getattr(type(values[0]), method, None) is not getattr(int, method, None):
        return values[0], *map(_as_scalar, values[1:])
    return (*map(_as_scalar, values),)


def _as_scalar(value: object) -> object:
    return np.asarray(value)[()] if issubclass(type(value), enum.IntEnum) else value


def takes(name: str, values: Sequence[object]) -> bool:
    """Whether NumPy is what applies this operator to these values."""
    if name not in _UFUNCS or not any(map(is_numpy, values)) or any(map(varying.is_jax, values)):
        return False
    values = _without_members(name, values)
    has_array = any(value.__class__ is np.ndarray for value in values)
    lists = (list, tuple, range) if has_array else ()
    return all(contents.is_array_like(x) or x is None or type(x) in lists for x in values)


def operate(name: str, *values: object) -> Any:
    """An operator that NumPy `takes`."""
    values = operands.readied(_without_members(name, values))
    if (union := next((x for x in operands.leaves(values) if type(x) is Union), None)) is not None:
        return protocol.each_option(
            lambda option: operate(name, *operands.replaced(values, union, option)), union
        )
    return calls.apply(getattr(operator, f"__{DUNDERS[name]}__"), values, {}, _UFUNCS[name])


def in_place(name: str, target: Any, value: object) -> Any:
    """`target += value` and the like, which NumPy leaves to JAX if the value is JAX's."""
    if varying.is_jax(value):
        return protocol.operate(name, target, value)
    value = operands.stored(value, contents.sample(target).dtype)
    if not takes(name, (target, value)):
        getattr(operator, f"__i{DUNDERS[name]}__")(contents.sample(target).copy(), value)
        target.needs_value()
    fn = getattr(operator, f"__{DUNDERS[name]}__")
    return mutators.into(calls.apply, fn, (target, value), {}, target, _UFUNCS[name])


def absorbed(values: Sequence[Any]) -> list[Any]:
    """Operands with covers in place of the mixed values that they can stand for."""
    dtypes = [contents.sample(value).dtype for value in values if is_numpy(value)]
    return [
        covers.cover(x) if type(x) is Union and covers.is_absorbed_by_numpy(x, dtypes) else x
        for x in values
    ]


@protocol.truth.of(NDArray, Staged)
def _truth(value: NDArray | Staged) -> Any:
    if (sample := contents.sample(value)).size != 1:
        return bool(sample)  # NumPy's own error.
    if type(element := contents.only_element(value)) is not Staged:
        return protocol.truth(element)
    return Number(casting.converted(element.tracer, np.dtype(bool)), bool)
