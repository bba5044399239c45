"""Notice that the host keeps a result or has changed it, as one that reuses a buffer does."""

import sys
from typing import Any

import numpy as np


def snapshot(value: Any) -> Any:
    """A copy of a result's NumPy arrays and built-in containers. All else is shared."""
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) is dict:
        return {key: snapshot(part) for key, part in value.items()}
    if type(value) in (list, tuple) or isinstance(value, tuple) and hasattr(value, "_make"):
        return getattr(value, "_make", type(value))(map(snapshot, value))
    return value


def is_unchanged(value: Any, earlier: Any) -> bool:
    """Whether a result is as it was when `earlier` was made by `snapshot`."""
    if value is earlier or type(value) is not type(earlier):
        return value is earlier
    if type(value) is np.ndarray:
        return bool(value.shape == earlier.shape and value.tobytes() == earlier.tobytes())
    if type(value) is dict:
        return [*value] == [*earlier] and all(map(is_unchanged, value.values(), earlier.values()))
    is_sequence = isinstance(value, list | tuple) and len(value) == len(earlier)
    return is_sequence and all(map(is_unchanged, value, earlier))


def _references(holder: tuple[Any, ...], at: int) -> int:
    return sys.getrefcount(holder[at])


_ONLY_ONE = _references((np.empty(0),), 0)


def is_only_holder(holder: tuple[Any, ...], at: int) -> bool:
    """Whether nothing else refers to `holder[at]`."""
    return _references(holder, at) <= _ONLY_ONE


def is_unshared(holder: tuple[Any, ...], at: int) -> bool:
    """Whether `holder[at]` is a writeable array whose memory nothing else has, or a tuple of such.

    Numbers and text may be in the tuple too.
    """
    cls = type(holder[at])
    if cls not in (np.ndarray, tuple):
        return holder[at] is None or np.isscalar(holder[at])
    if not is_only_holder(holder, at):
        return False
    if cls is tuple:
        return all(is_unshared(holder[at], k) for k in range(len(holder[at])))
    base = (holder[at].base,)  # This is one more reference to it.
    is_view = type(base[0]) is np.ndarray and base[0].base is None
    is_alone = base[0] is None or (is_view and _references(base, 0) == _ONLY_ONE + 1)
    return bool(is_alone and holder[at].flags.writeable)
