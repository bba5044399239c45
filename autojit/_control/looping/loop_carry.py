"""What one pass of a loop's body changed, merged with the state before the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from autojit._control.looping.loop_state import Loop
from autojit._ir import costs, jaxprs
from autojit._ir.emit import exits
from autojit._objects import lists, merge, snapshots
from autojit._objects.lengths import Lengths
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.notes import HANDLES
from autojit._values import leaf_types
from autojit._values.deferred import Conflict
from autojit._values.ndarrays import NDArray


class Shared(NamedTuple):
    """A carried array that a raise saves."""

    carry: int  # its slot
    codes: list[int]  # of the raises that save it


class Plan:
    """A loop's slots after one pass: the carried, then the written only, then an exception's.

    The next pass is traced with the carried ones as inputs. The others start as zeros.
    """

    def __init__(
        self,
        loop: Loop,
        side: snapshots.Side,
        written: set[int],
        end_of: Callable[[int], tuple[object, ...]],
        given: Sequence[int],
        has_floats: bool,
        lengths: Lengths,
    ) -> None:
        """`written` are the nodes that no iteration reads before it has set them.

        `given` are the slots that this pass had as inputs. If the loop `has_floats`, it carries
        even those that the host could work out.
        """
        trace, snapshot = current(), side.snapshot
        self.side, self.appended = side, side.result.appended
        entry = snapshots.Side(snapshot)
        entry.skipped = written
        self.join = merged = merge.Merge([entry, side], loop.site)
        merged.lengths = lengths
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
        self.cuts = [*lengths.cuts]  # of the carried arrays
        merged.changes(snapshot, [key for key in side.changes if key in written])
        first_raised = len(merged.slots)
        merged.changes(snapshot, raised)
        self.slots, self.raised = merged.slots, range(first_raised, len(merged.slots))
        self.flag = self._slot_of(loop.flag, 0)
        self.code = self._slot_of(trace.faults.first, "code")
        stops = self.flag is not None and not self.slots[self.flag].on_host
        self.exits = stops or snapshot.axis is None  # An array decides when it ends.
        self._has_floats = has_floats
        self.on_device = [i for i in range(len(self.slots)) if not self.is_on_host(i)]
        self.inputs = [i for i in self.on_device if i in self.carried]
        if given == self.inputs:
            self._keep_wide_ints()
        self.shared = self._shared(given) if self.code is not None and given == self.inputs else {}

    def _keep_wide_ints(self) -> None:
        """Have each int that this pass was given in more bits than it needs keep them."""
        for index, aval in zip(self.inputs, self.side.jaxpr.in_avals[1:], strict=True):
            slot = self.slots[index]
            is_scalar_int = slot.type.python is int and aval.shape == () == slot.type.aval.shape
            if is_scalar_int and aval.dtype == int:
                slot.type = slot.type._replace(aval=aval)

    def _shared(self, given: Sequence[int]) -> dict[int, Shared]:
        """The large arrays that a raise saves and that are also carried, by their slots.

        If the carry stops changing at the raise, they need no copy in each iteration.
        """
        faults, closed, outputs = current().faults, self.side.jaxpr, self.side.outputs
        saved = self.side.changes.get(id(faults.payloads), {}).items()
        large = {key: x for key, x in saved if is_tracer(x) and x.size > costs.SELECT_ELEMENTS}
        carries: dict[int, int] = {}  # by the id of each version
        for var, slot in zip(closed.jaxpr.invars[1:], given, strict=True) if large else ():
            end = outputs.get(id(self.slots[slot].values[1]))
            chain = exits.versions(closed, end[0]) if end else []
            carries |= dict.fromkeys(
                map(id, chain if chain[:1] == [var] else [var, *chain[-1:]]), slot
            )
        found: dict[int, Shared] = {}
        for key, value in large.items():
            if (latch := self._slot_of(faults.payloads, key)) is None:
                continue
            carry = carries.get(id(exits.source(closed, outputs[id(value)][0])))
            if carry is not None and self.slots[carry].type == self.slots[latch].type:
                users = [code for code, each in faults.raises.items() if key in each.latches]
                found[latch] = Shared(carry, users)
        return found

    def keeping(self, step: Callable[..., list[Any]], avals: Sequence[Any]) -> Callable[..., Any]:
        """`step`, in which the shared arrays stop changing once it has raised."""
        closed, at = jaxprs.trace(step, [jax.typeof(0), *avals]), self.on_device.index
        code, sure = at(self.code or 0), HANDLES not in current().notes.needs

        def kept(latch: int, carry: int, codes: list[int]) -> exits.Kept:
            def choose(before: Sequence[Any], after: Sequence[Any]) -> Any:
                now = lax.select((after[code] == np.array(codes)).any(), after[latch], after[carry])
                return lax.select(before[1 + code] == 0, now, before[1 + carry])

            return exits.Kept(1 + carry, carry, latch, max(codes) if sure else None, choose)

        every = [kept(at(latch), at(each.carry), each.codes) for latch, each in self.shared.items()]

        def run(*args: Any) -> list[Any]:
            outputs = exits.keeping(closed, args, every)
            for latch in map(at, self.shared):  # The carry has taken its place.
                outputs[latch] = args[1 + latch]
            return outputs

        return run

    def _slot_of(self, node: object, key: object) -> int | None:
        graphdefs = next((each for patched, _, each in self.join.patches if patched is node), {})
        return getattr(graphdefs.get(key), "index", None)

    def position(self, index: int | None) -> int | None:
        """Where a slot is in the carry of the compiled loop, if it is there."""
        return self.on_device.index(index) if index in self.on_device else None

    def is_on_host(self, index: int) -> bool:
        """Whether the host works out a slot, so that the compiled loop need not hold it."""
        slot = self.slots[index]
        is_carried = index in self.carried and (
            slot.type.depth or self._has_floats and _is_float(slot)
        )
        return slot.on_host and not (is_carried or self.exits or index in self.raised)

    @property
    def host_floats(self) -> list[int]:
        """The carried floats that the host works out."""
        return [i for i in self.carried if self.is_on_host(i) and _is_float(self.slots[i])]

    @property
    def is_idle(self) -> bool:
        """Whether the compiled loop would do nothing."""
        columns = (column for run in self.appended.values() for column in lists.columns_of(run))
        stacks = not all(map(leaf_types.is_on_host, columns))
        return not (self.on_device or stacks or jaxprs.has_effects(self.side.jaxpr))

    def unsettled(self, earlier: Plan) -> str:
        """The name of something that this pass carries otherwise than the one before."""
        new = (x for x in self.shape if type(x) is tuple and x not in earlier.shape)
        label = next((str(each[0]) for each in new), "")
        return merge.name(label, "its result" if label.startswith("@result") else "what it carries")

    def confirms(self, earlier: Plan | None) -> bool:
        """Whether this pass carried just what it turned out to need."""
        if earlier is None:
            return not self.shape
        given = [*self.side.jaxpr.in_avals[1:]]
        needed = [self.slots[i].type.aval for i in self.inputs]
        return (self.shape, self.exits, given) == (earlier.shape, earlier.exits, needed)


def change(mismatch: merge.Mismatch) -> str:
    """A mismatch between iterations, in words."""
    return f"{mismatch.name} changes from {' to '.join(mismatch.descriptions)}"


def _is_float(slot: merge.Slot) -> bool:
    return slot.type.aval is not None and slot.type.aval.dtype.kind in "fc"


def swap_period(side: snapshots.Side) -> int:
    """After how many iterations the NumPy arrays that a body writes have their names again."""
    moves, is_written = dict[int, int](), False
    for key, after in side.changes.items():
        before = side.snapshot.saved[key].items
        for slot in after.keys() & before.keys():
            old, new = map(snapshots.settled, (before[slot], after[slot]))
            if type(old) is type(new) is NDArray and old is not new:
                moves[id(old)] = id(new)
                is_written |= id(new.buffer) in side.changes
    if not is_written or moves.keys() != {*moves.values()}:
        return 1
    period, now = 1, dict(moves)
    while any(start != end for start, end in now.items()):
        period, now = period + 1, {start: moves[end] for start, end in now.items()}
    return period
