"""The registry of what traced code calls in place of a builtin or a library function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autojit._context import ownership
from autojit._values import protocol
from autojit._values.foreign import is_foreign
from autojit._values.unions import Union

Replacement = Callable[..., Any]
_FUNCTIONS: dict[int, Replacement] = {}  # by the id of the function that each replaces
METHODS: dict[tuple[type, str], Replacement] = {}  # of built-in types. Each takes the instance.
# For a library that the user may never import: given a function of it and its arguments, each
# returns what stands for the result, or UNBOUND.
PACKAGES: dict[str, Replacement] = {}


def find(fn: object) -> Replacement | None:
    """What traced code calls in place of `fn`, if anything was registered."""
    return _FUNCTIONS.get(id(fn))


def replace(fn: object, replacement: Replacement) -> None:
    """Register a replacement that takes just the arguments, whatever stand-ins they are."""
    _FUNCTIONS[id(fn)] = replacement


def overload(
    *functions: Callable[..., object], coerce: Callable[[Any], Any] | None = None
) -> Callable[[Any], Any]:
    """Register a replacement, which is given the function that it replaces first.

    It is called for each option of an argument that is a `Union`. If the function begins by
    converting every argument, `coerce` does that to the options, so that they merge again.
    """

    def register(replacement: Replacement) -> Replacement:
        for fn in functions:
            replace(fn, functools.partial(_distributed, replacement, coerce, fn))
        return replacement

    return register


def _distributed(
    replacement: Replacement,
    coerce: Callable[[Any], object] | None,
    fn: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> Any:
    is_whole = len(args) == 1 and is_foreign(args[0]) and not kwargs
    if is_whole and ownership.package(fn.__module__) != "jax":
        return protocol.on_whole(fn, args[0])
    if Union not in map(type, args):
        return replacement(fn, *args, **kwargs)
    if coerce:
        args = tuple(protocol.each_option(coerce, x) if type(x) is Union else x for x in args)
        return _distributed(replacement, None, fn, *args, **kwargs)
    return protocol.each_option(lambda *x: _distributed(replacement, None, fn, *x, **kwargs), *args)
