"""Refuse a Flax Linen call whose outcome depends on what a region has done to Linen's own state.

Linen numbers its layers and its random draws with counters, and keeps its variables in dicts. No
region can undo those or merge them.
"""

from autojit._private import flax
from autojit._trace.context import current


class State:
    """The counters and the variables of the Linen modules that are running as a region begins."""

    def __init__(self) -> None:
        self._counters, self._variables = flax.linen_counters(), flax.linen_variables()

    def settle(self) -> None:
        """Note the counters that the region has moved, and refuse its change to a variable."""
        trace = current()
        moved = {k: x for k, x in flax.linen_counters().items() if self._counters.get(k) != x}
        moved = {key: counter for key, counter in moved.items() if counter.value}
        variables = flax.linen_variables().items()
        is_set = any(self._variables.get(key) is not value for key, value in variables)
        if (moved or is_set) and trace.scope.flags:
            sites = (flag.site for flag in trace.scope.flags)
            trace.notes.pinned |= dict.fromkeys(sites, "a side changes Linen's own state")
            trace.restart()
        trace.flow.counters += moved.values()
        if is_set:
            trace.refuse("conditional-host-state", "A Linen variable is set under this test.")


def require_unmoved() -> None:
    """Refuse if a counter has been used since a region moved it."""
    if any(counter.table[counter.name] != counter.value for counter in current().flow.counters):
        what = "Which layer or random key Linen picks here depends on an earlier test."
        current().refuse("conditional-host-state", f"{what} Give each layer a `name` of its own.")
