"""A tqdm bar in a decorated call shows, and holds, what it does in plain Python."""

import io
import re

import jax.numpy as jnp
import pytest
from oracle import assert_same
from tqdm import tqdm, trange

from autojit import AutojitError, autojit


def resumed(x, file):
    for _ in tqdm(range(6), initial=4, total=10, file=file):
        x = x * 2
    return x


def measured(x, file):
    bar = tqdm(range(6), file=file)
    for _ in bar:
        x = x + bar.total
    return x, len(bar), bar.n


def set_by_hand(x, file):
    with tqdm(total=10, file=file) as bar:
        bar.n, bar.total = 3, 20
        while x[0] < 7:
            x = x + 1
            bar.update(2)
        return bar.n, bar.total


def by_position(x, file):
    for _ in tqdm(range(6), "name", None, True, file):
        x = x * 2
    return x


def as_an_iterable(x, file):
    return list(tqdm(range(3), file=file)), sum(tqdm(x, file=file))


def backwards(x, file):
    for i in tqdm(reversed(range(8)), total=8, file=file):
        x = x * 2 + i
    return x


def left_early(x, file):
    for _ in trange(2000, file=file):
        x = x + 1
        if x[0] > 6:
            break
    return x


@pytest.mark.parametrize(
    "use", [resumed, measured, set_by_hand, by_position, as_an_iterable, backwards, left_early]
)
def test_a_bar_ends_as_in_python(use):
    def outcome(fn):
        result = fn(jnp.arange(8.0), file := io.StringIO())
        return result, re.sub(r" \[.*", "", file.getvalue().rpartition("\r")[2])

    compiled = autojit(use)
    assert_same([outcome(compiled), outcome(compiled)], [outcome(use), outcome(use)])


def test_a_reversed_bar_is_refused():
    with pytest.raises(AutojitError, match="tqdm.reversed"):
        autojit(lambda x: [x * i for i in reversed(trange(8, file=io.StringIO()))])(jnp.ones(2))
