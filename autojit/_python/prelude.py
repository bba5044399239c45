"""Builtins that loop or branch, in plain Python. They are rewritten as the user's code is."""

import math
import operator
from typing import Any

from autojit._python.equality import is_plain_value, may_be_nan, rule_out_tie

NOTHING: Any = object()


def total(items: Any, /, start: Any = 0) -> Any:
    """`sum`."""
    for item in items:
        start = start + item
    return start


def compensated_total(lost_in_sum: Any, items: Any, /, start: Any = 0) -> Any:
    """`sum`, and what rounding has lost on the way."""
    lost = 0.0
    for item in items:
        start, lost = start + item, lost + lost_in_sum(start, item)
    return start, lost


def product(items: Any, /, *, start: Any = 1) -> Any:
    """`math.prod`."""
    for item in items:
        start = start * item
    return start


def some(items: Any, /) -> bool:
    """`any`."""
    for item in items:
        if item:
            return True
    return False


def every(items: Any, /) -> bool:
    """`all`."""
    for item in items:
        if not item:
            return False
    return True


def extreme(items: Any, highest: bool, key: Any) -> object:
    """`max` or `min`, or NOTHING if there are no items."""
    best = NOTHING
    rank = NOTHING
    for item in items:
        if key is None:
            if best is NOTHING or (item > best if highest else item < best):
                best = item
        else:
            score = key(item)
            if best is NOTHING or (score > rank if highest else score < rank):
                best, rank = item, score
    return best


def collect(items: Any) -> list[Any]:
    """`list`."""
    return [item for item in items]  # noqa: C416


def extend(items: list[Any], more: Any) -> None:
    """`list.extend`, one item at a time."""
    for item in more:
        items.append(item)


def repeated(items: list[Any], count: Any) -> list[Any]:
    """`items * count`."""
    made = []
    for _ in range(count):
        made.extend(items)
    return made


def rotate(queue: Any, steps: int = 1, /) -> None:
    """`deque.rotate`."""
    steps = operator.index(steps)
    if len(queue) > 1:
        for _ in range(-steps % len(queue)):
            queue.append(queue.popleft())


def update(mapping: dict[Any, Any], pairs: Any) -> None:
    """`dict.update`, one pair at a time."""
    for key, value in pairs:
        mapping[key] = value


def update_by_items(container: Any, items: Any) -> None:
    """`update` of a set, a dict or a counter, one item at a time."""
    for item in items:
        container.update([item])


def mapped(fn: Any, items: Any, *others: Any) -> Any:
    """`map`."""
    if others:
        return (fn(*row) for row in zip(items, *others, strict=False))
    return (fn(item) for item in items)


def filtered(test: Any, items: Any) -> Any:
    """`filter`."""
    return (item for item in items if (item if test is None else test(item)))


def accumulate(items: Any, fn: Any = None) -> Any:
    """`itertools.accumulate`."""
    value = NOTHING
    return (
        value := item if value is NOTHING else value + item if fn is None else fn(value, item)
        for item in items
    )


def pairwise(rows: Any) -> Any:
    """`itertools.pairwise`, of an array."""
    pair = NOTHING
    return (pair := (rows[0] if pair is NOTHING else pair[1], item) for item in rows[1:])


def reduced(fn: Any, items: Any, value: object = NOTHING) -> object:
    """`functools.reduce`."""
    for item in items:
        value = item if value is NOTHING else fn(value, item)
    if value is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return value


def first(items: Any, default: object = NOTHING) -> object:
    """`next`, of a generator expression that has not started."""
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def push_first(items: Any, take: Any, count: int) -> None:
    """Hand `take` the items of `itertools.islice(items, count)`, until it says to stop."""
    taken = 0
    if count > 0:
        for item in items:
            taken += 1
            if take(item) or taken >= count:
                return


def pulled(iterator: Any, take: Any) -> object:
    """Hand `take` an iterator's next item and give its answer, or False if there is none."""
    try:
        item = iterator.__next__()
    except StopIteration:
        return False
    return take(item)


