"""Plain Python with JAX arrays, compiled as an expert would, or refused with a clear error."""

import sys as _sys
import types as _types
from typing import Any as _Any

from autojit._api import autojit
from autojit._context.markers import Static, Traced, on_host, progress, roll, skip, unroll
from autojit._inspect.explain import explain
from autojit._inspect.verify import verify
from autojit._report.errors import AutojitError, AutojitWarning

method = autojit.method

__all__ = [
    "AutojitError",
    "AutojitWarning",
    "Static",
    "Traced",
    "autojit",
    "explain",
    "method",
    "on_host",
    "progress",
    "roll",
    "skip",
    "unroll",
    "verify",
]


class _CallableModule(_types.ModuleType):
    """So that `import autojit` is followed by `@autojit`."""

    def __call__(self, /, *args: _Any, **options: _Any) -> _Any:
        return autojit(*args, **options)


_sys.modules[__name__].__class__ = _CallableModule
