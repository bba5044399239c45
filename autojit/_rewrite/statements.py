"""Reduce `assert`, `match`, augmented and annotated assignment to plainer statements."""

import ast
import copy
import sys

from autojit._rewrite.syntax import assign, at, fresh, header, load, op


class Statements(ast.NodeTransformer):
    def __init__(self) -> None:
        self.in_class = False

    def _scope(self, node: ast.AST) -> ast.AST:
        outer, self.in_class = self.in_class, isinstance(node, ast.ClassDef)
        self.generic_visit(node)
        self.in_class = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _scope

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """`assert a, b` becomes `if not a: raise AssertionError(b)`."""
        if self.in_class:
            return node
        error = op("AssertionError", *([node.msg] if node.msg else []))
        test = ast.Constant(False) if sys.flags.optimize else ast.UnaryOp(ast.Not(), node.test)
        return at(ast.If(test, [ast.Raise(error, None)], []), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """`x: T = v` becomes `x = v`, because Python lets no shared variable be annotated."""
        if self.in_class:
            return node
        if node.value is not None:
            return at(ast.Assign([node.target], node.value), node)
        local: list[ast.stmt] = [ast.Assign([node.target], ast.Constant(None))]
        return at(ast.If(ast.Constant(False), local, []) if node.simple else ast.Pass(), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        """`a[k] += v` becomes `@a = a; @k = k; @a[@k] = @in_place("add", @a[@k], v)`."""
        if self.in_class:
            return [node]
        steps: list[ast.stmt] = []

        def once(value: ast.expr) -> ast.expr:
            steps.append(assign(name := fresh("part"), value))
            return load(name)

        target = node.target
        if not isinstance(target, ast.Name):
            target.value = once(target.value)
        if isinstance(target, ast.Subscript):
            target.slice = once(ast.Subscript(load("@key"), target.slice, ast.Load()))
        current = copy.deepcopy(target)
        current.ctx = ast.Load()
        value = op("in_place", type(node.op).__name__, current, node.value)
        return [at(step, node) for step in [*steps, ast.Assign([target], value)]]

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        """`match` becomes a ladder of `if`s. Patterns that take a value apart stay patterns."""
        self.generic_visit(node)
        if self.in_class:
            return [node]
        subject = fresh("subject")
        ladder: list[ast.stmt] = []
        for case in reversed(node.cases):
            steps: list[ast.stmt] = []
            test = _as_test(case.pattern, subject)
            if test is None:
                test = load(flag := fresh("matched"))
                cases = [ast.match_case(case.pattern, None, [assign(flag, True)])]
                steps = [assign(flag, False), ast.Match(op("whole", load(subject)), cases)]
            if case.guard:
                test = ast.BoolOp(ast.And(), [test, case.guard])
            ladder = [at(step, case.pattern) for step in [*steps, ast.If(test, case.body, ladder)]]
        return [at(assign(subject, node.subject), header(node)), *ladder]


def _as_test(pattern: ast.pattern | None, subject: str) -> ast.expr | None:
    match pattern:
        case None:
            return ast.Constant(True)
        case ast.MatchValue():
            return ast.Compare(load(subject), [ast.Eq()], [pattern.value])
        case ast.MatchSingleton():
            return ast.Compare(load(subject), [ast.Is()], [ast.Constant(pattern.value)])
        case ast.MatchOr():
            tests = [_as_test(option, subject) for option in pattern.patterns]
            return ast.BoolOp(ast.Or(), list(filter(None, tests))) if all(tests) else None
        case ast.MatchAs():
            test = _as_test(pattern.pattern, subject)
            if test is None or pattern.name is None:
                return test
            bind = ast.NamedExpr(ast.Name(pattern.name, ast.Store()), load(subject))
            return ast.BoolOp(ast.And(), [test, op("always", bind)])
    return None
