"""Move the blocks of `if`, `for`, `while` and `finally` into functions, for an operator to run.

    if c:                   def @then():
        y = a                   nonlocal y
                                y = a
                            @if(c, @then, None, dead)

`dead` names the variables that the blocks assign and nothing reads afterwards. A loop also gets
those that its body assigns before reading them.
"""

import ast

from autojit._rewrite import syntax
from autojit._rewrite.liveness import Liveness
from autojit._rewrite.syntax import assign, at, cells, define, fresh, header, load, op


def _hoist_declarations(block: list[ast.stmt]) -> list[ast.stmt]:
    for node in block:
        if not isinstance(node, syntax.Scope):
            for holder, field in syntax.blocks(node):
                setattr(holder, field, _hoist_declarations(getattr(holder, field)))
    return [at(ast.Pass(), n) if isinstance(n, ast.Global | ast.Nonlocal) else n for n in block]


def _assigned(*nodes: ast.AST) -> set[str]:
    """The variables that these statements bind, through the walruses that were moved too."""
    ours = [n for n in syntax.own(*nodes) if isinstance(n, ast.FunctionDef) and syntax.is_ours(n)]
    names = syntax.bound(*nodes) - {function.name for function in ours}
    return names.union(*(syntax.declared(ast.Nonlocal, *function.body) for function in ours))


class _Regions:
    def __init__(self, function: syntax.Function) -> None:
        self.live = Liveness(function)
        self.globals = syntax.declared(ast.Global, *function.body)
        self.nonlocals = syntax.declared(ast.Nonlocal, *function.body)
        self.locals = _assigned(*function.body) - self.globals - self.nonlocals
        self.private = self.locals - self.live.kept

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [step for node in block for step in self._statement(node)]

    def _region(self, hint: str, body: list[ast.stmt], *names: str) -> ast.FunctionDef:
        shared = _assigned(*body) | self.globals
        return define(fresh(hint), names, [*syntax.share(shared, self.globals), *self.block(body)])

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Name(id="@forget")) as call):
                call.args = [at(cells(name for name in self.private if name[0] != "@"), node)]
            case ast.If() if not syntax.exits(node) and not syntax.suspends(node):
                return [at(step, header(node)) for step in self._branch(node)]
            case ast.For() | ast.While() if "flag" in vars(node):
                return [at(step, header(node)) for step in self._loop(node, vars(node)["flag"])]
            case ast.Try(finalbody=[_, *_]) | ast.TryStar(finalbody=[_, *_]):
                return [at(step, header(node)) for step in self._finally(node)]
        if not isinstance(node, syntax.Scope):
            for holder, field in syntax.blocks(node):
                setattr(holder, field, self.block(getattr(holder, field)))
        return [node]

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        dead = (_assigned(node) & self.private) - self.live.of[node].leaving
        sides = [self._region("side", block) for block in (node.body, node.orelse) if block]
        names = [*(load(side.name) for side in sides), None][:2]
        return [*sides, ast.Expr(op("if", node.test, *names, cells(dead)))]

    def _finally(self, node: ast.Try | ast.TryStar) -> list[ast.stmt]:
        """A `raise` under a traced test unwinds nothing, so `@cleaning` runs the block for it."""
        final, node.finalbody = node.finalbody, []
        inside = self.block([node] if node.handlers else node.body)
        before: list[ast.stmt] = []
        if syntax.suspends(*final) or any(map(syntax.exits, final)):  # It may drop the exception.
            manager, final = op("catching", syntax.thunk(load("@BaseException"))), self.block(final)
        else:
            before.append(region := self._region("side", final))
            manager = op("cleaning", load(region.name))
            final = [ast.Expr(ast.Call(load(region.name), [], []))]
        return [*before, ast.Try([ast.With([ast.withitem(manager)], inside)], [], [], final)]

    def _loop(self, node: ast.For | ast.While, flag: str) -> list[ast.stmt]:
        assigned, live = _assigned(node) & self.private, self.live.of[node]
        rest = [cells([flag] if flag else []), cells(assigned - live.leaving)]
        rest.append(cells(assigned - live.entering - {flag}))
        if isinstance(node, ast.While):
            body = self._region("body", node.body)
            return [body, ast.Expr(op("while", load(body.name), *rest))]
        item = fresh("item")
        take = at(ast.Assign([node.target], load(item)), node.target)
        body = self._region("body", [take, *node.body], item)
        return [body, ast.Expr(op("for", node.iter, load(body.name), *rest))]


def convert(function: syntax.Function) -> set[str]:
    """Returns the variables that the function assigns."""
    regions = _Regions(function)
    body = regions.block(_hoist_declarations(function.body))
    # A name that only a region binds must still be this function's variable.
    keep: list[ast.stmt] = [assign(name, None) for name in sorted(regions.locals)]
    start = syntax.share(regions.globals | regions.nonlocals, regions.globals)
    if keep:
        start.append(ast.If(ast.Constant(False), keep, []))
    function.body = [*(at(step, header(function)) for step in start), *body]
    return regions.locals
