"""What the compiler decided, in the user's terms."""

from typing import NamedTuple

from autojit._report.errors import Place


class Decision(NamedTuple):
    place: Place
    construct: str  # "loop", "branch", "call", "size" or "donation"
    outcome: str  # a rung, or the operation that a branch became
    reason: str


class Read(NamedTuple):
    label: str
    role: str  # "traced", "input" or "static"
    reason: str
    description: str
