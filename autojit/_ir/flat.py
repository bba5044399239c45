"""A loop body laid out for analysis: what makes each value, and what each depends on."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from autojit._ir import jaxprs, signatures
from autojit._ir.body import Body
from autojit._ir.jaxprs import Env, is_literal

# What a value depends on, as bits. Each carry has one more.
INDEX = 1
ORDER = 2  # an operation that has to run one iteration at a time


def bit(carry: int) -> int:
    return 4 << carry


def bits(carries: Iterable[int]) -> int:
    return sum(map(bit, set(carries)))


# JAX's own primitives mean the same under `vmap`, but for these. A `while` would run every
# iteration as long as the slowest, and a custom reverse rule would see cotangents already summed.
_UNBATCHED = {
    "while", "cond", "custom_vjp_call", "custom_lin", "rng_bit_generator", "rng_uniform",
    "after_all", "create_token", "device_put", "sharding_constraint", "axis_index", "psum", "pmax",
    "pmin", "ppermute", "all_gather", "all_to_all", "ragged_all_to_all", "dce_sink", "schur",
    "cholesky_update", "symmetric_product", "select_and_scatter", "ormqr",
}  # fmt: skip
_BATCHED = {"random_wrap", "random_unwrap", "random_clone", "iota_2x32_shape", "geqrf", "empty"} | {
    value.name
    for module in (core.primitives, jax.lax, jax.lax.linalg)
    for value in vars(module).values()
    if isinstance(value, core.Primitive) and value.name not in _UNBATCHED
}


def _is_batchable(eqn: Any) -> bool:
    # Keys of the `rbg` kinds give other numbers under `vmap`.
    return eqn.primitive.name in _BATCHED and not any(
        is_key(atom.aval) and "rbg" in atom.aval.dtype.name for atom in [*eqn.invars, *eqn.outvars]
    )


def is_batchable(eqns: Sequence[Any]) -> bool:
    return not any(map(jaxprs.has_effects, eqns)) and all(
        map(_is_batchable, jaxprs.every_eqn(eqns))
    )


def is_key(aval: Any) -> bool:
    return hasattr(aval, "dtype") and jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def is_ordered(dtype: Any) -> bool:
    """Whether it is a real number that has a least and a greatest value."""
    floats = "float16", "bfloat16", "float32", "float64"
    return getattr(dtype, "kind", "") in ("i", "u") or dtype.name in floats


def is_relabelling(eqn: Any) -> bool:
    """Whether it changes only how weak its operand's type is."""
    if eqn.primitive.name != "convert_element_type":
        return False
    return bool(eqn.invars[0].aval.dtype == eqn.params["new_dtype"])


