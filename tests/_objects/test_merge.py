"""A merged value is the first if the test is true, and the second if it is false."""

import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same

from autojit import autojit
from autojit._objects import graph

SEEDED = settings(max_examples=30, derandomize=True, database=None, deadline=None)
LEAVES = st.one_of(
    st.sampled_from([None, "a", "b", True, 0.1, 1e300, 2**40]),
    st.integers(-3, 3),
    st.integers(-3, 3).map(jnp.float32),
)


def alike(pairs):
    """Two containers of one structure, from pairs of their parts."""
    makers = [list, tuple, lambda parts: dict(zip("xyz", parts))]
    return st.builds(
        lambda make, parts: tuple(make([pair[side] for pair in parts]) for side in (0, 1)),
        *(st.sampled_from(makers), st.lists(pairs, max_size=3)),
    )


def rebuilt(value):
    """A new container, which no path can pick by its identity."""
    if type(value) is dict:
        return {key: rebuilt(part) for key, part in value.items()}
    return type(value)([rebuilt(part) for part in value]) if type(value) in (list, tuple) else value


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@SEEDED
@given(st.recursive(st.tuples(LEAVES, LEAVES), alike, max_leaves=6))
def test_a_merge_gives_the_side_that_was_taken(sides):
    def pick(test, yes, no):
        return rebuilt(yes) if test else rebuilt(no)

    compiled = autojit(pick)
    for test in jnp.array([True, False]):
        assert_same(compiled(test, *sides), pick(test, *sides), tol=0)


SLOTS = st.dictionaries(st.sampled_from("abcd"), st.sampled_from([0, 1, None]))


@settings(SEEDED, max_examples=300)
@given(SLOTS, SLOTS)
def test_the_changed_keys_turn_one_set_of_slots_into_the_other(before, after):
    keys = [*graph.changed(before, after)]
    patched = {k: v for k, v in before.items() if k not in keys} | {
        k: after[k] for k in keys if k in after
    }
    assert patched == after
    assert graph.is_unchanged(before, after) == ([*before.items()] == [*after.items()])
    assert graph.is_unchanged(before, after) == (not keys and not graph.is_reordered(before, after))


def test_a_walk_gives_each_object_once_and_the_nearest_first():
    far = []
    near = [far, far]
    root = [near, far]
    far.append(root)
    assert [*map(id, graph.walk([root, root], list))] == [id(root), id(near), id(far)]
