"""Reading and writing attributes and items."""

from __future__ import annotations

import enum
import functools
import importlib
import sys
import types
from typing import Any

import jax
import numpy as np

from autojit._context.decorated import Decorated
from autojit._flow import (
    bars,
    calls,
    containers,
    indexing,
    iterables,
    library,
    narrow,
    replay,
    subscripts,
    text,
    unions,
)
from autojit._state import (
    constants,
    device,
    escape,
    families,
    heap,
    hidden,
    hooks,
    host,
    kinds,
    namespaces,
    shadows,
    standins,
    templates,
)
from autojit._state.exprs import Expr
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Later, Union
from autojit._state.trace import UNBOUND, current, is_array, is_tracer

_target = object.__getattribute__
_TEXT_TO_TEXT = {"upper", "lower", "strip", "ljust", "rjust", "center", "replace", "zfill", "join"}
# What Python itself keeps on every class or module.
_PYTHONS = {*dir(type), "__annotations__", "__dataclass_fields__", "__slots__"}
_NAMES = {"__name__", "__qualname__", "__doc__", "__module__"}  # of a function
_LAYOUT = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes"}  # guarded with the array


class At:
    """`@at(x).a` and `@at(x)[k]` stand for `x.a` and `x[k]`, in Python's order of evaluation."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return attribute(_target(self, "target"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(_target(self, "target"), name, value)

    def __delattr__(self, name: str) -> None:
        set_attribute(_target(self, "target"), name, UNBOUND)

    def __getitem__(self, key: Any) -> Any:
        return subscripts.item(_target(self, "target"), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        subscripts.set_item(_target(self, "target"), key, value)

    def __delitem__(self, key: Any) -> None:
        subscripts.set_item(_target(self, "target"), key, UNBOUND)


class Key:
    """`@key[a:b, c]` is the key itself."""

    def __getitem__(self, key: Any) -> Any:
        return key


class Method:
    """A method of a stand-in. Calling it needs no more conversion."""

    def __init__(self, run: Any, *args: Any) -> None:
        self.run = functools.partial(run, *args)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


def attribute(obj: Any, name: str, default: Any = UNBOUND) -> Any:
    """`obj.name`. Where a traced branch decides whether it is set, `default` stands for unset."""
    trace, cls = current(), type(obj)
    if is_array(obj):
        if name in _OF_ARRAYS and is_tracer(obj):
            return Method(_OF_ARRAYS[name], obj)
        if name == "at":
            return indexing.Updater(obj)
        return narrow.attribute(obj, name) if id(obj) in trace.for_numpy else getattr(obj, name)
    if issubclass(cls, (types.ModuleType, type)):
        return _namespace_attribute(obj, name)
    if cls in _STAND_INS:
        return _STAND_INS[cls](obj, name)
    if cls in (list, dict, tuple, str, np.ndarray) or (cls, name) in containers.METHODS:
        return getattr(obj, name)
    if cls is bars.Bar:
        return obj.attribute(name)
    kind = families.kind_of(obj)
    hooks.install(cls)
    if kind is None:
        return _opaque_attribute(obj, name)
    if name in _NAMES and (record := shadows.record_of(obj)) and kind is kinds.FUNCTION:
        if getattr(obj, name) == getattr(record.real, name):  # The call has not renamed it.
            return _read(record.path, name)
    if (own := _decorateds_attributes(obj)) and (value := shadows.entry(own, name)) is not UNBOUND:
        return value
    if kind is kinds.FUNCTION and not hasattr(cls, name):
        value = hooks.instance_attribute(obj, name)
        return getattr(obj, name) if value is UNBOUND else value
    if trace.is_users(cls) and not calls.is_rewritten(
        hooks.class_attribute(cls, "__getattribute__")
    ):
        return _users_attribute(obj, name, hooks.attribute, default)
    if (
        isinstance(kind, kinds.Object)
        and not trace.is_users(cls)
        and not hooks.is_data_descriptor(cls, name)
    ):
        value = hooks.instance_attribute(obj, name)
        if value is not UNBOUND:
            return value
    if (
        isinstance(kind, kinds.Tuple | kinds.Fields)
        and hasattr(cls, name)
        and not issubclass(cls, Decorated)
    ):
        return getattr(obj, name)
    return library.call(getattr, (obj, name), {})


def _read(path: Expr, name: str) -> Any:
    value = getattr(path.value, name)
    return shadows.shadow(Expr("getattr({0}, {1})", (path, name), value, f"{path.label}.{name}"))


def _decorateds_attributes(obj: Any) -> Any:
    """The shadow of what the user has set on a decorated function, if it is one."""
    record = issubclass(type(obj), Decorated) and shadows.record_of(obj)
    return record and _read(record.path, "__dict__")


def _users_attribute(obj: Any, name: str, find: Any, default: Any) -> Any:
    def or_else(value: Any) -> Any:
        return _users_attribute(obj, name, hooks.from_class, default) if value is UNBOUND else value

    try:
        try:
            value = find(obj, name)
        except AttributeError:
            if hooks.class_attribute(type(obj), "__getattr__") is UNBOUND:
                raise
            value = calls.special(obj, "__getattr__", name)
    except AttributeError:
        if default is UNBOUND:
            raise
        return default
    return unions.each_option(or_else, value) if standins.is_maybe_unset(value) else value


def _python_number(array: Any, *index: Any) -> Any:
    """`array.item()`."""
    kind = type(np.broadcast_to(np.zeros((), array.dtype), array.shape).item(*map(host.pin, index)))
    return calls.callee(kind)(array[index] if index[1:] else array.ravel()[index or 0])


def _python_numbers(array: Any) -> Any:
    """`array.tolist()`."""
    return calls.prelude("listed")(array) if array.ndim else _python_number(array)


# Methods that a tracer lacks, or that JAX would refuse it.
_OF_ARRAYS = {"item": _python_number, "tolist": _python_numbers, "block_until_ready": lambda x: x}


def _namespace_attribute(owner: Any, name: str) -> Any:
    if owner is sys and name == "argv":
        return _read(Expr("{0}", (sys,), sys, "sys"), name)
    if name == "__dict__" and namespaces.is_users_namespace(owner):
        return namespaces.namespace(owner)
    if name[:2] == "__" and name in _PYTHONS and not _is_method(owner, name):
        return getattr(owner, name)
    if not namespaces.is_users_namespace(owner):
        return _library_attribute(owner, name)
    if not isinstance(owner, type):
        value = shadows.entry(namespaces.namespace(owner), name)
        if value is not UNBOUND or hasattr(types.ModuleType, name):
            return getattr(owner, name) if value is UNBOUND else value
        missing = shadows.entry(namespaces.namespace(owner), "__getattr__")
        return getattr(owner, name) if missing is UNBOUND else calls.callee(missing)(name)
    hooks.install(owner)
    found = hooks.class_attribute(owner, name)
    if found is not UNBOUND:
        return hooks.bind(found, None, owner, name)
    if current().is_users(type(owner)):
        return _users_attribute(owner, name, hooks.from_class, UNBOUND)
    return getattr(owner, name)


def _library_attribute(owner: Any, name: str) -> Any:
    """A library's module may be patched between calls. Output finds `sys.stdout` for itself."""
    trace, value = current(), getattr(owner, name)
    if not isinstance(owner, type) and owner is not sys and vars(owner).get(name) is value:
        if (owner, name) not in trace.looked_up:
            trace.looked_up.add((owner, name))
            path = Expr(templates.ITEM, (vars(owner), name), value, f"{owner.__name__}.{name}")
            trace.guard(templates.SAME, path, value)
    return value


