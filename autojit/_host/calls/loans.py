"""Refuse a change that the host would miss, because it has kept what an earlier call gave it.

A sparse matrix or a k-d tree may keep the array that it is made from, and in Python it then sees
each later write. The host has only the array as it was. The trace finds which arguments are changed
while a keeper may still be in use. Each run finds, by counting references, which of them the host
really keeps, and which later results keep them in turn, as a transpose does.

An object that the call makes, and hands out unchanged, leaves as the copy that the host has kept.
"""

from __future__ import annotations

import collections
import dataclasses
import gc
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autojit._context import tapes
from autojit._context.ownership import here
from autojit._context.signals import Refuse
from autojit._context.tapes import Outcome
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._objects import adapters, export, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.graphdefs import Node
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace.context import current
from autojit._values.foreign import Held, Unused, is_foreign
from autojit._values.ndarrays import Buffer

_COUNTED = 16  # objects for one loan: the lent ones, then the results that keep them
_DEPTH, _BREADTH = 4, 256  # of the search for arrays in a result


@dataclasses.dataclass(eq=False)
class Terms:
    """What a program knows of a mutable object that the result of one host call may keep."""

    key: tuple[Hashable, str]  # the site of the call that was first given it, and its label
    name: str  # of that call
    place: Place | None
    is_missed: bool = False  # whether a keeper would miss a change to it
    is_confirmed: bool = False  # whether it has been found kept after a full collection
    is_adopted: bool = False  # whether the object leaves the call as a copy that has been kept

    @property
    def label(self) -> str:
        """The object's name in messages, if it has one."""
        return self.key[1]

    def refusal(self) -> AutojitError:
        """The error for a host that keeps the object all the same."""
        name = f"`{self.label}`" if self.label else "an argument"
        what = f"`{self.name}` keeps {name}, which the call goes on to change or to hand out."
        return refusal("kept-argument", what, self.place)


Lent = Sequence[tuple[Terms, list[object]]]  # the loans of one call, each with its real objects


@dataclasses.dataclass(eq=False)
class Loan:
    """A mutable object as it was when the host was given it."""

    saved: snapshots.Saved
    terms: Terms
    is_copy: bool  # Otherwise the host has the caller's own, which is updated as the call ends.
    is_kept: bool = False  # by a call that the trace has made
    is_shown: bool = False  # by a call that only makes output, as a logger's does

    @property
    def has_changed(self) -> bool:
        """Whether the object now differs from what the host was given."""
        node, adapter, _, items = self.saved
        assert adapter
        before, now = (snapshots.contents(node, adapter, each) for each in (items, None))
        return not snapshots.same_items(before, now)

    @property
    def is_callers_array(self) -> bool:
        """Whether the object is the memory of one of the caller's NumPy arrays."""
        return type(self.saved.node) is Buffer and snapshots.is_callers(self.saved.node)

    def miss(self) -> None:
        """Note that a keeper would miss a change, and refuse if there is known to be one."""
        self.terms.is_missed = True
        if self.is_kept:
            current().abandon(Refuse(self.terms.refusal()))


def of(request: Request, saved: snapshots.Saved, leaving: export.Export) -> Loan:
    """The loan of one of a call's own arguments."""
    terms = Terms((request.site, saved.label), request.name, here())
    is_copy = type(leaving(saved.node)) is Node
    return Loan(saved, terms, is_copy, is_shown=request.kind is Kind.OUTPUT)


def inherited(leaving: export.Export) -> list[Loan]:
    """Check the foreign objects that a call is given, and renew their loans for its result."""
    loans = [*_held_in(leaving)]
    for loan in (loan for loan in loans if loan.has_changed):
        loan.miss()
    each = {(loan.terms.key, id(loan.saved)): loan for loan in loans}.values()
    return [Loan(x.saved, Terms(x.terms.key, x.terms.name, x.terms.place), x.is_copy) for x in each]


def _held_in(leaving: export.Export) -> Iterator[Loan]:
    keepers = current().exposure.keepers
    for value in filter(is_foreign, (*leaving.leaves, *leaving.nodes)):
        if id(value) in keepers:
            yield from keepers[id(value)][1]
        elif type(value) is Held:  # A branch or a loop has chosen it among others of its kind.
            for other, loans in keepers.values():
                yield from loans if type(other) is Held and other.kind == value.kind else ()


def note(result: object, loans: Sequence[Loan]) -> None:
    """Note that the foreign objects in a call's result may keep its loans, or else that any may."""
    exposure, parts = current().exposure, _parts(result) if loans else [result]
    keepers = [*filter(_may_keep, parts)]
    for value in keepers:
        exposure.keepers.setdefault(id(value), (value, loans))
    exposure.loans += () if keepers else loans


def _may_keep(value: Any) -> bool:
    """Whether each use of `value` is a host call, at which its loans can be checked."""
    is_on_device = type(value) is Held and value.array is not None
    return is_foreign(value) and type(value) is not Unused and not is_on_device


