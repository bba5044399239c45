"""Python's semantics on objects that stay on the host: each use of one is a host call."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from autojit._context import ownership
from autojit._control import truth
from autojit._control.looping import iterables
from autojit._host import callables, class_hooks, convert, policy, replay
from autojit._host.calls import hosting, results, schedule, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._numpy import contents
from autojit._numpy.operands import of_host
from autojit._objects import adapters
from autojit._python import preludes
from autojit._python.host import randomness
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.operator_names import DUNDERS
from autojit._trace.sentinels import UNBOUND, Marker
from autojit._values import host, ndarrays, numbers, protocol
from autojit._values.foreign import (
    BoundMethod,
    Foreign,
    Held,
    Kept,
    Known,
    Untyped,
    Unused,
    is_foreign,
)
from autojit._values.unions import Union

KINDS = Known, Held, Unused, BoundMethod
END = Marker("end")  # what `next` gives once an iterator has no more


def _kept(value: object) -> Kept | None:
    """The type of a NumPy value that a call in the program has given, or None."""
    kind = value.kind if type(value) is Held else None
    return kind if isinstance(kind, Kept) and kind.shape is not None else None


def _exact_scalar(value: Any) -> Any:
    """The device's copy of a NumPy scalar, or None for any other value."""
    return value.array if (kind := _kept(value)) and kind.cls is not np.ndarray else None


protocol.python_type.of(*KINDS)(lambda value: value.python_type())


@protocol.attribute.of(*KINDS)
def _attribute(obj: Any, name: str, _: object = UNBOUND) -> Any:
    if not uses.is_typed(obj):
        return _of_any_type(obj, name)
    cls, kept = obj.python_type(), _kept(obj)
    if name == "__class__" or (kept and name in ("shape", "ndim", "size", "dtype")):
        if not kept or name == "__class__":
            return cls
        return getattr(np.broadcast_to(np.zeros((), kept.dtype), kept.shape or ()), name)
    if current().is_users(cls):
        found = class_hooks.class_attribute(cls, name)
        fn: Any = found.fget if type(found) is property else found
        if callables.is_rewritten(fn) and "__class__" not in fn.__code__.co_freevars:  # `super`
            return class_hooks.bind(found, obj, cls, name)
    if cls in (list, tuple, dict, set):
        getattr(cls(), name)  # The error is raised now, for C code that probes for `keys`.
    found = inspect.getattr_static(obj.expr.value if type(obj) is Known else cls, name, None)
    is_own = found is not inspect.getattr_static(cls, name, None)
    if not is_own and callable(found) and hasattr(type(found), "__get__"):
        return BoundMethod(obj, name)
    return uses.question(getattr, obj, name, name=name)


def _of_any_type(obj: Held | Unused, name: str) -> Any:
    """An attribute of a result of unknown type. It is taken for a method until it is used."""
    if type(obj) is Unused:
        obj.kind.ask(on_device=False)
    request = Request(getattr, (obj, name), {}, Kind.EFFECT, f".{name}", may_be_pure=True)
    if request.site in current().notes.used:
        return schedule.call(request)
    return Unused(Untyped(request.site), functools.partial(uses.method, obj, name))


@protocol.callee.of(*KINDS)
def _callee(fn: Any) -> Callable[..., Any]:
    if type(fn) is Unused and fn.call:
        return fn.call
    owner, name = (fn.owner, fn.name) if type(fn) is BoundMethod else (fn, "__call__")
    if type(owner) is Union:
        return lambda *args, **kwargs: protocol.each_option(
            lambda option: _callee(BoundMethod(option, name))(*args, **kwargs), owner
        )
    if not uses.is_typed(owner):
        return functools.partial(uses.method, owner, name)
    if name == "__call__" and "__call__" not in dir(cls := owner.python_type()):
        raise TypeError(f"{cls.__name__!r} object is not callable")
    if name == "__call__" and type(found := _attribute(owner, name)) is types.MethodType:
        return protocol.callee(found)
    if _kept(owner) and name in replay.NUMPY_MUTATORS:
        _refuse_change(owner)
    if name in ("update", "get") and owner.python_type() in adapters.KEYED:
        return functools.partial(_update if name == "update" else _get, owner)
    return randomness.by_indices(owner, name) or functools.partial(uses.method, owner, name)


