"""What autojit assumes of other projects: their private parts, and what they do not promise."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import pathlib
import types

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from oracle import assert_same

from autojit import _private


def test_each_private_entry_has_a_test_here():
    own = [
        name
        for name, value in vars(_private).items()
        if name.isupper() or (inspect.isfunction(value) and name[0] != "_")
    ]
    text = pathlib.Path(__file__).read_text()
    assert [name for name in own if f"_private.{name}" not in text] == []


def test_concrete_arrays_have_one_type():
    assert type(jnp.ones(2)) is type(jax.jit(lambda: 1)()) is _private.ARRAY


def test_an_arrays_aval_is_its_type_and_tells_all_that_a_trace_could():
    arrays = [jnp.ones(2), jnp.ones(3), jnp.ones(2, int), jnp.float32(1), jnp.asarray(1.0)]
    arrays.append(jax.random.key(0))
    for i, x in enumerate(arrays):
        assert x.aval == jax.typeof(x) == jax.jit(lambda x: x)(x).aval
        assert all(x.aval != other.aval for other in arrays[:i])


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.enable_x64(True),
        lambda: jax.default_matmul_precision("bfloat16"),
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.threefry_partitionable(False),
        lambda: jax.disable_jit(),
        lambda: jax.set_mesh(jax.make_mesh((1,), ("d",))),
    ],
)
def test_jit_runs_its_function_again_when_the_settings_differ(setting):
    seen = []
    record = jax.jit(lambda: seen.append(_private.settings()))
    record(), record()
    with setting():
        record()
    record()
    assert len(seen) == 2 and seen[0] != seen[1]


def test_the_settings_include_named_axes():
    seen = []
    for size in 2, 3, 2:
        jax.vmap(lambda _: seen.append(_private.settings()), axis_name="i")(jnp.ones(size))
    assert seen[0] == seen[2] != seen[1]


def test_reverse_mode_crosses_the_checkpointed_while_past_its_checkpoints():
    def loop(x):
        step = lambda carry: (carry[0] + 1, jnp.sin(carry[1]))
        return _private.checkpointed_while(lambda carry: carry[0] < 70, step, (0, x))[1]

    def scan(x):
        return jax.lax.fori_loop(0, 70, lambda _, x: jnp.sin(x), x)

    assert_same(jax.jit(jax.grad(loop))(1.0), jax.grad(scan)(1.0))


def test_nnx_keeps_its_stamps_and_tables_where_we_look():
    layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    for holder in layer.kernel, vars(layer)[_private.NNX_STATE]:
        assert type(getattr(holder, _private.NNX_STAMP)) is type(_private.nnx_stamp(None))
    (table,) = [v for v in vars(layer).values() if _private.nnx_opaque(type(v))]
    before = dict(table)
    layer.extra = nnx.Param(1.0)
    assert dict(table) == before, "a table must be replaced, and never changed"


def test_a_lenient_stamp_lets_a_variable_change_under_another_trace():
    def write(stamp):
        variable = nnx.Variable(jnp.zeros(()))
        object.__setattr__(variable, _private.NNX_STAMP, stamp)
        jax.eval_shape(lambda: variable.set_value(jnp.ones(())))

    write(_private.nnx_stamp(lambda: True))
    write(_private.nnx_stamp(lambda: True, like=_private.nnx_stamp(None)))
    for stamp in _private.nnx_stamp(None), _private.nnx_stamp(lambda: False):
        with pytest.raises(Exception, match="trace level"):
            write(stamp)


def test_a_plain_variable_has_only_flaxs_own_flags():
    assert _private.nnx_flags(nnx.Param(1.0)._var_metadata)
    assert not _private.nnx_flags(nnx.Param(1.0, tag=True)._var_metadata)


def test_suppress_keeps_its_exceptions_where_we_look():
    assert vars(contextlib.suppress(KeyError))[_private.SUPPRESSED] == (KeyError,)


def test_numpys_global_functions_draw_from_one_stream():
    before = _private.numpy_stream().get_state()
    drawn = np.random.uniform()
    _private.numpy_stream().set_state(before)
    assert _private.numpy_stream().uniform() == drawn


def test_the_barrier_waits_for_ordered_and_unordered_callbacks():
    for ordered in False, True:
        seen = []

        @jax.jit
        def slow(x):
            jax.debug.callback(seen.append, (x @ x @ x).sum(), ordered=ordered)

        slow(jnp.ones((300, 300)))
        jax.effects_barrier()
        assert len(seen) == 1


def test_keys_are_made_by_the_primitives_that_we_watch_for():
    made = jax.make_jaxpr(lambda raw: (jax.random.key(0), jax.random.wrap_key_data(raw)))
    names = [eqn.primitive.name for eqn in made(jnp.zeros(2, jnp.uint32)).eqns]
    assert names == ["random_seed", "random_wrap"]


def test_nnx_jit_makes_an_object_of_the_known_class():
    assert _private.is_nnx_jit(type(nnx.jit(lambda x: x)))


def test_linen_keeps_its_state_in_the_known_modules():
    bound = linen.Dense(1).bind({})
    assert all(
        cls.__module__.startswith(_private.LINEN) for cls in (linen.Module, type(bound.scope))
    )


def test_custom_derivatives_keep_their_rules_by_the_known_names():
    forward, backward = jax.custom_jvp(jnp.sin), jax.custom_vjp(jnp.cos)
    forward.defjvp(min)
    backward.defvjp(max, sum)
    held = [vars(fn).get(name) for fn in (forward, backward) for name in _private.RULES]
    assert [rule for rule in held if rule] == [jnp.sin, min, jnp.cos, max, sum]


def test_every_dispatching_function_has_one_code():
    assert functools.singledispatch(abs).__code__ is _private.DISPATCHES


def test_a_view_refers_to_its_dict():
    table = {"a": []}
    for view in table.keys(), table.values(), table.items(), types.MappingProxyType(table):
        assert _private.mapping_of(view) is table


def test_generated_methods_can_be_told_from_written_ones():
    @dataclasses.dataclass
    class Point:
        x: int

        def __len__(self):
            return 1

    assert all(map(_private.is_generated, (Point.__init__, Point.__eq__, Point.__repr__)))
    assert not _private.is_generated(Point.__len__)


def test_an_updated_equinox_state_holds_the_known_marker():
    norm, state = equinox.nn.make_with_state(equinox.nn.BatchNorm)(1, "batch", mode="ema")
    state.set(norm.ema_first_time_index, jnp.array(False))
    (marker,) = vars(state).values()
    assert _private.is_spent_state(type(marker)) and not vars(marker)


def test_a_partial_of_a_partial_holds_the_known_shim():
    assert _private.is_partials_shim(type(jax.tree_util.Partial(functools.partial(min)).func))


def test_nnx_graphs_forget_the_order_of_attributes():
    users = nnx.split, nnx.grad, nnx.Optimizer.update
    assert all(fn.__module__.startswith(_private.NNX_GRAPHS) for fn in users)
    one, other = (nnx.Dict({name: nnx.Param(1.0) for name in order}) for order in ("ab", "ba"))
    assert list(one) != list(other)
    assert nnx.graphdef(one) == nnx.graphdef(other)
    assert jax.tree.structure(one) == jax.tree.structure(other)


def test_operations_can_be_staged_again_inside_compile_time_evaluation():
    def both():
        with jax.ensure_compile_time_eval():
            early = jax.lax.iota("int32", 2)
            with _private.staged():
                seen.extend(
                    isinstance(x, jax.core.Tracer) for x in (early, jax.lax.iota("int32", 2))
                )

    seen = []
    jax.make_jaxpr(both)()
    assert seen == [False, True]


def test_where_is_a_jit_of_the_known_name():
    (eqn,) = jax.make_jaxpr(jnp.where)(True, jnp.ones(2), jnp.ones(2)).eqns
    assert (eqn.primitive.name, eqn.params["name"]) == ("jit", _private.WHERE)


def test_autoreload_keeps_pairs_of_a_test_and_an_update():
    importlib.import_module("IPython.extensions.autoreload")
    assert {(callable(test), callable(fn)) for test, fn in _private.reload_rules()} == {
        (True, True)
    }


def test_nnx_keeps_its_data_in_the_slots_that_messages_leave_out():
    state = nnx.State({"w": nnx.Param(2.0)})
    assert state._mapping["w"]._raw_value == 2.0
    assert _private.without_nnx_slots("state._mapping['w']._raw_value") == "state['w']"


def test_the_running_linen_module_is_the_parent_of_a_new_one():
    class Outer(linen.Module):
        @linen.compact
        def __call__(self):
            assert linen.Dense(1).parent is _private.linen_parent() is self

    Outer().init(jax.random.key(0))
    assert _private.linen_parent() is None
