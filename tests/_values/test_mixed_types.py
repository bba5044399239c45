"""A value that an array picks has the type, and is the object, that Python gives."""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, outcome, same_as_python
from oracle import assert_same, check, refused

import autojit as aj
from autojit import autojit

XS = jnp.sin(jnp.arange(12.0))
INPUTS = [(XS,), (-jnp.abs(XS) - 1,), (jnp.abs(XS) + 1,)]


def _total(xs, start=0.0):
    total = start
    for x in xs:
        if x > 0:
            total += x
    return total


def _hinge(xs):
    total = 0
    for x in xs:
        total += max(0.0, x)
    return total


def _least(xs):
    best = math.inf
    for x in xs:
        if x > 0:
            best = min(best, x)
    return best


def _int_or_float(xs):
    step = 1
    for x in xs:
        if x > 0.5:
            step = step / 3
    return step, step * 2, xs * step


def _flag_or_count(xs):
    value = True if xs[1] > 0 else 2
    return value, value + value, type(value).__name__


def _exact_until_it_meets_an_array(xs):
    value = xs[0] if xs[1] > 0 else 1e8
    return value + 1 - 1e8, 1 / (value - 1e8 + 1e-60) if xs[1] < 0 else None


def _asks_its_type(xs):
    total = _total(xs)
    return isinstance(total, float), float(total), f"{total:.3f}"


def _narrow_arrays(xs):
    count = (xs > 0).sum().astype(jnp.int8) if xs[1] > 0 else 100
    return count + 100 if xs[1] < 0 else count


def _listed(xs):
    parts = [x if x > 0 else 0.0 for x in xs]
    return parts, jnp.array(parts), sum(parts), sorted(parts)[-1]


def _given_to_jax(xs):
    total = _total(xs)
    return jnp.sin(total), jnp.array([total, 1]), xs.at[0].set(total), jnp.maximum(total, xs)


