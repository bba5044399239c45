"""Turn a use of a foreign function or object into a host call of the right kind."""

from __future__ import annotations

import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autojit import _private
from autojit._context import ownership
from autojit._host import callables, policy
from autojit._host.calls import finalizers, hosting, reachability, results, schedule
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._host.replay import NUMPY_MUTATORS
from autojit._objects import adapter_lookup, adapters, constants, graphdefs, shadows, snapshots
from autojit._report.errors import Place, refusal
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._values import leaf_types, ndarrays, protocol, varying
from autojit._values.foreign import (
    BoundMethod,
    Foreign,
    Held,
    Kept,
    Known,
    Untyped,
    Unused,
    is_foreign,
)
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number


def is_typed(value: object) -> bool:
    """Whether the class of what `value` stands for is known."""
    return not (type(value) in (Held, Unused) and type(value.kind) is Untyped)  # type: ignore[attr-defined]


def needed(result: Any) -> Any:
    """The result of a host call, after starting again if that is what it takes to know its type."""
    if not is_typed(result):
        result.kind.ask(on_device=True)
    return result


def method(owner: Any, name: str, /, *args: object, **kwargs: object) -> Any:
    """Call a method of a foreign object."""
    kind = policy.of_method(owner.python_type(), name) if is_typed(owner) else Kind.EFFECT
    if kind is Kind.PURE:
        kind = _kind_on([*args, *kwargs.values()])
    finalizers.note_method(owner, name)
    subject = owner if kind is Kind.DRAW else None
    request = Request(_method_of, (owner, name, *args), kwargs, kind, name, subject)
    if args and hosting.is_on_host(owner) and any(map(_is_traced_float, _parts(args[:1]))):
        request.fn, request.args = _by_float, (owner, name, ownership.here(), *args)
    request.types = hosting.results_of(owner, name)
    request.may_be_pure = not is_typed(owner) and name not in NUMPY_MUTATORS
    return schedule.call(request)


def leave(manager: Any, error: BaseException | None) -> Any:
    """Call a foreign `__exit__`, and return whether it swallows the exception."""
    if error is None:
        method(manager, "__exit__", None, None, None)
        return False
    given, usual = (manager, "__exit__", type(error), error, None), (results.of_value(None),)
    return schedule.call(Request(_method_of, given, {}, Kind.EFFECT, "__exit__", types=usual))


def _method_of(owner: object, name: str, /, *args: object, **kwargs: object) -> object:
    return getattr(owner, name)(*args, **kwargs)


def _is_traced_float(value: object) -> bool:
    return type(value) is Number and value.kind is float


def _has_nan(key: object) -> bool:
    if isinstance(key, tuple | list):
        return any(map(_has_nan, key))
    return type(key) is float and key != key


def _by_float(
    owner: Any, name: str, place: Place | None, /, *args: object, **kwargs: object
) -> object:
    """`_method_of` a container. That finds a NaN by its identity, which no callback keeps."""

    def screen() -> None:
        if _has_nan(args[0]) and any(map(_has_nan, owner)):
            what = "A NaN is a key, or is sought in a list with one. Skip it with `math.isnan`."
            raise refusal("needs-a-value", what, place)

    is_keyed = type(owner) in adapters.KEYED
    if is_keyed or name in ("__contains__", "index", "count", "remove"):
        screen()
    found = _method_of(owner, name, *args, **kwargs)
    if is_keyed:  # Any later use may compare the new key with itself, as `a & b` does.
        screen()
    return found


def function(fn: Callable[..., object], /, *args: Any, **kwargs: object) -> Any:
    """Call a function that does nothing of its own but use its arguments, some of them foreign."""
    kind = _kind_on([*args, *kwargs.values()])
    request = Request(fn, args, kwargs, kind, callables.name_of(fn).strip("_"))
    request.may_be_pure = not all(map(is_typed, args))
    return schedule.call(request)


