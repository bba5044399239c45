"""Installed code is followed, and the objects of compiled libraries stay on the host."""

import functools
import importlib
import operator
import random
import sys
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.stats
from absl import flags
from behaviour import noise, same_as_python
from oracle import assert_same, check, refused, scenario
from scipy.spatial.transform import Rotation

import autojit as aj
from autojit import autojit
from autojit._context import ownership

X = jnp.arange(1.0, 4.0)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Make a module as `pip install .` would, and import it anew each time."""

    def load(source):
        (folder := tmp_path / "site-packages").mkdir(exist_ok=True)
        (folder / "lab_helpers.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("lab_helpers", None)
        return importlib.import_module("lab_helpers")

    yield load
    sys.modules.pop("lab_helpers", None)
    ownership.trusted.discard("lab_helpers")


HELPERS = """
import time
calls, stamps = 0, []
def clipped(x):
    global calls
    calls += 1
    stamps.append(time.time())
    return x / x.max() if x.max() > 4 else x
"""


def test_an_installed_helper_is_followed(installed):
    def body(jit):
        lab = installed(HELPERS)
        step = jit(lambda x: lab.clipped(x) + lab.calls)
        return [step(X * k) for k in (1, 2, 3)], lab.calls, len({*lab.stamps})

    scenario(body)


def test_a_skipped_package_runs_as_under_jit(installed):
    lab = aj.skip(installed("seen = []\ndef note(x):\n    seen.append(x)\n    return 2 * x\n"))
    double = autojit(lambda x: lab.note(x))
    assert_same([double(X), double(X)], [2 * X] * 2)
    assert len(lab.seen) == 1


def test_a_refusal_in_an_installed_package_says_how_to_trust_it(installed):
    lab = installed("def first(x):\n    x[0] = 1\n")
    with pytest.raises(aj.AutojitError, match=r"autojit\.skip\(lab_helpers\)"):
        autojit(lambda x: lab.first(x))(X)


@same_as_python(compiles=2)
def test_a_column_of_a_data_frame_is_read_at_each_call(jit):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"gain": [1.0, 2.0, 3.0], "name": [*"abc"]})

    @jit
    def scale(x):
        frame.loc[0, "gain"] += 1
        return x * jnp.asarray(frame["gain"]) + frame.gain.mean() + len(frame) + frame.gain.values

    results = [scale(X)]
    frame["gain"] *= 2
    return results, scale(X), frame.gain.tolist()


SOS = scipy.signal.butter(2, 0.3, output="sos")
SCIPY = {
    "rotation": lambda x, o: o.turn.apply(np.ones(3)) + (o.turn * o.turn).as_matrix() @ x,
    "rotation of an array": lambda x, o: o.turn.apply(np.array(o.data[:3])) + x,
    "density": lambda x, o: x * o.density(np.zeros(3)),
    "density of an array": lambda x, o: o.density(x),
    "filter": lambda x, o: x + scipy.signal.sosfilt(SOS, o.data)[:3],
    "sparse": lambda x, o: x + o.matrix @ o.data[:3] + o.matrix.toarray()[0],
    "sparse by an array": lambda x, o: x + o.matrix @ x,
    "solve": lambda x, o: x + scipy.linalg.solve(2 * np.eye(3), x),
    "root": lambda x, o: x * scipy.optimize.brentq(lambda t: t**3 - o.data[0], -9, 9),
    "quantile": lambda x, o: x * scipy.stats.norm.ppf(0.975),
}


@pytest.mark.parametrize("name", SCIPY)
def test_scipys_objects_are_never_stale(name):
    def body(jit):
        held, compiled, results = types.SimpleNamespace(), jit(SCIPY[name]), []
        for k in 1, 2, 3:
            held.data = np.asarray(noise(8, seed=k), float)
            held.turn, held.density = (
                Rotation.from_euler("z", k),
                scipy.stats.gaussian_kde(held.data),
            )
            held.matrix = scipy.sparse.csr_array(k * np.eye(3))
            results.append(compiled(X, held))
        return results

    scenario(body, tol=1e-6)


@same_as_python(compiles=3)
def test_a_flag_is_read_at_each_call_and_may_set_a_shape(jit):
    values = flags.FlagValues()
    flags.DEFINE_float("rate", 0.1, "", flag_values=values)
    flags.DEFINE_integer("width", 2, "", flag_values=values)
    values.mark_as_parsed()

    @jit
    def step(x):
        for _ in range(20):
            x = x * values.rate + jnp.ones(values.width).sum()
        return x

    results = [step(X)]
    for values.rate in 0.2, 0.3, 0.4:
        results.append(step(X))
    values.width = 3
    return results, step(X)


def test_numpyro_is_right_inside_its_handlers_and_refused_under_them():
    numpyro = pytest.importorskip("numpyro")

    def model():
        return numpyro.sample("a", numpyro.distributions.Normal())

    seeded = lambda key: numpyro.handlers.seed(model, key)()
    keys, compiled = jax.random.split(jax.random.key(0)), autojit(seeded)
    assert_same([*map(compiled, keys)], [*map(seeded, keys)])
    with refused("hidden-state"):
        numpyro.handlers.seed(autojit(model), 0)()


@same_as_python(compiles=3)
def test_a_full_cache_is_asked_at_each_call(jit):
    @functools.lru_cache(maxsize=1)
    def table(size):
        print("building", size)
        return jnp.arange(size)

    @jit
    def total(x):
        for _ in range(10):
            x = x + table(3).sum()
        return x + table(4).sum()

    return total(X), total(X), table.cache_info().misses


@same_as_python(size=40)
def test_a_quiet_cached_function_costs_a_loop_no_callback(jit):
    @functools.cache
    def kernel(size):
        return jnp.ones(size) / np.sqrt(size)

    @jit
    def smooth(x):
        for _ in range(6000):
            if x.sum() > 0:
                x = 0.5 * x + kernel(3)
        return x

    return smooth(X)


READERS = {
    "getattr": lambda model: getattr(model, "lo" + "ss"),
    "attrgetter": operator.attrgetter("loss"),
    "format": lambda model: float("{.loss}".format(model)),
    "vars": lambda model: vars(model)["loss"],
    "a helper": lambda model: [*model.__dict__.values()][0],
}


@pytest.mark.parametrize("name", READERS)
def test_a_host_function_sees_the_true_state_however_it_names_it(name):
    def body(jit):
        class Model:
            def __init__(self):
                self.loss = jnp.zeros(())

        model, seen, read = Model(), [], READERS[name]
        log = aj.on_host(lambda: seen.append(float(read(model))))

        @jit
        def step(x):
            model.loss = model.loss + x.sum()
            log()

        return [step(X) for _ in range(3)], seen

    scenario(body)


@pytest.mark.parametrize("name", READERS)
def test_a_derivative_rule_sees_the_true_state_however_it_names_it(name):
    def body(jit):
        class Settings:
            def __init__(self):
                self.loss = 1.0

        settings, read = Settings(), READERS[name]

        @jax.custom_vjp
        def scaled(x):
            return x

        scaled.defvjp(lambda x: (x, None), lambda _, g: (g * read(settings),))
        slope = jax.grad(jit(lambda x: scaled(x).sum()))
        return [slope(X) for settings.loss in (1.0, 2.0, 3.0)]

    scenario(body)


def test_a_function_with_no_source_may_use_a_generator_but_not_name_a_clock():
    scope = {"time": time, "__name__": "__main__"}
    exec("def jitter(x, rng): return x + rng.random()\ndef late(x): return x + time.time()", scope)
    jitter, ours, theirs = scope["jitter"], random.Random(0), random.Random(0)
    assert_same([autojit(jitter)(X, ours) for _ in X], [jitter(X, theirs) for _ in X])
    with pytest.raises(aj.AutojitError, match="`late` uses `time`"):
        autojit(scope["late"])(X)


def _distinct(x):
    return sorted(set(x.tolist()))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.arange(10.0)[_distinct(x)],
        lambda x: list(reversed(_distinct(x))),
        lambda x: jax.tree.map(lambda a: 2 * a, [x if x[0] > 1 else None, x]),
    ],
)
def test_what_the_program_has_chosen_or_been_given_is_not_taken_for_a_leaf(use):
    check(use, *((jnp.array(x),) for x in ([1, 2, 2], [3, 1, 4], [2, 2, 2])))


def test_none_is_not_counted_as_a_leaf():
    count = autojit(lambda x: len(jax.tree.leaves([x if x > 1 else None, x])))
    assert count(jnp.int32(2)) == 2
    with refused("sides-differ"):
        count(jnp.int32(0))


def test_two_results_of_one_line_are_not_taken_for_equal():
    with refused("needs-a-value"):
        autojit(lambda x: {0: _distinct(x)} == {0: _distinct(x + 1)})(jnp.arange(3))


def test_a_set_of_the_hosts_cannot_be_hashed():
    with pytest.raises(TypeError, match="unhashable type: 'set'"):
        autojit(lambda x: hash(set(x.tolist())))(jnp.arange(3))
