"""Guards that cannot change their verdict while a library's closures are the same objects.

An optax optimizer is a tree of closures, with a hundred guards on their code and their cells. A
stateless library never rebinds a cell, so those are checked once for each optimizer.
"""

import types
from collections.abc import Collection, Sequence

from autojit._context import ownership
from autojit._trace.exprs import Expr, Guard, upstream

WORTHWHILE = 20  # lines, below which asking whether they are due costs as much
_UNCHANGING = (type(None), bool, int, float, complex, str, types.CellType)


def _paths(step: Expr | Guard) -> list[Expr]:
    return [arg for arg in step.args if type(arg) is Expr]


def _is_librarys(value: object) -> bool:
    is_function = type(value) is types.FunctionType
    return is_function and ownership.package(ownership.module_of(value)) in ownership.STATELESS


def _fixed(paths: Sequence[Expr]) -> tuple[list[Expr], set[Expr]]:
    """The outermost closures, and the set of them and of all unchanging paths into them."""
    opened = {parent for path in paths for parent in _paths(path)}
    closures, fixed = list[Expr](), set[Expr]()
    for path in paths:
        is_function = _is_librarys(path.value)
        if _paths(path) and fixed.issuperset(_paths(path)):
            if is_function or isinstance(path.value, tuple) or type(path.value) in _UNCHANGING:
                fixed.add(path)
        elif is_function and path in opened:
            closures.append(path)
            fixed.add(path)
    return closures, fixed


def split(steps: Sequence[Expr | Guard], used: Collection[Expr]) -> tuple[list[Expr], set[int]]:
    """The closures, and the positions of the steps that depend on nothing else.

    `used` is what the rest of the call needs, which includes any cell that it writes.
    """
    closures, fixed = _fixed([step for step in steps if type(step) is Expr and step not in used])
    settled = {i for i, step in enumerate(steps) if _paths(step) and fixed >= {*_paths(step)}}
    live = (path for i, step in enumerate(steps) if i not in settled for path in _paths(step))
    needed = set(upstream([*used, *closures, *live], lambda _: True))
    found = {i for i in settled if isinstance(steps[i], Guard) or steps[i] not in needed}
    return (closures, found) if len(found) >= WORTHWHILE else ([], set())
