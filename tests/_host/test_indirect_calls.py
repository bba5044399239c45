"""A host call is made at every call, however the code comes to it."""

import dataclasses
import functools
import itertools
import lzma
import os
import pickle
import random
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from behaviour import outcome, same_as_python
from oracle import check, refused, scenario

from autojit import autojit

ZERO = jnp.zeros(())


def by_starmap(path):
    return sum(itertools.starmap(os.path.getsize, [(path,)]))


def by_a_partial(path):
    return jax.tree.map(functools.partial(os.path.getsize), [path])[0]


def in_a_class_body(path):
    class Sizes:
        file = os.path.getsize(path)

    return Sizes.file


@pytest.mark.parametrize("size_of", [by_starmap, by_a_partial, in_a_class_body])
def test_a_file_is_looked_at_anew(size_of, tmp_path):
    def program(jit):
        grown, sizes = jit(lambda x: x + size_of(str(tmp_path / "file"))), []
        for size in 1, 2, 3:
            (tmp_path / "file").write_text("x" * size)
            sizes.append(grown(ZERO))
        return sizes

    scenario(program)


@same_as_python(compiles=3)
def test_a_read_from_an_open_file_moves_on_just_when_python_reads(jit):
    @jit
    def total(x, file):
        if x > 1:
            x = x + np.load(file)[0]
        for _ in range(100):
            x = x + np.load(file)[0]
        return x

    with tempfile.TemporaryFile() as file:
        for k in range(101):
            np.save(file, np.float32([k]))
        file.seek(0)
        return total(ZERO, file), file.tell()


@same_as_python(compiles=2)
def test_a_loop_sees_a_file_that_another_part_of_the_program_makes(jit):
    def steps(stop):
        for step in range(200):
            if step == 70:
                stop.touch()
            yield step

    @jit
    def train(x, stop, steps):
        for _ in steps:
            if stop.exists():
                break
            x = x + 1
        return x

    with tempfile.TemporaryDirectory() as folder:
        stop = Path(folder, "stop")
        return train(ZERO, stop, steps(stop))


@same_as_python(compiles=2)
def test_a_foreign_attribute_is_read_after_a_callback_that_may_change_it(jit):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        entry = Path(file.name)

        @jit
        def grow(x):
            os.write(file.fileno(), b"x" if x < 1 else b"xx")
            return entry.stat().st_size

        return [grow(ZERO) for _ in range(3)]


@same_as_python(compiles=2)
def test_the_callers_compressor_gets_every_piece(jit):
    compressor, pieces = zlib.compressobj(), []

    @jit
    def write(x):
        pieces.append(compressor.compress(b"abc"))
        return x + zlib.crc32(b"abc") % 7

    results = [write(ZERO) for _ in range(3)]
    return results, zlib.decompress(b"".join(pieces) + compressor.flush())


def test_a_seed_sequence_with_no_entropy_is_new_at_each_call():
    draw = autojit(lambda: np.random.default_rng(np.random.SeedSequence(spawn_key=(1,))).random())
    assert len({draw() for _ in range(3)}) == 3


@same_as_python(compiles=2)
def test_a_cache_that_is_cleared_misses_again(jit):
    loads = []

    @functools.cache
    def load(key):
        loads.append(key)
        return len(loads)

    @jit
    def twice(x):
        first = load(1)
        load.cache_clear()
        return first, load(1)

    return twice(ZERO), loads


@same_as_python()
def test_a_cached_constructor_with_an_effect_does_not_run_on_the_side_not_taken(jit):
    made = 0

    class Model:
        def __init__(self):
            nonlocal made
            made += 1
            self.gain = 2.0

    @functools.cache
    def gain():
        return Model().gain

    return jit(lambda x: x * gain() if x > 1 else x)(ZERO), made


def reseeds():
    rng = random.Random(0)
    rng.seed()
    return rng.random()


def prints_a_traceback():
    try:
        int("a")
    except ValueError:
        traceback.print_exc()


