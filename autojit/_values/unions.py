"""A value that is one of several unlike things, with a traced tag that says which."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, NoReturn

from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import protocol
from autojit._values.host import NUMBERS, with_operators
from autojit._values.numbers import Number
from autojit._values.protocol import StandIn, with_fields

# The tag of a `Union`'s option: a number's is its place in `NUMBERS`, and a constant has its own.
DATA = len(NUMBERS)  # any other value


@with_operators
@with_fields
class Union(StandIn):
    """One of several unlike values, such as None or an array. `tag` is the key of which."""

    tag: Any
    options: dict[int, Any]
    label: str
    cover: int | None = None  # the tag of an option that also holds the narrower numbers

    precedence = 3
    operate = protocol.operate

    def only(self, tags: Container[int]) -> Any:
        """The value, given that its tag is among `tags`."""
        options = {tag: option for tag, option in self.options.items() if tag in tags}
        if len(options) == 1:
            return options.popitem()[1]
        if len(options) in (0, len(self.options)):
            return self
        return Union(self.tag, options, self.label, self.cover if self.cover in options else None)

    def given(self, facts: Iterable[tuple[object, int]]) -> Any:
        """The value without the options that these facts about its tag rule out."""
        own = self.tag.name if type(self.tag) is Number else None
        return self.only(self.options.keys() - {tag for name, tag in facts if name is own})

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        if is_maybe_unset(self):
            current().refuse("unset-key", f"{self._name} is set only on some paths to this line.")
        what = f"{self._name} is a different kind of value on each side of an earlier branch."
        current().refuse("sides-differ", what)

    @property
    def _name(self) -> str:
        return f"`{self.label}`" if self.label and self.label[0] != "@" else "This value"

    def __hash__(self) -> NoReturn:
        what = f"{self._name} is chosen by a traced test, and is hashed here, as by a set."
        current().refuse("needs-a-value", what)

    __bool__ = __iter__ = __repr__ = needs_value


def is_mixed(value: object) -> bool:
    """Whether `value` is a `Union` that its cover can stand for on every path."""
    return type(value) is Union and value.cover == max(value.options)


def is_maybe_unset(value: object) -> bool:
    """Whether `value` is a `Union` that is unbound on some path."""
    return type(value) is Union and any(option is UNBOUND for option in value.options.values())
