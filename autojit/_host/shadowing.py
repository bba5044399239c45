"""Make the shadow of one of the caller's values, with the guards that keep it right."""

from __future__ import annotations

import collections
import math
import sys
import types
import weakref
from typing import Any

import jax
import numpy as np

from autojit import _private, _rewrite
from autojit._context import markers, ownership, tapes
from autojit._context.signals import Decline
from autojit._host import (
    callables,
    class_hooks,
    convert,
    custom_derivatives,
    following,
    padded_inputs,
    policy,
    watching,
)
from autojit._host.calls import before
from autojit._objects import (
    adapters,
    changed_builtins,
    constants,
    memory,
    namespaces,
    referents,
    shadows,
    subclassed,
)
from autojit._objects.adapter_lookup import adapter_of
from autojit._objects.adapters import ATTRIBUTES, CELL, DICT, FUNCTION, Adapter, Items
from autojit._objects.constants import CACHING, NO_SLOTS
from autojit._objects.shadows import BUILTINS, Record
from autojit._private import flax
from autojit._rewrite import mentions
from autojit._trace import templates
from autojit._trace.arrays import is_array
from autojit._trace.context import active, current
from autojit._trace.exprs import Expr
from autojit._trace.notes import FIXED_TEXT, KNOWN_RESULTS
from autojit._trace.sentinels import Marker
from autojit._values import host, ndarrays, protocol
from autojit._values.deferred import Unread
from autojit._values.foreign import BoundMethod, Known
from autojit._values.host import Host


@protocol.shadow.plain
def _shadow(path: Expr, wish: str | None = None) -> Any:
    trace, value = current(), path.value
    if type(value) in (int, float, complex) or (type(value) is bool and wish == markers.TRACED):
        return _number(path, wish)
    if isinstance(value, jax.Ref):  # JAX itself writes through one that a program closes over.
        constants.guard_identity(path)
        trace.objects.constants[id(value)] = path
        trace.faults.all_exit = True  # No write to it can be undone, so no other may be.
        return value
    if type(value) is np.memmap:
        trace.guard("type({0}) is {1}", path, np.memmap)
        key, path = path.key, Expr("{1}({0})", (path, np.asarray), np.asarray(value), path.label)
        path.key, value = key, path.value
    if type(value) is np.ndarray and value.dtype == object and any(map(adapter_of, value.flat)):
        return _array_of_objects(path)
    if (
        is_array(value)
        or host.is_numpy(value)
        or type(value) is jax.ShapeDtypeStruct
        and trace.reads.abstract
    ):
        return _array(path, wish)
    if type(value) is str and (path.fresh or wish is None and _is_changing_text(path)):
        host.guard_signature(path)
        return Host(path)
    if (stand_in := _foreign(path)) is not None:
        return stand_in
    adapter = None if is_singleton(value) else adapter_of(value)
    if adapter is None:
        if wish == markers.TRACED and value is not None:
            trace.refuse(
                "bad-annotation", f"`{path.label}` is `Traced`, but is a {type(value).__name__}."
            )
        return constant(path)
    if id(value) in trace.objects.shadows and (adapter.mutable or type(value) is not tuple):
        twin = trace.objects.shadows[id(value)]
        trace.guard(templates.SAME, path, trace.objects.records[id(twin)].path)
        return twin
    return copy(Record(path, adapter, private=path.key.endswith(f"/.{flax.NNX_STATE}")), wish)


def _foreign(path: Expr) -> Known | BoundMethod | None:
    """The stand-in for an object that stays on the host or for a method of one, if it is either."""
    trace, value = current(), path.value
    owner = callables.owner_of(value)
    if owner is not None and not adapter_of(owner) and policy.stays_on_host(owner):
        name = getattr(value, "__name__", "")
        if getattr(owner, name, None) == value:
            trace.guard("type({0}) is {1} and {0}.__name__ == {2}", path, type(value), name)
            return BoundMethod(_foreign(Expr("{0}.__self__", (path,), owner, path.label)), name)
    is_manager = path.fresh and type(value).__module__ == "contextlib"  # around foreign code
    known: Known | None = trace.host.known.get(id(value))
    is_left = known is not None or path.key in trace.notes.for_host
    is_left |= tapes.current().has_used(value)  # An earlier run of this call has changed it.
    is_left &= type(value) in adapters.HOSTED
    if is_left and (twin := trace.objects.shadows.get(id(value))) is not None:
        trace.learn(trace.notes.for_host, trace.objects.records[id(twin)].path.key)
    if not (is_manager or is_left):
        if adapter_of(value) or not policy.stays_on_host(value, path.fresh):
            return None
    if known is not None and not path.fresh:
        trace.guard(templates.SAME, path, known.expr)
        return known
    trace.guard("type({0}) is {1}", path, type(value))
    if type(value) is types.GeneratorType:
        trace.guard("{0}.gi_code is {1}", path, value.gi_code)
    trace.reads.roles[path.label] = "on the host", f"a {type(value).__name__}"
    if is_left:
        trace.reads.steps.append(Expr("{0}.set_apart({1})", (before.tape(), path), None))
        before.tape().value.set_apart(value)
    known = Known(path)
    trace.host.known.setdefault(id(value), known)
    return known


