"""Every part of an object is carried, undone and written back, or else changing it is refused."""

import collections
import inspect
import weakref

import jax.numpy as jnp
import pytest
from oracle import check, refused, scenario

from autojit import autojit

ONE = jnp.float32(1)
SIGNS = (ONE,), (-ONE,)
Key = collections.namedtuple("Key", "number")


class SlottedList(list):
    __slots__ = ("count",)


class SlottedDict(dict):
    __slots__ = ("count",)


class Quantity(float):
    pass


class Node:
    def __init__(self, name):
        self.name, self.links = name, set()

    def __hash__(self):
        return hash(self.name)


@pytest.mark.parametrize("cls", [collections.OrderedDict, SlottedList, SlottedDict])
def test_a_container_keeps_its_attributes(cls):
    def counted(given, x):
        made = cls()
        made.count = 0
        for _ in range(40):
            made.count, x = made.count + 1, x * 1.01
        if x > 0:
            given.count += made.count
        return made

    def body(jit):
        given = cls()
        given.count = 2
        return [(jit(counted)(given, *x).count, given.count) for x in SIGNS]

    scenario(body)


def test_an_ordered_dict_is_guarded_in_its_own_order():
    def body(jit):
        table = collections.OrderedDict({Key(1): ONE, Key(2): -ONE})
        first = jit(lambda table: next(iter(table.values())) * 2)
        before = first(table)
        table.move_to_end(Key(1))
        return before, first(table)

    scenario(body)


def test_the_callers_own_loop_outlasts_a_write():
    def double(table, key):
        table[key] = table[key] * 2

    def body(jit):
        tables = [collections.OrderedDict((f"w{i}", ONE) for i in range(3)) for _ in range(2)]
        for table in tables:
            for key in table:
                jit(double)(table, key)
        return tables

    scenario(body)


@pytest.mark.parametrize("limit", [0.0, 2.0, 4.0, 9.0])
def test_a_loop_that_removes_a_key_and_leaves_keeps_its_place(limit):
    def take(table, limit):
        del table[0]
        for key, value in table.items():
            if value > limit:
                return table.pop(key)
        return None

    def body(jit):
        table = {i: i for i in range(6)}
        return jit(take)(table, jnp.float32(limit)), table

    scenario(body)


def test_a_loop_that_removes_a_key_and_may_go_on_is_refused_if_it_does():
    def prune(table, low, high):
        for key, value in table.items():
            if value == low:
                del table[key]
            if value == high:
                break

    with refused("ragged-list"):
        autojit(prune)({i: i for i in range(4)}, ONE, 3 * ONE)


def test_an_attribute_that_is_set_again_moves_behind_the_others():
    def renew(node, x):
        del node.name
        node.name = x

    def body(jit):
        jit(renew)(node := Node(0), ONE)
        node.extra = 1
        jit(renew)(node, ONE)
        return [*vars(node)]

    scenario(body)


@pytest.mark.parametrize(
    ("make", "fields"),
    [
        (lambda x: StopIteration(x * 2), ["value"]),
        (lambda x: ImportError("no foo", name="foo"), ["name", "msg"]),
        (lambda x: SyntaxError("bad token"), ["msg"]),
        (lambda x: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), ["start", "reason"]),
        (lambda x: ExceptionGroup("bad", [ValueError("one")]), ["message"]),
    ],
)
def test_an_exception_keeps_its_fields(make, fields):
    def fail(x):
        if x < 0:
            raise make(x)

    def body(jit):
        with pytest.raises(type(make(ONE))) as caught:
            jit(fail)(-ONE)
        return str(caught.value), [getattr(caught.value, name) for name in fields]

    scenario(body)


def test_objects_that_hash_by_a_field_may_form_a_cycle():
    def linked(x):
        first, second = Node(1), Node(2)
        first.links.add(second)
        second.links.add(first)
        return first

    first = autojit(linked)(ONE)
    assert first in next(iter(first.links)).links


def scaled(x: float, factor: int = 2):
    return x * factor


def test_a_function_keeps_its_annotations():
    check(lambda x: str(inspect.signature(scaled)), *SIGNS)


def test_equal_values_with_other_attributes_stay_apart():
    def chosen(x):
        first, second = Quantity(1), Quantity(1)
        first.unit, second.unit = "m", "s"
        return (first if x > 0 else second).unit

    check(chosen, *SIGNS)


def with_other_defaults(x):
    scaled.__defaults__ = (5,)


def with_a_unit(x):
    length = Quantity(1)
    if x > 0:
        length.unit = "m"


@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        (with_other_defaults, "cannot-leave"),
        (with_a_unit, "conditional-host-state"),
        (lambda x: weakref.ref(Node, print), "cannot-leave"),
        (lambda x: {True: x} if x > 0 else {1: x}, "sides-differ"),
    ],
)
def test_what_cannot_be_kept_is_refused(fn, kind):
    with refused(kind):
        autojit(fn)(ONE)


class Bumping:
    def __init__(self, items):
        self.items = items

    @property
    def bumped(self):
        self.items[0] += 10


def before_a_property(x):
    first, second = [x], [x * 2]
    return first if x > 0 else second, Bumping(first).bumped


def given_to_a_builtin(x):
    first, second = [x], [x * 2]

    def choices():
        for _ in range(2):
            first[0] += 10
            yield first if x > 0 else second

    return tuple(choices())


def before_its_variable_is_rebound(x):
    first, second = [x], [x * 2]
    chosen = first if x > 0 else second

    def advance():
        nonlocal chosen
        chosen = None
        first[0] += 10

    return chosen, advance()


@pytest.mark.parametrize(
    "fn", [before_a_property, given_to_a_builtin, before_its_variable_is_rebound]
)
def test_a_chosen_list_that_no_variable_holds_sees_a_change(fn):
    check(fn, *SIGNS)
