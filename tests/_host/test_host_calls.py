"""`on_host`, `logging` and `progress` happen at every call, with real values."""

import dataclasses
import gc
import logging
import threading
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import rich
import rich.pretty
import tqdm.auto
from flax import nnx
from oracle import assert_same, printing, refused, scenario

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


# What the host is given, and what it reaches


class Holder:
    def __init__(self, **fields):
        self.__dict__.update(fields)


class Scale(Holder):
    def __call__(self, x):
        return self.w * x


@pytest.mark.parametrize("around", [lambda f: f, jax.grad], ids=["alone", "grad"])
def test_a_host_function_changes_the_callers_own_arguments(around):
    def body(jit):
        rows, meter = [], Holder(count=0)

        @autojit.on_host
        def note(rows, x, meter):
            rows.append(x.shape)
            meter.count += 1

        @jit
        def step(x):
            for _ in range(6):
                note(rows, x, meter=meter)
            return x.sum()

        return [around(step)(X) for _ in range(3)], rows, meter.count

    scenario(body)


def test_a_host_function_sees_the_changes_of_its_arguments_and_keeps_their_other_parts():
    def body(jit):
        run = Holder(model=Scale(w=X), saved=[])
        save = autojit.on_host(lambda run: run.saved.append(run.model(2).tolist()))

        @jit
        def step(run):
            save(run)
            for _ in range(6):
                save(run)
                run.model.w += 1

        step(run), step(run)
        return run.saved

    scenario(body)


def test_an_argument_with_outer_tracers_reaches_the_host_as_real_values():
    seen = []

    @autojit
    def total(params):
        autojit.on_host(lambda p: seen.append(p["w"].tolist()))(params)
        return params["w"].sum()

    total({"w": X}), jax.jit(total)({"w": X + 1}), jax.effects_barrier()
    assert seen == [X.tolist(), (X + 1).tolist()]


def test_an_array_that_the_host_reads_is_not_donated():
    seen = []

    @autojit(donate_argnums=0)
    def step(params):
        autojit.on_host(lambda p: seen.append(p["w"].tolist()))(params)
        return {"w": params["w"] + 1}

    step(step({"w": X + 0}))
    assert seen == [X.tolist(), (X + 1).tolist()]


def test_a_host_function_that_changes_a_copy_is_refused():
    @autojit.on_host
    def fill(rows, x):
        rows.append(x)

    def changed(rows, x):
        rows.append(x)
        fill(rows, x)

    def local(_, x):
        fill(rows := [], x)
        return rows

    for fn in changed, local:
        with refused("hidden-state"):
            autojit(fn)(given := [], X)
        assert given == []


def test_a_host_function_may_change_an_argument_that_nothing_else_holds():
    def body(jit):
        seen = []
        log = autojit.on_host(lambda row: seen.append(row.pop("x")))
        jit(lambda x: log({"x": x}))(X)
        return seen

    scenario(body)


@pytest.mark.parametrize(
    "read",
    [repr, len, lambda run: vars(run)["n"], lambda run: jax.tree.leaves(run.parts)],
    ids=["repr", "len", "vars", "pytree"],
)
def test_a_host_function_sees_changes_that_it_does_not_name(read):
    def body(jit):
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Parts:
            w: jax.Array

        class Run:
            def __init__(self):
                self.n, self.parts = 0, Parts(X)

            def __len__(self):
                return self.n

            def __repr__(self):
                return f"Run({self.n})"

        run, seen = Run(), []
        log = autojit.on_host(lambda: seen.append(read(run)))

        @jit
        def step():
            run.n += 1
            run.parts.w += 1
            log()

        step(), step()
        return seen

    scenario(body)


def test_a_host_function_sees_stores_in_classes_lists_and_unread_dicts():
    def body(jit):
        class Clock:
            ticks = 0

        by_step, pair, seen = {}, [X, X], []
        log = autojit.on_host(lambda: seen.append((Clock.ticks, {**by_step}, [*pair])))

        @jit
        def step(n, x):
            Clock.ticks += 1
            by_step[n], pair[-1] = x, x
            log()

        for n in range(5):
            step(n, X + n)
        return seen, by_step, Clock.ticks

    scenario(body)


def test_printing_a_callable_object_shows_it_as_it_is_then():
    def body(jit):
        class Shown(Scale):
            def __repr__(self):
                return f"Shown({self.w})"

        @jit
        def step(model, count):
            model.w += 1
            count[...] += 1
            print(model, count[...], [model])
            print(count)

        model, count = Shown(w=X), nnx.Variable(jnp.zeros(2))
        step(model, count), step(model, count)

    scenario(body)


class Stamped:
    step = 0

    def __init__(self, x):
        self.x = x

    def __repr__(self):
        return f"{self.x} at {Stamped.step}"

    def filter(self, record):
        record.msg = f"{record.msg} at {Stamped.step}"
        return True


