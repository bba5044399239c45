"""Printing, logging, globals, closures, and host state that no program can hold."""

import dataclasses
import functools
import io
import logging
import pathlib
import pprint
import tempfile
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from behaviour import f32, noise, same_as_python
from oracle import refused, scenario

from autojit import autojit

GAIN, CALLS = 1.0, 0

# Output


@same_as_python()
def test_every_way_to_format_shows_real_values(jit):
    @dataclasses.dataclass
    class Row:
        x: jax.Array

    @jit
    def show(x):
        print(x, {"x": x}, Row(x), f"{x=} {x[0]:.2f} {x.shape}", sep=" | ")
        print("%.3f" % x[0], "{:>7.2f}".format(x[1]), ("loss " + str(float(x[0]))).upper())
        print(", ".join(f"{name}={value:.1f}" for name, value in zip("ab", x)), end=";")

    show(noise(2))
    show(noise(2, seed=1))


@same_as_python(compiles=3)
def test_a_print_every_few_steps_shows_the_object_as_it_was_then(jit):
    class Run:
        step, w = 0, f32(1)

        def __repr__(self):
            return f"Run({self.step}, {self.w:.2f})"

        @jit.method
        def advance(self):
            if self.step % 2:
                print(self)
            self.step, self.w = self.step + 1, self.w * 0.9

    run = Run()
    run.step, run.w = 0, f32(2)
    for _ in range(6):
        run.advance()


@same_as_python()
def test_prints_in_a_loop_and_a_branch_come_in_order(jit):
    @jit
    def report(levels):
        rate = 0.1
        for i, level in enumerate(levels):
            rate *= 0.9
            print(i, rate)
            if level > 0:
                print(f"high: {level:.2f}")
        print("done")

    report(noise(6))
    report(-noise(6))


@same_as_python()
def test_print_goes_to_the_file_that_it_is_given(jit):
    file = io.StringIO()
    show = jit(lambda x: print("x", x, file=file))
    return show(f32(1)), show(f32(2)), file.getvalue()


@same_as_python()
def test_logging_records_real_values_at_every_call(jit):
    log, text = logging.Logger("train"), io.StringIO()
    log.addHandler(logging.StreamHandler(text))

    @jit
    def step(loss):
        log.info("loss %.2f", loss)
        if loss > 1:
            log.warning(f"diverging: {loss}")

    return [step(f32(loss)) for loss in (0, 2, 0.5)], text.getvalue()


@same_as_python()
def test_a_warning_is_given_only_when_its_side_is_taken(jit):
    @jit
    def solve(residual):
        if residual > 1:
            warnings.warn("no convergence", RuntimeWarning, stacklevel=1)

    def warned(residual):
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            solve(f32(residual))
        return [(each.category, str(each.message)) for each in given]

    return [warned(residual) for residual in (0, 2, 0, 3)]


@same_as_python()
def test_pprint_shows_real_values_at_every_call(jit):
    show = jit(lambda x: pprint.pprint({"loss": x}))
    return show(f32(1)), show(f32(2))


# Globals and closures


@same_as_python(compiles=2)
def test_globals_are_read_and_written_at_every_call(jit):
    global GAIN, CALLS

    def amplify(x):
        global CALLS
        CALLS += 1
        return x * GAIN

    run, seen, CALLS = jit(lambda x: amplify(x)), [], 0
    for GAIN in 1.0, 2.0, 3.0:
        seen.append(run(f32(2)))
    return seen, CALLS


@same_as_python(compiles=2)
def test_a_settings_module_is_read_and_written_at_every_call(jit):
    settings = types.ModuleType("settings")
    settings.steps = 0

    @jit
    def step(x):
        settings.steps += 1
        return x * settings.rate

    return [step(f32(1)) for settings.rate in (0.1, 0.2, 0.3)], settings.steps


@same_as_python()
def test_a_captured_key_list_and_default_advance(jit):
    key, draws = jax.random.key(0), []

    @jit
    def draw(keys=[]):
        nonlocal key
        key, used = jax.random.split(key)
        keys.append(used)
        draws.append(jax.random.normal(used))
        return keys

    draw()
    return draw(), draws, key


@same_as_python(compiles=2)
def test_a_captured_numpy_table_changed_in_place_is_seen(jit):
    weights, picks = np.ones(3, np.float32), np.array([0, 1])
    score = jit(lambda x: (x * weights)[picks] + np.linalg.norm(weights))
    before = score(noise(3))
    weights[1], picks[0] = 5, 2
    return before, score(noise(3))


@same_as_python(compiles=2)
def test_an_argument_is_also_reached_through_the_closure(jit):
    shared = {"w": f32(1)}

    @jit
    def bump(given):
        given["w"] += 1
        return shared["w"]

    return bump(shared), bump({"w": f32(7)}), bump(shared)


