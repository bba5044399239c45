"""The user's code and data stay live when a class or a library's object is what holds them."""

import abc
import collections
import dataclasses
import enum
import functools
import itertools
import operator
import threading
import types
import typing

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from behaviour import same_as_python
from flax import nnx, struct
from oracle import refused, scenario

from autojit import autojit

X = jnp.arange(1.0, 4.0)


def slope(fn):
    return jax.grad(lambda x: fn(x).sum())


# Each route is given the settings, and makes a function of an array that reads their gain.


def default_factory(settings):
    field = dataclasses.field(default_factory=lambda: settings["gain"])
    Record = dataclasses.make_dataclass("Record", [("gain", float, field)])
    Record.__module__ = __name__
    return lambda x: x * Record().gain


def default_function(settings):
    @dataclasses.dataclass
    class Block:
        act: object = lambda x: x * settings["gain"]

    return lambda x: jax.vmap(Block().act)(x)


def named_tuple_default(settings):
    class Pair(typing.NamedTuple):
        x: object
        options: dict = settings

    return lambda x: x * Pair(x).options["gain"]


def own_new(settings):
    class Scaled(collections.namedtuple("Scaled", "x")):
        def __new__(cls, x):
            return super().__new__(cls, x * settings["gain"])

    return lambda x: Scaled(x).x


def descriptor_under_a_generated_init(settings):
    class Scaling:
        def __get__(self, instance, owner):
            return instance._x if instance else 0

        def __set__(self, instance, x):
            instance._x = x * settings["gain"]

    @dataclasses.dataclass
    class Holder:
        x: object = Scaling()

    return lambda x: Holder(x).x


def class_hooks(settings):
    class Meta(type):
        def __getattr__(cls, name):
            if name not in settings:
                raise AttributeError(name)
            return settings[name]

    class Table(metaclass=Meta):
        def __class_getitem__(cls, name):
            return settings[name]

    return lambda x: x * Table.gain + Table["gain"]


def module_getattr(settings):
    module = types.ModuleType("tuning")
    module.__getattr__ = lambda name: settings[name]
    return lambda x: x * module.gain


def dispatching_method(settings):
    class Scaler:
        @functools.singledispatchmethod
        def apply(self, x):
            return x * settings["gain"]

    scaler = Scaler()
    return lambda x: scaler.apply(x)


def getters_on_a_class(settings):
    class Tools:
        @staticmethod
        def scale(x, by):
            return x * settings["gain"] * by

    return lambda x: operator.attrgetter("scale")(Tools)(
        operator.methodcaller("scale", x, by=2)(Tools), 3
    )


def enum_value(settings):
    class Preset(enum.Enum):
        SMALL = settings

    return lambda x: x * Preset.SMALL.value["gain"]


def thread_local(settings):
    class Local(threading.local):
        def __init__(self):
            self.settings = settings

    local = Local()
    return lambda x: x * local.settings["gain"]


def array_of_objects(settings):
    agents = np.array([types.SimpleNamespace(settings=settings)] * 2)
    return lambda x: sum(x * agent.settings["gain"] for agent in agents)


def lifted_linen_class(settings):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x * settings["gain"]

    block = nn.remat(Block)()
    return lambda x: block.apply({}, x)


def equinox_converter(settings):
    class Layer(eqx.Module):
        w: jax.Array = eqx.field(converter=lambda w: w * settings["gain"])

    return lambda x: Layer(x).w


def custom_gradient(settings):
    return slope(jax.custom_gradient(lambda x: (x, lambda g: g * settings["gain"])))


def custom_vmap(settings):
    scale = jax.custom_batching.custom_vmap(lambda x: x)
    scale.def_vmap(lambda size, batched, x: (x * settings["gain"], True))
    return jax.vmap(scale)


def vectorized(settings):
    scale = np.vectorize(lambda n: n * settings["gain"])
    return lambda x: x * scale(np.arange(3))


def sort_key(settings):
    nearer = functools.cmp_to_key(
        lambda a, b: abs(a - settings["gain"]) - abs(b - settings["gain"])
    )
    return lambda x: x * sorted([1, 2, 5], key=nearer)[0]


