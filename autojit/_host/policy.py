"""The one policy: whether a call that is not followed is trusted, or else what sort of host call.

`_context/ownership.py` sorts the packages. The table here has the exceptions among their functions.
Whatever neither knows has effects.
"""

from __future__ import annotations

import enum
import fnmatch
import functools
import itertools
import logging
import random
import sys
import threading
import types
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from autojit import _private, _rewrite
from autojit._context import ownership
from autojit._host import callables
from autojit._objects import adapter_lookup, constants, referents
from autojit._private import flax
from autojit._trace.arrays import is_array
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values import protocol

LOCKS = type(threading.Lock()), type(threading.RLock())


class Kind(enum.Enum):
    """What a call does, which decides when it may be made."""

    TRUSTED = "runs while it is traced"
    SEEDED = "makes a generator, which is the trace's own if its seed is a constant"
    PURE = "depends on its arguments alone"
    SETTING = "reads something that seldom changes"
    READ = "reads the host"
    OUTPUT = "shows its arguments"
    CLOCK = "reads a clock"
    DRAW = "draws from a generator"
    CACHED = "may do anything if its cache misses"
    UNTRACEABLE = "cannot be traced, and may use its arguments in any way"
    EFFECT = "may do anything"
    BOUND = "may do anything, in the thread that made its objects"
    REFUSED = "works on the running thread or its stack, or patches what is traced"

    @property
    def may_do_anything(self) -> bool:
        """Whether it may change whatever it can reach, and keep what it gives."""
        return self in (Kind.CACHED, Kind.UNTRACEABLE, Kind.EFFECT, Kind.BOUND)

    @property
    def has_effects(self) -> bool:
        """Whether it must be made exactly as often as Python would make it."""
        return self not in (Kind.PURE, Kind.SETTING, Kind.READ)


# Patterns for `module.QualifiedName`. The first row that has a match wins.
_EXCEPTIONS = {
    Kind.REFUSED: """unittest.mock._patch*.__enter__ unittest.mock._patch*.start *.ContextVar.*set
        unittest.mock._patch_dict unittest.mock._patch_object unittest.mock.patch
        threading.Thread threading.Timer concurrent.*.submit concurrent.*.map
        traceback.print_*""",
    Kind.SEEDED: """random.Random numpy.random*.default_rng numpy.random*.RandomState
        numpy.random*.Generator numpy.random*.SeedSequence numpy.random*.PCG64DXSM
        numpy.random*.PCG64 numpy.random*.MT19937 numpy.random*.Philox numpy.random*.SFC64""",
    Kind.DRAW: "random.* _random.* numpy.random.*",
    Kind.CLOCK: """time.[!s]* time.st* *datetime.date*.now *datetime.date*.utcnow
        *datetime.date*.today""",
    Kind.SETTING: """os.getenv os._Environ.get os._Environ.__get*__ os._Environ.__contains__
        *.ContextVar.get logging.getLogger logging.Logger.is* logging.Logger.getEffectiveLevel""",
    Kind.PURE: """pathlib*.Pure* pathlib*.Path pathlib*.PosixPath pathlib*.WindowsPath *.fspath
        *path.join *path.split* *path.basename *path.dirname *path.normpath pprint.pformat
        zlib.crc32 zlib.adler32 zlib.compress zlib.decompress
        scipy.special.* scipy.linalg.* scipy.signal.* scipy.fft.* scipy.ndimage.*
        scipy.integrate.* scipy.interpolate.* scipy.spatial.distance.* scipy._lib._uarray*""",
    Kind.READ: """pathlib*.exists pathlib*.is_* pathlib*.read_* genericpath.* *.listdir glob.glob
        numpy*.load numpy*.loadtxt numpy*.genfromtxt numpy*.fromfile numpy*.fromregex
        numpy.datetime64""",
    Kind.OUTPUT: "pprint.pp* equinox.*.tree_pprint flax.*.display",
    Kind.TRUSTED: "argparse.Namespace* argparse._AttributeHolder.*",
    Kind.BOUND: "sqlite3.* _sqlite3.* _thread.* threading.* signal.* tkinter.* matplotlib.*",
    Kind.EFFECT: """builtins.input builtins.help contextlib.chdir* functools.*.cache_* numpy*.save*
        numpy*.tofile numpy*.dump numpy*.*memmap equinox.*serialise_leaves flax.metrics.*
        flax.training.checkpoints.* flax.serialization.*bytes jax.*.st*_trace
        jax.*.save_device_memory_profile statistics.NormalDist.samples numpy.matlib.rand*""",
}
_PATTERNS = [(pattern, kind) for kind, row in _EXCEPTIONS.items() for pattern in row.split()]


