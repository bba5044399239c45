"""Values that leave the trace: results, writes, exceptions and the arguments of effects.

Each is a form, rebuilt at every call around that call's arrays, numbers and objects.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context.ownership import here
from autojit._state import arrival, constants, heap, hidden, host, kinds, runs, shadows, tables
from autojit._state.exprs import Expr, value_of
from autojit._state.families import kind_of
from autojit._state.forms import Form, Node, Outline
from autojit._state.host import Host
from autojit._state.numbers import Number
from autojit._state.standins import Column, Conflict, Later, Unread
from autojit._state.trace import UNBOUND, VOID, current, is_array, is_tracer


class Source(NamedTuple):
    """Where a leaf comes from at each call, and what the host then does to it."""

    value: Any  # a tracer, an expression or a constant
    convert: Callable[[Any], Any] | None = None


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


@dataclasses.dataclass
class _View:
    """The arguments of `np.ndarray` for a view of an array that the call made."""

    shape: Any
    dtype: Any
    buffer: Any
    offset: int
    strides: Any


class _ViewKind(kinds.Fields):
    def meta(self, node: Any) -> Any:
        return np.ndarray


kinds.FAMILIES[_View] = _ViewKind("shape", "dtype", "buffer", "offset", "strides")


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
        self.lent: Container[int] = ()  # the ids of those that are referred to all the same
        self._views: dict[int, tuple[Any, _View]] = {}

    def _settle(self, value: Any) -> Any:
        trace = current()
        if type(value) is Unread:
            value = value.load()
        value = postponed(heap.settled(value))
        value = self._view(_exact(value))
        if type(value) is jax.tree_util.PyTreeDef and hidden.holds_shadows(value):
            value = Later(jax.tree.structure, (value.unflatten([0] * value.num_leaves),), False)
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

    def _view(self, value: Any) -> Any:
        """Arrays that share memory in the trace are made to share it at each call."""
        base = value.base if type(value) is np.ndarray else None
        if type(base) is not np.ndarray or not (base.flags.writeable and base.flags.c_contiguous):
            return value
        offset = value.ctypes.data - base.ctypes.data
        view = _View(value.shape, value.dtype, base, offset, value.strides)
        return self._views.setdefault(id(value), (value, view))[1]

    def _copies(self, shadow: Any) -> bool:
        is_code = callable(shadow) and not isinstance(kind_of(shadow), kinds.Object)
        return not is_code and id(shadow) not in self.lent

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
        kept = current().lists.kept
        shared = frozenset(form for key, (_, form) in self._forms.items() if key in kept)
        return functools.partial(arrival.finish_root, form, shared, here() or current().home)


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
    if value is UNBOUND or value is VOID or is_array(value) or id(value) in current().constants:
        return True
    return constants.is_value(value) and not hidden.holds_traced(value)


def _detacher(value: Any) -> Callable[[Any], Any] | None:
    """What the host works out may be a view of a constant, which the caller must not change."""
    lent = current().lent
    if type(value) is not np.ndarray or not lent:
        return None
    return functools.partial(arrival.detached, {key: twin for key, (_, twin) in lent.items()})


def _source(leaf: Any) -> Source:
    trace = current()
    if id(leaf) in trace.records:
        return Source(trace.records[id(leaf)].path)
    if id(leaf) in trace.outside:
        return Source(trace.outside[id(leaf)])
    if type(leaf) is Number:
        rounded = leaf.digits is not None and functools.partial(arrival.as_rounded, leaf.digits)
        return Source(leaf.tracer, rounded or arrival.AS_NUMBER[leaf.kind])
    if type(leaf) is Column:
        return Source(leaf.data, functools.partial(arrival.Rows, leaf.python, leaf.depth))
    if type(leaf) is Host:
        return Source(host.argument(leaf), _detacher(leaf.expr.value))
    if type(leaf) is np.ndarray:
        original = trace.constants.get(id(leaf))
        if not original and leaf.dtype == object and not all(map(constants.is_constant, leaf.flat)):
            trace.refuse("cannot-leave", "A NumPy array of objects is kept after this call.")
        return Source(original) if original else Source(leaf.copy(), np.copy)
    path: Expr | None = trace.sources.get(id(leaf))
    return Source(path if path is not None and is_array(path.value) else leaf)
