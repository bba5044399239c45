"""Text made from values that are not known yet. The host makes it when they are."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autojit._host import convert, library, policy, watching
from autojit._host.calls import edits, results, schedule, settings, uses
from autojit._host.calls.request import Request
from autojit._host.policy import Kind
from autojit._numpy import contents
from autojit._objects import adapter_lookup, adapters, graphdefs, namespaces, shadows
from autojit._objects.lists import ListView
from autojit._rewrite import mentions
from autojit._trace.arrays import is_tracer
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values import host, leaf_types, protocol, stacked
from autojit._values.deferred import Later
from autojit._values.foreign import Held, Known, is_foreign
from autojit._values.host import Host
from autojit._values.ndarrays import NDArray, Staged
from autojit._values.numbers import Number
from autojit._values.stacked import Run

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"s": str, "r": repr, "a": ascii}


def render(fn: Callable[..., Any], *args: object, is_text: bool = True) -> Any:
    """`fn(*args)`, where `fn` only formats: now, at each call, or once the device has run."""
    if all(type(arg) is str for arg in args):
        return fn(*args)
    walk = graphdefs.Flattener(_is_unknown, _opened)
    graphdef = walk(args)
    if not walk.leaves:
        _guard_constants(args)
        return library.enter(convert.ArgumentConverter(convert.PIN), fn, args, {})
    is_plain = all(type(node) in (tuple, list, dict) for node in walk.nodes)
    if is_plain and all(type(leaf) is Host for leaf in walk.leaves):
        fn = settings.for_line(is_unhandled=False)(fn)
        return host.compute("{0}(*{1})", fn, graphdefs.build(graphdef, walk.leaves, {}))
    if known := [leaf for leaf in walk.leaves if type(leaf) is Known]:  # It may yet change.
        subject = None if known[1:] else known[0]
        return schedule.call(Request(fn, args, {}, Kind.READ, "format", subject))
    if any(map(_may_change, walk.leaves)):
        types = (results.of_value(""),) * is_text
        return schedule.call(Request(fn, args, {}, Kind.READ, "format", types=types))
    for cls in filter(current().is_users, {*map(type, walk.nodes)}):
        _refuse_changes_by_text(cls)
    edits.refuse_stale(edits.missed(shown=args))
    now = [Host(leaf.expr) if type(leaf) is Host else leaf for leaf in walk.leaves]
    # The arguments are rebuilt, since their lists and arrays may yet change.
    given = graphdefs.build(graphdef, now, {})
    return Later(settings.for_line(is_unhandled=True)(fn), given, is_text)


def _may_change(leaf: object) -> bool:
    """Whether a later host call may change the result of an earlier one."""
    if type(leaf) is not Held:
        return False
    return not uses.is_typed(leaf) or not policy.is_immutable(leaf.python_type())


def _refuse_changes_by_text(cls: type) -> None:
    """Refuse a class whose text sets an attribute, since the host makes that text from a copy."""
    for name in "__str__", "__repr__", "__format__":
        code = getattr(inspect.unwrap(getattr(cls, name)), "__code__", None)
        if code and mentions.stored_attributes(code):
            what = f"`{cls.__name__}.{name}` sets an attribute, and shows a value that is traced."
            current().refuse("needs-a-value", what)


def _guard_constants(args: tuple[Any, ...]) -> None:
    """Guard the print options and the module attributes that text made at trace time shows."""
    for value in graphdefs.outline(args, lambda value: adapter_lookup.adapter_of(value) is None)[1]:
        if type(value) is np.ndarray:
            settings.guard_printing()
        elif namespaces.is_users_namespace(value) and type(args[0]) is str:
            fields = re.findall(r"\{\w*\.([\w.]+)", args[0])  # as in "{0.rate}".format(config)
            chains = [tuple(field.split(".")) for field in fields]
            watching.watch(Expr("{0}", (value,), value, value.__name__), chains)


def _is_unknown(value: object) -> bool:
    held = type(value) in (Later, Run, stacked.Maybe) or is_foreign(value)
    return held or leaf_types.is_traced(value)


def _opened(value: Any) -> Any:
    value = shadows.read(value)
    if is_foreign(value):
        return value
    if type(value) is NDArray and contents.place_of(value) <= contents.Place.HOST:
        return contents.on_host(value)
    if callable(value) and not isinstance(adapter_lookup.adapter_of(value), adapters.Object):
        return _Shown(value) if adapter_lookup.adapter_of(value) else value
    shadows.open_slots(value)
    if type(value) is list and ListView(value).has_runs and not current().scope.axes:
        ListView(value).expand_on_host()
    return host.frozen(value) if host.is_numpy(value) and value.ndim else value


class _Shown:
    """A function inside a value that is being formatted."""

    def __init__(self, fn: object) -> None:
        self.text = repr(fn)

    def __call__(self) -> None: ...

    def __repr__(self) -> str:
        return self.text


def _field(value: object, conversion: str, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion else value, spec)


def _joined(*parts: str) -> str:
    return "".join(parts)


def format_field(value: object, conversion: str, spec: object) -> object:
    """One field of an f-string, such as `{value!r:>8}`."""
    if (
        type(spec) is str
        and not conversion
        and (is_tracer(value) or type(value) in (Number, Staged))
    ):
        _check_spec(value, spec)
    return render(_field, value, conversion, spec)


def _check_spec(value: Any, spec: str) -> None:
    """Raise now what the format would raise for any value of this type, so a handler can see it."""
    if not is_tracer(value):
        format(value.__class__(), spec)
    elif spec and isinstance(value.dtype, np.dtype):
        format(np.zeros((1,) * value.ndim, value.dtype)[()], spec)


def concatenate(*parts: object) -> object:
    """The parts of an f-string, joined."""
    return render(_joined, *parts)


def call_method(
    text: object, name: str, args: Sequence[object], kwargs: Iterable[tuple[str, object]]
) -> object:
    """Call a method of text on the host. The keywords come as pairs."""
    return getattr(text, name)(*args, **dict(kwargs))


@protocol.evaluated.plain
def evaluated(value: object) -> Any:
    """Text or a summary of traced values, by a callback, now that the program itself needs it."""
    if type(value) is not Later:
        return value
    name, types = ("text", (results.of_value(""),)) if value.is_text else ("a summary", ())
    return uses.needed(schedule.call(Request(_itself, (value,), {}, Kind.PURE, name, types=types)))


def as_index(key: object) -> object:
    """A subscript's key, with each summary in it, such as `np.argmin(history)`, worked out."""
    if type(key) is Later and not key.is_text:
        found = evaluated(key)
        return found.array if type(found) is Held and found.array is not None else found
    if type(key) is slice and Later in map(type, ends := (key.start, key.stop, key.step)):
        return slice(*map(as_index, ends))
    return tuple(map(as_index, key)) if type(key) is tuple and Later in map(type, key) else key


def _itself(value: object) -> object:
    return value


def _once_evaluated(operation: Callable[..., Any], value: Later, /, *args: object) -> Any:
    return operation(evaluated(value), *args)


for _operation in protocol.truth, protocol.to_device, protocol.length, protocol.item:
    _operation.of(Later)(functools.partial(_once_evaluated, _operation))
