"""Calls of NumPy and `math` on host values, which the host makes again before each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autojit._context import ownership
from autojit._host import callables, changes
from autojit._host.convert import KEEP, ArgumentConverter
from autojit._objects import graphdefs
from autojit._trace.exprs import fields
from autojit._values import host, leaf_types
from autojit._values.host import Host

NUMPY_MUTATORS = {
    "fill", "sort", "put", "resize", "partition", "setfield", "setflags", "byteswap", "at",
    "copyto", "place", "putmask", "fill_diagonal", "put_along_axis", "shuffle",
}  # fmt: skip
# Their functions depend on their arguments alone.
_REPLAYED = {"math", "cmath", "numpy", "_bisect", "statistics"}


def is_mutator(fn: object) -> bool:
    """Whether a function or a method of NumPy's changes its first argument."""
    name, is_method = (
        callables.name_of(fn),
        callables.owner_of(fn) is not None or hasattr(fn, "__objclass__"),
    )
    return name in NUMPY_MUTATORS and (is_method or name not in ("sort", "partition", "resize"))


def note_changes(fn: Any, args: Sequence[object], kwargs: dict[str, Any]) -> None:
    """Check each array that a NumPy call would change in place."""
    owner = callables.owner_of(fn)
    if is_mutator(fn):
        changes.will_change(owner if type(owner) is np.ndarray else args[0] if args else None)
    for out in [kwargs.get("out"), *(args[fn.nin :] if type(fn) is np.ufunc else ())]:
        if out is not None:
            changes.will_change(out)


def is_possible(fn: object, module: str, args: Sequence[object], kwargs: dict[str, Any]) -> bool:
    """Whether the host can replay a call: a pure function, given `Host`s and constants only."""
    if ownership.package(module) not in _REPLAYED or "random" in module:
        return False
    if callables.name_of(fn).startswith("insort") or isinstance(fn, np.vectorize):
        return False
    converter = ArgumentConverter(KEEP)
    walk = graphdefs.Flattener(leaf_types.is_traced)
    walk(converter((tuple(args), kwargs)))
    plain = (
        all(type(node) in (tuple, list, dict, slice) for node in walk.nodes)
        and not converter.opaque
    )
    return plain and {*map(type, walk.leaves)} == {Host}


def call(fn: Any, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call, as a host expression."""
    if type(callables.owner_of(fn)) is np.ndarray:
        fn = getattr(host.frozen(callables.owner_of(fn)), fn.__name__)
    if kwargs:
        return host.compute("{0}(*{1}, **{2})", fn, args, kwargs)
    return host.compute(f"{{0}}({fields(len(args), 1)})", fn, *args)
