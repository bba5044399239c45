"""Objects as `self` and as arguments: what is read, written back and shared."""

import collections
import concurrent.futures
import copy
import dataclasses
import functools
import gc
import io
import math
import pickle
import threading
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from behaviour import f32, i32, noise, same_as_python
from oracle import assert_same, refused

from autojit import autojit

# State


@same_as_python(compiles=2)
def test_counters_stay_exact_python_numbers(jit):
    class Run:
        def __init__(self):
            self.w, self.step, self.tokens, self.rate = f32(1), 0, 0, 0.5

        @jit.method
        def advance(self):
            self.step += 1
            self.tokens += 1_000_000_007
            self.rate *= 0.9
            self.w -= self.rate * self.w / self.step

    run = Run()
    for _ in range(5):
        run.advance()
    return vars(run), [type(value) for value in vars(run).values()]


@same_as_python(compiles=4)
def test_a_replay_buffer_wraps_around_and_samples(jit):
    class Buffer:
        def __init__(self):
            self.rows, self.next, self.size, self.key = jnp.zeros(4), 0, 0, jax.random.key(0)

        def __len__(self):
            return self.size

        @jit.method
        def add_and_sample(self, row):
            self.rows = self.rows.at[self.next].set(row)
            self.next, self.size = (self.next + 1) % 4, min(self.size + 1, 4)
            self.key, key = jax.random.split(self.key)
            return self.rows[jax.random.randint(key, (), 0, len(self))]

    buffer = Buffer()
    return [buffer.add_and_sample(f32(row)) for row in range(9)], vars(buffer)


@same_as_python(compiles=2)
def test_logs_grow_without_recompiling(jit):
    class Log:
        def __init__(self):
            self.losses, self.columns = [f32(1)], {"step": []}
            self.recent = collections.deque(maxlen=3)

        @jit.method
        def record(self, loss):
            self.columns["step"] += [len(self.losses)]
            self.losses.append(0.9 * self.losses[-1] + loss)
            self.recent.append(loss)

    log = Log()
    losses = log.losses
    for loss in range(6):
        log.record(f32(loss))
    return losses, log.columns, list(log.recent)


@same_as_python(compiles=3)
def test_a_window_that_is_popped_stops_recompiling_once_full(jit):
    @jit
    def smooth(window, x):
        window.append(x)
        if len(window) > 2:
            window.pop(0)
        return sum(window) / len(window)

    window = [f32(0)]
    return [smooth(window, f32(x)) for x in range(6)], window


@same_as_python(compiles=2)
def test_attributes_appear_and_are_deleted(jit):
    class Pairs:
        @jit.method
        def push(self, x):
            if hasattr(self, "held"):
                total = self.held + x
                del self.held
                return total
            self.held = x

    pairs = Pairs()
    return [(pairs.push(f32(x)), dict(vars(pairs))) for x in range(5)]


@same_as_python()
def test_writing_the_value_already_there_is_still_a_write(jit):
    @jit
    def refresh(cache):
        cache["stale"] = False

    cache = {"stale": False}
    refresh(cache)
    cache["stale"] = True
    refresh(cache)
    return cache


@same_as_python(compiles=2)
def test_an_array_that_the_caller_still_holds_survives_being_overwritten(jit):
    @jit
    def descend(state):
        state["w"] = state["w"] * 0.5

    state, kept = {"w": jnp.ones(3)}, []
    for step in range(5):
        descend(state)
        if step % 2:
            kept.append(state["w"])
    return kept, state


@same_as_python(compiles=4)
def test_early_stopping_keeps_a_copy_of_the_best_weights(jit):
    class Stopper:
        def __init__(self):
            self.best, self.weights, self.waited = math.inf, None, 0

        @jit.method
        def __call__(self, loss, weights):
            if loss < self.best:
                self.best, self.weights, self.waited = loss, copy.deepcopy(weights), 0
            else:
                self.waited += 1
            return self.waited >= 2

    stop = Stopper()
    return [stop(f32(loss), {"w": f32(-loss)}) for loss in (3, 2, 4, 1, 5, 6)], vars(stop)


@same_as_python(compiles=2)
def test_a_log_keyed_by_the_step_does_not_recompile(jit):
    @jit
    def record(run, loss):
        run["losses"][run["step"]] = loss.item()
        run["step"] += 1

    run = {"step": 0, "losses": {}}
    for loss in noise(5):
        record(run, loss)
    return run


