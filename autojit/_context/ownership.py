"""Whose code is whose: what is followed, what is trusted, and what is foreign.

Followed code is rewritten and traced. A trusted library runs as under `jax.jit`. Foreign code runs
on the host at every call. `_host/policy.py` has the exceptions, function by function.
"""

import functools
import importlib.machinery
import itertools
import os
import sys
import sysconfig
import traceback
from collections.abc import Container, Hashable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from autojit._report.errors import Place

HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep
PRELUDE = "autojit._python.prelude"

# Trusted libraries whose calls change nothing but their arguments, so a loop over them may roll.
STATELESS = frozenset(
    """autojit jax jaxlib numpy ml_dtypes opt_einsum equinox optax flax chex einops cyreal diffrax
    lineax optimistix jaxtyping distrax typing_extensions attr attrs pydantic pydantic_core
    builtins math cmath operator _operator functools _functools itertools collections _collections
    dataclasses typing _typing annotationlib types enum abc _abc copy copyreg contextlib numbers
    fractions decimal _decimal statistics string re json bisect _bisect heapq _heapq textwrap
    struct _struct array base64 binascii unicodedata colorsys keyword ast
    datetime _datetime graphlib""".split()
)
# Trusted libraries whose state lasts, so that a side that is not taken would change it.
STATEFUL = frozenset({"haiku", "numpyro"})
# Trusted too, but a loop that calls them does not roll. `autojit.skip` adds to these.
trusted = {*"sys inspect importlib warnings traceback weakref tensorflow_probability jmp".split()}
# Written in Python, but for input and output, so that following them would only end in a refusal.
_FOREIGN = frozenset(
    """absl loguru rich tqdm IPython treescope wandb mlflow clearml comet_ml neptune tensorboard
    tensorboardX orbax etils fsspec requests gym gymnasium""".split()
)
# Followed wherever they are. Flax's early stopping tests its metric with a Python `if`.
_FOLLOWED = "__main__", PRELUDE, "flax.training.early_stopping"
# Trusted, but followed where they are given a number that changes, on which they do arithmetic.
_ARITHMETIC = "optax.", "jax.example_libraries."
_BINDINGS = "_cython", "nanobind"  # Their function types belong to no module that can be imported.


def package(module: object) -> str:
    """The top-level package of a module's name, or "" for what is not a name."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def module_of(thing: object) -> str:
    """The module whose code runs when `thing` is called or used."""
    if type(thing) is FunctionType:
        return str(dict.get(thing.__globals__, "__name__", ""))
    cls = type(thing)
    if hasattr(cls, "__objclass__"):  # an unbound method that is written in C
        return str(thing.__objclass__.__module__)  # type: ignore[attr-defined]
    if cls.__name__ == "fortran":  # f2py's functions name no module.
        return "f2py"
    named = cls is type(len) or issubclass(cls, type) or is_compiled_function(thing)
    return str((getattr(thing, "__module__", None) if named else cls.__module__) or "builtins")


def is_compiled_function(thing: object) -> bool:
    """Whether `thing` is a function of an extension module that has a type of its own."""
    return callable(thing) and str(type(thing).__module__).startswith(_BINDINGS)


@functools.cache
def _is_standard(file: str) -> bool:
    """Whether a file is the standard library's, by whichever link it was reached."""
    homes = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), os.path.dirname(os.__file__)]
    homes.append(os.path.join(sys.base_exec_prefix, "DLLs"))  # Windows keeps extensions there.
    inside = tuple(os.path.normcase(os.path.realpath(home)) + os.sep for home in homes)
    folder = os.path.normcase(os.path.realpath(os.path.dirname(file))) + os.sep
    return file.startswith("<frozen") or folder.startswith(inside)


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package."""
    return not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


@functools.cache
def _has_extensions(top: str) -> bool:
    """Whether an installed package has compiled modules, whose objects could not be copied."""
    home, suffixes = vars(sys.modules[top]), tuple(importlib.machinery.EXTENSION_SUFFIXES)
    inside = (name for root in home.get("__path__", ()) for *_, ns in os.walk(root) for name in ns)
    return str(home.get("__file__")).endswith(suffixes) or any(n.endswith(suffixes) for n in inside)


def _uses_jax(module: ModuleType) -> bool:
    """Whether a module has imported JAX or autojit."""
    values = list(vars(module).values())
    homes = (v.__name__ if type(v) is ModuleType else type(v).__module__ for v in values)
    return not {"jax", "autojit"}.isdisjoint(map(package, homes))


def is_trusted(module: str) -> bool:
    """Whether the functions of `module` run as under `jax.jit`."""
    top = package(module)
    return top in STATELESS or top in STATEFUL or top in trusted


def is_followed_for_numbers(module: str) -> bool:
    """Whether a trusted module's function is followed where it is given a changing number."""
    return module.startswith(_ARITHMETIC) and package(module) not in trusted


