"""Stand-ins for objects that stay on the host, such as files, generators and data frames.

Each use of one is a host call, so nothing about it is frozen. `_python/host` has the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values.protocol import StandIn, with_fields


class Foreign(StandIn):
    """An object that stays on the host."""

    __slots__ = ()
    __array_priority__ = 1000

    def python_type(self) -> type:
        """The object's class."""
        raise NotImplementedError

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        what = f"This line needs a {self.python_type().__name__} that only the host has."
        current().refuse("needs-a-value", what)


class Known(Foreign):
    """An object that the host has before the program runs. Only its class is guarded."""

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def python_type(self) -> type:
        return type(self.expr.value)


class Kept(NamedTuple):
    """The type of a result that stays on the host. The device has a copy of a NumPy value too."""

    cls: type
    shape: tuple[int, ...] | None = None
    dtype: Any = None


class Untyped(NamedTuple):
    """In place of a type: the host call that has not shown its result's type yet."""

    site: Hashable

    def ask(self, on_device: bool) -> NoReturn:
        """Start again, knowing that the result is used, and whether the device needs it."""
        trace = current()
        trace.notes.used[self.site] = on_device or trace.notes.used.get(self.site, False)
        trace.restart()


@with_fields
class Held(Foreign):
    """The result of a call in the program. The tape keeps it, and the program has its handle."""

    kind: Kept | Untyped
    handle: Any
    array: Any = None  # the device's copy, as a `Staged`
    site: Hashable = None  # of the call, unless a region has merged this

    def python_type(self) -> type:
        if isinstance(self.kind, Untyped):
            self.kind.ask(on_device=True)
        return self.kind.cls


@with_fields
class Unused(Foreign):
    """A result that nothing has used so far, and that the program so does not ask for.

    If it is an attribute that may be a method, calling it is `call`, and is no use of it.
    """

    kind: Untyped
    call: Callable[..., object] | None = None

    def python_type(self) -> type:
        self.kind.ask(on_device=True)


@with_fields
class BoundMethod(Foreign):
    """A method of a foreign object."""

    owner: Any
    name: str

    def python_type(self) -> type:
        return type(self.python_type)


def is_foreign(value: object) -> bool:
    """Whether `value` stands for an object on the host, by its real type."""
    return issubclass(type(value), Foreign)
