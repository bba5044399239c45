"""Custom derivative rules. JAX may call one after the trace, so all it reads is held fixed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import jax

from autojit import _private
from autojit._context import ownership
from autojit._host import convert, watching
from autojit._host.calls import reachability
from autojit._host.closures import Closure
from autojit._ir.autodiff import injections
from autojit._objects import adapter_lookup, adapters, export, shadows, snapshots
from autojit._private import flax
from autojit._report.errors import AutojitError, Place, refusal
from autojit._trace.arrays import is_array
from autojit._trace.context import active, current, detached
from autojit._trace.exprs import Expr, Guard, value_of
from autojit._values import host, protocol
from autojit._values.varying import is_symbolic


def takes_rules(maker: object) -> bool:
    """Whether `maker` makes functions with custom derivatives, or is the type of one."""
    return maker is jax.custom_jvp or maker is jax.custom_vjp or flax.is_nnx_custom_vjp(maker)


def has_users_rules(value: object) -> bool:
    """Whether `value` is a `custom_jvp` or a `custom_vjp` function that the user wrote."""
    if not takes_rules(type(value)):
        return False
    is_librarys = ownership.package(vars(value).get("__module__")) in ownership.STATELESS
    return not (is_librarys and adapter_lookup.is_exported(value))  # It may only wrap a library's.


def with_rewritten_rules(path: Expr) -> Any:
    """What traced code sees for a function that had its rules before the call."""
    trace, real = current(), path.value
    rules = {
        name: _held(Expr("getattr({0}, {1})", (path, name), rule, path.label), name == "bwd")
        for name in _private.RULES
        if (rule := vars(real).get(name))
    }
    rules |= {"bwd": injections.guarded(rules["bwd"])} if "bwd" in rules else {}
    if flax.is_nnx_custom_vjp(type(real)):
        if "fwd" in rules and not all(type(n) is int for n in real.nondiff_argnums):
            rules["fwd"] = functools.partial(_with_diff_state, ownership.here(), rules["fwd"])
        twin = flax.nnx_custom_vjp_with(real, **rules)
    else:
        twin = object.__new__(type(real))
        vars(twin).update(vars(real) | rules)
    trace.objects.opaque[id(twin)], trace.lists.kept[id(twin)] = path, twin
    return twin


def _with_diff_state(place: Place | None, forward: Callable[..., object], *args: object) -> object:
    """Run a forward rule, unless Flax gives it state that it held back in a trace that is over."""
    if not active() and any(map(_private.is_of_another_program, jax.tree.leaves(args))):
        what = "`nnx.DiffState` keeps arrays of the call for a gradient that is taken outside it."
        raise refusal("cannot-leave", f"{what} Take the gradient inside.", place)
    return forward(*args)


def lasting(rule: Any, is_reverse: bool = False) -> object:
    """A rule that traced code defines, made to outlast the trace unless it closes over state."""
    if adapter_lookup.adapter_of(rule) is not adapters.FUNCTION:
        return rule
    if not any(map(_is_state, map(value_of, _closed_over(rule)))):
        copy = export.real(rule)
        held = _held(Expr("{0}", (copy,), copy), is_reverse)
        return _Copied(rule, held, is_reverse)
    if not current().is_eager():  # With no transformation outside, it runs in this trace or never.
        _watch(_closed_over(rule), [rule], is_reverse)
    return _Live(rule, rule, is_reverse)


def tie(fn: object, rules: Sequence[object]) -> None:
    """Have each use of `fn` tell its forward rules, which JAX may run only later."""
    if isinstance(primal := vars(fn).get(_private.RULES[0]), _Defined):
        primal.forward += [x for x in rules if isinstance(x, _Defined) and not x.is_reverse]


def argument(fn: object, value: object) -> object:
    """Watch a function or an object that the rules of `fn` will be given, and return it."""
    adapter, record = adapter_lookup.adapter_of(value), shadows.record_of(value)
    is_object = isinstance(adapter, adapters.Object) and not jax.tree_util.is_tree_node(type(value))
    if adapter is adapters.FUNCTION or (is_object and record):
        roots = [*map(vars(fn).get, _private.RULES), value]
        paths = [record.path] if is_object and record else _closed_over(value)
        _watch(paths, roots, is_reverse=bool(vars(fn).get("bwd")))
    return value


def _closed_over(fn: object) -> list[Any]:
    (leaving := export.Export())(fn)
    return [source.value for source in leaving.sources]


def _is_state(value: object) -> bool:
    return is_array(value) or isinstance(adapter_lookup.adapter_of(value), adapters.Object)


def _watch(paths: list[Any], roots: list[Any], is_reverse: bool) -> None:
    """Guard what a rule can reach now, since its own reads come too late to be guarded."""
    watched, reach = dict(current().reads.watched), reachability.Reach(roots, guarded=False)
    for path in paths:
        if type(path) is Expr and not is_array(path.value):
            with _for_a_rule(path, is_reverse):
                watching.watch_reached(path, reach)
    for value in reach.inputs:  # It can be given no input.
        if type(value.expr.value) in host.NUMBERS:
            host.pin(value)
    current().reads.watched = watched


@contextlib.contextmanager
def _for_a_rule(path: Expr, is_reverse: bool) -> Iterator[None]:
    """Note the guards on what a reverse rule reaches by `path`, which a pullback checks again."""
    reads = current().reads
    start = len(reads.steps)
    if is_reverse:  # A slot that another rule reads too needs a guard among these.
        reads.watched = {key: each for key, each in reads.watched.items() if key[1] is None}
    yield
    if is_reverse:
        reads.of_rules.append((path, [x for x in reads.steps[start:] if type(x) is Guard]))


def _held(path: Expr, is_reverse: bool) -> Any:
    with _for_a_rule(path, is_reverse):
        watching.watch(path)
    return functools.wraps(path.value)(_Detached(path.value))


@contextlib.contextmanager
def _sized(args: Sequence[object]) -> Iterator[None]:
    """Refuse if a rule fails on arrays of symbolic size. Python's would have been given ints."""
    try:
        yield
    except Exception as error:
        if isinstance(error, AutojitError) or not any(map(is_symbolic, jax.tree.leaves(args))):
            raise
        what = f"A derivative rule cannot take a size that varies. {type(error).__name__}: {error}"
        what, place = what.partition("\n")[0], ownership.place_of(error)
        if trace := active():
            trace.refuse("varying-size", what, place)
        raise refusal("varying-size", what, place) from None


