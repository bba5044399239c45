"""The order of the passes, and what each of the user's functions gains at its start and end."""

import ast
from collections.abc import Iterable, Iterator

from autojit._rewrite import assembly, exits, regions, syntax
from autojit._rewrite.expressions import Expressions
from autojit._rewrite.operators import Operators
from autojit._rewrite.patterns import Patterns
from autojit._rewrite.statements import Statements
from autojit._rewrite.syntax import at, header, load, op


def convert(function: syntax.Function, lazy_annotations: bool) -> None:
    Patterns().visit(function)
    Statements().visit(function)
    _convert(function, lazy_annotations)


def _convert(function: syntax.Function, lazy_annotations: bool) -> None:
    """Run the passes that work on one scope, and then on each function inside it."""
    doc = ast.get_docstring(function, clean=False)
    exits.lower(function)
    function.body = Expressions(syntax.declared(ast.Global, *function.body)).block(function.body)
    inner = list(_functions(syntax.own(*function.body)))
    variables = regions.convert(function)
    Operators(set(inner), lazy_annotations).generic_visit(ast.Module(function.body, []))
    for node in inner:
        _convert(node, lazy_annotations)
    if not syntax.is_ours(function):
        _keep_unbound_errors(function, variables)
        _frame(function, doc)


def _functions(nodes: Iterable[ast.AST]) -> Iterator[syntax.Function]:
    """The functions among `nodes`, and the methods of the classes among them."""
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node.body)
        elif isinstance(node, syntax.Function):
            yield node


def _split(function: syntax.Function) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Its declarations, which have to come first, and its other statements."""
    start: list[ast.stmt] = [n for n in function.body if isinstance(n, ast.Global | ast.Nonlocal)]
    return start, function.body[len(start) :]


def _keep_unbound_errors(function: syntax.Function, variables: set[str]) -> None:
    """In a region a variable is a free one, whose `UnboundLocalError` would be a `NameError`."""
    for region in filter(syntax.is_region, list(syntax.own(*function.body))):
        _keep_unbound_errors(region, variables)
        start, body = _split(region)
        names = variables & {node.id for node in syntax.own(*body) if isinstance(node, ast.Name)}
        if names := {name for name in names if name[0] != "@"}:
            steps = [ast.Expr(op("unbound", load("@error"), tuple(sorted(names)))), ast.Raise()]
            handler = ast.ExceptHandler(load("@NameError"), "@error", steps)
            region.body = [*start, at(ast.Try(body, [handler], [], []), header(region))]


def _frame(function: syntax.Function, doc: str | None) -> None:
    """Tag a user's function with its origin, and tell `_flow` when it starts and returns."""
    start, body = _split(function)
    if not syntax.suspends(*body) and isinstance(function, ast.FunctionDef):
        body.append(at(ast.Return(None), header(function)))
        for node in syntax.own(*body):
            if isinstance(node, ast.Return):
                node.value = at(op("leave", load("@frame"), node.value), node)
        body = [ast.With([ast.withitem(op("enter"), ast.Name("@frame", ast.Store()))], body)]
    first = [] if doc is None else [ast.Expr(ast.Constant(doc))]
    body = [*first, *start, assembly.tag(function), *body]
    function.body = [at(node, header(function)) for node in body]
