"""Read a variable, which may be unread so far, unset on some path, or impossible to hold."""

from __future__ import annotations

from typing import Any

from autojit._control import union_split
from autojit._host import convert
from autojit._objects import shadows
from autojit._trace.context import active
from autojit._trace.sentinels import UNBOUND
from autojit._values.deferred import Conflict, Unread
from autojit._values.unions import Union, is_maybe_unset

_SPECIAL = {Unread, Conflict, Union}


def load(value: object, name: str) -> Any:
    """The value of the variable `name`. Paths on which it is unset raise `UnboundLocalError`."""
    if type(value) not in _SPECIAL:
        return value
    value = shadows.read(value)
    if type(value) is Conflict:
        value.needs_value()
    if type(value) is not Union:
        return value
    why = f"cannot access local variable {name!r} where it is not associated with a value"
    if (value := union_split.narrowed(value)) is UNBOUND:
        raise UnboundLocalError(why)
    if not is_maybe_unset(value):
        return value
    return union_split.unless(
        value, lambda option: UnboundLocalError(why) if option is UNBOUND else None
    )


def whole(value: object) -> Any:
    """A value with its stand-ins pinned, for Python's own syntax to work on."""
    return convert.whole(load(value, "")) if active() else value
