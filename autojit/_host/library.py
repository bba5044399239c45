"""Calls into code that is not rewritten: what it is given, and whether it may be called at all."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from autojit._context import markers, ownership
from autojit._context.signals import Refuse
from autojit._host import (
    callables,
    changes,
    convert,
    error_origins,
    jax_arguments,
    memos,
    modes,
    policy,
    replay,
    splitting,
    trace_cache,
)
from autojit._host.calls import cached, schedule, uses
from autojit._host.convert import ArgumentConverter, Mode
from autojit._ir import wide
from autojit._objects import (
    adapter_lookup,
    constants,
    graphdefs,
    linen,
    referents,
    snapshots,
)
from autojit._private import flax
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.sentinels import UNBOUND
from autojit._values import covers, host, overloads, protocol, questions, weak_types
from autojit._values.unions import Union

_ARITHMETIC = {"jax.numpy", "math"}
# These test a size before they need it to be more than zero.
_ASK_IF_EMPTY = "autojit", "_operator", "builtins", "jax.numpy", "jax._src.numpy", "jax._src.lax"
_SHOWS_A_TRACER = re.compile(r"Tracer\(~?\w+\[|Traced<")


def call(fn: Any, args: Sequence[object], kwargs: dict[str, Any], package: str = "") -> Any:
    """Call a function that is not rewritten: now, on the host or as a lookup, or else refuse."""
    if _is_plain(fn, args, kwargs):
        return error_origins.pure_call(fn, args, kwargs)
    module = package or callables.module_of(fn)
    package = ownership.package(module)

    def again(*values: object) -> object:
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        return call(fn, values[: len(args)], named, module)

    if (split := splitting.call(again, fn, module, [*args, *kwargs.values()])) is not UNBOUND:
        return split
    if replacement := overloads.PACKAGES.get(package):
        if (made := replacement(fn, args, kwargs)) is not UNBOUND:
            return made
    if type(fn) is constants.CACHED and (found := cached.call(fn, args, kwargs)) is not UNBOUND:
        return found
    if type(owner := callables.owner_of(fn)) is constants.CACHED:
        memos.require_settled(owner)
    if package in modes.CARRIERS:
        constants.pin_identities(*args)
    if package == "numpy":
        replay.note_changes(fn, args, kwargs)
    if request := uses.request(fn, module, args, kwargs, package in modes.CARRIERS):
        return schedule.call(request)
    policy.refuse_adoption(fn, package, kwargs)
    if replay.is_possible(fn, module, args, kwargs):
        result = replay.call(fn, tuple(args), kwargs)
    else:
        given = jax_arguments.adapted(fn, package, args, kwargs)
        if (result := _try_numpy(module, fn, *given)) is UNBOUND:
            result = _try_each(modes.of_call(fn, module), module, fn, *given)
    if package == "jax" and isinstance(device := kwargs.get("device"), jax.Device):
        result = jax.device_put(result, device) if is_array(result) else result  # JAX may drop it.
    if package in ("numpy", "scipy"):
        return protocol.adopted(result, [callables.owner_of(fn), *args, *kwargs.values()])
    return result


def _converter(mode: Mode, module: str) -> ArgumentConverter:
    converter = ArgumentConverter(mode)
    converter.packages.add(module)
    converter.sorts = module.startswith(flax.NNX_GRAPHS)
    return converter


def _try_numpy(
    module: str, fn: Callable[..., object], args: Sequence[object], kwargs: dict[str, Any]
) -> Any:
    """Make a call with NumPy's arrays left as they are, or give UNBOUND if it needs JAX's."""
    if not modes.may_take_numpy(fn, module, [*args, *kwargs.values()]):
        return UNBOUND
    trace, site = current(), ownership.site()
    is_stateful = ownership.package(module) in ownership.STATEFUL or module.startswith(flax.LINEN)
    if is_stateful or site in trace.notes.needs_jax:
        return UNBOUND
    converter = _converter(modes.AS_THEY_ARE, module)
    before = snapshots.Snapshot([fn, callables.owner_of(fn), *args, *kwargs.values()])
    try:
        return enter(converter, fn, args, kwargs)
    except (Exception, Refuse) as error:
        if id(error) in trace.faults.raised:
            raise
    trace.signal = None
    if converter.has_code or converter.opaque:  # Only a new trace undoes all that it may have done.
        trace.learn(trace.notes.needs_jax, site)
    before.rewind()
    return UNBOUND


def _try_each(
    tries: Sequence[Mode],
    module: str,
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, Any],
) -> Any:
    """Make a call in each mode in turn, until one works."""
    trace, first = current(), next(mode for mode in tries if mode.ints == "pin")
    if first.arrays == "device":  # An int that sets a shape may be a size that varies.
        tries = [*tries[: (at := tries.index(first))], first._replace(ints="size"), *tries[at:]]
    given = tuple(arg is not None for arg in args)  # One line is tried on each option of a union.
    level = trace.notes.calls.get((ownership.site(), given), 0) if trace.notes.calls else 0
    failure: BaseException | None = None  # the first on a size that varies
    while True:
        converter = _converter(tries[min(level, len(tries) - 1)], module)
        operation = _operation(fn, args)
        try:
            return enter(converter, fn, args, kwargs)
        except (Exception, Refuse) as error:
            is_undone = converter.mode.pure and not converter.has_code
            if (
                converter.dims
                and not isinstance(error, Refuse)
                and id(error) not in trace.faults.raised
            ):
                if is_undone and operation.may_retry():
                    continue
                failure = error if converter.mode.ints == "size" else failure or error
            level += 2 if converter.mode.ints == "size" and not converter.dims else 1
            if not converter.guessed or level >= len(tries) or id(error) in trace.faults.raised:
                if converter.has_numbers and "unhashable type" in str(error):
                    trace.refuse(
                        "needs-a-value", "A number that depends on an array is a key here."
                    )
                if converter.dims and failure and id(error) not in trace.faults.raised:
                    operation.refuse(failure)
                raise
        trace.signal = None
        if not is_undone:  # The failed try may have changed things.
            trace.notes.calls[ownership.site(), given] = level
            trace.restart()


def method(array: object, name: str, /, *args: object, **kwargs: object) -> Any:
    """Call a method of a JAX array."""
    return getattr(array, name)(*args, **kwargs)


def _operation(fn: object, args: Sequence[Any]) -> questions.Operation:
    name = args[1] if fn is method or fn is getattr else callables.name_of(fn).strip("_")
    return questions.Operation(str(host.sample(name)) or type(fn).__name__)


def _is_plain(fn: Any, args: Sequence[object], kwargs: dict[str, Any]) -> bool:
    """Whether a call is arithmetic on arrays and constants, which needs no conversion."""
    home = vars(fn).get("__module__") if type(fn) is constants.JITTED else None
    if type(fn) in (types.FunctionType, types.BuiltinFunctionType, jnp.ufunc):
        home = fn.__module__
    if home not in _ARITHMETIC or getattr(sys.modules[home], fn.__name__, None) is not fn:
        return False
    return all(type(x) in convert.INERT or is_array(x) for x in (*args, *kwargs.values()))


def _may_keep_state(module: str) -> bool:
    """Whether a library may have state of its own that a second trace of a loop would disturb."""
    if ownership.package(module) in ownership.STATELESS:
        return module.startswith(flax.LINEN)
    return ownership.is_trusted(module) or module == "random"


def _is_repeatable(fn: object, converter: ArgumentConverter) -> bool:
    """Whether calling `fn` again, on other numbers, would change nothing."""
    packages = {*map(ownership.package, converter.packages)}
    plain = packages <= {"jax", "jaxlib", "builtins", "_operator", "math"}
    alone = callables.owner_of(fn) is None or is_array(callables.owner_of(fn))
    return plain and alone and not (converter.has_code or converter.opaque)


def _screen_result(result: Any, given: set[int]) -> None:
    if issubclass(type(result), type) and id(result.__base__) in given:
        # The class has just been derived, as by `nn.remat`.
        current().objects.classes.setdefault(result, False)
    elif type(result) is str and _SHOWS_A_TRACER.search(result):
        current().refuse("needs-a-value", "A library makes text from a traced value on this line.")


def _invoke(
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, Any],
    converter: ArgumentConverter,
) -> Any:
    if current().sizes.scope is not None:
        return _on_sizes(fn, args, kwargs, converter)
    return _invoked(fn, args, kwargs, converter)


def _on_sizes(
    fn: Any, args: Sequence[object], kwargs: dict[str, Any], converter: ArgumentConverter
) -> Any:
    """Make a call in a trace that has sizes which vary, and check what it assumes of them."""
    operation = _operation(fn, args)
    packages = map(ownership.package, converter.packages)
    if converter.dims and (markers.is_skipped(fn) or not ownership.trusted.isdisjoint(packages)):
        operation.refuse()  # It is trusted as under `jax.jit`, where every size is an int.
    with operation.running() if converter.dims else contextlib.nullcontext():
        result = _invoked(fn, args, kwargs, converter)
    is_pure = converter.mode.pure and not converter.has_code
    shapes = [x.shape for x in jax.tree.leaves(result) if is_array(x)] if is_pure else []
    probe = questions.probe_of(fn, args, kwargs) if is_pure else None
    operation.settle(converter.dims, shapes, probe)
    if probe and not callables.module_of(fn).startswith(_ASK_IF_EMPTY):
        operation.try_empty(converter.dims, probe)
    return result


def _invoked(
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, Any],
    converter: ArgumentConverter,
) -> Any:
    if type(fn) is constants.CACHED:  # Its entries outlive the trace, so must be concrete.
        with jax.ensure_compile_time_eval():
            run = functools.partial(error_origins.call, fn, args, kwargs)
            is_own = referents.holds_shadows(vars(fn)["__wrapped__"])
            return memos.call(fn, run) if is_own else run()
    is_repeatable = _is_repeatable(fn, converter) and not converter.dims
    if is_repeatable:
        return error_origins.pure_call(fn, args, kwargs, converter.has_numbers)
    return error_origins.call(fn, args, kwargs)


def _argument(converter: ArgumentConverter, value: object) -> Any:
    """An argument for a trusted function, whose calls of a foreign one have to be host calls."""
    inner = value.func if type(value) is functools.partial else value
    is_code = callable(inner) and not protocol.is_stand_in(inner) and constants.is_constant(inner)
    if is_code and not isinstance(inner, type | callables.Method) and policy.is_host_call(inner):
        converter.has_code = True
        return callables.Method(_called_back, converter, value)
    return converter(value)


def _called_back(
    converter: ArgumentConverter, fn: object, /, *args: object, **kwargs: object
) -> Any:
    with current().inside(caller=None):
        return converter(protocol.callee(fn)(*args, **kwargs))


def enter(
    converter: ArgumentConverter,
    fn: Callable[..., Any],
    args: Sequence[object],
    kwargs: dict[str, Any],
) -> Any:
    """Make a call, with everything that the callee can reach converted."""
    trace, owner = current(), callables.owner_of(fn)
    caches = type(fn) in constants.CACHING or flax.is_nnx_jit(type(fn))
    converter.lists_leaves = modes.lists_leaves(fn)
    converter.kept, converter.stamp = caches, core.get_opaque_trace_state()
    has_code = (
        owner is not None
        and not is_array(owner)
        or any(map(callables.is_code, (*args, *kwargs.values())))
    )
    gives_jax = type(fn) is types.FunctionType and fn.__module__ == jnp.__name__
    gives_jax |= fn is jax.lax.cond  # Under a trace, it hands on what neither side changes.
    converter.lends = (has_code or not converter.mode.pure) and not gives_jax
    only_keeps = isinstance(fn, type) and not issubclass(fn, Iterator)
    ready = converter if only_keeps else functools.partial(_argument, converter)
    fn = converter(fn)
    if modes.filters_users_code(fn):
        converter.mode = converter.mode._replace(exact=True)
        args = [*map(converter.token, args)]
        kwargs = {name: converter.token(value) for name, value in kwargs.items()}
    given = [*map(ready, args)]
    named = {name: ready(value) for name, value in kwargs.items()}
    if weak_types.any_yields(converter.maybe_weak, converter.dtypes):
        what = "An array here is weakly typed on one path alone, and meets a narrower dtype."
        trace.refuse("sides-differ", f"{what} Give it a dtype where it starts.")
    filters = converter.filters
    promotes = converter.mode.pure and not (filters or converter.has_code or kwargs.get("dtype"))
    if converter.mixed and promotes:
        walk = graphdefs.Flattener(lambda value: is_array(value) or type(value) is Union)
        walk((args, kwargs))
        covers.require_widest(converter.mixed, [*filter(is_array, walk.leaves)])
    direct = {id(value) for value in (owner, *args, *kwargs.values())}
    seals = flax.contains_its_state(callables.name_of(fn), converter.packages)
    unknown = [] if seals else sorted(filter(_may_keep_state, converter.packages))
    for thing in converter.opaque:
        if id(thing) in direct or (unknown and isinstance(thing, convert.STREAMS)):
            # A special method of an array may be a mutator.
            reads = type(thing) is np.ndarray and callables.name_of(fn)[:2] != "__"
            reads |= id(thing) in trace.numpy.subclassed  # A write to it is found later.
            if not reads and protocol.python_type(thing) is not range:
                changes.will_use(thing)
    stateful = [name for name in unknown if ownership.package(name) in ownership.STATEFUL]
    if stateful and trace.scope.snapshots and not trace.scope.snapshots[-1].loop:
        what = f"This line calls `{ownership.package(stateful[0])}`, which keeps state of its own."
        trace.refuse("conditional-host-state", what)
    if unknown and len(trace.scope.axes) > trace.scope.sealed:
        trace.decline(
            trace.scope.axes[-1], f"its body calls `{unknown[0]}`, which may keep state of its own"
        )
    unseen = (
        unknown
        or (type(fn) is types.FunctionType and trace.is_users(fn))
        or "scipy" in "".join(converter.packages)
    )
    streams = policy.global_streams() if unseen else None
    sealed = len(trace.scope.axes) if seals else trace.scope.sealed
    try:
        with (
            trace.inside(caller=converter, sealed=sealed, cached=caches),
            trace_cache.for_call(fn, (owner, *args, *kwargs.values()), converter),
            converter.widened,
        ):
            if (
                trace.numpy.is_wide
                and jax.tree_util.is_tree_node(type(fn))
                and not trace.is_users(type(fn))
            ):
                converter.widened.enter_context(wide.allowed())  # It may be a pullback.
            result = _invoke(fn, given, named, converter)
            converter.note_keepers(result)
    except ValueError as error:
        changes.screen_read_only(error)
        raise
    finally:
        converter.restore()
    trace.check()
    if filters:  # It may have read some from an object.
        covers.require_arrays(converter.mixed)
    if converter.lends and (converter.lent or converter.dims):  # It may have stored or moved one.
        converter.taken_back((owner, fn, *given, *named.values()))
    linen.require_unmoved()
    _screen_result(result, direct)
    if issubclass(type(result), constants.GENERATORS):
        trace.objects.iterators[id(result)] = result, ownership.site()
    if unseen:
        if streams != policy.global_streams():
            what = "This call draws from the global `random` or `np.random` stream."
            trace.refuse("hidden-state", what)
    for node, items in converter.copies:
        if not snapshots.same_items(items, adapter_lookup.adapter_of(node).items(node)):  # type: ignore[union-attr]
            snapshots.will_change(node)
    return converter.taken_back(result)
