"""The caller's iterators, files and databases are used at their line, at every call."""

import contextlib
import csv
import io
import itertools
import json
import os
import pathlib
import pickle
import queue
import sqlite3
import tempfile
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, noise, outcome, same_as_python
from oracle import assert_same, refused, scenario

import autojit as aj
from autojit import autojit
from autojit._context import tapes

X = jnp.arange(1.0, 4.0)


def batches(rows, size, seed=0):
    data = np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32)
    for start in range(0, rows, size):
        yield data[start : start + size], {"step": start}


@contextlib.contextmanager
def folder():
    with tempfile.TemporaryDirectory() as name:
        yield pathlib.Path(name)


def plainly(w, stream):
    for x, _ in stream:
        w = 0.9 * w + jnp.mean(x, axis=0)
    return w


def counted(w, stream):
    for step, (x, info) in enumerate(stream):
        w = w + jnp.mean(x, axis=0) / (step + 1)
        if step % 5 == 0:
            print(step, info["step"], f"{w[0]:.3f}")
    return w


def zipped(w, stream):
    for rate, (x, _) in zip(jnp.linspace(0, 1, 9), stream):
        w = w + rate * x[0]
    return w


def sliced(w, stream):
    for x, _ in itertools.islice(stream, 7):
        w = w + x[0]
    return w


def until_large(w, stream):
    for x, _ in stream:
        w = w + jnp.abs(x[0])
        if w.sum() > 15:
            break
    else:
        w = -w
    return w


def stacked(w, stream):
    losses = []
    for x, _ in stream:
        losses.append(jnp.sum(x @ w))
    return jnp.stack(losses) if losses else w


def by_next(w, stream):
    for _ in range(6):
        w = w + next(stream)[0][0]
    return w


def with_a_default(w, stream):
    while (batch := next(stream, None)) is not None:
        w = w + batch[0][0]
    return w


def until_it_stops(w, stream):
    for _ in range(6):
        try:
            x, _ = next(stream)
        except StopIteration:
            x = jnp.ones((4, 3))
        w = w + jnp.asarray(x)[0]
    return w


@pytest.mark.parametrize("rows", [48, 50], ids=["even", "short last batch"])
@pytest.mark.parametrize(
    "loop",
    [
        plainly,
        counted,
        zipped,
        sliced,
        until_large,
        stacked,
        by_next,
        with_a_default,
        until_it_stops,
    ],
)
def test_a_loop_takes_just_the_items_that_python_takes(loop, rows):
    def body(jit):
        compiled, results = jit(loop), []
        for seed in range(2):
            stream = batches(rows, 4, seed)
            results += [outcome(compiled, X, stream) for _ in range(3)]
            results.append(next(stream, None))
        return results

    scenario(body)


def test_a_loop_over_a_loader_is_one_program_for_any_length():
    compiled = autojit(plainly)
    compiled.clear_cache()
    for rows in 40, 80, 400:
        assert_same(compiled(X, batches(rows, 4)), plainly(X, batches(rows, 4)))
    assert compiled.cache_info().misses == 1


class Loader:
    def __init__(self):
        self.seed = 0

    def __iter__(self):
        return batches(20, 4, self.seed)


@pytest.mark.parametrize(
    "start",
    [lambda t: batches(20, 4, t.loader.seed), lambda t: iter(t.loader), lambda t: iter(t.listed)],
    ids=["generator", "loader", "list"],
)
@pytest.mark.parametrize("steps", [1, 7])
def test_a_stream_is_started_again_when_it_runs_out(start, steps):
    def body(jit):
        class Trainer:
            def __init__(self):
                self.w, self.loader, self.listed = X, Loader(), [*batches(20, 4)]
                self.stream = start(self)

            @jit.method
            def train(self):
                for _ in range(steps):
                    try:
                        x, _ = next(self.stream)
                    except StopIteration:
                        self.loader.seed += 1
                        self.stream = start(self)
                        x, _ = next(self.stream)
                    self.w = self.w + x[0]

        trainer = Trainer()
        for _ in range(12):
            trainer.train()
        return trainer.w, trainer.loader.seed

    scenario(body)