def static_data_of_a_treedef(settings):
    class Options:
        table = settings

    class Layer(eqx.Module):
        w: jax.Array
        options: object = eqx.field(static=True)

    treedef = jax.tree.structure(Layer(X, Options()))
    return lambda x: x * treedef.unflatten([x]).options.table["gain"]


@pytest.mark.parametrize(
    "route",
    [
        default_factory, default_function, named_tuple_default, own_new,
        descriptor_under_a_generated_init, class_hooks, module_getattr, dispatching_method,
        getters_on_a_class, enum_value, thread_local, array_of_objects, lifted_linen_class,
        equinox_converter, custom_gradient, custom_vmap, vectorized, sort_key,
        static_data_of_a_treedef,
    ],
)  # fmt: skip
def test_a_changed_setting_is_seen(route):
    def body(jit):
        settings = {"gain": 1.0}
        inner = route(settings)
        scale = jit(lambda x: inner(x))
        return [scale(X) for settings["gain"] in (1.0, 2.0, 5.0)]

    scenario(body)


@same_as_python()
def test_a_default_factory_draws_a_new_key_at_each_call(jit):
    stream = {"key": jax.random.key(0)}

    def next_key():
        stream["key"], key = jax.random.split(stream["key"])
        return key

    @dataclasses.dataclass
    class Episode:
        key: object = dataclasses.field(default_factory=next_key)

    draw = jit(lambda: jax.random.normal(Episode().key))
    return draw(), draw(), draw()


@same_as_python()
def test_a_default_factory_with_a_counter_is_called_at_each_call(jit):
    @dataclasses.dataclass
    class Entry:
        number: int = dataclasses.field(default_factory=itertools.count().__next__)

    make = jit(lambda: Entry())
    return [make().number for _ in range(3)]


@same_as_python(compiles=5)
def test_classes_that_grow_between_calls_are_seen(jit):
    @typing.runtime_checkable
    class Weighted(typing.Protocol):
        weight: int

    class Marker(abc.ABC):  # noqa: B024
        pass

    class Item:
        pass

    @jit
    def survey(item):
        kinds = isinstance(item, Weighted), isinstance(item, Marker), len(Item.__subclasses__())
        return kinds, [name for name in dir(item) if name[0] != "_"]

    item = Item()
    seen = [survey(item)]
    for change in (
        lambda: setattr(item, "weight", 1),
        lambda: Marker.register(Item),
        lambda: type("Child", (Item,), {}),
        lambda: setattr(Item, "colour", 1),
    ):
        kept = change()
        seen.append(survey(item))
    return seen


@same_as_python(compiles=2)
def test_a_cached_method_is_keyed_on_the_instance_and_can_be_cleared(jit):
    class Grid:
        def __init__(self, spacing):
            self.spacing = spacing

        @functools.cache  # noqa: B019
        def points(self, count):
            return jnp.arange(count) * self.spacing

    shift, grid = jit(lambda grid, x: x + grid.points(3)), Grid(1.0)
    seen = [shift(grid, X), shift(Grid(2.0), X)]
    grid.spacing = 5.0
    seen.append(shift(grid, X))
    Grid.points.cache_clear()
    return *seen, shift(grid, X)


@dataclasses.dataclass(frozen=True)
class Config:
    gain: float
    width: int = 2


@struct.dataclass
class Carrier:
    x: object
    config: Config = struct.field(pytree_node=False)


class Holder(nnx.Module):
    def __init__(self, config):
        self.config = config


def static_argument():
    return jax.jit(lambda x, config: x[: config.width] * config.gain, static_argnums=1)


def static_field():
    scale = jax.jit(lambda carrier: carrier.x * carrier.config.gain)
    return lambda x, config: scale(Carrier(x, config))


def nnx_attribute():
    scale = nnx.jit(lambda holder, x: x * holder.config.gain)
    return lambda x, config: scale(Holder(config), x)


def cached_table():
    table = functools.cache(lambda config: np.arange(config.width) * config.gain)
    return lambda x, config: x * table(config).sum()


