"""Calls of NumPy and `math` on host values, which the host makes again before each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autojit._context import ownership
from autojit._flow import library
from autojit._state import (
    forms,
    host,
    standins,
)
from autojit._state.escape import KEEP, Passage
from autojit._state.exprs import fields
from autojit._state.host import Host

NUMPY_MUTATORS = {
    "fill", "sort", "put", "resize", "partition", "setfield", "setflags", "byteswap", "at",
    "copyto", "place", "putmask", "fill_diagonal", "put_along_axis", "shuffle",
}  # fmt: skip
# Their functions depend on their arguments alone.
_REPLAYED = {"math", "cmath", "numpy", "_bisect", "statistics"}


def note_changes(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    name, owner = library.name_of(fn), library.owner_of(fn)
    if name in NUMPY_MUTATORS and (
        owner is not None or name not in ("sort", "partition", "resize")
    ):
        library.will_change(owner if type(owner) is np.ndarray else args[0] if args else None)
    for out in [kwargs.get("out"), *(args[fn.nin :] if type(fn) is np.ufunc else ())]:
        if out is not None:
            library.will_change(out)


def is_possible(fn: Any, module: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if ownership.package(module) not in _REPLAYED or "random" in module:
        return False
    if library.name_of(fn).startswith(
        ("save", "load", "fromfile", "tofile", "genfromtxt", "insort")
    ):
        return False
    passage = Passage(KEEP)
    walk = forms.Outline(standins.is_traced)
    walk(passage((tuple(args), kwargs)))
    plain = (
        all(type(node) in (tuple, list, dict, slice) for node in walk.nodes) and not passage.opaque
    )
    return plain and {*map(type, walk.leaves)} == {Host}


def call(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if type(library.owner_of(fn)) is np.ndarray:
        fn = getattr(host.frozen(library.owner_of(fn)), fn.__name__)
    if kwargs:
        return host.compute("{0}(*{1}, **{2})", fn, args, kwargs)
    return host.compute(f"{{0}}({fields(len(args), 1)})", fn, *args)