@same_as_python(compiles=2)
def test_code_behind_singledispatch_reads_and_writes_its_closure(jit):
    gain, seen = [f32(2)], []

    @functools.singledispatch
    def amplify(x):
        seen.append(x)
        return x * gain[0]

    run = jit(lambda x: amplify(x))
    return [run(f32(1)) for gain[0] in noise(2)], seen


# Host state


@same_as_python()
def test_a_file_is_written_only_when_its_side_is_taken(jit):
    @jit
    def save(path, loss):
        if loss < 1:
            path.write_text(f"{loss:.1f}")

    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "best")
        return [(save(path, f32(x)), path.exists() and path.read_text()) for x in (2, 0.5, 0.2)]


def test_a_shape_that_depends_on_the_data_is_refused():
    with refused("needs-a-value") as refusal:
        autojit(lambda x: jnp.eye(int(x.sum())))(noise(3))
    assert "jnp.eye" in str(refusal.value)


def test_jaxs_own_callbacks_run_in_their_turn():
    def show(x):
        slow = jnp.linalg.inv(x @ x + jnp.eye(len(x))).sum()
        jax.debug.print("slow {}", slow > 0)
        jax.experimental.io_callback(lambda _: print("slow"), None, slow)
        jax.experimental.io_callback(lambda _: print("quick"), None, x[0, 0])
        jax.debug.callback(lambda _: print("quick"), x[0, 0])

    scenario(lambda jit: (jit(show)(jnp.ones((200, 200))), jax.effects_barrier()))


def test_each_call_makes_its_own_bare_objects():
    def marks(x):
        mark = object()
        return [object() for _ in range(20)], mark, {mark: x}

    def run(jit):
        first, second = (jit(marks)(jnp.ones(())) for _ in range(2))
        return len({*first[0], *second[0]}), first[1] is second[1], first[1] in first[2]

    scenario(run)


def test_a_loop_of_traced_length_that_only_prints():
    def show(x):
        for value in x[x > 0]:
            jax.debug.print("{}", value)

    scenario(lambda jit: (jit(show)(jnp.arange(-5.0, 3)), jax.effects_barrier()))


def test_a_function_whose_io_callback_was_ordered_can_still_be_mapped():
    def noted(x):
        jax.experimental.io_callback(lambda _: None, None, x)
        return 2 * x

    scenario(lambda jit: (jit(noted)(jnp.ones(())), jax.vmap(jit(noted))(jnp.ones(3))))


def test_a_filter_of_warnings_is_set_at_each_call():
    def quietly(x):
        warnings.simplefilter("ignore")
        warnings.warn("unseen", stacklevel=1)
        return x

    def shown(fn):
        with warnings.catch_warnings(record=True, action="always") as seen:
            fn(noise(2))
            return len(seen), warnings.filters[0][0]

    scenario(lambda jit: [shown(jit(quietly)) for _ in range(3)])


def test_jax_sets_the_print_options_at_each_call():
    def briefly():
        jnp.set_printoptions(precision=3)

    def digits(fn, before):
        with np.printoptions(precision=before):
            fn()
            return np.get_printoptions()["precision"]

    scenario(lambda jit: [digits(jit(briefly), before) for before in (3, 8, 8)])


def test_an_effect_that_a_scan_would_repeat_is_refused():
    def scan(x, file):
        if x[0] > 0:
            jax.lax.scan(lambda total, row: (file.write("x"), (total + row, row))[1], 0.0, x)

    with refused("hidden-state"):
        autojit(scan)(jnp.ones(5), io.StringIO())


def test_a_cache_around_a_bound_method_is_asked_at_each_call():
    class Table:
        def __init__(self):
            self.value, self.misses = 1.0, 0
            self.get = functools.lru_cache(self._get)
            self.twice = functools.cache(functools.partial(Table._get, self))

        def _get(self):
            self.misses += 1
            return self.value

    def body(jit):
        scale, table, seen = jit(lambda x, table: x * table.get() + table.twice()), Table(), []
        for table.value in 1.0, 5.0, 7.0:
            table.get.cache_clear()
            table.twice.cache_clear()
            seen.append(scale(noise(2), table))
        return seen, table.misses

    scenario(body)


def test_lines_are_split_in_a_loop_whose_length_changes():
    def above(file, xs):
        total = 0.0
        for x in xs:
            if not (line := file.readline()):
                break
            a, b = map(float, line.split(","))
            if a * x > b:
                total += a
        return total

    def body(jit):
        file = io.StringIO("".join(f"{i},{i % 3}\n" for i in range(12)))
        return [jit(above)(file, noise(n)) for n in (5, 3, 7)]

    scenario(body)


def test_a_filter_of_warnings_holds_for_the_lines_after_it():
    def warns():
        try:
            np.log(np.zeros(2))
        except RuntimeWarning:
            return True
        return False

    def strictly(x):
        before = warns()
        warnings.simplefilter("error")
        return x, before, warns()

    def body(jit):
        with warnings.catch_warnings(action="ignore"):
            return [jit(strictly)(noise(2)) for _ in range(3)]

    scenario(body)
