"""Take a definition out of its file, and compile it again as if it stood where it did.

Each definition is tagged with its `origin`: the index of its code object among the nested ones.
The tag is compiled in as a constant, by which new code is matched with the code it stands for.
"""

import ast
import warnings
import weakref
from types import CodeType

from autojit._rewrite import source, syntax
from autojit._rewrite.syntax import at, header

_TAG = "@origin"
_originals: dict[int, "weakref.ref[CodeType]"] = {}  # by the id of the rewritten code


def original(code: CodeType) -> CodeType:
    """The user's code object that a rewritten one stands for."""
    reference = _originals.get(id(code))
    return (reference and reference()) or code


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _originals


def detached(root: source.Definition, codes: list[CodeType]) -> syntax.Function:
    """A bare `def`: the function object already holds its defaults and annotations."""
    for node in ast.walk(root):
        if isinstance(node, source.Definition):  # A lambda spans the code of inner ones too.
            fits = (index for index, code in enumerate(codes) if source.spans(node, code))
            vars(node)["origin"] = next(fits, None)
    function = at(syntax.as_def(root), root) if isinstance(root, ast.Lambda) else root
    function.decorator_list, function.returns, function.args.defaults = [], None, []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    vars(function).update(type_params=[], origin=0)
    for arg in syntax.arguments(function.args):
        arg.annotation = None
    return function


def tag(function: syntax.Function) -> ast.stmt:
    return syntax.assign(_TAG, f"{_TAG} {syntax.origin(function)}")


def _origin(code: CodeType) -> int | None:
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    tags = [text.removeprefix(f"{_TAG} ") for text in texts if text.startswith(f"{_TAG} ")]
    return int(tags[0]) if _TAG in code.co_varnames and tags[0].isdigit() else None


def compiled(function: syntax.Function, owner: str | None, codes: list[CodeType]) -> CodeType:
    """Compile it with its free variables in scope, and its class around it for private names."""
    code, wrapper = codes[0], ast.parse("class C: pass").body[0]
    vars(wrapper).update(name=owner, body=[function])
    name, definition = (owner, wrapper) if owner else (function.name, function)
    outer = [] if name in code.co_freevars else [ast.Global([name])]
    scope = at(syntax.define("@scope", code.co_freevars, [*outer, definition]), header(function))
    module = ast.fix_missing_locations(ast.Module([scope], []))
    flags = code.co_flags & source.FUTURE
    with warnings.catch_warnings(action="ignore"):
        whole = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    return _named(next(part for part in source.nested(whole) if _origin(part) == 0), code, codes)


def _named(code: CodeType, outer: CodeType, codes: list[CodeType]) -> CodeType:
    """Give each function and class its original's names, and each region its function's."""
    index = _origin(code)
    origin = outer if index is None else codes[index]
    constants = [_named(c, origin, codes) if isinstance(c, CodeType) else c for c in code.co_consts]
    if index is None and code.co_name[0] != "@":  # A class body holds its name as a constant.
        place = code.co_name, code.co_firstlineno
        name = next((c for c in codes if (c.co_name, c.co_firstlineno) == place), code).co_qualname
        constants = [name if type(c) is str and c == code.co_qualname else c for c in constants]
        return code.replace(co_consts=tuple(constants), co_qualname=name)
    result = code.replace(
        co_consts=tuple(constants), co_name=origin.co_name, co_qualname=origin.co_qualname
    )
    _originals[id(result)] = weakref.ref(result if index is None else origin)
    weakref.finalize(result, _originals.pop, id(result), None)
    return result
