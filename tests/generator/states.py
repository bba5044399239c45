"""Take down all that a program can reach, and find where two such states differ."""

import re

import jax
import numpy as np
from flax import nnx

EXACT = 2**22  # Derivatives can grow by multiplication, and are rounded beyond about this.
# Values are compared exactly, unless they have one of these names. For each: the share by which it
# may be off, and the least size of which that is a share. XLA flushes subnormal floats to zero, and
# the terms of a derivative may cancel.
ROUNDED = {"fine": (1e-12, 1e-295), "coarse": (3e-5, 1e-33), "slope": (3e-5, 30)}
_NAMED = re.compile(rf"\.({'|'.join(ROUNDED)})\b")


def contents(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, nnx.Variable):
        return {"value": value[...]}
    # These are in slots, or in the class, or in the object's dict.
    items = {name: getattr(value, name, 0) for name in ("ticks", "total", "count")}
    own = getattr(value, "__dict__", {}).items()
    return items | dict(sorted((str(k), v) for k, v in own if not str(k).startswith("_pytree__")))


def flatten(value, path, seen, found):
    """Map the path of everything reachable to its type and value, or to an alias's first path.

    `seen` is given each object's first path, and all the paths of each array, by id.
    """
    if isinstance(value, jax.Array) and value.is_deleted():
        found[path] = "donated", id(value)
    elif isinstance(value, jax.Array):
        seen.setdefault(id(value), []).append(path)
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        data = jax.random.key_data(value) if is_key else value
        found[path] = str(value.dtype), np.asarray(data).tolist()
    elif isinstance(value, np.ndarray | np.generic):
        found[path] = f"NumPy {value.dtype}", value.tolist()
    elif value is None or type(value) in (bool, int, float, str):
        found[path] = type(value).__name__, value
    elif type(value) is not tuple and seen.setdefault(id(value), path) != path:
        found[path] = "alias", seen[id(value)]
    else:
        items = contents(value)
        found[path] = type(value).__name__, list(items)
        for key, item in items.items():
            flatten(item, f"{path}.{key}", seen, found)
    return found


def _shared_among_ties(got, want):
    """Whether two derivatives of an exact program differ by rounding alone. `max` shares its own
    among tied entries, and thirds add up differently in another order."""
    return np.any(want * 2**16 % 1) and np.max(np.abs(got - want)) <= 1e-6 * np.max(np.abs(want))


def _close(name, got, want):
    share, least = ROUNDED[name]
    finite = np.isfinite(want)
    size = np.abs(want[finite]).max(initial=least)
    agrees = (got == want) | (finite & (np.abs(got - want) <= share * size))
    # A derivative may be finite where eager JAX multiplies zero by infinity.
    return np.all(agrees | (np.isnan(want) & (np.isnan(got) | (name == "slope"))))


def _agree(path, kind, got, want):
    if got == want or kind not in ("float", "float32"):
        return got == want
    got, want = np.array(got), np.array(want)
    if got.shape != want.shape:
        return False
    if named := _NAMED.search(path):
        return _close(named[1], got, want)
    return kind == "float32" and _shared_among_ties(got, want)


def difference(got, want):
    """The cause and the detail of the first, if there is one."""
    for path, (kind, value) in want.items():
        same_type = path in got and got[path][0] == kind
        if not (same_type and _agree(path, kind, got[path][1], value)):
            detail = f"{path[1:]} is {got.get(path)}, not {kind, value}"
            return "value" if same_type else "type", detail
    return None


def is_exact(state):
    floats = [
        v for path, (kind, v) in state.items() if kind == "float32" and not _NAMED.search(path)
    ]
    return all(np.max(np.abs(value), initial=0) < EXACT for value in floats)
