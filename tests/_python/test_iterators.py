"""An iterator reads each item when Python's would, and takes no more of them."""

import collections
import gc
import itertools
import operator

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, refused, scenario

from autojit import autojit

SIGNS = (jnp.float32(1),), (jnp.float32(-1),)


@pytest.mark.parametrize("length", [2, 3, 30])
@pytest.mark.parametrize(
    "items_of",
    [
        reversed,
        itertools.accumulate,
        lambda a: itertools.starmap(max, itertools.pairwise(a)),
        lambda a: (x * y for x, y in itertools.product(a, a[:2])),
    ],
)
def test_a_loop_sees_its_own_writes_to_an_array_where_python_does(items_of, length):
    def run(a):
        total, items = 0.0, items_of(a)
        a[0] = 5
        for item in items:
            total += item
            a += 1
        return total, a

    scenario(lambda jit: jit(run)(np.arange(float(length))))


@pytest.mark.parametrize("length", [5, 30])
def test_a_cycle_reads_its_list_on_the_first_round(length):
    def run(x):
        total, items = 0.0, [x, x + 1, x + 2]
        for _, item in zip(range(length), itertools.cycle(items)):
            total += item
            items[2] = items[2] + 1
        return total

    check(run, *SIGNS)


def test_in_stops_at_the_first_match():
    def run(x):
        seen = []
        return int(x) in (seen.append(n) or n for n in (1, -1, 3)), seen

    check(run, *SIGNS)
    check(lambda x: (x in (items := iter([x * x, x, 3 * x])), next(items)), *SIGNS)


def test_arrays_from_the_host_are_not_compared_with_the_end():
    def run(batches):
        return sum(batch for _, batch in zip(range(2), batches, strict=True))

    scenario(lambda jit: jit(run)(iter([np.ones(2), np.ones(2)])))


@pytest.mark.parametrize("make", [dict, collections.OrderedDict, collections.Counter])
@pytest.mark.parametrize("steps", [1, 50])
def test_a_loop_over_a_dict_keeps_its_place_while_regions_change_the_values(make, steps):
    def run(x):
        table, seen = make({key: x * at for at, key in enumerate("abcde")}), []
        del table["a"]
        for key in table:
            seen.append(key)
            for _ in range(steps):
                if x > 0:
                    table[key] += 1
        return table, seen

    check(run, *SIGNS)


def test_so_does_a_loop_over_a_deque():
    def run(x):
        queue, total = collections.deque([x, x * 2, x * 3]), 0
        for item in queue:
            total += item
            if x > 0:
                queue[2] = queue[2] + 1
        return list(queue), total

    check(run, *SIGNS)


def test_so_does_the_callers_loop():
    def body(jit):
        table = collections.OrderedDict(a=jnp.ones(2), b=jnp.ones(2), c=jnp.ones(2))
        halve = jit(lambda key: table.update({key: table[key] / 2}))
        return [halve(key) for key in table], table

    scenario(body)


def test_a_length_hint_is_exact_or_refused():
    check(lambda x: [operator.length_hint(each, 7) for each in (iter([x, x]), zip([x]))], *SIGNS)
    with refused("needs-a-value"):
        autojit(lambda x: operator.length_hint(reversed([x, x])))(*SIGNS[0])


@pytest.mark.parametrize("limit", [3.0, 50.0])
def test_a_traced_exit_ends_a_loop_over_an_endless_generator(limit):
    def counting():
        count = 0
        while True:
            yield (count := count + 1)

    def add_up(x, limit):
        total = 0.0
        for count in counting():
            total += x[count % 3]
            if total > limit:
                break
        return count, total

    check(add_up, (np.array([1.0, 0.5, 2.0]), limit))


def test_a_long_generator_whose_cleanup_a_traced_exit_would_skip_is_refused():
    def items():
        try:
            yield from range(100)
        finally:
            print("closed")

    def search(x):
        for count in items():
            if count > x:
                break

    with refused("conditional-host-state"):
        autojit(search)(jnp.float32(3))


def test_a_generator_may_run_ahead_on_an_iterator_that_nothing_else_uses():
    def pairs(items):
        while pair := list(itertools.islice(items, 2)):
            yield pair

    def search(x):
        items = iter(range(8))
        for low, high in pairs(items):
            if high > x:
                return low
        return -1

    check(search, (jnp.float32(3),), (jnp.float32(9),))


