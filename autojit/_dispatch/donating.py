"""Calling a program that takes the memory of some of its inputs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autojit._capture.result import Capture
from autojit._objects import adapters
from autojit._objects.adapter_lookup import adapter_of
from autojit._trace.exprs import Expr


def donated(captured: Capture) -> list[Expr]:
    """The paths to the inputs whose memory the program takes."""
    return captured.donation.inputs


def must_keep(given_up: Sequence[object], kept: Sequence[object]) -> bool:
    """Whether a donated array is reached in two ways, or a derivative may come back for it."""
    ids = {*map(id, given_up)}
    is_traced = any(issubclass(cls, jax.core.Tracer) for cls in {*map(type, kept)})
    return is_traced or len(ids) < len(given_up) or not ids.isdisjoint(map(id, kept))


def recorded(done: list[Any], program: Callable[..., Any], *inputs: object) -> Any:
    """Run a program, and leave its outputs in `done` whatever happens next.

    Python looks for Ctrl-C as a call returns, and by then the old arrays are gone. So `extend`
    makes the call, and has stored the new ones before that.
    """
    done.extend(itertools.starmap(program, [inputs]))
    return done[0]


def healed(value: object, spares: dict[int, Any]) -> Any:
    """`value` with a spare, by id, in place of each array that a failed call was given."""
    if id(value) in spares:
        return spares[id(value)]
    adapter = adapter_of(value)
    if adapter is None or adapter is adapters.FUNCTION:
        return value
    spares[id(value)], before = value, adapter.items(value)
    after = {key: healed(item, spares) for key, item in before.items()}
    if any(after[key] is not item for key, item in before.items()):
        if isinstance(adapter, adapters.Mutable):
            adapter.fill(value, after)
        else:
            spares[id(value)] = adapter.create(adapter.meta(value), after)
    return spares[id(value)]
