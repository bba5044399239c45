"""A warm call sees what its caller has changed in builtins and in libraries' holders of values."""

import builtins
import dataclasses
import functools
import graphlib
import json
import operator
import string
import textwrap
import typing
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import check, refused, scenario

from autojit import autojit

X = jnp.arange(3.0)


def an_optimizers_array():
    rate = np.array(2.0)
    scale = optax.scale(rate)
    return lambda: scale.update(X, ())[0], lambda: rate.fill(3)


def an_initializers_array():
    value = np.asfortranarray(np.ones((2, 3)))
    make = jax.nn.initializers.constant(value)
    return lambda: make(jax.random.key(0), (2, 3)), lambda: value.fill(3)


def a_schedules_array():
    rates = np.array([0.1, 0.2])
    schedule = optax.constant_schedule(rates)
    return lambda: schedule(0) * 2, lambda: rates.fill(3)


def a_getters_index():
    index = np.array([0])
    get = operator.itemgetter(index)
    return lambda: get(X), lambda: index.fill(2)


def a_method_callers_argument():
    weights = np.ones(3)
    dot = operator.methodcaller("dot", weights)
    return lambda: dot(X), lambda: weights.fill(2)


def a_weak_methods_object():
    class Gain:
        by = 2.0

        def apply(self, x):
            return x * self.by

    apply = weakref.WeakMethod((gain := Gain()).apply)
    return lambda: apply()(X), lambda: setattr(gain, "by", 3.0)


def a_memory_view():
    view = memoryview(bytearray([2]))
    return lambda: X * view[0], lambda: view.__setitem__(0, 3)


def a_template():
    template = string.Template("$a")
    return lambda: template.substitute(a="b"), lambda: setattr(template, "template", "$a$a")


def a_text_wrapper():
    wrapper = textwrap.TextWrapper(width=2)
    return lambda: wrapper.wrap("aaaa"), lambda: setattr(wrapper, "width", 3)


def an_encoder():
    encoder = json.JSONEncoder()
    return lambda: encoder.encode([1]), lambda: setattr(encoder, "indent", 1)


def a_fields_metadata():
    metadata = {"by": 2.0}

    @dataclasses.dataclass
    class Row:
        value: float = dataclasses.field(metadata=metadata)

    return lambda: X * dataclasses.fields(Row)[0].metadata["by"], lambda: metadata.update(by=3.0)


def an_annotation():
    hint = typing.Annotated[int, limits := [2.0]]
    return lambda: X * hint.__metadata__[0][0], lambda: limits.__setitem__(0, 3.0)


def a_class_name():
    class Old:
        pass

    return lambda: Old.__name__, lambda: setattr(Old, "__name__", "New")


@pytest.mark.parametrize(
    "make",
    [
        an_optimizers_array,
        an_initializers_array,
        a_schedules_array,
        a_getters_index,
        a_method_callers_argument,
        a_weak_methods_object,
        a_memory_view,
        a_template,
        a_text_wrapper,
        an_encoder,
        a_fields_metadata,
        an_annotation,
        a_class_name,
    ],
)
def test_a_change_is_seen_by_decorated_and_by_plain_calls(make):
    def body(jit):
        use, change = make()
        before = [jit(use)() for _ in range(2)]
        change()
        return before, jit(use)(), use()

    scenario(body)


def test_a_sorter_of_the_callers_is_used_up_once():
    def take(sorter):
        for node in (ready := sorter.get_ready()):
            sorter.done(node)
        return ready

    def body(jit):
        (sorter := graphlib.TopologicalSorter({1: [2], 2: [3]})).prepare()
        return [jit(take)(sorter) for _ in range(3)]

    scenario(body)


def test_a_field_that_the_call_makes_holds_its_own_values():
    check(lambda x: dataclasses.field(default=x.sum()).default * 2, (X,), (X + 1,))


def test_an_optimizers_array_is_an_input():
    scale = optax.scale(rates := np.ones(3, np.float32))
    compiled = autojit(lambda: scale.update(X, ())[0])
    assert [float(compiled()[1]) for rates[1] in range(4)] == [0, 1, 2, 3]
    assert compiled.cache_info().currsize == 1


