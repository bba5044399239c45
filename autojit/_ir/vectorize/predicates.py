"""Take a `select`'s test apart, into the simplest tests that must all hold."""

from typing import Any, NamedTuple

from autojit._ir import jaxprs
from autojit._ir.editing import Atom
from autojit._ir.vectorize.dependences import Flat


class Predicate(NamedTuple):
    """A test in a loop's body, and the outcome that it must have."""

    test: Any
    outcome: bool


def meaning(flat: Flat, guards: tuple[Predicate, ...]) -> set[Any]:
    """A key that is equal for two lists of guards that are sure to hold at the same times."""
    return {(flat.value(test), outcome) for test, outcome in guards}


class Predicates:
    """Takes tests apart, each once: a flag such as `ok = ok and ...` uses the last one twice."""

    def __init__(self, flat: Flat) -> None:
        self._flat = flat
        self._known: dict[tuple[int, bool], tuple[Predicate, ...]] = {}

    def __call__(self, test: Atom, outcome: bool) -> tuple[Predicate, ...]:
        """The guards that together say that `test` has this outcome."""
        test = self._flat.source(test)
        if (key := (id(test), outcome)) not in self._known:
            self._known[key] = self._parts(test, outcome) or (Predicate(test, outcome),)
        return self._known[key]

    def _parts(self, test: Atom, outcome: bool) -> tuple[Predicate, ...]:
        eqn = self._flat.made_by(test)
        name, atoms = (eqn.primitive.name, eqn.invars) if eqn else ("", [])
        if name == "not":
            return self(atoms[0], not outcome)
        if name == "gt" and jaxprs.is_literal(atoms[1]) and atoms[1].val == 0:
            widened = self._flat.made_by(atoms[0])  # as the index of a `cond` is
            if widened and widened.primitive.name == "convert_element_type":
                if widened.invars[0].aval.dtype == bool:
                    return self(widened.invars[0], outcome)
        if name == "broadcast_in_dim" and not atoms[0].aval.shape:
            return self(atoms[0], outcome)
        if name == ("and" if outcome else "or"):
            return (*self(atoms[0], outcome), *self(atoms[1], outcome))
        if name == "select_n" and len(atoms) == 3 and atoms[0].aval.dtype == bool:
            for side in (False, True):  # Python's `and` and `or` pick their first operand.
                picks, gives = self(atoms[0], side), self(atoms[1 + side], not outcome)
                if meaning(self._flat, picks) == meaning(self._flat, gives):
                    return (*self(atoms[0], not side), *self(atoms[2 - side], outcome))
        return ()
