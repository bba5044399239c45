"""Values that leave the trace: results, writes, exceptions and the arguments of effects.

Each is a graphdef, rebuilt at every call around that call's arrays, numbers and objects.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import enum
import functools
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit._context.ownership import here
from autojit._objects import (
    adapters,
    constants,
    lengths,
    memory,
    padded,
    rebuild,
    referents,
    shadows,
    snapshots,
)
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.graphdefs import PICKED, Const, Flattener, Graphdef, Node, Origin, picked
from autojit._objects.lists import ListView
from autojit._trace import index_tables
from autojit._trace.arrays import is_array, is_ref, is_tracer
from autojit._trace.context import current, unshadowed
from autojit._trace.exprs import Expr, value_of
from autojit._trace.notes import SERIALS, VIEWS
from autojit._trace.sentinels import UNBOUND, VOID
from autojit._values import host, leaf_types, protocol, rooms, stacked, varying
from autojit._values.deferred import Conflict, Later, Unread
from autojit._values.foreign import Known, Unused
from autojit._values.host import Host
from autojit._values.ndarrays import BORROWED, Buffer, NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.stacked import Column


class Source(NamedTuple):
    """Where a leaf comes from at each call, and what the host then does to it."""

    value: Any  # a tracer, an expression or a constant
    convert: Callable[[Any], Any] | None = None


def postponed(value: Any) -> Any:
    """A host value of a loop's index, as something that the host works out from the index."""
    if not host.is_indexed(value):
        return value
    axes = index_tables.ordered_axes([value.expr])
    if any(axis.guessing for axis in axes):
        return value.expr.value
    row, fixed = index_tables.compiled([value.expr], [axis.index for axis in axes], frozenset(axes))
    indices = [Number(axis.tracer, int) for axis in axes]
    return Later(lambda *args: row(*args)[0], (*indices, *map(Host, fixed)))


@dataclasses.dataclass
class _Kept:
    """An array that is the caller's `old` one whenever the flags have `left` that alone."""

    old: object
    left: object
    otherwise: object


class _KeptAdapter(adapters.Fields):
    def create(self, meta: object, items: adapters.Items) -> Any:
        return items["old"] if items["left"] else items["otherwise"]


KEPT = adapters.ADAPTERS[_Kept] = _KeptAdapter("old", "left", "otherwise")


class _Merged(NamedTuple):
    """The program's own output for a `_Kept`."""

    array: jax.Array


def _inputs_behind(value: object, known: dict[int, Any]) -> dict[Expr, Any]:
    """The caller's arrays that flags may have passed on as `value`, each with the test of that."""
    trace = current()
    if (path := trace.reads.sources.get(id(value))) is not None:
        return {path: True} if is_array(path.value) else {}
    _, test, sides = trace.flow.merged.get(id(value), (None, None, ()))
    if id(value) not in known:
        found = known[id(value)] = dict[Expr, Any]()
        for holds, side in zip((True, False), sides if type(test) is Host else (), strict=False):
            for path, inner in {} if test.expr.axes else _inputs_behind(side, known).items():
                args = [found.get(path, False), test.expr, holds, inner]
                found[path] = index_tables.rebuilt("{0} or {1} is {2} and {3}", args)
    return known[id(value)]  # type: ignore[no-any-return]


