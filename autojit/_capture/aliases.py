"""A trace has one shadow for each object, so later calls must share their objects as it did."""

import collections

from autojit._state import kinds, templates
from autojit._state.exprs import Expr
from autojit._state.shadows import Record
from autojit._state.trace import current


def _has_dict(record: Record) -> bool:
    return isinstance(record.kind, kinds.Object) and record.kind.has_dict


def _refuse_shared_attributes(records: list[Record], written: set[Record]) -> None:
    """Two objects with one `__dict__` have a shadow each, and would miss each other's writes."""
    seen: dict[int, Record] = {}
    for record in records:
        contents = kinds.attributes(record.real) if _has_dict(record) else record.real
        other = seen.setdefault(id(contents), record)
        if other is not record and written & {record, other}:
            names = f"`{other.path.label}` and `{record.path.label}`"
            current().refuse("cannot-leave", f"{names} share their attributes, which are changed.")


def _guard_distinct(paths: list[Expr]) -> None:
    if len(paths) == 2:
        current().guard("{0} is not {1}", *paths)
    elif len(paths) > 2:
        current().guard(templates.distinct(len(paths)), *paths)


def guard(records: list[Record], written: set[Record]) -> None:
    """Objects that were different must stay so, if a write or a library could tell."""
    _refuse_shared_attributes(records, written)
    records = [record for record in records if not record.private]
    classes = {type(record.real) for record in written if not record.private}
    groups = collections.defaultdict(list)
    for record in records:
        if type(record.real) in classes or isinstance(record.kind, kinds.Object):
            groups[type(record.real)].append(record.path)
    for paths in groups.values():
        _guard_distinct(paths)
    # An argument may be `vars` of another. Deeper dicts are too many to be worth their guards.
    for given in (r for r in records if type(r.real) is dict and not r.path.args):
        for other in filter(_has_dict, records):
            if written & {given, other} and not other.path.args:
                _guard_distinct([given.path, other.holder()])
