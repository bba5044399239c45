"""Ready values for syntax that Python runs itself: patterns, keys, `**`, `yield` and targets."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence, Set
from typing import Any

from autojit._control import loading
from autojit._host import convert
from autojit._objects import adapters, constants, lists, snapshots
from autojit._python import formatting
from autojit._rewrite import runtime
from autojit._trace.context import active, current
from autojit._trace.notes import SEES_UNSET
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import protocol
from autojit._values.deferred import Later
from autojit._values.foreign import Held, is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import Staged
from autojit._values.numbers import Number
from autojit._values.unions import Union


def opened(value: object) -> object:
    """The subject of a `match` pattern, ready to be taken apart. Its parts may stay stand-ins."""
    if is_foreign(value := loading.load(value, "")):
        if issubclass(value.python_type(), Sequence | Mapping | Set | int | float):
            value.needs_value()  # Python tells these by their real types, or binds the subject.
        return At(value)  # A class pattern sees its class and its attributes.
    return (
        loading.whole(value)
        if type(value) in (Host, Union, Later)
        else convert.ArgumentConverter(convert.KEEP)(value)
    )


def hashable(key: object) -> Any:
    """A key for a dict or a set, with each `Host` in it pinned."""
    if type(key) in (str, int):
        return key
    constants.pin_identities(key)
    if type(key) is Held:
        key.needs_value()
    if not {Number, Staged}.isdisjoint(map(type, key if type(key) is tuple else [key])):
        current().refuse("needs-a-value", "A number that depends on an array is a key here.")
    return convert.ArgumentConverter(convert.PIN)(key)


def mapping(value: Any) -> object:
    """The operand of `**`, with its slots read."""
    if type(value) is dict:
        return lists.opened(value)
    if type(value) is Union or (is_foreign(value) and value.python_type() in adapters.KEYED):
        value.needs_value()
    return convert.ArgumentConverter(convert.KEEP)(value)


def yielded(value: object) -> object:
    """A generator's item, readied for any code, since a generator cannot tell who takes it."""
    snapshots.lose_sight_of(value)
    converter = current().scope.caller
    return convert.ArgumentConverter(converter.mode if converter else convert.KEEP)(value)


def bound(reader: types.FunctionType, names: tuple[str, ...]) -> list[tuple[str, Any]]:
    """The variables that `locals()` shows, which in a loop may be an earlier iteration's."""
    if trace := active():
        trace.notes.needs.add(SEES_UNSET)
    return runtime.variables(reader, names)


def forget(variables: types.FunctionType) -> None:
    """Void the cells of a closure, which after a `return` or a `break` nothing will read."""
    for cell in variables.__closure__ or ():
        snapshots.hold(cell, VOID)


_target = object.__getattribute__


class At:
    """`@at(x).a` and `@at(x)[k]` stand for `x.a` and `x[k]`, in Python's order of evaluation."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> object:
        return protocol.attribute(_target(self, "target"), name)

    def __setattr__(self, name: str, value: object) -> None:
        protocol.set_attribute(_target(self, "target"), name, value)

    def __delattr__(self, name: str) -> None:
        protocol.set_attribute(_target(self, "target"), name, UNBOUND)

    def __getitem__(self, key: object) -> object:
        return protocol.item(_target(self, "target"), formatting.as_index(key))

    def __setitem__(self, key: object, value: object) -> None:
        protocol.set_item(_target(self, "target"), formatting.as_index(key), value)

    def __delitem__(self, key: object) -> None:
        protocol.set_item(_target(self, "target"), formatting.as_index(key), UNBOUND)


class Key:
    """`@key[a:b, c]` is the key itself."""

    def __getitem__(self, key: object) -> object:
        return key
