"""All that autojit knows of Flax, most of which is private to it. Flax is never imported here."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax

LINEN = "flax.linen", "flax.core.scope"  # the modules that hold a Linen call's state


def linen_parent() -> Any:
    """The Linen module that is running, which would adopt a new one. Linen has no public way."""
    linen = sys.modules.get("flax.linen.module")
    return linen and linen._context.module_stack[-1]


class Counter(NamedTuple):
    """One of Linen's counts, of the layers of a class or of the draws from a stream."""

    table: dict[Any, Any]
    name: str
    value: int


def _running_linen_modules() -> list[Any]:
    linen = sys.modules.get("flax.linen.module")
    return [x for x in linen._context.module_stack if x is not None and x.scope] if linen else []


def _leaves(tables: list[Any]) -> Iterator[tuple[Any, Any, Any]]:
    """Each dict among these and inside them, with each key and value that is no dict."""
    for table in tables:
        tables += [value for value in table.values() if type(value) is dict]
        yield from ((table, key, x) for key, x in table.items() if type(x) is not dict)


def linen_counters() -> dict[tuple[int, str], Counter]:
    """The counters that the running Linen modules can move, by their table's id and their name."""
    modules = _running_linen_modules()
    tables = [module._state.autoname_cursor for module in modules]
    tables += [module.scope.root.rng_counters for module in modules[-1:]]
    return {(id(table), name): Counter(table, name, x) for table, name, x in _leaves(tables)}


def linen_variables() -> dict[tuple[int, str], object]:
    """The variables that the running Linen modules can set, by their dict's id and their name."""
    roots = [module.scope.root for module in _running_linen_modules()[-1:]]
    every = ((root, *item) for root in roots for item in root._variables.items())
    tables = [table for root, name, table in every if root.is_mutable_collection(name)]
    return {(id(table), name): value for table, name, value in _leaves(tables)}


def is_linen_module(fn: object) -> bool:
    """Whether it is a class whose new instances join the Linen module that is running."""
    linen = sys.modules.get("flax.linen")
    return bool(linen and isinstance(fn, type) and issubclass(fn, linen.Module))


def contains_its_state(name: str, modules: Iterable[str]) -> bool:
    """Whether a function makes and drops all the state that the calls inside it use."""
    is_entry = name in ("init", "apply", "init_with_output")
    return is_entry and any(module.startswith("flax.linen") for module in modules)


def takes_seeds(package: str, name: str) -> bool:
    """Whether it is `nnx.Rngs`, which would need the value of a seed that is not a key."""
    return (package, name) == ("flax", "Rngs")


def is_nnx_class(cls: type) -> bool:
    """Whether its instances carry a stamp."""
    return any(parent.__module__.startswith("flax.nnx") for parent in cls.__mro__)


def is_nnx_variable(cls: type) -> bool:
    """Whether it is a class of `nnx.Variable`."""
    nnx = sys.modules.get("flax.nnx")
    return bool(nnx and issubclass(cls, nnx.Variable))


def data_marker(obj: object) -> Callable[[object], object] | None:
    """What marks a new attribute of `obj` as data, if it has to be: NNX takes no tracer for one."""
    nnx = sys.modules.get("flax.nnx")
    return nnx.data if nnx and isinstance(obj, nnx.Pytree) else None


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


def is_nnx_custom_vjp(maker: object) -> bool:
    """Whether it is `nnx.custom_vjp`, or one of the classes that it makes, which are private."""
    home = sys.modules.get("flax.nnx.transforms.autodiff")
    names = "custom_vjp", "CustomVjp", "SimpleCustomVjp"
    return home is not None and any(maker is vars(home).get(name, home) for name in names)


def nnx_custom_vjp_with(like: Any, fun: object, fwd: object = None, bwd: object = None) -> Any:
    """An `nnx.custom_vjp` function in the mode of `like`, with other rules. A copy shares them."""
    mode = {"graph": like.graph} if "graph" in vars(like) else {}
    twin = type(like)(fun, like.nondiff_argnums, **mode)
    if fwd and bwd:
        twin.defvjp(fwd, bwd, like.symbolic_zeros)
    return twin


def nnx_opaque(cls: type) -> bool:
    """Whether its instances are constants: those functions, and the table of data attributes."""
    is_table = cls.__module__ == "flax.typing" and cls.__name__ == "HashableMapping"
    return is_table or is_nnx_jit(cls) or is_nnx_custom_vjp(cls)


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


def is_bookkeeping(path: str) -> bool:
    """Whether a path leads into slots that Flax keeps for itself."""
    return "._pytree__" in path or "._var_metadata" in path


def clears_cached_graphs() -> bool:
    """Take what `nnx.cached_partial` has left for an NNX transformation, and return True."""
    graphs = sys.modules.get("flax.nnx.graphlib") or sys.modules["flax.nnx.graph"]
    graphs.GRAPH_CONTEXT.tmp_static_cache = None
    return True


def is_hijax_variable(cls: type) -> bool:
    """Whether it is the class of `nnx.Variable(..., hijax=True)`."""
    return cls.__name__ == "HijaxVariable" and cls.__module__ == "flax.nnx.variablelib"


@functools.cache
def open_hijax_variables(is_ours: Callable[[object], bool]) -> None:
    """Let those for which `is_ours` holds be read and set as outside a trace, with no primitive."""
    home = vars(sys.modules["flax.nnx.variablelib"])
    read, write = home["_get_hijax_state"], home["_set_hijax_state"]

    def get_state(held: Any) -> Any:
        return held._treedef.unflatten(held._leaves) if is_ours(held) else read(held)

    def set_state(held: object, variable: object) -> None:
        if not is_ours(held):
            return write(held, variable)  # type: ignore[no-any-return]
        leaves, treedef = jax.tree.flatten(variable)
        object.__setattr__(held, "_leaves", tuple(leaves))
        return object.__setattr__(held, "_treedef", treedef)

    home.update(_get_hijax_state=get_state, _set_hijax_state=set_state)
