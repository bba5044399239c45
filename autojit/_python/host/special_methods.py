"""The special methods by which code that is not rewritten uses a foreign stand-in.

So whatever a trusted library does with the caller's file or iterator is a host call too.
"""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from autojit._context.ownership import here
from autojit._control import exceptions, truth
from autojit._host import convert, policy
from autojit._host.calls import uses
from autojit._objects import constants
from autojit._python.host import foreign
from autojit._report.errors import refusal
from autojit._trace.context import active, current
from autojit._values import host, protocol
from autojit._values.foreign import Foreign, Held, Known
from autojit._values.numbers import Number


def _for_python(operation: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Foreign, /, *args: object, **kwargs: object) -> Any:
        caller = current().scope.caller
        with current().inside(caller=None):
            result = operation(self, *args, **kwargs)
        if operation in _EXACT and type(result) is Number:
            result.needs_value()
        exact = operation in _EXACT or not caller or type(host.sample(result)) is str
        return (convert.ArgumentConverter(convert.PIN) if exact else caller)(result)

    return method


def _python_attribute(self: Foreign, name: str) -> Any:
    if name.startswith("__") or not active():
        raise AttributeError(name)
    return _for_python(protocol.attribute)(uses.needed(self), name)


def _python_next(self: Foreign) -> Any:
    if (item := foreign.next_for_python(self)) is foreign.END:
        raise StopIteration
    return item


def _python_equal(self: Foreign, other: object) -> bool:
    if self is other or not active():
        return self is other
    cls: Any = self.python_type()
    if cls.__eq__ is object.__eq__:
        if type(other) is Held and protocol.python_type(other) is cls:  # It may be one object.
            with current().inside(caller=None):
                what = f"This line compares a {cls.__name__} of the host's with itself. Use `is`."
                error = refusal("ambiguous-object", what, here())
                exceptions.raise_if(protocol.truth(foreign.is_same(self, other)), error)
        return False
    if type(self) is not Known and not policy.is_immutable(cls):
        self.needs_value()  # The answer would come only as the program runs.
    with current().inside(caller=None):
        if type(equal := protocol.truth(protocol.operate("Eq", self, other))) is Number:
            self.needs_value()
        return truth.decide(equal)


def _python_hash(self: Foreign) -> int:
    if not active():
        return id(self)
    if (cls := self.python_type()).__hash__ is None:
        raise TypeError(f"unhashable type: {cls.__name__!r}")
    # Only a `Known` is the one stand-in for its object.
    is_own = type(self) is Known and not constants.compares_by_value(cls)
    return id(self) if is_own else _for_python(_EXACT[0])(self)


def _exactly(fn: Callable[..., object]) -> Callable[..., object]:
    return lambda self, *args: uses.needed(
        uses.function(fn, self, *args) if args else protocol.on_whole(fn, self)
    )


_CONVERSIONS: dict[str, Callable[..., object]] = {
    "hash": hash, "bool": bool, "int": int, "float": float, "index": operator.index, "str": str,
    "repr": repr, "format": format, "len": len, "fspath": os.fspath,
}  # fmt: skip
_EXACT = [*map(_exactly, _CONVERSIONS.values())]
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict(zip(_CONVERSIONS, _EXACT, strict=True)),
    "call": lambda self, /, *args, **kwargs: protocol.callee(self)(*args, **kwargs),
    "getitem": protocol.item,
    "setitem": protocol.set_item,
    "contains": lambda self, item: truth.decide(foreign.contains(item, self)),
    "iter": foreign.iterator_of,
    "next": _python_next,
    "enter": lambda self: uses.method(self, "__enter__"),
    "exit": lambda self, cls, error, _: truth.decide(uses.leave(self, error)),
    "copy": lambda self: uses.function(copy.copy, self),
    "deepcopy": lambda self, _: uses.function(copy.deepcopy, self),
    "array": lambda self, *_, **__: host.pin(uses.needed(uses.function(np.asarray, self))),
}


host.with_operators(Foreign).operate = protocol.operate
for _name, _operation in _OPERATIONS.items():
    setattr(Foreign, f"__{_name}__", _for_python(_operation))
for _name, _method in {
    "getattr": _python_attribute,
    "eq": _python_equal,
    "ne": lambda self, other: not _python_equal(self, other),
    "hash": _python_hash,
}.items():
    setattr(Foreign, f"__{_name}__", _method)
