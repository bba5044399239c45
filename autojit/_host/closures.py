"""What a function can reach at one time, to tell whether a later call would see the same."""

from __future__ import annotations

import copy

from autojit._host.calls import reachability
from autojit._objects import adapters, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._values import leaf_types


class Closure:
    """The variables, attributes and items that a rewritten function or an object can reach."""

    def __init__(self, root: object) -> None:
        reach = reachability.Reach([root], guarded=False)
        self._saved: list[tuple[object, adapters.Adapter, set[object] | None, adapters.Items]] = []
        # A rule may name its own function, whose attributes are set only afterwards.
        wrappers = (x for x in reach.found.values() if callable(x) and adapter_of(x) is None)
        theirs = {id(getattr(wrapper, "__dict__", None)) for wrapper in wrappers}
        for node in reach.found.values():
            if (adapter := adapter_of(node)) and adapter.mutable and id(node) not in theirs:
                record = shadows.record_of(node)
                keys = reach.slots.get(id(record.real if record else node), set())
                self._saved.append((node, adapter, keys, _at(adapter.items(node), keys)))

    def renewed(self) -> Closure:
        """The same slots as they are now. This needs no trace."""
        now = copy.copy(self)
        now._saved = [(x, kind, keys, _at(kind.items(x), keys)) for x, kind, keys, _ in self._saved]
        return now

    def has_changed(self, unless_merged: bool = False) -> bool:
        """Whether any of them differs now. One that is now traced may have only been merged."""
        for node, adapter, keys, before in self._saved:
            now = _at(adapter.items(node), keys)
            is_merged = unless_merged and any(map(leaf_types.is_traced, now.values()))
            if not (is_merged or snapshots.same_items(before, now)):
                return True
        return False


def _at(items: adapters.Items, keys: set[object] | None) -> adapters.Items:
    return items if keys is None else {key: items[key] for key in keys if key in items}
