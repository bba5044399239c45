"""Tests written as a user's program, which runs once as plain Python and once compiled."""

import jax.numpy as jnp
import numpy as np
from oracle import Plain, assert_same, operations, printing

from autojit import AutojitError, autojit

f32, i32 = jnp.float32, jnp.int32


class Counted:
    """`autojit`, which remembers what it decorated and, on request, the programs' sizes."""

    def __init__(self, measure):
        self.measure, self.decorated, self.sizes = measure, [], []

    def __call__(self, fn, **options):
        compiled = autojit(fn, **options)
        if all(other._cache is not compiled._cache for other in self.decorated):
            compiled.clear_cache()  # Another case of the same test has the same code.
        self.decorated.append(compiled)

        def measured(*args):
            self.sizes.append(operations(compiled, *args))
            return compiled(*args)

        return measured if self.measure else compiled

    def method(self, fn):
        self.decorated.append(autojit.method(fn))
        return self.decorated[-1]


def same_as_python(compiles=1, size=None, tol=1e-4, traces=None):
    """Make a test of `program(jit)`, which returns all that its user could observe.

    Its result and its printed text must not depend on whether `jit` is autojit or does nothing.
    No decorated function may compile more than `compiles` times, or to more than `size` operations.
    `traces` also counts the times that it is traced to a program that XLA already has.
    """

    def make_test(program):
        def test():
            jit = Counted(measure=size is not None)
            assert_same(printing(program, jit), printing(program, Plain()), tol)
            assert 1 <= max(fn.cache_info().misses for fn in jit.decorated) <= compiles
            assert max(fn._cache.count for fn in jit.decorated) <= (traces or compiles)
            if size is not None:
                assert max(jit.sizes) <= size

        return test

    return make_test


def noise(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), f32)


def outcome(fn, *args):
    """What the call returns, or the name and the message of what the user's code raises."""
    try:
        return fn(*args)
    except AutojitError:
        raise
    except Exception as error:
        return type(error).__name__, str(error)