def latest(older: object, recent: tuple[object, ...], at: int) -> object:
    """`recent[at]`, or `older` if the index is negative."""
    for place, item in enumerate(recent):
        if at == place:
            older = item
    return older


def picked(items: list[object], indices: Any) -> list[Any]:
    """The items at these indices."""
    return [items[index] for index in indices]


def first_picked(items: list[object], indices: Any) -> list[Any]:
    """The items at the first of these indices, one for each item."""
    return [items[indices[at]] for at in range(len(items))]


def look_up(
    mapping: dict[object, object], wanted: object, default: object = NOTHING, shown: object = None
) -> object:
    """`mapping[wanted]` or `mapping.get`, by comparing each key. An error has the key `shown`."""
    for key, value in mapping.items():
        if key == wanted:
            return value
    if default is NOTHING:
        raise KeyError(shown)
    return default


def value_or(mapping: dict[object, object], key: object, default: object) -> object:
    """`mapping.get`."""
    return mapping[key] if key in mapping else default


def store(mapping: dict[object, object], wanted: object, value: object) -> bool:
    """Store under the key that equals `wanted`, and say whether there is one."""
    for key in list(mapping):
        if key == wanted:
            mapping[key] = value
    return wanted in mapping


def position(items: list[object] | tuple[object, ...], wanted: object, missing: str) -> int:
    """`items.index(wanted)`."""
    for at, item in enumerate(items):
        if matches(item, wanted):
            return at
    raise ValueError(missing.format(wanted))


def remove(items: list[object], wanted: object) -> None:
    """`items.remove(wanted)`."""
    items.pop(position(items, wanted, "list.remove(x): x not in list"))


def count(items: list[object] | tuple[object, ...], wanted: object) -> int:
    """`items.count(wanted)`."""
    return sum(1 for item in items if matches(item, wanted))


def precedes(
    left: list[Any] | tuple[Any, ...], right: list[Any] | tuple[Any, ...], or_equals: bool
) -> object:
    """`<` or `<=`, of two lists or two tuples."""
    for a, b in zip(left, right, strict=False):
        if rule_out_tie(a):
            return False
        if not matches(a, b):
            return a <= b if or_equals else a < b
    return len(left) <= len(right) if or_equals else len(left) < len(right)


def member(members: tuple[Any, ...], value: object, name: str) -> object:
    """The member of the enum `name` that has this value."""
    for each in members:
        if each.value == value:
            return each
    raise ValueError(f"{value!r} is not a valid {name}")


def listed(array: Any) -> list[Any]:
    """`array.tolist()`."""
    return [row.tolist() for row in array]


def matches(left: object, right: object) -> object:
    """How containers compare their items. `is` comes last where it can, since it may be refused."""
    if is_plain_value(left) and is_plain_value(right):
        return left == right or (may_be_nan(left) and left is right)
    return left is right or left == right


def contains(items: Any, wanted: object) -> bool:
    """`wanted in items`."""
    found = False
    for item in items:
        if found or matches(item, wanted):
            found = True
    return found


def reaches(items: Any, wanted: object) -> bool:
    """`wanted in items`, for an iterator, which gives no more items than that takes."""
    for item in items:
        if matches(item, wanted):
            return True
    return False


def tally(counter: Any, keys: Any, step: int) -> None:
    """`Counter.update` or `Counter.subtract`, one key at a time."""
    for key in keys:
        counter[key] += step


def in_range(value: int, start: int, stop: int, step: int) -> bool:
    """`value in range(start, stop, step)`."""
    inside = start <= value < stop if step > 0 else stop < value <= start
    return bool(inside and (value - start) % step == 0)


def equal(
    left: list[object] | tuple[object, ...], right: list[object] | tuple[object, ...]
) -> bool:
    """`==`, of two lists or two tuples."""
    if len(left) != len(right):
        return False
    for a, b in zip(left, right):  # noqa: B905
        if not matches(a, b):
            return False
    return True


def each_equal(left: tuple[object, ...], right: tuple[object, ...]) -> object:
    """`==` of each pair of fields, with no test of identity, as in a dataclass from Python 3.13."""
    equal = True
    for a, b in zip(left, right, strict=True):
        equal = equal and a == b
    return equal


