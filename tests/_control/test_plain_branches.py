"""Branches as people write them, whose sides leave more than new arrays in the same places."""

import collections

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from behaviour import f32, noise, outcome, same_as_python
from oracle import assert_same, check, refused, scenario

from autojit import autojit

SIGNS = [(f32(1),), (f32(-1),), (f32(3),)]


def info_of(x):
    info = {"x": x}
    if x > 0:
        info["episode"] = {"return": 2 * x}
    return info


def looked_for(x):
    info = info_of(x)
    return info["episode"]["return"] if "episode" in info else x


def set_later(x):
    info = info_of(x)
    info["last"] = -x
    if x > 2:
        del info["x"]
    return info


def set_again(x):
    info = info_of(x)
    info["episode"] = None
    return info


@pytest.mark.parametrize(
    "fn",
    [
        info_of,
        looked_for,
        set_again,
        set_later,
        lambda x: info_of(x).get("episode"),
        lambda x: ((info := info_of(x)).pop("episode", None), info),
        lambda x: ((info := info_of(x).copy()).setdefault("episode"), info),
        lambda x: info_of(x)["episode"],
        lambda x: {"a": x, "z": x} if x > 0 else {"b": x, "z": -x},
        lambda x: f"{info_of(x)}",
    ],
)
def test_a_key_that_only_one_side_sets(fn):
    compiled = autojit(fn)
    for args in SIGNS:
        assert_same(outcome(compiled, *args), outcome(fn, *args))
    assert compiled.cache_info().misses == 1


def test_a_key_of_the_callers_dict_that_only_one_side_sets_or_deletes():
    def program(jit):
        @jit
        def note(info, x):
            if x > 0:
                info["episode"] = x
            if x > 2:
                del info["x"]

        infos = [{"x": 1, "y": 2} for _ in SIGNS]
        return [note(info, *args) for info, args in zip(infos, SIGNS)], infos

    scenario(program)


def stored_out_of_order(x):
    info = info_of(x)
    info["last"] = x
    info["episode"] = None
    return info


def viewed_before(x):
    info = {}
    keys = info.keys()
    if x > 0:
        info["x"] = x
    return [key for key in keys]


@pytest.mark.parametrize(
    "fn",
    [
        viewed_before,
        stored_out_of_order,
        lambda x: len(info_of(x)),
        lambda x: list(info_of(x).keys()),
        lambda x: sorted(info_of(x)),
        lambda x: [*info_of(x)],
        lambda x: info_of(x) == {},
        lambda x: info_of(x) | {},
    ],
)
def test_the_keys_of_such_a_dict_can_be_counted_and_listed(fn):
    check(fn, (f32(1),), (f32(-1),))


@pytest.mark.parametrize(
    "fn",
    [lambda x: dict(**info_of(x)), lambda x: jax.tree.leaves(info_of(x))],
)
def test_a_use_of_all_the_keys_of_such_a_dict_is_refused(fn):
    with refused("(unset-key|ragged-list)"):
        autojit(fn)(f32(1))


@same_as_python(compiles=1, size=400)
def test_a_variable_that_is_dead_after_a_break(jit):
    @jit
    def generate(table, context):
        found = []
        for _ in range(30):
            token = table[context.sum() % len(table)].item()
            if token == 0:
                break
            found.append(token)
            context = jnp.array([token])
        return found

    table = jnp.arange(17) * 5 % 17
    return [generate(table, jnp.array(prompt)) for prompt in ([3, 4, 1], [1, 15, 1])]


def test_a_traced_test_and_a_false_flag_is_false():
    def step(x, record):
        if x > 0 and record:
            return x[None]
        return x

    check(step, (f32(1), False), (f32(-1), False))


@pytest.mark.parametrize("callee", [lambda w, b: w - b, lambda **named: [*named.values()][0]])
def test_the_parameters_of_a_skipped_update_are_spread(callee):
    def step(params, loss):
        if jnp.isfinite(loss):
            params = jax.tree.map(jnp.negative, params)
        return callee(**params)

    check(step, *(({"w": f32(1), "b": f32(3)}, f32(loss)) for loss in (0, jnp.nan)))


def test_a_key_that_a_later_call_adds_is_spread_too():
    def callee(a, b=100):
        return a + b

    def pick(x, one, other):
        return callee(**(one if x > 0 else other))

    fewer, more = [{"a": 1}, {"a": 2}], [{"a": 1, "b": 3}, {"b": 4, "a": 2}]
    check(pick, *((f32(x), *dicts) for dicts in (fewer, more) for x in (1, -1)))


def test_a_module_that_an_array_picks_is_one_switch():
    keys = jax.random.split(jax.random.key(0), 4)
    experts = [eqx.nn.MLP(2, 2, width, 1, key=key) for width, key in zip((2, 3, 4, 5), keys)]

    def route(experts, x, at):
        return experts[at](x).sum()

    calls = [(experts, noise(2), jnp.int32(at)) for at in (0, 3, -2)]
    compiled = check(route, *calls)
    assert compiled.lower(*calls[0]).as_text().count("stablehlo.case") == 1
    for args in calls:
        assert_same(jax.grad(compiled, 1)(*args), jax.grad(route, 1)(*args))


@same_as_python()
def test_the_object_that_an_array_picks_keeps_its_changes_and_raises(jit):
    class Counter:
        def __init__(self, limit):
            self.total, self.limit = f32(0), limit

        def add(self, x):
            self.total += x
            if self.total > self.limit:
                raise OverflowError
            return self.total

    counters, add = [Counter(limit) for limit in (1, 5, 9)], jit(lambda cs, at: cs[at].add(1))
    seen = [outcome(add, counters, jnp.int32(at)) for at in (0, 1, 2, 0, 2)]
    return seen, [counter.total for counter in counters]


def test_a_defaultdict_gains_a_key_on_one_side():
    def body(jit):
        @jit
        def log(history, loss):
            if loss > 1:
                history["high"].append(float(loss))
            history["high"].append(0.0)

        history = collections.defaultdict(list)
        for loss in 0, 2, 3:
            log(history, f32(loss))
        return history

    scenario(body)


@pytest.mark.parametrize(
    "count", [lambda x: {int(v) for v in x}, lambda x: collections.Counter(int(v) for v in x)]
)
def test_a_traced_number_may_be_a_new_key(count):
    check(count, (jnp.arange(3),), (jnp.array([2, 0, 2]),))
