"""Generated functions that take the user's parameters, so that Python itself binds each call."""

import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autojit._capture.arguments import Signature

FIRST_LINE = 3  # of the body, in the generated source


def _head(signature: Signature) -> str:
    names = [f"v{i}" for i in range(len(signature.names))]
    parts = names[: signature.named]
    if signature.star:
        parts.insert(signature.positional, f"*{names[signature.named]}")
    elif signature.named > signature.positional:
        parts.insert(signature.positional, "*")
    if signature.positional_only:
        parts.insert(signature.positional_only, "/")
    if signature.double_star:
        parts.append(f"**{names[-1]}")
    return ", ".join(parts)


def code(
    signature: Signature, body: Sequence[str], free: Sequence[str], names: Mapping[str, str]
) -> types.CodeType:
    """Compile `body`, in which the parameters are `v0`, `v1` and so on.

    The user's names never appear in source text. They are put into the code object afterwards:
    those of the parameters, and the attribute or the text that each key of `names` stands for.
    """
    lines = [f"def outer({', '.join(free)}):", f" def call({_head(signature)}):"]
    found = compile("\n".join([*lines, *(f"  {line}" for line in body)]), "<autojit>", "exec")
    for _ in lines:
        found = next(part for part in found.co_consts if type(part) is types.CodeType)
    ours = found.co_varnames[len(signature.names) :]
    return found.replace(
        co_varnames=(*signature.names, *(f"@{name}" for name in ours)),
        co_freevars=tuple(f"@{name}" for name in found.co_freevars),
        co_names=tuple(sys.intern(names.get(name, name)) for name in found.co_names),
        co_consts=tuple(names.get(x, x) if type(x) is str else x for x in found.co_consts),
    )


def defaults(fn: object) -> tuple[Any, Any] | None:
    """The positional and the keyword defaults of `fn`, if it is a function that has any."""
    if type(fn) is types.FunctionType and (fn.__defaults__ or fn.__kwdefaults__):
        return fn.__defaults__, fn.__kwdefaults__
    return None


def function(
    body: types.CodeType, scope: dict[str, Any], like: object, free: Mapping[str, object]
) -> Callable[..., Any]:
    """A function of `body` with the defaults of `like`."""
    cells = tuple([types.CellType(free[name[1:]]) for name in body.co_freevars])
    made = types.FunctionType(body, scope, None, None, cells)
    if type(like) is types.FunctionType:
        made.__defaults__, made.__kwdefaults__ = like.__defaults__, like.__kwdefaults__
        made.__qualname__ = like.__qualname__  # for Python's TypeErrors
    return made


def values(fn: object, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Any]:
    """The value of each parameter of `fn` in this call."""
    signature = Signature.of(fn)
    listed = ", ".join(f"v{i}" for i in range(len(signature.names)))
    body = code(signature, [f"return [{listed}]"], (), {})
    return list(function(body, {}, fn, {})(*args, **kwargs))


def variables(body: types.CodeType, held: Mapping[str, Any]) -> dict[str, Any]:
    """The `locals()` of a generated function, by their names in its source."""
    names = enumerate(body.co_varnames)
    return {name[1:] if name[0] == "@" else f"v{i}": held.get(name) for i, name in names}
