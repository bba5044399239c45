"""Code object to code object. The passes know syntax; the operators that they call know JAX."""

import ast
import copy
import warnings
import weakref
from types import CodeType
from typing import Any

from autojit._rewrite import exits, regions, source, syntax
from autojit._rewrite.expressions import Expressions
from autojit._rewrite.operators import Operators
from autojit._rewrite.runtime import BUILTINS as BUILTINS
from autojit._rewrite.statements import Statements
from autojit._rewrite.syntax import at, header, load, op

# Equal code objects may come from different files, so both tables go by identity.
_rewritten: dict[int, CodeType | None] = {}
_originals: dict[int, "weakref.ref[CodeType]"] = {}
_READS_ITS_FRAME = {"locals", "eval", "exec"}


def rewritten(code: CodeType, scope: dict[str, Any]) -> CodeType | None:
    """The code with its control flow and its uses of values handed to operators.

    None if it has no source, or reads its own frame. `scope` is its module's globals.
    """
    if id(code) not in _rewritten:
        found = source.find(code, scope)
        usable = found and not any(map(_reads_its_frame, ast.walk(found.node)))
        _rewritten[id(code)] = _rewrite(found, code) if found and usable else None
        weakref.finalize(code, _rewritten.pop, id(code), None)
    return _rewritten[id(code)]


def original(code: CodeType) -> CodeType:
    """The user's code object that a rewritten one stands for."""
    reference = _originals.get(id(code))
    return (reference and reference()) or code


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _originals


def _reads_its_frame(node: ast.AST) -> bool:
    name = getattr(getattr(node, "func", None), "id", None)
    return name in _READS_ITS_FRAME or (name == "vars" and not vars(node)["args"])


def _convert(function: syntax.Function, first: str | None, lazy_annotations: bool) -> None:
    """Run the passes on one function, then on each function inside it."""
    ours = function.name[0] == "@"
    if not ours:
        positional = [*function.args.posonlyargs, *function.args.args]
        first = positional[0].arg if positional and first is not None else first
    exits.lower(function)
    function.body = Expressions(syntax.declared(ast.Global, *function.body)).block(function.body)
    inner = [node for node in syntax.own(*function.body) if isinstance(node, syntax.Scope)]
    regions.convert(function)
    for node in inner:
        if isinstance(node, ast.ClassDef):
            inner += [part for part in node.body if isinstance(part, syntax.Scope)]
            for part in node.body:
                vars(part)["in_class"] = True
        elif isinstance(node, syntax.Function):
            _convert(node, "" if "in_class" in vars(node) else first, lazy_annotations)
    operators = Operators(first, lazy_annotations)
    function.body = operators.generic_visit(ast.Module(function.body, [])).body  # type: ignore[attr-defined]
    vars(function)["finished"] = True
    if not ours:
        _frame(function)


def _frame(function: syntax.Function) -> None:
    """Tag a user's function with its origin, and tell `_flow` when it starts and returns."""
    start = [node for node in function.body if isinstance(node, ast.Global | ast.Nonlocal)]
    body = [node for node in function.body if node not in start]
    tag = syntax.assign("@origin", f"@origin {vars(function).get('origin')}")
    if not syntax.suspends(*body) and isinstance(function, ast.FunctionDef):
        body.append(at(ast.Return(None), header(function)))
        for node in syntax.own(*body):
            if isinstance(node, ast.Return):
                node.value = at(op("leave", load("@frame"), node.value), node)
        body = [ast.With([ast.withitem(op("enter"), ast.Name("@frame", ast.Store()))], body)]
    doc = [ast.Expr(ast.Constant(text))] if (text := vars(function).get("doc")) else []
    function.body = [at(node, header(function)) for node in [*doc, *start, tag, *body]]


def _rewrite(found: source.Found, code: CodeType) -> CodeType:
    root = copy.deepcopy(found.node)
    codes = list(source.nested(code))
    definitions = [node for node in ast.walk(root) if isinstance(node, source.Definition)]
    for index, candidate in enumerate(codes):
        for node in [n for n in definitions if source.spans(n, candidate)][-1:]:
            vars(node)["origin"] = index
            if not isinstance(node, ast.Lambda):
                vars(node)["doc"] = ast.get_docstring(node, clean=False)
    if isinstance(root, ast.Lambda):
        function: syntax.Function = syntax.define("<lambda>", [], [ast.Return(root.body)])
        function.args, vars(function)["origin"] = root.args, 0
        at(function, root)
    else:
        function = root
    # The function object already holds what these evaluated to.
    function.decorator_list, function.returns, function.args.defaults = [], None, []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    vars(function)["type_params"] = []
    for arg in syntax.arguments(function.args):
        arg.annotation = None
    Statements().visit(function)
    flags = code.co_flags & source.FUTURE
    _convert(function, "" if found.owner else None, bool(flags))

    # Compile it where it stood: its free variables in scope, its class around it for mangling.
    owner = found.owner or "_"
    wrapper: Any = ast.parse("class C: pass").body[0]
    wrapper.name, wrapper.body = owner, [function]
    outer = [] if owner in code.co_freevars else [ast.Global([owner])]
    scope = at(syntax.define("@scope", code.co_freevars, [*outer, wrapper]), header(function))
    module = ast.fix_missing_locations(ast.Module([scope], []))
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    result = next(part for part in source.nested(compiled) if "@origin 0" in part.co_consts)
    return _named(result, code, codes)


def _named(code: CodeType, outer: CodeType, codes: list[CodeType]) -> CodeType:
    """Give each function its original's names, and each region its function's."""
    tags = [c[8:] for c in code.co_consts if isinstance(c, str) and c.startswith("@origin ")]
    tagged = "@origin" in code.co_varnames and tags[0].isdigit()
    origin = codes[int(tags[0])] if tagged else outer
    constants = [_named(c, origin, codes) if isinstance(c, CodeType) else c for c in code.co_consts]
    result = code.replace(co_consts=tuple(constants))
    if tagged or code.co_name[0] == "@":
        result = result.replace(co_name=origin.co_name, co_qualname=origin.co_qualname)
        _originals[id(result)] = weakref.ref(origin if tagged else result)
        weakref.finalize(result, _originals.pop, id(result), None)
    return result


def names(code: CodeType) -> set[str]:
    """Every global and attribute name that the code, or code nested in it, mentions."""
    return {name for part in source.nested(code) for name in part.co_names}
