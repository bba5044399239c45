"""Builtins that were added or replaced after autojit was imported, as by `gettext` or a mock."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import Any

from autojit._objects import namespaces
from autojit._trace.context import current
from autojit._trace.exprs import Expr

_USUAL = dict(vars(builtins))


def admit(scope: dict[str, Any], names: Iterable[str]) -> None:
    """Have code that names these find today's builtins in `scope`, the shadow of its globals."""
    trace, space = current(), vars(builtins)
    record = trace.objects.records[id(scope)]
    for name in sorted(name for name in names if name in space and name not in record.real):
        if name == "print" or name[:2] == "__" or not trace.reads.is_first(admit, id(scope), name):
            continue  # The host looks `print` up as it prints.
        if space[name] is _USUAL.get(name):
            if trace.reads.is_first(admit, name):
                trace.guard(
                    "{0} is {1}", Expr("{0}[{1}]", (space, name), space[name], name), space[name]
                )
            continue
        record.lacks(name)
        unread = namespaces.module_scope(space)[name]
        saved = (snapshot.saved[id(scope)].items for snapshot in trace.scope.snapshots)
        for items in (scope, record.initial, *saved):
            items.setdefault(name, unread)
