"""`print`, `logging` and `warnings`, as effects that point at the user's line."""

from __future__ import annotations

import functools
import logging
import operator
import os
import sys
import warnings
from types import FrameType
from typing import Any

from autojit._context.ownership import user_frames
from autojit._host.calls import schedule
from autojit._host.calls.request import Starred
from autojit._report import tracebacks
from autojit._trace.context import active, current
from autojit._values import protocol
from autojit._values.foreign import Known


def printer(*args: object, file: Any = None, **kwargs: Any) -> None:
    """`print`, as an effect of the program while tracing."""
    if not active():
        return print(*args, file=file, **kwargs)
    is_shown = type(file) is Known and file.expr.value in current().host.streams
    write = functools.partial(_print, file=file)
    return schedule.show(write, args, kwargs, "print", file=None if is_shown else file)


def _print(*args: object, **kwargs: Any) -> None:
    """Whichever `print` is the builtin by then."""
    print(*Starred.spliced(args), **kwargs)


LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "exception": 40, "critical": 50}
LOG_LEVELS["fatal"] = 50


def log(logger: object, name: str, /, *args: object, **kwargs: object) -> None:
    """A call of `logging`. The record points at the user's line, and not at our callback."""
    first = [kwargs.pop("level")] if name == "log" and "level" in kwargs else []
    level, *args = (*first, *args) if name == "log" else (LOG_LEVELS[name], *args)  # type: ignore[assignment]
    if kwargs.get("stack_info"):
        what = "This line logs the stack, which is gone when the program runs."
        current().refuse("hidden-state", what)
    kwargs["exc_info"] = _described(kwargs.get("exc_info", name == "exception"))
    place, _ = _blamed(kwargs.get("stacklevel", 1))
    trace, parts = current(), _parts(logger)
    if trace.reads.is_first(logger, "handlers"):
        trace.rely_on(functools.partial(_classes, logger), _classes(logger), "a logger's handlers")
    own = [x.extra for x in parts if isinstance(x, logging.LoggerAdapter)]
    own += [x for x in parts if trace.is_users(getattr(x, "__func__", x))]
    names = {x.baseFilename for x in parts if isinstance(x, logging.FileHandler)}
    trace.exposure.logs |= {*map(os.path.realpath, names)}
    file = logging.FileHandler if names else None
    schedule.show(_log, [logger, place, level, *args], kwargs, name, own, file)


def _described(info: object) -> list[tuple[BaseException, list[Any]]] | None:
    """The exception that `exc_info` means and those behind it, each with its traceback's lines."""
    if not protocol.truth(info):
        return None
    error = info[1] if type(info) is tuple else info
    if not isinstance(error, BaseException):
        error = sys.exception()
        if error is None or error is current().faults.ambient:
            return []  # The host looks for itself.
    found: list[tuple[BaseException, list[Any]]] = []
    while error is not None and error is not current().faults.ambient and len(found) < 100:
        found.append((error, tracebacks.users_lines(error)))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return found


def _with_tracebacks(described: list[Any] | None) -> Any:
    """The `exc_info` of a record, for what `_described` gave."""
    if not described:
        return None if described is None else sys.exc_info()
    for error, lines in described:
        error.__traceback__ = tracebacks.through(lines)
    error = described[0][0]
    return type(error), error, error.__traceback__


def _parts(logger: object) -> list[Any]:
    """The adapters, loggers, filters, handlers and formatters that a record passes."""
    parts = [logging.getLogRecordFactory(), logging.root if logger is logging else logger]
    for part in parts:
        links = [getattr(part, name, None) for name in ("logger", "parent", "formatter")]
        links += [*getattr(part, "handlers", ()), *getattr(part, "filters", ())]
        parts += [link for link in links if link is not None and link not in parts]
    return parts


def _classes(logger: object) -> list[object]:
    return [(type(x), getattr(x, "baseFilename", None)) for x in _parts(logger)]


def _log(
    logger: Any, place: tuple[str, int, str], level: int, msg: object, *args: object, **kwargs: Any
) -> None:
    if logger is logging:
        logger = logging.getLogger()
        logging.basicConfig()
    if isinstance(logger, logging.LoggerAdapter):
        if type(logger).log is not logging.LoggerAdapter.log or not logger.isEnabledFor(level):
            kwargs["exc_info"] = _with_tracebacks(kwargs["exc_info"])
            return logger.log(level, msg, *args, **kwargs)
        msg, options = logger.process(msg, kwargs)
        return _log(logger.logger, place, level, msg, *args, **options)
    if logger.isEnabledFor(level):
        file, line, function = place
        extra, info = kwargs.get("extra"), _with_tracebacks(kwargs.get("exc_info"))
        logger.handle(
            logger.makeRecord(logger.name, level, file, line, msg, args, info, function, extra)
        )


def _blamed(stacklevel: Any) -> tuple[tuple[str, int, str], str]:
    """The line and the module that a `stacklevel` means, as far out as the decorated function."""
    calls: list[FrameType] = []
    for frame in user_frames():  # A block has a frame of its own, with its function's name.
        if not calls or frame.f_code.co_name != calls[-1].f_code.co_name:
            calls.append(frame)
    if not calls:
        return ("", 0, ""), ""
    frame = calls[: max(operator.index(stacklevel), 1)][-1]
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
    return place, frame.f_globals["__name__"]


def warn(
    message: object,
    category: type[Warning] | None = None,
    stacklevel: int = 1,
    *_: object,
    **__: object,
) -> None:
    """`warnings.warn`, which points at the user's line and not at our callback."""
    place, module = _blamed(stacklevel)
    schedule.show(_warn, [message, category or UserWarning, place, module], {}, "warn")


def _warn(
    message: str | Warning, category: type[Warning], place: tuple[str, int, str], module: str
) -> None:
    scope = vars(sys.modules[module]) if module in sys.modules else {}
    registry = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, place[0], place[1], module, registry)
