"""Keys that traced tests add to a dict or a counter are there, and in order, as in Python."""

import collections
import types

import jax
import jax.numpy as jnp
import pytest
from oracle import check, operations, refused, scenario

from autojit import autojit, on_host

CALLS = [(jnp.array(x),) for x in ([1, 5, 9, 2], [9, 1, 1, 5], [5, 5, 5, 5], [5, 9, 9, 1])]
MAKERS = collections.Counter, lambda: collections.defaultdict(int)


def tally(make):
    def run(x):
        counts = make()
        for value in x:
            if value > 7:
                counts["high"] += 1
            elif value > 3:
                counts["middle"] += 1
            else:
                counts["low"] += 1
        print(counts)
        return counts, dict(counts), len(counts), "low" in counts

    return run


@pytest.mark.parametrize("make", MAKERS)
def test_keys_come_in_the_order_in_which_they_were_first_met(make):
    assert check(tally(make), *CALLS).cache_info().misses == 1


def test_a_long_tally_rolls():
    compiled = autojit(tally(collections.Counter))
    assert operations(compiled, jnp.arange(100)) == operations(compiled, jnp.arange(200))


def test_a_key_may_be_chosen_by_a_test():
    def run(x):
        counts = {}
        for value in x:
            key = "high" if value > 7 else "low"
            counts[key] = counts.get(key, 0) + 1
        return counts

    check(run, *CALLS)


def test_the_callers_counter_gains_its_keys():
    def body(jit):
        @jit
        def note(log, x):
            for value in x:
                log.counts["high" if value > 7 else "low"] += 1

        logs = [types.SimpleNamespace(counts=collections.Counter()) for _ in CALLS]
        for log, (x,) in zip(logs * 2, CALLS * 2):
            note(log, x)
        return [log.counts for log in logs]

    scenario(body)


def test_update_puts_a_maybe_missing_key_after_the_new_ones():
    def run(x):
        table = {}
        if x[0] > 7:
            table["a"] = 0
        table.update({"b": 1, "a": 2})
        return table

    check(run, *CALLS)


def reordered(x):
    table = {}
    if x[0] > 7:
        table["a"] = 0
    table["b"], table["a"] = 1, 2
    return table


@pytest.mark.parametrize("use", [list, lambda table: table.pop("b")])
def test_the_host_keeps_a_dict_whose_traced_order_is_used(use):
    check(lambda x: use(reordered(x)), *CALLS)


def test_a_tree_function_is_refused_a_traced_order():
    with refused("unset-key"):
        autojit(lambda x: jax.tree.leaves(reordered(x)))(*CALLS[0])


def test_the_host_sees_a_traced_order():
    def body(jit):
        table = {}

        @jit
        def run(x):
            table.clear()
            table.update(a=1) if x[0] > 3 else None
            table.update(b=2, a=3)
            on_host(lambda: print(table))()

        return [run(*args) for args in CALLS]

    scenario(body)


def grade(value):
    return "high" if value > 4 else "low"


def counted_in_and_out(x):
    counts = collections.Counter(high=10)
    counts.update([grade(value) for value in x])
    counts.subtract(["high", "other"])
    return counts, counts.total()


@pytest.mark.parametrize("run", [lambda x: collections.Counter(map(grade, x)), counted_in_and_out])
def test_a_counter_counts_keys_that_tests_have_chosen(run):
    check(run, *CALLS)


@pytest.mark.parametrize("use", [{"high"}.issuperset, lambda keys: tuple(keys) in {("low",) * 4}])
def test_any_other_hash_of_such_a_key_is_refused(use):
    with refused("needs-a-value"):
        autojit(lambda x: use([grade(value) for value in x]))(*CALLS[0])


def test_the_host_makes_a_dict_from_such_keys():
    check(lambda x: dict.fromkeys([grade(value) for value in x], 0), *CALLS)


def test_such_a_key_may_name_an_attribute():
    def run(x):
        setattr(log := types.SimpleNamespace(high=0, low=0), grade(x[0]), 1)
        return vars(log)

    check(run, *CALLS)


def terms(x):
    found = {"fit": x.sum() / 2}
    if x[0] > 3:
        found["size"] = x[0] * 2.0
    found["slope"] = x[3] / 4
    if x[1] > 3:
        found["bend"] = x[1] * 3.0
    return found


def doubled(found):
    for key, value in found.items():
        found[key] = 2 * value
        print(key, value)
    return found


def without_size(found):
    try:
        del found["size"]
    except KeyError as error:
        print(error)
    return found


@pytest.mark.parametrize(
    "use",
    [
        doubled,
        without_size,
        list,
        lambda found: sum(found.values()),
        lambda found: max(found, key=found.get),
        lambda found: {key: value + 1 for key, value in found.items()},
        lambda found: ", ".join(f"{key}={value}" for key, value in found.items()),
    ],
)
def test_a_loop_over_a_dict_meets_the_keys_that_are_there(use):
    check(lambda x: use(terms(x)), *CALLS)


def test_optional_terms_have_their_gradient():
    check(jax.grad(lambda x: sum(terms(x).values())), *((x / 1,) for (x,) in CALLS))


def test_a_key_that_such_a_loop_adds_is_refused():
    @autojit
    def run(x):
        for _ in (found := terms(x)):
            found["size"] = x[0] / 2

    with refused("unset-key"):
        run(*CALLS[0])


def test_a_traced_order_cannot_leave_for_an_outer_trace():
    with refused("host-result"):
        jax.jit(autojit(reordered))(*CALLS[0])


def test_a_list_from_an_unpacking_can_be_started_anew():
    def run(x):
        means, group = [], []
        for value in x:
            group.append(value)
            if value > 3:
                means.append(jnp.stack(group).mean())
                group = []
        return means

    check(run, *CALLS)
