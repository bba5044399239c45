"""What the process holds outside the program: its streams, files, locks and settings."""

import glob
import json
import os
import pprint
import random
import sys
import threading
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import same_as_python
from oracle import refused, scenario

from autojit import autojit

X = jnp.arange(1.0, 4.0)


def test_files_are_listed_and_read_again_at_each_call(tmp_path):
    def body(jit):
        (folder := tmp_path / type(jit).__name__).mkdir()
        path = str(folder / "0.npy")
        survey = jit(lambda: (len(os.listdir(folder)), len(glob.glob(f"{path}*")), jnp.load(path)))
        seen = []
        for i in range(3):
            np.save(path, np.full(2, i))
            (folder / f"0.npy.{i}").touch()
            seen.append(survey())
        return seen

    scenario(body)


@same_as_python()
def test_streams_the_environment_and_a_mock_are_written_at_each_call(jit):
    @jit
    def report(x, callback):
        sys.stdout.write("loss ")
        print(json.dumps({"loss": float(x.sum())}, indent=1), end="\r")
        sys.stdout.flush()
        os.environ["AUTOJIT_TEST_STAGE"] = "done"
        callback(1)

    callback, seen = mock.Mock(), []
    for i in range(3):
        report(X * i, callback)
        seen.append(os.environ.pop("AUTOJIT_TEST_STAGE"))
    return seen, callback.call_count


@same_as_python(compiles=4)
def test_settings_of_the_process_are_read_again(jit):
    look = jit(lambda: (f"{np.arange(2) / 7}", "--fast" in sys.argv, jax.config.jax_debug_infs))
    seen = [look()]
    for setting in (
        np.printoptions(precision=2),
        mock.patch.object(sys, "argv", ["train", "--fast"]),
        jax.debug_infs(True),
    ):
        with setting:
            seen.append(look())
    return seen


@same_as_python()
def test_a_lock_that_the_method_takes_is_held_at_every_call(jit):
    class Counter:
        def __init__(self):
            self.lock, self.total, self.calls = threading.Lock(), jnp.zeros(1000), 0

        @jit.method
        def add(self):
            with self.lock:
                self.total, self.calls = self.total + 1, self.calls + 1

    counter = Counter()
    counter.add()
    work = lambda: [counter.add() for _ in range(300)]
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return counter.total, counter.calls


@same_as_python(compiles=3)  # A lock is a constant, so each pair has its own program.
def test_locks_taken_one_at_a_time_cannot_deadlock(jit):
    @jit
    def move(source, target):
        with source.lock:
            source.total -= 1
        with target.lock:
            target.total += 2

    a, b, c = (types.SimpleNamespace(lock=threading.Lock(), total=X) for _ in range(3))
    c.lock = a.lock
    move(a, b)
    work = lambda *pair: [move(*pair) for _ in range(500)]
    pairs = (a, b), (b, a), (a, c)
    threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    return a.total, b.total, c.total


def test_text_that_a_library_would_freeze_is_refused():
    with refused("needs-a-value"):
        autojit(lambda x: str.format("{}", x))(X)


@same_as_python()
def test_pformat_makes_its_text_at_each_call(jit):
    show = jit(lambda x: pprint.pformat({"loss": x}))
    return show(X), show(2 * X)


@pytest.mark.parametrize(
    "make", [np.random.default_rng, lambda: np.random.Generator(np.random.PCG64()), random.Random]
)
def test_an_unseeded_generator_draws_anew(make):
    draw = autojit(lambda: make().random())
    assert len({draw() for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "send", [lambda fn: autojit.on_host(fn)(), jax.debug.callback], ids=["on_host", "callback"]
)
def test_a_host_function_sees_what_the_call_has_changed_so_far(send):
    def body(jit):
        class Trainer:
            def __init__(self):
                self.step, self.params, self.losses, self.rows = 0, {"w": X}, [], []

            def row(self):
                return self.step, self.params["w"].tolist(), [*map(float, self.losses)]

            def log(self):
                self.rows.append(self.row())

            @jit.method
            def run(self):
                for _ in range(6):
                    self.step += 1
                    self.params["w"] = self.params["w"] * 2
                    if self.params["w"][0] > 4:
                        send(self.log)
                    self.losses.append(self.params["w"].sum())

        trainer = Trainer()
        trainer.run(), trainer.run(), jax.effects_barrier()
        return trainer.rows, trainer.row()

    scenario(body)


def test_a_pure_callback_that_would_read_a_stale_attribute_is_refused():
    run = types.SimpleNamespace(gain=1.0)

    def step(x):
        run.gain += 1
        return jax.pure_callback(lambda x: np.asarray(x) * np.float32(run.gain), x, x)

    with refused("hidden-state"):
        autojit(step)(X)
    assert run.gain == 1


def test_a_lock_that_a_host_function_would_wait_for_is_refused():
    lock = threading.Lock()

    def log(x):
        with lock:
            print(x)

    def step(x):
        with lock:
            x = x + 1
        autojit.on_host(log)(x)

    with refused("hidden-state"):
        autojit(step)(X)


@pytest.mark.parametrize(
    "change", [lambda log: log.losses.clear(), lambda log: setattr(log, "total", 0.0)]
)
def test_a_host_function_that_undoes_what_the_call_changed_is_refused(change):
    log = types.SimpleNamespace(total=X, losses=[])

    def step(x):
        log.total += x
        log.losses.append(x)
        autojit.on_host(lambda: change(log))()

    with refused("hidden-state"):
        autojit(step)(X)
    assert log.total is X and not log.losses


@pytest.mark.parametrize("first", [None, "other"])
def test_a_host_function_follows_a_link_that_changes_between_calls(first):
    def body(jit):
        class Model:
            def __init__(self):
                self.w = X

        models, seen = [Model(), Model()], []
        tracker = types.SimpleNamespace(model=first and Model())

        def log():
            seen.append([m and m.w.tolist() for m in (tracker.model, *models)])

        @jit
        def step(model):
            model.w = model.w + 1
            autojit.on_host(log)()

        step(tracked := Model())
        tracker.model = tracked
        step(tracked), step(models[1])
        return seen

    scenario(body)


def test_asking_a_lock_for_its_state_is_refused():
    lock = threading.Lock()

    def step(x):
        with lock:
            return x + lock.locked()

    with refused("hidden-state"):
        autojit(step)(X)
