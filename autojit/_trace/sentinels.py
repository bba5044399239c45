"""Markers for slots and paths that hold no value."""

from __future__ import annotations

from typing import Any


class Marker:
    """A named object that equals only itself."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.name}>"


UNBOUND: Any = Marker("unbound")  # in a slot that holds nothing

VOID: Any = Marker("void")  # in a slot that nothing on this path will read