def test_a_traced_exit_leaves_one_group_of_several():
    def firsts(x):
        total = 0
        positions = (at for at in range(6))
        for _, group in itertools.groupby(positions, lambda at: at // 3):
            for at in group:
                total += at
                if x[at] > 0:
                    break
        return total

    check(firsts, (jnp.array([0, 1, 0, 1, 0, 0]),), (jnp.zeros(6, int),))


def test_the_source_of_a_group_that_a_traced_exit_has_left():
    def rest(x):
        positions, total = iter(range(6)), 0
        _, group = next(itertools.groupby(positions, lambda at: at // 3))
        for at in group:
            total += at
            if x[at] > 0:
                break
        return total, list(positions)

    check(rest, (jnp.ones(6),), (jnp.arange(6.0),), (-jnp.ones(6),))


def test_an_array_decides_when_an_iterator_of_the_users_ends():
    class Decay:
        def __init__(self, x):
            self.x = x

        def __iter__(self):
            return self

        def __next__(self):
            if self.x < 0.5:
                raise StopIteration
            self.x = self.x / 2
            return self.x

    def run(x):
        return [2 * each for each in Decay(x)], list(Decay(x))

    check(run, (jnp.float32(9),), (jnp.float32(0),), (jnp.float32(100),))


def test_an_iterator_goes_on_in_the_items_that_replace_its_lists():
    def rest(x):
        items = [0.0] * len(x)
        next(iterator := iter(items))
        items[:] = [v * 2 for v in x]
        return len(list(iterator))

    check(rest, (jnp.ones(40),))


def test_islice_takes_the_first_items_that_a_traced_filter_passes():
    def firsts(x):
        tested = []
        positive = (v for v in x if tested.append(v) or v > 0)
        return list(itertools.islice(positive, 2)), tested

    check(firsts, *((jnp.array(x),) for x in ([1, 2, 3, 4], [-1, 2, -3, 4], [-1, 2, -3, -4])))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_generator_that_a_trace_has_abandoned_is_collected_in_silence():
    def halves(x):
        try:
            for _ in range(3):
                yield (x := x / 2)
        finally:
            print("done")

    def run(x):
        first = next(steps := halves(x))
        return bin(int(first * 8)), list(steps)

    scenario(lambda jit: jit(run)(jnp.float32(3)))
    gc.collect()


@pytest.mark.parametrize("use", [sum, list, lambda buffer: [v * 2 for v in buffer]])
@pytest.mark.parametrize("keep", [lambda x: x[x > 1], lambda x: [v for v in x if v > 1]])
def test_a_container_hands_its_iteration_to_items_of_traced_length(keep, use):
    class Buffer:
        def __init__(self, items):
            self.items = items

        def __iter__(self):
            return iter(self.items)

    check(lambda x: use(Buffer(keep(x))), (jnp.arange(6.0),), (jnp.arange(6.0) % 3,))


class Loader:
    def __init__(self):
        self.taken = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.taken += 1
        return self.taken % 4


def test_a_loop_with_a_traced_exit_takes_no_more_from_an_iterator_with_state():
    def body(jit):
        loader = Loader()

        @jit
        def fit(total):
            for _, batch in zip(range(20), loader, strict=False):
                total = total + batch
                if total > 9:
                    break
            return total

        return [fit(jnp.float32(start)) for start in (0, 8, -99)], loader.taken

    scenario(body)


def test_the_host_groups_traced_keys():
    def runs(x):
        return [(key, len(list(group))) for key, group in itertools.groupby(x.tolist())]

    check(runs, (jnp.array([1, 1, 0, 2, 2]),), (jnp.array([0, 1, 1, 1, 1]),))


def quotients(items):
    running, found = itertools.accumulate(items, operator.truediv), []
    for _ in range(4):
        try:
            found.append(next(running))
        except ZeroDivisionError:
            found.append(None)
    return found, isinstance(running, itertools.accumulate)


def test_accumulate_goes_on_after_its_function_raised():
    check(lambda x: (quotients(v for v in [1, 0, 2, 4]), x), *SIGNS)


@pytest.mark.parametrize("listed", [list, iter])
def test_accumulate_is_refused_a_traced_error_that_the_call_catches(listed):
    compiled = check(lambda x: quotients(listed(float(v) for v in x)), (jnp.arange(1.0, 5),))
    with refused("caught-exception"):
        compiled(jnp.array([1.0, 0, 2, 4]))