def argument_of_a_rule():
    same = jax.custom_vjp(lambda config, x: x, nondiff_argnums=(0,))
    same.defvjp(lambda config, x: (x, None), lambda config, _, g: (g * config.gain,))
    return lambda x, config: slope(functools.partial(same, config))(x)


@pytest.mark.parametrize(
    "make", [static_argument, static_field, nnx_attribute, cached_table, argument_of_a_rule]
)
def test_a_config_that_a_library_keeps_still_works_in_later_calls_and_plain_ones(make):
    def body(jit):
        helper = make()
        scale = jit(lambda x, config: helper(x, config))
        seen = [scale(X, Config(gain)) for gain in (1.0, 2.0, 3.0, 1.0)]
        return seen, helper(X, Config(2.0)), scale(X[:2], Config(3.0))

    scenario(body)


@same_as_python(compiles=3)
def test_a_backward_rule_that_reads_self_is_fresh_under_an_outer_gradient(jit):
    class Reversal:
        strength = 1.0

        @jit.method
        def apply(self, x):
            same = jax.custom_vjp(lambda x: x)
            same.defvjp(lambda x: (x, None), lambda _, g: (-g * self.strength,))
            return same(x)

    layer = Reversal()
    return [slope(layer.apply)(X) for layer.strength in (1.0, 2.0, 3.0)]


@same_as_python(compiles=3)
def test_optimizers_that_take_turns_keep_their_own_settings(jit):
    @jit
    def step(optimizer, state, grads):
        return optimizer.update(grads, state)[0]

    slow, fast, other = optax.adam(0.1), optax.adam(0.1, b1=0.5, eps=1.0), optax.adam(0.1, eps=2.0)
    return [step(each, each.init(X), X) for each in (slow, slow, fast, slow, other, fast, slow)]


@same_as_python()
def test_a_partial_of_a_partial_can_be_returned(jit):
    bind = jit(lambda fn, x: jax.tree_util.Partial(fn, x))
    return [bind(jax.tree_util.Partial(jnp.add, X * i), X)() for i in range(3)]


def test_a_jitted_closure_over_a_traced_value_cannot_be_returned():
    with refused("cannot-leave"):
        autojit(lambda w: jax.jit(lambda x: x * w))(X)


@same_as_python()
def test_the_method_of_an_equinox_module_is_a_pytree(jit):
    class Line(eqx.Module):
        w: jax.Array

        @jit.method
        def dot(self, x):
            return self.w @ x

    return eqx.filter_grad(lambda method: method(2 * X))(Line(X).dot).__self__.w


@same_as_python(compiles=2)
def test_equinox_state_is_updated_under_a_traced_test(jit):
    class Tally(eqx.Module):
        index: eqx.nn.StateIndex

        def __init__(self):
            self.index = eqx.nn.StateIndex(jnp.float32(0))

    @jit
    def count(tally, state, x):
        if x > 0:
            state = state.set(tally.index, state.get(tally.index) + x)
        return state

    tally, state = eqx.nn.make_with_state(Tally)()
    for x in X - 2:
        state = count(tally, state, x)
    return state.get(tally.index)


@same_as_python()
def test_a_python_int_that_an_array_chose_stays_one_through_a_pytree(jit):
    class Cell(eqx.Module):
        total: object
        count: int

    @jit
    def bump(cell):
        if cell.total < 0:
            cell = Cell(cell.total, 5)
        return eqx.tree_at(lambda cell: cell.total, cell, cell.total + 1).count

    return [repr(bump(Cell(total, 0))) for total in X - 2]


@same_as_python(compiles=3)
def test_the_order_and_names_of_attributes_are_seen_after_nnx_has_split_them(jit):
    @jit
    def names(table):
        return list(nnx.state(table)), list(table)

    tables = (nnx.Dict({name: nnx.Param(X) for name in order}) for order in ("ab", "ba", "ac"))
    return [*map(names, tables)]


