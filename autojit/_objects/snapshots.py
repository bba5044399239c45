"""Find what a region changes by running it: save all that it can reach, compare, and restore."""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, MappingView, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from jax.extend import core

from autojit import _rewrite
from autojit._context import ownership
from autojit._context.signals import Refuse
from autojit._ir import costs, jaxprs
from autojit._ir.emit import exits
from autojit._objects import (
    adapter_lookup,
    adapters,
    constants,
    graph,
    linen,
    namespaces,
    padded,
    referents,
    shadows,
)
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import CELL, Adapter, Items
from autojit._objects.graphdefs import Flattener
from autojit._report.errors import Place
from autojit._trace import parts
from autojit._trace.arrays import is_array, is_ref, is_tracer
from autojit._trace.context import current
from autojit._trace.notes import BY_IDENTITY
from autojit._trace.sentinels import UNBOUND
from autojit._values import failures, host, leaf_types, protocol, rooms, stacked
from autojit._values.deferred import Unread
from autojit._values.foreign import Known
from autojit._values.host import Host
from autojit._values.ndarrays import Buffer, NDArray, Staged
from autojit._values.numbers import Facts, Number
from autojit._values.stacked import Column
from autojit._values.varying import VaryingNDArray

_PLAIN = {type(None), bool, int, float, complex, str, Unread, Host, Number, Staged, Known}


def settled(value: Any) -> Any:
    """What a stand-in has turned out to be, without reading anything new."""
    if type(value) is Unread and value.loaded is not UNBOUND:
        value = value.loaded
    if type(value) in (Host, Known) and value.expr.pinned:
        return value.expr.value
    return value


def same(left: Any, right: Any) -> bool:
    """Whether two values are known to be the same, without reading or pinning anything."""
    left, right = settled(left), settled(right)
    if left is right:
        return True
    if type(left) is Host and type(right) is Host:
        return bool(left.expr is right.expr)
    if is_array(left) or is_array(right):
        return _is_converted(left, right) or _is_converted(right, left)
    if type(left) is not type(right):
        is_pinned = {type(left), type(right)} == {NDArray, np.ndarray}
        return is_pinned and (_is_converted(left, right) or _is_converted(right, left))
    if issubclass(type(left), tuple | str | int | float) and type(left).__dictoffset__:
        if not same_items(adapters.attributes(left), adapters.attributes(right)):
            return False
    if issubclass(type(left), tuple):
        return tuple.__len__(left) == tuple.__len__(right) and all(map(same, left, right))
    simple = type(left) in (int, float, complex, str, range) or issubclass(type(left), np.generic)
    by_value = adapter_lookup.adapter_of(left) is None and constants.compares_by_value(type(left))
    return (
        simple or (by_value and type(left) not in _PLAIN and constants.is_value(left))
    ) and host.same_value(left, right)


def _is_converted(value: Any, array: object) -> bool:
    """Whether `array` is what a library was given for the caller's NumPy array `value`."""
    if type(value) is NDArray:
        _, held, view = current().numpy.given.get(id(array), (None, None, None))
        return value.is_owner and held is value.buffer.value and view == value.view
    is_data = type(value) is Host and type(value.expr.value) is np.ndarray
    return is_data and current().reads.converted.get(value.expr) is array


def same_items(left: Items, right: Items) -> bool:
    """Whether two sets of slots have the same keys, in order, and the same values."""
    return graph.is_unchanged(left, right, same)


def has_changed(node: object, before: Items, now: Items) -> bool:
    """Whether the slots of `node` differ in a way that counts as a write."""
    if same_items(before, now):
        return False
    record, old, new = shadows.record_of(node), settled(before.get(0)), now.get(0)
    # A library that turns its own 10 into 10.0 at each call has changed nothing.
    return not (record and record.foreign and {type(old), type(new)} == {int, float} and old == new)


def callers_record(node: object) -> shadows.Record | None:
    """The record of the caller's object that `node` stands for, if it stands for one."""
    return shadows.record_of(node.buffer if type(node) is NDArray and node.is_owner else node)


def is_callers(node: object) -> bool:
    """Whether `node` stands for one of the caller's objects."""
    return callers_record(node) is not None


def is_written(record: shadows.Record) -> bool:
    """Whether the call has changed the shadow of a caller's object."""
    if not record.kind.mutable:
        return False
    now = contents(record.shadow, record.kind)
    return bool(record.added or record.unseen or not same_items(record.initial, now))


