"""`on_host`, `logging` and `progress` happen at every call, with real values."""

import gc
import logging
import threading
import weakref

import jax
import jax.numpy as jnp
import pytest
import tqdm.auto
from oracle import assert_same, printing, scenario

from autojit import autojit

X = jnp.arange(6.0)


def test_on_host_gets_real_values_in_order_from_loops_and_branches():
    def body(jit):
        seen = []
        log = autojit.on_host(lambda step, metrics, tag: seen.append((step, metrics, tag)))

        @jit
        def run(xs, step):
            for i, x in enumerate(xs):
                if x > 2:
                    log(step + i, {"x": x}, tag="big")
            return xs.sum()

        return [(run(X + step, step), len(seen)) for step in range(3)], seen

    scenario(body)


def test_on_host_on_a_method_gets_each_instance():
    def body(jit):
        class Meter:
            def __init__(self):
                self.rows = []

            @autojit.on_host
            def write(self, value):
                self.rows.append(float(value))

            @jit.method
            def measure(self, x):
                self.write(x.sum())

        meters = Meter(), Meter()
        for i in 0, 1, 1:
            meters[i].measure(X + i)
        return [meter.rows for meter in meters]

    scenario(body)


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("outer", [lambda f: f, jax.grad], ids=["alone", "grad"])
def test_an_exception_on_the_host_reaches_the_caller_as_itself(error, outer):
    @autojit.on_host
    def write(x):
        if x > 20:
            raise error

    @autojit
    def total(x):
        write(x.sum())
        return x.sum()

    with pytest.raises(type(error)):
        outer(total)(X * 2)
    assert_same(total(X), X.sum())


def test_a_host_function_may_call_decorated_ones_even_in_the_first_call():
    seen = []

    @autojit
    def square(x):
        return x * x

    def in_thread(x):
        thread = threading.Thread(target=lambda: seen.append(square(x)), daemon=True)
        thread.start()
        thread.join(60)

    @autojit
    def run(x):
        autojit.on_host(in_thread)(x)
        return x + 1

    run(X)
    assert_same(seen, [X * X])


def test_logging_happens_at_every_call_from_the_users_line(caplog):
    logger = logging.getLogger("training")

    def body(jit):
        @jit
        def step(x, n):
            logger.info("step %d: loss %.2f", n, x.sum())
            logger.debug("hidden")
            if x.sum() > 16:
                logger.warning(f"large: {x.max()}", extra={"step": n})

        caplog.clear()
        with caplog.at_level(logging.INFO, "training"):
            for n in range(3):
                step(X + n, n)
        return [
            (r.levelno, r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records
        ]

    scenario(body)


def test_the_log_level_is_read_at_each_call(caplog):
    logger = logging.getLogger("training")
    report = autojit(lambda x: logger.info("%s", x.sum()))
    for level in logging.WARNING, logging.INFO, logging.WARNING:
        with caplog.at_level(level, "training"):
            report(X)
    assert caplog.messages == [str(X.sum())] and report.cache_info().misses == 1


class Sink:
    def __init__(self):
        self.rows = []

    def __call__(self, x):
        self.rows.append(x)


@autojit
def logged_sum(sink, x):
    autojit.on_host(sink)(x.sum())
    return x.sum()


def test_an_outer_jit_keeps_the_effects_of_its_trace_working():
    sink = Sink()
    outer = jax.jit(lambda x: logged_sum(sink, x)).lower(X).compile()
    for shift in range(2):
        gc.collect()
        outer(X + shift)
    jax.effects_barrier()
    assert_same(sink.rows, [X.sum(), (X + 1).sum()])


def test_an_eager_transformation_keeps_nothing_of_its_effects():
    references = []
    for _ in range(3):
        references.append(weakref.ref(sink := Sink()))
        jax.grad(logged_sum, 1)(sink, X)
        assert len(sink.rows) == 1
    del sink
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_backward_pass_repeats_no_effect():
    @autojit
    def noisy(x, step):
        def layer(x):
            print("step", step, x.argmax())
            return jnp.sin(x)

        return jax.checkpoint(layer)(x).sum()

    for step in range(2):
        assert printing(jax.grad(noisy), X, step)[1] == f"step {step} {X.argmax()}\n"


@pytest.fixture
def bars(monkeypatch):
    """The total of each bar, every count that it showed, and whether it was closed."""
    made = []

    class Bar(tqdm.auto.tqdm):
        def __init__(self, *args, **kwargs):
            self.counts, self.closed = [], False
            super().__init__(*args, **kwargs)
            made.append(self)

        def update(self, n=1):
            super().update(n)
            self.counts.append(self.n)

        def close(self):
            self.closed = True
            super().close()

    monkeypatch.setattr(tqdm.auto, "tqdm", Bar)
    return made


def decay(x, steps, floor=0.0):
    for _ in autojit.progress(range(steps)):
        x = x * 0.999
        if x < floor:
            break
    return x


def test_progress_advances_from_inside_a_rolled_loop_at_each_call(bars):
    compiled, x = autojit(decay), jnp.ones(())
    results = [compiled(x, 1005) for _ in range(2)]
    assert len(bars) == 2
    for bar in bars:
        assert bar.total == bar.counts[-1] == 1005 and bar.closed
        assert bar.counts == sorted(bar.counts) and 50 < len(bar.counts) < 150
    assert "roll" in [d.outcome for d in autojit.explain(compiled, x, 1005).decisions]
    assert_same(results[0], decay(x, 1005))


def test_progress_stops_and_closes_at_a_break(bars):
    autojit(decay)(jnp.ones(()), 1000, 0.75)
    (bar,) = bars
    assert 250 < bar.counts[-1] < 300 and bar.closed
