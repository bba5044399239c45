"""Calls into code that is not rewritten: what it is given, and whether it may be called at all."""

from __future__ import annotations

import re
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit import _private
from autojit._context import ownership
from autojit._context.signals import Refuse
from autojit._flow import adapting, bars, iterables, lookups, replay, unions, world
from autojit._state import (
    constants,
    escape,
    families,
    forms,
    heap,
    hooks,
    host,
    kinds,
    standins,
)
from autojit._state.escape import DEVICE, KEEP, PIN, Mode, Passage
from autojit._state.host import Host
from autojit._state.standins import Union
from autojit._state.trace import UNBOUND, current, is_array

# They move values about and look at few, so stand-ins can pass through them.
_CARRIERS = {
    "builtins", "operator", "_operator", "functools", "_functools", "itertools", "collections",
    "_collections", "dataclasses", "typing", "types", "copy", "contextlib", "abc", "autojit",
}  # fmt: skip
_ARITHMETIC = {"jax.numpy", "math"}
_MODELS = {
    "flax",
    "equinox",
    "diffrax",
    "distrax",
    "optimistix",
    "lineax",
}  # hand numbers on to JAX
_SHOWS_A_TRACER = re.compile(r"Tracer\(~?\w+\[|Traced<")
_FLOATS = Mode("keep", "device", "device")
_ARRAYS = Mode("pin", "pin", "device")
_TRANSPARENT = Mode("keep", "keep", "device")


def owner_of(fn: Any) -> Any:
    """The object whose method `fn` is."""
    owner = getattr(fn, "__self__", None) if isinstance(fn, _METHODS) else None
    return None if isinstance(owner, types.ModuleType) else owner


_METHODS = types.MethodType | types.BuiltinMethodType | types.MethodWrapperType


def _is_users_class(fn: Any) -> bool:
    return issubclass(type(fn), type) and current().is_users(fn)


def _library_of(cls: type) -> str:
    return next(parent.__module__ for parent in cls.__mro__ if not current().is_users(parent))


def module_of(fn: Any) -> str:
    owner = owner_of(fn)
    if type(fn) is types.MethodType:
        return "jax" if is_array(owner) else module_of(fn.__func__)
    if owner is not None:
        return _library_of(owner if isinstance(owner, type) else type(owner))
    if type(fn).__module__ == "numpy":
        return getattr(fn, "__module__", None) or "numpy"
    if _is_users_class(fn):
        return _library_of(fn)
    return "jax" if type(fn) is constants.JITTED else ownership.module_of(fn)


def will_change(obj: Any) -> None:
    """Rewritten code is about to change `obj`."""
    trace = current()
    if type(obj) is Host or (type(obj) is np.ndarray and not obj.flags.writeable):
        if type(host.sample(obj)) is np.ndarray:
            label = obj.expr.label if type(obj) is Host else ""
            trace.refuse(
                "numpy-in-place", f"The NumPy array {label and f'`{label}` '}is changed in place."
            )
    elif id(obj) in trace.constants:
        trace.refuse(
            "hidden-state",
            f"This line changes `{trace.constants[id(obj)].label}`, which autojit cannot copy.",
        )
    elif families.kind_of(obj) is None:
        heap.will_change_opaque(obj)
    else:
        heap.will_change(obj)


def will_use(thing: Any) -> None:
    """Something that autojit cannot copy is about to be used, which may change it."""
    trace = current()
    if id(thing) in trace.outside and isinstance(thing, escape.STATEFUL):
        label, cls = trace.outside[id(thing)].label, type(thing).__name__
        trace.refuse("hidden-state", f"`{label}` is the caller's {cls}, and this line uses it.")
    if thing is sys.stdout or thing is sys.stderr or thing is sys.stdin:
        trace.refuse("hidden-state", "This line uses a standard stream other than by `print`.")
    iterables.will_advance(thing)
    heap.will_change_opaque(thing)


def has_index(value: Any) -> bool:
    return any(map(host.is_indexed, forms.outline(value, standins.is_traced)[1]))


def _modes(fn: Any, module: str, package: str) -> Sequence[Mode]:
    """What to try giving it, in order. The last gives it what plain Python would."""
    if type(fn) is constants.CACHED:
        return [PIN]
    if package in _CARRIERS:
        return KEEP, PIN
    if fn is jax.lax.fori_loop:  # With traced bounds, reverse mode could not cross it.
        return Mode("pin", "device", "device", pure=True), _ARRAYS
    made = families.kind_of(fn) is kinds.FUNCTION and not current().is_users(fn)  # as by `grad(f)`
    if package == "optax" or (package in ("jax", "jaxlib") and not made and "tree" not in module):
        return DEVICE, Mode("pin", "device", "device", pure=True), _ARRAYS, PIN
    if package in ("numpy", "scipy") or package in sys.stdlib_module_names:
        return [PIN]
    if _is_users_class(fn):
        return _TRANSPARENT, _ARRAYS, PIN
    if made or (package in _MODELS and not issubclass(type(fn), type)):
        return _TRANSPARENT, _FLOATS, Mode("device", "device", "device"), _ARRAYS, PIN
    return _ARRAYS, PIN


