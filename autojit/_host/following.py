"""Follow a trusted library's function, as if it were the user's, where it gets a changing number.

optax works out `1 - decay` in Python, with 64 bits. An array in place of `decay` would have 32.
Following all its calls would double the time that they take to trace.
"""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from autojit import _rewrite
from autojit._context import markers, ownership
from autojit._host import modes
from autojit._objects import adapters, namespaces
from autojit._values import host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number
from autojit._values.unions import is_mixed


def rewritten_for(fn: Any, values: Sequence[object]) -> types.FunctionType | None:
    """`fn` rewritten, if it is such a function and there is such a number in `values`."""
    if type(fn) is not types.FunctionType or markers.is_skipped(fn):
        return None
    if not ownership.is_followed_for_numbers(ownership.module_of(fn)):
        return None
    if not any(map(_is_changing_number, modes.in_trees(values))):
        return None
    if (code := _rewrite.rewritten(fn.__code__, fn.__globals__)) is None:
        return None
    scope = namespaces.module_scope(fn.__globals__)
    twin = types.FunctionType(code, scope, fn.__name__, fn.__defaults__, fn.__closure__)
    twin.__kwdefaults__ = fn.__kwdefaults__
    return twin


def closes_over_numpy(fn: types.FunctionType) -> bool:
    """Whether `fn` is such a function, and was made with a NumPy array in place of a number."""
    if not ownership.is_followed_for_numbers(ownership.module_of(fn)):
        return False
    held = (value for cell in fn.__closure__ or () for value in adapters.CELL.items(cell).values())
    return np.ndarray in map(type, held)


def _is_changing_number(value: object) -> bool:
    is_scalar = type(value) is host.Host and not getattr(host.sample(value), "ndim", 0)
    return is_scalar or type(value) in (Number, Staged) or is_mixed(value)
