"""Turn expressions that branch or loop into small functions made of `if` and `for` statements.

    y = a if c else b       def @inline():
                                if c: @value = a
                                else: @value = b
                                return @value
                            y = @inline()

A definition has no effect of its own, so it can stand just before the statement that uses it.
Lambdas become `def`s, so that their expressions have a statement to stand before.
"""

import ast
import copy
from typing import Any

from autojit._rewrite import syntax
from autojit._rewrite.syntax import Comprehension, assign, at, define, fresh, load, op


def _method(name: str, method: str, *args: ast.expr) -> ast.stmt:
    return ast.Expr(ast.Call(ast.Attribute(load(name), method, ast.Load()), list(args), []))


def _as_test(node: ast.expr) -> ast.expr:
    """Where only the truth of `a and b` matters, `a` and `b` need not be of one type."""
    if isinstance(node, ast.BoolOp):
        node.values = [at(op("truth", _as_test(value)), value) for value in node.values]
    return node


class Expressions(ast.NodeTransformer):
    """Rewrites the body of one function. The definitions that it adds need their own turn."""

    def __init__(self, global_names: set[str]) -> None:
        self.global_names = global_names
        self.hoisted: list[ast.stmt] = []

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for node in block:
            inner = [(holder, f, getattr(holder, f)) for holder, f in syntax.blocks(node)]
            for holder, field, _ in inner:
                setattr(holder, field, [])
            self.hoisted = []
            self.visit(node)
            done += [*self.hoisted, node]
            for holder, field, body in inner:
                setattr(holder, field, body if isinstance(node, syntax.Scope) else self.block(body))
        return done

    def _hoist(self, source: ast.expr, body: list[ast.stmt], *names: str, hint: str) -> ast.expr:
        walruses = [part for part in syntax.own(source) if isinstance(part, ast.NamedExpr)]
        shared = {walrus.target.id for walrus in walruses}
        function = define(fresh(hint), names, [*syntax.share(shared, self.global_names), *body])
        self.hoisted.append(at(function, source))
        return at(load(function.name), source)

    def _inline(self, source: ast.expr, body: list[ast.stmt], value: str) -> ast.expr:
        function = self._hoist(source, [*body, ast.Return(load(value))], hint="inline")
        return at(ast.Call(function, [], []), source)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.If | ast.IfExp):
            node.test = _as_test(node.test)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            node.operand = _as_test(node.operand)
        if isinstance(node, ast.Call) and syntax.operator(node) == "truth":
            node.args[0] = _as_test(node.args[0])
        if isinstance(node, ast.expr) and syntax.suspends(node):
            return node if isinstance(node, Comprehension) else self.generic_visit(node)
        return super().visit(node)

    def _as_written(self, node: ast.AST) -> ast.AST:
        return node  # Annotations may be kept as text, or evaluated later in a scope of their own.

    visit_arg = visit_TypeAlias = visit_TypeVar = visit_ParamSpec = visit_TypeVarTuple = _as_written

    def visit_FunctionDef(self, node: syntax.Function) -> ast.stmt:
        returns, node.returns = node.returns, None
        self.generic_visit(node)
        node.returns = returns
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        value = fresh("value")
        choice = ast.If(node.test, [assign(value, node.body)], [assign(value, node.orelse)])
        return self._inline(node, [choice], value)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        value = fresh("value")
        body = [assign(value, node.values[-1])]
        for operand in reversed(node.values[:-1]):
            go_on = load(value) if isinstance(node.op, ast.And) else op("not", load(value))
            body = [assign(value, operand), ast.If(go_on, body, [])]
        return self._inline(node, body, value)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        value, names = fresh("value"), [fresh("operand") for _ in range(len(node.ops) + 1)]
        body: list[ast.stmt] = []
        for i in reversed(range(len(node.ops))):
            link = ast.Compare(load(names[i]), [node.ops[i]], [load(names[i + 1])])
            rest = [ast.If(load(value), body, [])] if body else []
            body = [assign(names[i + 1], node.comparators[i]), assign(value, link), *rest]
        return self._inline(node, [assign(names[0], node.left), *body], value)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        function, args = syntax.as_def(node), node.args
        defaults = [self.visit(value) for value in [*args.defaults, *args.kw_defaults] if value]
        names = [fresh("default") for _ in defaults]
        spare = (at(load(name), node) for name in names)
        args.defaults = [next(spare) for _ in args.defaults]
        args.kw_defaults = [value and next(spare) for value in args.kw_defaults]
        maker = define(fresh("lambda"), names, [function, ast.Return(load("<lambda>"))])
        self.hoisted.append(at(maker, node))
        return at(ast.Call(load(maker.name), defaults, []), node)

    def _loops(self, node: Comprehension, first: str, body: list[ast.stmt]) -> list[ast.stmt]:
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = [at(ast.If(test, body, []), test)]
            items = load(first) if clause is node.generators[0] else clause.iter
            body = [ast.For(clause.target, items, body, [])]
        return body

    def _collect(self, node: Comprehension) -> ast.expr:
        out, first = fresh("out"), fresh("items")
        start: ast.expr = ast.List([], ast.Load())
        if isinstance(node, ast.DictComp):
            start, key = ast.Dict([], []), fresh("key")
            slot = ast.Subscript(load(out), load(key), ast.Store())
            add = [assign(key, node.key), ast.Assign([slot], node.value)]
        elif isinstance(node, ast.SetComp):
            start, add = op("set"), [_method(out, "add", node.elt)]
        else:
            add = [_method(out, "append", node.elt)]
        items = self._first(node)
        body = [assign(out, start), *self._loops(node, first, add), ast.Return(load(out))]
        return at(ast.Call(self._hoist(node, body, first, hint="inline"), [items], []), node)

    visit_ListComp = visit_SetComp = visit_DictComp = _collect

    def _first(self, node: Comprehension) -> Any:
        """The first iterable is evaluated at once, in the scope around the comprehension."""
        items, node.generators[0].iter = node.generators[0].iter, at(ast.Constant(None), node)
        return self.visit(items)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        """Two versions: a real generator, and a loop that pushes items and so can roll."""
        items, first, emit = self._first(node), fresh("items"), fresh("emit")
        twin = copy.deepcopy(node)
        pull = self._loops(twin, first, [ast.Expr(ast.Yield(twin.elt))])
        done = ast.Call(load(emit), [node.elt], [])
        push = self._loops(node, first, [ast.If(done, [ast.Return(None)], [])])
        pulled = self._hoist(twin, pull, first, hint="generator")
        pushed = self._hoist(node, push, first, emit, hint="generator")
        return at(op("stream", items, pulled, pushed), node)
