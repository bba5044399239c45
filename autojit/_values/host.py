"""Python and NumPy values that differ from call to call, or from iteration to iteration.

A `Host` records the Python done on it, which is replayed at each call, so it stays exact. Where
it meets an array it becomes an input of the program. Code that needs the value itself pins it:
the program is then only good for that value.
"""

from __future__ import annotations

import contextlib
import copy
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autojit._context import ownership
from autojit._ir import jaxprs
from autojit._trace import index_tables, intervals, operator_names, templates
from autojit._trace.context import active, current
from autojit._trace.exprs import Expr, evaluator, fields, upstream, value_of
from autojit._trace.index_tables import FAILED
from autojit._trace.operator_names import DUNDERS, NAMES, TEMPLATES
from autojit._values import protocol
from autojit._values.protocol import StandIn

NUMBERS = (bool, int, float, complex)
_GENTLE = "Add", "Sub", "Mult", "FloorDiv", "Mod", "USub", "Abs", "Min", "Max", "Select"
_DISPLAYS: dict[type, str] = {tuple: "({})", list: "[{}]", dict: "dict([{}])"}


def is_numpy(value: object) -> bool:
    """Whether `value` is a plain NumPy array or a NumPy scalar."""
    return type(value) is np.ndarray or issubclass(type(value), np.generic)


def with_operators(cls: Any) -> Any:
    """Give a stand-in Python's operators, for code that was not rewritten, through `operate`."""
    for name, dunder in DUNDERS.items():
        setattr(cls, f"__{dunder}__", lambda *operands, name=name: cls.operate(name, *operands))
        if name in operator_names.ARITHMETIC:
            setattr(cls, f"__r{dunder}__", lambda b, a, name=name: cls.operate(name, a, b))
    return cls


