"""`jax.jit`'s options, carried over from the user's arguments to the program's flat ones."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from autojit._capture.capture import Capture
from autojit._state.exprs import upstream
from autojit._state.trace import is_array

JIT_OPTIONS = frozenset(inspect.signature(jax.jit).parameters) - {"fun"}
_OURS_TO_MAP = {
    "static_argnums",
    "static_argnames",
    "donate_argnums",
    "donate_argnames",
    "in_shardings",
    "out_shardings",
}


def _donated(captured: Capture) -> list[int]:
    """Arrays that the user gave up, or that the call overwrites; never one that it hands back."""
    trace, roots = captured.trace, set(captured.arguments.picked("donate"))
    replaced: set[int] = set()
    if trace.options.donate and captured.fault is None and trace.ticket is None:
        replaced = {id(write.replaces) for write in captured.writes}
    passed_on = [source.value for source in captured.sources]
    return [
        i for i, expr in enumerate(captured.inputs)
        if is_array(expr.value) and not any(expr is other for other in passed_on)
        and (id(trace.inputs[expr]) in replaced or roots & {*upstream([expr], lambda _: True)})
    ]  # fmt: skip


def _by_leaf(prefix: Any, tree: Any) -> dict[int, Any]:
    """The sharding that a pytree prefix gives each leaf, by the leaf's id."""
    found: dict[int, Any] = {}

    def note(sharding: Any, part: Any) -> None:
        found.update(dict.fromkeys(map(id, jax.tree.leaves(part)), sharding))

    jax.tree.map(note, prefix, tree, is_leaf=lambda node: node is None)
    return found


def _unless_shared(donating: Any, plain: Any, donated: list[int], *args: Any) -> Any:
    """An array that is passed twice cannot be given up."""
    ids = [*map(id, args)]
    shared = len({*ids}) < len(ids) and any(ids.count(ids[i]) > 1 for i in donated)
    return (plain if shared else donating)(*args)


def jitted(
    flat: Callable[..., Any], captured: Capture, given: dict[str, Any]
) -> tuple[Any, Callable[..., Any]]:
    """The `jax.jit` of `flat`, and the function by which to call it."""
    options = {name: value for name, value in given.items() if name not in _OURS_TO_MAP}
    if "in_shardings" in given:
        prefix, static = given["in_shardings"], captured.arguments.picked("static")
        args = tuple(path.value for path in captured.arguments.positional if path not in static)
        found = _by_leaf(tuple(prefix) if type(prefix) is list else prefix, args)
        paths = [
            expr if is_array(expr.value) or not expr.args else expr.args[-1]
            for expr in captured.inputs
        ]
        options["in_shardings"] = tuple(
            found.get(id(getattr(path, "value", None))) for path in paths
        )
    if "out_shardings" in given:
        found = _by_leaf(given["out_shardings"], captured.result)
        options["out_shardings"] = tuple(found.get(id(tracer)) for tracer in captured.outputs)
    plain = jax.jit(flat, **options)
    if not (donated := _donated(captured)):
        return plain, plain
    donating = jax.jit(flat, donate_argnums=donated, **options)
    return donating, functools.partial(_unless_shared, donating, plain, donated)
