"""What autojit assumes of other projects: their private parts, and what they do not promise."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import pathlib
import types
import warnings

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax.experimental import checkify
from jax.extend import core
from jax.interpreters import partial_eval

from autojit import _private
from autojit._ir import jaxprs, wide
from autojit._private import flax
from autojit._values import questions


def test_each_private_entry_has_a_test_here():
    own = [
        name
        for name, value in vars(_private).items()
        if name[0] != "_"
        and (name.isupper() or getattr(value, "__module__", "") == _private.__name__)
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


def test_nnx_keeps_its_stamps_and_tables_where_we_look():
    layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    for holder in layer.kernel, vars(layer)[flax.NNX_STATE]:
        assert type(getattr(holder, flax.NNX_STAMP)) is type(flax.nnx_stamp(None))
    (table,) = [v for v in vars(layer).values() if flax.nnx_opaque(type(v))]
    before = dict(table)
    layer.extra = nnx.Param(1.0)
    assert dict(table) == before, "a table must be replaced, and never changed"


def test_a_lenient_stamp_lets_a_variable_change_under_another_trace():
    def write(stamp):
        variable = nnx.Variable(jnp.zeros(()))
        object.__setattr__(variable, flax.NNX_STAMP, stamp)
        jax.eval_shape(lambda: variable.set_value(jnp.ones(())))

    write(flax.nnx_stamp(lambda: True))
    write(flax.nnx_stamp(lambda: True, like=flax.nnx_stamp(None)))
    for stamp in flax.nnx_stamp(None), flax.nnx_stamp(lambda: False):
        with pytest.raises(Exception, match="trace level"):
            write(stamp)


def test_a_plain_variable_has_only_flaxs_own_flags():
    assert flax.nnx_flags(nnx.Param(1.0)._var_metadata)
    assert not flax.nnx_flags(nnx.Param(1.0, tag=True)._var_metadata)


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
    assert flax.is_nnx_jit(type(nnx.jit(lambda x: x)))


def test_linen_keeps_its_state_in_the_known_modules():
    bound = linen.Dense(1).bind({})
    assert all(cls.__module__.startswith(flax.LINEN) for cls in (linen.Module, type(bound.scope)))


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


def test_a_sort_key_refers_to_its_function_and_then_to_its_object():
    key = functools.cmp_to_key(max)
    assert _private.parts_of_key(key) == [max]
    assert _private.parts_of_key(key(3)) == [max, 3]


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
    assert all(fn.__module__.startswith(flax.NNX_GRAPHS) for fn in users)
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


def test_a_staged_value_tells_whether_it_differs_between_rows():
    def row(x, shared):
        seen.extend(map(_private.is_batched, (x + shared, jax.nn.relu(shared), 1.0)))

    seen = []
    jax.make_jaxpr(jax.vmap(row, (0, None)))(jnp.ones(2), 1.0)
    assert seen == [True, False, False]


def test_explicit_wide_types_are_kept_and_defaults_are_not_widened():
    with _private.explicit_wide_types():
        assert (jnp.zeros(1, np.float64).dtype, jnp.zeros(1).dtype) == (np.float64, np.float32)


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
    assert flax.without_nnx_slots("state._mapping['w']._raw_value") == "state['w']"


def test_the_running_linen_module_is_the_parent_of_a_new_one():
    class Outer(linen.Module):
        @linen.compact
        def __call__(self):
            assert linen.Dense(1).parent is flax.linen_parent() is self

    Outer().init(jax.random.key(0))
    assert flax.linen_parent() is None


def test_a_scope_is_told_from_a_transformation_of_the_same_name():
    def square(x):
        with jax.named_scope("vmap"):
            return x * x

    (eqn,) = jax.make_jaxpr(jax.vmap(square))(jnp.ones(2)).eqns
    assert _private.scope_names(eqn) == ["vmap()", "vmap"]


def test_a_derivative_has_a_primal_in_the_trace_around_it():
    seen = []

    def inner(x):
        seen.extend([_private.staging_trace(), _private.primal(x), _private.is_staged()])
        return x

    def outer(x):
        with jax.extend.core.take_current_trace() as trace:
            pass
        jax.grad(inner)(x)
        assert seen[0] is trace and seen[1] is x and seen[2]

    jax.make_jaxpr(outer)(1.0)
    jax.grad(inner)(1.0)
    assert not seen[-1]


def test_a_trace_shows_its_effects_so_far():
    def noisy(x):
        x, trace = x + 1, _private.staging_trace()
        assert not _private.has_effects(trace)
        jax.debug.print("{}", x)
        assert _private.has_effects(trace)

    jax.make_jaxpr(noisy)(1.0)


def test_numpyros_handlers_are_counted():
    numpyro = pytest.importorskip("numpyro")
    with numpyro.handlers.seed(rng_seed=0):
        assert _private.numpyro_handlers() == 1
    assert _private.numpyro_handlers() == 0


def test_a_tracer_knows_the_program_that_it_is_of():
    def outer(x):
        def inner(y):
            assert [*map(_private.is_of_another_program, (x, y, 1.0))] == [True, False, False]

        jax.make_jaxpr(inner)(1.0)

    jax.make_jaxpr(outer)(1.0)


@pytest.mark.parametrize("updates", [False, True])
def test_nnx_custom_vjp_is_made_again_from_its_rules(updates):
    like = nnx.custom_vjp(lambda n, x: x, nondiff_argnums=(0,), graph=True, graph_updates=updates)
    like.defvjp(lambda n, x: (x, None), lambda n, _, g: (0.0,))
    assert flax.is_nnx_custom_vjp(nnx.custom_vjp) and flax.is_nnx_custom_vjp(type(like))
    assert vars(like).keys() & _private.RULES == {"fun", "fwd", "bwd"}
    twin = flax.nnx_custom_vjp_with(like, like.fun, like.fwd, lambda n, _, g: (jnp.float32(n),))
    assert vars(twin).keys() == vars(like).keys() and jax.grad(twin, 1)(3, 1.0) == 3


def test_programs_run_again_once_a_failed_effect_is_forgotten():
    run = jax.jit(lambda x: jax.debug.callback(lambda x: 1 / int(x), x, ordered=True))
    with pytest.raises(Exception, match="ZeroDivisionError"):
        run(0)
        jax.effects_barrier()
    _private.forget_failed_effects()
    run(1)
    jax.effects_barrier()


def test_recording_warnings_replaces_what_shows_them():
    before = _private.warning_sink()
    with warnings.catch_warnings(record=True):
        assert _private.warning_sink() != before
    assert _private.warning_sink() == before


def test_two_jitted_functions_have_equal_options_only_if_they_were_given_the_same():
    device = jnp.ones(()).sharding
    given = [{}, {"static_argnums": 0}, {"donate_argnums": 0}, {"out_shardings": device}]
    made = [[_private.jit_options(jax.jit(lambda x: x, **each)) for each in given] for _ in "ab"]
    assert [[a == b for b in made[1]] for a in made[0]] == [[a == b for b in given] for a in given]


def test_integers_are_concrete_under_a_derivative_alone():
    seen = []

    def note(x):
        seen.append((_private.results_are_concrete(), not isinstance(x.argmax(), jax.core.Tracer)))
        return x.sum()

    for transform in (lambda f: f, jax.grad, jax.vmap, jax.jit, lambda f: jax.jit(jax.grad(f))):
        transform(note)(jnp.ones((2, 2)))
    assert seen == [(True, True)] * 2 + [(False, False)] * 3


def test_only_the_innermost_trace_tells_whether_a_derivative_is_taken():
    seen = []

    def note(x):
        seen.append(_private.is_differentiating())
        return x.sum()

    jax.grad(note)(x := jnp.ones((2, 2)))
    jax.jvp(note, (x,), (x,))
    jax.grad(lambda x: jax.vmap(note)(x).sum())(x)
    jax.jit(note)(x)
    assert seen == [True, True, False, False]


def test_a_scalar_constant_is_a_literal_of_its_trace():
    seen = []
    jax.make_jaxpr(lambda x: seen.extend(map(_private.literal, (jnp.array(-1), x, 2))))(1)
    assert seen == [-1, None, None]


def test_the_sizes_of_jax_export_are_left_as_they_are():
    _private.intercept_sizes(questions._answer)
    (size,) = jax.export.symbolic_shape("n")
    assert type(size).__module__.startswith(_private.SIZE_ALGEBRA)
    assert size != 45 and size >= 1 and {size: 1}[size]
    with pytest.raises(core.InconclusiveDimensionOperation):
        assert size > 3


def test_a_search_is_one_equation_or_is_expanded():
    closed = jax.make_jaxpr(lambda x: jnp.searchsorted(x, 1.0, "right"))(jnp.ones(3))
    eqns = [*jaxprs.every_eqn(closed.eqns)]
    whole = [eqn for eqn in eqns if eqn.primitive.name == "call_hi_primitive"]
    assert [*map(_private.search_side, whole)] == ["right"] or "scan" in str(closed)


def test_jax_decides_array_equal_by_a_test_in_that_function():
    home = inspect.unwrap(jnp.array_equal).__globals__["__name__"]
    assert _private.Asker(home, "array_equal").decides
    assert not _private.Asker(home, "trapezoid").decides


def test_checkify_takes_a_rule_for_a_primitive_of_ours():
    primitive = core.Primitive("toy")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *avals, jaxpr: jaxpr.out_avals)
    _private.check_as_call(primitive, contextlib.nullcontext)
    closed = jax.make_jaxpr(jnp.log)(1.0)
    checked = checkify.checkify(lambda x: primitive.bind(x, jaxpr=closed), checkify.nan_checks)
    assert "nan" in checked(-1.0)[0].get()


def test_our_ordered_callback_is_a_debug_callback():
    seen = []
    run = jax.jit(lambda x: _private.ordered_on_any_devices(seen.append, x))
    jax.vmap(run)(jnp.arange(3))
    jax.effects_barrier()
    assert seen == [0, 1, 2]


def test_a_checkpoint_asks_the_amended_rule_about_a_callback(monkeypatch):
    def noting(rule, *args):
        asked.append(args[-1].primitive.name)
        return rule(*args)

    asked, rules = [], partial_eval.partial_eval_jaxpr_custom_rules
    for primitive, rule in [*rules.items()]:
        monkeypatch.setitem(rules, primitive, rule)
    _private.amend_recomputation(noting)
    jax.grad(jax.checkpoint(lambda x: jax.debug.callback(id, x) or jnp.sin(x)))(1.0)
    assert "debug_callback" in asked


def test_every_named_call_has_one_code():
    assert _private.only_names_a_scope(jax.named_call(abs, name="size"))
    assert not _private.only_names_a_scope(jax.grad(abs))


def test_complex_parts_are_transposed_at_full_width_with_the_mode_off():
    _private.transpose_complex_parts_in(wide.enabled_for)
    with wide.enabled():
        _, back = jax.vjp(lambda z: z.conj().imag + z.real, jnp.asarray(1j))
        one = jnp.asarray(1.0)
    with wide.allowed():
        assert np.asarray(back(one)[0]) == np.complex128(1 + 1j)


def test_a_context_decorator_closes_over_its_manager_and_its_function():
    manager = contextlib.contextmanager(lambda: (yield))()
    cells = _private.context_decorators_cells(manager(len))
    assert [cell.cell_contents for cell in cells] == [manager, len]
    assert manager._recreate_cm() is not manager
    assert not _private.context_decorators_cells(lambda: None)


def test_a_jaxpr_is_as_high_as_its_equations():
    for fn in jnp.sin, jnp.frexp, lambda x: jnp.searchsorted(x, x):
        jaxpr = jax.make_jaxpr(fn)(jnp.ones(3)).jaxpr
        assert (
            jaxpr.replace(**{"is_high": False} | _private.level_of(jaxpr.eqns)).is_high
            == jaxpr.is_high
        )


def test_the_registry_has_a_classs_tree_functions():
    class Box:
        pass

    functions = lambda _: ((), None), lambda *_: Box()
    assert _private.tree_functions(Box) == ()
    jax.tree_util.register_pytree_node(Box, *functions)
    assert _private.tree_functions(Box) == functions
