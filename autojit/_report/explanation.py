"""What `autojit.explain` returns, and how it reads in a terminal and in a notebook."""

import collections
import dataclasses
import html
import io
import os
import random
import re
import shutil
import sys
from collections.abc import Iterable
from typing import NamedTuple

from autojit._report.decisions import Decision, Read

Row = tuple[str, ...]
_ROWS = 60  # in one table; the report's attributes hold them all
UNDECIDED = "is compiled already, unless its host calls give something new"
_INDEX = re.compile(r"(?<=[.\[])\d+\b")


class _Table(NamedTuple):
    title: str
    header: Row
    rows: list[Row]
    code: tuple[int, ...] = (0,)  # the columns that hold the user's code


def _grouped(rows: Iterable[Row]) -> list[Row]:
    """Rows that differ only by an index in their path become one."""
    groups = collections.defaultdict(list)
    for label, *rest in rows:
        groups[_INDEX.sub("*", label), *rest].append(label)
    merged = [
        (labels[0] if len(labels) == 1 else f"{pattern} ({len(labels)})", *rest)
        for (pattern, *rest), labels in groups.items()
    ]
    if len(merged) <= _ROWS:
        return merged
    return [*merged[:_ROWS], (f"and {len(merged) - _ROWS:,} more", *[""] * (len(merged[0]) - 1))]


def _prose(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(text))


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    name: str
    operations: int
    cause: str | None  # why this call would compile, or None if its program is in the cache
    reads: list[Read]
    decisions: list[Decision]
    writes: list[str]
    compilations: list[tuple[int, str]]  # the number and the cause of each so far

    def _summary(self) -> str:
        size = f"{self.operations:,} operation{'s' * (self.operations != 1)}"
        state = f"would compile ({self.cause})" if self.cause else "is already compiled"
        state = UNDECIDED if self.cause == UNDECIDED else state
        return f"{self.name}: {size}. This call {state}."

    def _tables(self) -> list[_Table]:
        reads = sorted(self.reads, key=lambda read: read.role == "static")
        values = _grouped((read.label, read.description, read.role, read.reason) for read in reads)
        lines: dict[str, list[Row]] = {"call": [], "size": [], "": []}
        for place, construct, outcome, why in self.decisions:
            line = f"{os.path.basename(place.file)}:{place.line}"
            lines.get(construct, lines[""]).append((line, place.text or construct, outcome, why))
        past: list[Row] = [(str(number), cause) for number, cause in self.compilations]
        tables = [
            _Table("Values read", ("name", "value", "as", "why"), values, (0, 1)),
            _Table("Loops and branches", ("line", "source", "became", "why"), lines[""], (1,)),
            _Table("Host calls", ("line", "source", "runs", "why"), lines["call"], (1,)),
            _Table("Sizes that vary", ("line", "source", "size", "why"), lines["size"], (1,)),
            _Table("Written back", (), _grouped((label,) for label in self.writes)),
            _Table("Compilations so far", (), past, ()),
        ]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        state = random.getstate()  # Importing rich draws from it.
        try:
            return self._text()
        finally:
            random.setstate(state)

    def _text(self) -> str:
        from rich.console import Console
        from rich.padding import Padding
        from rich.table import Table
        from rich.text import Text

        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 400
        out = io.StringIO()
        console = Console(file=out, width=width, color_system=None, force_jupyter=False)
        console.print(Text(self._summary()))
        for title, header, rows, _ in self._tables():
            table = Table(box=None, show_header=bool(header))
            for name in header or rows[0]:
                table.add_column(Text(name), overflow="fold")
            for row in rows:
                table.add_row(*map(Text, row))
            console.print(f"\n{title}")
            console.print(Padding(table, (0, 0, 0, 1), expand=False))
        return "\n".join(line.rstrip() for line in out.getvalue().splitlines())

    def _repr_html_(self) -> str:
        def cell(tag: str, text: str, is_code: bool = False) -> str:
            font = "font-family:monospace;" * is_code
            style = f"{font}text-align:left;vertical-align:baseline;padding:0.15em 1.5em 0.15em 0"
            return (
                f'<{tag} style="{style}">{html.escape(text) if is_code else _prose(text)}</{tag}>'
            )

        parts = [f"<p>{_prose(self._summary())}</p>"]
        for title, header, rows, code in self._tables():
            lines = ["".join(cell("th", name) for name in header)] if header else []
            lines += ["".join(cell("td", x, i in code) for i, x in enumerate(row)) for row in rows]
            body = "".join(f"<tr>{line}</tr>" for line in lines)
            parts.append(f'<h4>{title}</h4><table style="margin-left:1em">{body}</table>')
        return f"<div>{''.join(parts)}</div>"
