"""Symbolic sizes: JAX's dimension expressions, over symbols whose bounds are known."""

from __future__ import annotations

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax

Dim = Any  # an int, or one of JAX's expressions, whose class has no public name
T = TypeVar("T")
Range = tuple[int, int]

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Max": max, "Min": min,
}  # fmt: skip
_FUNCTIONS = {"floordiv": "FloorDiv", "mod": "Mod", "max": "Max", "min": "Min"}


class Scope(jax.export.SymbolicScope):
    """The symbols of one trace. JAX takes each to be 1 at least, so a size is one plus a shift."""

    def __init__(self) -> None:
        super().__init__()
        self.highs: dict[str, int] = {}

    def size(self, low: int, high: int) -> Dim:
        """A new size that lies between these bounds."""
        name = f"n{len(self.highs)}"
        self.highs[name] = high - low + 1
        return jax.export.symbolic_shape(name, scope=self)[0] + (low - 1)


def varies(dim: Dim) -> bool:
    """Whether `dim` is a symbolic size of ours, as against a number or one of `jax.export`."""
    return type(dim) is not int and jax.export.is_symbolic_dim(dim) and isinstance(dim.scope, Scope)


def any_varies(atoms: Iterable[Any]) -> bool:
    """Whether any of these variables or tracers has a symbolic size."""
    return any(varies(dim) for atom in atoms for dim in getattr(atom.aval, "shape", ()))


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text.replace("^", "**"), mode="eval").body


def evaluate(dim: Dim, symbol: Callable[[str], T], apply: Callable[[str, Any, Any], T]) -> Any:
    """The value of `dim`, given that of each symbol, and a way to do each of `OPERATIONS`."""

    def value(node: Any) -> Any:
        match node:
            case ast.Name():
                return symbol(node.id)
            case ast.UnaryOp():
                return combined("Sub", 0, value(node.operand))
            case ast.Call():
                return combined(_FUNCTIONS[node.func.id], *map(value, node.args))  # type: ignore[attr-defined]
            case ast.BinOp(op=ast.Pow()):
                factors = [value(node.left)] * value(node.right)
                return functools.reduce(functools.partial(combined, "Mult"), factors)
            case ast.BinOp():
                return combined(type(node.op).__name__, value(node.left), value(node.right))
        return node.value

    def combined(name: str, left: Any, right: Any) -> Any:
        is_fixed = type(left) is int and type(right) is int
        return OPERATIONS[name](left, right) if is_fixed else apply(name, left, right)

    return value(_parsed(str(dim))) if varies(dim) else int(dim)


def at(dim: Dim, symbol: Callable[[str], int]) -> int:
    """The number that `dim` is for these values of its symbols."""
    found: int = evaluate(dim, symbol, lambda *_: 0)
    return found


def symbols(dim: Dim) -> list[str]:
    """The names of the symbols in `dim`."""
    nodes = ast.walk(_parsed(str(dim)))
    return sorted({x.id for x in nodes if type(x) is ast.Name} - _FUNCTIONS.keys())


def shifted(dim: Dim) -> tuple[str, int] | None:
    """The symbol and the constant of which `dim` is the sum, if it is such a sum."""
    match _parsed(str(dim)):
        case ast.Name(id=name):
            return name, 0
        case ast.BinOp(ast.Name(id=name), ast.Add() | ast.Sub(), ast.Constant()):
            return name, at(dim, lambda _: 0)
    return None


def _range(name: str, left: Range | int, right: Range | int) -> Range:
    one, other = ((x, x) if isinstance(x, int) else x for x in (left, right))
    if name in ("FloorDiv", "Mod"):  # Nothing reads a size that is a quotient by zero.
        other = max(other[0], 1), max(other[1], 1)
    if name == "Mod":
        return 0, other[1] - 1
    corners = [*itertools.starmap(OPERATIONS[name], itertools.product(one, other))]
    return min(corners), max(corners)


def bounds(dim: Dim) -> Range:
    """The least and the greatest value of `dim`, or wider ones."""
    found = evaluate(dim, lambda name: (1, dim.scope.highs[name]), _range)
    return (found, found) if type(found) is int else found


def vanishes(dim: Dim) -> bool:
    """Whether `dim` is sure to be zero, as the gap between the sizes of `x[1:]` and `x[:-1]` is.

    Sums, minima and maxima of one symbol are linear beyond their constants, so a few values tell.
    """
    text, (name, *others) = str(dim), symbols(dim)
    reach = sum(x.value for x in ast.walk(_parsed(text)) if type(x) is ast.Constant)  # type: ignore[misc]
    if others or reach > 64 or any(sign in text for sign in ("*", "^", "floordiv", "mod")):
        return False
    return not any(at(dim, {name: n}.__getitem__) for n in range(1, 2 * reach + 3))


def room(dim: Dim) -> int:
    """The length to which an axis of this size is padded."""
    return max(bounds(dim)[1], 1) if varies(dim) else int(dim)


def rooms(shape: Iterable[Dim]) -> tuple[int, ...]:
    """The padded shape."""
    return tuple(map(room, shape))


def same(one: object, other: object) -> bool:
    """Whether two sizes or shapes are one expression. `==` would count as a library's question."""
    return str(one) == str(other)
