"""Find the first difference between what plain Python gave and what the compiled call gave."""

import enum
import itertools
import math
import re
import types
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from autojit._dispatch.recompile_reasons import describe, has_shape, shown
from autojit._inspect import snapshot
from autojit._inspect.snapshot import State
from autojit._objects import adapter_lookup, adapters
from autojit._objects.adapters import Items
from autojit._trace.arrays import is_array
from autojit._trace.sentinels import UNBOUND
from autojit._values import host

Pair = tuple[str, object, object]  # a label, the plain value and the compiled one

# How far floats may differ, by their width in bytes, as a share of an array's largest value.
TOLERANCES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}
_FLOAT = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]?\d+)")


def _tolerance(dtype: np.dtype[Any]) -> float:
    return TOLERANCES[int(dtype.itemsize) // (2 if dtype.kind == "c" else 1)]


def _both(plain: str, compiled: str) -> str:
    return f"is {plain} in plain Python and {compiled} when compiled"


def _values(plain: ArrayLike, compiled: ArrayLike) -> str | None:
    want, got = np.asarray(plain), np.asarray(compiled)
    if jnp.issubdtype(want.dtype, jnp.inexact):
        wide, other = want.astype(complex), got.astype(complex)
        allowed = _tolerance(want.dtype) * np.abs(wide[np.isfinite(wide)]).max(initial=0)
        wrong = ~np.isclose(other, wide, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = np.asarray(want != got)
    if not wrong.any():
        return None
    index = tuple(np.argwhere(wrong)[0].tolist())
    where = f"at {list(index)} " if index else ""
    return where + _both(str(want[index]), str(got[index]))


def _numbers(plain: Any, compiled: Any) -> str | None:
    same_type = is_array(compiled) if is_array(plain) else type(plain) is type(compiled)
    alike = same_type and (not has_shape(plain) or plain.dtype == compiled.dtype)
    if not alike or np.shape(plain) != np.shape(compiled):
        return _both(describe(plain), describe(compiled))
    if is_array(plain) and jax.dtypes.issubdtype(plain.dtype, jax.dtypes.prng_key):
        return _values(jax.random.key_data(plain), jax.random.key_data(compiled))
    return _values(plain, compiled)


def _same_line(plain: str, compiled: str) -> bool:
    """Whether two lines agree: floats to rounding or to their last digit, however padded."""
    want, got = _FLOAT.split(plain), _FLOAT.split(compiled)
    if len(want) != len(got) or len(want) == 1:
        return plain == compiled
    scale = max(abs(float(number)) for number in want[1::2]) * _tolerance(
        jax.dtypes.canonicalize_dtype(float)
    )

    def close(a: str, b: str) -> bool:
        digits = max(len(number.partition(".")[2]) for number in (a, b))
        last = 1.01 * 10.0**-digits if digits > 1 and "e" not in a + b else 0
        return math.isclose(float(a), float(b), rel_tol=0, abs_tol=max(scale, last))

    words = all(a.split() == b.split() for a, b in zip(want[::2], got[::2], strict=True))
    return words and all(map(close, want[1::2], got[1::2]))


def text(plain: str, compiled: str) -> str | None:
    """Where and how two texts first differ, or None if they agree."""
    lines = list(itertools.zip_longest(plain.split("\n"), compiled.split("\n")))
    for number, (want, got) in enumerate(lines, 1):
        if want is None or got is None or not _same_line(want, got):
            where = f"at line {number} " if len(lines) > 1 else ""
            return where + _both(*(f"{line!r:.100}" if line else "empty" for line in (want, got)))
    return None


def _is_numeric(value: object) -> bool:
    return is_array(value) or type(value) in host.NUMBERS or host.is_numpy(value)


def _leaves(plain: object, compiled: object) -> str | None:
    if _is_numeric(plain):
        return _numbers(plain, compiled)
    if type(plain) is str and type(compiled) is str:
        return text(plain, compiled)
    # Two runs cannot make one object, so new objects with no `==` agree if their types do.
    if type(plain) is type(compiled) and (plain == compiled or not _is_comparable(plain)):
        return None
    return _both(*("not set" if v is UNBOUND else describe(v) for v in (plain, compiled)))


def _is_comparable(value: object) -> bool:
    lasting = isinstance(value, type | types.ModuleType | enum.Enum)
    return lasting or any("__eq__" in vars(cls) for cls in type(value).__mro__[:-1])


def _contents(node: object, label: str, want: Items, got: Items) -> tuple[str | None, list[Pair]]:
    """How the slots of two objects differ, or else the pairs of values in them."""
    adapter = adapter_lookup.adapter_of(node)
    if isinstance(adapter, adapters.Container) and len(want) != len(got):
        return _both(f"of length {len(want)}", f"of length {len(got)}"), []
    if isinstance(adapter, adapters.Set):
        same = set(want.values()) == set(got.values())
        return (None if same else "holds other items when compiled"), []
    if isinstance(adapter, adapters.Container):  # Keys are in order, and may be new objects.
        keys: list[Pair] = [(f"{label}.keys()", *pair) for pair in zip(want, got, strict=True)]
        values = zip(want.items(), got.values(), strict=True)
        return None, keys + [(adapter.label(label, key), a, b) for (key, a), b in values]
    labels = {key: snapshot.label_of(node, label, key) for key in want | got}
    return None, [(name, want.get(k, UNBOUND), got.get(k, UNBOUND)) for k, name in labels.items()]


def first_difference(
    pairs: Iterable[Pair], start: State, plain: State, compiled: State
) -> str | None:
    """A sentence on the first labelled pair that differs, or None if none does.

    An object that a run changed is seen as that run left it.
    """

    def slots(node: object, changed: State) -> Items | None:
        if id(node) in changed:
            return changed[id(node)]
        inside = id(node) in start or adapter_lookup.adapter_of(node)
        return snapshot.slots(node) if inside else None

    pending, seen = list(pairs)[::-1], {}
    while pending:
        label, left, right = pending.pop()
        untouched = left is right and id(left) not in plain and id(left) not in compiled
        if untouched or (id(left), id(right)) in seen:
            continue
        seen[id(left), id(right)] = left, right
        want, got = slots(left, plain), slots(right, compiled)
        if want is None or got is None or type(left) is not type(right):
            found = _leaves(left, right)
        else:
            found, parts = _contents(left, label, want, got)
            pending += parts[::-1]
        if found:
            return f"`{shown(label)}` {found}."
    return None
