"""Why a call could not use a program: its failed guard, put in the user's terms."""

import collections
import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from autojit._private import flax
from autojit._report.errors import Place
from autojit._trace import templates
from autojit._trace.arrays import is_array
from autojit._trace.exprs import Expr, Guard, upstream
from autojit._values import host


class Cause(NamedTuple):
    """Why a function compiled, and what the user can do about it."""

    subject: str | None  # what changed, unless a compilation is to be expected
    text: str
    cure: str = "Keep it the same from call to call."


FIRST = Cause(None, "first call")
SETTINGS = Cause("settings", "JAX's settings, mesh or named axes changed", "Keep them fixed.")
OUTER_TRACE = Cause(
    "outer trace",
    "its last program held a value of an outer JAX transformation",
    "Pass that value as an argument, or decorate the outer function too.",
)
Source = tuple[str, str, str]  # a variable, its label, and what it held
_FOR_DATA = "Keep shapes fixed and use a mask, as with `np.where`."
_SOURCES = 32
_SIZED = (list, tuple, set, collections.deque)


@functools.lru_cache(maxsize=64)  # The guards on one path come together.
def shown(label: str) -> str:
    """A path as the user would write it. One that begins with a dot starts at the callable."""
    label = re.sub(r"^(\.func)*(\.__self__)?(?=\.|$)", "self", label) if label[:1] == "." else label
    return flax.without_nnx_slots(label)


def has_shape(value: object) -> bool:
    """Whether a value is a JAX array, a NumPy array or a `ShapeDtypeStruct`."""
    return is_array(value) or type(value) in (np.ndarray, jax.ShapeDtypeStruct)


def describe(value: Any) -> str:
    """A few words for a value. It runs none of the user's code."""
    cls = type(value)
    if has_shape(value):
        return _describe_array(value)
    if cls is int and value.bit_length() > 128:
        return f"an int of {value.bit_length()} bits"
    if value is None or host.is_host(value) or cls in (range, bytes):
        return f"{value!r:.60}"
    if cls is dict:
        return f"a dict with the keys {[key for key in value if type(key) in (str, int)]!r:.60}"
    if cls in _SIZED:
        return f"a {cls.__name__} of {len(value)}"
    if issubclass(cls, type) or (callable(value) and not hasattr(cls, "__getattr__")):
        return str(getattr(value, "__name__", f"a {cls.__name__}"))
    return f"a {cls.__name__}"


def _describe_array(value: Any) -> str:
    text = f"{value.dtype}[{','.join(map(str, value.shape))}]"
    if type(value) is np.ndarray:
        return f"NumPy {text}"
    aval = jax.typeof(value)
    if not aval.sharding.mesh.empty:
        spec = aval.sharding.spec
        text += f" on {aval.sharding.mesh.size} devices" + (f" as {spec}" if any(spec) else "")
    return f"weak {text}" if aval.weak_type else text


def _cure(old: str, value: Any) -> str:
    if has_shape(value) and f"[{','.join(map(str, value.shape))}]" not in old:
        return "It is not padded here, so keep it to a few shapes."
    if has_shape(value):
        return "Give it one dtype and one sharding."
    if type(value) in host.NUMBERS:
        return (
            "Its value is needed while tracing. If it sets a loop's length or decides a branch, "
            "annotate it `Traced`; if it sets a shape, round it to a few fixed values."
        )
    if type(value) in _SIZED:
        return "Pad it to a few fixed lengths, or keep its items in an array of one shape."
    return "Make it once and reuse it, or keep what varies in an array."


def _short(place: Place) -> str:
    return f"{os.path.basename(place.file)}:{place.line}"


class Clue(NamedTuple):
    """What one line of generated code is about. It holds text only, and so keeps nothing alive."""

    otherwise: Cause
    sources: tuple[Source, ...] = ()
    place: Place | None = None  # the line that needed the value

    def cause(self, variables: Mapping[str, Any]) -> Cause:
        """The cause of a failure at this line, given the variables of the generated code."""
        for name, label, old in self.sources:
            value = variables[name]
            if (new := describe(value)) != old:
                where = f", and {_short(self.place)} depends on it" if self.place else ""
                return Cause(label, f"`{label}` went from {old} to {new}{where}", _cure(old, value))
        return self.otherwise


def clues(steps: Iterable[Expr | Guard], names: Mapping[Expr, str]) -> list[Clue]:
    """A clue for each step. `names` has the variable of each expression."""
    sources: dict[Expr, list[Expr]] = {}  # the first few paths that each is worked out from
    for expr in upstream(names, lambda _: True):
        inner = (path for arg in expr.args if type(arg) is Expr for path in sources[arg])
        sources[expr] = [expr] if expr.label else [*dict.fromkeys(inner)][:_SOURCES]
    noted = functools.cache(lambda path: (names[path], shown(path.label), describe(path.value)))
    return [_clue(s, sources[s if isinstance(s, Expr) else s.subject], noted) for s in steps]


def _clue(step: Expr | Guard, paths: list[Expr], noted: Callable[[Expr], Source]) -> Clue:
    if isinstance(step, Expr) and step.label:
        return Clue(Cause(shown(step.label), f"`{shown(step.label)}` is no longer there"))
    if isinstance(step, Guard) and step.why:
        return Clue(Cause(step.why, step.why))
    label = shown(paths[0].label) if paths else ""
    name = f"`{label}`" if label else "the function"
    others = [arg for arg in step.args if type(arg) is Expr and arg.label]
    if isinstance(step, Guard) and len(others) > 1:
        listed = ", ".join(f"`{shown(path.label)}`" for path in others[:3])
        listed += ", ..." * (len(others) > 3)
        return Clue(Cause(label, f"which of {listed} are the same object changed"))
    if step.template == templates.LACKS:
        key = step.args[1] if type(step.args[1]) is str else describe(step.args[1])
        return Clue(Cause(label, f"`{key}` was added to {name if label else 'its module'}"))
    if step.template == templates.HAS_KEYS and paths and paths[0].value is None:
        return Clue(Cause(label, f"the attributes of {name} changed"))
    sources = tuple(map(noted, paths))
    cure = _cure(*((sources[0][2], paths[0].value) if paths else ("", None)))
    subject = step.subject if isinstance(step, Guard) else step
    if subject.data and not subject.label:
        where = f" at {_short(subject.place)}" if subject.place else ""
        text = f"the data in {name} gave another size, length or constant{where}"
        return Clue(Cause(label, text, _FOR_DATA), sources, subject.place)
    place = subject.place if isinstance(step, Guard) else None
    return Clue(Cause(label, f"{name} changed", cure), sources, place)
