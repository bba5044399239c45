"""Numbers, callables, containers and NumPy values as arguments and results."""

import argparse
import bisect
import collections
import dataclasses
import functools
import math
import tempfile
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, i32, noise, outcome, same_as_python
from oracle import check, refused

from autojit import Static, Traced, autojit

# Numbers


@same_as_python(compiles=3)
def test_one_and_one_point_zero_and_true_stay_apart(jit):
    scale = jit(lambda mask, by: (mask * by, by))
    return [scale(jnp.array([True, False]), by) for by in (1, 1.0, True, 1.0, 1)]


@same_as_python(compiles=3)
def test_an_int_serves_as_shape_axis_index_and_text(jit):
    @jit
    def tile(x, n):
        return jnp.zeros((n + 1, 2)).sum(axis=n % 2) + x, "abc"[n], f"{n:02d}"

    return [tile(f32(1), n) for n in (0, 1, 2, 1, 0)]


@same_as_python(compiles=2)
def test_a_changing_rate_step_and_seed_compile_once_more(jit):
    @jit
    def jitter(x, rate, step):
        decay = math.cos(step / 10) * float(np.clip(1 - step / 4, 0.1, 1))
        return x * rate * decay + jax.random.normal(jax.random.key(step)) / np.sqrt(step + 1)

    return [jitter(f32(2), 0.1 * (step + 1), step) for step in range(6)]


@same_as_python(compiles=2, tol=1e-12)
def test_changing_numbers_keep_pythons_precision(jit):
    @jit
    def clock(x, n, t):
        return x + 1, 7**n % 1000, 2**-n, -n // 4, t + 1e-3 - t, isinstance(n, int)

    return [clock(i32(0), n, 1.7e9 + n) for n in (40, 41, 55, 70)]


@same_as_python(compiles=4)
def test_a_changing_number_may_change_the_type_of_a_result(jit):
    shift = jit(lambda x, n: (x * 2**n, max(n, 0.5)))
    return [shift(i32(3), n) for n in (1, 2, 3, -1, 0)]


@same_as_python(compiles=2, tol=1e-2)
def test_changing_numbers_do_not_widen_narrow_dtypes(jit):
    scale = jit(lambda half, byte, n: (half * (n / 2), byte + n))
    return [scale(jnp.ones(2, jnp.bfloat16), jnp.int8(1), n) for n in range(4)]


@same_as_python(compiles=3)
def test_arithmetic_on_a_changing_number_raises_when_python_would(jit):
    root = jit(lambda x, a: x * math.sqrt(a))
    return [outcome(root, f32(1), a) for a in (1.0, 2.0, -1.0, 4.0)]


@same_as_python(compiles=3)
def test_a_condition_on_a_changing_number_compiles_once_for_each_outcome(jit):
    pulse = jit(lambda x, step: x * step if step % 3 == 0 else -x)
    return [pulse(f32(2), step) for step in range(9)]


def test_annotations_overrule_detection():
    def fixed(x, n: Static[int]):
        return x * n

    def free(x, n: Traced[int], unresolved: "Missing" = None):  # noqa: F821
        return x * n

    calls = [(f32(2), n) for n in range(3)]
    assert check(fixed, *calls).cache_info().misses == len(calls)
    assert check(free, *calls).cache_info().misses == 1


@same_as_python(compiles=3)
def test_a_slice_that_moves_with_a_number_compiles_once_for_each_width(jit):
    data = noise(7)
    batch = jit(lambda start: (data[start : start + 2], data.at[start : start + 2].add(1)))
    return [batch(start) for start in (0, 2, 4, 6, -4, 1)]


# Callables


@same_as_python()
def test_a_fresh_lambda_is_a_cache_hit_and_its_arrays_are_inputs(jit):
    apply = jit(lambda fn, x: fn(x))
    return [apply(lambda x: x * gain, f32(2)) for gain in noise(3)]


@same_as_python(compiles=4)
def test_fresh_partials_methods_and_gradients_are_cache_hits(jit):
    class Gain:
        def __init__(self, by):
            self.by = by

        def __call__(self, x):
            return self.by * x

    def callables(by):
        gain = Gain(by)
        return functools.partial(jnp.add, by), gain, gain.__call__, jax.grad(lambda x: x * by)

    apply = jit(lambda fn, x: fn(x))
    return [apply(fn, f32(2)) for by in noise(3) for fn in callables(by)]


@same_as_python(compiles=3)
def test_callables_that_look_alike_are_told_apart(jit):
    def wrapping(inner):
        return lambda x: inner(x)

    apply = jit(lambda fn, x: fn(x))
    return [apply(fn, f32(2)) for fn in (wrapping(jnp.sin), wrapping(jnp.cos), lambda x: -x)]


