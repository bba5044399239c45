"""Library calls that touch the host outside the program.

Output is made at every call, from inside the program. What is only read is read again before
every call. What can be neither, such as a draw from a global stream, is refused.
"""

from __future__ import annotations

import dis
import functools
import os
import random
import sys
import types
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from autojit import _private, _rewrite
from autojit._context import ownership
from autojit._flow import access, effects, library
from autojit._state import (
    constants,
    escape,
    export,
    families,
    forms,
    heap,
    host,
    kinds,
    shadows,
    standins,
)
from autojit._state.exprs import Expr, fields, value_of
from autojit._state.host import Host
from autojit._state.standins import Unread
from autojit._state.trace import UNBOUND, current, unshadowed

_CLOCKS = {"time", "time_ns", "now", "today", "utcnow", "localtime", "gmtime", "ctime", "asctime"}
_HIDDEN = {
    "builtins": {"input", "open"}, "io": {"open"}, "_io": {"open"},
    "posix": {"urandom", "times", "getrandom"}, "nt": {"urandom", "times"},
    "uuid": {"uuid1", "uuid4"}, "datetime": _CLOCKS,
}  # fmt: skip
_OUTPUT = {"pprint", "pathlib", "shutil", "posix", "nt", "os", "absl", "tqdm", "wandb", "loguru",
           "subprocess", "unittest"}  # fmt: skip
_PRINTERS = {"pprint", "pp", "write", "update", "log", "debug", "info", "warning", "error", "flush"}
_SEEDED = random.Random, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence
_FILE_READERS = {"load", "loadtxt", "genfromtxt", "fromfile"}
_QUESTIONS = ("get", "is", "has", "contains", "exists", "read_")


def refuse_hidden_state(fn: Any, module: str, args: Sequence[Any]) -> None:
    name, owner = library.name_of(fn), library.owner_of(fn)
    shared = library.owner_of(random.random), _private.numpy_stream()
    drawn = any(owner is stream for stream in shared) or isinstance(owner, random.SystemRandom)
    makes = name == "default_rng"
    makes |= issubclass(type(fn), type) and issubclass(fn, _SEEDED)
    unseeded = makes and (not args or args[0] is None)
    reseeds = module.startswith("numpy.random") and not owner and name in ("seed", "ranf", "sample")
    known = module in ("time", "secrets") or name in _HIDDEN.get(module, ())
    known |= module == "subprocess" and not _is_statement()
    if drawn or unseeded or reseeds or known:
        current().refuse("hidden-state", f"`{name}` depends on hidden state of the host.")


def refuse_leak(fn: Any, args: Sequence[Any]) -> None:
    owner = library.owner_of(fn)
    if _is_callers(owner) and ownership.package(type(owner).__module__) in sys.stdlib_module_names:
        if any(type(leaf) is not Host for leaf in forms.outline(args, standins.is_traced)[1]):
            label = current().outside[id(owner)].label
            current().refuse("hidden-state", f"`{label}` is given a traced value.")


def global_streams() -> Any:
    state = _private.numpy_stream().get_state(legacy=False)
    numpy = repr({**state, "state": state["state"].get("pos")})
    return random.getstate(), numpy, bytes(state["state"].get("key", b""))


def _is_callers(thing: Any) -> bool:
    """An object of the caller's that has no shadow, so that using it uses the thing itself."""
    opaque = id(thing) in current().outside and families.kind_of(thing) is None
    return opaque and not isinstance(thing, escape.STATEFUL)


def _is_statement() -> bool:
    """Whether the user's line drops the result of the call that it is making."""
    frame = next(ownership.user_frames(), None)
    if frame is None or current().caller:
        return False
    later = frame.f_code.co_code[frame.f_lasti + 2 :: 2]
    names = (dis.opname[op] for op in later if dis.opname[op] not in ("CACHE", "CALL"))
    return next(names, "") == "POP_TOP"


def is_output(fn: Any, module: str) -> bool:
    """Whether this call is made only for what it does to the host."""
    package, name = ownership.package(module), library.name_of(fn)
    if package == "tqdm" and (isinstance(fn, type) or name == "trange"):
        return False
    writes = package in _OUTPUT or (package == "numpy" and name.startswith("save"))
    if package in ("pprint", "absl", "tqdm", "loguru") and name in _PRINTERS:
        return True
    owner = library.owner_of(fn)
    if owner is os.environ and name in ("__setitem__", "__delitem__"):
        return True
    return (writes or _is_callers(owner) or bool(_home_of(owner))) and _is_statement()


