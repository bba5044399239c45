"""Decide what a call is: the user's own code, a builtin that we know, or a library."""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import logging
import math
import types
from collections.abc import Callable
from typing import Any

from autojit import _private, _rewrite
from autojit._context import markers
from autojit._context.decorated import Decorated
from autojit._flow import access, containers, effects, faults, known, library, unions
from autojit._flow import prelude as written
from autojit._state import hooks, host, shadows, wishes
from autojit._state.exprs import Expr
from autojit._state.forms import Union
from autojit._state.numbers import Number
from autojit._state.trace import UNBOUND, current, is_array


def is_rewritten(fn: Any) -> bool:
    return type(fn) is types.FunctionType and _rewrite.is_rewritten(fn.__code__)


def adopt(thing: Any, label: str) -> Any:
    """The shadow of a function that reached the trace by no path, as an enum's method does."""
    return current().shadows.get(id(thing)) or shadows.shadow(Expr("{0}", (thing,), thing, label))


def prelude(name: str) -> Callable[..., Any]:
    """One of the builtins that are written in Python, rewritten as the user's code is."""
    trace = current()
    if name not in trace.prelude:
        real = getattr(written, name)
        scope = {"__builtins__": shadows.BUILTINS, "NOTHING": written.NOTHING, "math": math}
        code = _rewrite.rewritten(real.__code__, vars(written))
        assert code, "autojit needs its own source files"
        trace.prelude[name] = fn = types.FunctionType(code, scope, name, real.__defaults__)
        fn.__kwdefaults__ = real.__kwdefaults__
    return trace.prelude[name]  # type: ignore[no-any-return]


def special(obj: Any, name: str, /, *args: Any) -> Any:
    """Call a special method, which Python looks up on the class."""
    cls = type(obj)
    hooks.install(cls)
    return callee(hooks.bind(hooks.class_attribute(cls, name), obj, cls, name))(*args)


def foreign(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    return library.call(fn, args, kwargs)


def callee(fn: Any) -> Callable[..., Any]:
    """What rewritten code calls in place of `fn`."""
    trace, cls = current(), type(fn)
    if cls is types.FunctionType:
        if _rewrite.is_rewritten(fn.__code__):
            return fn  # type: ignore[no-any-return]
        if "@load" not in fn.__builtins__ and trace.is_users(fn):
            return callee(adopt(fn, fn.__qualname__))
        if fn.__code__ is _DISPATCHES:
            return functools.partial(_dispatch, fn)
    elif cls is types.MethodType:
        owner, name = fn.__self__, getattr(fn.__func__, "__name__", "")
        if isinstance(owner, logging.Logger | logging.LoggerAdapter) and name in (
            *effects.LOG_LEVELS,
            "log",
        ):
            return functools.partial(effects.log, owner, name)
        inner = callee(fn.__func__)
        if getattr(inner, "func", None) is not foreign:
            return functools.partial(inner, owner)
    elif cls is types.BuiltinMethodType and (type(fn.__self__), fn.__name__) in containers.METHODS:
        return functools.partial(containers.METHODS[type(fn.__self__), fn.__name__], fn.__self__)
    elif (
        cls is types.BuiltinMethodType
        and type(fn.__self__) is str
        and fn.__name__ in ("format", "join")
    ):
        return access.Method(access.call_method, fn.__self__, fn.__name__)
    elif cls is types.MethodWrapperType and fn.__objclass__ is object and fn.__name__ in _OF_OBJECT:
        return functools.partial(_OF_OBJECT[fn.__name__](), fn.__self__)
    elif (
        cls is types.WrapperDescriptorType
        and fn.__objclass__ is object
        and fn.__name__ in _OF_OBJECT
    ):
        return _OF_OBJECT[fn.__name__]()
    elif cls is access.Method:
        return fn  # type: ignore[no-any-return]
    elif cls is Union:
        return lambda *args, **kwargs: unions.each_option(lambda f: callee(f)(*args, **kwargs), fn)
    elif cls is functools.partial:
        shadows.open_slots(fn.keywords)
        return functools.partial(callee(fn.func), *fn.args, **fn.keywords)
    elif cls is markers.OnHost:
        return functools.partial(effects.on_host, fn.fn)
    elif issubclass(cls, Decorated):
        return functools.partial(_inline, fn)
    elif issubclass(cls, enum.EnumType):
        return functools.partial(_member, fn)
    elif issubclass(cls, type) and trace.is_users(fn):
        hooks.install(fn)
        if trace.is_users(cls) and is_rewritten(call := hooks.class_attribute(cls, "__call__")):
            return functools.partial(call, fn)
        if cls.__call__ is type.__call__ and is_rewritten(hooks.class_attribute(fn, "__init__")):
            if fn.__new__ is object.__new__:
                return functools.partial(_construct, fn)
    elif trace.is_users(cls) and hooks.class_attribute(cls, "__call__") is not UNBOUND:
        hooks.install(cls)
        return callee(hooks.bind(hooks.class_attribute(cls, "__call__"), fn, cls, "__call__"))
    return known.KNOWN.get(id(fn)) or functools.partial(foreign, fn)


_OF_OBJECT: dict[str, Callable[[], Callable[..., Any]]] = {
    "__setattr__": lambda: access.plain_set_attribute,
    "__delattr__": lambda: access.plain_set_attribute,
    "__getattribute__": lambda: hooks.attribute,
}


def _construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    obj: Any = object.__new__(cls)
    hooks.class_attribute(cls, "__init__")(obj, *args, **kwargs)
    return obj


_DISPATCHES = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def _dispatch(fn: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The real function chooses, because it keeps what it chose in a cache."""
    record = shadows.record_of(fn)
    cls = _private.ARRAY if is_array(first) else first.__class__
    return callee((record.real if record else fn).dispatch(cls))(first, *args, **kwargs)


def _member(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) is Number:
        return prelude("member")(tuple(cls), args[0], cls.__qualname__)
    return library.call(cls, tuple(map(host.pin, args)), kwargs)


def _inline(decorated: Decorated, /, *args: Any, **kwargs: Any) -> Any:
    """A decorated function inside another is traced in place, under its own options."""
    trace, fn = current(), decorated._original
    if asked := wishes.of_parameters(fn):
        static = {name for name, wish in asked.items() if wish == markers.STATIC}
        names = dict(enumerate(inspect.signature(fn).parameters))
        args = tuple(host.pin(v) if names.get(i) in static else v for i, v in enumerate(args))
        kwargs = {name: host.pin(v) if name in static else v for name, v in kwargs.items()}
    outer, trace.options = trace.options, decorated._options
    try:
        return callee(fn)(*args, **kwargs)
    finally:
        trace.options = outer


def from_library(decorated: Decorated, args: Any, kwargs: Any) -> Any:
    """A decorated function that code which was not rewritten has called in mid-trace."""
    if id(decorated) not in current().records and not is_rewritten(decorated._original):
        decorated = adopt(decorated, getattr(decorated, "__name__", "a function"))
    with faults.Frame() as frame:
        return frame.leave(_inline(decorated, *args, **kwargs))


def build_class(*args: Any, **kwargs: Any) -> Any:
    """A class that traced code defines is part of the trace, and needs no hooks."""
    cls = builtins.__build_class__(*args, **kwargs)
    current().classes[cls] = False
    return cls
