"""Namespaces, slots, `defaultdict` and subclasses of containers, on their less usual paths."""

import collections
import contextlib
import itertools
import types

import jax.numpy as jnp
import pytest
from behaviour import outcome
from oracle import refused, scenario

from autojit import autojit, on_host

SIGNS = jnp.float32(1), jnp.float32(-1)


class Log(list):
    pass


def test_a_list_subclass_has_only_its_items_after_a_raise():
    def change(x, log):
        if x > 0:
            log[0] = 5
            raise ValueError

    def body(jit):
        logs = Log([1, 2]), Log([1, 2])
        return [outcome(jit(change), *pair) for pair in zip(SIGNS, logs)], logs

    scenario(body)


def test_the_host_sees_only_the_items_of_a_list_subclass():
    def body(jit):
        log, seen = Log([1]), []
        look = on_host(lambda: seen.append([*log]))
        jit(lambda: (log.append(2), look()))()
        return seen, log

    scenario(body)


def test_a_new_default_factory_is_written_back():
    def close(counts):
        counts["a"] += 1
        counts.default_factory = None

    def body(jit):
        jit(close)(counts := collections.defaultdict(int))
        return counts, counts.default_factory

    scenario(body)


def test_a_vocabulary_numbers_its_words_under_a_test():
    def body(jit):
        words = collections.defaultdict(itertools.count().__next__)
        look_up = jit(lambda x: words["y"] + words["z"] if x > 0 else 0)
        return [*map(look_up, SIGNS[::-1])], dict(words)

    scenario(body)


def test_a_method_of_an_ordered_dict_may_use_super():
    class Recent(collections.OrderedDict):
        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            self.move_to_end(key)

    def store(x, recent):
        recent["a"] = x

    def body(jit):
        jit(store)(SIGNS[0], recent := Recent(a=0, b=1))
        return dict(recent)

    scenario(body)


@pytest.mark.parametrize(
    "use", [lambda o: o.best, lambda o: hasattr(o, "best"), lambda o: getattr(o, "best", 3), repr]
)
def test_a_namespace_gains_an_attribute_under_a_test(use):
    def keep(x, state):
        if x > 0:
            state.best = x
        return use(state)

    def body(jit):
        states = [types.SimpleNamespace(a=1) for _ in SIGNS]
        return [outcome(jit(keep), *pair) for pair in zip(SIGNS, states)], [*map(vars, states)]

    scenario(body)


def test_a_slot_is_emptied_under_a_test():
    class Cell:
        __slots__ = ("value",)

        def __init__(self):
            self.value = 0

    def empty(x, cell):
        if x > 0:
            del cell.value
        return hasattr(cell, "value")

    scenario(lambda jit: [jit(empty)(x, Cell()) for x in SIGNS])


def test_a_context_manager_takes_a_name_that_an_array_chose():
    @contextlib.contextmanager
    def phase(counts, name):
        yield
        counts[name] += 1

    def step(x, counts):
        with phase(counts, "train" if x > 0 else "test"):
            return x * 2

    def body(jit):
        counts = {"train": 0, "test": 5}
        return [jit(step)(x, counts) for x in SIGNS], counts

    scenario(body)


def test_a_cause_that_an_array_decides_is_refused():
    def chain(x, error):
        if x > 0:
            error.__cause__ = KeyError(3)

    with refused("sides-differ"):
        autojit(chain)(SIGNS[0], ValueError())