def _window(xs):
    at = jnp.argmax(xs[:8]) if xs[1] > 0 else 2
    return xs[at : at + 3], xs.reshape(6, 2)[at // 2, 1]


@pytest.mark.parametrize(
    "fn",
    [
        *(_total, _hinge, _least, _int_or_float, _flag_or_count, _exact_until_it_meets_an_array),
        *(_asks_its_type, _narrow_arrays, _listed, _given_to_jax, _window),
    ],
)
def test_a_number_on_one_path_and_an_array_on_another(fn):
    check(fn, *INPUTS)


@pytest.mark.parametrize("fn", [_total, _hinge, lambda xs: _total(xs, 0)])
def test_an_accumulator_that_starts_as_a_number_is_vectorized(fn):
    loops = [d.outcome for d in aj.explain(fn, XS).decisions if d.construct == "loop"]
    assert loops == ["vectorize"]


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_an_outer_trace_gets_an_array(transform):
    def written_by_hand(xs):
        return jnp.where(xs > 0, xs, 0).sum()

    for (xs,) in INPUTS:
        assert_same(transform(autojit(_total))(xs), transform(written_by_hand)(xs))


@same_as_python()
def test_a_number_has_no_methods_of_arrays(jit):
    item = jit(lambda xs: _total(xs).item())
    return [outcome(item, xs) for (xs,) in INPUTS]


def test_a_dtype_that_depends_on_the_data_is_refused_when_it_does():
    def relu(xs):
        return jnp.array([[x if x > 0 else 0] for x in xs])

    compiled = check(relu, (XS,))
    with refused("sides-differ"):
        compiled(-jnp.abs(XS))


def _after_a_number(xs):
    kept = [100]
    for x in xs.astype(jnp.int8):
        if x > 0:
            kept.append(x)
    return jnp.array(kept) * 2


@pytest.mark.parametrize(
    "fn",
    [
        lambda xs: jnp.array([x if x > 0 else 0 for x in xs]),
        lambda xs: jnp.stack([x if x > 0 else i for i, x in enumerate(jnp.tile(xs, 20))]),
        _after_a_number,
    ],
)
def test_a_list_that_turns_out_to_hold_only_ints_makes_an_array_of_ints(fn):
    check(fn, (XS,), (-jnp.abs(XS),), (XS,))


def test_numpy_is_refused_a_list_whose_arrays_all_turn_out_absent():
    with refused("sides-differ"):
        autojit(lambda xs: np.array([2] + [x for x in xs if x > 0]))(-jnp.abs(XS))


def test_strict_promotion_is_for_the_users_arithmetic_alone():
    def summary(x):
        return round(float(x[1]) / 3, 2), jax.nn.logsumexp(x[x > 0])

    with jax.numpy_dtype_promotion("strict"):
        check(summary, (jnp.arange(4, dtype=jnp.float16),))


def _by_index(population, xs):
    return population[jnp.argmax(xs[:3])]


def _by_test(population, xs):
    return population[0] if xs[1] > 0 else population[2]


def _or_a_new_one(population, xs):
    return population[1] if xs[1] > 0 else {"w": xs[0], "tags": [xs[1]]}


def _part_of_it(population, xs):
    return _by_index(population, xs)["tags"]


def _best_so_far(population, xs):
    best = population[0]
    for i, x in enumerate(xs):
        if x > 0.9:
            best = population[1] if i < 5 else population[2]
    return best


@pytest.mark.parametrize(
    "pick",
    [
        *(_by_index, _by_test, _or_a_new_one, _part_of_it, _best_so_far),
        lambda population, xs: max(population, key=lambda one: one["w"] * xs[1]),
        lambda population, xs: sorted(population, key=lambda one: one["w"] * xs[1])[0],
        lambda population, xs: [one for one in population if one["w"] + xs[1] > -1][-1],
    ],
)
def test_a_picked_container_is_the_callers_own(pick):
    population = [{"w": f32(i), "tags": [f32(-i)]} for i in range(3)]
    known = [*population, *(one["tags"] for one in population)]

    def places(result):
        results = [result, *result] if type(result) is list else [result]
        return [[each is one for one in known] for each in results]

    compiled = check(pick, *((population, xs) for (xs,) in INPUTS))
    for (xs,) in INPUTS:
        assert places(compiled(population, xs)) == places(pick(population, xs))


def test_a_list_of_numbers_that_numpy_picks_is_the_callers_own():
    tables, pick = ([1.0, 2.0], [3.0, 4.0]), autojit(lambda rows, at: [*rows][int(at[0] > 0)])
    assert [pick(tables, np.array([at])) is tables[at] for at in (0, 1)] == [True, True]


def test_a_picked_container_is_a_copy_under_an_outer_trace():
    population = [{"w": f32(i)} for i in range(3)]
    assert_same(jax.jit(autojit(_by_test))(population, XS), population[0])


@same_as_python(compiles=2)
def test_two_attributes_are_one_object_if_the_test_made_them_so(jit):
    @jit
    def step(state, x):
        state["now"] = {"w": x}
        if x > state["best"]["w"]:
            state["best"] = state["now"]

    state = {"now": {"w": f32(0)}, "best": {"w": f32(1)}}
    return [(step(state, f32(x)), state["best"] is state["now"]) for x in (0, 2, 1, 3)]


@pytest.mark.parametrize("x", [jnp.asarray(1.5), jnp.full(2, 1.5), jnp.float32(1.5)])
def test_rows_of_a_list_keep_their_weak_type_and_stay_uncommitted(x):
    def scales(x):
        return [x * i for i in range(20)]

    got, want = autojit(scales)(x)[7], scales(x)[7]
    assert_same(got, want)
    assert (got.weak_type, got.committed) == (want.weak_type, want.committed)


def _clips_in_bfloat16(xs):
    scale = min(1.0, 2 / jnp.linalg.norm(xs))
    return (xs.astype(jnp.bfloat16) * scale).astype(jnp.bfloat16)


def _counts_up_to(xs):
    return sum(range(min(3, (xs > 0).sum())))


def _metrics(xs):
    def loss(w):
        return w * xs.sum(), {"first": xs[0].item() / 3}

    mapped = jax.tree.map(lambda x: x.item() / 3, {"a": xs[1]})
    return mapped, jax.tree.map(lambda x: x * 2, mapped), jax.grad(loss, has_aux=True)(1.0)


def _fills_a_bucket(xs):
    buckets = [[], [xs[0]]]
    (buckets[0] if xs[1] > 0 else buckets[1]).append(xs[2])
    return buckets


def _swaps(xs):
    pair = [{"v": xs[0]}, {"v": xs[1]}]
    (a, b), left = pair, (xs > 0).sum()
    while left > 0:
        a, b, left = b, a, left - 1
    pair[0]["v"] += 10
    return a["v"]


@pytest.mark.parametrize(
    "fn",
    [
        *(_clips_in_bfloat16, _counts_up_to, _metrics, _fills_a_bucket, _swaps),
        lambda xs: list(itertools.accumulate([max(0.0, x) for x in xs[:3]])),
        lambda xs: (xs.real if xs[1] > 0 else -xs, _total(xs).real),
        lambda xs: math.hypot(*[max(0, x) for x in xs]),
        lambda xs: jnp.array([max(0, x) for x in xs], dtype=jnp.float32),
    ],
)
def test_a_picked_value_goes_through_ordinary_code(fn):
    check(fn, *INPUTS)


def test_equinox_is_given_an_array_or_the_call_is_refused():
    def slope(x):
        return eqx.filter_grad(lambda p: p["t"] ** 2)({"t": max(x, 0.01)})

    compiled = check(slope, (f32(2),))
    with refused("sides-differ"):
        compiled(f32(-1))


@pytest.mark.parametrize("x", [0, -1, 4])
def test_an_item_that_is_not_picked_adds_nothing_to_a_derivative(x):
    def pick(x):
        return x + [0.1, jnp.sqrt(x)][int(x > 0)] + sorted([jnp.sqrt(x * x * 0), x + 9])[-1]

    for slope in jax.grad(autojit(pick)), autojit(jax.grad(pick)):
        assert_same(slope(f32(x)), jax.grad(pick)(f32(x)))


def test_a_weak_int_array_is_not_taken_for_a_float_one():
    def chosen(x):
        ramp = [jnp.full(2, min(1, i / 40)).at[0].add(2).dtype.kind == "i" for i in range(70)]
        picked = jnp.asarray(1) if x > 0 else jnp.asarray(0.5)
        total = jnp.array(0)
        while total < x:
            total = total + 0.75
        return ramp[::23], picked, total, jnp.abs(max(0, float(x)))

    check(chosen, (jnp.float32(2),), (jnp.float32(-2),))


def test_under_vmap_a_weak_int_array_takes_the_float_type():
    def positive_total(xs):
        total = jnp.array(0)
        for x in xs:
            if x > 0:
                total = total + x
        return total

    rows = jnp.sin(jnp.arange(20.0)).reshape(2, 10)
    assert_same(jax.vmap(autojit(positive_total))(rows), jnp.stack([*map(positive_total, rows)]))


def running_totals(x):
    total, totals = 0.1, []
    for v in np.asarray(x):
        totals.append(total)
        total = total + v
    return np.array(totals)


def filtered_after_a_seed(x):
    kept = [0.1]
    for v in np.asarray(x):
        if v > 0:
            kept.append(v)
    return np.array(kept)


def clipped_bytes(x):
    return np.array([max(0, v) for v in np.asarray(x, np.int8)]) * 4


def mean_of_the_positive(x):
    return np.nanmean([v if v > 0 else np.nan for v in x])


def pairs_with_a_default(x):
    return np.array([(v, v if v > 0 else 0.1) for v in x if v < 33])


@pytest.mark.parametrize(
    "fn",
    [
        running_totals,
        filtered_after_a_seed,
        clipped_bytes,
        mean_of_the_positive,
        pairs_with_a_default,
    ],
)
def test_a_python_number_in_a_list_widens_numpys_array(fn):
    some, every = jnp.array([15.0, 32, -3, 35, 17, 1]), jnp.array([15.0, 32, 3, 35, 17, 1])
    check(fn, (some,), (every,), (some,), (some,))


def test_an_update_takes_a_key_that_an_array_chose():
    def bumped(x):
        return x.at[slice(0, 2) if x[0] > 0 else 2].add(1)

    check(bumped, (jnp.ones(3),), (jnp.zeros(3),))