@same_as_python(compiles=2)
def test_stacked_decorators_all_take_effect(jit):
    def counted(fn):
        @functools.wraps(fn)
        def wrapper(x):
            wrapper.calls += 1
            return 2 * fn(x)

        wrapper.calls = 0
        return wrapper

    inner = counted(lambda x: x if x > 0 else -x)
    outer = jit(counted(inner))
    return [outer(f32(x)) for x in (1, -2, 3)], inner.calls


@same_as_python()
def test_a_function_without_source_compiles(jit):
    scope = {"jnp": jnp}
    exec("def wave(x, twice):\n    return jnp.sin(2 * x if twice else x)", scope)
    wave = jit(scope["wave"])
    return wave(f32(1), True), wave(f32(2), True)


@same_as_python()
def test_positional_keyword_and_default_share_a_program(jit):
    @jit
    def scale(x, by=2.0):
        return x * by

    return scale(f32(1)), scale(f32(2), 2.0), scale(by=2.0, x=f32(3))


# Containers


@same_as_python(compiles=3)
def test_settings_changed_deep_inside_are_seen(jit):
    @jit
    def activate(x, config):
        return getattr(jnp, config.layers[0]["act"])(x) * config.rate

    config = argparse.Namespace(rate=0.1, layers=[{"act": "tanh"}], notes=[])
    seen = []
    for rate, act in (0.1, "tanh"), (0.2, "tanh"), (0.3, "tanh"), (0.4, "sin"):
        config.rate, config.layers[0]["act"] = rate, act
        config.notes.append(rate)
        seen.append(activate(f32(1), config))
    return seen


@same_as_python(compiles=2)
def test_dicts_keep_their_order_and_may_mix_key_types(jit):
    double = jit(lambda table: {key: 2 * value for key, value in table.items()})
    return double({"b": f32(1), 0: f32(2)}), double({0: f32(3), "b": f32(4)})


@same_as_python(compiles=2)
def test_standard_containers_keep_their_behaviour(jit):
    @jit
    def record(x, order, groups, counts, window, names):
        order.move_to_end("a")
        groups["seen"].append(x)
        counts["calls"] += 1
        window.append(x)
        names.add("x")
        return jnp.stack(list(order.values()))

    state = (
        collections.OrderedDict(b=f32(1), a=f32(2)),
        collections.defaultdict(list, seen=[]),
        collections.Counter(calls=1),
        collections.deque(maxlen=2),
        {"x"},
    )
    return [record(f32(x), *state) for x in range(4)], state