def is_users(module: str, own_package: str) -> bool:
    """Whether the code of `module` is followed, as the decorated function's package always is."""
    if module in _FOLLOWED:
        return True
    top, loaded = package(module), sys.modules.get(module)
    file = vars(loaded).get("__file__") if loaded else None
    if top in STATELESS or top in STATEFUL or top.startswith(_BINDINGS):
        return False
    installed = bool(file) and is_installed(str(file))
    if top in sys.stdlib_module_names and (not file or _is_standard(file)):
        return False
    if top == own_package:
        return True
    if top in trusted or not (loaded and installed):
        return top not in trusted
    if top in _FOREIGN:
        return False
    return top not in sys.modules or not _has_extensions(top) or _uses_jax(loaded)


def is_foreign(module: str) -> bool:
    """Whether `module` is neither followed nor trusted."""
    return not (is_trusted(module) or is_users(module, ""))


def is_traced(builtins: Container[str]) -> bool:
    """Whether these are the builtins of a function or a frame that belongs to a trace."""
    return "@load" in builtins


def is_users_frame(frame: FrameType) -> bool:
    """Whether a frame runs rewritten code that is not autojit's own."""
    return is_traced(frame.f_builtins) and not frame.f_code.co_filename.startswith(HOME)


def traced_frames() -> Iterator[FrameType]:
    """The frames of the rewritten code that is running, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_traced(frame.f_builtins):
            yield frame
        frame = frame.f_back


def user_frames() -> Iterator[FrameType]:
    """The frames of the user's code that is being traced, innermost first."""
    return filter(is_users_frame, traced_frames())


def here() -> Place | None:
    """The line of the user's code that is being traced, if there is one."""
    for frame in user_frames():
        return Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    return None


def users_entries(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames of the user's traced code that the exception passed through, and their lines."""
    return [pair for pair in traceback.walk_tb(error.__traceback__) if is_users_frame(pair[0])]


def place_of(error: BaseException) -> Place | None:
    """The user's line that raised `error`, or else the one that is running."""
    for frame, line in users_entries(error)[-1:]:
        return Place(frame.f_code.co_filename, line, frame.f_code.co_name)
    return here()


def site() -> Any:
    """The instruction that the user's code is at, which is the same in every trace."""
    frame = next(user_frames(), None)
    return frame and (frame.f_code, frame.f_lasti)


def _span(code: CodeType, instruction: int) -> Hashable:
    return code, next(itertools.islice(code.co_positions(), instruction // 2, None))


def expression() -> Hashable:
    """The user's expression that is running, or None if autojit's own rewritten code is."""
    frame = next(traced_frames(), None)
    return _span(frame.f_code, frame.f_lasti) if frame and is_users_frame(frame) else None


def expression_of(error: BaseException) -> Hashable:
    """The user's expression that raised `error`, or None."""
    found, entry = None, error.__traceback__
    while entry:
        if is_users_frame(entry.tb_frame):
            found = _span(entry.tb_frame.f_code, entry.tb_lasti)
        entry = entry.tb_next
    return found
