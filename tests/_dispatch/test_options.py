"""The decorator's options and `jax.jit`'s, and what a decorated callable keeps of its original."""

import copy
import functools
import inspect
import pickle
import warnings

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from oracle import assert_same, check, scenario

import autojit as package
from autojit import AutojitWarning, autojit

X = jnp.arange(4.0)


@autojit
def scale(x: jax.Array, /, rate: float = 2.0, *, shift=0) -> jax.Array:
    """Multiply, then shift."""
    return x * rate + shift


class Field:
    def __init__(self):
        self.u, self.source = jnp.ones(4), jnp.ones(4)
        self.parts = {"a": jnp.ones(4), "b": [jnp.ones(2)]}

    @autojit.method
    def step(self, dt):
        """Advance."""
        self.u = self.u + dt * self.source


def test_name_docstring_and_signature_survive():
    original = scale.__wrapped__
    for name in "__name__", "__qualname__", "__module__", "__doc__", "__annotations__":
        assert getattr(scale, name) == getattr(original, name)
    assert inspect.signature(scale) == inspect.signature(original)
    assert inspect.getsource(scale) == inspect.getsource(original)


def test_a_bound_method_acts_as_pythons_does():
    field = Field()
    assert (field.step.__name__, field.step.__doc__) == ("step", "Advance.")
    assert list(inspect.signature(field.step).parameters) == ["dt"]
    assert field.step.__self__ is field and field.step.__func__ is Field.step
    assert field.step == field.step != Field().step and len({field.step, field.step}) == 1

    class Holder:
        step = field.step

    Holder().step(1.0)
    assert_same(field.u, jnp.full(4, 2.0))


def test_decorated_functions_methods_and_objects_pickle_and_copy():
    assert pickle.loads(pickle.dumps(scale)) is scale is copy.deepcopy(scale)
    assert_same(pickle.loads(pickle.dumps(autojit(abs, loops=False)))(-X), X)
    field = Field()
    field.step(1.0)
    for step in pickle.loads(pickle.dumps(field.step)), copy.deepcopy(field.step):
        step(1.0)
        assert_same(step.__self__.u, field.u + 1)
    assert list(vars(field)) == list(vars(Field()))


def test_a_wrapper_copies_the_users_attributes_and_none_of_ours():
    def double(x):
        return x * 2

    double.unit = "m"
    inner = autojit(double)
    inner(X)
    wrapper = functools.wraps(inner)(lambda x: inner(x) + 1)
    assert wrapper.unit == "m" and not [
        name for name in vars(wrapper) if name[-1] != "_" and name[0] == "_"
    ]
    check(wrapper, [X])


def test_the_package_is_the_decorator_too():
    assert_same(package(jnp.sin)(X), package(loops=False)(jnp.sin)(X))
    for name in package.__all__:
        assert getattr(package, name) == getattr(autojit, name)


def test_a_class_has_its_public_methods_compiled():
    @autojit.method
    class Shape:
        def __call__(self): ...
        def area(self): ...
        def _helper(self): ...
        def corners(self):
            yield

        @autojit.skip
        def save(self): ...
        @staticmethod
        def unit(): ...
        @classmethod
        def square(cls): ...

    compiled = {name for name in vars(Shape) if hasattr(getattr(Shape, name), "cache_info")}
    assert compiled == {"__call__", "area", "unit", "square"}


def test_static_class_and_wrapped_methods_and_properties():
    def body(jit):
        class Circle:
            pi, radius = 3.0, X

            @jit.method
            @staticmethod
            def twice(x):
                return 2 * x

            @jit.method
            @classmethod
            def turn(cls, x):
                return cls.pi * x

            @classmethod
            @jit.method
            def half(cls, x):
                return cls.pi * x / 2

            @jit.method
            @property
            def area(self):
                return self.pi * self.radius**2

            grow = jit.method(functools.cache(lambda self: self.radius + 1))

        circle = Circle()
        return circle.twice(X), Circle.turn(X), circle.half(X), circle.area, circle.grow()

    scenario(body)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"lopos": False}, TypeError),
        ({"static_argnums": 3}, ValueError),
        ({"donate_argnames": "y"}, ValueError),
    ],
)
def test_a_bad_option_raises_at_decoration(options, error):
    with pytest.raises(error):
        autojit(lambda x: x, **options)