def _update(container: Foreign, /, *args: object, **kwargs: object) -> object:
    """`update` of a set or a dict. A generator of the call's gives it one item at a time."""
    if len(args) == 1 and not kwargs and iterables.is_made_stepwise(*args):
        return preludes.load("update_by_items")(container, *args)
    return uses.method(container, "update", *args, **kwargs)


def _get(mapping: Foreign, key: object, default: object = None, /) -> object:
    """`dict.get`. A default that has an identity does not pass through the host."""
    if default is None or numbers.is_number(default):
        return uses.method(mapping, "get", key, default)
    return preludes.load("value_or")(mapping, key, default)


def _refuse_change(array: Held) -> None:
    """Start again with the array as the program's own, which is right if the host lets go of it."""
    if array.site is not None:
        current().learn(current().notes.written, array.site)
    current().refuse("numpy-in-place", "A NumPy array that the host gave is changed in place.")


@protocol.set_attribute.of(*KINDS)
def _set_attribute(obj: Foreign, name: str, value: object) -> None:
    given = () if value is UNBOUND else (value,)
    uses.method(obj, "__delattr__" if value is UNBOUND else "__setattr__", name, *given)


@protocol.item.of(*KINDS)
def _item(obj: Foreign, key: object) -> Any:
    return _special(obj, "__getitem__", operator.getitem, key)


def _special(obj: Foreign, name: str, fn: Callable[..., object], *args: object) -> Any:
    """`fn(obj, *args)`, as a call of the special method if the class is known to have it."""
    if uses.is_typed(obj) and hasattr(obj.python_type(), name):
        return protocol.callee(_attribute(obj, name))(*args)
    return uses.function(fn, obj, *args)


@protocol.set_item.of(*KINDS)
def _set_item(obj: Foreign, key: object, value: object) -> None:
    if type(obj) is Held and _kept(obj):
        _refuse_change(obj)
    if value is UNBOUND:
        _special(obj, "__delitem__", operator.delitem, key)
    else:
        _special(obj, "__setitem__", operator.setitem, key, value)


@protocol.length.of(*KINDS)
def _length(obj: Foreign) -> Any:
    kept = _kept(obj)
    return kept.shape[0] if kept and kept.shape else uses.needed(uses.question(len, obj))


@protocol.truth.of(*KINDS)
def _truth(value: Foreign) -> Any:
    cls = value.python_type()
    if (scalar := _exact_scalar(value)) is not None:
        return protocol.truth(scalar)
    if not (hasattr(cls, "__bool__") or hasattr(cls, "__len__")):
        return True
    return protocol.truth(uses.needed(uses.question(bool, value)))


@protocol.operate.of(*KINDS)
def _operate(name: str, *operands: Any) -> Any:
    if name == "Not":
        return truth.negation(*operands)
    if any(is_array(x) or ndarrays.is_stand_in(x) for x in operands):
        operands = tuple(map(uses.needed, operands))
    if all(map(contents.is_array_like, arrays := [*map(of_host, operands)])):
        return protocol.operate(name, *arrays)
    return uses.function(getattr(operator, f"__{DUNDERS[name]}__"), *operands)


def in_place(name: str, target: Any, value: object) -> Any:
    """`target += value` and the like, for a foreign target."""
    method = f"__i{DUNDERS[name]}__"
    if hosting.is_on_host(target) and not uses.is_typed(target) and ndarrays.is_stand_in(value):
        # It is likely an array, of which the device must then have no copy.
        return uses.function(getattr(operator, method), target, value)
    if not hasattr(target.python_type(), method):
        return protocol.operate(name, target, value)
    if _kept(target):
        _refuse_change(target)
    result = uses.method(target, method, value)
    return target if target.python_type() in adapters.HOSTED else result


def is_same(left: Any, right: Any) -> Any:
    """`left is right`, where either is foreign."""
    others = [x for x in map(uses.needed, (left, right)) if not is_foreign(x)]
    if left is right or any(
        x is None
        or x is END
        or (host.is_host(x) and type(host.sample(x)) is not str)
        or is_array(x)
        for x in others
    ):
        return left is right
    return uses.needed(schedule.call(Request(operator.is_, (left, right), {}, Kind.PURE, "is")))


