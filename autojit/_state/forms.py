"""Values taken apart into a form and its leaves, so that they can be rebuilt around new leaves."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from autojit._state.families import kind_of
from autojit._state.kinds import Kind
from autojit._state.trace import active


@dataclasses.dataclass(eq=False, slots=True)
class Const:
    value: Any


@dataclasses.dataclass(eq=False, slots=True)
class Leaf:
    index: int


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    kind: Kind
    meta: Any
    children: list[tuple[Form, Form]]  # keys and values
    made: Callable[[Any], None] | None = None  # told of each mutable object that is built


Form = Const | Leaf | Node


def within(forms: Iterable[Form]) -> Iterator[Form]:
    """These forms and all their parts, once each."""
    pending, seen = list(forms), set()
    while pending:
        if (form := pending.pop()) not in seen:
            seen.add(form)
            yield form
            if type(form) is Node:
                pending += [part for pair in form.children for part in pair]


def build(form: Form, leaves: Sequence[Any], memo: dict[Node, Any]) -> Any:
    if type(form) is Leaf:
        return leaves[form.index]
    if type(form) is Const:
        return form.value
    assert type(form) is Node
    if form in memo:
        return memo[form]
    kind: Any = form.kind
    if kind.mutable:
        memo[form] = kind.blank(form.meta)
    items = {build(key, leaves, memo): build(value, leaves, memo) for key, value in form.children}
    if kind.mutable:
        kind.fill(memo[form], items)
    elif form not in memo:  # A cycle through a mutable child may have built it already.
        memo[form] = kind.create(form.meta, items)
    if form.made:
        form.made(memo[form])
    return memo[form]


class Outline:
    """Takes values apart, down to what `is_leaf` accepts. Sharing and cycles are kept."""

    def __init__(self, is_leaf: Callable[[Any], bool], settle: Callable[[Any], Any] | None = None):
        self.is_leaf, self.settle = is_leaf, settle
        self.leaves: list[Any] = []
        self.nodes: list[Any] = []
        self._forms: dict[int, tuple[Any, Form]] = {}

    def __call__(self, value: Any) -> Form:
        if self.settle:
            value = self.settle(value)
        if id(value) in self._forms:
            return self._forms[id(value)][1]
        if self.is_leaf(value):
            self.leaves.append(value)
            self._forms[id(value)] = value, Leaf(len(self.leaves) - 1)
            return self._forms[id(value)][1]
        kind = kind_of(value)
        if kind is None:
            return Const(value)
        node = Node(kind, kind.meta(value), [])
        self._forms[id(value)] = value, node
        self.nodes.append(value)
        if trace := active():
            trace.lists.look(value)
        node.children = [(self(key), self(child)) for key, child in kind.items(value).items()]
        return node


def outline(value: Any, is_leaf: Callable[[Any], bool]) -> tuple[Form, list[Any]]:
    walk = Outline(is_leaf)
    return walk(value), walk.leaves
