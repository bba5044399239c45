"""Decide what a call is: the user's own code, a builtin that we know, or a library."""

from __future__ import annotations

import builtins
import dataclasses
import enum
import functools
import inspect
import logging
import operator
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autojit import _private
from autojit._context import markers, ownership, returns
from autojit._context.decorated import Decorated
from autojit._control import call_frames, exceptions, truth, union_split
from autojit._host import callables, class_hooks, following, library, policy, shadowing
from autojit._host.calls import guesses, print_and_log, schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import adapters, annotated, constants, lists, shadows
from autojit._python import attributes, preludes, variables
from autojit._python.structures import hosted
from autojit._report.errors import refusal
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND
from autojit._values import host, overloads, protocol
from autojit._values.foreign import BoundMethod
from autojit._values.host import Host
from autojit._values.numbers import Number
from autojit._values.unions import Union


def adopt(thing: object, label: str) -> Any:
    """The shadow of a function that reached the trace by no path, as an enum's method does."""
    return current().objects.shadows.get(id(thing)) or protocol.shadow(
        Expr("{0}", (thing,), thing, label)
    )


def foreign(fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Call a function that is not rewritten and has no overload."""
    if twin := following.rewritten_for(fn, [*args, *kwargs.values()]):
        return twin(*args, **kwargs)
    return library.call(fn, args, kwargs)


@protocol.callee.plain
@protocol.callee.of(Host, Number)
def _callee(fn: Any) -> Callable[..., Any]:
    if callables.is_rewritten(fn):
        lasts = (
            fn.__code__.co_flags & inspect.CO_GENERATOR and fn.__code__ in current().notes.for_host
        )
        return functools.partial(uses.lasting, fn) if lasts else fn
    choose = next(filter(None, map(_BY_TYPE.get, type(fn).__mro__)), _of_instance)
    return choose(fn) or overloads.find(fn) or functools.partial(foreign, fn)


def _of_function(fn: Any) -> Any:
    if not ownership.is_traced(fn.__builtins__) and current().is_users(fn):
        return protocol.callee(adopt(fn, fn.__qualname__))
    if record := shadows.record_of(fn):
        policy.refuse_frozen(record.real)
    if cells := _private.context_decorators_cells(fn):
        return functools.partial(preludes.load("within"), *map(_in_cell, cells))
    return fn.__code__ is _private.DISPATCHES and functools.partial(_dispatch, fn)


def _in_cell(cell: types.CellType) -> object:
    return shadows.read(cell.cell_contents)


def _of_method(fn: types.MethodType) -> Any:
    owner, name = fn.__self__, getattr(fn.__func__, "__name__", "")
    logs = isinstance(owner, logging.Logger | logging.LoggerAdapter)
    if logs and (name == "log" or name in print_and_log.LOG_LEVELS):
        return functools.partial(print_and_log.log, owner, name)
    inner = protocol.callee(fn.__func__)
    is_ours = getattr(inner, "func", None) is not foreign or type(fn.__func__) in constants.CACHING
    return is_ours and functools.partial(inner, owner)


def _of_builtin(fn: types.BuiltinMethodType) -> Any:
    owner, name = fn.__self__, fn.__name__
    if type(owner) is str and name in ("format", "join"):
        return callables.Method(attributes.call_method, owner, name)
    if name == "__subclasses__":
        return functools.partial(schedule.call, Request(fn, (), {}, Kind.SETTING, name, owner))
    method = overloads.METHODS.get((type(owner), name))
    return method and functools.partial(method, owner)


def _of_slot(fn: types.MethodWrapperType | types.WrapperDescriptorType) -> Any:
    """What to call for `object.__setattr__` or the like, bound or not, as `super` finds it."""
    if fn.__name__ == "__call__" and not isinstance(owner := getattr(fn, "__self__", type), type):
        return functools.partial(foreign, owner)
    if fn.__objclass__ is not object or fn.__name__ not in _ATTRIBUTE_ACCESS:
        return None
    plain = (
        class_hooks.attribute
        if fn.__name__ == "__getattribute__"
        else attributes.plain_set_attribute
    )
    return functools.partial(plain, fn.__self__) if hasattr(fn, "__self__") else plain


def _of_partial(fn: functools.partial[object]) -> Any:
    if type(fn) is not functools.partial:
        return _of_instance(fn)
    shadows.open_slots(fn.keywords)
    return functools.partial(protocol.callee(fn.func), *fn.args, **fn.keywords)


@protocol.callee.of(Union)
def _of_union(fn: Union) -> Callable[..., object]:
    return lambda *args, **kwargs: union_split.call_each(
        lambda f: protocol.callee(f)(*args, **kwargs), fn
    )


def _of_class(cls: type[object]) -> Any:
    trace, meta = current(), type(cls)
    if not trace.is_users(cls):
        return None
    class_hooks.install(cls)
    class_hooks.will_make(cls)
    if trace.is_users(meta) and callables.is_rewritten(
        call := class_hooks.class_attribute(meta, "__call__")
    ):
        return functools.partial(call, cls)
    plain = meta.__call__ is type.__call__ and cls.__new__ is object.__new__
    has_source = callables.is_rewritten(class_hooks.class_attribute(cls, "__init__"))
    if plain and has_source:
        return functools.partial(_construct, cls)
    return dataclasses.is_dataclass(cls) and functools.partial(_construct_record, cls)


def _of_instance(fn: object) -> Any:
    cls = type(fn)
    if cls is callables.Method:
        return fn
    if not current().is_users(cls) or class_hooks.class_attribute(cls, "__call__") is UNBOUND:
        return None
    class_hooks.install(cls)
    return protocol.callee(class_hooks.from_class(fn, "__call__"))


def _of_item_getter(getter: operator.itemgetter[Any]) -> Any:
    """JAX would keep what it has read of an array that it gets by no argument."""
    keys = getter.__reduce__()[1]
    return np.ndarray in map(type, keys) and functools.partial(_items_at, keys)


def _items_at(keys: Sequence[object], obj: object, /) -> object:
    found = [protocol.item(obj, host.argument(key)) for key in keys]
    return tuple(found) if found[1:] else found[0]


_ATTRIBUTE_ACCESS = "__getattribute__", "__setattr__", "__delattr__"
# By the callee's type: what to call, or a false value to leave it to an overload or the library.
_BY_TYPE: dict[type, Callable[[Any], Any]] = {
    types.FunctionType: _of_function,
    types.MethodType: _of_method,
    types.BuiltinMethodType: _of_builtin,
    types.MethodWrapperType: _of_slot,
    types.WrapperDescriptorType: _of_slot,
    functools.partial: _of_partial,
    np.vectorize: lambda fn: type(fn) is np.vectorize and functools.partial(_vectorized, fn),
    operator.attrgetter: lambda fn: functools.partial(_get, fn),
    operator.itemgetter: _of_item_getter,
    operator.methodcaller: lambda fn: functools.partial(_call_by_name, fn),
    weakref.WeakMethod: lambda fn: functools.partial(_dereference, fn),
    type: _of_class,
    enum.EnumType: lambda fn: functools.partial(_member, fn),
    markers.OnHost: lambda fn: functools.partial(on_host, fn.fn, fn.example),
    Decorated: lambda fn: functools.partial(_inline, fn),
}


def on_host(fn: Any, example: object, /, *args: object, **kwargs: object) -> Any:
    """Call what `autojit.on_host` has wrapped."""
    name = fn.name if type(fn) is BoundMethod else callables.name_of(fn) or "on_host"
    if example is None:
        schedule.call(Request(fn, args, kwargs, Kind.EFFECT, name, is_marked=True))
        return None
    form = returns.form(guesses.example_of(example))
    checked = functools.partial(returns.Check(form, ownership.here()), fn)
    types_ = (guesses.of_form(form),)
    return schedule.call(Request(checked, args, kwargs, Kind.EFFECT, name, None, (), types_, True))


def _vectorized(fn: np.vectorize, /, *args: object, **kwargs: object) -> object:
    """Call an `np.vectorize` by way of a new one, since each caches ufuncs of its function."""
    names = "pyfunc", "otypes", "excluded", "cache", "signature"
    new = library.call(np.vectorize, (), {name: protocol.attribute(fn, name) for name in names})
    return library.call(new, args, kwargs, package="numpy")


def _dereference(reference: weakref.WeakMethod[Any]) -> object:
    """Call a `WeakMethod`. One of the caller's gives a method of one of the caller's objects."""
    if (path := current().objects.constants.get(id(reference))) is None:
        return reference()
    return protocol.shadow(Expr("{0}()", (path,), reference(), path.label))


def _construct(cls: type, /, *args: object, **kwargs: object) -> object:
    obj: Any = object.__new__(cls)
    class_hooks.class_attribute(cls, "__init__")(obj, *args, **kwargs)
    return obj


def _construct_record(cls: type, /, *args: object, **kwargs: object) -> object:
    """Make a dataclass instance, and guard what its fields' factories and metadata reach."""
    fields = dataclasses.fields(cls)
    given = {*kwargs, *[f.name for f in fields if f.init and not f.kw_only][: len(args)]}
    for field in fields:
        shadowing.watch_inside(field.metadata, f"{cls.__name__}.{field.name}")
        factory: Any = field.default_factory
        if field.name in given or not callable(factory):
            continue
        if field.init and factory in adapters.HOSTED:
            kwargs[field.name] = hosted.noted(factory())
        is_own = _is_of_trace(cls, field)  # Nothing has readied such a factory for `__init__`.
        is_followed = isinstance(factory, type) or callables.is_rewritten(factory)
        if policy.is_host_call(factory) or (is_own and not is_followed):
            if not field.init:
                current().refuse("hidden-state", f"The default of `{field.name}` is made anew.")
            factory = factory if is_own else adopt(factory, field.name)
            kwargs[field.name] = protocol.callee(factory)()
    return library.call(cls, args, kwargs)


def _is_of_trace(cls: type, field: dataclasses.Field[object]) -> bool:
    """Whether the traced code has defined the class that declares a field."""
    owners = (x for x in cls.__mro__ if field in getattr(x, "__dataclass_fields__", {}).values())
    return all(current().objects.classes.get(owner) is False for owner in owners)


def _dispatch(fn: types.FunctionType, first: object, /, *args: object, **kwargs: object) -> object:
    """Call a `functools.singledispatch` function, by the Python type of `first`."""
    if type(first) is Union:
        return protocol.each_option(lambda each: _dispatch(fn, each, *args, **kwargs), first)
    record = shadows.record_of(fn)
    return protocol.callee(class_hooks.implementation(record.real if record else fn, first))(
        first, *args, **kwargs
    )


def _get(getter: operator.attrgetter[object], obj: object, /) -> object:
    """Apply an `operator.attrgetter`. Only pickling reveals its names."""
    found = [
        functools.reduce(protocol.attribute, n.split("."), obj) for n in getter.__reduce__()[1]
    ]
    return tuple(found) if found[1:] else found[0]


def _call_by_name(caller: Any, obj: object, /) -> object:
    """Apply an `operator.methodcaller`, which pickles as a partial if it has keywords."""
    make, args = caller.__reduce__()
    args = [*getattr(make, "args", []), *args]
    return protocol.callee(protocol.attribute(obj, args[0]))(
        *args[1:], **getattr(make, "keywords", {})
    )


def _member(cls: type[enum.Enum], /, *args: object, **kwargs: object) -> object:
    """Look up a member of an enum by its value, which may be traced."""
    if len(args) == 1 and type(args[0]) is Number:
        if inspect.getattr_static(cls, "_missing_") is not vars(enum.Enum)["_missing_"]:
            is_member = preludes.load("contains")([each.value for each in cls], args[0])
            what = f"`{cls.__name__}` would make a member for this traced value."
            error = refusal("needs-a-value", what, ownership.here())
            exceptions.raise_if(truth.negation(is_member), error)
        return preludes.load("member")(tuple(cls), args[0], cls.__qualname__)
    return library.call(cls, tuple(map(host.pin, args)), kwargs)


def _inline(decorated: Decorated, /, *args: object, **kwargs: object) -> Any:
    """Trace a decorated function in place inside another, under its own options."""
    trace, fn = current(), decorated._original
    if asked := annotated.of_parameters(fn):
        static = {name for name, wish in asked.items() if wish == markers.STATIC}
        names = dict(enumerate(inspect.signature(fn).parameters))
        args = tuple(host.pin(v) if names.get(i) in static else v for i, v in enumerate(args))
        kwargs = {name: host.pin(v) if name in static else v for name, v in kwargs.items()}
    with trace.inside(options=decorated._options):
        return protocol.callee(fn)(*args, **kwargs)


def from_library(decorated: Decorated, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Trace a decorated function that code which is not rewritten has called in mid-trace."""
    if id(decorated) not in current().objects.records and not callables.is_rewritten(
        decorated._original
    ):
        decorated = adopt(decorated, getattr(decorated, "__name__", "a function"))
    with call_frames.Frame() as frame:
        args, kwargs = frame.given(args, kwargs) if frame.caller else (args, kwargs)  # type: ignore[assignment]
        return frame.leave(_inline(decorated, *args, **kwargs))


def build_class(*args: Any, **kwargs: object) -> Any:
    """Run a `class` statement. The class is part of the trace, so it needs no hooks."""
    cls = builtins.__build_class__(*args, **kwargs)
    current().objects.classes[cls] = False
    return cls


def spread(fn: Callable[..., Any], /, *args: object, **kwargs: object) -> Callable[[object], Any]:
    """The rest of the call `fn(*args, **kwargs, **more)`, which takes `more`."""

    def finish(more: object) -> Any:
        if type(more) is not Union:
            return fn(*args, **kwargs, **variables.mapping(more))  # type: ignore[arg-type]
        keys = [set(lists.opened(x)) if type(x) is dict else None for x in more.options.values()]
        is_named = callables.is_rewritten(fn) and not fn.__code__.co_flags & inspect.CO_VARKEYWORDS
        if is_named and keys[0] is not None and keys.count(keys[0]) == len(keys):
            return finish({key: protocol.item(more, key) for key in sorted(keys[0])})
        return protocol.each_option(finish, more)

    return finish
