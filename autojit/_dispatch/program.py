"""One compiled program, and the generated function that calls it."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from autojit import _private
from autojit._capture.capture import Capture
from autojit._dispatch import causes, donation, options
from autojit._dispatch.warm import parameters
from autojit._dispatch.warm.generate import Stale, WarmPath
from autojit._dispatch.warm.objections import Objection
from autojit._dispatch.warm.peephole import TRUSTED
from autojit._state.trace import is_tracer


def is_disabled() -> bool:
    return bool(jax.config.jax_disable_jit)


def _flat(jaxpr: Any, name: str, settings: Any, scope: dict[str, Any]) -> Callable[..., Any]:
    """`jax.jit` traces this again whenever a setting changes, so the warm path need check none."""
    first: list[Any] = []

    def flat(*args: Any) -> Any:
        if is_disabled() or _private.settings() != settings:
            raise Stale
        now = [*map(jax.typeof, args)]
        if not first:
            first.append(now)
            scope[TRUSTED] = _private.ARRAY
        elif now != first[0]:
            scope[TRUSTED] = None
            raise Stale
        return tuple(core.jaxpr_as_fun(jaxpr)(*args))

    flat.__name__ = flat.__qualname__ = name
    return flat


class Program:
    """It refers to none of the objects that it was traced on."""

    def __init__(self, captured: Capture, name: str, jit: dict[str, Any]) -> None:
        self._scope: dict[str, Any] = {}  # the globals of the generated function
        self._settings = _private.settings()
        flat = _flat(captured.jaxpr, name, self._settings, self._scope)
        flat_options = options.flattened(captured, jit)
        self.jitted = undonated = jax.jit(flat, **flat_options)
        if donated := donation.donated(captured):
            positions = {path: i for i, path in enumerate(captured.inputs)}
            numbers = [positions[path] for path in donated]
            self.jitted = jax.jit(flat, donate_argnums=numbers, **flat_options)
        path = WarmPath(captured, donated, undonated, options.placements(captured, jit))
        self._code, self._checker = path.code, path.checker
        self._scope.update(path.scope)
        self.lasts = not any(map(is_tracer, captured.jaxpr.consts))  # No outer trace leaks in.
        self.used = 0  # when, by the cache's clock

    def bind(self, fn: Any, **replaced: Any) -> Callable[..., Any]:
        """The function that stands for `fn`, and gives MISS where it cannot.

        `ready` is called once the guards have passed, and `run` replaces the jitted function.
        """
        free = {"fn": fn, "run": self.jitted, "ready": None, "defaults": parameters.defaults(fn)}
        free |= replaced
        return parameters.function(self._code, self._scope, fn, free)

    def trace(self, inputs: list[Any]) -> Any:
        """JAX's first stage. What it compiles to ignores weak types, so the guards must look."""
        stage = self.jitted.trace(*inputs)
        self._scope[TRUSTED] = None
        return stage

    def objection(self, fn: Any, args: Any, kwargs: Any) -> Objection | None:
        """Check the guards, and run nothing."""
        found = self._checker(fn, args, kwargs)
        if found is None and self._settings != _private.settings():
            return Objection(1, causes.Clue(causes.SETTINGS), {})
        return found