@same_as_python(compiles=2)
def test_a_dict_with_attribute_access_is_read_and_written(jit):
    class Bunch(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    @jit
    def advance(state):
        state.w *= 1 - state.options.rate
        state.step += 1

    state = Bunch(w=f32(1), step=0, options=Bunch(rate=0.1))
    for _ in range(3):
        advance(state)
    return state.w, state.step


@same_as_python()
def test_views_of_a_dict_follow_it(jit):
    base = {"gain": f32(2)}
    chain, proxy = collections.ChainMap({}, base), types.MappingProxyType(base)
    scale = jit(lambda chain, proxy: chain["gain"] * proxy["gain"])
    before = scale(chain, proxy)
    base["gain"] = f32(3)
    return before, scale(chain, proxy)


@same_as_python(compiles=2)
def test_one_list_passed_twice_then_two_lists(jit):
    @jit
    def bump(first, second):
        first[0] += 1
        return second[0]

    shared, other = [f32(0)], [f32(5)]
    return bump(shared, shared), bump(shared, other), shared, other


@same_as_python(compiles=3)
def test_sentinels_keep_their_identity(jit):
    missing = object()
    shift = jit(lambda x, by=missing: x if by is missing else x + 1)
    return shift(f32(1)), shift(f32(1), object()), shift(f32(1), missing)


# Results


@same_as_python()
def test_results_are_fresh_objects_of_their_own_types(jit):
    Pair = collections.namedtuple("Pair", "x tag")

    @dataclasses.dataclass
    class Report:
        pair: Pair
        notes: list

    summarise = jit(lambda x: Report(Pair(x, "ok"), [np.zeros(2), {1}, None]))
    first = summarise(f32(1))
    first.notes[0][0] = 5
    first.notes[1].add(2)
    second = summarise(f32(2))
    return isinstance(second, Report), second.pair._asdict(), second.notes, first.notes


@same_as_python()
def test_a_returned_closure_holds_the_values_of_its_own_call(jit):
    @jit
    def fit(x):
        slope = 2 * x
        return lambda t: slope * t

    first, second = fit(f32(1)), fit(f32(5))
    return first(3), second(3)


# NumPy


@same_as_python()
def test_a_numpy_batch_is_preprocessed_and_refilled(jit):
    @jit
    def score(images, labels):
        flat = np.reshape(images.astype(np.float32) / 255, (len(images), -1))
        return jnp.sum(flat, -1) + jax.nn.one_hot(labels, 3)[:, 0]

    images, labels, seen = np.zeros((2, 2, 2), np.uint8), np.arange(2), []
    for shade in 10, 200:
        images[:] = shade
        seen.append(score(images, labels))
    return seen


@same_as_python()
def test_numpy_arithmetic_keeps_its_64_bits(jit):
    @jit
    def gaps(times, ids):
        return jnp.asarray(times[1:] - times[:-1]), jnp.asarray(ids * 1000003**2 % 97)

    return [gaps(1.7e9 + np.arange(3.0) * n, np.arange(3) + n) for n in (1, 2)]


@same_as_python()
def test_batches_of_a_memory_map_share_a_program(jit):
    with tempfile.TemporaryFile() as file:
        rows = np.memmap(file, np.float32, "w+", shape=(3, 2))
        rows[:] = np.arange(6).reshape(3, 2)
        total = jit(lambda row: jnp.sum(row))
        return [total(row) for row in rows]


def test_an_integer_that_jax_would_truncate_is_refused():
    with refused("integer-overflow"):
        autojit(lambda ids: jnp.ones(1, int) + ids)(np.array([2**40]))


# Functions as objects


@same_as_python(compiles=2)
def test_replaced_defaults_are_used(jit):
    def scale(x, gain=1.0, *, shift=0.0):
        return x * gain + shift

    compiled, seen = jit(scale), []
    for n in range(5):
        scale.__defaults__, scale.__kwdefaults__ = (n + 0.5,), {"shift": n + 1.0}
        seen += [compiled(jnp.ones(2)), compiled(jnp.ones(2))]
    return seen


@same_as_python(compiles=2)
def test_attributes_of_a_decorated_function_are_state(jit):
    @jit
    def count(x):
        count.calls += 1
        return x * count.calls

    count.calls = 0
    return [count(jnp.ones(2)) for _ in range(4)], count.calls


@same_as_python(compiles=2)
def test_the_name_of_a_function_is_read_again(jit):
    label, fn = jit(lambda fn: fn.__name__), lambda: None
    return [label(fn) for fn.__name__ in ("first", "second")]


@same_as_python(compiles=2)
def test_a_variable_that_is_first_set_after_a_call_is_seen(jit):
    @jit
    def scale(x):
        try:
            return x * gain
        except NameError:
            return x

    before, gain = scale(jnp.ones(2)), 5
    return before, scale(jnp.ones(2))


# Needless compilations


@same_as_python(compiles=2)
def test_the_numbers_of_a_list_become_inputs_together(jit):
    total = jit(lambda rows: jnp.array(rows).sum())
    return [total([[int(j < k)] * 2 for j in range(6)]) for k in range(6)]


@same_as_python(compiles=3)
def test_a_schedule_is_looked_up_by_a_changing_step(jit):
    milestones, extra = [2, 5], {1: 0.5, 3: 0.25, 4: 2.0}
    decay = jit(lambda x, t: x * 0.1 ** bisect.bisect_right(milestones, t) + extra.get(t, 0.0))
    return [decay(jnp.ones(2), step) for step in range(9)]


@same_as_python(compiles=2)
def test_an_array_that_sets_a_shape_does_not_make_changing_ones_static(jit):
    state = types.SimpleNamespace(sizes=jnp.array([2, 1]), key=jax.random.PRNGKey(0))

    @jit
    def draw(state, x):
        state.key, key = jax.random.split(state.key)
        return x.reshape(state.sizes.tolist()) + jax.random.normal(key)

    return [draw(state, jnp.ones(2)) for _ in range(6)]


@pytest.mark.parametrize("trips", [1, 9])
@pytest.mark.parametrize(
    "cast",
    [
        jnp.uint8,
        lambda n: jnp.uint8(n * 1.0),
        lambda n: jnp.array([n, 1], jnp.uint8),
        lambda n: jax.random.key_data(jax.random.fold_in(jax.random.key(0), data=n)),
    ],
)
def test_a_changing_int_that_does_not_fit_its_cast_raises_as_in_python(cast, trips):
    def total(n):
        return sum(cast(n - i) // 16 for i in range(trips))

    compiled = check(total, (20,), (30,), (40,))
    assert compiled.cache_info().misses == 2
    for fn in total, compiled:
        with pytest.raises(OverflowError):
            fn(trips - 2)


def test_a_changing_seed_past_the_signed_range_is_an_input_of_fold_in():
    def draw(seed):
        keys = [jax.random.fold_in(jax.random.key(0), seed + i) for i in range(9)]
        return jax.random.key_data(jnp.stack(keys))

    assert check(draw, *((2**31 + n,) for n in range(5))).cache_info().misses == 2
