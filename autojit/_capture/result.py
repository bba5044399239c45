"""All that one trace found, from which the program and its warm path are made."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from autojit._capture import endings, writes
from autojit._capture.arguments import Arguments
from autojit._capture.writes import Write
from autojit._objects import export
from autojit._objects.graphdefs import Graphdef
from autojit._trace.context import Trace
from autojit._trace.exprs import Expr


class Spare(NamedTuple):
    """Where a donated array is found again, if the call raises before it has replaced it."""

    output: int
    codes: frozenset[int]  # of those raises
    holder: Expr  # the path to the old value that it is in
    write: Write  # the write that would have replaced that


class Donation(NamedTuple):
    """The inputs that a program takes the memory of, and the spares of those that need one."""

    inputs: list[Expr]
    spares: dict[Expr, Spare]


@dataclasses.dataclass
class Capture:
    """All that one trace found. It holds the user's objects, so it is never cached."""

    trace: Trace
    arguments: Arguments
    jaxpr: Any = None
    inputs: list[Expr] = dataclasses.field(default_factory=list)
    outputs: list[Any] = dataclasses.field(default_factory=list)
    leaving: export.Export = dataclasses.field(default_factory=export.Export)
    sources: list[export.Source] = dataclasses.field(default_factory=list)
    result: object = None
    forms: list[Graphdef] = dataclasses.field(
        default_factory=list
    )  # of the result, then each write
    builders: list[Callable[..., Any]] = dataclasses.field(default_factory=list)
    writes: list[writes.Write] = dataclasses.field(default_factory=list)
    fault: Graphdef | None = None  # of the code of the exception to raise, if there can be one
    error: BaseException | None = None  # that every call raises, with nothing traced in it
    returned: int = 0  # how many of the sources the result and its writes need
    failures: dict[int, endings.Failure] = dataclasses.field(default_factory=dict)  # by code
    donation: Donation = Donation([], {})
    warnings: list[str] = dataclasses.field(default_factory=list)
