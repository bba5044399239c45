"""Library calls that only read state of the host. A guard makes each again before every call."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import jax

from autojit._context import ownership
from autojit._flow import hosted, library, world
from autojit._state import constants, hidden, host, kinds, namespaces, pending, shadows
from autojit._state.exprs import Expr, fields, value_of
from autojit._state.host import Host
from autojit._state.standins import Unread
from autojit._state.trace import UNBOUND, current, unshadowed

_FILE_READERS = {"load", "loadtxt", "genfromtxt", "fromfile"}
_QUESTIONS = ("get", "is", "has", "contains", "exists", "read_")


def is_lookup(fn: Any, module: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it only reads state of the host, so that it can be called again at any time."""
    package, name, subject = ownership.package(module), library.name_of(fn), library.owner_of(fn)
    if package == "_operator" and args:
        subject, *args = args
    if fn is os.listdir or fn is logging.getLogger or (package == "glob" and name == "glob"):
        reads = True
    elif package in ("pathlib", "genericpath") or fn is os.getenv:
        reads = name.startswith(_QUESTIONS)
    elif subject is os.environ or type(subject) is ContextVar or world.is_callers(subject):
        standard = ownership.package(type(subject).__module__) in sys.stdlib_module_names
        reads = standard and name.startswith(_QUESTIONS)
    else:
        reads = package == "numpy" and name in _FILE_READERS
    return reads and all(constants.is_constant(host.pin(x)) for x in (*args, *kwargs.values()))


def _outcome(fn: Any, kwargs: Any, *args: Any) -> Any:
    try:
        return fn(*args, **kwargs)
    except Exception:
        return UNBOUND


def _on_real_objects(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Expr:
    """Make the call now, as a guard will make it before each later one."""

    def real(value: Any) -> Any:
        record = shadows.record_of(value)
        return Host(record.path) if record else host.pin(value)

    named = host.argument({key: real(value) for key, value in kwargs.items()})
    given = [host.argument(real(value)) for value in args]
    with jax.ensure_compile_time_eval(), unshadowed():
        found = _outcome(fn, value_of(named), *map(value_of, given))
        if found is UNBOUND:
            fn(*map(value_of, given), **value_of(named))
    label = f"{library.name_of(fn)}({', '.join(repr(x) for x in args if type(x) is str)})"
    template = f"{{0}}({{1}}, {{2}}, {fields(len(given), 3)})"
    return Expr(template, (_outcome, fn, named, *given), found, label)


def look_up(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if current().told:
        what = f"`{library.name_of(fn)}` reads state of the host that this call may have changed."
        current().refuse("hidden-state", what)
    return shadows.shadow(_on_real_objects(fn, args, kwargs))


def from_cache(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What a function under `functools.lru_cache` gives for the caller's own objects.

    It is UNBOUND if the call has made or changed them, or if the entry may not stay.
    """
    values = [*args, *kwargs.values()]
    given = all(shadows.record_of(x) or constants.is_constant(host.pin(x)) for x in values)
    if current().detached or not given or hidden.holds_shadows(fn.__wrapped__):
        return UNBOUND
    hosted.refuse_stale(pending.Reach([fn]).changes)
    if pending.Reach([fn, *values]).changes:
        return UNBOUND
    misses = fn.cache_info().misses
    path, info = _on_real_objects(fn, args, kwargs), fn.cache_info()
    if info.misses != misses:
        _catch_up(library.name_of(fn))
    return UNBOUND if info.currsize == info.maxsize else shadows.shadow(path)


def _outdated(record: shadows.Record) -> list[Any]:
    """The keys at which the real object has changed since its shadow was made."""
    owner, before = record.owner, record.initial
    now = namespaces.original_namespace(owner) if owner else record.kind.items(record.real)
    held = {key: slot.value for key, slot in before.items() if type(slot) is Unread}
    replaced = [key for key, value in held.items() if now.get(key, UNBOUND) is not value]
    return [*replaced, *(now.keys() - before.keys())]


def _was_read(record: shadows.Record, key: Any) -> bool:
    if key in record.initial:
        return record.initial[key].loaded is not UNBOUND
    return key in record.absent or (record.sized and not isinstance(record.kind, kinds.Object))


def _catch_up(name: str) -> None:
    """A cache is filled ahead of the call, which earlier lines must not be able to tell."""
    trace = current()
    records = [r for r in trace.records.values() if r.kind.mutable and not r.keys]
    changes = [(record, key) for record in records for key in _outdated(record)]
    for record, key in changes:
        if trace.conditions or _was_read(record, key):
            label = record.label(key)
            what = f"Filling the cache of `{name}` changes `{label}`. Call it once beforehand."
            trace.refuse("hidden-state", what)
    if changes:
        trace.restart()
