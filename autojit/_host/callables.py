"""What a callable is: its name, its owner, its module, and whether it was rewritten."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

from autojit import _rewrite
from autojit._context import ownership
from autojit._host import class_hooks
from autojit._objects import adapter_lookup, adapters, constants
from autojit._rewrite import mentions
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._values import protocol


class Method:
    """A method of a stand-in. Calling it needs no more conversion."""

    def __init__(self, run: Callable[..., object], *args: object) -> None:
        self.run = functools.partial(run, *args)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.run(*args, **kwargs)


def method_of(value: object, name: str, /, *args: object, **kwargs: object) -> Any:
    """Call the method `name` of `value`."""
    return getattr(value, name)(*args, **kwargs)


def owner_of(fn: object) -> Any:
    """The object whose method `fn` is."""
    owner = getattr(fn, "__self__", None) if isinstance(fn, _METHODS) else None
    return None if isinstance(owner, types.ModuleType) else owner


_METHODS = types.MethodType | types.BuiltinMethodType | types.MethodWrapperType


def is_users_class(fn: Any) -> bool:
    """Whether `fn` is a class that the user wrote."""
    return issubclass(type(fn), type) and current().is_users(fn)


def library_of(cls: type) -> str:
    """The module of the first of a class and its bases that is not the user's."""
    return next(parent.__module__ for parent in cls.__mro__ if not current().is_users(parent))


def module_of(fn: Any) -> str:
    """The module whose code a call of `fn` runs. For a user's class, that of its library base."""
    owner = owner_of(fn)
    if type(fn) is types.MethodType:
        return "jax" if is_array(owner) else module_of(fn.__func__)
    if owner is not None and not getattr(fn, "__module__", None):
        return library_of(owner if isinstance(owner, type) else type(owner))
    if type(fn).__module__ == "numpy":
        return getattr(fn, "__module__", None) or "numpy"
    if is_users_class(fn):
        return library_of(fn)
    if type(fn) is types.FunctionType and ownership.is_trusted(ownership.module_of(fn)):
        inner = vars(fn).get("__wrapped__")  # as under `contextlib.contextmanager`
        if type(inner) is types.FunctionType and ownership.is_foreign(ownership.module_of(inner)):
            return ownership.module_of(inner)
    return "jax" if type(fn) is constants.JITTED else ownership.module_of(fn)


def name_of(fn: object) -> str:
    """`fn.__name__` or "", found without running the user's code."""
    if protocol.is_stand_in(fn):
        return ""
    if isinstance(adapter_lookup.adapter_of(fn), adapters.Object):
        name = class_hooks.instance_attribute(fn, "__name__")
        return name if type(name) is str else ""
    return str(getattr(fn, "__name__", ""))


def is_code(value: object) -> bool:
    """Whether `value` is a callable that a library may call back: no class, and no stand-in."""
    return callable(value) and not protocol.is_stand_in(value) and not isinstance(value, type)


def is_rewritten(fn: object) -> bool:
    """Whether `fn` is a function whose code has been rewritten."""
    return type(fn) is types.FunctionType and _rewrite.is_rewritten(fn.__code__)


def is_followed(fn: object) -> bool:
    """Whether a call of a function or an instance goes straight to rewritten code."""
    is_instance = type(fn) is not types.FunctionType and current().is_users(type(fn))
    return is_rewritten(class_hooks.class_attribute(type(fn), "__call__") if is_instance else fn)


@dataclasses.dataclass
class Import:
    """An `import` statement in a function."""

    module: str


def mentioned(fn: types.FunctionType) -> list[Any]:
    """The real function's defaults, and the values of the outer names that its code uses.

    A name that goes on into a module gives what it finds there, and an import gives an `Import`.
    """
    cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
    held = {name: adapters.CELL.items(cell).get(0) for name, cell in cells}
    found = [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
    for name, chains in mentions.chains(fn.__code__).items():
        start = held[name] if name in held else fn.__globals__.get(name, vars(builtins).get(name))
        if name.startswith("import "):
            found.append(Import(name.removeprefix("import ")))
        elif name in held or name not in fn.__code__.co_varnames:
            found += [functools.reduce(_in_module, chain, start) for chain in chains]
    return found


def _in_module(value: object, name: str) -> object:
    return getattr(value, name, None) if isinstance(value, types.ModuleType) else value
