"""Attribute reads on the user's objects, and the hooks by which other code gets the same reads.

A hook stays on its class for the length of one trace. For every other thread it passes through.
"""

from __future__ import annotations

import enum
import functools
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

from autojit import _private
from autojit._context import ownership
from autojit._context.decorated import Decorated
from autojit._host import convert
from autojit._objects import adapter_lookup, adapters, constants, namespaces, shadows
from autojit._trace.arrays import is_array
from autojit._trace.context import active, current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND
from autojit._values import failures, key_orders, protocol
from autojit._values.foreign import is_foreign
from autojit._values.numbers import Number
from autojit._values.unions import Union, is_maybe_unset

_WHOLE_OBJECT = {"__dict__", "__reduce_ex__", "__reduce__", "__getstate__", "__dir__"}
_UNHOOKED = {"__getattribute__", "__del__", "__annotate__", "__annotate_func__"}
# Python insists that these give a real number or str.
_EXACT = {f"__{name}__" for name in "bool hash len repr str format index int float complex".split()}
# The exceptions by which a special method tells Python that there is no more.
_ENDINGS = {"__next__": StopIteration, "__getitem__": IndexError, "__getattr__": AttributeError}
_WRAPPERS = (staticmethod, classmethod)  # as `__new__` and `__class_getitem__` are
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
    """Whether `cls` defines `name` as a descriptor with `__set__`, other than a slot."""
    found = next((vars(parent)[name] for parent in cls.__mro__ if name in vars(parent)), None)
    return hasattr(type(found), "__set__") and type(found) is not types.MemberDescriptorType


def instance_attribute(obj: object, name: str) -> Any:
    """What `obj` itself holds as `name`, or UNBOUND."""
    obj, adapter = shadows.twin(obj), adapter_lookup.adapter_of(obj)
    if not isinstance(adapter, adapters.Object):
        return (
            shadows.entry(adapters.attributes(obj), name) if type(obj).__dictoffset__ else UNBOUND
        )
    value = adapter.get(obj, name)
    if value is UNBOUND and (record := shadows.record_of(obj)):
        record.lacks(name)
    return shadows.read(value)


def bind(found: Any, obj: object, cls: type, name: str) -> Any:
    """The descriptor protocol, for an attribute that was found on a class."""
    if type(found) is functools.cached_property and obj is not None:
        value = instance_attribute(found, "func")(obj)
        key_orders.will_store(adapters.attributes(obj), name)
        adapters.attributes(obj)[name] = value
        return value
    if type(found) is types.FunctionType or issubclass(type(found), Decorated):
        return found if obj is None else types.MethodType(found, obj)
    if type(found) is functools.singledispatchmethod and (record := shadows.record_of(found)):
        return functools.partial(_dispatch, record.real.dispatcher, obj, cls)
    getter = getattr(type(found), "__get__", None)
    if getter is None:
        return found
    if adapter_lookup.adapter_of(found) and not shadows.is_hooked(type(found)):
        convert.ArgumentConverter(convert.KEEP)(found)
    return getter(found, obj, cls)


def implementation(dispatcher: Any, first: object) -> Any:
    """The shadow of the function that `singledispatch` picks for `first`.

    The real dispatcher chooses, because it keeps what it chose in a cache.
    """
    own = protocol.python_type(first) if is_foreign(first) else first.__class__
    choose, cls = dispatcher.dispatch, _private.ARRAY if is_array(first) else own
    return protocol.shadow(Expr("{0}({1})", (choose, cls), choose(cls), dispatcher.__name__))


def _dispatch(
    dispatcher: object, obj: object, cls: type, /, *args: object, **kwargs: object
) -> object:
    if type(args[0]) is Union:
        again = functools.partial(_dispatch, dispatcher, obj, cls, **kwargs)
        return protocol.each_option(lambda first: again(first, *args[1:]), args[0])
    return bind(implementation(dispatcher, args[0]), obj, cls, "")(*args, **kwargs)