@same_as_python(compiles=2)
def test_a_cache_that_the_call_makes_is_new_at_each_call(jit):
    @jit
    def powers(x, settings):
        power = functools.cache(lambda n: x**n * settings.gain)
        return power(2) + power(2) + power(3)

    return [powers(X * gain, types.SimpleNamespace(gain=gain)) for gain in (1.0, 2.0)]


@same_as_python()
def test_a_cached_method_sees_what_the_call_set_before_it(jit):
    class Grid:
        count = None

        @functools.cache  # noqa: B019
        def points(self):
            return np.arange(self.count)

    @jit
    def shift(grid, x):
        grid.count = len(x)
        return x + grid.points()

    return shift(Grid(), X), shift(Grid(), 2 * X)


@same_as_python()
def test_a_returned_treedef_is_that_of_the_callers_object(jit):
    network = eqx.nn.Lambda(lambda x: x), eqx.nn.Conv1d(1, 1, 3, key=jax.random.key(0))
    carrier = Carrier(eqx.filter(network, eqx.is_array), Config(1.0))
    treedef = jit(lambda carrier: jax.tree.structure(carrier))(carrier)
    restored = treedef.unflatten(jax.tree.leaves(carrier))
    return treedef == jax.tree.structure(carrier), restored.config is carrier.config


@same_as_python(compiles=2)
def test_a_rule_that_runs_inside_the_call_takes_a_changing_number_as_an_input(jit):
    @jit
    def step(state, x):
        sign = jax.custom_jvp(jnp.sign)
        sign.defjvp(lambda primals, tangents: (sign(*primals), tangents[0] * state.heat))
        return slope(sign)(x)

    return [step(types.SimpleNamespace(heat=0.5**i), X) for i in range(5)]


def test_filling_a_cache_is_refused_if_it_changes_what_the_call_has_read():
    tally = types.SimpleNamespace(built=0)

    @functools.cache
    def table():
        tally.built += 1
        return 2

    with refused("hidden-state"):
        autojit(lambda x: x * tally.built * table())(X)


@same_as_python()
def test_what_filling_a_cache_changes_is_seen_by_later_lines(jit):
    tally = types.SimpleNamespace(built=0, gain=2)

    @functools.cache
    def table():
        tally.built += 1
        return 2

    scale = jit(lambda x: x * tally.gain * table() * tally.built)
    return scale(X), scale(X), tally.built


@same_as_python(compiles=2)
def test_a_method_that_is_registered_after_a_call_is_chosen(jit):
    class Encoder:
        @functools.singledispatchmethod
        def encode(self, tag, x):
            return x + 1

    encode = jit(lambda encoder, x: encoder.encode("text", x))
    before = encode(Encoder(), X)
    Encoder.encode.register(str, lambda self, tag, x: x + 100)
    return before, encode(Encoder(), X)


def test_a_derivative_rule_sees_a_change_to_a_memory_map(tmp_path):
    slope = np.memmap(tmp_path / "slope", np.float32, "w+", shape=1)

    @jax.custom_jvp
    def scaled(x):
        return x

    scaled.defjvp(lambda primals, tangents: (primals[0], float(slope[0]) * tangents[0]))
    compiled = jax.grad(autojit(lambda x: scaled(x)))
    for slope[0] in 2, 5:
        assert compiled(1.0) == slope[0]


@pytest.mark.parametrize(
    "wrap",
    [
        np.vectorize,
        lambda fn: np.frompyfunc(fn, 1, 1),
        lambda fn: functools.partial(sorted, key=functools.cmp_to_key(lambda a, b: fn(a - b))),
    ],
    ids=["vectorize", "frompyfunc", "cmp_to_key"],
)
def test_a_wrapper_that_was_made_outside_runs_its_function_at_every_call(wrap):
    def body(jit):
        rng, seen = np.random.default_rng(0), {}

        def noisy(n):
            print(n)
            seen["last"] = n
            return n + rng.normal()

        wrapped = wrap(noisy)
        run = jit(lambda x: x * float(wrapped([3, 1, 2])[0]))
        return [(run(X), seen.pop("last")) for _ in range(3)]

    scenario(body)
