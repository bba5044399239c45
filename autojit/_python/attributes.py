"""Reading and writing attributes, by Python's rules of lookup and on shadows."""

from __future__ import annotations

import collections
import dataclasses
import enum
import importlib
import itertools
import logging
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autojit._context import ownership
from autojit._context.decorated import Decorated
from autojit._control import union_split
from autojit._control.looping import progress
from autojit._host import callables, changes, class_hooks, convert, library, policy
from autojit._host.callables import Method
from autojit._host.calls import schedule
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import (
    adapter_lookup,
    adapters,
    constants,
    namespaces,
    shadows,
    snapshots,
)
from autojit._private import flax
from autojit._python import formatting, indexing, preludes
from autojit._trace import templates
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._trace.sentinels import UNBOUND
from autojit._values import (
    failures,
    host,
    key_orders,
    numbers,
    overloads,
    protocol,
    unions,
    varying,
)
from autojit._values.deferred import Later
from autojit._values.foreign import is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray
from autojit._values.numbers import Number
from autojit._values.unions import Union

_TEXT_TO_TEXT = {"upper", "lower", "strip", "ljust", "rjust", "center", "replace", "zfill", "join"}
# What Python itself keeps on every class or module.
_STANDARD_NAMES = {*dir(type), "__annotations__", "__dataclass_fields__", "__slots__"}
_NAMES = {"__name__", "__qualname__", "__doc__", "__module__"}  # of a function
_LAYOUT = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes"}  # guarded with the array


@protocol.attribute.plain
def _attribute(obj: Any, name: str, default: object = UNBOUND) -> Any:
    trace, cls = current(), type(obj)
    if is_array(obj):
        if name in _OF_ARRAYS and is_tracer(obj):
            return Method(_OF_ARRAYS[name], obj)
        if name in ("device", "sharding") and (only := _only_device(obj)):
            return only if name == "device" else jax.sharding.SingleDeviceSharding(only)
        if name == "at":
            return indexing.Updater(obj)
        return protocol.callee(type)(obj) if name == "__class__" else getattr(obj, name)
    if issubclass(cls, (types.ModuleType, type)):
        return _namespace_attribute(obj, name)
    if cls is super:
        return _super_attribute(obj, name)
    if cls is indexing.Updater:
        return callables.Method(obj.update, name)
    if cls is np.ndarray and name == "flags" and id(obj) in trace.objects.constants:
        trace.refuse("needs-a-value", "This line reads `flags` of a NumPy input.")
    reads_no_item = (cls, name) in overloads.METHODS or (cls, name) == (collections.deque, "maxlen")
    if cls in (list, dict, tuple, str, np.ndarray) or reads_no_item:
        return getattr(obj, name)
    if cls is progress.Bar:
        return obj.attribute(name)
    adapter = adapter_lookup.adapter_of(obj)
    class_hooks.install(cls)
    if adapter is None:
        return _opaque_attribute(obj, name)
    if name in _NAMES and (record := shadows.record_of(obj)) and adapter is adapters.FUNCTION:
        if getattr(obj, name) == getattr(record.real, name):  # The call has not renamed it.
            return _read(record.path, name)
    if (own := _dict_of_decorated(obj)) and (value := shadows.entry(own, name)) is not UNBOUND:
        return value
    if adapter is adapters.FUNCTION and not hasattr(cls, name):
        value = class_hooks.instance_attribute(obj, name)
        return getattr(obj, name) if value is UNBOUND else value
    if cls is types.SimpleNamespace and not hasattr(cls, name):
        return _users_attribute(obj, name, class_hooks.attribute, default)
    if trace.is_users(cls) and not callables.is_rewritten(
        class_hooks.class_attribute(cls, "__getattribute__")
    ):
        return _users_attribute(obj, name, class_hooks.attribute, default)
    if (
        isinstance(adapter, adapters.Object)
        and not trace.is_users(cls)
        and not class_hooks.is_data_descriptor(cls, name)
    ):
        value = class_hooks.instance_attribute(obj, name)
        if value is not UNBOUND:
            return value
    if (
        isinstance(adapter, adapters.Tuple | adapters.Fields)
        and hasattr(cls, name)
        and not issubclass(cls, Decorated)
    ):
        return getattr(obj, name)
    return library.call(getattr, (obj, name), {})


