"""Choose what a library is given for each stand-in: the modes in which to try a call."""

from __future__ import annotations

import abc
import collections
import dataclasses
import functools
import inspect
import sys
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from autojit import _private
from autojit._context import ownership
from autojit._host import callables, convert
from autojit._host.convert import DEVICE, KEEP, PIN, Mode
from autojit._objects import adapter_lookup, adapters, constants, graph, shadows
from autojit._trace.context import current
from autojit._values import varying
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.unions import Union

# They move values about and look at few, so stand-ins can pass through them.
CARRIERS = {
    "builtins", "operator", "_operator", "functools", "_functools", "itertools", "collections",
    "_collections", "dataclasses", "typing", "types", "copy", "contextlib", "abc", "autojit",
}  # fmt: skip
# These hand numbers on to JAX.
_MODELS = {"flax", "equinox", "diffrax", "distrax", "optimistix", "lineax"}
_NUMPY = {NDArray, Staged}
AS_THEY_ARE = KEEP._replace(moves=True)
_FLOATS = Mode("keep", "device", "device")
_ARRAYS = Mode("pin", "pin", "device")
_TRANSPARENT = Mode("keep", "keep", "device")

_BINDERS = inspect.Signature, inspect.BoundArguments  # They only sort arguments by name.
_EMPTY_BASES = {object, abc.ABC, typing.Generic}
_Pair = collections.namedtuple("_Pair", "a b")
_COPIERS = [fn.__code__ for fn in (dataclasses.replace, _Pair._replace, _Pair._asdict)]


def of_call(fn: object, module: str) -> Sequence[Mode]:
    """The conversions to try for a call, in order. The last gives what plain Python would."""
    first, *rest = _of_call(fn, module)
    return first._replace(stores=_only_stores(fn)), *rest


def _only_stores(fn: Any) -> bool:
    """Whether `fn` makes or copies a record, and so looks into no list that it is given."""
    if not issubclass(type(fn), type):
        inner = fn.__func__ if type(fn) is types.MethodType else fn
        return fn is vars or type(inner) is types.FunctionType and inner.__code__ in _COPIERS
    if type(fn).__call__ is not type.__call__:
        return False
    bases = {parent for parent in fn.__mro__ if not current().is_users(parent)} - _EMPTY_BASES
    if issubclass(fn, BaseException):
        is_own = all(parent.__module__ == "builtins" for parent in bases)
        return is_own and not issubclass(fn, BaseExceptionGroup | SyntaxError)
    if hasattr(fn, "_fields"):
        return bases == {tuple}
    return bases <= {types.SimpleNamespace, functools.partial} and bool(
        bases or dataclasses.is_dataclass(fn)
    )


def _of_call(fn: object, module: str) -> Sequence[Mode]:
    package = ownership.package(module)
    if type(fn) is constants.CACHED:
        return [PIN]
    if package == "copy" or isinstance(callables.owner_of(fn), _BINDERS):
        return AS_THEY_ARE, PIN
    if package in CARRIERS:
        return KEEP, PIN
    if fn is jax.ShapeDtypeStruct or fn is jax.ds:  # They keep a traced int without complaint.
        return _ARRAYS, PIN
    if fn is jax.lax.fori_loop:  # With traced bounds, reverse mode could not cross it.
        return Mode("pin", "device", "device", pure=True), _ARRAYS
    # Whether a library made the function, as `grad(f)` does.
    made = adapter_lookup.adapter_of(fn) is adapters.FUNCTION and not current().is_users(fn)
    is_class = issubclass(type(fn), type)
    if package == "optax" and is_class:
        return [AS_THEY_ARE] * _only_stores(fn) + [_ARRAYS, PIN]
    if package == "optax" or (package in ("jax", "jaxlib") and not made and "tree" not in module):
        return DEVICE, Mode("pin", "device", "device", pure=True), _ARRAYS, PIN
    if package in ("numpy", "scipy") or package in sys.stdlib_module_names:
        return [PIN._replace(exact=package in sys.stdlib_module_names)]
    if callables.is_users_class(fn):
        return _TRANSPARENT._replace(moves=True), _ARRAYS, PIN
    if convert.is_tree_module(module):
        return _TRANSPARENT._replace(moves=True), _ARRAYS._replace(moves=True), _ARRAYS, PIN
    if made or (package in _MODELS and not is_class):
        return _TRANSPARENT, _FLOATS, Mode("device", "device", "device"), _ARRAYS, PIN
    return _ARRAYS, PIN


def lists_leaves(fn: object) -> bool:
    """Whether `fn` is a tree function of JAX's that does more than put a result in each leaf."""
    is_function = type(fn) is types.FunctionType and convert.is_tree_module(fn.__module__ or "")
    return is_function and "map" not in callables.name_of(fn)


def filters_users_code(fn: Any) -> bool:
    """Whether `fn` is one of Equinox's transformations, such as `filter_jit`, of rewritten code.

    That code is to see a Python number as one, and Equinox tells it from an array.
    """
    if ownership.package(type(fn).__module__) != convert.FILTERS:
        return False
    wrapper = shadows.read(vars(fn).get("func", fn))  # That of a method is bound in a `Partial`.
    inner = inspect.unwrap(wrapper) if hasattr(type(wrapper), "__wrapped__") else None
    return callables.is_followed(inner.func if type(inner) is functools.partial else inner)


def may_take_numpy(fn: object, module: str, values: Sequence[object]) -> bool:
    """Whether a library's function may work on NumPy's arrays as such, and give others like them.

    That is likely if it can reach none of JAX's, or gets a tree, whose leaves it treats apart.
    """
    package = ownership.package(module)
    if package == convert.FILTERS and Union in map(type, in_trees(values)):
        return False
    if _private.only_names_a_scope(fn):
        return _reach_only_numpy(values)
    if package in ("jax", "jaxlib", "numpy", "scipy") or callables.is_users_class(fn):
        return False
    if package in sys.stdlib_module_names:  # It gets them as they are, unless an object has them.
        values = [*filter(_is_librarys, values)] if package in CARRIERS else []
    elif type(fn) is types.FunctionType and not current().is_users(fn):
        if not _NUMPY.isdisjoint(map(type, in_trees(filter(_is_tree, values)))):
            return True
    return _reach_only_numpy([fn, callables.owner_of(fn), *values])


def in_trees(values: Iterable[object]) -> Iterable[object]:
    """These values, and all that their dicts, lists and tuples hold."""
    return graph.walk(values, lambda x: _parts(x) if _is_tree(x) else ())


def _reach_only_numpy(roots: Sequence[object]) -> bool:
    """Whether these lead to NumPy's arrays, and to nothing that is or may hold one of JAX's."""
    found = False
    for value in graph.walk(roots, lambda x: _parts(x) if _is_tree(x) or _is_librarys(x) else ()):
        if varying.is_jax(value) or adapter_lookup.adapter_of(value) and _is_users(value):
            return False
        found |= type(value) in _NUMPY
    return found


def _is_users(value: object) -> bool:
    return current().is_users(value if type(value) is types.FunctionType else type(value))


def _is_tree(value: object) -> bool:
    return issubclass(type(value), dict | list | tuple)


def _is_librarys(value: object) -> bool:
    """Whether `value` is an instance of a class that is neither the user's nor Python's."""
    is_object = isinstance(adapter_lookup.adapter_of(value), adapters.Object)
    return is_object and convert.is_librarys(type(value))


def _parts(node: object) -> Iterable[object]:
    adapter = adapter_lookup.adapter_of(node)
    return map(shadows.read, adapter.items(node).values()) if adapter else ()
