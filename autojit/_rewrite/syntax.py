"""Building and questioning syntax trees. Our names start with `@`, which no source can spell."""

import ast
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard, TypeVar

N = TypeVar("N", bound=ast.AST)
Function = ast.FunctionDef | ast.AsyncFunctionDef
Scope = Function | ast.Lambda | ast.ClassDef
Loop = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_numbers = itertools.count()


def fresh(hint: str) -> str:
    return f"@{hint}{next(_numbers)}"


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def op(name: str, *args: Any) -> ast.Call:
    """A call of one of `_python`'s operators. Arguments that are not syntax are constants."""
    nodes = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(load(f"@{name}"), nodes, [])


def operator(node: ast.AST) -> str | None:
    """The name of the operator that this calls, if it calls one."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name[0] == "@":
            return name[1:]
    return None


def assign(name: str, value: Any) -> ast.stmt:
    node = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.Assign([ast.Name(name, ast.Store())], node)


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def define(name: str, names: Iterable[str], body: list[ast.stmt]) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]  # Its fields differ between Python versions.
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, parameters(names), body
    del node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
    return node


def as_def(node: ast.Lambda) -> ast.FunctionDef:
    function = define("<lambda>", [], [at(ast.Return(node.body), node.body)])
    function.args, vars(function)["origin"] = node.args, origin(node)
    return function


def origin(node: ast.AST) -> int | None:
    """Which of the user's code objects this definition compiled to, if any."""
    index: int | None = vars(node).get("origin")
    return index


def thunk(value: ast.expr) -> ast.expr:
    return ast.Lambda(parameters([]), value)


def cells(names: Iterable[str]) -> ast.expr:
    """`lambda: (a, b)`, whose closure hands an operator the variables themselves."""
    return thunk(ast.Tuple([load(name) for name in sorted(names)], ast.Load()))


def at(node: N, source: ast.AST) -> N:
    """Give new syntax the position of the user's syntax that it stands for."""
    pending: list[ast.AST] = [node]
    for part in pending:
        if not hasattr(part, "lineno"):
            if "lineno" in part._attributes:
                ast.copy_location(part, source)
            pending += ast.iter_child_nodes(part)
    return node


def header(node: ast.stmt) -> ast.stmt:
    """A stand-in that spans only the first line of a compound statement."""
    end = node.col_offset + 1
    line = node.lineno
    return ast.Pass(lineno=line, end_lineno=line, col_offset=node.col_offset, end_col_offset=end)


def is_ours(function: Function) -> bool:
    return function.name[0] == "@"


def is_region(node: ast.AST) -> TypeGuard[ast.FunctionDef]:
    """Whether this is a function of ours, whose code ran in the frame of the one around it."""
    return isinstance(node, ast.FunctionDef) and node.name.startswith(("@side", "@body", "@inline"))


def is_inline(node: ast.AST) -> TypeGuard[ast.FunctionDef]:
    """Whether this is a function of ours, called on the spot and not kept."""
    return isinstance(node, ast.FunctionDef) and node.name.startswith("@inline")


def body(scope: Scope) -> list[ast.AST]:
    return [scope.body] if isinstance(scope, ast.Lambda) else list(scope.body)


def _fields(kind: type[ast.AST]) -> list[str]:
    """Where a node holds syntax of its own scope. Most of the rewriter's time goes to walking."""
    skipped = {"id", "ctx", "op", "ops", *(["body"] if issubclass(kind, Scope) else [])}
    return [field for field in kind._fields if field not in skipped]


_KINDS = [kind for kind in vars(ast).values() if isinstance(kind, type)]
_FIELDS = {kind: _fields(kind) for kind in _KINDS if issubclass(kind, ast.AST)}


def own(*nodes: ast.AST) -> Iterator[ast.AST]:
    """The syntax that runs in the same scope as `nodes`: all but the bodies of nested scopes."""
    pending = list(nodes)
    for node in pending:
        yield node
        for field in _FIELDS[type(node)]:
            value = getattr(node, field, None)
            if type(value) is list:
                pending += [part for part in value if isinstance(part, ast.AST)]
            elif isinstance(value, ast.AST):
                pending.append(value)


def suspends(*nodes: ast.AST) -> bool:
    """Whether this yields or awaits, and so cannot move into another function."""
    kinds = ast.Yield | ast.YieldFrom | ast.Await | ast.AsyncFor | ast.AsyncWith
    return any(isinstance(part, kinds) or getattr(part, "is_async", 0) for part in own(*nodes))


def bound(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind or delete in their own scope."""
    names: set[str | None] = set()
    elsewhere: set[ast.AST] = set()
    for node in own(*nodes):
        match node:
            case ast.comprehension():
                elsewhere.update(ast.walk(node.target))
            case ast.Name(ctx=ast.Store() | ast.Del()) if node not in elsewhere:
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() | ast.ClassDef():
                names.add(node.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                names.add(node.name)
    return {name for name in names if name}


def arguments(args: ast.arguments) -> list[ast.arg]:
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [arg for arg in every if arg]


def declared(kind: type[ast.Global | ast.Nonlocal], *nodes: ast.stmt) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, kind):
            names.update(node.names)
        elif not isinstance(node, Scope):
            names = names.union(*(declared(kind, *getattr(h, f)) for h, f in blocks(node)))
    return names


def share(names: set[str], global_names: set[str]) -> list[ast.stmt]:
    """Declarations by which a nested function binds `names` in the scope around it."""
    outer, shared = sorted(names & global_names), sorted(names - global_names)
    return [*([ast.Global(outer)] if outer else []), *([ast.Nonlocal(shared)] if shared else [])]


def blocks(node: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """The holder and field of each block of statements directly inside `node`."""
    for holder in [node, *getattr(node, "handlers", []), *getattr(node, "cases", [])]:
        for field in ("body", "orelse", "finalbody"):
            if getattr(holder, field, None):
                yield holder, field


def exits(node: ast.AST, in_loop: bool = False) -> set[type]:
    """The kinds of `return`, `break` and `continue` that leave this statement."""
    if isinstance(node, ast.Break | ast.Continue):
        return set() if in_loop else {type(node)}
    if isinstance(node, ast.Return):
        return {ast.Return}
    if isinstance(node, Scope) or not isinstance(node, ast.stmt):
        return set()
    found: set[type] = set()
    for holder, field in blocks(node):
        inner = in_loop or (isinstance(node, Loop) and field == "body")
        found = found.union(*(exits(part, inner) for part in getattr(holder, field)))
    return found


class InFunctions(ast.NodeTransformer):
    """A pass that leaves the statements of class bodies alone, where a temporary would stay."""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        for part in own(*node.body):
            if isinstance(part, Function | ast.ClassDef):
                self.visit(part)
        return node
