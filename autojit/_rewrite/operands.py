"""Name the values that wait on Python's stack while other code runs, so that `_python` sees them.

    f(g(), h())     becomes     f((@operand := g()), h()); @operand = None

A merged copy may be among them, which would miss a change that `h` makes to its original.
"""

import ast

from autojit._rewrite import syntax
from autojit._rewrite.syntax import assign, at, fresh

OPERAND = "@operand"
_HOOK, _CALL = 1, 2  # a property or a special method, and any function


def _parts(node: ast.AST) -> list[ast.AST]:
    """The syntax directly inside `node` that runs with it, in the order of evaluation."""
    match node:
        case ast.Assign():
            return [node.value, *node.targets]
        case ast.Dict():
            return [x for pair in zip(node.keys, node.values, strict=True) for x in pair if x]
        case ast.With():
            return [*node.items]
        case ast.For():
            return [node.iter]
    is_apart = isinstance(node, syntax.Scope | syntax.Comprehension | ast.Constant | ast.Name)
    is_compound = isinstance(node, ast.stmt) and any(syntax.blocks(node))
    return [] if is_apart or is_compound else [*ast.iter_child_nodes(node)]


def _is_call(node: ast.AST) -> bool:
    """Whether `node` may run the user's statements."""
    return isinstance(node, ast.Call) and (syntax.operator(node) or "inline").startswith("inline")


def _is_dotted(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or isinstance(node, ast.Attribute) and _is_dotted(node.value)


def _lasting(node: ast.AST) -> ast.AST | None:
    """The iterable or the manager that `node` keeps for a whole block, if it keeps one."""
    if isinstance(node, ast.Call) and syntax.operator(node) in ("for", "managed"):
        return node.args[0]
    return node.iter if isinstance(node, ast.For) else None


def _runs(node: ast.AST) -> int:
    """What `node` itself may run of the user's."""
    if _is_call(node):
        return _CALL
    return _HOOK * isinstance(node, ast.Attribute | ast.Subscript | ast.BinOp | ast.Compare)


def _waiting(node: ast.AST, waits: int, found: set[ast.AST]) -> int:
    """Add the operands in `node` that wait for other code. Returns the most that `node` may run."""
    runs = 0
    for part in reversed(_parts(node)):
        is_variable = isinstance(part, ast.Name) and part.id[0] != "@"
        is_result = is_variable or isinstance(part, ast.Call | ast.Subscript | ast.Attribute)
        # A variable or a container holds the operand too, unless a call takes it out.
        is_alone = max(runs, waits) >= (_HOOK if _is_call(part) else _CALL)
        is_loaded = not isinstance(getattr(part, "ctx", None), ast.Store | ast.Del)
        is_callee = part is getattr(node, "func", None) and _is_dotted(part)
        if part is _lasting(node) or is_alone and is_result and is_loaded and not is_callee:
            found.add(part)
        # A display holds its items, but any other operation is done with them when it ends.
        is_display = not is_result and isinstance(part, ast.expr | ast.keyword)
        runs = max(runs, _waiting(part, is_display * max(runs, waits), found))
    return max(runs, _runs(node))


class _Naming(ast.NodeTransformer):
    def __init__(self, operands: set[ast.AST]) -> None:
        self.operands, self.names = operands, list[str]()

    def visit(self, node: ast.AST) -> ast.AST:
        if len(self.names) < len(self.operands):
            self.generic_visit(node)
        if node not in self.operands or not isinstance(node, ast.expr):
            return node
        self.names.append(fresh(OPERAND[1:]))
        return at(ast.NamedExpr(ast.Name(self.names[-1], ast.Store()), node), node)


def name(statement: ast.stmt) -> list[ast.stmt]:
    """Name each operand that waits in a statement, and return those that let go of them."""
    _waiting(statement, 0, operands := set[ast.AST]())
    (naming := _Naming(operands)).visit(statement)
    return [at(assign(each, None), syntax.header(statement)) for each in naming.names]
