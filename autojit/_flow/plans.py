"""What one pass of a loop's body changed, merged with the state before the loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autojit._state import heap, join
from autojit._state.standins import Conflict
from autojit._state.trace import current


class Plan:
    """Its slots are those that are carried, then those only written, then an exception's.

    The next pass is traced with the carried ones as inputs. The others start as zeros.
    """

    def __init__(
        self,
        loop: Any,
        side: heap.Side,
        written: set[int],
        end_of: Callable[[int], Any],
    ) -> None:
        """`written` are the nodes that no iteration reads before it has set them."""
        trace, snapshot = current(), side.snapshot
        self.side, self.appended = side, side.result.appended
        entry = heap.Side(snapshot)
        entry.skipped = written
        self.join = merged = join.Join([entry, side], loop.site)
        if snapshot.axis is None:  # There is no other rung to fall back on.
            merged.poison = lambda mismatch: Conflict(
                "loop-changes-type", f"{change(mismatch)} in this loop.", loop.place
            )
        self.ends = {
            key: merged.form([end_of(key), last], "the end of a list")
            for key, last in side.result.ends.items()
        }
        raised = [key for key in side.changes if key == id(trace.faults.payloads)]
        merged.changes(snapshot, [key for key in side.changes if key not in {*written, *raised}])
        self.carried, self.patches = range(len(merged.slots)), len(merged.patches)
        self.shape, self.widened = list(merged.shape), merged.widened
        merged.changes(snapshot, [key for key in side.changes if key in written])
        first_raised = len(merged.slots)
        merged.changes(snapshot, raised)
        self.slots, self.raised = merged.slots, range(first_raised, len(merged.slots))
        self.flag, self.code = (
            self._slot_of(loop.flag, 0),
            self._slot_of(trace.faults.first, "code"),
        )
        stops = self.flag is not None and not self.slots[self.flag].on_host
        self.exits = stops or snapshot.axis is None  # An array decides when it ends.
        self.on_device = [i for i in range(len(self.slots)) if not self.is_on_host(i)]
        self.inputs = [i for i in self.on_device if i in self.carried]

    def _slot_of(self, node: Any, key: Any) -> int | None:
        forms = next((forms for patched, _, forms in self.join.patches if patched is node), {})
        return getattr(forms.get(key), "index", None)

    def is_on_host(self, index: int) -> bool:
        slot = self.slots[index]
        carries_a_list = index in self.carried and slot.type.depth
        return slot.on_host and not (carries_a_list or self.exits or index in self.raised)

    def confirms(self, earlier: Plan | None) -> bool:
        """Whether this pass carried just what it turned out to need."""
        if earlier is None:
            return not self.shape
        return (self.shape, self.exits) == (earlier.shape, earlier.exits)


def change(mismatch: join.Mismatch) -> str:
    return f"{mismatch.name} changes from {' to '.join(mismatch.descriptions)}"
