"""State that is reached by an unusual route is still guarded and written back, or refused."""

import contextlib
import datetime
import io
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from behaviour import same_as_python
from oracle import Plain, refused

from autojit import autojit

DEFAULT = (1, 2)
misses = 0


class Box:
    def __init__(self, **fields):
        self.__dict__.update(fields)


class History(list):
    __slots__ = ()


def is_refused(kind):
    """Make a test of `program(jit)`, which plain Python runs and autojit must refuse."""

    def make_test(program):
        def test():
            program(Plain())
            with refused(kind):
                program(autojit)

        return test

    return make_test


@same_as_python(compiles=2)
def test_storing_a_numpy_attribute_as_a_jax_array(jit):
    @jit
    def prepare(box):
        box.w = jnp.asarray(box.w)
        return box.w * 2

    box = Box(w=np.arange(3.0))
    return prepare(box), isinstance(box.w, jax.Array), str(box.w.dtype)


@same_as_python(compiles=2)
def test_a_temporary_attribute_deletes_an_older_one(jit):
    @jit
    def use(box, x):
        box.tmp = x + 1
        y = box.tmp
        del box.tmp
        return y

    use(Box(), jnp.ones(2))
    use(box := Box(tmp=3), jnp.ones(2))
    return hasattr(box, "tmp")


@same_as_python(compiles=2)
def test_new_keys_keep_the_order_of_their_stores(jit):
    @jit
    def report(out, x):
        out["loss"] = x.sum()
        out["step"] = x.max()

    report({"step": 0}, jnp.ones(2))
    report(out := {}, jnp.ones(2))
    return list(out)


@same_as_python(compiles=2)
def test_a_tuple_is_itself(jit):
    @jit
    def f(x, shape):
        return x + 1 if shape is DEFAULT else x - 1

    return f(jnp.ones(2), DEFAULT)


@same_as_python(compiles=2)
def test_equal_constants_that_read_differently(jit):
    @jit
    def f(x, when):
        return x * when.hour

    utc = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    east = utc.astimezone(datetime.timezone(datetime.timedelta(hours=3)))
    return f(jnp.ones(2), utc), f(jnp.ones(2), east)


@same_as_python(compiles=2)
def test_equal_ranges_with_different_stops(jit):
    @jit
    def f(x, span):
        return x * span.stop

    return f(jnp.ones(2), range(0, 9, 2)), f(jnp.ones(2), range(0, 10, 2))


@same_as_python(compiles=2)
def test_a_local_class_method_changes_its_closure(jit):
    @jit
    def f(x):
        calls = 0

        class Probe:
            def hit(self):
                nonlocal calls
                calls += 1

        probe = Probe()
        for _ in range(10):
            probe.hit()
            x = x * 2
        return x, calls

    return f(jnp.float32(1))


@same_as_python(compiles=2)
def test_objects_that_are_only_dict_keys_under_a_branch(jit):
    @jit
    def f(x):
        weights = {Box(n=0): 1, Box(n=0): 2}
        if x > 0:
            for node, w in weights.items():
                node.n += w
        return x + sum([node.n for node in weights])

    return f(jnp.float32(-1))


@same_as_python(compiles=2)
def test_objects_in_a_frozenset_are_read(jit):
    box = Box(scale=2.0)
    group = frozenset([box])

    @jit
    def f(x):
        for member in group:
            x = x * member.scale
        return x

    first = f(jnp.ones(2))
    box.scale = 5.0
    return first, f(jnp.ones(2))


@same_as_python(compiles=2)
def test_objects_in_a_frozenset_are_written(jit):
    box = Box(n=0)
    group = frozenset([box])

    @jit
    def f(x):
        for member in group:
            member.n += 1
        return x + 1

    for _ in range(3):
        f(jnp.ones(2))
    return box.n


@same_as_python(compiles=2)
def test_an_object_inside_a_new_tuple_key(jit):
    @jit
    def f(cache, layer, x):
        cache[layer, "out"] = x * 2

    cache, layer = {}, Box()
    f(cache, layer, jnp.ones(2))
    return (layer, "out") in cache


@same_as_python(compiles=2)
def test_a_missing_attribute_of_a_thread_local(jit):
    local = threading.local()

    @jit
    def f(x):
        return x * getattr(local, "scale", 1.0)

    first = f(jnp.ones(2))
    local.scale = 3.0
    return first, f(jnp.ones(2))


@same_as_python(compiles=2)
def test_tied_weights_are_told_by_id(jit):
    @jit
    def penalty(params):
        unique = {id(p): p for p in params}
        return sum([p.sum() for p in unique.values()])

    w = jnp.ones(2)
    return penalty([w, w])


@same_as_python(compiles=2)
def test_an_array_that_a_branch_left_alone_is_itself(jit):
    @jit
    def f(x):
        y = x
        if x.sum() > 10:
            y = x / 2
        return x + (y is x)

    return f(jnp.ones(2))


