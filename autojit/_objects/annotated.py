"""Find `Static[T]` and `Traced[T]` on parameters and fields, however they were written."""

from __future__ import annotations

import inspect
import re
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import typing_extensions

from autojit import _rewrite
from autojit._context.markers import STATIC, TRACED
from autojit._trace.context import current

_CONSTRUCTORS = "__init__", "__post_init__"
_attributes = weakref.WeakKeyDictionary[types.FunctionType, dict[str, str]]()
_WRITTEN = re.compile(r"\b(Static|Traced)\[")


def _wish(annotation: Any, scope: dict[str, Any]) -> str | None:
    """STATIC or TRACED if `annotation` asks for one, and otherwise None."""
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


def _annotations(owner: Callable[..., object]) -> dict[str, Any]:
    if isinstance(owner, type):  # From Python 3.14 on, reading them adds to the class.
        own = {name: part for name, part in vars(owner).items() if name.startswith("__annotat")}
        owner = type(owner.__name__, (), own)
    return typing_extensions.get_annotations(owner, format=typing_extensions.Format.FORWARDREF)


def of_parameters(fn: Callable[..., object]) -> dict[str, str]:
    """STATIC or TRACED for each parameter of `fn` that is annotated so, by name."""
    fn = inspect.unwrap(fn)
    if not inspect.isfunction(fn):
        return {}
    wishes = {name: _wish(value, fn.__globals__) for name, value in _annotations(fn).items()}
    return {name: wish for name, wish in wishes.items() if wish}


def of_field(cls: type, name: object) -> str | None:
    """STATIC or TRACED if `cls` or a base annotates the field so, and otherwise None."""
    known = current().objects.annotations
    if cls not in known:
        known[cls] = {k: v for parent in reversed(cls.__mro__) for k, v in _fields(parent).items()}
    if type(found := known[cls].get(name)) is tuple:  # It is worked out when first asked for.
        found = known[cls][name] = _wish(*found)
    return found


def _fields(cls: type) -> dict[str, tuple[object, dict[str, Any]]]:
    """What a class itself annotates, in its body or its constructor, and where to look names up."""
    found: dict[str, tuple[object, dict[str, Any]]] = {}
    for method in map(vars(cls).get, _CONSTRUCTORS) if current().is_users(cls) else ():
        if inspect.isfunction(method) and inspect.isfunction(fn := inspect.unwrap(method)):
            found |= {name: (text, fn.__globals__) for name, text in _of_attributes(fn).items()}
    home = sys.modules.get(cls.__module__)
    own = {} if cls.__module__ == "builtins" else _annotations(cls)
    return found | {name: (each, vars(home) if home else {}) for name, each in own.items()}


def _of_attributes(fn: types.FunctionType) -> dict[str, str]:
    """The text of each annotation such as `self.step: int`, which Python itself does not keep."""
    if fn not in _attributes:
        _attributes[fn] = _rewrite.attribute_annotations(fn.__code__, fn.__globals__)
    return _attributes[fn]
