"""One compiled program, and the generated function that calls it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from autojit import _private
from autojit._capture.result import Capture
from autojit._dispatch import devices, donating, options, recompile_reasons
from autojit._dispatch.executable import Executable
from autojit._dispatch.warm import parameters
from autojit._dispatch.warm.generate import WarmPath
from autojit._dispatch.warm.guard_failures import Objection
from autojit._trace.arrays import is_ref, is_tracer


class Program:
    """An executable and its warm path. It refers to none of the objects it was traced on."""

    def __init__(
        self, captured: Capture, name: str, jit: dict[str, Any], others: Iterable["Program"] = ()
    ) -> None:
        placements = devices.placements(captured) | options.placements(captured, jit)
        donated = donating.donated(captured)
        positions = {path: i for i, path in enumerate(captured.inputs)}
        numbers = [positions[path] for path in donated]
        is_wide = captured.trace.numpy.is_wide and not any(map(is_ref, captured.jaxpr.consts))
        own = Executable(captured.jaxpr, name, options.flattened(captured, jit), numbers, is_wide)
        self.executable: Executable = own.or_like({other.executable: None for other in others})
        self.is_new = self.executable is own  # whether XLA has yet to compile it
        undonated = self.executable.undonated
        path = WarmPath(captured, donated, undonated, placements)
        self._code, self._checker = path.code, path.checker
        self._scope = path.scope  # the globals of the generated function
        self.executable.trust.add(self, self._scope)
        self.lasts = not any(map(is_tracer, captured.jaxpr.consts))  # No outer trace leaks in.
        self.may_rerun = captured.trace.host.may_rerun or captured.trace.sizes.may_grow
        # Whether it must be called inside a `Tape`.
        self.is_taped = self.may_rerun or captured.trace.host.tape is not None
        self.used = 0  # when, by the cache's clock

    def bind(self, fn: Callable[..., object], **replaced: object) -> Callable[..., Any]:
        """The function that stands for `fn`, and gives MISS where it cannot.

        `ready` is called once the guards have passed, and `run` replaces the jitted function.
        """
        free = {
            "fn": fn,
            "run": self.executable.jitted,
            "ready": None,
            "defaults": parameters.defaults(fn),
        }
        free |= replaced
        return parameters.function(self._code, self._scope, fn, free)

    def trace(self, inputs: list[Any]) -> Any:
        """JAX's first stage. Its executable ignores weak types, so the guards must check them."""
        stage = self.executable.jitted.trace(*inputs)
        self.executable.trust.set(None)
        return stage

    def objection(
        self, fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Objection | None:
        """Why the program cannot serve a call, or None if it can. Only the guards run."""
        found = self._checker(fn, args, kwargs)
        if found is None and self.executable.settings != _private.settings():
            return Objection(1, recompile_reasons.Clue(recompile_reasons.SETTINGS), {})
        return found
