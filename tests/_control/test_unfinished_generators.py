"""A generator that is dropped unfinished runs its `finally` block there, or the call is refused."""

import contextlib
import itertools

import jax.numpy as jnp
import pytest
from oracle import refused, scenario

from autojit import autojit


def rows(xs, log):
    try:
        yield from xs
    finally:
        log.append("closed")


def made_in_a_short_loop(xs, log):
    for _ in range(2):
        source = rows(xs, log)
        log.append(next(source))


def made_in_a_long_loop(xs, log):
    for _ in range(30):
        source = rows(xs, log)
        log.append(next(source))
    log.append("end")


def given_to_iter(xs, log):
    source = iter(rows(xs, log))
    log.append(next(source))
    del source
    log.append("end")


def behind_an_expression(xs, log):
    log.append(any(x is not None for x in rows(xs, log)))
    log.append(next(map(abs, rows(xs, log))))


def left_by_a_raise(xs, log):
    for at, _ in enumerate(rows(xs, log)):
        if at == 1:
            raise ValueError


def left_by_a_caught_raise(xs, log):
    try:
        for _ in rows(xs, log):
            raise KeyError
    except KeyError:
        log.append("caught")


@pytest.mark.parametrize(
    "use",
    [
        made_in_a_short_loop,
        made_in_a_long_loop,
        given_to_iter,
        behind_an_expression,
        left_by_a_raise,
        left_by_a_caught_raise,
    ],
)
def test_the_finally_block_runs_when_the_generator_is_dropped(use):
    def body(jit):
        log, run = [], jit(use)
        for xs in jnp.arange(4.0), jnp.ones(4):
            with contextlib.suppress(ValueError):
                run(xs, log)
        return log

    scenario(body)


def test_a_generator_that_only_the_trace_still_holds_is_refused():
    @autojit
    def first_key(xs, log):
        return next(itertools.groupby(rows(xs, log), lambda _: 1))[0]

    with refused("late-finalizer"):
        first_key(jnp.ones(3), [])


def test_a_file_may_be_left_open(tmp_path):
    (path := tmp_path / "numbers").write_text("1\n2\n")

    def lines():
        with open(path) as file:
            yield from file

    def body(jit):
        @jit
        def scaled(x):
            return x * int(next(itertools.groupby(lines(), lambda _: "3"))[0])

        return scaled(jnp.ones(2))

    scenario(body)
