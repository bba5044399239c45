"""One execution of a loop statement, and how to run an iteration of it as Python."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from jax.extend import source_info_util

from autojit._context import ownership
from autojit._control import branches, truth
from autojit._control.branches import Variables
from autojit._control.looping import progress
from autojit._control.looping.iterables import Indexed
from autojit._ir import costs
from autojit._ir.fold import fold
from autojit._objects import snapshots
from autojit._trace.context import current
from autojit._values import protocol
from autojit._values.host import Host
from autojit._values.numbers import Number


class Loop:
    """One execution of a loop statement.

    Three sets of variables come from the rewriter. `flag` ends the loop, `dead` are not read after
    an iteration, and `unread` are assigned by the body before it reads them.
    """

    def __init__(
        self,
        body: Callable[..., object],
        flag: Variables,
        dead: Variables,
        unread: Variables,
        goes_on: bool,
    ) -> None:
        self.body, self.dead, self.unread = body, dead, unread
        self.flag = flag.__closure__[0] if flag.__closure__ else None
        self.goes_on = goes_on  # the flag's value while the loop continues
        self.wishes: dict[str, Any] = {}
        self.place = ownership.here()
        self.reason = ""  # why it has not rolled
        self.done = 0  # how many iterations have run as Python
        self.site = body.__code__, ownership.site()
        self.number: int | None = None  # its place among the loops that have run as Python
        self.outer = current().scope.loop
        self.bar: progress.Bar | None = None
        self.folds, self.began = False, current().flow.iterations
        self.has_arrays = False  # whether an item that the host gave it did
        self.period = 1  # the iterations after which its arrays have their first names again
        self.raises_before: object = 0  # the pending code, one iteration before it is counted
        self.is_counted = False  # whether the host is working out when it ends
        self.length: int | None = None  # set once the whole loop is known to run as Python

    def running(self) -> AbstractContextManager[object]:
        """Make this the innermost loop, for a `with` at whose end it lets go of its variables.

        The trace keeps the loop for its report, and Python would drop them with their function.
        """
        leaving = current().inside(loop=self)
        leaving.callback(vars(self).update, body=None, flag=None, dead=None, unread=None)
        return leaving

    def run(self, index: object, item: object) -> None:
        """Run the body of a `for`, and then move its progress bar if that is due."""
        self.body(item)
        if self.bar is not None:
            self.bar.reach(protocol.operate("Add", index, 1), self.going())

    def run_at(self, source: Indexed, index: object) -> None:
        """Run the body on the item at `index`, or on none in a `while`."""
        if self.goes_on:
            self.body()
        else:
            self.run(index, source.at(index))

    def going(self) -> Any:
        """Whether the loop continues: a real bool, a `Host` of a loop's index, or a `Number`."""
        if self.flag is None:
            return True
        value = snapshots.held(self.flag)
        return protocol.truth(value) if self.goes_on else truth.negation(value)

    def scope(self) -> AbstractContextManager[object]:
        """The name scope of the next iteration, by which it may be folded later."""
        trace, rung = current(), self.wishes.get("rung")
        if self.number is None:
            self.number = len(trace.flow.python_loops)
            trace.flow.python_loops.append(self)
        self.folds = trace.scope.options.loops and rung != "unroll"
        name = fold.scope(self.number, self.done if self.folds else 0, rung == "roll")
        return source_info_util.extend_name_stack(name)

    def _foreseen(self) -> float:
        """How many iterations the trace will have run as Python when this loop ends, at least."""
        now = current().flow.iterations
        if self.flag is not None or not self.length:
            return now
        each = (now - self.began) / (self.done + 1) if self.done >= 8 else 1
        return now + (self.length - self.done - 1) * max(1, each / 4)  # They may get shorter.

    def step(self, iteration: Callable[[], object], there: bool | Host | Number = True) -> None:
        """Run one iteration as Python, under a branch unless it is sure to happen."""
        trace = current()
        with self.scope():  # An operation between two iterations would keep them from folding.
            going = self.going()
        trace.flow.iterations += 1 if going is True else 40  # A branch takes that much longer.
        if self._foreseen() > costs.ITERATIONS:
            what = f"More iterations run as Python than the limit of {costs.ITERATIONS:,}."
            why = f" This loop did not roll because {self.reason}." if self.reason else ""
            trace.refuse("limit", what + why, self.place)
        with self.scope():
            self.done += 1
            if going is True and there is True:
                iteration()
            else:
                branches.branch(
                    going,
                    lambda: branches.branch(there, iteration, None, self.dead),
                    None,
                    self.dead,
                )

    def why_not_roll(self, left: object) -> str:
        """Why not to try rolling with `left` iterations to go, or "" if it is worth a try."""
        trace = current()
        if not trace.scope.options.loops:
            return "the function has `loops=False`"
        if type(left) is int and left <= costs.UNROLLED_TRIPS and self.wishes.get("rung") != "roll":
            return self.reason if self.done else "it is short"
        if left is None:
            return "it has no end"
        return trace.notes.unrolled.get(self.site) or trace.flow.declined.get(self.site) or ""

    def refuse(self, reason: str) -> NoReturn:
        """Refuse a loop that does not roll, and that cannot run as Python either."""
        current().refuse(
            "loop-changes-type", f"This loop cannot be compiled: {reason}.", self.place
        )
