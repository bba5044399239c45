"""Choices that depend on array data, and Python's builtins on traced values."""

import collections
import enum
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, i32, noise, outcome, same_as_python
from oracle import check, refused, scenario

from autojit import autojit

# Conditions


@same_as_python()
def test_a_ladder_mixes_numbers_and_arrays(jit):
    @jit
    def clip(x):
        if x > 1:
            y = 1
        elif -1 <= x <= 1:
            y = x if x else 0.5
        else:
            y = -1.0
        return y * jnp.ones(2)

    return [clip(f32(x)) for x in (3, 0.2, 0, -4)]


@same_as_python()
def test_and_or_give_an_operand_and_skip_the_effect_on_the_right(jit):
    def loud(x):
        print("evaluated", x)
        return x

    combine = jit(lambda a, b: (a and loud(b), a or loud(b), not a, a < b < loud(a + 2)))
    return [combine(f32(a), f32(b)) for a, b in ((0, 1), (2, 0), (2, 9))]


@same_as_python()
def test_match_takes_literals_enums_guards_and_pairs(jit):
    class Move(enum.IntEnum):
        LEFT, RIGHT = 0, 1

    @jit
    def respond(action, x):
        match action:
            case Move.LEFT | 7:
                x -= 1
            case n if n > 3:
                x *= n
        match int(action), bool(x):
            case 0, False:
                return x + 100
            case _:
                return x

    return [respond(i32(action), f32(1)) for action in (0, 1, 5, 7)]


@same_as_python()
def test_membership_and_tuple_equality(jit):
    test = jit(lambda n: (n in (1, 3), n not in [7, 8], n in range(0, 9, 2), (n, 1) == (2, 1)))
    return [test(i32(n)) for n in (1, 2, 7)]


@same_as_python(size=150)
def test_flags_enums_and_strings_switch_in_a_loop(jit):
    class Switch(enum.Enum):
        OFF, ON = "off", "on"

    @jit
    def follow(levels):
        switch, armed, mode, total = Switch.OFF, False, "flat", 0.0
        for level in levels:
            if switch is Switch.OFF and level > 0.5:
                switch, armed, mode = Switch.ON, True, "long"
            elif armed is True and level < -0.5:
                switch, armed, mode = Switch.OFF, False, "short"
            total += {"flat": 0, "long": 1, "short": -1}[mode] * level
        return switch.value, armed, mode, total

    return [follow(noise(40, seed=seed)) for seed in range(3)]


@same_as_python()
def test_a_branch_chooses_a_function_an_object_or_none(jit):
    class Gain:
        def __init__(self, by):
            self.by = by

    low, high = Gain(f32(1)), Gain(f32(5))

    def root(x):
        return None if x < 0 else jnp.sqrt(x)

    @jit
    def choose(x):
        gain, wave, found = high if x > 0 else low, jnp.sin if x > 1 else jnp.cos, root(x)
        return gain, gain.by * wave(x), found, x if found is None else found + 1

    return [(gain is high, *rest) for gain, *rest in map(choose, jnp.array([4.0, 0.25, -1.0]))]


# Effects


@same_as_python(compiles=3)
def test_only_the_side_taken_writes_draws_and_appends(jit):
    class Episodes:
        def __init__(self):
            self.total, self.returns, self.count, self.key = f32(0), [], 0, jax.random.key(0)

        @jit.method
        def step(self, reward, done):
            self.total += reward
            if done:
                self.returns.append(self.total)
                self.key, key = jax.random.split(self.key)
                self.total, self.count = jax.random.normal(key), self.count + 1

    episodes = Episodes()
    for t in range(8):
        episodes.step(f32(t), jnp.asarray(t % 3 == 2))
    return vars(episodes)


@same_as_python(compiles=3)
def test_a_grid_world_keeps_its_python_state(jit):
    moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]

    class Grid:
        def reset(self):
            self.row, self.column, self.time = 0, 0, 0

        @jit.method
        def step(self, action):
            down, right = moves[action]
            self.row = max(0, min(2, self.row + down))
            self.column = max(0, min(2, self.column + right))
            self.time += 1
            done = (self.row, self.column) == (2, 2) or self.time >= 6
            seen = jnp.array([self.row, self.column])
            if done:
                self.reset()
            return seen, 1.0 if done else -0.1, done

    grid = Grid()
    grid.reset()
    return [grid.step(i32(action)) for action in (0, 1, 3, 0, 1, 1, 2, 2, 3, 3, 3, 3, 0)]


