"""A program that is run again, for a result of a new type, repeats and loses nothing."""

import io
import pathlib
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import same_as_python
from jax.experimental import io_callback
from oracle import refused, scenario

from autojit import autojit, on_host

ZERO = jnp.zeros(())


def ending_short(count):
    yield from [np.ones(2, np.float32)] * count
    yield np.ones(1, np.float32)


def in_the_program(use, x, items):
    if x == 0:
        return use(x, next(items))
    return use(x, next(items))


def reusing():
    buffer = np.zeros(2, np.float32)

    def step(_):
        buffer[:] += 1
        return buffer

    return on_host(step, returns=np.zeros(2, np.float32))


@same_as_python(compiles=3)
def test_a_buffer_that_the_host_reuses_is_read_as_it_was_given(jit):
    step = reusing()

    @jit
    def total(x, items):
        for _ in range(100):
            x = x + jnp.sum(step(x))
        return x + next(items)

    return total(ZERO, iter([1.0]))


def test_a_reused_buffer_that_the_code_still_holds_is_refused():
    step = reusing()

    def difference(x):
        first = step(x)
        second = step(x)
        return x + jnp.sum(first) - jnp.sum(second)

    with refused("numpy-in-place"):
        autojit(difference)(ZERO)


def test_a_change_to_an_array_that_was_given_before_the_program_is_refused():
    def items():
        first = np.zeros(2, np.float32)
        yield first
        yield from [0] * 20
        first[:] = 5
        yield 0

    def total(x, items):
        x = x + jnp.sum(next(items))
        return x, list(items)

    with refused("hidden-state"):
        autojit(total)(ZERO, items())


@pytest.mark.parametrize("is_callback", [False, True])
def test_a_draw_into_an_array_that_the_call_reads_is_refused(is_callback):
    def refill(x, array, rng):
        y = x + jnp.sum(array)
        if is_callback:
            print(y)
        rng.random(out=array, dtype=np.float32)
        return y

    with refused("hidden-state" if is_callback else "numpy-in-place"):
        autojit(refill)(ZERO, np.zeros(4, np.float32), np.random.default_rng(0))


@same_as_python(compiles=3)
def test_jaxs_own_callbacks_run_once(jit):
    seen = []

    def note(x):
        seen.append(float(x))
        return np.float32(len(seen))

    @jit
    def total(x, batches):
        jax.debug.print("from {x}", x=x, ordered=True)
        jax.debug.callback(note, x, ordered=True)
        x = x + io_callback(note, jax.ShapeDtypeStruct((), jnp.float32), x, ordered=True)
        for batch in batches:
            x = x + jnp.sum(batch)
        return x

    result = total(ZERO, ending_short(100))
    jax.effects_barrier()
    return result, seen


def test_a_program_with_a_callback_that_is_on_no_tape_is_not_run_again():
    def total(x, batches):
        jax.vmap(lambda row: jax.debug.print("{}", row))(jnp.stack([x, x]))
        for batch in batches:
            x = x + jnp.sum(batch)
        return x

    with refused("host-result-type"):
        autojit(total)(ZERO, ending_short(100))


def test_a_search_for_nans_takes_no_item_twice():
    items = iter([-1.0, 4.0])
    with jax.debug_nans(True), refused("hidden-state"):
        autojit(lambda x: jnp.sqrt(x + next(items)))(ZERO)
    assert list(items) == [-1.0, 4.0]


@same_as_python(compiles=4)
def test_a_file_that_the_call_goes_on_to_change_is_read_as_it_was(jit):
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)

        @jit
        def count(x):
            x = x + 100 * (folder / "mark").exists()
            for i in range(6):
                (folder / "mark").write_text(str(i))
                x = x + int((folder / "mark").read_text())
            return x

        return count(ZERO), count(ZERO)


@same_as_python(compiles=3)
def test_arithmetic_on_a_result_whose_type_is_learnt_later_is_no_effect(jit):
    lines = io.StringIO()

    @jit
    def note(x, items):
        print(x)
        count = next(items)
        lines.write(str(count % 3))
        if lines.tell() > 0 and count == 2:
            x = x + 1
        return x

    return note(ZERO, iter([2])), lines.getvalue()


