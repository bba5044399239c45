"""Use a value that is one of several unlike things, as far as the enclosing tests leave it open."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autojit._context.signals import Refuse
from autojit._control import branches, exceptions
from autojit._ir import costs
from autojit._objects import merge
from autojit._trace.context import current
from autojit._trace.notes import IF_NONE
from autojit._values import protocol, varying
from autojit._values.numbers import Number
from autojit._values.unions import Union, is_mixed


def has_tag(union: Union, tag: int) -> Any:
    """The test that a union holds the option `tag`, with what each outcome rules out."""
    others = [other for other in union.options if other != tag]
    test = protocol.operate("Eq", union.tag, tag)
    if type(test) is Number:
        test.facts[True] |= {(union.tag.name, other) for other in others}
        test.facts[False] |= {(union.tag.name, tag)}
    return protocol.truth(test)


def narrowed(union: Union) -> Any:
    """A union less the options that this path rules out, as `if best is not None` does None."""
    tests = [(test, holds) for test, holds in current().scope.conditions if type(test) is Number]
    return union.given(fact for test, holds in tests for fact in test.facts[holds])


def unless(union: Union, error_of: Callable[[object], Exception | None]) -> Any:
    """A union less the options for which `error_of` gives an error. Their paths raise it."""
    errors = {tag: error_of(option) for tag, option in union.options.items()}
    good = [tag for tag, error in errors.items() if error is None]
    if not good:
        return union
    for tag, error in errors.items():
        if error is not None:
            exceptions.raise_if(has_tag(union, tag), error)
    return union.only(good)


@protocol.each_option.plain
def _each_option(operation: Callable[..., object], *operands: Any) -> object:
    at = [*map(type, operands)].index(Union)
    union = narrowed(operands[at])

    def on(option: object) -> object:
        run = functools.partial(operation, *operands[:at], option, *operands[at + 1 :])
        return _on_none(run) if option is None and type(union) is Union else run()

    def rest(tag: int, *others: int) -> object:
        if not others:
            return on(union.options[tag])
        test = has_tag(union, tag)
        own, other = lambda: on(union.options[tag]), lambda: rest(*others)
        return branches.branch(test, own, other, shown=not is_by_dtype)

    if type(union) is not Union:
        return on(union)
    trace = current()
    is_by_dtype = is_mixed(union) or all(map(varying.is_jax, union.options.values()))
    trace.flow.nested_splits += trace.scope.in_split * len(union.options)
    if trace.flow.nested_splits > costs.NESTED_SPLITS:
        what = (
            f"Arrays choose among so many objects or types that {costs.NESTED_SPLITS:,} cases were"
        )
        trace.refuse(
            "limit", f"{what} not enough. Copy each object as you store it, or keep one type."
        )
    with trace.inside(in_split=True):
        return rest(*sorted(union.options, reverse=True))


def _on_none(run: Callable[[], object]) -> object:
    """Use the None of a union, which is often a first value that no call gets to use."""
    trace = current()
    try:
        return run()
    except Refuse as signal:
        if IF_NONE not in trace.notes.needs:
            trace.flow.forgone.add(IF_NONE)
            raise
        trace.signal = None
        raise exceptions.raising(signal.error) from None


def call_each(call: Callable[[object], object], union: Union) -> object:
    """`call(option)`, for a union of things to call: as one `switch` if there are several."""
    union = narrowed(union)
    if type(union) is not Union:
        return call(union)
    tags = sorted(union.options)
    if len(tags) > 2 and type(union.tag) is Number and current().scope.options.branches:
        tests = [has_tag(union, tag) for tag in tags]
        cases = [
            (t, functools.partial(call, union.options[tag]))
            for t, tag in zip(tests, tags, strict=True)
        ]
        if all(type(test) is Number for test in tests):
            with contextlib.suppress(merge.Mismatch):
                return branches.switch(_place_among(tags, union.tag), cases)
    return protocol.each_option(call, union)


def _place_among(tags: list[int], tag: Number) -> jax.Array:
    if tags[-1] - tags[0] < len(tags):
        return jnp.asarray(protocol.to_device(tag)) - tags[0]
    return (protocol.to_device(tag) > np.array(tags)).sum()  # type: ignore[no-any-return]


for _operation in protocol.set_attribute, protocol.item, protocol.set_item, protocol.length:
    _operation.of(Union)(functools.partial(_each_option, _operation))
