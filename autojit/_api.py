"""The decorator, and the public names as its attributes."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import jax

from autojit._context import markers
from autojit._context.decorated import Options
from autojit._dispatch.compiled import Compiled
from autojit._dispatch.options import JIT_OPTIONS
from autojit._inspect import explain, verify
from autojit._report import errors

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound=type)

# A generator or a coroutine hands control back to its caller, so it is no one program.
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Decorator(Protocol):
    def __call__(self, fn: Callable[P, R], /) -> Compiled[P, R]: ...


class _MethodDecorator(Protocol):
    @overload
    def __call__(self, fn: C, /) -> C: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, fn: Callable[P, R], /) -> Compiled[P, R]: ...


def _decorate(fn: Any, options: dict[str, Any]) -> Any:
    if unknown := options.keys() - JIT_OPTIONS - {*Options._fields}:
        raise TypeError(f"autojit got an unexpected option {min(unknown)!r}")
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(_decorate(fn.__func__, options))
    if isinstance(fn, property):
        return fn.getter(_decorate(fn.fget, options))
    if not callable(fn):
        raise TypeError(f"autojit needs a callable, not {type(fn).__name__}")
    ours = Options(**{name: options[name] for name in Options._fields if name in options})
    theirs = {name: value for name, value in options.items() if name in JIT_OPTIONS}
    if theirs.keys() - {"static_argnums", "static_argnames"}:  # These are about the real arrays.
        ours = ours._replace(pad=False)
    if theirs:
        jax.jit(fn, **theirs)  # It raises now if they do not fit the function.
    return Compiled(fn, ours, theirs)


def _is_compilable(name: str, value: Any) -> bool:
    fn = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    public = name == "__call__" or not name.startswith("_")
    plain = isinstance(fn, types.FunctionType) and not fn.__code__.co_flags & _SUSPENDS
    return public and plain and not markers.is_skipped(value)


def _decorate_method(target: Any, options: dict[str, Any]) -> Any:
    if not isinstance(target, type):
        return _decorate(target, options)
    for name, value in list(vars(target).items()):
        if _is_compilable(name, value):
            type.__setattr__(target, name, _decorate(value, options))
    return target


class _Autojit:
    """Compile a function. A call gives what plain Python gives, or raises `AutojitError`.

    >>> import jax.numpy as jnp
    >>> @autojit
    ... def halve_until(small, x):
    ...     while not small(x):
    ...         x = x / 2
    ...     return x
    >>> print(halve_until(lambda x: x < 1, jnp.float32(20)))
    0.625

    `loops=False` and `branches=False` leave those as `jax.jit` would. `donate=True` lets the call
    reuse the memory of arrays that it overwrites. `pad=False` compiles each length exactly. Any
    other option is `jax.jit`'s.
    """

    AutojitError = errors.AutojitError
    AutojitWarning = errors.AutojitWarning
    Static: Any = markers.Static
    Traced: Any = markers.Traced
    skip = staticmethod(markers.skip)
    unroll = staticmethod(markers.unroll)
    roll = staticmethod(markers.roll)
    progress = staticmethod(markers.progress)
    on_host = staticmethod(markers.on_host)
    explain = staticmethod(explain.explain)
    verify = staticmethod(verify.verify)

    @overload
    def __call__(self, fn: Callable[P, R], /, **options: Any) -> Compiled[P, R]: ...

    @overload
    def __call__(self, /, **options: Any) -> _Decorator: ...

    def __call__(self, fn: Any = None, /, **options: Any) -> Any:
        if fn is None:
            return functools.partial(_decorate, options=options)
        return _decorate(fn, options)

    @overload
    def method(self, fn: C, /, **options: Any) -> C: ...

    @overload
    def method(self, fn: Callable[P, R], /, **options: Any) -> Compiled[P, R]: ...

    @overload
    def method(self, /, **options: Any) -> _MethodDecorator: ...

    def method(self, fn: Any = None, /, **options: Any) -> Any:
        """Compile a method. What it changes on `self` stays changed after the call.

        >>> import jax.numpy as jnp
        >>> class Tank:
        ...     level = 0.0
        ...     @autojit.method
        ...     def fill(self, flows):
        ...         self.level += flows.sum()
        >>> tank = Tank()
        >>> tank.fill(jnp.ones(3))
        >>> print(tank.level)
        3.0

        On a class it compiles `__call__` and the public methods that the class defines.
        """
        if fn is None:
            return functools.partial(_decorate_method, options=options)
        return _decorate_method(fn, options)

    @property
    def autojit(self) -> "_Autojit":
        return self


autojit = _Autojit()
