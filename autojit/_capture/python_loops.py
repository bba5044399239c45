"""Say what became of the loops that ran as Python, which is known only once folding is done."""

import collections
from typing import Any

from autojit._context.ownership import HOME
from autojit._context.signals import Refuse
from autojit._ir import costs
from autojit._report.decisions import Decision
from autojit._report.errors import refusal
from autojit._trace.context import Trace


def review(trace: Trace, tally: collections.Counter[Any]) -> list[str]:
    """Record a decision for each loop that ran as Python, and return the warnings."""
    sizes, reasons = collections.Counter[Any](), dict[Any, Any]()
    for number, loop in enumerate(trace.flow.python_loops):
        ours = loop.site[0].co_filename.startswith(HOME)  # as for `max(a, b)`
        if not loop.reason or loop.place is None or (ours and loop.done <= costs.UNROLLED_TRIPS):
            continue
        insists = loop.wishes.get("rung") == "roll"
        name = f"{number}{'!' * insists}"
        folded, operations = tally[name, "folded"], tally[name, "operations"]
        if insists and not _is_as_asked(loop, folded, operations):
            what = f"This loop does not roll: {loop.reason}."
            raise Refuse(refusal("cannot-roll", what, loop.place))
        rung, reason = "fold" if folded > loop.done / 2 else "unroll", loop.reason
        if rung == "unroll" and loop.folds and loop.done > costs.UNROLLED_TRIPS:
            reason += f", and {tally.get((name, 'why'), 'its iterations differ')}"
        if rung == "fold" or (loop.place, "loop") not in trace.flow.decisions:
            trace.flow.decisions[loop.place, "loop"] = Decision(loop.place, "loop", rung, reason)
        blamed = reasons[loop] = loop.place, reason
        while loop.done <= costs.UNROLLED_TRIPS and loop.outer in reasons:  # It is meant to be.
            blamed = reasons[loop := loop.outer]
        sizes[blamed] += operations if loop.folds else 0
    return [
        f"This loop is unrolled into {size:,} operations, because {reason}.\n{place}"
        for (place, reason), size in sizes.most_common(1)
        if size >= costs.WARNING_OPERATIONS
    ]


def _is_as_asked(loop: Any, folded: int, operations: int) -> bool:
    """Whether folding has given a loop what `autojit.roll` asked for.

    Folding gives one compiled loop too, but takes none of `autojit.roll`'s options.
    """
    if loop.wishes.get("checkpoint") or loop.wishes.get("unroll", 1) > 1:
        return False
    left = loop.done - folded
    return not operations or left <= (costs.PEELED_TRIPS if folded else 1)


def all_on_host(trace: Trace, tally: collections.Counter[Any], has_program: bool) -> list[str]:
    """The warning for a call whose loops are long, if none of them has left the device any work."""
    rungs = {each.outcome for each in trace.flow.decisions.values() if each.construct == "loop"}
    staged = any(count for (_, what), count in tally.items() if what != "why")
    trips = max(trace.flow.host_trips, trace.flow.iterations)
    is_long = trips >= (costs.HOST_TRIPS if has_program else costs.LONE_HOST_TRIPS)
    if not is_long or has_program and (staged or rungs - {"host", "unroll"}):
        return []
    what = "No loop of this function is compiled, because Python works them all out on the host."
    return [f"{what} `autojit.explain` says why.\n{trace.home}"]
