"""Which local variables may still be read. The rest need not be carried or merged."""

import ast
from typing import NamedTuple

from autojit._rewrite import syntax

_LAZY = "GeneratorExp", "TypeAlias"  # by name, since Python 3.11 has no `type` statement


class Live(NamedTuple):
    entering: frozenset[str]  # read before it is assigned: inside, by a loop's body, or by handlers
    leaving: frozenset[str]  # read afterwards; for a loop, by its next iteration too
    after: frozenset[str] = frozenset()  # read once a loop has ended


def free(scope: ast.AST) -> set[str]:
    """The outer variables that a nested scope mentions, or a few more."""
    names = {node.id for node in ast.walk(scope) if isinstance(node, ast.Name)}
    if isinstance(scope, syntax.Function):
        local = syntax.bound(*scope.body) | {arg.arg for arg in syntax.arguments(scope.args)}
        outside = {node.id for node in syntax.own(scope) if isinstance(node, ast.Name)}
        names -= local - syntax.declared(ast.Nonlocal, *scope.body) - outside
    return names


def _assigns(*targets: ast.AST) -> set[str]:
    """The names that these targets are sure to bind."""
    names: set[str] = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _assigns(*target.elts)
    return names


class Liveness:
    """A backward pass over one function, after its exits were lowered."""

    def __init__(self, function: syntax.Function) -> None:
        self.of: dict[ast.stmt, Live] = {}
        self.kept = self._captured(function)
        for kind in ast.Global, ast.Nonlocal:
            self.kept |= syntax.declared(kind, *function.body)
        inlines = filter(syntax.is_inline, syntax.own(*function.body))
        self._inlines = {node.name: free(node) for node in inlines}
        self._everything = self._reads(*function.body)
        self._caught: set[str] = set()  # what a handler may read, if this statement raises
        self._block(function.body, set())

    def _captured(self, function: syntax.Function) -> set[str]:
        """Variables that a closure may read at any time."""
        names: set[str] = set()
        for node in syntax.own(*function.body):
            if syntax.is_inline(node):
                names |= self._captured(node) & free(node)
            elif isinstance(node, syntax.Scope) or type(node).__name__ in _LAZY:
                names |= free(node)
        return names

    def _reads(self, *nodes: ast.AST) -> set[str]:
        """An inline function reads where it is called: a `while` calls its test many times."""
        found = (node for node in syntax.own(*nodes) if isinstance(node, ast.Name))
        names = {node.id for node in found if not isinstance(node.ctx, ast.Store)}
        return names.union(*(self._inlines.get(name, ()) for name in names))

    def _block(self, block: list[ast.stmt], live: set[str]) -> set[str]:
        for node in reversed(block):
            live = self._statement(node, live | self._caught)
        return live

    def _statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        match node:
            case ast.Assign():
                return live - _assigns(*node.targets) | self._reads(node)
            case ast.FunctionDef():
                return live - {node.name} | self._reads(node)
            case ast.Break() | ast.Continue():
                return self._everything
            case ast.If():
                inside = self._block(node.body, live) | self._block(node.orelse, live)
                self.of[node] = Live(frozenset(inside), frozenset(live))
                return inside | self._reads(node.test)
            case ast.For() | ast.While() if not node.orelse:
                return self._loop(node, live)
            case ast.With():  # Its manager may swallow an exception, as a handler does.
                self.of[node] = Live(frozenset(), frozenset(live))
                outer, self._caught = self._caught, self._caught | live
                live, self._caught = self._block(node.body, live) | live, outer
                return live | self._reads(*node.items)
        inner = [getattr(holder, field) for holder, field in syntax.blocks(node)]
        if not inner or isinstance(node, syntax.Scope):
            return live | self._reads(node)
        if isinstance(node, ast.Try | ast.TryStar):
            return self._try(node, live)
        live = live | self._reads(node)
        for block in inner:
            self._block(block, live)
        return live

    def _loop(self, node: ast.For | ast.While, live: set[str]) -> set[str]:
        flag = {vars(node).get("flag", "")}
        head = node.test if isinstance(node, ast.While) else node.target
        target = set() if isinstance(node, ast.While) else _assigns(head)
        after, live = frozenset(live), live | flag | self._reads(head)
        # What the body reads before assigning it does not depend on what follows: one pass.
        inside = self._block(node.body, live) - target | self._reads(head)
        if not inside <= live:
            self._block(node.body, live | inside)
        self.of[node] = Live(frozenset(inside), frozenset(live | inside), after)
        return live | inside | (self._reads(node.iter) if isinstance(node, ast.For) else set())

    def _try(self, node: ast.Try | ast.TryStar, live: set[str]) -> set[str]:
        outer = self._caught
        live = self._block(node.finalbody, live)
        self._caught = outer | self._reads(*node.finalbody)
        handled: set[str] = set()
        for handler in node.handlers:
            handled |= self._block(handler.body, live) | self._reads(*filter(None, [handler.type]))
        self.of[node] = Live(frozenset(handled), frozenset(live | self._caught))
        live = self._block(node.orelse, live)
        self._caught = self._caught | handled
        live = self._block(node.body, live) | self._caught
        self._caught = outer
        return live
