"""Library calls that touch the host outside the program.

Output is made at every call, from inside the program. What is only read is left to `lookups`.
What can be neither, such as a draw from a global stream, is refused.
"""

from __future__ import annotations

import dis
import os
import random
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from autojit import _private
from autojit._context import ownership
from autojit._flow import access, hosted, library
from autojit._state import (
    escape,
    families,
    forms,
    kinds,
    standins,
)
from autojit._state.exprs import Expr
from autojit._state.host import Host
from autojit._state.trace import current

LOCKS = type(threading.Lock()), type(threading.RLock())
_CLOCKS = {"time", "time_ns", "now", "today", "utcnow", "localtime", "gmtime", "ctime", "asctime"}
_HIDDEN = {
    "builtins": {"input", "open"}, "io": {"open"}, "_io": {"open"},
    "posix": {"urandom", "times", "getrandom"}, "nt": {"urandom", "times"},
    "uuid": {"uuid1", "uuid4"}, "datetime": _CLOCKS,
}  # fmt: skip
_OUTPUT = {"pprint", "pathlib", "shutil", "posix", "nt", "os", "absl", "tqdm", "wandb", "loguru",
           "subprocess", "unittest"}  # fmt: skip
_PRINTERS = {"pprint", "pp", "write", "update", "log", "debug", "info", "warning", "error", "flush"}
_DISPLAYS = {
    **dict.fromkeys(("pprint", "absl", "tqdm", "loguru"), _PRINTERS),
    "equinox": {"tree_pprint"}, "flax": {"display"}, "treescope": {"display", "show"},
    "rich": {"print", "pprint", "print_json"}, "IPython": {"display"},
}  # fmt: skip
_ONLY_SHOW = {name for names in _DISPLAYS.values() for name in names}
_SEEDED = random.Random, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence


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
    known |= module == "unittest.mock" and name in ("__enter__", "start")  # It patches.
    if type(owner) in LOCKS and is_callers(owner):  # It is not held while tracing.
        known |= id(owner) in current().locks or not _is_statement()
    if drawn or unseeded or reseeds or known:
        current().refuse("hidden-state", f"`{name}` depends on hidden state of the host.")


def refuse_adoption(fn: Any, kwargs: dict[str, Any]) -> None:
    """A new Linen module joins the one that is running, which a warm call could not repeat."""
    trace, linen = current(), sys.modules.get("flax.linen")
    makes = linen and issubclass(type(fn), type) and issubclass(fn, linen.Module)
    if makes and "parent" not in kwargs and _private.linen_parent() is trace.linen_parent:
        if trace.linen_parent is not None:
            what = "This line adds a layer to a Linen module that was running before the call."
            trace.refuse("hidden-state", f"{what} Decorate the caller of `init` or `apply`.")
        trace.guard("{0} is None", Expr("{0}()", (_private.linen_parent,), None, "Linen's module"))


def refuse_leak(fn: Any, args: Sequence[Any]) -> None:
    owner = library.owner_of(fn)
    if is_callers(owner) and ownership.package(type(owner).__module__) in sys.stdlib_module_names:
        if any(type(leaf) is not Host for leaf in forms.outline(args, standins.is_traced)[1]):
            label = current().outside[id(owner)].label
            current().refuse("hidden-state", f"`{label}` is given a traced value.")


def global_streams() -> Any:
    state = _private.numpy_stream().get_state(legacy=False)
    numpy = repr({**state, "state": state["state"].get("pos")})
    return random.getstate(), numpy, bytes(state["state"].get("key", b""))


def is_callers(thing: Any) -> bool:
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
    if name in _DISPLAYS.get(package, ()):
        return True
    owner = library.owner_of(fn)
    if owner is os.environ and name in ("__setitem__", "__delitem__"):
        return True
    return (writes or is_callers(owner) or bool(_home_of(owner))) and _is_statement()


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
    current().told |= library.name_of(fn) not in _ONLY_SHOW
    if owner is None:
        hosted.call(fn, *args, **kwargs)
    elif home := _home_of(owner):
        hosted.call(_at_home, home, library.name_of(fn), *args, **kwargs)
    else:
        hosted.call(access.method_of, owner, library.name_of(fn), *args, **kwargs)
