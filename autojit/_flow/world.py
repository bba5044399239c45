"""Library calls that touch the host outside the program.

Output is made at every call, from inside the program. What is only read is read again before
every call. What can be neither, such as a draw from a global stream, is refused.
"""

from __future__ import annotations

import dis
import os
import random
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from autojit import _private
from autojit._context import ownership
from autojit._flow import access, effects, hosted, library
from autojit._state import (
    constants,
    escape,
    families,
    forms,
    heap,
    hidden,
    host,
    kinds,
    pending,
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


def _outcome(fn: Any, kwargs: Any, *args: Any) -> Any:
    try:
        return fn(*args, **kwargs)
    except Exception:
        return UNBOUND


def _on_real_objects(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Expr:
    """Make the call now, as a guard will make it before each later one."""

    def real(value: Any) -> Any:
        record = shadows.record_of(value)
        return Host(record.path) if record else host.pin(value)

    named = host.argument({key: real(value) for key, value in kwargs.items()})
    given = [host.argument(real(value)) for value in args]
    with jax.ensure_compile_time_eval(), unshadowed():
        found = _outcome(fn, value_of(named), *map(value_of, given))
        if found is UNBOUND:
            fn(*map(value_of, given), **value_of(named))
    label = f"{library.name_of(fn)}({', '.join(repr(x) for x in args if type(x) is str)})"
    template = f"{{0}}({{1}}, {{2}}, {fields(len(given), 3)})"
    return Expr(template, (_outcome, fn, named, *given), found, label)


def look_up(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if current().told:
        what = f"`{library.name_of(fn)}` reads state of the host that this call may have changed."
        current().refuse("hidden-state", what)
    return shadows.shadow(_on_real_objects(fn, args, kwargs))


def from_cache(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What a function under `functools.lru_cache` gives for the caller's own objects.

    It is UNBOUND if the call has made or changed them, or if the entry may not stay.
    """
    values = [*args, *kwargs.values()]
    given = all(shadows.record_of(x) or constants.is_constant(host.pin(x)) for x in values)
    if current().detached or not given or hidden.holds_shadows(fn.__wrapped__):
        return UNBOUND
    hosted.refuse_stale(pending.Reach([fn]).changes)
    if pending.Reach([fn, *values]).changes:
        return UNBOUND
    path = _on_real_objects(fn, args, kwargs)
    for record in filter(None, map(shadows.record_of, values)):
        before = {
            key: unread.value for key, unread in record.initial.items() if type(unread) is Unread
        }
        if isinstance(record.kind, kinds.Object) and not heap.same_items(
            before, record.kind.items(record.real)
        ):
            current().restart()  # Filling the cache has set an attribute.
    info = fn.cache_info()
    return UNBOUND if info.currsize == info.maxsize else shadows.shadow(path)