def _only_device(array: Any) -> object:
    """The device of an array that has no mesh, if the process has no other."""
    if current().scope.nested or not jax.typeof(array).sharding.mesh.empty:
        return None
    return jax.devices()[0] if (jax.default_backend(), jax.device_count()) == ("cpu", 1) else None


def _read(path: Expr, name: str) -> Any:
    """The shadow of the attribute `name` of the caller's value at `path`."""
    value = getattr(path.value, name)
    return protocol.shadow(Expr("getattr({0}, {1})", (path, name), value, f"{path.label}.{name}"))


def _dict_of_decorated(obj: object) -> Any:
    """The shadow of a decorated function's `__dict__`. A false value for any other object."""
    record = issubclass(type(obj), Decorated) and shadows.record_of(obj)
    return record and _read(record.path, "__dict__")


def _users_attribute(
    obj: object, name: str, find: Callable[[object, str], object], default: object
) -> Any:
    """An attribute of the user's object, by `find`, then `__getattr__`, then `default`."""

    def or_else(value: object) -> Any:
        return _users_attribute(obj, name, _if_unset, default) if value is UNBOUND else value

    try:
        try:
            with failures.Opaque(AttributeError if hasattr(type(obj), "__getattr__") else ()):
                value = find(obj, name)
        except AttributeError:
            if class_hooks.class_attribute(type(obj), "__getattr__") is UNBOUND:
                raise
            value = class_hooks.special(obj, "__getattr__", name)
    except AttributeError:
        if default is UNBOUND:
            raise
        return default
    return protocol.each_option(or_else, value) if unions.is_maybe_unset(value) else value


def _if_unset(obj: object, name: str) -> object:
    """An attribute that the instance itself lacks. An empty slot hides the base classes' one."""
    if type(class_hooks.class_attribute(type(obj), name)) is types.MemberDescriptorType:
        raise class_hooks.lack_of(obj, name)
    return class_hooks.from_class(obj, name)


def _python_number(array: jax.Array, *index: object) -> Any:
    """`array.item()`, which is a constant to a derivative, as it is in eager JAX."""
    kind = type(np.broadcast_to(np.zeros((), array.dtype), array.shape).item(*map(host.pin, index)))
    item = array[index] if index[1:] else array.ravel()[index or 0] if array.ndim else array
    return protocol.callee(kind)(jax.lax.stop_gradient(item))


def _python_numbers(array: jax.Array) -> Any:
    """`array.tolist()`."""
    return preludes.load("listed")(array) if array.ndim else _python_number(array)


# Methods that a tracer lacks, or that JAX would refuse it.
_OF_ARRAYS = {"item": _python_number, "tolist": _python_numbers, "block_until_ready": lambda x: x}


def _namespace_attribute(owner: types.ModuleType, name: str) -> Any:
    """An attribute of a module or of a class."""
    if name == "__dict__" and namespaces.is_users_namespace(owner):
        return namespaces.namespace(owner)
    if name in _NAMES and isinstance(owner, type) and namespaces.is_users_namespace(owner):
        return _read(Expr("{0}", (owner,), owner, owner.__name__), name)
    if name[:2] == "__" and name in _STANDARD_NAMES and not _is_method(owner, name):
        return getattr(owner, name)
    if not namespaces.is_users_namespace(owner):
        return _library_attribute(owner, name)
    if not isinstance(owner, type):
        value = shadows.entry(namespaces.namespace(owner), name)
        if value is not UNBOUND or hasattr(types.ModuleType, name):
            return getattr(owner, name) if value is UNBOUND else value
        missing = shadows.entry(namespaces.namespace(owner), "__getattr__")
        return getattr(owner, name) if missing is UNBOUND else protocol.callee(missing)(name)
    class_hooks.install(owner)
    found = class_hooks.class_attribute(owner, name)
    if found is not UNBOUND:
        return class_hooks.bind(found, None, owner, name)
    if current().is_users(type(owner)):
        return _users_attribute(owner, name, class_hooks.from_class, UNBOUND)
    return getattr(owner, name)


