"""Builtins that loop or branch, in plain Python. They are rewritten as the user's code is."""

from typing import Any

NOTHING: Any = object()


def total(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def some(items: Any, /) -> Any:
    for item in items:
        if item:
            return True
    return False


def every(items: Any, /) -> Any:
    for item in items:
        if not item:
            return False
    return True


def extreme(items: Any, highest: bool, key: Any) -> Any:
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
    return [item for item in items]  # noqa: C416


def listed(array: Any) -> list[Any]:
    return [row.tolist() for row in array]


def contains(items: Any, wanted: Any) -> Any:
    found = False
    for item in items:
        if found or item is wanted or item == wanted:
            found = True
    return found


def in_range(value: Any, start: int, stop: int, step: int) -> Any:
    inside = start <= value < stop if step > 0 else stop < value <= start
    return bool(inside and (value - start) % step == 0)


def equal(left: Any, right: Any) -> Any:
    if len(left) != len(right):
        return False
    for a, b in zip(left, right):  # noqa: B905
        if not (a is b or a == b):
            return False
    return True


def set_item(items: list[Any], index: Any, value: Any) -> None:
    items[index]
    for at in range(len(items)):
        if index == at or index == at - len(items):
            items[at] = value


def division(left: Any, right: Any) -> Any:
    return left // right, left % right


def range_length(start: Any, stop: Any, step: Any) -> Any:
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    if step == 1:
        return max(0, stop - start)
    return max(0, -((start - stop) // step))
