"""Tracebacks and warnings that show the user's lines and not the compiler's."""

import os
import sys
import warnings
from collections.abc import Sequence
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import NoReturn

import jax

from autojit._report.errors import AutojitWarning, Place

_HIDDEN = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(jax.__file__) + os.sep,
    "<autojit>",
)


def _is_hidden(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_HIDDEN)


def _is_region_of(frame: FrameType, outer: FrameType) -> bool:
    """Whether `frame` is a loop's body or a branch's side, and `outer` the function around it."""
    code = frame.f_code
    is_region = "@load" in frame.f_builtins and "@origin" not in code.co_varnames
    return is_region and code.co_qualname in (outer.f_code.co_qualname, outer.f_code.co_name)


def _instruction(entry: TracebackType) -> int:
    """JAX's filter gives each entry its frame's last instruction, which may be in a handler."""
    lines = entry.tb_frame.f_code.co_lines()
    agrees = any(a <= entry.tb_lasti < b and line == entry.tb_lineno for a, b, line in lines)
    return entry.tb_lasti if agrees else -1


def _cleaned(traceback: TracebackType | None) -> TracebackType | None:
    entries: list[TracebackType] = []
    while traceback:
        if not _is_hidden(traceback.tb_frame):
            if entries and _is_region_of(traceback.tb_frame, entries[-1].tb_frame):
                entries.pop()
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, _instruction(entry), entry.tb_lineno)
    return traceback


def clean(error: BaseException) -> None:
    """Drop our frames and JAX's from `error` and its causes, unless JAX is told to keep its own."""
    if jax.config.jax_traceback_filtering == "off":
        return
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        BaseException.with_traceback(link, _cleaned(link.__traceback__))  # It may be frozen.
        link = link.__cause__


def users_lines(error: BaseException) -> list[tuple[str, int, str]]:
    """The file, the line and the function of each entry of a traceback that the user would see."""
    entries = walk_tb(_cleaned(error.__traceback__))
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in entries]


def through(lines: Sequence[tuple[str, int, str]]) -> TracebackType | None:
    """A traceback that passes through these lines."""
    found = None
    for line in reversed(lines):
        try:
            raise_at(LookupError(), Place(*line))
        except LookupError as error:
            *_, (frame, number) = walk_tb(error.__traceback__)
            found = TracebackType(found, frame, frame.f_lasti, number)
    return found


def warn(message: str) -> None:
    """Warn at the line that made the call."""
    level, frame = 1, sys._getframe()
    while frame.f_back and _is_hidden(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, AutojitWarning, stacklevel=level)


def raise_at(error: BaseException, place: Place | None, **scope: object) -> NoReturn:
    """Raise `error` from a frame that stands at the user's line."""
    if place is None:
        raise error
    code = compile("raise error", place.file, "exec")
    # One entry of the line table, with no columns, for every instruction.
    table = bytes([0x80 | 13 << 3, 0]) * (len(code.co_code) // 2)
    code = code.replace(co_name=place.function, co_qualname=place.function)
    code = code.replace(co_firstlineno=place.line, co_linetable=table)
    exec(code, {"error": error, **scope})
    raise AssertionError("unreachable")
