"""What never reaches the device compiles nothing, however it changes."""

import collections
import dataclasses
import logging
import math
import operator
import statistics

import flax.linen as nn
import jax
import numpy as np
import pytest
from behaviour import noise, outcome, same_as_python
from oracle import assert_same, check, scenario

from autojit import Traced, autojit

X = noise(3)
pytestmark = pytest.mark.filterwarnings("ignore::autojit.AutojitWarning")


@same_as_python()
def test_an_argument_that_is_not_read(jit):
    verbose = False

    @jit
    def step(x, count, extra):
        if verbose:
            print(count, extra)
        return 2 * x

    return [step(X, count, extra) for count, extra in enumerate([None, "a", X, X[:1], [1]])]


@same_as_python(traces=2)
def test_a_name_and_a_number_that_are_only_shown_or_returned(jit):
    @jit
    def step(x, name, count):
        print(name, count, f"{x[0]:.2f}")
        return 2 * x, f"{name.upper()}.ckpt", count + 1

    return [step(X, f"run{count}", count) for count in range(6)]


@same_as_python(traces=6)
def test_the_order_of_an_ordered_dict(jit):
    loaded = collections.OrderedDict((name, noise(3, seed=i)) for i, name in enumerate("abc"))

    @jit
    def apply(name, x):
        loaded.move_to_end(name)
        return x * loaded[name]

    return [(apply(name, X), [*loaded]) for name in "acbabc"]


def test_programs_that_differ_in_a_constant_or_a_rule_share_nothing():
    def clipped(limit):
        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, g: (g * limit,))
        return identity

    def scale(x, kind):
        return x * np.full(3, len(kind)) + len(kind)

    check(scale, (X, (0,)), (X, (0, 0)))
    apply = autojit(lambda f, x: f(x).sum())
    assert [jax.grad(apply, 1)(clipped(limit), X)[0] for limit in (1.0, 2.0)] == [1, 2]


def test_the_log_tells_a_trace_from_a_compilation(caplog):
    double = autojit(lambda x, name: (2 * x, name))
    with caplog.at_level(logging.INFO, "autojit"):
        for name in "abc":
            double(X, name)
    assert [record.message.split()[0] for record in caplog.records] == ["Compiling", "Tracing"]
    assert double.cache_info()[:2] == (2, 1)


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    ("make", "args"),
    [
        (lambda: jax.jit(halve), (X,)),
        (lambda: operator.itemgetter(1), (X,)),
        (lambda: operator.attrgetter("T"), (X,)),
        (lambda: operator.methodcaller("sum", 0), (X,)),
        (lambda: nn.initializers.normal(0.02), (jax.random.key(0), (2, 2))),
    ],
)
def test_a_new_callable_with_the_same_meaning_is_a_hit(make, args):
    apply = check(lambda f, args: (f(*args), f))
    for fn in [make() for _ in range(3)]:
        result, back = apply(fn, args)
        assert_same(result, fn(*args))
        assert back is fn
    assert apply._cache.count == 1


def test_a_callable_with_another_meaning_is_not():
    given = [jax.jit(halve), jax.jit(lambda x: x / 3), *map(operator.itemgetter, (0, 1, slice(2)))]
    check(lambda f, x: f(x), *((fn, X) for fn in given))


@pytest.mark.parametrize("is_dataclass", [False, True])
def test_an_annotation_in_the_constructor_counts(is_dataclass):
    class Decay:
        def __init__(self):
            self.age: Traced[int] = 1

    @dataclasses.dataclass
    class Later:
        def __post_init__(self):
            self.age: Traced[int] = 1

    def decayed(self, x):
        for _ in range(self.age):
            x = x / 2
        return x

    held, compiled = Later() if is_dataclass else Decay(), check(decayed)
    for held.age in 2, 3, 4:
        assert_same(compiled(held, X), decayed(held, X))
    assert compiled._cache.count == 1


