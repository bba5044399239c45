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
        for node in [node for node in syntax.own(*region.body) if isinstance(node, ast.Try)]:
            caught = syntax.own(*(handler.type for handler in node.handlers if handler.type))
            if any(getattr(name, "id", "") == "UnboundLocalError" for name in caught):
                node.body = _as_unbound(node.body, variables, node)
        start, body = _split(region)
        region.body = [*start, *_as_unbound(body, variables, region)]


def _as_unbound(block: list[ast.stmt], variables: set[str], place: ast.stmt) -> list[ast.stmt]:
    mentioned = {node.id for node in syntax.own(*block) if isinstance(node, ast.Name)}
    if not (names := sorted(name for name in variables & mentioned if name[0] != "@")):
        return block
    steps = [ast.Expr(op("unbound", load("@error"), tuple(names))), ast.Raise()]
    handler = ast.ExceptHandler(load("@NameError"), "@error", steps)
    return [at(ast.Try(block, [handler], [], []), header(place))]


def _frame(function: syntax.Function, doc: str | None) -> None:
    """Tag a user's function with its origin, and tell `_python` when it starts and returns."""
    start, body = _split(function)
    if not syntax.suspends(*body) and isinstance(function, ast.FunctionDef):
        body.append(at(ast.Return(None), header(function)))
        for node in syntax.own(*body):
            if isinstance(node, ast.Return):
                node.value = at(op("leave", load("@frame"), node.value), node)
        body = [*_taking_back(function), *body]
        body = [ast.With([ast.withitem(op("enter"), ast.Name("@frame", ast.Store()))], body)]
    elif isinstance(function, ast.FunctionDef):
        body = [ast.With([ast.withitem(op("generator"))], body)]
    first = [] if doc is None else [ast.Expr(ast.Constant(doc))]
    body = [*first, *start, assembly.tag(function), *body]
    function.body = [at(node, header(function)) for node in body]


def _taking_back(function: syntax.Function) -> list[ast.stmt]:
    """`if frame.caller: a, b = frame.given(a, b)`, for the function's parameters."""
    names = [arg.arg for arg in syntax.arguments(function.args)]
    caller, given = (
        ast.Attribute(load("@frame"), name, ast.Load()) for name in ("caller", "given")
    )
    targets = ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())
    step = ast.Assign([targets], ast.Call(given, [*map(load, names)], []))
    return [ast.If(caller, [step], [])] if names else []
