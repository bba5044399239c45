"""An object that leaves a call by two routes is one object, whatever copies the trace made."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check


def cell(value):
    return {0: value}


def stored_after_a_break(x):
    a, b = cell(x[0]), cell(x[1])
    p = [a]
    for _ in range(6):
        p.append(cell(a[0]))
        if b[0] > 1:
            break
    p[0] = b
    return b, a, p


def appended_in_each_iteration(x):
    a, b = cell(x[0]), cell(x[1])
    q = []
    for _ in range(6):
        q.append(cell(b[0]))
        q.append(a)
    return q, a


def renamed_in_a_nest(x):
    a, b, c = cell(x[0]), cell(x[1]), cell(2.0)
    if a[0] > 5:
        b = a
    for _ in range(5):
        for _ in range(5):
            c = b
    return c, b, a


def read_from_a_list(x):
    a, b, c = cell(x[0]), cell(x[1]), cell(x[2])
    p, q = [a], [cell(x[2])]
    p.append(cell(c[0]))
    for _ in range(5):
        c[0] = x[2]
        p[-1] = a
    q.append(p[-1])
    a = b
    for b in p[:5]:
        if c[0] > 3:
            break
    return c, b, a, q


def stored_after_a_traced_append(x):
    a, b = cell(x[0]), cell(x[1])
    q = [cell(x[2])]
    if a[0] > 1:
        q.append(cell(b[0]))
    q[-1] = b
    return a, q, b


@pytest.mark.parametrize(
    "program",
    [
        stored_after_a_break,
        appended_in_each_iteration,
        renamed_in_a_nest,
        read_from_a_list,
        stored_after_a_traced_append,
    ],
)
def test_it_is_one_object(program):
    check(program, (np.array([4.0, 6, 1]),), (np.array([6.0, 0, 5]),))


def test_an_array_that_is_appended_and_only_sometimes_replaced_stays_one_object():
    def episodes(x):
        total = np.zeros(1)
        history = []
        for v in x:
            total += float(v)
            history.append(total)
            if v > 1:
                total = np.zeros(1)
        return np.array(history)

    check(episodes, (jnp.array([1.0, 2, 1, 1, 2, 1]),))


ENDINGS = {
    "returned": lambda records: records,
    "numpy": lambda records: np.array(records),
    "jax": lambda records: jnp.array(records),
}


@pytest.mark.parametrize(("limit", "ending"), [(3, "returned"), *((None, x) for x in ENDINGS)])
def test_a_list_that_grows_is_the_same_in_each_record_that_holds_it(limit, ending):
    def record(x):
        losses, records = [], []
        for v in x:
            losses.append(float(v))
            records.append(losses)
            if limit and v > limit:
                break
        return ENDINGS[ending](records)

    check(record, (jnp.arange(1.0, 8),))


def test_a_record_of_an_outer_iteration_is_shared_by_what_an_inner_loop_appends():
    def pairs(x):
        found = []
        for i in range(5):
            record = {"first": x[i]}
            for v in x:
                found.append((record, v))
                if v > 2:
                    break
        return found

    check(pairs, (jnp.arange(6.0),))
