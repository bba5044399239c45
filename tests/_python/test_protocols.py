"""Python's protocols call the user's methods as often, and as early, as Python does."""

import collections
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import operator

import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import outcome
from oracle import check, refused, scenario

from autojit import autojit

ROWS = [(jnp.array(row),) for row in ([1.0, -2, 3], [-1.0, -2, -3], [2.0, 5, 1])]


def positives(x):
    return int((x > 0).sum())


class Loader:
    def __init__(self, size):
        self.size, self.epoch, self.at = size, 0, 0

    def __iter__(self):
        self.epoch, self.at = self.epoch + 1, 0
        return self

    def __next__(self):
        if self.at >= self.size:
            raise StopIteration
        self.at += 1
        return self.at


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize(
    "items_of", [lambda x: x, list, lambda x: (a for a, _ in zip(x, range(99), strict=False))]
)
def test_an_iterable_is_started_once(items_of, size):
    def total(x, loader):
        for item in items_of(loader):
            x = x + item
        return x

    def body(jit):
        loader = Loader(size)
        return [jit(total)(*row, loader) for row in ROWS[:2]], loader.epoch

    scenario(body)


class Level(enum.IntEnum):
    NONE, SOME, ALL = 0, 2, 3


class Permission(enum.IntFlag):
    READ, WRITE = 1, 2


@dataclasses.dataclass
class Point:
    x: object


@dataclasses.dataclass(eq=False)
class Labelled(Point):
    label: object = None


class Copying:
    def __init__(self):
        self.items = [1, 2]

    def __iter__(self):
        return iter([*self.items])


class Sized:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size


class Undecided:
    def __eq__(self, other):
        print("asked")
        return NotImplemented


def with_an_int_enum(x):
    n = positives(x)
    return n == Level.SOME, n in (Level.NONE, Level.ALL), n + Level.SOME, {Level.ALL: 1}.get(n, 0)


def as_a_dict(x):
    return dataclasses.asdict(Point("high" if x[0] > 0 else None)), dataclasses.astuple(
        Point(f"{x}")
    )


def extended_from_itself(x):
    queue, items, sizes, counts = collections.deque([1]), [x[0]], {}, collections.Counter()
    queue.extend(v for v in [1, 2, 2] if v not in queue)
    items.extend(itertools.islice((items[-1] * 2 for _ in itertools.count()), 3))
    sizes.update(zip("abc", (len(sizes) for _ in "abc"), strict=True))
    counts.update(key for key in "aab" if counts[key] < 1)
    return queue, items, sizes, counts


def through_index(x):
    starts = jnp.argmax(x), np.uint8(3)
    return [i * 100 for start in starts for i, _ in enumerate(x, start)], len(Sized((x > 0).sum()))


def by_duck_type(x):
    rows = np.asarray(x)
    return hasattr(rows, "at"), hasattr(x, "at"), hasattr(x, "sharding"), x.__class__.__name__


def list_plus_array(x):
    items = [1.0, 2.0, 3.0]
    items += np.asarray(x)
    return items


def text_of_a_chosen_list(x):
    items = [x[0]]
    text = f"{items if x[0] > 0 else None}"
    items.append(1)
    return text


def mapped_past_errors(x):
    numbers, found = map(int, ["1", "a", "3"]), []
    for _ in range(3):
        try:
            found.append(next(numbers))
        except ValueError:
            found.append(None)
    return found, list(map(next, [iter([1]), iter([])]))


def started_at_once(x):
    source = Copying()
    pairs = enumerate(source)
    source.items = [7]
    try:
        rows = zip(x, 3, strict=False)
    except TypeError:
        rows = None
    return list(pairs), rows


def generators_own(x):
    rows = (v for v in x)
    first = next(rows)
    rows.close()
    return first, list(rows), inspect.isgenerator(rows), isinstance(map(abs, x), map)


def equality(x):
    is_true = operator.is_(bool(x[0] > 0), True)
    return Labelled(1, 2) == Labelled(1, 3), Undecided() == 3, is_true


def matched_range(x):
    match range(positives(x)):
        case range():
            return 1
    return 0


@pytest.mark.parametrize(
    "fn",
    [
        with_an_int_enum,
        as_a_dict,
        extended_from_itself,
        through_index,
        by_duck_type,
        list_plus_array,
        text_of_a_chosen_list,
        mapped_past_errors,
        started_at_once,
        generators_own,
        equality,
        matched_range,
    ],
)
def test_it_gives_what_python_gives(fn):
    check(fn, *ROWS)


def test_an_array_is_no_member_of_a_set():
    scenario(lambda jit: outcome(jit(lambda x: jnp.argmax(x) in {0, 1}), *ROWS[0]))


class Counting:
    def __init__(self, x):
        self.x, self.shown = x, 0

    def __str__(self):
        self.shown += 1
        return f"{self.x}"


def until_none(x):
    items = [v if v > 0 else None for v in x]
    return list(itertools.takewhile(functools.partial(operator.is_not, None), items))


@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        (lambda x: Permission(positives(x) + 1), "needs-a-value"),
        (lambda x: str(Counting(x)), "needs-a-value"),
        (until_none, "needs-a-value"),
    ],
)
def test_what_only_python_could_answer_is_refused(fn, kind):
    with refused(kind):
        autojit(fn)(*ROWS[0])


class Quantity:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value)

    def __int__(self):
        return int(self.value)

    def __rmul__(self, scale):
        return type(scale).__name__, self.value * scale


class Position:
    __array_ufunc__ = None

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return int(self.value)

    __rmul__ = Quantity.__rmul__


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (float(Quantity(x[0])), int(Quantity(x[0])), math.exp(Quantity(x[0]))),
        lambda x: (math.gcd(Position(x[0]), 6), float(Position(x[0]))),
        lambda x: (np.array(x).sum() * Quantity(2.0), np.array(x).sum() * Position(2.0)),
    ],
)
def test_a_class_of_the_users_gives_and_takes_traced_numbers(use):
    check(use, (jnp.array([3.0, 1]),), (jnp.array([4.0, 2]),))


def test_a_traced_index_that_numpy_would_swallow_is_refused():
    with refused("needs-a-value"):
        autojit(lambda x: np.arange(5)[Position(x[0])])(jnp.array([3.0, 1]))


@pytest.mark.parametrize("other", [None, [1], "a", {}])
@pytest.mark.parametrize("apply", [operator.add, operator.mul, operator.lt])
@pytest.mark.parametrize("kind", [int, float])
def test_a_traced_number_meets_what_is_no_number_as_in_python(other, apply, kind):
    def run(x):
        try:
            return apply(other, kind(x))
        except TypeError as error:
            return str(error)

    check(run, (jnp.float32(2),), (jnp.float32(-1),))