class Export(Flattener):
    """A `Flattener` of the values that leave the trace, which refuses those that cannot."""

    def __init__(self) -> None:
        super().__init__(self._is_leaf, self._settle)
        self.by_value = False  # copy the caller's objects as they are now, and not refer to them
        self.lent: Container[int] = ()  # the ids of those that are referred to all the same
        self.identities: Callable[[Any], bool] | None = None  # which objects a copy may give way to
        self.keeps_inputs = (
            False  # whether the caller's arrays outlast the program, to be given back
        )
        self._behind: dict[int, Any] = {}
        self._kept: dict[int, object] = {}

    def _or_old(self, value: Any) -> Any:
        """A merged array as a `_Kept`, so that a side which leaves it alone keeps its identity."""
        trace = current()
        if not is_tracer(value) or id(value) not in trace.flow.merged:
            return value
        if not self.keeps_inputs:
            return value
        if id(value) not in self._kept:
            whole: object = _Merged(value)
            for path, left in _inputs_behind(value, self._behind).items():
                whole = _Kept(trace.reads.inputs[path], host.wrap(left), whole)
            self._kept[id(value)] = value if type(whole) is _Merged else whole
        return self._kept[id(value)]

    def _settle(self, value: Any) -> Any:
        trace = current()
        if type(value) is _Merged:
            return value.array
        if type(value) is Unread:
            value = value.load()
        value = postponed(snapshots.settled(value))
        value = self._or_old(value)
        if type(value) is jax.tree_util.PyTreeDef and referents.holds_shadows(value):
            value = Later(jax.tree.structure, (value.unflatten([0] * value.num_leaves),), False)
        if type(value) is Conflict:
            value.needs_value()
        if type(value) is Buffer and value.locked == padded.INPUT:
            trace.refuse("varying-size", "A view of a padded argument is kept after the call.")
        if type(value) is Buffer and VIEWS in trace.notes.needs and not self.by_value:
            value = value if value.viewing.remade is None else value.viewing.remade
        if is_ref(value) and self.by_value:
            trace.refuse("hidden-state", "The host is given a `jax.Ref`. Give it `ref[...]`.")
        if is_ref(value) and id(value) not in trace.objects.constants:
            what = "A `jax.Ref` made in this call is kept after it. Keep `ref[...]` instead."
            trace.refuse("cannot-leave", what)
        if self.by_value and id(value) in trace.objects.records and self._copies(value):
            shadows.open_slots(value)
        if type(value) is list and ListView(value).has_runs:
            value[:] = stacked.flat(value)
        opaque = adapter_of(value) is None and not self._is_leaf(value) and not _can_stay(value)
        if opaque:
            snapshots.have_host_make(value)
        if type(value) is weakref.ref and getattr(value, "__callback__", None):
            trace.refuse(
                "cannot-leave", "A weak reference with a callback is kept after this call."
            )
        if opaque or (not self.by_value and _is_of_local_class(value)):
            name = getattr(value, "stands_for", type(value)).__name__
            trace.refuse("cannot-leave", f"A {name} made in this call is kept after it.")
        return value

    def with_origin(self, node: Node, origin: Origin) -> Node:
        """The graphdef by which a merged copy leaves as its original, if anything could tell."""
        told = self.identities or (lambda _: False)
        options = {tag: each for tag, each in origin.options.items() if told(each)}
        if not (options or self.identities and SERIALS in current().notes.needs):
            return node
        whole = picked(node, map(self, origin.serial), {})
        whole.children += [(Const(tag), self(option)) for tag, option in options.items()]
        return whole

    def require_serials(self) -> None:
        """Start again if two of the objects that leave may be copies of one."""
        trace, counts = current(), collections.Counter(map(type, self.nodes))
        in_runs = (counts[cls] + bool(counts[stacked.Run]) > 1 for cls in trace.objects.doubled)
        if any(in_runs) or trace.objects.families.may_repeat(self.nodes):
            trace.learn(trace.notes.needs, SERIALS)

    def require_views(self) -> None:
        """Start again, or else refuse, if a copy leaves for a view of memory that others have."""
        trace, buffers = current(), {node for node in self.nodes if type(node) is Buffer}
        whole = {buffer for buffer in buffers if not buffer.viewing.sources}
        views = ((x.viewing.sources, x.aliases) for x in buffers - whole)
        is_shared = any(any(map(shadows.record_of, of)) or aliases & whole for of, aliases in views)
        borrowed = (buffer.value for buffer in buffers if buffer.locked == BORROWED)
        if not (is_shared or any(type(value) in (Staged, Column) for value in borrowed)):
            return
        if not trace.is_eager():  # A transformation's arrays cannot be written.
            return
        trace.learn(trace.notes.needs, VIEWS)
        what = "The call keeps a view, as `z.real` or `a[::2]` is, that a loop or an array chose."
        trace.refuse("numpy-in-place", f"{what} Keep a `.copy()` of it.")

    def _copies(self, shadow: object) -> bool:
        if type(shadow) in (Buffer, NDArray):
            buffer = shadow.buffer if type(shadow) is NDArray else shadow
            return snapshots.is_written(current().objects.records[id(buffer)])
        is_code = callable(shadow) and not isinstance(adapter_of(shadow), adapters.Object)
        is_globals = type(shadow) is dict and "__builtins__" in shadow
        return not (is_code or is_globals or id(shadow) in self.lent)

    def _is_argument(self, array: Any) -> bool:
        """Whether an array of varying size is the caller's own. Refuses one that cannot leave."""
        trace = current()
        if id(array) in trace.reads.sources:
            return True
        is_traced = any(type(end) is Number for span in array.spans if span for end in span)
        if is_traced and not self.by_value and not rooms.results_are_concrete():
            trace.refuse(
                "host-result", "The call gives an array of a size that depends on an array."
            )
        return False

    def _is_leaf(self, value: object) -> bool:
        trace = current()
        if id(value) in trace.objects.records:
            return not (self.by_value and self._copies(value))
        if varying.is_varying(value):
            return self._is_argument(value)
        traced = protocol.exported.supports(value) or type(value) is np.ndarray or is_tracer(value)
        return traced or id(value) in trace.objects.opaque or constants.is_polynomial(type(value))

    @property
    def sources(self) -> list[Source]:
        """The source of each leaf found so far."""
        return [*map(self._source, self.leaves)]

    def _source(self, leaf: object) -> Source:
        if record := shadows.record_of(leaf):
            return Source(memory.memory_map(leaf) or record.path)
        if varying.is_varying(leaf):
            return Source(current().reads.sources[id(leaf)])
        return Source(leaf) if self.by_value and is_tracer(leaf) else protocol.exported(leaf)

    def close_gaps(self) -> None:
        """Have each NumPy array of varying size leave contiguous, unless it shares its memory."""
        padded_ones = [x for x in self.nodes if type(x) is varying.VaryingNDArray]
        views = [*(x for x in self.nodes if type(x) is NDArray), *(x.padded for x in padded_ones)]
        users = collections.Counter(id(x.buffer) for x in views) if padded_ones else {}
        for each in padded_ones:
            form, buffer = self._forms[id(each)][1], each.padded.buffer
            # The caller's memory is a leaf, and memory that the host may keep has another adapter.
            is_new = getattr(self(buffer), "kind", None) in (memory.BUFFER, PICKED)
            is_alone = users[id(buffer)] == 2 and is_new
            if (
                is_alone
                and lengths.is_dense(each)
                and type(form) is Node
                and form.kind is padded.ADAPTER
            ):
                form.kind = padded.COMPACTING

    def builder(self, form: Graphdef) -> Callable[[Sequence[Any], dict[Node, Any]], Any]:
        """The function that rebuilds a graphdef on the host, from one call's leaves and a memo."""
        kept = current().lists.kept
        shared = frozenset(form for key, (_, form) in self._forms.items() if key in kept)
        return functools.partial(rebuild.finish_root, form, shared, here() or current().home)