@functools.lru_cache(maxsize=4096)
def _exception(name: str) -> Kind | None:
    return next((kind for pattern, kind in _PATTERNS if fnmatch.fnmatchcase(name, pattern)), None)


def of_method(cls: type, name: str) -> Kind:
    """The kind of a call of a method of a foreign object."""
    home = next((parent for parent in cls.__mro__ if name in vars(parent)), cls)
    names = (f"{each.__module__}.{each.__qualname__}.{name}" for each in (cls, home))
    if (kind := next(filter(None, map(_exception, names)), None)) not in (None, Kind.TRUSTED):
        changes = kind is Kind.PURE and not is_immutable(cls) and name != "__call__"
        return Kind.EFFECT if changes else kind
    return Kind.PURE if is_immutable(cls) and ownership.is_trusted(home.__module__) else Kind.EFFECT


def of_function(fn: Any, module: str) -> Kind:
    """The kind of a call of `fn`, whose code is that of `module`."""
    trace, is_python = current(), type(getattr(fn, "__func__", fn)) is types.FunctionType
    if ownership.is_users(module, trace.own_package):  # It has no source, or is compiled.
        known = is_python or isinstance(fn, type) and adapter_lookup.can_make(fn)
        return Kind.TRUSTED if known else Kind.EFFECT
    named = adapter_lookup.adapter_of(fn) is None or is_python
    name = named and getattr(fn, "__qualname__", None) or type(fn).__qualname__
    trusts = ownership.is_trusted(module) or isinstance(fn, type) and issubclass(fn, BaseException)
    return _exception(f"{module}.{name}") or (Kind.TRUSTED if trusts else Kind.EFFECT)


# Trusted functions and classes whose work the host can do on copies of their arguments.
_ON_COPIES = """builtins.bin builtins.oct builtins.hex builtins.chr builtins.ord builtins.int
    builtins.float builtins.tuple builtins.set builtins.frozenset builtins.dict builtins.bytes
    builtins.zip builtins.sorted builtins.min builtins.max collections.Counter math.* itertools.*
    statistics.* fractions.* datetime.* _struct.pack copy.deepcopy json.loads
    dataclasses.asdict dataclasses.astuple re.* textwrap.* builtins.dict.fromkeys
    heapq.nlargest heapq.nsmallest""".split()


def works_on_copies(fn: object) -> bool:
    """Whether the host may make a call of `fn` that cannot be traced."""
    if not isinstance(fn, type | types.FunctionType | types.BuiltinFunctionType):
        return False
    if not isinstance(callables.owner_of(fn), type | None):
        return False
    name = f"{callables.module_of(fn)}.{fn.__qualname__}"
    return not callables.is_users_class(fn) and any(
        fnmatch.fnmatchcase(name, x) for x in _ON_COPIES
    )


def is_host_call(fn: object) -> bool:
    """Whether a real callable is one that only the host may call, whatever its arguments."""
    if type(fn) is types.FunctionType and current().is_users(fn):
        return False
    owner = callables.owner_of(fn)
    if owner is not None and not adapter_lookup.adapter_of(owner) and stays_on_host(owner):
        return True
    return of_function(fn, callables.module_of(fn)) not in (Kind.TRUSTED, Kind.PURE, Kind.SEEDED)


def is_foreign_class(value: object) -> bool:
    """Whether `value` is a class, such as `Path`, whose instances' methods may be host calls."""
    is_class = isinstance(value, type) and not issubclass(value, BaseException)
    return is_class and ownership.is_foreign(value.__module__)


def is_immutable(cls: type) -> bool:
    """Whether no use of an instance can change it. A change to a NumPy array is refused."""
    standard = (
        top := ownership.package(cls.__module__)
    ) in sys.stdlib_module_names or top == "numpy"
    return standard and constants.compares_by_value(cls) or cls is np.ndarray


