"""What the host does, after a call has run, to finish the values that left the trace."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import Any

import jax
import numpy as np

from autojit._report.errors import Place, refusal
from autojit._state import host
from autojit._state.forms import Const, Form, Leaf, Node
from autojit._state.kinds import LIST
from autojit._state.standins import DATA, MAYBE, RUN, UNION, Later
from autojit._state.trace import UNBOUND, is_array, is_tracer


def as_number(kind: type, array: Any) -> Any:
    return array if is_tracer(array) else kind(np.asarray(array)[()])


def as_rounded(digits: int, array: Any) -> Any:
    return array if is_tracer(array) else round(as_number(float, array), digits)


def detached(constants: Container[int], array: Any) -> Any:
    return array.copy() if id(host.base_of(array)) in constants else array


AS_NUMBER: dict[type, Any] = {kind: functools.partial(as_number, kind) for kind in host.NUMBERS}


class Rows:
    """The data of a `Column`, once the call has run."""

    def __init__(self, python: type | None, depth: int, data: Any) -> None:
        self.python, self.depth, self.data = python, depth, data

    @functools.cached_property
    def _on_host(self) -> Any:
        """Rows are cut on the host, because JAX would compile a program to cut them."""
        data = self.data
        if isinstance(data, list) or is_tracer(data):
            return data
        if is_array(data) and jax.dtypes.issubdtype(data.dtype, jax.dtypes.prng_key):
            return data
        return np.asarray(data)

    def __getitem__(self, index: int) -> Any:
        row = self._on_host[index]
        if self.depth > 1:
            return Rows(self.python, self.depth - 1, row)
        if isinstance(self.data, list) or is_array(row):
            return row
        return self.python(row) if self.python else jax.device_put(row)


class _Several(list[Any]):
    """What a `Run` or a `Maybe` adds to its list."""


class _Row:
    """The leaves as one item of a run sees them."""

    def __init__(self, leaves: Any, index: int) -> None:
        self.leaves, self.index = leaves, index

    def __getitem__(self, at: int) -> Any:
        leaf = self.leaves[at]
        return leaf[self.index] if type(leaf) is Rows else leaf


def finish_root(
    form: Form, shared: Any, place: Place | None, leaves: Sequence[Any], memo: dict[Node, Any]
) -> Any:
    def known(value: Any, what: str) -> Any:
        if is_tracer(value):
            raise refusal("host-result", f"The call gives {what} that depends on an array.", place)
        return value

    def finish(form: Any, leaves: Any, own: dict[Node, Any]) -> Any:
        if type(form) is Leaf:
            return leaves[form.index]
        if type(form) is Const:
            return form.value
        kind, made = form.kind, memo if form in shared else own
        if form in made:
            return made[form]
        if kind in (UNION, RUN, MAYBE):
            parts = {key.value: part for key, part in form.children}
            return choose(form, parts, leaves, made)
        if kind.mutable:
            made[form] = kind.blank(form.meta)
        items = {
            finish(key, leaves, made): finish(part, leaves, made) for key, part in form.children
        }
        if kind is LIST and _Several in map(type, items.values()):
            items = dict(
                enumerate(x for v in items.values() for x in (v if type(v) is _Several else [v]))
            )
        if form.meta is Later:
            return items["fn"](*(known(arg, "text") for arg in items["args"]))
        if kind.mutable:
            kind.fill(made[form], {key: v for key, v in items.items() if v is not UNBOUND})
        elif form not in made:
            made[form] = kind.create(form.meta, items)
        return made[form]

    def choose(form: Node, parts: dict[Any, Form], leaves: Any, made: dict[Node, Any]) -> Any:
        if form.kind is UNION:
            name = f"`{form.meta}` " if form.meta and form.meta[0] != "@" else ""
            tag = known(finish(parts["tag"], leaves, made), f"{name}a kind of value")
            return finish(parts.get(int(tag), parts.get(DATA)), leaves, made)
        if form.kind is MAYBE:
            if not known(finish(parts["flag"], leaves, made), "a list of a length"):
                return _Several()
            entry = finish(parts["entry"], leaves, made)
            return entry if type(entry) is _Several else _Several([entry])
        mask = finish(parts["mask"], leaves, made)
        there: Sequence[int] = range(form.meta)
        if mask is not None:
            there = np.flatnonzero(known(mask.data, "a list of a length")).tolist()
        return _Several(finish(parts["item"], _Row(leaves, index), {}) for index in there)

    return finish(form, leaves, memo)
