"""Attribute reads on the user's objects, and the hooks by which other code gets the same reads.

A hook stays on its class for the length of one trace. For every other thread it passes through.
"""

from __future__ import annotations

import enum
import functools
import types
from typing import Any

from autojit import _private
from autojit._context.decorated import Decorated
from autojit._state import escape, families, kinds, namespaces, shadows
from autojit._state.standins import is_maybe_unset
from autojit._state.trace import UNBOUND, active, current

_WHOLE_OBJECT = {"__dict__", "__reduce_ex__", "__reduce__", "__getstate__", "__dir__"}
_UNHOOKED = {"__getattribute__", "__del__", "__annotate__", "__annotate_func__"}
# Python insists that these give a real bool, int, float or str.
_EXACT = {f"__{name}__" for name in "bool hash len repr str format index int float".split()}
_IMMUTABLE = 1 << 8  # the flag of a class that is written in C
_C_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """What the classes of `cls` define as `name`, or UNBOUND. `after` is as for `super`."""
    order = cls.__mro__
    for parent in order[order.index(after) + 1 :] if after else order:
        if (
            namespaces.is_users_namespace(parent)
            and type(vars(parent).get(name)) not in _C_DESCRIPTORS
        ):
            value = shadows.entry(namespaces.namespace(parent), name)
        else:
            value = vars(parent).get(name, UNBOUND)
        if value is not UNBOUND:
            return value
    return UNBOUND


def is_data_descriptor(cls: type, name: str) -> bool:
    found = next((vars(parent)[name] for parent in cls.__mro__ if name in vars(parent)), None)
    return hasattr(type(found), "__set__") and type(found) is not types.MemberDescriptorType


def instance_attribute(obj: Any, name: str) -> Any:
    """What `obj` itself holds as `name`, or UNBOUND."""
    kind = families.kind_of(obj)
    if not isinstance(kind, kinds.Object):
        return shadows.entry(kinds.attributes(obj), name) if type(obj).__dictoffset__ else UNBOUND
    value = kind.get(obj, name)
    if value is UNBOUND and (record := shadows.record_of(obj)):
        record.lacks(name)
    return shadows.read(value)


def bind(found: Any, obj: Any, cls: type, name: str) -> Any:
    """The descriptor protocol, for an attribute that was found on a class."""
    if type(found) is functools.cached_property and obj is not None:
        kinds.attributes(obj)[name] = value = instance_attribute(found, "func")(obj)
        return value
    if type(found) is types.FunctionType or issubclass(type(found), Decorated):
        return found if obj is None else types.MethodType(found, obj)
    getter = getattr(type(found), "__get__", None)
    if getter is None:
        return found
    if families.kind_of(found) and not is_hooked(type(found)):
        escape.Passage(escape.KEEP)(found)
    return getter(found, obj, cls)


def attribute(obj: Any, name: str) -> Any:
    """`object.__getattribute__`, through the shadows of the object and of its classes."""
    cls = type(obj)
    if name in _WHOLE_OBJECT:
        return _whole(obj, name)
    if not is_data_descriptor(cls, name):
        value = instance_attribute(obj, name)
        if value is not UNBOUND:
            return value
    return from_class(obj, name)


def from_class(obj: Any, name: str) -> Any:
    cls = type(obj)
    found = class_attribute(cls, name)
    if found is UNBOUND:
        raise AttributeError(
            f"{cls.__name__!r} object has no attribute {name!r}", name=name, obj=obj
        )
    return bind(found, obj, cls, name)


def _whole(obj: Any, name: str) -> Any:
    passage = current().caller
    if not (passage and passage.keys_only and name == "__dict__"):
        (passage or escape.Passage(escape.KEEP)).contents(obj)
    found = class_attribute(type(obj), name)
    if found is UNBOUND:
        raise AttributeError(name)
    return bind(found, obj, type(obj), name)


def is_hooked(cls: type) -> bool:
    return current().classes.get(cls, False)


def install(cls: type) -> None:
    """Hook a class of the user's, and their classes above it, the first time that it is met."""
    trace = current()
    if cls in trace.classes or issubclass(cls, (enum.Enum, type)) or not trace.is_users(cls):
        return
    if cls.__flags__ & _IMMUTABLE:
        return
    trace.classes[cls] = True
    for parent in cls.__mro__[1:]:
        install(parent)
    hooks = {
        name: _special_method(cls, name, value)
        for name, value in vars(cls).items()
        if name[:2] == name[-2:] == "__" and name not in _UNHOOKED and _is_written(value)
    }
    hooks["__getattribute__"] = _getattribute(cls)
    for name, hook in hooks.items():
        trace.hooks.append((cls, name, vars(cls).get(name, UNBOUND)))
        type.__setattr__(cls, name, hook)


def _is_written(value: Any) -> bool:
    """A method from source. Those that `dataclasses` generates only read and set attributes."""
    return type(value) is types.FunctionType and not _private.is_generated(value)


def _special_method(cls: type, name: str, original: Any) -> Any:
    @functools.wraps(original)
    def hook(*args: Any, **kwargs: Any) -> Any:
        trace = active()
        if trace is None or trace.plain:
            return original(*args, **kwargs)
        result = shadows.entry(namespaces.namespace(cls), name)(*args, **kwargs)
        return escape.Passage(escape.PIN)(result) if name in _EXACT else result

    return hook


def _getattribute(cls: type) -> Any:
    own = vars(cls).get("__getattribute__")

    def original(obj: Any, name: str) -> Any:
        return own(obj, name) if own else super(cls, obj).__getattribute__(name)  # type: ignore[arg-type]

    def hook(obj: Any, name: str) -> Any:
        trace = active()
        special = name[:2] == name[-2:] == "__" and name not in _WHOLE_OBJECT
        if trace is None or special:
            return original(obj, name)
        passage = trace.caller or escape.Passage(escape.KEEP)
        if own:
            passage.contents(obj)
            return original(obj, name)
        if trace.plain and name not in _WHOLE_OBJECT and instance_attribute(obj, name) is UNBOUND:
            return original(obj, name)
        if is_maybe_unset(value := attribute(obj, name)):
            value.needs_value()
        return value if name in _WHOLE_OBJECT else passage(value)

    return hook
