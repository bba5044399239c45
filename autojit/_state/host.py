"""Python and NumPy values that differ from call to call, or from iteration to iteration.

A `Host` records the Python done on it, which is replayed at each call, so it stays exact. Where
it meets an array it becomes an input of the program. Code that needs the value itself pins it:
the program is then only good for that value.
"""

from __future__ import annotations

import copy
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._ir import jaxprs
from autojit._state import tables
from autojit._state.exprs import Expr, evaluator, fields, upstream, value_of
from autojit._state.tables import FAILED, NAMES, TEMPLATES
from autojit._state.trace import active, current

NUMBERS = (bool, int, float, complex)
DUNDERS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift",
    "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Eq": "eq", "NotEq": "ne", "Lt": "lt",
    "LtE": "le", "Gt": "gt", "GtE": "ge", "USub": "neg", "UAdd": "pos", "Invert": "invert",
    "Abs": "abs",
}  # fmt: skip


def is_numpy(value: Any) -> bool:
    return type(value) is np.ndarray or issubclass(type(value), np.generic)


def with_operators(cls: Any) -> Any:
    """Give a stand-in Python's operators, for code that was not rewritten, through `operate`."""
    for name, dunder in DUNDERS.items():
        setattr(cls, f"__{dunder}__", lambda *operands, name=name: cls.operate(name, *operands))
        if name in tables.ARITHMETIC:
            setattr(cls, f"__r{dunder}__", lambda b, a, name=name: cls.operate(name, a, b))
    return cls


