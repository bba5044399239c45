"""The classes of the containers that may stay on the host, and what their methods give."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from autojit._host.calls import results
from autojit._objects import adapters
from autojit._trace.context import current
from autojit._values.foreign import Held, Kept, Known, Unused


def _results(each: Iterable[object]) -> Iterator[tuple[tuple[type, str], Any]]:
    """An example of what each method gives: of a container, its views and their iterators."""
    views = {
        name: getattr(each, name)() for name in ("keys", "values", "items") if hasattr(each, name)
    }
    made = views | {"__iter__": iter(each), "__contains__": True, "__bool__": True, "__len__": 0}
    yield from (((type(each), name), example) for name, example in made.items())
    for view in views.values():
        yield from _results(view)


_EXAMPLES = dict(pair for cls in adapters.HOSTED for pair in _results(cls()))
_LISTS = {list, type(iter([]))}
CLASSES = {*adapters.HOSTED, *map(type, _EXAMPLES.values())} - {bool, int}


def is_on_host(value: Any) -> bool:
    """Whether `value` stands for a container that the host keeps, a view of one or a part of one.

    In a trace that has none, a list of the host's is some other call's result.
    """
    if type(value) is Known:
        return value.python_type() in adapters.HOSTED
    if type(value) not in (Held, Unused):
        return False
    inner = current().host.from_containers
    if type(value.kind) is not Kept:
        return value.kind in inner
    return value.kind.cls in (CLASSES if inner else CLASSES - _LISTS)


def is_iterator(value: Any) -> bool:
    """Whether `value` stands for an iterator over a container of the host's, of a known class."""
    is_known = type(value) is Held and type(value.kind) is Kept and value.kind.cls in CLASSES
    return is_known and hasattr(value.kind.cls, "__next__")


def results_of(owner: Any, name: str) -> tuple[results.Type, ...]:
    """The type of a method's result, if it is known. That saves a compilation."""
    is_typed = is_on_host(owner) and (type(owner) is Known or type(owner.kind) is Kept)
    key = is_typed and (owner.python_type(), name)
    return (results.of_value(_EXAMPLES[key]),) if key and key in _EXAMPLES else ()
