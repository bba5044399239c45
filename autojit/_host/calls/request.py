"""A host call as traced code asks for it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from autojit._context import ownership
from autojit._host.calls import hosting
from autojit._host.policy import Kind
from autojit._trace.arrays import is_array
from autojit._values.foreign import Known


class Starred(NamedTuple):
    """The argument `*items`, which the host is to take apart."""

    items: Any

    @staticmethod
    def spliced(
        args: Iterable[object], iterate: Callable[[Any], Iterable[object]] = iter
    ) -> list[object]:
        """The arguments, with the items of each starred one in its place."""
        return [x for arg in args for x in (iterate(arg.items) if type(arg) is Starred else [arg])]


@dataclasses.dataclass(eq=False)
class Request:
    """A function to call on the host, its arguments, and what is known of it."""

    fn: Callable[..., object]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    kind: Kind
    name: str
    subject: object = None  # the one object that it reads, draws from or prints to
    code: Sequence[object] = ()  # more of the user's code that it may run
    types: tuple[Any, ...] = ()  # of outcomes that it is known to have
    is_marked: bool = False  # The user asked for it, with `on_host`.
    makes_private: bool = False  # whether it makes an iterator that only the decorated call knows
    is_container: bool = False  # whether it makes a container for the host to keep
    # Whether it has effects only for all that is known of its arguments' types so far.
    may_be_pure: bool = False

    @property
    def uses_container(self) -> bool:
        """Whether it makes or is given a container that stays on the host, or a part of one."""
        return self.is_container or any(map(hosting.is_on_host, self.args))

    @functools.cached_property
    def site(self) -> tuple[Hashable, str, Hashable]:
        """A key for calls whose results are likely of one type, which is the same in each trace."""
        lines = dict.fromkeys((f.f_code.co_filename, f.f_lineno) for f in ownership.user_frames())
        given = [
            arg.expr.key if type(arg) is Known else arg.shape
            for arg in self.args
            if type(arg) is Known or is_array(arg)
        ]
        given += [arg.kind.cls for arg in self.args[:1] if hosting.is_iterator(arg)]
        own = [ownership.expression()] if self.kind is Kind.UNTRACEABLE else []
        return (*lines, *own), self.name, (*given,)
