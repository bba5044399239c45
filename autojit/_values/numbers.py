"""Python numbers that depend on array data: Python's operators, at Python's width.

A float has 64 bits. An int has 32 if its bounds prove them enough, and otherwise 64, with a check
for overflow. Either is narrowed only where it meets an array, as JAX narrows a Python number.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from autojit._ir import casts, wide
from autojit._trace import intervals
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Bounds, evaluator
from autojit._trace.operator_names import COMPARISONS, DUNDERS, TEMPLATES
from autojit._values import device, failures, host, protocol
from autojit._values.host import NUMBERS, Host
from autojit._values.protocol import StandIn

Drift = tuple[Any, int, int]  # a carried number, and the least and most that was added to it
Facts = frozenset[tuple[object, int]]  # values that numbers cannot have, by the numbers' names


@host.with_operators
class Number(StandIn):
    """A Python number of the type `kind`, whose value is in `tracer`."""

    __slots__ = ("bounds", "drift", "facts", "kind", "made_by", "name", "tracer")
    __array_priority__ = 1000
    precedence = 0

    def __init__(self, tracer: Any, kind: type, bounds: Bounds | None = None) -> None:
        """`tracer` holds the value exactly. An int is within `bounds`, if they are given."""
        if kind is int and bounds is None and getattr(tracer, "dtype", None) is not None:
            bounds = _range_of(tracer.dtype)
        self.tracer = casts.cast(tracer, device.holder(kind, bounds), kind is not bool)
        self.kind, self.bounds = kind, (0, 1) if kind is bool else bounds
        self.drift: Drift | None = None
        self.made_by: LastOperation | None = None
        self.name = object()
        # For a test: what follows from each outcome.
        self.facts: dict[bool, Facts] = {o: frozenset([(self.name, not o)]) for o in (False, True)}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    @staticmethod
    def operate(name: str, *operands: object) -> Any:
        """Apply an operator: as Python to numbers, and as JAX where one meets an array."""
        operands = tuple(_as_built_in(x, name) for x in operands)
        if all(is_number(x) or host.is_numpy(host.sample(x)) for x in operands):
            return protocol.operate(name, *operands)
        if not all(is_array(x) or is_number(x) for x in operands):
            return NotImplemented
        return evaluator(TEMPLATES[name], len(operands))(*map(protocol.to_device, operands))

    def __jax_array__(self) -> Any:
        return _narrowed(self)

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        what = f"This line needs the value of a Python {self.kind.__name__} that is traced."
        current().refuse("needs-a-value", what)

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __hash__ = needs_value
    __str__ = __repr__ = __format__ = __array__ = __round__ = __reduce_ex__ = needs_value

    def __deepcopy__(self, memo: object = None) -> Number:
        return self

    __copy__ = __deepcopy__


def _as_built_in(value: Any, name: str) -> object:
    """An `IntEnum`'s member or the like as a plain number, if it leaves this operator as it is."""
    cls = type(value)
    base: Any = int if issubclass(cls, int) else float
    if cls in NUMBERS or not issubclass(cls, base) or host.is_numpy(value):
        return value
    own = (f"__{DUNDERS[each]}__" for each in COMPARISONS) if name in COMPARISONS else ()
    methods = *own, f"__r{DUNDERS[name]}__"
    is_plain = all(getattr(cls, each, None) is getattr(base, each, None) for each in methods)
    return base.__pos__(value) if is_plain else value


def _range_of(dtype: np.dtype[Any]) -> Bounds | None:
    if dtype.kind == "b":
        return 0, 1
    return device.int_range(dtype) if dtype.kind in "iu" and dtype.itemsize < 8 else None


def kind_of_number(value: object) -> type | None:
    """The type of the Python number that `value` is or stands for, or None."""
    kind = value.kind if type(value) is Number else type(host.sample(value))
    return kind if kind in NUMBERS else None


def is_number(value: object) -> bool:
    """Whether `value` is a Python number or stands for one."""
    return kind_of_number(value) is not None


def widest(*values: object) -> type:
    """The last of bool, int, float and complex that is among these numbers."""
    return NUMBERS[max(NUMBERS.index(kind_of_number(value)) for value in values)]


def bounds_of(value: object) -> Bounds | None:
    """The least and the greatest value of a number, if they are known."""
    if type(value) is Number:
        return value.bounds
    return intervals.bounds_of(value.expr if type(value) is Host else value)


def holder_of(value: object) -> np.dtype[Any]:
    """The type in which `exactly` gives a number."""
    return value.tracer.dtype if type(value) is Number else device.holder_of(value)


def limits_of(value: object) -> Bounds | None:
    """The bounds of a number once it is on the device, where its type limits it too."""
    return bounds_of(value) or _range_of(holder_of(value))


@protocol.to_device.of(Number)
def _narrowed(value: Number) -> Any:
    return narrow(value.tracer, value.bounds)


def narrow(array: jax.Array, bounds: Bounds | None = None) -> Any:
    """Python numbers on the device, at JAX's width."""
    if not wide.is_wide(array.dtype):
        return array
    narrowed = casts.cast(array, casts.dtype_of(array.dtype), True)
    if array.dtype.kind == "i" and not device.fits(bounds):
        with wide.enabled():
            lost = casts.cast(narrowed, array.dtype, True) != array
        what = "A Python int that is too large for JAX's integers meets an array."
        failures.overflow_if(lost.any() if lost.ndim else lost, what)
    return narrowed


def as_dtype(array: jax.Array, dtype: Any, rows: Any = None) -> Any:
    """Python's or NumPy's scalars, cast once from their full width. Those in `rows` must fit."""
    dtype = casts.dtype_of(dtype)
    if dtype.kind in "iu" and array.dtype.kind in "iuf" and not np.can_cast(array.dtype, dtype):
        low, high = device.int_range(dtype)
        with wide.enabled():
            exact = casts.cast(array, np.dtype(float), True)
            lost = ~((exact > low - 1.0) & (exact < high + 1.0))
        lost = (lost if rows is None else lost.T & rows).any()
        failures.overflow_if(lost, f"A number that does not fit is cast to {dtype}.")
    return casts.cast(array, dtype, False)


@protocol.exactly.of(Number)
def _exactly(value: Number) -> Any:
    return value.tracer


def operand(value: object, kind: type) -> Any:
    """A number with all its bits, for an operation in `kind`."""
    if kind in (float, complex):
        require_wide_floats()
    if type(value) is float and 0 < abs(value) < sys.float_info.min:
        what = f"The device takes {value!r} for zero. Its least float is `sys.float_info.min`."
        current().refuse("needs-a-value", what)
    if type(value) is Host and kind in (float, complex) and kind_of_number(value) is int:
        value = value if device.fits(limits_of(value)) else host.compute("float({0})", value)
    value = protocol.exactly(value)
    if type(value) is int and kind in (float, complex):
        return float(value)
    if type(value) is int and not device.fits((value, value), np.int64):
        current().refuse("integer-overflow", f"The integer {value} has more than 64 bits.")
    return value


def require_wide_floats() -> None:
    """Refuse on a backend that has no 64-bit floats."""
    if (backend := jax.default_backend()) not in ("cpu", "gpu"):
        what = f"This line needs a Python float of 64 bits, which the {backend} backend lacks."
        current().refuse("needs-a-value", what)


class LastOperation(NamedTuple):
    """The sum or the product that made a float, which XLA may merge with the next one."""

    is_product: bool
    has_constant: bool