def _library_attribute(owner: types.ModuleType | type, name: str) -> Any:
    """An attribute of a library's module or class, guarded since a module may be patched."""
    trace, value = current(), getattr(owner, name)
    if value is sys.stdout or value is sys.stderr:
        if value not in trace.host.streams:  # The call itself has redirected it.
            return value
    is_modules = not isinstance(owner, type) and vars(owner).get(name) is value
    if is_modules and (owner, name) in trace.reads.looked_up:
        return value
    if _is_state(owner, value):
        return _read(Expr("{0}", (owner,), owner, owner.__name__), name)
    if is_modules:
        trace.reads.looked_up.add((owner, name))
        path = Expr(templates.ITEM, (vars(owner), name), value, f"{owner.__name__}.{name}")
        trace.guard(templates.SAME, path, value)
    return value


def _is_state(owner: types.ModuleType | type, value: object) -> bool:
    """Whether a library's attribute holds state that is not trusted to be the library's own."""
    held = value if (bound := callables.owner_of(value)) is None else bound
    if adapter_lookup.adapter_of(held) is None:
        return policy.stays_on_host(held) or isinstance(held, logging.Logger)
    home = owner.__module__ if isinstance(owner, type) else owner.__name__
    return not callable(value) and (owner is sys or not ownership.is_trusted(home))


def _is_method(owner: object, name: str) -> bool:
    return isinstance(owner, type) and type(getattr(owner, name, None)) is types.FunctionType


def _opaque_attribute(obj: object, name: str) -> Any:
    """An attribute of an object that has no adapter."""
    trace, cls = current(), type(obj)
    if trace.is_users(cls) and type(found := class_hooks.class_attribute(cls, name)) in (
        types.FunctionType,
        property,
    ):
        return class_hooks.bind(found, obj, cls, name)
    if (path := trace.objects.opaque.get(id(obj))) and not hasattr(obj, name):
        trace.guard("not hasattr({0}, {1})", path, name)
    if name == "value" and isinstance(obj, enum.Enum) and not constants.is_constant(obj.value):
        name = "_value_"
    value = getattr(obj, name)
    if obj is jax.config:
        path = Expr("{0}", (obj,), obj, "jax.config")
    elif trace.is_users(cls) and (name in getattr(obj, "__dict__", ()) or host.is_host(value)):
        member = Expr("{0}", (obj,), obj, str(obj)) if isinstance(obj, enum.Enum) else None
        path = member or trace.objects.constants.get(id(obj))
    elif cls.__module__ == "typing" and (name[0] != "_" or not constants.is_constant(value)):
        path = trace.objects.constants.get(id(obj))
    elif cls is dataclasses.Field and _is_callers_field(obj):
        path = Expr("{0}", (obj,), obj, "a field")
    borrowed = type(value) is types.MethodType and value.__self__ is not obj  # from a proxy
    is_view = id(obj) in trace.numpy.subclassed and type(value) is cls  # Its array is held fixed.
    if path is None or is_view or (callable(value) and not borrowed):
        return value
    if ownership.is_foreign(cls.__module__):  # A host call may change it, as one does a logger.
        return schedule.call(Request(getattr, (obj, name), {}, Kind.SETTING, name, obj))
    return _read(path, name)


