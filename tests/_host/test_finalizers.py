"""A finalizer runs when Python's would, as far as the call can tell, or the call is refused."""

import copy
import io
import os
import tempfile

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import refused, scenario

from autojit import autojit

X = jnp.arange(3.0)


@pytest.mark.parametrize("is_in_the_program", [False, True])
@pytest.mark.parametrize("make", [tempfile.NamedTemporaryFile, tempfile.TemporaryDirectory])
def test_a_temporary_that_is_dropped_before_a_host_call_is_refused(make, is_in_the_program):
    @autojit
    def probe(x):
        if is_in_the_program:
            print(x.sum())
        name = make().name
        return os.path.exists(name)

    with refused("late-finalizer"):
        probe(X)


@pytest.mark.parametrize("is_in_the_program", [False, True])
def test_a_temporary_that_is_kept_or_entered_ends_with_the_call(is_in_the_program):
    def body(jit):
        @jit
        def stash(x):
            if is_in_the_program:
                print(x.sum())
            file = tempfile.NamedTemporaryFile(suffix=".npy")
            np.save(file.name, x)
            with tempfile.TemporaryDirectory() as folder:
                there = os.path.exists(folder)
            return file.name, there, os.path.getsize(file.name), os.path.exists(folder)

        return [(os.path.exists(name), *rest) for name, *rest in map(stash, [X] * 3)]

    scenario(body)


def test_a_dropped_file_needs_no_with(tmp_path):
    def body(jit):
        @jit
        def note(x):
            open(tmp_path / "note", "w").write("text")
            return x * len(open(tmp_path / "note").read())

        return note(X)

    scenario(body)


def test_making_an_instance_with_a_finalizer_is_refused():
    class Span:
        def __del__(self):
            print("ended")

    with refused("late-finalizer"):
        autojit(lambda x: (Span(), x + 1)[1])(X)


def test_an_ending_counts_only_if_every_path_makes_it():
    def probe(x, is_tested):
        folder = tempfile.TemporaryDirectory()
        name = folder.name
        if not is_tested or x[0] > 0:
            folder.cleanup()
        del folder
        return os.path.exists(name)

    scenario(lambda jit: jit(probe)(X, False))
    with refused("late-finalizer"):
        autojit(probe)(X, True)


def test_a_copy_is_refused_only_if_its_finalizer_is_the_users():
    class Handle:
        def __del__(self):
            pass

    class Text(io.StringIO):
        pass

    scenario(lambda jit: jit(lambda: Text("a").read())())
    with refused("late-finalizer"):
        autojit(lambda handle: copy.copy(handle) is handle)(Handle())