@same_as_python(compiles=2)
def test_float64_numpy_state_stays_numpy(jit):
    @jit
    def drift(state):
        state["position"] = state["position"] + 1

    state = {"position": np.zeros(2)}
    drift(state)
    state["position"][0] = 5
    drift(state)
    return state


# Classes


@same_as_python(compiles=5)
def test_changes_to_a_class_between_calls_are_seen(jit):
    class Base:
        gain = 2.0

        def act(self, x):
            return x + 1

    class Layer(Base):
        @jit.method
        def __call__(self, x):
            return super().act(x) * self.gain

    layer, seen = Layer(), []
    changes = (Base, "gain", 3.0), (Layer, "gain", 4.0), (layer, "gain", 5.0)
    for owner, name, value in *changes, (Base, "act", lambda self, x: -x):
        seen.append(layer(f32(1)))
        setattr(owner, name, value)
    return seen, layer(f32(1))


@same_as_python(compiles=2)
def test_slots_properties_and_private_names(jit):
    class Tank:
        __slots__ = ("__level", "unset")

        def __init__(self):
            self.__level = f32(0)

        @property
        def level(self):
            return self.__level

        @level.setter
        def level(self, value):
            self.__level = jnp.minimum(value, 3)

        @jit.method
        def fill(self, flow):
            self.level += flow
            return getattr(self, "unset", "not set")

    tank = Tank()
    return [(tank.fill(f32(2)), tank.level) for _ in range(2)]


@same_as_python(compiles=2)
def test_a_cached_property_is_filled_once(jit):
    class Gaussian:
        variance = f32(4)

        @functools.cached_property
        def precision(self):
            print("inverting")
            return 1 / self.variance

    energy = jit(lambda gaussian, x: gaussian.precision * x * x)
    gaussian = Gaussian()
    return [energy(gaussian, f32(x)) for x in range(3)], vars(gaussian)


@same_as_python(compiles=2)
def test_constructors_run_only_where_the_code_calls_them(jit):
    class Node:
        made = []

        def __init__(self, value):
            self.value, self.number = value, len(Node.made)
            Node.made.append(self)

    grow = jit(lambda node: Node(node.value * 2))
    node = Node(f32(1))
    for _ in range(3):
        node = grow(node)
    return [vars(each) for each in Node.made], node is Node.made[-1]


@same_as_python()
def test_a_finaliser_does_not_run_for_the_traces_copy(jit):
    class Run:
        def __init__(self):
            self.file, self.w = io.StringIO(), f32(1)

        def __del__(self):
            self.file.close()

        @jit.method
        def step(self):
            self.w += 1

    run = Run()
    run.step()
    gc.collect()
    return run.w, run.file.closed


@same_as_python(compiles=2)
def test_dataclass_helpers_see_current_values(jit):
    @dataclasses.dataclass(frozen=True)
    class State:
        x: jax.Array
        step: int = 0

    @jit
    def advance(state):
        return dataclasses.replace(state, x=state.x * 2, step=state.step + 1)

    state = State(f32(1))
    for _ in range(4):
        state = advance(state)
    return vars(state), jit(lambda state: dataclasses.asdict(state))(state)


def test_a_decorated_class_compiles_its_public_methods_but_not_skipped_ones():
    def define():
        class Meter:
            total = f32(0)

            def add(self, x):
                self.total += x if x > 0 else 0

            @autojit.skip
            def save(self):
                return self.total.tobytes()

        return Meter

    plain, compiled = define()(), autojit.method(define())()
    for meter in plain, compiled:
        for x in 1, -2, 3:
            meter.add(f32(x))
    assert compiled.save() == plain.save()
    assert type(compiled).add.cache_info().hits > 0


@same_as_python(compiles=2)
def test_a_class_used_as_settings_is_read_through_vars(jit):
    class Settings:
        rate = 1.0

    scale = jit(lambda x: x * vars(Settings)["rate"])
    return [scale(f32(2)) for Settings.rate in (1.0, 2.0, 3.0)]


# Identity


@same_as_python()
def test_instances_share_a_program_but_not_state(jit):
    class Sum:
        def __init__(self):
            self.total = f32(0)

        @jit.method
        def add(self, x):
            self.total += x
            return self

    first, second = Sum(), Sum()
    return first.add(f32(1)).add(f32(2)) is first, second.add(f32(7)).total, first.total


@same_as_python(compiles=3)
def test_a_target_network_is_tied_and_untied(jit):
    class Agent:
        def __init__(self):
            self.online = self.target = {"w": f32(1)}
            self.step = 0

        @jit.method
        def learn(self):
            self.online = jax.tree.map(jnp.add, self.online, self.target)
            self.step += 1
            if self.step % 3 == 0:
                self.target = self.online

    agent = Agent()
    return [(agent.learn(), agent.target is agent.online, agent.target) for _ in range(7)]


