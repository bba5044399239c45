"""Every stand-in goes through every operator, and gives Python's answer or a refusal."""

import bisect
import contextlib
import dataclasses
import math

import jax.numpy as jnp
import pytest
from behaviour import f32, outcome
from oracle import assert_same, check, refused

from autojit import AutojitError, Traced, autojit
from autojit._objects import adapters
from autojit._trace import context
from autojit._values import overloads, protocol

XS = jnp.arange(1.0, 9.0)


def _conflict(use, xs, n):
    value = xs if xs[0] > 0 else xs[None]
    return use(value)


# Each hands `use` one kind of stand-in, or a list or a dict that has it.
KINDS = {
    "Host": lambda use, xs, n: use(n),
    "Number": lambda use, xs, n: use(int(xs[2])),
    "Union": lambda use, xs, n: use(2 if xs[0] > 0 else None),
    "mixed Union": lambda use, xs, n: use(2.5 if xs[0] > 0 else xs[1]),
    "Later": lambda use, xs, n: use(f"{xs[0]:.1f}"),
    "Conflict": _conflict,
    "Unread": lambda use, xs, n: use(SETTINGS),
    "Run and Column": lambda use, xs, n: use([2 * x for x in xs]),
    "Maybe": lambda use, xs, n: use([x for x in (xs[0], xs[1]) if x > 1]),
}
SETTINGS = {0: 1.5, 1: XS}
OPERATORS = [
    *(lambda v: v + v, lambda v: v - 1, lambda v: 2 * v, lambda v: v / 2, lambda v: v // 2),
    *(lambda v: v % 2, lambda v: v**2, lambda v: v @ v, lambda v: v << 1, lambda v: v >> 1),
    *(lambda v: v & 1, lambda v: v | 1, lambda v: v ^ 1, lambda v: -v, lambda v: +v, lambda v: ~v),
    *(lambda v: abs(v), lambda v: v < 3, lambda v: v <= v, lambda v: v == 2, lambda v: v != v),
    *(lambda v: not v, lambda v: v is None, lambda v: 1 in v, lambda v: v[0], lambda v: len(v)),
    *(lambda v: [*v], lambda v: v.real, lambda v: v(), lambda v: type(v).__name__),
    *(lambda v: str(v), lambda v: v * XS, lambda v: v),
]
# Those that refuse the least that is asked of them: to be returned as they are.
NEVER_RETURNED = {"Conflict"}


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_operator_gives_pythons_answer_or_a_refusal(kind):
    def run(use, xs, n: Traced[int]):
        return KINDS[kind](use, xs, n)

    answered = []
    for use in OPERATORS:
        with contextlib.suppress(AutojitError):
            got, want = outcome(autojit(run), use, XS, 3), outcome(run, use, XS, 3)
            is_error = type(want) is tuple  # Its text may name a type of ours.
            assert_same(
                *((got[0], want[0]) if is_error else (got, want)), at=f"use {len(answered)}"
            )
            answered.append(use)
    assert (OPERATORS[-1] in answered) == (kind not in NEVER_RETURNED)


@dataclasses.dataclass(eq=False)
class Degrees(protocol.StandIn):
    """A toy stand-in: what `jnp.deg2rad` gives, kept in degrees until JAX needs it."""

    angle: object


def radians(x):
    return x * (math.pi / 180)


class DegreesAdapter(adapters.Fields):
    def create(self, meta, items):
        is_traced = context.active()
        return Degrees(items["angle"]) if is_traced else radians(items["angle"])


@protocol.operate.of(Degrees)
def _operate(name, *operands):
    if name == "Add" and {*map(type, operands)} == {Degrees}:
        return Degrees(operands[0].angle + operands[1].angle)
    return protocol.operate(
        name, *(radians(x.angle) if type(x) is Degrees else x for x in operands)
    )


overloads.replace(jnp.deg2rad, Degrees)
adapters.ADAPTERS[Degrees] = DegreesAdapter("angle")


def test_a_new_stand_in_is_computed_with_merged_carried_and_returned():
    def total(xs):
        value = jnp.deg2rad(xs[0])
        for x in xs:
            if x > 2:
                value = value + jnp.deg2rad(x)
        return value, value * 3

    check(total, (XS,), (-XS,))


@pytest.mark.parametrize("use", [len, list, lambda v: [*v], lambda v: v[0], lambda v: 1 in v])
def test_a_number_raises_what_python_raises(use):
    def tries(xs):
        try:
            return use(int(xs[0]))
        except TypeError:
            return "no container"

    check(tries, (XS,))


def test_a_new_stand_in_refuses_what_it_has_no_rule_for():
    with refused("needs-a-value"):
        autojit(lambda x: jnp.deg2rad(x)[0])(XS)


@pytest.mark.parametrize("search", [bisect.bisect_left, bisect.bisect_right])
@pytest.mark.parametrize("edges", [[0.1, 1, 1, 2.5, 7], [3, 1, 2], [], XS])
def test_the_overload_of_bisect_searches_as_python_does(search, edges):
    check(lambda x: search(edges, x), *((f32(x),) for x in (-1, 1, 2, 9, jnp.nan)))
