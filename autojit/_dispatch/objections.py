"""A program's guards once more, a line to each, so that the one that fails can be named."""

import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from autojit._capture.arguments import Signature
from autojit._dispatch import causes, parameters
from autojit._dispatch.compact import TEST


class Objection(NamedTuple):
    """Why a program cannot serve a call."""

    passed: float  # the share of its guards that held
    clue: causes.Clue
    frame: types.FrameType | None = None

    def cause(self) -> causes.Cause:
        return self.clue.cause(parameters.variables(self.frame) if self.frame else {})


class Checker:
    """There is one clue for each of the `lines`."""

    def __init__(
        self,
        signature: Signature,
        lines: Sequence[str],
        clues: Sequence[causes.Clue],
        attributes: Mapping[str, str],
        scope: dict[str, Any],
    ) -> None:
        self._signature, self._lines, self._clues = signature, lines, clues
        self._attributes, self._scope = attributes, scope

    @functools.cached_property
    def _code(self) -> types.CodeType:
        # Python drops a real `assert` under `-O`.
        lines = [
            f" if not ({line[len(TEST) :]}): raise ValueError"
            if line.startswith(TEST)
            else f" {line}"
            for line in self._lines
        ]
        body = ["try:", *lines, "except Exception as error: return error.__traceback__"]
        return parameters.code(self._signature, body, ["fn"], self._attributes)

    def __call__(self, fn: Any, args: Any, kwargs: Any) -> Objection | None:
        failure = parameters.function(self._code, self._scope, fn, {"fn": fn})(*args, **kwargs)
        if failure is None:
            return None
        index = failure.tb_lineno - parameters.FIRST_LINE - 1
        return Objection(index / len(self._clues), self._clues[index], failure.tb_frame)