def test_numpys_text_has_its_own_length_at_each_call():
    check(lambda word: X * len(word), *[(word,) for word in np.array(["alpha", "be", "cat"])])


def test_the_print_options_are_read_at_each_call():
    def digits(fn, precision):
        with np.printoptions(precision=precision):
            return fn()

    def body(jit):
        return [digits(jit(lambda: np.get_printoptions()["precision"]), n) for n in (8, 2)]

    scenario(body)


def test_a_builtin_that_was_added_is_found(monkeypatch):
    def scaled(x):
        return x * builtin_gain  # noqa: F821

    def body(jit):
        return [
            (monkeypatch.setattr(builtins, "builtin_gain", gain, raising=False), jit(scaled)(X))
            for gain in (2.0, 3.0)
        ]

    scenario(body)


def test_a_mock_of_open_is_used_for_as_long_as_it_stands(tmp_path):
    (path := tmp_path / "text").write_text("real text")

    def length():
        with open(path) as file:
            return len(file.read())

    def body(jit):
        first = (compiled := jit(length))()
        with mock.patch("builtins.open", mock.mock_open(read_data="abc")):
            return first, compiled()

    scenario(body)


def test_an_array_method_may_read_a_changing_number_under_a_gradient():
    class Level:
        def __array__(self, *_, **__):
            return np.full(3, self.height)

    def slope(level):
        return jax.grad(lambda x: (x * np.asarray(level)).sum())(X)

    def body(jit):
        level = Level()
        return [jit(slope)(level) for level.height in (2.0, 3.0, 4.0)]

    scenario(body)


def scaled_box(settings):
    class Box:
        made = 0

        def __init__(self, value):
            self.value = value
            Box.made += 1

    jax.tree_util.register_pytree_node(
        Box, lambda box: ([box.value * settings["scale"]], None), lambda _, leaves: Box(*leaves)
    )
    return Box


def test_a_flatten_function_sees_the_current_settings():
    def body(jit):
        settings = {}
        box, results = scaled_box(settings), []
        negated = jit(lambda x: jax.tree.map(jnp.negative, box(x)).value)
        for scale in 1.0, 2.0, 2.0, 3.0:
            settings["scale"] = scale
            results.append(negated(X))
        return results, box.made

    scenario(body)


def test_a_flatten_function_with_keys_sees_the_current_settings():
    def body(jit):
        settings, results = {}, []

        class Box:
            def __init__(self, value):
                self.value = value

        jax.tree_util.register_pytree_with_keys(
            Box,
            lambda box: ([("value", box.value * settings["scale"])], None),
            lambda _, xs: Box(*xs),
        )
        leaves = jit(lambda x: jax.tree.leaves(Box(x)))
        for scale in 1.0, 2.0, 3.0:
            settings["scale"] = scale
            results.append(leaves(X))
        return results

    scenario(body)


@pytest.mark.parametrize(
    "wrap", [lambda codec: codec, lambda codec: codec.__call__, functools.partial]
)
def test_any_callable_that_flattens_sees_its_current_state(wrap):
    def body(jit):
        class Box:
            def __init__(self, value):
                self.value = value

        class Codec:
            def __call__(self, box):
                return [box.value * self.scale], None

        codec, results = Codec(), []
        jax.tree_util.register_pytree_node(Box, wrap(codec), lambda _, leaves: Box(*leaves))
        leaves = jit(lambda x: jax.tree.leaves(Box(x)))
        for scale in 1.0, 2.0, 3.0:
            codec.scale = scale
            results.append(leaves(X))
        return results

    scenario(body)


def test_a_flatten_function_is_refused_settings_that_the_call_has_changed():
    box = scaled_box(settings := {"scale": 1.0})

    @autojit
    def leaves(x):
        settings["scale"] += 1
        return jax.tree.leaves(box(x))

    with refused("hidden-state"):
        leaves(X)


def test_a_class_may_be_registered_between_calls():
    def body(jit):
        @dataclasses.dataclass
        class Pair:
            first: object
            second: object

        count = jit(lambda x: x * len(jax.tree.leaves(Pair(x, x))))
        before = count(X)
        jax.tree_util.register_dataclass(Pair)
        return before, count(X)

    scenario(body)