@same_as_python(compiles=2)
def test_an_exception_carries_the_callers_object(jit):
    @jit
    def f(box, x):
        raise KeyError(box, x + 1)

    jit(lambda x: x + 1)(jnp.ones(2))
    try:
        f(box := Box(a=1), jnp.ones(2))
    except KeyError as error:
        return error.args[0] is box, isinstance(error.args[1], jax.core.Tracer)


@same_as_python(compiles=2)
def test_a_deferred_raise_keeps_its_cause(jit):
    @jit
    def f(x):
        if x < 0:
            raise ValueError("bad") from KeyError("why")
        return x

    try:
        f(jnp.float32(-1))
    except ValueError as error:
        return repr(error.__cause__)


@same_as_python(compiles=2)
def test_a_list_subclass_filled_by_a_rolled_loop(jit):
    @jit
    def f(x):
        seen = History()
        for _ in range(10):
            x = x * 2
            seen.append(x)
        return x + len(seen)

    return f(jnp.float32(1))


@same_as_python(compiles=2)
def test_a_list_subclass_read_as_it_grows(jit):
    @jit
    def f(seen, x):
        for _ in range(10):
            seen.append(seen[-1] + x)
        return x

    f(seen := History([jnp.float32(1)]), jnp.float32(1))
    return list(seen)


@same_as_python(compiles=3)  # The lag decides what the loop carries.
def test_a_growing_list_read_by_a_changing_lag(jit):
    @jit
    def extend(series, lag):
        for _ in range(10):
            series.append(series[-lag] * 2)

    results = []
    for lag in (1, 2, 3):
        extend(series := [jnp.float32(v) for v in (1, 2, 3)], lag)
        results.append(series)
    return results


@same_as_python(compiles=2)
def test_print_obeys_the_enclosing_printoptions(jit):
    @jit
    def f(x):
        with np.printoptions(precision=2):
            print(x)
        return x + 1

    with contextlib.redirect_stdout(io.StringIO()) as out:
        f(jnp.ones(2) / 3)
    return out.getvalue()


@same_as_python(compiles=2)
def test_replayed_numpy_obeys_the_enclosing_errstate(jit):
    @jit
    def f(a, x):
        try:
            with np.errstate(divide="raise"):
                scale = 1 / a
        except FloatingPointError:
            scale = np.zeros(2)
        return x * scale

    return f(np.ones(2), jnp.ones(2)), f(np.zeros(2), jnp.ones(2))


@same_as_python(compiles=2)
def test_a_proxy_to_a_callable_object(jit):
    class Model:
        scale = 2.0

        def __call__(self, x):
            return x

    model = Model()
    parent = weakref.proxy(model)

    @jit
    def f(x):
        return x * parent.scale

    first = f(jnp.ones(2))
    model.scale = 5.0
    return first, f(jnp.ones(2))


@same_as_python(compiles=2)
def test_a_generator_prints_nothing_past_a_traced_break(jit):
    def items():
        for i in range(4):
            print(i)
            yield i

    @jit
    def f(x):
        for i in items():
            if x < i:
                break
            x = x - 0.1
        return x

    with contextlib.redirect_stdout(io.StringIO()) as out:
        f(jnp.float32(0.5))
    return out.getvalue()


@same_as_python(compiles=2)
def test_a_generator_raises_nothing_past_a_traced_break(jit):
    def attempts():
        yield from range(4)
        raise RuntimeError("did not converge")

    @jit
    def f(x):
        for _ in attempts():
            x = x / 2
            if x < 1:
                break
        return x

    try:
        return f(jnp.float32(3))
    except RuntimeError as error:
        if type(error) is not RuntimeError:
            raise
        return "raised"


@same_as_python(compiles=2)
def test_a_dunder_attribute_of_a_class_is_guarded(jit):
    class Config:
        __scale__ = 2.0

    @jit
    def f(x):
        return x * Config.__scale__

    first = f(jnp.ones(2))
    Config.__scale__ = 3.0
    return first, f(jnp.ones(2))


@same_as_python()
def test_in_place_on_asarray_of_the_callers_array(jit):
    @jit
    def f(counts, x):
        counts = np.asarray(counts)
        counts += 1
        return x * counts

    counts = np.arange(3)
    return f(counts, jnp.ones(3)), counts


@same_as_python()
def test_in_place_under_an_earlier_view(jit):
    @jit
    def f(a, x):
        b = a * 2
        head = b[:2]
        b += 1
        return x * head

    return f(np.arange(3), jnp.ones(2))


@is_refused("conditional-host-state")
def test_a_generator_with_state_after_a_traced_break_is_refused(jit):
    @jit
    def f(x):
        seen = []

        def items():
            for i in range(4):
                seen.append(i)
                yield i

        for i in items():
            if x < i:
                break
        return len(seen)

    return f(jnp.float32(0.5))


@is_refused("conditional-host-state")
def test_a_local_class_attribute_under_a_branch_is_refused(jit):
    @jit
    def f(x):
        class Stats:
            hits = 0

        if x > 0:
            Stats.hits += 1
        return x + Stats.hits

    return f(jnp.float32(-1))


