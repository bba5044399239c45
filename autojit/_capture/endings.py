"""The ways in which a call may end in an exception, and what each has changed by then."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from autojit._capture import writes
from autojit._context.signals import Refuse
from autojit._objects import export, saving
from autojit._objects.graphdefs import Graphdef
from autojit._report.errors import Place
from autojit._trace.context import current
from autojit._trace.exprs import Expr, Guard


class WholeCall:
    """The scope of a raise that nothing in the call catches."""

    may_swallow, awaits_closing, kinds = False, False, ()

    def __init__(self) -> None:
        self.baseline = saving.Baseline()

    def sees(self, error: BaseException) -> bool:
        """Whether a raise of `error` reaches this scope, as every one does."""
        return True

    def hold(self, code: int, error: BaseException) -> tuple[BaseException, saving.SavedState]:
        """Save the exception, and all that has changed by the time of its raise."""
        return self.baseline.save(code, error)


class Failure(NamedTuple):
    """One exception that the host may have to raise."""

    place: Place | None
    writes: list[writes.Write]  # to make first
    forms: list[Graphdef]  # of the exception, and then of each write's value
    builders: list[Callable[..., Any]]


def failures(whole: WholeCall, leaving: export.Export) -> Iterator[tuple[int, Failure]]:
    """Each way to raise, with its code. The shadows are left in the state of the last."""
    trace = current()
    for code, raised in trace.faults.outstanding():
        error, made = trace.faults.payloads[code][0], []
        try:
            if raised.scope is whole:
                error, made = whole.baseline.restore(code), _writes(code)
            leaving.identities = writes.lasting(error, made)
            forms = [leaving(value) for value in (error, *(write.value for write in made))]
        except Refuse as signal:  # It matters only if the call does end here.
            trace.signal, made, forms = None, [], [leaving(signal.error)]
        yield code, Failure(raised.place, made, forms, [*map(leaving.builder, forms)])


def _writes(code: int) -> list[writes.Write]:
    trace = current()
    counts = trace.faults.payloads[code][1].unseen
    steps = len(trace.reads.steps)
    blind = {key: record.unseen for key, record in trace.objects.records.items()}
    try:
        for key, stores in blind.items():
            trace.objects.records[key].unseen = stores[: counts.get(key, 0)]
        return writes.collect()
    finally:
        for key, stores in blind.items():
            trace.objects.records[key].unseen = stores
        known = {
            *map(_identity, trace.reads.steps[:steps])
        }  # Most of its guards are there already.
        trace.reads.steps[steps:] = [
            step for step in trace.reads.steps[steps:] if _identity(step) not in known
        ]


def _identity(step: Expr | Guard) -> object:
    return (step.template, *map(id, step.args)) if isinstance(step, Guard) else step