def contents(node: object, adapter: Adapter, items: Items | None = None) -> Items:
    """The slots of a node, with the runs that were taken apart since shown as their items."""
    items = adapter.items(node) if items is None else items
    return (
        dict(enumerate(stacked.flat(items.values())))
        if id(node) in current().lists.with_runs
        else items
    )


class Saved(NamedTuple):
    """One object of a snapshot, with its adapter and the slots that it had."""

    node: Any
    kind: Adapter | None
    label: str
    items: Items


class Snapshot:
    """Every object that existed when a region began, and that it could reach."""

    def __init__(
        self,
        roots: Iterable[Any],
        loop: object = None,
        axis: Any = None,
        names: dict[int, str] | None = None,
    ) -> None:
        """`names` has those of the roots that are variables, by their ids."""
        trace = current()
        self.loop = loop  # the loop that would give way, if the region is only an optimisation
        self.axis = axis  # the loop whose body it is
        self.index: Any = None  # the tracer that counts the iterations, in a pass of a loop's body
        self.saved: dict[int, Saved] = {}
        # If the region may advance iterators, which are then never used again: those, by id.
        self.advanced: dict[int, object] | None = None
        own = trace.scope.loop and trace.scope.loop.body, trace.faults.first, trace.faults.payloads
        for payload in trace.faults.payloads.values():  # Nothing changes what a raise has saved.
            self.keep(payload, None, "", {})
        self.roots = [*roots]
        self.add([(root, (names or {}).get(id(root), "")) for root in (*self.roots, *own)])
        for record in list(trace.objects.records.values()):
            self.add([(record.shadow, record.path.label), (record.added, record.path.label)])
        for cls in (cls for cls, hooked in trace.objects.classes.items() if not hooked):
            self.keep(cls, None, cls.__name__, {})  # The traced code has defined it.
            self.add([(value, cls.__name__) for value in vars(cls).values()])

    def keep(self, node: object, adapter: Adapter | None, label: str, items: Items) -> None:
        """Save one object with the given slots, and nothing that it leads to."""
        self.saved[id(node)] = Saved(node, adapter, label, items)

    def add(self, roots: list[tuple[Any, str]]) -> None:
        """Save these objects, each of which has a label, and all that they lead to."""
        labels = {id(node): label for node, label in reversed(roots)}
        for _ in graph.walk((node for node, _ in roots), lambda node: self._save(node, labels)):
            pass

    def _save(self, node: object, labels: dict[int, str]) -> list[Any]:
        """Save one object. Returns those in it that are still to be saved, and labels them."""
        if id(node) in self.saved:
            return []
        adapter, label = adapter_of(node), labels.get(id(node), "")
        if adapter is None:
            if type(node) is np.ndarray or not (is_array(node) or constants.is_value(node)):
                self.keep(node, None, label, {})
            return [node.base] if type(node) is np.ndarray else _wrapped_by(node)
        record, items = shadows.record_of(node), adapter.items(node)
        label = record.path.label if record else label
        self.keep(node, adapter, label, items)
        if isinstance(adapter, adapters.Object) and not record:
            adapter.admit(node, node)
        found = [key for key in items if type(key) not in _PLAIN]
        for key, child in items.items():
            if type(child) in _PLAIN or id(child) in self.saved or is_array(child):
                continue
            if type(key) is str and key in namespaces.FIXED:  # They lead to the import system.
                self.keep(child, None, key, {})
            else:
                labels.setdefault(id(child), adapter.label(label, key))
                found.append(child)
        return found

    def __contains__(self, node: object) -> bool:
        return id(node) in self.saved

    def is_older(self, node: object) -> bool:
        """Whether `node` existed before the region. The caller's did, whenever it is first read."""
        return node in self or is_callers(node)

    def mutables(self) -> Iterator[object]:
        """The mutable objects that the roots lead to now. A variable does not count as one."""
        for node, adapter, _, _ in Snapshot(self.roots).saved.values():
            is_numpy = type(node) in (NDArray, VaryingNDArray)
            if is_numpy or adapter and adapter.mutable and adapter is not CELL:
                yield node

    def before(self, node: object) -> Items:
        """The slots that `node` had when it was saved."""
        saved = self.saved[id(node)]
        assert saved.kind
        return contents(node, saved.kind, saved.items)

    def changes(self) -> dict[int, Items]:
        """What the changed nodes hold now."""
        found = {}
        for key, (node, adapter, _, _) in list(self.saved.items()):
            if isinstance(adapter, adapters.Mutable):
                if has_changed(node, self.before(node), now := contents(node, adapter)):
                    found[key] = now
        return found

    def has_changes(self) -> bool:
        """Whether anything has changed, other than the record of what may have been raised."""
        faults = current().faults
        return bool(self.changes().keys() - {id(faults.first), id(faults.payloads)})

    def rewind(self) -> dict[int, Items]:
        """Undo every change, and return what the changed nodes held."""
        changes = self.changes()
        for node, adapter, _, _ in map(self.saved.__getitem__, changes):
            assert isinstance(adapter, adapters.Mutable)
            adapter.fill(node, self.before(node))
        return changes


