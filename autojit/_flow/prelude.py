"""Builtins that loop or branch, in plain Python. They are rewritten as the user's code is."""

import math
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


def mapped(fn: Any, items: Any, *others: Any) -> Any:
    if others:
        return (fn(*row) for row in zip(items, *others, strict=False))
    return (fn(item) for item in items)


def filtered(test: Any, items: Any) -> Any:
    return (item for item in items if (item if test is None else test(item)))


def reduced(fn: Any, items: Any, value: Any = NOTHING) -> Any:
    for item in items:
        value = item if value is NOTHING else fn(value, item)
    if value is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return value


def first(items: Any, default: Any = NOTHING) -> Any:
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def picked(items: Any, indices: Any) -> list[Any]:
    return [items[index] for index in indices]


def look_up(mapping: Any, wanted: Any, default: Any = NOTHING) -> Any:
    for key, value in mapping.items():
        if key == wanted:
            return value
    if default is NOTHING:
        raise KeyError(wanted)
    return default


def store(mapping: Any, wanted: Any, value: Any) -> Any:
    for key in list(mapping):
        if key == wanted:
            mapping[key] = value
    return wanted in mapping


def position(items: Any, wanted: Any, missing: str) -> Any:
    for at, item in enumerate(items):
        if item is wanted or item == wanted:
            return at
    raise ValueError(missing.format(wanted))


def count(items: Any, wanted: Any) -> Any:
    return sum(1 for item in items if item is wanted or item == wanted)


def precedes(left: Any, right: Any, or_equals: bool) -> Any:
    for a, b in zip(left, right, strict=False):
        if not (a is b or a == b):
            return a <= b if or_equals else a < b
    return len(left) <= len(right) if or_equals else len(left) < len(right)


def member(members: Any, value: Any, name: str) -> Any:
    for each in members:
        if each.value == value:
            return each
    raise ValueError(f"{value!r} is not a valid {name}")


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


def each_equal(left: Any, right: Any) -> Any:
    equal = True
    for a, b in zip(left, right, strict=True):
        equal = equal and a == b
    return equal


def set_item(items: list[Any], index: Any, value: Any) -> None:
    items[index]
    for at in range(len(items)):
        if index == at or index == at - len(items):
            items[at] = value


def division(left: Any, right: Any) -> Any:
    return left // right, left % right


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    result, base = 1 % modulus, base % modulus
    while exponent > 0:
        if exponent % 2:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent // 2
    return result


def isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n)) + 1
    while root and root > n // root:
        root -= 1
    return root


def factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, n + 1))


def comb(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError(f"{'n' if bool(n < 0) else 'k'} must be a non-negative integer")
    count = int(k <= n)
    for i in range(min(k, n - k)):
        count = count * (n - i) // (i + 1)
    return count


def lcm(a: Any, b: Any) -> Any:
    return abs(a // (math.gcd(a, b) or 1) * b)


def modf(x: Any) -> Any:
    fraction = math.fmod(x, 1)
    return fraction, float(x) - fraction


def dist(p: Any, q: Any) -> Any:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


def fsum(items: Any) -> Any:
    return sum([float(item) for item in items], 0.0)


def range_length(start: Any, stop: Any, step: Any) -> Any:
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    if step == 1:
        return max(0, stop - start)
    return max(0, -((start - stop) // step))
