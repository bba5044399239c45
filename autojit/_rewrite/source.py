"""Find the syntax tree of a code object, and prove that it is the code that was loaded."""

import __future__

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
FUTURE = __future__.annotations.compiler_flag


class Found(NamedTuple):
    node: Definition
    owner: str | None  # the nearest enclosing class, by which private names are mangled
    statement: ast.stmt  # the top-level statement that holds it


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def first_line(node: Definition) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def spans(node: Definition, code: CodeType) -> bool:
    """Whether `code` starts where `node` does, and for a lambda lies within its body."""
    if (getattr(node, "name", "<lambda>"), first_line(node)) != (code.co_name, code.co_firstlineno):
        return False
    if not isinstance(node, ast.Lambda):
        return True
    start: Any = node.body.lineno, node.body.col_offset
    end: Any = node.body.end_lineno, node.body.end_col_offset
    whole = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    return all(
        start <= (at[0], at[2]) and (at[1], at[3]) <= end
        for at in code.co_positions()
        if at[3] and at != whole
    )


class _File:
    """One version of one source file, parsed once."""

    def __init__(self, text: str, name: str, flags: int) -> None:
        self.name, self.flags = name, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.tree: ast.Module = self._compile(text, ast.PyCF_ONLY_AST)
        self.definitions: dict[int, list[Found]] = {}
        self._codes: dict[ast.stmt | None, set[CodeType]] = {}
        for statement in self.tree.body:
            pending: list[tuple[ast.AST, str | None]] = [(statement, None)]
            for node, owner in pending:
                if isinstance(node, Definition):
                    found = Found(node, owner, statement)
                    self.definitions.setdefault(first_line(node), []).append(found)
                owner = node.name if isinstance(node, ast.ClassDef) else owner
                pending += [(child, owner) for child in ast.iter_child_nodes(node)]

    def _compile(self, source: Any, flags: int = 0) -> Any:
        with warnings.catch_warnings(action="ignore"):  # The import has shown them already.
            return compile(source, self.name, "exec", self.flags | flags, dont_inherit=True)

    def codes(self, statement: ast.stmt | None) -> set[CodeType]:
        """The code objects that one statement compiles to, or the whole file."""
        if statement not in self._codes:
            tree = ast.Module([statement], []) if statement else self.tree
            self._codes[statement] = set(nested(self._compile(tree)))
        return self._codes[statement]

    def yields(self, found: Found, code: CodeType) -> bool:
        # Notebooks compile each statement alone, which changes calls on imported names.
        if code in self.codes(None) or code in self.codes(found.statement):
            return True
        instrumented = any("@pytest_ar" in part.co_names for part in nested(code))
        return instrumented and any(
            _outline(other, found.node) == _outline(code, found.node)
            for other in self.codes(None)
            if spans(found.node, other)
        )


def _outline(code: CodeType, node: Definition) -> set[Any]:
    """What the code does outside its `assert` statements, which pytest rewrites on import."""
    import dis

    asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)]
    lines = {n for part in asserts for n in range(part.lineno, (part.end_lineno or 0) + 1)}
    return {
        (step.positions, step.argrepr)
        for part in nested(code)
        for step in dis.get_instructions(part)
        if step.positions
        and step.positions.lineno not in lines
        and step.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_ATTR", "BINARY_OP", "COMPARE_OP")
        and not isinstance(step.argval, CodeType | type(None))
    }


_file = functools.lru_cache(maxsize=64)(_File)


def find(code: CodeType, scope: dict[str, Any]) -> Found | None:
    """The definition of `code`, or None if its source is missing or has been edited."""
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, scope))
        try:
            file = _file(text, code.co_filename, code.co_flags & FUTURE)
            # Definitions are listed outermost first, and a lambda's span holds its inner ones.
            for found in reversed(file.definitions.get(code.co_firstlineno, [])):
                if spans(found.node, code) and file.yields(found, code):
                    return found
        except (SyntaxError, ValueError):
            pass
        linecache.checkcache(code.co_filename)  # A reloaded module is newer than the cache.
    return None