def _wrapped_by(node: object) -> list[object]:
    """The rewritten functions in a wrapper that the call has made, as with `jax.jit`."""
    if not callable(node) or isinstance(node, type) or id(node) in current().objects.constants:
        return []
    parts = () if protocol.is_stand_in(node) else getattr(node, "__dict__", {}).values()
    return [x for x in parts if adapter_of(x) is adapters.FUNCTION and referents.is_of_trace(x)]


def in_reach() -> Snapshot:
    """All that the variables of the user's running functions lead to."""
    every = (pair for frame in ownership.user_frames() for pair in frame.f_locals.items())
    variables = [(name, value) for name, value in every if not name.startswith(_rewrite.OPERAND)]
    names = {id(value): name for name, value in variables if name.isidentifier()}
    return Snapshot((value for _, value in variables), names=names)


class InUse(Snapshot):
    """All that running code may yet use: `in_reach`, waiting operands, and what iterators hold."""

    def __init__(self) -> None:
        super().__init__(x for frame in ownership.traced_frames() for x in frame.f_locals.values())

    def _save(self, node: object, labels: dict[int, str]) -> list[Any]:
        found, cls = super()._save(node, labels), type(node)
        if adapter_of(node) or protocol.is_stand_in(node):
            return found
        is_ours = ownership.package(cls.__module__) == "autojit"
        wraps = is_ours and (callable(node) or hasattr(cls, "__iter__"))
        wraps = wraps or issubclass(cls, Iterator | MappingView)
        return [*found, *gc.get_referents(node)] if wraps else found


