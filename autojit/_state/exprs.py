"""Host expressions: how to get a value from a call's arguments, and the Python that does it.

A path (`self.model.w`), arithmetic on Python numbers (`step + 1`) and a guard are all one thing:
a template of ours over other expressions and constants. Constants reach generated code by
reference, never as text, so an attribute name or a dict key is only ever data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from autojit._report.errors import refusal

Bounds = tuple[Any, Any]
Linear = dict[Any, int]  # an integer as a sum of coefficient * expression; the key None is 1


class Expr:
    """`value` is what it gives in the call being traced, and in a loop's first iteration."""

    __slots__ = (
        "args",
        "axes",
        "bounds",
        "data",
        "declared",
        "key",
        "pinned",
        "label",
        "linear",
        "template",
        "value",
    )

    def __init__(self, template: str, args: Sequence[Any], value: Any, label: str = "") -> None:
        self.template, self.args, self.value = template, tuple(args), value
        self.label = self.key = label  # the name that users know, and one that is unique
        inner = [arg for arg in args if type(arg) is Expr]
        self.axes: frozenset[Any] = frozenset().union(*(arg.axes for arg in inner))
        self.data: bool = any(arg.data for arg in inner)  # its truth is decided on the device
        self.declared: bool = any(arg.declared for arg in inner)  # `Traced` was asked for
        self.pinned = False  # the program is only good for this value
        self.bounds: Bounds | None = None
        self.linear: Linear | None = None


class Guard(NamedTuple):
    """A condition that held while tracing, and the value that it is about."""

    template: str
    args: tuple[Any, ...]
    subject: Expr


def value_of(arg: Any) -> Any:
    return arg.value if type(arg) is Expr else arg


def fields(count: int, start: int = 0) -> str:
    return "".join(f"{{{i}}}, " for i in range(start, start + count))


@functools.lru_cache(maxsize=1024)
def evaluator(template: str, count: int) -> Callable[..., Any]:
    names = [f"a{i}" for i in range(count)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}")  # type: ignore[no-any-return]


def upstream(roots: Iterable[Any], enter: Callable[[Expr], bool]) -> list[Expr]:
    """The expressions under `roots` that `enter` accepts, each after those that it uses."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        expr, ready = pending.pop()
        if ready:
            order.append(expr)
        elif type(expr) is Expr and expr not in seen and enter(expr):
            seen.add(expr)
            pending += [(expr, True), *((arg, False) for arg in reversed(expr.args))]
    return order


def ancestry(path: Any) -> Iterator[Expr]:
    """`path`, then each object on the way back to its argument."""
    while type(path) is Expr:
        yield path
        path = next((arg for arg in path.args if type(arg) is Expr), None)


class Writer:
    """Writes one flat Python function, a line for each expression."""

    def __init__(self, parameters: Iterable[Expr] = (), statement: str = "{} = {}") -> None:
        self.names = {expr: f"v{i}" for i, expr in enumerate(parameters)}
        self.parameters = ", ".join(self.names.values())
        self.statement = statement
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}
        self._constants: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        name = self._constants.setdefault(id(value), f"k{len(self._constants)}")
        self.scope[name] = value
        return name

    def name(self, arg: Any) -> str:
        if type(arg) is not Expr:
            return self.constant(arg)
        for expr in upstream([arg], lambda expr: expr not in self.names):
            if not expr.template:  # an argument of some other call
                raise refusal("cannot-leave", "A library kept a value of a finished trace.", None)
            text = self.text(expr.template, expr.args)
            self.names[expr] = name = f"v{len(self.names)}"
            self.lines += self.statement.format(name, text).splitlines()
        return self.names[arg]

    def text(self, template: str, args: Iterable[Any]) -> str:
        return template.format(*map(self.name, args))

    def function(self, parameters: str | None = None) -> Callable[..., Any]:
        head = f"def generated({self.parameters if parameters is None else parameters}):"
        source = "\n    ".join([head, *self.lines])
        exec(compile(source, "<autojit>", "exec"), self.scope)
        return self.scope.pop("generated")  # type: ignore[no-any-return]
