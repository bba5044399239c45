"""Merge the objects of one iteration among which a variable has come to choose.

A branch tells an older object from others by a tag of its own, so that a write reaches the right
one. Each trace of a loop's body makes new objects, and so new tags: a loop that carried those would
never settle.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator

from autojit._objects import adapters, graph, graphdefs, merge, snapshots
from autojit._objects.adapter_lookup import adapter_of
from autojit._trace.context import current
from autojit._trace.notes import BY_IDENTITY
from autojit._values import protocol
from autojit._values.ndarrays import Buffer
from autojit._values.unions import Union


def collapse(snapshot: snapshots.Snapshot) -> None:
    """Put copies in place of the options that the body has made, where nothing else holds them."""
    if BY_IDENTITY not in current().notes.needs:
        return
    changes = snapshot.changes()
    slots = [(key, slot, value) for key, now in changes.items() for slot, value in now.items()]
    if not (chosen := [each for each in slots if _has_own_tag(snapshot, each[2])]):
        return
    holders = collections.Counter(id(x) for *_, value in slots for x in _newer(snapshot, value))
    for key, slot, union in chosen:
        if all(holders[id(x)] == 1 and not _is_hidden(x) for x in _newer(snapshot, union)):
            node, adapter, _, _ = snapshot.saved[key]
            assert isinstance(adapter, adapters.Mutable)
            copies = _copied(snapshot, union)
            adapter.fill(node, adapter.items(node) | {slot: copies})


def _has_own_tag(snapshot: snapshots.Snapshot, value: object) -> bool:
    """Whether `value` chooses by identity an object that the pass has made."""
    tags, options = current().objects.tags, value.options if type(value) is Union else {}
    return any(
        _has_own_tag(snapshot, x) or (id(x) in tags and _is_new_object(snapshot, x))
        for x in options.values()
    )


def _is_new_object(snapshot: snapshots.Snapshot, value: object) -> bool:
    return merge.is_individual(value) and not snapshot.is_older(value)


def _newer(snapshot: snapshots.Snapshot, value: object) -> Iterator[object]:
    """The mutable objects that `value` leads to, and that the pass has made."""

    def parts(node: object) -> list[object]:
        adapter = None if snapshot.is_older(node) else adapter_of(node)
        return [*adapter.items(node).values()] if adapter else []

    return (x for x in graph.walk([value], parts) if _is_new_object(snapshot, x))


def _is_hidden(node: object) -> bool:
    """Whether a stacked list, or memory that is not followed, stands for this object too."""
    copy = current().objects.copies.get(id(node))
    return bool(copy and copy.has_hidden) or (type(node) is Buffer and len(node.aliases) > 1)


def _copied(snapshot: snapshots.Snapshot, value: object) -> object:
    """`value`, in which each option is a new object, and so merges with its like."""
    if type(value) is Union:
        return protocol.each_option(lambda option: _copied(snapshot, option), value)
    form, leaves = graphdefs.outline(value, snapshot.is_older)
    return graphdefs.build(form, leaves, {})
