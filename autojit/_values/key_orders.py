"""The order of a dict's keys or an object's attributes, once traced tests decide it.

The dict then has one more slot, with a *turn* for each key. The host sorts the keys by those.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn

from autojit._report.errors import refusal
from autojit._trace.arrays import is_tracer
from autojit._trace.context import active, current
from autojit._trace.sentinels import UNBOUND, Marker
from autojit._values import protocol, sizes
from autojit._values.numbers import Number
from autojit._values.unions import is_maybe_unset

SLOT = Marker("order of keys")
# Between the turns of neighbours. A key that is set late takes the greatest turn and one more.
_SPACING = 2**20


@dataclasses.dataclass(eq=False)
class KeyOrder(protocol.StandIn):
    """The turns of a dict's keys. A key that has none was added after all that have one."""

    turns: dict[Hashable, int | Number]

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        current().refuse("unset-key", "This line needs keys whose order traced tests have decided.")


def keys_of(slots: Iterable[Hashable]) -> list[Hashable]:
    """The dict's own keys among its slots."""
    return [key for key in slots if type(key) is not Marker]


def completed(slots: Mapping[Any, Any], keys: Iterable[Hashable]) -> KeyOrder:
    """A dict's order, with a turn for each of `keys`, which include its own."""
    own = {key: at * _SPACING for at, key in enumerate(keys_of(slots))}
    known = own | slots[SLOT].turns if SLOT in slots else own
    return KeyOrder({key: known.get(key, at * _SPACING) for at, key in enumerate(keys_of(keys))})


def will_store(slots: dict[Any, Any], key: object) -> None:
    """Make `key` the last in the dict's order, on the paths on which a store will add it."""
    if not is_maybe_unset(value := dict.get(slots, key)):
        return
    if SLOT not in slots and key == next(reversed(slots)):
        return
    if (is_there := protocol.each_option(lambda x: x is not UNBOUND, value)) is not True:
        turns = completed(slots, slots).turns
        last = functools.reduce(functools.partial(sizes.calculate, "Max"), turns.values())
        late = sizes.calculate("Add", last, 1)
        turns[key] = sizes.calculate("Select", is_there, turns[key], late)
        slots[SLOT] = KeyOrder(turns)


def require_known(slots: Mapping[Any, Any]) -> None:
    """Refuse if traced tests have decided the order of these keys."""
    if SLOT in slots:
        slots[SLOT].needs_value()


def in_order(slots: dict[Any, Any]) -> dict[Any, Any]:
    """These slots while tracing. Outside the trace, the same in the order of their turns."""
    if SLOT not in slots or active():
        return slots
    turns = slots[SLOT]
    if any(map(is_tracer, turns.values())):
        raise refusal("host-result", "The call gives keys whose order depends on an array.", None)
    keys = sorted((key for key in slots if key is not SLOT), key=lambda k: turns.get(k, math.inf))
    return {key: slots[key] for key in keys}