def set_item(items: list[Any], index: int, value: object) -> None:
    """`items[index] = value`, by comparing each position."""
    items[index]
    for at in range(len(items)):
        if index == at or index == at - len(items):
            items[at] = value


def division(left: float, right: float) -> tuple[float, float]:
    """`divmod`."""
    return left // right, left % right


def modular_power(base: int, exponent: int, modulus: int, on_host: Any) -> object:
    """`pow` of three ints, by repeated squaring."""
    if exponent < 0 or not 0 < modulus <= 2**31:  # Beyond that, a product may not fit in 64 bits.
        return on_host(base, exponent, modulus)
    result, base = 1 % modulus, base % modulus
    while exponent > 0:
        if exponent % 2:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent // 2
    return result


def comb(n: int, k: int) -> int:
    """`math.comb`."""
    count = int(k <= n)
    for i in range(min(k, n - k, 64)):  # It has outgrown 64 bits by then.
        common = math.gcd(count, i + 1)
        count = count // common * ((n - i) // ((i + 1) // common))
    return count


def perm(n: int, k: int) -> int:
    """`math.perm`."""
    count = int(k <= n)
    for i in range(min(k, 64) * count):  # It has outgrown 64 bits by then.
        count *= n - i
    return count


def sum_of_products(left: list[Any], right: list[Any]) -> object:
    """`math.sumprod`, with plain rounding."""
    result = 0
    for a, b in zip(left, right, strict=False):
        result = result + a * b
    return result


def range_length(start: int, stop: int, step: int) -> int:
    """`len(range(start, stop, step))`."""
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    if step == 1:
        return max(0, stop - start)
    if step == -1:
        return max(0, start - stop)
    return max(0, -((start - stop) // step))


def settle(heap: list[Any], top: int, at: int, item: Any) -> None:
    """Put `item` in the gap `at` of a heap, or as far up towards `top` as it belongs."""
    while at > top and item < heap[(at - 1) // 2]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item


def refill(heap: list[Any], top: int, item: Any) -> None:
    """Put `item` in the gap `top` of a heap. As in `heapq`, the gap first sinks to a leaf."""
    at, end = top, len(heap)
    while 2 * at + 1 < end:
        child = 2 * at + 1
        if child + 1 < end and not heap[child] < heap[child + 1]:
            child += 1
        heap[at] = heap[child]
        at = child
    settle(heap, top, at, item)


def heappush(heap: list[Any], item: object, /) -> None:
    """`heapq.heappush`."""
    heap.append(item)
    settle(heap, 0, len(heap) - 1, item)


def heapreplace(heap: list[Any], item: object, /) -> object:
    """`heapq.heapreplace`."""
    if not heap:
        raise IndexError("index out of range")
    least = heap[0]
    refill(heap, 0, item)
    return least


def heappop(heap: list[Any], /) -> object:
    """`heapq.heappop`."""
    if not heap:
        raise IndexError("index out of range")
    least = heap[0]
    last = heap.pop()
    if heap:
        refill(heap, 0, last)
    return least


def heappushpop(heap: list[Any], item: object, /) -> object:
    """`heapq.heappushpop`."""
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any], /) -> None:
    """`heapq.heapify`."""
    for at in range(len(heap) // 2 - 1, -1, -1):
        refill(heap, at, heap[at])


def place_among(items: list[Any], item: Any, after_equals: bool) -> int:
    """Where a binary search puts `item`."""
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if item < items[middle] if after_equals else not items[middle] < item:
            high = middle
        else:
            low = middle + 1
    return low


def insort_left(items: list[Any], item: object, /) -> None:
    """`bisect.insort_left`."""
    items.insert(place_among(items, item, False), item)


def insort_right(items: list[Any], item: object, /) -> None:
    """`bisect.insort_right`."""
    items.insert(place_among(items, item, True), item)


def within(manager: Any, fn: Any, /, *args: object, **kwargs: object) -> object:
    """A call of a function that a `contextlib.ContextDecorator` has wrapped."""
    with manager._recreate_cm():
        return fn(*args, **kwargs)
