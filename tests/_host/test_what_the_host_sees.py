"""Host code sees the call's state, and its exceptions reach the call, as in Python."""

import contextvars
import itertools
import logging
import queue
import random
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from behaviour import outcome
from oracle import check, refused, scenario

from autojit import autojit, on_host

X = jnp.arange(1.0, 4.0)


class Failure(Exception):
    def __init__(self, code, why):
        super().__init__(f"failed: {why}")
        self.code = code


@on_host
def send(x):
    raise Failure(float(x), "busy")


def test_an_exception_keeps_its_text_and_its_attributes():
    def sent(x):
        try:
            send(x.sum())
        except Failure as error:
            return x * error.code, str(error)

    check(sent, (X,), (2 * X,))


class Trainer:
    def __init__(self):
        self.level = 0

    def tasks(self):
        while True:
            yield float(self.level)


def test_a_new_stream_may_read_what_the_call_has_changed():
    def run(trainer, stream):
        trainer.level += 1
        return sum(X * item for item in stream)

    def body(jit):
        trainer, ones = Trainer(), itertools.repeat(1.0)
        sources = ones, ones, ones, trainer.tasks()
        return [jit(run)(trainer, itertools.islice(source, 6)) for source in sources]

    scenario(body)


def test_a_weak_proxy_shows_what_the_call_has_changed():
    def body(jit):
        proxy = weakref.proxy(trainer := Trainer())
        report = on_host(lambda x: print(proxy.level, x))

        def step(trainer):
            trainer.level += 1
            report(X)

        return [jit(step)(trainer) for _ in range(2)]

    scenario(body)


def test_a_handler_that_is_added_later_sees_what_the_call_has_changed():
    def body(jit):
        trainer, logger = Trainer(), logging.Logger("steps")
        logger.addHandler(logging.NullHandler())

        class Showing(logging.Handler):
            def emit(self, record):
                print(trainer.level)

        @jit
        def step(trainer):
            trainer.level += 1
            logger.warning("%s", X.sum())

        step(trainer), step(trainer)
        logger.addHandler(Showing())
        step(trainer)

    scenario(body)


def test_a_log_file_has_the_lines_before_it(tmp_path):
    logger = logging.Logger("file")
    logger.addHandler(handler := logging.FileHandler(path := tmp_path / "log"))

    def logged(x):
        logger.warning("%s", x.sum())
        return path.read_text()

    assert autojit(logged)(X) == "6.0\n"
    handler.close()


def test_a_check_on_the_host_holds_back_a_later_draw():
    def body(jit):
        rng = random.Random(0)
        draw = jit(lambda a: (scipy.linalg.cholesky(a), rng.random())[1])
        return draw(jnp.eye(2)), outcome(draw, -jnp.eye(2))[0], rng.random()

    scenario(body)


def test_a_text_is_a_sentinel():
    stop = "stop"

    def drained(x, items):
        while items.get() is not stop and x[0] < 9:
            x = x + 1
        return x

    def body(jit):
        items = queue.Queue()
        items.queue.extend(["a", "b", stop, *"c" * 20])
        return jit(drained)(X, items)

    scenario(body)


def test_a_slice_of_a_stream_has_no_negative_length():
    scenario(lambda jit: outcome(jit(lambda s: sum(itertools.islice(s, -1))), iter([1.0] * 12)))


def test_a_selection_of_one_is_squeezed():
    check(lambda x: np.flatnonzero(np.array(x) > 2).squeeze(), (X,), (2 * X,))


MODE, VARIABLE = {"training": True}, contextvars.ContextVar("variable")


def there_and_back(x, _):
    on_host(MODE.update)(training=False)
    y = x * (0.5 if MODE["training"] else 1.0)
    on_host(MODE.update)(training=True)
    return y


def stamped(x, metrics):
    metrics["loss"] = x.sum()
    on_host(lambda metrics: metrics.update(time=1.0))(metrics)


@pytest.mark.parametrize(
    "fn", [there_and_back, stamped, lambda x, _: on_host(lambda x: VARIABLE.set(x))(x)]
)
def test_a_change_that_the_call_would_miss_is_refused(fn):
    with refused("hidden-state"):
        autojit(fn)(X, {})


def test_host_code_may_put_an_option_back():
    @on_host
    def quietly(x):
        old = np.seterr(all="ignore")
        print(np.asarray(x) / 0)
        np.seterr(**old)

    check(lambda x: quietly(x), (X,))


def test_an_exception_with_equal_data_needs_no_new_program():
    @on_host
    def ask(x):
        raise LookupError("busy", {"code": 503})

    def asked(x):
        try:
            ask(x)
        except LookupError as error:
            return x * error.args[1]["code"]

    compiled = check(asked, (X,))
    before = compiled.cache_info().misses
    compiled(X)
    assert compiled.cache_info().misses == before