def _is_method(owner: Any, name: str) -> bool:
    return isinstance(owner, type) and type(getattr(owner, name, None)) is types.FunctionType


def _opaque_attribute(obj: Any, name: str) -> Any:
    trace, cls = current(), type(obj)
    if trace.is_users(cls) and type(found := hooks.class_attribute(cls, name)) in (
        types.FunctionType,
        property,
    ):
        return hooks.bind(found, obj, cls, name)
    if (path := trace.outside.get(id(obj))) and not hasattr(obj, name):
        trace.guard("not hasattr({0}, {1})", path, name)
    if name == "value" and isinstance(obj, enum.Enum) and not constants.is_constant(obj.value):
        name = "_value_"
    value = getattr(obj, name)
    if obj is jax.config:
        path = Expr("{0}", (obj,), obj, "jax.config")
    elif trace.is_users(cls) and (name in getattr(obj, "__dict__", ()) or host.is_host(value)):
        member = Expr("{0}", (obj,), obj, str(obj)) if isinstance(obj, enum.Enum) else None
        path = member or trace.constants.get(id(obj))
    borrowed = type(value) is types.MethodType and value.__self__ is not obj  # from a proxy
    if path is None or (callable(value) and not borrowed):
        return value
    return _read(path, name)


def _super_attribute(parent: Any, name: str) -> Any:
    if name == "__class__":
        return type(parent)
    obj, cls = parent.__self__, parent.__self_class__
    found = hooks.class_attribute(cls, name, after=parent.__thisclass__)
    return (
        getattr(parent, name)
        if found is UNBOUND
        else hooks.bind(found, None if obj is cls else obj, cls, name)
    )


def _host_attribute(value: Host, name: str) -> Any:
    sample = value.expr.value
    if name in _LAYOUT or name == "__class__":
        return getattr(sample, name)
    if name in ("flags", "ctypes", "data"):
        current().refuse("needs-a-value", f"This line reads `{name}` of a NumPy input.")
    if type(sample) is np.ndarray and not hasattr(sample, name):
        return attribute(device.to_device(value), name)  # As under `jax.jit`: `x.at`, for one.
    if callable(getattr(sample, name)):
        return Method(call_method, value, name)
    return host.compute("getattr({0}, {1})", value, name)


