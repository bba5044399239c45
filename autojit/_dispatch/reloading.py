"""IPython's `%autoreload` updates the functions of an edited module in place, and so must we."""

import sys
from typing import Any

from autojit._context.decorated import Decorated


def _both_are_ours(old: Any, new: Any) -> bool:
    return isinstance(old, Decorated) and isinstance(new, Decorated)


def _update(old: Any, new: Any) -> None:
    old.__init__(new._original, new._options, new._jit)


def join() -> None:
    """Add our rule, if the extension is loaded."""
    extension = sys.modules.get("IPython.extensions.autoreload")
    if extension and (_both_are_ours, _update) not in extension.UPDATE_RULES:
        extension.UPDATE_RULES.append((_both_are_ours, _update))
