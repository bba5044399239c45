"""What traced code may hold in place of a value, besides a tracer, a `Host` and a `Number`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from jax.extend import core

from autojit._report.errors import Place
from autojit._state import forms, kinds
from autojit._state.host import Host
from autojit._state.kinds import FAMILIES, Items, Kind
from autojit._state.numbers import Number
from autojit._state.trace import UNBOUND, active, current, is_array

# The tags of a `Union`'s options that are not constants. A number that has since been merged with
# arrays keeps its tag, so that any tag without an option of its own means DATA.
DATA, NUMBER = 0, 1


class Unread:
    """A slot of the caller's object that the traced code has not looked at yet."""

    __slots__ = ("key", "loaded", "record", "turn", "value")

    def __init__(self, record: Any, key: Any, value: Any) -> None:
        self.record, self.key, self.value, self.loaded = record, key, value, UNBOUND
        self.turn = -1  # how many calls to the host came before the code's last read of it

    def load(self, route: Any = UNBOUND) -> Any:
        """`route` is another key for the same slot, such as -1."""
        self.turn = current().host_calls
        if self.loaded is UNBOUND:
            self.loaded = self.record.load(
                self.key, self.key if route is UNBOUND else route, self.value
            )
        return self.loaded

    def _leaked(self, *_: Any) -> Any:
        name = self.record.kind.label(self.record.path.label, self.key)
        current().refuse("cannot-leave", f"`{name}` was read in a way that autojit cannot follow.")

    __bool__ = __eq__ = __repr__ = __hash__ = __call__ = __iter__ = __len__ = _leaked


@dataclasses.dataclass(eq=False)
class Conflict:
    """Stands in a variable that one program cannot hold. Reading it is what is refused."""

    kind: str
    what: str
    place: Place | None


@dataclasses.dataclass(eq=False)
class Union:
    """One of several unlike values, such as None or an array. `tag` is the key of which."""

    tag: Any
    options: dict[int, Any]
    label: str

    def needs_value(self, *_: Any) -> NoReturn:
        name = f"`{self.label}`" if self.label and self.label[0] != "@" else "This value"
        what = f"{name} is a different kind of value on each side of an earlier branch."
        current().refuse("sides-differ", what)

    __bool__ = __iter__ = __repr__ = __eq__ = __call__ = needs_value
    __hash__ = object.__hash__


@dataclasses.dataclass(eq=False)
class Later:
    """Text, or NumPy's summary of a list: `fn(*args)`, once the host has the traced values."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    is_text: bool = True

    def needs_value(self, *_: Any) -> NoReturn:
        made = "Text" if self.is_text else "What NumPy gives"
        what = f"{made} for traced values can be printed, raised, stored or returned only."
        current().refuse("needs-a-value", what)

    __bool__ = __iter__ = __repr__ = __eq__ = __hash__ = __len__ = needs_value


@dataclasses.dataclass(eq=False)
class Column:
    """One leaf of every item of a `Run`. `depth` leading axes count items; the rest are its own."""

    data: Any  # an array; or nested lists on the host, or the expression for them
    python: type | None  # if the leaves are Python numbers on the device
    depth: int = 1


@dataclasses.dataclass(eq=False)
class Run:
    """Stands in a list for `length` like items that are still stacked, as a loop made them."""

    item: Any  # like one item, with a `Column` for each leaf that varies
    length: int
    mask: Any = None  # a `Column` that says which items are there, if not all
    items: list[Any] | None = None  # once it was taken apart
    born: Any = None  # the JAX trace that holds its arrays
    site: Any = None  # the loop that made it, if running that as Python would do without a mask


@dataclasses.dataclass(eq=False)
class Maybe:
    """Stands in a list for an entry that is there only if `flag` is true."""

    entry: Any
    flag: Any


def is_traced(value: Any) -> bool:
    """Whether it is a leaf that the tracer does not know as a constant."""
    return is_array(value) or type(value) in (Host, Number, Column)


def is_maybe_unset(value: Any) -> bool:
    return type(value) is Union and any(option is UNBOUND for option in value.options.values())


def _is_known(value: Any) -> bool:
    return type(value) in (bool, int, np.bool_)


class _UnionKind(Kind):
    def items(self, node: Any) -> Items:
        return {"tag": node.tag, **node.options}

    def meta(self, node: Any) -> Any:
        return node.label

    def create(self, meta: Any, items: Items) -> Any:
        tag = items.pop("tag")
        return items.get(tag, items.get(DATA)) if _is_known(tag) else Union(tag, items, meta)


class _LaterKind(kinds.Fields):
    def create(self, meta: Any, items: Items) -> Any:
        pending = active() or forms.outline(items["args"], lambda v: type(v) is Column)[1]
        return Later(*items.values()) if pending else items["fn"](*items["args"])


class _RunKind(Kind):
    def items(self, node: Any) -> Items:
        return {"item": node.item, "mask": node.mask}

    def meta(self, node: Any) -> Any:
        return node.length

    def create(self, meta: Any, items: Items) -> Any:
        with core.take_current_trace() as born:
            return Run(items["item"], meta, items["mask"], born=born)


UNION, RUN, MAYBE = _UnionKind(), _RunKind(), kinds.Fields("entry", "flag")

FAMILIES.update({Union: UNION, Later: _LaterKind("fn", "args", "is_text"), Run: RUN, Maybe: MAYBE})
