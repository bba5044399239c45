"""Tracebacks that show the user's lines and not the compiler's."""

import os
from types import TracebackType
from typing import NoReturn

import jax

from autojit._report.errors import Place

_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<autojit>")
_JAX = os.path.dirname(jax.__file__) + os.sep


def cleaned(traceback: TracebackType | None) -> TracebackType | None:
    """Without our frames and JAX's. The regions of one function show as one frame."""
    if jax.config.jax_traceback_filtering == "off":  # type: ignore[attr-defined]
        return traceback
    entries: list[TracebackType] = []
    while traceback:
        code = traceback.tb_frame.f_code
        if not code.co_filename.startswith((*_OURS, _JAX)):
            before = entries[-1].tb_frame.f_code if entries else None
            if (
                before
                and before.co_qualname == code.co_qualname
                and "@origin" not in code.co_varnames
                and "@load" in traceback.tb_frame.f_builtins
            ):
                entries.pop()
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def raise_at(error: BaseException, place: Place | None) -> NoReturn:
    """Raise `error` from a frame that stands at the user's line."""
    if place is not None:
        code = compile("raise error", place.file, "exec")
        # One entry of the line table, with no columns, for every instruction.
        table = bytes([0x80 | 13 << 3, 0]) * (len(code.co_code) // 2)
        exec(
            code.replace(co_name=place.function, co_firstlineno=place.line, co_linetable=table),
            {"error": error},
        )
    raise error
