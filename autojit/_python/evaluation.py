"""`eval` and `exec`, whose text runs as a function with no source does."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from autojit import _rewrite
from autojit._context import ownership
from autojit._host import convert, policy
from autojit._trace.context import active


def of(builtin: Callable[..., object]) -> Callable[..., object]:
    """`eval` or `exec` for traced code. It first reads the globals that the text names."""

    def run(
        source: str | bytes | types.CodeType,
        /,
        globals: dict[str, Any] | None = None,
        locals: Mapping[str, object] | None = None,
        **options: object,
    ) -> object:
        if globals is None:
            caller = sys._getframe(1)
            globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
        if active():
            _ready(_compiled(source, builtin.__name__), globals, locals or {})
        return builtin(source, globals, locals, **options)

    return run


def _compiled(source: str | bytes | types.CodeType, mode: str) -> types.CodeType:
    if isinstance(source, types.CodeType):
        return source
    return compile(source.lstrip() if mode == "eval" else source, "<string>", mode)


def _ready(code: types.CodeType, scope: dict[str, Any], variables: Mapping[str, object]) -> None:
    cells = tuple(types.CellType() for _ in code.co_freevars)
    if ownership.is_traced(dict.get(scope, "__builtins__", ())):
        convert.ready(types.FunctionType(code, scope, closure=cells), _rewrite.names(code))
    whole = types.FunctionType(code, {**scope, **variables}, "eval", closure=cells)
    policy.refuse_frozen(whole, "it is text")
