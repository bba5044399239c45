"""Host expressions: how to get a value from a call's arguments, and the Python that does it.

A path (`self.model.w`), arithmetic on Python numbers (`step + 1`) and a guard are all one thing:
a template of ours over other expressions and constants. Constants reach generated code by
reference, never as text, so an attribute name or a dict key is only ever data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from autojit._report.errors import Place, refusal

Bounds = tuple[Any, Any]
Linear = dict[Any, int]  # an integer as a sum of coefficient * expression; the key None is 1


class Expr:
    """A host expression: a template over other expressions and constants.

    `value` is what it gives in the call being traced, and in a loop's first iteration.
    """

    __slots__ = (
        "args",
        "axes",
        "bounds",
        "data",
        "declared",
        "exact",
        "fresh",
        "key",
        "pinned",
        "place",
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
        self.fresh: bool = any(arg.fresh for arg in inner)  # a host call gives it, so it changes
        self.pinned = False  # the program is only good for this value
        self.place: Place | None = None  # the line that needed that value
        self.bounds: Bounds | None = None
        self.linear: Linear | None = None
        self.exact: object = None  # the tracer that has all its bits, once one is needed


class Guard(NamedTuple):
    """A condition that held while tracing, and the value that it is about."""

    template: str
    args: tuple[Any, ...]
    subject: Expr
    why: str = ""  # what its failure means, if not that the subject has changed


def value_of(arg: object) -> Any:
    """The value of an expression in this call. A constant is its own."""
    return arg.value if type(arg) is Expr else arg


def fields(count: int, start: int = 0) -> str:
    """Numbered fields for a template, such as `{0}, {1}, `."""
    return "".join(f"{{{i}}}, " for i in range(start, start + count))


@functools.lru_cache(maxsize=1024)
def evaluator(template: str, count: int) -> Callable[..., Any]:
    """A function of `count` arguments that evaluates `template`."""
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


def ancestry(path: object) -> Iterator[Expr]:
    """`path`, then each object on the way back to its argument."""
    while type(path) is Expr:
        yield path
        path = next((arg for arg in path.args if type(arg) is Expr), None)


class Writer:
    """A writer of one flat Python function, with a line for each expression."""

    def __init__(self, parameters: Iterable[Expr] = (), statement: str = "{} = {}") -> None:
        self.names = {expr: f"v{i}" for i, expr in enumerate(parameters)}
        self.parameters = ", ".join(self.names.values())
        self.statement = statement
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}
        self._constants: dict[int, str] = {}

    def constant(self, value: object) -> str:
        """The name by which the generated code refers to `value`."""
        name = self._constants.setdefault(id(value), f"k{len(self._constants)}")
        self.scope[name] = value
        return name

    def name(self, arg: object) -> str:
        """The name that holds `arg`, after writing any lines that it still needs."""
        if type(arg) is not Expr:
            return self.constant(arg)
        if arg in self.names:
            return self.names[arg]
        for expr in upstream([arg], lambda expr: expr not in self.names):
            if not expr.template:  # an argument of some other call
                raise refusal("cannot-leave", "A library kept a value of a finished trace.", None)
            text = self.text(expr.template, expr.args)
            self.names[expr] = name = f"v{len(self.names)}"
            self.lines += self.statement.format(name, text).splitlines()
        return self.names[arg]

    def text(self, template: str, args: Iterable[Any]) -> str:
        """The source of `template`, with the names of `args` in its fields."""
        return template.format(*map(self.name, args))

    def function(self, parameters: str | None = None) -> Callable[..., Any]:
        """Compile the lines so far into a function."""
        head = f"def generated({self.parameters if parameters is None else parameters}):"
        source = "\n    ".join([head, *self.lines])
        exec(compile(source, "<autojit>", "exec"), self.scope)
        return self.scope.pop("generated")  # type: ignore[no-any-return]
