"""One compiled program, and the flat Python function that is written to call it."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
from jax.extend import core

from autojit import _private
from autojit._capture.arguments import Signature
from autojit._capture.capture import Capture
from autojit._context import tickets
from autojit._dispatch import options
from autojit._report import tracebacks
from autojit._state.exprs import Expr, Guard, Writer
from autojit._state.forms import Const, Leaf, Node
from autojit._state.trace import is_tracer

MISS = object()  # what the function returns if a guard fails
FUNCTION = "@fn"


class Stale(Exception):
    """JAX's settings are not those that the program was traced under."""


def _flat(jaxpr: Any, name: str) -> Callable[..., Any]:
    """`jax.jit` traces this again whenever a setting changes, so the warm path need check none."""
    first: list[Any] = []

    def flat(*args: Any) -> Any:
        now = _private.settings()
        if jax.config.jax_disable_jit or now != (first or [now])[0]:  # type: ignore[attr-defined]
            raise Stale
        first[:] = [now]
        return tuple(core.jaxpr_as_fun(jaxpr)(*args))

    flat.__name__ = flat.__qualname__ = name
    return flat


def head(signature: Signature, names: Sequence[str]) -> str:
    """The parameter list of generated code, in the shape of the user's."""
    parts, named = list(names[: signature.named]), signature.named
    parts.insert(signature.positional, f"*{names[named]}" if signature.star else "*")
    if signature.positional_only:
        parts.insert(signature.positional_only, "/")
    return ", ".join([*parts, "fn", *([f"**{names[-1]}"] if signature.double_star else [])])


def renamed(function: Callable[..., Any], signature: Signature) -> types.CodeType:
    """Give the parameters the user's names, which so never appear in source text."""
    names = [*signature.names[: signature.named], FUNCTION, *signature.names[signature.named :]]
    rest = [f"@{name}" for name in function.__code__.co_varnames[len(names) :]]
    return function.__code__.replace(co_varnames=(*names, *rest))


def bound(code: types.CodeType, scope: dict[str, Any], fn: Any) -> Callable[..., Any]:
    own = type(fn) is types.FunctionType
    function = types.FunctionType(code, scope, None, fn.__defaults__ if own else None)
    function.__kwdefaults__ = {**((own and fn.__kwdefaults__) or {}), FUNCTION: fn}
    function.__qualname__ = getattr(fn, "__qualname__", "function")  # for Python's TypeErrors
    return function


def binder(fn: Any) -> Callable[..., Any]:
    """A function with the parameters of `fn`, which returns their values."""
    signature, writer = Signature.of(fn), Writer()
    names = [f"v{i}" for i in range(len(signature.names))]
    writer.lines.append(f"return [{', '.join(names)}]")
    return bound(renamed(writer.function(head(signature, names)), signature), {}, fn)


def _raise(errors: dict[int, Any], code: Any, leaves: Any) -> NoReturn:
    builder, place = errors[int(code)]
    tracebacks.raise_at(builder(leaves, {}), place)


def _checked(errors: dict[int, Any], code: Any, outputs: Any) -> Any:
    """Under an outer trace the host cannot see the code, so the outer program has to raise."""
    import equinox

    places = "\n".join(str(place) for _, place in errors.values())
    message = f"A function under @autojit raised an exception at one of these lines:\n{places}"
    return equinox.error_if(outputs, code != 0, message)


class Program:
    """It refers to none of the objects that it was traced on."""

    def __init__(self, captured: Capture, name: str, jit: dict[str, Any]) -> None:
        signature = Signature.of(captured.arguments.fn.value)
        flat = _flat(captured.jaxpr, name)
        self.jitted, run = options.jitted(flat, captured, jit)
        self.keeps = not any(map(is_tracer, captured.jaxpr.consts))  # No outer trace leaks in.
        writer = _Generator(captured).writer
        names = [writer.names[root] for root in captured.arguments.roots]
        self.code = renamed(writer.function(head(signature, names)), signature)
        self.scope = writer.scope
        self.scope.update(run=run, MISS=MISS, Stale=Stale, Tracer=jax.core.Tracer)

    def bind(self, fn: Any, run: Callable[..., Any] | None = None) -> Callable[..., Any]:
        return bound(self.code, self.scope | {"run": run} if run else self.scope, fn)


