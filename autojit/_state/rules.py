"""Custom derivative rules. JAX may call one after the trace, so all it reads is held fixed."""

from __future__ import annotations

import functools
from typing import Any

import jax

from autojit import _private
from autojit._context import ownership, tickets
from autojit._state import escape, export, families, heap, host, kinds, pending, shadows, watching
from autojit._state.exprs import Expr, value_of
from autojit._state.trace import active, current, detached, is_array

CUSTOM = jax.custom_jvp, jax.custom_vjp


def has_users_rules(value: Any) -> bool:
    if type(value) not in CUSTOM:
        return False
    return ownership.package(vars(value).get("__module__")) not in ownership.STATELESS


def with_rewritten_rules(path: Expr) -> Any:
    """What traced code sees for a function that had its rules before the call."""
    twin, trace = object.__new__(type(path.value)), current()
    vars(twin).update(vars(path.value))
    for name in _private.RULES:
        if rule := vars(twin).get(name):
            setattr(twin, name, _held(Expr("getattr({0}, {1})", (path, name), rule, path.label)))
    trace.outside[id(twin)], trace.lists.kept[id(twin)] = path, twin
    return twin


def lasting(rule: Any) -> Any:
    """A rule that traced code defines. One that closes over traced state cannot outlast it."""
    if families.kind_of(rule) is not kinds.FUNCTION:
        return rule
    if not any(map(_is_state, map(value_of, _closed_over(rule)))):
        rule = export.real(rule)
        return _held(Expr("{0}", (rule,), rule))
    if current().eager:  # With no transformation outside, it runs during this trace or never.
        current().guard("{0}", Expr("{0}()", (tickets.is_eager,), True, "the transformation"))
    else:
        _watch(_closed_over(rule), pending.Reach([rule]))
    return rule


def argument(fn: Any, value: Any) -> Any:
    """A function or an object that the rules of `fn` will be given."""
    kind, record = families.kind_of(value), shadows.record_of(value)
    is_object = isinstance(kind, kinds.Object) and not jax.tree_util.is_tree_node(type(value))
    if kind is kinds.FUNCTION or (is_object and record):
        reach = pending.Reach([*map(vars(fn).get, _private.RULES), value])
        _watch([record.path] if is_object and record else _closed_over(value), reach)
    return value


def _closed_over(fn: Any) -> list[Any]:
    (leaving := export.Export())(fn)
    return [source.value for source in leaving.sources]


def _is_state(value: Any) -> bool:
    return is_array(value) or isinstance(families.kind_of(value), kinds.Object)


def _watch(paths: list[Any], reach: pending.Reach) -> None:
    """A rule reads their shadows, so it sees this call's changes, but too late to guard them."""
    watched = dict(current().watched)
    for path in paths:
        if type(path) is Expr and not is_array(path.value):
            watching.watch(path, reach.names)
    for value in reach.found.values():  # It can be given no input.
        if type(value) is host.Host and type(value.expr.value) in host.NUMBERS:
            host.pin(value)
    current().watched = watched


def _held(path: Expr) -> Any:
    watching.watch(path, set())
    return functools.wraps(path.value)(_Detached(path.value))


class _Detached:
    def __init__(self, rule: Any) -> None:
        self.rule = rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer = active()
        with detached(escape.Passage(escape.DEVICE)) as trace:
            result = shadows.shadow(Expr("{0}", (self.rule,), self.rule))(*args, **kwargs)
            for record in (r for r in trace.records.values() if r.kind.mutable):
                now = heap.contents(record.shadow, record.kind)
                if heap.has_changed(record.shadow, record.initial, now):
                    what = f"A custom derivative rule changes `{record.path.label}`."
                    trace.refuse("hidden-state", what)
        if outer and (trace.ticket or trace.rules_speak):
            outer.rules_speak = True
        return result
