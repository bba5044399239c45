"""Find the syntax tree of a code object, and prove that it is the code that was loaded."""

import __future__

import ast
import contextlib
import copy
import dis
import functools
import importlib.util
import inspect
import linecache
import sys
import warnings
import zipimport
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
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


def _name(node: Definition) -> str:
    return "<lambda>" if isinstance(node, ast.Lambda) else node.name


def first_line(node: Definition) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def spans(node: Definition, code: CodeType) -> bool:
    """Whether `code` starts where `node` does, and for a lambda lies within its body."""
    if (_name(node), first_line(node)) != (code.co_name, code.co_firstlineno):
        return False
    if not isinstance(node, ast.Lambda):
        return True
    places = [((at[0], at[2]), (at[1], at[3])) for at in code.co_positions() if at[3]]
    if not places:  # Python 3.12 gives a constant lambda no columns.
        alone = compile(ast.Expression(node), "", "eval", dont_inherit=True)
        return any(
            _essence(part) == _essence(code) for part in alone.co_consts if inspect.iscode(part)
        )
    start: Any = node.body.lineno, node.body.col_offset
    end: Any = node.body.end_lineno, node.body.end_col_offset
    return all(start <= first and last <= end for first, last in places)


def _essence(code: CodeType) -> tuple[object, ...]:
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, stars
    return code.co_code, repr(code.co_consts), code.co_names, code.co_varnames, counts


class _File:
    """One version of one source file, parsed once."""

    def __init__(self, text: str, name: str, flags: int) -> None:
        self.name, self.flags = name, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.tree: ast.Module = self._compile(text, ast.PyCF_ONLY_AST)
        self.definitions: dict[str, list[Found]] = {}  # by name, outermost first
        self._codes: dict[ast.stmt | None, set[CodeType]] = {}
        for statement in self.tree.body:
            pending: list[tuple[ast.AST, str | None]] = [(statement, None)]
            for node, owner in pending:
                if isinstance(node, Definition):
                    found = Found(node, owner, statement)
                    self.definitions.setdefault(_name(node), []).append(found)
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

    def _yields(self, found: Found, code: CodeType) -> bool:
        # Notebooks compile each statement alone, which changes calls on imported names.
        return code in self.codes(None) or code in self.codes(found.statement)

    def _yields_but_for_asserts(self, found: Found, code: CodeType) -> bool:
        instrumented = any("@pytest_ar" in part.co_names for part in nested(code))
        return instrumented and any(
            _outline(other, found.node) == _outline(code, found.node)
            for other in self.codes(None)
            if spans(found.node, other)
        )

    def find(self, code: CodeType) -> Found | None:
        """A copy of the definition. Edits elsewhere in the file may have moved it."""
        candidates = reversed(self.definitions.get(code.co_name, []))  # A lambda spans inner ones.
        shifts = [(first_line(found.node) - code.co_firstlineno, found) for found in candidates]
        for shift, found in sorted(shifts, key=lambda pair: abs(pair[0])):
            moved = _moved(code, shift) if shift else code
            if spans(found.node, moved) and (
                self._yields(found, moved)
                or (not shift and self._yields_but_for_asserts(found, code))
            ):
                return found._replace(node=ast.increment_lineno(copy.deepcopy(found.node), -shift))
        return None


def _moved(code: CodeType, shift: int) -> CodeType:
    constants = (_moved(c, shift) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + shift, co_consts=tuple(constants))


def _outline(code: CodeType, node: Definition) -> set[Any]:
    """What the code does outside its `assert` statements, which pytest rewrites on import."""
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
_remembered: dict[str, list[str]] = {}


def _lines(name: str, scope: dict[str, Any]) -> list[str]:
    """From a zip file `linecache` would ignore a coding line, and end a line at a form feed."""
    if isinstance(loader := scope.get("__loader__"), zipimport.zipimporter):
        with contextlib.suppress(OSError):
            return [importlib.util.decode_source(loader.get_data(name))]
    return linecache.getlines(name, scope)


def remember(function: FunctionType) -> None:
    """Read its file now, since it may be edited before the function's first call."""
    name = function.__code__.co_filename
    linecache.checkcache(name)
    _remembered[name] = _lines(name, function.__globals__)


def _texts(code: CodeType, scope: dict[str, Any]) -> Iterator[str]:
    """Each text that the code may have been compiled from."""
    yield "".join(_remembered.get(code.co_filename, ()))
    yield "".join(_lines(code.co_filename, scope))
    linecache.checkcache(code.co_filename)  # A reloaded module is newer than the cache.
    yield "".join(_lines(code.co_filename, scope))
    with contextlib.suppress(OSError):  # From Python 3.13 this has what was typed at the prompt.
        cells = tuple(CellType() for _ in code.co_freevars)
        yield "".join(inspect.findsource(FunctionType(code, scope, closure=cells))[0])
    if code.co_filename == "<string>":  # `python -c`
        yield from sys.orig_argv[1:]


def find(code: CodeType, scope: dict[str, Any]) -> Found | None:
    """The definition of `code`, or None if its source is missing or has been edited."""
    for text in filter(None, _texts(code, scope)):
        with contextlib.suppress(SyntaxError, ValueError):
            if found := _file(text, code.co_filename, code.co_flags & FUTURE).find(code):
                return found
    return None
