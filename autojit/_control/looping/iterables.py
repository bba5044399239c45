"""What a loop needs of an iterable: its length and the item at any index, or a plain iterator."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from autojit._context.signals import Refuse
from autojit._control import exceptions
from autojit._host import changes
from autojit._objects import graph, lists, snapshots
from autojit._objects.lists import ListView
from autojit._report.errors import Place, refusal
from autojit._trace.context import current
from autojit._trace.parts import Drained
from autojit._values import numbers, protocol, stacked
from autojit._values.unions import is_maybe_unset

# What `groupby` gives with a key. It skips the rest of a group, however much has been taken.
_GROUP = type(next(itertools.groupby([0]))[1])


class Indexed(NamedTuple):
    """An iterable that a loop can read by index, and so can roll over."""

    length: Any  # an int, a `Host` of an outer index, a `Number`, or None if it has no end
    at: Callable[[Any], Any]
    there: Callable[[Any], Any] | None = None  # whether an item counts, if not all do
    lists: tuple[Any, ...] = ()  # that it reads, which the loop's body must not resize


Take = Callable[[Any], Any]  # runs a loop's body on an item, and says whether the loop goes on


class Feed(NamedTuple):
    """An iterable whose items come from the host, one at a time."""

    pull: Callable[[Any, Take], Any]  # hands on the item with an index, or gives False at the end
    most: int | None = None  # items


class Lazy:
    """An iterator that a loop can still take as a whole, until its first item is taken."""

    def __init__(
        self,
        stands_for: type,
        whole: Callable[[bool], Any],
        start: Callable[[], Iterator[Any]],
        fed_by: Callable[[], Feed | None] | None = None,
    ) -> None:
        self.fed_by = fed_by
        self.stands_for, self.whole, self.make = stands_for, whole, start
        self.iterator: Iterator[Any] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.stands_for

    def __getattr__(self, name: str) -> object:
        """A generator's `close`, `send` and the like."""
        if name[0] == "_" or not hasattr(self.stands_for, name):
            raise AttributeError(f"{self.stands_for.__name__!r} object has no attribute {name!r}")
        changes.will_use(self)
        return getattr(self.start(), name)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        current().refuse("needs-a-value", "This line copies an iterator. Use `itertools.tee`.")

    def __iter__(self) -> Lazy:
        return self

    def start(self) -> Iterator[Any]:
        """Start the plain iterator, after which no loop can take the items as a whole."""
        if self.iterator is None:
            self.iterator = self.make()
        return self.iterator

    def __next__(self) -> Any:
        changes.will_advance(self)
        item, converter = next(self.start()), current().scope.caller
        return converter(item) if converter else item

    def finish(self, site: object) -> None:
        """Note that the loop at `site` took all the items, so how many are left is unknown."""
        current().objects.drained[id(self)] = Drained(self, site)


class Stream(Lazy):
    """A generator expression. `push` runs it as a loop that hands on each item."""

    def __init__(
        self, items: object, pull: Callable[..., Any], push: Callable[..., object]
    ) -> None:
        items = begun(items)
        super().__init__(types.GeneratorType, lambda _: None, lambda: pull(items))
        self._push = functools.partial(push, items)

    def push_once(self, take: Take) -> None:
        """Hand each item to `take`, and let go of the source, as a dropped expression would."""
        push = self._push
        del self._push, self.make
        push(take)


def for_loop_iterator(items: object) -> Iterator[Any]:
    """`iter(items)`, for a loop whose body may change them."""
    if type(items) is list:
        return by_position(lists.opened(items), itertools.count())
    return protocol.iterate(items)


def by_position(items: list[Any], positions: Iterable[int]) -> Iterator[Any]:
    """The items that a list has at these positions when each is reached, until one is past its end.

    Python's own iterator would take a run for an item, if the list were stacked on the way.
    """
    for at in positions:
        if ListView(items).has_runs:
            entries = itertools.takewhile(lambda x: not stacked.is_ragged(x), stacked.flat(items))
            if at < stacked.least(entries):
                yield protocol.item(items, at)
                continue
            ListView(items).expand()
        if at >= len(items):
            return
        yield items[at]


def screened(item: object) -> object:
    """An iterator's item, unless Python's own iterator has taken a run of a list for one item."""
    if stacked.any_in(parts := item if type(item) is tuple else [item]):
        every, ids = current().lists.with_runs.values(), {*map(id, parts)}
        source = next((items for items in every if not ids.isdisjoint(map(id, items))), None)
        what = "A compiled branch or loop has added to the list that this iterator runs over."
        snapshots.refuse_on_device(source, "ragged-list", what)
    return item


def has_changed(items: Iterable[object], before: list[object]) -> bool:
    """Whether a list or a deque has other items than the entries `before`."""
    now = [*items]
    if len(now) == len(before) and all(map(operator.is_, now, before)):
        return False
    now, before = stacked.flat(now), stacked.flat(before)
    return len(now) != len(before) or not all(map(snapshots.same, now, before))


