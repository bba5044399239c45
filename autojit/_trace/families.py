"""Which of a trace's objects may be one object in Python, as copies of one another."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence


class Families:
    """Disjoint sets of mutable objects. A merged or stacked copy is in one with its originals."""

    def __init__(self) -> None:
        self._parents: dict[int, object] = {}  # by the id of each member but a family's head
        self._batches: dict[int, object] = {}  # by the id of each copy
        self._members: list[object] = []  # so that no id is used again

    def _head(self, member: object) -> object:
        path = []
        while id(member) in self._parents:
            path.append(member)
            member = self._parents[id(member)]
        self._parents.update(dict.fromkeys(map(id, path), member))
        return member

    def add(self, copy: object, originals: Sequence[object], batch: object = None) -> None:
        """Note a copy of one of these. Those of one `batch` stand for different objects."""
        self._batches[id(copy)] = copy if batch is None else batch
        self._members += [copy, *originals]
        for original in originals:
            if (head := self._head(original)) is not (own := self._head(copy)):
                self._parents[id(own)] = head

    def heads(self, nodes: Iterable[object]) -> set[int]:
        """A number for the family of each of these objects."""
        return {id(self._head(node)) for node in nodes}

    def of(self, node: object) -> list[object]:
        """An object, and the others in its family."""
        return [node, *(x for x in self._members if self._head(x) is self._head(node))]

    def may_repeat(self, nodes: Iterable[object]) -> bool:
        """Whether two of these objects may be one."""
        batches = collections.defaultdict[int, set[int]](set)
        for node in nodes:  # The originals are one batch.
            batches[id(self._head(node))].add(id(self._batches.get(id(node))))
        return any(len(each) > 1 for each in batches.values())
