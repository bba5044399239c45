"""Every use of a library's private API, with its reason. tests/test_assumptions.py covers each.

All that is known of Flax is in `flax.py`. One more use is no name that could be imported: guards
read `array.aval`, which takes 0.06 µs where `jax.typeof` takes over 1 µs.
"""

import contextlib
import functools
import gc
import sys
import warnings
from collections.abc import Callable, Iterable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import (
    array,
    checkify,
    config,
    debugging,
    dispatch,
    effects,
    source_info_util,
    tree_util,
)
from jax._src.export import shape_poly
from jax._src.interpreters import ad
from jax._src.interpreters.partial_eval import DynamicJaxprTrace
from jax.extend import core
from jax.interpreters import mlir, partial_eval

# The type of concrete arrays. The public way to it makes an array, which starts a backend.
ARRAY: type = array.ArrayImpl


def settings() -> Any:
    """All the JAX state that a trace depends on. No public call includes the named axes."""
    return config.trace_context()


def staged() -> Any:
    """Undoes `jax.ensure_compile_time_eval`, which would evaluate an input that is made in it."""
    return config.eager_constant_folding(False)


def explicit_wide_types() -> Any:
    """Sets `jax_explicit_x64_dtypes` for this thread, which no public call does."""
    return config.explicit_x64_dtypes("allow")


def forget_failed_effects() -> None:
    """Let later programs run. JAX 0.10 hands a callback's failure on to each that has effects."""
    dispatch.runtime_tokens.clear()


def scope_names(eqn: Any) -> list[str]:
    """The scopes around an equation, and as "vmap()" the transformations, which text mixes up."""
    stack = eqn.source_info.name_stack.stack
    return [f"{s.name}()" if type(s) is source_info_util.Transform else s.name for s in stack]


def staging_trace() -> Any:
    """The innermost of JAX's traces that records operations, or else the outermost of all."""
    with core.take_current_trace() as trace:
        while type(trace) is not DynamicJaxprTrace and hasattr(trace, "parent_trace"):
            trace = trace.parent_trace
        return trace


def is_staged() -> bool:
    """Whether `jax.jit` or the like is recording operations. To try one would record it."""
    return type(staging_trace()) is DynamicJaxprTrace


def is_differentiating() -> bool:
    """Whether the innermost of JAX's traces takes a derivative."""
    with core.take_current_trace() as trace:
        return type(trace) in (ad.JVPTrace, ad.LinearizeTrace)


def results_are_concrete() -> bool:
    """Whether only derivatives are being taken, under which a program's integers are concrete."""
    with core.take_current_trace() as trace:
        while type(trace) in (ad.JVPTrace, ad.LinearizeTrace):
            trace = trace.parent_trace
        return not hasattr(trace, "parent_trace")


SIZE_ALGEBRA = "jax._src.export."  # the modules that simplify and compare symbolic sizes
# JAX's own `==` on a size mostly picks between two ways to one result. In the modules that mirror
# NumPy and SciPy it may pick the result, as in `array_equal`, unless it is in one of these.
_MIRRORS = tuple(f"jax._src.{name}." for name in ("numpy", "scipy", "nn", "image", "third_party"))
_SHORTCUTS = {"_concatenate_array", "_in1d", "digitize", "trapezoid", "vectorize"}


class Asker(NamedTuple):
    """The function that tests a symbolic size."""

    module: str
    function: str

    @property
    def decides(self) -> bool:
        """Whether this function of JAX's may give another result if two sizes are equal."""
        return self.module.startswith(_MIRRORS) and self.function not in _SHORTCUTS


