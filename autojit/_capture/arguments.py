"""A call's arguments as the roots of all paths, with what the user has asked of each."""

import inspect
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from autojit._context.markers import STATIC
from autojit._state import shadows, templates, wishes
from autojit._state.exprs import Expr
from autojit._state.trace import current

ROOT = "@"  # begins the key of each path that starts at an argument


class Signature(NamedTuple):
    """The parameters of a function's own code. Any other callable takes `*args, **kwargs`."""

    names: tuple[str, ...]
    positional_only: int
    positional: int
    star: bool
    double_star: bool

    @classmethod
    def of(cls, fn: Any) -> "Signature":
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


def advertised(fn: Any) -> list[str]:
    """The names by which the user knows the positional arguments."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def selected(fn: Any, options: dict[str, Any], prefix: str, count: int) -> set[Any]:
    """The positions and names that a pair of `jax.jit`'s options such as `static_arg*` picks."""
    numbers, names = options.get(f"{prefix}_argnums"), options.get(f"{prefix}_argnames") or ()
    numbers = [numbers] if isinstance(numbers, int) else numbers or ()
    picked: set[Any] = {n + count if n < 0 else n for n in numbers} | (
        {names} if isinstance(names, str) else {*names}
    )
    return picked | {key for pair in enumerate(advertised(fn)) if picked & {*pair} for key in pair}


class Arguments:
    def __init__(self, fn: Any, values: Sequence[Any], options: dict[str, Any]) -> None:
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
        keys = selected(self.fn.value, self.options, prefix, len(self.positional))
        return [
            path for key, path in (*enumerate(self.positional), *self.named.items()) if key in keys
        ]

    def shadows(self) -> tuple[Any, list[Any], dict[str, Any]]:
        trace = current()
        if self.star:
            trace.guard("len({0}) == {1}", self.star, len(self.star.value))
        if self.double_star:
            names = list(self.double_star.value)
            trace.guard(templates.HAS_KEYS if names else "not {0}", self.double_star, names)
        asked = wishes.of_parameters(self.fn.value) | {
            p.label: STATIC for p in self.picked("static")
        }
        fn = shadows.shadow(self.fn)
        args = [shadows.shadow(path, asked.get(path.label)) for path in self.positional]
        return (
            fn,
            args,
            {name: shadows.shadow(path, asked.get(name)) for name, path in self.named.items()},
        )
