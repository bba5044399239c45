"""Progress bars, which live on the host and are driven from inside the program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from autojit._context import tickets
from autojit._context.markers import Marked
from autojit._flow import access, arithmetic, branches, effects, iterables, library

_COMMANDS = {"set_description", "set_description_str", "set_postfix", "set_postfix_str", "update",
             "refresh", "write", "close"}  # fmt: skip


def _tqdm(**options: Any) -> Any:
    from tqdm.auto import tqdm

    return tqdm(**options)


class _Display:
    """What the program calls on the host. Each call of the program has a real bar of its own."""

    def __call__(self, command: str, /, *args: Any, **kwargs: Any) -> None:
        bars = tickets.running.get().scratch
        if command == "open":
            bars[self] = args[0](**kwargs)
        elif command == "reach":
            bars[self].update(args[0] - bars[self].n)
        elif command == "expect":
            bars[self].total = bars[self].total or args[0]
        else:
            getattr(bars[self], command)(*args, **kwargs)


class Bar:
    """Stands in traced code for a tqdm bar."""

    def __init__(self, iterable: Any = None, make: Any = _tqdm, **options: Any) -> None:
        self.iterable, self.display = iterable, _Display()
        self.total: int | None = None
        self.command("open", make, **options)

    def __call__(self) -> None:
        """Being callable makes it a constant, which a loop that uses it need not carry."""

    def command(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        effects.emit(self.display, [name, *args], kwargs)

    def attribute(self, name: str) -> Any:
        if name not in _COMMANDS:
            raise AttributeError(f"A bar's `{name}` is traced here: it can only be updated.")
        return access.Method(self.command, name)

    def expect(self, total: Any) -> None:
        self.total = total if type(total) is int else None
        self.command("expect", self.total)

    def reach(self, done: Any) -> None:
        """A callback costs as much as many iterations, so a bar moves a hundred times at most."""
        every = max(1, self.total // 100) if self.total else 1
        due = arithmetic.compare("Eq", arithmetic.binary("Mod", done, every), 0)
        due = arithmetic.binary("BitOr", due, arithmetic.compare("Eq", done, self.total))
        move = functools.partial(self.command, "reach", done)
        branches.branch(branches.truth(due), move, None, shown=False)

    def __iter__(self) -> Any:
        return iterables.iterate(self.iterable)

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *_: Any) -> None:
        self.command("close")


def made_by(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Bar | None:
    """The stand-in for what `fn` gives, if that is a bar."""
    if library.name_of(fn) == "trange":
        return Bar(iterables.make_range(*args), **kwargs)
    if isinstance(fn, type):
        return Bar(
            make=fn, **dict(zip(("iterable", "desc", "total"), args, strict=False)), **kwargs
        )
    return None


def unwrapped(items: Any) -> Any:
    """A bar over `items` is a request for progress on the loop over them."""
    return Marked(items.iterable, progress=items) if type(items) is Bar else items