class _Defined:
    """A rule that traced code defines. It is refused if it would read what Python's would not."""

    # A later trace watches the `__dict__` of a wrapper, which so must hold nothing of this one.
    __slots__ = ("__dict__", "__weakref__", "closure", "forward", "region", "traced", "uses")

    def __init__(self, rule: object, run: Callable[..., object], is_reverse: bool) -> None:
        functools.update_wrapper(self, run)
        self.traced, self.run, self.is_reverse, self.closure = rule, run, is_reverse, Closure(rule)
        self.place, self.region = ownership.here(), current().scope.stamps[-1]
        self.uses: list[Closure] = []  # its closure at each time that it fell due, if it is live
        self.forward: list[_Defined] = []  # the rules that this primal function is run in place of

    def fall_due(self) -> None:
        """Note that Python would run this rule now."""
        raise NotImplementedError

    def checked(self, run: Callable[[], object]) -> object:
        """Run the rule, now that JAX asks for it."""
        raise NotImplementedError

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        for rule in self.forward:
            rule.fall_due()
        with _sized(args):
            return self.checked(functools.partial(self.run, *args, **kwargs))

    def refuse(self, what: str) -> NoReturn:
        raise refusal("hidden-state", f"{what} Pass that as an argument.", self.place)


class _Copied(_Defined):
    """One that runs as a copy, with its closure as it was when it was defined."""

    def fall_due(self) -> None:
        trace = active()
        is_timely = trace is not None and self.region in trace.scope.stamps
        if (is_timely or self.is_reverse) and self.closure.has_changed(unless_merged=not is_timely):
            self.refuse("What this derivative rule closes over is changed after it is defined.")

    def checked(self, run: Callable[[], object]) -> object:
        self.fall_due()
        return run()


class _Live(_Defined):
    """One that closes over state, and runs on the trace's objects as they then are."""

    def fall_due(self) -> None:
        self.uses += [Closure(self.traced)] if active() else []

    def checked(self, run: Callable[[], object]) -> object:
        if any(closure.has_changed() for closure in self.uses):
            self.refuse("What this derivative rule closes over is changed before JAX runs it.")
        before = None if active() else self.closure.renewed()
        result = run()
        if before and before.has_changed():
            self.refuse("This derivative rule changes state after the call has ended.")
        return result


class _Detached:
    """A rule that runs in a trace of its own, and is refused if it changes anything."""

    def __init__(self, rule: Callable[..., object]) -> None:
        self.rule = rule

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        outer = active()
        with _sized(args), detached(convert.ArgumentConverter(convert.DEVICE)) as trace:
            result = protocol.shadow(Expr("{0}", (self.rule,), self.rule))(*args, **kwargs)
            for record in (r for r in trace.objects.records.values() if r.kind.mutable):
                now = snapshots.contents(record.shadow, record.kind)
                if snapshots.has_changed(record.shadow, record.initial, now):
                    what = f"A custom derivative rule changes `{record.path.label}`."
                    trace.refuse("hidden-state", what)
        if outer and (trace.host.ticket or trace.host.rules_have_output):
            outer.host.rules_have_output = True
        return result
