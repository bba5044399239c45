"""Checks before traced code changes an object, or uses one that autojit cannot copy."""

from __future__ import annotations

import traceback

import numpy as np

from autojit._context import ownership
from autojit._host import convert
from autojit._objects import adapter_lookup, snapshots
from autojit._trace.context import current
from autojit._values import ndarrays
from autojit._values.host import Host


def will_advance(iterator: object) -> None:
    """Restart or refuse if a loop has left `iterator` at an unknown position."""
    trace = current()
    if id(iterator) not in trace.objects.drained:
        return
    if site := trace.objects.drained[id(iterator)].site:
        trace.learn(trace.notes.shared, site)
        snapshots.have_host_make(iterator)
    trace.refuse("conditional-host-state", "How far this iterator got depends on a traced exit.")


def will_change(obj: object) -> None:
    """Check that rewritten code may change `obj`."""
    trace = current()
    is_fixed = type(obj) is np.ndarray and not obj.flags.writeable
    if type(obj) is Host or ndarrays.is_stand_in(obj) or is_fixed:
        if isinstance(obj, np.ndarray | np.void):
            label = getattr(getattr(obj, "expr", None), "label", "")
            what = f"The NumPy array {label and f'`{label}` '}is changed in place."
            if not ndarrays.is_stand_in(obj) and obj.dtype.kind not in "biufc":
                what += f" It holds {obj.dtype}, and the device has only numbers."
            trace.refuse("numpy-in-place", what)
    elif path := trace.objects.constants.get(id(obj)):
        trace.refuse(
            "hidden-state",
            f"This line changes `{path.label}`, which autojit cannot copy.",
        )
    elif adapter_lookup.adapter_of(obj) is None:
        snapshots.will_change_opaque(obj)
    else:
        snapshots.will_change(obj)


def will_use(thing: object) -> None:
    """Check that `thing`, which autojit cannot copy, may be used in a way that could change it."""
    trace = current()
    if id(thing) in trace.objects.opaque and isinstance(thing, convert.STREAMS):
        label, cls = trace.objects.opaque[id(thing)].label, type(thing).__name__
        trace.refuse("hidden-state", f"`{label}` is the caller's {cls}, and this line uses it.")
    will_advance(thing)
    snapshots.will_change_opaque(thing)


def screen_read_only(error: ValueError) -> None:
    """Refuse if a library's error is about a NumPy array, all of which it is given read-only."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if "read-only" in str(error) and not any(map(ownership.is_users_frame, frames)):
        what = "A library changes a NumPy array on this line, which autojit cannot follow."
        current().refuse("numpy-in-place", what)
