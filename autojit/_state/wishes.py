"""Find `Static[T]` and `Traced[T]` on parameters and fields, however they were written."""

from __future__ import annotations

import inspect
import re
import sys
import typing
from typing import Any

from autojit._context.markers import STATIC, TRACED

_WRITTEN = re.compile(r"\b(Static|Traced)\[")


def _wish(annotation: Any, scope: dict[str, Any]) -> str | None:
    text = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(text, str):
        try:
            annotation = eval(text, dict(scope))
        except Exception:  # Perhaps it names a local class, or one imported for type checkers.
            found = _WRITTEN.search(text)
            return found and {"Static": STATIC, "Traced": TRACED}[found[1]]
        if isinstance(annotation, str):
            return _wish(annotation, scope) if annotation != text else None
    for mark in getattr(annotation, "__metadata__", ()):
        if mark is STATIC or mark is TRACED:
            return mark
    if typing.get_origin(annotation) in (typing.Union, typing.ClassVar, type(int | None)):
        return next(filter(None, (_wish(part, scope) for part in annotation.__args__)), None)
    return None


def _annotations(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def of_parameters(fn: Any) -> dict[str, str]:
    fn = inspect.unwrap(fn)
    if not inspect.isfunction(fn):
        return {}
    wishes = {name: _wish(value, fn.__globals__) for name, value in _annotations(fn).items()}
    return {name: wish for name, wish in wishes.items() if wish}


def of_field(cls: type, name: Any) -> str | None:
    for parent in cls.__mro__:
        if parent.__module__ != "builtins" and name in (found := _annotations(parent)):
            home = sys.modules.get(parent.__module__)
            return _wish(found[name], vars(home) if home else {})
    return None
