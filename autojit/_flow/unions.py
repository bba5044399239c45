"""Use a value that is one of several unlike things, as far as the enclosing tests leave it open."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autojit._flow import arithmetic, branches
from autojit._state.numbers import Facts, Number
from autojit._state.standins import DATA, Union
from autojit._state.trace import VOID, current

_FACTS = 100  # Along a chain of traced exits they would take quadratic memory.


def has_tag(union: Union, tag: int) -> Any:
    others = [other for other in union.options if other != tag]
    if tag != DATA or not others:
        test = arithmetic.compare("Eq", union.tag, tag)
    else:
        tests = [arithmetic.compare("NotEq", union.tag, other) for other in others]
        test = functools.reduce(functools.partial(arithmetic.binary, "BitAnd"), tests)
    if type(test) is Number:
        test.facts[True] |= {(union.tag.name, other) for other in others}
        test.facts[False] |= {(union.tag.name, tag)}
    return branches.truth(test)


def narrowed(union: Union) -> Any:
    """Without the options that cannot be on this path, as None is after `if best is not None`."""
    own = union.tag.name if type(union.tag) is Number else None
    facts = [test.facts[holds] for test, holds in current().conditions if type(test) is Number]
    excluded = {tag for each in facts for name, tag in each if name is own}
    options = {tag: option for tag, option in union.options.items() if tag not in excluded}
    if len(options) == 1:
        return options.popitem()[1]
    return Union(union.tag, options, union.label) if options and excluded else union


def pass_on_facts(test: Number, values: list[Any], merged: Number) -> None:
    """`merged` is `values[0] if test else values[1]`: note what its outcomes say."""
    for outcome in (False, True):
        ways: list[Facts] = []
        for holds, value in zip((True, False), values, strict=True):
            facts = test.facts[holds]
            if type(value) is Number and (value.name, outcome) not in facts:
                ways.append(facts | value.facts[outcome])
            elif type(value) is not Number and value is not VOID and value is not (not outcome):
                ways.append(facts)
        known = frozenset.intersection(*ways) if ways else frozenset()
        if len(known) > _FACTS:  # Those about tags matter, and the rest are of old tests.
            known = frozenset(fact for fact in known if type(fact[1]) is not bool)
        merged.facts[outcome] |= known


def each_option(operation: Callable[..., Any], *operands: Any) -> Any:
    """`operation(*operands)`, as a branch for each option of the first `Union` among them."""
    at = [*map(type, operands)].index(Union)
    union = narrowed(operands[at])

    def on(option: Any) -> Any:
        return operation(*operands[:at], option, *operands[at + 1 :])

    def rest(tag: int, *others: int) -> Any:
        if not others:
            return on(union.options[tag])
        test = has_tag(union, tag)
        return branches.branch(test, lambda: on(union.options[tag]), lambda: rest(*others))

    return rest(*sorted(union.options, reverse=True)) if type(union) is Union else on(union)
