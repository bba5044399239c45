"""Whose code is this? The user's is rewritten; a library's runs as it does under `jax.jit`."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

from autojit._report.errors import Place

HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep
PRELUDE = "autojit._flow.prelude"
_STDLIB = sysconfig.get_path("stdlib") + os.sep

# Libraries whose calls change nothing but their arguments, so a loop that calls them may roll.
STATELESS = frozenset(
    """autojit jax jaxlib numpy scipy ml_dtypes equinox optax flax chex einops cyreal diffrax
    lineax optimistix jaxtyping distrax builtins math cmath operator _operator functools
    _functools itertools collections _collections dataclasses typing types enum abc copy
    copyreg contextlib numbers fractions decimal statistics string re json bisect _bisect
    heapq _heapq""".split()
)
# Libraries whose state lasts from call to call, where a side that is not taken would change it.
STATEFUL = frozenset({"haiku", "numpyro"})


def package(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def module_of(thing: Any) -> str:
    """The module whose code runs when `thing` is called or used."""
    if type(thing) is FunctionType:
        return str(dict.get(thing.__globals__, "__name__", ""))
    compiled = type(thing) is type(len) or type(thing).__name__ == "cython_function_or_method"
    named = compiled or isinstance(thing, type)
    return (thing if named else type(thing)).__module__ or "builtins"


@functools.lru_cache(maxsize=4096)
def _installed(file: str) -> bool:
    folders = file.split(os.sep)
    inside = "site-packages" in folders or "dist-packages" in folders
    return inside or file.startswith((_STDLIB, HOME, "<frozen"))


def is_users(module: str, own_package: str) -> bool:
    """Whether `module` lies outside the libraries, or in the decorated function's package."""
    if module in ("__main__", PRELUDE):
        return True
    top, loaded = package(module), sys.modules.get(module)
    file = vars(loaded).get("__file__") if loaded else None
    if top in STATELESS:
        return False
    if top == own_package:
        return True
    return (
        not _installed(file)
        if file
        else top not in sys.stdlib_module_names and not top.startswith("_cython")
    )


def is_traced(builtins: Any) -> bool:
    """Whether these are the builtins of a function or a frame that belongs to a trace."""
    return "@load" in builtins


def is_users_frame(frame: FrameType) -> bool:
    return is_traced(frame.f_builtins) and not frame.f_code.co_filename.startswith(HOME)


def user_frames() -> Iterator[FrameType]:
    """The frames of the user's code that is being traced, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users_frame(frame):
            yield frame
        frame = frame.f_back


def here() -> Place | None:
    for frame in user_frames():
        return Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    return None


def site() -> Any:
    """The instruction that the user's code is at, which is the same in every trace."""
    frame = next(user_frames(), None)
    return frame and (frame.f_code, frame.f_lasti)
