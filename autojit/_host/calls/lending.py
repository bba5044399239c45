"""Which arguments of a host call are the caller's own objects, and not copies."""

from __future__ import annotations

import collections
import gc
import itertools
import logging
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from autojit._context import tickets
from autojit._host.calls import reachability
from autojit._objects import adapters, graph, shadows, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr, fields

_DATA = adapters.Object | adapters.Container
_PLAIN = {type(None), bool, int, float, complex, str}
_SIZED = {list, tuple, dict, set, collections.deque}


def choose(values: list[object], are_stored: bool) -> list[Any]:
    """The outermost shadows among `values` and their parts for which the real objects will do.

    Under an outer transformation, one that holds its tracers will not. Nor will a part of a
    history, which each run makes anew, if they `are_stored`.
    """
    trace = current()
    if trace.detached or not any(isinstance(adapter_of(value), _DATA) for value in values):
        return []
    lent = list[shadows.Record]()

    def parts(value: object) -> Iterable[object]:
        record = shadows.record_of(value)
        if (
            record
            and not (are_stored and record.private)
            and isinstance(record.kind, _DATA)
            and _are_concrete(record.real, trace.outer.eager)
        ):
            lent.append(record)
            return ()
        return map(shadows.read, data_in(value))

    collections.deque(graph.walk(map(shadows.read, values), parts), maxlen=0)
    if lent:  # In a later call they may hold other things.
        paths = [record.path for record in lent]
        changed = [r for r in trace.objects.records.values() if snapshots.is_written(r)]
        reached = _reached([path.value for path in paths], [record.real for record in changed])
        given = Expr(f"({fields(len(paths))})", paths, None)
        others = Expr(f"({fields(len(changed))})", [record.path for record in changed], None)
        trace.guard("{2}({0}, {1}) == {3}", given, others, _reached, reached)
        trace.guard("{1}({0}, {2}())", given, _are_concrete, tickets.is_eager)
    return [record.shadow for record in lent]


def guard_foreign(known: list[Any]) -> None:
    """Guard that these lead to no more of what the call has changed. Only their class is fixed."""
    trace = current()
    changed = [r for r in trace.objects.records.values() if known and snapshots.is_written(r)]
    for each in known if changed and not trace.detached else ():
        others = Expr(f"({fields(len(changed))})", [record.path for record in changed], None)
        held = _held_by(each.expr.value, [record.real for record in changed])
        try:
            first: Callable[[], object] = weakref.ref(each.expr.value)
        except TypeError:
            first = type(None)
        trace.guard(
            "{0} is {4}() or {2}({0}, {1}) <= {3}", each.expr, others, _held_by, held, first
        )


def _held_by(root: object, changed: Iterable[object]) -> set[int]:
    """The places among the `changed` objects of those that a foreign one holds."""

    def parts(value: Any) -> Iterable[object]:
        if type(value) is types.FunctionType:
            return value.__closure__ or ()
        is_far = issubclass(type(value), type | types.ModuleType | logging.Logger)
        is_far = is_far or type(value) in _SIZED and len(value) > reachability.LINKS
        return () if is_far else [x for x in gc.get_referents(value) if type(x) not in _PLAIN]

    found = {*map(id, itertools.islice(graph.walk([root], parts), reachability.OPAQUE_OBJECTS))}
    return {at for at, each in enumerate(changed) if id(each) in found}


def _reached(roots: Iterable[object], changed: Iterable[object]) -> list[bool]:
    """For each of the `changed` objects, whether the roots hold it."""
    found = {*map(id, graph.walk(roots, data_in))} if changed else set()
    return [id(each) in found for each in changed]


def _are_concrete(root: object, is_eager: bool) -> bool:
    return is_eager or not any(map(is_tracer, graph.walk([root], data_in)))


def data_in(value: object) -> list[object]:
    """The parts of a container or an object, other than numbers and text."""
    adapter = adapter_of(value)
    parts = adapter.items(value).values() if isinstance(adapter, _DATA) else ()
    return [part for part in parts if type(part) not in _PLAIN]