@same_as_python()
def test_a_print_keeps_its_place_after_one_of_jaxs(jit):
    @jit
    def noisy(x):
        jax.debug.print("first {}", x, ordered=True)
        print("second")

    return noisy(X), noisy(X)


@same_as_python(compiles=2)
def test_a_generator_sees_what_the_call_has_changed(jit):
    class Curriculum:
        def __init__(self):
            self.level, self.w = 0, X
            self.stream = self.tasks()

        def tasks(self):
            while True:
                yield float(self.level)

        @jit.method
        def step(self):
            self.level += 1
            self.w = self.w + next(self.stream)

    course = Curriculum()
    for _ in range(4):
        course.step()
    return course.w


def test_a_generator_that_changes_what_the_call_has_read_is_refused():
    state = {"epoch": 0}

    def tasks():
        while True:
            state["epoch"] += 1
            yield 1.0

    with refused("hidden-state"):
        autojit(lambda x, stream: x * state["epoch"] + next(stream))(X, tasks())


def test_a_loader_that_fills_one_buffer_again_is_refused():
    def refilled():
        buffer = np.zeros(3)
        while True:
            buffer += 1
            yield buffer

    with refused("hidden-state"):
        autojit(lambda x, stream: x + next(stream) + next(stream))(X, refilled())


def test_past_the_tapes_limit_a_surprise_is_refused_and_the_next_call_works():
    compiled = autojit(lambda w, stream: plainly(w, stream))
    with mock.patch.object(tapes, "TAPE_BYTES", 1000):
        with refused("limit"):
            compiled(X, batches(402, 4))
        assert_same(compiled(X, batches(402, 4)), plainly(X, batches(402, 4)))


@same_as_python(compiles=2)
def test_a_log_file_is_written_from_a_loop(jit):
    @jit
    def train(w, path, epoch):
        with open(path, "a", newline="") as file:
            writer = csv.writer(file)
            for step in range(8):
                w = 0.5 * w
                writer.writerow([epoch, step, float(w[0])])
        return w

    with folder() as root:
        return [train(X, root / "log.csv", k) for k in range(3)], (root / "log.csv").read_text()


@same_as_python(compiles=2)
def test_a_checkpoint_is_saved_only_when_the_loss_improves(jit):
    class Keeper:
        best, step = f32(10), 0

        @jit.method
        def offer(self, w, root):
            self.step += 1
            if w.sum() < self.best:
                self.best = w.sum()
                with (root / f"step{self.step}.pkl").open("wb") as file:
                    pickle.dump({"w": w, "step": self.step}, file)
                np.save(root / "best.npy", w)

    with folder() as root:
        keeper = Keeper()
        for scale in 1, 2, 0.5, 0.7:
            keeper.offer(X * scale, root)
        saved = {path.name: pickle.loads(path.read_bytes()) for path in sorted(root.glob("*.pkl"))}
        return saved, np.load(root / "best.npy")


@same_as_python(compiles=3)
def test_a_checkpoint_is_loaded_if_it_is_there(jit):
    @jit
    def resume(w, path):
        if path.exists():
            w = eqx.tree_deserialise_leaves(path, w)
        eqx.tree_serialise_leaves(path, w * 2)
        return w

    with folder() as root:
        return [resume(X, root / "w.eqx") for _ in range(4)]


@same_as_python(compiles=3)
def test_a_file_is_read_back_after_the_call_has_written_it(jit):
    @jit
    def echo(x, path):
        open(path, "w").write(json.dumps({"total": float(x.sum())}))
        return x * json.loads(path.read_text())["total"], os.path.getsize(path)

    with folder() as root:
        return [echo(X * k, root / "a.json") for k in (1, 2, 30)]


@same_as_python(compiles=4)
def test_a_missing_file_is_an_exception_that_a_handler_sees(jit):
    @jit
    def gain(x, path):
        if x.sum() > 10:
            print("large")
        try:
            return x * float(path.read_text())
        except FileNotFoundError as error:
            return x * error.errno

    with folder() as root:
        results = [gain(X, root / "gain")]
        (root / "gain").write_text("7")
        return results, gain(X, root / "gain"), gain(3 * X, root / "gain")