def stays_on_host(value: object, is_fresh: bool = False) -> bool:
    """Whether an object with no adapter needs a foreign stand-in, and cannot be a constant.

    An immutable one does only if it `is_fresh`: new at each call.
    """
    cls = type(value)
    own = types.FunctionType, types.BuiltinFunctionType, logging.Logger, logging.LoggerAdapter
    if issubclass(cls, np.ndarray):
        return is_fresh and cls is not np.ndarray
    if issubclass(cls, (*constants.NO_SLOTS, *own, np.generic, str)) or is_array(value):
        return False
    if cls is np.ufunc:  # One from `np.frompyfunc` would call the real function as it is traced.
        return any(map(is_users_own, referents.inside(value)))
    if protocol.is_stand_in(value) or ownership.is_compiled_function(value):
        return False
    module = callables.library_of(cls)
    if constants.is_polynomial(cls):
        return is_fresh
    standard = ownership.package(module) in sys.stdlib_module_names
    if constants.compares_by_value(cls) and standard:
        return is_fresh and cls not in (int, float, complex)
    if ownership.is_foreign(module):
        return True
    has_attributes = bool(cls.__dictoffset__) and ownership.package(module) in ownership.STATELESS
    has_state = standard and (has_attributes or issubclass(cls, Iterator | Sized))
    has_state |= module.startswith("numpy.random")
    return has_state and not constants.is_value(value)


def is_users_own(value: object) -> bool:
    """Whether `value` is a real function or object of the user's, and not the shadow of one."""
    value = value.__func__ if type(value) is types.MethodType else value
    return (
        bool(adapter_lookup.adapter_of(value))
        and current().is_users(value)
        and not referents.is_of_trace(value)
    )


def _host_call_among(values: Iterable[object]) -> str:
    """The name of one of these that only the host may call, or ""."""
    for value in values:
        if type(value) is callables.Import:
            if _is_foreign_module(value.module):
                return value.module
        elif callable(value) and (is_host_call(value) or is_foreign_class(value)):
            return callables.name_of(value) or type(value).__name__
    return ""


def refuse_frozen(fn: types.FunctionType, why: str | None = None) -> None:
    """Refuse a function that cannot be rewritten, if it names a call that would then be frozen."""
    why = why or _rewrite.obstacle(fn.__code__)
    if why and (name := _host_call_among(callables.mentioned(fn))):
        what = f"`{fn.__name__}` uses `{name}`, and is not rewritten because {why}."
        current().refuse("hidden-state", what)


def refuse_wrapped(wrapper: object, label: str) -> None:
    """Refuse a trusted callable, such as `np.vectorize(f)`, that would freeze a call of `f`'s."""
    held = [*getattr(wrapper, "__dict__", {}).values()]
    own = (x for x in held if type(x) is types.FunctionType and current().is_users(x))
    if name := _host_call_among(itertools.chain(held, *map(callables.mentioned, own))):
        what = f"`{label}` uses `{name}` where autojit cannot follow. Call that directly."
        current().refuse("hidden-state", what)


def _is_foreign_module(name: str) -> bool:
    """As `ownership.is_foreign`, for a module that may not have been imported yet."""
    return not ownership.is_trusted(name) and (
        name not in sys.modules or ownership.is_foreign(name)
    )


def refuse_adoption(fn: object, package: str, kwargs: dict[str, Any]) -> None:
    """Refuse a call that would join what a trusted library was running before the decorated call.

    A warm call could not do that again.
    """
    trace = current()
    joins = flax.is_linen_module(fn) and "parent" not in kwargs
    if joins and flax.linen_parent() is trace.outer.linen_parent:
        if trace.outer.linen_parent is not None:
            what = "This line adds a layer to a Linen module that was running before the call."
            trace.refuse("hidden-state", f"{what} Decorate the caller of `init` or `apply`.")
        trace.guard("{0} is None", Expr("{0}()", (flax.linen_parent,), None, "Linen's module"))
    if package == "numpyro" and callables.module_of(fn) == "numpyro.primitives":
        if trace.outer.numpyro_handlers:
            what = "This line reports to a NumPyro handler that was entered before the call."
            trace.refuse("hidden-state", f"{what} Decorate the function that enters the handlers.")
        trace.guard("not {0}", Expr("{0}()", (_private.numpyro_handlers,), 0, "NumPyro's handlers"))


def global_streams() -> object:
    """The state of the global `random` and `np.random` streams, for comparing."""
    state = _private.numpy_stream().get_state(legacy=False)
    numpy = repr({**state, "state": state["state"].get("pos")})
    return random.getstate(), numpy, bytes(state["state"].get("key", b""))


def is_seeded(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether these are the arguments of a generator whose stream is the same at every call."""
    named = (kwargs[name] for name in ("seed", "entropy", "bit_generator") if name in kwargs)
    seed: Any = next(itertools.chain(args, named), None)
    seeds = seed if type(seed) in (list, tuple) else [seed]
    return not any(each is None or protocol.is_stand_in(each) for each in seeds)