@same_as_python(compiles=2)
def test_an_attribute_is_first_set_by_the_side_taken(jit):
    class Peak:
        @jit.method
        def see(self, x):
            if x > 0:
                self.top = x

    peak = Peak()
    return [(peak.see(f32(x)), dict(vars(peak))) for x in (-1, 2, -3, 4)]


@same_as_python()
def test_a_deque_is_appended_to_by_the_side_taken(jit):
    @jit
    def finish(recent, total):
        if total > 0:
            recent.append(total)

    recent = collections.deque(maxlen=2)
    return [(finish(recent, f32(total)), list(recent)) for total in (-1, 2, 3, -4, 5)]


# Builtins


@same_as_python()
def test_min_and_max_keep_pythons_rules_for_ties_and_nan(jit):
    @jit
    def extremes(a, b):
        return min(a, b), max(b, a), max([(a, 0), (b, 1)], key=lambda pair: pair[0])

    return [extremes(f32(a), f32(b)) for a, b in ((1, 2), (2, 2), (math.nan, 1), (1, math.nan))]


@same_as_python()
def test_traced_ints_and_bools_follow_pythons_arithmetic(jit):
    @jit
    def arithmetic(a, b):
        a, b, big = int(a), b.item(), bool(a > 0)
        return divmod(a, b), a / b, abs(a) ** 2, -a >> 1, round(a / b), big + big, -big

    return [outcome(arithmetic, f32(a), i32(b)) for a, b in ((7.9, 2), (-5.5, 2), (5, -2), (1, 0))]


@same_as_python()
def test_math_functions_give_pythons_values_and_errors(jit):
    @jit
    def measure(x):
        rounded = math.floor(x), math.ceil(x), math.isclose(x, 2.5), math.isfinite(x)
        return rounded, math.hypot(x, 1, 2), math.erf(x), math.log(abs(x), 2)

    return [outcome(measure, f32(x)) for x in (2.5, -3.5, 0, math.nan)]


@same_as_python(size=250)
def test_reductions_over_generators_and_filtered_lists(jit):
    @jit
    def summarise(xs):
        positive = [x for x in xs if x > 0]
        mean = sum(positive) / len(positive) if positive else 0.0
        return mean, max(positive, default=-1.0), any(x > 1 for x in xs), all(x < 0 for x in xs)

    return summarise(noise(40)), summarise(-abs(noise(40)))


@same_as_python()
def test_a_traced_index_reads_and_writes_a_list(jit):
    @jit
    def look_up(i, x):
        counts = [0, 0, 0]
        counts[i] += 1
        return counts, (x, 2 * x, 3 * x)[i], [jnp.sin, jnp.cos, abs][i](x)

    return [outcome(look_up, i32(i), f32(2)) for i in (0, 2, -2, 3)]


@same_as_python()
def test_a_traced_int_looks_up_a_dict_an_enum_and_a_window(jit):
    Move = enum.Enum("Move", {"STAY": 0, "GO": 1})

    @jit
    def look_up(action, xs):
        reward = {0: -1.0, 1: 2.0}[int(action)]
        return reward, Move(int(action)) is Move.GO, xs[action : action + 2]

    return [outcome(look_up, i32(action), noise(4)) for action in (0, 1, 2)]


@same_as_python()
def test_sorted_is_stable_and_next_finds_the_first(jit):
    @jit
    def rank(xs):
        order = sorted(enumerate(xs), key=lambda pair: abs(pair[1]), reverse=True)
        return order, next((i for i, x in enumerate(xs) if x < 0), None)

    return rank(jnp.array([1.0, -1, 3, 0, -3])), rank(jnp.ones(5))


@same_as_python()
def test_sorting_by_a_traced_key_gives_the_callers_own_objects(jit):
    class Member:
        def __init__(self, fitness):
            self.fitness = fitness

    rank = jit(lambda members: sorted(members, key=lambda member: member.fitness))
    members = [Member(fitness) for fitness in noise(3)]
    return [[ranked is member for member in members] for ranked in rank(members)]


def test_a_condition_with_many_elements_raises_as_in_python():
    def sign(x):
        return 1 if x > 0 else -1

    check(sign, (noise(1, 1),))
    with pytest.raises(ValueError, match="ambiguous"):
        autojit(sign)(noise(2))


# Refusals


