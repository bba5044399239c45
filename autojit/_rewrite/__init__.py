"""Code object to code object. The passes know syntax; the operators that they call know JAX."""

import ast
import weakref
from types import CodeType
from typing import Any

from autojit._rewrite import assembly, frames, functions, source
from autojit._rewrite.assembly import is_rewritten, original
from autojit._rewrite.operands import OPERAND
from autojit._rewrite.runtime import BUILTINS
from autojit._rewrite.source import remember

__all__ = [
    "BUILTINS",
    "OPERAND",
    "attribute_annotations",
    "is_rewritten",
    "names",
    "obstacle",
    "original",
    "remember",
    "rewritten",
]

# New code, or why there is none. Equal code may come from different files, so it goes by identity.
_outcomes: dict[int, CodeType | str] = {}


def rewritten(code: CodeType, scope: dict[str, Any]) -> CodeType | None:
    """The code with its control flow and its uses of values handed to operators.

    None if there is an `obstacle`. `scope` is its module's globals.
    """
    if id(code) not in _outcomes:
        _outcomes[id(code)] = _rewrite(code, scope)
        weakref.finalize(code, _outcomes.pop, id(code), None)
    outcome = _outcomes[id(code)]
    return None if isinstance(outcome, str) else outcome


def obstacle(code: CodeType) -> str | None:
    """Why this code could not be rewritten, as a clause that follows "because"."""
    outcome = _outcomes.get(id(code))
    return outcome if isinstance(outcome, str) else None


def names(code: CodeType) -> set[str]:
    """Every global and attribute name that the code, or code nested in it, mentions."""
    return {name for part in source.nested(code) for name in part.co_names}


def attribute_annotations(code: CodeType, scope: dict[str, Any]) -> dict[str, str]:
    """The annotations that a method's source gives the attributes of its first argument."""
    found = source.find(code, scope) if code.co_argcount else None
    return {
        node.target.attr: ast.unparse(node.annotation)
        for node in (ast.walk(found.node) if found else ())
        if isinstance(node, ast.AnnAssign)
        and isinstance(node.target, ast.Attribute)
        and ast.unparse(node.target.value) == code.co_varnames[0]
    }


def _rewrite(code: CodeType, scope: dict[str, Any]) -> CodeType | str:
    try:
        found = source.find(code, scope)
        if found is None:
            return "its source is not in a file, or has changed since it was loaded"
        codes = list(source.nested(code))
        function = assembly.detached(found.node, codes)
        frames.Frames(codes, scope).visit(function)
        functions.convert(function, lazy_annotations=bool(code.co_flags & source.FUTURE))
        return assembly.compiled(function, found.owner, codes)
    except frames.ReadsItsFrame as reader:
        return f"it reads its own variables with `{reader}`"
    except RecursionError:
        return "its statements or expressions are nested too deeply"
    except SyntaxError as error:  # CPython allows 20 nested blocks, and a `try` becomes two.
        return f"Python does not compile its rewritten form: {error.msg}"