def attribute(obj: object, name: str) -> Any:
    """`object.__getattribute__`, through the shadows of the object and of its classes."""
    cls = type(obj)
    if name in _WHOLE_OBJECT:
        return _whole(obj, name)
    if not is_data_descriptor(cls, name):
        value = instance_attribute(obj, name)
        if value is not UNBOUND:
            _guard_default(cls, name)
            return value
    return from_class(obj, name)


def _guard_default(cls: type, name: str) -> None:
    """Guard that the class's own `name`, which the instance hides, does not become a property."""
    trace = current()
    for parent in (c for c in cls.__mro__ if name in vars(c) and shadows.is_hooked(c)):
        if trace.reads.is_first(parent, name):
            label = f"{parent.__name__}.{name}"
            path = Expr("{0}.get({1})", (vars(parent), name), vars(parent)[name], label)
            template = "type({0}) is {1} or not {2}({3}, {4})"
            trace.guard(template, path, type(path.value), is_data_descriptor, cls, name)


def from_class(obj: object, name: str) -> Any:
    """`obj.name`, looked up on the classes of `obj` alone."""
    cls = type(obj)
    found = class_attribute(cls, name)
    if found is UNBOUND:
        raise lack_of(obj, name)
    return bind(found, obj, cls, name)


def lack_of(obj: object, name: str) -> AttributeError:
    """Python's error for an attribute that an object does not have."""
    cls = type(obj)
    shown = "types.SimpleNamespace" if cls is types.SimpleNamespace else cls.__name__
    return AttributeError(f"{shown!r} object has no attribute {name!r}", name=name, obj=obj)


def will_make(cls: type) -> None:
    """Refuse an instance with a finalizer, which a warm call would neither make nor finalize."""
    if adapter_lookup.has_finalizer(cls):
        what = f"This line makes a {cls.__name__}, which has a `__del__`. Make it before the call."
        current().refuse("late-finalizer", what)


def _whole(obj: object, name: str) -> object:
    if name.startswith("__reduce"):  # as `copy.copy` asks
        will_make(type(obj))
    converter = current().scope.caller
    if type(obj).__dictoffset__:
        key_orders.require_known(adapters.attributes(obj))
    if not (converter and converter.keys_only and name == "__dict__"):
        (converter or convert.ArgumentConverter(convert.KEEP)).contents(obj)
    found = class_attribute(type(obj), name)
    if found is UNBOUND:
        raise AttributeError(name)
    return bind(found, obj, type(obj), name)


def install(cls: type) -> None:
    """Hook a class of the user's, and their classes above it, the first time that it is met."""
    trace = current()
    if (
        cls in trace.objects.classes
        or issubclass(cls, (enum.Enum, type))
        or not trace.is_users(cls)
    ):
        return
    if cls.__flags__ & _IMMUTABLE:
        return
    trace.objects.classes[cls] = True
    for parent in cls.__mro__[1:]:
        install(parent)
    space = Expr("{0}", (vars(cls),), vars(cls), cls.__qualname__)
    names = {*vars(cls)}
    trace.guard("{0}.keys() == {1} or {2}({0}, {1})", space, names, _acts_alike)
    hooks = {
        name: _special_method(cls, name, value)
        for name, value in vars(cls).items()
        if name[:2] == name[-2:] == "__" and name not in _UNHOOKED and _needs_shadow(value)
    }
    if not issubclass(cls, threading.local):  # Only its own lookup finds this thread's attributes.
        hooks["__getattribute__"] = _getattribute(cls)
    plain = all("__setattr__" not in shadows.original_namespace(c) for c in cls.__mro__[:-1])
    if plain and any(is_data_descriptor(cls, name) for name in vars(cls) if name[:2] != "__"):
        hooks["__setattr__"] = _setattr(cls)
    for name, hook in hooks.items():
        trace.objects.hooks.append((cls, name, vars(cls).get(name, UNBOUND)))
        type.__setattr__(cls, name, hook)


