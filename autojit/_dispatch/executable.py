"""A jitted jaxpr, which every program of a function that has the same jaxpr shares."""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
from jax.extend import core
from jax.typing import ArrayLike

from autojit import _private
from autojit._dispatch.warm.generate import Stale
from autojit._dispatch.warm.peephole import TRUSTED
from autojit._ir import costs, editing, jaxprs, signatures
from autojit._ir.autodiff import calls, segments
from autojit._ir.lowering import tuning


def is_disabled() -> bool:
    """Whether `jax.disable_jit` is in force."""
    return bool(jax.config.jax_disable_jit)


class _Trust:
    """Tells generated functions whether `jax.jit` has only ever seen one set of input types."""

    def __init__(self) -> None:
        self.types: list[jax.core.AbstractValue] | None = None
        self._array: type | None = None
        self._scopes = weakref.WeakKeyDictionary[object, dict[str, Any]]()

    def add(self, program: object, scope: dict[str, Any]) -> None:
        self._scopes[program] = scope
        scope[TRUSTED] = self._array

    def set(self, array: type | None) -> None:
        self._array = array
        for scope in list(self._scopes.values()):
            scope[TRUSTED] = array


def _flat(
    run: Callable[..., Any], name: str, settings: object, trust: _Trust
) -> Callable[..., Any]:
    """The function to jit, which raises `Stale` for other settings or input types.

    `jax.jit` traces it again whenever a setting changes, so the warm path need check none.
    """

    def flat(*args: ArrayLike) -> Any:
        if is_disabled() or _private.settings() != settings:
            raise Stale
        now = [*map(jax.typeof, args)]
        if trust.types is None:
            trust.types = now
            trust.set(_private.ARRAY)
        elif now != trust.types:
            trust.set(None)
            raise Stale
        return tuple(run(*args))

    flat.__name__ = flat.__qualname__ = name
    return flat


def _is_plain(closed: core.ClosedJaxpr) -> bool:
    """Whether a program has only arrays, and all of each on every device."""
    every = (atom.aval for eqn in jaxprs.every_eqn(closed.eqns) for atom in eqn.invars)
    return all(type(x) is jax.core.ShapedArray and x.sharding.mesh.empty for x in every)


class Executable:
    """A jaxpr under `jax.jit`, with these options and with the inputs at `donated` given up."""

    def __init__(
        self,
        jaxpr: core.ClosedJaxpr,
        name: str,
        options: dict[str, Any],
        donated: list[int],
        is_wide: bool,
    ) -> None:
        """It `is_wide` if it has NumPy's 64-bit arrays."""
        self._is_wide = is_wide
        self._jaxpr, self.settings, self.trust = jaxpr, _private.settings(), _Trust()
        self._outline = self.settings, options, donated, jaxpr.in_avals, len(jaxpr.eqns)
        self._name, self._options, self._donated = name, options, donated

    @functools.cached_property
    def _key(self) -> Hashable:
        return signatures.of_program(self._jaxpr)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        closed = segments.protected(self._jaxpr)
        has_tracers = any(isinstance(const, jax.core.Tracer) for const in closed.consts)
        is_wanted = self._is_wide or (_is_plain(closed) and tuning.is_useful(closed))
        if is_wanted and not jaxprs.axis_effects(closed):  # The call's `vmap` would have no name.
            run = functools.partial(calls.call, closed)
        elif has_tracers or closed.effects or len(closed.eqns) < costs.RETRACED_OPERATIONS:
            run = functools.partial(core.jaxpr_as_fun(closed))
        else:
            run = functools.partial(editing.evaluate_whole, closed)
        return _flat(run, self._name, self.settings, self.trust)

    @functools.cached_property
    def undonated(self) -> Any:
        """The jitted function that leaves every input as it is."""
        return jax.jit(self._function, **self._options)

    @functools.cached_property
    def jitted(self) -> Any:
        """The jitted function."""
        if not self._donated:
            return self.undonated
        return jax.jit(self._function, donate_argnums=self._donated, **self._options)

    def or_like(self, others: Iterable["Executable"]) -> "Executable":
        """One of `others` that computes the same, so that XLA has nothing to do, or else this."""
        alike = (each for each in others if each._outline == self._outline)
        return next((each for each in alike if each._key == self._key), self)
