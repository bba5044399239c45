"""Lists that are older than a rolled loop, and that its body appends to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax.numpy as jnp
from jax import lax

from autojit._context.signals import Signal
from autojit._flow import containers
from autojit._flow.plans import Plan
from autojit._state import (
    forms,
    heap,
    host,
    join,
    runs,
    tables,
)
from autojit._state.exprs import Expr
from autojit._state.forms import build
from autojit._state.standins import Column, Run
from autojit._state.trace import current, is_array


class Grows(Signal):
    """A loop with no fixed limit appends to a list, so it needs one."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.elements = sum(array.size for array in arrays)


class Growth(NamedTuple):
    """What a pass did to the lists that are older than the loop, by their ids."""

    appended: dict[int, Run]
    ends: dict[int, tuple[Any, ...]]  # what the next iteration reads of each


class Lists:
    def __init__(
        self, snapshot: heap.Snapshot, site: Any, give_up: Callable[[str], NoReturn]
    ) -> None:
        self.snapshot, self.axis, self.site, self.give_up = snapshot, snapshot.axis, site, give_up
        # For each list that grows: how far back it is read, and whether its length is.
        self.reads: dict[int, tuple[int, bool]] = {}

    def end_of(self, key: int) -> tuple[Any, ...]:
        """What the body reads of a list that it appends to: its length or None, then last items."""
        items, (back, measures) = self.snapshot.saved[key].node, self.reads[key]
        last = [containers.item_of(items, index) for index in range(-back, 0)]
        return runs.length(items) if measures else None, *last

    def install(self, plan: Plan, leaves_: Sequence[Any], memo: Any) -> dict[int, int]:
        """Give each list the end that the pass carries, and return how many items that is."""
        trace = current()
        installed = {}
        for key, form in plan.ends.items():
            items, (size, *last) = self.snapshot.saved[key].node, build(form, leaves_, memo)
            items.extend(last)
            installed[key] = len(last)
            if size is not None:
                trace.lists.sizes[key] = len(runs.flat(items)), size
        return installed

    def take_off(self, installed: dict[int, int]) -> Growth:
        """Take what the body appended off each older list."""
        trace, made, ends = current(), {}, {}
        for key, (node, _, label, _) in list(self.snapshot.saved.items()):
            if type(node) is not list or (
                len(node) <= len(self.snapshot.saved[key].items)
                and key not in trace.lists.with_runs
            ):
                continue
            before, now = list(self.snapshot.before(node).values()), runs.flat(node)
            tail = now[len(before) + installed.get(key, 0) :]
            if not tail:
                continue
            back, measures = self.reads.get(key, (0, False))
            far = max(back, trace.lists.looked.get(key, 0))
            if self.axis is None:
                raise Grows(forms.outline(tail, is_array)[1])
            if far > runs.least(before) or not all(map(heap.same, before, now)):
                self.give_up(f"its body reads {join.name(label, 'a list')} as it grows")
            if far or measures or key in trace.lists.measured:
                self.reads[key] = int(far), measures or key in trace.lists.measured
                ends[key] = self.end_of(key)
            node[:] = before
            made[key] = runs.gather(tail, self.snapshot, self.site)
        return Growth(made, ends)

    def extend(
        self, plan: Plan, stacks: dict[int, Any], kept: dict[int, list[int] | None], ran: Any
    ) -> None:
        """Append what all iterations made. `ran` says which there were, if an array decides."""
        for key, run in plan.appended.items():
            items = containers.tracked(self.snapshot.saved[key].node)
            if (some := kept[key]) is None:
                items.append(self._whole_run(run, stacks, ran))
            elif some:
                items.append(self._kept_run(run, stacks, some))

    def _whole_run(self, run: Run, stacks: dict[int, Any], ran: Any) -> Run:
        """The run of all iterations, from the run of one."""
        axis = self.axis
        assert axis

        def stacked(column: Column) -> Column:
            if not is_array(column.data):
                return Column(tables.sweep(axis, column.data), column.python, column.depth)
            stack = stacks[id(column)]
            return Column(lax.collapse(stack, 0, 2), column.python, column.depth)

        whole = runs.map_columns(run, stacked, run.length * axis.length)
        if ran is not None:
            there = jnp.repeat(ran[:, 0], run.length)
            whole.mask = Column(
                there if whole.mask is None else there & runs.on_device(whole.mask), bool
            )
        elif whole.mask is not None and not is_array(whole.mask.data):
            whole.site = self.site
        return whole

    def kept(self, run: Run) -> list[int] | None:
        """Which items of all iterations are appended, if only some are and the host knows which."""
        assert self.axis
        if run.mask is None or is_array(run.mask.data):
            return None
        mask = tables.sweep(self.axis, run.mask.data)
        if getattr(mask, "axes", None):
            return None
        flags = host.fix(mask) if type(mask) is Expr else mask
        return [i for i, flag in enumerate(flags) if flag is not tables.FAILED and flag]

    def _kept_run(self, run: Run, stacks: dict[int, Any], kept: list[int]) -> Run:
        """The run of those items. The stacks hold no others."""
        axis = self.axis
        assert axis

        def taken(column: Column) -> Column:
            if is_array(column.data):
                return Column(stacks[id(column)], column.python, column.depth)
            parts = [tables.sweep(axis, column.data), kept]
            data = tables.rebuilt("[*map({0}.__getitem__, {1})]", parts)
            return Column(data, column.python, column.depth)

        whole = runs.map_columns(run, taken, len(kept))
        whole.mask = None
        return whole
