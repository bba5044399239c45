"""Call a library once for each option of a `Union` among its arguments."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autojit._host import callables, convert, modes
from autojit._host.convert import DEVICE
from autojit._objects import adapter_lookup, shadows
from autojit._trace.arrays import is_array
from autojit._trace.sentinels import UNBOUND
from autojit._values import covers, protocol
from autojit._values.unions import Union, is_maybe_unset

_CHOICES = 4  # independent ones inside containers, each of which doubles the cases of a call
_MAKES_MANAGER = contextlib.contextmanager(iter).__code__


def call(again: Callable[..., object], fn: object, module: str, values: Sequence[Any]) -> Any:
    """`again(*values)` with options in place of unions, or UNBOUND if there is none to split."""
    if not any(
        issubclass(type(value), (Union, list, tuple, dict)) for value in values
    ) or _only_hands_on(fn):
        return UNBOUND
    computes = modes.of_call(fn, module)[0] == DEVICE
    is_pure = computes and not any(map(callables.is_code, values))
    if Union in map(type, values):
        # Only a function that promotes its arguments to one dtype may be given the widest option.
        widest = covers.absorbed(values) if is_pure and not isinstance(fn, type) else values
        if Union in map(type, widest):
            return protocol.each_option(again, *widest)
        result = again(*widest)  # If it is several arrays, each may have its own argument's dtype.
        return protocol.each_option(again, *values) if type(result) in (list, tuple) else result
    lists = modes.lists_leaves(fn)
    kinds = (tuple, list, dict) if is_pure or lists else (tuple,)  # A callee gets a copy of these.
    matters = _has_container if lists else _is_of_arrays
    unions = [*filter(matters, _unions(tuple(values), kinds))] if computes or lists else []
    if not 0 < len({id(union.tag) for union in unions}) <= _CHOICES:
        return UNBOUND
    return protocol.each_option(
        lambda option: again(*_replaced(tuple(values), unions[0], option, kinds)), unions[0]
    )


def _only_hands_on(fn: object) -> bool:
    """Whether `fn` hands its arguments to the user's code, as a `contextmanager` does."""
    if type(fn) is types.FunctionType and fn.__code__ is _MAKES_MANAGER:
        return callables.is_rewritten(vars(fn)["__wrapped__"])
    return callables.is_users_class(fn)


def _is_of_arrays(union: Union) -> bool:
    return all(map(is_array, union.options.values()))


def has_structure(union: Union) -> bool:
    """Whether a tree function would not take some option for one leaf."""
    return any(map(convert.is_structure, union.options.values())) and not is_maybe_unset(union)


def _has_container(union: Union) -> bool:
    """None does not count: the leaves would make a list of traced length, with unlike items."""
    return has_structure(union) and all(x is not None for x in union.options.values())


def _unions(node: Any, kinds: tuple[type, ...]) -> Iterator[Union]:
    """The unions in these kinds of container."""
    if type(node) is Union:
        yield node
    for part in (node.values() if type(node) is dict else node) if _is_among(node, kinds) else ():
        yield from _unions(part, kinds)


def _is_among(node: object, kinds: tuple[type, ...]) -> bool:
    return type(node) in kinds or (issubclass(type(node), tuple) and hasattr(type(node), "_fields"))


def _replaced(node: Any, union: Union, option: object, kinds: tuple[type, ...]) -> Any:
    if not _is_among(node, kinds) or not any(x is union for x in _unions(node, kinds)):
        return option if node is union else node
    shadows.open_slots(node)
    adapter: Any = adapter_lookup.adapter_of(node)
    items = {key: _replaced(x, union, option, kinds) for key, x in adapter.items(node).items()}
    return adapter.create(adapter.meta(node), items)