@with_operators
class Host:
    __slots__ = ("expr", "stale")
    __array_priority__ = 1000

    def __init__(self, expr: Expr) -> None:
        self.expr, self.stale = expr, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.expr.value)

    @staticmethod
    def operate(name: str, *operands: Any) -> Any:
        if active() and all(map(is_host, operands)):
            return compute(TEMPLATES[name], *operands)
        convert = to_device if active() and any(map(jaxprs.is_jax, operands)) else pin
        return evaluator(TEMPLATES[name], len(operands))(*map(convert, operands))

    def __jax_array__(self) -> Any:
        return to_device(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.expr.value, name):
            raise AttributeError(f"{type(self.expr.value).__name__!r} has no attribute {name!r}")
        return getattr(pin(self), name)

    def __bool__(self) -> bool:
        return bool(pin(compute(TEMPLATES["Bool"], self) if active() else self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(pin(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (pin(self),)


def _pinning(function: Any) -> Any:
    return lambda self, *args: function(pin(self), *args)


for _name, _function in {
    "index": operator.index, "int": int, "float": float, "complex": complex, "hash": hash,
    "str": str, "repr": repr, "format": format, "round": round, "floor": math.floor,
    "ceil": math.ceil, "trunc": math.trunc, "len": len, "iter": iter, "divmod": divmod,
    "getitem": operator.getitem, "contains": operator.contains,
}.items():  # fmt: skip
    setattr(Host, f"__{_name}__", _pinning(_function))


def sample(value: Any) -> Any:
    """The value that a `Host` has in this call, for asking its type or shape."""
    return value.expr.value if type(value) is Host else value


def is_host(value: Any) -> bool:
    """Whether the host will know this number, string or NumPy value at every call."""
    return type(value) in (Host, str, *NUMBERS) or is_numpy(value)


def is_indexed(value: Any) -> bool:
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
    if type(left) in (tuple, list):
        return len(left) == len(right) and all(map(same_value, left, right))
    return bool(left == right)


def fix(expr: Expr) -> Any:
    """Make the program good only for the value that `expr` has now, and return that."""
    trace, value = current(), expr.value
    if expr.axes:
        trace.decline(tables.innermost(expr), "its body needs the real value of the index")
    if type(value) is np.ndarray and expr not in trace.pinned:
        expr.value = value = value.copy()
        value.flags.writeable = False
    if expr not in trace.pinned:
        trace.pinned.add(expr)
        if value is None or type(value) is bool:
            trace.guard("{0} is {1}", expr, value)
        elif type(value) in (int, str) or (type(value) is float and value and value == value):
            trace.guard("type({0}) is {2} and {0} == {1}", expr, value, type(value))
        else:
            trace.guard("{2}({0}, {1})", expr, value, same_value)
    return value


def pin(value: Any) -> Any:
    if type(value) is not Host:
        return value
    if (trace := active()) is None:
        return value.expr.value
    for source in upstream([value.expr], lambda expr: expr not in trace.pinned):
        role, why = trace.reads.get(source.label, ("", ""))
        if why == "annotated Traced":
            trace.refuse("needs-a-value", f"`{source.label}` is `Traced`, but its value is needed.")
        if role == "input" and source is value.expr:
            trace.reads[source.label] = "static", "its value is needed while tracing"
    expr = argument(value)
    return fix(expr) if type(expr) is Expr else expr


def argument(value: Any) -> Any:
    """`value` as an argument of an expression. Containers are rebuilt at each call."""
    if type(value) is Host:
        if value.stale:
            current().refuse("numpy-in-place", "This NumPy array was changed under another name.")
        return value.expr.value if value.expr in current().pinned else value.expr
    if type(value) is np.ndarray:
        return frozen(value)
    if type(value) is slice:
        return tables.rebuilt("slice({0}, {1}, {2})", [*map(argument, _parts(value))])
    if type(value) in (tuple, list, dict):
        parts = [*map(argument, _parts(value))]
        template = {tuple: "({})", list: "[{}]", dict: "dict([{}])"}[type(value)]
        if any(type(part) is Expr for part in parts):
            return tables.rebuilt(template.format(fields(len(parts))), parts)
        return type(value)(parts)
    return value


def _parts(value: Any) -> Any:
    if type(value) is slice:
        return value.start, value.stop, value.step
    return value.items() if type(value) is dict else value


def frozen(array: Any) -> Any:
    """A copy of a NumPy array that the traced code may yet change, since JAX keeps a reference."""
    if not array.flags.writeable:
        return array
    copies = current().frozen
    if id(array) not in copies:
        copies[id(array)] = array, array.copy()
    return copies[id(array)][1]


def compute(template: str, *operands: Any) -> Any:
    """Do Python on host values now, and at every call."""
    trace, args = current(), [argument(operand) for operand in operands]
    exprs = [arg for arg in args if type(arg) is Expr]
    run = evaluator(template, len(args))
    if not exprs:
        return run(*args)
    if any(expr.axes for expr in exprs):
        return _for_each_iteration(template, args)
    try:
        expr = Expr(template, args, run(*map(value_of, args)))
    except Exception:
        for arg in exprs:  # The traced code may go on from this failure.
            fix(arg)
        raise
    trace.steps.append(expr)
    expr.linear = tables.linear(NAMES.get(template, ""), args)
    if not _keeps_type(template, args):
        guard_signature(expr)
    return wrap(expr)


def guard_signature(expr: Expr) -> None:
    current().guard("type({0}) is {1}", expr, type(expr.value))
    if type(expr.value) is np.ndarray:
        current().guard(
            "{0}.shape == {1} and {0}.dtype == {2}", expr, *tables.signature(expr.value)[1:]
        )


def _keeps_type(template: str, args: list[Any]) -> bool:
    """Whether the types of the operands decide that of the result."""
    scalars = all(type(value_of(arg)) in NUMBERS for arg in args)
    return scalars and NAMES.get(template, "Pow") not in ("Pow", "Min", "Max", "Select")


def _for_each_iteration(template: str, args: list[Any]) -> Any:
    trace, name = current(), NAMES.get(template, "")
    expr = tables.rebuilt(template, args)
    if type(expr) is not Expr:
        return expr
    divisor = args[-1]
    if name in ("Div", "FloorDiv", "Mod") and type(divisor) is Expr and not divisor.axes:
        total = _keeps_type(template, args) and pin(compute(TEMPLATES["Bool"], Host(divisor)))
    else:
        total = name not in ("Div", "FloorDiv", "Mod", "LShift", "RShift") or expr.bounds
        total = total and _keeps_type(template, args)
    if name in ("Min", "Max", "Select"):
        total = len({tables.signature(value_of(arg)) for arg in args[-2:]}) == 1
    axis = tables.innermost(expr)
    if expr.value is FAILED and not any(loop.guessing for loop in expr.axes):
        expr.value = tables.some_value(expr)
    if expr.value is FAILED:
        trace.decline(axis, "arithmetic on its index raises an exception")
    if not total:
        trace.checks.append((expr, tuple(trace.masks)))
    if type(expr.value) is bool and expr.bounds and expr.bounds[0] == expr.bounds[1]:
        return bool(expr.bounds[0])
    return wrap(expr)


def wrap(arg: Any) -> Any:
    """The stand-in for an expression. Only numbers, strings and NumPy values can have one."""
    if type(arg) is not Expr:
        return arg
    if type(arg.value) is tuple:
        pin(compute("len({0})", Host(arg))) if not arg.axes else _require_length(arg)
        return tuple(compute("{0}[{1}]", Host(arg), i) for i in range(len(arg.value)))
    return Host(arg) if is_host(arg.value) else copy.deepcopy(fix(arg))


def _require_length(expr: Expr) -> None:
    check = tables.rebuilt("1 // (len({0}) == {1})", [expr, len(expr.value)])
    current().checks.append((check, tuple(current().masks)))


# Onto the device


def int_range() -> tuple[int, int]:
    info = np.iinfo(jax.dtypes.canonicalize_dtype(int))
    return int(info.min), int(info.max)


def fits(bounds: Any) -> bool:
    low, high = int_range()
    return bounds is not None and low <= bounds[0] and bounds[1] <= high


def narrowed(value: Any) -> Any:
    """A private copy of a NumPy value in JAX's dtype, or None if its integers do not fit."""
    dtype = jax.dtypes.canonicalize_dtype(int if value.dtype == object else value.dtype)
    if value.dtype != dtype and np.issubdtype(dtype, np.integer) and value.size:
        info = np.iinfo(dtype)
        if value.min() < info.min or value.max() > info.max:
            return None
    return np.array(value, dtype)


def to_device(value: Any) -> Any:
    """What JAX should be given for `value`: a tracer for a `Host`, weak if Python's own."""
    if type(value) is not Host:
        return frozen(value) if type(value) is np.ndarray else value
    expr = argument(value)
    if type(expr) is not Expr or type(expr.value) is str:
        return pin(value)
    done: dict[Expr, Any] = {}
    for part in upstream([expr], lambda part: bool(part.axes) and _is_native(part)):
        done[part] = _natively(part, done)
    return done[expr] if expr in done else _from_host(expr)


def _from_host(expr: Expr) -> Any:
    trace, value = current(), expr.value
    if expr in trace.converted:
        return trace.converted[expr]
    if expr.axes:
        return _from_table(expr)
    if type(value) is int and not fits((value, value)):
        return fix(expr)
    if type(value) is int:
        trace.guard("{1} <= {0} <= {2}", expr, *int_range())
    if type(value) in NUMBERS:
        return trace.converted.setdefault(expr, trace.input(expr, jax.typeof(value)))
    if value.dtype.kind in "OSUMm":
        return fix(expr)
    trace.converted[expr] = array_input(expr)
    return trace.converted[expr]


def array_input(expr: Any) -> Any:
    """The tracer for a NumPy value, or for an expression that gives one at each call."""
    trace = current()
    ready, label = tables.derived(narrowed, [expr]), getattr(expr, "label", "")
    if value_of(ready) is None:
        name = f"`{label}`" if label else "This value"
        trace.refuse("integer-overflow", f"{name} holds an integer that JAX would truncate.")
    if type(ready) is not Expr:
        return jnp.asarray(ready)
    ready.label = label
    trace.guard("{0} is not None", ready)
    return trace.input(ready, jax.typeof(ready.value))


def _from_table(expr: Expr) -> Any:
    if any(axis.guessing for axis in expr.axes):  # This trace of the body will be thrown away.
        index = tables.innermost(expr).tracer
        dtype = jax.dtypes.canonicalize_dtype(
            type(expr.value) if type(expr.value) in NUMBERS else expr.value.dtype
        )
        values = jnp.broadcast_to(index.astype(dtype), np.shape(expr.value))
    else:
        table, axes = tables.table(expr)
        values = jaxprs.element(array_input(table), [axis.tracer for axis in axes])
    return jaxprs.cast(values, values.dtype, type(expr.value) in (int, float, complex))


def _is_native(expr: Expr) -> bool:
    """Whether the device's arithmetic gives Python's result, to one rounding for a float."""
    if expr is tables.innermost(expr).index:
        return True
    name, values = NAMES.get(expr.template), [value_of(arg) for arg in expr.args]
    if name is None or any(type(value) not in (bool, int, float) for value in values):
        return False
    bounds = [tables.bounds_of(arg) for arg in expr.args]
    if name == "Select" and type(values[1]) is not type(values[2]):
        return False
    if any(type(v) is not float and not fits(b) for v, b in zip(values, bounds, strict=True)):
        return False
    if type(expr.value) is not float:
        return fits(expr.bounds) and float not in map(type, values)
    # Products lose nothing to cancellation, nor do sums of terms of one sign.
    one_sign = all(b and b[0] >= 0 for b in bounds)
    moderate = all(b is None or not any(b) or 1e-18 < max(map(abs, b)) < 1e18 for b in bounds)
    return moderate and (name in ("Mult", "Div", "USub", "Select") or (name == "Add" and one_sign))


def _natively(expr: Expr, done: dict[Expr, Any]) -> Any:
    if not expr.args:
        return tables.innermost(expr).tracer
    name = NAMES[expr.template]
    args = [
        a if type(a) is not Expr else done[a] if a in done else _from_host(a) for a in expr.args
    ]
    if name in ("Mod", "FloorDiv") and all(
        b and b[0] >= 0 for b in map(tables.bounds_of, expr.args)
    ):
        name = f"Positive{name}"
    return jaxprs.scalar_operation(name, args, type(expr.value))


def is_declared_traced(value: Host) -> bool:
    reads = current().reads
    sources = upstream([value.expr], lambda _: True)
    return any(reads.get(expr.label, ("", ""))[1] == "annotated Traced" for expr in sources)


def wrap_table(items: Any) -> Any:
    """A list of host values, ready to be an operand many times over."""
    table = argument(tuple(items))
    return Host(table) if type(table) is Expr else Table(table)


class Table(tuple[Any, ...]):
    __slots__ = ()
