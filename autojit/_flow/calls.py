"""Decide what a call is: the user's own code, a builtin that we know, or a library."""

from __future__ import annotations

import builtins
import dataclasses
import enum
import functools
import inspect
import logging
import math
import operator
import types
from collections.abc import Callable
from typing import Any

from autojit import _private, _rewrite
from autojit._context import markers, ownership
from autojit._context.decorated import Decorated
from autojit._flow import (
    access,
    containers,
    frames,
    hosted,
    known,
    library,
    lookups,
    output,
    unions,
    world,
)
from autojit._flow import prelude as written
from autojit._state import constants, escape, hidden, hooks, host, shadows, wishes
from autojit._state.exprs import Expr
from autojit._state.numbers import Number
from autojit._state.standins import Union
from autojit._state.trace import UNBOUND, current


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
    if is_rewritten(fn):
        return fn  # type: ignore[no-any-return]
    choose = next((_BY_TYPE[cls] for cls in type(fn).__mro__ if cls in _BY_TYPE), _of_instance)
    return choose(fn) or known.KNOWN.get(id(fn)) or functools.partial(foreign, fn)


def _of_function(fn: Any) -> Any:
    if not ownership.is_traced(fn.__builtins__) and current().is_users(fn):
        return callee(adopt(fn, fn.__qualname__))
    return fn.__code__ is _private.DISPATCHES and functools.partial(_dispatch, fn)


def _of_method(fn: Any) -> Any:
    owner, name = fn.__self__, getattr(fn.__func__, "__name__", "")
    logs = isinstance(owner, logging.Logger | logging.LoggerAdapter)
    if logs and (name == "log" or name in output.LOG_LEVELS):
        return functools.partial(output.log, owner, name)
    inner = callee(fn.__func__)
    is_ours = getattr(inner, "func", None) is not foreign or type(fn.__func__) in constants.CACHING
    return is_ours and functools.partial(inner, owner)


def _of_builtin(fn: Any) -> Any:
    owner, name = fn.__self__, fn.__name__
    if type(owner) is str and name in ("format", "join"):
        return access.Method(access.call_method, owner, name)
    if name == "__subclasses__":
        return functools.partial(lookups.look_up, fn, (), {})
    method = containers.METHODS.get((type(owner), name))
    return method and functools.partial(method, owner)


def _of_slot(fn: Any) -> Any:
    """`object.__setattr__` and its kin, bound or not, as a class calls them through `super`."""
    if fn.__objclass__ is not object or fn.__name__ not in _ATTRIBUTE_ACCESS:
        return None
    plain = hooks.attribute if fn.__name__ == "__getattribute__" else access.plain_set_attribute
    return functools.partial(plain, fn.__self__) if hasattr(fn, "__self__") else plain


def _of_partial(fn: Any) -> Any:
    if type(fn) is not functools.partial:
        return _of_instance(fn)
    shadows.open_slots(fn.keywords)
    return functools.partial(callee(fn.func), *fn.args, **fn.keywords)


def _of_union(fn: Union) -> Any:
    return lambda *args, **kwargs: unions.each_option(lambda f: callee(f)(*args, **kwargs), fn)


def _of_class(cls: Any) -> Any:
    trace, meta = current(), type(cls)
    if not trace.is_users(cls):
        return None
    hooks.install(cls)
    if trace.is_users(meta) and is_rewritten(call := hooks.class_attribute(meta, "__call__")):
        return functools.partial(call, cls)
    plain = meta.__call__ is type.__call__ and cls.__new__ is object.__new__
    has_source = is_rewritten(hooks.class_attribute(cls, "__init__"))
    if plain and has_source:
        return functools.partial(_construct, cls)
    return dataclasses.is_dataclass(cls) and functools.partial(_construct_record, cls)


def _of_instance(fn: Any) -> Any:
    cls = type(fn)
    if cls is access.Method:
        return fn
    if not current().is_users(cls) or hooks.class_attribute(cls, "__call__") is UNBOUND:
        return None
    hooks.install(cls)
    return callee(hooks.from_class(fn, "__call__"))


_ATTRIBUTE_ACCESS = "__getattribute__", "__setattr__", "__delattr__"
# Each gives what to call, or a false value if that is the library's business.
_BY_TYPE: dict[type, Callable[[Any], Any]] = {
    types.FunctionType: _of_function,
    types.MethodType: _of_method,
    types.BuiltinMethodType: _of_builtin,
    types.MethodWrapperType: _of_slot,
    types.WrapperDescriptorType: _of_slot,
    functools.partial: _of_partial,
    operator.attrgetter: lambda fn: functools.partial(_get, fn),
    operator.methodcaller: lambda fn: functools.partial(_call_by_name, fn),
    Union: _of_union,
    type: _of_class,
    enum.EnumType: lambda fn: functools.partial(_member, fn),
    markers.OnHost: lambda fn: functools.partial(hosted.call, fn.fn),
    Decorated: lambda fn: functools.partial(_inline, fn),
}


def _construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    obj: Any = object.__new__(cls)
    hooks.class_attribute(cls, "__init__")(obj, *args, **kwargs)
    return obj


def _construct_record(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its fields may hold factories, and functions that a library applies to them."""
    fields = dataclasses.fields(cls)
    given = {*kwargs, *[f.name for f in fields if f.init and not f.kw_only][: len(args)]}
    for field in fields:
        hidden.watch_inside(field.metadata, f"{cls.__name__}.{field.name}")
        if field.name not in given and callable(factory := field.default_factory):
            world.refuse_hidden_state(factory, library.module_of(factory), ())
            if isinstance(library.owner_of(factory), escape.STATEFUL):
                current().refuse("hidden-state", f"The default of `{field.name}` is drawn anew.")
    return library.call(cls, args, kwargs)


def _dispatch(fn: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    record = shadows.record_of(fn)
    return callee(hooks.implementation(record.real if record else fn, first))(
        first, *args, **kwargs
    )


def _get(getter: Any, obj: Any, /) -> Any:
    """`operator.attrgetter`, with its names as it would pickle them."""
    found = [functools.reduce(access.attribute, n.split("."), obj) for n in getter.__reduce__()[1]]
    return tuple(found) if found[1:] else found[0]


def _call_by_name(caller: Any, obj: Any, /) -> Any:
    """`operator.methodcaller`, which pickles as a partial if it has keywords."""
    make, args = caller.__reduce__()
    args = [*getattr(make, "args", []), *args]
    return callee(access.attribute(obj, args[0]))(*args[1:], **getattr(make, "keywords", {}))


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
    with frames.Frame() as frame:
        return frame.leave(_inline(decorated, *args, **kwargs))


def build_class(*args: Any, **kwargs: Any) -> Any:
    """A class that traced code defines is part of the trace, and needs no hooks."""
    cls = builtins.__build_class__(*args, **kwargs)
    current().classes[cls] = False
    return cls