def _parts(value: object) -> list[object]:
    adapter = adapter_of(value)
    if not isinstance(adapter, adapters.Container):
        return [value]
    return [part for item in adapter.items(value).values() for part in _parts(shadows.read(item))]


def any_copy() -> bool:
    """Whether the host has been given a copy of an object that the code still held."""
    exposure = current().exposure
    kept = (loan for _, loans in exposure.keepers.values() for loan in loans)
    return any(loan.is_copy for loan in (*exposure.loans, *kept))


def settle(leaving: export.Export) -> None:
    """Check the loans whose keepers outlast the call, given all that leaves it."""
    lasting, adopted = {*map(id, leaving.nodes)}, collections.defaultdict[Any, list[Loan]](list)
    families = current().objects.families  # A loop or a branch hands out a copy of its object.
    related = families.heads(leaving.nodes)
    copied = (loan for loan in _held_in(leaving) if loan.is_copy)
    for loan in dict.fromkeys((*copied, *current().exposure.loans)):
        node = loan.saved.node
        if loan.has_changed or (loan.is_copy and loan.is_callers_array):
            loan.miss()
        elif loan.is_copy and (families.heads([node]) <= related or snapshots.is_callers(node)):
            form = leaving(node) if id(node) in lasting else None
            if type(form) is Node and form.kind.mutable and current().is_eager():
                loan.terms.is_adopted = True
                adopted[form].append(loan)
            elif not loan.is_shown:  # A test's log handler keeps every record.
                loan.miss()
    for form, loans in adopted.items():
        form.kind = _Adopting(form.kind, [(loan.terms, loan.is_shown) for loan in loans])


class _Adopting(adapters.Mutable):
    """The adapter that fills a copy which the host has kept, if there is one, and no new object."""

    def __init__(self, usual: adapters.Mutable, loans: Sequence[tuple[Terms, bool]]) -> None:
        """Each of the `loans` comes with whether it is only shown. Such a copy may be left out."""
        self._usual, self._loans = usual, sorted(loans, key=operator.itemgetter(1))

    def blank(self, meta: object) -> object:
        given = tapes.current().given
        kept = [(x, *loan) for loan in self._loans for x in given.get(loan[0], {}).values()]
        for _, terms, is_shown in kept[1:]:
            if not is_shown:
                raise terms.refusal()
        return kept[0][0] if kept else self._usual.blank(meta)

    def fill(self, node: object, items: adapters.Items) -> None:
        self._usual.fill(node, items)


def note_copies(found: Outcome, lent: Sequence[Terms]) -> None:
    """Put on the tape the copies that a call has kept, under its loans in this program."""
    for terms, copy in zip(lent, found.given, strict=False):
        if terms.is_adopted and terms.key in found.kept and copy is not None:
            tapes.current().given.setdefault(terms, {})[id(copy)] = copy


def watched(call: Callable[[], Outcome], lent: Lent) -> Outcome:
    """Make a call, and find which loans the host keeps."""

    def counts() -> list[int]:
        return [sum(map(sys.getrefcount, objects)) for _, objects in lent]

    def kept() -> list[tuple[Terms, list[object]]]:
        changes = zip(lent, before, counts(), strict=True)
        return [each for each, old, new in changes if new > old or _overlap(arrays, each[1])]

    if not lent:
        return call()
    before, found = counts(), call()
    if found.error is not None:  # Its traceback has the arguments.
        return found
    arrays = _arrays_in(found.value)
    if any(terms.is_missed or not terms.is_confirmed for terms, _ in kept()):
        gc.collect()  # A cycle that the call has dropped keeps nothing.
    for terms, objects in (every := kept()):
        terms.is_confirmed = True
        keepers = [] if found.value is None else [found.value]
        tapes.current().kept[terms.key] = [*objects[:_COUNTED], *keepers]
    return found._replace(kept=tuple(terms.key for terms, _ in every))


def _arrays_in(result: object) -> list[np.ndarray]:
    """The arrays near the surface of a result. Views that it shares raise no count that we know."""
    level, found = [result], list[np.ndarray]()
    for _ in range(_DEPTH):
        found += [x for x in level if type(x) is np.ndarray]
        level = gc.get_referents(*(x for x in level if not callable(x) or x is result))[:_BREADTH]
    return found


def _overlap(arrays: Sequence[np.ndarray], objects: Iterable[object]) -> bool:
    return any(np.may_share_memory(x, y) for x in objects if type(x) is np.ndarray for y in arrays)


def vetted(found: Outcome, lent: Iterable[Terms]) -> Outcome:
    """An outcome, or a refusal if the host has kept an object whose change it would miss."""
    broken = (terms for terms in lent if terms.is_missed and terms.key in found.kept)
    return next((Outcome(error=terms.refusal()) for terms in broken), found)
