"""Guard which of a call's objects are distinct.

A trace has one shadow for each object, so later calls must share their objects as it did.
"""

import collections

from autojit._objects import adapters, memory, shadows
from autojit._objects.shadows import Record
from autojit._trace import templates
from autojit._trace.context import current
from autojit._trace.exprs import Expr


def _has_dict(record: Record) -> bool:
    return isinstance(record.kind, adapters.Object) and record.kind.has_dict


def _distinct_namespaces(records: list[Record], written: set[Record]) -> list[Expr]:
    """A path to each dict. Two objects with one `__dict__` would miss each other's writes."""
    seen: dict[int, Record] = {}
    for record in records:
        contents = adapters.attributes(record.real) if _has_dict(record) else record.real
        other = seen.setdefault(id(contents), record)
        if other is not record and written & {record, other}:
            names = f"`{other.path.label}` and `{record.path.label}`"
            current().refuse("cannot-leave", f"{names} share their attributes, which are changed.")
    return [record.holder() if _has_dict(record) else record.path for record in seen.values()]


def _is_globals(record: Record) -> bool:
    return record.kind is adapters.DICT and record.shadow.get("__builtins__") is shadows.BUILTINS


def _guard_distinct(paths: list[Expr]) -> None:
    if len(paths) == 2:
        current().guard("{0} is not {1}", *paths)
    elif len(paths) > 2:
        current().guard(templates.distinct(len(paths)), *paths)


def _guard_unshadowed(hosted: Expr, records: list[Record]) -> None:
    """Guard that a container which stays on the host has no shadow, not even as attributes."""
    for record in (x for x in records if not x.private or _is_globals(x)):
        contents = adapters.attributes(record.real) if _has_dict(record) else record.real
        if contents is hosted.value:
            what = f"`{hosted.label}` has keys that depend on arrays, and holds attributes too."
            current().refuse("hidden-state", what)
        if type(contents) is type(hosted.value):
            _guard_distinct([hosted, record.holder() if _has_dict(record) else record.path])


def guard(records: list[Record], written: set[Record]) -> None:
    """Guard that distinct objects stay distinct, if a write or a library could tell.

    An object with a `__dict__` is told apart by that, since a dict may be `vars` of an object.
    """
    memory.guard_overlaps([record for record in records if record in written])
    for known in current().host.known.values():
        if known.python_type() in adapters.HOSTED:
            _guard_unshadowed(known.expr, records)
    groups = collections.defaultdict(list)
    for record in (record for record in records if not record.private):
        groups[dict if _has_dict(record) else type(record.real)].append(record)
    spaces, scopes = groups.pop(dict, []), [*filter(_is_globals, records)]
    if written.intersection(scopes) or not all(map(_has_dict, written.intersection(spaces))):
        spaces += scopes if not all(map(_has_dict, spaces)) else []
    elif written.isdisjoint(spaces):
        spaces = [*filter(_has_dict, spaces)]
    _guard_distinct(_distinct_namespaces(spaces, written))
    for group in groups.values():
        if isinstance(group[0].kind, adapters.Object) or written.intersection(group):
            _guard_distinct([record.path for record in group])
