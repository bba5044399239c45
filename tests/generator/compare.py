"""Run a program plain and decorated, one top-level statement at a time, and compare everything."""

import ast
import collections
import contextlib
import dataclasses
import io
import itertools
import linecache
import math
import random
import re
import traceback
import types
import warnings
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from oracle import Plain

from autojit import AutojitError, autojit

EXACT = 2**22  # Derivatives can grow by multiplication, and are rounded beyond about this.
EXPECTED = ValueError, AssertionError, ZeroDivisionError, IndexError
_files = itertools.count()


class Outcome(NamedTuple):
    verdict: str  # "same", "refused", "different", "crashed", or "invalid" for a bad program
    cause: str = ""  # the same for programs that fail in the same way
    detail: str = ""

    @property
    def failed(self):
        return self.verdict not in ("same", "refused")


def array(values):
    return jax.device_put(np.asarray(values, np.float32))


def inputs(seed, length=6, unit=1):
    """A vector and a matrix of multiples of `unit`, and a vector of ints."""
    draw = np.random.RandomState(seed).randint
    x, w = unit * draw(-3, 4, length), unit * draw(-2, 3, (length, length))
    return array(x), array(w), jax.device_put(draw(0, 6, length, np.int32))


def row_by_row(fn):
    return lambda rows: jnp.stack([fn(row) for row in rows])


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
    """Map the path of everything reachable to its type and value, or to an alias's first path."""
    if isinstance(value, jax.Array):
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


class World:
    """The globals of one run of a program."""

    def __init__(self, jit):
        self.scope = {"__name__": "generated", "jit": jit, "autojit": autojit}
        self.scope |= {"jax": jax, "jnp": jnp, "np": np, "math": math, "nnx": nnx, "eqx": eqx}
        self.scope |= {"dataclasses": dataclasses, "random": random, "types": types}
        self.scope |= {"collections": collections, "itertools": itertools}
        self.earlier = []
        self.scope["vmap"] = row_by_row if isinstance(jit, Plain) else jax.vmap
        self.scope |= {"array": array, "inputs": inputs}

    def run(self, code):
        """What the statement printed and raised."""
        self.earlier.append(self.scope.get("result"))
        self.scope["result"] = error = None
        with contextlib.redirect_stdout(io.StringIO()) as text:
            try:
                exec(code, self.scope)
            except Exception as raised:
                error = raised
        # The sign of a zero depends on the order of a sum, and an array's padding on the sign.
        return re.sub(r"(?<=\[) +| +(?= )", "", re.sub(r"-(?=0\.)", "", text.getvalue())), error

    def state(self):
        flatten(self.earlier, "", {}, {})  # It raises if an earlier result has been donated.
        roots = {name: self.scope.get(name) for name in "box other COUNT TOTAL result".split()}
        roots["cells"] = self.scope.get("peek", tuple)()
        return flatten(roots, "", {}, {})


def rounded(got, want):
    """Whether two arrays differ by rounding alone. Only a derivative can need it: `max` shares its
    own among tied entries, and thirds add up differently in another order."""
    if got is None or got[0] != want[0] or want[0] != "float32":
        return False
    got, want = np.array(got[1]), np.array(want[1])
    if got.shape != want.shape or not np.any(want * 2**16 % 1):
        return False
    return np.max(np.abs(got - want)) <= 1e-6 * np.max(np.abs(want))


def difference(got, want, mixed):
    for path, (kind, value) in want.items():
        if got.get(path) == (kind, value) or rounded(got.get(path), (kind, value)):
            continue
        # A variable that is a Python float on one path and an array on another is an array.
        if not (mixed and kind == "float" and got.get(path) == ("float32", value)):
            cause = "value" if got.get(path, [None])[0] == kind else "type"
            return Outcome("different", cause, f"{path[1:]} is {got.get(path)}, not {kind, value}")
    return None


def is_exact(state):
    floats = [value for kind, value in state.values() if kind == "float32"]
    return all(np.max(np.abs(value)) < EXACT for value in floats)


def unexpected(error):
    if isinstance(error, AutojitError):
        return Outcome("refused", str(error).rpartition("#")[2], str(error))
    gist = re.sub(r"\d+", "N", str(error).partition("\n")[0])[:50]
    detail = "".join(traceback.format_exception(error))
    return Outcome("crashed", f"{type(error).__name__}: {gist}", detail)


def statements(source):
    name = f"/generated/program{next(_files)}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return [compile(ast.Module([node], []), name, "exec") for node in ast.parse(source).body]


def compare(source, jit=autojit):
    with warnings.catch_warnings(action="ignore"):
        try:
            return _compare(statements(source), jit)
        except (SyntaxError, NameError) as error:  # Shrinking makes such programs.
            return Outcome("invalid", str(error))


def _compare(codes, jit):
    plain, compiled, done = World(Plain()), World(jit), []
    for code in codes:
        if "result" not in code.co_names:
            for world in plain, compiled:
                if error := world.run(code)[1]:
                    return unexpected(error)._replace(verdict="invalid")
            done.append(code)
            continue
        mixed, before = plain.scope.get("MIXED"), plain.state()
        (text, error), want = plain.run(code), plain.state()
        if type(error) not in (type(None), *EXPECTED):
            return unexpected(error)._replace(verdict="invalid")
        if not is_exact(want):
            break
        got_text, got_error = compiled.run(code)
        if got_error and type(got_error) is not type(error):
            return unexpected(got_error)
        if repr(got_error) != repr(error):
            return Outcome("different", "exception", f"{got_error!r}, not {error!r}")
        if got_text != text:
            return Outcome("different", "text", f"printed {got_text!r}, not {text!r}")
        try:
            got = compiled.state()
        except RuntimeError as deleted:
            return unexpected(deleted)
        if not (found := difference(got, want, mixed)):
            done.append(code)
            continue
        untouched = {path: entry for path, entry in before.items() if path[:7] != ".result"}
        if not error or difference(got, untouched, mixed):
            return found
        # A call that raises may leave things as they were. The plain run then has to forget it.
        plain = World(Plain())
        for earlier in done:
            plain.run(earlier)
    return Outcome("same")


def rungs(source):
    """The rung of each loop that the program's first call reaches."""
    world, found = World(autojit), []

    def explain(fn, *args):
        decisions = autojit.explain(fn, *args).decisions
        found.extend(each.outcome for each in decisions if each.construct == "loop")

    first = re.search(r"^result = (run|box\.run)\((.*)", source, re.MULTILINE)
    if first:
        world.scope["explain"] = explain
        for code in statements(f"{source[: first.start()]}explain({first[1]}, {first[2]}\n"):
            world.run(code)
    return found
