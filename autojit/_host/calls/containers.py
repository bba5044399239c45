"""The classes of the sets and dicts that may stay on the host, and what their methods give."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from autojit._host.calls import results
from autojit._objects import adapters
from autojit._values.foreign import Held, Kept, Known


def _results(each: Iterable[object]) -> Iterator[tuple[tuple[type, str], Any]]:
    """An example of what each method gives: of a container, its views and their iterators."""
    views = {
        name: getattr(each, name)() for name in ("keys", "values", "items") if hasattr(each, name)
    }
    made = views | {"__iter__": iter(each), "__contains__": True, "__bool__": True, "__len__": 0}
    yield from (((type(each), name), example) for name, example in made.items())
    for view in views.values():
        yield from _results(view)


_EXAMPLES = dict(pair for cls in adapters.KEYED for pair in _results(cls()))
CLASSES = {*adapters.KEYED, *map(type, _EXAMPLES.values())} - {bool, int}


def is_on_host(value: Any) -> bool:
    """Whether `value` stands for a set or a dict that the host has, or for a view of one."""
    is_typed = type(value) is Known or type(value) is Held and type(value.kind) is Kept
    return is_typed and value.python_type() in CLASSES


def results_of(cls: type, name: str) -> tuple[results.Type, ...]:
    """The type of a method's result, if it is known. That saves a compilation."""
    return (results.of_value(_EXAMPLES[cls, name]),) if (cls, name) in _EXAMPLES else ()