def is_made_stepwise(items: object) -> bool:
    """Whether code may run between two items, and see those that are stored, or raise."""
    if protocol.is_stand_in(items) or not has_next(items):
        return False
    parts = graph.walk([items], lambda x: _held_by(x) if has_next(x) or type(x) is tuple else ())
    is_code = (Lazy, types.GeneratorType, types.FunctionType, types.MethodType, functools.partial)
    return any(issubclass(type(x), is_code) or current().is_users(type(x)) for x in parts)


def iterators_behind(iterator: object, seen: dict[int, object]) -> dict[int, object]:
    """An iterator and those that it may advance, which it wraps or has in its variables, by id.

    Lists and tuples are looked into only once, and are then among the `seen`.
    """

    def parts(value: object) -> Iterable[object]:
        if type(value) in (tuple, list) and id(value) not in seen:
            return _held_by(seen.setdefault(id(value), value))
        is_holder = type(value) is types.CellType or has_next(value)
        is_holder &= type(value) is not _GROUP
        return _held_by(value) if is_holder and not protocol.is_stand_in(value) else ()

    every = filter(has_next, graph.walk([iterator], parts))
    return {id(each): each for each in every if not protocol.is_stand_in(each)}


def grouper_of(iterator: object) -> object:
    """The `groupby` that has given this group, or None if it is another kind of iterator."""
    held = gc.get_referents(iterator) if type(iterator) is _GROUP else ()
    return next((each for each in held if type(each) is itertools.groupby), None)


def begun(items: object) -> object:
    """`items` as a lazy iterator keeps them: after `iter`, if that may run code or raise."""
    is_scalar = items is None or numbers.is_number(items)
    return protocol.iterate(items) if is_scalar or current().is_users(type(items)) else items


def delegated(items: Any) -> Any:
    """A container of the user's as the iterator that it gives, which a loop may take as a whole."""
    return begun(items) if current().is_users(type(items)) and not has_next(items) else items


class Sources:
    """The dicts and deques behind one of Python's iterators, which raises if they are resized."""

    def __init__(self, iterator: Iterator[object]) -> None:
        every = graph.walk([iterator], lambda each: filter(has_next, _held_by(each)))
        held = (x for it in every if type(it) is not types.GeneratorType for x in _held_by(it))
        kinds, self._regions = (dict, collections.deque), current().flow.regions
        self._tests = [(x, _resize_test(x)) for x in held if issubclass(type(x), kinds)]

    def require_unchanged(self, place: Place | None) -> None:
        """Refuse a loop that has replaced keys, where Python goes by the layout of the dict."""
        for source, was_resized in self._tests:
            if was_resized() is True:
                what = f"This loop changes the keys of its {type(source).__name__}."
                current().refuse("ragged-list", f"{what} Loop over a copy of it.", place)

    def require_settled(self, going: Any, place: Place | None) -> None:
        """Refuse where the loop is `going` on, if an array may decide whether one was resized."""
        before, self._regions = self._regions, current().flow.regions
        for source, was_resized in self._tests if self._regions != before else ():
            what = f"This loop's {type(source).__name__} changes its size under a traced test."
            error = refusal("ragged-list", f"{what} Loop over a copy of it.", place)
            if (resized := was_resized()) is True or resized is not False and going is True:
                current().abandon(Refuse(error))
            if resized is not False:
                exceptions.raise_if(protocol.operate("BitAnd", going, resized), error)


def _resize_test(source: dict[Any, Any] | collections.deque[Any]) -> Callable[[], Any]:
    """A test of whether any of its entries has since been added or removed, which may be traced."""
    if isinstance(source, dict) and not isinstance(source, collections.OrderedDict):
        keys, unsure = [*dict.keys(source)], sum(map(is_maybe_unset, dict.values(source)))

        def has_lost_keys() -> Any:
            if [*dict.keys(source)] != keys:
                return True
            is_alike = sum(map(is_maybe_unset, dict.values(source))) == unsure
            return not is_alike and protocol.operate("NotEq", protocol.length(source), len(keys))

        return has_lost_keys
    probe = (collections.OrderedDict if isinstance(source, dict) else collections.deque).__iter__
    iterator = probe(source)  # type: ignore[arg-type]

    def was_changed() -> bool:
        try:
            next(iterator, None)
        except RuntimeError:
            return True
        return False

    return was_changed


def has_next(value: object) -> bool:
    """Whether `value` is an iterator, by its real type."""
    return hasattr(type(value), "__next__")


def _held_by(iterator: object) -> list[Any]:
    return [iterator.iterator] if isinstance(iterator, Lazy) else gc.get_referents(iterator)