class _Generator:
    def __init__(self, captured: Capture) -> None:
        self.captured, trace = captured, captured.trace
        self.writer = writer = Writer(captured.arguments.roots)
        writer.names[captured.arguments.fn] = "fn"
        for step in trace.steps:
            if type(step) is Guard:
                writer.lines.append(
                    f"if not ({writer.text(step.template, step.args)}): return MISS"
                )
            else:
                writer.name(step)
        inputs = ", ".join(
            "ticket" if e is trace.ticket else writer.name(e) for e in captured.inputs
        )
        host = [source.value for source in captured.sources if type(source.value) is Expr]
        for arg in (
            *host,
            *trace.for_effects,
            *(arg for write in captured.writes for arg in write.args),
        ):
            writer.name(arg)
        # A path that is not there, or arithmetic that raises, is one more failed guard.
        writer.lines = [
            "try:",
            " pass",
            *(f" {line}" for line in writer.lines),
            "except Exception: return MISS",
        ]
        call = f"run({inputs})"
        if trace.ticket in captured.inputs:
            values = ", ".join(map(writer.name, trace.for_effects))
            call = f"{writer.constant(tickets.call)}({writer.constant(_with_ticket)}(run, [{inputs.replace('ticket', 'None')}]), [{values}])"
        writer.lines += [f"try: o = {call}", "except Stale: return MISS"]
        self.positions = {id(tracer): i for i, tracer in enumerate(captured.outputs)}
        self._finish()

    def _leaf(self, index: int) -> str:
        value, convert = self.captured.sources[index]
        text = f"o[{self.positions[id(value)]}]" if is_tracer(value) else self.writer.name(value)
        return f"{self.writer.constant(convert)}({text})" if convert else text

    def _inline(self, form: Any) -> str | None:
        """Source for a form that is only tuples around leaves."""
        if type(form) is Leaf:
            return self._leaf(form.index)
        if type(form) is Const:
            return self.writer.constant(form.value)
        assert type(form) is Node
        parts = (
            [self._inline(child) for _, child in form.children] if form.meta is tuple else [None]
        )
        return None if None in parts else f"({''.join(f'{part}, ' for part in parts)})"

    def _finish(self) -> None:
        captured, writer, lines = self.captured, self.writer, self.writer.lines
        leaves = f"({''.join(self._leaf(i) + ', ' for i in range(len(captured.sources)))})"
        if captured.fault is not None:
            code, errors = self._inline(captured.fault), writer.constant(captured.errors)
            lines.append(
                f"if isinstance({code}, Tracer): o = {writer.constant(_checked)}({errors}, {code}, o)"
            )
            lines.append(f"elif {code}: {writer.constant(_raise)}({errors}, {code}, {leaves})")
        texts = [self._inline(form) for form in captured.forms]
        if None in texts:
            lines.append(f"leaves, memo = {leaves}, {{}}")
        for i, (text, builder) in enumerate(zip(texts, captured.builders, strict=True)):
            lines.append(f"w{i} = {text or writer.constant(builder) + '(leaves, memo)'}")
        stores, appends = [], []
        for i, write in enumerate(captured.writes, 1):
            statement = write.template.format(*map(writer.name, write.args), f"w{i}")
            if "+=" in write.template:
                lines.append(f"n{i} = len({writer.name(write.args[0])})")
                appends.append(f" if len({writer.name(write.args[0])}) == n{i}: {statement}")
            else:
                appends.append(f" {statement}")
            stores.append(f" {statement}")
        if (
            stores
        ):  # After an interrupt they are all made again, so that no object is left half new.
            lines += ["try:", *stores, "except BaseException:", *appends, " raise"]
        lines.append("return w0")


def _with_ticket(run: Callable[..., Any], inputs: list[Any]) -> Callable[[int], Any]:
    return functools.partial(_ticketed, run, inputs)


def _ticketed(run: Callable[..., Any], inputs: list[Any], ticket: int) -> Any:
    return run(*(ticket if value is None else value for value in inputs))