def without_source():
    scope = {"__name__": "__main__"}
    exec("def now():\n import time\n return time.time()", scope)
    return scope["now"]


@pytest.mark.parametrize("fn", [reseeds, prints_a_traceback, without_source()])
def test_what_would_be_frozen_is_refused(fn):
    with refused("hidden-state"):
        autojit(fn)()


def test_a_draw_inside_a_vectorized_function_is_made_at_every_call():
    poisson = np.vectorize(np.random.poisson)

    def body(jit):
        np.random.seed(0)
        run = jit(lambda x: x + poisson([3.0, 30.0]))
        return [run(jnp.ones(2)) for _ in range(3)]

    scenario(body)


@same_as_python()
def test_a_draw_that_numpy_is_handed_is_made_once(jit):
    np.random.seed(0)
    mixed = jit(lambda x: x + np.apply_along_axis(np.random.permutation, 0, np.arange(6)))
    return [mixed(ZERO) for _ in range(3)], np.random.rand()


@same_as_python(compiles=2)
def test_a_generator_that_the_call_makes_and_keeps_goes_on(jit):
    state = {}

    @jit
    def noisy(x):
        if "rng" not in state:
            state["rng"] = np.random.default_rng(0)
        return x + state["rng"].random()

    return [noisy(ZERO) for _ in range(3)]


@same_as_python()
def test_a_foreign_context_manager_is_entered_at_each_call(jit):
    frame = pd.DataFrame({"a": [1 / 3]})

    @jit
    def show(x):
        with pd.option_context("display.precision", 2):
            print(x, frame)

    for _ in range(2):
        show(ZERO)
    print(frame)


@pytest.mark.parametrize("action", ["ignore", "error"])
def test_the_calls_own_filters_of_warnings_hold_at_each_call(action):
    def noisy(x):
        with warnings.catch_warnings():
            warnings.simplefilter(action)
            try:
                warnings.warn("noisy", stacklevel=1)
            except UserWarning:
                x = x + 1
        return x

    def program(jit):
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always")
            return [jit(noisy)(ZERO) for _ in range(3)], len(shown)

    scenario(program)


def test_a_file_that_the_call_drops_is_closed_as_it_ends(tmp_path):
    @autojit
    def save(x):
        pickle.dump(x + 1, lzma.open(tmp_path / "state", "wb"))

    for x in jnp.arange(3.0):
        save(x)
        assert pickle.loads(lzma.decompress((tmp_path / "state").read_bytes())) == x + 1


def zips(x, items):
    for _ in range(2):
        for item, _ in zip(items, range(3)):
            x = x + item
    return x


def zips_at_length(x, items):
    return x + sum(item * k for item, k in zip(items, jnp.arange(80)))


def tees(x, items):
    one, other = itertools.tee(items)
    return x + next(one) + next(other) + next(other)


def unpacks(x, items):
    try:
        one, other = items
    except ValueError:
        return x


@pytest.mark.parametrize("fn", [zips, zips_at_length, tees, unpacks])
def test_an_iterator_gives_just_the_items_that_python_takes(fn):
    def program(jit):
        items = iter(range(999))
        return jit(fn)(ZERO, items), next(items)

    scenario(program)


def test_an_iterator_that_ends_inside_a_generator_expression_is_pythons_error():
    def total(x, items):
        return x + sum(next(items) for _ in range(3))

    def program(jit):
        return outcome(jit(total), ZERO, iter([1]))

    scenario(program)


def test_a_default_factory_cannot_advance_an_iterator_under_a_traced_test():
    def run(x, is_traced):
        numbers = itertools.count()

        @dataclasses.dataclass
        class Row:
            number: int = dataclasses.field(default_factory=numbers.__next__)

        if x > 0 if is_traced else True:
            Row()
        return Row().number

    check(run, (jnp.ones(()), False))
    with refused("cannot-leave"):
        autojit(run)(jnp.ones(()), True)
