"""Load a function of the prelude, rewritten as code of the user is."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from autojit import _rewrite
from autojit._objects import shadows
from autojit._python import prelude
from autojit._trace.context import current

_GLOBALS = "NOTHING", "math", "operator", "is_plain_value", "rule_out_tie", "may_be_nan"


def _is_own(name: str) -> bool:
    return getattr(vars(prelude).get(name), "__module__", None) == prelude.__name__


def load(name: str) -> Callable[..., Any]:
    """The prelude's function `name`, rewritten once in each trace."""
    trace = current()
    if name not in trace.prelude:
        real = getattr(prelude, name)
        scope = {"__builtins__": shadows.BUILTINS} | {key: vars(prelude)[key] for key in _GLOBALS}
        scope |= {other: load(other) for other in _rewrite.names(real.__code__) if _is_own(other)}
        code = _rewrite.rewritten(real.__code__, vars(prelude))
        assert code, "autojit needs its own source files"
        trace.prelude[name] = fn = types.FunctionType(code, scope, name, real.__defaults__)
        fn.__kwdefaults__ = real.__kwdefaults__
    return trace.prelude[name]
