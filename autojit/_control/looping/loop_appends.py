"""Lists that are older than a rolled loop, and that its body appends to."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import lax

from autojit._context.signals import Signal
from autojit._control.looping.loop_carry import Plan
from autojit._control.looping.loop_piles import Piles
from autojit._ir import casts
from autojit._objects import graphdefs, lists, merge, saving, snapshots
from autojit._objects.graphdefs import build
from autojit._objects.lists import ListView
from autojit._trace import index_tables
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values import host, leaf_types, protocol, sizes, stacked
from autojit._values.host import Host
from autojit._values.stacked import Column, Run
from autojit._values.varying import Span


class Grows(Signal):
    """The signal that a loop with no fixed limit appends to a list, and so needs a limit."""

    def __init__(self, arrays: Sequence[jax.Array]) -> None:
        self.elements = sum(array.size for array in arrays)


class Growth(NamedTuple):
    """What a pass did to the lists that are older than the loop, by their ids."""

    appended: dict[int, Run]
    ends: dict[int, tuple[Any, ...]]  # what the next iteration reads of each
    installed: dict[int, int]  # how many of the previous iteration's items each began with


class Appends:
    """The older lists of one rolled loop: what its body reads of them, and what it appends."""

    def __init__(
        self, snapshot: snapshots.Snapshot, site: object, give_up: Callable[[str], NoReturn]
    ) -> None:
        self.snapshot, self.axis, self.site, self.give_up = snapshot, snapshot.axis, site, give_up
        self.piles = Piles(snapshot, site, give_up)
        # For each list that grows: how far back it is read, and whether its length is.
        self.reads: dict[int, tuple[int, bool]] = {}

    def end_of(self, key: int) -> tuple[Any, ...]:
        """What the body reads of a list that it appends to: its length or None, then last items."""
        items, (back, measures) = self.snapshot.saved[key].node, self.reads[key]
        last = [protocol.item(items, index) for index in range(-back, 0)]
        return ListView(items).length() if measures else None, *last

    def install(self, plan: Plan, leaves: Sequence[Any], memo: dict[Any, Any]) -> dict[int, int]:
        """Give each list the end that the pass carries, and return how many items that is."""
        trace = current()
        installed = {}
        for key, graphdef in plan.ends.items():
            items, (size, *last) = self.snapshot.saved[key].node, build(graphdef, leaves, memo)
            items.extend(last)
            installed[key] = len(last)
            if size is not None:
                trace.lists.sizes[key] = len(stacked.flat(items)), size
        return installed

    def take_off(self, installed: dict[int, int], index: jax.Array) -> Growth:
        """Take what the body appended off each older list."""
        trace, made, ends = current(), {}, {}
        for key, (node, _, label, _) in list(self.snapshot.saved.items()):
            if self.piles.takes(key):
                continue
            if type(node) is not list or (
                len(node) <= len(self.snapshot.saved[key].items)
                and key not in trace.lists.with_runs
            ):
                continue
            before, now = list(self.snapshot.before(node).values()), stacked.flat(node)
            tail = now[len(before) + installed.get(key, 0) :]
            if not tail:
                continue
            back, measures = self.reads.get(key, (0, False))
            far = max(back, trace.lists.looked.get(key, 0))
            if far > stacked.least(before):
                self.piles.ask(key, f"its body reads {merge.name(label, 'a list')} as it grows")
            if self.axis is None:
                raise Grows(graphdefs.outline(tail, is_array)[1])
            if far or measures or key in trace.lists.measured:
                self.reads[key] = int(far), measures or key in trace.lists.measured
                ends[key] = self.end_of(key)
                # The next iteration has a copy of these items, which a variable may then keep.
                (walk := graphdefs.Flattener(self.snapshot.is_older))(ends[key])
                trace.objects.doubled |= {type(x) for x in walk.nodes if type(x) is not tuple}
            node[:] = before
            # Stacked, the rows of a pile have gaps, which only its mask describes.
            made[key] = dataclasses.replace(lists.gather(tail, self.snapshot, self.site), span=None)
        if made and self._saved_raises():  # Like all payloads, it stops changing at a raise.
            trace.faults.payloads[trace.faults.new_latch(self)] = index
        return Growth(made, ends, installed)

    def _saved_raises(self) -> dict[int, saving.Baseline]:
        """The raises in the body that have saved the state, by their codes."""
        faults = current().faults
        older = self.snapshot.before(faults.payloads)
        own = ((code, each.scope) for code, each in faults.outstanding() if code not in older)
        return {code: scope.baseline for code, scope in own if scope}

    def extend(
        self,
        plan: Plan,
        stacks: dict[int, jax.Array],
        kept: dict[int, list[int] | None],
        ran: jax.Array | None,
        trips: Host | None,
    ) -> None:
        """Append what all iterations made.

        `ran` says which of them ran, if an array decides, and `trips` how many, if they are padded.
        """
        faults = current().faults
        turn = faults.payloads.pop(faults.new_latch(self), None)
        for key, run in plan.appended.items():
            items, some = lists.tracked(self.snapshot.saved[key].node), kept[key]
            if some == []:
                whole = None
            elif some is None:
                whole = self._whole_run(run, stacks, ran)
                if trips is not None and ran is None:
                    whole = _first(whole, sizes.calculate("Mult", trips, run.length))
            else:
                whole = self._kept_run(run, stacks, some)
            for code, baseline in self._saved_raises().items():
                if found := baseline.entries(code, items):
                    at = max(0, len(stacked.flat(items)) - found[1])
                    earlier = [_before(turn, whole, some, run.length)] if whole else []
                    found[0][at : at + plan.side.result.installed.get(key, 0)] = earlier
                    lists.tracked(found[0])
            items += [whole] if whole else []

    def _whole_run(self, run: Run, stacks: dict[int, jax.Array], ran: jax.Array | None) -> Run:
        """The run of all iterations, from the run of one."""
        axis = self.axis
        assert axis

        def stacked(column: Column) -> Column:
            if not is_array(column.data):
                return Column(index_tables.sweep(axis, column.data), column.python, column.depth)
            stack = lax.collapse(stacks[id(column)], 0, 2)
            stack = casts.cast(stack, stack.dtype, jax.typeof(column.data).weak_type)
            return Column(stack, column.python, column.depth)

        whole = lists.map_columns(run, stacked, run.length * axis.length)
        if ran is not None:
            whole.mask = _mask_within(whole, jnp.repeat(ran[:, 0], run.length))
        elif whole.mask is not None and not is_array(whole.mask.data):
            whole.site = self.site
        return whole

    def kept(self, run: Run) -> list[int] | None:
        """Which items of all iterations are appended, if only some are and the host knows which."""
        assert self.axis
        if run.mask is None or is_array(run.mask.data):
            return None
        mask = index_tables.sweep(self.axis, run.mask.data)
        if getattr(mask, "axes", None):
            return None
        flags = host.fix(mask) if type(mask) is Expr else mask
        return [i for i, flag in enumerate(flags) if flag is not index_tables.FAILED and flag]

    def _kept_run(self, run: Run, stacks: dict[int, jax.Array], kept: list[int]) -> Run:
        """The run of the items at the positions `kept`. The stacks hold no others."""
        axis = self.axis
        assert axis

        def taken(column: Column) -> Column:
            if is_array(column.data):
                return Column(stacks[id(column)], column.python, column.depth)
            parts = [index_tables.sweep(axis, column.data), kept]
            data = index_tables.rebuilt("[*map({0}.__getitem__, {1})]", parts)
            return Column(data, column.python, column.depth)

        whole = lists.map_columns(run, taken, len(kept))
        whole.mask = None
        return whole


def _first(whole: Run, count: sizes.Count) -> Run:
    """The run of those items that are among the first `count` rows."""
    if whole.mask is None and all(is_array(column.data) for column in lists.columns_of(whole)):
        return graphdefs.pile(whole.item, whole.length, Span(0, count), None)
    there = jnp.arange(whole.length) < sizes.position(count)
    return dataclasses.replace(whole, mask=_mask_within(whole, there), site=None)


def _before(turn: jax.Array, whole: Run, kept: list[int] | None, each: int) -> Run:
    """The items that the iterations before `turn` appended, with room for `each` in every one."""
    places = jnp.arange(whole.length) if kept is None else jnp.asarray(kept)
    earlier = lists.map_columns(whole, lambda column: column, whole.length)
    earlier.mask = _mask_within(whole, places // each < turn)
    return earlier


def _mask_within(run: Run, rows: jax.Array) -> Column:
    """The mask of those items of a run that are among the flagged `rows`."""
    return Column(rows if run.mask is None else rows & leaf_types.on_device(run.mask), bool)
