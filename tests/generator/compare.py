"""Run a program plain and decorated, one top-level statement at a time, and compare everything."""

import ast
import collections
import contextlib
import dataclasses
import dis
import functools
import io
import itertools
import linecache
import math
import os
import random
import re
import sys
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
from generator.outside import Outside, tidied
from generator.states import difference, flatten, is_exact

EXPECTED = ValueError, AssertionError, ZeroDivisionError, OverflowError, LookupError
NUDGES = 1 - 1e-4, 1 + 1e-4  # They move a program's thresholds by more than rounding can.
_files = itertools.count()


class Outcome(NamedTuple):
    # "same", "refused", "different" or "crashed"; "invalid" for a bad program; or "borderline" for
    # one whose path rounding decides
    verdict: str
    cause: str = ""  # the same for programs that fail in the same way
    detail: str = ""

    @property
    def failed(self):
        return self.verdict not in ("same", "refused", "borderline")


def array(values):
    return jax.device_put(np.asarray(values, np.float32))


def inputs(seed, length=6, unit=1):
    """A vector and a matrix of multiples of `unit`, and a vector of ints."""
    draw = np.random.RandomState(seed).randint
    x, w = unit * draw(-3, 4, length), unit * draw(-2, 3, (length, length))
    return array(x), array(w), jax.device_put(draw(0, 6, length, np.int32))


def row_by_row(fn):
    return lambda rows: jnp.stack([fn(row) for row in rows])


class World:
    """The globals of one run of a program."""

    def __init__(self, jit, stack, nudge=1):
        self.scope = {"__name__": "generated", "jit": jit, "autojit": autojit}
        self.scope |= {"jax": jax, "jnp": jnp, "np": np, "math": math, "nnx": nnx, "eqx": eqx}
        self.scope |= {"dataclasses": dataclasses, "random": random, "types": types}
        self.scope |= {"collections": collections, "itertools": itertools}
        self.scope |= {"contextlib": contextlib, "NUDGE": nudge}
        self.scope |= {"functools": functools, "io": io, "os": os, "sys": sys}
        self.earlier, self.outside = [], Outside(self.scope, stack)
        self.scope["vmap"] = row_by_row if isinstance(jit, Plain) else jax.vmap
        self.scope |= {"array": array, "inputs": inputs}

    def run(self, code):
        """What the statement printed and raised."""
        self.earlier.append(self.scope.get("result"))
        self.scope["result"] = error = None
        with contextlib.redirect_stdout(io.StringIO()) as text, self.outside.installed():
            try:
                exec(code, self.scope)
            except Exception as raised:
                error = raised
        return tidied(text.getvalue()), error

    def state(self, seen=None):
        roots = {name: self.scope.get(name) for name in "box other COUNT TOTAL result".split()}
        roots["cells"] = self.scope.get("peek", tuple)()
        seen = {} if seen is None else seen
        seen |= {id(value): name for name, value in self.outside.objects().items()}
        return flatten(roots, "", seen, {})

    def shared(self):
        """The ids of the arrays that the state holds twice, which donation may spoil."""
        self.state(seen := {})
        lists = {key: paths for key, paths in seen.items() if type(paths) is list}
        return {key for key, paths in lists.items() if sum(p[:7] != ".result" for p in paths) > 1}

    def has_lost_a_result(self):
        return any(kind == "donated" for kind, _ in flatten(self.earlier, "", {}, {}).values())


def has_run_out(error):
    """Whether `next` raised it, perhaps inside a generator, which changes its class."""
    return isinstance(error, StopIteration) or isinstance(error.__cause__, StopIteration)


def is_exit(error):
    """Whether a `raise` or an `assert` of the program's own began it, or a host call."""
    if has_run_out(error):
        return True
    entry = error.__traceback__
    while entry.tb_next:
        entry = entry.tb_next
    code = entry.tb_frame.f_code
    is_raise = dis.opname[code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and code.co_filename.startswith("/generated/")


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
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
        warnings.filterwarnings("error", "Explicitly requested dtype", UserWarning)  # It lost bits.
        try:
            codes, donates = statements(source), "donate=True" in source
            outcome = _compare(codes, World(jit, stack), donates, stack)
        except (SyntaxError, NameError) as error:  # Shrinking makes such programs.
            return Outcome("invalid", str(error))
        if outcome.verdict in ("different", "crashed") and source.count("EDGE") > 1:
            nudged = (World(Plain(), stack, nudge) for nudge in NUDGES)
            if any(_compare(codes, world, False, stack).failed for world in nudged):
                return outcome._replace(verdict="borderline")
        return outcome


def _compare(codes, compiled, donates, stack):
    plain, done = World(Plain(), stack), []
    for code in codes:
        if "result" not in code.co_names:
            for world in plain, compiled:
                if error := world.run(code)[1]:
                    return unexpected(error)._replace(verdict="invalid")
            done.append(code)
            continue
        before, shared = plain.state(), compiled.shared() if donates else ()
        outside_before = plain.outside.state()
        (text, error), want = plain.run(code), plain.state()
        if error and not (isinstance(error, EXPECTED) or has_run_out(error)):
            return unexpected(error)._replace(verdict="invalid")
        if not is_exact(want):
            break
        got_text, got_error = compiled.run(code)
        # Each world has its own classes.
        if got_error and type(got_error).__name__ != type(error).__name__:
            return unexpected(got_error)
        if repr(got_error) != repr(error):
            return Outcome("different", "exception", f"{got_error!r}, not {error!r}")
        if got_text != text:
            return Outcome("different", "text", f"printed {got_text!r}, not {text!r}")
        outside, got_outside = plain.outside.state(), compiled.outside.state()
        for name, state in outside.items():
            if got_outside[name] != state:
                return Outcome("different", "outside", f"{name}: {got_outside[name]}, not {state}")
        if not donates and compiled.has_lost_a_result():
            return Outcome("different", "donated", "an earlier result has been deleted")
        got = compiled.state()
        spoilt = {path for path, (kind, key) in got.items() if kind == "donated" and key in shared}
        if found := difference(got, {path: want[path] for path in want if path not in spoilt}):
            kept = [path for path in before if path[:7] != ".result" and path not in spoilt]
            if (
                not error
                or is_exit(error)
                or difference(got, {path: before[path] for path in kept})
            ):
                return Outcome("different", *found)
        # A call that has had effects on the host cannot be forgotten.
        if spoilt or (found and (outside != outside_before or "lookup" in outside)):
            break
        if not found:
            done.append(code)
            continue
        # Any other error may leave things as they were. The plain run then has to forget the call.
        plain = World(Plain(), stack)
        for earlier in done:
            plain.run(earlier)
    return Outcome("same")


def rungs(source):
    """The rung of each loop that the program's first call reaches."""
    found = []

    def explain(fn, *args):
        decisions = autojit.explain(fn, *args).decisions
        found.extend(each.outcome for each in decisions if each.construct == "loop")

    source = source.replace("seen(run(box, *given, k, x), *given)", "run(box, *given, k, x)")
    first = re.search(r"^result = (run|box\.run)\((.*)", source, re.MULTILINE)
    if first:
        with contextlib.ExitStack() as stack:
            world = World(autojit, stack)
            world.scope["explain"] = explain
            for code in statements(f"{source[: first.start()]}explain({first[1]}, {first[2]}\n"):
                world.run(code)
    return found