def lasting(fn: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """Have the host make an iterator, which outlasts the call or advances under a traced test."""
    request = Request(fn, args, kwargs, Kind.EFFECT, callables.name_of(fn))
    is_builtin = type(fn) is not types.FunctionType
    request.makes_private = is_builtin and all(map(_is_plain_source, (*args, *kwargs.values())))
    return schedule.call(request)


def container(cls: type, make: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """Have the host make a set, a dict or a list, and keep it."""
    request = Request(make, args, kwargs, Kind.EFFECT, cls.__name__, types=(Kept(cls),))
    request.is_container = True
    request.makes_private = not any(map(is_foreign, args))
    return schedule.call(request)


def _is_plain_source(value: object) -> bool:
    """Whether iterating over `value`, or counting from it, runs no code and uses up nothing."""
    is_container = type(value) in (list, tuple, dict, range, str)
    return is_container or ndarrays.is_stand_in(value) or leaf_types.is_leaf(value)


def iterator(
    fn: Callable[..., object], make: Callable[..., object], /, *args: object, **kwargs: object
) -> Any:
    """`fn(*args, **kwargs)`, which gives an iterator: by `make`, unless the host has to have it."""
    trace, site = current(), ownership.site()
    if site in trace.notes.for_host:
        return lasting(fn, *args, **kwargs)
    if not is_foreign(made := make(*args, **kwargs)):
        iterators = trace.objects.iterators
        iterators[id(made)] = made, site
        if type(made) is types.GeneratorType:  # Its `finally` block runs as the code drops it.
            iterators[id(made)] = weakref.finalize(made, iterators.pop, id(made), None), site
    return made


def question(fn: Callable[..., object], subject: Foreign, /, *args: object, name: str = "") -> Any:
    """Call a function that only reads a foreign object, as `len` and `getattr` do."""
    kind = Kind.PURE if _kind_on([subject]) is Kind.PURE else Kind.SETTING
    if type(subject) is Known and reachability.is_disturbed(id(subject.expr.value)):
        is_bound = policy.of_method(subject.python_type(), "__getattribute__") is Kind.BOUND
        kind = Kind.BOUND if is_bound else kind
    request = Request(fn, (subject, *args), {}, kind, name or fn.__name__, subject)
    if fn in (len, bool):
        request.types = hosting.results_of(subject, f"__{fn.__name__}__")
    return schedule.call(request)


def _parts(values: Iterable[object]) -> list[Any]:
    """The stand-ins, the tracers and the code among some values and in their containers."""

    def is_leaf(value: object) -> bool:
        is_data = isinstance(adapter_lookup.adapter_of(value), adapters.Container)
        return not is_data and type(value) is not slice

    walk = graphdefs.Flattener(is_leaf, shadows.read)
    walk(tuple(values))
    return [x for x in walk.leaves if protocol.is_stand_in(x) or is_tracer(x) or _is_code(x)]


def _is_the_devices(value: object) -> bool:
    """Whether only the program can know a stand-in or a tracer."""
    held = snapshots.settled(value.buffer.value) if type(value) is NDArray else value
    if type(held) is Staged:
        return not held.is_known
    return is_tracer(held) or type(held) is Number or varying.is_varying(held)


def _is_code(value: object) -> bool:
    if type(value) is Held or not callable(value) or isinstance(value, type):
        return False
    return adapter_lookup.adapter_of(value) is not None or policy.is_host_call(value)


def _kind_on(values: Iterable[object]) -> Kind:
    """The kind of a pure function's call on these values, which it may use in any way."""
    for part in _parts(values):
        if is_foreign(part):
            is_data = is_typed(part) and type(part) is not BoundMethod
            if not (is_data and policy.is_immutable(part.python_type())):
                return Kind.EFFECT
        elif _is_code(part):
            return Kind.EFFECT
    return Kind.PURE


def _is_own(owner: object) -> bool:
    """Whether `owner` is a generator or one of SciPy's objects that the trace itself has made."""
    shared = callables.owner_of(random.random), _private.numpy_stream()
    made = isinstance(owner, (*constants.GENERATORS, np.random.SeedSequence))
    made = made or ownership.package(type(owner).__module__) == "scipy"
    theirs = id(owner) in current().objects.constants or any(owner is each for each in shared)
    return made and not (theirs or protocol.is_stand_in(owner))


def request(
    fn: Any, module: str, args: Sequence[object], kwargs: dict[str, Any], carries: bool
) -> Request | None:
    """The host call for a function that is not followed, or None if it is to run in the trace.

    One that `carries` only moves its arguments about, so a foreign one may stay a stand-in.
    """
    kind, owner = policy.of_function(fn, module), callables.owner_of(fn)
    if fn is callables.method_of and kind is Kind.TRUSTED:
        kind = policy.of_method(protocol.python_type(args[0]), str(args[1]))
        kind = Kind.TRUSTED if kind is Kind.PURE else kind
    values = [*args, *kwargs.values()]
    if is_private := kind is Kind.SEEDED and policy.is_seeded(args, kwargs):
        kind = Kind.EFFECT if ownership.site() in current().notes.for_host else Kind.TRUSTED
    elif kind is Kind.SEEDED:
        kind = Kind.EFFECT
    elif kind is not Kind.TRUSTED and _is_own(owner):
        if callables.name_of(fn) == "seed" and not policy.is_seeded(args, kwargs):
            current().refuse("hidden-state", "This line seeds a generator anew. Make a new one.")
        # The methods of `random.Random` are Python, and can work on tracers.
        if not isinstance(owner, random.Random) and any(map(_is_the_devices, _parts(values))):
            snapshots.have_host_make(owner)
        kind = Kind.TRUSTED
    elif kind is Kind.READ and _kind_on(values) is Kind.EFFECT:  # as from an open file
        kind = Kind.EFFECT
    elif kind is Kind.PURE:
        parts = [part for part in _parts(values) if not _is_code(part)]
        kind = _kind_on(values) if parts else Kind.TRUSTED
    if is_trusted := kind is Kind.TRUSTED:
        package = ownership.package(module)
        of_host = package in sys.stdlib_module_names and not carries or package == "numpy"
        of_host |= policy.works_on_copies(fn) and any(map(hosting.is_on_host, values))
        if not (is_foreign(owner) or of_host and any(map(_holds_foreign, values))):
            return None
        kind = _kind_on([owner, *values])
    name = callables.name_of(fn) or type(fn).__name__
    if fn is callables.method_of:
        name = str(args[1])
    if type(fn) is types.BuiltinMethodType and owner is not None:
        fn, args = _method_of, (owner, name, *args)
    reads = is_trusted and name not in NUMPY_MUTATORS and "out" not in kwargs
    may_be_pure = reads and not all(map(is_typed, _parts(values)))
    return Request(fn, args, kwargs, kind, name, makes_private=is_private, may_be_pure=may_be_pure)


def _holds_foreign(value: object) -> bool:
    return is_foreign(value) or type(value) in (list, tuple) and any(map(_holds_foreign, value))  # type: ignore[call-overload]
