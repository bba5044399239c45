"""`raise` and `assert` reach the caller as the user's own exception."""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import pytest
from behaviour import f32, outcome, same_as_python
from oracle import assert_same, scenario

from autojit import autojit


def _positive(x):
    if x < 0:
        raise ValueError(f"{x:.1f} is negative")
    return x


@same_as_python()
def test_the_first_failure_gives_its_own_type_and_message(jit):
    @jit
    def root(x):
        if jnp.isinf(x):
            raise OverflowError
        return jnp.sqrt(_positive(x))

    return [outcome(root, f32(x)) for x in (4, -2.5, -jnp.inf, 9)]


def test_an_assert_gives_its_message():
    def root(x):
        assert x >= 0, f"cannot take the root of {x:.1f}"
        return jnp.sqrt(x)

    compiled = autojit(root)
    assert_same(compiled(f32(4)), root(f32(4)))
    with pytest.raises(AssertionError, match="cannot take the root of -2.5"):
        compiled(f32(-2.5))


@same_as_python()
def test_a_users_exception_carries_traced_values(jit):
    class Diverged(RuntimeError):
        def __init__(self, steps, x):
            super().__init__(f"no answer after {steps} steps")
            self.x = x

    @jit
    def shrink(x):
        for step in range(6):
            x /= 2
            if x < 1:
                return x
        raise Diverged(step + 1, x)

    def attempt(x):
        try:
            return shrink(f32(x))
        except Diverged as error:
            return str(error), error.x

    return [attempt(x) for x in (3, 900, 5000)]


@same_as_python()
def test_output_stops_at_the_raise_but_finally_runs(jit):
    @jit
    def add_up(xs):
        try:
            for x in xs:
                print(_positive(x))
            print("all read")
        finally:
            print("closed")

    return [outcome(add_up, 3 + sign * jnp.arange(7.0)) for sign in (1, -1)]


@same_as_python()
def test_a_raise_ends_a_loop_that_would_not_end(jit):
    @jit
    def drain(x, flow):
        _positive(flow)
        steps = 0
        while x > 0:
            x, steps = x - flow, steps + 1
            if flow == 0 and steps > 10:
                raise TimeoutError(f"stuck at step {steps}")
        return steps

    return [outcome(drain, f32(3), f32(flow)) for flow in (1, 0, -1)]


@same_as_python()
def test_a_name_that_no_path_bound_raises(jit):
    @jit
    def last_high(xs):
        for i, x in enumerate(xs):
            if x > 1:
                found = i
        return found

    return outcome(last_high, jnp.arange(9.0)), outcome(last_high, jnp.zeros(9))


@same_as_python(compiles=3)
def test_a_handler_sees_the_errors_of_a_changing_number(jit):
    @jit
    def share(x, n):
        try:
            return x * (1 / n)
        except ZeroDivisionError:
            return -x

    return [share(f32(6), n) for n in (3, 2, 1, 0, -1)]


@same_as_python()
def test_a_raise_crosses_grad_from_inside_and_outside(jit):
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return jnp.sqrt(x)

    slopes = jit(jax.grad(root)), jax.grad(jit(root))
    return [outcome(slope, f32(x)) for slope in slopes for x in (4, -4)]


@same_as_python()
def test_sys_exit_happens_only_when_its_side_is_taken(jit):
    @jit
    def step(loss):
        if jnp.isnan(loss):
            sys.exit("the loss is NaN")
        return loss

    def attempt(loss):
        try:
            return step(f32(loss))
        except SystemExit as stop:
            return stop.code

    return attempt(1), attempt(jnp.nan)


def test_a_frozen_exception_arrives_as_itself():
    @dataclasses.dataclass(frozen=True)
    class Overdrawn(Exception):
        account: int

    def check(x):
        raise Overdrawn(7)

    def spend(x):
        for _ in range(9):
            if x > 0:
                check(x)

    assert outcome(autojit(spend), f32(1)) == outcome(spend, f32(1))


@pytest.mark.parametrize("trips", [60, 100_000], ids=["checked ahead", "too long for that"])
def test_an_index_error_in_a_loop_leaves_pythons_state_or_the_old_one(trips):
    def total(state, x):
        rows = [v * 2 for v in x]
        state["calls"] += 1
        for i in range(trips):
            state["sum"] += rows[i]

    def after(fn):
        state = {"calls": 0, "sum": jnp.zeros(())}
        with pytest.raises(IndexError):
            fn(state, jnp.arange(50.0))
        return state["calls"], float(state["sum"])

    assert after(autojit(total)) in (after(total), (0, 0.0))


def test_a_context_survives_a_finally_block():
    def give_up(x, log):
        try:
            if x > 5:
                raise ValueError("diverged")
        except ValueError as error:
            raise RuntimeError("giving up") from error
        finally:
            log.append(2)

    def body(jit):
        with pytest.raises(RuntimeError) as raised:
            jit(give_up)(jnp.float32(9), log := [])
        return repr(raised.value.__context__), log

    scenario(body)


def test_a_misspelt_handler_matters_only_when_something_is_raised():
    def checked(x):
        try:
            if x > 100:
                raise ValueError("big")
        except Misspelt:  # noqa: F821
            pass
        return x

    scenario(lambda jit: [outcome(jit(checked), f32(x)) for x in (1, 200)])
