"""Loading a variable, and readying a value for Python's own syntax."""

from __future__ import annotations

from typing import Any

from autojit._flow import faults, iterables, unions
from autojit._state import escape, heap, kinds, shadows
from autojit._state.host import Host
from autojit._state.standins import Conflict, Later, Union, Unread
from autojit._state.trace import UNBOUND, VOID, active, current

_SPECIAL = {Unread, Conflict, Union}


def load(value: Any, name: str) -> Any:
    if type(value) not in _SPECIAL:
        return value
    value = shadows.read(value)
    if type(value) is Conflict:
        current().refuse(value.kind, value.what, value.place)
    if type(value) is not Union:
        return value
    why = f"cannot access local variable {name!r} where it is not associated with a value"
    if (value := unions.narrowed(value)) is UNBOUND:
        raise UnboundLocalError(why)
    for tag, option in value.options.items() if type(value) is Union else ():
        if option is UNBOUND:
            faults.raise_if(unions.has_tag(value, tag), UnboundLocalError(why))
            rest = {other: each for other, each in value.options.items() if other != tag}
            return unions.narrowed(Union(value.tag, rest, value.label))
    return value


def whole(value: Any) -> Any:
    return escape.whole(load(value, "")) if active() else value


def opened(value: Any) -> Any:
    """The subject of a pattern that takes it apart. Its parts may stay stand-ins."""
    value = load(value, "")
    return (
        whole(value) if type(value) in (Host, Union, Later) else escape.Passage(escape.KEEP)(value)
    )


def hashable(key: Any) -> Any:
    return key if type(key) in (str, int) else escape.Passage(escape.PIN)(key)


def make_set(items: Any = ()) -> set[Any]:
    return {hashable(item) for item in iterables.iterate(items)}


def mapping(value: Any) -> Any:
    """The operand of `**`."""
    if type(value) is dict:
        shadows.open_slots(value)
        return value
    if type(value) is Union:
        value.needs_value()
    return escape.Passage(escape.KEEP)(value)


def yielded(value: Any) -> Any:
    """A generator cannot tell who takes its items, so they are readied for any code."""
    passage = current().caller
    return escape.Passage(passage.mode if passage else escape.KEEP)(value)


def forget(variables: Any) -> None:
    """After a `return`, the function's variables need not agree with those of other paths."""
    for cell in variables.__closure__ or ():
        heap.hold(cell, VOID)


def unbind(variables: Any) -> None:
    for cell in (variables and variables.__closure__) or ():
        kinds.CELL.fill(cell, {})
