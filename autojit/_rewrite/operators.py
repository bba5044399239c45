"""Send every use of a value through an operator: `a.b[i] + f(x)` becomes

    @binary("Add", @at(@at(@load(a)).b)[@load(i)], @call(@load(f))(@load(x)))

so that `_python` sees each read, write and call. Values that are only passed along need none.
"""

import ast
from typing import Any

from autojit._rewrite import operands, syntax
from autojit._rewrite.syntax import assign, at, fresh, header, load, op


def _is_ours(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id[0] == "@"


def _outline(target: ast.expr) -> Any:
    """The shape of an assignment target: `a, (b, *c)` is `(None, (None, "*"))`."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_outline, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _unstarred(target: ast.expr) -> ast.expr:
    """An assignment target with no stars, for the items that `@unpack` gives."""
    if isinstance(target, ast.Tuple | ast.List):
        target.elts = [*map(_unstarred, target.elts)]
    return target.value if isinstance(target, ast.Starred) else target


class _Native(ast.NodeTransformer):
    """For code that stays Python's own (class bodies, annotations): it gets whole values."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return at(op("whole", node), node) if isinstance(node.ctx, ast.Load) else node

    def visit_pattern(self, node: ast.AST) -> ast.AST:
        return node

    visit_MatchValue = visit_MatchClass = visit_MatchMapping = visit_pattern


class _ClassBody(_Native):
    """For a statement of a class, whose calls are the trace's to make like any other."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_direct = _is_ours(node.func) or getattr(node.func, "id", "") in ("locals", "vars", "dir")
        self.generic_visit(node)
        if is_direct:
            return node
        node.func = at(op("call", node.func), node)
        return node


class Operators(ast.NodeTransformer):
    """Rewrites the body of one function, with the regions that it was split into."""

    def __init__(self, inner: set[syntax.Function], lazy_annotations: bool) -> None:
        self.inner, self.lazy_annotations = inner, lazy_annotations  # `inner` have their own turn.

    def visit(self, node: ast.AST) -> Any:
        releases = operands.name(node) if isinstance(node, ast.stmt) else []
        is_loop = isinstance(node, ast.Expr) and syntax.operator(node.value) == "for"
        result = super().visit(node)
        source = header(node) if isinstance(node, ast.stmt) else node
        parts = result if isinstance(result, list) else [result]
        for part in parts if hasattr(source, "lineno") else ():
            at(part, source)
        if releases and is_loop:  # Python drops a loop's iterator before any handler runs.
            return at(ast.Try(parts, [], [], releases), source)
        return [*parts, *releases] if releases else result

    def _wrap(self, name: str, node: ast.expr) -> ast.expr:
        return at(op(name, self.visit(node)), node)

    # Definitions

    def visit_FunctionDef(self, node: syntax.Function) -> ast.AST:
        if syntax.is_ours(node):
            return node if node in self.inner else self.generic_visit(node)
        node.decorator_list = [self._wrap("call", value) for value in node.decorator_list]
        args = node.args
        args.defaults = [self.visit(value) for value in args.defaults]
        args.kw_defaults = [value and self.visit(value) for value in args.kw_defaults]
        if not self.lazy_annotations:
            node.returns = node.returns and _Native().visit(node.returns)
            for arg in syntax.arguments(args):
                arg.annotation = arg.annotation and _Native().visit(arg.annotation)
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        body, node.body = node.body, []
        _Native().visit(node)
        for part in body:
            if isinstance(part, syntax.Function | ast.ClassDef):
                part = self.visit(part)
            elif isinstance(part, ast.AnnAssign) and self.lazy_annotations:
                part.value = part.value and _ClassBody().visit(part.value)
            else:
                part = _ClassBody().visit(part)
            node.body.append(part)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node  # Only our own are left.

    def _native(self, node: ast.AST) -> Any:
        return _Native().visit(node)

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _native
    visit_TemplateStr = visit_TypeAlias = _native

    # Reading and calling

    def visit_Name(self, node: ast.Name) -> ast.expr:
        plain = _is_ours(node) or not isinstance(node.ctx, ast.Load)
        return node if plain else op("load", node, node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self._wrap("at", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if getattr(node.value, "id", "") != "@key":
            node.value = self._wrap("at", node.value)
        node.slice = self.visit(node.slice)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        ours = _is_ours(node.func)
        last = node.keywords.pop() if node.keywords and not node.keywords[-1].arg else None
        self.generic_visit(node)
        if not ours:
            node.func = at(op("call", node.func), node)
            for arg in (arg for arg in node.args if isinstance(arg, ast.Starred)):
                arg.value = at(op("starred", *arg.value.args), node)  # type: ignore[attr-defined]
        if last is None:
            return node
        # `f(a, **b)` is `@spread(@call(f), a)(b)`, since `b` may be one of several dicts.
        node.func, node.args = at(load("@spread"), node), [node.func, *node.args]
        return ast.Call(at(node, node), [self.visit(last.value)], [])

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        node.value = self.visit(node.value) if node.arg else self._wrap("mapping", node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        loaded = isinstance(node.ctx, ast.Load)
        node.value = self._wrap("iterate", node.value) if loaded else self.visit(node.value)
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        """`[a, *b]` is `@list([a, *@entries(b)])`: `b` may be ragged, or the list the host's."""
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        for index, item in enumerate(node.elts):
            if isinstance(item, ast.Starred):
                item.value = self._wrap("entries", item.value)
            else:
                node.elts[index] = self.visit(item)
        return at(op("list", node), node)

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        """`{k: v}` is `@dict([(k, v)])`, since `k` may be a key that only the host can store."""
        pairs = zip(node.keys, node.values, strict=True)
        if all(node.keys):
            items = [ast.Tuple([self.visit(k), self.visit(v)], ast.Load()) for k, v in pairs if k]
            return at(op("dict", ast.List([*items], ast.Load())), node)
        node.values = [self.visit(v) if key else self._wrap("mapping", v) for key, v in pairs]
        node.keys = [key and self._wrap("hashable", key) for key in node.keys]
        return node

    def visit_Set(self, node: ast.Set) -> ast.expr:
        return op("set", self.visit(at(ast.List(node.elts, ast.Load()), node)))

    # Arithmetic and text

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return op("binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return op("not", self.visit(node.operand))
        return op("unary", type(node.op).__name__, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) > 1:  # Only a chain that yields is left.
            node.left = self._wrap("whole", node.left)
            node.comparators = [self._wrap("whole", value) for value in node.comparators]
            return node
        sides = self.visit(node.left), self.visit(node.comparators[0])
        return op("compare", type(node.ops[0]).__name__, *sides)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        node.values = [self._wrap("whole", value) for value in node.values]
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return op("concatenate", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.visit(node.format_spec) if node.format_spec else ""
        conversion = chr(node.conversion) if node.conversion > 0 else ""
        return op("format", self.visit(node.value), conversion, spec)

    # Statements, and the control flow that stayed Python's own

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        self.generic_visit(node)
        outlines = [_outline(target) for target in node.targets]
        if all(outline is None for outline in outlines):
            return [node]
        steps: list[ast.stmt] = [assign(value := fresh("value"), node.value)]
        for target, outline in zip(node.targets, outlines, strict=True):
            steps.append(ast.Assign([_unstarred(target)], op("unpack", load(value), outline)))
        steps.append(ast.Delete([ast.Name(value, ast.Del())]))  # It would keep the items in reach.
        return [at(step, node) for step in steps]

    def _test(self, node: ast.If | ast.While | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.test, ast.Constant):
            node.test = at(op("decide", node.test), node.test)
        return node

    visit_If = visit_While = visit_IfExp = _test

    def visit_For(self, node: ast.For) -> ast.stmt:
        take = ast.Assign([node.target], load(item := fresh("item")))
        node.body.insert(0, at(take, node.target))
        node.target = at(ast.Name(item, ast.Store()), node.target)
        self.generic_visit(node)
        node.iter = at(op("iterate", node.iter), node.iter)
        return node

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        node.value = node.value and self._wrap("yielded", node.value)
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        node.value = self._wrap("iterate", node.value)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        self.generic_visit(node)
        node.exc = node.exc and at(op("raising", node.exc), node.exc)
        return node

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        if node.handlers:
            through = ast.ExceptHandler(load("@Signal"), None, [ast.Raise(None, None)])
            node.handlers.insert(0, at(through, header(node)))
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        """A pattern cannot hold a call, so the classes and constants it names are loaded first."""
        node.subject = self.visit(node.subject)
        steps: list[ast.stmt] = []
        for part in ast.walk(node.cases[0].pattern):
            if isinstance(part, ast.Name):
                steps.append(assign(alias := fresh("pattern"), op("whole", load(part.id))))
                part.id = alias
        return [*steps, node]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """What is imported from the user's own module is a read of that module's globals."""
        steps: list[ast.stmt] = [node]
        for alias in node.names:
            source = "." * node.level + (node.module or "")
            value = op("imported", source, load("__package__"), alias.name)
            steps.append(assign(alias.asname or alias.name, value))
        return steps
