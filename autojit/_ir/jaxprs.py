"""Make and run jaxprs, and the few array operations that must come out as one exact primitive."""

import functools
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from autojit._context.ownership import HOME

Env = dict[Any, Any]
MARK = "autojit.iteration"  # the name scope around each iteration that ran as Python

source_info_util.register_exclusion(HOME.rstrip(os.sep))  # JAX then points at the user's line.

# Stands for an input that was found in mid-trace. It is replaced before anything is lowered.
input_p = core.Primitive("autojit_input")
input_p.def_abstract_eval(lambda *, index, aval: aval)


def new_input(index: int, aval: Any) -> Any:
    return input_p.bind(index=index, aval=aval)


def trace(fn: Callable[..., Any], avals: Sequence[Any] = ()) -> Any:
    return jax.make_jaxpr(lambda *args: fn(*args))(*avals)  # JAX caches by function.


def is_jax(value: Any) -> bool:
    return issubclass(type(value), (jax.Array, jax.core.Tracer)) or isinstance(value, jax.Array)


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not is_literal(atom)]


def own_outputs(closed: Any) -> list[bool]:
    """For each output, whether it is more than a value of the trace around it."""
    pairs = zip(closed.jaxpr.constvars, closed.consts, strict=True)
    outer = {var for var, value in pairs if isinstance(value, jax.core.Tracer)}
    return [is_literal(atom) or atom not in outer for atom in closed.jaxpr.outvars]


def used_by(eqns: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The variables among these results and these equations' operands, each once."""
    atoms = [*results, *(atom for eqn in eqns for atom in eqn.invars)]
    return list(dict.fromkeys(variables(atoms)))


def needed(
    eqns: Sequence[Any], outputs: Iterable[Any], known: Iterable[Any] = (), effects: bool = True
) -> list[Any]:
    """The equations that lead from the `known` variables to the outputs, or to any effect."""
    known = set(known)
    live, kept = set(variables(outputs)) - known, []
    for eqn in reversed(eqns):
        if not live.isdisjoint(eqn.outvars) or (effects and has_effects(eqn)):
            live.update(var for var in variables(eqn.invars) if var not in known)
            kept.append(eqn)
    return kept[::-1]


def has_effects(thing: Any) -> bool:
    """Of an equation or a jaxpr. Naming a mesh axis is an effect only for JAX's bookkeeping."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in thing.effects)


def fetch(env: Env, atom: Any) -> Any:
    return atom.val if is_literal(atom) else env[atom]


def bind(eqn: Any, args: Sequence[Any]) -> list[Any]:
    """Run one equation under the current trace, with the user's line and without our marks."""
    own = tuple(s for s in eqn.source_info.name_stack.stack if not s.name.startswith(MARK))
    names = source_info_util.current_name_stack() + source_info_util.NameStack(own)
    with (
        source_info_util.user_context(eqn.source_info.traceback, name_stack=names),
        eqn.ctx.manager,
    ):
        result = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def run(eqns: Iterable[Any], env: Env) -> None:
    for eqn in eqns:
        env.update(zip(eqn.outvars, bind(eqn, [fetch(env, a) for a in eqn.invars]), strict=True))


def environment(closed: Any, args: Sequence[Any] = ()) -> Env:
    jaxpr = closed.jaxpr
    return dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))


def inner_jaxprs(eqn: Any) -> list[Any]:
    return list(core.jaxprs_in_params(eqn.params))


def every_eqn(eqns: Iterable[Any]) -> Iterable[Any]:
    for eqn in eqns:
        yield eqn
        for inner in inner_jaxprs(eqn):
            yield from every_eqn(inner.eqns)


# Types


def dtype_of(kind: type) -> Any:
    return jax.dtypes.canonicalize_dtype(kind)


def cast(value: Any, dtype: Any, weak: bool) -> Any:
    aval = jax.typeof(value)
    if (aval.dtype, aval.weak_type) == (dtype, weak) and is_jax(value):
        return value
    convert = core.primitives.convert_element_type_p
    return convert.bind(value, new_dtype=np.dtype(dtype), weak_type=weak, sharding=None)


def with_shape(aval: Any, shape: Sequence[int]) -> Any:
    """`aval` with leading axes added or dropped, which are not sharded."""
    spec = ((None,) * len(shape) + tuple(aval.sharding.spec))[-len(shape) :] if shape else ()
    sharding = aval.sharding.update(spec=jax.sharding.PartitionSpec(*spec))
    return aval.update(shape=tuple(shape), sharding=sharding)


def _varying(aval: Any) -> frozenset[Any]:
    return frozenset(aval.manual_axis_type.varying)


def spread(aval: Any, others: Sequence[Any]) -> Any:
    """`aval`, laid out over devices as the most spread out of `others` is."""
    best = max(
        others, key=lambda a: (len(_varying(a)), any(a.sharding.spec), not a.sharding.mesh.empty)
    )
    return (
        best.update(dtype=aval.dtype, weak_type=aval.weak_type)
        if best.dtype != aval.dtype or best.weak_type != aval.weak_type
        else best
    )


