"""Objects that a compiled loop or branch makes are one object wherever Python's are."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, operations, refused, scenario

from autojit import autojit
from autojit._ir import costs

STARTS = [(np.array(start),) for start in ([1.0, 2.0], [-3.0, 0.5], [2.0, 0.5])]


def last_array(x):
    out = []
    for i in range(20):
        x = x * 0.5 + 1
        out.append(x)
    return out, x


def last_dict(x):
    out = []
    for i in range(20):
        d = {"a": x * i}
        out.append(d)
    return out, d


def until_small(x):
    out = [x]
    while np.abs(x).sum() > 0.01:
        x = x * 0.5
        out.append(x)
    return x, out


def markov_chain(x):
    out = []
    for i in range(30):
        y = np.sin(x * 3 + i)
        if y[0] > 0:
            x = y
        out.append(x)
    return out


def best_so_far(x):
    b = x * 1
    for i in range(30):
        x = np.sin(x * 3 + i)
        if x[0] > b[0]:
            b = x
    return x, b


def chosen_dict(x):
    a = b = None
    for i in range(30):
        a = {"v": x * i}
        b = {"v": x}
        if x.sum() > 0:
            b = a
    return a, b


def two_lists(x):
    a = []
    b = []
    for i in range(30):
        p = {"v": x * i}
        a.append(p)
        if (x * i).sum() > 40:
            b.append(p)
    return a, b


def row_of_an_outer_loop(x):
    out = []
    for i in range(6):
        row = x + i
        for j in range(7):
            out.append((row, row * j))
    return out


def picked_items(x):
    out = []
    for i in range(20):
        x = np.sin(x + i)
        out.append(x)
    return out, out[-1], out[3], out[int(np.argmax(x))]


def written_after_it_is_appended(x):
    out = []
    x = x.copy()
    for i in range(8):
        if x[0] > 3:
            x = x * 0
        x[0] += 1
        out.append(x)
    return out


def nested_branches(x):
    if x[0] > 0:
        a = x * 2
        b = a if x[1] > 0 else x * 3
    else:
        a = x * 4
        b = x * 5
    return a, b


def line_search(x):
    hist = []
    while np.abs(x).sum() > 0.01:
        y = x * 3
        while np.abs(y).sum() > np.abs(x).sum():
            y = y * 0.6
        x = y
        hist.append(x)
    return hist, x


def pushed_twice(x):
    s = [x * 1]
    seen = []
    while s and len(seen) < 9:
        t = s.pop()
        seen.append(t)
        if t[0] > 0.2:
            u = t / 2
            s.append(u)
            s.append(u)
    return seen, s


@pytest.mark.parametrize(
    "fn",
    [
        last_dict,
        last_array,
        until_small,
        markov_chain,
        best_so_far,
        chosen_dict,
        two_lists,
        row_of_an_outer_loop,
        picked_items,
        written_after_it_is_appended,
        nested_branches,
        line_search,
        pushed_twice,
    ],
)
def test_parts_of_a_result_are_shared_as_in_python(fn):
    assert check(fn, *STARTS).cache_info().misses == 1


def test_a_history_holds_the_state_that_a_later_call_writes_to():
    def body(jit):
        class Walker:
            def __init__(self):
                self.x, self.history = np.ones(2), []

            @jit.method
            def walk(self, key):
                for _ in range(12):
                    self.x = np.sin(self.x + key)
                    self.history.append(self.x)

        walker = Walker()
        walker.walk(np.array([0.5, 1.0]))
        walker.x += 1
        return walker.history

    scenario(body)


def test_a_write_to_the_last_item_reaches_the_variable_of_the_loop():
    def run(x):
        out = []
        for _ in range(8):
            x = x * 0.5
            out.append(x)
        out[-1][0] = 7
        return x

    check(run, *STARTS)


def test_the_items_of_an_inner_loop_share_a_dict_and_both_loops_roll():
    def run(x, n):
        out = []
        for i in range(n):
            row = {"x": x + i}
            for j in range(n):
                out.append((row, row["x"] * j))
        return out

    x = jnp.ones(2)
    assert operations(check(run, (x, 6)), x, 6) == operations(check(run, (x, 30)), x, 30)


def read_again(x):
    history = []
    for _ in range(6):
        x = x * 0.5
        history.append(x)
    return history, sum(each[0] for each in history)


def written_through_a_second_list(x):
    first = [{"v": x * i} for i in range(6)]
    second = [each for each in first]
    for each in second:
        each["v"] = each["v"] ** 2
    return first


def written_through_the_first_list(x):
    first, second = [], []
    for i in range(6):
        row = x * i
        first.append(row)
        second.append({"row": row})
    first[2][0] = 50
    return second[2]["row"]


def written_through_a_view(x):
    rows = [x * i for i in range(6)]
    heads = [row[:1] for row in rows]
    heads[1][0] = 99
    return np.array(rows)


def repeated_by_an_inner_loop(x):
    out = []
    for i in range(6):
        each = {"v": x * i}
        out.append([each for _ in range(5)])
    out[0][1]["v"] = x
    return out[0]


@pytest.mark.parametrize(
    "fn",
    [
        read_again,
        written_through_a_second_list,
        written_through_the_first_list,
        written_through_a_view,
        repeated_by_an_inner_loop,
    ],
)
def test_an_item_of_two_lists_is_one_object(fn):
    check(fn, STARTS[0])


def test_an_argument_that_is_first_read_in_a_loop_is_returned():
    def run(x, given):
        out = []
        for _ in range(6):
            x = x + given
            out.append(x)
        return out, x, given

    check(run, (np.ones(2), np.ones(2)))


def test_a_write_reaches_an_array_that_a_loop_has_swapped():
    def run(x):
        a, b = x + 1, x + 2
        first = [a]
        for _ in range(5):
            a, b = b, a
        second = [b]
        first[0][0] = 7
        return second

    check(run, STARTS[0])


def test_the_callers_dict_is_itself_after_a_loop_over_its_repeats():
    def run(given, x):
        items = [{"v": x[0]}]
        for _ in range(6):
            items.append(given)
        for each in items[:5]:
            pass
        return each, given

    check(run, ({"v": np.float64(2)}, np.ones(2)))


def test_too_many_choices_of_object_are_refused(monkeypatch):
    monkeypatch.setattr(costs, "NESTED_SPLITS", 10)

    def shifted_chain(x):
        chain = []
        for i in range(7):
            if x @ x > i:
                x = x * 0.5
            chain.append(x)
        for each in chain:
            each -= 1
        return chain

    with refused("limit"):
        autojit(shifted_chain)(np.ones(2))