def test_sides_of_different_ranks_are_refused_by_name():
    def choose(x):
        window = jnp.zeros((1, 2))
        if x.sum() > 0:
            window = x
        return window * 2

    with refused("sides-differ") as refusal:
        autojit(choose)(noise(2))
    assert "`window`" in str(refusal.value)
    assert "if x.sum() > 0:" in str(refusal.value)


def test_recursion_on_a_traced_condition_is_refused():
    def halve(x):
        return x if x < 1 else halve(x / 2)

    with refused("") as refusal:
        autojit(halve)(f32(9))
    assert "recurs" in str(refusal.value).lower()


def test_item_assignment_is_refused_with_the_form_to_write():
    def clear(x):
        x[0] = 0

    with refused("item-assignment") as refusal:
        autojit(clear)(noise(2))
    assert ".at[" in str(refusal.value)


@pytest.mark.parametrize("steps", [1, 3, 12])
def test_a_branch_may_put_the_keys_of_a_dict_in_another_order(steps):
    def update(params, losses):
        for loss in losses:
            slopes = jax.grad(lambda p: (p["out"]["w"] * p["gain"]).sum())(params)
            if jnp.isfinite(loss):
                params = jax.tree.map(lambda p, g: p - g / 8, params, slopes)
        return params

    params = {"out": {"w": jnp.ones(2), "b": jnp.zeros(2)}, "gain": jnp.ones(())}
    skipped = jnp.full(steps, jnp.nan)
    check(update, (params, skipped), (params, skipped.at[-1].set(0)), (params, jnp.ones(steps)))


def test_a_traced_while_may_put_the_keys_of_a_dict_in_another_order():
    def shrink(params):
        while params["w"] > 1:
            params = jax.tree.map(lambda p: p / 2, params)
        return params

    check(shrink, *(({"w": f32(w), "b": f32(3)},) for w in (0, 9)))


def test_methods_of_a_dict_work_whichever_order_its_keys_are_in():
    def report(params, loss):
        if jnp.isfinite(loss):
            params = jax.tree.map(jnp.negative, params)
        return jnp.stack([*params.values()]), params.get("w"), params.copy()

    check(report, *(({"w": f32(1), "b": f32(3)}, f32(loss)) for loss in (0, jnp.nan)))


def test_a_refusal_says_when_the_order_of_keys_may_be_the_cause():
    def spread(params, loss):
        if jnp.isfinite(loss):
            params = jax.tree.map(jnp.negative, params)
        return {**params}

    with refused("sides-differ") as caught:
        autojit(spread)({"w": f32(1), "b": f32(3)}, f32(0))
    assert "Sort them first" in str(caught.value)


@pytest.mark.parametrize("count", [1, 3, 12])
def test_a_bounded_deque_takes_an_item_under_a_traced_test(count):
    def note(recent, x):
        for value in x:
            if value > 2:
                recent.append(float(value))
        return sum(recent), len(recent)

    def run(jit):
        recent, rows = collections.deque([1.0], 4), jnp.arange(4.0 * count).reshape(4, -1) % 7
        return [jit(note)(recent, row) for row in rows], [*recent], recent.maxlen

    scenario(run)


def test_a_change_to_a_polynomial_on_one_side_is_refused():
    def evaluate(x):
        line = np.poly1d([1.0, 2.0])
        if x > 5:
            line[0] = 5.0
        return line(1.0)

    with refused("conditional-host-state"):
        autojit(evaluate)(jnp.ones(()))


def test_a_pair_is_unpacked_although_the_order_of_its_keys_was_chosen():
    def pick(x):
        pair = ({"w": x, "b": 1}, 2) if x > 0 else ({"b": 3, "w": x}, 4)
        params, count = pair
        return params, count

    check(pick, (jnp.ones(()),), (-jnp.ones(()),))


def test_an_image_is_scaled_to_floats_only_if_it_needs_that():
    def scaled(image):
        if image.max() > 1:
            image = image / 255
        return image * 2, jnp.stack([image, image]), image.dtype.name

    check(scaled, *[(jnp.array(pixels, jnp.uint8),) for pixels in ([1, 0], [200, 3])])


def test_a_traced_test_chooses_between_texts_that_change():
    def status(x, step, name):
        text = f"step {step}" if x > 0 else name
        print(text or "none")
        return text + "!", len(text)

    check(status, *((jnp.float32(k % 3 - 1), k, "n" * k) for k in range(6)))
