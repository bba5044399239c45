"""Notice that the host has changed a result since it gave it, as one that reuses a buffer does."""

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