def _is_callers_field(field: Any) -> bool:
    """Whether a field is that of a dataclass which was made before the call."""
    older = (cls for cls, is_hooked in current().objects.classes.items() if is_hooked)
    return any(vars(cls).get("__dataclass_fields__", {}).get(field.name) is field for cls in older)


def _super_attribute(parent: Any, name: str) -> Any:
    if name == "__class__":
        return type(parent)
    obj, cls = parent.__self__, parent.__self_class__
    found = class_hooks.class_attribute(cls, name, after=parent.__thisclass__)
    return (
        getattr(parent, name)
        if found is UNBOUND
        else class_hooks.bind(found, None if obj is cls else obj, cls, name)
    )


@protocol.attribute.of(Host)
def _host_attribute(value: Host, name: str, _: object = UNBOUND) -> object:
    sample = value.expr.value
    is_open = isinstance(sample, np.flexible | np.datetime64 | np.timedelta64)  # in length or unit
    if (name in _LAYOUT and not is_open) or name == "__class__":
        return getattr(sample, name)
    if name in ("flags", "ctypes", "data"):
        current().refuse("needs-a-value", f"This line reads `{name}` of a NumPy input.")
    if type(sample) is np.ndarray and not hasattr(sample, name):  # as under `jax.jit`
        return protocol.attribute(protocol.to_device(value), name)
    if callable(getattr(sample, name)):
        return Method(call_method, value, name)
    return host.compute("getattr({0}, {1})", value, name)


def _listed(items: object) -> object:
    """`list(items)`. That of one of the host's objects may stay there, and so have any length."""
    return protocol.on_whole(list, items) if is_foreign(items) else protocol.as_list(items)


def call_method(value: object, name: str, /, *args: object, **kwargs: object) -> Any:
    """Call a method of a `Host`, of a `Later` or of a string."""
    if type(host.sample(value)) in (str, Later):
        if type(value) is Later or name in ("format", "join"):
            args = tuple(map(_listed, args)) if name == "join" else args
            return formatting.render(
                formatting.call_method, value, name, args, tuple(kwargs.items())
            )
    elif host.is_numpy(host.sample(value)):
        return library.call(getattr(value.__class__, name), (value, *args), kwargs, package="numpy")
    return library.call(callables.method_of, (value, name, *args), kwargs, package="math")


@protocol.attribute.of(Union)
def _union_attribute(value: Union, name: str, _: object = UNBOUND) -> object:
    def missing(option: object) -> Exception | None:
        cls = numbers.kind_of_number(option) or (option is None and type(None))
        if not cls or hasattr(cls, name):
            return None
        return AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")

    def call(*args: object, **kwargs: object) -> Any:
        return union_split.call_each(
            lambda x: protocol.callee(protocol.attribute(x, name))(*args, **kwargs), rest
        )

    rest = union_split.unless(value, missing)
    if type(rest) is not Union:
        return protocol.attribute(rest, name)
    found = (getattr(type(option), name, None) for option in rest.options.values())
    if name != "__class__" and all(map(callable, found)):
        return Method(call)
    return protocol.each_option(protocol.attribute, rest, name)


@protocol.attribute.of(Later)
def _text_attribute(value: Later, name: str, _: object = UNBOUND) -> object:
    if name in _TEXT_TO_TEXT and value.is_text:
        return Method(call_method, value, name)
    return protocol.attribute(formatting.evaluated(value), name)


