"""A loop whose body replaces a list by one of another length is still compiled once."""

import collections
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, check, operations, refused

import autojit as aj
from autojit import autojit

CALLS = [(jnp.array(x),) for x in ([1.0, 2, 3], [-1.0, 5, 0.5], [4.0, -2, 1])]


def rotates(x):
    ring = list(range(8))
    for step in range(60):
        cut = int(abs(x[step % 3]) * step) % 8
        ring = ring[cut:] + ring[:cut]
    return ring


def crosses_over(x):
    pair = types.SimpleNamespace(a=[0.0] * 8, b=[1.0] * 8)
    for step in range(60):
        cut = int(abs(x[step % 3]) * step) % 8
        pair.a, pair.b = pair.a[:cut] + pair.b[cut:], pair.b[:cut] + pair.a[cut:]
    return pair.a, pair.b


def filters_until_empty(x):
    alive, steps = [v * k for k in range(1, 4) for v in x], 0
    while alive:
        alive = [v * 0.5 for v in alive if v > 0.3]
        steps += 1
    return steps


def draws_without_replacement(x):
    left, drawn = list(range(8)), []
    while len(left) > 1:
        at = int(abs(x[len(left) % 3]) * 7) % len(left)
        drawn.append(left[at])
        left = left[:at] + left[at + 1 :]
    return drawn, left


def keeps_the_previous(x):
    state = [], [(1, 0.5)]
    while len(state[1]) < x[0] + 2:
        state = state[1], [*state[1], (len(state[1]), float(x[1]))]
    return state


def retires_the_settled(x):
    active, steps = [0, 1, 2], 0
    while active and steps < 30:
        for at in active:
            x = x.at[at].multiply(0.5)
        active, steps = [at for at in active if abs(x[at]) > 0.1], steps + 1
    return x, steps


def refills_a_queue(x):
    queue, steps = collections.deque([1.0, 2.0, 3.0, 4.0]), 0
    for _ in range(3):
        queue = collections.deque(v - float(x[0]) for v in queue if v > 0)
        steps += len(queue)
    return steps


def trims_the_ends(x):
    items = (jnp.arange(7) * x[0]).tolist()
    while len(items) > 2 and x[1] > 0:
        items.sort()
        items = items[1:-1]
    return items


def reaches_a_fixed_point(x):
    previous, items = None, x.tolist()
    while items != previous:
        previous, items = items, [v for v in items if v >= sum(items) / len(items) - 0.5]
    return items


def records_each_level(x):
    levels, level = [], [0, 5, 5]
    for step in range(int(x[2]) * 2):
        level = [step] if x[step % 3] > 2 else level[1:]
        levels.append(level)
    return levels, level


def filters_in_place(x):
    items = alias = x.tolist()
    items[:] = [v for v in items if v > 1]
    return alias


def slides(x):
    window, totals = [], []
    for step in range(60):
        if x[step % 3] > 0:
            window = window + [x[step % 3] * step]
        window = window[-4:]
        totals.append(len(window))
    return window, totals


@pytest.mark.parametrize(
    "fn",
    [
        rotates,
        crosses_over,
        filters_until_empty,
        draws_without_replacement,
        keeps_the_previous,
        retires_the_settled,
        refills_a_queue,
        trims_the_ends,
        reaches_a_fixed_point,
        records_each_level,
        filters_in_place,
        slides,
    ],
)
def test_the_list_is_carried(fn):
    compiled = check(fn, *CALLS)
    assert compiled.cache_info().misses == 1
    assert operations(compiled, *CALLS[0]) < 1500


def test_a_search_goes_level_by_level():
    def distances(edges):
        found, frontier, level = np.full(len(edges), -1), [0], 0
        found[0] = 0
        while frontier:
            level, reached = level + 1, []
            for node in frontier:
                for other in range(len(edges)):
                    if edges[node, other] and found[other] < 0:
                        found[other] = level
                        reached.append(other)
            frontier = reached
        return found

    check(distances, *((np.random.default_rng(k).random((9, 9)) > 0.8,) for k in range(3)))


def counts_up(limit):
    items = []
    while len(items) < limit:
        items = items + [len(items)]
    return sum(items)


def test_its_room_grows():
    check(counts_up, (jnp.int32(3),), (jnp.int32(300),))


def test_an_outer_program_gives_it_a_fixed_room():
    assert jax.jit(autojit(counts_up))(jnp.int32(300)) == counts_up(300)


@pytest.mark.parametrize("limit", [5, 1])
def test_the_callers_list_is_left_alone(limit):
    def shortened(items, limit):
        while len(items) > limit:
            items = items[1:]
        return items

    items = [1.5, 2.5, 3.5]
    first, found = items[0], autojit(shortened)(items, jnp.int32(limit))
    assert_same((found, items), (shortened(items, limit), items))
    assert items[0] is first


def test_a_list_that_doubles_its_room_in_an_unrolled_loop_is_refused():
    def unrolled(x):
        ring = list(range(8))
        for step in aj.unroll(range(60)):
            cut = int(x[step % 3]) % 8
            ring = ring[cut:] + ring[:cut]
        return ring

    with refused("limit"):
        autojit(unrolled)(*CALLS[0])


def test_a_display_takes_a_selection():
    check(lambda x: [x[0], *x[x > 1], *[v for v in x if v < 2]], *CALLS)


def test_an_empty_list_takes_a_traced_slice():
    check(lambda x: [][int(x[0]) :], *CALLS)


def test_copies_of_one_number_are_sorted():
    check(lambda x: sorted([2, 2][: int(x[0])]), *CALLS)


def test_a_queue_of_traced_length_is_reversed_and_rotated():
    def recall(x):
        memory, total = collections.deque(maxlen=4), 0.0
        for v in jnp.linspace(0, x[0], 60):
            for older in reversed(memory):
                total = total / 2 + older
            memory.append(v)
            if total > 2:
                break
        memory.rotate(-1)
        memory.rotate(np.uint8(1) + np.uint8(1))
        return total, [*memory]

    check(recall, *CALLS)


def test_rows_that_share_a_stacked_list_are_not_stacked_again():
    def repeated(x):
        older, newer, log = [7.0, 8.0], [3.0, 1.0, 4.0, 2.0], []
        for _ in range(int(x[2])):
            for _ in range(int(x[1])):
                log.append(older)
            older, newer = newer, [v + 1 for v in newer]
        return log

    with refused("loop-changes-type"):
        autojit(repeated)(*CALLS[0])