def call(fn: Any, args: Sequence[Any], kwargs: dict[str, Any], package: str = "") -> Any:
    if _is_plain(fn, args, kwargs):
        return fn(*args, **kwargs)
    module = package or module_of(fn)
    package = ownership.package(module)
    if Union in map(type, values := [*args, *kwargs.values()]) and not _is_users_class(fn):

        def again(*values: Any) -> Any:
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            return call(fn, values[: len(args)], named, module)

        return unions.each_option(again, *values)
    if package not in ("jax", "jaxlib"):
        world.refuse_hidden_state(fn, module, values)
        world.refuse_adoption(fn, kwargs)
        if world.is_output(fn, module):
            return world.tell(fn, args, kwargs)
        if (
            type(fn) is constants.CACHED
            and (found := lookups.from_cache(fn, args, kwargs)) is not UNBOUND
        ):
            return found
        if lookups.is_lookup(fn, module, args, kwargs):
            return lookups.look_up(fn, args, kwargs)
        world.refuse_leak(fn, values)
    if package == "numpy":
        replay.note_changes(fn, args, kwargs)
    if replay.is_possible(fn, module, args, kwargs):
        return replay.call(fn, tuple(args), kwargs)
    if package == "tqdm" and (bar := bars.made_by(fn, args, kwargs)):
        return bar
    return _try_each(
        _modes(fn, module, package), module, fn, *adapting.adapted(fn, package, args, kwargs)
    )


def _try_each(
    modes: Sequence[Mode], module: str, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    trace = current()
    level = trace.notes.calls.get(ownership.site(), 0) if trace.notes.calls else 0
    while True:
        passage = Passage(modes[min(level, len(modes) - 1)])
        passage.packages.add(module)
        passage.sorts = module.startswith(_private.NNX_GRAPHS)
        try:
            return enter(passage, fn, args, kwargs)
        except (Exception, Refuse) as error:
            if not passage.guessed or level + 1 >= len(modes) or error is trace.faults.raised:
                raise
        trace.signal, level = None, level + 1
        if passage.has_code or not passage.mode.pure:  # The failed try may have changed things.
            trace.notes.calls[ownership.site()] = level
            trace.restart()


def _is_plain(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Most calls are of arithmetic on arrays and constants, and need nothing done for them."""
    home = vars(fn).get("__module__") if type(fn) is constants.JITTED else None
    if type(fn) in (types.FunctionType, types.BuiltinFunctionType, jnp.ufunc):
        home = fn.__module__
    if home not in _ARITHMETIC or getattr(sys.modules[home], fn.__name__, None) is not fn:
        return False
    return all(type(x) in escape.INERT or is_array(x) for x in (*args, *kwargs.values()))


def name_of(fn: Any) -> str:
    if isinstance(families.kind_of(fn), kinds.Object):  # Asking it could run its own code.
        name = hooks.instance_attribute(fn, "__name__")
        return name if type(name) is str else ""
    return str(getattr(fn, "__name__", ""))


def _may_keep_state(module: str) -> bool:
    """Whether a library may have state of its own that a second trace of a loop would disturb."""
    if ownership.package(module) in ownership.STATELESS:
        return module.startswith(_private.LINEN)
    return not ownership.is_users(module, current().own_package)


def _screen_result(result: Any, given: set[int]) -> None:
    if issubclass(type(result), type) and id(result.__base__) in given:
        current().classes.setdefault(result, False)  # It has just been derived, as by `nn.remat`.
    elif type(result) is str and _SHOWS_A_TRACER.search(result):
        current().refuse("needs-a-value", "A library makes text from a traced value on this line.")


def enter(
    passage: Passage, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Make the call, with everything that it can reach converted by `passage`."""
    trace, owner = current(), owner_of(fn)
    caches = type(fn) in constants.CACHING or _private.is_nnx_jit(type(fn))
    passage.kept = caches
    fn, given = passage(fn), [passage(arg) for arg in args]
    named = {name: passage(value) for name, value in kwargs.items()}
    direct = {id(value) for value in (owner, *args, *kwargs.values())}
    # Linen's `init` and `apply` make and drop all the state that the calls inside them use.
    seals = name_of(fn) in ("init", "apply", "init_with_output") and any(
        name.startswith("flax.linen") for name in passage.packages
    )
    unknown = [] if seals else sorted(filter(_may_keep_state, passage.packages))
    for thing in passage.opaque:
        if id(thing) in direct or (unknown and isinstance(thing, escape.STREAMS)):
            reads = type(thing) is np.ndarray and name_of(fn)[:2] != "__"  # or it is a mutator
            if not reads and type(thing) is not iterables.Range:
                will_use(thing)
    stateful = [name for name in unknown if ownership.package(name) in ownership.STATEFUL]
    if stateful and trace.snapshots and not trace.snapshots[-1].loop:
        what = f"This line calls `{ownership.package(stateful[0])}`, which keeps state of its own."
        trace.refuse("conditional-host-state", what)
    if unknown and len(trace.loops) > trace.sealed:
        trace.decline(
            trace.loops[-1], f"its body calls `{unknown[0]}`, which may keep state of its own"
        )
    unseen = (
        unknown
        or (type(fn) is types.FunctionType and trace.is_users(fn))
        or "scipy" in "".join(passage.packages)
    )
    streams = world.global_streams() if unseen else None
    saved = trace.caller, trace.plain, trace.sealed
    trace.caller, trace.sealed = passage, len(trace.loops) if seals else trace.sealed
    trace.plain = caches
    try:
        if type(fn) is constants.CACHED:  # Its entries outlive the trace, so must be concrete.
            with jax.ensure_compile_time_eval():
                result = fn(*given, **named)
        else:
            result = fn(*given, **named)
    finally:
        trace.caller, trace.plain, trace.sealed = saved
    trace.check()
    _screen_result(result, direct)
    if unseen:
        trace.frozen.clear()
        if streams != world.global_streams():
            trace.refuse(
                "hidden-state", "This call draws from the global `random` or `np.random` stream."
            )
    for node, items in passage.copies:
        if not heap.same_items(items, families.kind_of(node).items(node)):  # type: ignore[union-attr]
            heap.will_change(node)
    return result
