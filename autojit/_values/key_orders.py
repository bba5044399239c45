"""The order of a dict's keys, once traced tests decide which of them was set first.

The dict then has one more slot, with a *turn* for each key. The host sorts the keys by those.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn

from autojit._report.errors import refusal
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.sentinels import Marker
from autojit._values.numbers import Number
from autojit._values.protocol import StandIn

SLOT = Marker("order of keys")
# Between the turns of neighbours. A key that is set late takes the greatest turn and one more.
_SPACING = 2**20


@dataclasses.dataclass(eq=False)
class KeyOrder(StandIn):
    """The turns of a dict's keys. A key that has none was added after all that have one."""

    turns: dict[Hashable, int | Number]

    def needs_value(self, *_: object, **__: object) -> NoReturn:
        what = "This line needs the order of a dict's keys, which traced tests have decided."
        current().refuse("sides-differ", what)


def keys_of(slots: Iterable[Hashable]) -> list[Hashable]:
    """The dict's own keys among its slots."""
    return [key for key in slots if type(key) is not Marker]


def completed(slots: Mapping[Any, Any], keys: Iterable[Hashable]) -> KeyOrder:
    """A dict's order, with a turn for each of `keys`. Those have its own keys in their order."""
    known = slots[SLOT].turns if SLOT in slots else {}
    return KeyOrder({key: known.get(key, at * _SPACING) for at, key in enumerate(keys_of(keys))})


def sorted_by_turn(slots: dict[Any, Any]) -> dict[Any, Any]:
    """The entries of a dict that has left the call, for which the slot holds plain turns."""
    entries, turns = {key: value for key, value in slots.items() if key is not SLOT}, slots[SLOT]
    if any(map(is_tracer, turns.values())):
        raise refusal("host-result", "The call gives a dict whose order depends on an array.", None)
    return {key: entries[key] for key in sorted(entries, key=lambda key: turns.get(key, math.inf))}
