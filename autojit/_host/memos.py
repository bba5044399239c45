"""Functions under a `functools.lru_cache` that the call itself has made.

No region can undo an entry, so the cache is cleared once a region that filled it is over. That
changes nothing if the function is pure and its results have been left alone.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from autojit._host.closures import Closure
from autojit._objects import referents, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._trace.context import current

T = TypeVar("T")


class _Memo:
    """What a trace knows of one cache."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache
        self.relied_on = [Closure(cache.__wrapped__)]  # and then each mutable result
        self.regions: list[object] = []  # the stamps of those that have filled it
        self.is_disturbed = False  # whether any region has used it, and so moved its counts

    def clear_if_stale(self) -> None:
        if all(region in current().scope.stamps for region in self.regions):
            return
        if any(closure.has_changed() for closure in self.relied_on):
            self.give_up("what it reads or gives is changed")
        self.cache.cache_clear()
        self.regions = []

    def give_up(self, why: str) -> NoReturn:
        """Start again with the loops around run as Python, or else refuse."""
        trace, name = current(), f"`{self.cache.__name__}`"
        for axis in trace.scope.axes:
            trace.unroll(axis.site, f"it fills the cache of {name}, and {why}")
        what = f"An array decides what is in the cache of {name}, and {why}."
        trace.refuse("conditional-host-state", what)


def call(cache: Any, run: Callable[[], T]) -> T:
    """The result of `run`, which calls `cache`."""
    trace, scope = current(), current().scope
    memo: _Memo = trace.flow.memos.get(cache) or trace.flow.memos.setdefault(cache, _Memo(cache))
    memo.clear_if_stale()
    before = snapshots.Snapshot([cache]) if scope.snapshots else None
    memo.is_disturbed |= before is not None
    misses, jobs = cache.cache_info().misses, len(trace.host.jobs)
    try:
        result = run()
    finally:
        has_missed = cache.cache_info().misses != misses
        if before and has_missed and scope.stamps[-1] not in memo.regions:
            memo.regions.append(scope.stamps[-1])
    if before and (len(trace.host.jobs) > jobs or before.has_changes()):
        memo.give_up("it has effects")
    if getattr(adapter_of(result), "mutable", False):
        if before:  # No region has saved it, so a change to it is refused.
            site = scope.axes[-1].site if scope.axes else None
            trace.objects.copies[id(result)] = snapshots.Copy(result, site, has_hidden=True)
        elif has_missed:
            memo.relied_on.append(Closure(result))
    return result


def require_settled(cache: Any) -> None:
    """Refuse to clear a cache or to ask for its counts, if an array decides what they are."""
    trace = current()
    if not referents.holds_shadows(cache.__wrapped__):
        return
    memo: _Memo = trace.flow.memos.get(cache) or _Memo(cache)
    if trace.scope.snapshots or memo.is_disturbed:
        memo.give_up("this line uses the cache itself")