def test_a_repr_and_a_log_filter_see_what_the_call_has_changed(caplog):
    logger = logging.Logger("stamped")
    logger.addFilter(Stamped(0))
    logger.addHandler(caplog.handler)

    def body(jit):
        @jit
        def step(x):
            Stamped.step += 1
            print(Stamped(x))
            logger.warning("done")

        Stamped.step = 0
        caplog.clear()
        step(X), step(X)
        return caplog.messages

    scenario(body)


def test_text_from_a_repr_that_would_be_stale_is_refused():
    def step(x):
        Stamped.step += 1
        return f"{Stamped(x)}"

    with refused("hidden-state"):
        autojit(step)(X)


@pytest.mark.parametrize(
    "log", [lambda: logging.exception("failed"), lambda: logging.error("failed", exc_info=True)]
)
def test_a_logged_traceback_has_the_users_lines(log, caplog):
    def check(x):
        if x.sum() > 0:
            raise ValueError(f"too large: {x.sum()}")

    def step(x):
        try:
            check(x)
        except ValueError:
            log()

    for run in step, autojit(step):
        run(X), run(-X)
    texts = [logging.Formatter().format(record).splitlines() for record in caplog.records]
    plain, compiled = ([line for line in text if line.strip(" ~^")] for text in texts)
    assert compiled[-3:] == plain[-3:] and plain[-1] == "ValueError: too large: 15.0"


def test_a_logger_that_the_call_asks_for_logs_at_every_call(caplog):
    report = autojit(lambda x: logging.getLogger("asked").warning("%s", x.sum()))
    report(X), report(X + 1)
    assert caplog.messages == [str(X.sum()), str((X + 1).sum())]
    assert report.cache_info().misses == 1


@pytest.mark.parametrize("show", [eqx.tree_pprint, rich.print, rich.pretty.pprint])
def test_a_librarys_printer_shows_every_call(show):
    def body(jit):
        step = jit(lambda x, n: show({"x": x + 1, "n": n}))
        step(X, 1), step(X, 2), step(X + 1, 3)

    scenario(body)


def _count(run):
    run.count += 1


def _read_later(run):
    autojit.on_host(_count)(run)
    run.count += 10


def _raised_later(run):
    autojit.on_host(_count)(run)
    raise ValueError(run.count)


def _read_in_the_next_iteration(run):
    x = X
    for _ in range(9):
        x = x * run.count
        autojit.on_host(lambda: _count(run))()
    return x


def _rearranged_later(run):
    autojit.on_host(lambda rows: rows.append(1))(run.rows)
    run.rows.insert(0, 2)


def _made_by_the_call(run):
    run.rows = []
    autojit.on_host(lambda: run.rows.append(1))()


def _local_variable(_):
    total = 0

    def add():
        nonlocal total
        total += 1

    autojit.on_host(add)()
    return total


@pytest.mark.parametrize(
    "step",
    [
        _read_later,
        _raised_later,
        _read_in_the_next_iteration,
        _rearranged_later,
        _made_by_the_call,
        _local_variable,
    ],
)
def test_a_change_on_the_host_that_the_call_would_miss_is_refused(step):
    with refused("hidden-state"):
        autojit(step)(Holder(count=0, rows=[]))


def test_the_host_may_change_what_the_call_has_finished_reading():
    def body(jit):
        class Run(Holder):
            @autojit.on_host
            def close(self, x):
                self.count, self.best, self.rows = self.count + 1, x, []

            @jit.method
            def step(self, x):
                self.close(x * self.count)

        run = Run(count=0, best=None, rows=[1])
        return [(run.step(X), run.count, run.best, run.rows) for _ in range(4)]

    scenario(body)


@pytest.mark.parametrize("padding", [0, 1100])
def test_an_argument_that_comes_to_hold_a_changed_object_is_up_to_date(padding):
    def body(jit):
        meter, seen = Holder(n=0), []
        group = [[Holder(n=0)] for _ in range(padding)]
        log = autojit.on_host(lambda group: seen.append([g[0].n for g in group[-1:]]))

        @jit
        def step(group, meter):
            meter.n += 1
            log(group)

        step(group, meter)
        group.append([meter])
        step(group, meter)
        return seen

    scenario(body)


def test_defaults_and_an_argument_named_file_are_up_to_date():
    def body(jit):
        meter, other, seen = Holder(n=0), Holder(n=0), []
        log = autojit.on_host(lambda file, own=meter: seen.append((own.n, file and file.n)))

        @jit
        def step():
            meter.n, other.n = meter.n + 1, other.n + 2
            log(file=other), log(file=None)

        step(), step()
        return seen

    scenario(body)
