"""The standard library and NumPy's settings, with values that depend on arrays."""

import bisect
import collections
import contextlib
import functools
import heapq
import json
import logging
import warnings
from unittest import mock

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import check, refused, scenario

from autojit import autojit, on_host


@pytest.mark.parametrize("store", [heapq.heappush, bisect.insort])
@pytest.mark.parametrize("kind", [float, int, bool])
def test_a_stored_number_stays_pythons(store, kind):
    def run(x):
        store(items := [], (1, kind(x / 3)))
        return items

    check(run, (jnp.float32(4),))


@pytest.mark.parametrize("library", [np, jnp])
def test_output_has_the_print_options_of_its_line(library):
    def show(x):
        with np.printoptions(precision=2):
            print(x)

    def body(jit):
        for sign, x in zip("-+ +", library.arange(1, 5).reshape(4, 1) / 3):
            with np.printoptions(sign=sign):
                jit(show)(x)

    scenario(body)


@pytest.mark.parametrize("library", [np, jnp])
def test_so_has_text(library):
    def text(x):
        with np.printoptions(precision=2):
            inside = f"{x}"
        return inside, str(x)

    def body(jit):
        found = []
        for digits in 1, 3, 4:
            with np.printoptions(precision=digits):
                found.append(jit(text)(library.full(1, digits / 7)))
        return found

    scenario(body)


def test_a_loggers_level_is_saved_and_restored(caplog):
    def quietly(x, log):
        level = log.level
        log.setLevel(logging.ERROR)
        if x > 0:
            log.info("hidden")
        log.setLevel(level)
        log.info("shown %.1f", x)

    def body(jit):
        caplog.clear()
        (log := logging.getLogger("levels")).setLevel(logging.INFO)
        for x in jnp.arange(3.0):
            jit(quietly)(x, log)
        return log.level, caplog.messages

    scenario(body)


def test_a_change_to_the_handlers_that_were_read_is_refused(monkeypatch):
    monkeypatch.setattr(log := logging.getLogger("handlers"), "handlers", [])

    @autojit
    def run(x):
        count = len(log.handlers)
        log.addHandler(logging.NullHandler())
        log.warning("%s", x)
        return count

    with refused("hidden-state"):
        run(jnp.ones(()))


def test_a_new_optimizer_is_first_met_under_a_test_on_a_counter():
    def body(jit):
        @jit
        def step(optimizer, state, count):
            return optimizer.update(jnp.ones(2), state) if count % 2 else (jnp.zeros(2), state)

        state = optax.adam(0.1).init(jnp.ones(2))
        return [step(optax.adam(0.1 if i < 4 else 0.5), state, i)[0] for i in range(8)]

    scenario(body)


def test_a_polynomial_at_infinity():
    with np.errstate(all="ignore"):
        check(np.polyval, (np.array([1.0, 2]), np.array([np.inf, 3])))


def test_a_record_has_its_adapters_context_and_its_callers_line(caplog):
    def note(log, x):
        log.warning("%.1f", x, stacklevel=2)

    def step(log, context, x):
        context["step"] += 1
        note(log, x)

    def body(jit):
        caplog.clear()
        log = logging.LoggerAdapter(logging.getLogger("context"), context := {"step": 0})
        for x in jnp.arange(3.0):
            jit(step)(log, context, x)
        return [(record.step, record.funcName, record.lineno) for record in caplog.records]

    scenario(body)


def test_a_context_decorator_sees_a_traced_exception():
    @contextlib.contextmanager
    def guarded(log):
        try:
            yield
        except ValueError:
            log.append("caught")

    def run(x):
        @guarded(log := [])
        def checked(x):
            if x > 0:
                raise ValueError
            return "fine"

        return checked(x), log

    check(run, (jnp.ones(()),), (-jnp.ones(()),))


def test_single_dispatch_follows_a_type_that_an_array_chose():
    kind = functools.singledispatch(lambda _: "other")
    kind.register(float, lambda _: "float")
    kind.register(int, lambda _: "int")

    def run(x):
        clipped = max(0, float(x))
        return kind(clipped), clipped.__class__.__name__

    check(run, (jnp.ones(()),), (-jnp.ones(()),))


def test_a_host_call_has_the_error_state_of_its_line():
    def logarithm(x):
        with np.errstate(divide="raise"):
            try:
                return on_host(lambda x: float(np.log(np.asarray(x))), returns=0.0)(x)
            except FloatingPointError:
                return -1.0

    check(logarithm, (jnp.ones(()),), (jnp.zeros(()),))


class Tally:
    characters = 0

    def write(self, text):
        self.characters += len(text)


def reads_what_its_print_changed(x, tally=Tally()):
    print(x, file=tally)
    return tally.characters


def catches_what_json_raises(x):
    try:
        return json.dumps({"loss": x})
    except TypeError:
        return None


def catches_a_warning_of_numpys(x):
    with warnings.catch_warnings(action="error"):
        try:
            return np.log(np.array(-x))
        except RuntimeWarning:
            return None


def patches_a_dict(x, settings={"rate": 0.1}):
    with mock.patch.dict(settings, rate=float(x)):
        return x * settings["rate"]


def deletes_while_it_iterates(x):
    table = {"a": x, "b": -x}
    for key in table:
        if table[key] > 0:
            del table[key]


def appends_while_it_iterates(x):
    queue = collections.deque([1.0, 2.0], maxlen=2)
    for item in queue:
        if x < 0:
            queue.append(item)


@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        (reads_what_its_print_changed, "hidden-state"),
        (catches_what_json_raises, "caught-exception"),
        (catches_a_warning_of_numpys, "needs-a-value"),
        (patches_a_dict, "hidden-state"),
        (appends_while_it_iterates, "ragged-list"),
    ],
)
def test_what_the_program_cannot_follow_is_refused(fn, kind):
    with refused(kind):
        autojit(fn)(jnp.ones(()))


def test_deleting_a_key_in_a_loop_over_the_dict_raises_as_in_python():
    with pytest.raises(RuntimeError, match="changed size during iteration"):
        autojit(deletes_while_it_iterates)(jnp.ones(()))


def test_a_key_may_be_deleted_just_before_a_break():
    def without_first_positive(x):
        table = {"a": x, "b": -x}
        for key in table:
            if table[key] > 0:
                del table[key]
                break
        return table

    check(without_first_positive, (jnp.ones(()),), (-jnp.ones(()),))
