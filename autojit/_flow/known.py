"""The table of what stands in for builtins and library functions, by their ids."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autojit._flow import unions
from autojit._state.standins import Union

KNOWN: dict[int, Callable[..., Any]] = {}


def known(*functions: Any) -> Callable[[Any], Any]:
    """Register a replacement, which is given the function that it replaces first."""

    def register(replacement: Any) -> Any:
        for fn in functions:
            KNOWN[id(fn)] = functools.partial(_distributed, replacement, fn)
        return replacement

    return register


def _distributed(replacement: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if Union in map(type, args):
        return unions.each_option(
            lambda *args: _distributed(replacement, fn, *args, **kwargs), *args
        )
    return replacement(fn, *args, **kwargs)