def conform(value: Any, aval: Any) -> Any:
    """`value` with exactly the type `aval`, whose shape it has already."""
    if type(value) is int and jnp.issubdtype(aval.dtype, jnp.number):
        value = np.asarray(value, aval.dtype)
    value = value if jax.typeof(value) == aval else cast(value, aval.dtype, aval.weak_type)
    now = jax.typeof(value)
    if missing := _varying(aval) - _varying(now):
        value = lax.pcast(value, tuple(missing), to="varying")
    if tuple(now.sharding.spec) != tuple(aval.sharding.spec) and any(aval.sharding.spec):
        value = jax.sharding.reshard(value, aval.sharding)
    return value


def zeros(aval: Any) -> Any:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
        return conform(lax.empty(aval.shape, aval.dtype), aval)
    return conform(lax.full(aval.shape, 0, aval.dtype), aval)


# Operations


def where(test: Any, yes: Any, no: Any) -> Any:
    return lax.select(jnp.asarray(test), *jnp.broadcast_arrays(yes, no))


_SCALAR: dict[str, Callable[..., Any]] = {
    "Add": lax.add, "Sub": lax.sub, "Mult": lax.mul, "Div": lax.div, "USub": lax.neg,
    "PositiveFloorDiv": lax.div, "PositiveMod": lax.rem, "FloorDiv": jnp.floor_divide,
    "Mod": jnp.remainder, "Pow": jnp.power, "Min": lax.min, "Max": lax.max, "Abs": lax.abs,
    "LShift": lax.shift_left, "RShift": jnp.right_shift, "BitAnd": lax.bitwise_and,
    "BitOr": lax.bitwise_or, "BitXor": lax.bitwise_xor, "Invert": lax.bitwise_not,
    "UAdd": operator.pos, "Eq": lax.eq, "NotEq": lax.ne, "Lt": lax.lt, "LtE": lax.le,
    "Gt": lax.gt, "GtE": lax.ge,
}  # fmt: skip


def scalar_operation(name: str, args: Sequence[Any], kind: type) -> Any:
    """One of Python's operators on scalars, with a weak result of type `kind`."""
    if name in ("Not", "Bool"):
        truth = args[0] if jax.typeof(args[0]).dtype == bool else args[0] != 0
        return lax.bitwise_not(truth) if name == "Not" else truth
    test, operands = (args[:1], args[1:]) if name == "Select" else ([], args)
    dtypes = [dtype_of(kind), *(jax.typeof(arg).dtype for arg in operands)]
    dtype = functools.reduce(np.promote_types, dtypes) if kind is bool else dtypes[0]
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    same = [cast(arg, dtype, dtype != np.bool_) for arg in operands]
    if name == "Pow" and type(args[1]) is int and (args[1] >= 0 or kind is not int):
        return lax.integer_pow(same[0], args[1])
    result = lax.select(*test, *same) if test else _SCALAR[name](*same)
    return (
        result
        if kind is complex and name == "Abs"
        else cast(result, dtype_of(kind), kind is not bool)
    )


@jax.custom_jvp
def integer_power(base: Any, exponent: Any) -> Any:
    """`base ** exponent` for a traced int, with a Python int's derivatives at 0 to every order."""
    return base**exponent


@integer_power.defjvp
def _slope(primals: Any, tangents: Any) -> Any:
    base, exponent = primals
    lower = integer_power(base, jnp.where(exponent == 0, 0, exponent - 1))
    return integer_power(base, exponent), tangents[0] * (exponent * lower)


def window(array: Any, starts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """A slice of the leading axes, at starts that are known to be in range."""
    rest = array.shape[len(starts) :]
    return lax.dynamic_slice(
        array, _starts(array, starts), (*sizes, *rest), allow_negative_indices=False
    )


def _starts(array: Any, starts: Sequence[Any]) -> list[Any]:
    index = dtype_of(int)
    given = [
        cast(start, index, True) if is_jax(start) and start.dtype != index else start
        for start in starts
    ]
    return given + [0] * (array.ndim - len(starts))


def element(array: Any, index: Sequence[Any]) -> Any:
    if all(type(i) is int for i in index):
        return array[tuple(index)]
    return lax.squeeze(window(array, index, [1] * len(index)), range(len(index)))


def replace(array: Any, starts: Sequence[Any], update: Any) -> Any:
    return lax.dynamic_update_slice(
        array, update, _starts(array, starts), allow_negative_indices=False
    )


def unstack(array: Any) -> list[Any]:
    return list(jnp.unstack(array))


def concatenate(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else lax.concatenate(arrays, 0)


def take(array: Any, indices: Sequence[int]) -> Any:
    """Rows at fixed positions: a slice if they are evenly spaced."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    even = isinstance(indices, range) or (step and (np.diff(indices) == step).all())
    if not even:
        return array[np.asarray(indices)]
    low, high = sorted((indices[0], indices[-1]))
    rows = lax.slice_in_dim(array, low, high + 1, abs(step))
    return lax.rev(rows, (0,)) if step < 0 else rows