class Side:
    """One trace of a region, undone: its jaxpr, and the state that it ended in.

    With no `run`, it is the state as it stands.
    """

    stacked, chooses = False, True

    def __init__(
        self, snapshot: Snapshot, run: Callable[..., Any] | None = None, avals: Sequence[Any] = ()
    ) -> None:
        self.snapshot, self.changes = snapshot, dict[int, Items]()
        self.result: Any = None
        self.outputs: dict[int, tuple[int, Any]] = {}  # the position of each tracer, by its id
        self.jaxpr: Any = None
        self.raised = False  # it ends in an exception, so that only its faults matter
        self.facts: Facts = frozenset()  # what follows from being on this side
        self.skipped: set[int] = set()  # nodes whose contents here nothing will read
        if run:
            traced = jaxprs.trace(lambda *args: self._traced(run, args), avals)
            self.jaxpr = exits.guarded(padded.jaxpr(traced))
            made = jaxprs.own_outputs(self.jaxpr, [tracer for _, tracer in self.outputs.values()])
            self.outputs = {key: at for key, at in self.outputs.items() if made[at[0]]}

    def _traced(self, run: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
        trace = current()
        if len(trace.scope.snapshots) >= costs.REGION_DEPTH:
            what = f"Traced branches and loops are nested {costs.REGION_DEPTH} deep here."
            trace.refuse("traced-recursion", what)
        trace.flow.regions += 1
        snapshots = *trace.scope.snapshots, self.snapshot
        stamps = *trace.scope.stamps, core.get_opaque_trace_state()
        settings, modules, layers = parts.settings(), len(sys.modules), linen.State()
        try:
            with trace.inside(snapshots=snapshots, stamps=stamps, symbols=parts.Symbols()):
                self.result = run(*args)
                trace.check()
        finally:
            self.changes = self.snapshot.rewind()
            layers.settle()  # Even a side that is given up has moved them.
        if settings != parts.settings() and modules == len(sys.modules):  # An import may set some.
            if self.snapshot.loop:
                trace.decline(self.snapshot.loop, "its body changes a library's settings")
            what = "A setting of JAX, NumPy or `warnings` is changed under this test."
            trace.refuse("conditional-host-state", what)
        walk = Flattener(
            lambda v: type(v) in (Number, Staged, Column) or is_tracer(v) or v in self.snapshot
        )
        for value in (self.result, *(v for items in self.changes.values() for v in items.values())):
            walk(value)
        for leaf in walk.leaves:
            if is_tracer(leaf) and is_ref(leaf):  # JAX lets none out of a trace.
                if self.snapshot.axis is not None:
                    trace.decline(self.snapshot.loop, "its body assigns a `jax.Ref`")
                what = "A `jax.Ref` is assigned in this branch or loop, and is used after it."
                trace.refuse("sides-differ", f"{what} Make one before, and write to `ref[...]`.")
            if is_tracer(tracer := array_of(leaf)):
                self.outputs.setdefault(id(tracer), (len(self.outputs), tracer))
        return [tracer for _, tracer in self.outputs.values()]

    def items(self, node: object, adapter: Adapter) -> Items:
        """The slots that `node` had at the end of this side."""
        return contents(node, adapter, self.changes.get(id(node)))

    def reaches(self, node: object) -> bool:
        """Whether anything after this side can read what it left in `node`."""
        faulty = node is current().faults.first or node is current().faults.payloads
        return id(node) not in self.skipped and (faulty or not self.raised)

    def keeps(self, value: object) -> bool:
        """Whether `value` means the same outside the region as it did at its end."""
        if self.jaxpr is None or self.predates(value):
            return True
        if type(value) is Host or (type(value) is Column and not is_array(value.data)):
            expr = value.expr if type(value) is Host else value.data
            return self.snapshot.axis not in getattr(expr, "axes", ())
        return adapter_of(value) is None and id(array_of(value)) not in self.outputs

    def predates(self, node: object) -> bool:
        """Whether `node` is older than the region."""
        return self.snapshot.is_older(node)

    def outlasts(self, node: object) -> bool:
        """Whether `node` is still itself after this side, and is not replaced by a merged copy."""
        return self.jaxpr is None or self.predates(node)

    def fetch(self, value: object, outputs: Sequence[Any]) -> Any:
        """The array for one of this side's leaves, given what its jaxpr has evaluated to."""
        tracer = array_of(value)
        if id(tracer) in self.outputs:
            return outputs[self.outputs[id(tracer)][0]]
        return leaf_types.on_device(value) if type(value) is Column else protocol.exactly(tracer)


def array_of(leaf: Any) -> Any:
    """What holds a leaf on the device, if it is there."""
    if type(leaf) in (Number, Staged):
        return leaf.tracer
    return leaf.data if type(leaf) is Column else leaf


def held(cell: types.CellType) -> Any:
    """The value in a cell, or UNBOUND."""
    return CELL.items(cell).get(0, UNBOUND)


def hold(cell: Any, value: object) -> None:
    """Put `value` in a cell, or empty the cell if it is UNBOUND."""
    CELL.fill(cell, {} if value is UNBOUND else {0: value})


class Copy(NamedTuple):
    """A merged copy, or an original of one. On some paths it and a twin should be one object."""

    node: Any
    site: object  # the rolled loop or the host call that is the cause, if one is
    twins: Sequence[Any] = ()  # those that are in sight
    has_hidden: bool = False  # whether it has others, as in a stacked list


def _parts(node: object) -> Iterable[object]:
    adapter = adapter_of(node)
    return () if adapter is None or adapter is adapters.FUNCTION else adapter.items(node).values()


def lose_sight_of(value: object) -> None:
    """Note that code which is not rewritten may keep the merged copies in `value`, unseen."""
    if copies := current().objects.copies:
        for node in graph.walk([value], _parts):
            for key in map(id, copies[id(node)].twins) if id(node) in copies else ():
                copies[key] = copies[key]._replace(has_hidden=True)


def will_change(node: object, does: str = "changes") -> None:
    """Start again, or refuse, before a change to a merged copy or to its original.

    The change would miss the other of the two.
    """
    trace = current()
    copy = trace.objects.copies.get(id(node))
    if copy is None:
        return
    if not copy.has_hidden:
        reachable = InUse()
        twins = [twin for twin in copy.twins if twin in reachable]
        if not twins or _rule_out_originals(copy, twins):
            return
    reason = "it changes an object that is a different one in each iteration"
    for loop in trace.scope.axes:
        if loop.site == copy.site:
            trace.decline(loop, reason)
    trace.unroll(copy.site, reason)
    trace.learn(trace.notes.needs, BY_IDENTITY)
    name = "NumPy array" if type(node) is Buffer else type(node).__name__
    refuse_on_device(node, "ambiguous-object", f"This line {does} a {name} that an array chose.")


def _rule_out_originals(copy: Copy, twins: Sequence[object]) -> bool:
    """Compile for the calls in which a finished loop has replaced these objects, if that may be.

    A call in which it has left one in place, as by skipping every step, is traced again.
    """
    trace, site = current(), (copy.site, ownership.site())
    origin = trace.objects.origins.get(id(copy.node))
    if not (origin and copy.site and type(origin.serial[0]) is Number) or trace.scope.snapshots:
        return False
    tags = [tag for tag, option in origin.options.items() if any(option is x for x in twins)]
    serial = origin.serial[0]
    may_be_new = not serial.bounds or serial.bounds[0] <= 0
    if len(tags) < len(twins) or not (may_be_new and rooms.may_rule_out(site)):
        return False
    is_original = (serial.tracer == np.array(tags)).any()
    rooms.retrace_if(is_original, site, "A loop has left an object in place.")
    return True


def have_host_make(value: object) -> None:
    """Start again if `value` is an iterator or a generator that the host could make instead."""
    trace = current()
    if made := trace.objects.iterators.get(id(value)):
        trace.learn(trace.notes.for_host, made[1])
    elif type(value) is types.GeneratorType and value.gi_code.co_name.isidentifier():
        trace.learn(trace.notes.for_host, value.gi_code)


def source_of(container: object) -> Hashable:
    """The path or the site from which the host could have a container instead, or None."""
    trace, record = current(), shadows.record_of(container)
    if type(container) not in adapters.HOSTED or (record and record.private):
        return None
    return record.path.key if record else trace.objects.made_at.get(id(container))


def refuse_on_device(
    container: object, kind: str, what: str, place: Place | None = None
) -> NoReturn:
    """Refuse a use of a container, which the host could have instead, with all its originals."""
    trace = current()
    try:
        trace.refuse(kind, what, place)
    except Refuse as signal:
        signal.hostable |= {*map(source_of, trace.objects.families.of(container))}
        raise


def will_change_opaque(thing: Any, is_store: bool = False) -> None:
    """Decline or refuse a change to an object with no adapter, if it might have to be undone.

    A region can be traced only if all that it does can be undone.
    """
    trace = current()
    things = [thing]
    while type(things[-1]) in (np.ndarray, np.flatiter, memoryview):
        things.append(things[-1].obj if type(things[-1]) is memoryview else things[-1].base)
    for scope in {each.scope for _, each in trace.faults.outstanding()} - {None, trace.faults.call}:
        if any(each is not None and each in scope.baseline.snapshot for each in things):
            what = f"This line changes a {type(thing).__name__} after a raise that is handled."
            trace.refuse("caught-exception", what)
    # No snapshot saves what passes for a value, as `np.poly1d` does, so it may be older than any.
    is_unsaved = (is_store or hasattr(type(thing), "__setitem__")) and constants.is_value(thing)
    is_iterator = hasattr(type(thing), "__next__") and not hasattr(type(thing), "write")
    for snapshot in reversed(trace.scope.snapshots):
        if snapshot.advanced is not None and is_iterator:
            snapshot.advanced |= {id(thing): thing} if thing in snapshot else {}
        elif (
            is_unsaved
            or id(thing) in trace.objects.opaque
            or any(t is not None and t in snapshot for t in things)
        ):
            saved = snapshot.saved.get(id(thing))
            name = f"`{saved.label}`" if saved and saved.label else f"a {type(thing).__name__}"
            if snapshot.loop:
                trace.decline(snapshot.loop, f"its body uses {name}, which only Python can update")
            if not trace.flow.shared:  # A test that the host can decide is pinned first.
                have_host_make(thing)
            trace.refuse("conditional-host-state", f"This line changes {name} on the host.")


def unbind(variables: Any) -> None:
    """Empty the cells that the function `variables` closes over, if there is one."""
    trace, unclosed = current(), failures.unclosed()
    for cell in (variables and variables.__closure__) or ():
        adapters.CELL.fill(cell, {})
    if unclosed and unclosed != failures.unclosed():  # Python keeps a variable that is not read.
        trace.unroll(trace.scope.loop and trace.scope.loop.site, "it leaves a generator unfinished")
        refuse_unfinished()


def refuse_unfinished() -> NoReturn:
    """Refuse a generator whose `finally` block would not run when Python runs it."""
    what = "A generator is left unfinished inside a `try` or a `with`. Call its `close` method."
    current().refuse("late-finalizer", what)