def counts_up(x, row):
    for i in range(row[1]):
        x = x * 2 + i
    return x


def spells(x, row):
    digits = iter(row[0])
    for _ in range(3):
        x = x * 10 + int(next(digits))
    return x, next(digits)


def hands_back(x, row):
    codes = iter(row[0].encode())
    return x + next(codes), codes


def pops_words(x, row):
    words = row[0].split("3")
    return x + int(words.pop()) + 2 * int(words.pop())


def looks_before_it_pops(x, row):
    last, tail, count = row[-1], row[2:], len(row)
    row.pop()
    return x + int(last) + 10 * int(row[-1]) + 100 * count + 1000 * len(tail)


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@pytest.mark.parametrize("use", [counts_up, spells, hands_back, pops_words, looks_before_it_pops])
def test_a_second_run_finds_a_host_object_as_the_first_run_did(use):
    def body(jit):
        rows = iter([[text, 4, "7", "8"] for text in ("12345", "76321", "98372")])
        results = [jit(in_the_program)(use, ZERO, rows) for _ in range(3)]
        return [(x, [*rest]) for x, rest in results] if use is hands_back else results

    scenario(body)


def sums_before_it_writes(x, batch):
    before, copy = batch["x"].sum(), batch["x"].copy()
    batch["x"][0] = 100
    return x + before + copy.sum()


def writes_to_a_product(x, batch):
    doubled = batch["x"] * 2
    doubled[0] = 7
    return x + doubled.sum()


def reads_before_it_resets(x, batch):
    count = batch["rows"][0]["count"]
    batch["rows"][0]["count"] = 0
    return x + count


def shows_before_it_pops(x, batch):
    text = f"{batch}"
    batch.pop("rows")
    print(text)
    return x, text


@pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")
@pytest.mark.parametrize(
    "use",
    [sums_before_it_writes, writes_to_a_product, reads_before_it_resets, shows_before_it_pops],
)
def test_a_read_of_a_batch_misses_later_changes(use):
    def body(jit):
        batches = iter([{"x": np.arange(3.0) + k, "rows": [{"count": k}]} for k in (1, 2)])
        return [jit(in_the_program)(use, ZERO, batches) for _ in range(2)]

    scenario(body)


def test_a_pure_helper_that_a_later_trace_calls_twice_gives_each_its_own_result():
    def under(name):
        return pathlib.Path("out") / name

    def paths(x, names, numbers):
        first, second, count = names.readline().strip(), names.readline().strip(), 0
        if x < 0:
            count = int(numbers.readline()) + len(under(first).name)
        return count, under(second)

    def body(jit):
        files = io.StringIO("ab\nabcde\n" * 2), io.StringIO("1\n")
        return [jit(paths)(jnp.float32(x), *files) for x in (1, -1)]

    scenario(body)


@pytest.mark.parametrize(
    "options", [lambda: {"usecols": np.arange(1)}, lambda: {"filling_values": float("nan")}]
)
def test_a_read_with_an_argument_that_is_made_anew_is_not_made_again(options, tmp_path):
    def bump(path, x):
        table = np.genfromtxt(path, **options())
        np.savetxt(path, table + 1)
        return table * x, int(io.StringIO("1").readline(int(x) + 9))

    def body(jit):
        np.savetxt(path := tmp_path / "table", [1.0, 2.0])
        return [jit(bump)(path, jnp.float32(1)) for _ in range(3)]

    scenario(body)


@pytest.mark.parametrize(
    "use", [" ".join, lambda words: len(set(words)), lambda words: dict.fromkeys(words, 0)]
)
def test_the_words_of_lines_of_several_lengths_are_used_whole(use):
    def on_line(file, x):
        return use(file.readline(int(x) + 99).split())

    def body(jit):
        file = io.StringIO("a b c\nd e\nf f f f\n")
        return [jit(on_line)(file, jnp.float32(1)) for _ in range(3)]

    scenario(body)
