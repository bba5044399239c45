"""`donate=True` gives up the old state in any call that can, and says so where it cannot.

PYTEST_DONT_REWRITE: the plain runs must raise what Python itself would.
"""

import io
import types

import jax
import jax.numpy as jnp
import pytest
from behaviour import f32, outcome
from oracle import assert_same, printing, scenario

import autojit as aj
from autojit import autojit


class Table:
    def __init__(self):
        self.cells = jnp.zeros(5000)
        self.parts = ({"a": jnp.ones(3)}, jnp.ones(4))

    def converts(self, x):
        self.cells = self.cells.at[int(x)].add(1)

    def asserts(self, x):
        assert x < 100
        self.cells = self.cells.at[0].add(x)
        self.parts = ({"a": self.parts[0]["a"] + x}, self.parts[1] * 2)

    def asserts_late(self, x):
        cells = self.cells.at[0].add(x)
        assert cells[0] < 100
        self.cells = cells

    def asserts_twice(self, x):
        assert x == x
        self.cells = self.cells.at[0].add(x)
        assert self.cells[0] < 100

    def prints(self, x):
        self.cells = self.cells + x
        print(self.cells[0])


METHODS = [Table.converts, Table.asserts, Table.asserts_late, Table.asserts_twice, Table.prints]


@pytest.mark.parametrize("method", METHODS)
def test_the_old_array_is_given_up_and_no_state_is_lost(method):
    def run(jit):
        table, step, found = Table(), jit(method, donate=True), []
        for x in 1, 2, jnp.nan, 3, 500, 4:
            old = table.cells
            found += [outcome(step, table, f32(x)), table.cells + 0]
            found += [table.parts[0]["a"] + 0, table.parts[1] + 0]
            assert old.is_deleted() == (jit is autojit)
        return found

    scenario(run)


@pytest.mark.parametrize("method", [Table.converts, Table.asserts, Table.asserts_twice])
def test_a_small_write_after_a_check_touches_no_other_element(method):
    text = autojit(method, donate=True).lower(Table(), f32(1)).as_text()
    assert not [line for line in text.splitlines() if "select" in line and "5000x" in line]


def test_state_is_whole_if_a_print_fails():
    table, closed = Table(), io.StringIO()
    closed.close()

    @autojit(donate=True)
    def step(table, out):
        table.cells = table.cells + 1
        print(table.cells[0], file=out)

    with pytest.raises(ValueError, match="closed file"):
        step(table, closed)
    assert_same(table.cells, jnp.ones(5000))


def test_what_cannot_be_donated_is_said_once_and_shown():
    @autojit(donate=True)
    def step(table, x):
        table.cells = table.cells + x
        aj.on_host(print)(x)

    table = Table()
    with pytest.warns(aj.AutojitWarning, match="`table.cells` not donated") as caught:
        for x in f32(1), jnp.int32(1):
            printing(step, table, x)
    assert len(caught) == 1
    decision, _ = aj.explain(step, table, f32(1)).decisions
    assert "a function on the host" in decision.reason


def test_an_array_that_a_backward_pass_needs_is_kept():
    def body(jit):
        table = Table()

        @jit(donate=True)
        def loss(weights):
            total = (weights * table.cells).sum()
            table.cells += 1
            return total

        return [jax.grad(loss)(jnp.ones(5000)) for _ in range(2)]

    scenario(body)


def test_an_array_that_a_raise_hands_back_is_no_weaker_than_it_was():
    def count_halvings(state, x):
        halves = []
        while x > 1:
            x = x / 2
            halves.append(x)
        if len(halves) > 3:
            raise RuntimeError(len(halves))
        state.calls = state.calls + 1
        return len(halves)

    state = types.SimpleNamespace(calls=jnp.zeros((), int))
    with pytest.raises(RuntimeError):
        autojit(count_halvings, donate=True)(state, jnp.float32(100))
    assert (int(state.calls), state.calls.weak_type) == (0, False)