def call_method(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a `Host` or of a `Later`."""
    if type(host.sample(value)) in (str, Later):
        if type(value) is Later or name in ("format", "join"):
            args = tuple(iterables.as_list(arg) for arg in args) if name == "join" else args
            return text.render(text.call_method, value, name, args, tuple(kwargs.items()))
    elif name in replay.NUMPY_MUTATORS:
        library.will_change(value)
    elif (
        narrow.is_held_exactly(value)
        and hasattr(device.to_device(value), name)
        and name not in _LEAVE_JAX
        and name not in narrow.VIEWS
    ):
        method = getattr(device.to_device(value), name)
        return narrow.call_method(value, method, name, *args, **kwargs)
    return library.call(method_of, (value, name, *args), kwargs, package="numpy")


_LEAVE_JAX = {"astype", "copy", "tolist", "item", "tobytes", "nonzero"}


def method_of(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(value, name)(*args, **kwargs)


def _number_attribute(value: Number, name: str) -> Any:
    if name in ("real", "imag") and value.kind is complex:
        return Number(getattr(value.tracer, name), float)
    if name in ("real", "__class__"):
        return value if name == "real" else value.kind
    getattr(value.kind(), name)
    return value.__index__()


def _text_attribute(value: Later, name: str) -> Any:
    if name not in _TEXT_TO_TEXT or not value.is_text:
        value.needs_value()
    return Method(call_method, value, name)


_STAND_INS: dict[type, Any] = {
    super: _super_attribute,
    Host: _host_attribute,
    Number: _number_attribute,
    Later: _text_attribute,
    Union: lambda value, name: unions.each_option(attribute, value, name),
    indexing.Updater: lambda value, name: Method(value.update, name),
}


def set_attribute(obj: Any, name: str, value: Any) -> None:
    """`obj.name = value`, or `del obj.name` if the value is UNBOUND."""
    cls, deleting = type(obj), value is UNBOUND
    if cls is Union:
        return unions.each_option(set_attribute, obj, name, value)  # type: ignore[no-any-return]
    if namespaces.is_users_namespace(obj):
        return subscripts.set_item(namespaces.namespace(obj), name, value)
    if own := _decorateds_attributes(obj):
        return subscripts.set_item(own, name, value)
    if name == "__class__" and (shadows.record_of(obj) or current().snapshots):
        current().refuse("cannot-leave", "This line changes the class of an object.")
    hooks.install(cls)
    library.will_change(obj)
    method, args = ("__delattr__", (name,)) if deleting else ("__setattr__", (name, value))
    setter = hooks.class_attribute(cls, method)
    if setter is getattr(object, method) or cls in (types.SimpleNamespace, types.FunctionType):
        return plain_set_attribute(obj, name, value)
    if calls.is_rewritten(setter):
        return setter(obj, *args)  # type: ignore[no-any-return]
    args = args if deleting else (name, _for_flax(obj, name, value))
    passage = escape.Passage(escape.KEEP)
    passage.keys_only = True
    library.enter(passage, delattr if deleting else setattr, (obj, *args), {})
    return None


def _for_flax(obj: Any, name: str, value: Any) -> Any:
    """NNX makes a new attribute data if it is an array, but does not take a tracer for one."""
    nnx = sys.modules.get("flax.nnx")
    stands_in = is_tracer(value) or (type(value) is Host and type(value.expr.value) is np.ndarray)
    if not (nnx and stands_in and isinstance(obj, nnx.Pytree)) or hasattr(type(obj), name):
        return value
    is_new = name not in kinds.attributes(obj)
    if is_new and (record := shadows.record_of(obj)):
        record.lacks(name)
    return nnx.data(value) if is_new else value


def plain_set_attribute(obj: Any, name: str, value: Any = UNBOUND) -> None:
    """`object.__setattr__`."""
    obj, cls, deleting = hidden.twin(obj), type(obj), value is UNBOUND
    heap.will_change(obj)
    if hooks.is_data_descriptor(cls, name):
        found = hooks.class_attribute(cls, name)
        fn = type(found) is property and (found.fdel if deleting else found.fset)
        if fn:
            return calls.callee(fn)(obj, *([] if deleting else [value]))  # type: ignore[no-any-return]
        return calls.special(found, *(("__delete__", obj) if deleting else ("__set__", obj, value)))  # type: ignore[no-any-return]
    if deleting and standins.is_maybe_unset(value := hooks.instance_attribute(obj, name)):
        value.needs_value()
    if deleting and (record := shadows.record_of(obj)):
        record.lacks(name)
    return object.__delattr__(obj, name) if deleting else object.__setattr__(obj, name, value)


def imported(module: str, package: str | None, name: str) -> Any:
    found = importlib.import_module(module, package)
    if namespaces.is_users_namespace(found) and sys.modules.get(found.__name__) is found:
        constants.guard_identity(Expr("{0}[{1}]", (sys.modules, found.__name__), found, module))
    return attribute(found, name)