def _is_data(path: Expr) -> bool:
    """Whether a host call gives the value, and a test on it is to be a branch of the program."""
    return path.fresh and KNOWN_RESULTS not in current().notes.needs


def _has_changed(path: Expr) -> bool:
    """Whether the number or the text at `path` has been seen with another value."""
    notes = current().notes
    if not host.same_value(notes.numbers.setdefault(path.key, path.value), path.value):
        notes.will_change(path.key)
    return notes.changes(path.key)


def _is_changing_text(path: Expr) -> bool:
    trace = current()
    if changes := FIXED_TEXT not in trace.notes.needs and _has_changed(path):
        trace.reads.roles[path.label] = "on the host", "it has changed"
        trace.reads.has_text = True
    return changes


def _number(path: Expr, wish: str | None) -> Any:
    trace = current()
    if path.fresh:
        path.data = _is_data(path)
        host.guard_signature(path)
        return Host(path)
    if type(path.value) is float and math.isnan(path.value):  # `is` and `in` tell NaNs apart.
        trace.notes.will_change(path.key)
    if not (_has_changed(path) or wish) or wish == markers.STATIC:
        trace.reads.roles[path.label] = (
            "static",
            "annotated Static" if wish else "it has not changed",
        )
        return host.fix(constants.by_equality(path))
    trace.reads.roles[path.label] = "input", "annotated Traced" if wish else "it has changed"
    path.data = path.declared = wish is not None
    host.guard_signature(path)
    return Host(path)


def _array(path: Expr, wish: str | None) -> Any:
    trace, value = current(), path.value
    if wish == markers.STATIC or path.key in trace.reads.by_value or trace.detached:
        trace.reads.roles[path.label] = (
            "static",
            "annotated Static" if wish else "its value is needed",
        )
        if host.is_numpy(value):
            trace.numpy.by_value += [Expr("{0}", (path,), value, path.label)] * bool(value.ndim)
            return host.fix(path)
        if not isinstance(value, jax.core.Tracer):
            constants.guard_identity(path)
            return value
    trace.reads.arrays += [] if path.fresh else [path]
    if (varying := padded_inputs.shadow(path)) is not None:
        return varying
    if host.is_numpy(value):
        trace.reads.roles[path.label] = "input", "a NumPy value"
        path.data = type(value) is np.ndarray or _is_data(path)
        if type(value) is np.ndarray and ndarrays.is_numeric(value):
            return memory.shadow(path)
        trace.numpy.by_value += [path] * bool(value.ndim)
        host.guard_signature(path)
        return Host(path)
    trace.reads.roles[path.label] = "traced", "an array"
    aval = jax.typeof(value)
    trace.guard(templates.IS_ARRAY, path, getattr(value, "aval", aval), _private.ARRAY, jax.Array)
    return trace.input(path, aval)


def _array_of_objects(path: Expr) -> Any:
    trace, value = current(), path.value
    host.guard_signature(path)
    twin = np.empty(value.shape, object)
    for index, item in np.ndenumerate(value):
        label = f"{path.label}{list(index)}"
        twin[index] = host.pin(protocol.shadow(Expr(templates.ITEM, (path, index), item, label)))
    twin.flags.writeable = False
    trace.objects.constants[id(twin)], trace.lists.kept[id(twin)] = path, twin
    return twin


