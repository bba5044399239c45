"""`jax.clear_caches()` clears autojit's programs and notes too."""

import gc
import weakref

import jax
import jax.numpy as jnp
import pytest
from oracle import assert_same

from autojit import autojit

X = jnp.arange(3.0)


@pytest.mark.parametrize("options", [{}, {"keep_unused": True}], ids=["shared", "own"])
def test_programs_and_notes_are_forgotten(options):
    def scale(x, factor):
        return x * factor

    compiled = autojit(scale, **options)
    for _ in range(2):
        for factor in 2.0, 3.0, 4.0, 4.0:
            assert_same(compiled(X, factor), scale(X, factor))
        assert compiled.cache_info().misses == 2  # One that knew `factor` to change would need 1.
        jax.clear_caches()
        hits, misses, _, size = compiled.cache_info()
        assert (hits, misses, size) == (0, 0, 0)


def test_program_that_outlasts_its_decoration_is_freed():
    compiled = autojit(lambda x: x + 1)
    compiled(X)
    program = weakref.ref(compiled._cache.programs[0])
    del compiled
    jax.clear_caches()
    gc.collect()
    assert program() is None


def test_call_may_clear_the_caches_itself():
    def tidy(x):
        jax.clear_caches()
        return x + 1

    compiled = autojit(tidy)
    assert_same([compiled(X), compiled(X)], [tidy(X)] * 2)
