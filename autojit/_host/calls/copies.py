"""The host's copies of objects that the call has made, and still holds.

In Python each is one object with its original. So the host may neither change a copy nor hand it
back, either in the call that is given it or, if it keeps the copy, in any later one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from autojit._context import tapes
from autojit._context.tapes import Outcome
from autojit._host.calls.lending import data_in
from autojit._host.calls.loans import Terms
from autojit._objects import adapters, graph
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.graphdefs import RUN, Graphdef, Node
from autojit._report.errors import AutojitError, refusal
from autojit._values.ndarrays import Buffer


class Copy(NamedTuple):
    """An object that the host was given, with what it held then."""

    node: object
    kind: adapters.Adapter
    items: adapters.Items
    terms: Terms

    def refusal(self, does: str) -> AutojitError:
        """The error for a host that `does` something to the copy."""
        name = f"`{self.terms.label}`" if self.terms.label else "a local value"
        what = f"The host {does} {name}, of which `{self.terms.name}` was given only a copy."
        return refusal("hidden-state", f"{what} Keep it in the call alone.", self.terms.place)


def among(lent: Iterable[tuple[Graphdef, Terms]], memo: dict[Node, object]) -> list[Copy]:
    """The copies among a call's mutable arguments, as they are now. `memo` has what was built."""
    found = []
    for form, terms in lent:
        if type(form) is Node and form in memo:
            # The items of a run are built many times over, so the memo has none of them.
            has_run = any(type(part) is Node and part.kind is RUN for _, part in form.children)
            nodes = graph.walk([memo[form]], data_in) if has_run else [memo[form]]
            kinds = ((x, form.kind if x is memo[form] else adapter_of(x)) for x in nodes)
            found += [Copy(x, of, of.items(x), terms) for x, of in kinds if of and of.mutable]
    return found


def objection(copies: Iterable[Copy]) -> AutojitError | None:
    """The refusal for the first of these that has changed, if one has."""
    changed = (x for x in copies if not graph.is_unchanged(x.items, x.kind.items(x.node)))
    return next((each.refusal("changes") for each in changed), None)


def has_memory_of(array: np.ndarray) -> bool:
    """Whether an array of the host's is a copy that it has kept, or a view of one."""
    buffers = (x.node for x in tapes.current().copies.values() if type(x.node) is Buffer)
    return any(np.may_share_memory(array, buffer.owner) for buffer in buffers)


def end_run() -> None:
    """Check and forget the copies that the host has kept in one run of an outer program."""
    tape = tapes.current()
    kept, tape.copies = tape.copies, {}
    if error := objection(kept.values()):
        raise error


def vetted(found: Outcome) -> Outcome:
    """An outcome, or a refusal if its value holds a copy that the host has kept."""
    kept = tapes.current().copies
    for value in graph.walk([found.value], data_in) if kept else ():
        if id(value) in kept:
            return Outcome(error=kept[id(value)].refusal("hands back"))
    return found
