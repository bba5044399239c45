"""Stand-ins for a value that is not read yet, is not made yet, or cannot be held."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from autojit._report.errors import Place
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values.protocol import StandIn, with_fields


class Unread(StandIn):
    """A slot of the caller's object that the traced code has not looked at yet."""

    __slots__ = ("key", "loaded", "record", "turn", "value")

    def __init__(self, record: Any, key: Any, value: Any) -> None:
        self.record, self.key, self.value, self.loaded = record, key, value, UNBOUND
        self.turn = -1  # how many calls to the host came before the code's last read of it

    def load(self, route: object = UNBOUND) -> Any:
        """Read the slot, and guard it the first time. `route` is another key, such as -1."""
        self.turn = current().host.calls
        if self.loaded is UNBOUND:
            self.loaded = self.record.load(
                self.key, self.key if route is UNBOUND else route, self.value
            )
        return self.loaded

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        name = self.record.label(self.key)
        current().refuse("cannot-leave", f"`{name}` was read in a way that autojit cannot follow.")

    __bool__ = __eq__ = __repr__ = __hash__ = __call__ = __iter__ = __len__ = needs_value


@with_fields
class Conflict(StandIn):
    """A stand-in for a variable that one program cannot hold. Only reading it is refused."""

    kind: str
    what: str
    place: Place | None

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        current().refuse(self.kind, self.what, self.place)


@with_fields
class Later(StandIn):
    """Text, or NumPy's summary of a list: `fn(*args)`, once the host has the traced values."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    is_text: bool = True
    precedence = 1

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        made = "Text" if self.is_text else "What NumPy gives"
        what = f"{made} for traced values is made on the host, and this line needs it sooner."
        current().refuse("needs-a-value", what)

    __bool__ = __iter__ = __repr__ = __eq__ = __hash__ = __len__ = needs_value