def copy(record: Record, wish: str | None = None) -> Any:
    """Make and register the shadow for a record, and guard its type and layout."""
    trace, path, adapter, real = current(), record.path, record.kind, record.real
    if not (record.private or adapter is CELL or flax.nnx_flags(real)):
        trace.guard("type({0}) is {1}", path, type(real))
    for template, args in adapter.layout(real):
        trace.guard(template, path, *args)
    if adapter is FUNCTION:
        return _function(record)
    items = adapter.items(real)
    if isinstance(adapter, adapters.Mapping) and not all(map(_is_plain_key, items)):
        items = _shadow_keys(record, items)
    record.initial = {key: Unread(record, key, value) for key, value in items.items()}
    if isinstance(adapter, adapters.Mutable):
        shadows.register(record, adapter.blank(adapter.meta(real)))
    if isinstance(adapter, adapters.Object):  # It may first be read inside a transformation.
        adapter.admit(record.shadow, real)
        _ready_for_flax(type(real))
    if flax.nnx_flags(real):  # Every variable has them, and one guard is quicker than seven.
        trace.guard("{0} == {1}", path, items)
        record.initial, record.counted = dict(items), True
    elif not _is_lazy(adapter, real) or wish or (adapter is CELL and not items):
        record.count()
        for key, unread in record.initial.items():
            child = record.path_to(key, unread.value)
            inner = key is ATTRIBUTES or key in ("__dict__", "keywords") and not adapter.mutable
            unread.loaded = _part(child) if inner else protocol.shadow(child, wish)
        items = {key: unread.loaded for key, unread in record.initial.items()}
    else:
        items = record.initial | _eager_slots(record)
    if isinstance(adapter, adapters.Mutable):
        adapter.fill(record.shadow, items)
    else:
        shadows.register(record, adapter.create(adapter.meta(real), items))
    for snapshot in trace.scope.snapshots:
        snapshot.keep(record.shadow, adapter, path.label, items)
    class_hooks.install(type(real))
    return record.shadow


def _ready_for_flax(cls: type) -> None:
    """Do what Flax asks of a transformation that is given an object of this class."""
    if flax.is_hijax_variable(cls):
        flax.open_hijax_variables(_is_shadow)
    if flax.is_nnx_class(cls):
        current().rely_on(flax.clears_cached_graphs, flax.clears_cached_graphs())


def _is_shadow(value: object) -> bool:
    return bool(active() and shadows.record_of(value))


def _is_lazy(adapter: Adapter, real: object) -> bool:
    """Whether every way to reach the slots goes through an operator or a hook."""
    if isinstance(adapter, adapters.Object):
        return not issubclass(type(real), BaseException)
    return type(real) in (list, dict, types.CellType, collections.defaultdict, collections.deque)


def _eager_slots(record: Record) -> Items:
    key = adapters.DefaultDict.FACTORY
    return {key: record.initial[key].load()} if key in record.initial else {}


def _is_plain_key(key: object) -> bool:
    return type(key) is str or constants.is_constant(key)


def _shadow_keys(record: Record, items: Items) -> Items:
    """`items` with a shadow for each key that is an object, as the code will look them up."""
    trace, shadowed, keys = current(), {}, record.kind.base.keys  # type: ignore[attr-defined]
    listed = Expr("[*{1}({0})]", (record.path, keys), None)
    trace.guard("len({0}) == {1}", listed, dict.__len__(record.real))
    record.counted, real_keys = True, [id(key) for key in keys(record.real)]
    for key, value in items.items():
        if type(key) is not Marker:
            index = real_keys.index(id(key))
            path = Expr(
                templates.ITEM, (listed, index), key, f"{record.path.label}.keys()[{index}]"
            )
            key = protocol.shadow(
                path, markers.STATIC if type(key) in (*host.NUMBERS, tuple) else None
            )
            record.keys[id(key)] = path
        shadowed[key] = value
    return shadowed


def _part(path: Expr) -> Any:
    """The shadow of a dict that belongs to one object, such as a function's attributes."""
    if id(path.value) in current().objects.shadows:
        return protocol.shadow(path)
    part = copy(Record(path, DICT, private=True))
    if part:
        shadows.open_slots(part)
    return part