@with_operators
class Host(StandIn):
    """A value that the host works out, from `expr`, at each call or iteration."""

    __slots__ = ("expr",)
    precedence = 0
    __array_priority__ = 1000

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.expr.value)

    @staticmethod
    def operate(name: str, *operands: object) -> Any:
        """Apply an operator: on the host if it knows every operand, and otherwise as JAX would."""
        if active() and all(map(is_host, operands)):
            return compute(TEMPLATES[name], *operands)
        if any(protocol.is_stand_in(x) and type(x) is not Host for x in operands):
            return protocol.operate(name, *operands)
        convert = protocol.to_device if active() and any(map(jaxprs.is_jax, operands)) else pin
        return evaluator(TEMPLATES[name], len(operands))(*map(convert, operands))

    def __jax_array__(self) -> Any:
        return protocol.to_device(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.expr.value, name):
            raise AttributeError(f"{type(self.expr.value).__name__!r} has no attribute {name!r}")
        return getattr(pin(self), name)

    def __bool__(self) -> bool:
        return bool(pin(compute(TEMPLATES["Bool"], self) if active() else self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(pin(self), dtype)

    def __deepcopy__(self, memo: object = None) -> Any:
        return compute("{0}.copy()", self) if type(self.expr.value) is np.ndarray else self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: object) -> Any:
        return copy.copy, (pin(self),)


def _pinning(function: Any) -> Callable[..., object]:
    return lambda self, *args: function(pin(self), *args)


for _name, _function in {
    "index": operator.index, "int": int, "float": float, "complex": complex, "hash": hash,
    "str": str, "repr": repr, "format": format, "round": round, "floor": math.floor,
    "ceil": math.ceil, "trunc": math.trunc, "len": len, "iter": iter, "divmod": divmod,
    "getitem": operator.getitem, "contains": operator.contains,
}.items():  # fmt: skip
    setattr(Host, f"__{_name}__", _pinning(_function))


def sample(value: object) -> Any:
    """The value that a `Host` has in this call, for asking its type or shape."""
    return value.expr.value if type(value) is Host else value


def is_host(value: object) -> bool:
    """Whether the host will know this number, string or NumPy value at every call."""
    return type(value) in (Host, str, *NUMBERS) or is_numpy(value)


def is_indexed(value: object) -> bool:
    """Whether `value` is a `Host` that varies with the index of a rolled loop."""
    return type(value) is Host and bool(value.expr.axes)


def same_value(left: Any, right: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and under which NaN is NaN."""
    if type(left) is not type(right):
        return False
    if type(left) in (float, complex):
        return repr(left) == repr(right)
    if is_numpy(left):
        alike = left.shape == right.shape and left.dtype == right.dtype
        return bool(alike and left.tobytes() == right.tobytes())
    if type(left) in (tuple, list, frozenset):
        return len(left) == len(right) and all(map(same_value, left, right))
    if type(left) is dict:
        return same_value([*left.items()], [*right.items()])
    shown = type(left).__module__ in ("datetime", "decimal") or type(left) is range
    return bool(left == right) and (not shown or repr(left) == repr(right))


def fix(expr: Expr) -> Any:
    """Make the program good only for the value that `expr` has now, and return that."""
    trace, value = current(), expr.value
    if expr.axes:
        trace.decline(index_tables.innermost(expr), "its body needs the real value of the index")
    if trace.scope.flags and not expr.pinned and _may_differ(expr):
        trace.decline(trace.scope.flags[-1].site, "a side needs the value of a number")
    if type(value) is np.ndarray and not expr.pinned:
        expr.value = value = value.copy(order="K")
        value.flags.writeable = False
        if expr.label:
            trace.objects.constants[id(value)] = expr
    if not expr.pinned:
        expr.pinned = True
        if value is None or type(value) is bool:
            trace.guard(templates.SAME, expr, value)
        elif type(value) in (int, str) or (type(value) is float and value and value == value):
            trace.guard(templates.SAME_VALUE, expr, value, type(value))
        else:
            held = copy.deepcopy(value) if type(value) in (list, dict, set) else value
            trace.guard("{2}({0}, {1})", expr, held, same_value)
    return value


def _may_differ(expr: Expr) -> bool:
    """Whether pinning `expr` could take a program for each of many values."""
    changes = current().notes.changes
    sources = upstream([expr], lambda _: True) if type(expr.value) is not bool else ()
    return any(part.fresh or part.data or part.key and changes(part.key) for part in sources)


def pin(value: object) -> Any:
    """The real value of a `Host`, for which alone the program is then good. Others pass through."""
    if type(value) is not Host:
        return value
    if (trace := active()) is None:
        return value.expr.value
    if value.expr.declared:
        source = upstream([value.expr], lambda expr: expr.declared)[0]
        trace.refuse("needs-a-value", f"`{source.label}` is `Traced`, but its value is needed.")
    if trace.reads.roles.get(value.expr.label, ("", ""))[0] == "input":
        trace.reads.roles[value.expr.label] = "static", "its value is needed while tracing"
    if type(expr := argument(value)) is not Expr:
        return expr
    expr.place = ownership.here()
    return fix(expr)


def argument(value: Any) -> Any:
    """`value` as an argument of an expression. Containers are rebuilt at each call."""
    if type(value) is Host:
        return value.expr.value if value.expr.pinned else value.expr
    if type(value) is np.ndarray:
        return frozen(value)
    if type(value) is slice:
        return index_tables.rebuilt("slice({0}, {1}, {2})", [*map(argument, _parts(value))])
    if type(value) in (tuple, list, dict):
        parts = [*map(argument, _parts(value))]
        template = _DISPLAYS[type(value)]
        if any(type(part) is Expr for part in parts):
            return index_tables.rebuilt(template.format(fields(len(parts))), parts)
        return type(value)(parts)
    return value


def _parts(value: object) -> Any:
    if type(value) is slice:
        return value.start, value.stop, value.step
    return value.items() if type(value) is dict else value


def frozen(array: np.ndarray) -> np.ndarray:
    """A NumPy array as it is now, for JAX or for an expression, either of which keeps it."""
    if array.flags.writeable:
        (array := array.copy(order="K")).flags.writeable = False
    return array


def compute(template: str, *operands: object) -> Any:
    """Do Python on host values now, and at every call."""
    trace, args = current(), [argument(operand) for operand in operands]
    exprs = [arg for arg in args if type(arg) is Expr]
    run = evaluator(template, len(args))
    if not exprs:
        return run(*args)
    if any(expr.axes for expr in exprs):
        return _for_each_iteration(template, args)
    # A replay would be outside this `np.errstate` or `catch_warnings`.
    is_filtered = warnings.filters is not trace.host.filters and template not in NAMES
    if is_filtered or np.geterr() != trace.numpy.errors:
        return run(*(fix(arg) if type(arg) is Expr else arg for arg in args))
    try:
        expr = step(template, args)
    except Exception:
        for arg in exprs:  # The traced code may go on from this failure.
            fix(arg)
        raise
    expr.linear = intervals.linear(name := NAMES.get(template, ""), args)
    if name and type(expr.value) is int and any(arg.bounds for arg in exprs):  # of a padded length
        expr.bounds = intervals.interval(name, *map(intervals.bounds_of, args))
    if not _keeps_type(template, args):
        guard_signature(expr)
    return wrap(expr)


def step(template: str, args: Sequence[Any], label: str = "") -> Expr:
    """Evaluate an expression now, and at each call that gets here. Others keep this value."""
    trace, run = current(), evaluator(template, len(args))
    taken = trace.scope.flags[-1].taken if trace.scope.flags else None
    with (
        warnings.catch_warnings(action="ignore")
        if taken and not taken.value
        else contextlib.nullcontext()
    ):
        value = run(*map(value_of, args))
    if taken:
        template = f"({template}) if {{{len(args)}}} else {{{len(args) + 1}}}"
        args = [*args, taken, value]
    trace.reads.steps.append(expr := Expr(template, args, value, label))
    return expr


def guard_signature(expr: Expr) -> None:
    """Guard the type of what `expr` gives, and an array's shape and dtype."""
    current().guard("type({0}) is {1}", expr, type(expr.value))
    if type(expr.value) is np.ndarray:
        current().guard(
            "{0}.shape == {1} and {0}.dtype == {2}", expr, *index_tables.signature(expr.value)[1:]
        )


def _keeps_type(template: str, args: list[Any]) -> bool:
    """Whether the types of the operands decide that of the result."""
    scalars = all(type(value_of(arg)) in NUMBERS for arg in args)
    return scalars and NAMES.get(template, "Pow") not in ("Pow", "Min", "Max", "Select")


def _may_overflow(args: list[Any]) -> bool:
    """Whether a float meets an int that may be too large to become one."""
    kinds = [type(value_of(arg)) for arg in args]
    ints = (arg for arg, kind in zip(args, kinds, strict=True) if kind is int)
    parts = upstream([*ints], lambda expr: bool(expr.axes) and not expr.bounds)
    is_steep = any(NAMES.get(part.template) not in _GENTLE for part in parts)
    return is_steep and not {float, complex}.isdisjoint(kinds)


def _for_each_iteration(template: str, args: list[Any]) -> Any:
    trace, name = current(), NAMES.get(template, "")
    expr = index_tables.rebuilt(template, args)
    if type(expr) is not Expr:
        return expr
    divisor = args[-1]
    if name in ("Div", "FloorDiv", "Mod") and type(divisor) is Expr and not divisor.axes:
        total = _keeps_type(template, args) and pin(compute(TEMPLATES["Bool"], Host(divisor)))
    else:
        total = name not in ("Div", "FloorDiv", "Mod", "LShift", "RShift") or expr.bounds
        total = total and _keeps_type(template, args)
    if name in ("Add", "Sub", "Mult", "Div", "FloorDiv", "Mod") and _may_overflow(args):
        total = False
    if name in ("Min", "Max", "Select"):
        total = len({index_tables.signature(value_of(arg)) for arg in args[-2:]}) == 1
    axis = index_tables.innermost(expr)
    if expr.value is FAILED and not any(loop.guessing for loop in expr.axes):
        expr.value = index_tables.some_value(expr)
    if expr.value is FAILED:
        trace.decline(axis, "arithmetic on its index raises an exception")
    if not total:
        trace.flow.checks.append((expr, tuple(trace.scope.masks)))
    if type(expr.value) is bool and expr.bounds and expr.bounds[0] == expr.bounds[1]:
        return bool(expr.bounds[0])
    return wrap(expr)


def wrap(arg: object) -> Any:
    """The stand-in for an expression. Only numbers, strings, ranges and NumPy values have one."""
    if type(arg) is not Expr:
        return arg
    if type(arg.value) is tuple or hasattr(type(arg.value), "_make"):
        _require_length(arg)
        parts = (compute("{0}[{1}]", Host(arg), i) for i in range(len(arg.value)))
        return getattr(type(arg.value), "_make", tuple)(parts)
    known = is_host(arg.value) or (type(arg.value) is range and not arg.axes)
    return Host(arg) if known else copy.deepcopy(fix(arg))


def _require_length(expr: Expr) -> None:
    if not expr.axes:
        pin(compute("len({0})", Host(expr)))
        return
    check = index_tables.rebuilt("1 // (len({0}) == {1})", [expr, len(expr.value)])
    current().flow.checks.append((check, tuple(current().scope.masks)))


def wrap_table(items: Iterable[object]) -> Any:
    """A list of host values, ready to be an operand many times over."""
    table = argument(tuple(items))
    return Host(table) if type(table) is Expr else _Table(table)


class _Table(tuple[Any, ...]):
    """A tuple that `argument` need not look into again."""

    __slots__ = ()