@same_as_python(compiles=2)
def test_a_file_is_closed_when_an_array_decides_to_raise(jit):
    files = []

    @jit
    def write(x, path):
        with open(path, "w") as file:
            files.append(file)
            file.write("begun ")
            if x.sum() > 10:
                raise ValueError("large")
            file.write("done")

    with folder() as root:
        path = root / "out"
        return [(outcome(write, X * k, path), path.read_text(), files[-1].closed) for k in (1, 2)]


@same_as_python()
def test_lines_are_read_from_a_file(jit):
    @jit
    def weigh(x, path):
        with open(path) as file:
            return x * jnp.array([float(line) for line in file])

    with folder() as root:
        path = root / "weights"
        return [(path.write_text(f"1\n{k}\n3\n"), weigh(X, path))[1] for k in range(3)]


@same_as_python()
def test_a_buffer_that_the_call_makes_collects_its_output(jit):
    @jit
    def report(x):
        buffer = io.StringIO()
        for value in x:
            print(f"{value:.1f}", file=buffer)
        return buffer.getvalue()

    return report(X), report(2 * X)


@same_as_python(compiles=3)
def test_the_environment_is_read_again_after_the_call_sets_it(jit):
    @jit
    def count(x):
        for _ in range(6):
            x = x + int(os.environ["SAMPLE_COUNT"])
            os.environ["SAMPLE_COUNT"] = str(int(x[0]))
        return x

    with mock.patch.dict(os.environ, SAMPLE_COUNT="1"):
        return count(X), count(X), os.environ["SAMPLE_COUNT"]


@same_as_python()
def test_a_database_is_written_in_its_own_thread(jit):
    @jit
    def train(w, db):
        for step in range(6):
            w = jnp.tanh(w @ w)
            db.execute("insert into runs values(?, ?)", (step, round(float(w.sum()), 1)))
        db.commit()

    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table runs(step, total)")
        for _ in range(3):
            train(noise(300, 300) / 300, db)
        return db.execute("select * from runs").fetchall()


def simulator():
    tank = {"level": 0.0}

    def pour(amount):
        tank["level"] = 0.9 * tank["level"] + float(amount)
        return np.full(2, tank["level"], np.float32), tank["level"], tank["level"] > 4, {}

    return tank, pour


@pytest.mark.parametrize("spec", [np.zeros(2, np.float32), jax.ShapeDtypeStruct((2,), jnp.float32)])
def test_on_host_returns_a_value_to_a_compiled_loop(spec):
    def body(jit):
        tank, pour = simulator()

        @jit
        def control(gain):
            amount, total = jnp.float32(1), 0.0
            while True:
                seen, level, done, _ = aj.on_host(pour, returns=(spec, 0.0, False, {}))(amount)
                amount, total = gain * (9 - jnp.mean(seen)), total + level
                if done:
                    return seen, total

        return control(f32(0.1)), control(f32(0.2)), tank

    scenario(body)


@pytest.mark.parametrize("result", [np.zeros(3), jnp.zeros(2, int), (jnp.zeros(2),), "text"])
@pytest.mark.parametrize("jit", [autojit, lambda fn: fn], ids=["compiled", "plain"])
def test_a_result_that_is_not_of_its_examples_type_is_refused(jit, result):
    ask = aj.on_host(lambda x: result, returns=jnp.zeros(2))
    with refused("host-result-type"):
        jit(lambda x: ask(x + 1))(X)


def test_the_host_has_no_derivative():
    square = aj.on_host(lambda x: x**2, returns=X)
    with pytest.raises(aj.AutojitError, match="no derivative"):
        jax.grad(autojit(lambda x: square(x).sum()))(X)
    stopped = lambda x: (x * square(jax.lax.stop_gradient(x))).sum()
    assert_same(jax.grad(autojit(stopped))(X), X**2)


@same_as_python(compiles=2)
def test_a_handler_sees_what_a_host_function_raises_and_no_output_is_repeated(jit):
    @aj.on_host
    def send(x):
        print("sending", x)
        if x > 2:
            raise ConnectionError("lost")

    @jit
    def report(xs):
        lost = 0
        for x in xs:
            try:
                send(x)
            except ConnectionError:
                lost += 1
        return lost

    return report(jnp.zeros(6)), report(jnp.arange(6.0))