READS = {
    "length": lambda h: (len(h), bool(h)),
    "last": lambda h: h[-1] - (h[-3] if len(h) > 2 else h[-1]),
    "sum": lambda h: sum(h) / len(h),
    "least": lambda h: (min(h), max(h)),
    "window": lambda h: sum(list(h)[-5:]) / len(list(h)[-5:]),
    "stalled": lambda h: len(h) > 3 and h[-1] > max(list(h)[-4:-1]),
    "copy": lambda h: list(h)[:-1],
    "mean": lambda h: np.mean(list(h)[-4:]),
    "falling": lambda h: 1.0 if np.mean(list(h)[-4:]) < 0 else 2.0,
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize(
    "make", [list, lambda: collections.deque(maxlen=12)], ids=["list", "deque"]
)
@pytest.mark.parametrize("is_array", [False, True], ids=["floats", "arrays"])
def test_a_history_that_the_call_appends_to_settles(name, make, is_array):
    def program(jit):
        history = make()

        @jit
        def note(loss):
            history.append(loss if is_array else loss.item())
            return READS[name](history)

        return [note(loss) for loss in noise(20)], list(history)

    same_as_python(compiles=4)(program)()


@pytest.mark.parametrize(
    "read",
    [
        lambda h: h[-3:],
        lambda h: h.index(min(h)),
        lambda h: (math.fsum(h), statistics.mean(h), np.argmin(h)),
        lambda h: h[-2],
    ],
)
def test_a_history_that_the_caller_appends_to_settles(read):
    history, compiled = [], autojit(read)
    for value in np.random.default_rng(0).normal(size=20).tolist():
        assert_same(outcome(compiled, history), outcome(read, history))
        history.append(value)
    assert compiled._cache.count <= 4


def test_a_history_may_come_to_hold_other_things():
    def program(jit):
        total, history = jit(lambda h: sum(h)), []
        found = [total(history := [*history, item]) for item in (1.0, 2.0, X, X[0])]
        return found, jax.grad(total)([X[0], X[1], X[2]])

    scenario(program)


def test_a_change_to_a_window_leaves_the_history_alone():
    def program(jit):
        history = []

        @jit
        def note(loss):
            history.append(loss.item())
            recent = history[-3:]
            recent[0] = 0.0
            return recent

        return [note(loss) for loss in noise(6)], history

    scenario(program)


def straight_through(slope):
    floor = jax.custom_jvp(jax.lax.floor)
    floor.defjvps(lambda tangent, *_: tangent * slope)
    return floor


def test_programs_that_differ_in_a_wrapped_rule_share_nothing():
    soft, hard = straight_through(1.0), straight_through(5.0)
    pick = autojit(lambda x, is_soft: soft(x) if is_soft else hard(x))
    assert [jax.grad(pick)(X[0], is_soft) for is_soft in (True, False)] == [1, 5]


def test_callables_with_one_meaning_are_still_told_apart_by_identity():
    one, other = jax.jit(halve), jax.jit(halve)
    weights = {one: 2.0, other: 3.0}
    for fn in (lambda f, g: f is one), (lambda f, g: weights[f]), (lambda f, g: f), operator.eq:
        check(fn, (one, one), (other, one), (one, other))


TRAIN = "train"


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, a, b: a is TRAIN,
        lambda x, a, b: sorted([{"name": a}, {"name": b}], key=lambda row: row["name"]),
        lambda x, a, b: a if x[0] > 0 else b,
        lambda x, a, b: {a: x, b: -x},
        lambda x, a, b: [a, b][x.argmax() % 2],
    ],
)
def test_text_that_changes_is_still_text(fn):
    check(fn, (X, "eval", "b"), (X, "test", "a"), (-X, TRAIN, "z"), (X, "eval", "c"))


@same_as_python(compiles=2)
def test_the_mean_of_a_history_of_vectors(jit):
    history = []

    @jit
    def note(x):
        history.append(x)
        return np.mean(history), sum(history) / len(history)

    return [note(x) for x in noise(9, 2)]


@same_as_python(compiles=4)
def test_a_history_that_only_some_calls_append_to(jit):
    scores = [9.0]

    @jit
    def step(x, count):
        if count % 3 == 0:
            scores.append(x.item())
        return min(scores), scores[-1], len(scores)

    return [step(x, count) for count, x in enumerate(noise(20))]


@same_as_python(compiles=3)
def test_an_average_of_a_history_meets_an_array(jit):
    history = []

    @jit
    def centred(x):
        history.append(x)
        return x - np.mean(history[-4:]), x * float(np.std(history))

    return [centred(x) for x in noise(10)]


def test_the_place_of_a_historys_least_item_is_an_index():
    def body(jit):
        history, names = [], [*"abcdef"]

        @jit
        def best(loss, scores):
            history.append(loss.item())
            at = np.argmin(history)
            return history[int(at)], names[at], scores[at], scores[at:].sum()

        return [best(loss, np.arange(6.0)) for loss in noise(4)]

    scenario(body)


def test_numbers_that_change_pass_through_a_gradient_as_they_are():
    def metrics(x, step):
        aux = {"rate": step * 0.1, "step": step, "warm": step < 3}
        return jax.grad(lambda w: (w.sum(), aux), has_aux=True)(x), type(x)

    check(metrics, *((X, step) for step in range(4)))
