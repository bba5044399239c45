"""A row of the table of functions that run on the device: which arguments are data, and how."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np


class Unsupported(Exception):
    """Raised where a row does not cover these arguments, which leaves the call to the host."""


@dataclasses.dataclass
class Outcome:
    """What a row knows of a call's result, and the errors that it finds in the data."""

    like: Any  # what NumPy gives for samples
    errors: list[tuple[jax.Array, Exception]] = dataclasses.field(default_factory=list)
    # Where NumPy would warn, besides where it makes a NaN or an infinity.
    warnings: list[Callable[[], jax.Array]] = dataclasses.field(default_factory=list)

    def fail_if(self, test: jax.Array, error: Exception) -> None:
        """Have the call raise `error` if any of `test` turns out true."""
        self.errors.append((test.any() if test.ndim else test, error))


class Cast(enum.Enum):
    """The dtype that a function's data is given before the device works on it."""

    RESULT = enum.auto()
    COMMON = enum.auto()  # to all the data
    INEXACT = enum.auto()  # the common one, or float64 for integers
    DOUBLE = enum.auto()  # float64 or complex128, as `np.linalg` takes everything

    def dtype(self, given: Sequence[Any], like: Any) -> np.dtype[Any]:
        """That dtype, for these dtypes or Python numbers, and this sample of the result."""
        if self is Cast.RESULT:
            return np.result_type(jax.tree.leaves(like)[0])
        dtype = np.result_type(*given)
        if self is Cast.COMMON and dtype.kind == "f":
            if all(np.result_type(each).kind in "biu" for each in given):
                raise Unsupported  # NumPy compares int64 with uint64 exactly.
        if self is Cast.DOUBLE or (self is Cast.INEXACT and dtype.kind not in "fc"):
            return np.result_type(dtype, float)
        return dtype


@dataclasses.dataclass(frozen=True)
class Row:
    """How the device works out one function.

    `parameters` are NumPy's, as far as the row covers them. Those after `*` are keywords alone.
    A name that ends in `!` is data that is cast, in `?` data that keeps its dtype, and in `+` a
    sequence of data. One that begins with `-` is dropped, and any other is a constant. `*name`
    takes all the positional arguments that are left, as data. `lower` is given an `Outcome`, the
    data in order with None for what is missing, and the constants by name. With no `lower`, the
    function always gives a view of its first argument, and all else is a constant.
    """

    parameters: str
    lower: Callable[..., Any] | None
    cast: Cast = Cast.RESULT
    kinds: str = "biufc"  # of the dtypes that it covers
    only_moves: bool = False  # It does no arithmetic, so the host does it if it has the data.
    applies: Callable[[Mapping[str, object]], bool] | None = None  # to the bound arguments

    def covers(self, args: Sequence[object], kwargs: dict[str, Any]) -> bool:
        """Whether the row is to be tried for this call."""
        try:
            return self.applies is None or self.applies(self.bound(args, kwargs))
        except Unsupported:
            return False

    def bound(self, args: Sequence[object], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by parameter, in the row's order. Missing data is None."""
        names = self.parameters.split()
        leading = names[: names.index("*")] if "*" in names else names
        found: dict[str, Any] = {}
        for at, name in enumerate(leading):
            if name[0] == "*":
                found[name], args = tuple(args[at:]), args[:at]
            elif at < len(args):
                found[name] = args[at]
        plain = {name.strip("-!?+"): name for name in names}
        if len(args) > len(leading) or not kwargs.keys() <= plain.keys():
            raise Unsupported
        found |= {plain[name]: value for name, value in kwargs.items()}
        return {name: found.get(name) for name in names if name in found or is_data(name)}


def is_data(parameter: str) -> bool:
    """Whether a parameter of a row takes arrays."""
    return parameter[-1] in "!?+" or (parameter[0] == "*" and parameter != "*")


def plainly(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The `lower` of a row for a function of JAX's that takes NumPy's arguments."""
    return lambda _, *data, **constants: fn(*data, **constants)
