"""Take an iterator's items after a traced exit, where Python might take no more.

The trace runs ahead of Python there. That is safe only if nothing can tell: taking an item changes
no state, and no later line uses an iterator that has been advanced.
"""

from __future__ import annotations

import functools
import operator
import pickle
import types
from collections.abc import Callable, Iterator

from autojit._control import branches
from autojit._control.looping import iterables
from autojit._control.looping.loop_state import Loop
from autojit._host import changes
from autojit._ir import costs
from autojit._objects import constants, snapshots
from autojit._trace.context import current
from autojit._trace.notes import TRACED_ENDS
from autojit._trace.parts import Drained
from autojit._trace.sentinels import UNBOUND
from autojit._values import protocol, rooms
from autojit._values.host import Host
from autojit._values.numbers import Number


class Ahead:
    """The iterator of a loop that runs as Python, once a traced test may have left that loop."""

    def __init__(self, loop: Loop, iterator: Iterator[object]) -> None:
        self._loop, self._iterator = loop, iterator
        self._advanced: dict[int, object] = {}  # the iterators that it has run ahead on, by id
        self._going: Host | Number | None = None  # the latest traced test
        self._behind, self._seen = dict[int, object](), dict[int, object]()
        self._drained = len(current().objects.drained)

    def require_own(self) -> None:
        """Refuse, or start again, if an inner loop has run ahead on what the iterator draws on."""
        drained = current().objects.drained
        if len(drained) > self._drained:
            sources = self._sources()
            for key in sources.keys() & drained.keys():
                if id(drained[key].grouper) in sources:
                    del drained[key]
                changes.will_advance(sources[key])
            self._drained = len(drained)

    def _sources(self) -> dict[int, object]:
        """The iterator and all that have been found behind it so far, by id."""
        self._behind |= iterables.iterators_behind(self._iterator, self._seen)
        return self._behind

    def next(self, going: Host | Number) -> object:
        """The item that Python takes if it is `going` on, or UNBOUND if the trace is to stop."""
        self._going, jobs = going, len(current().host.jobs)
        self._advanced |= self._sources()
        if self._rule_out_more(going):
            return UNBOUND
        item = self._unnoticed(functools.partial(next, self._iterator, UNBOUND))
        if item is UNBOUND:
            self._require_no_call_since(jobs)
        return item

    def finish(self) -> None:
        """End the loop. Its generators are closed, and a later use of an iterator is noticed."""
        if not self._advanced:
            return
        jobs = len(current().host.jobs)
        for each in [*self._advanced.values()]:
            if type(each) is types.GeneratorType and each.gi_suspended:
                self._unnoticed(each.close)
        self._require_no_call_since(jobs)
        for key, saved in snapshots.in_reach().saved.items():
            is_iterator = saved.kind is None and iterables.has_next(saved.node)
            if is_iterator and self._advanced.keys() & iterables.iterators_behind(saved.node, {}):
                self._advanced[key] = saved.node  # It draws on one of them.
        drained = current().objects.drained
        for key, each in self._advanced.items():  # Only the loop's own can be taken another way.
            drained[key] = Drained(each, each is self._iterator and self._loop.site)
        for grouper in filter(None, map(iterables.grouper_of, self._advanced.values())):
            for key, each in iterables.iterators_behind(grouper, {}).items():
                if each is not grouper:
                    drained.setdefault(key, Drained(each, grouper=grouper))

    def _rule_out_more(self, going: Host | Number) -> bool:
        """End the loop if its iterator may be endless and it has filled its room. Says if it has.

        A call that would go on is traced with more room, and run again.
        """
        loop = self._loop
        room = rooms.room(site := (loop.site, "items"), costs.GUESSED_TRIPS)
        if loop.done < room or loop.length or operator.length_hint(self._iterator):
            return False
        if can_grow := rooms.can_grow():
            rooms.require(protocol.to_device(going), site, room, costs.ITERATIONS, "This loop")
        return can_grow

    def _unnoticed(self, advance: Callable[[], object]) -> object:
        """What `advance` gives, which must change nothing but iterators."""
        trace, snapshot, item = current(), snapshots.in_reach(), UNBOUND
        snapshot.advanced = self._advanced
        streams = [(x, _state(x)) for x, _ in trace.objects.iterators.values() if x in snapshot]
        try:
            with trace.inside(snapshots=(*trace.scope.snapshots, snapshot)):
                trace.assume(self._going, True)
                item = advance()
        except Exception as error:
            failure = error

            def fail() -> None:
                raise failure

            branches.branch(self._going, fail, None)
        drawn = [generator for generator, before in streams if _state(generator) != before]
        for generator in drawn:  # by a library's iterator, whose calls autojit does not see
            snapshots.have_host_make(generator)
        if drawn or snapshot.has_changes():
            if any(trace.is_users(type(each)) for each in self._sources().values()):
                trace.learn(trace.notes.needs, TRACED_ENDS)  # The loop then asks it as it runs.
            what = "This loop has a traced exit, and its iterator changes state."
            trace.refuse("conditional-host-state", what, self._loop.place)
        return item

    def _require_no_call_since(self, jobs: int) -> None:
        """Refuse a host call as the iterator ends: after an exit, a `finally` runs as well."""
        if len(current().host.jobs) > jobs:
            what = "This loop has a traced exit, and its iterator calls the host as it ends."
            current().refuse("conditional-host-state", what, self._loop.place)


def _state(value: object) -> bytes | None:
    """The state of a random generator, for comparing. Any other value has none."""
    return pickle.dumps(value) if isinstance(value, constants.GENERATORS) else None
