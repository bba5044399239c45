"""The decorated function that a tool is asked about."""

import types
from typing import Any

from autojit._context.decorated import Options
from autojit._dispatch.bound import Bound
from autojit._dispatch.compiled import Compiled


def resolve(fn: object, args: tuple[Any, ...]) -> tuple[Compiled[..., Any], tuple[Any, ...]]:
    """The decorated function that a call of `fn` is, or would be, and all its arguments."""
    if isinstance(fn, Compiled):
        return fn, args
    if isinstance(fn, Bound | types.MethodType):
        return resolve(fn.__func__, (fn.__self__, *args))
    if not callable(fn):
        raise TypeError(f"autojit needs a callable, not {type(fn).__name__}")
    if isinstance(call := type(fn).__call__, Compiled):
        return call, (fn, *args)
    return Compiled(fn, Options()), args
