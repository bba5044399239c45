"""Custom derivative rules. JAX may call one after the trace, so all it reads is held fixed."""

from __future__ import annotations

import functools
from typing import Any

import jax

from autojit import _private, _rewrite
from autojit._context import ownership
from autojit._state import escape, export, families, heap, kinds, shadows, watching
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
    """A rule that traced code defines, or what a rule will be given besides arrays."""
    if families.kind_of(rule) is not kinds.FUNCTION:
        record = shadows.record_of(rule)
        if record and not jax.tree_util.is_tree_node(type(rule)):
            _watch(
                [record.path], {name for name in object.__dir__(record.real) if name[:2] != "__"}
            )
        return rule
    (leaving := export.Export())(rule)
    held = [source.value for source in leaving.sources]
    if any(map(_is_state, map(value_of, held))):  # It stays as it is.
        codes = [fn.__code__ for fn in leaving.nodes if families.kind_of(fn) is kinds.FUNCTION]
        names = {name for code in codes for name in _rewrite.names(_rewrite.original(code))}
        _watch([path for path in held if type(path) is Expr and not is_array(path.value)], names)
        return rule
    rule = export.real(rule)
    return _held(Expr("{0}", (rule,), rule))


def _is_state(value: Any) -> bool:
    return is_array(value) or isinstance(families.kind_of(value), kinds.Object)


def _watch(paths: list[Expr], names: set[str]) -> None:
    """A rule reads their shadows, so it sees this call's changes, but too late to guard them."""
    watched = dict(current().watched)
    for path in paths:
        watching.watch(path, names)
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
