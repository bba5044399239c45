"""`print`, `logging` and `warnings`, as effects that point at the user's line."""

from __future__ import annotations

import functools
import logging
import sys
import warnings
from typing import Any

from autojit._context.ownership import here, user_frames
from autojit._flow import hosted
from autojit._state.trace import active, current


def printer(*args: Any, file: Any = None, **kwargs: Any) -> None:
    if not active():
        return print(*args, file=file, **kwargs)
    writers = [getattr(file, "write", None)] if current().is_users(file) else []
    return hosted.show(functools.partial(_print, file=file), args, kwargs, writers)


def _print(*args: Any, **kwargs: Any) -> None:
    """Whichever `print` is the builtin by then."""
    print(*args, **kwargs)


LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "exception": 40, "critical": 50}


def log(logger: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
    """A call of `logging`. The record points at the user's line, and not at our callback."""
    level, *args = args if name == "log" else (LOG_LEVELS[name], *args)  # type: ignore[assignment]
    if kwargs.get("exc_info", name == "exception") or kwargs.get("stack_info"):
        what = "This line logs a traceback, which is gone when the program runs. Log its text."
        current().refuse("hidden-state", what)
    place = tuple(here() or ("", 0, ""))
    hosted.show(_log, [logger, place, level, *args], kwargs, _users_parts(logger))


def _users_parts(logger: Any) -> list[Any]:
    """The filters, handlers and formatters that a record passes, where the user wrote them."""
    parts = [logging.getLogRecordFactory(), logging.root if logger is logging else logger]
    for part in parts:
        links = [getattr(part, name, None) for name in ("logger", "parent", "formatter")]
        links += [*getattr(part, "handlers", ()), *getattr(part, "filters", ())]
        parts += [link for link in links if link is not None and link not in parts]
    return [part for part in parts if current().is_users(getattr(part, "__func__", part))]


def _log(logger: Any, place: Any, level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    if logger is logging:
        logger = logging.getLogger()
        logging.basicConfig()
    if isinstance(logger, logging.LoggerAdapter):
        return logger.log(level, msg, *args, **kwargs)
    if logger.isEnabledFor(level):
        file, line, function = place
        extra = kwargs.get("extra")
        logger.handle(
            logger.makeRecord(logger.name, level, file, line, msg, args, None, function, extra)
        )


def warn(message: Any, category: Any = None, *_: Any, **__: Any) -> None:
    """`warnings.warn`, which points at the user's line whatever its `stacklevel`."""
    frame = next(user_frames(), None)
    module = frame.f_globals["__name__"] if frame else ""
    place = tuple(here() or ("", 0, ""))
    hosted.show(_warn, [message, category or UserWarning, place, module], {})


def _warn(message: Any, category: Any, place: Any, module: str) -> None:
    scope = vars(sys.modules[module]) if module in sys.modules else {}
    registry = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, place[0], place[1], module, registry)