def _function(record: Record) -> Any:
    trace, real = current(), record.real
    items, (code, scope, names) = FUNCTION.items(real), FUNCTION.meta(real)
    users = trace.is_users(real) or following.closes_over_numpy(real)
    new = (
        _rewrite.rewritten(code, real.__globals__)
        if users and not markers.is_skipped(real)
        else None
    )
    record.initial = {}
    for key, value in items.items():
        path = record.path_to(key, value)
        if key == "__dict__":
            continue
        if key == "__kwdefaults__" and not code.co_kwonlyargcount:  # No call could use them.
            record.initial[key] = None
        elif type(value) is types.CellType and id(value) not in trace.objects.shadows:
            record.initial[key] = copy(Record(path, CELL, foreign=not users))
        else:
            record.initial[key] = protocol.shadow(path)
    record.initial["__dict__"] = {}
    if users:
        path = record.path_to("__globals__", real.__globals__)
        trace.guard(templates.SAME, path, real.__globals__)
        record.initial["__globals__"] = namespaces.module_scope(real.__globals__)
    shadows.register(record, FUNCTION.create((new or code, scope, names), record.initial))
    for snapshot in trace.scope.snapshots:
        snapshot.keep(record.shadow, FUNCTION, record.path.label, {})
    record.shadow.__dict__ = _part(record.path_to("__dict__", real.__dict__))
    if record.shadow.__kwdefaults__:
        shadows.open_slots(record.shadow.__kwdefaults__)
    if users:
        scope_record = trace.objects.records[id(record.shadow.__globals__)]
        named = _rewrite.names(code)
        for name in sorted(named & BUILTINS.keys()):
            scope_record.lacks(name)
        changed_builtins.admit(record.shadow.__globals__, named & mentions.chains(code).keys())
    if users and not new and real.__name__ != "__init__":  # A dataclass's is checked when called.
        policy.refuse_frozen(real)
    try:
        if not new:
            convert.ready(record.shadow, _rewrite.names(code) if users else set())
    except Decline as signal:  # The trace would go on from that branch with the shadow half made.
        trace.notes.pinned[signal.loop] = signal.reason
        trace.restart()
    return record.shadow


def is_singleton(value: object) -> bool:
    """Whether `value` is a library's own instance, such as a sentinel, known by its identity."""
    cls = type(value)
    if not isinstance(adapter_of(value), adapters.Object) or current().is_users(cls):
        return False
    home = sys.modules.get(cls.__module__)
    return home is not None and any(other is value for other in vars(home).values())


@protocol.constant.plain
def constant(path: Expr) -> Any:
    """Guard a value that has no shadow, and return what traced code sees for it."""
    trace, value = current(), path.value
    cls = type(value)
    if not issubclass(cls, (types.ModuleType, types.FunctionType, type)):
        trace.reads.roles[path.label] = (
            "static",
            f"a {cls.__name__}" if value is not None else "None",
        )
    if cls in adapters.BUILTIN_METHODS and not constants.is_value(value):
        trace.guard("type({0}) is {1} and {0}.__name__ == {2}", path, cls, value.__name__)
        constant(Expr("{0}.__self__", (path,), value.__self__, path.label))
    elif cls in (str, bool, type(None)):
        host.fix(constants.by_equality(path))
    elif constants.compares_by_value(cls) and not issubclass(cls, (*NO_SLOTS, *weakref.ProxyTypes)):
        trace.guard(templates.EQUAL, constants.by_equality(path), value, host.same_value)
        if cls.__dictoffset__ and trace.is_users(cls):  # An equal one may have other attributes.
            trace.objects.opaque[id(value)] = path
    elif constants.guard_meaning(path):
        trace.objects.opaque[id(value)] = path  # The caller gets back the one that it gave.
    else:
        constants.guard_identity(path)
    class_hooks.install(value if issubclass(cls, type) else cls)
    if issubclass(cls, np.ndarray):
        subclassed.hold(path)
    elif constants.is_polynomial(cls):
        watching.watch(Expr("{0}.__dict__", (path,), vars(value), path.label))
    elif cls in constants.GETTERS and not constants.is_constant(made := value.__reduce__()):
        watching.watch(Expr("{0}.__reduce__()[1]", (path,), made[1], path.label))
    trace.objects.constants[id(value)] = path
    if not constants.is_value(value):
        trace.objects.opaque[id(value)] = path
    if custom_derivatives.has_users_rules(value):
        return custom_derivatives.with_rewritten_rules(path)
    if _is_wrapper(value):
        policy.refuse_wrapped(value, path.label)
        watch_inside(value, path.label)
    return value


def _is_wrapper(value: object) -> bool:
    """Whether `value` may run the user's code, or hand out their objects, anew at each use."""
    cls = type(value)
    if cls in CACHING or issubclass(cls, type | types.FunctionType) or flax.is_nnx_jit(cls):
        return False
    wraps = ownership.package(cls.__module__) in ownership.STATELESS and callable(value)
    return wraps or cls is jax.tree_util.PyTreeDef


def watch_inside(thing: object, label: str) -> None:
    """Guard the user's functions and objects in `thing`, which a library may use unshadowed."""
    for value in filter(policy.is_users_own, referents.inside(thing)):
        path = Expr("{0}", (value,), value, label)
        if isinstance(adapter_of(value), adapters.Object):
            current().objects.unshadowed[id(value)] = path
            class_hooks.install(type(value))
        else:
            watching.watch(path)
