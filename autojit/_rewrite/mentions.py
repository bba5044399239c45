"""How code uses its variables: as a whole, or only through certain attributes."""

import collections
import dis
import functools
import itertools
from types import CodeType

from autojit._rewrite import source

Chain = tuple[str, ...]  # the attributes in `x.a.b`. The value at its end may be used in any way.
_ATTRIBUTES = "LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"
_VARIABLES = "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_CLASSDEREF", "LOAD_FROM"


@functools.lru_cache(maxsize=4096)
def chains(code: CodeType) -> dict[str, frozenset[Chain]]:
    """The chains of each name that the code or its nested code uses, whatever that name's scope.

    A use that is not the start of a chain has the empty one, so an instruction that this does not
    know errs on the safe side. A module that is imported counts as the name "import " + its own.
    """
    found = collections.defaultdict[str, set[Chain]](set)
    for part in source.nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                found[f"import {step.argval}"].add(())
            elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF"):
                found[step.argval].update([()] if step.opname != "STORE_DEREF" else [])
            elif any(name in step.opname for name in _VARIABLES) and step.argval:
                *others, last = step.argval if type(step.argval) is tuple else [step.argval]
                end = next(
                    i for i in range(at + 1, len(steps)) if steps[i].opname not in _ATTRIBUTES
                )
                found[last].add(tuple(each.argval for each in steps[at + 1 : end]))
                for name in others:
                    found[name].add(())
    return {name: frozenset(uses) for name, uses in found.items()}


def stores_outside(code: CodeType, is_constructor: bool) -> bool:
    """Whether the code assigns to a global, an attribute or a variable of an enclosing function.

    A constructor's own object does not count.
    """
    steps = [step for part in source.nested(code) for step in dis.get_instructions(part)]
    new = code.co_varnames[:1] if is_constructor else ()
    for before, step in itertools.pairwise(steps):
        loaded = (
            before.argval[-1] if type(before.argval) is tuple and before.argval else before.argval
        )
        is_own = before.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and loaded in new
        if step.opname.endswith("E_GLOBAL") or step.opname.endswith("E_ATTR") and not is_own:
            return True
        if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
            return True
    return False


@functools.lru_cache(maxsize=4096)
def stored_attributes(code: CodeType) -> frozenset[str]:
    """The names of the attributes that the code or its nested code assigns."""
    steps = (step for part in source.nested(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")
