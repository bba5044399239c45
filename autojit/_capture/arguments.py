"""A call's arguments as the roots of all paths, with what the user has asked of each."""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autojit._context.markers import STATIC
from autojit._host import callables
from autojit._objects import annotated
from autojit._trace import templates
from autojit._trace.context import current
from autojit._trace.exprs import Expr
from autojit._values import protocol
from autojit._values.deferred import Unread

ROOT = "@"  # begins the key of each path that starts at an argument


class Signature(NamedTuple):
    """The parameters of a function's own code. Any other callable takes `*args, **kwargs`."""

    names: tuple[str, ...]
    positional_only: int
    positional: int
    star: bool
    double_star: bool

    @classmethod
    def of(cls, fn: object) -> "Signature":
        """The signature of any callable."""
        if type(fn) is not types.FunctionType:
            return cls(("args", "kwargs"), 0, 0, True, True)
        code = fn.__code__
        star, double = (
            bool(code.co_flags & inspect.CO_VARARGS),
            bool(code.co_flags & inspect.CO_VARKEYWORDS),
        )
        count = code.co_argcount + code.co_kwonlyargcount + star + double
        return cls(
            code.co_varnames[:count], code.co_posonlyargcount, code.co_argcount, star, double
        )

    @property
    def named(self) -> int:
        """How many names come before those of `*args` and `**kwargs`."""
        return len(self.names) - self.star - self.double_star


def advertised(fn: Callable[..., object]) -> list[str]:
    """The names by which the user knows the positional arguments."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def selected(
    fn: Callable[..., object], options: dict[str, Any], prefix: str, count: int
) -> set[int | str]:
    """The positions and names that a pair of `jax.jit`'s options such as `static_arg*` picks."""
    numbers, names = options.get(f"{prefix}_argnums"), options.get(f"{prefix}_argnames") or ()
    numbers = [numbers] if isinstance(numbers, int) else numbers or ()
    picked: set[Any] = {n + count if n < 0 else n for n in numbers} | (
        {names} if isinstance(names, str) else {*names}
    )
    return picked | {key for pair in enumerate(advertised(fn)) if picked & {*pair} for key in pair}


class Arguments:
    """The paths to one call's function and to each of its arguments."""

    def __init__(
        self, fn: Callable[..., object], values: Sequence[object], options: dict[str, Any]
    ) -> None:
        self.fn, self.options, signature = Expr("", (), fn), options, Signature.of(fn)
        self.roots = [
            Expr("", (), value, name) for name, value in zip(signature.names, values, strict=True)
        ]
        self.positional = self.roots[: signature.positional]
        self.named = {
            root.label: root for root in self.roots[signature.positional : signature.named]
        }
        self.star = self.roots[signature.named] if signature.star else None
        self.double_star = self.roots[-1] if signature.double_star else None
        names = advertised(fn)
        for i, value in enumerate(self.star.value if self.star else ()):
            at = signature.positional + i
            label = names[at] if at < len(names) else f"{self.star and self.star.label}[{i}]"
            self.positional.append(Expr(templates.ITEM, (self.star, i), value, label))
        for name, value in self.double_star.value.items() if self.double_star else ():
            self.named[name] = Expr(templates.ITEM, (self.double_star, name), value, name)
        for path in (*self.positional, *self.named.values()):
            path.key = ROOT + path.label

    def picked(self, prefix: str) -> list[Expr]:
        """The arguments that `jax.jit`'s options with this prefix, "static" or "donate", pick."""
        keys = selected(self.fn.value, self.options, prefix, len(self.positional))
        return [
            path for key, path in (*enumerate(self.positional), *self.named.items()) if key in keys
        ]

    def shadows(self) -> tuple[Any, list[Any], dict[str, Any]]:
        """The function, `args` and `kwargs` to trace with. Their count and names are guarded."""
        trace = current()
        if self.star:
            trace.guard("len({0}) == {1}", self.star, len(self.star.value))
        if self.double_star:
            names = list(self.double_star.value)
            trace.guard(templates.HAS_KEYS if names else "not {0}", self.double_star, names)
        asked = annotated.of_parameters(self.fn.value) | {
            p.label: STATIC for p in self.picked("static")
        }
        fn = protocol.shadow(self.fn)
        # A closure may read its variable once the trace has ended.
        is_lazy = callables.is_rewritten(fn) and type(self.fn.value) is types.FunctionType
        captured = self.fn.value.__code__.co_cellvars if is_lazy else ()

        def given(path: Expr) -> Any:
            if is_lazy and path in self.roots and path.label not in captured:
                return Unread(_Parameter(path, asked.get(path.label)), None, path.value)
            return protocol.shadow(path, asked.get(path.label))

        return fn, [*map(given, self.positional)], {k: given(p) for k, p in self.named.items()}


class _Parameter(NamedTuple):
    """What an `Unread` argument is loaded from, so that one which is never read has no guard."""

    path: Expr
    wish: str | None

    def load(self, *_: object) -> Any:
        return protocol.shadow(self.path, self.wish)

    def label(self, _: object) -> str:
        return self.path.label
