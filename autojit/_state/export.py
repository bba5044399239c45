"""Values that leave the trace: results, writes, exceptions and the arguments of effects.

Each is a form, rebuilt at every call around that call's arrays, numbers and objects.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autojit._report.errors import refusal
from autojit._state import constants, heap, host, kinds, runs, shadows, tables
from autojit._state.exprs import Expr, value_of
from autojit._state.forms import (
    DATA,
    MAYBE,
    RUN,
    UNION,
    Column,
    Conflict,
    Const,
    Form,
    Later,
    Leaf,
    Node,
    Outline,
    Unread,
)
from autojit._state.host import Host
from autojit._state.kinds import LIST, kind_of
from autojit._state.numbers import Number
from autojit._state.trace import UNBOUND, VOID, current, is_array, is_tracer


class Source(NamedTuple):
    """Where a leaf comes from at each call, and what the host then does to it."""

    value: Any  # a tracer, an expression or a constant
    convert: Callable[[Any], Any] | None = None


def as_number(kind: type, array: Any) -> Any:
    return array if is_tracer(array) else kind(np.asarray(array)[()])


def _as_rounded(digits: int, array: Any) -> Any:
    return array if is_tracer(array) else round(as_number(float, array), digits)


_AS_NUMBER: dict[type, Any] = {kind: functools.partial(as_number, kind) for kind in host.NUMBERS}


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


def postponed(value: Any) -> Any:
    """A host value of a loop's index, as something that the host works out from the index."""
    if not host.is_indexed(value):
        return value
    axes = tables.ordered_axes([value.expr])
    if any(axis.guessing for axis in axes):
        return value.expr.value
    row, fixed = tables.compiled([value.expr], [axis.index for axis in axes], frozenset(axes))
    indices = [Number(axis.tracer, int) for axis in axes]
    return Later(lambda *args: row(*args)[0], (*indices, *map(Host, fixed)))


@dataclasses.dataclass
class _Choice:
    """What a branch left, where the host has a side's value more exactly than the device."""

    test: Any
    yes: Any
    no: Any
    merged: Any


class _ChoiceKind(kinds.Fields):
    def create(self, meta: Any, items: Any) -> Any:
        exact = None if is_tracer(items["test"]) else items["yes" if items["test"] else "no"]
        return items["merged"] if exact is None else exact


kinds.FAMILIES[_Choice] = _ChoiceKind("test", "yes", "no", "merged")


def _exact(value: Any) -> Any:
    """An untouched 0.1 stays 0.1, and a float64 array stays one, whichever side ran."""
    trace = current()
    if id(value) not in trace.merged or trace.snapshots:
        return value
    _, test, sides = trace.merged[id(value)]
    known = [side if host.is_host(side) else None for side in sides]
    rounded = type(value) is Number and value.kind is float and any(x is not None for x in known)
    if not (rounded or any(host.is_numpy(host.sample(side)) for side in known)):
        return value
    yes, no = known
    return _Choice(
        test,
        yes,
        no,
        Number(value.tracer, value.kind) if type(value) is Number else jnp.copy(value),
    )


class Export(Outline):
    def __init__(self) -> None:
        super().__init__(self._is_leaf, self._settle)
        self.by_value = False  # copy the caller's objects as they are now, and not refer to them

    def _settle(self, value: Any) -> Any:
        trace = current()
        if type(value) is Unread:
            value = value.load()
        value = postponed(heap.settled(value))
        value = _exact(value)
        if type(value) is Conflict:
            trace.refuse(value.kind, value.what, value.place)
        if self.by_value and id(value) in trace.records and self._copies(value):
            shadows.open_slots(value)
        if type(value) is list and runs.has_runs(value):
            value[:] = runs.flat(value)
        opaque = kind_of(value) is None and not self._is_leaf(value) and not _can_stay(value)
        if opaque or (not self.by_value and _is_of_local_class(value)):
            name = getattr(value, "stands_for", type(value)).__name__
            trace.refuse("cannot-leave", f"A {name} made in this call is kept after it.")
        return value

    def _copies(self, shadow: Any) -> bool:
        return not callable(shadow) or hasattr(shadow, "__dataclass_fields__")

    def _is_leaf(self, value: Any) -> bool:
        trace = current()
        if id(value) in trace.records:
            return not (self.by_value and self._copies(value))
        traced = type(value) in (Host, Number, Column, np.ndarray) or is_tracer(value)
        return traced or id(value) in trace.outside

    @property
    def sources(self) -> list[Source]:
        return [Source(x) if self.by_value and is_tracer(x) else _source(x) for x in self.leaves]

    def builder(self, form: Form) -> Callable[[Sequence[Any], dict[Node, Any]], Any]:
        kept = current().kept
        shared = frozenset(form for key, (_, form) in self._forms.items() if key in kept)
        return functools.partial(_finish_root, form, shared)


