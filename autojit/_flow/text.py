"""Text made from values that are not known yet. The host makes it when they are."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from autojit._flow import hosted, library
from autojit._state import (
    escape,
    families,
    forms,
    host,
    kinds,
    namespaces,
    runs,
    shadows,
    standins,
    watching,
)
from autojit._state.exprs import Expr
from autojit._state.host import Host
from autojit._state.standins import Later, Run, Union
from autojit._state.trace import current

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"s": str, "r": repr, "a": ascii}


def render(fn: Callable[..., Any], *args: Any, is_text: bool = True) -> Any:
    """`fn(*args)`, where `fn` only formats: now, at each call, or once the device has run."""
    if all(type(arg) is str for arg in args):
        return fn(*args)
    walk = forms.Outline(_is_unknown, _opened)
    form = walk(args)
    if not walk.leaves:
        _guard_constants(args)
        return library.enter(escape.Passage(escape.PIN), fn, args, {})
    if all(type(leaf) is Host for leaf in walk.leaves) and all(
        type(n) in (tuple, list, dict) for n in walk.nodes
    ):
        return host.compute("{0}(*{1})", fn, args)
    for leaf in walk.leaves:
        current().leave_to_numpy(leaf)
    hosted.refuse_stale(hosted.missed_by_text(args))
    now = [Host(leaf.expr) if type(leaf) is Host else leaf for leaf in walk.leaves]
    return Later(fn, forms.build(form, now, {}), is_text)  # Its lists and arrays may yet change.


def _guard_constants(args: tuple[Any, ...]) -> None:
    """Text that is made once, now, may still depend on the host."""
    for value in forms.outline(args, lambda value: families.kind_of(value) is None)[1]:
        if type(value) is np.ndarray:
            options = Expr(
                "{0}()", (np.get_printoptions,), current().numpy_printing, "printoptions"
            )
            current().guard("{0} == {1}", options, options.value)
        elif namespaces.is_users_namespace(value) and type(args[0]) is str:
            names = set(re.findall(r"\.(\w+)", args[0]))  # as in "{0.rate}".format(config)
            watching.watch(Expr("{0}", (value,), value, value.__name__), names)


def _is_unknown(value: Any) -> bool:
    return standins.is_traced(value) or type(value) in (Later, Union, Run, standins.Maybe)


def _opened(value: Any) -> Any:
    value = shadows.read(value)
    if callable(value) and not isinstance(families.kind_of(value), kinds.Object):
        return _Shown(value) if families.kind_of(value) else value
    shadows.open_slots(value)
    if type(value) is list and runs.has_runs(value) and not current().loops:
        runs.expand_on_host(value)
    return host.frozen(value) if host.is_numpy(value) and value.ndim else value


class _Shown:
    """A function inside a value that is being formatted."""

    def __init__(self, fn: Any) -> None:
        self.text = repr(fn)

    def __call__(self) -> None: ...

    def __repr__(self) -> str:
        return self.text


def _field(value: Any, conversion: str, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion else value, spec)


def _joined(*parts: str) -> str:
    return "".join(parts)


def format_field(value: Any, conversion: str, spec: Any) -> Any:
    return render(_field, value, conversion, spec)


def concatenate(*parts: Any) -> Any:
    return render(_joined, *parts)


def call_method(text: Any, name: str, args: Any, kwargs: Any) -> Any:
    return getattr(text, name)(*args, **dict(kwargs))