def real(value: object) -> Any:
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
    with unshadowed():
        return builder(leaves, {})


def _is_of_local_class(value: object) -> bool:
    """Whether the trace defined the class of `value`, whose methods could see its variables."""
    cls = type(value)
    local = current().objects.classes.get(cls) is False and not issubclass(cls, BaseException)
    return local and not jax.tree_util.is_tree_node(cls)


def _can_stay(value: object) -> bool:
    """Whether every call may hand out this very object."""
    if (
        value is UNBOUND
        or value is VOID
        or is_array(value)
        or id(value) in current().objects.constants
    ):
        return True
    if isinstance(value, str | int | float) and not isinstance(value, enum.Enum):
        if not all(map(constants.is_constant, getattr(value, "__dict__", {}).values())):
            return False
    return constants.is_value(value) and not referents.holds_traced(value)


@protocol.exported.of(Number)
def _source_of_number(number: Number) -> Source:
    return Source(number.tracer, rebuild.AS_NUMBER[number.kind])


@protocol.exported.of(Column)
def _source_of_column(column: Column) -> Source:
    data = column.data
    if type(data) is Expr and data.axes:  # Only the device knows which iteration this is.
        if column.python not in host.NUMBERS:
            current().decline(index_tables.innermost(data), "the host is given a list of the index")
        data = leaf_types.on_device(column)
    return Source(data, functools.partial(rebuild.Rows, column.python, column.depth))


@protocol.exported.of(Host)
def _source_of_host(value: Host) -> Source:
    array, given = value.expr.value, current().reads.arrays
    if type(array) is not np.ndarray or array.base is None or value.expr.label:
        return Source(host.argument(value))
    is_callers = any(np.may_share_memory(array, p.value) for p in given if host.is_numpy(p.value))
    return Source(host.argument(value), None if is_callers else np.copy)  # It may be a constant's.


@protocol.exported.of(Staged)
def _source_of_staged(value: Staged) -> Source:
    return Source(value.tracer, rebuild.as_numpy)


@protocol.exported.of(Known)
def _source_of_known(value: Known) -> Source:
    return Source(value.expr)


@protocol.exported.of(Unused)
def _source_of_unused(value: Unused) -> Source:
    value.kind.ask(on_device=False)


@protocol.exported.plain
def _source(leaf: object) -> Source:
    trace = current()
    if id(leaf) in trace.objects.opaque:
        return Source(trace.objects.opaque[id(leaf)])
    if constants.is_polynomial(type(leaf)):
        original = trace.objects.constants.get(id(leaf))
        return Source(original) if original else Source(leaf, copy.deepcopy)
    if type(leaf) is np.ndarray:
        original = trace.objects.constants.get(id(leaf))
        if not original and leaf.dtype == object and not all(map(constants.is_constant, leaf.flat)):
            trace.refuse("cannot-leave", "A NumPy array of objects is kept after this call.")
        return Source(original) if original else Source(host.frozen(leaf), np.copy)
    path: Expr | None = trace.reads.sources.get(id(leaf))
    return Source(path if path is not None and is_array(path.value) else leaf)
