"""A program's guards once more, a line to each, so that the one that fails can be named."""

import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from autojit._capture.arguments import Signature
from autojit._dispatch import recompile_reasons
from autojit._dispatch.warm import parameters
from autojit._dispatch.warm.compact import TEST


class Objection(NamedTuple):
    """Why a program cannot serve a call."""

    passed: float  # the share of its guards that held
    clue: recompile_reasons.Clue
    variables: Mapping[str, Any]

    def cause(self) -> recompile_reasons.Cause:
        """The failed guard, in the user's terms."""
        return self.clue.cause(self.variables)


def _failed_line() -> int:
    _, _, traceback = sys.exc_info()
    assert traceback
    return traceback.tb_lineno


class Checker:
    """Finds the first guard that a call fails. There is one clue for each of the `lines`."""

    def __init__(
        self,
        signature: Signature,
        lines: Sequence[str],
        clues: Sequence[recompile_reasons.Clue],
        texts: Mapping[str, str],
        scope: dict[str, Any],
    ) -> None:
        self._signature, self._lines, self._clues = signature, lines, clues
        self._texts, self._scope = texts, scope

    @functools.cached_property
    def _code(self) -> types.CodeType:
        # Python drops a real `assert` under `-O`.
        lines = [
            f" if not ({line[len(TEST) :]}): raise ValueError"
            if line.startswith(TEST)
            else f" {line}"
            for line in self._lines
        ]
        body = ["try:", *lines, "except Exception: return line(), locals()"]
        return parameters.code(self._signature, body, ["fn", "line"], self._texts)

    def __call__(
        self, fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Objection | None:
        check = parameters.function(self._code, self._scope, fn, {"fn": fn, "line": _failed_line})
        if (failure := check(*args, **kwargs)) is None:
            return None
        index = failure[0] - parameters.FIRST_LINE - 1
        variables = parameters.variables(self._code, failure[1])
        return Objection(index / len(self._clues), self._clues[index], variables)
