"""Python numbers that depend on array data: Python's operators, at JAX's width."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from autojit._context.ownership import here
from autojit._ir import casts, scalars
from autojit._report.errors import refusal
from autojit._state import device, failures, host, proofs
from autojit._state.exprs import Bounds, evaluator
from autojit._state.host import NUMBERS, Host
from autojit._state.tables import COMPARISONS, TEMPLATES
from autojit._state.trace import current, is_array

Drift = tuple[Any, int, int]  # a carried number, and the least and most that was added to it
Facts = frozenset[tuple[object, int]]  # values that numbers cannot have, by the numbers' names


@host.with_operators
class Number:
    __slots__ = ("bounds", "digits", "drift", "facts", "kind", "name", "tracer")
    __array_priority__ = 1000

    def __init__(self, tracer: Any, kind: type, bounds: Bounds | None = None) -> None:
        self.tracer = casts.cast(tracer, casts.dtype_of(kind), kind is not bool)
        self.kind, self.bounds = kind, (0, 1) if kind is bool else bounds
        self.drift: Drift | None = None
        self.digits: int | None = None  # if it was rounded to these, which float32 cannot hold
        self.name = object()
        # For a test: what follows from each outcome.
        self.facts: dict[bool, Facts] = {o: frozenset([(self.name, not o)]) for o in (False, True)}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    @staticmethod
    def operate(name: str, *operands: Any) -> Any:
        if all(map(is_number, operands)):
            return arithmetic(name, *operands)
        if not all(is_array(x) or host.is_numpy(host.sample(x)) or is_number(x) for x in operands):
            return NotImplemented
        return evaluator(TEMPLATES[name], len(operands))(*map(to_device, operands))

    def __jax_array__(self) -> Any:
        return self.tracer

    def _needs_value(self, *_: Any, **__: Any) -> Any:
        what = f"This line needs the value of a Python {self.kind.__name__} that is traced."
        current().refuse("needs-a-value", what)

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __hash__ = _needs_value
    __str__ = __repr__ = __format__ = __array__ = __round__ = __reduce_ex__ = _needs_value

    def __deepcopy__(self, memo: Any = None) -> Number:
        return self

    __copy__ = __deepcopy__


def kind_of_number(value: Any) -> type | None:
    kind = value.kind if type(value) is Number else type(host.sample(value))
    return kind if kind in NUMBERS else None


def is_number(value: Any) -> bool:
    return kind_of_number(value) is not None


def widest(*values: Any) -> type:
    return NUMBERS[max(NUMBERS.index(kind_of_number(value)) for value in values)]


def bounds_of(value: Any) -> Bounds | None:
    if type(value) is Number:
        return value.bounds
    return proofs.bounds_of(value.expr if type(value) is Host else value)


def to_device(value: Any) -> Any:
    return value.tracer if type(value) is Number else device.to_device(value)


def operand(value: Any, kind: type) -> Any:
    """A number on the device, for an operation in `kind`."""
    if type(value) is Host and kind is float and kind_of_number(value) is int:
        value = value if device.fits(bounds_of(value)) else host.compute("float({0})", value)
    value = to_device(value)
    if type(value) is int and kind in (float, complex):
        return float(value)
    if type(value) is int and not device.fits((value, value)):
        current().refuse("integer-overflow", f"The integer {value} meets a traced value.")
    return value


def arithmetic(name: str, *operands: Any) -> Any:
    """An operator on Python numbers, of which one at least is a `Number`."""
    kind, limits = widest(*operands), [bounds_of(value) for value in operands]
    bounds = proofs.interval(name, *limits) if kind in (bool, int) else None
    if name in COMPARISONS or name in ("Not", "Bool"):
        if bounds and bounds[0] == bounds[1]:
            return bool(bounds[0])
        huge = any(type(x) is int and not device.fits((x, x)) for x in operands)
        args = [operand(value, float if huge else kind) for value in operands]
        test = Number(scalars.scalar_operation(name, args, bool), bool)
        if name == "Not" and kind is bool:
            test.facts = {o: test.facts[o] | operands[0].facts[not o] for o in (False, True)}
        return test
    evaluator(TEMPLATES[name], len(operands))(*(widest(x)(1) for x in operands))  # its TypeError
    if kind is bool and name not in ("BitAnd", "BitOr", "BitXor"):
        kind = int
    negative = not (limits[-1] and limits[-1][0] >= 0)
    if kind is int and (name == "Div" or (name == "Pow" and limits[1] and limits[1][1] < 0)):
        kind = float
    args = [operand(value, kind) for value in operands]
    if name in ("Div", "FloorDiv", "Mod") and not (limits[1] and limits[1][0] * limits[1][1] > 0):
        _check(args[1] == 0, name, operands, 1, 0)
    elif name in ("LShift", "RShift") and negative:
        _check(args[1] < 0, name, operands, 1, -1)
    elif name == "Pow":
        _check_power(kind, args, operands, negative)
    result = Number(scalars.scalar_operation(name, args, kind), kind)
    if kind is int and device.fits(bounds):
        result.bounds = bounds
        result.drift = _drift(name, operands, limits)
    elif kind is int and name in ("Add", "Sub", "Mult", "Pow", "LShift", "USub", "Abs"):
        wide = [jnp.asarray(arg, float) for arg in args]
        rough = (
            wide[0] * 2 ** wide[1]
            if name == "LShift"
            else evaluator(TEMPLATES[name], len(wide))(*wide)
        )
        failures.overflow_if(abs(rough - result.tracer) > float(device.int_range()[1]))
    elif kind is int and name == "Mod" and limits[1] and limits[1][0] > 0:
        result.bounds = 0, limits[1][1] - 1
    return result


def _check(test: Any, name: str, operands: Any, *example: int) -> None:
    """Raise, if `test` turns out true, what Python raises for the `example` operands."""
    try:
        evaluator(TEMPLATES[name], 2)(
            *(widest(x)(n) for x, n in zip(operands, example, strict=True))
        )
    except (ArithmeticError, ValueError) as error:
        if test is not False:
            failures.fail_if(test, error.with_traceback(None))


def _check_power(kind: type, args: list[Any], operands: Any, negative: bool) -> None:
    changes = refusal("sides-differ", "The type of this power depends on a traced value.", here())
    if negative and kind is int:
        failures.fail_if(args[1] < 0, changes)
    elif negative and kind is float:
        _check((args[0] == 0) & (args[1] < 0), "Pow", operands, 0, -1)
    if kind is float and kind_of_number(operands[1]) is float:
        test = (args[0] < 0) & (args[1] % 1 != 0)
        if (type(args[1]) is not float or args[1] % 1) and test is not False:
            failures.fail_if(test, changes)


def _drift(name: str, operands: Any, limits: list[Any]) -> Drift | None:
    for side in {"Add": (0, 1), "Sub": (0,)}.get(name, ()):
        if type(operands[side]) is Number and (drift := operands[side].drift):
            low, high = proofs.interval(name, drift[1:], limits[1 - side]) or (0, 0)
            return drift[0], low, high
    return None