class Flat:
    """`inner(eqn, on_carry)` gives a closed jaxpr to stand in for an equation, or None."""

    def __init__(self, body: Body, inner: Callable[[Any, bool], Any]) -> None:
        self.index, self.carry_in, self.fixed = body.index, body.carry_in, dict(body.fixed)
        self.const_vars = body.const_vars
        self.eqns: list[Any] = []
        self.opened: list[Any] = []
        self.entries: dict[int, Any] = {}  # for carries as they are before the first iteration
        self._inner, self._on_carry, names = inner, set(body.carry_in), dict[Any, Any]()
        self._add(body.eqns, names, None)
        self.carry_out, self.outputs = (
            [_renamed(names, atom) for atom in atoms] for atoms in (body.carry_out, body.outputs)
        )
        self._numbers: dict[Any, Any] = {}
        self._describe(jaxprs.needed(self.eqns, [*self.carry_out, *self.outputs]))
        self._number()

    def _add(self, eqns: Sequence[Any], names: Env, caller: Any) -> None:
        for eqn in eqns:
            atoms, results = [_renamed(names, atom) for atom in eqn.invars], eqn.outvars
            on_carry = not self._on_carry.isdisjoint(jaxprs.variables(atoms))
            if (closed := self._inner(eqn, on_carry)) is not None:
                jaxpr = closed.jaxpr
                self.opened.append(eqn)
                self.fixed.update(zip(jaxpr.constvars, closed.consts, strict=True))
                inside = dict(zip(jaxpr.invars, atoms, strict=True))
                self._add(jaxpr.eqns, inside, caller or eqn)
                names.update(
                    zip(results, [_renamed(inside, a) for a in jaxpr.outvars], strict=True)
                )
                continue
            if caller:  # One jaxpr may be opened many times.
                fresh = [core.Var(var.aval) for var in results]
                names.update(zip(results, fresh, strict=True))
                eqn = eqn.replace(outvars=fresh, source_info=caller.source_info)
            self.eqns.append(eqn.replace(invars=atoms))
            self._on_carry.update(eqn.outvars if on_carry else ())

    def _describe(self, eqns: list[Any]) -> None:
        self.eqns, self.maker = eqns, {var: eqn for eqn in eqns for var in eqn.outvars}
        self._needs = {var: bit(at) for at, var in enumerate(self.carry_in)} | {self.index: INDEX}
        for eqn in eqns:
            needs = self.needs(*eqn.invars) | (0 if is_batchable([eqn]) else ORDER)
            self._needs.update(dict.fromkeys(eqn.outvars, needs))

    def _number(self) -> None:
        seen: dict[Hashable, Any] = {}
        for eqn in self.eqns:
            operands = [*map(self.value, eqn.invars)]
            name = eqn.primitive.name
            if name == "stop_gradient" or is_relabelling(eqn):
                self._numbers[eqn.outvars[0]] = operands[0]
            elif name == "select_n" and len(set(operands[1:])) == 1:
                self._numbers[eqn.outvars[0]] = operands[1]
            elif not jaxprs.has_effects(eqn):
                params = map(signatures.hashable, eqn.params.values())
                first = seen.setdefault((eqn.primitive, *params, *operands), eqn)
                self._numbers.update(zip(eqn.outvars, first.outvars, strict=True))

    def value(self, atom: Any) -> Hashable:
        """Equal for atoms that are sure to hold the same numbers, whatever their derivatives."""
        if is_literal(atom):
            return atom.aval.dtype, np.asarray(atom.val, atom.aval.dtype).tobytes()
        found: Hashable = self._numbers.get(atom, atom)
        return found

    def needs(self, *atoms: Any) -> int:
        found = (self._needs.get(var, 0) for var in jaxprs.variables(atoms))
        return functools.reduce(operator.or_, found, 0)

    def made_by(self, atom: Any) -> Any:
        """The equation that makes it, past any change of weakness, or None."""
        eqn = None if is_literal(atom) else self.maker.get(atom)
        return self.made_by(eqn.invars[0]) if eqn and is_relabelling(eqn) else eqn

    def read_on_entry(self, reads: Env) -> None:
        """Have the equation that makes each of these read its carry as it was before the loop."""

        def moved(eqn: Any) -> Any:
            if (carry := reads.get(eqn.outvars[0]) if eqn.outvars else None) is None:
                return eqn
            entry = self.entries.setdefault(carry, core.Var(self.carry_in[carry].aval))
            return eqn.replace(invars=[entry, *eqn.invars[1:]])

        if reads:
            self._describe([*map(moved, self.eqns)])

    def between(self, known: Iterable[Any], wanted: Iterable[Any], effects: bool = False) -> Any:
        """The equations that lead from the `known` variables to the `wanted` atoms."""
        known = set(known)
        live, kept = set(jaxprs.variables(wanted)) - known, []
        for eqn in reversed(self.eqns):
            if not live.isdisjoint(eqn.outvars) or (effects and jaxprs.has_effects(eqn)):
                live.update(var for var in jaxprs.variables(eqn.invars) if var not in known)
                kept.append(eqn)
        return kept[::-1]

    def evaluate(self, env: Env, wanted: Sequence[Any], effects: bool = False) -> list[Any]:
        """The values of `wanted`. What is worked out on the way is added to `env`."""
        jaxprs.run(self.between(env, wanted, effects), env)
        return [jaxprs.fetch(env, atom) for atom in wanted]


def _renamed(names: Env, atom: Any) -> Any:
    return atom if is_literal(atom) else names.get(atom, atom)