def contains(item: object, container: Foreign) -> Any:
    """`item in container`."""
    return protocol.truth(uses.needed(_special(container, "__contains__", operator.contains, item)))


def iterator_of(items: Any) -> Any:
    """`iter(items)`."""
    is_iterator = uses.is_typed(items) and hasattr(items.python_type(), "__next__")
    is_iterator = is_iterator and not inspect.isfunction(
        getattr(items.python_type(), "__iter__", None)
    )
    return items if is_iterator else _special(items, "__iter__", iter)


def next_of(iterator: object) -> Any:
    """The next item or END, which may be a `Union` of the two."""
    end = (results.of_value(END),)
    request = Request(next, (iterator, END), {}, Kind.EFFECT, "next", types=end)
    return uses.needed(schedule.call(request))


def next_or(iterator: object, default: object) -> Any:
    """`next(iterator, default)`."""

    def chosen(item: object) -> object:
        return default if item is END else item

    item = next_of(iterator)
    return protocol.each_option(chosen, item) if type(item) is Union else chosen(item)


@protocol.iterate.of(*KINDS)
def _iterate(items: Foreign) -> Iterator[Any]:
    if (kept := _kept(uses.needed(items))) and kept.shape:
        return (protocol.item(items, k) for k in range(kept.shape[0]))
    if hosting.is_on_host(items):  # Only a run would show that its length varies.
        items.needs_value()
    taken = map(next_for_python, itertools.repeat(iterator_of(items)))
    return itertools.takewhile(functools.partial(operator.is_not, END), taken)


def next_for_python(iterator: Foreign) -> Any:
    """As `next_of`, for Python's own loop, which has to know which of the two it is."""
    if type(item := next_of(iterator)) is Union:
        what = "How many items the host gives here is known only when the program runs."
        current().refuse("needs-a-value", f"{what} Take them in a `for` loop, or with `next`.")
    return item


@protocol.on_whole.plain
def on_whole(fn: Callable[..., object], value: Any) -> Any:
    """A builtin of one argument, such as `float` or `sorted`, on a foreign object."""
    if fn in (type, callable):
        return value.python_type() if fn is type else "__call__" in dir(value.python_type())
    if fn in (int, float, bool, operator.index) and (scalar := _exact_scalar(value)) is not None:
        return protocol.callee(fn)(scalar)
    if fn is len and not hasattr(cls := value.python_type(), "__len__"):  # Python probes for it.
        raise TypeError(f"object of type {cls.__name__!r} has no len()")
    if fn is iter:
        return iterator_of(value)
    if fn is next:
        return schedule.call(Request(next, (value,), {}, Kind.EFFECT, "next"))
    asks = fn in (str, repr, format, id, bool, float, int, len)
    return uses.question(fn, value) if asks else uses.function(fn, value)


@protocol.to_device.of(*KINDS)
def _to_device(value: Any) -> Any:
    if _kept(uses.needed(value)):
        return protocol.to_device(value.array)
    if value.python_type() is np.ndarray or not hasattr(value.python_type(), "__array__"):
        value.needs_value()
    return protocol.to_device(uses.needed(uses.function(np.asarray, value)))


def _walks_trees(module: str) -> bool:
    """Whether a library may take a container apart, and not just hand it on as `jax.grad` does."""
    package = ownership.package(module)
    return convert.is_tree_module(module) or package not in ("jax", *sys.stdlib_module_names)


@protocol.for_library.of(*KINDS)
def _for_library(value: Any, converter: convert.ArgumentConverter, sealed: bool) -> Any:
    """The stand-in itself, whose methods make host calls, unless an array or a key is wanted."""
    mode = converter.mode
    if type(value) is Unused:  # One stand-in serves all the results of its line.
        value.kind.ask(on_device=False)
    if mode.ints == "keep" and mode.arrays == "keep":
        return value
    cls = value.python_type()
    if jax.tree_util.is_tree_node(cls) and any(map(_walks_trees, converter.packages)):
        value.needs_value()  # The stand-in would pass for a leaf.
    if mode.moves:
        return value
    if mode.arrays == "device" and (_kept(value) or hasattr(cls, "__array__") and not sealed):
        return protocol.to_device(value)
    if mode.ints == "pin" and type(value) is Known and policy.is_immutable(cls):
        return host.fix(value.expr)
    return value
