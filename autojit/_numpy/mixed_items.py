"""NumPy's array of a list whose items are Python numbers on some paths and arrays on others.

NumPy gives a Python number in a list 64 bits, so one such item widens the whole array. A program
is compiled for there being one or for there being none, and a call that differs runs again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autojit._context import ownership
from autojit._numpy import casting
from autojit._report.errors import refusal
from autojit._values import covers, rooms
from autojit._values.host import NUMBERS
from autojit._values.unions import DATA, Union

_DEPENDS = "The dtype of this array depends on whether a Python number is among its items."


class Mixed(NamedTuple):
    """One such item, in runs with the lengths `lead`. `there` flags the outermost run's rows."""

    union: Union
    lead: tuple[int, ...]
    there: jax.Array | None

    @property
    def numbers(self) -> list[int]:
        """The tags of the Python numbers that its cover holds converted."""
        return [tag for tag in self.union.options if tag not in (DATA, self.union.cover)]

    def _is(self, tag: int) -> jax.Array:
        return jnp.broadcast_to(covers.tags(self.union) == tag, self.lead)

    def is_ever(self, tag: int) -> jax.Array:
        """Whether any of the items that it stands for has this tag."""
        flags = self._is(tag)
        if self.there is not None and self.lead:
            flags &= lax.broadcast_in_dim(self.there, self.lead, [0])
        return flags.any()

    def with_numbers(self, covered: jax.Array, array_of: Callable[..., jax.Array]) -> jax.Array:
        """The array of its covers, with each Python number put back with all its bits."""
        for tag in self.numbers if covered.dtype.itemsize >= 8 else ():
            exact = casting.converted(array_of(self.union.options[tag], self.lead), covered.dtype)
            flags = self._is(tag).reshape(covered.shape)
            covered = lax.select(flags, exact.reshape(covered.shape), covered)
        return covered


def dtype_of(
    items: Sequence[Mixed], firm: Sequence[np.dtype[Any]], covered: np.dtype[Any]
) -> np.dtype[Any]:
    """The dtype of a list with these items and others of `firm` dtypes. Covers give `covered`."""
    pairs = [(x, tag, np.result_type(NUMBERS[tag], covered)) for x in items for tag in x.numbers]
    dtype = covered
    if (wider := [x for x in pairs if x[2] != covered]) and rooms.results_are_concrete():
        site = ownership.site(), wider[0][0].union.label, "dtype"
        widest, had_none = np.result_type(*(x[2] for x in wider)), rooms.room(site, 0)
        dtype = covered if had_none else widest
        found = (x.is_ever(tag) for x, tag, own in wider if had_none or own == widest)
        has_one = functools.reduce(jnp.logical_or, found)
        error = refusal("sides-differ", f"{_DEPENDS} Give each item one type.", ownership.here())
        rooms.rule_out(has_one if had_none else ~has_one, site, error, 1 - had_none)
    unions = (x.union for x in items)
    if unlike := [x for x in unions if np.result_type(NUMBERS[min(x.options)], *firm) != dtype]:
        if dtype == covered or np.result_type(*(NUMBERS[t] for _, t, _ in wider), *firm) != dtype:
            covers.require_any_cover(unlike, items[0].there)
    return dtype
