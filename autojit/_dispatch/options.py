"""`jax.jit`'s options, carried over from the user's arguments to the program's flat ones."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from autojit._capture.result import Capture
from autojit._trace.arrays import is_array, is_tracer
from autojit._trace.exprs import Expr, ancestry

JIT_OPTIONS = frozenset(inspect.signature(jax.jit).parameters) - {"fun"}
DONATING = frozenset({"donate_argnums", "donate_argnames"})
_BY_ARGUMENT = DONATING | {"static_argnums", "static_argnames"}


def _by_leaf(prefix: object, tree: object) -> dict[int, Any]:
    """The sharding that a pytree prefix gives each leaf, by the leaf's id."""
    found: dict[int, Any] = {}

    def note(sharding: object, part: object) -> None:
        found.update(dict.fromkeys(map(id, jax.tree.leaves(part)), sharding))

    jax.tree.map(note, prefix, tree, is_leaf=lambda node: node is None)
    return found


def _in_shardings(captured: Capture, prefix: object) -> tuple[Any, ...]:
    """The sharding of each input of the program.

    An object that is not a pytree is one leaf, whose sharding goes to every array in it.
    """
    static = captured.arguments.picked("static")
    roots = [path for path in captured.arguments.positional if path not in static]
    if not isinstance(prefix, tuple | list) or isinstance(prefix, jax.sharding.PartitionSpec):
        prefix = [prefix] * len(roots)
    if len(prefix) > len(roots):
        raise ValueError(f"in_shardings has {len(prefix)} entries for {len(roots)} arguments")
    leaves = {root: _by_leaf(part, root.value) for root, part in zip(roots, prefix, strict=False)}

    def sharding(path: Expr) -> object:
        steps = list(ancestry(path))
        known = next((leaves[step] for step in steps if step in leaves), {})
        return next((known[id(step.value)] for step in steps if id(step.value) in known), None)

    return tuple(map(sharding, captured.inputs))


def flattened(captured: Capture, given: dict[str, Any]) -> dict[str, Any]:
    """The options for the `jax.jit` of the flat program, donation aside."""
    options = {name: value for name, value in given.items() if name not in _BY_ARGUMENT}
    if "in_shardings" in given:
        options["in_shardings"] = _in_shardings(captured, given["in_shardings"])
    if "out_shardings" in given:
        found = _by_leaf(given["out_shardings"], captured.result)
        options["out_shardings"] = tuple(found.get(id(tracer)) for tracer in captured.outputs)
    return options


def placements(captured: Capture, given: dict[str, Any]) -> dict[int, Callable[[Any], Any]]:
    """How to apply `out_shardings` to each leaf that is returned without passing the program."""
    if "out_shardings" not in given:
        return {}
    found = _by_leaf(given["out_shardings"], captured.result)
    pairs = zip(captured.leaving.leaves, captured.sources, strict=True)
    return {
        i: functools.partial(jax.device_put, device=found[id(leaf)])
        for i, (leaf, source) in enumerate(pairs)
        if is_array(leaf) and not is_tracer(source.value) and found.get(id(leaf)) is not None
    }