def _home_of(thing: Any) -> tuple[Any, str] | None:
    """Where the process keeps one of its own objects, which may be another by the next call."""
    homes = (sys, "stdout"), (sys, "stderr"), (os, "environ")
    return next((home for home in homes if getattr(*home) is thing), None)


def _at_home(home: tuple[Any, str], method: str, /, *args: Any, **kwargs: Any) -> None:
    getattr(getattr(*home), method)(*args, **kwargs)


def tell(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    owner = library.owner_of(fn)
    if kinds.BUILTIN_METHOD in map(families.kind_of, args):  # It would get a copy of the container.
        current().refuse("hidden-state", "The method of a list or a dict is handed to the host.")
    current().told |= library.name_of(fn) not in _PRINTERS
    if owner is None:
        effects.emit(fn, args, kwargs)
    elif home := _home_of(owner):
        effects.emit(_at_home, [home, library.name_of(fn), *args], kwargs)
    else:
        effects.emit(access.method_of, [owner, library.name_of(fn), *args], kwargs)


def is_lookup(fn: Any, module: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it only reads state of the host, so that it can be called again at any time."""
    package, name, subject = ownership.package(module), library.name_of(fn), library.owner_of(fn)
    if package == "_operator" and args:
        subject, *args = args
    if fn is os.listdir or (package == "glob" and name == "glob"):
        reads = True
    elif package in ("pathlib", "genericpath") or fn is os.getenv:
        reads = name.startswith(_QUESTIONS)
    elif subject is os.environ or type(subject) is ContextVar or _is_callers(subject):
        standard = ownership.package(type(subject).__module__) in sys.stdlib_module_names
        reads = standard and name.startswith(_QUESTIONS)
    else:
        reads = package == "numpy" and name in _FILE_READERS
    return reads and all(constants.is_constant(host.pin(x)) for x in (*args, *kwargs.values()))


def is_cached(fn: Any, args: Sequence[Any]) -> bool:
    """Whether it is under `functools.lru_cache`, and given only what the caller could give it."""
    if type(fn) is not constants.CACHED or current().detached:
        return False
    return all(shadows.record_of(x) or constants.is_constant(host.pin(x)) for x in args)


def refuse_stale_reader(fn: Any, args: Sequence[Any] = ()) -> None:
    """`fn` will run on the real objects, which get this call's changes only when it has ended."""
    while type(fn) in (types.MethodType, functools.partial):
        is_bound = type(fn) is types.MethodType
        fn, args = (fn.__func__, [fn.__self__, *args]) if is_bound else (fn.func, [*fn.args, *args])
    fn = fn.__wrapped__ if type(fn) is constants.CACHED else fn
    if type(fn) is not types.FunctionType or not current().is_users(fn):
        return
    cells, names = fn.__closure__ or (), {0, *_rewrite.names(_rewrite.original(fn.__code__))}
    held = [heap.held(cell) for cell in cells]
    twins = [current().shadows.get(id(x.value)) if type(x) is Unread else x for x in held]
    for record in filter(None, map(shadows.record_of, [*args, *cells, *twins, fn.__globals__])):
        now = record.kind.items(record.shadow)
        for key in now.keys() & names if isinstance(record.kind, kinds.Mutable) else ():
            if not heap.same(now[key], record.initial.get(key, UNBOUND)):
                name = record.kind.label(record.path.label, key)
                what = f"`{fn.__name__}` runs on the host, and would not see that `{name}` changed."
                current().refuse("hidden-state", f"{what} Pass it the value as an argument.")


def _outcome(fn: Any, kwargs: Any, *args: Any) -> Any:
    try:
        return fn(*args, **kwargs)
    except Exception:
        return UNBOUND


def look_up(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, texts = library.name_of(fn), [repr(arg) for arg in args if type(arg) is str]
    if current().told and type(fn) is not constants.CACHED:
        what = f"`{name}` reads state of the host that this call may have changed."
        current().refuse("hidden-state", what)
    refuse_stale_reader(fn, args)
    named = {key: export.real(value) for key, value in kwargs.items()}
    given = [record.path if (record := shadows.record_of(x)) else host.pin(x) for x in args]
    with jax.ensure_compile_time_eval(), unshadowed():
        found = _outcome(fn, named, *map(value_of, given))
        if found is UNBOUND:
            fn(*map(value_of, given), **named)
    template = f"{{0}}({{1}}, {{2}}, {fields(len(given), 3)})"
    return shadows.shadow(
        Expr(template, (_outcome, fn, named, *given), found, f"{name}({', '.join(texts)})")
    )
