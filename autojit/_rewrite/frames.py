"""Spell out the calls that read their caller's frame, because regions have frames of their own.

super()     becomes    super(__class__, self)
locals()    becomes    {name: value for name, value in @variables(lambda: (a, b), ("a", "b"))}
breakpoint  becomes    (lambda: (a, b), breakpoint)[1], which keeps them all in the frame
"""

import ast
from types import CodeType
from typing import Any

from autojit._rewrite import syntax
from autojit._rewrite.syntax import at, load, op


class ReadsItsFrame(Exception):
    """The function reads its frame in a way that cannot be spelled out."""


def _variables(code: CodeType) -> list[str]:
    return list(dict.fromkeys([*code.co_varnames, *code.co_cellvars, *code.co_freevars]))


class Frames(ast.NodeTransformer):
    def __init__(self, codes: list[CodeType], scope: dict[str, Any]) -> None:
        self.codes, self.globals = codes, scope
        self.code: CodeType | None = None  # of the function that is being visited
        self.names: set[str] = set()  # its own, without its comprehensions' that Python 3.12 lists
        self.in_comprehension = False

    def visit(self, node: ast.AST) -> Any:
        outer = self.code, self.names, self.in_comprehension
        if isinstance(node, syntax.Comprehension):  # Its first iterable is evaluated outside it.
            node.generators[0].iter = self.visit(node.generators[0].iter)
            self.in_comprehension = True
        result = self._scope(node) if isinstance(node, syntax.Scope) else super().visit(node)
        self.code, self.names, self.in_comprehension = outer
        return result

    def _scope(self, node: syntax.Scope) -> ast.AST:
        body = syntax.body(node)
        vars(node)["body"] = []
        self.generic_visit(node)  # Decorators and defaults run in the scope around it.
        origin = syntax.origin(node)
        self.code, self.in_comprehension = None if origin is None else self.codes[origin], False
        parameters = [] if isinstance(node, ast.ClassDef) else syntax.arguments(node.args)
        self.names = syntax.bound(*body) | {arg.arg for arg in parameters}
        body = [self.visit(part) for part in body]
        vars(node)["body"] = body[0] if isinstance(node, ast.Lambda) else body
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "f_locals":
            raise ReadsItsFrame(node.attr)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id != "breakpoint" or self.code is None or not isinstance(node.ctx, ast.Load):
            return node
        own = self.names.union(self.code.co_freevars).intersection(_variables(self.code))
        pair = ast.Tuple([syntax.cells(own), node], ast.Load())
        return at(ast.Subscript(pair, ast.Constant(1), ast.Load()), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name, code = getattr(node.func, "id", ""), self.code
        if code is None or name in self.globals or name in _variables(code):
            return node
        match name, node.args:
            case "super", [] if "__class__" in code.co_freevars and code.co_argcount:
                node.args = [at(load(each), node) for each in ("__class__", code.co_varnames[0])]
            case "locals" | "vars", [] if not self.in_comprehension:
                own = self.names.union(code.co_freevars)
                return at(_dict_of([each for each in _variables(code) if each in own]), node)
            case (
                ("locals" | "vars" | "dir", []) | ("eval", [_] | [_, ast.Constant()]) | ("exec", _)
            ):
                raise ReadsItsFrame(f"{name}()")
        return node


def _dict_of(names: list[str]) -> ast.expr:
    pair = ast.Tuple([ast.Name(name, ast.Store()) for name in ("name", "value")], ast.Store())
    bound = op("variables", syntax.cells(names), tuple(names))
    return ast.DictComp(load("name"), load("value"), [ast.comprehension(pair, bound, [], 0)])