@pytest.mark.parametrize(
    "options", [{"static_argnums": 2}, {"static_argnums": [-1]}, {"static_argnames": "rate"}]
)
def test_a_static_argument_compiles_for_each_value(options):
    class Scaler:
        @autojit.method(**options)
        def apply(self, x, rate):
            return x * rate

    for rate in 1.0, 2.0, 3.0, 1.0:
        assert_same(Scaler().apply(X, rate=rate), X * rate)
    assert Scaler.apply.cache_info().misses == 3


def test_other_options_reach_jax():
    def first(x):
        return x + 1

    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        autojit(first, compiler_options={"no_such_option": 1})(X)
    check(first, [X], compiler_options={"xla_embed_ir_in_executable": True}, keep_unused=True)
    for inline in False, True:
        ours, theirs = (jax.make_jaxpr(jit(first, inline=inline))(X) for jit in (autojit, jax.jit))
        assert str(ours) == str(theirs)


@pytest.mark.parametrize("options", [{"donate_argnums": 1}, {"donate_argnames": ["state"]}])
def test_a_donated_argument_is_given_up_but_for_what_is_handed_back(options):
    class Stepper:
        @autojit.method(**options)
        def step(self, state, x):
            return {"u": state["u"] + x + state["fixed"], "fixed": state["fixed"]}

    state, x = {"u": jnp.ones(4), "fixed": jnp.ones(4)}, jnp.ones(4)
    new = Stepper().step(state, x)
    assert state["u"].is_deleted() and not x.is_deleted()
    assert_same(new, {"u": x * 3, "fixed": x})


def donating(fn):
    return autojit(fn, donate=True)


def test_donate_updates_overwritten_state_in_place_and_nothing_else():
    field, step = Field(), donating(Field.step.__wrapped__)
    address, old = field.u.unsafe_buffer_pointer(), field.u
    for _ in range(3):
        step(field, 1.0)
    assert old.is_deleted() and field.u.unsafe_buffer_pointer() == address
    assert_same((field.u, field.source), (jnp.full(4, 4.0), jnp.ones(4)))


def test_donate_reaches_into_a_container_that_is_replaced():
    @donating
    def halve(field):
        field.parts = jax.tree.map(lambda x: x / 2, field.parts)

    field = Field()
    old = jax.tree.leaves(field.parts)
    halve(field)
    assert all(x.is_deleted() for x in old)
    assert_same(field.parts, jax.tree.map(lambda x: x / 2, Field().parts))


def test_donate_updates_a_model_and_its_optimizer():
    def body(jit):
        model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)

        @jit(donate=True)
        def step(x):
            optimizer.update(model, nnx.grad(lambda m: m(x).sum())(model))

        for _ in range(3):
            old = model.kernel.get_value()
            step(jnp.ones(2))
        assert old.is_deleted() == (jit is autojit)
        return model.kernel[...]

    scenario(body)


def keeps_array(field):
    field.source, field.u = field.u, field.u + 1


def keeps_container(field):
    field.before, field.parts = field.parts, {"a": field.parts["a"] + 1}


def returns_alias(field):
    field.u = field.u + 1
    return field.source


def adds_alias(field):
    field.u = field.u + field.source


def changes_shape(field):
    field.u = field.u[:2] + 1


def test_donate_warns_of_an_array_that_no_output_can_replace():
    old = (field := Field()).u
    with pytest.warns(AutojitWarning, match="no new array has its shape"):
        donating(changes_shape)(field)
    assert not old.is_deleted()


@pytest.mark.parametrize("fn", [keeps_array, keeps_container, returns_alias, adds_alias])
def test_donate_spares_an_array_that_is_still_needed(fn):
    ours, plain = Field(), Field()
    ours.source, plain.source, old = ours.u, plain.u, [ours.u, ours.parts["a"]]
    with warnings.catch_warnings(action="error"):
        assert_same((donating(fn)(ours), vars(ours)), (fn(plain), vars(plain)))
    assert not any(x.is_deleted() for x in old)


def test_donate_spares_it_when_nothing_is_shared_too():
    field = Field()
    old = field.u
    donating(keeps_array)(field)
    assert not old.is_deleted()