@functools.cache
def intercept_sizes(answer: Callable[..., Any]) -> None:
    """Have `answer` reply to each question about a symbolic size, for which JAX has no hook.

    It is given the special method's name, JAX's own method, the `Asker`, and the operands.
    """

    def intercepted(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        def method(*args: object) -> Any:
            frame = sys._getframe(1)
            module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
            return answer(name, original, Asker(module, function.partition(".<")[0]), *args)

        return method

    cls = shape_poly._DimExpr
    for name in "eq", "ne", "ge", "gt", "le", "lt", "bool", "hash", "str", "repr":
        setattr(cls, f"__{name}__", intercepted(name, getattr(cls, f"__{name}__", lambda _: True)))


def check_as_call(primitive: core.Primitive, mode: Callable[[], Any]) -> None:
    """Have `checkify` look into a primitive's `jaxpr`, in this mode. It has no public hook."""

    def rule(*args: Any, jaxpr: core.ClosedJaxpr) -> Any:
        first = len(args) - len(jaxpr.in_avals)
        *context, error, enabled = args[:first]
        with mode():
            return checkify.checkify_jaxpr(*context, jaxpr, enabled, error, *args[first:])

    checkify.error_checks[primitive] = rule


@functools.cache
def transpose_complex_parts_in(mode: Callable[[Any], Any]) -> None:
    """Have `real`, `imag` and `conj` be transposed in the mode that the cotangent's dtype needs.

    JAX's rules make a 32-bit zero for a 64-bit cotangent, and raise. Nothing else changes.
    """

    def in_mode(rule: Callable[..., object], given: Any, *args: object, **params: object) -> object:
        with mode(getattr(given, "dtype", None)):
            return rule(given, *args, **params)

    for each in jax.lax.real_p, jax.lax.imag_p, jax.lax.conj_p:
        ad.primitive_transposes[each] = functools.partial(in_mode, ad.primitive_transposes[each])


class _Shardable(debugging.OrderedDebugEffect):
    """The effect of an ordered debug callback that several devices may have."""


@functools.cache
def _shardable() -> _Shardable:
    """That effect. On several devices it is lowered as an unordered one, which JAX can place."""

    def lower(context: Any, *args: Any, effect: object, **params: Any) -> Any:
        axes = context.module_context.axis_context
        if type(effect) is _Shardable and getattr(axes, "num_devices", 2) > 1:
            context.set_tokens_out(context.tokens_in)
            effect = debugging.debug_effect
        return debugging.debug_callback_lowering(context, *args, effect=effect, **params)

    effects.shardable_ordered_effects.add_type(_Shardable)
    for platform in "cpu", "gpu", "tpu":
        mlir.register_lowering(debugging.debug_callback_p, lower, platform, cacheable=False)
    return _Shardable()


def ordered_on_any_devices(callback: Callable[..., object], *arrays: object) -> None:
    """A `jax.debug.callback` that is ordered unless the program turns out to be spread out."""

    def run(*arrays: object) -> tuple[()]:
        callback(*arrays)
        return ()

    debugging.debug_callback_p.bind(*arrays, callback=run, effect=_shardable(), partitioned=False)


def amend_recomputation(amended: Callable[..., Any]) -> None:
    """Give `amended` JAX's rule for how `jax.checkpoint` splits a debug callback or a `while`.

    JAX recomputes both, effects included. A primitive of ours would hide them from other rules.
    """
    rules = partial_eval.partial_eval_jaxpr_custom_rules
    for each in debugging.debug_callback_p, jax.lax.while_p:
        rules[each] = functools.partial(amended, rules[each])


def search_side(eqn: Any) -> str | None:
    """The `side` of a `searchsorted` in one vector, if JAX has staged that as this one equation."""
    inner = eqn.params.get("_prim")
    is_search = type(inner).__name__ == "SearchSorted" and eqn.invars[0].aval.ndim == 1
    return str(inner.side) if is_search else None


def level_of(eqns: Iterable[Any]) -> dict[str, Any]:
    """The keywords that tell a new jaxpr whether JAX must expand any of its equations first."""
    each = (e.primitive.is_high(*[x.aval for x in e.invars], **e.params) for e in eqns)
    return {"is_high": True} if any(each) else {}


def has_effects(trace: Any) -> bool:
    """Whether a trace has recorded an operation with effects so far. Only its jaxpr would tell."""
    eqns = (eqn() if callable(eqn) else eqn for eqn in trace.frame.tracing_eqns)
    return any(eqn is not None and eqn.effects for eqn in eqns)


def literal(value: object) -> Any:
    """The Python number that a tracer is a constant of, as `jnp.array(0)` is, or else None."""
    atom = getattr(value, "val", None) if isinstance(value, jax.core.Tracer) else None
    return np.asarray(atom.val).item() if isinstance(atom, core.Literal) else None


def primal(value: Any) -> Any:
    """A value without the tangents of the derivatives that are being taken right now.

    `stop_gradient` would stop those that are taken of the whole program too.
    """
    return primal(value.primal) if hasattr(type(value), "primal") else value


def is_of_another_program(value: object) -> bool:
    """Whether it is a tracer of a program other than the one that is being recorded."""
    trace = value._trace if isinstance(value, jax.core.Tracer) else None
    return type(trace) is DynamicJaxprTrace and trace is not staging_trace()


def is_batched(value: object) -> bool:
    """Whether a value that was staged under `vmap` differs between rows. No public call tells."""
    return getattr(value, "batch_dim", None) is not None


SUPPRESSED = "_exceptions"  # where `contextlib.suppress` keeps what it was given


RULES = "fun", "jvp", "fwd", "bwd"  # where `custom_jvp` and `custom_vjp` keep their functions
# The code of every function that `functools.singledispatch` makes, which has no type of its own.
DISPATCHES = functools.singledispatch(len).__code__  # type: ignore[attr-defined]

_IN_CONTEXT = contextlib.ContextDecorator()(len).__code__


def context_decorators_cells(fn: FunctionType) -> tuple[CellType, ...]:
    """The cells of the manager and of the function, if a `ContextDecorator` has made `fn`."""
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
    return (cells["self"], cells["func"]) if fn.__code__ is _IN_CONTEXT else ()


_NAMING = jax.named_call(len).__code__


def only_names_a_scope(fn: object) -> bool:
    """Whether `jax.named_call` has made `fn`, which then passes its arguments on as they are."""
    return type(fn) is FunctionType and fn.__code__ is _NAMING


WHERE = "_where"  # the name of the `jit` inside `jnp.where`, which is all that marks it in a jaxpr


def reload_rules() -> list[Any] | None:
    """How IPython's `%autoreload` updates each type, if it is loaded. It has no public hook."""
    extension = sys.modules.get("IPython.extensions.autoreload")
    return extension.UPDATE_RULES if extension else None


def parts_of_key(key: object) -> list[Any]:
    """The function in what `functools.cmp_to_key` gives, and then its object. None is public."""
    return [part for part in gc.get_referents(key) if part is not type(key)]


def mapping_of(view: Any) -> Any:
    """The dict behind a view or a `MappingProxyType`, which neither gives out."""
    return gc.get_referents(view)[0]


def is_generated(method: Any) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote it, which shows only in the name of its file."""
    inner = getattr(method, "__wrapped__", method)
    return getattr(getattr(inner, "__code__", None), "co_filename", "") == "<string>"


def tree_functions(cls: type) -> tuple[Callable[..., object], ...]:
    """The flatten and unflatten functions that are registered for a class.

    Only the garbage collector is told of them: each class twice, and then any functions of its own.
    """
    held = gc.get_referents(tree_util.default_registry)
    ends = [at for at in range(1, len(held)) if held[at] is cls and held[at - 1] is cls]
    found = held[ends[-1] + 1 :][:2] if ends else []
    return tuple(x for x in found if callable(x) and not isinstance(x, type))


def is_spent_state(cls: type) -> bool:
    """Equinox leaves one in a `State` that was updated. It has no contents, so it is a constant."""
    return cls.__module__ == "equinox.nn._stateful" and cls.__name__ == "_Sentinel"


def is_partials_shim(cls: type) -> bool:
    """Where a `jax.tree_util.Partial` of a partial keeps the inner one."""
    return cls.__module__ == "jax._src.tree_util" and cls.__name__ == "_HashableCallableShim"


def numpy_stream() -> Any:
    """The generator behind `np.random.normal` and the like, which has no public name."""
    return sys.modules["numpy"].random.normal.__self__


def numpyro_handlers() -> int:
    """How many of NumPyro's effect handlers are in force. It has no public way to ask."""
    primitives = sys.modules.get("numpyro.primitives")
    return len(primitives._PYRO_STACK) if primitives else 0


def warning_sink() -> object:
    """What shows a warning. Nothing public tells that `catch_warnings` is recording."""
    return vars(warnings).get("_showwarnmsg_impl")


def jit_options(jitted: Any) -> tuple[object, ...]:
    """All that `jax.jit` was told of a function. Nothing public gives its shardings."""
    info = jitted._jit_info
    return tuple(getattr(info, name) for name in type(info).__annotations__ if name[:4] != "fun_")
