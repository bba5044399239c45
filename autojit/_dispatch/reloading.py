"""Let IPython's `%autoreload` update a decorated function in place, as it does a plain one."""

from typing import Any

from autojit import _private
from autojit._context.decorated import Decorated


def _both_are_ours(old: object, new: object) -> bool:
    return isinstance(old, Decorated) and isinstance(new, Decorated)


def _update(old: Any, new: Any) -> None:
    old.__init__(new._original, new._options, new._jit)


def join() -> None:
    """Add our rule, if the extension is loaded."""
    rules = _private.reload_rules()
    if rules is not None and (_both_are_ours, _update) not in rules:
        rules.append((_both_are_ours, _update))