def _acts_alike(space: Mapping[str, object], names: set[str]) -> bool:
    """Whether a class has gained nothing that Python would use without its being named."""
    for name in space.keys() - names:
        value = space.get(name)
        ours = ownership.package(ownership.module_of(value)) == "autojit"  # another thread's hook
        special = name[:2] == name[-2:] == "__" and (callable(value) or value is None) and not ours
        if special or hasattr(type(value), "__set__"):
            return False
    return True


def _needs_shadow(method: Any) -> bool:
    """Whether a special method needs a hook. A generated one does only for the user's defaults."""
    fn = method.__func__ if type(method) in _WRAPPERS else method
    if type(fn) is not types.FunctionType or not _private.is_generated(fn):
        return type(fn) is types.FunctionType and (fn is method or current().is_users(fn))
    held = [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
    held += [value for cell in fn.__closure__ or () for value in adapters.CELL.items(cell).values()]
    return fn.__name__ in ("__init__", "__new__") and any(map(_may_change, held))


def _may_change(value: object) -> bool:
    adapter = adapter_lookup.adapter_of(value)
    if adapter is adapters.FUNCTION or isinstance(adapter, adapters.Object):
        return current().is_users(value) or type(value) is types.SimpleNamespace
    return adapter is not None and not constants.is_constant(value)


def _special_method(cls: type, name: str, method: Any) -> object:
    wrapper = type(method) if type(method) in _WRAPPERS else None
    original = method.__func__ if wrapper else method

    @functools.wraps(original)
    def hook(*args: Any, **kwargs: object) -> object:
        trace = active()
        if trace is None or trace.scope.cached:
            return original(*args, **kwargs)
        if name == "__init_subclass__":
            trace.objects.classes[args[0]] = False  # The traced code is defining it.
        found = shadows.entry(namespaces.namespace(cls), name)
        with failures.Opaque(_ENDINGS.get(name, ())):
            result = (found.__func__ if wrapper else found)(*args, **kwargs)
        if name in _EXACT and type(result) is Number:
            result.needs_value()
        return convert.ArgumentConverter(convert.PIN)(result) if name in _EXACT else result

    return wrapper(hook) if wrapper else hook


def _setattr(cls: type) -> Callable[[object, str, object], None]:
    def hook(obj: Any, name: str, value: object) -> None:
        trace = active()
        if trace is None or trace.scope.cached or not is_data_descriptor(type(obj), name):
            super(cls, obj).__setattr__(name, value)  # type: ignore[arg-type]
        else:
            class_attribute(type(obj), name).__set__(obj, value)

    return hook


def _getattribute(cls: type) -> Callable[[object, str], object]:
    own = vars(cls).get("__getattribute__")

    def original(obj: Any, name: str) -> object:
        return own(obj, name) if own else super(cls, obj).__getattribute__(name)  # type: ignore[arg-type]

    def hook(obj: object, name: str) -> object:
        trace = active()
        special = name[:2] == name[-2:] == "__" and name not in _WHOLE_OBJECT
        if trace is None or special:
            return original(obj, name)
        converter = trace.scope.caller or convert.ArgumentConverter(convert.KEEP)
        if own:
            converter.contents(obj)
            return original(obj, name)
        if (
            trace.scope.cached
            and name not in _WHOLE_OBJECT
            and instance_attribute(obj, name) is UNBOUND
        ):
            return original(obj, name)
        if is_maybe_unset(value := attribute(obj, name)):
            value.needs_value()
        return value if name in _WHOLE_OBJECT else converter(value)

    return hook


def special(obj: object, name: str, /, *args: object) -> Any:
    """Call a special method, which Python looks up on the class."""
    cls = type(obj)
    install(cls)
    return protocol.callee(bind(class_attribute(cls, name), obj, cls, name))(*args)