def real(value: Any) -> Any:
    """`value` as it is outside the trace. The program is then only good for these very objects."""
    leaving = Export()
    builder, leaves = leaving.builder(leaving(value)), []
    for source, convert in leaving.sources:
        if is_tracer(source):
            current().refuse("cannot-leave", "A host callback closes over a traced value.")
        if type(source) is Expr and host.is_host(source.value):
            host.fix(source)
        elif type(source) is Expr:
            constants.guard_identity(source)
        leaves.append(convert(value_of(source)) if convert else value_of(source))
    return builder(leaves, {})


def _is_of_local_class(value: Any) -> bool:
    """Its methods could still see the variables of the trace that defined its class."""
    cls = type(value)
    local = current().classes.get(cls) is False and not issubclass(cls, BaseException)
    return local and not jax.tree_util.is_tree_node(cls)


def _can_stay(value: Any) -> bool:
    """Whether every call may hand out this very object."""
    return value is UNBOUND or value is VOID or is_array(value) or constants.is_value(value)


def _source(leaf: Any) -> Source:
    trace = current()
    if id(leaf) in trace.records:
        return Source(trace.records[id(leaf)].path)
    if id(leaf) in trace.outside:
        return Source(trace.outside[id(leaf)])
    if type(leaf) is Number:
        rounded = leaf.digits is not None and functools.partial(_as_rounded, leaf.digits)
        return Source(leaf.tracer, rounded or _AS_NUMBER[leaf.kind])
    if type(leaf) is Column:
        return Source(leaf.data, functools.partial(Rows, leaf.python, leaf.depth))
    if type(leaf) is Host:
        return Source(host.argument(leaf))
    if type(leaf) is np.ndarray:
        original = trace.constants.get(id(leaf))
        return Source(original) if original else Source(leaf.copy(), np.copy)
    path: Expr | None = trace.sources.get(id(leaf))
    return Source(path if path is not None and is_array(path.value) else leaf)


class _Several(list[Any]):
    """What a `Run` or a `Maybe` adds to its list."""


class _Row:
    """The leaves as one item of a run sees them."""

    def __init__(self, leaves: Any, index: int) -> None:
        self.leaves, self.index = leaves, index

    def __getitem__(self, at: int) -> Any:
        leaf = self.leaves[at]
        return leaf[self.index] if type(leaf) is Rows else leaf


def _known(value: Any, what: str) -> Any:
    if is_tracer(value):
        raise refusal("host-result", f"The call gives {what} that depends on an array.", None)
    return value


def _finish_root(form: Form, shared: Any, leaves: Sequence[Any], memo: dict[Node, Any]) -> Any:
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
            return items["fn"](*(_known(arg, "text") for arg in items["args"]))
        if kind.mutable:
            kind.fill(made[form], {key: v for key, v in items.items() if v is not UNBOUND})
        elif form not in made:
            made[form] = kind.create(form.meta, items)
        return made[form]

    def choose(form: Node, parts: dict[Any, Form], leaves: Any, made: dict[Node, Any]) -> Any:
        if form.kind is UNION:
            tag = _known(finish(parts["tag"], leaves, made), "a kind of value")
            return finish(parts.get(int(tag), parts.get(DATA)), leaves, made)
        if form.kind is MAYBE:
            if not _known(finish(parts["flag"], leaves, made), "a list of a length"):
                return _Several()
            entry = finish(parts["entry"], leaves, made)
            return entry if type(entry) is _Several else _Several([entry])
        mask = finish(parts["mask"], leaves, made)
        there: Sequence[int] = range(form.meta)
        if mask is not None:
            there = np.flatnonzero(_known(mask.data, "a list of a length")).tolist()
        return _Several(finish(parts["item"], _Row(leaves, index), {}) for index in there)

    return finish(form, leaves, memo)
