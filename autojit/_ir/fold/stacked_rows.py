"""Evaluate equations while the rows of a stack stay in it, so that stacking them again is free."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from autojit._ir import casts, costs, jaxprs, slicing
from autojit._ir.editing import Atom
from autojit._ir.jaxprs import Env, is_literal


class Rows(NamedTuple):
    """`stack[indices]`, or the one row itself if it is `bare`."""

    stack: Any
    indices: Sequence[int]
    bare: bool = False


class Values:
    """The value of each variable, which is made only when asked for if it is part of a stack."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.rows: dict[Any, Rows] = {}
        self._converted: dict[Any, Any] = {}
        self._taken, self._positions = 0, dict[int, list[Any]]()

    def __getitem__(self, atom: Atom) -> Any:
        if not is_literal(atom) and atom not in self.env:
            stack, indices, bare = self.rows[atom]
            self.env[atom] = self._row(stack, indices[0]) if bare else slicing.take(stack, indices)
        return jaxprs.fetch(self.env, atom)

    def _row(self, stack: jax.Array, index: int) -> Any:
        length = len(stack)
        self._taken += 1
        if self._taken <= costs.FIXED_ROWS or length > costs.HIDDEN_ROWS:
            return lax.index_in_dim(stack, index, keepdims=False)
        if length not in self._positions:
            self._positions[length] = _hidden(range(length))
        return slicing.element(stack, [self._positions[length][index]])

    def _rows(self, atom: Atom, bare: bool) -> Rows | None:
        rows = None if is_literal(atom) else self.rows.get(atom)
        return rows if rows and rows.bare == bare else None

    def _any(self, atoms: Sequence[Atom], bare: bool) -> bool:
        return any(self._rows(atom, bare) for atom in atoms)

    def is_in_stack(self, atom: Atom) -> bool:
        """Whether a value would have to be taken out of a stack, to be used by itself."""
        return bool(self._rows(atom, True)) and atom not in self.env

    def unstack(self, stack: jax.Array, variables: Sequence[core.Var]) -> None:
        """Make the variables the rows of `stack`, without taking any row out yet."""
        self.rows.update({var: Rows(stack, [at], True) for at, var in enumerate(variables)})

    def bind(self, eqn: Any) -> None:
        """Run one equation, or only note its results if they are still rows of a stack."""
        name, params, atoms, results = eqn.primitive.name, eqn.params, eqn.invars, eqn.outvars
        row = self._rows(atoms[0], True) if len(atoms) == 1 else None
        if keeps_rows(eqn):
            self.unstack(self[atoms[0]], results)
        elif row and name == "broadcast_in_dim" and _adds_first_axis(eqn):
            self.rows[results[0]] = row._replace(bare=False)
        elif row and name == "convert_element_type" and params["sharding"] is None:
            key = id(row.stack), params["new_dtype"], params["weak_type"]
            if key not in self._converted:
                self._converted[key] = row.stack, jaxprs.bind(eqn, [row.stack])[0]
            self.rows[results[0]] = row._replace(stack=self._converted[key][1])
        elif name == "stack" and self._any(atoms, True):
            stack = self._joined(self._grouped(atoms, True), True)
            self.env[results[0]] = jnp.moveaxis(stack, 0, params["axis"])
        elif name == "concatenate" and params["dimension"] == 0 and self._any(atoms, False):
            first, *rest = groups = self._grouped(atoms, False)
            if type(first) is Rows and not rest:
                self.rows[results[0]] = first
            else:
                self.env[results[0]] = self._joined(groups, False)
        elif name == "dynamic_slice" and atoms[0].aval.manual_axis_type.varying:
            array, *starts = (self[atom] for atom in atoms)  # Folding's offsets do not vary yet.
            self.env[results[0]] = slicing.window(array, starts, params["slice_sizes"])
        else:
            self.env.update(zip(results, jaxprs.bind(eqn, [self[a] for a in atoms]), strict=True))

    def _grouped(self, atoms: Sequence[Atom], bare: bool) -> list[Any]:
        """Neighbours from one stack as one `Rows`, and the others as lists of atoms."""
        found: list[Any] = []
        pairs = [(atom, self._rows(atom, bare)) for atom in atoms]
        for home, group in itertools.groupby(pairs, lambda pair: pair[1] and id(pair[1].stack)):
            own, homes = zip(*group, strict=True)
            indices = [index for rows in homes for index in rows.indices] if home else None
            found.append(Rows(homes[0].stack, indices) if indices else list(own))
        return found

    def _joined(self, groups: Sequence[Any], bare: bool) -> Any:
        blocks = []
        for group in groups:
            if type(group) is Rows:
                blocks.append(slicing.take(group.stack, group.indices))
            elif not bare:
                blocks += [self[atom] for atom in group]
            elif any(jaxprs.is_jax(self[atom]) for atom in group):
                blocks.append(slicing.stack([casts.conform(self[a], a.aval) for a in group]))
            else:
                blocks.append(np.array([np.asarray(self[a]) for a in group], group[0].aval.dtype))
        return slicing.concatenate(blocks)

    def _home(self, atoms: Sequence[Atom]) -> Rows | None:
        first, *rest = self._grouped(atoms, True)
        return first if type(first) is Rows and not rest else None

    def copied(self, atoms: Sequence[Atom]) -> int:
        """How many elements stacking the atoms would copy at each call."""
        if self._home(atoms):
            return 0
        known = (self[atom] for atom in atoms if is_literal(atom) or atom in self.env)
        is_constant = sum(not jaxprs.is_jax(value) for value in known) == len(atoms)
        return 0 if is_constant else costs.size(atoms[0].aval) * len(atoms)

    def stacked(self, atoms: Sequence[Any]) -> Rows:
        """Atoms of one type as rows of one stack, which a later loop may share."""
        if home := self._home(atoms):
            return home
        stack = self._joined(self._grouped(atoms, True), True)
        stack = casts.conform(stack, casts.with_shape(atoms[0].aval, stack.shape))
        places = ((atom, at) for at, atom in enumerate(atoms) if not is_literal(atom))
        self.rows.update({var: Rows(stack, [at], True) for var, at in places})
        return Rows(stack, range(len(atoms)))


def _hidden(numbers: Sequence[int]) -> list[Any]:
    """These numbers, as values that XLA cannot see.

    It compiles a kernel for each slice at a fixed offset, but one for all that differ only in
    their operands. An `optimization_barrier` is gone before JAX 0.10 fuses, so this takes a loop.
    """
    found: list[Any] = lax.fori_loop(0, 2, lambda _, each: [-n for n in each], list(numbers))
    return found


def keeps_rows(eqn: Any) -> bool:
    """Whether an equation takes a long array apart, into rows that had better stay in it."""
    if eqn.primitive.name != "unstack" or eqn.params["axis"]:
        return False
    aval = eqn.invars[0].aval
    return bool(aval.shape[0] > costs.UNROLLED_TRIPS and not any(aval.sharding.spec))


def _adds_first_axis(eqn: Any) -> bool:
    """Whether a broadcast only adds a first axis, as `jnp.array` does on its way to a stack."""
    shape = eqn.invars[0].aval.shape
    dimensions = tuple(eqn.params["broadcast_dimensions"]) == tuple(range(1, len(shape) + 1))
    return dimensions and tuple(eqn.params["shape"]) == (1, *shape)