@same_as_python(compiles=4)
def test_a_change_to_what_a_callback_gave_reaches_the_host(jit):
    records = [{"seen": 0} for _ in range(4)]

    @jit
    def visit(x, stream):
        print(x)
        record = next(stream)
        record["seen"] += 1
        return x * record["seen"]

    stream = iter(records * 2)
    return [visit(X, stream) for _ in range(6)], records


@same_as_python(compiles=4)
def test_a_generator_that_the_program_starts_sees_later_changes(jit):
    class Course:
        level, stream = 0.0, None

        def tasks(self):
            while True:
                yield self.level

        @jit.method
        def run(self, x):
            print(x)
            self.stream = self.tasks()
            self.level = float(x.sum())
            return next(self.stream)

    course = Course()
    return course.run(X), course.run(2 * X), next(course.stream)


def test_an_array_that_passes_through_the_host_does_not_lose_its_derivative_in_silence():
    line = queue.SimpleQueue()

    def echo(x):
        line.put(x * x)
        return line.get().sum()

    assert_same(autojit(echo)(X), echo(X))
    with pytest.raises(aj.AutojitError, match="no derivative"):
        jax.grad(autojit(lambda x: 2 * echo(x) + x.sum()))(X)


@same_as_python(compiles=2)
def test_an_iterator_that_runs_out_keeps_the_changes_before_it(jit):
    taken, items = [0], iter([1, 2])

    @jit
    def drain(x):
        print(x)
        for _ in range(6):
            taken[0] += 1
            next(items)

    return outcome(drain, X), taken


@pytest.mark.parametrize("bound", [lambda rows: itertools.islice(rows, 6), lambda rows: rows])
@pytest.mark.parametrize("inside", [True, False], ids=["grad inside", "grad outside"])
def test_a_gradient_crosses_a_loop_over_an_iterator(bound, inside):
    def body(jit):
        def product(x, rows):
            for row in bound(rows):
                x = x * row
            return x.sum()

        slope = jit(jax.grad(product)) if inside else jax.grad(jit(product))
        return [slope(X, iter([X / 2] * 8)) for _ in range(2)]

    scenario(body)


@same_as_python(compiles=2)
def test_a_loop_over_an_iterator_may_follow_a_print_and_slice_by_its_index(jit):
    @jit
    def fill(x, rows):
        print(x)
        for i, row in zip(range(2), rows):
            x = x.at[i : i + 2].add(row[:2])
        for row in rows:
            x = x + row
        return x

    return fill(X, iter([X] * 9))


@same_as_python(compiles=2)
def test_a_finally_block_makes_its_call_once_however_often_it_is_traced(jit):
    items = iter(range(99))

    @jit
    def take(x):
        try:
            if x[0] > 0:
                raise ValueError
            x = x + next(items)
        finally:
            next(items)
        return x

    return outcome(take, -X), outcome(take, X), next(items)


def test_batches_that_a_loop_keeps_are_stacked():
    def first_few(batches):
        kept = []
        for batch in itertools.islice(batches, 6):
            kept.append(batch)
        return np.stack(kept)

    scenario(lambda jit: jit(first_few)(iter([np.full(3, i) for i in range(20)])))


def test_a_list_whose_length_follows_the_index_is_written():
    def write(file, x):
        for i in range(len(x)):
            x[i] *= 2
            json.dump(x[: i + 1].tolist(), file)
            print([k * k for k in range(i)])
        return file

    scenario(lambda jit: jit(write)(io.StringIO(), np.ones(8)).getvalue())


def test_a_generator_whose_cleanup_a_traced_exit_would_skip_is_refused():
    def items(x):
        try:
            yield from x
        finally:
            print("closed")

    def search(x):
        for v in items(x):
            if v > 1:
                break

    with refused("conditional-host-state"):
        autojit(search)(jnp.arange(7.0))


def test_the_bytes_of_a_callers_buffer_follow_a_line_that_may_raise():
    def pack(counts, buffer, x):
        counts[0] += int(x.sum())
        return bytes(buffer)

    scenario(lambda jit: jit(pack)(np.zeros(2), bytearray(b"ab"), jnp.ones(1)))
