"""Every use of a library's private API, with its reason. tests/test_assumptions.py covers each.

Two more are not names that could be imported. Guards read `array.aval`, which takes 0.06 µs
where `jax.typeof` takes over 1 µs. And one shortcut reads reference counts, with an exact check
behind it.
"""

import functools
import gc
import sys
from collections.abc import Callable
from typing import Any

from jax._src import array, config

# The type of concrete arrays. The public way to it makes an array, which starts a backend.
ARRAY: type = array.ArrayImpl


def settings() -> Any:
    """All the JAX state that a trace depends on. No public call includes the named axes."""
    return config.trace_context()


def staged() -> Any:
    """Undoes `jax.ensure_compile_time_eval`, which would evaluate an input that is made in it."""
    return config.eager_constant_folding(False)


SUPPRESSED = "_exceptions"  # where `contextlib.suppress` keeps what it was given


RULES = "fun", "jvp", "fwd", "bwd"  # where `custom_jvp` and `custom_vjp` keep their functions
LINEN = "flax.linen", "flax.core.scope"  # the modules that hold a Linen call's state
# The code of every function that `functools.singledispatch` makes, which has no type of its own.
DISPATCHES = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


WHERE = "_where"  # the name of the `jit` inside `jnp.where`, which is all that marks it in a jaxpr


def linen_parent() -> Any:
    """The Linen module that is running, which would adopt a new one. Linen has no public way."""
    linen = sys.modules.get("flax.linen.module")
    return linen and linen._context.module_stack[-1]


def reload_rules() -> list[Any] | None:
    """How IPython's `%autoreload` updates each type, if it is loaded. It has no public hook."""
    extension = sys.modules.get("IPython.extensions.autoreload")
    return extension.UPDATE_RULES if extension else None


def mapping_of(view: Any) -> Any:
    """The dict behind a view or a `MappingProxyType`, which neither gives out."""
    return gc.get_referents(view)[0]


def is_generated(method: Any) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote it, which shows only in the name of its file."""
    inner = getattr(method, "__wrapped__", method)
    return getattr(getattr(inner, "__code__", None), "co_filename", "") == "<string>"


def checkpointed_while(cond: Callable[..., Any], body: Callable[..., Any], start: Any) -> Any:
    """The one `while` with no bound that reverse mode can cross."""
    from equinox.internal import while_loop

    return while_loop(cond, body, start, kind="checkpointed", checkpoints=32)


# Flax NNX lets an object change only under the JAX trace that made it. Our regions are traces
# that the user never asked for, so objects must stay writable inside them.

NNX_STAMP, NNX_STATE = "_trace_state", "_pytree__state"
# The modules that see an object only as a graph, whose attributes are in sorted order.
NNX_GRAPHS = "flax.nnx.graph", "flax.nnx.transforms", "flax.nnx.training.optimizer"


def without_nnx_slots(path: str) -> str:
    """A path as the user would write it, less the slots in which variables and states keep data."""
    return path.replace("._raw_value", "").replace("._mapping[", "[")


def is_nnx_jit(cls: type) -> bool:
    """What `nnx.jit` makes finds its context by its own identity, so a copy would not work."""
    return cls.__module__.startswith("flax.nnx.transforms") and cls.__name__ == "JitWrapped"


def nnx_opaque(cls: type) -> bool:
    """Whether it is that, or Flax's table of which attributes are data: a hashable value."""
    return is_nnx_jit(cls) or cls.__module__ == "flax.typing" and cls.__name__ == "HashableMapping"


def nnx_flags(value: Any) -> bool:
    """Whether it is the metadata of a variable that has none but Flax's own three flags."""
    own = type(value) is dict and len(value) == 3 and [*map(type, value.values())] == [bool] * 3
    return own and value.keys() == {"hijax", "ref", "eager_sharding"}


def nnx_stamp(also_valid: Callable[[], bool] | None, like: Any = None) -> Any:
    """A stamp for the current trace, or that of `like`, which also holds while `also_valid()`."""
    if also_valid is None:
        return sys.modules["flax.nnx.tracers"].TraceState()
    stamp = _lenient_stamp(also_valid)()
    if like is not None:
        stamp._jax_trace = like._jax_trace
    return stamp


@functools.cache
def _lenient_stamp(also_valid: Callable[[], bool]) -> type:
    base = sys.modules["flax.nnx.tracers"].TraceState

    def is_valid(self: Any) -> bool:
        return bool(base.is_valid(self)) or also_valid()

    return type("TraceState", (base,), {"__slots__": (), "is_valid": is_valid})


def is_spent_state(cls: type) -> bool:
    """Equinox leaves one in a `State` that was updated. It has no contents, so it is a constant."""
    return cls.__module__ == "equinox.nn._stateful" and cls.__name__ == "_Sentinel"


def is_partials_shim(cls: type) -> bool:
    """Where a `jax.tree_util.Partial` of a partial keeps the inner one."""
    return cls.__module__ == "jax._src.tree_util" and cls.__name__ == "_HashableCallableShim"


def numpy_stream() -> Any:
    """The generator behind `np.random.normal` and the like, which has no public name."""
    return sys.modules["numpy"].random.normal.__self__
