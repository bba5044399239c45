"""Cut a failing program down, for as long as it fails in the same way."""

import ast
import re

from generator.compare import compare

_FUEL = re.compile(r"fuel\d+ \+= \d|if (fuel|i)\d+ > 4:\s+break")  # What ends an endless loop.


def _simpler(node):
    """What might stand in for a statement or an expression."""
    match node:
        case ast.stmt() if _FUEL.fullmatch(ast.unparse(node)):
            return []
        case ast.If() | ast.For() | ast.With() | ast.Try():
            return [[], node.body, getattr(node, "orelse", [])]
        case ast.stmt():
            return [[]]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.BoolOp():
            return node.values
        case ast.Call(func=ast.Name(id="abs" | "min" | "max" | "int" | "bool")):
            return node.args[:2]
    return []


def _edits(node):
    """Make each edit in turn, outermost first. One is kept if it is answered with True."""
    for field, value in ast.iter_fields(node):
        many = isinstance(value, list)
        items = value if many else [value]
        for index in reversed(range(len(items))):
            child = items[index]
            if not isinstance(child, ast.AST) or (field, type(node)) == ("test", ast.While):
                continue
            if isinstance(child, ast.stmt) and not _simpler(child):
                continue
            for other in _simpler(child):
                new = other if isinstance(other, list) else [other]
                edited = [*items[:index], *new, *items[index + 1 :]]
                edited = edited or ([ast.Pass()] if field == "body" else [])
                setattr(node, field, edited if many else edited[0])
                if (yield):
                    items = edited
                    break
                setattr(node, field, items if many else child)
            else:
                yield from _edits(child)


def shrink(source, outcome):
    """The smallest program found, and its outcome."""
    size, tried = None, set()
    while size != len(source):
        size, tree, kept = len(source), ast.parse(source), None
        edits = _edits(tree)
        try:
            while True:
                edits.send(kept)
                text, kept = ast.unparse(tree) + "\n", False
                if text not in tried:
                    tried.add(text)
                    found = compare(text)
                    if kept := found[:2] == outcome[:2]:
                        source, outcome = text, found
        except StopIteration:
            pass
    return source, outcome