@protocol.set_attribute.plain
@protocol.set_attribute.of(Host, Number)
def _set_attribute(obj: object, name: str, value: object) -> None:
    cls, deleting = type(obj), value is UNBOUND
    if isinstance(obj, progress.Bar):
        return obj.set_attribute(name, value)
    if namespaces.is_users_namespace(obj):
        return protocol.set_item(namespaces.namespace(obj), name, value)
    if own := _dict_of_decorated(obj):
        return protocol.set_item(own, name, value)
    if name == "__class__" and (shadows.record_of(obj) or current().scope.snapshots):
        current().refuse("cannot-leave", "This line changes the class of an object.")
    class_hooks.install(cls)
    changes.will_change(obj)
    if shadows.record_of(obj):  # Once it has run, its effects could not be made again.
        snapshots.have_host_make(value)
    method, args = ("__delattr__", (name,)) if deleting else ("__setattr__", (name, value))
    setter = class_hooks.class_attribute(cls, method)
    if setter is getattr(object, method) or cls in (types.SimpleNamespace, types.FunctionType):
        return plain_set_attribute(obj, name, value)
    if callables.is_rewritten(setter):
        return setter(obj, *args)  # type: ignore[no-any-return]
    args = args if deleting else (name, _as_data(obj, name, value))
    converter = convert.ArgumentConverter(convert.KEEP)
    converter.keys_only = True
    library.enter(converter, delattr if deleting else setattr, (obj, *args), {})
    return None


def _as_data(obj: object, name: str, value: object) -> Any:
    """`value`, marked as Flax data if it stands for an array and the attribute is new."""
    stands_in = is_tracer(value) or type(value) is NDArray or varying.is_varying(value)
    if not (stands_in and (mark := flax.data_marker(obj))) or hasattr(type(obj), name):
        return value
    is_new = name not in adapters.attributes(obj)
    if is_new and (record := shadows.record_of(obj)):
        record.lacks(name)
    return mark(value) if is_new else value


def plain_set_attribute(obj: object, name: str, value: Any = UNBOUND) -> None:
    """`object.__setattr__`, or `object.__delattr__` if the value is UNBOUND."""
    obj, cls, deleting = shadows.twin(obj), type(obj), value is UNBOUND
    snapshots.will_change(obj)
    adapter = adapter_lookup.adapter_of(obj)
    if adapter is None and not isinstance(obj, type):
        innermost = itertools.islice(ownership.user_frames(), 1)
        is_new = any(frame.f_code.co_name in ("__new__", "__init__") for frame in innermost)
        snapshots.will_change_opaque(obj, is_store=not is_new)
    if isinstance(adapter, adapters.SortKey):
        current().refuse("cannot-leave", "This line changes a key from `functools.cmp_to_key`.")
    if cls is types.FunctionType and name in vars(cls):
        _will_describe(obj, name)
    if class_hooks.is_data_descriptor(cls, name):
        found = class_hooks.class_attribute(cls, name)
        fn = type(found) is property and (found.fdel if deleting else found.fset)
        if fn:
            return protocol.callee(fn)(obj, *([] if deleting else [value]))  # type: ignore[no-any-return]
        call = ("__delete__", obj) if deleting else ("__set__", obj, value)
        return class_hooks.special(found, *call)  # type: ignore[no-any-return]
    if deleting and unions.is_maybe_unset(value := class_hooks.instance_attribute(obj, name)):
        value.needs_value()
    if deleting and (record := shadows.record_of(obj)):
        record.count()  # If it is set again, it moves behind all the others.
    if deleting and cls.__dictoffset__:
        key_orders.require_known(adapters.attributes(obj))
    elif isinstance(adapter, adapters.Object):
        adapter.will_store(obj, name)
    return object.__delattr__(obj, name) if deleting else object.__setattr__(obj, name, value)


def _will_describe(fn: object, name: str) -> None:
    """Check a store to a function's name or defaults, which is neither undone nor written back."""
    if shadows.record_of(fn):
        current().refuse(
            "cannot-leave", f"This line sets `{name}` of one of the caller's functions."
        )
    snapshots.will_change_opaque(fn)


def imported(module: str, package: str | None, name: str) -> object:
    """The value of `from module import name`, guarded if the module is the user's."""
    found = importlib.import_module(module, package)
    if namespaces.is_users_namespace(found) and sys.modules.get(found.__name__) is found:
        constants.guard_identity(Expr("{0}[{1}]", (sys.modules, found.__name__), found, module))
    return protocol.attribute(found, name)