@same_as_python(compiles=2)
def test_children_reach_their_parent_by_strong_and_weak_references(jit):
    class Child:
        def __init__(self, parent):
            self.strong, self.weak = parent, weakref.ref(parent)

        @jit.method
        def ask(self):
            self.weak().asked += 1
            return self.strong.gain * self.weak().gain

    class Parent:
        def __init__(self):
            self.gain, self.asked, self.child = f32(2), 0, Child(self)

    parent = Parent()
    before = parent.child.ask()
    parent.gain = f32(3)
    return before, parent.child.ask(), parent.asked


@same_as_python()
def test_objects_serve_as_keys(jit):
    class Weight:
        def __init__(self, value):
            self.value = value

    @jit
    def step(weights, momentum):
        for weight in weights:
            momentum[weight] = 0.9 * momentum[weight] + weight.value
            weight.value -= 0.1 * momentum[weight]

    weights = [Weight(value) for value in noise(2)]
    momentum = dict.fromkeys(weights, f32(0))
    for _ in range(3):
        step(weights, momentum)
    return [(weight.value, momentum[weight]) for weight in weights]


@same_as_python(compiles=2)
def test_stored_callbacks_act_on_the_real_objects(jit):
    class Trainer:
        def __init__(self):
            self.step, self.seen = 0, []
            self.callbacks = [self.seen.append, lambda loss: self.seen.append(self.step)]

        @jit.method
        def train(self, loss):
            self.step += 1
            for callback in self.callbacks:
                callback(loss)

    trainer = Trainer()
    for loss in range(4):
        trainer.train(f32(loss))
    return trainer.seen


@same_as_python()
def test_what_is_never_read_may_be_anything_and_may_change(jit):
    class Trainer:
        def __init__(self):
            self.w, self.lock, self.batches, self.records = f32(1), threading.Lock(), iter("ab"), []

        @jit.method
        def step(self):
            with self.lock:
                self.w *= 2

    trainer = Trainer()
    for name in trainer.batches:
        trainer.records.append(name)
        trainer.step()
    return trainer.w


# Life


class Counter:
    def __init__(self):
        self.count = i32(0)

    @autojit.method
    def add(self, n):
        self.count += n


def test_copies_and_pickles_are_independent():
    counter = Counter()
    counter.add(i32(1))
    start = counter.count
    for twin in copy.deepcopy(counter), pickle.loads(pickle.dumps(counter)):
        twin.add(i32(2))
        assert_same((twin.count, counter.count), (start + 2, start))


def test_the_cache_keeps_no_instance_alive():
    counter = Counter()
    counter.add(i32(1))
    watcher = weakref.ref(counter)
    del counter
    gc.collect()
    assert watcher() is None


def test_threads_each_update_their_own_object():
    def count(step):
        counter = Counter()
        for _ in range(20):
            counter.add(i32(step))
        return counter.count

    Counter.add.clear_cache()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(count, range(4))), [20 * i32(step) for step in range(4)])


def test_a_failed_trace_leaves_the_class_and_the_object_as_they_were():
    class Broken:
        def __len__(self):
            return 1

        @autojit.method
        def run(self):
            self.touched = len(self)
            return jnp.ones(2) @ jnp.ones(3)

    broken, before = Broken(), dict(vars(Broken))
    with pytest.raises(TypeError):
        broken.run()
    assert dict(vars(Broken)) == before
    assert not vars(broken)


@same_as_python(compiles=2)
def test_attributes_are_added_in_the_order_of_the_code(jit):
    @jit
    def fill(record, x):
        record.b, record.a = x, x + 1

    fill(types.SimpleNamespace(a=0, b=0), f32(1))
    fill(fresh := types.SimpleNamespace(), f32(1))
    return vars(fresh)


class Bag:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def _with_dict_of(other):
    twin = Bag()
    twin.__dict__ = vars(other)
    return twin


@pytest.mark.parametrize(
    "read, share", [(lambda o: o.v, _with_dict_of), (lambda o: o[0]["v"], lambda o: [vars(o)])]
)
def test_attributes_that_come_to_be_shared_in_a_later_call_are_refused(read, share):
    @autojit
    def bump(bag, other):
        bag.v += 1
        return read(other)

    assert bump(Bag(v=f32(1)), share(Bag(v=f32(1)))) == 1
    with refused("cannot-leave"):
        bump(bag := Bag(v=f32(1)), share(bag))