@same_as_python()
def test_a_bound_next_of_the_callers_counter_is_called_at_each_call(jit):
    fresh = itertools.count().__next__

    @jit
    def f(x):
        return x + fresh()

    return [f(jnp.ones(2)) for _ in range(3)]


@same_as_python()
def test_a_store_through_flat_under_a_branch(jit):
    @jit
    def f(x):
        mask = np.zeros((2, 2), np.float32)
        if x > 0:
            mask.flat[0] = 1
        return x * mask

    return f(jnp.float32(-1))


@is_refused("cannot-leave")
def test_objects_that_share_one_dict_is_refused(jit):
    class Borg:
        shared = {}

        def __init__(self):
            self.__dict__ = self.shared

    @jit
    def f(a, b, x):
        a.n = 5
        return x * b.n

    a, b = Borg(), Borg()
    a.n = 1
    return f(a, b, jnp.ones(2))


@is_refused("cannot-leave")
def test_an_object_and_its_vars_is_refused(jit):
    @jit
    def f(box, fields, x):
        box.n = 5
        return x * fields["n"]

    box = Box(n=1)
    return f(box, vars(box), jnp.ones(2))


@is_refused("sides-differ")
def test_a_list_subclass_appended_to_under_a_branch_is_refused(jit):
    @jit
    def f(x):
        seen = History()
        if x > 0:
            seen.append(x)
        return x + len(seen)

    return f(jnp.float32(-1))


@is_refused("hidden-state")
def test_print_under_a_redirect_inside_the_call_is_refused(jit):
    def noisy(x):
        print("noise")
        return x + 1

    @jit
    def f(x):
        with contextlib.redirect_stdout(io.StringIO()):
            return noisy(x)

    with contextlib.redirect_stdout(io.StringIO()) as out:
        f(jnp.ones(2))
    return out.getvalue()


@same_as_python(compiles=2)
def test_a_jax_reference_is_written_through(jit):
    @jit
    def spread(slots, x):
        for i in range(7):
            if x > 0:
                slots[i] += x * i

    slots = jax.new_ref(jnp.zeros(7))
    for x in 1, -1, 2:
        spread(slots, jnp.float32(x))
    return slots[...]


@same_as_python()
def test_a_reverse_rule_prints_at_every_call(jit):
    @jax.custom_vjp
    def shown(x):
        return x

    shown.defvjp(lambda x: (x, None), lambda _, slope: (print("slope", slope) or slope,))
    slope = jit(jax.grad(lambda x: shown(x) ** 2))
    return slope(jnp.float32(1)), slope(jnp.float32(2))


@same_as_python()
def test_a_global_is_set_on_one_of_two_sides(jit):
    global misses
    misses = 0

    @jit
    def shoot(x):
        global misses
        if x > 0:
            x = 2 * x
        else:
            misses += 1
        return x

    return [(shoot(jnp.float32(x)), misses) for x in (1, -1, -2)]


@is_refused("hidden-state")
def test_work_handed_to_another_thread_is_refused(jit):
    @jit
    def doubled(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: 2 * x).result()

    return doubled(jnp.ones(2))


@is_refused("cannot-leave")
def test_an_object_and_its_own_attributes_as_two_arguments_are_refused(jit):
    @jit
    def bump(box, table):
        table["w"] = table["w"] + 1
        return box.w

    box = Box(w=jnp.ones(2))
    bump(box, dict(vars(box)))
    return bump(box, vars(box))


@is_refused("cannot-leave")
def test_changing_the_class_of_an_object_is_refused(jit):
    class Done(Box):
        pass

    @jit
    def finish(box):
        box.__class__ = Done

    finish(Box())


@same_as_python(compiles=4)
def test_a_property_and_an_operator_that_a_class_gains_are_seen(jit):
    class Gain(Box):
        offset = 0

    @jit
    def scale(gain, x):
        return (x + gain.offset) * gain.level * (sorted([gain]) == [Box(level=0)] or 2)

    gain, x = Gain(level=3, offset=1), jnp.ones(2)
    seen = [scale(gain, x)]
    Gain.note = "no matter"
    seen.append(scale(gain, x))
    Gain.level = property(lambda self: 5)
    seen.append(scale(gain, x))
    Gain.offset = property(lambda self: 7)
    seen.append(scale(gain, x))
    Gain.__eq__ = lambda self, other: True
    return [*seen, scale(gain, x)]


@same_as_python(compiles=2)
def test_a_library_function_that_is_patched_between_calls_is_seen(jit):
    wave, x = jit(lambda x: jnp.sin(x)), jnp.ones(2)
    seen = [wave(x)]
    with mock.patch.object(jnp, "sin", jnp.cos):
        seen.append(wave(x))
    return [*seen, wave(x)]


@is_refused("hidden-state")
def test_patching_a_library_inside_the_call_is_refused(jit):
    @jit
    def wave(x):
        with mock.patch.object(jnp, "sin", jnp.cos):
            return jnp.sin(x)

    return wave(jnp.ones(2))
