"""A list or an array that a traced test chose sees later changes, wherever the code keeps it."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check, scenario

from autojit import autojit, explain

CALLS = (jnp.float32(1),), (jnp.float32(-1),)


def pick(x, a, b):
    if x > 0:
        return a
    return b


def bump(items):
    items[1] = items[1] + 10
    return 0


def each(items):
    yield items[0]
    yield items[1]


def as_an_argument(x, a, b):
    return (lambda items, _: items[1])(a if x > 0 else b, bump(a))


def as_a_result(x, a, b):
    return [pick(x, a, b), bump(a)][0][1]


def as_the_owner_of_a_method(x, a, b):
    return pick(x, a, b).copy(*[bump(a)][1:])


def in_a_loop(x, a, b):
    total = 0
    for item in a if x > 0 else b:
        total += item + bump(a)
    return total


def in_a_builtin(x, a, b):
    return sum(item + bump(a) for item in pick(x, a, b))


def in_an_iterator(x, a, b):
    pairs = enumerate(pick(x, a, b))
    bump(a)
    return list(pairs)


def in_a_generator(x, a, b):
    items = each(pick(x, a, b))
    bump(a)
    return list(items)


class Showing:
    def __init__(self, items):
        self.items = items

    def __enter__(self):
        pass

    def __exit__(self, *_):
        print(self.items[1])


def in_a_manager(x, a, b):
    with Showing(pick(x, a, b)):
        bump(a)


@pytest.mark.parametrize("make", [list, np.array])
@pytest.mark.parametrize(
    "use",
    [
        as_an_argument,
        as_a_result,
        as_the_owner_of_a_method,
        in_a_loop,
        in_a_builtin,
        in_an_iterator,
        in_a_generator,
        in_a_manager,
    ],
)
def test_a_choice_that_no_variable_holds_sees_a_change_to_its_original(use, make):
    check(lambda x: use(x, make([x, x + 1]), make([x * 2, x * 3])), *CALLS)


def test_an_original_that_only_a_generator_holds_sees_a_change_to_the_choice():
    def run(x):
        a, b = [x, x + 1], [x * 2, x * 3]
        items, chosen = each(a), a if x > 0 else b
        del a, b
        bump(chosen)
        return list(items)

    check(run, *CALLS)


def test_a_dict_that_a_loop_may_have_replaced_is_changed_after_it():
    def body(jit):
        @jit
        def train(state, steps):
            for step in steps:
                if step > 0:
                    state = {"total": state["total"] + step, "rate": state["rate"]}
            state["rate"] *= 0.5
            return state

        results = []
        for sign in 1, -1, 1:
            state = {"total": jnp.zeros(()), "rate": jnp.ones(())}
            results.append((state, train(state, sign * jnp.ones(12))))
            if jit is autojit and not results[1:]:
                assert "unroll" not in str(explain(train, state, jnp.ones(12)))
        return results

    scenario(body)
